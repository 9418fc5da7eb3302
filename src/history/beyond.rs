//! Reads a table's rows beyond `ALTER`s that the replica has yet to apply.
//!
//! If those keep every row and its key, a key's first before image after them, or failing that the
//! source's present row, shows what it held before them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use protocol::{Body, Position};

use super::route::Route;
use super::schema::TableFate;
use super::schema_cache::Definitions;
use super::{Ddl, Moment, SchemaLog, Window, keys_of};
use crate::model::BinlogOffset;
use crate::rule::Held;
use crate::server::Servers;
use crate::statement::{Operation, SchemaChange};
use crate::table::{Cell, DataType, Key, Row, Table};

/// Far below the number at which a table's opaque points begin to be left out.
const MAX_ALTERS: usize = 64;

pub struct AltersAhead {
    alters: Vec<(Moment, Vec<Operation>)>,
    /// The source's definition, which all of the `ALTER`s have led to.
    altered: Arc<Table>,
    /// For each column of the replica, where its values stand unchanged in `altered`.
    columns: Vec<Option<usize>>,
    has_widened_key: bool,
}

/// The first change of a key beyond the first `ALTER`.
pub struct FirstChange {
    pub start: BinlogOffset,
    /// In the columns of the altered table.
    pub before: Held,
}

impl AltersAhead {
    /// `None` unless all DDL ahead of `table` keeps its rows and their keys.
    pub fn new(schema: &SchemaLog, table: &Table, altered: Arc<Table>) -> Option<Self> {
        let alters = schema.upcoming(&table.name).map(|entry| match &entry.ddl {
            Ddl::Table(_, SchemaChange::Alter(operations)) => Some((entry.at, operations.clone())),
            _ => None,
        });
        Self::of(alters.collect::<Option<_>>()?, table, altered)
    }

    fn of(
        alters: Vec<(Moment, Vec<Operation>)>,
        table: &Table,
        altered: Arc<Table>,
    ) -> Option<Self> {
        let is_unclear = |it: &_| matches!(it, Operation::PrimaryKeyChanged | Operation::Unclear);
        if !(1..=MAX_ALTERS).contains(&alters.len())
            || table.is_keyless()
            || table.is_mapped()
            || alters.iter().flat_map(|(_, all)| all).any(is_unclear)
        {
            return None;
        }
        let (mut columns, mut key, mut has_widened_key) = (Vec::new(), HashMap::new(), false);
        for (position, column) in table.columns.iter().enumerate() {
            let is_text = column.data_type.text_charset().is_some();
            let followed =
                follow(&alters, &column.name, is_text).and_then(|(name, redefinitions)| {
                    Some((altered.position_of(&name)?, redefinitions))
                });
            let unchanged = followed.filter(|&(at, redefinitions)| {
                redefinitions == 0 && altered.columns[at].data_type == column.data_type
            });
            if table.key_columns().contains(&position) {
                let (at, redefinitions) = followed?;
                let is_wider = holds_all_of(&altered.columns[at].data_type, &column.data_type);
                (unchanged.is_some() || (redefinitions == 1 && is_wider)).then_some(())?;
                has_widened_key |= unchanged.is_none();
                key.insert(position, at);
            }
            columns.push(unchanged.map(|(at, _)| at));
        }
        let key = table.key_columns().iter().map(|position| &key[position]);
        key.eq(altered.key_columns()).then_some(Self {
            alters,
            altered,
            columns,
            has_widened_key,
        })
    }

    pub fn moments(&self) -> impl Iterator<Item = &Moment> {
        self.alters.iter().map(|(at, _)| at)
    }

    /// What a key held before the `ALTER`s, given what it held after them. The row may be partial.
    pub fn former(&self, key: &Key, held: &Held) -> Option<Held> {
        // A key that is redefined may gain AUTO_INCREMENT, which moves row 0 to an unused number.
        let may_have_moved = held.is_some() || key.cells().any(|cell| cell == Cell::Value(b"0"));
        if self.has_widened_key && may_have_moved {
            return None;
        }
        Some(held.as_ref().map(|row| {
            let cell = |at: &Option<usize>| at.map_or(Cell::Unknown, |at| row.cell(at));
            Row::from_cells(self.columns.iter().map(cell))
        }))
    }

