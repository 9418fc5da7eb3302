//! The tool's write transactions. Each commit is put before the oracle, and so is each write of a
//! table without transactions.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;

use super::Socket;
use super::rows::{self, Columns};
use super::server::confirm_hazards;
use crate::catalog::TableHazards;
use crate::record::{RunFile, StateDir, WriteResult};
use crate::server::{Fault, Lock, Removal, SqlError, WriteMode, WriteSession};
use crate::simulator::counts::{self, Count};
use crate::simulator::model::data::{RowId, TableId, Values, copies};
use crate::simulator::model::innodb::{Blocked, Owner};
use crate::simulator::setup::{DUPLICATE_KEY, NO_REFERENCED_ROW};
use crate::simulator::world::World;
use crate::table::{Key, Refusal, Row, RowsByKey, Table, TableError};

const LOCK_WAIT_TIMEOUT: u16 = 1205;

pub struct Session {
    socket: Socket,
    /// Makes errors while the socket is lent to a request.
    errors: Socket,
    /// `None` outside a transaction, where writes would be committed one by one.
    mode: Option<WriteMode>,
    /// What the rows that it has begun to write under a table lock were, and are to become.
    intended: BTreeMap<RowId, [Option<Values>; 2]>,
}

/// Each row's old and new value.
type Saved = BTreeMap<RowId, [Option<Values>; 2]>;

fn timed_out(socket: &Socket, _: Blocked) -> TableError {
    socket
        .error(LOCK_WAIT_TIMEOUT, "Lock wait timeout exceeded")
        .into()
}

impl Session {
    pub fn new(socket: Socket) -> Self {
        Self {
            errors: socket.another(),
            socket,
            mode: None,
            intended: BTreeMap::new(),
        }
    }

    /// Runs a statement on a table, under its metadata lock.
    async fn run<T>(
        &mut self,
        what: &str,
        table: &Table,
        statement: impl FnOnce(&mut World, Columns, &Socket) -> Result<T, TableError>,
    ) -> Result<T, TableError> {
        assert!(
            self.mode.is_some(),
            "the tool sent {what} outside a transaction"
        );
        let (mut world, errors) = (self.socket.request(what).await?, &self.errors);
        let (innodb, id) = (&mut world.replica.innodb, rows::table_id(&table.name));
        let locked = innodb
            .lock_table(Owner::Tool, id, false)
            .map_err(|it| timed_out(errors, it));
        let columns = locked.and_then(|()| Columns::of(errors, table, &innodb.committed[id]));
        let outcome = columns.and_then(|columns| statement(&mut world, columns, errors));
        if let Err(TableError::Sql(error)) = &outcome {
            world.note(format_args!("    the replica answers: {error}"));
            if error.code() == Some(LOCK_WAIT_TIMEOUT) {
                world.counts.add(Count::LockConflicts);
            }
        }
        outcome
    }

    /// The last write in the newest file of saved rows, unless that is marked as over.
    fn saved_changes(&self) -> Option<Saved> {
        let files = RunFile::list(&StateDir::new(&self.socket.network.state_dir)).unwrap();
        let file = RunFile::open(files.last()?).unwrap()?;
        let (write, fate) = file.newest_first().unwrap().next()?.unwrap();
        let mut saved = Saved::new();
        for table in write.tables {
            let id = rows::table_id(&table.name);
            for change in table.changes {
                let held = [change.old, change.new].map(|row| row.map(|it| rows::held(id, &it)));
                saved.insert(id.row(held.iter().flatten().next().unwrap().key()), held);
            }
        }
        (fate == WriteResult::Unknown).then_some(saved)
    }

    /// Runs a delete or an insert. Without transactions it counts at once, so what is judged is the
    /// repair that was saved for it.
    async fn write(
        &mut self,
        what: &str,
        table: &Table,
        statement: impl FnOnce(&mut World, Columns, &Socket) -> Result<(), TableError>,
    ) -> Result<(), TableError> {
        let outcome = self.run(what, table, statement).await;
        let saved = (!table.is_transactional()).then(|| self.saved_changes().unwrap_or_default());
        let world = &mut *self.socket.network.world();
        let written = world.replica.innodb.written(Owner::Tool);
        let has_triggers = written
            .iter()
            .any(|id| world.setup.has_triggers_on(id.table));
        if has_triggers && !self.mode.unwrap().as_row_events {
            world
                .oracle
                .fail(format!("the tool fired a trigger of {}", table.name));
        }
        if let Some(saved) = saved {
            for id in written {
                self.intended.entry(id).or_insert_with(|| {
                    let [old, new] = saved.get(&id).cloned().unwrap_or_default();
                    judge(world, id, new.clone(), &saved);
                    [old, new]
                });
            }
        }
        outcome
    }

