//! Takes back one saved write, in one transaction, behind the guards of a repair.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::orphans::Orphans;
use super::sort::{DryRunRows, SkippedRow, Sorted};
use crate::catalog::{Allowed, Catalog};
use crate::connection::Sql;
use crate::events::{Damage, Outcome, RowReport, Sink, Subject};
use crate::model::ReplicaStatus;
use crate::mysql::SqlWriteSession;
use crate::reason::{Reason, UndoReason};
use crate::record::{PatchLog, RunId, SavedRows, SavedTable};
use crate::report::Report;
use crate::server::{Fault, WriteSession};
use crate::suspects::error_log::ErrorRecord;
use crate::table::lookup::Lock;
use crate::table::{Table, TableName};
use crate::write::{Plan, Repair, guards, transaction};

/// The pauses between tries at rows that somebody holds a lock on.
const RETRIES: [Duration; 2] = [Duration::from_millis(50), Duration::from_millis(500)];

pub struct Restorer {
    session: SqlWriteSession,
    allowed: Allowed,
    /// Absent in a dry run.
    records: Option<Records>,
    pretended: HashMap<TableName, DryRunRows>,
    /// A write that was committed without foreign key checks.
    unchecked: Option<Plan>,
    orphans: Orphans,
}

struct Records {
    saved: SavedRows,
    patch_log: PatchLog,
}

impl Restorer {
    pub fn pretending(sql: Sql, allowed: Allowed) -> Self {
        Restorer {
            session: SqlWriteSession::new(sql),
            allowed,
            records: None,
            pretended: HashMap::new(),
            unchecked: None,
            orphans: Orphans::default(),
        }
    }

    /// `sql` must be a session that was prepared for writing.
    pub fn writing(sql: Sql, allowed: Allowed, saved: SavedRows, patch_log: PatchLog) -> Self {
        Restorer {
            records: Some(Records { saved, patch_log }),
            ..Self::pretending(sql, allowed)
        }
    }

    /// Where the rows that the undo itself replaced are, if there were any.
    pub fn saved(&self) -> Option<(RunId, PathBuf)> {
        let saved = &self.records.as_ref()?.saved;
        Some((saved.run().clone(), saved.path()?.to_owned()))
    }

    pub async fn restore(
        &mut self,
        saved: &SavedTable,
        errors: &[ErrorRecord],
        report: &mut Report,
    ) -> Result<()> {
        let (table, reversals) = match self.reversals(saved).await {
            Ok(found) => found,
            Err(fault) => {
                let (outcome, reason) = verdict(fault)?;
                report.unsettled(Subject::Table(&saved.name), outcome, &reason);
                report.count(
                    &saved.name,
                    outcome,
                    saved.changes.len().saturating_sub(1) as u64,
                );
                return Ok(());
            }
        };

        let mut pauses = RETRIES.into_iter();
        let sorted = loop {
            let attempt = self.attempt(&table, &reversals, errors, report).await;
            let rolled_back = self.session.end().await;
            match (attempt, pauses.next()) {
                (Ok(sorted), _) => break sorted,
                (Err(Fault::Busy(_)), Some(pause)) => {
                    rolled_back?;
                    tokio::time::sleep(pause).await;
                }
                (Err(fault), _) => {
                    let (outcome, reason) = verdict(fault)?;
                    rolled_back?;
                    let left = reversals.into_iter().map(|reversal| SkippedRow {
                        key: reversal.key,
                        outcome,
                        reason: Some(reason.clone()),
                    });
                    break Sorted {
                        reversals: Vec::new(),
                        left: left.collect(),
                    };
                }
            }
        };
        self.tell(&table, &sorted, report);
        if let Some(plan) = self.unchecked.take() {
            self.orphans.note(&mut self.session.sql, &plan).await?;
        }
        Ok(())
    }

    /// One warning for each table in which the undo has left orphans.
    pub async fn orphan_warnings(&mut self) -> Result<Vec<String>> {
        Ok(self.orphans.warnings(&mut self.session.sql).await?)
    }

