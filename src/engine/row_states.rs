//! Where each suspect of a round stands.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::events::{Contradiction, Damage, Outcome, RepairEvent, RowReport, Sink};
use crate::history::{Suspect, Window};
use crate::model::{ApplyState, Progress, TransactionHeader};
use crate::reason::Reason;
use crate::suspects::locate::Incident;
use crate::suspects::{Cause, Provenance};
use crate::table::{Key, Table};

/// What the replica must have applied before a suspect is judged.
#[derive(Clone, Debug)]
pub enum Prerequisite {
    Applied(TransactionHeader),
    /// The commit or rollback of this prepared XA transaction.
    Resolved(TransactionHeader),
}

/// Why a suspect is not settled yet.
#[derive(Clone, Debug)]
pub struct Wait {
    pub reason: Arc<Reason>,
    /// Only the applier's progress can end it.
    pub on_applier: bool,
}

/// A write that has been made, but not yet seen to hold.
pub struct Unverified {
    pub damage: Damage,
    pub remark: Option<Arc<Reason>>,
}

/// A repair that the writer has taken on, and that nobody has been told of yet.
pub struct QueuedRepair {
    pub table: Arc<Table>,
    pub key: Key,
    pub damage: Damage,
    pub remark: Option<Arc<Reason>>,
}

#[derive(Clone, Copy, Default)]
struct RowState {
    outcome: Option<Outcome>,
    /// The fixers have been asked about it.
    followed_up: bool,
    /// A write of it has failed, so it is written apart from others from now on.
    contended: bool,
    /// Image and SELECT have disagreed once.
    contradicted: bool,
    /// A foreign key has led to it.
    is_relative: bool,
    /// Another row is written on the strength of its outcome.
    is_relied_on: bool,
    /// It has been reported as in sync, and is looked at once more.
    was_cleared: bool,
    /// The first incident that it is a suspect for.
    incident: Option<u32>,
}

#[derive(Default)]
pub struct RowStates {
    lines: Vec<Vec<RowState>>,
    /// Healthy rows get a line of output, and are not just counted.
    pub announces_healthy: bool,
    /// Suspects that have not been examined in this step.
    pub fresh: Vec<Suspect>,
    pub waits: HashMap<Suspect, Wait>,
    pub prerequisites: HashMap<Suspect, Arc<Prerequisite>>,
    pub unverified: HashMap<Suspect, Unverified>,
    /// Pairs of a suspect and another that it led to.
    pub implied: Vec<[Suspect; 2]>,
    pub queued: Vec<QueuedRepair>,
    /// For a broken row, the parents and children that are to be settled before it.
    awaited_relatives: HashMap<Suspect, Vec<Suspect>>,
    /// The reverse of that.
    dependents: HashMap<Suspect, Vec<Suspect>>,
}

impl RowStates {
    /// Notes each suspect's incident, and what the replica must have applied before it is judged.
    pub fn new(provenance: &Provenance, replica: &Progress) -> Self {
        let mut states = Self {
            announces_healthy: provenance.cause == Cause::Error,
            ..Self::default()
        };
        for (number, Incident { taken, .. }) in (0..).zip(&provenance.incidents) {
            let is_applied = replica.applied.apply_state(&taken.trx) == ApplyState::Applied;
            let prerequisite = match taken.prepared {
                _ if replica.status.has_stopped_on_error() && !is_applied => None,
                Some(_) => Some(Arc::new(Prerequisite::Resolved(taken.trx))),
                None => (!is_applied).then(|| Arc::new(Prerequisite::Applied(taken.trx))),
            };
            for &suspect in &taken.suspects {
                states.blame(suspect, Some(number));
                states.prerequisites.extend(
                    prerequisite
                        .clone()
                        .map(|prerequisite| (suspect, prerequisite)),
                );
            }
        }
        states
    }

    fn line(&self, suspect: Suspect) -> RowState {
        let (table, slot) = suspect.numbers();
        let line = self.lines.get(table).and_then(|lines| lines.get(slot));
        line.copied().unwrap_or_default()
    }

    fn line_mut(&mut self, suspect: Suspect) -> &mut RowState {
        let (table, slot) = suspect.numbers();
        if self.lines.len() <= table {
            self.lines.resize_with(table + 1, Vec::new);
        }
        let lines = &mut self.lines[table];
        if lines.len() <= slot {
            lines.resize_with(slot + 1, RowState::default);
        }
        &mut lines[slot]
    }

