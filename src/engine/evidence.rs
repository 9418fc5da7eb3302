//! Puts a suspect's history into the terms that the rule takes.

use crate::history::{Entry, History, Suspect};
use crate::rule::Step;
use crate::server::{Applied, Shown, Standing};

pub(super) fn entries(
    history: &History,
    suspect: Suspect,
    applied: &Applied,
) -> std::io::Result<Vec<Entry>> {
    let is_applied = |stamp: &_| applied.standing(&history.revised(stamp)) == Standing::Applied;
    history.window.history(suspect, is_applied)
}

/// As [`entries`], but reaching back to what the source's SELECT saw, which the replica may have passed.
pub(super) fn entries_since_select(
    history: &History,
    suspect: Suspect,
    applied: &Applied,
    shown: &Shown,
) -> std::io::Result<Vec<Entry>> {
    history.window.history(suspect, |stamp| {
        applied.standing(&history.revised(stamp)) == Standing::Applied
            && shown.standing(stamp) == Standing::Applied
    })
}

pub(super) fn steps(
    history: &History,
    entries: &[Entry],
    applied: &Applied,
    shown: Option<&Shown>,
) -> Vec<Step> {
    let step = |entry: &Entry| Step {
        replica: applied.standing(&history.revised(&entry.at.stamp)),
        source: shown.map_or(Standing::InDoubt, |shown| shown.standing(&entry.at.stamp)),
        event: entry.event.clone(),
    };
    let mut steps: Vec<Step> = entries.iter().map(step).collect();
    super::gaps::resolve(history, entries, applied, &mut steps);
    steps
}
