//! Puts a suspect's history into the terms that the rule takes.

use std::borrow::Cow;

use crate::history::{Entry, History, Moment, OpaqueRuns, Order, Suspect, TableId};
use crate::model::{Applied, Shown, Standing};
use crate::rule::{Change, Event, Held, Step};

/// What a key held just before one of its pending events, learnt outside the round's history.
#[derive(Clone)]
pub struct Witness {
    pub before: Order,
    /// The row may be partial.
    pub held: Held,
    /// It was seen beyond pending DDL, and not in an older binlog.
    pub is_from_beyond: bool,
}

/// The steps of `entries`, with each witness as a change that changes nothing.
pub(super) fn with_witnesses<'a>(
    entries: &[Entry],
    steps: &'a [Step],
    witnesses: &[Witness],
) -> Cow<'a, [Step]> {
    if witnesses.is_empty() {
        return Cow::Borrowed(steps);
    }
    let mut unheard: Vec<&Witness> = witnesses.iter().collect();
    // Of two at one place, the one that the source has seen last is believed first.
    unheard.sort_by_key(|witness| !witness.is_from_beyond);
    let mut joined = Vec::new();
    for (entry, step) in entries.iter().zip(steps) {
        // What lies before an applied event may not have been loaded.
        let is_due =
            |it: &mut &Witness| it.before == entry.at.order() && step.replica == Standing::Pending;
        let heard = unheard
            .extract_if(.., is_due)
            .map(|witness| witness.held.clone());
        let held = heard.reduce(|first, second| match (first, second) {
            (Some(first), Some(second)) => Some(first.completed_from(&second)),
            (first, _) => first,
        });
        joined.extend(held.map(|held| Step {
            event: Event::Change(Change {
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

/// Loads rows' histories for one reading of the replica. The binlog must not be read on meanwhile.
pub(super) struct RowHistories<'a> {
    applied: &'a Applied,
    /// With it they reach back to what the source's SELECT saw, which the replica may have passed.
    shown: Option<&'a Shown>,
    runs: Option<(TableId, OpaqueRuns)>,
}

impl<'a> RowHistories<'a> {
    pub fn new(applied: &'a Applied, shown: Option<&'a Shown>) -> Self {
        Self {
            applied,
            shown,
            runs: None,
        }
    }

    pub fn load(&mut self, history: &History, suspect: Suspect) -> std::io::Result<Vec<Entry>> {
        let (applied, shown, table) = (self.applied, self.shown, suspect.table);
        // All that any reader of a history asks about an opaque point.
        let kind = |at: &Moment| {
            let (stamp, order) = (&at.stamp, at.order());
            let later_failures = history.failed.iter().filter(|it| stamp.mark.start < **it);
            (
                history.standing(applied, stamp),
                history.may_have_begun(applied, stamp),
                shown.map(|shown| shown.standing(stamp)),
                stamp.filtered,
                later_failures.count(),
                history.effects.schema.has(order).then_some(order),
            )
        };
        self.runs.take_if(|(known, _)| *known != table);
        let sort = || (table, history.window.opaque_runs(table, kind));
        let (_, runs) = self.runs.get_or_insert_with(sort);
        history.window.history(suspect, runs, |stamp| {
            stamp.filtered.is_none()
                && history.standing(applied, stamp) == Standing::Applied
                && shown.is_none_or(|shown| shown.standing(stamp) == Standing::Applied)
        })
    }
}

pub(super) fn entries(
    history: &History,
    suspect: Suspect,
    applied: &Applied,
) -> std::io::Result<Vec<Entry>> {
    RowHistories::new(applied, None).load(history, suspect)
}

pub(super) fn entries_since_select(
    history: &History,
    suspect: Suspect,
    applied: &Applied,
    shown: &Shown,
) -> std::io::Result<Vec<Entry>> {
    RowHistories::new(applied, Some(shown)).load(history, suspect)
}

pub(super) fn steps(
    history: &History,
    entries: &[Entry],
    applied: &Applied,
    shown: Option<&Shown>,
) -> Vec<Step> {
    let step = |entry: &Entry| Step {
        replica: history.standing(applied, &entry.at.stamp),
        source: shown.map_or(Standing::InDoubt, |shown| shown.standing(&entry.at.stamp)),
        event: entry.event.clone(),
    };
    let mut steps: Vec<Step> = entries.iter().map(step).collect();
    crate::suspects::gaps::resolve(history, entries, applied, &mut steps);
    steps
}
