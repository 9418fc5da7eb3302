//! Selects columns without loss, and turns what the server sends into cells.

use std::collections::HashMap;

use super::column::DataType;
use super::json::{Json, Path};
use super::row::Packer;
use super::{Cell, Column, Key, Refusal, Row, Table};
use crate::connection::TextRow;

/// One leaf of the JSON in one column.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Leaf {
    pub column: usize,
    pub path: Path,
}

/// The server's `JSON_TYPE` of each leaf.
pub type LeafTypes = HashMap<Leaf, Vec<u8>>;

/// A selected row, or the leaves whose types are needed to make one.
pub enum SelectedRow {
    Exact(Row),
    Lacks(Vec<Leaf>),
}

/// The select list for a whole row.
pub fn row_list(table: &Table) -> String {
    let expressions: Vec<_> = table.columns.iter().map(expression).collect();
    expressions.join(",")
}

pub fn key_list(table: &Table) -> String {
    let columns = table.key_columns().iter();
    let expressions: Vec<_> = columns.map(|&at| expression(&table.columns[at])).collect();
    expressions.join(",")
}

/// Strings pass through no function: one whose result exceeds `max_allowed_packet` gives NULL.
fn expression(column: &Column) -> String {
    let name = column.quoted();
    match column.data_type {
        _ if !column.is_compared() => "NULL".to_owned(),
        DataType::Bit { .. } | DataType::Enum { .. } | DataType::Set { .. } => {
            format!("CAST({name} AS UNSIGNED)")
        }
        // A FLOAT, and a DOUBLE with a scale, would be printed rounded. Adding zero would lose -0.
        DataType::Double => format!("{name}*1e0"),
        // MariaDB can hold -0 here and prints it as 0. A number too small for a float keeps the sign.
        DataType::Float => format!("IF({name}=0,ATAN2({name},-1)*1e-60,{name}*1e0)"),
        DataType::Year { two_digits: true } => format!("YEAR({name})"),
        DataType::Uuid | DataType::Inet6 => format!("CAST({name} AS BINARY(16))"),
        DataType::Inet4 => format!("CAST({name} AS BINARY(4))"),
        _ => name,
    }
}

/// Reads a result that starts with [`row_list`].
pub fn read_row(
    table: &Table,
    selected: &TextRow,
    types: &LeafTypes,
) -> Result<SelectedRow, Refusal> {
    let mut packer = Packer::default();
    let mut lacking = Vec::new();
    for (position, column) in table.columns.iter().enumerate() {
        let pushed = match (&column.data_type, selected.bytes(position)) {
            (DataType::Json, Some(text)) => read_json(text, position, types, &mut lacking)
                .map(|json| packer.push(Cell::Value(&json.to_cell()))),
            (_, text) => push_cell(&mut packer, column, text),
        };
        pushed.ok_or_else(|| table.malformed(column))?;
    }
    Ok(if lacking.is_empty() {
        SelectedRow::Exact(packer.into_row())
    } else {
        SelectedRow::Lacks(lacking)
    })
}

/// Reads the key from the columns of a result at these positions.
pub fn read_key(
    table: &Table,
    selected: &TextRow,
    positions: impl IntoIterator<Item = usize>,
) -> Result<Key, Refusal> {
    let mut packer = Packer::default();
    for (&at, position) in table.key_columns().iter().zip(positions) {
        let column = &table.columns[at];
        push_cell(&mut packer, column, selected.bytes(position))
            .ok_or_else(|| table.malformed(column))?;
    }
    Ok(packer.into_key())
}

fn read_json(
    text: &[u8],
    column: usize,
    types: &LeafTypes,
    lacking: &mut Vec<Leaf>,
) -> Option<Json> {
    let mut json = Json::from_server_text(text)?;
    let mut fits = true;
    json.visit_ambiguous(&mut |path, value| {
        let path = path.clone();
        let leaf = Leaf { column, path };
        match types.get(&leaf).map(|name| value.with_type(name)) {
            Some(Some(typed)) => *value = typed,
            Some(None) => fits = false,
            None => lacking.push(leaf),
        }
    });
    fits.then_some(json)
}

fn push_cell(packer: &mut Packer, column: &Column, text: Option<&[u8]>) -> Option<()> {
    let double = |text| str::from_utf8(text).ok()?.parse::<f64>().ok();
    match (text, &column.data_type) {
        _ if !column.is_compared() => packer.push(Cell::Unknown),
        (None, _) => packer.push(Cell::Null),
        (
            Some(text),
            DataType::Integer { .. } | DataType::Decimal { .. } | DataType::Year { .. },
        ) => {
            packer.push(Cell::Value(without_zerofill(text)));
        }
        (Some(text), DataType::Float) => {
            packer.push(Cell::Value(&(double(text)? as f32).to_le_bytes()));
        }
        (Some(text), DataType::Double) => packer.push(Cell::Value(&double(text)?.to_le_bytes())),
        (Some(text), other) => packer.push(Cell::Value(other.trim_padding(text))),
    }
    Some(())
}

fn without_zerofill(mut digits: &[u8]) -> &[u8] {
    while let [b'0', b'0'..=b'9', ..] = digits {
        digits = &digits[1..];
    }
    digits
}
