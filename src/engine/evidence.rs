//! Puts a suspect's history into the terms that the rule takes.

use std::borrow::Cow;

use crate::history::{Entry, History, Moment, OpaqueRuns, Order, Suspect, TableId};
use crate::model::{Applied, ApplyState, SourceSnapshot};
use crate::rule::{self, Change, Held, OnContradiction, Step, StepKind, Verdict};
use crate::table::{Key, Table};

/// What a key held just before one of its pending events, learnt outside the round's history.
#[derive(Clone)]
pub struct KnownImage {
    pub before: Order,
    /// The row may be partial.
    pub held: Held,
    /// It was seen beyond pending DDL, and not in an older binlog.
    pub is_from_beyond: bool,
}

/// The steps of `entries`, with each known image as a change that changes nothing.
pub(super) fn with_known_images<'a>(
    entries: &[Entry],
    steps: &'a [Step],
    known_images: &[KnownImage],
) -> Cow<'a, [Step]> {
    if known_images.is_empty() {
        return Cow::Borrowed(steps);
    }
    let mut unheard: Vec<&KnownImage> = known_images.iter().collect();
    // Of two at one place, the one that the source has seen last is believed first.
    unheard.sort_by_key(|known_image| !known_image.is_from_beyond);
    let mut joined = Vec::new();
    for (at, (entry, step)) in entries.iter().zip(steps).enumerate() {
        // What lies before an applied event may not have been loaded.
        let is_due = |it: &mut &KnownImage| {
            it.before == entry.at.order()
                && step.replica == ApplyState::Pending
                && !is_overtaken(&steps[at..])
        };
        let heard = unheard
            .extract_if(.., is_due)
            .map(|known_image| known_image.held.clone());
        let held = heard.reduce(|first, second| match (first, second) {
            (Some(first), Some(second)) => Some(first.completed_from(&second)),
            (first, _) => first,
        });
        joined.extend(held.map(|held| Step {
            event: StepKind::Change(Change {
                before: held.clone(),
                after: held,
                blind: false,
            }),
            ..*step
        }));
        joined.push(step.clone());
    }
    Cow::Owned(joined)
}

/// Whether workers have applied a statement beyond the first of these steps, which may have
/// written the row. A real change in between would have kept it waiting, but a known image is none.
fn is_overtaken(steps: &[Step]) -> bool {
    let is_opaque = |step: &&Step| matches!(step.event, StepKind::Opaque(_));
    (steps.iter().take_while(is_opaque)).any(|step| step.replica == ApplyState::Applied)
}

/// Loads rows' histories for one reading of the replica. The binlog must not be read on meanwhile.
pub(super) struct RowHistories<'a> {
    applied: &'a Applied,
    /// With it they reach back to what the source's SELECT saw, which the replica may have passed.
    snapshot: Option<&'a SourceSnapshot>,
    runs: Option<(TableId, OpaqueRuns)>,
}

impl<'a> RowHistories<'a> {
    pub fn new(applied: &'a Applied, snapshot: Option<&'a SourceSnapshot>) -> Self {
        Self {
            applied,
            snapshot,
            runs: None,
        }
    }

    /// For rows that came from different SELECTs.
    pub fn reach_back_to(&mut self, snapshot: &'a SourceSnapshot) {
        if !self
            .snapshot
            .is_some_and(|known| std::ptr::eq(known, snapshot))
        {
            *self = Self::new(self.applied, Some(snapshot));
        }
    }

