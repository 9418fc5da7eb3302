//! Writes that have had no line of output yet.
//!
//! A write is noted here before its `COMMIT` is sent. The notes outlive the round, so no failure
//! or cancellation can keep a write from being reported.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use prometheus_client::metrics::counter::Counter;

use crate::events::{CommitResult, Damage};
use crate::reason::Reason;
use crate::record::RunId;
use crate::table::{Key, Table, TableName};

impl CommitResult {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Confirmed => "committed",
            Self::RolledBack => "rolled-back",
            Self::Unanswered | Self::Relayed => "unknown",
        }
    }

    /// Why a row that has had this write does not count as repaired.
    pub(super) fn explain(self, reason: Option<&Reason>) -> Reason {
        match (self, reason) {
            (Self::Unanswered, _) => Reason::CommitUnanswered,
            (Self::Relayed, Some(reason)) | (_, Some(reason @ Reason::Unverified)) => {
                reason.clone()
            }
            (_, Some(reason)) => Reason::WrittenBut(Box::new(reason.clone())),
            (_, None) => Reason::WrittenAndLeft,
        }
    }
}

pub(super) struct Write {
    pub table: Arc<Table>,
    pub damage: Damage,
    pub commit: CommitResult,
}

struct Committing {
    table: Arc<Table>,
    rows: Vec<(Key, Damage)>,
}

#[derive(Default)]
pub(super) struct Writes {
    /// The transaction whose `COMMIT` has had no answer yet.
    committing: Option<Committing>,
    unreported: IndexMap<TableName, IndexMap<Key, Write, RandomState>, RandomState>,
    counts: WriteCounts,
    /// Of the whole process, for the metrics.
    pub committed: Counter,
    pub unknown: Counter,
    pub files: Vec<(RunId, PathBuf)>,
}

/// Rows, each as often as it was written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WriteCounts {
    pub committed: u64,
    pub unknown: u64,
}

impl Writes {
    pub fn begin(&mut self, table: &Arc<Table>, rows: Vec<(Key, Damage)>) {
        self.end(CommitResult::Unanswered);
        self.committing = Some(Committing {
            table: table.clone(),
            rows,
        });
    }

    pub fn end(&mut self, commit: CommitResult) {
        let Some(Committing { table, rows }) = self.committing.take() else {
            return;
        };
        let (count, counter) = match commit {
            CommitResult::Confirmed => (&mut self.counts.committed, &self.committed),
            CommitResult::Unanswered | CommitResult::Relayed => {
                (&mut self.counts.unknown, &self.unknown)
            }
            CommitResult::RolledBack => return,
        };
        *count += rows.len() as u64;
        counter.inc_by(rows.len() as u64);
        let unreported = self.unreported.entry(table.name.clone()).or_default();
        for (key, damage) in rows {
            let table = table.clone();
            unreported.insert(
                key,
                Write {
                    table,
                    damage,
                    commit,
                },
            );
        }
    }

    pub fn note_file(&mut self, run: &RunId, path: &Path) {
        if self.files.last().is_none_or(|(_, last)| last != path) {
            self.files.push((run.clone(), path.to_owned()));
        }
    }

    pub fn counts(&self) -> WriteCounts {
        self.counts
    }

    pub fn take(&mut self, table: &TableName, key: &Key) -> Option<Write> {
        let rows = self.unreported.get_mut(table)?;
        let write = rows.swap_remove(key);
        if rows.is_empty() {
            self.unreported.swap_remove(table);
        }
        write
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = (Key, Write)> + use<> {
        self.end(CommitResult::Unanswered);
        std::mem::take(&mut self.unreported).into_values().flatten()
    }
}
