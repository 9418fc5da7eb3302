//! Compares whole tables with the source, at the replica's position.
//!
//! The scan only clears rows: those that are equal on both servers, and that nothing in the
//! [`watch`]'s stretch of the binlog has written. Every other row becomes a suspect, and the engine
//! decides it.

mod changed;
mod checkpoint;
mod conclude;
mod copy;
mod definitions;
mod findings;
mod objects;
mod options;
mod pauses;
mod preview;
mod ranges;
mod readers;
mod scan;
mod settle;
mod shared;
mod standstill;
mod table;
mod tables;
mod throttle;
mod watch;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::{HumanCount, HumanDuration};
use jiff::Timestamp;
use protocol::Position;
use tokio::time::{Instant, sleep};
use tracing::warn;

use crate::connection::SqlError;
use crate::premises::first_pending::unreadable_log;
use crate::premises::{Evidence, unknown_filter};
use crate::record::{Checkpoint, StateDir};
use crate::report::Report;
use crate::server::{Replica, StreamError};
use crate::session::{Outage, Session, Waiting};
use crate::suspects::ScannedTable;
use crate::table::TableName;
use changed::ChangedKeys;
use findings::Findings;
use objects::Objects;
pub use options::Options;
use pauses::Pauses;
pub use preview::{Preview, PreviewedTable, preview};
use readers::Readers;
use settle::RANGES_PER_CHECKPOINT;
pub use shared::{Meeting, Seat};
pub use standstill::Standstill;
pub use table::left_rows_unread;
use table::{Entry, Stage};
pub use tables::{Listed, SERVERS_OWN_SCHEMAS, is_same_series, list as list_tables};
use throttle::Throttle;
pub use watch::Watch;

/// So much of the binlog is kept, as the scan and the engine read the same stretch in turn.
const RETAINED_BYTES: usize = 16 << 20;
const RECONNECT_WITHIN: Duration = Duration::from_secs(60);
/// The first ranges are tiny, and their rate would promise days for a run of seconds.
const WARM_UP: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Finished,
    /// The replica should catch up, and the run then go on from its checkpoint.
    BacklogGrown,
    CutShort,
}

pub struct Run {
    pub ending: Ending,
    /// Some write that the replica applied or had pending left no row images.
    pub saw_statements: bool,
}

/// What a caller can lend to a run, or ask of it.
pub struct Circumstances {
    /// For one of several replicas, whose scans share their reads of the source.
    pub seat: Option<Seat>,
    pub standstill: Option<Standstill>,
    /// Without one, pause the applier for the whole run if that can be done.
    pub wants_standstill: bool,
    /// Find out [`Run::saw_statements`], which takes a second reading of some of the binlog.
    pub minds_statements: bool,
    /// With pauses permitted, these tables get them at once.
    pub busy_tables: BTreeSet<TableName>,
    /// In bytes of row events.
    pub most_backlog: usize,
}

impl Default for Circumstances {
    fn default() -> Self {
        Self {
            seat: None,
            standstill: None,
            wants_standstill: false,
            minds_statements: false,
            busy_tables: BTreeSet::new(),
            most_backlog: usize::MAX,
        }
    }
}

struct Verifier<'a> {
    session: &'a mut Session,
    report: &'a mut Report,
    options: &'a Options,
    jobs: Vec<Readers>,
    throttle: Throttle,
    pauses: Pauses,
    standstill: Option<Standstill>,
    wants_standstill: bool,
    busy_tables: BTreeSet<TableName>,
    /// The run ends at a checkpoint once the replica has more bytes of row events pending.
    most_backlog: usize,
    minds_statements: bool,
    saw_statements: bool,
    ending: Ending,
    /// Until it has been through the tables once, or has lost a connection.
    seat: Option<Seat>,
    evidence: Evidence,
    tables: BTreeMap<TableName, Entry>,
    suspects: BTreeMap<TableName, ScannedTable>,
    suspect_bytes: usize,
    /// Of the last busy table that was read.
    changed: Option<ChangedKeys>,
    /// Read since the replica was last seen not to have gone back.
    unconfirmed: BTreeSet<TableName>,
    findings: Findings,
    objects: Objects,
    checkpoint: Option<Checkpoint<checkpoint::Saved>>,
    /// The last step has left no range half read.
    is_between_ranges: bool,
    /// With `--continue`, when the first of the runs began.
    started: Timestamp,
    /// The replica's first and latest position.
    positions: Option<[Position; 2]>,
    began: Instant,
    last_progress: Instant,
    saved_at: Instant,
    save_every: Duration,
    /// How long suspects took to settle last time.
    settling: Duration,
    rows_read: u64,
    estimated_rows: u64,
}

