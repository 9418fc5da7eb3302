//! The second look at the replica's position, taken while the rows are locked.

use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;

use crate::catalog::Reference;
use crate::engine::compare::BrokenRow;
use crate::engine::evidence::{RowHistories, judge, steps, with_known_images};
use crate::engine::rows::require_definition;
use crate::history::{Entry, History, Suspect};
use crate::model::{ApplyState, IoThread, Progress, TransactionHeader};
use crate::reason::Reason;
use crate::rule::{Held, OnContradiction, StepKind, Verdict};
use crate::server::{Fault, Servers};
use crate::table::Table;
use crate::write::{FinalCheck, Plan, Repair};

/// The source sent us what the replica has received at the same moment, so this is ample. Waiting
/// longer would hold the applier up for the source's sake.
const STREAM_GRACE: Duration = Duration::from_millis(100);

pub(super) struct Recheck<'a> {
    pub history: &'a mut History,
    pub on_contradiction: OnContradiction,
    /// One for each repair of the plan.
    pub cases: &'a [BrokenRow],
    /// For each, the transaction after which the row must be checked again.
    pub awaited: Vec<Option<TransactionHeader>>,
    /// The rows that the write was called off for, if it was for single rows.
    pub called_off: Vec<(Suspect, Fault)>,
}

#[async_trait]
impl FinalCheck for Recheck<'_> {
    async fn recheck(&mut self, servers: &mut Servers<'_>, plan: &mut Plan) -> Result<(), Fault> {
        let mut progress = servers.replica.progress().await?;
        progress.applied.keep_deductions(&self.history.base);
        let applied = &progress.applied;
        // A receiver that is not connected may still show where it was in another source's binlog.
        let is_known = progress.status.receiver != IoThread::Running
            && applied.received == self.history.base.received;
        let deadline = Instant::now() + STREAM_GRACE;
        if !is_known
            && !self
                .history
                .advance_by(servers, applied.received, deadline)
                .await?
        {
            return Err(Fault::busy(Reason::ReplicaReadsFaster));
        }

        if !self.history.contains(servers.binlog, applied) {
            return Err(Fault::busy(Reason::PositionChanged));
        }

        let mut histories = RowHistories::new(applied, None);
        let constraints = Constraints {
            table: &plan.table,
            inbound: plan.hazards.inbound_keys().unwrap_or_default(),
        };
        for (case, repair) in self.cases.iter().zip(&mut plan.repairs) {
            require_definition(self.history, case.suspect.table, applied, true)?;
            histories.reach_back_to(&case.snapshot);
            let entries = histories.load(self.history, case.suspect)?;
            match self.judge_again(&constraints, &progress, case, &entries, repair) {
                Ok(awaited) => self
                    .awaited
                    .push(awaited.filter(|_| !mutant!(NoCheckAfterWrite))),
                Err(fault) => self.called_off.push((case.suspect, fault)),
            }
        }
        match self.called_off.is_empty() {
            true => Ok(()),
            false => Err(Fault::busy(Reason::ApplierReachedRow)),
        }
    }
}

impl Recheck<'_> {
    /// Returns the transaction after which the row must be checked again.
    fn judge_again(
        &self,
        constraints: &Constraints<'_>,
        progress: &Progress,
        case: &BrokenRow,
        entries: &[Entry],
        repair: &mut Repair,
    ) -> Result<Option<TransactionHeader>, Fault> {
        let (history, applied, table) = (&*self.history, &progress.applied, constraints.table);
        let steps = steps(
            history,
            case.suspect,
            entries,
            applied,
            Some(&case.snapshot),
        );
        let evidence = with_known_images(entries, &steps, &case.known_images);
        let expected = match judge(
            table,
            &repair.key,
            &evidence,
            &case.select,
            self.on_contradiction,
        ) {
            Verdict::Proven(expected) if !expected.admits(table, &repair.old) => expected,
            _ => return Err(Fault::busy(Reason::ApplierReachedRow)),
        };
        // Its copies were counted without a lock, so the count holds only while nothing touches it.
        let is_applied = |applied, entry: &Entry| {
            history.apply_state(applied, &entry.at.trx) == ApplyState::Applied
        };
        if table.is_keyless()
            && entries
                .iter()
                .any(|it| is_applied(applied, it) != is_applied(&case.read_at, it))
            && !mutant!(StaleCount)
        {
            return Err(Fault::busy(Reason::ApplierReachedRow));
        }
        // If it has been applied after all, the row is put right later. Until then it must not
        // be one that the applier can stop on.
        let is_harmless =
            |later| !constraints.tell_apart(&expected.held, later) || mutant!(KeysInDoubt);
        let is_tight = progress.is_tight && !history.is_ambiguous(applied);
        if !(expected.or_later.iter()).all(|later| is_tight && is_harmless(later)) {
            return Err(Fault::wait_for_applier(Reason::PositionInDoubt));
        }

        let (mut awaited, mut awaits_change) = (None, false);
        let is_stopped = applied.is_stopped_where(&history.base);
        for (entry, step) in entries.iter().zip(&steps) {
            if (is_stopped && step.replica != ApplyState::InDoubt)
                || !history.may_have_begun(applied, &entry.at.trx)
            {
                continue;
            }
            // No lock shows whether an open transaction has been at such a row.
            if (table.is_keyless() || !table.is_transactional()) && !mutant!(UnlockedRow) {
                return Err(Fault::wait_for_applier(Reason::ApplierAtRow));
            }
            // An open transaction may already have skipped the absent row, and not come back to it.
            if let (StepKind::Change(change), None) = (&entry.event, &repair.old)
                && change.before.is_some()
                && constraints.tell_apart(&change.before, &change.after)
                && !mutant!(OpenDeleteIgnored)
            {
                return Err(Fault::wait_for_applier(Reason::ApplierMayHaveRow));
            }
            // A row's changes commit in order, but a statement on its table may overtake them.
            let is_change = matches!(entry.event, StepKind::Change(_));
            if is_change || !awaits_change {
                (awaited, awaits_change) = (Some(entry.at.trx), is_change);
            }
        }
        repair.new = expected.held;
        Ok(awaited)
    }
}

/// The unique and foreign keys that can make the applier fail on a row that it does not change.
struct Constraints<'a> {
    table: &'a Table,
    inbound: &'a [Reference],
}

impl Constraints<'_> {
    /// Whether the applier may fail on finding one in place of the other.
    fn tell_apart(&self, one: &Held, other: &Held) -> bool {
        let table = self.table;
        let (Some(a), Some(b)) = (one, other) else {
            return one.is_some() != other.is_some();
        };
        let referring = table.foreign_keys.iter().flat_map(|it| &it.columns);
        let referring = referring.map(|&at| &table.columns[at].name);
        let referenced = self.inbound.iter().flat_map(|it| &it.parent_columns);
        table.is_keyless()
            || table.unique_values_differ(a, b)
            || (table.differ_in(referring.chain(referenced), one, other)
                && !mutant!(ForeignKeysInDoubt))
    }
}
