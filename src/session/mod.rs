//! Sets up a run that may write: the pair, its lock, its records and the engine.

mod lock;
pub mod options;
mod outage;
mod pause;
mod signal;
mod sweep;
mod threads;

use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use crate::dialect::BinlogFormat;
use crate::engine::{Conclusion, Engine, Limit};
use crate::events::Outcome;
use crate::fake_replica::{StreamOptions, require_binlog_files};
use crate::monitor::Monitor;
use crate::mysql::{
    BinlogRetention, Chain, DROPS_UPDATES, Pair, advice_on_super_read_only, binds_administrators,
    is_super_read_only,
};
use crate::record::{
    self, ChannelId, Checkpoint, KnownReplica, PatchLog, SavedRows, StateDir, WriteTarget,
};
use crate::report::{Exit, Report, Summary};
use crate::server::{BinlogCursor, Replica, Server, Servers, Source};
use crate::settings::ConnectionArgs;
use crate::suspects::{Origin, error_log};
use crate::write::{LocalWriter, ReadOnlyOverride, UpstreamWriter, Writer};
use options::{PolicyArgs, RecordArgs, RepairOn};

pub use lock::lock;
pub use outage::{Outage, Waiting};
pub use pause::{ApplierPause, Hindrance};
pub use signal::stop_on_signal;
pub use sweep::next_page;
pub use threads::mention_stopped_threads;

pub struct Session {
    pub pair: Pair,
    pub binlog: BinlogCursor,
    /// What `binlog` was opened with.
    pub stream: StreamOptions,
    pub engine: Engine,
    pub patch_log: PatchLog,
    pub pause: ApplierPause,
    state: StateDir,
    patch_log_path: PathBuf,
    /// The replica, until the state directory has been told how it looks now.
    unremembered: Option<KnownReplica>,
    /// It writes on the replica, and may not lift `super_read_only`.
    minds_super_read_only: bool,
    writes_on_replica: bool,
}

impl Session {
    pub async fn open(
        connection: &ConnectionArgs,
        policy: &PolicyArgs,
        records: &RecordArgs,
        stop: CancellationToken,
        monitor: &Monitor,
    ) -> Result<Self> {
        policy.limits().start_clock(&stop);
        let pair = Pair::discover(connection).await?;
        Self::on(pair, connection, policy, records, stop, monitor).await
    }

    /// For a pair that the caller has found.
    pub async fn on(
        mut pair: Pair,
        connection: &ConnectionArgs,
        policy: &PolicyArgs,
        records: &RecordArgs,
        stop: CancellationToken,
        monitor: &Monitor,
    ) -> Result<Self> {
        let stream = pair.stream_options(connection);
        let binlog = take_charge(&mut pair, &stream, policy.dry_run).await?;
        let known = records.recognise(&mut pair).await?;
        let scope = ChannelId::new(pair.replica_identity(), pair.channel());
        let state = records.state_dir()?;
        let lift = ReadOnlyOverride::new(pair.replica.endpoint(), &state, &scope);
        lift.recover(policy.dry_run).await?;
        let mut pause = ApplierPause::new(pair.replica.endpoint(), &state, &scope);
        pause.recover_or_warn(policy.dry_run).await;
        let patch_log = PatchLog::open(records.patch_log()?, &scope)?;
        if !policy.dry_run {
            patch_log.check_writable()?;
        }

        let is_upstream = policy.repair_on == Some(RepairOn::Upstream);
        let writer: Box<dyn Writer> = if is_upstream {
            let saved = SavedRows::new(&state, &scope, WriteTarget::Upstream);
            Box::new(UpstreamWriter::new(saved, policy.allow_unchecked_replicas))
        } else {
            let saved = SavedRows::new(&state, &scope, WriteTarget::Local);
            let writer = LocalWriter::new(saved, policy.allowed);
            Box::new(writer.lifting(policy.lift_super_read_only.then_some(lift)))
        };
        let mut engine = Engine::new(policy.policy(), writer, stop, monitor.pause_switch());
        engine.exclusions.set(patch_log.exclusions());
        let mut session = Self {
            pair,
            binlog,
            stream,
            engine,
            patch_log,
            pause,
            state,
            patch_log_path: records.patch_log()?,
            unremembered: known.filter(|_| !policy.dry_run),
            writes_on_replica: matches!(policy.repair_on, None | Some(RepairOn::Local)),
            minds_super_read_only: !is_upstream && !policy.lift_super_read_only,
        };
        session.remember_replica();
        Ok(session)
    }