/// Puts its verdict into the report's summary, also if it fails on the way. Without a `state`
/// directory it neither reads nor leaves a checkpoint.
pub async fn run(
    session: &mut Session,
    options: &Options,
    state: Option<&StateDir>,
    report: &mut Report,
) -> Result<()> {
    run_in(Circumstances::default(), session, options, state, report)
        .await
        .map(drop)
}

/// For a replica whose rows no longer are what an earlier run has proven.
pub fn forget_checkpoint(session: &Session, options: &Options, state: &StateDir) -> Result<()> {
    checkpoint::of_run(state, session, options).remove()
}

pub async fn run_in(
    Circumstances {
        seat,
        standstill,
        wants_standstill,
        minds_statements,
        busy_tables,
        most_backlog,
    }: Circumstances,
    session: &mut Session,
    options: &Options,
    state: Option<&StateDir>,
    report: &mut Report,
) -> Result<Run> {
    let now = Instant::now();
    let mut verifier = Verifier {
        checkpoint: state.map(|directory| checkpoint::of_run(directory, session, options)),
        objects: Objects::default(),
        is_between_ranges: true,
        standstill,
        wants_standstill,
        minds_statements,
        busy_tables,
        most_backlog,
        saw_statements: false,
        ending: Ending::CutShort,
        started: Timestamp::now(),
        throttle: Throttle::new(&mut session.pair, options).await?,
        seat,
        session,
        report,
        options,
        jobs: Vec::new(),
        pauses: Pauses::default(),
        evidence: Evidence::default(),
        tables: BTreeMap::new(),
        suspects: BTreeMap::new(),
        suspect_bytes: 0,
        changed: None,
        unconfirmed: BTreeSet::new(),
        findings: Findings::default(),
        positions: None,
        began: now,
        last_progress: now,
        saved_at: now,
        save_every: options.chunk_time * RANGES_PER_CHECKPOINT,
        settling: Duration::ZERO,
        rows_read: 0,
        estimated_rows: 0,
    };
    verifier.warn_of_unseen_tables().await?;
    verifier.list_tables().await?;
    if options.is_continued && state.is_some() {
        verifier.restore()?;
    }
    verifier.publish_proofs();
    let outcome = verifier.run_across_outages().await.map_err(unreadable_log);
    verifier.standstill = None;
    if let Err(error) = verifier.resume().await {
        warn!("{error:#}");
    }
    let (why_open, outcome) = match outcome {
        Ok(()) => ("the run was stopped before it was done".to_owned(), Ok(())),
        Err(Ok(reason)) => (reason.to_string(), Ok(())),
        Err(Err(error)) => ("the run failed before it was done".to_owned(), Err(error)),
    };
    if let Some(checkpoint) = verifier
        .checkpoint
        .as_ref()
        .filter(|_| verifier.ending == Ending::Finished)
        && let Err(error) = checkpoint.remove()
    {
        warn!("{error:#}");
    }
    let run = Run {
        ending: verifier.ending,
        saw_statements: verifier.saw_statements,
    };
    verifier.conclude(&why_open);
    outcome.map(|()| run)
}

