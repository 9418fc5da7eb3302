//! The statements that change the replica's position and its GTIDs.

use anyhow::Result;
use protocol::MariaDbGtidSet;
use tokio::time::Instant;

use super::diagnosis::{Plan, Way};
use super::target::{Target, describe, gtid_set, subtract};
use super::{Rejoin, xa};
use crate::commands::repair::position::{Place, Settings, execute, wait_for_receiver};
use crate::dialect::{BinlogFormat, Dialect};
use crate::model::{GtidProgress, IoThread, ReplicaStatus};
use crate::mysql::Errant;
use crate::record::BinlogCopies;
use crate::server::{Replica, Server, Source};
use crate::verify::{self, Preview, Standstill};

/// The way in which the channel finds its place now, and `otherwise` if that is by file.
pub fn place_of(status: &ReplicaStatus, otherwise: Place) -> Place {
    match (status.uses_current_pos, status.uses_gtid) {
        (true, _) => Place::CurrentPos,
        (_, true) => Place::Gtid,
        _ => otherwise,
    }
}

impl Plan {
    pub fn resets_binlogs(&self, dialect: Dialect) -> bool {
        let has_gtids = matches!(self.surplus.gtids, Errant::MySql(_));
        self.surplus.needs_reset()
            || (self.way == Way::Skip && has_gtids && !dialect.adds_purged_gtids())
    }

    pub fn changes_channel(&self) -> bool {
        self.way != Way::InPlace || !self.surplus.is_empty()
    }
}

