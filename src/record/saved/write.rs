//! The rows of one transaction, and their stored form.

use std::io;

use bytes::{Buf, Bytes};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::record::fields;
use crate::suspects::error_log::{ErrorRecord, LogLocation};
use crate::table::{Column, Row, Table, TableName};

/// All that one transaction changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SavedWrite {
    pub time: Timestamp,
    /// The errors that these rows were suspected for. `undo` turns them into exclusions.
    pub errors: Vec<ErrorRecord>,
    pub tables: Vec<SavedTable>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SavedTable {
    pub name: TableName,
    /// One for each cell of a row.
    pub columns: Vec<SavedColumn>,
    /// The key's columns, as positions in `columns`. Without any, a row may stand for several copies.
    pub key: Vec<usize>,
    /// The columns that only the replica has, likewise.
    pub local: Vec<usize>,
    pub changes: Vec<SavedChange>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedColumn {
    pub name: String,
    #[serde(rename = "type")]
    pub declared_type: String,
    /// Text cells are in this character set.
    pub charset: Option<String>,
}

/// One key's row before and after the write. `None` is no row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SavedChange {
    pub old: Option<Row>,
    pub new: Option<Row>,
}

impl SavedTable {
    pub fn of(table: &Table, changes: Vec<SavedChange>) -> Self {
        SavedTable {
            name: table.name.clone(),
            columns: table.columns.iter().map(SavedColumn::of).collect(),
            key: table.key_columns().to_vec(),
            local: table.local_columns(),
            changes,
        }
    }

    /// Whether the saved cells mean the same in this definition.
    pub fn fits(&self, table: &Table) -> bool {
        let now = SavedTable::of(table, Vec::new());
        now.columns == self.columns && now.key == self.key
    }
}

impl SavedColumn {
    fn of(column: &Column) -> Self {
        SavedColumn {
            name: column.name.clone(),
            declared_type: column.declared_type.clone(),
            charset: column.data_type.text_charset().map(ToString::to_string),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Description {
    time: Timestamp,
    errors: Vec<String>,
    tables: Vec<TableDescription>,
}

#[derive(Serialize, Deserialize)]
struct TableDescription {
    schema: String,
    table: String,
    columns: Vec<SavedColumn>,
    key: Vec<usize>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    local: Vec<usize>,
    changes: usize,
}

impl SavedWrite {
    pub fn new(errors: Vec<ErrorRecord>, tables: Vec<SavedTable>) -> Self {
        SavedWrite {
            time: Timestamp::now(),
            errors,
            tables,
        }
    }

    /// A line of JSON, then each old and new row behind its length. No row has length 0.
    pub(super) fn encode(&self, out: &mut Vec<u8>) -> io::Result<()> {
        let error_line = |error: &ErrorRecord| {
            let mut line = format!("id={}", error.id);
            fields::push_error(&mut line, error);
            line
        };
        let describe = |table: &SavedTable| TableDescription {
            schema: table.name.schema.to_string(),
            table: table.name.name.to_string(),
            columns: table.columns.clone(),
            key: table.key.clone(),
            local: table.local.clone(),
            changes: table.changes.len(),
        };
        let description = Description {
            time: self.time,
            errors: self.errors.iter().map(error_line).collect(),
            tables: self.tables.iter().map(describe).collect(),
        };
        serde_json::to_writer(&mut *out, &description)?;
        out.push(b'\n');
        let changes = self.tables.iter().flat_map(|table| &table.changes);
        for row in changes.flat_map(|change| [&change.old, &change.new]) {
            let bytes = row.as_ref().map_or(&[][..], Row::as_bytes);
            out.extend((bytes.len() as u64).to_le_bytes());
            out.extend_from_slice(bytes);
        }
        Ok(())
    }

    pub(super) fn decode(mut payload: Bytes, channel: &str, origin: &LogLocation) -> Option<Self> {
        let json = payload.split_to(memchr::memchr(b'\n', &payload)? + 1);
        let description: Description = serde_json::from_slice(&json).ok()?;
        let errors = description.errors.iter();
        let errors = errors.map(|line| fields::parse_error(line, channel, origin.clone()));
        let tables = description.tables.into_iter().map(|table| {
            let changes = (0..table.changes).map(|_| {
                let old = take_row(&mut payload)?;
                let new = take_row(&mut payload)?;
                Some(SavedChange { old, new })
            });
            Some(SavedTable {
                changes: changes.collect::<Option<_>>()?,
                name: TableName::new(table.schema, table.table),
                columns: table.columns,
                key: table.key,
                local: table.local,
            })
        });
        let write = SavedWrite {
            time: description.time,
            errors: errors.collect::<Option<_>>()?,
            tables: tables.collect::<Option<_>>()?,
        };
        payload.is_empty().then_some(write)
    }
}

/// The outer `None` is a malformed payload.
fn take_row(payload: &mut Bytes) -> Option<Option<Row>> {
    match usize::try_from(payload.try_get_u64_le().ok()?).ok()? {
        0 => Some(None),
        length if length <= payload.len() => Row::from_bytes(payload.split_to(length)).map(Some),
        _ => None,
    }
}
