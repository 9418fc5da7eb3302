//! Conditions that find the rows of a table without a key, many of them in one scan.

use indexmap::IndexSet;
use sha2::{Digest, Sha256};

use super::column::{DataType, Temporal};
use super::condition::{budget, groups, literal};
use super::json::Json;
use super::statement::{Statement, Strings, double_of};
use super::{Cell, Column, Key, Refusal, Table};
use crate::dialect::Dialect;

/// A longer value is in no list, and is compared by its hash.
const MAX_LITERAL_BYTES: usize = 256;
/// Each row that the lists let through is held against every one of so many.
const ROWS_PER_CONDITION: usize = 5000;

pub struct WholeRows<'a> {
    table: &'a Table,
    dialect: Dialect,
    max_bytes: usize,
}

impl<'a> WholeRows<'a> {
    pub fn new(table: &'a Table, dialect: Dialect, max_packet: usize) -> Self {
        Self {
            table,
            dialect,
            max_bytes: budget(max_packet),
        }
    }

    fn columns(&self) -> impl Iterator<Item = &'a Column> {
        self.table
            .identity
            .iter()
            .map(|&at| &self.table.columns[at])
    }

    /// True of these rows and perhaps of others. It is quick to test, and can use any index.
    pub fn at_least<'k>(&self, keys: impl IntoIterator<Item = &'k Key>) -> String {
        let mut values: Vec<_> = self
            .columns()
            .map(|column| (column, IndexSet::new()))
            .collect();
        for key in keys {
            for ((_, cells), cell) in values.iter_mut().zip(key.cells()) {
                cells.insert(cell);
            }
        }
        // The column with the most values is the likeliest to rule a row out.
        values.sort_by_key(|(_, cells)| std::cmp::Reverse(cells.len()));
        let mut condition = String::new();
        for term in values
            .iter()
            .filter_map(|(column, cells)| one_of(column, cells))
        {
            if condition.len() + term.len() <= self.max_bytes {
                condition += &format!("{term} AND ");
            }
        }
        condition + "TRUE"
    }

    /// Conditions that are true of just these rows, each with the number of keys that it stands for.
    pub fn exactly<'k>(
        &self,
        keys: impl IntoIterator<Item = &'k Key>,
    ) -> Result<Vec<(String, usize)>, Refusal> {
        let keys: Vec<&Key> = keys.into_iter().collect();
        let row = |key: &&Key| {
            let terms = self.columns().zip(key.cells()).map(|(column, cell)| {
                self.equal(column, cell)
                    .ok_or_else(|| self.table.malformed(column))
            });
            Ok(terms.collect::<Result<Vec<_>, _>>()?.join(" AND "))
        };
        let rows: Vec<String> = keys.iter().map(row).collect::<Result<_, Refusal>>()?;
        let mut keys = keys.iter().copied();
        let conditions = groups(&rows, ROWS_PER_CONDITION, self.max_bytes).map(|rows| {
            let lists = self.at_least(keys.by_ref().take(rows.len()));
            (format!("{lists} AND ({})", rows.join(" OR ")), rows.len())
        });
        Ok(conditions.collect())
    }

    /// No collation has a say in it. JSON values that differ only in their types do pass for equal.
    fn equal(&self, column: &Column, cell: Cell<'_>) -> Option<String> {
        let name = column.quoted();
        let Some(value) = cell.value() else {
            return Some(format!("{name} IS NULL"));
        };
        Some(match column.data_type {
            DataType::String { .. } if value.len() <= MAX_LITERAL_BYTES => {
                format!("CAST({name} AS BINARY)=x'{}'", hex::encode(value))
            }
            DataType::String { .. } | DataType::Geometry | DataType::Vector => {
                format!(
                    "UNHEX(SHA2({name},256))=x'{}'",
                    hex::encode(Sha256::digest(value))
                )
            }
            DataType::Float | DataType::Double if double_of(value)? == 0.0 => {
                let side = if double_of(value)?.is_sign_negative() {
                    '<'
                } else {
                    '>'
                };
                format!("{name}=0 AND ATAN2({name},-1){side}0")
            }
            DataType::Json => {
                let mut json = Statement::new(Strings::Inline);
                match Json::from_cell(value)?.push_to(&mut json, self.dialect) {
                    Ok(()) if json.size() < self.max_bytes / 2 => {
                        format!("{name}={}", json.into_text())
                    }
                    _ => format!("{name} IS NOT NULL"),
                }
            }
            _ => format!("{name}={}", literal(column, value)?),
        })
    }
}

/// `None` unless a list is sure to find every one of the values.
fn one_of(column: &Column, cells: &IndexSet<Cell<'_>>) -> Option<String> {
    let is_listable = |value: &[u8]| match column.data_type {
        DataType::Integer { .. } => true,
        DataType::String { .. } => value.len() <= MAX_LITERAL_BYTES,
        DataType::Temporal { kind, .. } if kind != Temporal::Time => {
            let date = value
                .get(..10)
                .and_then(|it| str::from_utf8(it).ok()?.parse().ok());
            date.is_some_and(|date: jiff::civil::Date| date.year() > 1970)
        }
        _ => false,
    };
    let values = cells.iter().filter_map(|cell| cell.value());
    let values = values.map(|value| is_listable(value).then(|| literal(column, value))?);
    let (name, list) = (
        column.quoted(),
        values.collect::<Option<Vec<_>>>()?.join(","),
    );
    Some(match (list.is_empty(), cells.contains(&Cell::Null)) {
        (true, _) => format!("{name} IS NULL"),
        (false, true) => format!("({name} IN ({list}) OR {name} IS NULL)"),
        (false, false) => format!("{name} IN ({list})"),
    })
}
