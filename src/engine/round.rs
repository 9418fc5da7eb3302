//! One origin's suspects, and the stepping that settles them batch by batch.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;

use super::compare::{Comparison, LastRead};
use super::conclude::{self, Conclusion, Postponed};
use super::repair::Repairer;
use super::row_states::{Finding, QueuedRepair, RowStates};
use super::rows::Rows;
use super::{Engine, Search};
use crate::events::{Activity, Outcome, RepairEvent, Sink};
use crate::history::{SchemaLog, SkipCause, SkippedTable, Suspect};
use crate::model::{ApplyState, TransactionHeader};
use crate::premises::first_pending::unreadable_log;
use crate::reason::Reason;
use crate::server::{Fault, Replica, Servers};
use crate::suspects::{Cause, Origin, Provenance, Scanner, Side, Swept};
use crate::table::{Key, Table, TableName};

const BATCH_ROWS: usize = 1000;
/// Each batch costs several looks at the replica's position, which adds up over a long sweep.
const PREFILTER_BATCH_ROWS: usize = 5000;
const BATCH_BYTES: usize = 8 << 20;
/// Without a key, each batch costs a scan of the table on both servers.
const KEYLESS_BATCH_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RoundState {
    Done,
    /// Some suspects may become provable in a while.
    Waiting,
    /// What is left needs the applier, and that is not going to move.
    Stalled,
}

pub struct Round {
    origin: Arc<dyn Origin>,
    provenance: Provenance,
    rows: Rows,
    last_read: LastRead,
    /// Why nothing can be proven.
    damage: Option<Arc<Reason>>,
}

impl Round {
    pub(super) async fn open(
        engine: &mut Engine,
        servers: &mut Servers<'_>,
        origin: Arc<dyn Origin>,
        schema: SchemaLog,
    ) -> Result<Self> {
        let mut scanner = Scanner {
            servers,
            evidence: &mut engine.evidence,
            filter: &engine.policy.filter,
            most_suspects: engine.policy.most_suspects,
            schema,
        };
        let (scan, mut provenance) = origin.find(&mut scanner).await?;
        let mut rows = Rows::new(scan.history, RowStates::new(&provenance, &scan.progress));
        let is_audit = provenance.cause == Cause::Touched(Side::Applied) && scan.damage.is_none();
        for skipped in &mut provenance.skipped_tables {
            if is_audit && skipped.skip_cause == SkipCause::Sequence {
                let reason = match rows.compare_sequence(servers, &skipped.table).await {
                    Ok(None) | Err(Fault::Busy(_) | Fault::WaitForApplier(_)) => continue,
                    Ok(Some(reason)) => reason.into(),
                    Err(Fault::Refused(reason)) => reason,
                    Err(Fault::Fatal(error)) => unreadable_log(error)?,
                };
                (skipped.skip_cause, skipped.reason) = (SkipCause::Differs, reason);
            }
        }
        Ok(Self {
            rows,
            last_read: LastRead {
                status: scan.progress.status,
                row_bytes: HashMap::new(),
            },
            damage: scan.damage,
            origin,
            provenance,
        })
    }

    pub fn swept(&self) -> Option<&Swept> {
        self.provenance.swept.as_ref()
    }

    pub fn suspects(&self) -> usize {
        self.rows.history.window.len()
    }

    /// How many suspects have no outcome yet.
    pub fn waiting(&self) -> usize {
        self.rows.states.waits.len() + self.rows.states.fresh.len()
    }

    /// Whether nothing but the applier's progress can settle what is left.
    pub fn waits_only_on_applier(&self) -> bool {
        !self.rows.is_outdated && self.rows.states.waits.values().all(|wait| wait.on_applier)
    }

    /// Every suspect, with its outcome if it has one.
    pub fn outcomes(&self) -> impl Iterator<Item = (&TableName, &Key, Option<Outcome>)> {
        let rows = &self.rows;
        (rows.history.window.suspects()).map(|it| {
            (
                &rows.table(it.table).name,
                rows.key(it),
                rows.states.outcome(it),
            )
        })
    }

    /// The waiting suspects, each with its reason.
    pub fn pending_rows(&self) -> impl Iterator<Item = (&Table, &Key, &Reason)> {
        let rows = &self.rows;
        (rows.states.waits.iter())
            .map(|(&it, wait)| (&**rows.table(it.table), rows.key(it), &*wait.reason))
    }

    /// The repairs that wait in the writer's patch. They are the caller's to report.
    pub fn take_queued(&mut self) -> Vec<QueuedRepair> {
        std::mem::take(&mut self.rows.states.queued)
    }

