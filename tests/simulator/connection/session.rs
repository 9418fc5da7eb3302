//! The tool's write transactions. Each commit is put before the oracle.

use std::sync::Arc;

use async_trait::async_trait;

use super::Socket;
use super::rows::{self, Columns};
use super::server::confirm_hazards;
use crate::catalog::TableHazards;
use crate::record::{RunFile, SavedChange, StateDir, WriteResult};
use crate::server::{Fault, Lock, Removal, SqlError, WriteMode, WriteSession};
use crate::simulator::counts::{self, Count};
use crate::simulator::model::data::RowId;
use crate::simulator::model::innodb::{Blocked, Owner};
use crate::simulator::setup::DUPLICATE_KEY;
use crate::simulator::world::World;
use crate::table::{Key, Row, RowsByKey, Table, TableError};

const LOCK_WAIT_TIMEOUT: u16 = 1205;

pub struct Session {
    socket: Socket,
    /// Makes errors while the socket is lent to a request.
    errors: Socket,
    /// Writes outside a transaction would be committed one by one.
    is_open: bool,
}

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
            is_open: false,
        }
    }

    /// Runs a statement on a table, under its metadata lock.
    async fn run<T>(
        &mut self,
        what: &str,
        table: &Table,
        statement: impl FnOnce(&mut World, Columns, &Socket) -> Result<T, TableError>,
    ) -> Result<T, TableError> {
        assert!(self.is_open, "the tool sent {what} outside a transaction");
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
    fn saved_changes(&self) -> Option<Vec<SavedChange>> {
        let files = RunFile::list(&StateDir::new(&self.socket.network.state_dir)).unwrap();
        let file = RunFile::open(files.last()?).unwrap()?;
        let (write, fate) = file.newest_first().unwrap().next()?.unwrap();
        let changes = write.tables.into_iter().flat_map(|table| table.changes);
        (fate == WriteResult::Unknown).then(|| changes.collect())
    }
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
    async fn begin(&mut self, _: &Table, _: WriteMode) -> Result<(), Fault> {
        let world = self.socket.request("BEGIN").await?;
        assert!(
            !world.replica.innodb.open.contains_key(&Owner::Tool),
            "BEGIN would commit"
        );
        self.is_open = true;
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
        confirm_hazards(
            &self
                .socket
                .request("definition")
                .await?
                .replica
                .innodb
                .committed,
            table,
        )
    }

    async fn delete(&mut self, table: &Table, removals: &[Removal]) -> Result<(), TableError> {
        let delete = |world: &mut World, _, errors: &Socket| {
            for id in removals.iter().map(|it| rows::row_id(table, &it.key)) {
                if lock(world, id, errors)? {
                    world.replica.innodb.write(Owner::Tool, id, None);
                }
            }
            Ok(())
        };
        self.run("delete", table, delete).await
    }

    async fn insert(&mut self, table: &Table, rows: &[Row]) -> Result<(), TableError> {
        let table_id = rows::table_id(&table.name);
        let insert = |world: &mut World, columns: Columns, errors: &Socket| {
            for row in rows.iter().map(|row| columns.stored(row)) {
                let (innodb, id) = (&mut world.replica.innodb, table_id.row(row.key()));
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
        self.run("insert", table, insert).await
    }

    async fn commit(&mut self) -> Result<(), SqlError> {
        let saved = self.saved_changes().unwrap_or_default();
        let as_values =
            |it: &SavedChange| [&it.old, &it.new].map(|row| row.as_ref().map(rows::values));
        let saved: Vec<_> = saved.iter().map(as_values).collect();
        {
            let mut world = self.socket.request("COMMIT").await?;
            let open = world.replica.innodb.open.get(&Owner::Tool);
            for (id, new) in open.map(|it| it.writes.clone()).unwrap_or_default() {
                let old = world.replica.innodb.committed.get(id).cloned();
                world.note(format_args!(
                    "the tool turns {id:?} from {old:?} into {new:?}"
                ));
                if !world.oracle.check_write(id, old.as_ref(), new.as_ref()) {
                    world.counts.add(Count::Overtaken);
                }
                counts::count_write(&mut world, id, new.as_ref());
                if !saved.contains(&[old, new]) {
                    world
                        .oracle
                        .fail(format!("the tool did not save {id:?} before it committed"));
                }
            }
            let world = &mut *world;
            world.replica.innodb.commit(Owner::Tool);
            world.oracle.compare(&world.replica);
        }
        self.is_open = false;
        // The answer can be lost too.
        self.socket
            .request("(the answer to COMMIT)")
            .await
            .map(drop)
    }

    async fn end(&mut self) -> Result<(), SqlError> {
        self.is_open = false;
        self.socket
            .request("ROLLBACK")
            .await?
            .replica
            .innodb
            .roll_back(Owner::Tool);
        Ok(())
    }

    async fn explain(&mut self, error: TableError) -> Fault {
        error.into()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.socket
            .network
            .world()
            .replica
            .innodb
            .roll_back(Owner::Tool);
    }
}
