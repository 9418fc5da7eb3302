//! Sets up a run that may write: the pair, its lock, its records and the engine.

use anyhow::{Result, bail};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::options::{PolicyArgs, RecordArgs};
use crate::connection::{Sql, quote};
use crate::engine::{Conclusion, Engine};
use crate::fake_replica::StreamOptions;
use crate::link::Link;
use crate::record::{self, PatchLog, SavedRows, Scope, Target};
use crate::report::{Exit, Outcome, Report};
use crate::server::Pair;
use crate::settings::ConnectionArgs;
use crate::suspects::error_log::{self, stable_hash};
use crate::write::LocalWriter;

pub struct Session {
    pub engine: Engine,
    pub patch_log: PatchLog,
}

impl Session {
    pub async fn open(
        connection: &ConnectionArgs,
        policy: &PolicyArgs,
        records: &RecordArgs,
        stop: CancellationToken,
    ) -> Result<Self> {
        let mut pair = Pair::discover(connection).await?;
        if let Some(member) = pair.replica_facts.cluster {
            return Err(member.into());
        }
        let scope = Scope::new(pair.replica_identity(), pair.channel());
        if !policy.dry_run {
            lock(&mut pair.replica, &scope.channel).await?;
        }
        let patch_log = PatchLog::open(records.patch_log()?, &scope)?;
        if !policy.dry_run {
            patch_log.check_writable()?;
        }

        let saved = SavedRows::new(&records.state_dir()?, &scope, Target::Local);
        let writer = Box::new(LocalWriter::new(saved, policy.allow_inbound_fks));
        let stream = StreamOptions::for_pair(&pair, connection);
        let mut engine = Engine::new(
            Link::new(pair, stream).await?,
            policy.policy(),
            writer,
            stop,
        );
        engine.exclusions.set(patch_log.exclusions());
        Ok(Self { engine, patch_log })
    }

    /// Notes a round's handled errors in the patch log.
    pub fn record(&mut self, conclusion: &Conclusion) -> Result<()> {
        if self.engine.policy.dry_run {
            return Ok(());
        }
        // A stopped applier's error is in its status, and often in its log as well.
        let is_in_log = conclusion.handled.iter().any(|(error, _)| {
            error.outcome == error_log::Outcome::Stopped && !error.is_from_status()
        });
        let handled = conclusion.handled.iter().filter(|(error, outcome)| {
            let is_news = *outcome == record::Handled::Repaired && !is_in_log;
            !error.is_from_status() || is_news
        });
        self.patch_log
            .record(handled.map(|(error, outcome)| (error, *outcome)))
    }

    /// Prints the summary, also of a run that failed: it may have repaired rows before that.
    pub async fn finish(mut self, mut report: Report, outcome: Result<()>) -> Result<Exit> {
        let summary = &mut report.summary;
        summary.dry_run = self.engine.policy.dry_run;
        let saved = self.engine.writer.saved_rows();
        summary.saved = saved
            .path()
            .map(|path| (saved.run().clone(), path.to_owned()));
        if summary.total.of(Outcome::Repaired) > 0
            && self
                .engine
                .link
                .topology()
                .await
                .is_ok_and(|topology| topology.has_replicas)
        {
            summary.remarks.push(
                "this replica has replicas of its own, and they did not get the repair; run the tool \
                 beside each of them"
                    .to_owned(),
            );
        }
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
}

/// Keeps a second writing run off this channel for as long as the session lives.
pub async fn lock(replica: &mut Sql, channel: &str) -> Result<()> {
    // A lock's name has room for 64 characters, and so has a channel's.
    let name = quote::text(&format!(
        "st-replication-patcher:{:016x}",
        stable_hash(&[channel])
    ));
    let row = replica
        .row(&format!("SELECT GET_LOCK({name}, 1), IS_USED_LOCK({name})"))
        .await?;
    if row.parse(0) != Some(1) {
        let holder = row.text(1).unwrap_or_default();
        bail!(
            "another run is already repairing this replica, and holds its lock on connection \
             {holder}; wait for it to end, or use --dry-run, which takes no lock"
        );
    }
    Ok(())
}

/// Cancelled by the first Ctrl-C or SIGTERM. The second ends the process at once.
pub fn stop_on_signal() -> Result<CancellationToken> {
    let stop = CancellationToken::new();
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let token = stop.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            if token.is_cancelled() {
                std::process::exit(Exit::Failed as i32);
            }
            info!("stopping once the write in hand is done");
            token.cancel();
        }
    });
    Ok(stop)
}