    /// Examines every open suspect and repairs what can be proven, and does so again for as long
    /// as the search turns up more to go by.
    pub(super) async fn step(
        &mut self,
        engine: &mut Engine,
        servers: &mut Servers<'_>,
        mut search: Option<&mut Search>,
        events: &mut dyn Sink,
    ) -> Result<RoundState> {
        loop {
            search.iter_mut().for_each(|search| search.wanted.clear());
            self.examine_all(engine, servers, search.as_deref_mut(), events)
                .await?;
            let step = self.state(engine);
            let Some(search) = search.as_mut().filter(|_| !self.rows.is_outdated) else {
                return Ok(step);
            };
            if !search
                .go_on(&mut self.rows, servers, engine, events)
                .await?
            {
                return Ok(step);
            }
        }
    }

    async fn examine_all(
        &mut self,
        engine: &mut Engine,
        servers: &mut Servers<'_>,
        mut search: Option<&mut Search>,
        events: &mut dyn Sink,
    ) -> Result<()> {
        if self.rows.is_outdated || self.has_passed_ddl(servers.replica).await? {
            self.reopen(engine, servers, events).await?;
        }
        let states = &mut self.rows.states;
        let mut is_prefiltering =
            self.provenance.cause != Cause::Error && states.fresh.len() > BATCH_ROWS;
        states.fresh.extend(states.waits.keys());
        let stop = engine.stop.clone();
        let may_go_on = |rows: &Rows| !rows.is_outdated && !stop.is_cancelled();
        while !self.rows.states.fresh.is_empty() && may_go_on(&self.rows) {
            let mut queue = std::mem::take(&mut self.rows.states.fresh);
            queue.sort_unstable();
            queue.dedup();
            let (mut rest, total) = (&queue[..], queue.len());
            while !rest.is_empty() && may_go_on(&self.rows) {
                let done = total - rest.len();
                events.emit(RepairEvent::Activity(Activity::Checking { done, total }));
                let batch;
                (batch, rest) = rest.split_at(self.batch_length(rest, is_prefiltering));
                self.settle_batch(
                    engine,
                    servers,
                    search.as_deref_mut(),
                    events,
                    batch,
                    is_prefiltering,
                )
                .await?;
            }
            self.rows.states.fresh.extend(rest);
            is_prefiltering = false;
        }
        events.emit(RepairEvent::StepEnded);
        Ok(())
    }

    fn state(&self, engine: &Engine) -> RoundState {
        let status = &self.last_read.status;
        let applier_will_move = status.applier_running
            && (status.remaining_delay).is_none_or(|delay| delay < engine.policy.patience);
        if self.waiting() == 0 && !self.is_partial() {
            RoundState::Done
        } else if applier_will_move || !self.waits_only_on_applier() {
            RoundState::Waiting
        } else {
            RoundState::Stalled
        }
    }

    /// Whether DDL keeps some rows from being judged.
    fn is_partial(&self) -> bool {
        self.rows.is_outdated || self.awaited_ddl().next().is_some()
    }

