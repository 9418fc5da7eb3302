//! Compares suspects with what they should be, without locks.

use std::sync::Arc;

use super::evidence::{Witness, entries, entries_since_select, steps, with_witnesses};
use super::ledger::{Finding, Gate, UNVERIFIED};
use super::round::Origin;
use super::{Engine, Round};
use crate::connection::Sql;
use crate::history::{Entry, History, Suspect, TableId, Until};
use crate::link::Link;
use crate::premises::{self, Filtered};
use crate::report::{Contradiction, Outcome, Report};
use crate::rule::{self, Doubt, Event, Expected, Held, Proof, Step, Verdict};
use crate::server::{Action, Applied, Filter, Place, Progress, Shown, Standing};
use crate::table::lookup::{self, Lock};
use crate::table::{Key, RowsByKey, Table};
use crate::write::Fault;

pub(super) const IN_DOUBT: &str =
    "the replica's position is known only within bounds, and this row changes within them";
pub(super) const MOVED: &str =
    "the replica's position was changed while its rows were being checked";

/// A row that is proven broken.
#[derive(Clone)]
pub(super) struct Case {
    pub suspect: Suspect,
    pub local: Held,
    pub expected: Expected,
    /// What the source's SELECT returned, and which transactions it saw.
    pub select: Held,
    pub shown: Arc<Shown>,
    pub witnesses: Vec<Witness>,
}

impl Round {
    /// Settles the suspects of one table that are healthy or cannot be judged, and returns the rest.
    pub(super) async fn examine(
        &mut self,
        engine: &mut Engine,
        report: &mut Report,
        mut suspects: Vec<Suspect>,
    ) -> Result<Vec<Case>, Fault> {
        let link = &mut engine.link;
        let id = suspects[0].table;
        let table = self.history.window.table(id).definition.clone();
        if suspects
            .iter()
            .any(|&suspect| !self.history.window.is_caught_up(suspect))
        {
            self.history.catch_up(link).await?;
        }

        let progress = link
            .replica_gauge
            .open_snapshot(&mut link.pair.replica)
            .await?;
        self.status = progress.status.clone();
        let local = self
            .read_and_end(&mut link.pair.replica, &table, &suspects)
            .await;
        self.require_definition(id, &progress.applied, false)?;
        let mut local = local?;
        let bytes: usize = local.values().map(|row| row.as_bytes().len()).sum();
        self.row_bytes
            .extend(bytes.checked_div(local.len()).map(|mean| (id, mean)));
        self.admit_other_spellings(link, &suspects, &local).await?;

        let applied = &progress.applied;
        if suspects
            .iter()
            .any(|suspect| self.ledger.gates.contains_key(suspect))
        {
            // What they wait for may be the end of an XA transaction that we have not read yet.
            let end = link.source_end().await?;
            self.history
                .advance(link, Until::Place((&end).into()))
                .await?;
        }
        suspects.retain(|&suspect| self.is_due(suspect, applied));
        self.follow_leads(link, &suspects, &local, applied).await?;
        let is_sweep = matches!(self.origin, Origin::Sweep { .. });
        if is_sweep {
            self.screen(link, report, &mut suspects, &local, applied)
                .await?;
            if self.is_sifting {
                self.ledger.fresh.append(&mut suspects);
            }
        }
        if suspects.is_empty() {
            return Ok(Vec::new());
        }

        let (mut selected, shown) = self.ask_source(link, &suspects, applied).await?;
        if !self.history.contains(applied) {
            self.is_outdated = true;
            link.evidence.forget_history();
            return Err(Fault::busy(MOVED));
        }
        self.require_definition(id, applied, true)?;
        let in_force = match self.history.filter_on(&table.name) {
            None if is_sweep => premises::filter_in_force(&mut link.pair).await?,
            seen => seen,
        };
        let mut cases = Vec::new();
        for suspect in suspects {
            let key = self.history.window.key(suspect);
            let (local, select) = (local.remove(key), selected.remove(key));
            let entries = entries_since_select(&self.history, suspect, applied, &shown)?;
            let logged = steps(&self.history, &entries, applied, Some(&shown));
            let search = engine.search.as_ref();
            let witnesses = search.map_or(Vec::new(), |it| it.witnesses(&table.name, key).to_vec());
            let steps = with_witnesses(&entries, &logged, &witnesses);
            let verdict = rule::judge(&*table, &steps, &select, engine.policy.on_contradiction);
            if matches!(&verdict, Verdict::Proven(it) if !it.admits(&*table, &local)) {
                // An error shows that the applier expects the row to be as on the source.
                let counts = |filter: &Filter| is_sweep || *filter != Filter::Trigger;
                let filters = entries.iter().map(|it| it.at.stamp.filtered.filter(counts));
                let history: Vec<_> = logged.iter().zip(filters).collect();
                match premises::judge_filtered(&*table, &history, &local, in_force) {
                    Filtered::IsDrift => {}
                    Filtered::IsRight => {
                        let finding = Finding::of(Outcome::InSync);
                        self.ledger
                            .settle(&self.history.window, report, suspect, finding);
                        continue;
                    }
                    Filtered::MayDiffer(why) => {
                        self.fail(report, [suspect], Fault::refused(why))?;
                        continue;
                    }
                }
            }
            match verdict {
                Verdict::Proven(expected) => {
                    let case = Case {
                        suspect,
                        local,
                        expected,
                        select,
                        shown: shown.clone(),
                        witnesses,
                    };
                    cases.extend(self.weigh(report, &table, &progress, case));
                }
                Verdict::Unproven(doubt) => {
                    let looks_fine = match doubt {
                        Doubt::PartialImage => {
                            rule::will_be_right(&*table, &steps, &select, &local)
                        }
                        _ => suits_next_change(&logged, &local),
                    };
                    // The columns that cannot be known are about to be overwritten.
                    if doubt == Doubt::PartialImage && looks_fine && is_sweep {
                        let finding = Finding::of(Outcome::InSync);
                        self.ledger
                            .settle(&self.history.window, report, suspect, finding);
                        continue;
                    }
                    if let Some(search) = &mut engine.search
                        && matches!(doubt, Doubt::PartialImage | Doubt::Opaque(_))
                        && self.may_be_in_the_way(&entries, looks_fine, search.is_ahead_of_applier)
                    {
                        search.wanted.push(suspect);
                    }
                    let on_applier = doubt != Doubt::SourceBehind;
                    self.ledger
                        .wait(suspect, doubt.to_string().into(), on_applier);
                }
                // A commit can reach the replica a moment before the source shows it.
                Verdict::Contradicted { .. } if !self.ledger.note_contradiction(suspect) => {
                    self.ledger.fresh.push(suspect);
                }
                Verdict::Contradicted { image, select } => {
                    let reason = "the source's row differs from its own binlog, so it was changed \
                                  off the log; --trust-upstream takes the source's present row";
                    let finding = Finding {
                        contradiction: Some(&Contradiction { image, select }),
                        ..Finding::because(Outcome::Refused, reason)
                    };
                    self.ledger
                        .settle(&self.history.window, report, suspect, finding);
                }
            }
        }
        Ok(cases)
    }

