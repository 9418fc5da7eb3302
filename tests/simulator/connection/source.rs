//! What a source answers.

use std::sync::Arc;

use async_trait::async_trait;
use protocol::{MariaDbGtid, Position};

use super::server::{Connection, visible_data};
use super::{Network, rows};
use crate::model::{Applied, BinlogOffset, LoggedGtids, SnapshotPosition};
use crate::server::{Collision, Source, SqlError};
use crate::simulator::model::data::TableData;
use crate::simulator::model::source;
use crate::table::{Key, Row, RowsByKey, Table, TableError};

pub type SourceConnection = Connection<SourceState>;

pub struct SourceState {
    index: usize,
    /// Without GTIDs: how far the replica had got when no commit was being held back.
    acknowledged: BinlogOffset,
}

impl SourceConnection {
    pub fn open(network: &Arc<Network>, index: usize) -> Self {
        let acknowledged = BinlogOffset::default();
        Self::new(
            network,
            Some(index),
            SourceState {
                index,
                acknowledged,
            },
        )
    }

    async fn ask<T>(
        &mut self,
        what: &str,
        answer: impl FnOnce(&source::Source) -> T,
    ) -> Result<T, SqlError> {
        Ok(answer(
            &self.socket.request(what).await?.sources[self.state.index],
        ))
    }

    /// What MySQL's next snapshot is sure to contain.
    async fn mysql_bound(
        &mut self,
        replica: &Applied,
        mut logged: Option<BinlogOffset>,
    ) -> Result<Option<SnapshotPosition>, SqlError> {
        let setup = self.socket.network.world().setup;
        let mut visible = None;
        if !setup.is_mariadb() {
            let look = |it: &source::Source| (it.gtid_executed(), it.visible < it.logged);
            let (executed, holds_commits) = self.ask("executed GTIDs", look).await?;
            if !holds_commits {
                self.state.acknowledged = replica.position.exact.unwrap_or(replica.position.after);
            }
            // Only semi-sync shows that a commit is under way.
            logged.take_if(|_| holds_commits && self.socket.network.world().rng.bool());
            visible = Some(match setup.has_gtids {
                true => SnapshotPosition::Gtids(executed),
                false => SnapshotPosition::Before(
                    self.state.acknowledged.max(logged.unwrap_or_default()),
                ),
            });
        }
        Ok(visible)
    }

    async fn snapshot(
        &mut self,
        table: &Table,
        what: &str,
    ) -> Result<(TableData, Position), SqlError> {
        let index = self.state.index;
        let world = self.socket.request(what).await?;
        // Readers wait for a table's lock, which is held until the statement is logged.
        let data = match table.is_transactional() {
            true => visible_data(&world, Some(index)),
            false => &world.history.states[world.sources[index].logged],
        };
        let data = &data[rows::table_id(&table.name)];
        Ok((data.clone(), world.sources[index].visible_end()))
    }
}

#[async_trait]
impl Source for SourceConnection {
    async fn binlog_end(&mut self) -> Result<Option<Position>, SqlError> {
        self.ask("binlog end", |it| Some(it.binlog().end())).await
    }

    async fn count_resets(&mut self) -> Result<u64, SqlError> {
        self.ask("resets", |it| it.resets() as u64).await
    }

    async fn logged_gtids(&mut self) -> Result<LoggedGtids, SqlError> {
        let is_mariadb = self.socket.network.world().setup.is_mariadb();
        let gtids = |source: &source::Source| match is_mariadb {
            true => LoggedGtids::MariaDb(source.binlog().state.iter().copied().collect()),
            false => LoggedGtids::MySql(source.binlog().mysql_gtids.clone()),
        };
        self.ask("GTIDs", gtids).await
    }

    async fn binlog_state(&mut self) -> Result<Vec<MariaDbGtid>, SqlError> {
        self.ask("binlog state", |it| it.binlog().state.clone())
            .await
    }

    async fn gtid_history(&mut self) -> Result<String, SqlError> {
        let history = |source: &source::Source| {
            let state: Vec<_> = source
                .binlog()
                .state
                .iter()
                .map(|it| it.to_string())
                .collect();
            format!("{}{}", state.join(","), source.gtid_executed())
        };
        self.ask("GTID history", history).await
    }

    async fn logs_schema(&mut self, _: &str) -> Result<Option<bool>, SqlError> {
        self.ask("binlog filters", |_| Some(true)).await
    }

    async fn tables_named(&mut self, _: &str) -> Result<Vec<crate::table::TableName>, SqlError> {
        unreachable!("the model shows its rewrite rules")
    }

    async fn rows(
        &mut self,
        table: &Table,
        keys: &[Key],
        replica: &Applied,
    ) -> Result<(RowsByKey, SnapshotPosition), TableError> {
        let mut logged = None;
        if table.is_keyless() {
            logged = self.binlog_end().await?.as_ref().map(BinlogOffset::from);
        }
        let visible = self.mysql_bound(replica, logged).await?;
        let (snapshot, end) = self.snapshot(table, "snapshot").await?;
        let (present, _) = self.snapshot(table, "select").await?;
        let rows = rows::select_in_snapshot(&self.socket, table, keys, &snapshot, &present)?;
        let at_end = match table.is_transactional() {
            true => SnapshotPosition::Exactly((&end).into()),
            false => SnapshotPosition::Before((&end).into()),
        };
        Ok((rows, visible.unwrap_or(at_end)))
    }

    async fn visible(&mut self, replica: &Applied) -> Result<SnapshotPosition, SqlError> {
        let bound = self.mysql_bound(replica, None).await?;
        let end = self.ask("snapshot", source::Source::visible_end).await?;
        Ok(bound.unwrap_or(SnapshotPosition::Exactly((&end).into())))
    }

    async fn present_rows(&mut self, table: &Table, keys: &[Key]) -> Result<RowsByKey, TableError> {
        let (present, _) = self.snapshot(table, "select").await?;
        rows::select_in_snapshot(&self.socket, table, keys, &present, &present)
    }

    async fn uncommitted_rows(
        &mut self,
        table: &Table,
        keys: &[Key],
    ) -> Result<RowsByKey, TableError> {
        let (index, id) = (self.state.index, rows::table_id(&table.name));
        let logged = {
            let world = self.socket.request("select uncommitted").await?;
            world.history.states[world.sources[index].logged][id].clone()
        };
        rows::select_in_snapshot(&self.socket, table, keys, &logged, &logged)
    }

    async fn parent_keys(
        &mut self,
        _: &Table,
        _: usize,
        _: &Table,
        _: &[Row],
    ) -> Result<Vec<Collision>, TableError> {
        unreachable!("a child names its parent's whole key, which is a number")
    }
}