    /// A run that leaves no record creates no file for this either.
    fn remember_replica(&mut self) {
        let has_records = |_: &mut _| self.state.path().exists() || self.patch_log_path.exists();
        if let Some(replica) = self.unremembered.take_if(has_records)
            && let Err(error) = replica.store(&self.state)
        {
            warn!("{error:#}; under a new host name, this replica would need --former-identity");
        }
    }

    /// New connections at the same addresses, for a caller whose writer must outlive the old ones.
    pub async fn reconnect(&mut self) -> Result<()> {
        // Dropping the old connection frees the lock.
        self.pair = self.pair.reopen().await?;
        self.stream.source = Some(self.pair.source.facts.identity.clone());
        self.engine.forget_servers();
        let dry_run = self.engine.policy.dry_run;
        self.binlog = take_charge(&mut self.pair, &self.stream, dry_run).await?;
        Ok(())
    }

    /// This channel's state file of a kind.
    pub fn checkpoint<T: Serialize + DeserializeOwned>(&self, kind: &str) -> Checkpoint<T> {
        let scope = ChannelId::new(self.pair.replica_identity(), self.pair.channel());
        Checkpoint::new(&self.state, kind, &scope)
    }

    pub fn servers(&mut self) -> Servers<'_> {
        self.pair.servers(&mut self.binlog)
    }

    /// The engine, and the servers to lend it.
    pub fn parts(&mut self) -> (&mut Engine, Servers<'_>) {
        (&mut self.engine, self.pair.servers(&mut self.binlog))
    }

    pub async fn run(
        &mut self,
        origin: impl Origin + 'static,
        report: &mut Report,
    ) -> Result<Conclusion> {
        let (engine, mut servers) = self.parts();
        engine.run(&mut servers, origin, report).await
    }

    pub async fn run_ahead(
        &mut self,
        origin: impl Origin + 'static,
        report: &mut Report,
    ) -> Result<Conclusion> {
        let (engine, mut servers) = self.parts();
        engine.run_ahead(&mut servers, origin, report).await
    }

    /// Takes in the operator's edits of the patch log. Returns whether there were any.
    pub fn reload_patch_log(&mut self) -> Result<bool> {
        let is_edited = self.patch_log.reload()?;
        if is_edited {
            self.engine.exclusions.set(self.patch_log.exclusions());
        }
        Ok(is_edited)
    }

    /// Notes a round's handled errors in the patch log.
    pub fn record(&mut self, conclusion: &Conclusion) -> Result<()> {
        if self.engine.policy.dry_run {
            return Ok(());
        }
        // A stopped applier's error is in its status, and often in its log as well.
        let is_in_log = conclusion.handled.iter().any(|(error, _)| {
            error.outcome == error_log::ApplierAction::Stopped && !error.is_from_status()
        });
        let handled = conclusion.handled.iter().filter(|(error, outcome)| {
            let is_news = *outcome == record::Handled::Repaired && !is_in_log;
            !error.is_from_status() || is_news
        });
        self.patch_log
            .record(handled.map(|(error, outcome)| (error, *outcome)))?;
        self.remember_replica();
        Ok(())
    }

    /// Prints the summary, also of a run that failed: it may have repaired rows before that.
    pub async fn finish(mut self, mut report: Report, outcome: Result<()>) -> Result<Exit> {
        let outcome = match (outcome, self.engine.writer.close().await) {
            (Err(error), Err(also)) => Err(error.context(format!("{also:#}"))),
            (outcome, closed) => outcome.and(closed),
        };
        self.remember_replica();
        report.account_for_writes();
        let summary = &mut report.summary;
        self.complete(summary).await;
        if outcome.is_err() {
            if summary.tables.is_empty() {
                return outcome.map(|()| Exit::Failed);
            }
            summary
                .warnings
                .push("the run failed before it was done".to_owned());
        }
        let exit = report.finish();
        outcome?;
        Ok(exit?)
    }

    /// Adds what the counts do not tell.
    async fn complete(&mut self, summary: &mut Summary) {
        if let Some(limit @ Limit::Rows { .. }) = self.engine.policy.limits.reached() {
            summary.warnings.push(limit.to_string());
        }
        let channel = self.pair.channel().to_owned();
        let replica = &mut self.pair.replica.sql;
        mention_stopped_threads(replica, &channel, summary).await;
        if self.minds_super_read_only
            && summary.total.of(Outcome::WouldRepair) > 0
            && is_super_read_only(replica).await.unwrap_or(false)
        {
            summary
                .remarks
                .push(advice_on_super_read_only(replica.dialect()));
        }
        if summary.total.of(Outcome::WouldRepair) > 0
            && self.writes_on_replica
            && let Ok(Some(advice)) = binds_administrators(replica).await
        {
            summary.remarks.push(advice.to_owned());
        }
        if summary.verdict.is_some()
            && let Ok(Chain::Drops) = Chain::of(&mut self.pair).await
        {
            summary.remarks.push(DROPS_UPDATES.to_owned());
        }
        let format = (self.pair.source.binlog_format().await).unwrap_or(BinlogFormat::Row);
        let unseen = format!(
            "the source has binlog_format={format}, and a write that is logged as a statement \
             names no rows, so drift in those rows is neither seen nor repaired; \
             `st-replication-patcher verify` finds it, and the source logs rows with: {}",
            self.pair
                .source
                .dialect()
                .set_global("binlog_format", "ROW")
        );
        match format {
            // `verify` names the tables that statements keep it from proving.
            _ if summary.verdict.is_some() => {}
            BinlogFormat::Statement => summary.warnings.push(unseen),
            BinlogFormat::Mixed => summary.remarks.push(unseen),
            BinlogFormat::Row => {}
        }
        if summary.total.of(Outcome::Refused) > 0
            && let Ok(Some(unset @ BinlogRetention::Unset(_))) =
                BinlogRetention::read(&mut self.pair.source.sql).await
        {
            summary.remarks.push(unset.to_string());
        }
        summary.dry_run = self.engine.policy.dry_run;
        let saved = self.engine.writer.saved_rows();
        if let Some(path) = saved.path() {
            summary.saved = Some((saved.run().clone(), path.to_owned()));
        }
        if summary.total.of(Outcome::Repaired) > 0
            && !self.engine.writer.capabilities().reaches_other_replicas
            && self.pair.replica.has_replicas().await.unwrap_or(false)
        {
            summary.remarks.push(
                "this replica has replicas of its own, and they did not get the repair; run \
                 `st-replication-patcher verify --repair` beside each of them"
                    .to_owned(),
            );
        }
        if summary.tables.is_empty()
            && summary.verdict.is_none()
            && !self.engine.policy.filter.tables.is_empty()
        {
            summary.remarks.push(
                "no row to check was in a table that --tables names; a pattern is db.table by the \
                 replica's names, and letter case counts"
                    .to_owned(),
            );
        }
    }
}

/// What every new pair of connections needs before a round may use it.
async fn take_charge(
    pair: &mut Pair,
    stream: &StreamOptions,
    dry_run: bool,
) -> Result<BinlogCursor> {
    if let Some(member) = pair.replica.facts.cluster {
        return Err(member.into());
    }
    require_binlog_files(&mut pair.source.sql).await?;
    if !dry_run {
        let channel = pair.channel().to_owned();
        lock(&mut pair.replica.sql, &channel).await?;
    }
    pair.limit_lock_waits().await?;
    Ok(pair.binlog_cursor(stream.clone()).await?)
}
