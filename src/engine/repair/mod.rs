//! Takes broken rows through the guards to the writer.

mod broken;
mod exclusions;
mod live_writes;
mod orphans;
mod recheck;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use protocol::TableMap;
use tokio::time::Instant;

use super::Engine;
use super::compare::{BrokenRow, Group};
use super::evidence::RowHistories;
use super::row_states::{Finding, Prerequisite, QueuedRepair, Unverified};
use super::rows::Rows;
use crate::catalog::TableHazards;
use crate::events::{Activity, Damage, Outcome, RepairEvent, Sink};
use crate::history::{Suspect, TableId};
use crate::model::{LocalWriteRisk, ReplicaStatus, TransactionHeader};
use crate::premises::Premises;
use crate::reason::Reason;
use crate::rule::Proof;
use crate::server::{Fault, Servers};
use crate::settings::Role;
use crate::suspects::Provenance;
use crate::suspects::error_log::ErrorRecord;
use crate::table::Table;
use crate::write::{Plan, Repair, WriteEffect, guards};
use recheck::Recheck;

pub use exclusions::ExcludedRows;
pub use live_writes::LiveWrites;

/// A transaction holds the applier back, so it stays short.
const TRANSACTION_ROWS: usize = 250;
const TRANSACTION_BYTES: usize = 4 << 20;
/// Without a key, a transaction takes as long as its scans, however few its rows.
const KEYLESS_FACTOR: usize = 20;

const GRANT_TABLE_WRITTEN: &str = "a table of the mysql schema was written; if it is a grant table, \
                                   run FLUSH LOCAL PRIVILEGES on the replica to have that take effect";

/// A rate limit can put much time between the proof and the write.
const RENEW_AFTER: Duration = Duration::from_millis(100);

pub(super) struct Repairer<'a, 's> {
    pub engine: &'a mut Engine,
    pub servers: &'a mut Servers<'s>,
    pub events: &'a mut dyn Sink,
    pub rows: &'a mut Rows,
    pub provenance: &'a Provenance,
}

