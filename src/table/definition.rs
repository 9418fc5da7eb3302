//! What a table is made of.

use super::{
    Cell, Column, DataType, Key, Refusal, Row, RowsByKey, TableError, TableName, create_table,
};
use crate::connection::Sql;
use crate::dialect::Flavour;
use crate::quote;

const UNKNOWN_DATABASE: u16 = 1049;
pub(super) const NO_SUCH_TABLE: u16 = 1146;

/// One server's definition of a table, as far as it bears on its rows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    pub name: TableName,
    /// Invisible and generated columns included.
    pub columns: Vec<Column>,
    /// The primary key first, if there is one.
    pub unique_indexes: Vec<UniqueIndex>,
    pub foreign_keys: Vec<ForeignKey>,
    pub engine: String,
    /// Such a table has no usable key: its log shows past and present rows under the same one.
    pub(super) system_versioned: bool,
    /// MariaDB keeps a sequence as a table of one row, which the applier sets as `SETVAL` does.
    pub(super) is_sequence: bool,
    pub(super) key: Option<TableKey>,
    /// MySQL keeps a column for each expression in an index, which a log may show after the others.
    pub(super) expression_columns: usize,
    pub(super) flavour: Flavour,
}

/// The unique index that identifies rows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct TableKey {
    pub index: UniqueIndex,
    pub columns: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UniqueIndex {
    pub name: String,
    pub parts: Vec<IndexPart>,
    /// False if a query cannot use it: an invisible or ignored index, or MariaDB's hashed one.
    pub searchable: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum IndexPart {
    Column { column: usize, prefix: Option<u32> },
    Expression(String),
}

/// A key that leads from this table to a parent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ForeignKey {
    pub name: String,
    pub columns: Vec<usize>,
    pub parent: TableName,
    pub parent_columns: Vec<String>,
    pub on_delete: ReferentialAction,
    pub on_update: ReferentialAction,
}

/// What a change of a parent row does to its children.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReferentialAction {
    Restrict,
    Cascade,
    SetNull,
}

impl ReferentialAction {
    pub fn changes_children(self) -> bool {
        self != Self::Restrict
    }
}

impl UniqueIndex {
    /// What to put after the table's name so that a query uses this index.
    pub(super) fn hint(&self) -> String {
        if self.searchable {
            format!(" FORCE INDEX ({})", quote::identifier(&self.name))
        } else {
            String::new()
        }
    }
}

impl TableKey {
    /// The first index that can identify rows. The server lists the primary key first, or else the
    /// index that it uses in its place.
    pub fn choose(columns: &[Column], indexes: &[UniqueIndex]) -> Option<Self> {
        let identifying = |part: &IndexPart| match *part {
            IndexPart::Column { column, .. } => {
                (!columns[column].nullable && columns[column].is_compared()).then_some(column)
            }
            IndexPart::Expression(_) => None,
        };
        let mut searchable = indexes.iter().filter(|index| index.searchable);
        searchable.find_map(|index| {
            Some(Self {
                columns: index.parts.iter().map(identifying).collect::<Option<_>>()?,
                index: index.clone(),
            })
        })
    }
}

impl Table {
    /// Reads the definition; `None` if there is no such table.
    ///
    /// `SHOW CREATE TABLE` is whole or an error, where `information_schema` silently leaves out
    /// the columns and keys that the account has no privilege on.
    pub async fn load(sql: &mut Sql, name: &TableName) -> Result<Option<Self>, TableError> {
        let query = format!("SHOW CREATE TABLE {}", name.quoted());
        let row = match sql.row(&query).await {
            Ok(row) => row,
            Err(error) if matches!(error.code(), Some(NO_SUCH_TABLE | UNKNOWN_DATABASE)) => {
                return Ok(None);
            }
            Err(error) => return Err(error.into()),
        };
        if row.named("View").is_some() {
            return Err(Refusal::View(name.clone()).into());
        }
        let text = row.text(1).unwrap_or_default();
        let table = create_table::parse(name, &text, sql.dialect().flavour).map_err(|reason| {
            Refusal::Definition {
                table: name.clone(),
                reason,
            }
        })?;
        Ok(Some(table))
    }

    /// False for the engines that have table locks in place of snapshots and rollback.
    pub fn is_transactional(&self) -> bool {
        let engines = ["MyISAM", "Aria", "MEMORY", "ARCHIVE", "CSV"];
        !(engines.iter()).any(|engine| engine.eq_ignore_ascii_case(&self.engine))
    }

