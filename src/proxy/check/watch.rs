//! Keeps up with the replica's progress, and rides out the loss of either SQL session.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::{Checker, TICK};
use crate::history::TooManySuspects;
use crate::server::{Replica, Server};

/// The sessions are tried at least this often, so that the health check tells the truth.
const IDLE_CHECK: Duration = Duration::from_secs(2);
const SHORTEST_BACKOFF: Duration = Duration::from_millis(500);
/// Of work on sessions that could be opened.
const MOST_FAILURES: usize = 3;

#[derive(Default)]
pub struct Health {
    /// Why the sessions must be opened anew, and when that may be tried.
    lost: Option<(Arc<str>, Instant)>,
    /// A transaction has been passed on unchecked in this outage, so the next is not held either.
    has_given_way: bool,
    observed: Option<Instant>,
}

impl Health {
    pub fn lose(&mut self, why: Arc<str>) {
        self.lost = Some((why, Instant::now()));
    }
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
        monitor.set_trouble(self.health.lost.as_ref().map(|(why, _)| why.to_string()));
        monitor.set_lag(Duration::ZERO);
        monitor.tick();
        self.tables.forget_old();
        self.notes.tick(self.report);
        self.report.flush();
    }

    /// Does the work on sessions that are known to be sound, and gives it up after `limit`.
    pub(super) async fn bounded<T>(
        &mut self,
        limit: Duration,
        work: impl AsyncFnOnce(&mut Self) -> Result<T>,
    ) -> Result<T, CheckFailure> {
        let started = Instant::now();
        if let Some((why, _)) = self.health.lost.as_ref().filter(|(_, due)| *due > started) {
            return Err(CheckFailure::Failed(why.clone()));
        }
        let attempt = async {
            if self.health.lost.is_some() {
                self.session.reconnect().await?;
                self.tables.forget();
                (self.health.lost, self.health.has_given_way) = (None, false);
                tracing::info!(
                    "the sessions on both servers are open again, and checks have resumed"
                );
            }
            work(self).await
        };
        let (why, failure) = match timeout_at(started + limit, attempt).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) if error.is::<TooManySuspects>() => {
                return Err(CheckFailure::Failed(error.to_string().into()));
            }
            Ok(Err(error)) => {
                let why: Arc<str> = format!("{error:#}").into();
                (why.clone(), CheckFailure::Failed(why))
            }
            // A statement that is cancelled takes its session with it.
            Err(_) => ("a server is slow to answer".into(), CheckFailure::Late),
        };
        // A server that does not answer must not hold up the stream for most of the time.
        let backoff = match self.health.lost {
            Some(_) => SHORTEST_BACKOFF.max(started.elapsed() * 4),
            None => Duration::ZERO,
        };
        tracing::debug!("opening the sessions anew, after: {why}");
        self.health.lost = Some((why, Instant::now() + backoff));
        Err(failure)
    }

    /// Like [`Self::bounded`], but tries again: a session may have died while it was idle, or a
    /// server may be restarting. One outage is waited for only once.
    pub(super) async fn persist<T>(
        &mut self,
        deadline: Instant,
        work: impl AsyncFn(&mut Self) -> Result<T>,
    ) -> Result<T, CheckFailure> {
        let stop = self.session.engine.stop.clone();
        let mut failures = 0;
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() {
                return Err(CheckFailure::Late);
            }
            let outcome = self.bounded(left, &work).await;
            let Some(&(_, due)) = self.health.lost.as_ref() else {
                return outcome;
            };
            if due <= Instant::now() {
                failures += 1;
            } else if due >= deadline || self.health.has_given_way {
                self.health.has_given_way = true;
                return outcome;
            }
            if failures == MOST_FAILURES
                || stop.run_until_cancelled(sleep_until(due)).await.is_none()
            {
                return outcome;
            }
        }
    }
}
