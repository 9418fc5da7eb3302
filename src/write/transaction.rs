//! The steps of a write transaction, on whichever server it runs.

use super::{Plan, Repair};
use crate::events::{CommitResult, Damage, RepairEvent, Sink};
use crate::reason::Reason;
use crate::record::{SavedChange, SavedRows, SavedTable, SavedWrite};
use crate::rule::Comparer;
use crate::server::{Fault, Lock, WriteSession};
use crate::table::{Key, Row, RowsByKey, Table, TableError};

const DUPLICATE_KEY: u16 = 1062;

/// The rows under the repairs' keys, by their exact spelling.
pub async fn read(
    session: &mut dyn WriteSession,
    table: &Table,
    repairs: &[Repair],
    lock: Lock,
) -> Result<RowsByKey, TableError> {
    let keys: Vec<Key> = repairs.iter().map(|repair| repair.key.clone()).collect();
    session.rows(table, &keys, lock).await
}

/// Turns each `old` into its `new`. Deletes come first, so rows may trade unique values.
pub async fn apply(
    session: &mut dyn WriteSession,
    table: &Table,
    repairs: &[Repair],
    in_place: bool,
) -> Result<(), TableError> {
    let (updates, replaced): (Vec<&Repair>, Vec<&Repair>) = repairs
        .iter()
        .partition(|repair| in_place && repair.old.is_some() && repair.new.is_some());
    let present = replaced.iter().filter(|repair| repair.old.is_some());
    let keys: Vec<Key> = present.map(|repair| repair.key.clone()).collect();
    let rows: Vec<Row> = replaced
        .iter()
        .filter_map(|repair| repair.new.clone())
        .collect();
    if !keys.is_empty() {
        session.delete(table, &keys).await?;
    }
    update_in_turn(session, table, updates).await?;
    if !rows.is_empty() {
        session.insert(table, &rows).await?;
    }
    Ok(())
}

/// An update that needs a unique value waits until the row that holds it has had its own.
async fn update_in_turn(
    session: &mut dyn WriteSession,
    table: &Table,
    mut waiting: Vec<&Repair>,
) -> Result<(), TableError> {
    while !waiting.is_empty() {
        let mut blocked = Vec::new();
        for &repair in &waiting {
            let (Some(old), Some(new)) = (&repair.old, &repair.new) else {
                continue;
            };
            match session.update(table, old, new).await {
                Err(TableError::Sql(error))
                    if error.code() == Some(DUPLICATE_KEY) && blocked.len() + 1 < waiting.len() =>
                {
                    blocked.push(repair);
                }
                outcome => outcome?,
            }
        }
        blocked.reverse();
        waiting = blocked;
    }
    Ok(())
}

/// Makes sure that the server stored exactly what it was given.
pub async fn read_back(
    session: &mut dyn WriteSession,
    table: &Table,
    repairs: &[Repair],
) -> Result<(), Fault> {
    let mut stored = read(session, table, repairs, Lock::None).await?;
    for repair in repairs {
        let stored = stored.remove(&repair.key);
        if table.same(&stored, &repair.new) {
            continue;
        }
        let difference = match (&stored, &repair.new) {
            (Some(stored), Some(new)) => {
                let columns = table.differing(stored, new).into_iter();
                let names: Vec<&str> = columns.map(|at| &*table.columns[at].name).collect();
                Reason::StoredOtherValue {
                    table: table.name.clone(),
                    columns: names.join(", "),
                }
            }
            _ => Reason::NotStored {
                table: table.name.clone(),
            },
        };
        return Err(Fault::refused(difference));
    }
    Ok(())
}

/// Saves the rows durably and commits.
pub async fn save_and_commit(
    session: &mut dyn WriteSession,
    saved: &mut SavedRows,
    plan: &Plan,
    events: &mut dyn Sink,
) -> Result<(), Fault> {
    let changes = plan.repairs.iter().map(|repair| SavedChange {
        old: repair.old.clone(),
        new: repair.new.clone(),
    });
    let table = SavedTable::of(&plan.table, changes.collect());
    if !mutant!(RowsNotSaved) {
        saved.save(&SavedWrite::new(plan.errors.clone(), vec![table]))?;
    }
    if let Some(path) = saved.path() {
        events.emit(RepairEvent::Saved(saved.run(), path));
    }
    let rows = plan.repairs.iter().map(|repair| {
        let damage = Damage::between(&plan.table, &repair.old, &repair.new);
        (repair.key.clone(), damage)
    });
    events.emit(RepairEvent::Committing(&plan.table, rows.collect()));
    match session.commit().await {
        Ok(()) => {
            events.emit(RepairEvent::Commit(CommitResult::Confirmed));
            saved.committed();
        }
        Err(error) => {
            if !error.is_connection_lost() && error.code().is_some() {
                events.emit(RepairEvent::Commit(CommitResult::RolledBack));
                saved.rolled_back();
            } else {
                events.emit(RepairEvent::Commit(CommitResult::Unanswered));
            }
            return Err(error.into());
        }
    }
    Ok(())
}
