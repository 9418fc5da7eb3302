//! What a replica answers.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use protocol::Gtid;

use super::server::Connection;
use super::{Network, PORT, host, rows};
use crate::catalog::{IndirectWriters, Reference};
use crate::model::{
    ApplierSettings, BinlogOffset, Channel, Filters, GtidProgress, IoThread, Observation, Progress,
    Recorded, ReplicaStatus, SourceSettings, ThreadError,
};
use crate::server::{
    Binlog, Child, Collision, LastReceived, MissingParent, RelayedEvent, Replica, SqlError,
    TriggerBodies,
};
use crate::settings::Tls;
use crate::simulator::model::applier::Thread;
use crate::simulator::model::binlog::MICROSECONDS;
use crate::simulator::model::data::{Data, ID};
use crate::simulator::model::replica::{LoggedError, SERVER_ID};
use crate::simulator::model::source::{mysql_gtids, uuid};
use crate::simulator::setup::Setup;
use crate::simulator::world::World;
use crate::suspects::error_log::{self, ApplierAction, ErrorRecord, LogLocation, LogTime};
use crate::table::{Key, Row, RowsByKey, Table, TableError};

pub type ReplicaConnection = Connection<ReplicaState>;

pub struct ReplicaState {
    channel: Channel,
    source_id: u32,
}

pub fn status(world: &World) -> ReplicaStatus {
    let (setup, receiver, applier) = (
        &world.setup,
        &world.replica.receiver,
        &world.replica.applier,
    );
    let retrieved = receiver.retrieved.iter().map(|it| &*it.transaction);
    let gtids = if setup.is_mariadb() {
        let mut received = applier.shown.mariadb_gtids.clone();
        for gtid in retrieved.filter_map(|it| it.gtid) {
            if let Gtid::MariaDb(gtid) = gtid {
                received.insert(gtid);
            }
        }
        GtidProgress::MariaDb {
            received,
            applied: applier.shown.mariadb_gtids.clone(),
        }
    } else {
        GtidProgress::MySql {
            retrieved: mysql_gtids(retrieved),
            executed: applier.shown.mysql_gtids.clone(),
        }
    };
    ReplicaStatus {
        channel: String::new(),
        receiver: if receiver.is_running {
            IoThread::Running
        } else {
            IoThread::Stopped
        },
        applier_running: applier.thread != Thread::Stopped,
        applier_state: String::new(),
        receiver_error: None,
        applier_error: applier.errors.last().map(|failure| ThreadError {
            code: failure.error.code,
            message: world.replica.error_text(failure, false),
        }),
        applier_error_time: (world.replica.error_log.iter())
            .rfind(|error| !error.failure.is_skipped)
            .map_or(String::new(), |error| {
                (error.time / MICROSECONDS).to_string()
            }),
        executed: applier.shown.position.clone(),
        received: receiver.position.clone(),
        relay_log: applier.shown.relay_log.to_string(),
        seconds_behind: None,
        delay: Duration::ZERO,
        remaining_delay: None,
        has_until_condition: false,
        skip_counter: 0,
        source: SourceSettings {
            host: host(Some(world.replica.source)),
            port: PORT,
            user: "replica".to_owned(),
            tls: Tls::default(),
            server_id: Some(receiver.connected_to),
            uuid: (!setup.is_mariadb()).then(|| uuid(receiver.connected_to)),
        },
        uses_gtid: setup.by_gtid,
        uses_current_pos: false,
        gtids,
        filters: Filters::default(),
    }
}

/// The error on this line of the error log, counted from 0.
pub fn error_record(setup: &Setup, line: usize, error: &LoggedError) -> ErrorRecord {
    let record = error_log::parse(&error.text, error.failure.error.code, "");
    let time = Timestamp::from_microsecond(error.time as i64).unwrap();
    let local = Timestamp::from_second(time.as_second()).unwrap();
    let is_mariadb = setup.is_mariadb();
    ErrorRecord {
        id: format!("{line:016x}").parse().unwrap(),
        gtid: (error.failure.logged.transaction.gtid).filter(|_| is_mariadb || setup.workers > 0),
        outcome: if error.failure.is_skipped {
            ApplierAction::Skipped
        } else {
            ApplierAction::Stopped
        },
        time: Some(match is_mariadb {
            true => LogTime::Local(TimeZone::UTC.to_datetime(local)),
            false => LogTime::Exact(time),
        }),
        origin: LogLocation {
            path: "error.log".into(),
            line: line as u64 + 1,
        },
        ..record
    }
}

impl ReplicaConnection {
    pub fn open(network: &Arc<Network>) -> Self {
        let (status, source_id) = {
            let world = network.world();
            (status(&world), world.source().server_id)
        };
        let channel = Channel {
            status,
            filters: Filters::default(),
            others: Vec::new(),
        };
        Self::new(network, None, ReplicaState { channel, source_id })
    }

