//! What is asked of either server alike.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

use super::write;
use crate::catalog::{Catalog, TableHazards};
use crate::connection::{Sql, SqlError, explain_denial};
use crate::dialect::{Action, Variables};
use crate::fake_replica::REPORTED_HOST;
use crate::model::{ReplicaStatus, ServerClock, ServerFacts};
use crate::server::{Lock, Server, WriteSession};
use crate::settings::{Endpoint, Role};
use crate::table::{Key, RowsByKey, Table, TableError, TableName, lookup};

/// How long what was learnt about settings, triggers and foreign keys is taken to hold.
const FACTS_LIFETIME: Duration = Duration::from_secs(5);

/// An open session on one server, with the answers that are kept for a while.
pub struct Instance<State> {
    pub sql: Sql,
    pub facts: ServerFacts,
    pub(super) catalog: Catalog,
    pub(super) state: State,
    clock: Option<ServerClock>,
    refreshed: Instant,
}

/// What is kept for a source or a replica in particular.
pub trait Refresh: Send + Sync {
    fn refresh(&mut self) {}
}

impl<State> Instance<State> {
    pub(super) fn new(sql: Sql, facts: ServerFacts, state: State) -> Self {
        Self {
            sql,
            facts,
            state,
            catalog: Catalog::default(),
            clock: None,
            refreshed: Instant::now(),
        }
    }

    /// Reads rows in the session's open snapshot, and ends it.
    pub(super) async fn read_and_end(
        &mut self,
        table: &Table,
        keys: &[Key],
        end: &str,
    ) -> Result<RowsByKey, TableError> {
        let rows = lookup::by_keys(&mut self.sql, table, keys, Lock::None).await;
        let ended = self.sql.run(end).await;
        let rows = rows?;
        ended?;
        Ok(table.by_key(rows))
    }
}

#[async_trait]
impl<State: Refresh> Server for Instance<State> {
    fn endpoint(&self) -> &Endpoint {
        self.sql.endpoint()
    }

    fn facts(&self) -> &ServerFacts {
        &self.facts
    }

    fn refresh(&mut self) {
        if self.refreshed.elapsed() > FACTS_LIFETIME {
            self.catalog.invalidate();
            self.state.refresh();
            (self.clock, self.refreshed) = (None, Instant::now());
        }
    }

    fn forget_schema(&mut self) {
        self.catalog.invalidate();
    }

    async fn variables(&mut self, names: &[&str]) -> Result<Variables, SqlError> {
        Variables::read(&mut self.sql, names).await
    }

    async fn clock(&mut self) -> Result<ServerClock, SqlError> {
        match self.clock {
            Some(clock) => Ok(clock),
            None => Ok(*self.clock.insert(read_clock(&mut self.sql).await?)),
        }
    }

    async fn channels(&mut self) -> Result<Vec<ReplicaStatus>, SqlError> {
        ReplicaStatus::read_all(&mut self.sql).await
    }

    async fn registered_replicas(&mut self) -> Result<Vec<u32>, SqlError> {
        let listed = self.sql.rows(self.facts.dialect.show_replicas()).await?;
        let others = (listed.iter()).filter(|row| row.text(1).as_deref() != Some(REPORTED_HOST));
        Ok(others.map(|row| row.parse(0).unwrap_or_default()).collect())
    }

    async fn table(&mut self, name: &TableName) -> Result<Option<Table>, TableError> {
        Table::load(&mut self.sql, name).await
    }

    async fn sequence(&mut self, name: &TableName) -> Result<Vec<(String, String)>, SqlError> {
        let row = self
            .sql
            .row(&format!("SELECT * FROM {}", name.quoted()))
            .await?;
        let value = |column: &String| {
            (
                column.clone(),
                row.named(column).unwrap_or_default().into_owned(),
            )
        };
        Ok(row.names().iter().map(value).collect())
    }

    async fn merge_table_over(&mut self, name: &TableName) -> Result<Option<TableName>, SqlError> {
        self.catalog.merge_table_over(&mut self.sql, name).await
    }

    async fn hazards(&mut self, table: &Table) -> Result<Arc<TableHazards>, SqlError> {
        self.catalog.inspect(&mut self.sql, table).await
    }

    async fn confirm_hazards(&mut self, table: &Table) -> Result<Arc<TableHazards>, TableError> {
        self.catalog.confirm(&mut self.sql, table).await
    }

    async fn explain_denial(&mut self, action: Action, error: SqlError) -> anyhow::Error {
        explain_denial(&mut self.sql, action, error).await
    }

    async fn open_write_session(&self) -> anyhow::Result<Box<dyn WriteSession>> {
        let mut sql = Sql::connect(self.endpoint()).await?;
        match self.endpoint().role {
            Role::Replica => write::prepare_replica_session(&mut sql).await?,
            Role::Source => write::prepare_source_session(&mut sql).await?,
        }
        Ok(Box::new(write::SqlWriteSession::new(sql)))
    }
}

async fn read_clock(sql: &mut Sql) -> Result<ServerClock, SqlError> {
    let offsets = [0, 3, 6, 9].map(|months| {
        let then = format!("UTC_TIMESTAMP() - INTERVAL {months} MONTH");
        format!("TIMESTAMPDIFF(SECOND, {then}, CONVERT_TZ({then}, '+00:00', 'SYSTEM'))")
    });
    let (today, all) = (&offsets[0], offsets.join(","));
    let query = format!("SELECT {today}, LEAST({all}), UNIX_TIMESTAMP(NOW(6))");
    let row = sql.row(&query).await?;
    let read_at = Timestamp::now();
    let clock = || {
        let offset = |column| Offset::from_seconds(row.parse(column)?).ok();
        let now = SignedDuration::try_from_secs_f64(row.parse(2)?).ok()?;
        Some(ServerClock {
            read_at,
            ahead: now - read_at.as_duration(),
            offset: offset(0)?,
            daylight_saving: offset(0)?.duration_since(offset(1)?),
        })
    };
    clock().ok_or_else(|| SqlError::unexpected(sql.endpoint(), "no time zone offset"))
}
