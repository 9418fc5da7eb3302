//! Takes broken rows through the guards to the writer.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use tokio::time::Instant;

use super::evidence::entries;
use super::examine::Case;
use super::ledger::{Finding, Gate, QueuedRepair, Unverified};
use super::recheck::Recheck;
use super::round::Origin;
use super::{Engine, Round};
use crate::guards::Exposure;
use crate::history::{Suspect, TableId, Until};
use crate::link::Link;
use crate::premises::Premises;
use crate::report::{Damage, Outcome, Report};
use crate::rule::Proof;
use crate::server::Stamp;
use crate::suspects::error_log::ErrorRecord;
use crate::suspects::locate::Incident;
use crate::table::{Row, lookup};
use crate::write::{Fault, Landing, Plan, Repair};

/// A transaction holds the applier back, so it stays short.
const TRANSACTION_ROWS: usize = 250;
const TRANSACTION_BYTES: usize = 4 << 20;

/// A rate limit can put much time between the proof and the write.
const RENEW_AFTER: Duration = Duration::from_millis(100);

const PAUSED: &str = "repairs are paused; RESUME on the console lets them go on";

/// Rows that stand in one another's way, and so are written together or not at all.
#[derive(Clone, Default)]
pub(super) struct Group {
    pub cases: Vec<Case>,
    pub has_orphans: bool,
}

impl Group {
    pub fn suspects(&self) -> Vec<Suspect> {
        self.cases.iter().map(|case| case.suspect).collect()
    }

    fn bytes(&self) -> usize {
        let rows = self
            .cases
            .iter()
            .flat_map(|case| [&case.local, &case.expected.held]);
        rows.flatten().map(|row| row.as_bytes().len()).sum()
    }
}