    /// Whether an unproven row is worth a search: the applier has stopped, and may have done so on it.
    fn may_be_in_the_way(
        &self,
        entries: &[Entry],
        looks_fine: bool,
        is_ahead_of_applier: bool,
    ) -> bool {
        let has_failed = |entry: &Entry| {
            matches!(entry.event, Event::Change(_))
                && self.history.failed.contains(&entry.at.stamp.mark.start)
        };
        // Any other row of such a round holds a unique value that is needed, or is a missing parent.
        let is_implied =
            matches!(self.origin, Origin::Errors { .. }) && !entries.iter().any(has_failed);
        let has_stopped = !self.status.applier_running && self.status.applier_error.is_some();
        (has_stopped || is_ahead_of_applier) && (is_implied || !looks_fine)
    }

    /// Returns the case if its row is to be written.
    fn weigh(
        &mut self,
        report: &mut Report,
        table: &Table,
        progress: &Progress,
        case: Case,
    ) -> Option<Case> {
        let Case {
            suspect, expected, ..
        } = &case;
        let is_certain = expected.or_later.is_empty();
        if !expected.admits(table, &case.local) {
            if is_certain || (progress.is_tight && progress.status.applier_running) {
                return Some(case);
            }
            self.ledger.wait(*suspect, IN_DOUBT.into(), true);
        } else if expected.proof == Proof::TrustedLater {
            let reason = "the source's present row is taken once the replica has applied the row's pending changes";
            self.ledger.wait(*suspect, reason.into(), true);
        } else if is_certain
            || !self.ledger.announces_healthy
            || self.ledger.unverified.contains_key(suspect)
        {
            self.ledger.settle(
                &self.history.window,
                report,
                *suspect,
                Finding::of(Outcome::InSync),
            );
        } else {
            self.ledger.wait(*suspect, IN_DOUBT.into(), true);
        }
        None
    }

    /// Reads the suspects' rows in the session's open snapshot, and ends it.
    pub(super) async fn read_and_end(
        &self,
        sql: &mut Sql,
        table: &Table,
        suspects: &[Suspect],
    ) -> Result<RowsByKey, Fault> {
        let keys: Vec<Key> = suspects
            .iter()
            .map(|&suspect| self.history.window.key(suspect).clone())
            .collect();
        let rows = lookup::by_keys(sql, table, &keys, Lock::None).await;
        let ended = sql.run("COMMIT").await;
        let rows = match rows {
            Ok(rows) => rows,
            Err(error) => return Err(Fault::explained(sql, Action::ReadRows, error).await),
        };
        ended?;
        Ok(table.by_key(rows))
    }

