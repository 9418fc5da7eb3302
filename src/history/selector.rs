//! How a mode chooses the transactions whose rows are suspects.

use protocol::{Event, RowsKind, XaId};

use super::{SkippedTable, Suspect};
use crate::model::{ApplyState, TransactionHeader};
use crate::table::TableName;

/// A transaction that is about to be read.
pub struct NextTransaction<'a> {
    pub trx: &'a TransactionHeader,
    /// Where the replica stood with it when the round began.
    pub apply_state: ApplyState,
    pub first_event: &'a Event,
    /// When the source created the file that it is in, in seconds since 1970.
    pub file_created: Option<u32>,
    pub suspects_so_far: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pick {
    Pass,
    Take,
    /// Leave this transaction unread, and end the scan.
    Stop,
}

/// What a transaction that was taken yielded.
#[derive(Debug)]
pub struct TransactionSuspects {
    pub trx: TransactionHeader,
    pub suspects: Vec<Suspect>,
    pub skipped_tables: Vec<SkippedTable>,
    /// `--tables` or `--ignore-tables` left some of its rows out.
    pub left_out: bool,
    /// It is only the first half of this XA transaction.
    pub prepared: Option<XaId>,
}

impl TransactionSuspects {
    pub(super) fn note(&mut self, skipped_table: &SkippedTable) {
        if !self.skipped_tables.contains(skipped_table) {
            self.skipped_tables.push(skipped_table.clone());
        }
    }
}

pub trait Selector: Send {
    fn transaction(&mut self, next_trx: &NextTransaction<'_>) -> Pick;

    /// Sees each rows event of the transaction, and returns true to take the whole of it.
    /// `table` is the replica's name.
    fn rows(
        &mut self,
        _: &NextTransaction<'_>,
        _: &Event,
        _table: &TableName,
        _: RowsKind,
    ) -> bool {
        false
    }

    /// Whether this event of a taken transaction yields suspects.
    fn wants(&self, _: &Event, _table: &TableName, _: RowsKind) -> bool {
        true
    }

    /// Sees the text of each statement that is a transaction of its own, as DDL is.
    fn standalone(&mut self, _: ApplyState, _text: &[u8]) {}

    fn collect(&mut self, taken: TransactionSuspects);

    /// False if no fixer will be asked about the suspects' changes, so that only the latest count.
    fn needs_old_changes(&self) -> bool {
        true
    }

    /// True if every transaction that the replica has yet to apply is taken, so that a key's first
    /// appearance is also its first pending change.
    fn takes_all_pending(&self) -> bool {
        false
    }
}

/// Adds no suspects.
pub(super) struct Nothing;

impl Selector for Nothing {
    fn transaction(&mut self, _: &NextTransaction<'_>) -> Pick {
        Pick::Pass
    }

    fn collect(&mut self, _: TransactionSuspects) {}
}
