//! Error 1451, or 1217 without the key's name: a child kept its parent from being deleted or changed.

use super::{Fixer, Lead};
use crate::rule::Change;
use crate::table::Table;

pub struct StrayChild(pub u16);

impl Fixer for StrayChild {
    fn code(&self) -> u16 {
        self.0
    }

    fn may_lead(&self, _: &Table, is_parent: bool) -> bool {
        is_parent
    }

    fn leads(&self, _: &Table, change: &Change) -> Vec<Lead> {
        Vec::from_iter(
            (change.before.clone()).map(|before| Lead::Children(before, change.after.clone())),
        )
    }

    fn other_causes(&self) -> &'static str {
        "a foreign key that only the replica has, or that cascades only on the source, blocks the \
         change of a parent row that the source allows. Compare SHOW CREATE TABLE of the child \
         table on both servers. On the replica, with sql_log_bin=0, make the foreign keys the \
         same"
    }
}