    /// Fails unless the table's definition, as it was loaded, is the one at the replica's position.
    pub(super) fn require_definition(
        &mut self,
        table: TableId,
        applied: &Applied,
        strictly: bool,
    ) -> Result<(), Fault> {
        let outdated = require_definition(&self.history, table, applied, strictly);
        self.is_outdated |= matches!(outdated, Err(Fault::Busy(_)));
        outdated
    }

    /// A statement can fail because of DDL that the replica has applied and we have not read yet.
    /// That is a reason to look again, and none to refuse.
    pub(super) async fn unless_altered(
        &mut self,
        link: &mut Link,
        table: TableId,
        fault: Fault,
    ) -> Fault {
        if !matches!(fault, Fault::Refused(_)) {
            return fault;
        }
        let check = async {
            let applied = link.progress().await?.applied;
            let end = Place::from(&link.source_end().await?).min(applied.received);
            self.history.advance(link, Until::Place(end)).await?;
            self.require_definition(table, &applied, true)
        };
        match check.await {
            Ok(()) | Err(Fault::Refused(_)) => fault,
            Err(cause) => cause,
        }
    }

    /// Whether the replica has applied what a suspect was waiting for.
    fn is_due(&mut self, suspect: Suspect, applied: &Applied) -> bool {
        let awaited = match self.ledger.gates.get(&suspect).map(|gate| &**gate) {
            None => return true,
            Some(Gate::Applied(stamp)) => Some(stamp),
            Some(Gate::Resolved(prepare)) => self.history.effects.resolution(prepare),
        };
        if awaited.is_some_and(|stamp| self.history.standing(applied, stamp) == Standing::Applied) {
            self.ledger.gates.remove(&suspect);
            return true;
        }
        let reason = match awaited {
            None => "its XA transaction is prepared, and neither committed nor rolled back",
            Some(_) if self.ledger.unverified.contains_key(&suspect) => UNVERIFIED,
            Some(_) => "the replica has not committed the failed transaction yet",
        };
        self.ledger.wait(suspect, reason.into(), true);
        false
    }

    /// Settles the rows that equal a whole image, so that the source is asked only about the rest.
    async fn screen(
        &mut self,
        link: &mut Link,
        report: &mut Report,
        suspects: &mut Vec<Suspect>,
        local: &RowsByKey,
        applied: &Applied,
    ) -> Result<(), Fault> {
        for is_second_look in [false, true] {
            let Some(first) = suspects.first() else { break };
            let id = first.table;
            if is_second_look {
                if self.is_sifting {
                    break;
                }
                // The replica may have applied changes that lie beyond the stretch that was swept.
                let end = Place::from(&link.source_end().await?).min(applied.received);
                self.history
                    .advance(link, Until::Beyond(applied, end))
                    .await?;
                self.require_definition(id, applied, false)?;
            }
            let window = &self.history.window;
            let mut doubtful = Vec::new();
            for suspect in suspects.drain(..) {
                let steps = steps(
                    &self.history,
                    &entries(&self.history, suspect, applied)?,
                    applied,
                    None,
                );
                let local = local.get(window.key(suspect)).cloned();
                if rule::is_right(&*window.table(id).definition, &steps, &local) {
                    self.ledger
                        .settle(window, report, suspect, Finding::of(Outcome::InSync));
                } else {
                    doubtful.push(suspect);
                }
            }
            *suspects = doubtful;
        }
        Ok(())
    }
}

/// Whether the row is there if its next change needs one, and else is not.
fn suits_next_change(steps: &[Step], local: &Held) -> bool {
    let pending = steps
        .iter()
        .filter(|step| step.replica != Standing::Applied);
    let mut changes = pending.filter_map(|step| match &step.event {
        Event::Change(change) => Some(change),
        Event::Opaque(_) => None,
    });
    changes
        .next()
        .is_some_and(|next| next.before.is_some() == local.is_some())
}

/// `Busy` means that the definition is outdated. Unless `strictly`, DDL under way is no obstacle.
pub(super) fn require_definition(
    history: &History,
    table: TableId,
    applied: &Applied,
    strictly: bool,
) -> Result<(), Fault> {
    let name = &history.window.table(table).definition.name;
    if history.effects.has_misread() {
        return Err(Fault::busy(
            "a table was altered while its rows were being checked",
        ));
    }
    for entry in history.effects.schema.upcoming(name) {
        let stamp = &entry.at.stamp;
        if history.standing(applied, stamp) == Standing::Applied {
            return Err(Fault::busy(format!(
                "the replica has just applied {}",
                entry.what
            )));
        } else if strictly && history.may_have_begun(applied, stamp) {
            return Err(Fault::early(format!(
                "the replica may be applying {}",
                entry.what
            )));
        }
    }
    match history.why_unreadable(table).filter(|_| strictly) {
        Some(reason) => Err(Fault::Refused(reason.clone())),
        None => Ok(()),
    }
}
