//! What each replication error says about rows beyond those of its own transaction.
//!
//! To handle a new error code, add a file here and a line to [`FIXERS`].

mod duplicate_key;
mod lock_conflict;
mod missing_row;

use crate::rule::Change;
use crate::table::{Row, Table};
pub use lock_conflict::is_lock_conflict;

pub const FIXERS: &[&dyn Fixer] = &[
    &missing_row::MissingRow,
    &duplicate_key::DuplicateKey,
    &lock_conflict::TIMEOUT,
    &lock_conflict::DEADLOCK,
];

/// Every key of a failed transaction is a suspect already. A fixer only adds to them; what is
/// written stays up to the rule.
pub trait Fixer: Sync {
    fn code(&self) -> u16;

    /// False if no change of this table gives a lead, which saves reading its images.
    fn may_lead(&self, _: &Table) -> bool {
        true
    }

    /// Where else to look, given one row change of the failed transaction.
    fn leads(&self, table: &Table, change: &Change) -> Vec<Lead>;

    /// What else causes this error when the rows are right, and what gets the applier through.
    fn other_causes(&self) -> &'static str {
        "compare the table's definition, foreign keys and triggers on both servers, and make the \
         replica's the same with sql_log_bin=0"
    }
}

/// A way to find more suspects on the replica.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Lead {
    /// The rows of the same table that hold any of this row's unique values.
    HoldersOf(Row),
}

pub fn for_code(code: u16) -> Option<&'static dyn Fixer> {
    FIXERS.iter().copied().find(|fixer| fixer.code() == code)
}
