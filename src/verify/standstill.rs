//! A whole run at one position: the SQL thread stands still where the source holds a snapshot.
//!
//! No statement then lies between the two servers, however many the source goes on to log.

use anyhow::Result;
use protocol::Position;
use tracing::warn;

use super::Verifier;
use super::readers::Readers;
use super::watch::Watch;
use crate::connection::{Sql, SqlError};
use crate::mysql::{HeldSnapshot, Pair, open_exact_snapshot};
use crate::reason::Reason;
use crate::suspects::ScannedTable;

/// Going back to it frees the metadata locks, behind which DDL and then every write would queue.
const SAVEPOINT: &str = "SAVEPOINT before_reading";

pub struct Standstill {
    /// `None` while the engine has the source's session.
    readers: Option<Readers>,
    position: Position,
}

impl Standstill {
    /// Opens the snapshot; the caller brings the replica to its position. `None` if a commit was
    /// under way on MySQL for all of this time.
    pub async fn open(pair: &Pair, within: std::time::Duration) -> Result<Option<Self>> {
        let (mut readers, began) = (Readers::connect(pair).await?, tokio::time::Instant::now());
        Self::prepare(&mut readers.source).await?;
        loop {
            if let Some(position) = open_exact_snapshot(&mut readers.source).await? {
                readers.source.run(SAVEPOINT).await?;
                let readers = Some(readers);
                return Ok(Some(Self { readers, position }));
            } else if began.elapsed() > within {
                return Ok(None);
            }
        }
    }

    /// For the source's session, before its snapshot.
    pub(super) async fn prepare(source: &mut Sql) -> Result<(), SqlError> {
        // On MariaDB, a session that logs keeps its locks across the savepoint.
        if source.dialect().is_mariadb() {
            source.run("SET SESSION sql_log_bin = 0").await?;
        }
        Ok(())
    }

    pub fn position(&self) -> &Position {
        &self.position
    }

    pub(super) fn readers(&mut self) -> Option<&mut Readers> {
        self.readers.as_mut()
    }

    pub(super) async fn release_tables(&mut self) -> Result<()> {
        if let Some(readers) = &mut self.readers {
            readers
                .source
                .run(&format!("ROLLBACK TO {SAVEPOINT}"))
                .await?;
        }
        Ok(())
    }
}

impl Verifier<'_> {
    pub(super) async fn begin_standstill(&mut self, watch: &mut Watch) -> Result<()> {
        if self.wants_standstill {
            let paused = self.pause(watch).await?;
            self.wants_standstill = false;
            if let Err(why) = paused {
                warn!("going on while the SQL thread runs, as it cannot be paused: {why}");
            }
            if let Some((mut readers, position)) = self.pauses.prolong() {
                readers.source.run(SAVEPOINT).await?;
                readers.replica.run("COMMIT").await?;
                let readers = Some(readers);
                self.standstill = Some(Standstill { readers, position });
                (self.positions, self.session.engine.holds_applier) = (None, true);
                *watch = self.open_watch().await?;
            }
        }
        let Some(Standstill { position, .. }) = &self.standstill else {
            return Ok(());
        };
        let servers = &mut self.session.servers();
        let is_there = match Watch::open_at(servers, &mut self.evidence, position).await? {
            Some(there) => there.is_current(servers).await?,
            None => false,
        };
        if !is_there {
            self.end_standstill();
        }
        Ok(())
    }

    /// What has been read since the replica was last seen in place is read again.
    pub(super) fn end_standstill(&mut self) {
        if self.standstill.take().is_none() {
            return;
        }
        warn!(
            "the SQL thread has moved, or a connection was lost; going on without the source's snapshot"
        );
        for name in self.unconfirmed.clone() {
            self.restart(&name, &Reason::PositionChanged.to_string());
        }
        for entry in self.tables.values_mut() {
            entry.needs_pauses = false;
        }
    }

    pub(super) async fn release_tables(&mut self) -> Result<()> {
        match &mut self.standstill {
            Some(standstill) => standstill.release_tables().await,
            None => Ok(()),
        }
    }

    pub(super) async fn judge_in_any_standstill(
        &mut self,
        scanned: Vec<ScannedTable>,
        watch: &mut Watch,
    ) -> Result<()> {
        let lent = (self.standstill.as_mut())
            .and_then(|it| Some((it.readers.take()?, it.position.clone())));
        let Some((Readers { source, replica }, position)) = lent else {
            return self.judge(scanned, watch).await;
        };
        let sql = source;
        (self.session.pair.source).read_rows_in(Some(HeldSnapshot { sql, position }));
        let outcome = self.judge(scanned, watch).await;
        let held = self.session.pair.source.read_rows_in(None);
        if let (Some(standstill), Some(HeldSnapshot { sql: source, .. })) =
            (&mut self.standstill, held)
        {
            standstill.readers = Some(Readers { source, replica });
        }
        outcome?;
        self.release_tables().await
    }
}
