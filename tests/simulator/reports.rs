//! Holds what the engine says against what the oracle knows.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;

use super::connection::{Network, row_id};
use super::counts::Count;
use crate::events::{Outcome, RepairEvent, RowReport, Sink};
use crate::suspects::error_log::ErrorRecord;
use crate::table::{Key, Table};

pub struct Reports {
    network: Arc<Network>,
    /// The oracle's moment when the round began.
    began: u64,
    resets: Option<usize>,
    /// The transactions that the replica's status showed then.
    shown: BTreeSet<usize>,
    /// How many the source had logged. After a failover the replica may have more.
    logged: usize,
    /// How many transactions the operator had skipped when the mode began.
    skipped: usize,
    /// Nothing has been refused, deferred or left to the applier.
    pub is_all_settled: bool,
}

impl Reports {
    pub fn new(network: &Arc<Network>) -> Self {
        Self {
            network: network.clone(),
            began: 0,
            resets: None,
            shown: BTreeSet::new(),
            logged: 0,
            skipped: 0,
            is_all_settled: true,
        }
    }

    pub fn begin_mode(&mut self) {
        self.is_all_settled = true;
        let mut world = self.network.world();
        self.skipped = world.replica.applier.skipped.len();
        world.oracle.new_orphans.clear();
    }

    pub fn begin_round(&mut self) {
        let mut world = self.network.world();
        (self.began, self.resets) = (world.oracle.begin_round(), world.resets_behind_replica());
        self.logged = world.source().logged;
        let applier = &world.replica.applier;
        self.shown = applier.committed.clone();
        applier
            .in_hand()
            .for_each(|it| _ = self.shown.remove(&it.number));
    }

    /// An error that counts as handled is never looked at again, so its rows must be right.
    pub fn check_handled(&self, record: &ErrorRecord) {
        let mut world = self.network.world();
        let error = world.replica.error_log[record.origin.line as usize - 1].clone();
        let (failure, replica) = (&error.failure, &world.replica);
        // In another binlog its position may fit a different event, which nothing can tell.
        if error.binlog != (replica.source, world.source().resets()) {
            return;
        }
        let transaction = &failure.logged.transaction;
        // After DDL the rows of a table can no longer be read from its events.
        let statement = &transaction.statements[failure.statement];
        let claim = format!("the error in #{} counts as handled", transaction.number);
        for id in statement.logged_rows() {
            world.oracle.require_repaired(id, self.began, &claim);
        }
    }

    /// A table that counts as equal or repaired says of each row what an audit says of a healthy one.
    pub fn check_proven(&mut self, table: &Table, keys: &[Key]) {
        for key in keys {
            let report = RowReport {
                table,
                key,
                outcome: Outcome::InSync,
                damage: None,
                reason: None,
                contradiction: None,
            };
            self.check_row(&report, true);
        }
    }

    fn check_row(&mut self, report: &RowReport<'_>, is_of_sweep: bool) {
        let mut world = self.network.world();
        let (id, outcome) = (row_id(report.table, report.key), report.outcome);
        let reason = report.reason.map(|it| it.to_string()).unwrap_or_default();
        world.note(format_args!(
            "the tool reports {id:?} as {} {reason}",
            outcome.name()
        ));
        world.oracle.note_report(id);
        // A sweep is content with a row that fits one of the possible positions, that pending
        // partial images will put right, or that was right at the first gap. And only a write
        // needs proof of one history, of which there may be none after a reset.
        let is_exact = !(world.oracle.is_position_in_doubt
            || world.setup.has_minimal_images
            || (world.setup.has_two_domains && world.setup.workers > 0)
            || self.resets != Some(world.source().resets()));
        // Without a snapshot, a row may have been read before or after any change of the round.
        let changes = || (world.history.transactions.iter()).filter(|it| it.touches(id));
        let is_moving =
            !id.table.is_transactional() && changes().any(|it| !self.shown.contains(&it.number));
        // A change that lies beyond what was swept is the next sweep's.
        let missed_later_change = changes().any(|it| {
            (!self.shown.contains(&it.number) || it.number >= self.logged)
                && world.oracle.is_as_before(&world.replica, it, id)
        });
        match outcome {
            Outcome::InSync if !is_exact || (is_of_sweep && (is_moving || missed_later_change)) => {
            }
            Outcome::InSync | Outcome::Repaired => {
                let claim = format!("the tool reports {}", outcome.name());
                world.oracle.require_repaired(id, self.began, &claim);
            }
            _ => {
                drop(world);
                self.check_unsettled(outcome, &reason);
            }
        }
    }

    fn check_unsettled(&mut self, outcome: Outcome, reason: &dyn Display) {
        self.is_all_settled = false;
        let mut world = self.network.world();
        world.counts.add(match outcome {
            Outcome::Deferred => Count::Deferred,
            _ => Count::Refused,
        });
        // The error of a stopped applier cannot be found once the operator has moved it on.
        let is_undisturbed = world.replica.applier.skipped.len() == self.skipped;
        if outcome == Outcome::Refused && world.is_all_readable() && is_undisturbed {
            world
                .oracle
                .fail(format!("the tool refuses for no cause: {reason}"));
        }
    }
}

impl Sink for Reports {
    fn emit(&mut self, event: RepairEvent<'_>) {
        match event {
            RepairEvent::Row(report) => self.check_row(report, false),
            RepairEvent::Healthy(report) => self.check_row(report, true),
            RepairEvent::Unreached(_) => self.is_all_settled = false,
            RepairEvent::Unsettled {
                outcome, reason, ..
            } => {
                let name = outcome.name();
                self.network
                    .world()
                    .note(format_args!("the tool reports {name}: {reason}"));
                self.check_unsettled(outcome, &reason);
            }
            RepairEvent::Notice(text) => self
                .network
                .world()
                .note(format_args!("the tool says: {text}")),
            RepairEvent::Committing(table, rows) => {
                let rows = rows.iter().map(|(key, _)| row_id(table, key));
                self.network.world().oracle.announced = rows.collect();
            }
            RepairEvent::Abandoned => self.network.world().oracle.unreported.clear(),
            RepairEvent::Activity(_)
            | RepairEvent::Saved(..)
            | RepairEvent::Commit(_)
            | RepairEvent::Broken { .. }
            | RepairEvent::StepEnded => {}
        }
    }
}
