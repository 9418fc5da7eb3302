//! Finds the suspects that others lead to: other spellings of a key, and the fixers' leads.

use super::Comparison;
use crate::history::Suspect;
use crate::model::{Applied, ApplyState};
use crate::server::Fault;
use crate::suspects::fixers::{FIXERS, Lead};
use crate::table::{Row, RowsByKey, Table};

impl Comparison<'_, '_> {
    /// The server decides which keys are equal. A row that it returns under another spelling is a
    /// suspect of its own.
    pub(super) async fn admit_other_spellings(
        &mut self,
        suspects: &[Suspect],
        local: &RowsByKey,
    ) -> Result<(), Fault> {
        let id = suspects[0].table;
        let window = &self.rows.history.window;
        let is_answered = |suspect: &&Suspect| local.contains_key(window.key(**suspect));
        if suspects.iter().filter(is_answered).count() == local.len()
            || local.keys().all(|key| window.find(id, key).is_some())
        {
            return Ok(());
        }
        let table = window.table(id).definition.clone();
        let unanswered = suspects
            .iter()
            .filter(|&&suspect| !local.contains_key(window.key(suspect)));
        let probes = unanswered
            .map(|&suspect| (suspect, table.row_of_key(window.key(suspect))))
            .collect();
        self.admit_holders(&table, probes).await
    }

    /// Asks the fixers where else a failed or pending change may have met a wrong row.
    pub(super) async fn follow_leads(
        &mut self,
        suspects: &[Suspect],
        local: &RowsByKey,
        applied: &Applied,
    ) -> Result<(), Fault> {
        let Some(first) = suspects.first() else {
            return Ok(());
        };
        let table = self.rows.table(first.table).clone();
        if !FIXERS.iter().any(|fixer| fixer.may_lead(&table)) || mutant!(UniqueKeysIgnored) {
            return Ok(());
        }
        let mut probes = Vec::new();
        for &suspect in suspects {
            if !self.provenance.has_fixers() || !self.rows.states.needs_follow_up(suspect) {
                continue;
            }
            let present = local.get(self.rows.key(suspect));
            self.rows
                .history
                .window
                .for_each_change(suspect, |trx, change| {
                    let is_applied =
                        self.rows.history.apply_state(applied, trx) == ApplyState::Applied;
                    for fixer in self.provenance.fixers_at(trx.id.start, is_applied) {
                        probes.extend(fixer.leads(&table, &change).into_iter().map(
                            |Lead::HoldersOf(row)| {
                                (
                                    suspect,
                                    present.map_or_else(
                                        || row.clone(),
                                        |present| row.completed_from(present),
                                    ),
                                )
                            },
                        ));
                    }
                })?;
        }
        self.admit_holders(&table, probes).await
    }

    async fn admit_holders(
        &mut self,
        table: &Table,
        probes: Vec<(Suspect, Row)>,
    ) -> Result<(), Fault> {
        if probes.is_empty() {
            return Ok(());
        }
        let (causes, rows): (Vec<Suspect>, Vec<Row>) = probes.into_iter().unzip();
        for collision in self.servers.replica.colliding(table, &rows).await? {
            let cause = causes[collision.with];
            self.rows.admit(cause, cause.table, collision.key);
        }
        Ok(())
    }
}
