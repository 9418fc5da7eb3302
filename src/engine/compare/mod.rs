//! Compares suspects with what they should be, without locks.

mod groups;
mod hidden_commits;
mod leads;

use std::collections::HashMap;
use std::sync::Arc;

use super::evidence::{RowHistories, steps, with_known_images};
use super::row_states::{Finding, Prerequisite};
use super::rows::Rows;
use super::search::Search;
use crate::dialect::Action;
use crate::events::{Contradiction, Outcome, Sink};
use crate::history::{Entry, Suspect, TableId, Until};
use crate::model::{
    Applied, ApplyState, BinlogOffset, Filter, Progress, ReplicaStatus, SnapshotPosition,
    SourceSnapshot,
};
use crate::premises::{self, Evidence, Filtered};
use crate::reason::Reason;
use crate::rule::{self, Comparer, Doubt, Held, OnContradiction, Proof, Step, StepKind, Verdict};
use crate::server::{Fault, Servers};
use crate::suspects::{Cause, Provenance};
use crate::table::{RowsByKey, Table};

pub(super) use groups::{BrokenRow, Group};
use hidden_commits::Reliance;

/// What the latest read of the replica has shown.
pub(super) struct LastRead {
    pub status: ReplicaStatus,
    /// The mean size of each table's rows, of which a partial image says nothing.
    pub row_bytes: HashMap<TableId, usize>,
}

/// Of one batch of suspects.
pub(super) struct Comparison<'a, 's> {
    pub servers: &'a mut Servers<'s>,
    pub events: &'a mut dyn Sink,
    pub evidence: &'a mut Evidence,
    pub rows: &'a mut Rows,
    pub last_read: &'a mut LastRead,
    pub provenance: &'a Provenance,
    pub search: Option<&'a mut Search>,
    pub on_contradiction: OnContradiction,
    /// Rows that look wrong are only set aside, so that a few among very many share their queries
    /// and their writes.
    pub is_prefiltering: bool,
}