    /// Each saved change turned round: `old` is what the run wrote, and `new` what it found.
    async fn reversals(&mut self, saved: &SavedTable) -> Result<(Arc<Table>, Vec<Repair>), Fault> {
        let Some(table) = Table::load(&mut self.session.sql, &saved.name).await? else {
            return Err(Fault::refused(UndoReason::TableGone));
        };
        let table = table.with_local_columns(&saved.local);
        if !saved.fits(&table) {
            return Err(Fault::refused(UndoReason::SavedRowsOutdated));
        }
        let reversals = saved.changes.iter().filter_map(|change| {
            // A repair that the applier overtook is saved as no row before and after.
            let row = change.old.as_ref().or(change.new.as_ref())?;
            Some(table.key_of(row).map(|key| Repair {
                key,
                old: change.new.clone(),
                new: change.old.clone(),
            }))
        });
        let reversals: Option<_> = reversals.collect();
        let reversals = reversals.ok_or_else(|| Fault::refused(UndoReason::SavedRowWithoutKey))?;
        Ok((Arc::new(table), reversals))
    }

    async fn attempt(
        &mut self,
        table: &Arc<Table>,
        reversals: &[Repair],
        errors: &[ErrorRecord],
        events: &mut dyn Sink,
    ) -> Result<Sorted, Fault> {
        let session = &mut self.session;
        let pretended = self.pretended.entry(table.name.clone()).or_default();
        let mut plan = Plan {
            table: table.clone(),
            name_on_source: table.name.clone(),
            hazards: Catalog::default().inspect(&mut session.sql, table).await?,
            repairs: Vec::new(),
            errors: Vec::new(),
            has_orphans: self.allowed.allow_inbound_fks,
            only_if_unchanged: true,
            map: None,
        };
        if plan.mode().as_row_events && plan.hazards.permit(self.allowed).is_ok() {
            let channels = ReplicaStatus::read_all(&mut session.sql).await?;
            let filters = channels.iter().map(|it| &it.filters);
            guards::permit_binlog_statement(table, session.sql.dialect(), filters)
                .map_err(Fault::refused)?;
        }
        // A table that is refused must not be locked, nor cost a privilege.
        let lock = match self.records.is_some() && plan.hazards.permit(self.allowed).is_ok() {
            true => session
                .begin(table, plan.mode())
                .await
                .map(|()| Lock::ForUpdateNoWait)?,
            false => Lock::None,
        };
        let found = match transaction::read(session, table, reversals, lock).await {
            Ok(found) => found,
            Err(error) => return Err(session.explain(error).await),
        };
        let mut sorted = Sorted::by_content(table, reversals, found, pretended);
        if sorted.reversals.is_empty() {
            return Ok(sorted);
        }

        // The transaction now holds the metadata lock, so no trigger or key can appear.
        let hazards = session.confirm_hazards(table).await?;
        sorted.refuse_unguarded(&hazards, table, self.allowed);
        if hazards != plan.hazards && !sorted.reversals.is_empty() {
            return Err(Fault::busy(Reason::AlteredMeanwhile));
        }
        sorted
            .refuse_misfits(&mut session.sql, table, pretended, self.allowed)
            .await?;
        let Some(records) = self
            .records
            .as_mut()
            .filter(|_| !sorted.reversals.is_empty())
        else {
            pretended.note(&sorted.reversals);
            return Ok(sorted);
        };

        plan.repairs = sorted.reversals.clone();
        transaction::stage(session, table, &plan.repairs).await?;
        transaction::check_staged(session, table, &plan.repairs).await?;
        // Before the commit, so that no crash leaves an undone row open to the next repair.
        records.patch_log.exclude(errors)?;
        transaction::save_and_commit(session, &mut records.saved, &plan, events).await?;
        if self.allowed.allow_inbound_fks {
            self.unchecked = Some(plan);
        }
        Ok(sorted)
    }

    fn tell(&self, table: &Table, sorted: &Sorted, report: &mut Report) {
        let mut row = |key, outcome, damage: Option<&Damage>, reason| {
            report.row(&RowReport {
                table,
                key,
                outcome,
                damage,
                reason,
                contradiction: None,
            });
        };
        let outcome = match self.records {
            Some(_) => Outcome::Repaired,
            None => Outcome::WouldRepair,
        };
        for reversal in &sorted.reversals {
            let damage = Damage::between(table, &reversal.old, &reversal.new);
            row(&reversal.key, outcome, Some(&damage), None);
        }
        for left in &sorted.left {
            row(&left.key, left.outcome, None, left.reason.as_deref());
        }
    }
}

fn verdict(fault: Fault) -> Result<(Outcome, Arc<Reason>)> {
    match fault {
        Fault::Refused(reason) => Ok((Outcome::Refused, reason)),
        Fault::Busy(reason) | Fault::WaitForApplier(reason) => Ok((Outcome::Deferred, reason)),
        Fault::Fatal(error) => Err(error),
    }
}
