//! Error 1062: an insert or an update met a row that holds one of its unique values.

use super::{Fixer, Lead};
use crate::rule::Change;
use crate::table::Table;

pub struct DuplicateKey;

impl Fixer for DuplicateKey {
    fn code(&self) -> u16 {
        1062
    }

    fn may_lead(&self, table: &Table, _: bool) -> bool {
        !table.collides_only_by_key()
    }

    /// The row in the way can have any key, so it is found by the values that were refused.
    fn leads(&self, table: &Table, change: &Change) -> Vec<Lead> {
        match (&change.before, &change.after) {
            (Some(before), Some(after)) if !table.unique_values_differ(before, after) => Vec::new(),
            (_, after) => after.iter().cloned().map(Lead::Holders).collect(),
        }
    }

    fn other_causes(&self) -> &'static str {
        "a unique key that only the replica has, or one with a shorter prefix or a looser \
         collation, rejects rows that the source accepts, and so does a damaged index. Compare \
         SHOW CREATE TABLE on both servers and run CHECK TABLE on the replica. There, with \
         sql_log_bin=0, make the keys the same, or rebuild the table with ALTER TABLE ... FORCE"
    }
}
