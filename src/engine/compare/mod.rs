//! Compares suspects with what they should be, without locks.

mod groups;
mod hidden_commits;
mod leads;
mod verdict;

use std::collections::HashMap;
use std::sync::Arc;

use super::evidence::{RowHistories, steps};
use super::row_states::{Finding, Prerequisite};
use super::rows::Rows;
use super::search::Search;
use crate::dialect::Action;
use crate::events::{Activity, Outcome, RepairEvent, Sink};
use crate::history::{Suspect, TableId, Until};
use crate::model::{
    Applied, ApplyState, BinlogOffset, ReplicaStatus, SnapshotPosition, SourceSnapshot,
};
use crate::premises::{self, Evidence};
use crate::reason::Reason;
use crate::rule::{self, OnContradiction};
use crate::server::{Fault, Servers};
use crate::settings::Role;
use crate::suspects::{Cause, Provenance};
use crate::table::{RowsByKey, Table};
use verdict::Reading;

pub(super) use groups::{BrokenRow, Group};
pub use hidden_commits::may_exist as may_hide_commit;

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
        self.announce_scan(&table, Role::Replica, keys.len());
        let (local, mut progress) = self.servers.replica.rows(&table, &keys).await?;
        progress.applied.keep_deductions(&self.rows.history.base);
        self.last_read.status = progress.status.clone();
        let later = match table.is_transactional() {
            true => None,
            false => Some(self.rows.progress(self.servers.replica).await?.applied),
        };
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
        suspects.retain(|&suspect| self.rows.states.outcome(suspect) != Some(Outcome::Refused));
        let is_sweep = self.provenance.cause != Cause::Error;
        // No image tells how many copies of a row there should be.
        if is_sweep && !table.is_keyless() {
            self.screen(&mut suspects, &local, applied).await?;
            if self.is_prefiltering {
                self.rows.states.fresh.append(&mut suspects);
            }
        }
        if suspects.is_empty() {
            return Ok(Vec::new());
        }

        self.announce_scan(&table, Role::Source, suspects.len());
        let (mut selected, snapshot) = self.ask_source(&mut suspects, applied).await?;
        if !self.rows.history.contains(self.servers.binlog, applied) {
            self.rows.is_outdated = true;
            self.evidence.forget_history();
            return Err(Fault::busy(Reason::PositionChanged));
        }
        self.rows.require_definition(id, applied, true)?;
        // An error shows that the applier expects its own row to be as on the source, and no more.
        let is_unvouched = is_sweep
            || table.is_keyless()
            || suspects.iter().any(|it| self.rows.states.is_relative(*it));
        let in_force = match self.rows.history.filter_on(&table.name) {
            None if is_unvouched => premises::filter_in_force(self.servers).await?,
            seen => seen,
        };
        let reading = Reading {
            table: &table,
            progress: &progress,
            applied: Arc::new(applied.clone()),
            later: later.as_ref(),
            snapshot: snapshot.clone(),
            in_force,
        };
        let mut cases = Vec::new();
        let mut histories = RowHistories::new(applied, Some(&snapshot));
        for suspect in suspects {
            let key = self.rows.key(suspect);
            let (local, select) = (local.remove(key), selected.remove(key));
            let entries = histories.load(&self.rows.history, suspect)?;
            cases.extend(self.judge(&reading, suspect, &entries, local, select)?);
        }
        self.confirm_select(cases).await
    }

    fn announce_scan(&mut self, table: &Table, role: Role, rows: usize) {
        if table.is_keyless() {
            let table = &table.name;
            self.events.emit(RepairEvent::Activity(Activity::Scanning {
                table,
                role,
                rows,
            }));
        }
    }

    /// Reads the suspects on the source, and then the binlog up to a position taken after that.
    /// Those whose count it could not get are left waiting.
    async fn ask_source(
        &mut self,
        suspects: &mut Vec<Suspect>,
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
                Ok((mut rows, certain)) => {
                    self.rows.table(id).convert_selected(&mut rows)?;
                    self.confirm_counts(&table, suspects, &rows, &certain)
                        .await?;
                    Ok((rows, certain))
                }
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
                    suspect,
                    &histories.load(&self.rows.history, suspect)?,
                    applied,
                    None,
                );
                let local = local.get(window.key(suspect)).cloned();
                if self.rows.states.gets_benefit_of_doubt(suspect)
                    && rule::is_right(&*window.table(id).definition, &steps, &local)
                {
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
