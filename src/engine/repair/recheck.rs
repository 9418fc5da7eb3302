//! The second look at the replica's position, taken while the rows are locked.

use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;

use crate::engine::compare::BrokenRow;
use crate::engine::evidence::{RowHistories, steps, with_known_images};
use crate::engine::rows::require_definition;
use crate::history::History;
use crate::model::{ApplyState, IoThread, TransactionHeader};
use crate::reason::Reason;
use crate::rule::{self, Change, Held, OnContradiction, StepKind, Verdict};
use crate::server::{Fault, Servers};
use crate::table::Table;
use crate::write::{FinalCheck, Plan};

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

        self.awaited.clear();
        let mut histories = RowHistories::new(applied, None);
        for (case, repair) in self.cases.iter().zip(&mut plan.repairs) {
            require_definition(self.history, case.suspect.table, applied, true)?;
            histories.reach_back_to(&case.snapshot);
            let entries = histories.load(self.history, case.suspect)?;
            let steps = steps(self.history, &entries, applied, Some(&case.snapshot));
            let evidence = with_known_images(&entries, &steps, &case.known_images);
            let expected =
                match rule::judge(&*plan.table, &evidence, &case.select, self.on_contradiction) {
                    Verdict::Proven(expected) if !expected.admits(&*plan.table, &repair.old) => {
                        expected
                    }
                    _ => {
                        return Err(Fault::busy(Reason::ApplierReachedRow));
                    }
                };
            // If it has been applied after all, the row is put right later. Until then it must not
            // be one that the applier can stop on.
            let is_harmless =
                |later| has_same_keys(&plan.table, &expected.held, later) || mutant!(KeysInDoubt);
            let is_tight = progress.is_tight && !self.history.is_ambiguous(applied);
            if !(expected.or_later.iter()).all(|later| is_tight && is_harmless(later)) {
                return Err(Fault::wait_for_applier(Reason::PositionInDoubt));
            }

            let (mut awaited, mut awaits_change) = (None, false);
            let is_stopped = applied.is_stopped_where(&self.history.base);
            for (entry, step) in entries.iter().zip(&steps) {
                if (is_stopped && step.replica != ApplyState::InDoubt)
                    || !self.history.may_have_begun(applied, &entry.at.trx)
                {
                    continue;
                }
                // An open transaction may already have skipped the absent row, and not come back to it.
                if let (StepKind::Change(change), None) = (&entry.event, &repair.old)
                    && would_leave_in_the_way(&plan.table, change)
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
            self.awaited
                .push(awaited.filter(|_| !mutant!(NoCheckAfterWrite)));
            repair.new = expected.held;
        }
        Ok(())
    }
}

fn has_same_keys(table: &Table, one: &Held, other: &Held) -> bool {
    match (one, other) {
        (Some(one), Some(other)) => !table.unique_values_differ(one, other),
        _ => one.is_none() && other.is_none(),
    }
}

/// Whether a row that missed this change could make a later one fail on a duplicate key.
fn would_leave_in_the_way(table: &Table, change: &Change) -> bool {
    match (&change.before, &change.after) {
        (Some(before), Some(after)) => table.unique_values_differ(before, after),
        (Some(_), None) => true,
        (None, _) => false,
    }
}
