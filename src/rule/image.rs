//! Piecing a row together from the images on both sides of a point in its history.

use super::{Change, Held, Step, StepKind};
use crate::table::{Cell, Row};

/// What the key held after `cut` steps, or `None` when no image reaches that point. The row may
/// be partial.
pub fn image_at(steps: &[Step], cut: usize) -> Option<Held> {
    let mut later = changes(steps[cut..].iter()).peekable();
    let mut earlier = changes(steps[..cut].iter().rev()).peekable();
    // A before image is the stronger evidence: it also reflects writes made off the log.
    let nearest = match later.peek() {
        Some(next) => &next.before,
        None => &earlier.peek()?.after,
    };
    let Some(mut row) = nearest.clone() else {
        return Some(None);
    };

    let mut gap = WrittenColumns::default();
    for change in later {
        let (false, Some(before)) = (knows_all(&row), &change.before) else {
            break;
        };
        row = row.completed_from(&gap.untouched(before));
        if !gap.widen(change) {
            break;
        }
    }
    for change in earlier {
        let (false, Some(after)) = (knows_all(&row), &change.after) else {
            break;
        };
        row = row.completed_from(after);
        if change.blind || change.before.is_none() {
            break;
        }
    }
    Some(Some(row))
}

/// The changes up to the first opaque step.
fn changes<'a>(steps: impl Iterator<Item = &'a Step>) -> impl Iterator<Item = &'a Change> {
    steps.map_while(|step| match &step.event {
        StepKind::Change(change) => Some(change),
        StepKind::Opaque(_) => None,
    })
}

fn knows_all(row: &Row) -> bool {
    row.cells().all(Cell::is_known)
}

/// The columns that a run of updates wrote. The others are the same at both of its ends.
#[derive(Default)]
pub struct WrittenColumns {
    written: Vec<bool>,
}

impl WrittenColumns {
    /// `None` when any column may differ between the two ends of `steps`.
    pub fn across(steps: &[Step]) -> Option<Self> {
        let mut gap = Self::default();
        let bridged = steps.iter().all(|step| match &step.event {
            StepKind::Change(change) => gap.widen(change),
            StepKind::Opaque(_) => false,
        });
        bridged.then_some(gap)
    }

    /// Returns false when nothing can be carried across this change.
    fn widen(&mut self, change: &Change) -> bool {
        let (Some(_), Some(after), false) = (&change.before, &change.after, change.blind) else {
            return false;
        };
        self.written.resize(after.len(), false);
        for (written, cell) in self.written.iter_mut().zip(after.cells()) {
            *written |= cell.is_known();
        }
        true
    }

    /// The part of `row` that holds at both ends.
    pub fn untouched(&self, row: &Row) -> Row {
        Row::from_cells(row.cells().enumerate().map(
            |(column, cell)| match self.written.get(column) {
                Some(true) => Cell::Unknown,
                _ => cell,
            },
        ))
    }
}
