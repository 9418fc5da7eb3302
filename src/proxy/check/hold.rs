//! From the screen's findings to a verdict, by way of the engine where a row looks wrong.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use protocol::{Body, Outcome, Position};
use tokio::time::{Instant, sleep_until};

use super::screen::{Screen, ScreenResult};
use super::unapplied::{BatchId, Fingerprint, Footprint, MOST_KEYS, Unapplied};
use super::watch::CheckFailure;
use super::{Checker, transactions};
use crate::engine::{Driver, Patience, QueuedRepair, RoundState, Search};
use crate::events::{self, RepairEvent, Sink};
use crate::proxy::relay::{Completeness, Outlet, Piece, Transaction};
use crate::proxy::splice::encoder_for;
use crate::server::Replica;
use crate::suspects::Sweep;
use crate::table::{Key, Table, TableError};
use crate::write::{Lookahead, Patch, PatchBuffer, RowAtCarrier};

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
const LONG_RUN: usize = 16;
const LATE: &str = "the check did not finish within --max-hold";
const AWAITS_DDL: &str = "the replica has yet to apply a change of a table's definition";

/// Where repairs are written.
pub enum Method {
    Local,
    Stream(PatchBuffer),
}

/// What to do with the next transactions: one finding for each that goes on now.
#[derive(Default)]
pub struct Decision {
    pub findings: Vec<ScreenResult>,
    /// For the first of them.
    pub patch: Option<Carried>,
    pub unchecked: Option<Arc<str>>,
}

pub struct Carried {
    pub patch: Patch,
    pub repairs: Vec<QueuedRepair>,
}

/// What a round has made of the held transactions.
#[derive(Default)]
struct Settled {
    patch: Option<Carried>,
    deferred: HashSet<Fingerprint>,
}

/// A hold has run out. Holding again for the same cause would only add delay to delay, so less is
/// tried until the replica has applied what had been sent by then.
#[derive(Clone, Copy)]
pub struct Overdue {
    until: BatchId,
    /// Even a round that waits for nothing took too long.
    rules_out_rounds: bool,
}

