//! One piece of work, from its survey to the outcome of each of its suspects.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::Result;
use protocol::Position;

use super::ledger::{Finding, Gate, Ledger, QueuedRepair, UNVERIFIED};
use super::survey::{self, Reach, Survey, Terms};
use super::{Engine, Work, gaps};
use crate::history::{Hindrance, History, Obstacle, SchemaLog, Suspect, TableId};
use crate::monitor::RowNote;
use crate::record::Handled;
use crate::report::{Outcome, Report, Subject};
use crate::server::{Place, Progress, ReplicaStatus, Stamp, Standing};
use crate::suspects::error_log::{ErrorId, ErrorRecord};
use crate::suspects::fixers::{self, FIXERS, Fixer};
use crate::suspects::locate::{Extent, Incident, Locator};
use crate::suspects::sweep::{Passed, Side, Sweep};
use crate::table::{Key, Table, TableName};
use crate::write::Fault;

const BATCH_ROWS: usize = 1000;
const BATCH_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Done,
    /// Some suspects may become provable in a while.
    Waiting,
    /// What is left needs the applier, and that is not going to move.
    Stalled,
}

/// What a round leaves for its mode to record.
#[derive(Default)]
pub struct Conclusion {
    /// Errors whose rows are all settled.
    pub handled: Vec<(ErrorRecord, Handled)>,
    /// Errors that are worth another round later.
    pub deferred: Vec<ErrorRecord>,
    pub refused: Vec<ErrorId>,
    pub postponed: Postponed,
    /// For a sweep: the stretch that it covered, and whether it ended for want of room.
    pub swept: Option<Swept>,
    /// For a sweep: DDL or an interruption kept some rows from being judged.
    pub is_partial: bool,
}

/// The tables of a backlog with rows that were left to the applier, each with one reason.
pub type Postponed = BTreeMap<TableName, Arc<str>>;

#[derive(Clone, Debug)]
pub struct Swept {
    pub from: Position,
    pub until: Position,
    pub transactions: u64,
    pub has_more: bool,
    /// The last transaction before `until`, if the sweep passed any.
    pub last: Option<Passed>,
    /// Where to go on, if the binlog could not be read.
    pub resumption: Option<Position>,
}

/// Where the suspects came from, with what the survey found out about that.
pub(super) enum Origin {
    Errors {
        errors: Arc<[ErrorRecord]>,
        incidents: Vec<Incident>,
        /// The errors that no transaction was found for, and why.
        lost: Vec<(u32, Arc<str>)>,
        /// The fixers of each failed transaction.
        fixers: HashMap<Place, Vec<&'static dyn Fixer>>,
    },
    Sweep {
        side: Side,
        obstacles: Vec<Obstacle>,
        swept: Swept,
        /// Why a stretch of the binlog went unchecked.
        gap: Option<Arc<str>>,
    },
}

pub struct Round {
    work: Work,
    pub(super) origin: Origin,
    pub(super) history: History,
    pub(super) ledger: Ledger,
    pub(super) source_tables: HashMap<TableId, Arc<Table>>,
    /// The replica's status when it was last read.
    pub(super) status: ReplicaStatus,
    /// A definition that was loaded no longer holds, so the round must start again.
    pub(super) is_outdated: bool,
    /// Why nothing can be proven.
    damage: Option<Arc<str>>,
}

impl Round {
    pub async fn open(engine: &mut Engine, work: Work, report: &mut Report) -> Result<Self> {
        report.progress(|| "reading the source's binlog".to_owned());
        Self::survey(engine, work, SchemaLog::default()).await
    }