    /// The errors of an applier that has stopped, as `performance_schema` or the status has them.
    pub async fn stopping_errors(&mut self) -> Result<Vec<ErrorRecord>, SqlError> {
        let world = self.socket.request("last error").await?;
        let replica = &world.replica;
        let errors = replica.applier.errors.iter();
        let errors = errors.filter(|_| replica.applier.thread == Thread::Stopped);
        let shown = if world.setup.has_checkpoints() {
            usize::MAX
        } else {
            1
        };
        let records = errors.rev().take(shown).map(|failure| {
            error_log::parse(&replica.error_text(failure, false), failure.error.code, "")
        });
        Ok(records.collect())
    }

    pub async fn start_applier(&mut self) -> Result<(), SqlError> {
        let mut world = self.socket.request("START SQL_THREAD").await?;
        world.replica.applier.start();
        Ok(())
    }

    async fn open_snapshot(&mut self) -> Result<(Data, Progress), SqlError> {
        let before = self.status().await?;
        let (setup, snapshot, tables, is_committing) = {
            let world = self.socket.request("snapshot").await?;
            let replica = &world.replica;
            (
                world.setup,
                replica.innodb.committed.clone(),
                replica.applier.recorded.clone(),
                (replica.applier.in_hand())
                    .any(|it| replica.applier.committed.contains(&it.number)),
            )
        };
        let mut owned = Default::default();
        if !setup.is_mariadb() {
            let world = self.socket.request("owned GTIDs").await?;
            owned = mysql_gtids(world.replica.applier.in_hand().map(|it| &**it));
        }
        let after = self.status().await?;
        self.require_same_channel(&after)?;
        // With GTIDs, MySQL's tables say nothing between a rotation and the next commit.
        let is_behind = !setup.is_mariadb() && setup.by_gtid && tables.position < after.executed;
        // They may also be a former source's, so they do not vouch for a GTID that is still owned.
        let is_behind = is_behind || (!setup.is_mariadb() && setup.has_gtids && is_committing);
        self.socket.network.world().oracle.is_position_in_doubt |=
            is_behind || !setup.has_exact_position();
        let recorded = setup.records_position().then(|| match setup.is_mariadb() {
            true => Recorded::Gtids(tables.gtids),
            false => Recorded::Position(tables.position.as_ref().map(BinlogOffset::from)),
        });
        let settings = ApplierSettings {
            workers: setup.workers,
            has_channel_workers: !setup.is_mariadb(),
            checkpoint_group: if setup.is_mariadb() {
                0
            } else {
                Setup::CHECKPOINT_GROUP
            },
            own_id: Some(SERVER_ID),
            ..ApplierSettings::default()
        };
        let seen = Observation {
            before,
            workers: crate::model::WorkersSince::Unknown,
            owned,
            recorded,
            after,
            is_delayed: false,
        };
        Ok((snapshot, Progress::new(&settings, seen).unwrap()))
    }
}

#[async_trait]
impl Replica for ReplicaConnection {
    fn channel(&self) -> &Channel {
        &self.state.channel
    }

    async fn status(&mut self) -> Result<ReplicaStatus, SqlError> {
        Ok(status(&*self.socket.request("status").await?))
    }

    fn require_same_channel(&self, status: &ReplicaStatus) -> Result<(), SqlError> {
        match status.change_from(&self.state.channel.status, self.state.source_id) {
            Some(change) => Err(SqlError::unexpected(&self.socket.endpoint, change)),
            None => Ok(()),
        }
    }

    async fn progress(&mut self) -> Result<Progress, SqlError> {
        Ok(self.open_snapshot().await?.1)
    }

    async fn rows(
        &mut self,
        table: &Table,
        keys: &[Key],
    ) -> Result<(Result<RowsByKey, TableError>, Progress), SqlError> {
        let (snapshot, progress) = self.open_snapshot().await?;
        let id = rows::table_id(&table.name);
        let present = self
            .socket
            .request("select")
            .await?
            .replica
            .innodb
            .committed[id]
            .clone();
        let rows = rows::select_in_snapshot(&self.socket, table, keys, &snapshot[id], &present);
        Ok((rows, progress))
    }