impl Checker<'_> {
    /// `pieces` begins with a transaction. An empty verdict asks to be called again.
    pub(super) async fn judge(
        &mut self,
        pieces: &VecDeque<Piece>,
        deadline: Instant,
        outlet: &Outlet,
    ) -> Decision {
        self.overdue = self
            .overdue
            .filter(|overdue| self.unapplied.awaits(Some(overdue.until)));
        let screening = async |this: &mut Self| this.screen(pieces).await;
        let mut findings = match self.persist(deadline, screening).await {
            Ok(Ok(findings)) => findings,
            Ok(Err(reason)) => return self.unchecked(pieces, reason),
            Err(failure) => return self.unchecked(pieces, failure.reason()),
        };
        match findings.iter().position(ScreenResult::needs_hold) {
            Some(0) => {}
            clear => {
                findings.truncate(clear.unwrap_or(usize::MAX));
                return Decision {
                    findings,
                    ..Decision::default()
                };
            }
        }

        // What the screen could not see may explain it all, once the replica has applied that.
        let first = &findings[0];
        let is_unclear = first.awaits_ddl || first.may_be_cascade || self.unapplied.is_opaque();
        if is_unclear && !self.unapplied.is_empty() && self.may_wait() {
            let awaited = match first {
                ScreenResult {
                    may_be_cascade: true,
                    ..
                } => Some(self.unapplied.latest()),
                ScreenResult {
                    awaits_ddl: true, ..
                } => self.unapplied.last_unclear(),
                _ => self.unapplied.last_opaque(),
            };
            // Half of the time is kept for the engine.
            let patience = deadline.saturating_duration_since(Instant::now()) / 2;
            if self
                .await_applier(awaited, Instant::now() + patience, deadline, outlet)
                .await
            {
                return Decision::default();
            }
            self.fall_behind(false);
        }
        if first.awaits_ddl {
            return Decision {
                findings,
                patch: None,
                unchecked: Some(AWAITS_DDL.into()),
            };
        }

        findings.truncate(self.run_length(pieces, &findings));
        let held: Vec<&Transaction> = transactions(pieces).take(findings.len()).collect();
        let outcome = match self.overdue {
            Some(Overdue {
                rules_out_rounds: true,
                ..
            }) => Err(CheckFailure::Late),
            _ => {
                self.counters.holds.inc();
                let round = async |this: &mut Self| this.round(&held, deadline, outlet).await;
                let outcome = self.persist(deadline, round).await;
                self.report.account_for_writes();
                outcome
            }
        };
        match outcome {
            Ok(Settled { patch, deferred }) => {
                // A row that is in the way of another is touched by none of the transactions.
                let has_one =
                    |it: &ScreenResult| it.footprint.keys.iter().any(|key| deferred.contains(key));
                let is_placed = deferred.is_empty() || findings.iter().any(has_one);
                for finding in &mut findings {
                    finding.has_deferred_rows =
                        has_one(finding) || (!is_placed && finding.is_suspect);
                }
                Decision {
                    findings,
                    patch,
                    unchecked: None,
                }
            }
            Err(failure) => {
                if matches!(failure, CheckFailure::Late)
                    && self.overdue.is_none_or(|overdue| !overdue.rules_out_rounds)
                {
                    self.fall_behind(true);
                }
                Decision {
                    findings,
                    patch: None,
                    unchecked: Some(failure.reason()),
                }
            }
        }
    }

    /// The inner error says why nothing can be checked just now.
    async fn screen(
        &mut self,
        pieces: &VecDeque<Piece>,
    ) -> Result<Result<Vec<ScreenResult>, Arc<str>>> {
        // A long run is sure to meet unapplied rows.
        let is_stale = !self.knows_inheritance
            || pieces.len() > LONG_RUN
            || self.unapplied.is_full()
            || self.unapplied.awaits(self.unapplied.last_unclear());
        if is_stale {
            self.observe().await?;
        }
        let mut is_current = is_stale;
        if self.unapplied.is_full() {
            let reason = format!(
                "the replica is too far behind: it has yet to apply changes of {MOST_KEYS} rows"
            );
            return Ok(Err(reason.into()));
        }
        if self.session.engine.is_paused() {
            self.load_tables(pieces).await?;
            return Ok(Err(
                "repairs are paused until RESUME is run on the console".into()
            ));
        }
        // A row that seems to be taken care of may have been applied since, and have drifted. The
        // status is read only then, as it costs as much as the lookup.
        let mut screen = self.read(pieces).await?;
        if !is_current && screen.relies_on_unapplied {
            is_current = true;
            if self.has_advanced().await? {
                screen = self.read(pieces).await?;
            }
        }
        let mut outcome = self.look_up(&mut screen).await;
        if !is_current
            && outcome.is_ok()
            && screen.relies_on_unapplied
            && self.has_advanced().await?
        {
            screen = self.read(pieces).await?;
            outcome = self.look_up(&mut screen).await;
        }
        match outcome {
            Ok(()) => Ok(Ok(screen.findings)),
            Err(TableError::Refused(refusal)) => Ok(Err(refusal.to_string().into())),
            Err(TableError::Sql(error)) => Err(error.into()),
        }
    }

    /// Whether the replica has applied more than was known.
    async fn has_advanced(&mut self) -> Result<bool> {
        let before = self.unapplied.oldest();
        self.observe().await?;
        Ok(self.unapplied.oldest() != before)
    }

    async fn look_up(&mut self, screen: &mut Screen) -> Result<(), TableError> {
        let (replica, definitions) = (&mut self.session.pair.replica, self.tables.definitions());
        screen
            .look_up(replica, definitions, &self.unapplied, &self.notes)
            .await
    }

    async fn load_tables(&mut self, pieces: &VecDeque<Piece>) -> Result<()> {
        let servers = &mut self.session.servers();
        for event in transactions(pieces).flat_map(|transaction| &transaction.events) {
            match event.body() {
                Body::TableMap(map) => self.tables.load(servers, self.report, map).await?,
                // The screen reads no further, and later tables may not exist yet.
                _ if event.ends() == Some(&Outcome::Standalone) => break,
                _ => {}
            }
        }
        Ok(())
    }

    async fn read(&mut self, pieces: &VecDeque<Piece>) -> Result<Screen> {
        self.load_tables(pieces).await?;
        Ok(Screen::read(
            transactions(pieces),
            self.session.pair.replica.filters(),
            &self.tables,
            &self.unapplied,
        ))
    }

    /// Gives up on the transactions, but notes their keys where that takes no server.
    fn unchecked(&mut self, pieces: &VecDeque<Piece>, reason: Arc<str>) -> Decision {
        let filters = self.session.pair.replica.filters();
        let mut findings =
            Screen::read(transactions(pieces), filters, &self.tables, &self.unapplied).findings;
        if self.unapplied.is_full() {
            for ScreenResult { footprint, .. } in &mut findings {
                *footprint = Footprint {
                    keys: Vec::new(),
                    is_opaque: true,
                    ..std::mem::take(footprint)
                };
            }
        }
        Decision {
            findings,
            patch: None,
            unchecked: Some(reason),
        }
    }

    fn may_wait(&self) -> bool {
        self.overdue.is_none() && self.session.pair.replica.channel().status.applier_running
    }

    fn fall_behind(&mut self, rules_out_rounds: bool) {
        let until = match rules_out_rounds {
            true => self.unapplied.upcoming(),
            false => self.unapplied.latest(),
        };
        self.overdue = Some(Overdue {
            until,
            rules_out_rounds,
        });
    }

    /// Returns false if the replica did not get there.
    async fn await_applier(
        &mut self,
        batch_id: Option<BatchId>,
        until: Instant,
        deadline: Instant,
        outlet: &Outlet,
    ) -> bool {
        let mut pause = FIRST_PAUSE;
        while self.unapplied.awaits(batch_id) {
            let due = Instant::now() + pause;
            pause = LONGEST_PAUSE.min(pause * 2);
            if Instant::now() >= until || !self.may_wait() || !self.pause(due, outlet).await {
                return false;
            }
            if self
                .persist(deadline, async |this| this.observe().await)
                .await
                .is_err()
            {
                return false;
            }
        }
        batch_id.is_some()
    }

    /// Returns false if there is no point in going on.
    async fn pause(&self, due: Instant, outlet: &Outlet) -> bool {
        self.report.monitor.tick();

        tokio::select! {
            () = sleep_until(due) => true,
            () = outlet.closed() => false,
            () = self.session.engine.stop.cancelled() => false,
        }
    }

    /// How many transactions one round covers: up to the last suspect one that can be judged
    /// before any of them is applied.
    fn run_length(&self, pieces: &VecDeque<Piece>, findings: &[ScreenResult]) -> usize {
        let mut run = transactions(pieces).zip(findings).peekable();
        let Some(&(first, _)) = run.peek() else {
            return 0;
        };
        // A patch in one domain does not come before a transaction of another.
        let shares_patch = |other: &Transaction| match self.terms.method {
            Method::Local => true,
            Method::Stream(_) => other.domain() == first.domain() && encoder_for(first).is_ok(),
        };
        let mut length = 1;
        for (index, (transaction, finding)) in run.enumerate() {
            let stands_apart = finding.awaits_ddl
                || finding.may_be_cascade
                || transaction.extent != Completeness::Whole
                || !shares_patch(transaction);
            if index > 0 && stands_apart {
                break;
            }
            if finding.is_suspect {
                length = index + 1;
            }
            if finding.footprint.is_opaque {
                break;
            }
        }
        length
    }

    /// Has the engine settle every row of the held transactions.
    async fn round(
        &mut self,
        held: &[&Transaction],
        deadline: Instant,
        outlet: &Outlet,
    ) -> Result<Settled> {
        let (Some(first), Some(last)) = (held.first(), held.last()) else {
            return Ok(Settled::default());
        };
        let until = Position::new(last.start.file.clone(), last.start.offset + 1);
        let origin = Arc::new(Sweep::backlog(Some(first.start.clone()), Some(until)));
        // The scan goes by the replica's filters.
        self.observe().await?;
        let session = &mut *self.session;
        session.reload_patch_log()?;
        if let Method::Stream(patch_buffer) = &self.terms.method {
            patch_buffer.begin(encoder_for(first));
        }
        // What is left of the hold is for telling the operator why rows had to be deferred.
        let patience = deadline.saturating_duration_since(Instant::now()) * 3 / 4;
        let patience = Instant::now() + patience.min(session.engine.policy.patience);
        let (engine, mut servers) = session.parts();
        let mut driver = Driver::open(
            engine,
            &mut servers,
            origin,
            Patience::Until(patience),
            self.report,
        )
        .await?;
        loop {
            self.observe().await?;
            let is_drained = self.unapplied.is_empty();
            let step = self.step(&mut driver).await?;
            if step == RoundState::Done {
                break;
            }
            if step == RoundState::Stalled || (is_drained && driver.round.waits_only_on_applier()) {
                if driver.search.is_some() {
                    break;
                }
                // Waiting proves nothing more, and the applier may be about to stop on these rows.
                let left = patience.saturating_duration_since(Instant::now());
                driver.search = Some(Search::ahead_of_applier(left / 4));
                continue;
            }
            let Some(due) = driver.next_step().filter(|_| self.overdue.is_none()) else {
                self.overdue = self.overdue.or(Some(Overdue {
                    until: self.unapplied.latest(),
                    rules_out_rounds: false,
                }));
                break;
            };
            if !self.pause(due, outlet).await {
                break;
            }
        }
        let rows_with = |wanted: fn(Option<events::Outcome>) -> bool| {
            let rows = driver
                .round
                .outcomes()
                .filter(move |(.., outcome)| wanted(*outcome));
            rows.map(|(table, key, _)| Fingerprint::of(table, key))
        };
        self.notes.refused(rows_with(|outcome| {
            matches!(
                outcome,
                Some(events::Outcome::Refused | events::Outcome::WouldRepair)
            )
        }));
        let deferred = rows_with(|outcome| outcome.is_none()).collect();
        let mut repairs = driver.round.take_queued();
        driver.conclude(self.report);

        let Method::Stream(patch_buffer) = &self.terms.method else {
            return Ok(Settled {
                patch: None,
                deferred,
            });
        };
        let patch = patch_buffer.finish();
        let saved = self.session.engine.writer.saved_rows();
        if let Some(path) = saved.path() {
            self.report.emit(RepairEvent::Saved(saved.run(), path));
        }
        // The others are in an earlier patch, and are reported with that.
        let mut unreported = patch.keys.clone();
        repairs
            .retain(|repair| unreported.remove(&(repair.table.name.clone(), repair.key.clone())));
        let patch = (!patch.keys.is_empty()).then_some(Carried { patch, repairs });
        Ok(Settled { patch, deferred })
    }

    async fn step(&mut self, driver: &mut Driver) -> Result<RoundState> {
        let patch_buffer = match &self.terms.method {
            Method::Stream(patch_buffer) => Some(patch_buffer),
            Method::Local => None,
        };
        patch_buffer
            .inspect(|patch_buffer| patch_buffer.set_lookahead(Some(self.unapplied.clone())));
        let (engine, mut servers) = self.session.parts();
        let step = driver.step(engine, &mut servers, self.report).await;
        patch_buffer.inspect(|patch_buffer| patch_buffer.set_lookahead(None));
        step
    }
}

impl Lookahead for Unapplied {
    fn row_at_carrier(&self, table: &Table, key: &Key) -> RowAtCarrier {
        let key = Fingerprint::of(&table.name, key);
        let may_cascade = table.is_changed_by_cascades() && !self.is_empty();
        if self.repairs(key) {
            RowAtCarrier::Repaired
        } else if self.touches(key) || self.is_opaque() || may_cascade {
            RowAtCarrier::MayChange
        } else {
            RowAtCarrier::Unchanged
        }
    }
}

impl CheckFailure {
    fn reason(self) -> Arc<str> {
        match self {
            Self::Late => LATE.into(),
            Self::Failed(why) => why,
        }
    }
}
