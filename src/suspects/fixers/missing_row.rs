//! Error 1032: an update or a delete did not find its row.

use super::{Fixer, Lead};
use crate::rule::Change;
use crate::table::Table;

pub struct MissingRow;

impl Fixer for MissingRow {
    fn code(&self) -> u16 {
        1032
    }

    /// The missing row is one of the transaction's own.
    fn may_lead(&self, _: &Table) -> bool {
        false
    }

    fn leads(&self, _: &Table, _: &Change) -> Vec<Lead> {
        Vec::new()
    }

    fn other_causes(&self) -> &'static str {
        "a cascading foreign key or a trigger that only the replica has can remove the row earlier \
         in the same transaction, and a different key, collation or partitioning, or a damaged \
         index, hides it. Compare SHOW CREATE TABLE and SHOW TRIGGERS on both servers and run \
         CHECK TABLE on the replica. There, with sql_log_bin=0, make the definitions the same, or \
         rebuild the table with ALTER TABLE ... FORCE"
    }
}
