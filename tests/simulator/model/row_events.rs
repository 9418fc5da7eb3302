//! What the applier does with one row of a rows event.

use protocol::RowsKind;

use super::data::{Change, RowId, TableId};
use super::innodb::{Blocked, InnoDb, Owner};
use crate::simulator::setup::{DUPLICATE_KEY, MISSING_ROW, NO_REFERENCED_ROW, ROW_IS_REFERENCED};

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
    pub checks_foreign_keys: bool,
}

impl RowEvent<'_> {
    /// Finds the row by its primary key alone, and writes the columns that are logged. Without a
    /// key it takes one of the equal rows.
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
        let mut old = None;
        if let Some(id) = old_id {
            old = match table.is_keyless() && innodb.read(owner, id).is_some() {
                true => self.change.before.clone(),
                false => innodb.lock(owner, id)?,
            };
            let Some(old) = &old else {
                return error(MISSING_ROW, id);
            };
            let cells = new
                .iter_mut()
                .flat_map(|new| new.0.iter_mut().zip(&old.0).zip(self.logged));
            for ((cell, old), _) in cells.filter(|(_, is_logged)| !**is_logged) {
                *cell = *old;
            }
        }
        let [had, needs] = [&old, &new].map(|row| row.as_ref().and_then(|it| table.parent_of(it)));
        // A change of the primary key inserts into every index afresh.
        let is_moved = old_id != new.as_ref().map(|it| table.row(it.key()));
        if let Some(parent) =
            needs.filter(|_| self.checks_foreign_keys && (needs != had || is_moved))
            && innodb.lock(owner, parent)?.is_none()
        {
            return error(NO_REFERENCED_ROW, parent);
        }
        if table.is_keyless() {
            if let Some(id) = old_id {
                innodb.delete_copy(owner, id)?;
            }
            if let Some(new) = new {
                innodb.insert_copy(owner, table.row(new.key()))?;
            }
            return Ok(None);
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
        let gone = removed.iter().copied().chain(old_id.filter(|_| is_moved));
        for parent in gone.filter(|_| self.checks_foreign_keys) {
            if let Some(child) = innodb.lock_child(owner, parent)? {
                return error(ROW_IS_REFERENCED, child);
            }
        }
        removed.extend(old_id);
        (removed.into_iter()).for_each(|id| innodb.write(owner, id, None));
        if let Some(new) = new {
            innodb.write(owner, table.row(new.key()), Some(new));
        }
        Ok(None)
    }
}
