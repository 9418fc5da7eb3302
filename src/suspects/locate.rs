//! Finds the transactions that errors name.

use std::collections::HashMap;
use std::sync::Arc;

use protocol::{Event, Gtid, Position, RowsKind};

use super::error_log::{ErrorRecord, EventKind};
use crate::dialect::Dialect;
use crate::history::{NextTransaction, Pick, Selector, TransactionSuspects};
use crate::model::{ApplyState, Clocks};
use crate::server::BinlogCursor;
use crate::table::TableName;

/// Looking each error up among the cursor's recent events pays only when there are few.
const FEW_ERRORS: usize = 256;

/// A transaction that failed.
pub struct Incident {
    pub taken: TransactionSuspects,
    /// Indexes into the errors.
    pub errors: Vec<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ErrorScope {
    WholeTransaction,
    FailedEventOnly,
}

pub struct Locator {
    errors: Arc<[ErrorRecord]>,
    clocks: Clocks,
    dialect: Dialect,
    extent: ErrorScope,
    by_gtid: HashMap<Gtid, Vec<u32>>,
    /// The errors without a GTID of the source's, by the low 32 bits of their event's end.
    by_end: HashMap<u32, Vec<u32>>,
    /// The errors of a stopped applier that give no such GTID. They lie just ahead of the replica.
    at_applier: Vec<u32>,
    /// Those of `at_applier` that have been found, with the domain that they were found in.
    found_ahead: Vec<(u32, Option<u32>)>,
    /// The errors that the open transaction's GTID points at, and those that it has matched.
    named: Vec<u32>,
    matched: Vec<u32>,
    pub found: Vec<bool>,
    pub incidents: Vec<Incident>,
}

impl Locator {
    pub fn new(
        errors: Arc<[ErrorRecord]>,
        clocks: Clocks,
        dialect: Dialect,
        extent: ErrorScope,
    ) -> Self {
        let (mut by_gtid, mut by_end) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        let mut at_applier = Vec::new();
        for (index, error) in (0..).zip(errors.iter()) {
            if let Some(gtid) = error.gtid {
                by_gtid.entry(gtid).or_default().push(index);
            }
            // A MySQL replica may have made the GTID up, for a transaction that has none.
            match (error.gtid, error.end_log_pos) {
                (Some(Gtid::MariaDb(_)), _) | (Some(_), None) => {}
                _ if error.is_from_status() => at_applier.push(index),
                (_, Some(end)) => by_end.entry(end as u32).or_default().push(index),
                (None, None) => {}
            }
        }
        Self {
            found: vec![false; errors.len()],
            errors,
            clocks,
            dialect,
            extent,
            by_gtid,
            by_end,
            at_applier,
            found_ahead: Vec::new(),
            named: Vec::new(),
            matched: Vec::new(),
            incidents: Vec::new(),
        }
    }

    /// Where to start reading for the errors that lie behind the replica.
    pub fn start(errors: &[ErrorRecord], cursor: &BinlogCursor) -> Option<Position> {
        let logged = errors.iter().filter(|error| !error.is_from_status());
        let ends = logged.filter_map(|error| {
            let file = error.file.clone()?;
            Some((
                Position::new(file, error.end_log_pos.unwrap_or(0)),
                error.gtid,
            ))
        });
        if errors.len() > FEW_ERRORS {
            return ends
                .map(|(end, _)| end)
                .min()
                .map(|end| cursor.boundary_before(&end));
        }
        ends.map(|(end, gtid)| {
            let recent = gtid.and_then(|gtid| cursor.find_recent(gtid));
            recent.unwrap_or_else(|| cursor.boundary_before(&end))
        })
        .min()
    }

    fn describes(error: &ErrorRecord, table: &TableName, kind: RowsKind) -> bool {
        let kind = match kind {
            RowsKind::Insert => EventKind::Write,
            RowsKind::Update => EventKind::Update,
            RowsKind::Delete => EventKind::Delete,
        };
        error.event.is_none_or(|named| named == kind) && error.names_table(table)
    }