    /// The columns that identify a row; none if the table has no usable key.
    pub fn key_columns(&self) -> &[usize] {
        self.key.as_ref().map_or(&[], |key| &key.columns)
    }

    pub fn require_key(&self) -> Result<(), Refusal> {
        self.usable_key().map(drop)
    }

    pub(super) fn usable_key(&self) -> Result<&TableKey, Refusal> {
        let key = self.key.as_ref();
        key.ok_or_else(|| match self.system_versioned {
            true => Refusal::SystemVersioned(self.name.clone()),
            false if self.is_sequence => Refusal::Sequence(self.name.clone()),
            false => Refusal::NoKey(self.name.clone()),
        })
    }

    /// `None` if the table has no key or the row lacks a part of it.
    pub fn key_of(&self, row: &Row) -> Option<Key> {
        let cells = self.key.as_ref()?.columns.iter().map(|&at| row.cell(at));
        let known = cells.clone().all(|cell| cell.value().is_some());
        known.then(|| Key::from_cells(cells))
    }

    /// A row of which only the key is known.
    pub fn row_of_key(&self, key: &Key) -> Row {
        Row::from_cells((0..self.columns.len()).map(|column| {
            let part = self.key_columns().iter().position(|&part| part == column);
            part.and_then(|part| key.cells().nth(part))
                .unwrap_or(Cell::Unknown)
        }))
    }

    /// Whether two rows can collide only by having keys that the server takes for equal.
    pub fn collides_only_by_key(&self) -> bool {
        let is_whole = |part: &IndexPart| matches!(part, IndexPart::Column { prefix: None, .. });
        matches!(&self.unique_indexes[..], [only] if only.parts.iter().all(is_whole))
    }

    /// Whether a row can collide only with one that has the very same key.
    pub fn collides_only_by_exact_key(&self) -> bool {
        let is_integer =
            |&at: &usize| matches!(self.columns[at].data_type, DataType::Integer { .. });
        self.collides_only_by_key() && self.key_columns().iter().all(is_integer)
    }

    pub fn by_key(&self, rows: Vec<Row>) -> RowsByKey {
        let mut keyed = RowsByKey::with_capacity_and_hasher(rows.len(), Default::default());
        keyed.extend(
            rows.into_iter()
                .filter_map(|row| Some((self.key_of(&row)?, row))),
        );
        keyed
    }

    /// The stored columns that both rows know and disagree on.
    pub fn differing(&self, a: &Row, b: &Row) -> Vec<usize> {
        let pairs = self.columns.iter().zip(a.cells().zip(b.cells()));
        pairs
            .enumerate()
            .filter(|(_, (column, (a, b)))| {
                column.is_compared() && a.is_known() && b.is_known() && a != b
            })
            .map(|(position, _)| position)
            .collect()
    }

    /// Whether the row has a value, or NULL, for each stored column.
    pub fn is_complete(&self, row: &Row) -> bool {
        let mut cells = row.cells();
        let known = |column: &Column| {
            let cell = cells.next();
            cell.is_some_and(|cell| cell.is_known() || !column.is_compared())
        };
        self.columns.iter().all(known) && cells.next().is_none()
    }

    /// Whether a change from one row to the other may change a value in a unique index.
    pub fn unique_values_differ(&self, a: &Row, b: &Row) -> bool {
        let mut parts = self.unique_indexes.iter().flat_map(|index| &index.parts);
        parts.any(|part| match *part {
            IndexPart::Column { column, .. } if self.columns[column].is_compared() => {
                a.cell(column) != b.cell(column)
            }
            _ => a != b,
        })
    }

    /// Whether a change of a parent can change rows here, which the binlog does not show.
    pub fn is_changed_by_cascades(&self) -> bool {
        let mut keys = self.foreign_keys.iter();
        keys.any(|key| key.on_delete.changes_children() || key.on_update.changes_children())
    }

    pub fn position_of(&self, column: &str) -> Option<usize> {
        self.columns.iter().position(|own| own.is_named(column))
    }

    /// The cells of a row that is meant to be one of this table's.
    pub(super) fn cells_of<'a>(&self, row: &'a Row) -> Result<Vec<Cell<'a>>, Refusal> {
        let cells: Vec<_> = row.cells().collect();
        if cells.len() != self.columns.len() {
            return Err(Refusal::ColumnCount {
                table: self.name.clone(),
                cells: cells.len(),
                columns: self.columns.len(),
            });
        }
        Ok(cells)
    }

    pub(super) fn malformed(&self, column: &Column) -> Refusal {
        Refusal::Malformed {
            table: self.name.clone(),
            column: column.name.clone(),
        }
    }
}
