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

impl Leaf {
    /// Never NULL, which would shift the answers that follow.
    pub fn type_expression(&self, table: &Table) -> String {
        format!(
            "IFNULL({},'')",
            self.path.type_in(&table.columns[self.column].quoted())
        )
    }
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
    partial_list(table, |_| true)
}

/// The select list for a whole row, and then one column with the types of these leaves.
pub fn row_list_with_types(table: &Table, leaves: &[Leaf]) -> String {
    let types: Vec<_> = leaves
        .iter()
        .map(|leaf| leaf.type_expression(table))
        .collect();
    match types.is_empty() {
        true => row_list(table),
        false => format!(
            "{},CONCAT_WS(',',{}) AS leaf_types",
            row_list(table),
            types.join(",")
        ),
    }
}

/// The select list for a row of which only some columns are wanted.
pub fn partial_list(table: &Table, is_wanted: impl Fn(usize) -> bool) -> String {
    let expression = |(at, column)| {
        if is_wanted(at) {
            expression(column)
        } else {
            "NULL".to_owned()
        }
    };
    let expressions: Vec<_> = table.columns.iter().enumerate().map(expression).collect();
    expressions.join(",")
}

/// Strings pass through no function: one whose result exceeds `max_allowed_packet` gives NULL.
pub fn expression(column: &Column) -> String {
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

/// Reads a result that starts with [`partial_list`]. JSON whose types only the server can tell is
/// left unknown.
pub fn read_partial(
    table: &Table,
    selected: &TextRow,
    is_wanted: impl Fn(usize) -> bool,
) -> Result<Row, Refusal> {
    let mut packer = Packer::default();
    for (position, column) in table.columns.iter().enumerate() {
        let mut lacking = Vec::new();
        match (&column.data_type, selected.bytes(position)) {
            _ if !is_wanted(position) => packer.push(Cell::Unknown),
            (DataType::Json, Some(text)) => {
                match read_json(text, position, &LeafTypes::new(), &mut lacking) {
                    Some(json) if lacking.is_empty() => packer.push(Cell::Value(&json.to_cell())),
                    _ => packer.push(Cell::Unknown),
                }
            }
            (_, text) => {
                push_cell(&mut packer, column, text).ok_or_else(|| table.malformed(column))?
            }
        }
    }
    Ok(packer.into_row())
}

/// Reads the key from a result that starts with [`row_list`].
pub fn read_key(table: &Table, selected: &TextRow) -> Result<Key, Refusal> {
    let mut packer = Packer::default();
    for &at in table.key_columns() {
        let column = &table.columns[at];
        push_cell(&mut packer, column, selected.bytes(at))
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
