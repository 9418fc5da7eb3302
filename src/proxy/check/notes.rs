//! What the proxy has yet to report: transactions that went unchecked, and patches on their way.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use protocol::{Gtid, Position};

use super::unapplied::Fingerprint;
use crate::engine::QueuedRepair;
use crate::events::{CommitResult, Outcome, RepairEvent, RowReport, Sink, Subject};
use crate::model::{ReplicaStatus, TargetPosition};
use crate::monitor::RowNote;
use crate::proxy::relay::Transaction;
use crate::reason::{ProxyReason, Reason};
use crate::report::Report;

/// An unchecked stretch ends once nothing has joined it for this long.
const QUIET: Duration = Duration::from_secs(1);
/// A refused row is passed on without another look for this long.
const REFUSAL_LIFETIME: Duration = Duration::from_secs(60);
const MOST_REFUSALS: usize = 100_000;

/// Transactions that were passed on unchecked for one reason.
struct UncheckedRange {
    first: Position,
    last: Position,
    transactions: u64,
    reason: Arc<str>,
    extended: Instant,
}

/// Repairs that ride in a transaction which the replica has yet to apply.
struct SentPatch {
    gtid: Option<Gtid>,
    target_position: TargetPosition,
    /// The host and port that the replica was reading from.
    route: (String, u16),
    /// The applier has stopped on an error since it was sent.
    has_met_stop: bool,
    repairs: Vec<QueuedRepair>,
}

#[derive(Default)]
pub struct Notes {
    gap: Option<UncheckedRange>,

    refused: HashMap<Fingerprint, Instant>,
    patches: Vec<SentPatch>,
    /// Transactions that carried a patch when the applier stopped, and are being sent again.
    sent_again: Vec<Option<Gtid>>,
}

impl Notes {
    pub fn unchecked(&mut self, report: &mut Report, at: &Position, reason: &Arc<str>) {
        if self.gap.as_ref().is_some_and(|gap| gap.reason != *reason) {
            self.close_gap(report);
        }
        let gap = self.gap.get_or_insert_with(|| {
            report.notice(format!(
                "passing transactions on unchecked, from {at}: {reason}"
            ));
            UncheckedRange {
                first: at.clone(),
                last: at.clone(),
                transactions: 0,
                reason: reason.clone(),
                extended: Instant::now(),
            }
        });
        (gap.last, gap.extended) = (at.clone(), Instant::now());
        gap.transactions += 1;
    }

    /// Many events that cannot be read count as one transaction, the one after `last`. Returns true
    /// for the first of them.
    pub fn unread(&mut self, report: &mut Report, last: &Position, reason: &Arc<str>) -> bool {
        if let Some(gap) = self.gap.as_mut().filter(|gap| gap.reason == *reason) {
            gap.extended = Instant::now();
            return false;
        }
        self.unchecked(report, last, reason);
        true
    }

    fn close_gap(&mut self, report: &mut Report) {
        if let Some(UncheckedRange {
            first,
            last,
            transactions,
            reason,
            ..
        }) = self.gap.take()
        {
            let subject = match transactions {
                1 => format!("the transaction at {first}"),
                _ => format!("{transactions} transactions between {first} and {last}"),
            };
            let reason = ProxyReason::PassedOn { reason, first }.into();
            report.unsettled(Subject::Other(&subject), Outcome::Deferred, &reason);
        }
    }

    pub fn refused(&mut self, keys: impl Iterator<Item = Fingerprint>) {
        let room = MOST_REFUSALS.saturating_sub(self.refused.len());
        self.refused
            .extend(keys.take(room).map(|key| (key, Instant::now())));
    }

    pub fn was_refused(&self, key: Fingerprint) -> bool {
        self.refused.contains_key(&key)
    }

    pub fn tick(&mut self, report: &mut Report) {
        if self
            .gap
            .as_ref()
            .is_some_and(|gap| gap.extended.elapsed() > QUIET)
        {
            self.close_gap(report);
        }
        self.refused.retain(|_, at| at.elapsed() < REFUSAL_LIFETIME);
        let repairs = || self.patches.iter().flat_map(|patch| &patch.repairs);
        let rows = repairs().map(|repair| {
            let (table, what) = (&repair.table, Outcome::Deferred.name());
            RowNote::new(
                &table.name,
                &table.key_text(&repair.key),
                what,
                "its repair was sent, and the SQL thread has yet to apply it",
            )
        });
        report.monitor.set_pending(repairs().count() as u64, rows);
    }

    pub fn patch_sent(
        &mut self,
        carrier: &Transaction,
        status: &ReplicaStatus,
        repairs: Vec<QueuedRepair>,
    ) {
        let mut target_position = TargetPosition::default();
        target_position.add(carrier.gtid, &carrier.start);
        self.patches.push(SentPatch {
            gtid: carrier.gtid,
            target_position,
            route: (status.source.host.clone(), status.source.port),
            has_met_stop: status.skip_counter > 0 || self.sent_again.contains(&carrier.gtid),
            repairs,
        });
    }

    /// The replica has asked for this transaction again, so no patch in it was applied.
    pub fn patch_lost(&mut self, gtid: Option<Gtid>) {
        let lost = self.patches.extract_if(.., |patch| patch.gtid == gtid);
        let stopped = lost.filter(|patch| patch.has_met_stop);
        self.sent_again.extend(stopped.map(|patch| patch.gtid));
    }

    pub fn has_patches(&self) -> bool {
        !self.patches.is_empty()
    }

    /// Reports the repairs whose transactions the replica has applied.
    pub fn confirm_patches(&mut self, report: &mut Report, status: &ReplicaStatus) {
        let is_applied = |patch: &mut SentPatch| patch.target_position.is_applied(status, None);
        for patch in self.patches.extract_if(.., is_applied) {
            self.sent_again.retain(|gtid| *gtid != patch.gtid);
            let is_same_route =
                patch.route.0 == status.source.host && patch.route.1 == status.source.port;
            let doubt = match is_same_route {
                true => patch.has_met_stop.then_some(ProxyReason::PatchMayBeSkipped),
                false => Some(ProxyReason::PatchBypassed),
            };
            patch.report(report, doubt.map(Reason::from).as_ref());
        }
        for patch in &mut self.patches {
            patch.has_met_stop |= status.has_stopped_on_error();
        }
    }

    /// Reports as deferred the repairs in the last patch that was sent.
    pub fn void_last_patch(&mut self, report: &mut Report, why: &Reason) {
        if let Some(patch) = self.patches.pop() {
            patch.report(report, Some(why));
        }
    }

    pub fn finish(&mut self, report: &mut Report) {
        self.close_gap(report);
        while self.has_patches() {
            let why = ProxyReason::PatchNotApplied.into();
            self.void_last_patch(report, &why);
        }
    }
}

impl SentPatch {
    fn report(&self, report: &mut Report, doubt: Option<&Reason>) {
        for repair in &self.repairs {
            let written = vec![(repair.key.clone(), repair.damage.clone())];
            let commit = doubt.map_or(CommitResult::Confirmed, |_| CommitResult::Relayed);
            report.emit(RepairEvent::Committing(&repair.table, written));
            report.emit(RepairEvent::Commit(commit));
            report.row(&RowReport {
                table: &repair.table,
                key: &repair.key,
                outcome: doubt.map_or(Outcome::Repaired, |_| Outcome::Deferred),
                damage: Some(&repair.damage),
                reason: doubt.or(repair.remark.as_deref()),
                contradiction: None,
            });
        }
    }
}
