//! The questions for a source, in SQL.

use std::time::Duration;

use async_trait::async_trait;
use protocol::{MariaDbGtid, Position};

use super::held_snapshot::{HeldSnapshot, open_with_position};
use super::instance::{Instance, Refresh};
use super::snapshot::{BEGIN, END, IDLE_LIMIT, limit_idling, owned_gtids, position_in};
use crate::connection::{Sql, SqlError, TextRow};
use crate::model::{Applied, BinlogOffset, LoggedGtids, SnapshotPosition};
use crate::quote;
use crate::server::{Collision, Lock, Source};
use crate::table::{Key, Row, RowsByKey, Table, TableError, TableName, lookup};

const IDLE_LOOKS: u32 = 100;
const IDLE_PAUSE: Duration = Duration::from_millis(2);

#[derive(Default)]
pub struct SourceState {
    /// Without GTIDs: how far the replica had got when no commit was being held back.
    acknowledged: BinlogOffset,
    /// The account may not read the binlog's status.
    hides_end: bool,
    held: Option<HeldSnapshot>,
}

impl Refresh for SourceState {}

impl Instance<SourceState> {
    /// If not, each look at the binlog's end costs a dump.
    pub fn shows_binlog_end(&self) -> bool {
        !self.state.hides_end
    }

    /// While it has one, [`Source::rows`] reads the tables that have transactions in this snapshot.
    /// Returns the one that it had.
    pub fn read_rows_in(&mut self, snapshot: Option<HeldSnapshot>) -> Option<HeldSnapshot> {
        std::mem::replace(&mut self.state.held, snapshot)
    }

    /// `None` if the account may not read it.
    async fn binlog_status(&mut self) -> Result<Option<TextRow>, SqlError> {
        match self.sql.row(self.facts.dialect.show_binlog_status()).await {
            Err(error) if error.is_denied() => Ok(None),
            status => status.map(Some),
        }
    }

    /// Whether there soon is a moment at which no session uses the table. Until then, a concurrent
    /// insert into MyISAM or Aria may be logged, and still hidden from readers.
    async fn falls_idle(&mut self, table: &TableName) -> Result<bool, SqlError> {
        let query = format!(
            "SHOW OPEN TABLES FROM {} WHERE In_use > 0",
            quote::identifier(&table.schema)
        );
        let is_it = |row: &TextRow| {
            row.text(1)
                .is_none_or(|name| name.to_lowercase() == table.name.to_lowercase())
        };
        for _ in 0..IDLE_LOOKS {
            if !self.sql.rows(&query).await?.iter().any(is_it) {
                return Ok(true);
            }
            tokio::time::sleep(IDLE_PAUSE).await;
        }
        Ok(false)
    }

    fn unexpected(&self, what: &str) -> SqlError {
        SqlError::unexpected(self.sql.endpoint(), what)
    }
}

#[async_trait]
impl Source for Instance<SourceState> {
    async fn binlog_end(&mut self) -> Result<Option<Position>, SqlError> {
        if self.state.hides_end {
            return Ok(None);
        }
        let status = self.binlog_status().await?;
        self.state.hides_end = status.is_none();
        let end =
            |row| position_in(&row).ok_or_else(|| self.unexpected("it gave no binlog position"));
        status.map(end).transpose()
    }

    async fn count_resets(&mut self) -> Result<u64, SqlError> {
        let row = self.sql.row("SHOW GLOBAL STATUS LIKE 'Com_reset'").await?;
        (row.parse(1)).ok_or_else(|| self.unexpected("cannot read Com_reset"))
    }

    async fn logged_gtids(&mut self) -> Result<LoggedGtids, SqlError> {
        let sql = &mut self.sql;
        let gtids = if sql.dialect().has_gtid_executed() {
            // A transaction is in the binlog, and may be on a replica, before it counts as executed.
            let query = "SELECT @@GLOBAL.gtid_owned; SELECT @@GLOBAL.gtid_executed";
            let results = sql.batch(query).await?;
            let text = |index: usize| results.get(index)?.first()?.text(0);
            let union = || {
                let mut set = owned_gtids(&text(0)?)?;
                set.union_with(&text(1)?.parse().ok()?);
                Some(LoggedGtids::MySql(set))
            };
            union()
        } else {
            let row = sql.row("SELECT @@GLOBAL.gtid_binlog_pos").await?;
            row.parse(0).map(LoggedGtids::MariaDb)
        };
        gtids.ok_or_else(|| SqlError::unexpected(sql.endpoint(), "cannot read its GTIDs"))
    }

    async fn binlog_state(&mut self) -> Result<Vec<MariaDbGtid>, SqlError> {
        let row = self.sql.row("SELECT @@GLOBAL.gtid_binlog_state").await?;
        let list = row.text(0).unwrap_or_default();
        Ok(list.split(',').flat_map(str::parse).collect())
    }

    async fn gtid_history(&mut self) -> Result<String, SqlError> {
        let row = self
            .sql
            .row(self.facts.dialect.select_gtid_history())
            .await?;
        Ok(row.text(0).unwrap_or_default().into_owned())
    }

