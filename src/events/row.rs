//! What can be said about a row, or about something that stands for rows.

use crate::reason::Reason;
use crate::rule::Held;
use crate::suspects::error_log::ErrorRecord;
use crate::table::{Key, Table, TableName};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    InSync,
    Repaired,
    WouldRepair,
    Refused,
    Deferred,
}

impl Outcome {
    pub const ALL: [Self; 5] = [
        Self::InSync,
        Self::Repaired,
        Self::WouldRepair,
        Self::Refused,
        Self::Deferred,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::InSync => "in-sync",
            Self::Repaired => "repaired",
            Self::WouldRepair => "would-repair",
            Self::Refused => "refused",
            Self::Deferred => "deferred",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RepairAction {
    Insert,
    Replace,
    Delete,
}

impl RepairAction {
    pub fn name(self) -> &'static str {
        match self {
            Self::Insert => "insert",
            Self::Replace => "replace",
            Self::Delete => "delete",
        }
    }
}

/// How a row is wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    pub action: RepairAction,
    pub columns: Vec<usize>,
}

impl Damage {
    pub fn between(table: &Table, old: &Held, new: &Held) -> Self {
        let (action, columns) = match (old, new) {
            (Some(old), Some(new)) if table.is_keyless() => {
                match table.copies_in(old) < table.copies_in(new) {
                    true => (RepairAction::Insert, Vec::new()),
                    false => (RepairAction::Delete, Vec::new()),
                }
            }
            (Some(old), Some(new)) => (RepairAction::Replace, table.differing(old, new)),
            (None, _) => (RepairAction::Insert, Vec::new()),
            (_, None) => (RepairAction::Delete, Vec::new()),
        };
        Self { action, columns }
    }
}

/// The two things that the source says about one row.
pub struct Contradiction {
    pub image: Held,
    pub select: Held,
}

pub struct RowReport<'a> {
    pub table: &'a Table,
    pub key: &'a Key,
    pub outcome: Outcome,
    pub damage: Option<&'a Damage>,
    pub reason: Option<&'a Reason>,
    pub contradiction: Option<&'a Contradiction>,
}

impl RowReport<'_> {
    pub fn column_names(&self) -> Vec<&str> {
        let columns = self.damage.into_iter().flat_map(|damage| &damage.columns);
        columns.map(|&at| &*self.table.columns[at].name).collect()
    }
}

/// Something that concerns rows which could not be told apart.
pub enum Subject<'a> {
    Error(&'a ErrorRecord),
    Table(&'a TableName),
    /// A place in an error log, or a stretch of the binlog.
    Other(&'a str),
}
