//! Error 1452, or 1216 without the key's name: a row was to refer to a parent that is not there.

use super::{Fixer, Lead};
use crate::rule::Change;
use crate::table::Table;

pub struct MissingParent(pub u16);

impl Fixer for MissingParent {
    fn code(&self) -> u16 {
        self.0
    }

    fn may_lead(&self, table: &Table, _: bool) -> bool {
        !table.foreign_keys.is_empty()
    }

    /// A server checks only the references that a change sets.
    fn leads(&self, table: &Table, change: &Change) -> Vec<Lead> {
        let columns = table.foreign_keys.iter().flat_map(|key| &key.columns);
        let is_set = table.differ_in(
            columns.map(|&at| &table.columns[at].name),
            &change.before,
            &change.after,
        );
        Vec::from_iter(change.after.clone().filter(|_| is_set).map(Lead::Parents))
    }

    fn other_causes(&self) -> &'static str {
        "a foreign key that only the replica has rejects rows that the source accepts, and so does \
         one whose parent table a filter keeps from the replica. Compare SHOW CREATE TABLE on both \
         servers. On the replica, with sql_log_bin=0, drop that foreign key"
    }
}
