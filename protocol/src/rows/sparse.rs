//! The bitmaps of an image that leaves columns out, holds JSON diffs or is very wide.

use crate::cursor::{Cursor, bit};
use crate::table::plan::{Op, Plan, Step};

/// The columns that an event's images hold.
#[derive(Clone, Copy)]
pub(super) struct Selection<'a> {
    bitmap: &'a [u8],
    /// The bits of the bitmap that count, and how many of them are set.
    width: u16,
    count: u16,
}

impl<'a> Selection<'a> {
    /// `width` is at most a table map's number of columns.
    #[inline]
    pub fn new(bitmap: &'a [u8], width: usize) -> Self {
        Self {
            bitmap,
            width: width as u16,
            count: ones(bitmap, width) as u16,
        }
    }

    #[inline]
    pub fn is_full(self, plan: &Plan) -> bool {
        usize::from(self.count) == plan.steps.len()
    }

    /// Whether the unused bits of the NULL bitmap at the front of `image` are set, as MariaDB does.
    pub fn has_usual_padding(self, image: &[u8]) -> bool {
        let count = usize::from(self.count);
        (count..count.next_multiple_of(8)).all(|unused| bit(image, unused))
    }
}

/// How many of the first `width` bits are set. The bits after them may hold anything.
#[inline]
fn ones(bitmap: &[u8], width: usize) -> u32 {
    let Some((last, whole)) = bitmap.split_last() else {
        return 0;
    };
    let last = last << (width.wrapping_neg() % 8);
    whole
        .iter()
        .fold(last.count_ones(), |sum, byte| sum + byte.count_ones())
}

pub(super) enum State {
    Absent,
    Null,
    Value,
    Diffs,
}

/// Walks the three bitmaps, each of which counts different columns.
#[derive(Clone)]
pub(super) struct Bitmaps<'a> {
    selection: Selection<'a>,
    /// A bit per column present.
    nulls: &'a [u8],
    /// A bit per JSON column of the table, present or not.
    diffs: &'a [u8],
    is_full: bool,
    column: u16,
    present: u16,
    json: u16,
}

impl<'a> Bitmaps<'a> {
    #[inline(always)]
    pub fn read(
        plan: &Plan,
        selection: Selection<'a>,
        has_diffs: bool,
        input: &mut Cursor<'a>,
    ) -> Option<Self> {
        if usize::from(selection.width) > plan.steps.len() {
            return None;
        }
        let diffs = input.take(if has_diffs {
            plan.json_columns.div_ceil(8)
        } else {
            0
        })?;
        let nulls = input.take(selection.count.div_ceil(8).into())?;
        let is_full = selection.is_full(plan);
        Some(Self {
            selection,
            nulls,
            diffs,
            is_full,
            column: 0,
            present: 0,
            json: 0,
        })
    }

    pub fn are_all_values(&self) -> bool {
        self.is_full && self.diffs.is_empty() && ones(self.nulls, self.selection.count.into()) == 0
    }

    #[inline(always)]
    pub fn next(&mut self, step: Step) -> State {
        let take = |counter: &mut u16| usize::from(std::mem::replace(counter, *counter + 1));
        let has_diffs = step.op == Op::Json && bit(self.diffs, take(&mut self.json));
        let column = take(&mut self.column);
        if column >= self.selection.width.into() || !bit(self.selection.bitmap, column) {
            return State::Absent;
        }
        match (bit(self.nulls, take(&mut self.present)), has_diffs) {
            (true, _) => State::Null,
            (false, true) => State::Diffs,
            (false, false) => State::Value,
        }
    }
}
