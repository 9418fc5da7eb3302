//! Error 1032: an update or a delete did not find its row.

use super::{Fixer, Lead};
use crate::rule::Change;
use crate::table::Table;

pub struct MissingRow;

impl Fixer for MissingRow {
    fn code(&self) -> u16 {
        1032
    }

    /// The missing row is one of the transaction's own. Without a key, a copy that has drifted is
    /// another row, which only a unique value can lead to.
    fn may_lead(&self, table: &Table, _: bool) -> bool {
        table.is_keyless() && !table.collides_only_by_key()
    }

    fn leads(&self, _: &Table, change: &Change) -> Vec<Lead> {
        Vec::from_iter(change.before.clone().map(Lead::Holders))
    }

    fn other_causes(&self) -> &'static str {
        "a cascading foreign key or a trigger that only the replica has can remove the row earlier \
         in the same transaction, and a different key, collation or partitioning, or a damaged \
         index, hides it. Compare SHOW CREATE TABLE and SHOW TRIGGERS on both servers and run \
         CHECK TABLE on the replica. There, with sql_log_bin=0, make the definitions the same, or \
         rebuild the table with ALTER TABLE ... FORCE"
    }
}
