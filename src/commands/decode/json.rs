//! One JSON object per row change.

use anyhow::Result;
use protocol::{
    ErrorKind, Event, Field, FormatDescription, Gtid, Image, RowsEvent, RowsKind, Timestamp,
};

use super::escape::{Syntax, push_string};
use super::fast_json::{self, BETWEEN_IMAGES, LineTemplate};
use super::snippet::push_number;
use super::style::TableStyle;
use super::values::FieldWriter;
use super::{Output, Printer};

/// Lines that are longer than this take the general way.
const ROOM: usize = 32 * 1024;

#[derive(Default)]
pub struct JsonLines {
    template: LineTemplate,
    /// The members that stay the same through a transaction.
    origin: Vec<u8>,
    /// The latest GTID with 0 for its number, and the text of that.
    gtid_series: Option<(Gtid, Vec<u8>)>,
    /// The latest second, and the end of a line that has it.
    time: Option<(u32, Vec<u8>)>,
    spare: Vec<u8>,
}

impl Printer for JsonLines {
    fn fork(&self) -> Option<Self> {
        Some(Self::default())
    }

    /// A relay log can change files within a transaction.
    fn format(&mut self, _: &FormatDescription) {
        self.origin.clear();
    }

    fn event(&mut self, event: &Event, _: &mut Output) -> Result<()> {
        if event.begins().is_some() || event.transaction().is_none() {
            self.origin.clear();
        }
        Ok(())
    }

    fn rows(
        &mut self,
        event: &Event,
        rows: &RowsEvent,
        style: &TableStyle,
        out: &mut Output,
    ) -> Result<()> {
        self.prepare(event, rows.kind(), style);
        let mut changes = style.changes(rows);
        loop {
            let length = fast_json::lines(
                out.room(ROOM)?,
                &mut changes,
                &self.template,
                &style.columns,
                &mut self.spare,
            );
            out.keep(length);
            let Some(change) = changes.next().transpose()? else {
                return Ok(());
            };
            let mut lead = &self.template.head[..];
            for image in change.before.into_iter().chain(change.after) {
                out.line
                    .extend_from_slice(std::mem::replace(&mut lead, BETWEEN_IMAGES));
                push_fields(&mut out.line, image, style).map_err(|fault| rows.error(fault))?;
            }
            out.line
                .extend_from_slice(self.template.tail.trim_ascii_end());
            out.end_line()?;
        }
    }
}

impl JsonLines {
    fn prepare(&mut self, event: &Event, kind: RowsKind, style: &TableStyle) {
        if self.origin.is_empty() {
            self.push_gtid(event.transaction().and_then(|transaction| transaction.gtid));
            self.origin.extend_from_slice(b",\"file\":");
            push_string(&mut self.origin, event.file(), Syntax::Json);
        }
        let Self {
            template: LineTemplate { head, tail },
            origin,
            time,
            ..
        } = self;
        head.clear();
        head.extend_from_slice(match kind {
            RowsKind::Insert => b"{\"op\":\"insert\",",
            RowsKind::Update => b"{\"op\":\"update\",",
            RowsKind::Delete => b"{\"op\":\"delete\",",
        });
        head.extend_from_slice(&style.json_members);
        head.extend_from_slice(match kind {
            RowsKind::Insert => b",\"before\":null,\"after\":",
            _ => b",\"before\":",
        });

        tail.clear();
        tail.extend_from_slice(match kind {
            RowsKind::Delete => b"},\"after\":null",
            _ => b"}",
        });
        tail.extend_from_slice(origin);
        tail.extend_from_slice(b",\"position\":");
        push_number(tail, event.start());
        tail.extend_from_slice(b",\"end_log_pos\":");
        push_number(tail, event.end());
        let second = event.header().timestamp;
        time.take_if(|(known, _)| *known != second);
        let (_, ending) = time.get_or_insert_with(|| {
            let mut ending = b",\"time\":\"".to_vec();
            push_time(&mut ending, second);
            ending.extend_from_slice(b"\"}\n");
            (second, ending)
        });
        tail.extend_from_slice(ending);
    }

    fn push_gtid(&mut self, gtid: Option<Gtid>) {
        let Some(mut series) = gtid else {
            return self.origin.extend_from_slice(b",\"gtid\":null");
        };
        let number = std::mem::take(match &mut series {
            Gtid::MySql(gtid) => &mut gtid.number,
            Gtid::MariaDb(gtid) => &mut gtid.sequence,
        });
        self.gtid_series.take_if(|(known, _)| *known != series);
        let (_, text) = (self.gtid_series)
            .get_or_insert_with(|| (series, format!(",\"gtid\":\"{series}").into()));
        self.origin
            .extend_from_slice(&text[..text.len() - "0".len()]);
        push_number(&mut self.origin, number);
        self.origin.push(b'"');
    }
}

/// Seconds since 1970 in the form of RFC 3339.
pub fn push_time(out: &mut Vec<u8>, seconds: u32) {
    // With a fraction that is not printed, second 0 is 1970 and not the zero date.
    Timestamp {
        seconds,
        micros: 1,
        digits: 0,
    }
    .write_text(out);
    let space = out.len() - " 00:00:00".len();
    out[space] = b'T';
    out.push(b'Z');
}

/// An image without its closing brace.
fn push_fields(out: &mut Vec<u8>, image: Image<'_>, style: &TableStyle) -> Result<(), ErrorKind> {
    let start = out.len();
    let mut writer = FieldWriter {
        out,
        syntax: Syntax::Json,
    };
    for (field, column) in image.into_iter().zip(&style.columns) {
        if !matches!(field, Field::Absent) {
            writer.out.extend_from_slice(column.json_key.as_bytes());
            writer.field(field, column)?;
        }
    }
    match out.get_mut(start) {
        Some(first) => *first = b'{',
        None => out.push(b'{'),
    }
    Ok(())
}