    async fn survey(engine: &mut Engine, work: Work, schema: SchemaLog) -> Result<Self> {
        let (link, filter) = (&mut engine.link, &engine.policy.filter);
        let (side, from, since, reach, until) = match work.clone() {
            Work::Errors(errors) => {
                let extent = Extent::WholeTransaction;
                let mut survey = survey::errors(link, &errors, extent, filter, schema).await?;
                let deduced = gaps::deduce(&errors, &survey);
                if link.replica_gauge.learn(&survey.history.base, deduced) {
                    let schema = survey.history.effects.schema;
                    survey = survey::errors(link, &errors, extent, filter, schema).await?;
                }
                return Ok(Self::of_errors(work, errors, survey));
            }
            Work::Backlog { from, until } => (Side::Pending, from, None, Reach::Replica, until),
            Work::Audit { from, since, until } => {
                let reach = from.clone().map_or(Reach::Oldest, Reach::Back);
                (Side::Applied, from, since, reach, until)
            }
        };
        let sweep = || Sweep::new(side, from.as_ref().map(Place::from), since);
        let terms = Terms {
            filter,
            schema,
            reach,
            until,
        };
        let survey = survey::sweep(link, terms, &sweep).await?;
        Ok(Self::of_sweep(work, side, from, survey))
    }

    fn of_errors(work: Work, errors: Arc<[ErrorRecord]>, mut survey: Survey<Locator>) -> Self {
        let found = (0..).zip(errors.iter()).zip(&survey.selector.found);
        let lost = found
            .filter(|(_, found)| !**found)
            .map(|((index, error), _)| (index, why_lost(error, &survey)))
            .collect();
        let incidents = survey.selector.incidents;
        let status = &survey.progress.status;
        // An applier that has stopped on an error has rolled its transaction back.
        let has_failed = !status.applier_running && status.applier_error.is_some();

        let mut ledger = Ledger::default();
        ledger.announces_healthy = true;
        let mut fixers = HashMap::<Place, Vec<&dyn Fixer>>::new();
        for (
            number,
            Incident {
                haul,
                errors: indexes,
            },
        ) in (0..).zip(&incidents)
        {
            let mut codes: Vec<u16> = indexes
                .iter()
                .map(|&index| errors[index as usize].code)
                .collect();
            codes.sort_unstable();
            codes.dedup();
            fixers.insert(
                haul.stamp.mark.start,
                codes.into_iter().filter_map(fixers::for_code).collect(),
            );

            let is_applied = survey.history.base.standing(&haul.stamp) == Standing::Applied;
            let is_stopping = |&index: &u32| errors[index as usize].is_from_status();
            if has_failed && indexes.iter().any(is_stopping) {
                survey.history.failed.push(haul.stamp.mark.start);
            }
            let gate = match haul.prepared {
                _ if has_failed && !is_applied => None,
                Some(_) => Some(Arc::new(Gate::Resolved(haul.stamp))),
                None => (!is_applied).then(|| Arc::new(Gate::Applied(haul.stamp))),
            };
            for &suspect in &haul.suspects {
                ledger.blame(suspect, Some(number));
                ledger
                    .gates
                    .extend(gate.clone().map(|gate| (suspect, gate)));
            }
        }
        let origin = Origin::Errors {
            errors,
            incidents,
            lost,
            fixers,
        };
        Self::new(
            work,
            origin,
            survey.history,
            ledger,
            survey.progress,
            survey.damage,
        )
    }

    fn of_sweep(work: Work, side: Side, from: Option<Position>, survey: Survey<Sweep>) -> Self {
        let purged = from
            .as_ref()
            .filter(|from| **from < survey.start && side == Side::Applied);
        let gap = purged.map(|from| {
            format!(
                "the source no longer has its binlog from {from} to {}, which went unchecked",
                survey.start
            )
            .into()
        });
        let from = from.into_iter().fold(survey.start, Position::max);
        let origin = Origin::Sweep {
            side,
            obstacles: survey.selector.obstacles.into_iter().collect(),
            swept: Swept {
                until: survey.selected_until.max(from.clone()),
                from,
                transactions: survey.selector.transactions,
                has_more: survey.selector.is_cut_short,
                last: survey
                    .selector
                    .last
                    .as_ref()
                    .and_then(Passed::of)
                    .filter(|_| survey.damage.is_none()),
                resumption: survey.resumption,
            },
            gap: survey.damage.clone().or(gap),
        };
        Self::new(
            work,
            origin,
            survey.history,
            Ledger::default(),
            survey.progress,
            survey.damage,
        )
    }