impl Rejoin<'_> {
    pub(super) async fn on_channel(&mut self, verb: &str, rest: &str) -> Result<()> {
        let pair = &mut self.session.pair;
        let statement = pair
            .replica
            .dialect()
            .on_replica(verb, pair.channel(), rest);
        execute(&mut pair.replica.sql, &[statement], self.report).await
    }

    /// Does what must be done before the rows can be compared. After a skip, it returns the source's
    /// snapshot of the new position, if it needs one.
    pub(super) async fn change_channel(
        &mut self,
        plan: &Plan,
        preview: &Preview,
    ) -> Result<Option<Standstill>> {
        if !plan.surplus.logged.files.is_empty() {
            let copies = BinlogCopies::new(&self.state);
            plan.surplus.copy_binlogs(self.session, &copies).await?;
            let folder = copies.path().display();
            self.report.notice(format!(
                "the binlogs with the transactions that the source lacks are copied to {folder}; \
                 `st-replication-patcher decode {folder}/*` shows them"
            ));
        }
        let mut standstill = None;
        if plan.changes_channel() {
            verify::forget_checkpoint(self.session, &self.args.scanning, &self.state)?;
            self.update_note(|_| ())?;
            self.on_channel("STOP", "").await?;
            if plan.way == Way::Skip {
                standstill = self.skip(plan, preview).await?;
            } else if plan.surplus.needs_reset() {
                self.set_gtids(plan, None, Vec::new()).await?;
            }
        }
        if let Way::Archive(start) = &plan.way {
            Box::pin(self.replay_archive(start)).await?;
        }
        self.start_receiver().await?;
        Ok(standstill)
    }

    pub(super) async fn logs_statements(&mut self) -> Result<bool> {
        Ok(self.session.pair.source.binlog_format().await? != BinlogFormat::Row)
    }

    /// A long snapshot holds back the source's purge, so it is only for what row images cannot prove
    /// while the SQL thread stands still.
    pub(super) async fn needs_snapshot(&mut self, plan: &Plan, preview: &Preview) -> Result<bool> {
        let has_full_images = self.session.pair.source.logs_full_images().await?;
        Ok(plan.has_statements
            || (plan.way == Way::Skip && (!has_full_images || preview.calls_for_snapshot())))
    }

    async fn skip(&mut self, plan: &Plan, preview: &Preview) -> Result<Option<Standstill>> {
        let (needs_snapshot, wait) = (
            self.needs_snapshot(plan, preview).await?,
            self.args.policy.wait,
        );
        let deadline = Instant::now() + wait;
        let (standstill, position) = loop {
            xa::require_none_on_source(&mut self.session.pair.source.sql, deadline).await?;
            let standstill = match needs_snapshot {
                true => Standstill::open(&self.session.pair, wait).await?,
                false => None,
            };
            let position = match &standstill {
                Some(standstill) => standstill.position().clone(),
                None => self.session.servers().binlog_end().await?,
            };
            // If one slips through all the same, its commit is a stop on a statement.
            if xa::prepared(&mut self.session.pair.source.sql)
                .await?
                .is_empty()
                || Instant::now() > deadline
            {
                break (standstill, position);
            }
        };
        let target = Target::at(self.session, position).await?;

        let replica = &mut self.session.pair.replica;
        let (status, dialect) = (replica.status().await?, replica.dialect());
        let place = Place::from(&target.position);
        // A server that has crashed since the reset of an earlier run has forgotten them.
        let mut settings = match self.note.as_ref().and_then(|it| it.moving.clone()) {
            Some(settings) => settings,
            None => {
                Settings::read(&mut replica.sql, &status, place_of(&status, place.clone())).await?
            }
        };
        if matches!(settings.place, Place::File { .. }) {
            settings.place = place;
        }
        let skipped = target
            .skipped(&mut replica.sql, &status, plan.surplus.follows_reset)
            .await?;
        let change = vec![
            dialect.on_replica("RESET", &status.channel, ""),
            settings.statement(dialect, &status.channel, true),
        ];
        self.update_note(|note| note.moving = Some(settings))?;
        self.session.patch_log.record_skipped(&skipped)?;
        self.set_gtids(plan, Some(&target), change).await?;
        self.update_note(|note| note.moving = None)?;
        self.report
            .notice(format!("the replica has skipped {}", describe(&skipped)));
        self.session.stream.replica_file = Some(target.position.file.clone());
        self.session.stream.binlog_dir = None;
        Ok(standstill)
    }

    /// Gives a stopped replica the GTIDs of the target, or else its own less the errant ones, and
    /// then runs `more`.
    async fn set_gtids(
        &mut self,
        plan: &Plan,
        target: Option<&Target>,
        more: Vec<String>,
    ) -> Result<()> {
        let replica = &mut self.session.pair.replica;
        let (status, dialect) = (replica.status().await?, replica.dialect());
        let resets = plan.resets_binlogs(dialect);
        let mut statements = Vec::new();
        if resets {
            statements.extend([dialect.reset_binlogs(), "UNLOCK TABLES"].map(String::from));
        }
        let sql = &mut replica.sql;
        match (&status.gtids, target) {
            (GtidProgress::MySql { executed, .. }, _) => {
                let (gtids, plus) = match (target, &plan.surplus.gtids) {
                    (Some(target), _) if resets => (target.mysql.clone(), ""),
                    (Some(_), Errant::Unknown) if !dialect.adds_purged_gtids() => {
                        Default::default()
                    }
                    (Some(target), _) => (subtract(sql, &target.mysql, executed).await?, "+"),
                    (None, Errant::MySql(errant)) => (subtract(sql, executed, errant).await?, ""),
                    (None, _) => (gtid_set(sql, "@@GLOBAL.gtid_executed").await?, ""),
                };
                if !gtids.is_empty() {
                    statements.push(format!("SET GLOBAL gtid_purged = '{plus}{gtids}'"));
                }
            }
            (GtidProgress::MariaDb { applied, .. }, Some(target)) => {
                let mut gtids = target.mariadb.clone();
                // Strict mode wants every domain of the replica's binlog, even one that the source has deleted.
                let row = sql.row("SELECT @@GLOBAL.gtid_binlog_pos").await?;
                let logged: MariaDbGtidSet = row.parse(0).filter(|_| !resets).unwrap_or_default();
                (applied.iter())
                    .filter(|it| {
                        logged.get(it.domain).is_some() && target.mariadb.get(it.domain).is_none()
                    })
                    .for_each(|it| gtids.insert(it));
                statements.push(format!("SET GLOBAL gtid_slave_pos = '{gtids}'"));
            }
            // `gtid_slave_pos` survives the reset.
            (GtidProgress::MariaDb { .. }, None) => {}
        }
        statements.extend(more);

        let outcome = async {
            if resets {
                self.session
                    .pair
                    .replica
                    .sql
                    .run("FLUSH TABLES WITH READ LOCK")
                    .await?;
                plan.surplus.require_no_newer(self.session).await?;
            }
            execute(&mut self.session.pair.replica.sql, &statements, self.report).await
        }
        .await;
        if outcome.is_err() && resets {
            self.session.pair.replica.sql.run("UNLOCK TABLES").await?;
        }
        outcome
    }

    /// Only a connected IO thread shows that the position is one in the source's binlog.
    pub(super) async fn start_receiver(&mut self) -> Result<()> {
        if self.session.pair.replica.status().await?.receiver == IoThread::Stopped {
            self.on_channel("START", "IO_THREAD").await?;
        }
        wait_for_receiver(self.session).await?;
        // What the session knows of the channel and the binlog is of the old position.
        self.session.reconnect().await
    }
}
