//! Follows a table from an old event, through the DDL since, to the replica's position.

use std::sync::Arc;

use super::{Moment, Order};
use crate::model::TransactionHeader;
use crate::statement::{Operation, SchemaChange};
use crate::table::TableName;

#[derive(Clone, Debug)]
pub enum Ddl {
    Table(TableName, SchemaChange),
    DropSchema(Arc<str>),
    /// A statement copied rows into this new table. The replica ran it on its own, drifted, rows.
    Filled(TableName),
    /// A table that may be such a copy took this name.
    Replaced(TableName),
    Unknown,
}

#[derive(Clone, Debug)]
pub struct DdlEntry {
    pub at: Moment,
    pub ddl: Ddl,
    /// The replica had applied it when the round began, so the definitions we load include it.
    pub past: bool,
    /// The statement and its position, for messages.
    pub what: Arc<str>,
}

impl DdlEntry {
    pub fn concerns(&self, name: &TableName) -> bool {
        match &self.ddl {
            Ddl::Table(table, SchemaChange::Rename { to }) => table == name || to == name,
            Ddl::Table(table, _) => table == name,
            Ddl::DropSchema(schema) => *schema == name.schema,
            Ddl::Filled(_) | Ddl::Replaced(_) => false,
            Ddl::Unknown => true,
        }
    }
}

/// What became of an event's table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TableFate {
    /// The event was logged under the definition that the replica has now.
    Unchanged,
    /// The table lives on, under this name and after these `ALTER`s.
    Followed {
        name: TableName,
        alters: Vec<Vec<Operation>>,
    },
    Dropped(Arc<str>),
    /// It cannot be followed across this statement.
    Lost(Arc<str>),
    /// The event lies beyond this DDL, which the replica has yet to apply.
    Ahead(Arc<str>),
}

#[derive(Clone, Default)]
pub struct SchemaLog {
    entries: Vec<DdlEntry>,
}

impl SchemaLog {
    pub fn add(&mut self, entry: DdlEntry) {
        let order = entry.at.order();
        let after = self
            .entries
            .partition_point(|known| known.at.order() <= order);
        self.entries.insert(after, entry);
    }

    /// Whether an earlier attempt has seen the statement at this moment.
    pub fn has(&self, at: Order) -> bool {
        let found = self
            .entries
            .binary_search_by_key(&at, |known| known.at.order());
        found.is_ok()
    }

    /// Sorts the entries anew into past and upcoming.
    pub fn rebase(&mut self, is_applied: impl Fn(&TransactionHeader) -> bool) {
        for entry in &mut self.entries {
            entry.past = is_applied(&entry.at.trx);
        }
    }

    /// The DDL on a table that the replica had not applied when the round began.
    pub fn upcoming<'a>(&'a self, name: &'a TableName) -> impl Iterator<Item = &'a DdlEntry> {
        self.entries
            .iter()
            .filter(move |entry| !entry.past && entry.concerns(name))
    }

    pub fn fate(&self, original: &TableName, at: Order) -> TableFate {
        if let Some(entry) = self.upcoming(original).find(|entry| entry.at.order() < at) {
            return TableFate::Ahead(entry.what.clone());
        }
        let since = self.entries.partition_point(|entry| entry.at.order() <= at);
        let since = &self.entries[since..];
        let mut alive = Ok(original.clone());
        let mut alters = Vec::new();
        let mut unchanged = true;
        let mut former_names = vec![original];
        for entry in since.iter().filter(|entry| entry.past) {
            // The newcomer may have been copied from the drifted table, on the replica.
            if let Ddl::Filled(newcomer) | Ddl::Replaced(newcomer) = &entry.ddl
                && former_names.contains(&newcomer)
                && alive.as_ref() != Ok(newcomer)
            {
                return TableFate::Lost(entry.what.clone());
            }
            let Ok(name) = &alive else { continue };
            if !entry.concerns(name) {
                continue;
            }
            unchanged = false;
            match &entry.ddl {
                Ddl::Table(from, SchemaChange::Rename { to }) => {
                    former_names.push(from);
                    alive = Ok(to.clone());
                }
                Ddl::Table(_, SchemaChange::Alter(operations)) => alters.push(operations.clone()),
                Ddl::Table(
                    _,
                    SchemaChange::Rows
                    | SchemaChange::Create {
                        if_not_exists: true,
                    },
                ) => {}
                Ddl::Table(_, SchemaChange::Drop | SchemaChange::Create { .. })
                | Ddl::DropSchema(_) => {
                    alive = Err(entry.what.clone());
                }
                Ddl::Table(_, SchemaChange::RowsLeft | SchemaChange::Fill(_))
                | Ddl::Unknown
                | Ddl::Filled(_)
                | Ddl::Replaced(_) => {
                    return TableFate::Lost(entry.what.clone());
                }
            }
        }
        match alive {
            _ if unchanged => TableFate::Unchanged,
            Ok(name) => TableFate::Followed { name, alters },
            Err(what) => TableFate::Dropped(what),
        }
    }
}