impl Round {
    /// Settles suspects of one table, or leaves them waiting.
    pub(super) async fn mend(
        &mut self,
        engine: &mut Engine,
        report: &mut Report,
        suspects: Vec<Suspect>,
    ) -> Result<(), Fault> {
        let id = suspects[0].table;
        let groups = self.gather(engine, report, suspects).await?;
        if groups.is_empty() {
            return Ok(());
        }
        let mut premises = self.prove_premises(&mut engine.link, id).await?;
        let mut proven_at = Instant::now();
        let exposure = Exposure::of(&mut engine.link, &self.status).await?;
        let groups = self.guard(engine, report, id, exposure, groups).await?;
        let groups = self.see_to_parents(engine, report, id, groups).await?;

        if engine.policy.dry_run {
            let table = self.history.window.table(id).definition.clone();
            for case in groups.iter().flat_map(|group| &group.cases) {
                let damage = Damage::between(&table, &case.local, &case.expected.held);
                self.settle_case(report, case, Outcome::WouldRepair, &damage);
            }
            return Ok(());
        }

        let limits = engine.policy.limits.clone();
        let rows = groups.iter().map(|group| group.cases.len()).sum();
        if limits.admit(rows).is_err() {
            engine.stop.cancel();
            return Ok(());
        }
        let most_rows = TRANSACTION_ROWS
            .min(limits.transaction_rows())
            .min(engine.writer.transaction_rows());
        let mut transactions = self.pack(groups, most_rows);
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
                () = engine.stop.cancelled() => return Ok(()),
                () = limits.pace() => {}
            }
            // The guards run again after a pause, which is when exclusions get added.
            if report.monitor.is_paused() {
                self.fail(report, whole.suspects(), Fault::busy(PAUSED))?;
                continue;
            }
            report.progress(|| {
                format!(
                    "repairing rows of {}",
                    self.history.window.table(id).definition.name
                )
            });
            let began = Instant::now();
            if proven_at.elapsed() > RENEW_AFTER {
                premises = premises.renew(&mut engine.link).await?;
                proven_at = began;
            }
            match self
                .write(engine, report, &whole, premises, exposure.is_some())
                .await
            {
                Ok(()) => limits.count_write(began, whole.cases.len()),
                Err(Fault::Fatal(error)) => return Err(Fault::Fatal(error)),
                // One row must not hold up the others.
                Err(_) if groups.len() > 1 => {
                    let (first, second) = groups.split_at(groups.len() / 2);
                    transactions.extend([second.to_vec(), first.to_vec()]);
                }
                Err(fault) => {
                    let fault = self.unless_altered(&mut engine.link, id, fault).await;
                    whole
                        .cases
                        .iter()
                        .for_each(|case| self.ledger.note_contention(case.suspect));
                    self.fail(report, whole.suspects(), fault)?;
                }
            }
        }
        Ok(())
    }

    async fn prove_premises(&self, link: &mut Link, id: TableId) -> Result<Premises, Fault> {
        let tracked = self.history.window.table(id);
        let mut pending_ddl = self
            .history
            .effects
            .schema
            .upcoming(&tracked.definition.name);
        let is_altered = pending_ddl.next().is_some();
        Premises::prove(
            link,
            &tracked.definition,
            &tracked.name_on_source,
            is_altered,
        )
        .await
    }

    /// Examines the suspects, then the rows that hold unique values which the broken ones need,
    /// and so on to the end of each chain.
    async fn gather(
        &mut self,
        engine: &mut Engine,
        report: &mut Report,
        mut todo: Vec<Suspect>,
    ) -> Result<Vec<Group>, Fault> {
        let id = todo[0].table;
        let table = self.history.window.table(id).definition.clone();
        let mut seen: HashSet<Suspect> = todo.iter().copied().collect();
        let mut broken: IndexMap<Suspect, Case> = IndexMap::new();
        let mut blockers: Vec<[Suspect; 2]> = Vec::new();
        while !todo.is_empty() {
            let cases = self
                .examine(engine, report, std::mem::take(&mut todo))
                .await?;
            let (needy, rows): (Vec<Suspect>, Vec<Row>) = cases
                .iter()
                .filter_map(|case| Some((case.suspect, case.expected.held.clone()?)))
                .unzip();
            broken.extend(cases.into_iter().map(|case| (case.suspect, case)));
            if rows.is_empty() || table.collides_only_by_exact_key() {
                break;
            }
            for collision in lookup::colliding(&mut engine.link.pair.replica, &table, &rows).await?
            {
                let suspect = needy[collision.with];
                let holder = self.admit(suspect, id, collision.key);
                if holder != suspect {
                    blockers.push([suspect, holder]);
                    let is_refused = self.ledger.outcome(holder) == Some(Outcome::Refused);
                    todo.extend((seen.insert(holder) && !is_refused).then_some(holder));
                }
            }
        }

        let mut neighbours: HashMap<Suspect, Vec<Suspect>> = HashMap::new();
        let mut stuck: HashMap<Suspect, Suspect> = HashMap::new();
        for [suspect, holder] in blockers {
            if broken.contains_key(&holder) {
                neighbours.entry(suspect).or_default().push(holder);
                neighbours.entry(holder).or_default().push(suspect);
            } else {
                stuck.insert(suspect, holder);
            }
        }
        let mut groups = Vec::new();
        for first in broken.keys().copied().collect::<Vec<_>>() {
            let mut group = Group::default();
            let mut reached = vec![first];
            while let Some(suspect) = reached.pop() {
                group.cases.extend(broken.swap_remove(&suspect));
                reached.extend(neighbours.remove(&suspect).into_iter().flatten());
            }
            match group.cases.iter().find_map(|case| stuck.get(&case.suspect)) {
                Some(&holder) => self.fail(report, group.suspects(), self.blocked_by(holder))?,
                None => groups.extend((!group.cases.is_empty()).then_some(group)),
            }
        }
        Ok(groups)
    }

    fn blocked_by(&self, holder: Suspect) -> Fault {
        let window = &self.history.window;
        let key = window
            .table(holder.table)
            .definition
            .key_text(window.key(holder));
        let blocked = format!("the row with {key} holds a unique value that this row needs");
        match (self.ledger.outcome(holder), self.ledger.waits.get(&holder)) {
            (Some(Outcome::Refused), _) => Fault::refused(format!("{blocked}, and was refused")),
            (None, Some(wait)) if wait.on_applier => {
                Fault::early(format!("{blocked}, and is deferred"))
            }
            _ => Fault::busy(format!(
                "{blocked}; do both servers have the same unique keys?"
            )),
        }
    }

    /// Refuses the groups that must not be written, and returns the others.
    async fn guard(
        &mut self,
        engine: &mut Engine,
        report: &mut Report,
        id: TableId,
        exposure: Option<Exposure>,
        groups: Vec<Group>,
    ) -> Result<Vec<Group>, Fault> {
        let table = self.history.window.table(id).definition.clone();
        engine.exclusions.locate(&mut engine.link).await?;
        let mut unvouched = None;
        if let Some(exposure) = exposure {
            let zone = engine.link.clocks().await?.log_zone;
            let times = self.errors().iter().filter_map(|error| error.time);
            let since = times.map(|time| time.instant(&zone).as_second()).min();
            unvouched = engine
                .live_writes
                .update(&mut engine.link, exposure, &table, since)
                .await?
                .err();
        }

        let mut permitted = Vec::new();
        for group in groups {
            let plan = self.plan(&group, false, report);
            let mut keys = plan.repairs.iter().map(|repair| &repair.key);
            let verdict = if keys
                .clone()
                .any(|key| engine.exclusions.protects(&table.name, key))
            {
                Err(Fault::refused(
                    "an error that is excluded in the patch log protects this row; delete that line to have it repaired",
                ))
            } else if let Some(reason) = &unvouched {
                Err(Fault::refused(reason))
            } else if let Some(exposure) =
                exposure.filter(|_| keys.any(|key| engine.live_writes.includes(&table.name, key)))
            {
                Err(Fault::refused(format!(
                    "{exposure}, and its binlog shows that somebody else wrote this row; decide by hand which value is right"
                )))
            } else if engine.writer.reaches_other_replicas()
                && (group.cases.iter())
                    .any(|case| self.ledger.unverified.contains_key(&case.suspect))
            {
                Err(Fault::refused(
                    "it was rewritten on the source, and the replica has applied that, yet still has it wrong; use --repair-on local",
                ))
            } else {
                engine.writer.permit(&mut engine.link, &plan).await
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
                        self.ledger
                            .settle(&self.history.window, report, case.suspect, finding);
                    }
                }
                Err(fault) => self.fail(report, group.suspects(), fault)?,
            }
        }
        Ok(permitted)
    }

    /// Sorts groups into transactions, last first.
    fn pack(&self, groups: Vec<Group>, most_rows: usize) -> Vec<Vec<Group>> {
        let mut transactions: Vec<Vec<Group>> = Vec::new();
        let mut shared = Vec::new();
        let (mut rows, mut bytes) = (0, 0);
        for group in groups {
            if group.has_orphans
                || group
                    .cases
                    .iter()
                    .any(|case| self.ledger.is_contended(case.suspect))
            {
                transactions.push(vec![group]);
                continue;
            }
            (rows, bytes) = (rows + group.cases.len(), bytes + group.bytes());
            shared.push(group);
            if rows >= most_rows || bytes >= TRANSACTION_BYTES {
                transactions.push(std::mem::take(&mut shared));
                (rows, bytes) = (0, 0);
            }
        }
        transactions.extend((!shared.is_empty()).then_some(shared));
        transactions.reverse();
        transactions
    }

    fn plan(&self, group: &Group, only_if_unchanged: bool, report: &Report) -> Plan {
        let window = &self.history.window;
        let tracked = window.table(group.cases[0].suspect.table);
        let repair = |case: &Case| Repair {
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
            writes: report.writes.clone(),
            map: tracked.map.clone(),
        }
    }

    fn errors(&self) -> &[ErrorRecord] {
        match &self.origin {
            Origin::Errors { errors, .. } => errors,
            Origin::Sweep { .. } => &[],
        }
    }

    fn errors_behind(&self, group: &Group) -> Vec<ErrorRecord> {
        let Origin::Errors {
            errors, incidents, ..
        } = &self.origin
        else {
            return Vec::new();
        };
        let mut numbers: Vec<u32> = group
            .cases
            .iter()
            .filter_map(|case| self.ledger.incident(case.suspect))
            .collect();
        numbers.sort_unstable();
        numbers.dedup();
        // A huge transaction has thousands of errors, which all of its many writes would repeat.
        let of_incident = |number| {
            let Incident {
                haul,
                errors: indexes,
            } = &incidents[number as usize];
            // MariaDB 11 gives a stopped applier's error no position, so only this can find it again.
            let gtid = haul.stamp.mark.gtid;
            indexes.iter().take(TRANSACTION_ROWS).map(move |&index| {
                let error = errors[index as usize].clone();
                ErrorRecord {
                    gtid: error.gtid.or(gtid),
                    ..error
                }
            })
        };
        numbers.into_iter().flat_map(of_incident).collect()
    }

    async fn write(
        &mut self,
        engine: &mut Engine,
        report: &mut Report,
        group: &Group,
        premises: Premises,
        is_exposed: bool,
    ) -> Result<(), Fault> {
        let mut plan = self.plan(group, is_exposed, report);
        plan.errors = self.errors_behind(group);
        let mut referee = Recheck {
            history: &mut self.history,
            on_contradiction: engine.policy.on_contradiction,
            cases: &group.cases,
            awaited: Vec::new(),
        };
        let landing = engine
            .writer
            .write(&mut engine.link, &mut plan, premises, &mut referee)
            .await?;
        let awaited = match landing {
            Landing::Committed => referee.awaited,
            Landing::Queued => {
                self.queue(group, &plan);
                return Ok(());
            }
            Landing::Replicating => self.latest_changes(engine, group).await?,
        };

        for (index, (case, repair)) in group.cases.iter().zip(&plan.repairs).enumerate() {
            let damage = Damage::between(&plan.table, &repair.old, &repair.new);
            let awaited = awaited.get(index).copied().flatten();
            if awaited.is_none() && case.expected.proof != Proof::TrustedLater {
                self.settle_case(report, case, Outcome::Repaired, &damage);
                continue;
            }
            let remark = remark(case);
            self.ledger.expect_again(
                case.suspect,
                Unverified { damage, remark },
                awaited.map(Gate::Applied),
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
                remark: remark(case),
            };
            self.ledger.queue(case.suspect, repair);
        }
    }

    /// For each row, the last transaction in the source's binlog that touches it.
    async fn latest_changes(
        &mut self,
        engine: &mut Engine,
        group: &Group,
    ) -> Result<Vec<Option<Stamp>>, Fault> {
        let end = engine.link.source_end().await?;
        self.history
            .advance(&mut engine.link, Until::Place((&end).into()))
            .await?;
        let latest = |case: &Case| {
            let entries = entries(&self.history, case.suspect, &self.history.base)?;
            Ok(entries.last().map(|entry| entry.at.stamp))
        };
        group.cases.iter().map(latest).collect()
    }

    fn settle_case(&mut self, report: &mut Report, case: &Case, outcome: Outcome, damage: &Damage) {
        let remark = remark(case);
        let finding = Finding {
            damage: Some(damage),
            reason: remark.as_deref(),
            ..Finding::of(outcome)
        };
        self.ledger
            .settle(&self.history.window, report, case.suspect, finding);
    }
}

/// What the operator should know about a proof that is not the usual one.
fn remark(case: &Case) -> Option<Arc<str>> {
    Some(match &case.expected.proof {
        Proof::Confirmed => return None,
        Proof::SelectAlone => "by the source's SELECT, as the binlog has no usable image".into(),
        Proof::ImageAlone(what) if case.witnesses.iter().any(|it| it.is_from_beyond) => {
            format!("by what the source shows beyond {what}").into()
        }
        Proof::ImageAlone(what) => {
            format!("by the row image alone: the source cannot confirm it across {what}").into()
        }
        Proof::Trusted | Proof::TrustedLater => "by the source's SELECT, against its binlog".into(),
    })
}