    /// After a reset, the same GTIDs and positions name transactions that came later than the error.
    fn came_after(&self, error: &ErrorRecord, next_trx: &NextTransaction<'_>) -> bool {
        let (Some(time), Some(created)) = (error.time, next_trx.file_created) else {
            return false;
        };
        let logged = created.min(next_trx.first_event.header().timestamp);
        i64::from(logged) > time.latest(&self.clocks)
    }

    fn is_in_file(&self, index: u32, event: &Event) -> bool {
        let error = &self.errors[index as usize];
        let Some(file) = error.file.as_ref() else {
            return false;
        };
        if file == event.file() {
            return true;
        }
        // A worker can name a file that is too old. Several events may then fit, and all are checked.
        let number = |file: &Arc<str>| Position::new(file.clone(), 0).file_number();
        let may_be_stale = self.dialect.workers_name_stale_files() || !self.found[index as usize];
        error.worker_file.is_some() && may_be_stale && number(file) < number(event.file())
    }

    fn ending_with(&self, event: &Event) -> &[u32] {
        self.by_end
            .get(&(event.end() as u32))
            .map_or(&[], Vec::as_slice)
    }
}

impl Selector for Locator {
    fn transaction(&mut self, next_trx: &NextTransaction<'_>) -> Pick {
        self.named.clear();
        if let Some(named) = next_trx
            .trx
            .id
            .gtid
            .and_then(|gtid| self.by_gtid.get(&gtid))
        {
            self.named.extend(named);
        }
        Pick::Pass
    }

    fn rows(
        &mut self,
        next_trx: &NextTransaction<'_>,
        event: &Event,
        table: &TableName,
        kind: RowsKind,
    ) -> bool {
        let error = |index: u32| &self.errors[index as usize];
        let fits = |index: u32| {
            Self::describes(error(index), table, kind) && !self.came_after(error(index), next_trx)
        };
        let (by_gtid, rest): (Vec<u32>, Vec<u32>) =
            self.named.iter().partition(|&&index| fits(index));
        let is_anonymous = next_trx.trx.id.gtid.is_none();
        let fits = |index: u32| (is_anonymous || error(index).gtid.is_none()) && fits(index);
        let by_end = self.ending_with(event).iter().copied();
        let by_end: Vec<u32> = by_end
            .filter(|&index| self.is_in_file(index, event) && fits(index))
            .collect();

        let domain = next_trx.trx.id.domain();
        let is_next = |&index: &u32| {
            let end = error(index).end_log_pos.filter(|end| *end != 0);
            // MySQL counts a failed transaction's GTID as executed if it has left rows that cannot
            // be rolled back, and passes over the rest of it at the next start.
            let is_named = end.is_some() && error(index).file.as_ref() == Some(event.file());
            (next_trx.apply_state != ApplyState::Applied
                || (is_named && self.dialect.has_gtid_executed()))
                && !self.found_ahead.contains(&(index, domain))
                && end.is_none_or(|end| end as u32 == event.end() as u32)
                && fits(index)
        };
        let ahead: Vec<u32> = self.at_applier.iter().copied().filter(is_next).collect();

        self.named = rest;
        self.found_ahead
            .extend(ahead.iter().map(|&index| (index, domain)));
        let known = self.matched.len();
        self.matched
            .extend(by_gtid.into_iter().chain(by_end).chain(ahead));
        self.matched.len() > known
    }

    fn wants(&self, event: &Event, table: &TableName, kind: RowsKind) -> bool {
        let is_failed_event = |&index: &u32| {
            let error = &self.errors[index as usize];
            let end = error.end_log_pos.filter(|end| *end != 0);
            let is_elsewhere = error.file.as_ref() == Some(event.file())
                && end.is_some_and(|end| end as u32 != event.end() as u32);
            Self::describes(error, table, kind) && !is_elsewhere
        };
        self.extent == ErrorScope::WholeTransaction || self.matched.iter().any(is_failed_event)
    }

    fn collect(&mut self, taken: TransactionSuspects) {
        let mut errors = std::mem::take(&mut self.matched);
        errors.sort_unstable();
        errors.dedup();
        for &index in &errors {
            self.found[index as usize] = true;
        }
        self.incidents.push(Incident { taken, errors });
    }
}
