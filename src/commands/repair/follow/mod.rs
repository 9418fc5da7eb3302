//! `--follow`: the same rounds as a single run, without end.
//!
//! This file outlives every connection. Whatever goes wrong after the start, it opens a new
//! session and has the [`Follower`] take up its work again.

mod applier;
mod audit;
mod audit_position;
mod error_queue;
mod follower;
mod health_check;
mod queue;
mod retention;

use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::RepairArgs;
use crate::engine::Limit;
use crate::fake_replica::{StreamCounters, StreamError};
use crate::monitor::Monitor;
use crate::mysql::Pair;
use crate::record::ChannelId;
use crate::report::{Exit, Report, printable};
use crate::server::Server;
use crate::session::{Outage, Session, Waiting};
use crate::settings::{ConnectionArgs, ask_no_more};
use follower::Follower;

/// How much of the binlog stays in memory, so that a new error needs no new dump.
const RECENT_BYTES: usize = 16 << 20;
/// How long the work in hand may take after a signal. Cutting it off is as safe as a crash.
const GRACE: Duration = Duration::from_secs(20);
/// How long a server may keep the summary waiting.
const FAREWELL: Duration = Duration::from_secs(2);
/// Between looks at a source that a dump would make purge its binlog.
const PURGE_PAUSE: Duration = Duration::from_secs(3);
const TICK: Duration = Duration::from_millis(500);

pub async fn run(args: &RepairArgs, monitor: Monitor, stop: CancellationToken) -> Result<Exit> {
    let mut supervisor = Supervisor {
        args,
        connection: args.connection.clone(),
        counters: StreamCounters {
            bytes: monitor.counter("binlog_bytes", "Bytes of binlog decoded"),
            reconnects: monitor.counter("reconnects", "Reconnections to either server"),
        },
        monitor: monitor.clone(),
        stop,
    };

    let report = || Report::new(args.records.format, monitor.clone()).without_repeats();

    let start = supervisor.start(report);
    let Some(started) = supervisor.stop.run_until_cancelled(start).await else {
        return Ok(report().finish()?);
    };
    let (session, mut follower) = started?;
    // The replica may get more channels.
    supervisor.connection.channel = Some(session.pair.channel().to_owned());
    ask_no_more();
    let ending = supervisor.supervise(session, &mut follower).await;

    let (report, outcome) = follower.finish();
    match ending {
        Ok(Some(mut session)) => {
            drop_silent_connections(&mut session.pair).await;
            session.finish(report, outcome).await?;
        }
        ending => {
            let printed = report.finish();
            ending.and(outcome)?;
            printed?;
        }
    }
    // What was refused along the way has been reported, and is no failure of a requested stop.
    Ok(match args.policy.limits().reached() {
        Some(Limit::Rows { .. }) => Exit::Unsettled,
        _ => Exit::Clean,
    })
}

fn scope_of(session: &Session) -> ChannelId {
    let pair = &session.pair;
    ChannelId::new(pair.replica_identity(), pair.channel())
}

/// Has the cursor read on from the binlog's end, unless it is reading already.
async fn open_stream(session: &mut Session) -> Result<()> {
    if !session.binlog.is_open() {
        let end = session.servers().binlog_end().await?;
        session.binlog.seek(&end).await?;
    }
    Ok(())
}

/// A statement that is cut off takes its connection along, so the summary's questions fail at once.
async fn drop_silent_connections(pair: &mut Pair) {
    let _ = tokio::join!(
        timeout(FAREWELL, pair.replica.sql.run("DO 0")),
        timeout(FAREWELL, pair.source.sql.run("DO 0")),
    );
}

struct Supervisor<'a> {
    args: &'a RepairArgs,
    connection: ConnectionArgs,
    counters: StreamCounters,
    monitor: Monitor,
    stop: CancellationToken,
}

