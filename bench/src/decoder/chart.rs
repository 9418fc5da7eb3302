//! A bar chart with one panel per file, all on one scale.

use super::Column;
use super::contenders::Contender;

const LABELS: usize = 200;
const PANEL: usize = 220;
/// A panel keeps this much free for the figure after its longest bar.
const FIGURE: usize = 50;
const TOP: usize = 56;
const LINE: usize = 24;

pub fn draw(columns: &[Column]) -> String {
    // The limit would dwarf the rest.
    let contenders: Vec<_> = Contender::ALL
        .into_iter()
        .filter(|&it| it != Contender::Limit)
        .collect();
    let speeds = columns
        .iter()
        .flat_map(|column| contenders.iter().filter_map(|&it| column.speed(it)));
    let scale = (PANEL - FIGURE) as f64 / speeds.fold(1.0, f64::max);
    let (width, height) = (
        LABELS + PANEL * columns.len(),
        TOP + LINE * contenders.len() + 8,
    );

    let mut svg = vec![
        format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" font-size="13" fill="#222">"##
        ),
        r##"<rect width="100%" height="100%" fill="#fff"/>"##.to_owned(),
        r#"<text x="8" y="20" font-weight="bold">Binlog decoding, MB per CPU second</text>"#
            .to_owned(),
    ];
    for (line, contender) in contenders.iter().enumerate() {
        let (x, y) = (LABELS - 8, TOP + LINE * line + 14);
        svg.push(format!(
            r#"<text x="{x}" y="{y}" text-anchor="end">{}</text>"#,
            contender.name()
        ));
    }
    for (panel, column) in columns.iter().enumerate() {
        let x = LABELS + PANEL * panel;
        let name = column.name.replace('&', "&amp;").replace('<', "&lt;");
        svg.push(format!(
            r#"<text x="{x}" y="{}" font-weight="bold">{name}</text>"#,
            TOP - 10
        ));
        for (line, &contender) in contenders.iter().enumerate() {
            let Some(speed) = column.speed(contender) else {
                continue;
            };
            let (y, length) = (TOP + LINE * line, (speed * scale).ceil() as usize);
            let colour = if contender.is_ours() {
                "#1f6fb2"
            } else {
                "#9aa3ab"
            };
            svg.push(format!(
                r#"<rect x="{x}" y="{y}" width="{length}" height="18" fill="{colour}"/>"#
            ));
            svg.push(format!(
                r#"<text x="{}" y="{}">{speed:.0}</text>"#,
                x + length + 5,
                y + 14
            ));
        }
    }
    svg.join("\n") + "\n</svg>\n"
}