    fn new(
        work: Work,
        origin: Origin,
        history: History,
        mut ledger: Ledger,
        progress: Progress,
        damage: Option<Arc<str>>,
    ) -> Self {
        ledger.fresh = history.window.suspects().collect();
        Self {
            work,
            origin,
            is_outdated: history.effects.has_misread(),
            history,
            ledger,
            source_tables: HashMap::new(),
            status: progress.status,
            damage,
        }
    }

    pub fn swept(&self) -> Option<&Swept> {
        match &self.origin {
            Origin::Sweep { swept, .. } => Some(swept),
            Origin::Errors { .. } => None,
        }
    }

    pub fn suspects(&self) -> usize {
        self.history.window.len()
    }

    /// How many suspects have no outcome yet.
    pub fn waiting(&self) -> usize {
        self.ledger.waits.len() + self.ledger.fresh.len()
    }

    /// Whether nothing but the applier's progress can settle what is left.
    pub fn waits_only_on_applier(&self) -> bool {
        !self.is_outdated && self.ledger.waits.values().all(|wait| wait.on_applier)
    }

    /// The rows that were refused, or that a dry run would have repaired.
    pub fn rows_left_broken(&self) -> impl Iterator<Item = (&TableName, &Key)> {
        let window = &self.history.window;
        let is_left = |&suspect: &Suspect| {
            matches!(
                self.ledger.outcome(suspect),
                Some(Outcome::Refused | Outcome::WouldRepair)
            )
        };
        let named = |suspect: Suspect| {
            (
                &window.table(suspect.table).definition.name,
                window.key(suspect),
            )
        };
        window.suspects().filter(is_left).map(named)
    }

    /// The repairs that wait in the writer's patch. They are the caller's to report.
    pub fn take_queued(&mut self) -> Vec<QueuedRepair> {
        std::mem::take(&mut self.ledger.queued)
    }

