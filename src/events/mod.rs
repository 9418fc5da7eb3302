//! What the engine has to say. It prints nothing itself, and nothing that a sink does steers it.

mod row;

use std::path::Path;
use std::sync::Arc;

use crate::reason::Reason;
use crate::record::RunId;
use crate::settings::Role;
use crate::table::{Key, Table, TableName};
pub use row::{Contradiction, Damage, Outcome, RepairAction, RowReport, Subject};

pub trait Sink: Send {
    fn emit(&mut self, event: RepairEvent<'_>);
}

pub enum RepairEvent<'a> {
    /// A suspect has its outcome.
    Row(&'a RowReport<'a>),
    /// The same for a row of a sweep that is in sync, and so only needs counting.
    Healthy(&'a RowReport<'a>),
    /// A suspect is proven broken, whatever the guards will say. Its outcome follows.
    Broken {
        table: &'a Table,
        key: &'a Key,
        /// How many rows the replica has under the key, and how many it should have.
        copies: [u64; 2],
    },
    /// The round ended before it came to a suspect of this table.
    Unreached(&'a TableName),
    /// Rows that could not be told apart are refused or deferred.
    Unsettled {
        subject: Subject<'a>,
        outcome: Outcome,
        reason: &'a Reason,
    },
    Notice(&'a str),
    Activity(Activity<'a>),
    /// Old rows have been saved to this file.
    Saved(&'a RunId, &'a Path),
    /// A `COMMIT` of these rows is about to be sent. If no `CommitResult` follows, its result is unknown.
    Committing(&'a Arc<Table>, Vec<(Key, Damage)>),
    Commit(CommitResult),
    /// Every open suspect has been looked at once more.
    StepEnded,
    /// The work in hand has been given up, so no more will be heard of what it wrote.
    Abandoned,
}

#[derive(Clone, Copy)]
pub enum Activity<'a> {
    ReadingBinlog,
    Checking {
        done: usize,
        total: usize,
    },
    Repairing(&'a TableName),
    /// A table without a key is being read from end to end.
    Scanning {
        table: &'a TableName,
        role: Role,
        rows: usize,
    },
    Searching {
        rows: usize,
    },
    Waiting {
        rows: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitResult {
    Confirmed,
    RolledBack,
    /// The `COMMIT` may have been sent, and has had no answer.
    Unanswered,
    /// It rides in a transaction that the replica was not seen to apply.
    Relayed,
}
