//! The SQL for a row's hash.
//!
//! Two rows that differ give different text: each value is delimited, strings by their length and
//! in their own bytes, and numbers with all their digits. The hash is cryptographic, since a CRC
//! misses certain changes every time. Hashes are summed, since XOR cancels two copies of a row.

use crate::settings::Role;
use crate::table::column::Size;
use crate::table::{Column, DataType, Table, select};

/// A part that differs is narrowed by sorting its rows into so many buckets.
pub const BUCKETS: u16 = 8192;

/// Whether equal hashes of the two mean equal rows. The text of MySQL's JSON does not show the types
/// of its scalars, and a value that the applier converts need not keep its text.
pub fn can_hash(ours: &Table, theirs: &Table) -> bool {
    let pairs = ours.columns.iter().zip(&theirs.columns);
    (pairs.filter(|(ours, _)| ours.is_replicated())).all(|(ours, theirs)| {
        ours.data_type == theirs.data_type && ours.data_type != DataType::Json
    })
}

/// 60 bits. Where the server gives up on a row, as when its text exceeds `max_allowed_packet`, the
/// two servers' answers differ.
pub fn of_row(table: &Table, role: Role) -> String {
    let text = text_of(table.columns.iter().filter(|it| it.is_replicated()));
    let unknown = match role {
        Role::Source => 1,
        Role::Replica => 2,
    };
    format!("IFNULL(CAST(CONV(LEFT(SHA2({text},256),15),16,10) AS UNSIGNED),{unknown})")
}

/// It goes by the key, so that the two versions of a row fall into one bucket.
pub fn bucket(table: &Table) -> String {
    let text = text_of(table.identity.iter().map(|&at| &table.columns[at]));
    format!("(IFNULL(CRC32({text}),0)&{})", BUCKETS - 1)
}

fn text_of<'a>(columns: impl Iterator<Item = &'a Column>) -> String {
    let values: Vec<_> = columns.map(value).collect();
    match values.is_empty() {
        true => "''".to_owned(),
        false => format!("CONCAT({})", values.join(",',',")),
    }
}

/// Arguments of `CONCAT`.
fn value(column: &Column) -> String {
    let name = column.quoted();
    let value = match column.data_type {
        // `SHA2` is one of the few functions that take a value of any length.
        DataType::String {
            size: Size::Blob { .. },
            ..
        }
        | DataType::Geometry
        | DataType::Vector
        | DataType::Json => format!("SHA2({name},256)"),
        DataType::String { .. } => format!("LENGTH({name}),':',CAST({name} AS BINARY)"),
        DataType::Uuid | DataType::Inet4 | DataType::Inet6 => {
            format!("HEX({})", select::expression(column))
        }
        // MySQL 8 rounds the text of a result to 22 characters, so what that loses follows it.
        DataType::Double => format!("{name}*1e0,' ',{name}-CONCAT({name}*1e0)"),
        _ => select::expression(column),
    };
    match column.nullable {
        true => format!("IF({name} IS NULL,'N',CONCAT({value}))"),
        false => value,
    }
}