impl Repairer<'_, '_> {
    /// Settles the broken rows of one table, or leaves them waiting. `status` is the replica's.
    pub async fn repair(
        &mut self,
        id: TableId,
        groups: Vec<Group>,
        status: &ReplicaStatus,
    ) -> Result<(), Fault> {
        if self.engine.policy.needs_replication && status.has_both_threads_stopped() {
            return Err(Fault::wait_for_applier(Reason::ReplicationStopped));
        }
        let mut premises = self.prove_premises(id).await?;
        let mut proven_at = Instant::now();
        self.require_logged(id).await?;
        let groups = self.spare_rows_of_other_sources(id, groups)?;
        self.announce_broken(id, &groups);
        if self.engine.policy.only_compares {
            return Ok(());
        }
        let status = &ReplicaStatus {
            applier_running: status.applier_running || self.engine.holds_applier,
            ..status.clone()
        };
        let write_risk = self
            .engine
            .live_writes
            .write_risk(self.servers, status)
            .await?;
        let table = self.rows.table(id).clone();
        let hazards = self.servers.replica.hazards(&table).await?;
        let groups = self.guard(id, &hazards, write_risk, groups).await?;
        let groups = self.see_to_relatives(id, &hazards, groups).await?;

        if self.engine.policy.dry_run {
            for case in groups.iter().flat_map(|group| &group.cases) {
                let damage = Damage::between(&table, &case.local, &case.expected.held);
                self.settle_case(case, Outcome::WouldRepair, &damage);
            }
            return Ok(());
        }

        let limits = self.engine.policy.limits.clone();
        let rows = groups.iter().map(|group| group.cases.len()).sum();
        if limits.admit(rows).is_err() {
            self.engine.stop.cancel();
            return Ok(());
        }
        let factor = if table.is_keyless() {
            KEYLESS_FACTOR
        } else {
            1
        };
        let most_rows = (TRANSACTION_ROWS * factor)
            .min(limits.transaction_rows())
            .min(self.engine.writer.capabilities().transaction_rows);
        let mut transactions = self.pack(&table, groups, most_rows, TRANSACTION_BYTES * factor);
        while let Some(groups) = transactions.pop() {
            let whole = Group {
                cases: groups
                    .iter()
                    .flat_map(|group| group.cases.clone())
                    .collect(),
                has_orphans: groups.iter().any(|group| group.has_orphans),
            };
            tokio::select! {
                biased;
                () = self.engine.stop.cancelled() => return Ok(()),
                () = limits.pace() => {}
            }
            // The guards run again after a pause, which is when exclusions get added.
            if *self.engine.paused.borrow() {
                self.rows
                    .fail(self.events, whole.suspects(), Fault::busy(Reason::Paused))?;
                continue;
            }
            let name = &self.rows.table(id).name;
            self.events
                .emit(RepairEvent::Activity(Activity::Repairing(name)));
            let began = Instant::now();
            if proven_at.elapsed() > RENEW_AFTER {
                premises = premises
                    .renew(self.servers, &mut self.engine.evidence)
                    .await?;
                proven_at = began;
            }
            let mut plan = self.plan(&whole, &hazards, write_risk.is_some());
            let mut called_off = Vec::new();
            // No single row is to blame for a table that cannot be locked, or cannot be scanned.
            let locks_rows = table.is_transactional() && !table.is_keyless();
            match self
                .write(&whole, &mut plan, premises, &mut called_off)
                .await
            {
                Ok(()) => limits.count_write(began, whole.cases.len()),
                Err(Fault::Fatal(error)) => return Err(Fault::Fatal(error)),
                // One row must not hold up the others.
                Err(_) if !called_off.is_empty() => {
                    let mut faults: HashMap<Suspect, Fault> = called_off.into_iter().collect();
                    let mut rest = Vec::new();
                    for group in groups {
                        match group
                            .cases
                            .iter()
                            .find_map(|case| faults.remove(&case.suspect))
                        {
                            Some(fault) => self.give_up(&group, fault)?,
                            None => rest.push(group),
                        }
                    }
                    transactions.extend((!rest.is_empty()).then_some(rest));
                }
                Err(fault)
                    if groups.len() > 1 && (locks_rows || matches!(fault, Fault::Refused(_))) =>
                {
                    let (first, second) = groups.split_at(groups.len() / 2);
                    transactions.extend([second.to_vec(), first.to_vec()]);
                }
                Err(fault) => {
                    let fault = self.rows.unless_altered(self.servers, id, fault).await;
                    self.give_up(&whole, fault)?;
                }
            }
        }
        Ok(())
    }

    fn give_up(&mut self, group: &Group, fault: Fault) -> anyhow::Result<()> {
        let suspects = group.suspects();
        suspects
            .iter()
            .for_each(|it| self.rows.states.note_contention(*it));
        self.rows.fail(self.events, suspects, fault)
    }

    async fn prove_premises(&mut self, id: TableId) -> Result<Premises, Fault> {
        let tracked = self.rows.history.window.table(id);
        let mut pending_ddl = self
            .rows
            .history
            .effects
            .schema
            .upcoming(&tracked.definition.name);
        let is_altered = pending_ddl.next().is_some();
        Premises::prove(
            self.servers,
            &mut self.engine.evidence,
            &tracked.definition,
            &tracked.name_on_source,
            is_altered,
        )
        .await
    }

