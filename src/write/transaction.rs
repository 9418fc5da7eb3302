//! The steps of a write transaction, on whichever server it runs.

use super::{Fault, Plan, Repair};
use crate::connection::{Sql, SqlError};
use crate::guards::{Change, TableHazards};
use crate::record::{SavedChange, SavedRows, SavedTable, SavedWrite};
use crate::report::{Commit, Damage};
use crate::rule::Comparer;
use crate::table::lookup::{self, Lock};
use crate::table::{Key, Row, RowsByKey, Table, TableError, change};

const DUPLICATE_KEY: u16 = 1062;

/// Makes a session fit for writing beside others. InnoDB would pick the applier as the victim of a
/// deadlock, so it hardly waits, and locks no gaps.
pub async fn prepare(sql: &mut Sql) -> Result<(), SqlError> {
    let wait = sql.dialect().shortest_lock_wait();
    sql.run(&format!(
        "SET SESSION innodb_lock_wait_timeout = {wait}, lock_wait_timeout = {wait}; \
         SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED"
    ))
    .await
}

/// Should we hang, or the connection go half-open, the server drops our locks after a minute.
pub async fn begin(sql: &mut Sql, checks_foreign_keys: bool) -> Result<(), SqlError> {
    let checks = u8::from(checks_foreign_keys);
    sql.run(&format!(
        "SET SESSION foreign_key_checks = {checks}, wait_timeout = 60; START TRANSACTION"
    ))
    .await
}

/// Rolls back whatever is not committed. If that fails, dropping the session makes the server do it.
pub async fn end(sql: &mut Sql) -> Result<(), SqlError> {
    sql.run("ROLLBACK; SET SESSION wait_timeout = 31536000")
        .await
}

/// Rows that may have children are changed in place. All others are deleted and inserted.
pub fn permit(
    hazards: &TableHazards,
    table: &Table,
    repairs: &[Repair],
    allow_inbound_fks: bool,
) -> Result<(), Fault> {
    repairs.iter().try_for_each(|repair| {
        let columns;
        let change = match (&repair.old, &repair.new) {
            (None, _) => Change::Insert,
            (Some(old), Some(new)) if hazards.has_inbound_keys() => {
                columns = table.differing(old, new);
                Change::Update(&columns)
            }
            (Some(_), _) => Change::Delete,
        };
        hazards
            .permit(change, allow_inbound_fks)
            .map_err(Fault::refused)
    })
}

/// The rows under the repairs' keys, by their exact spelling.
pub async fn read(
    sql: &mut Sql,
    table: &Table,
    repairs: &[Repair],
    lock: Lock,
) -> Result<RowsByKey, TableError> {
    let keys: Vec<Key> = repairs.iter().map(|repair| repair.key.clone()).collect();
    let rows = lookup::by_keys(sql, table, &keys, lock).await?;
    Ok(table.by_key(rows))
}

/// Turns each `old` into its `new`. Deletes come first, so rows may trade unique values.
pub async fn apply(
    sql: &mut Sql,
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
        change::delete(sql, table, &keys).await?;
    }
    update_in_turn(sql, table, updates).await?;
    if !rows.is_empty() {
        change::insert(sql, table, &rows).await?;
    }
    Ok(())
}

/// An update that needs a unique value waits until the row that holds it has had its own.
async fn update_in_turn(
    sql: &mut Sql,
    table: &Table,
    mut waiting: Vec<&Repair>,
) -> Result<(), TableError> {
    while !waiting.is_empty() {
        let mut blocked = Vec::new();
        for &repair in &waiting {
            let (Some(old), Some(new)) = (&repair.old, &repair.new) else {
                continue;
            };
            match change::update(sql, table, old, new).await {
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
pub async fn read_back(sql: &mut Sql, table: &Table, repairs: &[Repair]) -> Result<(), Fault> {
    let mut stored = read(sql, table, repairs, Lock::None).await?;
    for repair in repairs {
        let stored = stored.remove(&repair.key);
        if table.same(&stored, &repair.new) {
            continue;
        }
        let difference = match (&stored, &repair.new) {
            (Some(stored), Some(new)) => {
                let columns = table.differing(stored, new).into_iter();
                let names: Vec<&str> = columns.map(|at| &*table.columns[at].name).collect();
                format!("stored another value in {}", names.join(", "))
            }
            _ => "did not store the row under its key".to_owned(),
        };
        return Err(Fault::refused(format!(
            "the server {difference}, so the write was rolled back; compare the definitions of {} \
             on both servers",
            table.name
        )));
    }
    Ok(())
}

/// Saves the rows durably and commits.
pub async fn save_and_commit(
    sql: &mut Sql,
    saved: &mut SavedRows,
    plan: &Plan,
) -> Result<(), Fault> {
    let changes = plan.repairs.iter().map(|repair| SavedChange {
        old: repair.old.clone(),
        new: repair.new.clone(),
    });
    let table = SavedTable::of(&plan.table, changes.collect());
    saved.save(&SavedWrite::new(plan.errors.clone(), vec![table]))?;
    if let Some(path) = saved.path() {
        plan.writes.note_file(saved.run(), path);
    }
    let rows = plan.repairs.iter().map(|repair| {
        let damage = Damage::between(&plan.table, &repair.old, &repair.new);
        (repair.key.clone(), damage)
    });
    let committing = plan.writes.begin(&plan.table, rows.collect());
    match sql.run("COMMIT").await {
        Ok(()) => {
            committing.end(Commit::Confirmed);
            saved.committed();
        }
        Err(error) => {
            if !error.is_connection_lost() && error.code().is_some() {
                committing.rolled_back();
                saved.rolled_back();
            }
            return Err(error.into());
        }
    }
    Ok(())
}
