//! The end of a round: what is reported as unsettled, and which errors count as handled.

use super::ledger::{Finding, Ledger, UNVERIFIED};
use super::round::{Origin, Round, Swept};
use crate::history::{Hindrance, Obstacle, Suspect};
use crate::record::Handled;
use crate::report::{Outcome, Report, Subject};
use crate::suspects::error_log::{ErrorId, ErrorRecord};
use crate::suspects::locate::Incident;
use crate::table::TableName;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

const MISSING_ROW: u16 = 1032;

/// What a round leaves for its mode to record.
#[derive(Default)]
pub struct Conclusion {
    /// Errors whose rows are all settled.
    pub handled: Vec<(ErrorRecord, Handled)>,
    /// Errors that are worth another round later.
    pub deferred: Vec<ErrorRecord>,
    pub refused: Vec<ErrorId>,
    pub postponed: Postponed,
    /// Some of the postponed rows look wrong.
    pub leaves_damage: bool,
    /// For a sweep: the stretch that it covered, and whether it ended for want of room.
    pub swept: Option<Swept>,
    /// For a sweep: DDL or an interruption kept some rows from being judged.
    pub is_partial: bool,
}

/// The tables of a backlog with rows that were left to the applier, each with one reason.
pub type Postponed = BTreeMap<TableName, Arc<str>>;

impl Round {
    /// Defers in silence whatever waits for the applier, or in a sweep could not be read.
    pub fn postpone(&mut self) -> Postponed {
        let mut postponed = Postponed::new();
        let window = &self.history.window;
        self.ledger.postpone(|suspect, reason| {
            let table = &window.table(suspect.table).definition.name;
            postponed.entry(table.clone()).or_insert(reason);
        });
        if let Origin::Sweep { obstacles, .. } = &mut self.origin {
            let is_unchecked = |it: &mut Obstacle| {
                matches!(it.hindrance, Hindrance::Ahead | Hindrance::Unreadable)
            };
            let unchecked = obstacles.extract_if(.., is_unchecked);
            postponed.extend(unchecked.map(|it| (it.table, it.reason)));
        }
        postponed
    }

    /// Gives up a round that is going to be repeated. Only its writes must not go unmentioned.
    pub fn abandon(mut self, report: &mut Report) {
        let mut written: Vec<Suspect> = self.ledger.unverified.keys().copied().collect();
        written.sort_unstable();
        for suspect in written {
            let finding = Finding::because(Outcome::Deferred, UNVERIFIED);
            self.ledger
                .settle(&self.history.window, report, suspect, finding);
        }
    }

    /// Rows that wait for an applier which waits for them would be deferred for ever.
    fn way_past_unprovable_rows(&self) -> Option<String> {
        let failed = self.position_of(*self.history.failed.iter().min()?);
        let error = self.status.applier_error.as_ref()?;
        let is_stuck = self.ledger.waits.values().any(|wait| wait.on_applier);
        let way_out = match error.code {
            _ if !is_stuck || self.status.applier_running => return None,
            MISSING_ROW => format!(
                "run `SET GLOBAL slave_exec_mode = IDEMPOTENT` and start the applier. It then \
                 passes over missing rows, and overwrites rows in an insert's way without saving \
                 them; what statements make of missing rows stays wrong. Once it has caught up, \
                 set STRICT again and repair the rows with --audit --from {failed}"
            ),
            _ => {
                "keep a copy of the row that is in its way, delete it with sql_log_bin=0 and with \
                 foreign_key_checks=0, which spares its children but fires its triggers, and use \
                 --resume. Once it has caught up, compare that key on both servers"
                    .to_owned()
            }
        };
        Some(format!(
            "the deferred rows cannot be proven until the applier is further. If it cannot get \
             past them, {way_out}"
        ))
    }

