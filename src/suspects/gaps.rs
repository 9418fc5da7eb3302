//! Narrows down what parallel workers had committed when they stopped, where nothing records it.
//!
//! Without GTIDs or commit order, MySQL shows only a checkpoint some way back. But workers never
//! reorder transactions that conflict, so whatever conflicts with a failed transaction is applied
//! if it comes before it, and pending if it comes after.

use super::error_log::{ErrorRecord, parse};
use super::fixers;
use super::locate::Incident;
use crate::history::{Ddl, Entry, History};
use crate::model::{Applied, Applier, ApplyState, BinlogOffset, Progress};
use crate::rule::{Step, StepKind};

fn by_order(start: BinlogOffset, failed: BinlogOffset) -> ApplyState {
    match start < failed {
        true => ApplyState::Applied,
        false => ApplyState::Pending,
    }
}

/// Whether the workers stand on another error than these, which were read a moment earlier.
pub(super) fn has_run_since(errors: &[ErrorRecord], now: &Progress) -> bool {
    let error = now.status.applier_error.as_ref();
    // A worker that only gave up is not among the errors.
    let error = error.filter(|error| fixers::for_code(error.code).is_some());
    let end = error.and_then(|error| parse(&error.message, error.code, "").end_log_pos);
    let mut stopping = errors.iter().filter(|error| error.is_from_status());
    now.applied.applier == Applier::WithGaps
        && end.is_some()
        && !stopping.any(|error| error.end_log_pos == end)
}

/// The replica's reading with each failed transaction, and DDL on its tables, no longer in doubt.
/// `None` if that adds nothing.
pub(super) fn deduce(
    errors: &[ErrorRecord],
    history: &History,
    incidents: &[Incident],
) -> Option<Applied> {
    let in_doubt = |trx| history.base.apply_state(trx) == ApplyState::InDoubt;
    let is_stopping = |&index: &u32| errors[index as usize].is_from_status();
    let mut deduced = Vec::new();
    for Incident { taken, errors } in incidents {
        if !errors.iter().any(is_stopping) || !in_doubt(&taken.trx) {
            continue;
        }
        let failed = taken.trx.id.start;
        deduced.push((failed, ApplyState::Pending));

        let tracked = taken.suspects.iter().map(|suspect| suspect.table);
        let mut tables: Vec<_> = tracked
            .map(|id| &history.window.table(id).definition.name)
            .chain(
                taken
                    .skipped_tables
                    .iter()
                    .map(|skipped_table| &skipped_table.table),
            )
            .collect();
        tables.sort_unstable();
        tables.dedup();
        let ddl = tables
            .into_iter()
            .flat_map(|table| history.effects.schema.upcoming(table))
            .filter(|entry| !matches!(entry.ddl, Ddl::Unknown) && in_doubt(&entry.at.trx))
            .map(|entry| entry.at.trx.id.start);
        deduced.extend(ddl.map(|start| (start, by_order(start, failed))));
    }
    let base = &history.base;
    (base.applier == Applier::WithGaps && !deduced.is_empty()).then(|| Applied {
        deduced: [&base.deduced[..], &deduced].concat(),
        ..base.clone()
    })
}

/// Settles the doubtful steps of one row's history, if a failed transaction changes that row.
pub fn resolve(history: &History, entries: &[Entry], applied: &Applied, steps: &mut [Step]) {
    let changes = entries
        .iter()
        .filter(|entry| matches!(entry.event, StepKind::Change(_)));
    let mut starts = changes.map(|entry| entry.at.trx.id.start);
    if !applied.is_stopped_where(&history.base) {
        return;
    }
    let Some(failed) = starts.find(|start| history.failed.contains(start)) else {
        return;
    };
    for (step, entry) in steps.iter_mut().zip(entries) {
        if step.replica == ApplyState::InDoubt {
            step.replica = by_order(entry.at.trx.id.start, failed);
        }
    }
}
