//! The steps of a write transaction, on whichever server it runs.
//!
//! A table without transactions is locked instead, and takes the same steps in another order: its
//! rows are written only where the others commit, once they are checked and saved.

use anyhow::anyhow;

use super::{Plan, Repair};
use crate::events::{CommitResult, Damage, RepairEvent, Sink};
use crate::reason::Reason;
use crate::record::{SavedChange, SavedRows, SavedTable, SavedWrite};
use crate::rule::Comparer;
use crate::server::{Fault, Lock, WriteSession};
use crate::table::{Key, Row, RowsByKey, Table, TableError};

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

/// Makes the writes that can still be rolled back.
pub async fn stage(
    session: &mut dyn WriteSession,
    table: &Table,
    repairs: &[Repair],
) -> Result<(), Fault> {
    match table.is_transactional() {
        true => apply(session, table, repairs).await,
        false => Ok(()),
    }
}

/// Makes sure that the server has stored exactly what was staged.
pub async fn check_staged(
    session: &mut dyn WriteSession,
    table: &Table,
    repairs: &[Repair],
) -> Result<(), Fault> {
    match table.is_transactional() {
        true => read_back(session, table, repairs).await,
        false => Ok(()),
    }
}

/// Turns each `old` into its `new`. Deletes come first, so rows may trade unique values.
async fn apply(
    session: &mut dyn WriteSession,
    table: &Table,
    repairs: &[Repair],
) -> Result<(), Fault> {
    let removals: Vec<_> = repairs.iter().filter_map(|it| it.removal(table)).collect();
    let rows: Vec<Row> = repairs.iter().flat_map(|it| it.insertions(table)).collect();
    let written = async {
        if !removals.is_empty() {
            session.delete(table, &removals).await?;
        }
        if !rows.is_empty() {
            session.insert(table, &rows).await?;
        }
        Ok(())
    };
    match written.await {
        Ok(()) => Ok(()),
        Err(error) => Err(session.explain(error).await),
    }
}

async fn read_back(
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
        if table.is_keyless() {
            // Its rows are not locked, so the applier may have got there first.
            return Err(Fault::busy(Reason::OtherCount {
                table: table.name.clone(),
                found: table.copies(&stored),
                wanted: table.copies(&repair.new),
            }));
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
    let (result, outcome) = match plan.table.is_transactional() {
        true => commit(session).await,
        false => write_under_lock(session, plan).await,
    };
    events.emit(RepairEvent::Commit(result));
    match result {
        CommitResult::Confirmed => saved.committed(),
        CommitResult::RolledBack => saved.rolled_back(),
        CommitResult::Unanswered | CommitResult::Relayed => {}
    }
    outcome
}

async fn commit(session: &mut dyn WriteSession) -> (CommitResult, Result<(), Fault>) {
    match session.commit().await {
        Ok(()) => (CommitResult::Confirmed, Ok(())),
        Err(error) if !error.is_connection_lost() && error.code().is_some() => {
            (CommitResult::RolledBack, Err(error.into()))
        }
        Err(error) => (CommitResult::Unanswered, Err(error.into())),
    }
}

/// If the write fails, the old rows are put back in place of a rollback.
async fn write_under_lock(
    session: &mut dyn WriteSession,
    plan: &Plan,
) -> (CommitResult, Result<(), Fault>) {
    let Plan { table, repairs, .. } = plan;
    let written = async {
        apply(session, table, repairs).await?;
        read_back(session, table, repairs).await
    };
    let Err(fault) = written.await else {
        return (CommitResult::Confirmed, Ok(()));
    };
    let put_back = async {
        let mut present = read(session, table, repairs, Lock::None).await?;
        let reversal = |it: &Repair| Repair {
            key: it.key.clone(),
            old: present.remove(&it.key),
            new: it.old.clone(),
        };
        let mut reversals: Vec<Repair> = repairs.iter().map(reversal).collect();
        reversals.retain(|it| it.old != it.new);
        apply(session, table, &reversals).await?;
        read_back(session, table, &reversals).await
    };
    match put_back.await {
        Ok(()) => (CommitResult::RolledBack, Err(fault)),
        Err(_) => {
            let cause = match fault {
                Fault::Fatal(error) => error,
                Fault::Refused(it) | Fault::Busy(it) | Fault::WaitForApplier(it) => anyhow!("{it}"),
            };
            let error = cause.context(format!(
                "a write of {} failed half-way, and the table has no rollback; its old rows are saved, and \
                 another run finishes the repair",
                table.name
            ));
            (CommitResult::Unanswered, Err(Fault::Fatal(error)))
        }
    }
}
