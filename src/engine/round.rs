//! One piece of work in progress, and the stepping that settles its suspects batch by batch.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use protocol::Position;

use super::ledger::{Finding, Ledger, QueuedRepair};
use super::survey::{self};
use super::{Engine, Work};
use crate::history::{Hindrance, History, Obstacle, Suspect, TableId};
use crate::monitor::RowNote;
use crate::report::{Outcome, Report};
use crate::server::{Place, ReplicaStatus, Stamp, Standing};
use crate::suspects::error_log::ErrorRecord;
use crate::suspects::fixers::{FIXERS, Fixer};
use crate::suspects::locate::Incident;
use crate::suspects::sweep::{Passed, Side};
use crate::table::{Key, Table, TableName};
use crate::write::Fault;

const BATCH_ROWS: usize = 1000;
/// Each batch costs several looks at the replica's position, which adds up over a long sweep.
const SIFTED_BATCH_ROWS: usize = 5000;
const BATCH_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Done,
    /// Some suspects may become provable in a while.
    Waiting,
    /// What is left needs the applier, and that is not going to move.
    Stalled,
}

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
    pub(super) work: Work,
    pub(super) origin: Origin,
    pub(super) history: History,
    pub(super) ledger: Ledger,
    pub(super) source_tables: HashMap<TableId, Arc<Table>>,
    /// The replica's status when it was last read.
    pub(super) status: ReplicaStatus,
    /// A definition that was loaded no longer holds, so the round must start again.
    pub(super) is_outdated: bool,
    /// Rows of a sweep that look wrong are only set aside, so that a few among very many share
    /// their queries and their writes.
    pub(super) is_sifting: bool,
    /// The mean size of the rows last read from each table, of which a partial image says nothing.
    pub(super) row_bytes: HashMap<TableId, usize>,
    /// Why nothing can be proven.
    pub(super) damage: Option<Arc<str>>,
}

impl Round {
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

    /// The rows that have no outcome yet.
    pub fn rows_unsettled(&self) -> impl Iterator<Item = (&TableName, &Key)> {
        let window = &self.history.window;
        (window.suspects())
            .filter(|&suspect| self.ledger.outcome(suspect).is_none())
            .map(|suspect| {
                (
                    &window.table(suspect.table).definition.name,
                    window.key(suspect),
                )
            })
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
            self.reopen(engine, report).await?;
        }
        self.is_sifting = self.swept().is_some() && self.ledger.fresh.len() > BATCH_ROWS;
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
            self.is_sifting = false;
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
    pub(super) fn awaited_ddl(&self) -> impl Iterator<Item = Stamp> + Send + '_ {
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
            .any(|stamp| self.history.standing(&applied, &stamp) == Standing::Applied))
    }

    /// Surveys again under the present definitions. What was settled stays settled.
    async fn reopen(&mut self, engine: &mut Engine, report: &mut Report) -> Result<()> {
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
        // A row that was written may be no suspect any more.
        std::mem::replace(self, next).abandon(report);
        Ok(())
    }

    fn batch_length(&self, suspects: &[Suspect]) -> usize {
        let row_bytes = self.row_bytes.get(&suspects[0].table).copied();
        let most = match row_bytes {
            Some(_) if self.is_sifting => SIFTED_BATCH_ROWS,
            _ => BATCH_ROWS,
        };
        let mut bytes = 0;
        let fits = |suspect: &&Suspect| {
            let had_room = bytes < BATCH_BYTES;
            bytes += self
                .history
                .window
                .weight(**suspect)
                .max(row_bytes.unwrap_or(0));
            had_room && suspect.table == suspects[0].table
        };
        suspects.iter().take(most).take_while(fits).count()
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
            None => match self.mend(engine, report, open.clone()).await {
                Err(fault) => Err(self
                    .unless_altered(&mut engine.link, open[0].table, fault)
                    .await),
                mended => mended,
            },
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
}