    fn checks_foreign_keys(&self) -> bool {
        self.mode
            .is_some_and(|it| it.checks_foreign_keys && !it.as_row_events)
    }

    /// `ROLLBACK` and `UNLOCK TABLES`, or the end of the connection.
    fn release(&mut self, is_cut_off: bool) {
        let world = &mut *self.socket.network.world();
        world.replica.innodb.roll_back(Owner::Tool);
        for (id, [old, intended]) in std::mem::take(&mut self.intended) {
            let left = world.replica.innodb.committed.get(id).cloned();
            if left == intended {
                world.oracle.note_finished_write(&world.replica, id);
            } else if left == old {
                world.note(format_args!("the tool puts {id:?} back"));
                world.oracle.note_other_write(&world.replica, id);
            } else if is_cut_off {
                world.note(format_args!("the tool leaves {id:?} half-way, as {left:?}"));
                world.counts.add(Count::CutOff);
                world.oracle.note_other_write(&world.replica, id);
            } else {
                world.oracle.fail(format!(
                    "the tool saved {intended:?} for {id:?}, and left {left:?}"
                ));
            }
        }
    }
}

/// Puts a row that is about to become `new` before the oracle.
fn judge(world: &mut World, id: RowId, new: Option<Values>, saved: &Saved) {
    let old = world.replica.innodb.committed.get(id).cloned();
    world.note(format_args!(
        "the tool turns {id:?} from {old:?} into {new:?}"
    ));
    let made = [old.clone(), new.clone()];
    // The applier may have added or taken other copies since they were counted.
    let added =
        |[old, new]: &[Option<Values>; 2]| copies(new.as_ref()).wrapping_sub(copies(old.as_ref()));
    let is_same = |it: &[_; 2]| *it == made || (id.table.is_keyless() && added(it) == added(&made));
    if !saved.get(&id).is_some_and(is_same) {
        world
            .oracle
            .fail(format!("the tool did not save {id:?} before it committed"));
    }
    if !world.oracle.check_write(id, old.as_ref(), new.as_ref()) {
        world.counts.add(Count::Overtaken);
    }
    counts::count_write(world, id, new.as_ref());
}

/// SQL deletes every copy, and fails unless they are as many as were counted. Row events just
/// take theirs.
fn delete_copies(
    world: &mut World,
    table: &Table,
    removal: &Removal,
    as_row_events: bool,
    errors: &Socket,
) -> Result<(), TableError> {
    let (id, innodb) = (rows::row_id(table, &removal.key), &mut world.replica.innodb);
    let mismatch = || Err(Refusal::OtherRowsMatch(table.name.clone()).into());
    if !as_row_events {
        let found = innodb
            .lock(Owner::Tool, id)
            .map_err(|it| timed_out(errors, it))?;
        if u64::from(copies(found.as_ref())) != removal.copies + removal.staying {
            return mismatch();
        }
    }
    for _ in 0..removal.copies {
        if !innodb
            .delete_copy(Owner::Tool, id)
            .map_err(|it| timed_out(errors, it))?
        {
            return mismatch();
        }
    }
    world.oracle.note_lock(&world.replica, id);
    Ok(())
}

fn lock(world: &mut World, id: RowId, errors: &Socket) -> Result<bool, TableError> {
    let is_new = !world.replica.innodb.holds(Owner::Tool, id);
    let found = world.replica.innodb.lock(Owner::Tool, id);
    let is_found = found.map_err(|it| timed_out(errors, it))?.is_some();
    if is_found && is_new {
        world.oracle.note_lock(&world.replica, id);
    }
    Ok(is_found)
}

#[async_trait]
impl WriteSession for Session {
    async fn begin(&mut self, table: &Table, mode: WriteMode) -> Result<(), Fault> {
        let what = if table.is_transactional() {
            "BEGIN"
        } else {
            "LOCK TABLES"
        };
        let mut world = self.socket.request(what).await?;
        let innodb = &mut world.replica.innodb;
        assert!(
            !innodb.open.contains_key(&Owner::Tool),
            "{what} would commit"
        );
        if !table.is_transactional() {
            let id = rows::table_id(&table.name);
            let locked = innodb.lock_table(Owner::Tool, id, false);
            locked.map_err(|it| timed_out(&self.errors, it))?;
            let world = &mut *world;
            world.oracle.note_table_lock(&world.replica, id);
        }
        self.mode = Some(mode);
        Ok(())
    }

