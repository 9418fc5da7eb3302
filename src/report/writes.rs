//! Writes that have had no line of output yet.
//!
//! A write is taken in hand here before its `COMMIT` is sent. The notes outlive the round, so no failure
//! or cancellation can keep a write from being reported.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use indexmap::IndexMap;

use super::Damage;
use crate::record::RunId;
use crate::table::{Key, Table, TableName};

pub const UNVERIFIED: &str = "it was written, and must be checked again once the replica has applied a transaction that touches it";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Commit {
    Confirmed,
    /// The `COMMIT` may have been sent, and has had no answer.
    Unanswered,
    /// It rides in a transaction that the replica was not seen to apply.
    Relayed,
}

impl Commit {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Confirmed => "committed",
            Self::Unanswered | Self::Relayed => "unknown",
        }
    }

    /// Why a row that has had this write does not count as repaired.
    pub(super) fn explain(self, reason: Option<&str>) -> String {
        match (self, reason) {
            (Self::Unanswered, _) => "its COMMIT got no answer, so it may or may not have been \
                written; its old row is saved, and another run tells which"
                .to_owned(),
            (Self::Relayed, Some(reason)) | (_, Some(reason @ UNVERIFIED)) => reason.to_owned(),
            (_, Some(reason)) => format!("it was written, but is not known to be right: {reason}"),
            (_, None) => {
                "it was written, and the work ended before it was checked again".to_owned()
            }
        }
    }
}

pub(super) struct Write {
    pub table: Arc<Table>,
    pub damage: Damage,
    pub commit: Commit,
}

/// A handle, shared by the report and whoever commits.
#[derive(Clone, Default)]
pub struct Writes(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    unreported: IndexMap<TableName, IndexMap<Key, Write>>,
    counts: WriteCounts,
    files: Vec<(RunId, PathBuf)>,
}

/// Rows, each as often as it was written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WriteCounts {
    pub committed: u64,
    pub unknown: u64,
}

impl Writes {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes rows of one transaction. Once its `COMMIT` is answered, the result must be told.
    pub fn begin(&self, table: &Arc<Table>, rows: Vec<(Key, Damage)>) -> Committing<'_> {
        Committing {
            writes: self,
            table: table.clone(),
            rows,
            commit: Commit::Unanswered,
        }
    }

    pub fn note_file(&self, run: &RunId, path: &Path) {
        let files = &mut self.state().files;
        if files.last().is_none_or(|(_, last)| last != path) {
            files.push((run.clone(), path.to_owned()));
        }
    }

    pub fn counts(&self) -> WriteCounts {
        self.state().counts
    }

    pub(super) fn take(&self, table: &TableName, key: &Key) -> Option<Write> {
        let unreported = &mut self.state().unreported;
        let rows = unreported.get_mut(table)?;
        let write = rows.swap_remove(key);
        if rows.is_empty() {
            unreported.swap_remove(table);
        }
        write
    }

    pub(super) fn take_all(&self) -> impl Iterator<Item = (Key, Write)> + use<> {
        let unreported = std::mem::take(&mut self.state().unreported);
        unreported.into_values().flatten()
    }

    pub(super) fn take_files(&self) -> Vec<(RunId, PathBuf)> {
        std::mem::take(&mut self.state().files)
    }
}

/// A transaction on its way. Dropping it notes that its outcome is not known.
pub struct Committing<'a> {
    writes: &'a Writes,
    table: Arc<Table>,
    rows: Vec<(Key, Damage)>,
    commit: Commit,
}

impl Committing<'_> {
    pub fn end(mut self, commit: Commit) {
        self.commit = commit;
    }

    pub fn rolled_back(mut self) {
        self.rows.clear();
    }
}

impl Drop for Committing<'_> {
    fn drop(&mut self) {
        let mut state = self.writes.state();
        for (key, damage) in self.rows.drain(..) {
            match self.commit {
                Commit::Confirmed => state.counts.committed += 1,
                Commit::Unanswered | Commit::Relayed => state.counts.unknown += 1,
            }
            let write = Write {
                table: self.table.clone(),
                damage,
                commit: self.commit,
            };
            let rows = state.unreported.entry(self.table.name.clone());
            rows.or_default().insert(key, write);
        }
    }
}
