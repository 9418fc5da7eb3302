//! What a table is made of.

use std::sync::Arc;

use indexmap::IndexSet;

use super::column::Temporal;
use super::mapping::ColumnMapping;
use super::{
    Cell, Column, DataType, Key, Refusal, Row, RowsByKey, TableError, TableName, ValueSource,
    create_table,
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
    /// The `UNION` of a MERGE table.
    pub members: Vec<TableName>,
    /// The column that ends a row's period, if the table is system-versioned. Its history is then
    /// rows like any other.
    pub(super) row_end: Option<usize>,
    /// MariaDB keeps a sequence as a table of one row, which the applier sets as `SETVAL` does.
    pub(super) is_sequence: bool,
    pub(super) key: Option<TableKey>,
    /// The columns that a [`Key`] has the cells of: the key's, or without one all that are replicated.
    pub(super) identity: Vec<usize>,
    /// Its first column is MySQL's generated invisible primary key.
    pub(super) has_generated_key: bool,
    /// MySQL keeps a column for each expression in an index, which a log may show after the others.
    pub(super) expression_columns: usize,
    /// Those too, and the expressions of virtual columns in an index.
    pub(super) indexed_expressions: Vec<String>,
    /// Its server logs updates and deletes without the stored generated columns, none of which
    /// depends on the time zone.
    pub(super) recomputes_stored: bool,
    pub(super) is_partitioned_by_system_time: bool,
    pub(super) flavour: Flavour,
    /// As the server has it, if this one differs from that by its local columns or its mapping.
    pub(super) defined: Option<Arc<Table>>,
    /// Set on a replica's table that the source defines otherwise.
    pub(super) mapping: Option<Arc<ColumnMapping>>,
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
    fn choose(columns: &[Column], indexes: &[UniqueIndex]) -> Option<Self> {
        let identifying = |part: &IndexPart| match *part {
            IndexPart::Column { column, .. } => {
                (!columns[column].nullable && columns[column].is_replicated()).then_some(column)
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
        Ok(Self::load_with_text(sql, name)
            .await?
            .map(|(table, _)| table))
    }

    pub async fn load_with_text(
        sql: &mut Sql,
        name: &TableName,
    ) -> Result<Option<(Self, String)>, TableError> {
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
        let mut table =
            create_table::parse(name, &text, sql.dialect().flavour).map_err(|reason| {
                Refusal::Definition {
                    table: name.clone(),
                    reason,
                }
            })?;
        table.recomputes_stored &= sql.dialect().logs_no_stored_columns();
        Ok(Some((table, text.into_owned())))
    }

    /// False for the engines that have table locks in place of snapshots and rollback.
    pub fn is_transactional(&self) -> bool {
        let engines = ["MyISAM", "Aria", "MEMORY", "ARCHIVE", "CSV"];
        !(engines.iter()).any(|engine| engine.eq_ignore_ascii_case(&self.engine))
    }

    pub(super) fn choose_key(&mut self) {
        self.key = TableKey::choose(&self.columns, &self.unique_indexes);
        self.identity = match &self.key {
            Some(key) => key.columns.clone(),
            None => (0..self.columns.len())
                .filter(|&at| self.columns[at].is_replicated())
                .collect(),
        };
    }

    /// The columns of its key; none if it has no usable one.
    pub fn key_columns(&self) -> &[usize] {
        self.key.as_ref().map_or(&[], |key| &key.columns)
    }

    /// Such a table is a multiset: its [`Key`]s are whole rows, and each holds a number of copies.
    pub fn is_keyless(&self) -> bool {
        self.key.is_none()
    }

    /// Such a key has several spellings, which the server takes for equal.
    pub fn has_text_key(&self) -> bool {
        let is_text = |&at: &usize| self.columns[at].data_type.text_charset().is_some();
        self.key_columns().iter().any(is_text)
    }

    /// Whether the server must store a generated value that our row events leave out.
    pub fn stores_unsent_values(&self) -> bool {
        let is_unsent = |it: &Column| it.is_local && it.origin == ValueSource::Stored;
        !self.indexed_expressions.is_empty() || self.columns.iter().any(is_unsent)
    }

    /// Whether an index holds a value that is not stored, and may depend on the writer's time zone or
    /// `lc_time_names`.
    pub fn has_session_dependent_index(&self) -> bool {
        self.may_depend_on_session(&self.indexed_expressions)
    }

    pub(super) fn may_depend_on_session(&self, expressions: &[String]) -> bool {
        let mut expressions: IndexSet<&String> = expressions.iter().collect();
        let mut visited = 0;
        while let Some(&expression) = expressions.get_index(visited) {
            let lower = expression.to_lowercase();
            let calls = |names: &[&str]| names.iter().any(|it| lower.contains(it));
            let spells_names = ["%M", "%b", "%W", "%a"]
                .iter()
                .any(|it| expression.contains(it));
            if calls(&[
                "from_unixtime(",
                "unix_timestamp(",
                "monthname(",
                "dayname(",
            ]) || (calls(&["date_format("]) && spells_names)
            {
                return true;
            }
            for at in create_table::names(expression)
                .iter()
                .filter_map(|name| self.position_of(name))
            {
                match &self.columns[at] {
                    Column {
                        data_type:
                            DataType::Temporal {
                                kind: Temporal::Timestamp,
                                ..
                            },
                        ..
                    } => return true,
                    Column {
                        origin: ValueSource::Virtual(inner),
                        ..
                    } => _ = expressions.insert(inner),
                    _ => {}
                }
            }
            visited += 1;
        }
        false
    }

    /// Whether the update is how MariaDB logs the delete of a system-versioned row.
    pub fn ends_period(&self, before: &Row, after: &Row) -> bool {
        (self.row_end)
            .is_some_and(|at| after.cell(at).is_known() && before.cell(at) != after.cell(at))
    }

    pub fn has_generated_key(&self) -> bool {
        self.has_generated_key
    }

    pub fn is_sequence(&self) -> bool {
        self.is_sequence
    }

    pub fn is_system_versioned(&self) -> bool {
        self.row_end.is_some()
    }

    /// Fails for what cannot be compared row by row.
    pub fn require_rows(&self) -> Result<(), Refusal> {
        let is_time = |at: usize| matches!(self.columns[at].data_type, DataType::Temporal { .. });
        match self.row_end {
            _ if self.is_sequence => Err(Refusal::Sequence(self.name.clone())),
            Some(at) if !is_time(at) => Err(Refusal::VersionedByTransaction(self.name.clone())),
            Some(_) if self.is_partitioned_by_system_time => {
                Err(Refusal::HistoryPartitions(self.name.clone()))
            }
            Some(_) if self.is_changed_by_cascades() => {
                Err(Refusal::VersionedByCascade(self.name.clone()))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn usable_key(&self) -> Result<&TableKey, Refusal> {
        (self.key.as_ref()).ok_or_else(|| Refusal::NoKey(self.name.clone()))
    }

    /// What to select from for all of its rows, past ones included.
    pub(super) fn all_rows(&self) -> String {
        match self.row_end {
            Some(_) => self.name.quoted() + " FOR SYSTEM_TIME ALL",
            None => self.name.quoted(),
        }
    }

    /// `None` if the row lacks a part of it.
    pub fn key_of(&self, row: &Row) -> Option<Key> {
        if self.is_keyless() {
            let cells = self.columns.iter().zip(row.cells());
            let cells = cells.filter_map(|(column, cell)| column.is_replicated().then_some(cell));
            return cells
                .clone()
                .all(Cell::is_known)
                .then(|| Key::from_cells(cells));
        }
        let cells = self.identity.iter().map(|&at| row.cell(at));
        let known = cells.clone().all(|cell| cell.value().is_some());
        known.then(|| Key::from_cells(cells))
    }

    /// A row of which only the key is known.
    pub fn row_of_key(&self, key: &Key) -> Row {
        let mut cells = vec![Cell::Unknown; self.columns.len()];
        for (&at, cell) in self.identity.iter().zip(key.cells()) {
            cells[at] = cell;
        }
        Row::from_cells(cells)
    }

    /// Whether two rows can collide only by having keys that the server takes for equal.
    pub fn collides_only_by_key(&self) -> bool {
        let is_whole = |part: &IndexPart| matches!(part, IndexPart::Column { prefix: None, .. });
        match &self.unique_indexes[..] {
            [] => true,
            [only] => !self.is_keyless() && only.parts.iter().all(is_whole),
            _ => false,
        }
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

    /// Whether the row has a value, or NULL, for each replicated column.
    pub fn is_complete(&self, row: &Row) -> bool {
        let mut cells = row.cells();
        let known = |column: &Column| {
            let cell = cells.next();
            cell.is_some_and(|cell| cell.is_known() || !column.is_replicated())
        };
        self.columns.iter().all(known) && (self.is_keyless() || cells.next().is_none())
    }

    /// The same, but for stored generated columns that no image of this server would give.
    pub fn can_be_computed(&self, row: &Row) -> bool {
        let mut cells = self.columns.iter().zip(row.cells());
        self.recomputes_stored
            && !self.is_keyless()
            && !self.is_system_versioned()
            && cells
                .all(|(column, cell)| cell.is_known() || column.is_local || column.is_generated())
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

    /// Whether the two differ in one of these columns, or in their existence.
    pub fn differ_in<'a>(
        &self,
        columns: impl IntoIterator<Item = &'a String>,
        a: &Option<Row>,
        b: &Option<Row>,
    ) -> bool {
        let (Some(a), Some(b)) = (a, b) else {
            return a.is_some() != b.is_some();
        };
        // A column that we do not know, or whose value is not stored, may differ too.
        let stays = |at: usize| {
            self.columns[at].is_compared()
                && (self.columns[at].is_local || a.cell(at) == b.cell(at))
        };
        !(columns.into_iter()).all(|name| self.position_of(name).is_some_and(stays))
    }

    /// The key of the row of this table that `child` refers to, as the child spells it.
    pub fn referenced_key(&self, reference: &ForeignKey, child: &Row) -> Option<Key> {
        let cell = |&column: &usize| {
            let mut names = reference.parent_columns.iter();
            let part = names.position(|name| self.columns[column].is_named(name))?;
            Some(child.cell(reference.columns[part]))
        };
        let cells: Vec<_> = self.key_columns().iter().map(cell).collect::<Option<_>>()?;
        (cells.len() == reference.columns.len()).then(|| Key::from_cells(cells))
    }

    /// Whether a row of this table can only have its key byte for byte as `child` refers to it.
    pub fn spells_key_like(&self, child: &Table, reference: &ForeignKey) -> bool {
        let is_alike = |(&column, name): (&usize, &String)| {
            let own = self.position_of(name).map(|at| &self.columns[at].data_type);
            own == Some(&child.columns[column].data_type)
        };
        !self.has_text_key()
            && (reference.columns.iter().zip(&reference.parent_columns)).all(is_alike)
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
        let mut cells: Vec<_> = row.cells().collect();
        if self.is_keyless() {
            // The number of copies may follow.
            cells.truncate(self.columns.len());
        }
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