    /// The waiting suspects, as the console lists them.
    pub fn pending_rows(&self) -> impl Iterator<Item = RowNote> + '_ {
        self.ledger.waits.iter().map(|(&suspect, wait)| {
            let table = &self.history.window.table(suspect.table).definition;
            let key = table.key_text(self.history.window.key(suspect));
            RowNote::new(&table.name, &key, Outcome::Deferred.name(), &wait.reason)
        })
    }

    /// Examines every open suspect once, and repairs what can be proven.
    pub async fn step(&mut self, engine: &mut Engine, report: &mut Report) -> Result<Step> {
        if self.is_outdated || self.has_passed_ddl(engine).await? {
            self.reopen(engine).await?;
        }
        self.ledger.fresh.extend(self.ledger.waits.keys());
        while !self.ledger.fresh.is_empty() && !self.is_outdated && !engine.stop.is_cancelled() {
            let mut queue = std::mem::take(&mut self.ledger.fresh);
            queue.sort_unstable();
            queue.dedup();
            let mut rest = &queue[..];
            while !rest.is_empty() && !self.is_outdated && !engine.stop.is_cancelled() {
                report.progress(|| {
                    format!(
                        "checking rows: {} of {}",
                        queue.len() - rest.len(),
                        queue.len()
                    )
                });
                let batch;
                (batch, rest) = rest.split_at(self.batch_length(rest));
                self.settle_batch(engine, report, batch).await?;
            }
            self.ledger.fresh.extend(rest);
        }
        report.flush();

        let is_ahead = self.awaited_ddl().next().is_some();
        let applier_will_move = self.status.applier_running
            && self
                .status
                .remaining_delay
                .is_none_or(|delay| delay < engine.policy.patience);
        Ok(if self.waiting() == 0 && !is_ahead && !self.is_outdated {
            Step::Done
        } else if applier_will_move
            || self.is_outdated
            || self.ledger.waits.values().any(|wait| !wait.on_applier)
        {
            Step::Waiting
        } else {
            Step::Stalled
        })
    }

    /// The DDL that may be what keeps some rows out of reach: they were logged after it, or the
    /// replica was applying it while their table's definition was loaded.
    fn awaited_ddl(&self) -> impl Iterator<Item = Stamp> + Send + '_ {
        let awaits = |obstacle: &&Obstacle| match (obstacle.hindrance, &self.origin) {
            (Hindrance::Ahead, Origin::Errors { .. }) => true,
            (
                Hindrance::Unreadable,
                Origin::Errors { .. }
                | Origin::Sweep {
                    side: Side::Applied,
                    ..
                },
            ) => self.status.applier_running,
            _ => false,
        };
        let schema = &self.history.effects.schema;
        let upcoming = self
            .obstacles()
            .filter(awaits)
            .flat_map(|obstacle| schema.upcoming(&obstacle.table));
        upcoming.map(|entry| entry.at.stamp)
    }

    async fn has_passed_ddl(&mut self, engine: &mut Engine) -> Result<bool> {
        if self.awaited_ddl().next().is_none() {
            return Ok(false);
        }
        let applied = engine.link.progress().await?.applied;
        Ok(self
            .awaited_ddl()
            .any(|stamp| applied.standing(&stamp) == Standing::Applied))
    }

    /// Surveys again under the present definitions. What was settled stays settled.
    async fn reopen(&mut self, engine: &mut Engine) -> Result<()> {
        let schema = self.history.effects.schema.clone();
        let mut next = Self::survey(engine, self.work.clone(), schema).await?;
        let (old, new) = (&self.history.window, &next.history.window);
        for suspect in old.suspects() {
            let table = new.find_table(&old.table(suspect.table).definition.name);
            if let Some(same) = table.and_then(|table| new.find(table, old.key(suspect))) {
                next.ledger.inherit(same, &mut self.ledger, suspect);
            }
        }
        next.ledger.queued = std::mem::take(&mut self.ledger.queued);
        *self = next;
        Ok(())
    }

    fn batch_length(&self, suspects: &[Suspect]) -> usize {
        let mut bytes = 0;
        let fits = |suspect: &&Suspect| {
            let had_room = bytes < BATCH_BYTES;
            bytes += self.history.window.weight(**suspect);
            had_room && suspect.table == suspects[0].table
        };
        suspects.iter().take(BATCH_ROWS).take_while(fits).count()
    }

    async fn settle_batch(
        &mut self,
        engine: &mut Engine,
        report: &mut Report,
        batch: &[Suspect],
    ) -> Result<()> {
        let mut open = batch.to_vec();
        open.retain(|&suspect| self.ledger.outcome(suspect).is_none());
        if open.is_empty() {
            return Ok(());
        }
        let outcome = match self.damage.clone() {
            Some(damage) => Err(Fault::Refused(damage)),
            None => self.mend(engine, report, open.clone()).await,
        };
        let fault = match outcome {
            Ok(()) => return Ok(()),
            Err(Fault::Fatal(error)) => {
                Fault::Refused(self.damage.insert(survey::unreadable_log(error)?).clone())
            }
            Err(fault) => fault,
        };
        self.fail(report, open, fault)
    }

    /// Refuses the suspects, or has them wait.
    pub(super) fn fail(
        &mut self,
        report: &mut Report,
        suspects: impl IntoIterator<Item = Suspect>,
        fault: Fault,
    ) -> Result<()> {
        let (reason, on_applier) = match fault {
            Fault::Fatal(error) => return Err(error),
            Fault::Busy(reason) => (reason, false),
            Fault::Early(reason) => (reason, true),
            Fault::Refused(reason) => {
                let finding = Finding::because(Outcome::Refused, &reason);
                for suspect in suspects {
                    self.ledger
                        .settle(&self.history.window, report, suspect, finding);
                }
                return Ok(());
            }
        };
        for suspect in suspects {
            self.ledger.wait(suspect, reason.clone(), on_applier);
        }
        Ok(())
    }

    /// The fixers to ask about a change of the transaction that starts here.
    pub(super) fn fixers_at(&self, start: Place, is_applied: bool) -> &[&'static dyn Fixer] {
        match &self.origin {
            Origin::Errors { fixers, .. } => fixers.get(&start).map_or(&[], Vec::as_slice),
            Origin::Sweep {
                side: Side::Pending,
                ..
            } if !is_applied => FIXERS,
            Origin::Sweep { .. } => &[],
        }
    }

    fn obstacles(&self) -> Box<dyn Iterator<Item = &Obstacle> + Send + '_> {
        match &self.origin {
            Origin::Errors { incidents, .. } => Box::new(
                incidents
                    .iter()
                    .flat_map(|incident| &incident.haul.obstacles),
            ),
            Origin::Sweep { obstacles, .. } => Box::new(obstacles.iter()),
        }
    }

    /// Defers in silence whatever waits for the applier, or in a sweep could not be read.
    pub fn postpone(&mut self) -> Postponed {
        let mut postponed = Postponed::new();
        let window = &self.history.window;
        self.ledger.postpone(|suspect, reason| {
            let table = &window.table(suspect.table).definition.name;
            postponed.entry(table.clone()).or_insert(reason);
        });
        if let Origin::Sweep { obstacles, .. } = &mut self.origin {
            obstacles.retain(|obstacle| obstacle.hindrance != Hindrance::Gone);
            postponed.extend(obstacles.drain(..).map(|it| (it.table, it.reason)));
        }
        postponed
    }

    /// Gives up a round that is going to be repeated. Only its writes must not go unmentioned.
    pub fn abandon(mut self, report: &mut Report) {
        let mut written: Vec<Suspect> = self.ledger.unverified.keys().copied().collect();
        written.sort_unstable();
        for suspect in written {
            let finding = Finding::because(Outcome::Deferred, UNVERIFIED);
            self.ledger
                .settle(&self.history.window, report, suspect, finding);
        }
    }

    /// Reports whatever is still open as deferred.
    pub fn conclude(mut self, report: &mut Report) -> Conclusion {
        let mut is_partial = self.is_outdated || self.awaited_ddl().next().is_some();
        let window = &self.history.window;
        let mut waits: Vec<_> = std::mem::take(&mut self.ledger.waits).into_iter().collect();
        waits.sort_unstable_by_key(|(suspect, _)| *suspect);
        for (suspect, wait) in waits {
            self.ledger.settle(
                window,
                report,
                suspect,
                Finding::because(Outcome::Deferred, &wait.reason),
            );
        }
        let unreached = window
            .suspects()
            .filter(|&suspect| self.ledger.outcome(suspect).is_none());
        for suspect in unreached {
            is_partial = true;
            report.count(
                &window.table(suspect.table).definition.name,
                Outcome::Deferred,
                1,
            );
        }
        self.ledger.propagate();

        match self.origin {
            Origin::Errors {
                errors,
                incidents,
                lost,
                ..
            } => {
                for (index, reason) in lost {
                    report.unsettled(
                        Subject::Error(&errors[index as usize]),
                        Outcome::Refused,
                        &reason,
                    );
                }
                conclude_errors(&errors, &incidents, &self.ledger, report)
            }
            Origin::Sweep {
                obstacles,
                swept,
                gap,
                ..
            } => {
                for Obstacle {
                    table,
                    hindrance,
                    reason,
                } in &obstacles
                {
                    match hindrance {
                        Hindrance::Gone => {}
                        Hindrance::Ahead => {
                            report.notice(format!("{reason}; its later rows are unchecked"))
                        }
                        Hindrance::Unreadable => {
                            report.unsettled(Subject::Table(table), Outcome::Refused, reason)
                        }
                    }
                }
                if let Some(gap) = gap {
                    report.unsettled(Subject::Other("the binlog"), Outcome::Refused, &gap);
                }
                Conclusion {
                    swept: Some(swept),
                    is_partial,
                    ..Conclusion::default()
                }
            }
        }
    }
}

