//! Tells the rows that a cascade cannot have touched.

use std::borrow::Cow;

use super::{Comparer, Step, StepKind};
use crate::model::ApplyState;
use crate::table::Row;

/// Drops the cascades that the replica has yet to apply, and that the row came through unharmed:
/// it is there afterwards, with every reference that they could have cleared.
///
/// Applied ones stay, since the latest of those stands for all opaque steps before it.
pub fn without_misses<'a>(
    comparer: &impl Comparer,
    steps: &'a [Step],
    select: Option<&Row>,
) -> Cow<'a, [Step]> {
    let is_candidate = |step: &Step| {
        step.replica != ApplyState::Applied
            && matches!(&step.event, StepKind::Opaque(opacity) if opacity.only_removes)
    };
    if !steps.iter().any(is_candidate) {
        return Cow::Borrowed(steps);
    }
    let (mut afterwards, mut is_image) = (select, false);
    let mut kept = Vec::new();
    for step in steps.iter().rev() {
        match &step.event {
            StepKind::Change(change) => (afterwards, is_image) = (change.before.as_ref(), true),
            StepKind::Opaque(_) if is_candidate(step) => {
                let is_known_image = is_image || step.source == ApplyState::Applied;
                if is_known_image && afterwards.is_some_and(|row| comparer.has_all_references(row))
                {
                    continue;
                }
            }
            StepKind::Opaque(_) => afterwards = None,
        }
        kept.push(step.clone());
    }
    kept.reverse();
    Cow::Owned(kept)
}
