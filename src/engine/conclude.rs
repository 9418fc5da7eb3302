//! The end of a round: what is reported as unsettled, and which errors count as handled.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::row_states::{Finding, RowStates};
use super::rows::Rows;
use crate::events::{Outcome, RepairEvent, Sink, Subject};
use crate::history::{SkipCause, SkippedTable};
use crate::model::ReplicaStatus;
use crate::reason::Reason;
use crate::record::Handled;
use crate::suspects::error_log::{ErrorId, ErrorRecord};
use crate::suspects::locate::Incident;
use crate::suspects::{Provenance, Swept};
use crate::table::TableName;

const MISSING_ROW: u16 = 1032;

/// What a round leaves for its mode to record.
#[derive(Default)]
pub struct Conclusion {
    /// Errors whose rows are all settled.
    pub handled: Vec<(ErrorRecord, Handled)>,
    /// Errors that are worth another round later.
    pub deferred: Vec<ErrorRecord>,
    pub refused: Vec<ErrorId>,
    pub has_repaired: bool,
    pub postponed: Postponed,
    /// Some of the postponed rows look wrong.
    pub leaves_damage: bool,
    /// For a sweep: the stretch that it covered, and whether it ended for want of room.
    pub swept: Option<Swept>,
    /// DDL or an interruption kept some rows from being judged.
    pub is_partial: bool,
}

/// The tables of a backlog with rows that were left to the applier, each with one reason.
pub type Postponed = BTreeMap<TableName, Arc<Reason>>;

/// Rows that wait for an applier which waits for them would be deferred for ever.
fn way_past_unprovable_rows(rows: &Rows, status: &ReplicaStatus) -> Option<String> {
    let failed = rows.history.position_of(*rows.history.failed.iter().min()?);
    let error = status.applier_error.as_ref()?;
    let is_stuck = rows.states.waits.values().any(|wait| wait.on_applier);
    let way_out = match error.code {
        _ if !is_stuck || status.applier_running => return None,
        MISSING_ROW => format!(
            "run `SET GLOBAL slave_exec_mode = IDEMPOTENT` and start the SQL thread. It then \
             skips changes of missing rows, and overwrites rows that are in an insert's way, \
             without saving them. A statement that reads a missing row still writes wrong data. \
             Once it has caught up, run `SET GLOBAL slave_exec_mode = STRICT` and \
             `st-replication-patcher --audit --from {failed}`. On a managed service, set that \
             variable in its parameter group"
        ),
        _ => "keep a copy of the row that is in its way, and delete it with sql_log_bin=0 and \
             foreign_key_checks=0, which spares its children but fires its triggers. Then run \
             `st-replication-patcher --resume`, and once the replica has caught up, \
             `st-replication-patcher verify`"
            .to_owned(),
    };
    Some(format!(
        "the right values of the deferred rows cannot be known until the SQL thread has got \
         further. If it keeps stopping on them, {way_out}"
    ))
}

/// Reports whatever is still open as deferred.
pub(super) fn conclude(
    mut rows: Rows,
    provenance: Provenance,
    status: &ReplicaStatus,
    events: &mut dyn Sink,
) -> Conclusion {
    let way_out = way_past_unprovable_rows(&rows, status);
    let mut waits: Vec<_> = std::mem::take(&mut rows.states.waits).into_iter().collect();
    waits.sort_unstable_by_key(|(suspect, _)| *suspect);
    for (suspect, wait) in waits {
        rows.settle(
            events,
            suspect,
            Finding::because(Outcome::Deferred, &wait.reason),
        );
    }
    way_out
        .iter()
        .for_each(|it| events.emit(RepairEvent::Notice(it)));
    let is_repaired = |it| rows.states.outcome(it) == Some(Outcome::Repaired);
    let has_repaired = rows.history.window.suspects().any(is_repaired);
    let mut is_partial = false;
    for suspect in (rows.history.window.suspects()).filter(|&it| rows.states.outcome(it).is_none())
    {
        is_partial = true;
        events.emit(RepairEvent::Unreached(&rows.table(suspect.table).name));
    }
    rows.states.propagate();

    let Provenance {
        errors,
        incidents,
        lost,
        skipped_tables,
        gap,
        swept,
        ..
    } = provenance;
    for (index, reason) in lost {
        unsettled(
            events,
            Subject::Error(&errors[index as usize]),
            Outcome::Refused,
            &reason,
        );
    }
    for SkippedTable {
        table,
        skip_cause,
        reason,
    } in &skipped_tables
    {
        match skip_cause {
            SkipCause::Gone => {}
            SkipCause::Sequence => events.emit(RepairEvent::Notice(&reason.to_string())),
            SkipCause::Ahead => events.emit(RepairEvent::Notice(&format!(
                "{reason}; its later rows are unchecked"
            ))),
            SkipCause::Unreadable | SkipCause::Differs => {
                unsettled(events, Subject::Table(table), Outcome::Refused, reason)
            }
        }
    }
    if let Some(gap) = gap {
        unsettled(events, Subject::Other("the binlog"), Outcome::Refused, &gap);
    }
    Conclusion {
        swept,
        is_partial,
        has_repaired,
        ..conclude_errors(&errors, &incidents, &rows.states, events)
    }
}

fn unsettled(events: &mut dyn Sink, subject: Subject<'_>, outcome: Outcome, reason: &Reason) {
    events.emit(RepairEvent::Unsettled {
        subject,
        outcome,
        reason,
    });
}

fn conclude_errors(
    errors: &[ErrorRecord],
    incidents: &[Incident],
    states: &RowStates,
    events: &mut dyn Sink,
) -> Conclusion {
    // An error that fits several transactions is as far as the worst of them.
    let mut outcomes: Vec<Option<Outcome>> = vec![None; errors.len()];
    let mut left_out = vec![false; errors.len()];
    let mut gtids = vec![None; errors.len()];
    let mut sequences = BTreeSet::new();
    for Incident {
        taken,
        errors: indexes,
    } in incidents
    {
        let of_row = |&suspect| states.outcome(suspect).unwrap_or(Outcome::Deferred);
        let of_rows = taken
            .suspects
            .iter()
            .map(of_row)
            .max()
            .unwrap_or(Outcome::InSync);
        for &index in indexes {
            let (index, error) = (index as usize, &errors[index as usize]);
            let mut outcome = of_rows;
            for SkippedTable {
                table,
                skip_cause,
                reason,
            } in &taken.skipped_tables
            {
                let left = match skip_cause {
                    SkipCause::Gone => None,
                    SkipCause::Sequence => {
                        sequences.insert(reason.to_string());
                        continue;
                    }
                    // The transaction's other tables logged errors of their own, if they had any.
                    _ if !error.names_table(table) => None,
                    SkipCause::Ahead => Some(Outcome::Deferred),
                    SkipCause::Unreadable | SkipCause::Differs => Some(Outcome::Refused),
                };
                match left {
                    Some(left) => {
                        unsettled(events, Subject::Error(error), left, reason);
                        outcome = outcome.max(left);
                    }
                    None => events.emit(RepairEvent::Notice(&format!(
                        "{error}: rows of {table} are unchecked: {reason}"
                    ))),
                }
            }
            outcomes[index] = outcomes[index].max(Some(outcome));
            left_out[index] |= taken.left_out;
            gtids[index] = taken.trx.id.gtid;
        }
    }

    sequences
        .iter()
        .for_each(|it| events.emit(RepairEvent::Notice(it)));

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
