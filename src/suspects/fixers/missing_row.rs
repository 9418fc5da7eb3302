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
}
