//! Two small tables, and the transactions that change them.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Index, IndexMut, RangeInclusive};

use protocol::{Gtid, RowsKind};

pub const SCHEMA: &str = "d";
/// Few, so that transactions, drift and repairs keep meeting.
pub const KEYS: RangeInclusive<u32> = 1..=6;
pub const ID: usize = 0;
pub const UNIQUE: usize = 1;
pub const DEFAULT: u32 = 7;

/// A run has `t` and one of the others. Those with a key begin as `(id, u, a, b)`, and those
/// without have only `id`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TableId {
    T,
    P,
    Keyless,
    MyIsam,
    KeylessMyIsam,
    /// Its `u` refers to `t`.
    Child,
    /// Its `id` refers to `t`.
    KeylessChild,
}

impl TableId {
    pub const NAMES: [(Self, &str); 7] = [
        (Self::T, "t"),
        (Self::P, "p"),
        (Self::Keyless, "bag"),
        (Self::MyIsam, "isam"),
        (Self::KeylessMyIsam, "isam_bag"),
        (Self::Child, "child"),
        (Self::KeylessChild, "child_bag"),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }

    /// Its place among a run's two tables.
    pub fn slot(self) -> usize {
        (self != Self::T).into()
    }

    pub fn is_keyless(self) -> bool {
        matches!(
            self,
            Self::Keyless | Self::KeylessMyIsam | Self::KeylessChild
        )
    }

    pub fn is_transactional(self) -> bool {
        !matches!(self, Self::MyIsam | Self::KeylessMyIsam)
    }

    pub fn has_unique_key(self) -> bool {
        matches!(self, Self::T | Self::MyIsam)
    }

    /// The column that refers to `t`. The foreign key restricts.
    pub fn foreign_key(self) -> Option<usize> {
        match self {
            Self::Child => Some(UNIQUE),
            Self::KeylessChild => Some(ID),
            _ => None,
        }
    }

    pub fn parent_of(self, row: &Values) -> Option<RowId> {
        Some(Self::T.row(row.0[self.foreign_key()?]?))
    }

    pub fn row(self, key: u32) -> RowId {
        RowId { table: self, key }
    }

    /// The value that a row takes up in the unique key.
    pub fn unique_value(self, row: &Values) -> Option<u32> {
        row.0[UNIQUE].filter(|_| self.has_unique_key())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowId {
    pub table: TableId,
    pub key: u32,
}

impl RowId {
    /// What a table without a key holds under it.
    pub fn with_copies(self, copies: u32) -> Option<Values> {
        (copies > 0).then(|| Values(vec![Some(self.key), Some(copies)]))
    }
}

/// In a table without a key.
pub fn copies(held: Option<&Values>) -> u32 {
    held.map_or(0, |row| row.0[1].unwrap())
}

pub fn copies_added(old: Option<&Values>, new: Option<&Values>) -> i64 {
    i64::from(copies(new)) - i64::from(copies(old))
}

impl fmt::Debug for RowId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.table.name(), self.key)
    }
}

/// One row, where `None` is NULL. Without a key: its `id`, and the number of its copies.
#[derive(Clone, PartialEq, Eq)]
pub struct Values(pub Vec<Option<u32>>);

impl Values {
    pub fn key(&self) -> u32 {
        self.0[ID].unwrap()
    }
}