impl<'a> Supervisor<'a> {
    /// What fails at the start is more likely a wrong option than an outage. A replica that is not
    /// connected is neither.
    async fn start(&self, report: impl Fn() -> Report) -> Result<(Session, Follower<'a>)> {
        let mut has_warned = false;
        loop {
            let attempt = async {
                let mut session = self.open().await?;
                let follower = Follower::new(&mut session, self.args, report()).await?;
                anyhow::Ok((session, follower))
            };
            let error = match attempt.await {
                Err(error) if matches!(error.downcast_ref(), Some(StreamError::WouldPurge(_))) => {
                    error
                }
                outcome => {
                    self.monitor.set_trouble(None);
                    return outcome;
                }
            };
            let trouble = printable(&format!("{error:#}"));
            if !std::mem::replace(&mut has_warned, true) {
                warn!("{trouble}; --follow waits until that is over");
            }
            self.monitor.set_trouble(Some(trouble));
            self.monitor.tick();
            ask_no_more();
            sleep(PURGE_PAUSE).await;
        }
    }

    async fn open(&self) -> Result<Session> {
        let RepairArgs {
            policy, records, ..
        } = self.args;
        let mut session = Session::open(
            &self.connection,
            policy,
            records,
            self.stop.clone(),
            &self.monitor,
        )
        .await?;
        session.engine.policy.needs_replication = true;
        session.stream.counters = self.counters.clone();
        session.binlog = session.pair.binlog_cursor(session.stream.clone()).await?;
        session.binlog.retain(RECENT_BYTES);
        // A round would take a stream that cannot be opened for a binlog that cannot be read.
        open_stream(&mut session).await?;
        Ok(session)
    }

    /// Returns when there is to be no more work, with the session if one is open.
    async fn supervise(
        &self,
        mut session: Session,
        follower: &mut Follower<'_>,
    ) -> Result<Option<Session>> {
        let Self {
            stop,
            monitor,
            counters,
            ..
        } = self;
        let scope = scope_of(&session);
        let mut source = None;
        // It lasts until work has succeeded again, so that the delays go on growing.
        let mut outage = None;
        loop {
            let pair = &session.pair;
            let identity = pair.source.facts.identity.clone();
            if source.replace(identity.clone()) != Some(identity) {
                info!("following {}", pair.source.endpoint());
            }
            let outcome = tokio::select! {
                outcome = self.work(&mut session, follower, &mut outage) => outcome,
                () = async { stop.cancelled().await; sleep(GRACE).await } => return Ok(Some(session)),
                () = tick_while_reading(monitor, counters) => return Ok(Some(session)),
            };
            let Err(error) = outcome else {
                return Ok(Some(session));
            };
            // This gives up the lock, which the next session needs.
            follower.part_with(session).await;
            let cause = format!("{error:#}");
            let outage = match &mut outage {
                Some(outage) => {
                    outage.note_failure(&cause);
                    outage
                }
                none => none.insert(Outage::begin(Waiting::Repairs, monitor, &cause)),
            };
            session = tokio::select! {
                Some(session) = outage.reconnect(None, stop, async || self.open().await) => session,
                () = follower.bide() => return Ok(None),
                () = stop.cancelled() => return Ok(None),
            };
            if !scope.includes(&scope_of(&session)) {
                // The checkpoint, the error log and the errors in hand are all the former's.
                return Err(anyhow!(
                    "another server now answers in place of {}; start the program again to follow it",
                    session.pair.replica.endpoint()
                ));
            }
            counters.reconnects.inc();
        }
    }

    async fn work(
        &self,
        session: &mut Session,
        follower: &mut Follower<'_>,
        outage: &mut Option<Outage>,
    ) -> Result<()> {
        follower.take_up(session).await?;
        while !self.stop.is_cancelled() && !follower.has_ended() {
            follower.turn(session).await?;
            if let Some(outage) = outage.take() {
                info!("working again");
                outage.end();
            }
            follower.rest(session).await?;
        }
        follower.wind_up(session)
    }
}

/// One round can read for hours, and that is progress too. Never returns.
async fn tick_while_reading(monitor: &Monitor, counters: &StreamCounters) {
    let mut read = counters.bytes.get();
    loop {
        sleep(2 * TICK).await;
        if std::mem::replace(&mut read, counters.bytes.get()) != read {
            monitor.tick();
        }
    }
}
