//! The rule for a table without a key, where a key is a whole row and holds a number of copies.
//!
//! An image only adds or takes one copy. So the number comes from the source's SELECT, less the
//! changes that the replica has yet to apply.

use super::{
    Doubt, Expected, Held, OnContradiction, Proof, Step, StepKind, Verdict, without_misses,
};
use crate::model::ApplyState::{self, Applied, InDoubt, Pending};
use crate::table::{Row, Table};

/// `row` is one copy.
pub fn judge_copies(
    table: &Table,
    row: &Row,
    steps: &[Step],
    select: &Held,
    on_contradiction: OnContradiction,
) -> Verdict {
    let steps = &*without_misses(table, steps, select.as_ref());
    if steps
        .iter()
        .any(|step| step.replica == Applied && step.source != Applied)
    {
        return Verdict::Unproven(Doubt::SourceBehind);
    }
    let is_between =
        |step: &&Step| step.replica != Applied && (step.replica, step.source) != (Pending, Pending);
    for step in steps.iter().filter(is_between) {
        if let StepKind::Opaque(opacity) = &step.event {
            return Verdict::Unproven(Doubt::CountBeyond(opacity.what.clone()));
        }
    }

    // What the source held after just the steps that its SELECT is sure to have seen.
    let selected = table.copies(select) as i64;
    let (least, most) = bounds(steps, |step| step.source);
    let mut counts = (selected - most..=selected - least).filter(|count| fits(steps, *count));
    let unapplied = steps
        .iter()
        .filter(|it| it.source == Applied && it.replica != Applied);
    let unapplied: i64 = unapplied.map(delta).sum();
    let held = |count: i64| table.with_copies(row, count.max(0) as u64);
    let (count, proof) = match (counts.next(), counts.next()) {
        (Some(count), None) => (count, Proof::SelectAlone),
        (Some(_), Some(_)) => return Verdict::Unproven(Doubt::CountUncertain),
        (None, _) if on_contradiction == OnContradiction::Refuse => {
            let image = (selected + 1..)
                .take(steps.len())
                .find(|count| fits(steps, *count));
            return Verdict::Contradicted {
                image: held(image.unwrap_or(1)),
                select: select.clone(),
            };
        }
        (None, _) if steps.iter().all(|step| step.replica == Applied) => (selected, Proof::Trusted),
        (None, _) => return Verdict::Unproven(Doubt::CountUncertain),
    };
    let count = if mutant!(PresentCount) {
        selected
    } else {
        count - unapplied
    };
    let (least, most) = bounds(steps, |step| step.replica);
    let others = ((count + least).max(0)..=count + most).filter(|other| *other != count);
    Verdict::Proven(Expected {
        held: held(count),
        or_later: others.map(held).collect(),
        proof,
    })
}

fn delta(step: &Step) -> i64 {
    match &step.event {
        StepKind::Change(change) => {
            i64::from(change.after.is_some()) - i64::from(change.before.is_some())
        }
        StepKind::Opaque(_) => 0,
    }
}

/// How far the steps in doubt can move a count. Equal rows do not lock one another, so those may
/// commit in any order.
fn bounds(steps: &[Step], apply_state: impl Fn(&Step) -> ApplyState) -> (i64, i64) {
    let deltas = || {
        steps
            .iter()
            .filter(|step| apply_state(step) == InDoubt)
            .map(delta)
    };
    (
        deltas().filter(|it| *it < 0).sum(),
        deltas().filter(|it| *it > 0).sum(),
    )
}

/// Whether no step would have taken a copy that was not there, given that count on the source.
fn fits(steps: &[Step], count: i64) -> bool {
    let is_change = |step: &&Step| matches!(step.event, StepKind::Change(_));
    let is_seen = |step: &&Step| step.source == Applied;
    let add = |count: i64, delta: i64| Some(count + delta).filter(|it| *it >= 0);
    let earlier = steps.iter().rev().filter(is_seen).take_while(is_change);
    let later = steps.iter().filter(|it| !is_seen(it)).take_while(is_change);
    count >= 0
        && earlier.map(|it| -delta(it)).try_fold(count, add).is_some()
        && later.map(delta).try_fold(count, add).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rule::Change;
    use crate::table::Cell;

    /// Every short history, with every place of the replica and of the source, and doubt about each.
    #[test]
    fn a_count_is_the_true_one_or_is_not_given() {
        const STEPS: usize = 5;
        let table = Table::example("`v` int");
        let row = Row::from_cells([Cell::Null]);
        let (mut proven, mut certain) = (0, 0);
        for (first, inserts) in (0..3).flat_map(|first| (0..1 << STEPS).map(move |it| (first, it)))
        {
            let is_insert = |at: usize| inserts >> at & 1 == 1;
            let counts: Vec<i64> = (0..=STEPS)
                .map(|cut| {
                    first
                        + (0..cut)
                            .map(|at| if is_insert(at) { 1 } else { -1 })
                            .sum::<i64>()
                })
                .collect();
            if counts.iter().any(|count| *count < 0) {
                continue;
            }
            let places = || (0..=STEPS).flat_map(|cut| (0..2).map(move |doubt| (cut, doubt)));
            for (replica, source) in
                places().flat_map(|one| places().map(move |other| (one, other)))
            {
                let state = |at: usize, (cut, doubt): (usize, usize)| match at {
                    _ if at + doubt < cut => Applied,
                    _ if at < cut + doubt => InDoubt,
                    _ => Pending,
                };
                let step = |at: usize| Step {
                    replica: state(at, replica),
                    source: state(at, source),
                    event: StepKind::Change(Change {
                        before: (!is_insert(at)).then(|| row.clone()),
                        after: is_insert(at).then(|| row.clone()),
                        blind: false,
                    }),
                };
                let steps: Vec<Step> = (0..STEPS).map(step).collect();
                let [truth, select] =
                    [replica.0, source.0].map(|cut| table.with_copies(&row, counts[cut] as u64));
                let is_certain = replica.1 + source.1 == 0 && replica.0 <= source.0;
                match judge_copies(&table, &row, &steps, &select, OnContradiction::Refuse) {
                    Verdict::Proven(expected) => {
                        assert!(expected.admits(&table, &truth), "{steps:?} {expected:?}");
                        assert!(replica.1 > 0 || expected.or_later.is_empty());
                        proven += 1;
                    }
                    Verdict::Unproven(_) => assert!(!is_certain, "{steps:?}"),
                    contradicted => panic!("{steps:?} {contradicted:?}"),
                }
                certain += i32::from(is_certain);
            }
        }
        assert!(proven > certain && certain > 1000, "{proven} {certain}");
    }
}