    async fn rows(
        &mut self,
        table: &Table,
        keys: &[Key],
        mode: Lock,
    ) -> Result<RowsByKey, TableError> {
        let what = if mode == Lock::None {
            "select"
        } else {
            "select for update"
        };
        let select = |world: &mut World, columns: Columns, errors: &Socket| {
            for key in keys.iter().filter(|_| mode != Lock::None) {
                lock(world, rows::row_id(table, key), errors)?;
            }
            Ok(columns.select(table, keys, |id| world.replica.innodb.read(Owner::Tool, id)))
        };
        self.run(what, table, select).await
    }

    async fn confirm_hazards(&mut self, table: &Table) -> Result<Arc<TableHazards>, TableError> {
        confirm_hazards(&*self.socket.request("definition").await?, None, table)
    }

    async fn delete(&mut self, table: &Table, removals: &[Removal]) -> Result<(), TableError> {
        let (mode, checks) = (self.mode.unwrap_or_default(), self.checks_foreign_keys());
        let delete = |world: &mut World, _, errors: &Socket| {
            for removal in removals {
                let id = rows::row_id(table, &removal.key);
                if id.table.is_keyless() {
                    delete_copies(world, table, removal, mode.as_row_events, errors)?;
                } else if lock(world, id, errors)? {
                    if checks && id.table == TableId::T && world.setup.has_foreign_key() {
                        world
                            .oracle
                            .fail(format!("the tool's delete of {id:?} may cascade"));
                    }
                    world.replica.innodb.write(Owner::Tool, id, None);
                }
            }
            Ok(())
        };
        self.write("delete", table, delete).await
    }

    async fn insert(&mut self, table: &Table, rows: &[Row]) -> Result<(), TableError> {
        let (table_id, checks) = (rows::table_id(&table.name), self.checks_foreign_keys());
        let insert = |world: &mut World, columns: Columns, errors: &Socket| {
            for row in rows.iter().map(|row| columns.stored(row)) {
                let (innodb, id) = (&mut world.replica.innodb, table_id.row(row.key()));
                if let Some(parent) = table_id.parent_of(&row).filter(|_| checks)
                    && innodb
                        .lock(Owner::Tool, parent)
                        .map_err(|it| timed_out(errors, it))?
                        .is_none()
                {
                    return Err(errors
                        .error(NO_REFERENCED_ROW, "Cannot add or update a child row")
                        .into());
                }
                if table_id.is_keyless() {
                    innodb
                        .insert_copy(Owner::Tool, id)
                        .map_err(|it| timed_out(errors, it))?;
                    world.oracle.note_lock(&world.replica, id);
                    continue;
                }
                let is_new = !innodb.holds(Owner::Tool, id);
                let duplicates = innodb.duplicates(Owner::Tool, table_id, &row, None);
                if !duplicates.map_err(|it| timed_out(errors, it))?.is_empty() {
                    return Err(errors.error(DUPLICATE_KEY, "Duplicate entry").into());
                }
                innodb.write(Owner::Tool, id, Some(row));
                if is_new {
                    world.oracle.note_lock(&world.replica, id);
                }
            }
            Ok(())
        };
        self.write("insert", table, insert).await
    }

    async fn commit(&mut self) -> Result<(), SqlError> {
        let saved = self.saved_changes().unwrap_or_default();
        {
            let world = &mut *self.socket.request("COMMIT").await?;
            for id in world.replica.innodb.written(Owner::Tool) {
                judge(
                    world,
                    id,
                    world.replica.innodb.read(Owner::Tool, id),
                    &saved,
                );
            }
            let before = world.replica.innodb.committed.clone();
            world.replica.innodb.commit(Owner::Tool);
            world.oracle.compare(&world.replica);
            world.oracle.note_orphans(&before, &world.replica);
        }
        self.mode = None;
        // The answer can be lost too.
        self.socket
            .request("(the answer to COMMIT)")
            .await
            .map(drop)
    }

    async fn end(&mut self) -> Result<(), SqlError> {
        self.mode = None;
        drop(self.socket.request("ROLLBACK").await?);
        self.release(false);
        Ok(())
    }

    async fn explain(&mut self, error: TableError) -> Fault {
        error.into()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.release(true);
    }
}
