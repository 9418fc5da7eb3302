//! What the applier does with one row of a rows event.

use protocol::RowsKind;

use super::data::{Change, RowId, TableId};
use super::innodb::{Blocked, InnoDb, Owner};
use crate::simulator::setup::{DUPLICATE_KEY, MISSING_ROW};

#[derive(Clone, Copy, Debug)]
pub struct RowError {
    pub code: u16,
    pub kind: RowsKind,
    /// The row that is missing, or in the way.
    pub cause: RowId,
}

pub struct RowEvent<'a> {
    pub table: TableId,
    pub kind: RowsKind,
    pub logged: &'a [bool],
    pub change: &'a Change,
}

impl RowEvent<'_> {
    /// Finds the row by its primary key alone, and writes the columns that are logged.
    pub fn apply(
        &self,
        innodb: &mut InnoDb,
        owner: Owner,
        is_idempotent: bool,
    ) -> Result<Option<RowError>, Blocked> {
        let (table, kind) = (self.table, self.kind);
        let error = |code, cause| Ok(Some(RowError { code, kind, cause }));
        let old_id = self.change.before.as_ref().map(|it| table.row(it.key()));
        let mut new = self.change.after.clone();
        if let Some(id) = old_id {
            let Some(old) = innodb.lock(owner, id)? else {
                return error(MISSING_ROW, id);
            };
            let cells = new.iter_mut().flat_map(|new| new.0.iter_mut().enumerate());
            for (column, cell) in cells.filter(|(column, _)| !self.logged[*column]) {
                *cell = old.0[column];
            }
        }
        let mut removed = match &new {
            Some(new) => innodb.duplicates(owner, table, new, old_id)?,
            None => Vec::new(),
        };
        // An idempotent insert overwrites whatever is in its way, without a word.
        let overwrites = is_idempotent && kind == RowsKind::Insert;
        if !removed.is_empty() && !overwrites {
            return error(DUPLICATE_KEY, removed[0]);
        }
        removed.extend(old_id);
        (removed.into_iter()).for_each(|id| innodb.write(owner, id, None));
        if let Some(new) = new {
            innodb.write(owner, table.row(new.key()), Some(new));
        }
        Ok(None)
    }
}