impl Comparison<'_, '_> {
    /// Settles the suspects of one table that are healthy or cannot be judged, and returns the rest.
    async fn examine(&mut self, mut suspects: Vec<Suspect>) -> Result<Vec<BrokenRow>, Fault> {
        let id = suspects[0].table;
        let table = self.rows.table(id).clone();
        if suspects
            .iter()
            .any(|&suspect| !self.rows.history.window.is_caught_up(suspect))
        {
            self.rows.history.catch_up(self.servers).await?;
        }

        let keys = self.rows.keys(&suspects);
        let (local, mut progress) = self.servers.replica.rows(&table, &keys).await?;
        progress.applied.keep_deductions(&self.rows.history.base);
        self.last_read.status = progress.status.clone();
        let local = match local {
            Ok(rows) => Ok(rows),
            Err(error) => {
                Err(Fault::explained(self.servers.replica, Action::ReadRows, error).await)
            }
        };
        self.rows.require_definition(id, &progress.applied, false)?;
        let mut local = local?;
        let bytes: usize = local.values().map(|row| row.as_bytes().len()).sum();
        self.last_read
            .row_bytes
            .extend(bytes.checked_div(local.len()).map(|mean| (id, mean)));
        self.admit_other_spellings(&suspects, &local).await?;

        let applied = &progress.applied;
        if suspects
            .iter()
            .any(|suspect| self.rows.states.prerequisites.contains_key(suspect))
        {
            // What they wait for may be the end of an XA transaction that we have not read yet.
            self.rows.history.advance_to_end(self.servers).await?;
        }
        suspects.retain(|&suspect| self.is_due(suspect, applied));
        self.follow_leads(&suspects, &local, applied).await?;
        let is_sweep = self.provenance.cause != Cause::Error;
        if is_sweep {
            self.screen(&mut suspects, &local, applied).await?;
            if self.is_prefiltering {
                self.rows.states.fresh.append(&mut suspects);
            }
        }
        if suspects.is_empty() {
            return Ok(Vec::new());
        }

        let (mut selected, snapshot) = self.ask_source(&suspects, applied).await?;
        if !self.rows.history.contains(self.servers.binlog, applied) {
            self.rows.is_outdated = true;
            self.evidence.forget_history();
            return Err(Fault::busy(Reason::PositionChanged));
        }
        self.rows.require_definition(id, applied, true)?;
        let in_force = match self.rows.history.filter_on(&table.name) {
            None if is_sweep => premises::filter_in_force(self.servers).await?,
            seen => seen,
        };
        let mut cases = Vec::new();
        let mut histories = RowHistories::new(applied, Some(&snapshot));
        for suspect in suspects {
            let key = self.rows.key(suspect);
            let (local, select) = (local.remove(key), selected.remove(key));
            let entries = histories.load(&self.rows.history, suspect)?;
            let logged = steps(&self.rows.history, &entries, applied, Some(&snapshot));
            let search = self.search.as_ref();
            let known_images =
                search.map_or(Vec::new(), |it| it.known_images(&table.name, key).to_vec());
            let steps = with_known_images(&entries, &logged, &known_images);
            let verdict = rule::judge(&*table, &steps, &select, self.on_contradiction);
            if matches!(&verdict, Verdict::Proven(it) if !it.admits(&*table, &local)) {
                // An error shows that the applier expects the row to be as on the source.
                let counts = |filter: &Filter| is_sweep || *filter != Filter::Trigger;
                let filters = entries.iter().map(|it| it.at.trx.filtered.filter(counts));
                let history: Vec<_> = logged.iter().zip(filters).collect();
                match premises::judge_filtered(&*table, &history, &local, in_force) {
                    Filtered::IsDrift => {}
                    Filtered::IsRight => {
                        let finding = Finding::of(Outcome::InSync);
                        self.rows.settle(self.events, suspect, finding);
                        continue;
                    }
                    Filtered::MayDiffer(why) => {
                        self.rows.fail(
                            self.events,
                            [suspect],
                            Fault::refused(Reason::Filtered(why.to_string())),
                        )?;
                        continue;
                    }
                }
            }
            match verdict {
                Verdict::Proven(expected) => {
                    let case = BrokenRow {
                        suspect,
                        local,
                        expected,
                        select,
                        snapshot: snapshot.clone(),
                        known_images,
                    };
                    cases.extend(self.weigh(&table, &progress, case).map(|case| {
                        let reliance = Reliance::of(&table, &logged, &case.expected);
                        (case, reliance)
                    }));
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
                        self.rows.settle(self.events, suspect, finding);
                        continue;
                    }
                    if matches!(doubt, Doubt::PartialImage | Doubt::Opaque(_))
                        && self.may_be_in_the_way(&entries, looks_fine)
                        && let Some(search) = &mut self.search
                    {
                        search.wanted.push(suspect);
                    }
                    let on_applier = doubt != Doubt::SourceBehind;
                    self.rows
                        .states
                        .wait(suspect, Reason::from(doubt).into(), on_applier);
                }
                // A commit can reach the replica a moment before the source shows it.
                Verdict::Contradicted { .. } if !self.rows.states.note_contradiction(suspect) => {
                    self.rows.states.fresh.push(suspect);
                }
                Verdict::Contradicted { image, select } => {
                    let reason = Reason::SourceChangedOffLog;
                    let finding = Finding {
                        contradiction: Some(&Contradiction { image, select }),
                        ..Finding::because(Outcome::Refused, &reason)
                    };
                    self.rows.settle(self.events, suspect, finding);
                }
            }
        }
        self.confirm_select(cases).await
    }

    /// Reads the suspects on the source, and then the binlog up to a position taken after that.
    async fn ask_source(
        &mut self,
        suspects: &[Suspect],
        applied: &Applied,
    ) -> Result<(RowsByKey, Arc<SourceSnapshot>), Fault> {
        let id = suspects[0].table;
        let selected = async {
            let table = self.rows.source_table(self.servers, id).await?;
            match self
                .servers
                .source
                .rows(&table, &self.rows.keys(suspects), applied)
                .await
            {
                Ok(selected) => Ok(selected),
                Err(error) => {
                    Err(Fault::explained(self.servers.source, Action::ReadRows, error).await)
                }
            }
        };
        let selected = selected.await;
        if let Err(Fault::Fatal(error)) = selected {
            return Err(Fault::Fatal(error));
        }
        let end = self.rows.history.advance_to_end(self.servers).await?;

        let effects = &self.rows.history.effects;
        let has_moved_on = effects
            .schema
            .upcoming(&self.rows.table(id).name)
            .next()
            .is_some();
        let (rows, certain) = match selected {
            // The DDL is opaque, so the rule will not look at what the source has now.
            Err(_) if has_moved_on || effects.has_misread() => {
                (RowsByKey::default(), SnapshotPosition::Before(end))
            }
            selected => selected?,
        };
        Ok((rows, Arc::new(SourceSnapshot { certain, end })))
    }

    /// Whether an unproven row is worth a search: the applier has stopped, and may have done so on it.
    fn may_be_in_the_way(&self, entries: &[Entry], looks_fine: bool) -> bool {
        let has_failed = |entry: &Entry| {
            matches!(entry.event, StepKind::Change(_))
                && self.rows.history.failed.contains(&entry.at.trx.id.start)
        };
        // Any other row of such a round holds a unique value that is needed, or is a missing parent.
        let is_implied = self.provenance.cause == Cause::Error && !entries.iter().any(has_failed);
        let has_stopped = self.last_read.status.has_stopped_on_error();
        let is_ahead_of_applier = self
            .search
            .as_ref()
            .is_some_and(|it| it.is_ahead_of_applier);
        (has_stopped || is_ahead_of_applier) && (is_implied || !looks_fine)
    }

    /// Returns the case if its row is to be written.
    fn weigh(&mut self, table: &Table, progress: &Progress, case: BrokenRow) -> Option<BrokenRow> {
        let BrokenRow {
            suspect, expected, ..
        } = &case;
        let is_certain = expected.or_later.is_empty();
        if !expected.admits(table, &case.local) {
            if is_certain || (progress.is_tight && progress.status.applier_running) {
                return Some(case);
            }
            self.rows
                .states
                .wait(*suspect, Reason::PositionInDoubt.into(), true);
        } else if expected.proof == Proof::TrustedLater {
            let reason = Reason::TrustedLater;
            self.rows.states.wait(*suspect, reason.into(), true);
        } else if is_certain
            || !self.rows.states.announces_healthy
            // Of a later value it cannot be told whether the applier wrote it, or skipped the row.
            || (self.rows.states.unverified.contains_key(suspect)
                && table.same(&expected.held, &case.local))
        {
            self.rows
                .settle(self.events, *suspect, Finding::of(Outcome::InSync));
        } else {
            self.rows
                .states
                .wait(*suspect, Reason::PositionInDoubt.into(), true);
        }
        None
    }

    /// Whether the replica has applied what a suspect was waiting for.
    fn is_due(&mut self, suspect: Suspect, applied: &Applied) -> bool {
        let awaited = match self
            .rows
            .states
            .prerequisites
            .get(&suspect)
            .map(|prerequisite| &**prerequisite)
        {
            None => return true,
            Some(Prerequisite::Applied(trx)) => Some(trx),
            Some(Prerequisite::Resolved(prepare)) => self.rows.history.effects.resolution(prepare),
        };
        if awaited
            .is_some_and(|trx| self.rows.history.apply_state(applied, trx) == ApplyState::Applied)
        {
            self.rows.states.prerequisites.remove(&suspect);
            return true;
        }
        let reason = match awaited {
            None => Reason::XaPrepared,
            Some(_) if self.rows.states.unverified.contains_key(&suspect) => Reason::Unverified,
            Some(_) => Reason::NotCommitted,
        };
        self.rows.states.wait(suspect, reason.into(), true);
        false
    }

    /// Settles the rows that equal a whole image, so that the source is asked only about the rest.
    async fn screen(
        &mut self,
        suspects: &mut Vec<Suspect>,
        local: &RowsByKey,
        applied: &Applied,
    ) -> Result<(), Fault> {
        for is_second_look in [false, true] {
            let Some(first) = suspects.first() else { break };
            let id = first.table;
            if is_second_look {
                if self.is_prefiltering {
                    break;
                }
                // The replica may have applied changes that lie beyond the stretch that was swept.
                let end =
                    BinlogOffset::from(&self.servers.binlog_end().await?).min(applied.received);
                self.rows
                    .history
                    .advance(self.servers, Until::Beyond(applied, end))
                    .await?;
                self.rows.require_definition(id, applied, false)?;
            }
            let window = &self.rows.history.window;
            let mut doubtful = Vec::new();
            let mut histories = RowHistories::new(applied, None);
            for suspect in suspects.drain(..) {
                let steps = steps(
                    &self.rows.history,
                    &histories.load(&self.rows.history, suspect)?,
                    applied,
                    None,
                );
                let local = local.get(window.key(suspect)).cloned();
                if rule::is_right(&*window.table(id).definition, &steps, &local) {
                    self.rows.states.settle(
                        window,
                        self.events,
                        suspect,
                        Finding::of(Outcome::InSync),
                    );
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
        .filter(|step| step.replica != ApplyState::Applied);
    let mut changes = pending.filter_map(|step| match &step.event {
        StepKind::Change(change) => Some(change),
        StepKind::Opaque(_) => None,
    });
    changes
        .next()
        .is_some_and(|next| next.before.is_some() == local.is_some())
}
