//! Random values of every type, judged by what SELECT returns.

use std::collections::HashMap;
use std::fs::File;

use base64::Engine;
use fastrand::Rng;
use protocol::{Body, Encoder, FileReader, RowsBuilder, RowsEvent, TableMap};
use sandbox::{Server, Version};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::generate::{self, Column, Reading};
use super::{files, live, source};
use crate::support::{Finished, Home};

test_on!(core: numbers_are_exact, temporals_are_exact, strings_are_exact);
test_on!([mysql_8_0, mysql_8_4, mysql_9_6]: binary_json_prints_as_the_server_prints_it);
test_on!([mariadb_10_11, mariadb_11_8]: old_temporals_are_exact_or_refused);

const SEED: u64 = 7;
const ROWS: usize = 60;
const SETTINGS: &str = "SET sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+00:00'";

fn numbers_are_exact(version: Version) {
    check(
        &source(version),
        &generate::numbers(&mut Rng::with_seed(SEED)),
    );
}

fn temporals_are_exact(version: Version) {
    check(&source(version), &generate::temporals());
}

fn strings_are_exact(version: Version) {
    check(&source(version), &generate::strings(version));
}

fn binary_json_prints_as_the_server_prints_it(version: Version) {
    check(&source(version), &generate::json());
}

fn old_temporals_are_exact_or_refused(version: Version) {
    let (server, home, columns) = (source(version), Home::new(), generate::temporals());
    server.run("SET GLOBAL mysql56_temporal_format = OFF");
    fill(&server, &columns);
    compare(
        &server,
        &columns,
        &live(&home, &server).json().run().exits(0),
    );

    // With only the file, each width is either the assumed one or noticed.
    for column in &columns[1..] {
        server.run("DROP TABLE t");
        server.reset_binlogs();
        let column = std::slice::from_ref(column);
        fill(&server, column);
        let finished = files(&home, &server).json().run();
        if column[0].declared.ends_with("(0)") {
            compare(&server, column, &finished.exits(0));
        } else {
            assert_eq!(
                finished.exits(1).says("old format").stdout,
                "",
                "{}",
                column[0].declared
            );
        }
    }
}

/// Decodes with the source's definitions and with logged metadata, then encodes the rows again.
fn check(server: &Server, columns: &[Column]) {
    let home = Home::new();
    fill(server, columns);
    compare(server, columns, &live(&home, server).json().run().exits(0));
    replay_through_the_encoder(server);

    if server.version() != Version::MySql5_7 {
        server.run("DROP TABLE t; SET GLOBAL binlog_row_metadata = FULL");
        server.reset_binlogs();
        fill(server, columns);
        compare(server, columns, &files(&home, server).json().run().exits(0));
    }
}

/// Rows with no NULL, and rows with some, as the two take different paths.
fn fill(server: &Server, columns: &[Column]) {
    let mut rng = Rng::with_seed(SEED);
    let declared = columns
        .iter()
        .enumerate()
        .map(|(at, column)| format!(", c{at} {} NULL", column.declared));
    let rows: Vec<String> = (0..ROWS)
        .map(|id| {
            let value = |column: &Column| match id % 3 == 0 && rng.u8(..4) == 0 {
                true => ", NULL".to_owned(),
                false => format!(", {}", (column.literal)(&mut rng)),
            };
            format!("({id}{})", columns.iter().map(value).collect::<String>())
        })
        .collect();
    server.run(format!(
        "{SETTINGS}; CREATE TABLE t (id INT PRIMARY KEY{}); INSERT INTO t VALUES {}; UPDATE t SET id = id + 1000",
        declared.collect::<String>(),
        rows.join(",")
    ));
}

#[derive(Deserialize)]
struct Line {
    before: Option<HashMap<String, Box<RawValue>>>,
    after: HashMap<String, Box<RawValue>>,
}

fn select(server: &Server, columns: &[Column]) -> Vec<sandbox::Row> {
    let expressions = columns
        .iter()
        .enumerate()
        .map(|(at, column)| match column.reading {
            Reading::Integer => format!("c{at} + 0"),
            Reading::Float | Reading::Double => format!("c{at} + 0e0"),
            Reading::Binary | Reading::Vector => format!("HEX(c{at})"),
            Reading::Text | Reading::Json => format!("c{at}"),
        });
    let expressions: Vec<_> = expressions.collect();
    server.rows(format!(
        "{SETTINGS}; SELECT {} FROM t ORDER BY id",
        expressions.join(",")
    ))
}