    /// Reports whatever is still open as deferred.
    pub fn conclude(mut self, report: &mut Report) -> Conclusion {
        let mut is_partial = self.is_outdated || self.awaited_ddl().next().is_some();
        let way_out = self.way_past_unprovable_rows();
        let window = &self.history.window;
        let mut waits: Vec<_> = std::mem::take(&mut self.ledger.waits).into_iter().collect();
        waits.sort_unstable_by_key(|(suspect, _)| *suspect);
        for (suspect, wait) in waits {
            self.ledger.settle(
                window,
                report,
                suspect,
                Finding::because(Outcome::Deferred, &wait.reason),
            );
        }
        way_out.into_iter().for_each(|it| report.notice(it));
        let unreached = window
            .suspects()
            .filter(|&suspect| self.ledger.outcome(suspect).is_none());
        for suspect in unreached {
            is_partial = true;
            report.count(
                &window.table(suspect.table).definition.name,
                Outcome::Deferred,
                1,
            );
        }
        self.ledger.propagate();

        match self.origin {
            Origin::Errors {
                errors,
                incidents,
                lost,
                ..
            } => {
                for (index, reason) in lost {
                    report.unsettled(
                        Subject::Error(&errors[index as usize]),
                        Outcome::Refused,
                        &reason,
                    );
                }
                conclude_errors(&errors, &incidents, &self.ledger, report)
            }
            Origin::Sweep {
                obstacles,
                swept,
                gap,
                ..
            } => {
                for Obstacle {
                    table,
                    hindrance,
                    reason,
                } in &obstacles
                {
                    match hindrance {
                        Hindrance::Gone => {}
                        Hindrance::Sequence => report.notice(reason.clone()),
                        Hindrance::Ahead => {
                            report.notice(format!("{reason}; its later rows are unchecked"))
                        }
                        Hindrance::Unreadable => {
                            report.unsettled(Subject::Table(table), Outcome::Refused, reason)
                        }
                    }
                }
                if let Some(gap) = gap {
                    report.unsettled(Subject::Other("the binlog"), Outcome::Refused, &gap);
                }
                Conclusion {
                    swept: Some(swept),
                    is_partial,
                    ..Conclusion::default()
                }
            }
        }
    }
}

fn conclude_errors(
    errors: &[ErrorRecord],
    incidents: &[Incident],
    ledger: &Ledger,
    report: &mut Report,
) -> Conclusion {
    // An error that fits several transactions is as far as the worst of them.
    let mut outcomes: Vec<Option<Outcome>> = vec![None; errors.len()];
    let mut left_out = vec![false; errors.len()];
    let mut gtids = vec![None; errors.len()];
    let mut sequences = BTreeSet::new();
    for Incident {
        haul,
        errors: indexes,
    } in incidents
    {
        let of_row = |&suspect| ledger.outcome(suspect).unwrap_or(Outcome::Deferred);
        let of_rows = haul
            .suspects
            .iter()
            .map(of_row)
            .max()
            .unwrap_or(Outcome::InSync);
        for &index in indexes {
            let (index, error) = (index as usize, &errors[index as usize]);
            let mut outcome = of_rows;
            for Obstacle {
                table,
                hindrance,
                reason,
            } in &haul.obstacles
            {
                let unsettled = match hindrance {
                    Hindrance::Gone => None,
                    Hindrance::Sequence => {
                        sequences.insert(reason.clone());
                        continue;
                    }
                    // The transaction's other tables logged errors of their own, if they had any.
                    _ if !error.names_table(table) => None,
                    Hindrance::Ahead => Some(Outcome::Deferred),
                    Hindrance::Unreadable => Some(Outcome::Refused),
                };
                match unsettled {
                    Some(unsettled) => {
                        report.unsettled(Subject::Error(error), unsettled, reason);
                        outcome = outcome.max(unsettled);
                    }
                    None => {
                        report.notice(format!("{error}: rows of {table} are unchecked: {reason}"))
                    }
                }
            }
            outcomes[index] = outcomes[index].max(Some(outcome));
            left_out[index] |= haul.left_out;
            gtids[index] = haul.stamp.mark.gtid;
        }
    }

    sequences.into_iter().for_each(|it| report.notice(it));

    let mut conclusion = Conclusion::default();
    for (index, (error, outcome)) in errors.iter().zip(outcomes).enumerate() {
        // MySQL's serial applier logs no GTID, and the patch log should show one.
        let mut handle = |how| {
            let gtid = error.gtid.or(gtids[index]);
            conclusion.handled.push((
                ErrorRecord {
                    gtid,
                    ..error.clone()
                },
                how,
            ));
        };
        match outcome {
            Some(Outcome::InSync) if !left_out[index] => handle(Handled::InSync),
            Some(Outcome::Repaired) if !left_out[index] => handle(Handled::Repaired),
            Some(Outcome::Deferred) => conclusion.deferred.push(error.clone()),
            Some(Outcome::Refused) | None => conclusion.refused.push(error.id),
            _ => {}
        }
    }
    conclusion
}
