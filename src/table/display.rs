//! Cells and keys for people and for JSON output.

use std::borrow::Cow;
use std::net::{Ipv4Addr, Ipv6Addr};

use serde_json::{Map, Value};

use super::column::DataType;
use super::{Cell, Column, Key, Table};

/// Longer values are cut in text for people.
const SHOWN_CHARS: usize = 80;

enum Readable<'a> {
    Number(Cow<'a, str>),
    Text(Cow<'a, str>),
    Bytes(&'a [u8]),
}

impl Column {
    /// The cell on one line, much as SQL would spell it. Control characters are escaped.
    pub fn text(&self, cell: Cell<'_>) -> String {
        let bytes = match cell {
            Cell::Unknown => return "(unknown)".to_owned(),
            Cell::Null => return "NULL".to_owned(),
            Cell::Value(bytes) => bytes,
        };
        let (shown, is_cut) = match self.readable(bytes) {
            Readable::Number(number) => return number.into_owned(),
            Readable::Text(text) => {
                let start: String = text.chars().take(SHOWN_CHARS).collect();
                let escaped = start.escape_debug().to_string().replace("\\\"", "\"");
                (format!("'{escaped}'"), start.len() < text.len())
            }
            Readable::Bytes(bytes) => {
                let start = bytes.get(..SHOWN_CHARS / 2).unwrap_or(bytes);
                let digits = hex::encode_upper(start);
                (format!("x'{digits}'"), start.len() < bytes.len())
            }
        };
        if is_cut {
            format!("{shown}... ({} bytes)", bytes.len())
        } else {
            shown
        }
    }

    /// The whole cell: a number for an integer, `{"hex": ...}` for bytes that are not text, and
    /// otherwise a string.
    pub fn json(&self, cell: Cell<'_>) -> Value {
        match cell.value().map(|bytes| self.readable(bytes)) {
            None => Value::Null,
            Some(Readable::Number(number)) => match self.data_type {
                // Most readers of JSON would round these.
                DataType::Decimal { .. } => number.into(),
                _ => number.parse().map_or_else(|_| number.into(), Value::Number),
            },
            Some(Readable::Text(text)) => text.into(),
            Some(Readable::Bytes(bytes)) => serde_json::json!({ "hex": hex::encode_upper(bytes) }),
        }
    }

    fn readable<'a>(&'a self, bytes: &'a [u8]) -> Readable<'a> {
        readable(&self.data_type, bytes).unwrap_or(Readable::Bytes(bytes))
    }
}

fn readable<'a>(data_type: &'a DataType, bytes: &'a [u8]) -> Option<Readable<'a>> {
    let text = || str::from_utf8(bytes).ok();
    let number = |text: String| Readable::Number(text.into());
    let owned = |text: String| Readable::Text(text.into());
    Some(match data_type {
        DataType::Integer { .. }
        | DataType::Decimal { .. }
        | DataType::Bit { .. }
        | DataType::Year { .. } => Readable::Number(text()?.into()),
        DataType::Float => number(format!("{:?}", f32::from_le_bytes(bytes.try_into().ok()?))),
        DataType::Double => number(format!("{:?}", f64::from_le_bytes(bytes.try_into().ok()?))),
        DataType::Temporal { .. } | DataType::Json => Readable::Text(text()?.into()),
        DataType::String { charset, .. } => Readable::Text(charset.decode(bytes)?),
        DataType::Enum { .. } | DataType::Set { .. } => owned(labels_of(data_type, bytes)?),
        DataType::Uuid => {
            let digits = hex::encode(<[u8; 16]>::try_from(bytes).ok()?);
            owned(
                [0..8, 8..12, 12..16, 16..20, 20..32]
                    .map(|at| &digits[at])
                    .join("-"),
            )
        }
        DataType::Inet4 => owned(Ipv4Addr::from(<[u8; 4]>::try_from(bytes).ok()?).to_string()),
        DataType::Inet6 => owned(Ipv6Addr::from(<[u8; 16]>::try_from(bytes).ok()?).to_string()),
        DataType::Geometry | DataType::Vector => return None,
    })
}

/// The text of an ENUM or SET value.
pub(super) fn labels_of(data_type: &DataType, cell: &[u8]) -> Option<String> {
    let number: u64 = str::from_utf8(cell).ok()?.parse().ok()?;
    match data_type {
        DataType::Enum { .. } if number == 0 => Some(String::new()),
        DataType::Enum { labels } => labels.get(usize::try_from(number - 1).ok()?).cloned(),
        DataType::Set { labels } => {
            let members = (0..64)
                .zip(labels)
                .filter(|(bit, _)| number >> bit & 1 == 1);
            let members: Vec<_> = members.map(|(_, label)| label.as_str()).collect();
            Some(members.join(","))
        }
        _ => None,
    }
}

impl Table {
    /// Such as `id=7, code='a'`.
    pub fn key_text(&self, key: &Key) -> String {
        let parts = self.key_parts(key);
        let parts = parts.map(|(column, cell)| format!("{}={}", column.name, column.text(cell)));
        parts.collect::<Vec<_>>().join(", ")
    }

    /// The key's values by column name.
    pub fn key_json(&self, key: &Key) -> Map<String, Value> {
        self.key_parts(key)
            .map(|(column, cell)| (column.name.clone(), column.json(cell)))
            .collect()
    }

    fn key_parts<'a>(&'a self, key: &'a Key) -> impl Iterator<Item = (&'a Column, Cell<'a>)> {
        let columns = self.identity.iter().map(|&at| &self.columns[at]);
        columns.zip(key.cells())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_read_as_their_type() {
        for (data_type, cell, text, json) in [
            (
                "bigint unsigned",
                &b"18446744073709551615"[..],
                "18446744073709551615",
                "18446744073709551615",
            ),
            ("decimal(3,2)", b"0.50", "0.50", r#""0.50""#),
            ("float", &0.1_f32.to_le_bytes(), "0.1", "0.1"),
            (
                "text CHARACTER SET latin1",
                b"\xe9\x1b\"",
                "'é\\u{1b}\"'",
                r#""é\u001b\"""#,
            ),
            ("blob", b"\0\xff", "x'00FF'", r#"{"hex":"00FF"}"#),
            ("set('a','b','c')", b"5", "'a,c'", r#""a,c""#),
            ("inet4", b"\x0a\0\0\x01", "'10.0.0.1'", r#""10.0.0.1""#),
        ] {
            let column = &Table::example(&format!("`c` {data_type}")).columns[0];
            assert_eq!(column.text(Cell::Value(cell)), text);
            assert_eq!(column.json(Cell::Value(cell)).to_string(), json);
        }
    }
}