    pub fn load(&mut self, history: &History, suspect: Suspect) -> std::io::Result<Vec<Entry>> {
        let (applied, snapshot, table) = (self.applied, self.snapshot, suspect.table);
        // All that any reader of a history asks about an opaque point.
        let kind = |at: &Moment| {
            let (trx, order) = (&at.trx, at.order());
            let later_failures = history.failed.iter().filter(|it| trx.id.start < **it);
            (
                history.apply_state(applied, trx),
                history.may_have_begun(applied, trx),
                snapshot.map(|snapshot| snapshot.apply_state(trx)),
                trx.filtered,
                later_failures.count(),
                history.effects.schema.has(order).then_some(order),
            )
        };
        self.runs.take_if(|(known, _)| *known != table);
        let sort = || (table, history.window.opaque_runs(table, kind));
        let (_, runs) = self.runs.get_or_insert_with(sort);
        history.window.history(suspect, runs, |trx| {
            trx.filtered.is_none()
                && history.apply_state(applied, trx) == ApplyState::Applied
                && snapshot.is_none_or(|snapshot| snapshot.apply_state(trx) == ApplyState::Applied)
        })
    }
}

pub(super) fn steps(
    history: &History,
    suspect: Suspect,
    entries: &[Entry],
    applied: &Applied,
    snapshot: Option<&SourceSnapshot>,
) -> Vec<Step> {
    let step = |entry: &Entry| Step {
        replica: history.apply_state(applied, &entry.at.trx),
        source: snapshot.map_or(ApplyState::InDoubt, |snapshot| {
            // No snapshot hides DDL: the SELECT waits for it, and then reads what it has left.
            let is_ddl = || history.effects.schema.has(entry.at.order());
            match snapshot.apply_state(&entry.at.trx) {
                ApplyState::Pending if entry.at.trx.id.start < snapshot.end && is_ddl() => {
                    ApplyState::InDoubt
                }
                apply_state => apply_state,
            }
        }),
        event: entry.event.clone(),
    };
    let mut steps: Vec<Step> = entries.iter().map(step).collect();
    // Changes of equal rows need not conflict, so workers may have reordered them.
    if !history.window.table(suspect.table).definition.is_keyless() {
        crate::suspects::gaps::resolve(history, entries, applied, &mut steps);
    }
    steps
}

/// A table without transactions may show whatever the applier had begun by the `later` reading.
pub(super) fn widen_doubt(
    history: &History,
    entries: &[Entry],
    later: &Applied,
    steps: &mut [Step],
) {
    for (step, Entry { at, .. }) in steps.iter_mut().zip(entries) {
        if step.replica == ApplyState::Pending
            && (history.apply_state(later, &at.trx) == ApplyState::Applied
                || history.may_have_begun(later, &at.trx))
        {
            step.replica = ApplyState::InDoubt;
        }
    }
}

pub(super) fn judge(
    table: &Table,
    key: &Key,
    steps: &[Step],
    select: &Held,
    on_contradiction: OnContradiction,
) -> Verdict {
    match table.is_keyless() {
        true => rule::judge_copies(
            table,
            &table.row_of_key(key),
            steps,
            select,
            on_contradiction,
        ),
        false => rule::judge(table, steps, select, on_contradiction),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::{Cell, Row};

    #[test]
    fn an_old_image_proves_nothing_once_a_later_statement_has_been_applied() {
        let table = Table::example("`id` int NOT NULL, `v` int, PRIMARY KEY (`id`)");
        let held = Some(Row::from_cells([Cell::Value(b"1"), Cell::Value(b"2")]));
        let entries = [1, 2].map(|offset| Entry {
            at: Moment::example(offset),
            event: StepKind::Opaque("a statement".into()),
        });
        let known = [KnownImage {
            before: entries[0].at.order(),
            held: held.clone(),
            is_from_beyond: false,
        }];
        let proven = |second| {
            let steps = [ApplyState::Pending, second].map(|replica| Step {
                replica,
                source: ApplyState::Applied,
                event: entries[0].event.clone(),
            });
            let steps = with_known_images(&entries, &steps, &known);
            match rule::judge(&table, &steps, &None, OnContradiction::Refuse) {
                Verdict::Proven(expected) => Some(expected.held),
                _ => None,
            }
        };
        assert_eq!(proven(ApplyState::Pending), Some(held));
        assert_eq!(proven(ApplyState::InDoubt), None);
        assert_eq!(proven(ApplyState::Applied), None);
    }
}