impl fmt::Debug for Values {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |value: &Option<u32>| value.map_or("NULL".to_owned(), |it| it.to_string());
        let values: Vec<_> = self.0.iter().map(text).collect();
        write!(f, "({})", values.join(","))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableData {
    pub columns: Vec<String>,
    /// Counts the DDL, which a snapshot from before it cannot read across.
    pub version: u32,
    pub rows: BTreeMap<u32, Values>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Data {
    pub tables: [TableId; 2],
    contents: [TableData; 2],
}

impl Index<TableId> for Data {
    type Output = TableData;

    fn index(&self, table: TableId) -> &TableData {
        &self.contents[table.slot()]
    }
}

impl IndexMut<TableId> for Data {
    fn index_mut(&mut self, table: TableId) -> &mut TableData {
        &mut self.contents[table.slot()]
    }
}

impl Data {
    pub fn empty(tables: [TableId; 2]) -> Self {
        let contents = tables.map(|table| TableData {
            columns: match table.is_keyless() {
                true => vec!["id".to_owned()],
                false => ["id", "u", "a", "b"].map(str::to_owned).into(),
            },
            version: 0,
            rows: BTreeMap::new(),
        });
        Self { tables, contents }
    }

    pub fn ids(&self) -> impl Iterator<Item = RowId> + use<> {
        (self.tables.into_iter()).flat_map(|table| KEYS.map(move |key| table.row(key)))
    }

    pub fn add_copies(&mut self, id: RowId, more: i32) {
        let count = copies(self.get(id)).checked_add_signed(more);
        self.set(id, id.with_copies(count.expect("the model broke an order")));
    }

    /// Each child with the parent that it refers to, which may be missing.
    pub fn references(&self) -> impl Iterator<Item = [RowId; 2]> {
        let table = self.tables[1];
        let rows = self[table].rows.values();
        rows.filter_map(move |row| Some([table.row(row.key()), table.parent_of(row)?]))
    }

    pub fn orphans(&self) -> impl Iterator<Item = [RowId; 2]> {
        self.references()
            .filter(|[_, parent]| self.get(*parent).is_none())
    }

    pub fn get(&self, id: RowId) -> Option<&Values> {
        self[id.table].rows.get(&id.key)
    }

    pub fn set(&mut self, id: RowId, row: Option<Values>) {
        match row {
            Some(row) => self[id.table].rows.insert(id.key, row),
            None => self[id.table].rows.remove(&id.key),
        };
    }

    /// The other row that holds this one's unique value.
    pub fn colliding(&self, table: TableId, row: &Values) -> Option<RowId> {
        let value = table.unique_value(row)?;
        let mut others = self[table].rows.values().filter(|it| it.key() != row.key());
        let holder = others.find(|other| other.0[UNIQUE] == Some(value))?;
        Some(table.row(holder.key()))
    }

    /// Does to healthy data what the statement did on the source.
    pub fn apply(&mut self, statement: &Statement) {
        let table = statement.table;
        match &statement.action {
            Action::Rows { changes, .. } if table.is_keyless() => {
                for Change { before, after } in changes {
                    for (image, more) in [(before, -1), (after, 1)] {
                        image
                            .iter()
                            .for_each(|it| self.add_copies(table.row(it.key()), more));
                    }
                }
            }
            Action::Rows { changes, .. } => {
                for Change { before, after } in changes {
                    if let Some(before) = before {
                        let found = self[table].rows.remove(&before.key());
                        assert_eq!(found.as_ref(), Some(before), "the model broke an order");
                    }
                    if let Some(after) = after {
                        let found = self[table].rows.insert(after.key(), after.clone());
                        assert_eq!(found, None, "the model broke an order");
                    }
                }
            }
            Action::Increment(key) => self[table]
                .rows
                .get_mut(key)
                .into_iter()
                .for_each(increment),
            Action::Ddl(ddl) => self[table].alter(ddl),
        }
    }
}

/// The third column is never dropped, so that a statement can always name it.
pub fn increment(row: &mut Values) {
    row.0[2] = row.0[2].map(|value| value + 1000);
}

impl TableData {
    fn alter(&mut self, ddl: &Ddl) {
        self.version += 1;
        match ddl {
            Ddl::AddColumn(name) => {
                self.columns.push(name.clone());
                (self.rows.values_mut()).for_each(|row| row.0.push(Some(DEFAULT)));
            }
            Ddl::DropColumn(name) => {
                let at = self.columns.iter().position(|it| it == name).unwrap();
                self.columns.remove(at);
                self.rows.values_mut().for_each(|row| _ = row.0.remove(at));
            }
            Ddl::AddIndex => {}
            Ddl::Truncate => self.rows.clear(),
        }
    }
}

#[derive(Clone, Debug)]
pub enum Ddl {
    AddColumn(String),
    DropColumn(String),
    AddIndex,
    Truncate,
}

#[derive(Clone)]
pub struct Change {
    pub before: Option<Values>,
    pub after: Option<Values>,
}

impl Change {
    pub fn images(&self) -> impl Iterator<Item = &Values> {
        self.before.iter().chain(&self.after)
    }
}

impl fmt::Debug for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.before, &self.after) {
            (Some(before), Some(after)) => write!(f, "{before:?}->{after:?}"),
            (Some(before), None) => write!(f, "-{before:?}"),
            (None, after) => write!(f, "+{:?}", after.as_ref().unwrap()),
        }
    }
}

