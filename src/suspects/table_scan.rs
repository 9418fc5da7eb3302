//! Suspects the rows that a scan of whole tables could not clear: those that differed, and those
//! that changed between the replica's position and the source's while they were read.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use async_trait::async_trait;
use indexmap::IndexSet;
use protocol::{Event, Position, RowsKind};

use super::scan::{Reach, Scan};
use super::{Cause, Origin, Provenance, Scanner, Side};
use crate::history::{
    NextTransaction, Pick, Selector, SkipCause, SkippedTable, TransactionSuspects,
};
use crate::model::BinlogOffset;
use crate::reason::Reason;
use crate::table::{Key, Table, TableName};

/// A round takes no more changed rows than this, to bound memory. It may end within a transaction.
const MAX_CHANGED: usize = 100_000;

#[derive(Clone)]
pub struct ScannedTable {
    /// The replica's definition that it was read by.
    pub definition: Arc<Table>,
    pub on_source: TableName,
    pub differing: HashSet<Key>,
    /// The transactions whose rows of this table are suspects too start here.
    pub changed: Option<std::ops::Range<Position>>,
}

/// A rows event, by its transaction and its number in that.
type EventId = (BinlogOffset, u32);

/// One round's worth. The first takes all differing rows.
#[derive(Clone)]
pub struct TableScan {
    pub tables: Arc<Vec<ScannedTable>>,
    first_event: Option<EventId>,
    /// Set by the round, if it had no room for that event.
    next_event: Arc<Mutex<Option<EventId>>>,
}

impl TableScan {
    pub fn new(tables: Arc<Vec<ScannedTable>>) -> Self {
        Self {
            tables,
            first_event: None,
            next_event: Arc::default(),
        }
    }

    /// What the round has left for another.
    pub fn rest(&self) -> Option<Self> {
        let next = *self
            .next_event
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        next.map(|_| Self {
            first_event: next,
            ..Self::new(self.tables.clone())
        })
    }
}

#[async_trait]
impl Origin for TableScan {
    async fn find(&self, scanner: &mut Scanner<'_, '_>) -> Result<(Scan, Provenance)> {
        let stretches = || self.tables.iter().filter_map(|it| it.changed.as_ref());
        let from = stretches().map(|it| it.start.clone()).min();
        let from = from.map(|from| {
            self.first_event
                .map_or(from.clone(), |(at, _)| at.beside(&from.file))
        });
        let until = stretches().map(|it| &it.end).max();
        let mut wanted: HashMap<TableName, std::ops::Range<BinlogOffset>> = HashMap::new();
        for table in &*self.tables {
            if let Some(changed) = &table.changed {
                let (start, end) = ((&changed.start).into(), (&changed.end).into());
                let known = wanted.entry(table.definition.name.folded());
                let known = known.or_insert(start..end);
                *known = known.start.min(start)..known.end.max(end);
            }
        }
        let selector = || ChangedRows {
            wanted: &wanted,
            first: self.first_event.unwrap_or_default(),
            current: EventId::default(),
            takes_current: false,
            cut_at: None,
            skipped_tables: IndexSet::new(),
        };
        let reach = from.clone().map_or(Reach::Replica, Reach::Back);
        let (mut scan, selector) = scanner.scan(reach, until, &selector).await?;
        let next_event = selector.cut_at.filter(|_| scan.damage.is_none());
        *self
            .next_event
            .lock()
            .unwrap_or_else(PoisonError::into_inner) = next_event;
        if self.first_event.is_some() {
            // A key may have a change in the part of its transaction that the last round took.
            let all = scan.history.window.suspects().collect();
            scan.history.window.set_back(all);
        }
        // The table's definition may have changed since the last of those transactions.
        scan.look_for_ddl(scanner.servers).await?;

        let mut skipped_tables = Vec::from_iter(selector.skipped_tables);
        let is_due = self.first_event.is_none() && scan.damage.is_none();
        for table in self.tables.iter().filter(|_| is_due) {
            let (history, name) = (&mut scan.history, &table.definition.name);
            let tracked = history.track(scanner.servers, name, table.on_source.clone());
            let reason = match tracked.await? {
                Ok(id) if is_same(&history.window.table(id).definition, &table.definition) => {
                    let mut keys = Vec::from_iter(&table.differing);
                    keys.sort_unstable();
                    for key in keys {
                        history.window.admit(id, key.clone());
                    }
                    continue;
                }
                Ok(_) => Reason::AlteredMeanwhile,
                Err(reason) => reason,
            };
            skipped_tables.push(SkippedTable {
                table: name.clone(),
                skip_cause: SkipCause::Unreadable,
                reason: reason.into(),
            });
        }
        // Whatever the cause, the scan of such a table proves nothing.
        for skipped in &mut skipped_tables {
            skipped.skip_cause = SkipCause::Unreadable;
        }
        let purged = from.filter(|from| *from < scan.start).map(|from| {
            let start = scan.start.clone();
            Reason::PurgedRange { from, start }.into()
        });
        let provenance = Provenance {
            skipped_tables,
            gap: scan.damage.clone().or(purged),
            has_unnamed_rows: true,
            ..Provenance::of(Cause::Touched(Side::Applied))
        };
        Ok((scan, provenance))
    }
}

/// Whether a key of one is a key of the other, and says the same.
fn is_same(one: &Table, other: &Table) -> bool {
    one.columns == other.columns && one.key_columns() == other.key_columns()
}

struct ChangedRows<'a> {
    /// By the table's folded name, which can only add suspects.
    wanted: &'a HashMap<TableName, std::ops::Range<BinlogOffset>>,
    first: EventId,
    current: EventId,
    takes_current: bool,
    cut_at: Option<EventId>,
    skipped_tables: IndexSet<SkippedTable>,
}

impl Selector for ChangedRows<'_> {
    fn transaction(&mut self, next_trx: &NextTransaction<'_>) -> Pick {
        self.current = (next_trx.trx.id.start, 0);
        match self.cut_at {
            Some(_) => Pick::Stop,
            None if self.wanted.is_empty() || self.current.0 < self.first.0 => Pick::Pass,
            None => Pick::Take,
        }
    }

    fn rows(
        &mut self,
        trx: &NextTransaction<'_>,
        _: &Event,
        table: &TableName,
        _: RowsKind,
    ) -> bool {
        self.current.1 += 1;
        let is_wanted = self.current >= self.first
            && (self.wanted.get(&table.folded())).is_some_and(|it| it.contains(&self.current.0));
        if is_wanted && trx.suspects_so_far >= MAX_CHANGED {
            self.cut_at.get_or_insert(self.current);
        }
        self.takes_current = is_wanted && self.cut_at.is_none();
        false
    }

    fn wants(&self, _: &Event, _: &TableName, _: RowsKind) -> bool {
        self.takes_current
    }

    fn collect(&mut self, taken: TransactionSuspects) {
        self.skipped_tables.extend(taken.skipped_tables);
    }

    fn needs_old_changes(&self) -> bool {
        false
    }
}
