//! MySQL's JSON, whose scalars have types that its text does not show.
//!
//! A cell is JSON text, spaced and ordered as the server prints it. An integer above 2^32 - 1 is
//! unsigned and any other signed, as the server would parse them. A number with a point or an
//! exponent is a double, in the fewest digits that identify it. Every other scalar is marked:
//!
//! ```text
//! [signed(4294967296), unsigned(5), decimal(0.50), date("2020-02-29"), time("-01:02:03.000000"),
//!  datetime("..."), timestamp("..."), opaque(15, "00ff")]
//! ```
//!
//! `opaque` holds the server's number for the field type, and the bytes in hex.

mod document;
mod expression;
mod image;
mod literal;
mod parse;
mod probe;

use std::io::Write;

pub use expression::Unwritable;
pub use probe::Path;

use super::column::Temporal;

/// The largest integer that the server parses as signed.
const MAX_PARSED_AS_SIGNED: u64 = u32::MAX as u64;

/// Strings are bytes, because the server does not always check that they are UTF-8.
#[derive(Clone, Debug, PartialEq)]
pub enum Json {
    Null,
    Bool(bool),
    Signed(i64),
    Unsigned(u64),
    Double(f64),
    Decimal(String),
    String(Vec<u8>),
    Temporal(Temporal, String),
    Opaque {
        field_type: u8,
        bytes: Vec<u8>,
    },
    Array(Vec<Json>),
    /// Ordered by the length of the key, then by its bytes.
    Object(Vec<(Vec<u8>, Json)>),
}

impl Json {
    pub fn to_cell(&self) -> Vec<u8> {
        let mut cell = Vec::new();
        self.write(&mut cell);
        cell
    }

    /// Whether the server would parse the cell's text into exactly this value. Its parser rounds
    /// some doubles wrongly.
    fn survives_as_text(&self) -> bool {
        match self {
            Self::Null | Self::Bool(_) | Self::String(_) => true,
            Self::Signed(number) => *number <= MAX_PARSED_AS_SIGNED as i64,
            Self::Unsigned(number) => *number > MAX_PARSED_AS_SIGNED,
            Self::Double(_) | Self::Decimal(_) | Self::Temporal(..) | Self::Opaque { .. } => false,
            Self::Array(items) => items.iter().all(Self::survives_as_text),
            Self::Object(members) => members.iter().all(|(_, value)| value.survives_as_text()),
        }
    }

    fn write(&self, out: &mut Vec<u8>) {
        // Writing to a vector cannot fail.
        let _ = match self {
            Self::Null => write!(out, "null"),
            Self::Bool(value) => write!(out, "{value}"),
            Self::Signed(number) if self.survives_as_text() => write!(out, "{number}"),
            Self::Signed(number) => write!(out, "signed({number})"),
            Self::Unsigned(number) if self.survives_as_text() => write!(out, "{number}"),
            Self::Unsigned(number) => write!(out, "unsigned({number})"),
            Self::Double(number) => write!(out, "{number:?}"),
            Self::Decimal(digits) => write!(out, "decimal({digits})"),
            Self::Temporal(kind, text) => write!(out, "{}(\"{text}\")", temporal_name(*kind)),
            Self::Opaque { field_type, bytes } => {
                write!(out, "opaque({field_type}, \"{}\")", hex::encode(bytes))
            }
            Self::String(text) => return write_string(text, out),
            Self::Array(items) => return write_list(*b"[]", items, out, Self::write),
            Self::Object(members) => {
                return write_list(*b"{}", members, out, |(key, value), out| {
                    write_string(key, out);
                    out.extend_from_slice(b": ");
                    value.write(out);
                });
            }
        };
    }
}

const TEMPORAL_KINDS: [Temporal; 4] = [
    Temporal::Date,
    Temporal::Time,
    Temporal::DateTime,
    Temporal::Timestamp,
];

fn temporal_name(kind: Temporal) -> &'static str {
    match kind {
        Temporal::Date => "date",
        Temporal::Time => "time",
        Temporal::DateTime => "datetime",
        Temporal::Timestamp => "timestamp",
    }
}

fn temporal_named(name: &[u8]) -> Option<Temporal> {
    let mut kinds = TEMPORAL_KINDS.into_iter();
    kinds.find(|kind| name.eq_ignore_ascii_case(temporal_name(*kind).as_bytes()))
}

fn write_list<T>(
    [open, close]: [u8; 2],
    items: &[T],
    out: &mut Vec<u8>,
    write_item: impl Fn(&T, &mut Vec<u8>),
) {
    out.push(open);
    for (index, item) in items.iter().enumerate() {
        if index > 0 {
            out.extend_from_slice(b", ");
        }
        write_item(item, out);
    }
    out.push(close);
}

fn write_string(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    for &byte in text {
        match byte {
            b'"' | b'\\' => out.extend([b'\\', byte]),
            0x08 => out.extend(b"\\b"),
            0x0c => out.extend(b"\\f"),
            b'\n' => out.extend(b"\\n"),
            b'\r' => out.extend(b"\\r"),
            b'\t' => out.extend(b"\\t"),
            ..0x20 => out.extend(format!("\\u{byte:04x}").bytes()),
            _ => out.push(byte),
        }
    }
    out.push(b'"');
}

#[cfg(test)]
mod tests {
    use super::*;

    const CELL: &str = concat!(
        r#"{"": [null, true, -1, 4294967295, 4294967296, signed(4294967296), unsigned(5)], "#,
        r#""d": [-0.0, 1e21, 1e-7], "#,
        r#""é\n\u0001\"": [decimal(-0.50), date("2020-02-29"), opaque(15, "00ff"), {}, []]}"#
    );

    #[test]
    fn a_cell_is_read_and_written_unchanged() {
        let json = Json::from_cell(CELL.as_bytes()).unwrap();
        assert_eq!(String::from_utf8(json.to_cell()).unwrap(), CELL);
    }

    #[test]
    fn damaged_cells_are_rejected() {
        for end in 0..CELL.len() {
            assert_eq!(Json::from_cell(&CELL.as_bytes()[..end]), None);
        }
        for cell in [
            "decimal(1); DO 1)",
            r#"date("'")"#,
            "1e999",
            &"[".repeat(100_000),
        ] {
            assert_eq!(Json::from_cell(cell.as_bytes()), None);
        }
    }
}