    /// Refuses the groups that must not be written, and returns the others.
    async fn guard(
        &mut self,
        id: TableId,
        hazards: &Arc<TableHazards>,
        write_risk: Option<LocalWriteRisk>,
        groups: Vec<Group>,
    ) -> Result<Vec<Group>, Fault> {
        let table = self.rows.table(id).clone();
        self.engine
            .exclusions
            .locate(self.servers, &mut self.engine.evidence)
            .await?;
        let mut unvouched = None;
        if let Some(write_risk) = write_risk {
            let zone = self.servers.clocks().await?.log_zone;
            let times = self.provenance.errors.iter().filter_map(|error| error.time);
            let since = times.map(|time| time.instant(&zone).as_second()).min();
            unvouched = self
                .engine
                .live_writes
                .update(self.servers, write_risk, &table, since)
                .await?
                .err();
        }

        let capabilities = self.engine.writer.capabilities();
        let mut permitted = Vec::new();
        for group in groups {
            let plan = self.plan(&group, hazards, false);
            let mut keys = plan.repairs.iter().map(|repair| &repair.key);
            let verdict = if keys
                .clone()
                .any(|key| self.engine.exclusions.protects(&table.name, key))
            {
                Err(Fault::refused(Reason::Excluded))
            } else if let Some(reason) = &unvouched {
                Err(Fault::refused(Reason::LocalWritesUnknown(reason.clone())))
            } else if let Some(write_risk) = write_risk
                .filter(|_| keys.any(|key| self.engine.live_writes.includes(&table.name, key)))
            {
                Err(Fault::refused(Reason::WrittenLocally(write_risk)))
            } else if may_respell_local_data(&table, &plan.repairs) {
                Err(Fault::refused(Reason::RespelledKey))
            } else if capabilities.reaches_other_replicas
                && (group.cases.iter())
                    .any(|case| self.rows.states.unverified.contains_key(&case.suspect))
            {
                Err(Fault::refused(Reason::RewriteDidNotHelp))
            } else {
                self.permit(&plan).await
            };
            match verdict {
                Ok(()) => permitted.push(group),
                Err(Fault::Refused(reason)) => {
                    for case in &group.cases {
                        let damage = Damage::between(&table, &case.local, &case.expected.held);
                        let finding = Finding {
                            damage: Some(&damage),
                            ..Finding::because(Outcome::Refused, &reason)
                        };
                        self.rows.settle(self.events, case.suspect, finding);
                    }
                }
                Err(fault) => self.rows.fail(self.events, group.suspects(), fault)?,
            }
        }
        Ok(permitted)
    }

    async fn permit(&mut self, plan: &Plan) -> Result<(), Fault> {
        let capabilities = self.engine.writer.capabilities();
        guards::permit(
            capabilities,
            Role::Replica,
            &plan.hazards,
            &plan.table,
            &plan.repairs,
        )?;
        // Triggers that the applier fires may rightly have made the row what it is.
        let has_fired_on_source =
            (plan.map.as_ref()).is_some_and(|map| map.flags() & TableMap::HAS_TRIGGERS != 0);
        if let Some(refusal) = plan
            .hazards
            .if_applier_fires_triggers()
            .filter(|_| !has_fired_on_source)
        {
            return Err(Fault::refused(refusal));
        }
        self.engine.writer.permit(self.servers, plan).await
    }

    fn errors_behind(&self, group: &Group) -> Vec<ErrorRecord> {
        let incident = |case: &BrokenRow| self.rows.states.incident(case.suspect);
        let incidents: BTreeSet<u32> = group.cases.iter().filter_map(incident).collect();
        // A huge transaction has thousands of errors, which all of its many writes would repeat.
        let errors = |incident| self.provenance.errors_of(incident, TRANSACTION_ROWS);
        incidents.into_iter().flat_map(errors).collect()
    }

    /// Sorts groups into transactions, last first.
    fn pack(
        &self,
        table: &Table,
        groups: Vec<Group>,
        most_rows: usize,
        most_bytes: usize,
    ) -> Vec<Vec<Group>> {
        let mut transactions: Vec<Vec<Group>> = Vec::new();
        let mut shared = Vec::new();
        let (mut rows, mut bytes) = (0, 0);
        for group in groups {
            let is_contended = |case: &BrokenRow| self.rows.states.is_contended(case.suspect);
            if !table.is_keyless() && group.cases.iter().any(is_contended) {
                transactions.push(vec![group]);
                continue;
            }
            (rows, bytes) = (rows + group.cases.len(), bytes + group.bytes());
            shared.push(group);
            if rows >= most_rows || bytes >= most_bytes {
                transactions.push(std::mem::take(&mut shared));
                (rows, bytes) = (0, 0);
            }
        }
        transactions.extend((!shared.is_empty()).then_some(shared));
        transactions.reverse();
        transactions
    }

    fn plan(&self, group: &Group, hazards: &Arc<TableHazards>, only_if_unchanged: bool) -> Plan {
        let window = &self.rows.history.window;
        let tracked = window.table(group.cases[0].suspect.table);
        let repair = |case: &BrokenRow| Repair {
            key: window.key(case.suspect).clone(),
            old: case.local.clone(),
            new: case.expected.held.clone(),
        };
        Plan {
            table: tracked.definition.clone(),
            name_on_source: tracked.name_on_source.clone(),
            repairs: group.cases.iter().map(repair).collect(),
            errors: Vec::new(),
            has_orphans: group.has_orphans,
            only_if_unchanged,
            hazards: hazards.clone(),
            map: tracked.map.clone(),
        }
    }