#[derive(Clone)]
pub enum Action {
    /// One rows event.
    Rows {
        kind: RowsKind,
        /// The columns that its after images have.
        logged: Vec<bool>,
        changes: Vec<Change>,
        checks_foreign_keys: bool,
    },
    /// A write in statement format.
    Increment(u32),
    Ddl(Ddl),
}

#[derive(Clone)]
pub struct Statement {
    pub table: TableId,
    pub action: Action,
}

impl Statement {
    /// The text that is logged, unless rows are.
    pub fn sql(&self) -> Option<String> {
        let table = self.table.name();
        Some(match &self.action {
            Action::Rows { .. } => return None,
            Action::Increment(key) => format!("UPDATE {table} SET a = a + 1000 WHERE id = {key}"),
            Action::Ddl(Ddl::AddColumn(name)) => {
                format!("ALTER TABLE {table} ADD COLUMN {name} INT DEFAULT {DEFAULT}")
            }
            Action::Ddl(Ddl::DropColumn(name)) => format!("ALTER TABLE {table} DROP COLUMN {name}"),
            Action::Ddl(Ddl::AddIndex) => format!("ALTER TABLE {table} ADD INDEX (a)"),
            Action::Ddl(Ddl::Truncate) => format!("TRUNCATE TABLE {table}"),
        })
    }

    pub fn changes(&self) -> &[Change] {
        match &self.action {
            Action::Rows { changes, .. } => changes,
            Action::Increment(_) | Action::Ddl(_) => &[],
        }
    }

    /// The keys that its row images show.
    pub fn logged_rows(&self) -> impl Iterator<Item = RowId> {
        let images = self.changes().iter().flat_map(Change::images);
        images.map(|row| self.table.row(row.key()))
    }

    pub fn touches(&self, id: RowId) -> bool {
        match self.action {
            Action::Rows { .. } => self.logged_rows().any(|it| it == id),
            Action::Increment(key) => self.table.row(key) == id,
            Action::Ddl(_) => self.table == id.table,
        }
    }

    fn unique_values(&self) -> impl Iterator<Item = u32> {
        let images = self.changes().iter().flat_map(Change::images);
        images.filter_map(|row| self.table.unique_value(row))
    }

    fn refers_to_rows_of(&self, other: &Self) -> bool {
        let images = self.changes().iter().flat_map(Change::images);
        let mut parents = images.filter_map(|row| self.table.parent_of(row));
        parents.any(|parent| other.touches(parent))
    }

    /// `other` is the later one.
    fn conflicts_with(&self, other: &Self) -> bool {
        let is_ddl = |it: &Self| matches!(it.action, Action::Ddl(_));
        if self.table != other.table {
            let are_related = self
                .table
                .foreign_key()
                .or(other.table.foreign_key())
                .is_some();
            return are_related
                && (is_ddl(self)
                    || is_ddl(other)
                    || self.refers_to_rows_of(other)
                    || other.refers_to_rows_of(self));
        } else if is_ddl(self) || is_ddl(other) || !self.table.is_transactional() {
            return true;
        } else if self.table.is_keyless() {
            // A new copy waits for no other.
            let mut taken = other.changes().iter().filter_map(|it| it.before.as_ref());
            return taken.any(|row| self.touches(self.table.row(row.key())));
        }
        let mut rows = KEYS.map(|key| self.table.row(key));
        rows.any(|id| self.touches(id) && other.touches(id))
            || (self.unique_values()).any(|own| other.unique_values().any(|it| it == own))
    }
}

impl fmt::Debug for Statement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.sql() {
            Some(sql) => f.write_str(&sql),
            None => write!(f, "{} {:?}", self.table.name(), self.changes()),
        }
    }
}

#[derive(Debug)]
pub struct Transaction {
    /// Its place in the history, which outlasts resets and failovers.
    pub number: usize,
    pub server_id: u32,
    pub gtid: Option<Gtid>,
    pub statements: Vec<Statement>,
}

impl Transaction {
    pub fn is_ddl(&self) -> bool {
        matches!(self.statements[0].action, Action::Ddl(_))
    }

    /// A statement on a table without transactions is logged by itself.
    pub fn is_transactional(&self) -> bool {
        self.statements[0].table.is_transactional()
    }

    pub fn touches(&self, id: RowId) -> bool {
        self.statements.iter().any(|it| it.touches(id))
    }

    /// Whether workers must keep it before the other.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let conflicts = |own: &Statement| other.statements.iter().any(|it| own.conflicts_with(it));
        self.statements.iter().any(conflicts)
    }
}
