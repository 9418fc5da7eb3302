//! Finds the suspects that others lead to: other spellings of a key, and the fixers' leads.

use super::Round;
use super::round::Origin;
use crate::history::{Suspect, TableId};
use crate::link::Link;
use crate::server::{Applied, Standing};
use crate::suspects::fixers::{FIXERS, Lead};
use crate::suspects::sweep::Side;
use crate::table::lookup::{self};
use crate::table::{Key, Row, RowsByKey, Table};
use crate::write::Fault;

impl Round {
    /// The server decides which keys are equal. A row that it returns under another spelling is a
    /// suspect of its own.
    pub(super) async fn admit_other_spellings(
        &mut self,
        link: &mut Link,
        suspects: &[Suspect],
        local: &RowsByKey,
    ) -> Result<(), Fault> {
        let id = suspects[0].table;
        let window = &self.history.window;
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
        self.admit_holders(link, &table, probes).await
    }

    /// Asks the fixers where else a failed or pending change may have met a wrong row.
    pub(super) async fn follow_leads(
        &mut self,
        link: &mut Link,
        suspects: &[Suspect],
        local: &RowsByKey,
        applied: &Applied,
    ) -> Result<(), Fault> {
        let Some(first) = suspects.first() else {
            return Ok(());
        };
        let table = self.history.window.table(first.table).definition.clone();
        if !FIXERS.iter().any(|fixer| fixer.may_lead(&table)) {
            return Ok(());
        }
        let mut probes = Vec::new();
        for &suspect in suspects {
            if !self.has_fixers() || !self.ledger.needs_follow_up(suspect) {
                continue;
            }
            let present = local.get(self.history.window.key(suspect));
            self.history
                .window
                .for_each_change(suspect, |stamp, change| {
                    let is_applied = self.history.standing(applied, stamp) == Standing::Applied;
                    for fixer in self.fixers_at(stamp.mark.start, is_applied) {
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
        self.admit_holders(link, &table, probes).await
    }

    fn has_fixers(&self) -> bool {
        !matches!(
            self.origin,
            Origin::Sweep {
                side: Side::Applied,
                ..
            }
        )
    }

    async fn admit_holders(
        &mut self,
        link: &mut Link,
        table: &Table,
        probes: Vec<(Suspect, Row)>,
    ) -> Result<(), Fault> {
        if probes.is_empty() {
            return Ok(());
        }
        let (causes, rows): (Vec<Suspect>, Vec<Row>) = probes.into_iter().unzip();
        for collision in lookup::colliding(&mut link.pair.replica, table, &rows).await? {
            let cause = causes[collision.with];
            self.admit(cause, cause.table, collision.key);
        }
        Ok(())
    }

    /// Makes a key a suspect because of another. A new one is examined later in this step.
    pub(super) fn admit(&mut self, cause: Suspect, table: TableId, key: Key) -> Suspect {
        let known = self.history.window.len();
        let suspect = self.history.window.admit(table, key);
        if self.history.window.len() > known {
            self.ledger.fresh.push(suspect);
        }
        self.ledger.imply(cause, suspect);
        suspect
    }
}
