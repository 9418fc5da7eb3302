//! Keeps up with the replica's progress, and rides out the loss of either SQL session.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, timeout_at};

use super::{Checker, TICK};
use crate::history::TooManySuspects;
use crate::server::{Replica, Server};
use crate::session::{Outage, Waiting};

/// The sessions are tried at least this often, so that the health check tells the truth.
const IDLE_CHECK: Duration = Duration::from_secs(2);
/// Of work on sessions that could be opened.
const MOST_FAILURES: usize = 3;
const SLOW: &str = "a server is slow to answer";

#[derive(Default)]
pub struct Health {
    outage: Option<Outage>,
    /// A transaction has been passed on unchecked in this outage, so the next is not held either.
    has_given_way: bool,
    observed: Option<Instant>,
}

/// Why a piece of checking was given up.
pub enum CheckFailure {
    Late,
    Failed(Arc<str>),
}

impl Checker<'_> {
    /// Reads the replica's status, and forgets what it has applied.
    pub(super) async fn observe(&mut self) -> Result<()> {
        let pair = &mut self.session.pair;
        let status = pair.replica.status().await?;
        self.health.observed = Some(Instant::now());
        // They can be changed without ending any session.
        if pair.update_status(status) {
            self.tables.forget();
        }

        if !std::mem::replace(&mut self.knows_inheritance, true) {
            Arc::make_mut(&mut self.unapplied)
                .inherit(&pair.replica.channel().status, pair.replica.filters());
        }
        if Arc::make_mut(&mut self.unapplied).prune(&pair.replica.channel().status) {
            self.tables.forget();
            pair.replica.forget_schema();
        }
        self.notes
            .confirm_patches(self.report, &pair.replica.channel().status);
        Ok(())
    }

    pub(super) async fn tick(&mut self) {
        let is_stale = self
            .health
            .observed
            .is_none_or(|at| at.elapsed() > IDLE_CHECK);
        let is_applying = self.session.pair.replica.channel().status.applier_running;
        if is_stale || (is_applying && (!self.unapplied.is_empty() || self.notes.has_patches())) {
            let limit = self.terms.max_hold.max(TICK * 5);
            let _ = self.bounded(limit, async |this| this.observe().await).await;
        }
        let monitor = &self.report.monitor;
        monitor.set_lag(Duration::ZERO);
        monitor.tick();
        self.tables.forget_old();
        self.notes.tick(self.report);
        self.report.flush();
    }

    /// The sessions must be opened anew before any more work.
    pub(super) fn lose_sessions(&mut self, cause: &str) {
        self.health.outage = Some(Outage::begin(Waiting::Stream, &self.report.monitor, cause));
    }

    /// Does the work on sessions that are known to be sound, and gives it up after `limit`.
    pub(super) async fn bounded<T>(
        &mut self,
        limit: Duration,
        work: impl AsyncFnOnce(&mut Self) -> Result<T>,
    ) -> Result<T, CheckFailure> {
        let now = Instant::now();
        self.attempt(now, now + limit, work).await
    }

    /// Like [`Self::bounded`], but tries again: a session may have died while it was idle, or a
    /// server may be restarting. One outage is waited for only once.
    pub(super) async fn persist<T>(
        &mut self,
        deadline: Instant,
        work: impl AsyncFn(&mut Self) -> Result<T>,
    ) -> Result<T, CheckFailure> {
        let mut failures = 0;
        while Instant::now() < deadline {
            let last_try = if self.health.has_given_way {
                Instant::now()
            } else {
                deadline
            };
            let outcome = self.attempt(last_try, deadline, &work).await;
            let Some(outage) = &self.health.outage else {
                return outcome;
            };
            failures += 1;
            self.health.has_given_way |= !outage.is_due();
            if self.health.has_given_way
                || failures == MOST_FAILURES
                || self.session.engine.stop.is_cancelled()
            {
                return outcome;
            }
        }
        Err(CheckFailure::Late)
    }

    /// No try to reconnect begins after `last_try`.
    async fn attempt<T>(
        &mut self,
        last_try: Instant,
        deadline: Instant,
        work: impl AsyncFnOnce(&mut Self) -> Result<T>,
    ) -> Result<T, CheckFailure> {
        if let Some(outage) = &mut self.health.outage {
            let stop = self.session.engine.stop.clone();
            let open = async || self.session.reconnect().await;
            match timeout_at(deadline, outage.reconnect(Some(last_try), &stop, open)).await {
                Ok(Some(())) => self.health.outage.take().into_iter().for_each(Outage::end),
                Ok(None) => return Err(CheckFailure::Failed(outage.cause().clone())),
                Err(_) => {
                    outage.note_failure(SLOW);
                    return Err(CheckFailure::Late);
                }
            }
            self.tables.forget();
            self.health.has_given_way = false;
            tracing::info!("both servers are connected again, and checks have resumed");
        }
        match timeout_at(deadline, work(self)).await {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(error)) if error.is::<TooManySuspects>() => {
                Err(CheckFailure::Failed(error.to_string().into()))
            }
            Ok(Err(error)) => {
                let cause = format!("{error:#}");
                self.lose_sessions(&cause);
                Err(CheckFailure::Failed(cause.into()))
            }
            // A statement that is cancelled takes its session with it.
            Err(_) => {
                self.lose_sessions(SLOW);
                Err(CheckFailure::Late)
            }
        }
    }
}
