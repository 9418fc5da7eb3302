//! The questions for a replica, in SQL.

use std::sync::Arc;

use async_trait::async_trait;
use protocol::MySqlGtidSet;

use super::binlog::RemoteBinlog;
use super::instance::{Instance, Refresh};
use super::snapshot::SnapshotReader;
use crate::catalog::{IndirectWriters, Reference};
use crate::connection::{Sql, SqlError, TextRow};
use crate::fake_replica::StreamOptions;
use crate::model::{Channel, GtidProgress, Progress, ReplicaStatus};
use crate::quote;
use crate::server::{
    Binlog, Child, Collision, LastReceived, MissingParent, RelayedEvent, Replica, TriggerBodies,
};
use crate::table::{Key, Row, RowsByKey, Table, TableError, lookup};

pub struct ReplicaState {
    pub(super) channel: Channel,
    source_id: u32,
    /// The channel when it was last refreshed. A round must not outlast a change of it.
    expected: ReplicaStatus,
    snapshots: Option<SnapshotReader>,
}

impl ReplicaState {
    pub(super) fn new(channel: Channel, source_id: u32) -> Self {
        Self {
            expected: channel.status.clone(),
            channel,
            source_id,
            snapshots: None,
        }
    }

    /// A replica is pointed at a proxy only once that runs.
    pub(super) fn allow_present_address(&mut self) {
        let (expected, present) = (&mut self.expected.source, &self.channel.status.source);
        (expected.host, expected.port) = (present.host.clone(), present.port);
    }
}

impl Refresh for ReplicaState {
    fn refresh(&mut self) {
        (self.expected, self.snapshots) = (self.channel.status.clone(), None);
    }
}

impl Instance<ReplicaState> {
    async fn open_snapshot(&mut self) -> Result<Progress, SqlError> {
        let Channel { status, others, .. } = &self.state.channel;
        // Without GTIDs, much rests on MySQL's workers, which any restart of the applier may change.
        if matches!(&status.gtids, GtidProgress::MySql { .. }) && !status.uses_gtid {
            self.state.snapshots = None;
        }
        let snapshots = match &mut self.state.snapshots {
            Some(known) => known,
            unknown => unknown.insert(
                SnapshotReader::new(&mut self.sql, &status.channel, others.len() + 1).await?,
            ),
        };
        let progress = snapshots.open(&mut self.sql).await?;
        self.require_same_channel(&progress.status)?;
        Ok(progress)
    }
}

#[async_trait]
impl Replica for Instance<ReplicaState> {
    fn channel(&self) -> &Channel {
        &self.state.channel
    }

    async fn status(&mut self) -> Result<ReplicaStatus, SqlError> {
        ReplicaStatus::read(&mut self.sql, &self.state.channel.status.channel).await
    }

    fn require_same_channel(&self, status: &ReplicaStatus) -> Result<(), SqlError> {
        match status.change_from(&self.state.expected, self.state.source_id) {
            Some(change) => Err(SqlError::unexpected(self.sql.endpoint(), change)),
            None => Ok(()),
        }
    }

    async fn progress(&mut self) -> Result<Progress, SqlError> {
        let progress = self.open_snapshot().await?;
        self.sql.run("COMMIT").await?;
        Ok(progress)
    }

    async fn rows(
        &mut self,
        table: &Table,
        keys: &[Key],
    ) -> Result<(Result<RowsByKey, TableError>, Progress), SqlError> {
        let progress = self.open_snapshot().await?;
        Ok((self.read_and_end(table, keys, "COMMIT").await, progress))
    }

    async fn colliding(
        &mut self,
        table: &Table,
        rows: &[Row],
    ) -> Result<Vec<Collision>, TableError> {
        lookup::colliding(&mut self.sql, table, rows).await
    }

    async fn missing_parents(
        &mut self,
        table: &Table,
        rows: &[Row],
    ) -> Result<Vec<MissingParent>, TableError> {
        lookup::missing_parents(&mut self.sql, table, rows).await
    }

    async fn children(
        &mut self,
        child: &Table,
        foreign_key: usize,
        parent: &Table,
        rows: &[Row],
    ) -> Result<Vec<Child>, TableError> {
        lookup::children(&mut self.sql, child, foreign_key, parent, rows).await
    }

    async fn references(&mut self) -> Result<Arc<[Reference]>, SqlError> {
        match self.catalog.references(&mut self.sql).await {
            Err(error) if error.is_denied() => Ok(Arc::default()),
            keys => keys,
        }
    }

    async fn indirect_writers(&mut self) -> Result<Arc<IndirectWriters>, SqlError> {
        self.catalog.indirect_writers(&mut self.sql).await
    }

