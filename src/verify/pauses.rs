//! `--pause-applier`: brings both servers to one position, where no statement lies between them.
//!
//! The applier is stopped, the source opens a snapshot, and the applier runs up to that. For
//! reading ranges the replica then opens one too, and the applier goes on at once. Only while
//! suspects are judged does it stay stopped.

use std::time::Duration;

use anyhow::Result;
use protocol::Position;
use tokio::time::{Instant, sleep};

use super::Verifier;
use super::readers::Readers;
use super::standstill::Standstill;
use super::watch::Watch;
use crate::connection::{Denial, SqlError, explain_denial};
use crate::dialect::Action;
use crate::mysql::{BEGIN, HeldSnapshot, IDLE_LIMIT, limit_idling, open_exact_snapshot};
use crate::report::Withheld;
use crate::server::{Replica, Server};
use crate::session::Hindrance;
use crate::suspects::ScannedTable;

/// No range is begun in older snapshots. They hold back purge, and DDL on the tables read in them.
const SNAPSHOT_LIFETIME: Duration = Duration::from_secs(2);
/// How long a paused applier waits for a moment at which a MySQL source commits nothing.
const QUIET_WITHIN: Duration = Duration::from_millis(200);
const BETWEEN_TRIES: Duration = Duration::from_millis(200);
/// How long a paused applier waits for a row that is locked.
const PATIENCE: Duration = Duration::from_millis(250);
/// The most that `wait_timeout` can be.
const A_YEAR: Duration = Duration::from_secs(31_536_000);

/// One on each server, both of one position.
pub struct Snapshots {
    pub readers: Readers,
    position: Position,
    opened: Instant,
}

#[derive(Default)]
pub struct Pauses {
    pub snapshots: Option<Snapshots>,
    /// Why the last try failed.
    refusal: Option<String>,
    began: Option<Instant>,
    withheld: Option<Withheld>,
    count: u64,
    total: Duration,
    longest: Duration,
}

impl Pauses {
    /// For a new watch, which would not show DDL that lies between it and the snapshots.
    pub fn start_afresh(&mut self) {
        (self.snapshots, self.refusal) = (None, None);
    }

    /// Ends the snapshots if they are too old for another range.
    pub fn expire(&mut self) {
        (self.snapshots).take_if(|it| it.opened.elapsed() > SNAPSHOT_LIFETIME);
    }

    /// Says how long the source's snapshot may now have to wait for the replica: for a range of
    /// that time, or for scans of a whole table.
    pub async fn expect_wait(&mut self, range_time: Option<Duration>) -> Result<(), SqlError> {
        let Some(snapshots) = &mut self.snapshots else {
            return Ok(());
        };
        let limit = range_time.map_or(A_YEAR, |it| it.saturating_add(IDLE_LIMIT).min(A_YEAR));
        snapshots.readers.source.run(&limit_idling(limit)).await
    }

    /// Hands the snapshots over, for a pause that lasts until the run ends and so withholds no output.
    pub fn prolong(&mut self) -> Option<(Readers, Position)> {
        self.withheld = None;
        self.snapshots.take().map(|it| (it.readers, it.position))
    }

    pub fn remark(&self) -> Option<String> {
        let Self {
            count,
            total,
            longest,
            ..
        } = self;
        let [total, longest] = [total, longest].map(Duration::as_millis);
        (*count > 0).then(|| {
            format!(
                "pauses of the SQL thread: {count}, of {total} ms in all and {longest} ms at most"
            )
        })
    }
}