/// Whether an `ALTER` leaves every column and the primary key as they were.
pub fn leaves_rows_alone(operations: &[Operation]) -> bool {
    operations.iter().all(|operation| {
        matches!(
            operation,
            Operation::Neutral | Operation::AddIndex { .. } | Operation::DropIndex { .. }
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::former_key::{PresentColumn, former_key};
    use crate::statement::{Effect, classify};

    /// The fate of `d.t` for an event that came before all these statements.
    fn fate_after(statements: &[&str]) -> TableFate {
        let mut log = SchemaLog::default();
        for (offset, text) in (10..).zip(statements) {
            let changes = match classify(text.as_bytes(), "d", 0) {
                Effect::Ddl(changes) => changes
                    .into_iter()
                    .map(|change| Ddl::Table(change.table, change.change))
                    .collect(),
                _ => vec![Ddl::Unknown],
            };
            for ddl in changes {
                log.add(DdlEntry {
                    at: Moment::example(offset),
                    ddl,
                    past: true,
                    what: "ddl".into(),
                });
            }
        }
        log.fate(&TableName::new("d", "t"), Moment::example(5).order())
    }

    fn followed(name: &str) -> TableFate {
        TableFate::Followed {
            name: TableName::new("d", name),
            alters: Vec::new(),
        }
    }

    /// Where the key `id` of the present `columns` stood among `former_count`.
    fn key_positions(columns: &[&str], alters: &[&str], former_count: usize) -> Option<Vec<usize>> {
        let TableFate::Followed { alters, .. } = fate_after(alters) else {
            panic!("not followed");
        };
        let columns: Vec<_> = columns
            .iter()
            .map(|&name| PresentColumn {
                name,
                key_part: (name == "id").then_some(0),
                survives_redefinition: false,
            })
            .collect();
        former_key(&columns, &alters, former_count).map(|key| key.positions.concat())
    }

    #[test]
    fn renames_and_drops_are_followed() {
        assert_eq!(fate_after(&["DROP TABLE other"]), TableFate::Unchanged);
        assert_eq!(fate_after(&["RENAME TABLE t TO u, u TO v"]), followed("v"));
        assert_eq!(fate_after(&["TRUNCATE t"]), followed("t"));
        let recreated = ["DROP TABLE t", "CREATE TABLE t (a INT)"];
        assert_eq!(fate_after(&recreated), TableFate::Dropped("ddl".into()));
    }

    #[test]
    fn the_key_is_found_where_it_stood_before_the_alters() {
        let added = ["ALTER TABLE t ADD x INT FIRST"];
        assert_eq!(key_positions(&["x", "id", "a"], &added, 2), Some(vec![0]));
        let renamed = ["ALTER TABLE t RENAME COLUMN k TO id"];
        assert_eq!(key_positions(&["a", "id"], &renamed, 2), Some(vec![1]));
        let moved = ["ALTER TABLE t MODIFY b INT AFTER id"];
        assert_eq!(
            key_positions(&["id", "b", "a"], &moved, 3),
            Some(vec![0, 1])
        );
    }

    #[test]
    fn a_key_that_changed_is_lost() {
        let changed = ["ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (id)"];
        assert_eq!(key_positions(&["id", "a"], &changed, 2), None);
        let redefined = ["ALTER TABLE t MODIFY id CHAR(9) CHARSET latin1"];
        assert_eq!(key_positions(&["id", "a"], &redefined, 2), None);
    }
}