    async fn tables_named(&mut self, table: &str) -> Result<Vec<TableName>, SqlError> {
        let query = format!(
            "SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES WHERE LOWER(TABLE_NAME) = {}",
            quote::text(&table.to_lowercase())
        );
        let rows = self.sql.rows(&query).await?;
        let name = |row: &TextRow| Some(TableName::new(row.text(0)?, row.text(1)?));
        Ok(rows.iter().filter_map(name).collect())
    }

    async fn logs_schema(&mut self, schema: &str) -> Result<Option<bool>, SqlError> {
        let has = |list: &str| format!(",{list},").contains(&format!(",{schema},"));
        Ok(self.binlog_status().await?.map(|status| {
            let list = |column| status.named(column).filter(|list| !list.is_empty());
            match list("Binlog_Do_DB") {
                Some(logged) => has(&logged),
                None => !list("Binlog_Ignore_DB").is_some_and(|ignored| has(&ignored)),
            }
        }))
    }

    async fn rows(
        &mut self,
        table: &Table,
        keys: &[Key],
        replica: &Applied,
    ) -> Result<(RowsByKey, SnapshotPosition), TableError> {
        if let Some(held) = (self.state.held.as_mut()).filter(|_| table.is_transactional()) {
            let rows = lookup::by_keys(&mut held.sql, table, keys, Lock::None).await?;
            let position = SnapshotPosition::Exactly(BinlogOffset::from(&held.position));
            return Ok((table.by_key(rows), position));
        }
        // A count means nothing unless each pending change is known to be in it or not.
        let logged = match table.is_keyless() {
            true => self.binlog_end().await?.as_ref().map(BinlogOffset::from),
            false => None,
        };
        let visible = self
            .state
            .open_snapshot(&mut self.sql, replica, logged)
            .await?;
        let visible = match visible {
            visible if table.is_transactional() => visible,
            _ if !self.falls_idle(&table.name).await? => {
                SnapshotPosition::Before(BinlogOffset::default())
            }
            SnapshotPosition::Exactly(end) => SnapshotPosition::Before(end),
            visible => visible,
        };
        Ok((self.read_and_end(table, keys, END).await?, visible))
    }

    async fn visible(&mut self, replica: &Applied) -> Result<SnapshotPosition, SqlError> {
        let position = (self.state.open_snapshot(&mut self.sql, replica, None)).await?;
        self.sql.run(END).await?;
        Ok(position)
    }

    async fn present_rows(&mut self, table: &Table, keys: &[Key]) -> Result<RowsByKey, TableError> {
        let rows = lookup::by_keys(&mut self.sql, table, keys, Lock::None).await?;
        Ok(table.by_key(rows))
    }

    async fn uncommitted_rows(
        &mut self,
        table: &Table,
        keys: &[Key],
    ) -> Result<RowsByKey, TableError> {
        let begin = "SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED; START TRANSACTION READ ONLY";
        let begin = format!("{}; {begin}", limit_idling(IDLE_LIMIT));
        self.sql.run(&begin).await?;
        self.read_and_end(table, keys, END).await
    }

    async fn parent_keys(
        &mut self,
        child: &Table,
        foreign_key: usize,
        parent: &Table,
        rows: &[Row],
    ) -> Result<Vec<Collision>, TableError> {
        lookup::parent_keys(&mut self.sql, child, foreign_key, parent, rows).await
    }
}

impl SourceState {
    /// Starts a transaction, which the caller must end. Without GTIDs, what was `logged` before is
    /// taken to be committed, as is what the replica has. The engine confirms that before a write.
    async fn open_snapshot(
        &mut self,
        sql: &mut Sql,
        replica: &Applied,
        logged: Option<BinlogOffset>,
    ) -> Result<SnapshotPosition, SqlError> {
        let begin = format!("{}; {BEGIN}", limit_idling(IDLE_LIMIT));
        if sql.dialect().has_snapshot_position() {
            let position = open_with_position(sql, &begin).await?;
            return Ok(SnapshotPosition::Exactly(BinlogOffset::from(&position)));
        }

        let results = sql
            .batch(&format!(
                "SELECT @@GLOBAL.gtid_mode, @@GLOBAL.gtid_executed; \
                 SHOW GLOBAL STATUS LIKE 'Rpl\\_semi\\_sync\\_%\\_wait\\_sessions'; {begin}"
            ))
            .await?;
        let mut rows = results.iter().flatten();
        let gtids = rows.next().filter(|row| row.bytes(0) == Some(b"ON"));
        if let Some(executed) = gtids.and_then(|row| row.parse(1)) {
            return Ok(SnapshotPosition::Gtids(executed));
        }
        // Semi-sync lets a replica apply a transaction that the source does not show yet.
        if rows.all(|row| row.parse(1) == Some(0u64)) {
            self.acknowledged = replica.position.exact.unwrap_or(replica.position.after);
            return Ok(SnapshotPosition::Before(
                self.acknowledged.max(logged.unwrap_or_default()),
            ));
        }
        Ok(SnapshotPosition::Before(self.acknowledged))
    }
}