    /// Reads from the first `ALTER`, which starts at `from`. `None` if an event cannot be understood.
    pub async fn first_changes(
        &self,
        servers: &mut Servers<'_>,
        keys: &HashSet<Key>,
        from: &Position,
        end: BinlogOffset,
    ) -> Result<Option<HashMap<Key, FirstChange>>> {
        let on_source = &self.altered.name;
        let local = servers
            .replica
            .filters()
            .local_name(&on_source.schema, &on_source.name);
        let mut window = Window::default();
        window.track_table(self.altered.clone(), on_source.clone());
        let mut found = HashMap::new();
        let mut start = BinlogOffset::from(from);
        let mut known = None;

        servers.binlog.seek(from).await?;
        while servers.binlog.in_transaction()
            || (servers.binlog.place() < end && found.len() < keys.len())
        {
            let event = servers.binlog.next().await?.clone();
            if let Some(transaction) = event.begins() {
                let offset = transaction.start;
                start = BinlogOffset {
                    offset,
                    ..servers.binlog.place()
                };
            }
            let rows = match event.body() {
                Body::Rows(rows) => rows,
                Body::Statement(_) => {
                    known = None;
                    continue;
                }
                _ => continue,
            };
            let map = rows.table();
            if servers
                .replica
                .filters()
                .local_name(map.schema(), map.name())
                != local
            {
                continue;
            }
            let (_, route) = match known.take().filter(|(own, _)| Arc::ptr_eq(own, map)) {
                Some(same) => known.insert(same),
                None => {
                    let later = self.alters.iter().filter(|(at, _)| at.trx.id.start > start);
                    let fate = TableFate::Followed {
                        name: on_source.clone(),
                        alters: later.map(|(_, operations)| operations.clone()).collect(),
                    };
                    let route = Route::find(
                        servers,
                        &mut Definitions::default(),
                        &mut window,
                        map,
                        on_source,
                        fate,
                        &SchemaLog::default(),
                    )
                    .await?;
                    known.insert((map.clone(), route))
                }
            };
            let layout = match &*route {
                Route::Whole(_, layout) => &**layout,
                Route::KeysOnly(_, layouts) if layouts.len() == 1 => &layouts[0],
                _ => return Ok(None),
            };
            for change in layout.changes(rows) {
                let change = change?;
                let [old, new] = keys_of(layout, change);
                if (old.is_some(), new.is_some())
                    != (change.before.is_some(), change.after.is_some())
                {
                    return Ok(None);
                }
                for (key, before) in [(old, change.before), (new, None)] {
                    let is_first = |key: &Key| keys.contains(key) && !found.contains_key(key);
                    let Some(key) = key.filter(is_first) else {
                        continue;
                    };
                    let Ok(before) = before.map(|image| layout.row(image)).transpose() else {
                        return Ok(None);
                    };
                    found.insert(key, FirstChange { start, before });
                }
            }
        }
        Ok(Some(found))
    }
}

/// A column's last name, and how often it may have been converted. `None` if it is dropped.
fn follow(
    alters: &[(Moment, Vec<Operation>)],
    name: &str,
    is_text: bool,
) -> Option<(String, usize)> {
    let (mut name, mut redefinitions) = (name.to_lowercase(), 0);
    for (_, operations) in alters {
        let former = name.clone();
        for operation in operations {
            match operation {
                Operation::DropColumn { name, .. } if name.to_lowercase() == former => return None,
                Operation::ChangeColumn {
                    old,
                    new,
                    redefined,
                    ..
                } if old.to_lowercase() == former => {
                    name = new.to_lowercase();
                    redefinitions += usize::from(*redefined);
                }
                Operation::ConvertCharset => redefinitions += usize::from(is_text),
                _ => {}
            }
        }
    }
    Some((name, redefinitions))
}

/// Whether both are integers, and every value of `former` fits `wider`.
fn holds_all_of(wider: &DataType, former: &DataType) -> bool {
    let range = |data_type: &DataType| match *data_type {
        DataType::Integer { bytes, unsigned } => {
            let count = 1_i128 << (8 * u32::from(bytes));
            Some(if unsigned {
                (0, count)
            } else {
                (-count / 2, count / 2)
            })
        }
        _ => None,
    };
    let ranges = range(wider).zip(range(former));
    ranges.is_some_and(|(wider, former)| wider.0 <= former.0 && former.1 <= wider.1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{TransactionHeader, TransactionId};
    use crate::statement::{Effect, classify};

    /// What `(id, a, b)` was, if key 1 holds these cells, or none, after the `ALTER`.
    fn former(operations: &str, columns: &str, cells: &str) -> Option<String> {
        let table = Table::example("`id` int NOT NULL, `a` int, `b` int, PRIMARY KEY (`id`)");
        let altered = Table::example(&format!("{columns}, PRIMARY KEY (`id`)"));
        let statement = format!("ALTER TABLE t {operations}");
        let Effect::Ddl(mut changes) = classify(statement.as_bytes(), "d", 0) else {
            panic!("no DDL");
        };
        let SchemaChange::Alter(operations) = changes.remove(0).change else {
            panic!("no ALTER");
        };
        let (start, gtid) = (BinlogOffset::default(), None);
        let trx = TransactionHeader {
            id: TransactionId { start, gtid },
            predecessor: None,
            filtered: None,
        };
        let alters = vec![(Moment { trx, event: 1 }, operations)];
        let row = Row::from_cells(cells.as_bytes().chunks(1).map(Cell::Value));
        let key = Key::from_cells([Cell::Value(b"1")]);
        let crossing = AltersAhead::of(alters, &table, altered.into())?;
        let former = crossing.former(&key, &(!cells.is_empty()).then_some(row))?;
        Some(former.map_or(String::new(), |row| {
            format!("{row:?}").replace(['\'', ' '], "")
        }))
    }

    #[test]
    fn only_columns_that_kept_their_values_are_carried_back() {
        let columns = "`id` int NOT NULL, `b` int, `a` int";
        for (operations, row) in [
            ("RENAME COLUMN a TO b, RENAME COLUMN b TO a", "[1,2,3]"),
            ("DROP a, ADD a INT", "[1,?,2]"),
            ("MODIFY a INT NOT NULL AFTER b", "[1,?,2]"),
        ] {
            assert_eq!(former(operations, columns, "123").as_deref(), Some(row));
        }
    }

    #[test]
    fn a_key_may_only_grow_and_then_proves_only_an_absence() {
        let redefined = |key: &str, cells| {
            let columns = format!("`id` {key} NOT NULL, `a` int, `b` int");
            former(&format!("MODIFY id {key}"), &columns, cells)
        };
        assert_eq!(redefined("bigint", "").as_deref(), Some(""));
        assert_eq!(redefined("bigint", "123"), None);
        assert_eq!(redefined("bigint unsigned", ""), None);
        assert_eq!(redefined("tinyint", ""), None);
    }
}
