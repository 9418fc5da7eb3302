//! Finds the suspects that others lead to: other spellings of a key, and the fixers' leads.

use super::Comparison;
use crate::engine::relatives::FoundRelative;
use crate::history::{Definitions, Suspect};
use crate::model::{Applied, ApplyState};
use crate::reason::Reason;
use crate::server::Fault;
use crate::suspects::Cause;
use crate::suspects::children::{self, ChildFinder};
use crate::suspects::fixers::{FIXERS, Lead, SortedLeads};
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
        if !self.provenance.has_fixers() || mutant!(UniqueKeysIgnored) {
            return Ok(());
        }
        let references = self.servers.replica.references().await?;
        let is_parent = children::inbound(&references, &table.name).next().is_some();
        if !FIXERS.iter().any(|fixer| fixer.may_lead(&table, is_parent)) {
            return Ok(());
        }
        let (mut leads, mut skipped) = (Vec::new(), (Vec::new(), Vec::new()));
        for &suspect in suspects {
            if !self.rows.states.needs_follow_up(suspect) {
                continue;
            }
            let history = &self.rows.history;
            let present = local.get(self.rows.key(suspect));
            history.window.for_each_change(suspect, |trx, mut change| {
                let before = change.before.as_ref();
                change
                    .after
                    .take_if(|after| before.is_some_and(|it| table.ends_period(it, after)));
                let is_applied = history.apply_state(applied, trx) == ApplyState::Applied;
                let fixers = self.provenance.fixers_at(trx.id.start, is_applied).iter();
                // Whatever the error, the cascade of a change that the applier skipped has not run.
                if is_parent && is_applied && fixers.len() > 0 {
                    skipped.extend(
                        (change.before.clone())
                            .map(|before| (suspect, (before, change.after.clone()))),
                    );
                }
                for fixer in fixers.filter(|fixer| fixer.may_lead(&table, is_parent)) {
                    let complete =
                        |lead: Lead| present.map_or(lead.clone(), |it| lead.completed_from(it));
                    leads.extend(
                        fixer
                            .leads(&table, &change)
                            .into_iter()
                            .map(|lead| (suspect, complete(lead))),
                    );
                }
            })?;
        }
        // Several codes have the same fixer.
        leads.dedup();
        let SortedLeads {
            holders,
            parents,
            children,
        } = leads.into_iter().collect();
        self.admit_holders(&table, holders).await?;

        let found = self
            .rows
            .missing_parents(self.servers, first.table, &parents.1)
            .await?;
        self.admit_relatives(&parents.0, found)?;
        let mut finder = ChildFinder {
            replica: self.servers.replica,
            definitions: &mut Definitions::default(),
        };
        let found = finder.in_the_way(&table, children.1).await?;
        let missed = finder.reached_by_cascade(&table, skipped.1).await?;
        let missed = self.rows.keys_of_cascades(self.servers, missed).await?;
        self.admit_relatives(&skipped.0, missed)?;
        let found = self.rows.keys_of_children(self.servers, found).await?;
        self.admit_relatives(&children.0, found)
    }

    fn admit_relatives(
        &mut self,
        causes: &[Suspect],
        found: Vec<FoundRelative>,
    ) -> Result<(), Fault> {
        for FoundRelative {
            of, relative, key, ..
        } in found
        {
            match key {
                Ok((table, key)) => _ = self.rows.admit_relative(causes[of], table, key),
                // A parent may come and go within the backlog. Ahead of the applier nothing has failed yet.
                Err(cause)
                    if *cause == Reason::ParentNotOnSource
                        || self.provenance.cause != Cause::Error => {}
                Err(cause) => {
                    let fault = Fault::refused(Reason::RelativeUnknown(relative, cause));
                    self.rows.fail(self.events, [causes[of]], fault)?;
                }
            }
        }
        Ok(())
    }

    async fn admit_holders(
        &mut self,
        table: &Table,
        (causes, rows): (Vec<Suspect>, Vec<Row>),
    ) -> Result<(), Fault> {
        if rows.is_empty() {
            return Ok(());
        }
        for collision in self.servers.replica.colliding(table, &rows).await? {
            let cause = causes[collision.with];
            self.rows.admit(cause, cause.table, collision.key);
        }
        Ok(())
    }
}