impl Verifier<'_> {
    /// Opens the snapshots, and leaves the applier stopped at their position until [`Self::resume`].
    /// The inner error says why it cannot be paused.
    pub(super) async fn pause(&mut self, watch: &mut Watch) -> Result<Result<(), String>> {
        self.pauses.snapshots = None;
        let deadline = Instant::now() + self.session.engine.policy.patience;
        loop {
            if let Some(why) = &self.pauses.refusal {
                return Ok(Err(why.clone()));
            }
            let hindrance = match self.try_to_pause(watch).await {
                Ok(Ok(snapshots)) => {
                    self.pauses.snapshots = Some(snapshots);
                    return Ok(Ok(()));
                }
                Ok(Err(hindrance)) => Ok(hindrance),
                Err(error) => Err(error),
            };
            self.resume().await?;
            let may_retry = Instant::now() < deadline && !self.session.engine.stop.is_cancelled();
            match hindrance? {
                Hindrance::Passing(_) if may_retry => sleep(BETWEEN_TRIES).await,
                Hindrance::Passing(why) | Hindrance::Lasting(why) => {
                    self.pauses.refusal = Some(why)
                }
            }
        }
    }

    /// Has the engine decide suspects by the source's snapshot, and ends the pause. Without one,
    /// the rule defers what it must.
    pub(super) async fn judge_and_resume(
        &mut self,
        scanned: Vec<ScannedTable>,
        watch: &mut Watch,
    ) -> Result<()> {
        let has_keys = scanned.iter().all(|it| !it.definition.is_keyless());
        let range_time = has_keys.then_some(self.options.chunk_time);
        if let Err(error) = self.pauses.expect_wait(range_time).await {
            self.put_back(scanned);
            return Err(error.into());
        }
        let (engine, source) = (&mut self.session.engine, &mut self.session.pair.source);
        let (patience, holds_applier) = (engine.policy.patience, engine.holds_applier);
        if let Some(Snapshots {
            readers, position, ..
        }) = self.pauses.snapshots.take()
        {
            (engine.policy.patience, engine.holds_applier) = (patience.min(PATIENCE), true);
            let sql = readers.source;
            source.read_rows_in(Some(HeldSnapshot { sql, position }));
        }
        let outcome = self.judge(scanned, watch).await;
        let (engine, source) = (&mut self.session.engine, &mut self.session.pair.source);
        (engine.policy.patience, engine.holds_applier) = (patience, holds_applier);
        source.read_rows_in(None);
        self.resume().await?;
        outcome
    }

    /// Starts the applier if this run has paused it.
    pub(super) async fn resume(&mut self) -> Result<()> {
        let left = self.session.pause.end().await?;
        self.report.summary.warnings.extend(left);
        let pauses = &mut self.pauses;
        pauses.withheld = None;
        if let Some(time) = pauses.began.take().map(|began| began.elapsed()) {
            pauses.count += 1;
            (pauses.total, pauses.longest) = (pauses.total + time, pauses.longest.max(time));
        }
        Ok(())
    }

    async fn try_to_pause(&mut self, watch: &mut Watch) -> Result<Result<Snapshots, Hindrance>> {
        let passing = |why: &str| Ok(Err(Hindrance::Passing(why.to_owned())));
        if let Some(hindrance) = self.hindrance(watch).await? {
            return Ok(Err(hindrance));
        }
        let mut readers = Readers::connect(&self.session.pair).await?;
        let Readers { source, replica } = &mut readers;
        if self.wants_standstill
            && let Err(error) = Standstill::prepare(source).await
        {
            let advice = explain_denial(source, Action::SkipBinlog, error).await;
            return match advice.is::<Denial>() {
                true => Ok(Err(Hindrance::Lasting(advice.to_string()))),
                false => Err(advice),
            };
        }
        self.pauses.withheld = Some(self.report.withhold_output());
        let (session, began) = (&mut *self.session, Instant::now());
        if let Err(hindrance) = session.pause.begin().await? {
            return Ok(Err(hindrance));
        }
        self.pauses.began = Some(began);

        let stopped = Instant::now();
        let position = loop {
            match open_exact_snapshot(source).await {
                Ok(Some(position)) => break position,
                Ok(None) if stopped.elapsed() < QUIET_WITHIN => {}
                Ok(None) => {
                    return passing(
                        "the source always has a commit under way, and MySQL's snapshots then \
                         have no exact position; try at a quieter time",
                    );
                }
                Err(error) if error.is_denied() => {
                    let advice = explain_denial(source, Action::ListBinlogs, error).await;
                    return Ok(Err(Hindrance::Lasting(advice.to_string())));
                }
                Err(error) => return Err(error.into()),
            }
        };
        let (deadline, stop) = (
            Instant::now() + session.engine.policy.patience,
            &session.engine.stop,
        );
        if !session.pause.run_to(&position, deadline, stop).await? {
            return passing("it did not reach the source's position in time; raise --wait");
        }

        let there = Watch::open_at(&mut session.servers(), &mut self.evidence, &position).await?;
        replica.run(BEGIN).await?;
        let is_there = match there {
            Some(there) => there.is_current(&mut session.servers()).await?,
            None => false,
        };
        watch.advance(&mut session.servers()).await?;
        if watch.has_xa_commit() {
            Ok(Err(xa_in_use()))
        } else if !is_there {
            passing("the replica does not show that it stopped just where it was told to")
        } else {
            let opened = Instant::now();
            Ok(Ok(Snapshots {
                readers,
                position,
                opened,
            }))
        }
    }

    /// What makes a pause useless or unsafe, and can be seen without one.
    async fn hindrance(&mut self, watch: &Watch) -> Result<Option<Hindrance>> {
        let (replica, patience) = (
            &mut self.session.pair.replica,
            self.session.engine.policy.patience,
        );
        let progress = replica.progress().await?;
        let status = &progress.status;
        let lag = Duration::from_secs(status.seconds_behind.unwrap_or(0)).max(status.delay);
        let passes_over = status.filters.of_transactions().next().is_some()
            || !progress.applied.overtaking.is_empty();
        let of_service = Hindrance::of_service(replica.dialect());
        Ok(
            if let Some(hindrance) = of_service.or(Hindrance::shown_by(status)) {
                Some(hindrance)
            } else if watch.has_xa_commit() {
                Some(xa_in_use())
            } else if replica.dialect().records_applied_gtids()
                && status.uses_gtid
                && progress.has_workers
                && passes_over
            {
                let why = "MariaDB can lose its workers' transactions when it is stopped just after \
                       passing over one; set slave_parallel_threads=0 for the run";
                Some(Hindrance::Lasting(why.to_owned()))
            } else if !progress.is_tight {
                let why = "without GTIDs, its workers do not show where they stop; turn the workers off \
                       for the run, or replica_preserve_commit_order on in MySQL 8.0.33 or later";
                Some(Hindrance::Lasting(why.to_owned()))
            } else if lag > patience {
                // The source's snapshot would be held that long, and a long transaction be rolled back.
                let why = format!("it is {} s behind; raise --wait above that", lag.as_secs());
                Some(match status.delay > patience {
                    true => Hindrance::Lasting(why),
                    false => Hindrance::Passing(why),
                })
            } else {
                None
            },
        )
    }
}

fn xa_in_use() -> Hindrance {
    let why = "the source commits XA transactions, which a snapshot at their position may lack";
    Hindrance::Lasting(why.to_owned())
}