    pub fn outcome(&self, suspect: Suspect) -> Option<Outcome> {
        self.line(suspect).outcome
    }

    pub fn incident(&self, suspect: Suspect) -> Option<u32> {
        self.line(suspect).incident
    }

    fn blame(&mut self, suspect: Suspect, incident: Option<u32>) {
        let line = self.line_mut(suspect);
        line.incident = line.incident.or(incident);
    }

    pub fn imply(&mut self, cause: Suspect, suspect: Suspect) {
        if cause != suspect && self.incident(cause).is_some() {
            self.blame(suspect, self.incident(cause));
            self.implied.push([cause, suspect]);
        }
    }

    pub fn note_relative(&mut self, suspect: Suspect) {
        self.line_mut(suspect).is_relative = true;
    }

    pub fn is_relative(&self, suspect: Suspect) -> bool {
        self.line(suspect).is_relative
    }

    /// Whether a row may count as in sync that is only possibly right, or is about to be.
    pub fn gets_benefit_of_doubt(&self, suspect: Suspect) -> bool {
        !self.announces_healthy && !self.line(suspect).is_relied_on
    }

    /// Takes that benefit away, also from a row that has had it.
    pub fn rely_on(&mut self, suspect: Suspect) {
        if self.gets_benefit_of_doubt(suspect) {
            let line = self.line_mut(suspect);
            line.is_relied_on = true;
            line.was_cleared = line.outcome.take_if(|it| *it == Outcome::InSync).is_some();
            self.fresh.push(suspect);
        }
    }

    /// Has the rows of a group examined again whenever one of these is settled.
    pub fn await_relatives(&mut self, group: &[Suspect], relatives: Vec<Suspect>) {
        for &relative in &relatives {
            let dependents = self.dependents.entry(relative).or_default();
            if !dependents.ends_with(group) {
                dependents.extend(group);
            }
        }
        for &member in group {
            match relatives.is_empty() {
                true => self.awaited_relatives.remove(&member),
                false => self.awaited_relatives.insert(member, relatives.clone()),
            };
        }
    }

    /// Whether a row waits for one of these, directly or through others.
    pub fn awaits_any(&self, suspect: Suspect, others: &[Suspect]) -> bool {
        let (mut todo, mut seen) = (vec![suspect], HashSet::new());
        while let Some(next) = todo.pop() {
            if others.contains(&next) {
                return true;
            }
            todo.extend(
                (self.awaited_relatives.get(&next).into_iter().flatten())
                    .filter(|it| seen.insert(**it)),
            );
        }
        false
    }

    fn wake_dependents(&mut self, suspect: Suspect) {
        if !self.dependents.is_empty() {
            self.awaited_relatives.remove(&suspect);
            self.fresh
                .extend(self.dependents.remove(&suspect).into_iter().flatten());
        }
    }

    /// True the first time only.
    pub fn needs_follow_up(&mut self, suspect: Suspect) -> bool {
        !std::mem::replace(&mut self.line_mut(suspect).followed_up, true)
    }

    /// True from the second time on.
    pub fn note_contradiction(&mut self, suspect: Suspect) -> bool {
        std::mem::replace(&mut self.line_mut(suspect).contradicted, true)
    }

    pub fn is_contended(&self, suspect: Suspect) -> bool {
        self.line(suspect).contended
    }

    pub fn note_contention(&mut self, suspect: Suspect) {
        self.line_mut(suspect).contended = true;
    }

    pub fn wait(&mut self, suspect: Suspect, reason: Arc<Reason>, on_applier: bool) {
        if self.outcome(suspect).is_none() {
            self.waits.insert(suspect, Wait { reason, on_applier });
        }
    }

    /// Defers, without reporting them, the unwritten rows that wait for the applier.
    pub fn postpone(&mut self, mut note: impl FnMut(Suspect, Arc<Reason>)) {
        for (suspect, wait) in std::mem::take(&mut self.waits) {
            if wait.on_applier && !self.unverified.contains_key(&suspect) {
                self.line_mut(suspect).outcome = Some(Outcome::Deferred);
                note(suspect, wait.reason);
            } else {
                self.waits.insert(suspect, wait);
            }
        }
    }