fn conclude_errors(
    errors: &[ErrorRecord],
    incidents: &[Incident],
    ledger: &Ledger,
    report: &mut Report,
) -> Conclusion {
    // An error that fits several transactions is as far as the worst of them.
    let mut outcomes: Vec<Option<Outcome>> = vec![None; errors.len()];
    let mut left_out = vec![false; errors.len()];
    let mut gtids = vec![None; errors.len()];
    for Incident {
        haul,
        errors: indexes,
    } in incidents
    {
        let of_row = |&suspect| ledger.outcome(suspect).unwrap_or(Outcome::Deferred);
        let of_rows = haul
            .suspects
            .iter()
            .map(of_row)
            .max()
            .unwrap_or(Outcome::InSync);
        for &index in indexes {
            let (index, error) = (index as usize, &errors[index as usize]);
            let mut outcome = of_rows;
            for Obstacle {
                table,
                hindrance,
                reason,
            } in &haul.obstacles
            {
                let unsettled = match hindrance {
                    Hindrance::Gone => None,
                    // The transaction's other tables logged errors of their own, if they had any.
                    _ if !error.names_table(table) => None,
                    Hindrance::Ahead => Some(Outcome::Deferred),
                    Hindrance::Unreadable => Some(Outcome::Refused),
                };
                match unsettled {
                    Some(unsettled) => {
                        report.unsettled(Subject::Error(error), unsettled, reason);
                        outcome = outcome.max(unsettled);
                    }
                    None => {
                        report.notice(format!("{error}: rows of {table} are unchecked: {reason}"))
                    }
                }
            }
            outcomes[index] = outcomes[index].max(Some(outcome));
            left_out[index] |= haul.left_out;
            gtids[index] = haul.stamp.mark.gtid;
        }
    }

    let mut conclusion = Conclusion::default();
    for (index, (error, outcome)) in errors.iter().zip(outcomes).enumerate() {
        // MySQL's serial applier logs no GTID, and the patch log should show one.
        let mut handle = |how| {
            let gtid = error.gtid.or(gtids[index]);
            conclusion.handled.push((
                ErrorRecord {
                    gtid,
                    ..error.clone()
                },
                how,
            ));
        };
        match outcome {
            Some(Outcome::InSync) if !left_out[index] => handle(Handled::InSync),
            Some(Outcome::Repaired) if !left_out[index] => handle(Handled::Repaired),
            Some(Outcome::Deferred) => conclusion.deferred.push(error.clone()),
            Some(Outcome::Refused) | None => conclusion.refused.push(error.id),
            _ => {}
        }
    }
    conclusion
}

fn why_lost(error: &ErrorRecord, survey: &Survey<Locator>) -> Arc<str> {
    if let Some(damage) = &survey.damage {
        return damage.clone();
    }
    let named = error
        .file
        .clone()
        .map(|file| Position::new(file, Position::FIRST_EVENT));
    match named.filter(|named| survey.from_oldest && *named < survey.start) {
        Some(named) => format!(
            "the source has purged {}, and its binlog now begins at {}; if the files are archived, \
             add them with --binlog-dir DIR",
            named.file, survey.start.file
        ),
        None => {
            "the source's binlog has no event that matches its position, GTID, table and kind; \
                 after a binlog reset or a failover, check the table by other means and paste the \
                 error's line into the patch log"
                .to_owned()
        }
    }
    .into()
}