fn compare(server: &Server, columns: &[Column], finished: &Finished) {
    let selected = select(server, columns);
    let lines: Vec<Line> = finished
        .stdout
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert_eq!((selected.len(), lines.len()), (ROWS, 2 * ROWS));
    for (line, row) in lines.iter().zip(selected.iter().cycle()) {
        for image in line.before.iter().chain([&line.after]) {
            for (at, column) in columns.iter().enumerate() {
                let printed = image
                    .get(&format!("c{at}"))
                    .unwrap_or_else(|| &image[&format!("@{}", at + 2)]);
                let expected = row.cells[at].as_ref().map(|_| row.text(at));
                let is_equal = match &expected {
                    Some(expected) => agrees(column, printed.get(), expected),
                    None => printed.get() == "null",
                };
                assert!(
                    is_equal,
                    "{:.60}: printed {:.900}, selected {:.900}",
                    column.declared,
                    printed.get(),
                    row.text(at)
                );
            }
        }
    }
}

fn agrees(column: &Column, printed: &str, selected: &str) -> bool {
    let is_hex_of = |digits: &str| printed == format!(r#"{{"hex":"{}"}}"#, digits.to_uppercase());
    match column.reading {
        Reading::Integer => printed == selected,
        Reading::Double => printed.parse::<f64>() == selected.parse(),
        Reading::Float => printed.parse::<f32>().map(f64::from) == selected.parse(),
        Reading::Binary => is_hex_of(selected),
        Reading::Json => printed == format!(r#"{{"json":{selected}}}"#),
        Reading::Vector => match serde_json::from_str::<Vec<f32>>(printed) {
            Ok(floats) => {
                floats
                    .iter()
                    .map(|float| hex::encode_upper(float.to_le_bytes()))
                    .collect::<String>()
                    == selected
            }
            Err(_) => is_hex_of(selected),
        },
        // Logged metadata calls MariaDB's own types BINARY.
        Reading::Text => match (serde_json::from_str::<String>(printed), &*column.declared) {
            (Ok(text), _) => text == selected,
            (_, "UUID") => is_hex_of(&selected.replace('-', "")),
            (_, "INET4") => is_hex_of(&hex::encode(
                selected.parse::<std::net::Ipv4Addr>().unwrap().octets(),
            )),
            (_, "INET6") => is_hex_of(&hex::encode(
                selected.parse::<std::net::Ipv6Addr>().unwrap().octets(),
            )),
            _ => false,
        },
    }
}

/// Empties the table, and has the server apply table maps and rows that we encoded from values.
fn replay_through_the_encoder(server: &Server) {
    let base64 = |event: &[u8]| base64::engine::general_purpose::STANDARD.encode(event);
    let original = server.snapshot();
    let mut session = server.session();
    session.run("SET sql_log_bin = 0; TRUNCATE t");
    let mut reader = FileReader::new("log", File::open(server.binlogs().pop().unwrap()).unwrap());
    reader.next_event().unwrap();
    let encoder = Encoder::new(
        reader.decoder().format().unwrap().clone(),
        server.server_id(),
    );
    session.run(format!(
        "BINLOG '{}'",
        base64(&encoder.format_description().unwrap())
    ));
    if server.version().is_mysql() {
        session.run("SET gtid_next = AUTOMATIC");
    }
    while let Some(event) = reader.next_event().unwrap() {
        let Body::Rows(rows) = event.body() else {
            continue;
        };
        let map = TableMap::new(77, "d", "t", rows.table().columns()).unwrap();
        let mut builder = RowsBuilder::new(&map, rows.kind());
        for change in rows.changes().map(Result::unwrap) {
            change
                .before
                .into_iter()
                .chain(change.after)
                .for_each(|image| builder.push(image).unwrap());
        }
        let events = [
            encoder.table_map(&map),
            encoder.rows(&builder, RowsEvent::STATEMENT_END),
        ];
        session.run(format!(
            "BINLOG '{}'",
            base64(&events.map(Result::unwrap).concat())
        ));
    }
    session.run("COMMIT");
    assert!(server.snapshot() == original, "the replayed rows differ");
}