    /// Has a row that was written checked again, once the replica has passed `prerequisite`.
    pub fn expect_again(
        &mut self,
        suspect: Suspect,
        written: Unverified,
        prerequisite: Option<Prerequisite>,
    ) {
        self.line_mut(suspect).outcome = None;
        self.unverified.entry(suspect).or_insert(written);
        self.prerequisites
            .extend(prerequisite.map(|prerequisite| (suspect, Arc::new(prerequisite))));
        self.wait(suspect, Reason::Unverified.into(), true);
    }

    /// A settled row is written again if it drifts into another's way, and that is reported too.
    pub fn forget_outcome(&mut self, suspect: Suspect) {
        self.line_mut(suspect).outcome = None;
    }

    pub fn queue(&mut self, suspect: Suspect, repair: QueuedRepair) {
        self.line_mut(suspect).outcome = Some(Outcome::Repaired);
        self.waits.remove(&suspect);
        self.queued.push(repair);
        self.wake_dependents(suspect);
    }

    /// Takes over what an earlier attempt at the same work knew about a suspect.
    pub fn inherit(&mut self, suspect: Suspect, earlier: &mut Self, known_as: Suspect) {
        self.line_mut(suspect).outcome = earlier.outcome(known_as);
        // The columns of its damage are those of the old definition.
        if let Some(mut written) = earlier.unverified.remove(&known_as) {
            written.damage.columns.clear();
            self.unverified.insert(suspect, written);
            // The round may end before it comes to the row again.
            self.wait(suspect, Reason::Unverified.into(), true);
        }
    }

    /// Gives a suspect its outcome and reports it. One that has an outcome can only be found broken
    /// after all.
    pub fn settle(
        &mut self,
        window: &Window,
        events: &mut dyn Sink,
        suspect: Suspect,
        finding: Finding<'_>,
    ) {
        if self
            .outcome(suspect)
            .is_some_and(|known| known != Outcome::InSync || finding.outcome == known)
        {
            return;
        }
        self.waits.remove(&suspect);
        self.prerequisites.remove(&suspect);
        self.wake_dependents(suspect);
        let written = self.unverified.remove(&suspect);
        let finding = match (&written, finding.outcome) {
            (Some(written), Outcome::InSync | Outcome::Repaired) => Finding {
                damage: Some(&written.damage),
                reason: written.remark.as_deref(),
                ..Finding::of(Outcome::Repaired)
            },
            _ => finding,
        };
        self.line_mut(suspect).outcome = Some(finding.outcome);
        let table = &window.table(suspect.table).definition;
        let row = RowReport {
            table,
            key: window.key(suspect),
            outcome: finding.outcome,
            damage: finding.damage,
            reason: finding.reason,
            contradiction: finding.contradiction,
        };
        match finding.outcome {
            Outcome::InSync if self.line(suspect).was_cleared => {}
            Outcome::InSync if !self.announces_healthy => events.emit(RepairEvent::Healthy(&row)),
            _ => events.emit(RepairEvent::Row(&row)),
        }
    }

    /// Hands each suspect's outcome to those that led to it, so that the worst one counts.
    pub fn propagate(&mut self) {
        let mut causes: HashMap<Suspect, Vec<Suspect>> = HashMap::new();
        for [cause, suspect] in std::mem::take(&mut self.implied) {
            causes.entry(suspect).or_default().push(cause);
        }
        let mut changed: Vec<Suspect> = causes.keys().copied().collect();
        while let Some(suspect) = changed.pop() {
            let outcome = self.outcome(suspect).unwrap_or(Outcome::Deferred);
            for &cause in causes.get(&suspect).into_iter().flatten() {
                if self.outcome(cause).is_some_and(|own| own < outcome) {
                    self.line_mut(cause).outcome = Some(outcome);
                    changed.push(cause);
                }
            }
        }
    }
}

#[derive(Clone, Copy)]
pub struct Finding<'a> {
    pub outcome: Outcome,
    pub damage: Option<&'a Damage>,
    pub reason: Option<&'a Reason>,
    pub contradiction: Option<&'a Contradiction>,
}

impl<'a> Finding<'a> {
    pub fn of(outcome: Outcome) -> Self {
        Self {
            outcome,
            damage: None,
            reason: None,
            contradiction: None,
        }
    }

    pub fn because(outcome: Outcome, reason: &'a Reason) -> Self {
        Self {
            reason: Some(reason),
            ..Self::of(outcome)
        }
    }
}