    async fn write(
        &mut self,
        group: &Group,
        plan: &mut Plan,
        premises: Premises,
        called_off: &mut Vec<(Suspect, Fault)>,
    ) -> Result<(), Fault> {
        plan.errors = self.errors_behind(group);
        let mut final_check = Recheck {
            history: &mut self.rows.history,
            on_contradiction: self.engine.policy.on_contradiction,
            cases: &group.cases,
            awaited: Vec::new(),
            called_off: Vec::new(),
        };
        let writer = &mut self.engine.writer;
        let effect = writer
            .write(self.servers, plan, premises, &mut final_check, self.events)
            .await;
        *called_off = final_check.called_off;
        let awaited = match effect? {
            WriteEffect::Committed => final_check.awaited,
            WriteEffect::Queued => {
                self.queue(group, plan);
                return Ok(());
            }
            WriteEffect::Replicating => self.latest_changes(group).await?,
        };

        if &*plan.table.name.schema == "mysql" {
            self.events.emit(RepairEvent::Notice(GRANT_TABLE_WRITTEN));
        }
        for (index, (case, repair)) in group.cases.iter().zip(&plan.repairs).enumerate() {
            let damage = Damage::between(&plan.table, &repair.old, &repair.new);
            let awaited = awaited.get(index).copied().flatten();
            if awaited.is_none() && case.expected.proof != Proof::TrustedLater {
                self.rows.states.forget_outcome(case.suspect);
                self.settle_case(case, Outcome::Repaired, &damage);
                continue;
            }
            let remark = remark(&plan.table, case);
            self.rows.states.expect_again(
                case.suspect,
                Unverified { damage, remark },
                awaited.map(Prerequisite::Applied),
            );
        }
        Ok(())
    }

    fn queue(&mut self, group: &Group, plan: &Plan) {
        for (case, repair) in group.cases.iter().zip(&plan.repairs) {
            let repair = QueuedRepair {
                table: plan.table.clone(),
                key: repair.key.clone(),
                damage: Damage::between(&plan.table, &repair.old, &repair.new),
                remark: remark(&plan.table, case),
            };
            self.rows.states.queue(case.suspect, repair);
        }
    }

    /// For each row, the last transaction in the source's binlog that touches it.
    async fn latest_changes(
        &mut self,
        group: &Group,
    ) -> Result<Vec<Option<TransactionHeader>>, Fault> {
        self.rows.history.advance_to_end(self.servers).await?;
        let mut histories = RowHistories::new(&self.rows.history.base, None);
        let latest = |case: &BrokenRow| {
            let entries = histories.load(&self.rows.history, case.suspect)?;
            Ok(entries.last().map(|entry| entry.at.trx))
        };
        group.cases.iter().map(latest).collect()
    }

    fn settle_case(&mut self, case: &BrokenRow, outcome: Outcome, damage: &Damage) {
        let remark = remark(self.rows.table(case.suspect.table), case);
        let finding = Finding {
            damage: Some(damage),
            reason: remark.as_deref(),
            ..Finding::of(outcome)
        };
        self.rows.settle(self.events, case.suspect, finding);
    }
}

/// Whether a missing row and a stray one in its way may be one row, whose local values would be lost.
fn may_respell_local_data(table: &Table, group: &[Repair]) -> bool {
    table.has_local_data()
        && table.has_text_key()
        && group.iter().any(|it| it.old.is_none())
        && group.iter().any(|it| it.new.is_none())
}

/// What the operator should know about a proof that is not the usual one.
fn remark(table: &Table, case: &BrokenRow) -> Option<Arc<Reason>> {
    Some(match &case.expected.proof {
        _ if table.is_keyless() => Reason::Copies {
            had: table.copies(&case.local),
            wanted: table.copies(&case.expected.held),
        }
        .into(),
        Proof::Confirmed => return None,
        Proof::SelectAlone => Reason::BySelect.into(),
        Proof::ImageAlone(what) if case.known_images.iter().any(|it| it.is_from_beyond) => {
            Reason::BySourceBeyond(what.clone()).into()
        }
        Proof::ImageAlone(what) => Reason::ByImage(what.clone()).into(),
        Proof::Trusted | Proof::TrustedLater => Reason::ByTrustedSelect.into(),
    })
}