    /// The DDL that may be what keeps some rows out of reach: they were logged after it, or the
    /// replica was applying it while their table's definition was loaded.
    fn awaited_ddl(&self) -> impl Iterator<Item = TransactionHeader> + Send + '_ {
        let awaits =
            |skipped_table: &&SkippedTable| match (skipped_table.skip_cause, self.provenance.cause)
            {
                (SkipCause::Ahead, Cause::Error) => true,
                (SkipCause::Unreadable, Cause::Error | Cause::Touched(Side::Applied)) => {
                    self.last_read.status.applier_running
                }
                _ => false,
            };
        let schema = &self.rows.history.effects.schema;
        let awaited = self.provenance.all_skipped_tables().filter(awaits);
        let upcoming = awaited.flat_map(|skipped_table| schema.upcoming(&skipped_table.table));
        upcoming.map(|entry| entry.at.trx)
    }

    async fn has_passed_ddl(&self, replica: &mut dyn Replica) -> Result<bool> {
        if self.awaited_ddl().next().is_none() {
            return Ok(false);
        }
        let applied = self.rows.progress(replica).await?.applied;
        let is_applied = |trx| self.rows.history.apply_state(&applied, &trx) == ApplyState::Applied;
        Ok(self.awaited_ddl().any(is_applied))
    }

    /// Scans again under the present definitions. What was settled stays settled.
    async fn reopen(
        &mut self,
        engine: &mut Engine,
        servers: &mut Servers<'_>,
        events: &mut dyn Sink,
    ) -> Result<()> {
        let schema = self.rows.history.effects.schema.clone();
        let mut next = Self::open(engine, servers, self.origin.clone(), schema).await?;
        let (old, new) = (&self.rows.history.window, &next.rows.history.window);
        for suspect in old.suspects() {
            let table = new.find_table(&old.table(suspect.table).definition.name);
            if let Some(same) = table.and_then(|table| new.find(table, old.key(suspect))) {
                next.rows
                    .states
                    .inherit(same, &mut self.rows.states, suspect);
            }
        }
        next.rows.states.queued = self.take_queued();
        // A row that was written may be no suspect any more.
        std::mem::replace(self, next).abandon(events);
        Ok(())
    }

    fn batch_length(&self, suspects: &[Suspect], is_prefiltering: bool) -> usize {
        let row_bytes = self.last_read.row_bytes.get(&suspects[0].table).copied();
        let (most, most_bytes) = match row_bytes {
            _ if self.rows.table(suspects[0].table).is_keyless() => {
                (usize::MAX, KEYLESS_BATCH_BYTES)
            }
            Some(_) if is_prefiltering => (PREFILTER_BATCH_ROWS, BATCH_BYTES),
            _ => (BATCH_ROWS, BATCH_BYTES),
        };
        let mut bytes = 0;
        let fits = |suspect: &&Suspect| {
            let had_room = bytes < most_bytes;
            bytes += (self.rows.history.window.weight(**suspect)).max(row_bytes.unwrap_or(0));
            had_room && suspect.table == suspects[0].table
        };
        suspects.iter().take(most).take_while(fits).count()
    }

    async fn settle_batch(
        &mut self,
        engine: &mut Engine,
        servers: &mut Servers<'_>,
        search: Option<&mut Search>,
        events: &mut dyn Sink,
        batch: &[Suspect],
        is_prefiltering: bool,
    ) -> Result<()> {
        let mut open = batch.to_vec();
        open.retain(|&suspect| self.rows.states.outcome(suspect).is_none());
        let Some(&Suspect { table, .. }) = open.first() else {
            return Ok(());
        };
        if let Some(damage) = self.damage.clone() {
            return self.rows.fail(events, open, Fault::Refused(damage));
        }
        let Self {
            rows,
            provenance,
            last_read,
            ..
        } = self;
        let settled = async {
            let mut comparison = Comparison {
                servers,
                events,
                evidence: &mut engine.evidence,
                rows,
                last_read,
                provenance,
                search,
                on_contradiction: engine.policy.on_contradiction,
                is_prefiltering,
            };
            let groups = comparison.broken_rows(open.clone()).await?;
            if groups.is_empty() {
                return Ok(());
            }
            let mut repairer = Repairer {
                engine,
                servers,
                events,
                rows,
                provenance,
            };
            repairer.repair(table, groups, &last_read.status).await
        };
        let Err(fault) = settled.await else {
            return Ok(());
        };
        let fault = match self.rows.unless_altered(servers, table, fault).await {
            Fault::Fatal(error) => {
                Fault::Refused(self.damage.insert(unreadable_log(error)?).clone())
            }
            fault => fault,
        };
        self.rows.fail(events, open, fault)
    }

    /// Defers in silence whatever waits for the applier, or in a sweep could not be read.
    pub(super) fn postpone(&mut self) -> Postponed {
        let mut postponed = Postponed::new();
        let window = &self.rows.history.window;
        self.rows.states.postpone(|suspect, reason| {
            let table = &window.table(suspect.table).definition.name;
            postponed.entry(table.clone()).or_insert(reason);
        });
        let is_unchecked = |it: &mut SkippedTable| {
            matches!(it.skip_cause, SkipCause::Ahead | SkipCause::Unreadable)
        };
        let unchecked = self.provenance.skipped_tables.extract_if(.., is_unchecked);
        postponed.extend(unchecked.map(|it| (it.table, it.reason)));
        postponed
    }

    pub(super) fn abandon(&mut self, events: &mut dyn Sink) {
        let mut written: Vec<Suspect> = self.rows.states.unverified.keys().copied().collect();
        written.sort_unstable();
        for suspect in written {
            self.rows.settle(
                events,
                suspect,
                Finding::because(Outcome::Deferred, &Reason::Unverified),
            );
        }
    }

    pub(super) fn conclude(self, events: &mut dyn Sink) -> Conclusion {
        let is_partial = self.is_partial();
        let mut conclusion =
            conclude::conclude(self.rows, self.provenance, &self.last_read.status, events);
        conclusion.is_partial |= is_partial;
        conclusion
    }
}