impl Verifier<'_> {
    /// A table that neither account may see would be in no list.
    async fn warn_of_unseen_tables(&mut self) -> Result<()> {
        let pair = &mut self.session.pair;
        for sql in [&mut pair.source.sql, &mut pair.replica.sql] {
            if !tables::grants(sql).await?.global(&["SELECT"], None) {
                let role = sql.endpoint().role;
                let unseen = format!(
                    "the account on the {role} cannot read every schema, so there may be tables that it does not see"
                );
                let summary = &mut self.report.summary;
                match self.session.engine.policy.filter.tables.is_empty() {
                    true => summary.warnings.push(format!(
                        "{unseen}; grant it SELECT on *.*, or give --tables"
                    )),
                    false => summary.remarks.push(unseen),
                }
            }
        }
        Ok(())
    }

    async fn run_across_outages(&mut self) -> Result<()> {
        let stop = self.session.engine.stop.clone();
        let mut outage: Option<(Outage, Instant)> = None;
        loop {
            let error = match self.run_connected().await {
                Err(error) if is_connection_lost(&error) && !stop.is_cancelled() => error,
                // A statement that was cancelled has taken its session with it.
                Err(error) if is_connection_lost(&error) => return Ok(()),
                outcome => return outcome,
            };
            let cause = format!("{error:#}");
            // One of them may be in a snapshot.
            self.jobs.clear();
            self.seat = None;
            self.end_standstill();
            self.pauses.start_afresh();
            // The replica may be within reach though the source is not.
            if let Err(error) = self.resume().await {
                warn!("{error:#}");
            }
            outage.take_if(|(_, began)| *began < self.last_progress);
            let (outage, began) = match &mut outage {
                Some(known) => {
                    known.0.note_failure(&cause);
                    known
                }
                none => {
                    let outage = Outage::begin(Waiting::Repairs, &self.report.monitor, &cause);
                    none.insert((outage, Instant::now()))
                }
            };
            let source = self.session.pair.source.facts.identity.clone();
            let filters = self.session.pair.replica.filters().clone();
            let (latest, reconnect) = (*began + RECONNECT_WITHIN, async || {
                self.session.reconnect().await
            });
            match outage.reconnect(Some(latest), &stop, reconnect).await {
                Some(()) => {}
                None if stop.is_cancelled() => return Ok(()),
                None => return Err(error),
            }
            let pair = &self.session.pair;
            ensure!(
                source.is_same_server(&pair.source.facts.identity)
                    && filters == *pair.replica.filters(),
                "the source is another server now, or the replica has other filters; run again"
            );
            self.evidence = Evidence::default();
            self.report.monitor.set_trouble(None);
        }
    }

    /// Goes through the open tables again and again, for as long as that gets any further.
    async fn run_connected(&mut self) -> Result<()> {
        let (stop, patience) = (
            self.session.engine.stop.clone(),
            self.session.engine.policy.patience,
        );
        self.resume().await?;
        self.session.binlog.retain(RETAINED_BYTES);
        for _ in 0..self.options.jobs.get() {
            self.jobs.push(Readers::connect(&self.session.pair).await?);
        }
        let Some(watch) = stop.run_until_cancelled(self.open_watch()).await else {
            return Ok(());
        };
        let (mut watch, mut pause, mut is_relisted) = (watch?, FIRST_PAUSE, false);
        self.begin_standstill(&mut watch).await?;
        let mut waiting_since = Instant::now();
        loop {
            let began = Instant::now();
            let open = self.tables.iter().filter(|(_, it)| it.stage.is_open());
            for name in Vec::from_iter(open.map(|(name, _)| name.clone())) {
                while self.tables[&name].stage.is_open() && !stop.is_cancelled() {
                    self.work_on(&name, &mut watch).await?;
                    if self.is_time_to_settle() {
                        self.settle(&mut watch).await?;
                        if self.note_settled() && self.has_long_backlog(&watch) {
                            self.ending = Ending::BacklogGrown;
                            return Ok(());
                        }
                    }
                    if !matches!(self.tables[&name].stage, Stage::Due) {
                        break;
                    }
                }
            }
            let waited = waiting_since.elapsed();
            (self.seat, self.pauses.snapshots) = (None, None);
            self.settle(&mut watch).await?;
            if stop.is_cancelled() {
                return Ok(());
            }
            // Tables may have been created or renamed meanwhile.
            let is_first_time = !std::mem::replace(&mut is_relisted, true);
            if is_first_time {
                self.list_tables().await?;
            }

            let may_go_on = |entry: &Entry| match &entry.stage {
                Stage::Due => true,
                Stage::Waiting(wait) => {
                    let is_worth_it = (self.last_progress >= began || waited < patience)
                        && (!wait.on_applier || watch.applier_will_move(patience));
                    // Only a table that has been waiting gets a pause, or is told why it cannot.
                    is_worth_it || (is_first_time && self.options.pause_applier)
                }
                Stage::Done | Stage::Unproven(_) | Stage::LeftOut(_) => false,
            };
            if !self.tables.values().any(may_go_on) {
                self.objects = objects::compare(self.session, Some(&mut watch)).await?;
                self.look_for_statements(&watch);
                self.ending = Ending::Finished;
                // Another pass may follow at once.
                stop.run_until_cancelled(self.throttle.rest(self.report))
                    .await;
                return Ok(());
            }
            if self.last_progress >= began {
                (waiting_since, pause) = (Instant::now(), FIRST_PAUSE);
            }
            self.report
                .progress(|| "waiting for the replica to get further".to_owned());
            stop.run_until_cancelled(sleep(pause)).await;
            pause = LONGEST_PAUSE.min(pause * 2);
            self.renew(&mut watch).await?;
        }
    }

    /// In a standstill the backlog's rows are no suspects, so its length costs little.
    fn has_long_backlog(&self, watch: &Watch) -> bool {
        self.standstill.is_none() && watch.row_bytes() > self.most_backlog
    }

    /// Adds those that are not known yet.
    async fn list_tables(&mut self) -> Result<()> {
        let (pair, filter) = (&mut self.session.pair, &self.session.engine.policy.filter);
        let unknown_filter = unknown_filter(pair.replica.filters());
        for (name, listed) in tables::list(pair, filter).await? {
            let (on_source, stage) = match (listed, &unknown_filter) {
                (_, Some(why)) => (name.clone(), Stage::Unproven(why.clone())),
                (Listed::Replicated(on_source), _) => (on_source, Stage::Due),
                (Listed::LeftOut(why), _) => (name.clone(), Stage::LeftOut(why.to_owned())),
                (Listed::Unproven(why), _) => (name.clone(), Stage::Unproven(why)),
            };
            self.tables
                .entry(name)
                .or_insert(Entry::new(on_source, stage));
        }
        if self.report.shows_progress() && self.estimated_rows == 0 {
            let estimates = tables::estimate_rows(&mut pair.replica.sql).await?;
            let open = self.tables.iter().filter(|(_, it)| it.stage.is_open());
            self.estimated_rows = open.filter_map(|(name, _)| estimates.get(name)).sum();
        }
        Ok(())
    }

    fn note_progress(&mut self, table: &TableName, rows: u64) {
        (self.rows_read, self.last_progress) = (self.rows_read + rows, Instant::now());
        let (read, total) = (self.rows_read, self.estimated_rows.max(self.rows_read));
        let rate = (read as f64 / self.began.elapsed().as_secs_f64()) as u64;
        self.report.progress(|| {
            let left = HumanDuration(Duration::from_secs((total - read) / rate.max(1)));
            let [read, total, rate] = [read, total, rate].map(HumanCount);
            match self.began.elapsed() < WARM_UP {
                true => format!("{read} of about {total} rows: {table}"),
                false => {
                    format!("{read} of about {total} rows, {rate} a second, {left} left: {table}")
                }
            }
        });
    }
}

fn is_connection_lost(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| match cause.downcast_ref() {
        Some(StreamError::Connection(error)) => error.is_connection_lost(),
        _ => cause
            .downcast_ref()
            .is_some_and(SqlError::is_connection_lost),
    })
}