    async fn trigger_bodies(&mut self) -> Result<TriggerBodies, SqlError> {
        let queries = "SELECT TRIGGER_NAME, ACTION_STATEMENT FROM information_schema.TRIGGERS; \
             SELECT ROUTINE_NAME FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA <> 'sys' \
             UNION SELECT TABLE_NAME FROM information_schema.VIEWS WHERE TABLE_SCHEMA <> 'sys'; \
             SELECT COUNT(*) FROM information_schema.USER_PRIVILEGES \
             WHERE PRIVILEGE_TYPE IN ('TRIGGER', 'SELECT') \
             AND REPLACE(GRANTEE, '''', '') = CURRENT_USER()";
        let results = self.sql.batch(queries).await?;
        let rows = |index: usize| results.get(index).into_iter().flatten();
        let text = |row: &TextRow, column| row.text(column).map(String::from);
        Ok(TriggerBodies {
            triggers: rows(0)
                .map(|row| (text(row, 0).unwrap_or_default(), text(row, 1)))
                .collect(),
            routines_and_views: rows(1).filter_map(|row| text(row, 0)).collect(),
            is_complete: rows(2).any(|row| row.parse(0) == Some(2)),
        })
    }

    async fn relay_log(
        &mut self,
        status: &ReplicaStatus,
        most: usize,
    ) -> Result<Option<Vec<RelayedEvent>>, SqlError> {
        let rest = format!(
            "EVENTS IN {} LIMIT {most}",
            quote::string(&status.relay_log)
        );
        let query = self
            .facts
            .dialect
            .on_channel("SHOW RELAYLOG", &status.channel, &rest);
        match self.sql.rows(&query).await {
            Err(error) if error.is_connection_lost() => Err(error),
            // The account may not, or the applier has moved on and removed the file.
            rows => Ok(rows
                .ok()
                .map(|rows| rows.iter().map_while(relayed_event).collect())),
        }
    }

    async fn last_received(&mut self) -> Result<Option<LastReceived>, SqlError> {
        if !self.facts.dialect.is_mysql() {
            return Ok(None);
        }
        let query = format!(
            "SELECT CAST(UNIX_TIMESTAMP(LAST_QUEUED_TRANSACTION_IMMEDIATE_COMMIT_TIMESTAMP) * 1000000 \
             AS UNSIGNED), LAST_QUEUED_TRANSACTION \
             FROM performance_schema.replication_connection_status WHERE CHANNEL_NAME = {}",
            quote::text(&self.state.channel.status.channel)
        );
        let row = match self.sql.rows(&query).await {
            Err(error) if error.is_connection_lost() => return Err(error),
            // The account may not read it, or the server is older than the column.
            rows => rows.unwrap_or_default().pop(),
        };
        Ok(row.and_then(|row| {
            Some(LastReceived {
                committed: row.parse(0).filter(|time| *time != 0)?,
                gtid: row.text(1)?.into_owned(),
            })
        }))
    }

    async fn purged_gtids(&mut self) -> Result<MySqlGtidSet, SqlError> {
        let purged = self.sql.row("SELECT @@GLOBAL.gtid_purged").await?.parse(0);
        purged.ok_or_else(|| SqlError::unexpected(self.sql.endpoint(), "cannot read gtid_purged"))
    }

    /// Counts dump threads, which needs no more than the `PROCESS` privilege of the guards.
    async fn has_replicas(&mut self) -> Result<bool, SqlError> {
        let query =
            "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE COMMAND LIKE 'Binlog Dump%'";
        Ok(self.sql.row(query).await?.parse::<u64>(0) > Some(0))
    }

    async fn started_at(&mut self) -> Result<i64, SqlError> {
        started_at(&mut self.sql).await
    }

    fn own_binlog(&self) -> Box<dyn Binlog> {
        Box::new(RemoteBinlog {
            endpoint: self.sql.endpoint().clone(),
            options: StreamOptions {
                // In a ring, the source reads this binlog under its own id.
                replica_server_id: Some(self.state.source_id),
                ..StreamOptions::default()
            },
        })
    }
}

fn relayed_event(row: &TextRow) -> Option<RelayedEvent> {
    let kind = row.text(2)?.into_owned();
    let info = row.text(5).filter(|_| kind == "Rotate" || kind == "Xid");
    Some(RelayedEvent {
        offset: row.parse(1)?,
        server_id: row.parse(3)?,
        end_on_source: row.parse(4)?,
        info: info.unwrap_or_default().into_owned(),
        kind,
    })
}

/// For MariaDB, the only server that hides rules which it takes at its start. Both values are as of
/// the statement's beginning, so the answer does not waver.
pub(super) async fn started_at(sql: &mut Sql) -> Result<i64, SqlError> {
    let query = "SELECT UNIX_TIMESTAMP() - VARIABLE_VALUE FROM information_schema.GLOBAL_STATUS \
                 WHERE VARIABLE_NAME = 'Uptime'";
    let started = sql.row(query).await?.parse(0);
    started.ok_or_else(|| SqlError::unexpected(sql.endpoint(), "cannot read its uptime"))
}
