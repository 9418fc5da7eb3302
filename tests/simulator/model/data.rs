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

/// Both begin as `(id, u, a, b)`. Only `t` has a unique key on `u`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TableId {
    T,
    P,
}

impl TableId {
    pub const ALL: [Self; 2] = [Self::T, Self::P];

    pub fn name(self) -> &'static str {
        ["t", "p"][self as usize]
    }

    pub fn row(self, key: u32) -> RowId {
        RowId { table: self, key }
    }

    /// The value that a row takes up in the unique key.
    pub fn unique_value(self, row: &Values) -> Option<u32> {
        row.0[UNIQUE].filter(|_| self == Self::T)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowId {
    pub table: TableId,
    pub key: u32,
}

impl RowId {
    pub fn all() -> impl Iterator<Item = Self> {
        (TableId::ALL.into_iter()).flat_map(|table| KEYS.map(move |key| table.row(key)))
    }
}

impl fmt::Debug for RowId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.table.name(), self.key)
    }
}

/// One row. `None` is NULL.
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
pub struct Data([TableData; 2]);

impl Index<TableId> for Data {
    type Output = TableData;

    fn index(&self, table: TableId) -> &TableData {
        &self.0[table as usize]
    }
}

impl IndexMut<TableId> for Data {
    fn index_mut(&mut self, table: TableId) -> &mut TableData {
        &mut self.0[table as usize]
    }
}

impl Data {
    pub fn empty() -> Self {
        Self(TableId::ALL.map(|_| TableData {
            columns: ["id", "u", "a", "b"].map(str::to_owned).into(),
            version: 0,
            rows: BTreeMap::new(),
        }))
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

    fn conflicts_with(&self, other: &Self) -> bool {
        let mut rows = KEYS.map(|key| self.table.row(key));
        self.table == other.table
            && (rows.any(|id| self.touches(id) && other.touches(id))
                || (self.unique_values()).any(|own| other.unique_values().any(|it| it == own)))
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

    pub fn touches(&self, id: RowId) -> bool {
        self.statements.iter().any(|it| it.touches(id))
    }

    /// Whether workers must keep the two in order.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let conflicts = |own: &Statement| other.statements.iter().any(|it| own.conflicts_with(it));
        self.statements.iter().any(conflicts)
    }
}