    async fn colliding(
        &mut self,
        table: &Table,
        rows: &[Row],
    ) -> Result<Vec<Collision>, TableError> {
        let world = self.socket.request("colliding rows").await?;
        let (data, table) = (&world.replica.innodb.committed, rows::table_id(&table.name));
        let mut collisions = Vec::new();
        for (with, row) in rows.iter().enumerate().filter(|_| !table.is_keyless()) {
            // A value that is not known collides with nothing.
            let row = rows::known_values(row);
            let same_key = row.0[0]
                .map(|key| table.row(key))
                .filter(|id| data.get(*id).is_some());
            let same_value = (data[table].rows.values())
                .find(|it| {
                    table
                        .unique_value(it)
                        .is_some_and(|it| row.0[1] == Some(it))
                })
                .map(|it| table.row(it.key()));
            let holders = same_key.into_iter().chain(same_value);
            collisions.extend(holders.map(|id| Collision {
                with,
                key: rows::key(id),
            }));
        }
        Ok(collisions)
    }

    async fn missing_parents(
        &mut self,
        table: &Table,
        rows: &[Row],
    ) -> Result<Vec<MissingParent>, TableError> {
        let world = self.socket.request("missing parents").await?;
        let (data, table) = (&world.replica.innodb.committed, rows::table_id(&table.name));
        let is_orphan = |of: &usize| {
            let parent = table.parent_of(&rows::known_values(&rows[*of]));
            parent.is_some_and(|it| data.get(it).is_none())
        };
        let orphans = (0..rows.len()).filter(is_orphan);
        Ok(orphans
            .map(|of| MissingParent { of, foreign_key: 0 })
            .collect())
    }

    async fn children(
        &mut self,
        child: &Table,
        _: usize,
        _: &Table,
        rows: &[Row],
    ) -> Result<Vec<Child>, TableError> {
        let errors = self.socket.another();
        let world = self.socket.request("children").await?;
        let data = &world.replica.innodb.committed;
        let columns = rows::Columns::of(&errors, child, &data[rows::table_id(&child.name)])?;
        let mut children = Vec::new();
        for (of, row) in rows.iter().enumerate() {
            let key = rows::known_values(row).0[ID];
            for [id, _] in data
                .references()
                .filter(|[_, parent]| Some(parent.key) == key)
            {
                let row = columns.row(data.get(id).unwrap());
                children.push(Child { of, row });
            }
        }
        Ok(children)
    }

    async fn references(&mut self) -> Result<Arc<[Reference]>, SqlError> {
        Ok(rows::references(&self.socket.network.world().setup).into())
    }

    async fn indirect_writers(&mut self) -> Result<Arc<IndirectWriters>, SqlError> {
        Ok(Arc::new(IndirectWriters::none()))
    }

    async fn trigger_bodies(&mut self) -> Result<TriggerBodies, SqlError> {
        unreachable!("the model runs no triggers for row events")
    }

    async fn relay_log(
        &mut self,
        status: &ReplicaStatus,
        _: usize,
    ) -> Result<Option<Vec<RelayedEvent>>, SqlError> {
        let world = self.socket.request("relay log").await?;
        let number = world.replica.applier.shown.relay_log;
        // The applier removes a relay log once it has left it.
        if !world.setup.shows_relay_log || number == 0 || status.relay_log != number.to_string() {
            return Ok(None);
        }
        let log = &world.replica.receiver.relay_logs[number - 1];
        let event = |kind: &str, offset, end_on_source, info| RelayedEvent {
            offset,
            kind: kind.to_owned(),
            server_id: log.sender,
            end_on_source,
            info,
        };
        let mut events = vec![event("Rotate", 0, 0, format!("{};pos=4", log.start.file))];
        if let Some(first) = &log.first_commit {
            let xid = format!("COMMIT /* xid={} */", first.committed);
            events.push(event(
                "Gtid",
                first.start.offset,
                first.gtid_end,
                String::new(),
            ));
            events.push(event("Xid", first.gtid_end, first.end.offset, xid));
        }
        Ok(Some(events))
    }

    async fn last_received(&mut self) -> Result<Option<LastReceived>, SqlError> {
        let world = self.socket.request("last received").await?;
        let last = world.replica.receiver.retrieved.last();
        Ok(last
            .filter(|_| world.setup.shows_last_received)
            .map(|last| LastReceived {
                committed: last.committed,
                gtid: (last.transaction.gtid).map_or("ANONYMOUS".to_owned(), |it| it.to_string()),
            }))
    }

    async fn purged_gtids(&mut self) -> Result<protocol::MySqlGtidSet, SqlError> {
        unreachable!("the model's replica has no GTIDs of its own")
    }

    async fn has_replicas(&mut self) -> Result<bool, SqlError> {
        drop(self.socket.request("dump threads").await?);
        Ok(false)
    }

    async fn started_at(&mut self) -> Result<i64, SqlError> {
        unreachable!("the model shows its rewrite rules")
    }

    fn own_binlog(&self) -> Box<dyn Binlog> {
        unreachable!("the model's replica is read-only, and has one source")
    }
}
