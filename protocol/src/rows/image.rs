use std::fmt;

use crate::cursor::{Cursor, bit};
use crate::table::plan::{Op, Plan, Step};
use crate::{JsonDiffs, Value};

/// What an image says about one column.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Field<'a> {
    /// A minimal or noblob image leaves the column out.
    Absent,
    Null,
    Value(Value<'a>),
    /// Edits to the JSON document that the column held before.
    JsonDiffs(JsonDiffs<'a>),
}

/// The columns that an event's images hold.
#[derive(Clone, Copy)]
pub(super) struct Selection<'a> {
    bitmap: &'a [u8],
    /// The bits of the bitmap that count, and how many of them are set.
    width: usize,
    count: usize,
    is_full: bool,
}

impl<'a> Selection<'a> {
    #[inline]
    pub fn new(bitmap: &'a [u8], width: usize, table_columns: usize) -> Self {
        let count = ones(bitmap, width);
        let is_full = count == width && count == table_columns;
        Self {
            bitmap,
            width,
            count,
            is_full,
        }
    }

    #[inline(always)]
    fn contains(&self, column: usize) -> bool {
        column < self.width && bit(self.bitmap, column)
    }
}

/// How many of the first `width` bits are set. The bits after them may hold anything.
#[inline(always)]
fn ones(bitmap: &[u8], width: usize) -> usize {
    let Some((last, whole)) = bitmap.split_last() else {
        return 0;
    };
    let last = last << (width.wrapping_neg() % 8);
    let whole: u32 = whole.iter().map(|byte| byte.count_ones()).sum();
    (whole + last.count_ones()) as usize
}

/// Whether none of the first `width` bits is set.
#[inline(always)]
fn is_clear(bitmap: &[u8], width: usize) -> bool {
    bitmap.split_last().is_none_or(|(last, whole)| {
        last << (width.wrapping_neg() % 8) == 0 && whole.iter().all(|&byte| byte == 0)
    })
}

/// One row as it was before or after a change. Iterating gives a [`Field`] for every column of
/// the table map, in order.
#[derive(Clone, Copy)]
pub struct Image<'a> {
    steps: &'a [Step],
    selection: Selection<'a>,
    /// A bit per column present.
    nulls: &'a [u8],
    /// A bit per JSON column of the table, present or not.
    diffs: &'a [u8],
    /// The values, and all that follows them in the event, which allows wide loads to the end.
    values: Cursor<'a>,
    size: usize,
    /// Whether every column has a plain value, so that no bitmap needs a look.
    is_dense: bool,
}

impl<'a> Image<'a> {
    /// Takes one image and checks its lengths, so that reading its fields cannot fail.
    #[inline(always)]
    pub(super) fn read(
        plan: &'a Plan,
        selection: Selection<'a>,
        diffs: &'a [u8],
        input: &mut Cursor<'a>,
    ) -> Option<Self> {
        let nulls = input.take(selection.count.div_ceil(8))?;
        let is_dense = selection.is_full && diffs.is_empty() && is_clear(nulls, selection.count);
        let (steps, values) = (&plan.steps, *input);
        let mut image = Self {
            steps,
            selection,
            nulls,
            diffs,
            values,
            size: 0,
            is_dense,
        };
        if is_dense {
            plan.skip_dense_row(input)?;
        } else {
            *input = image.skip_sparse()?;
        }
        image.size = values.len() - input.len();
        Some(image)
    }

    #[inline]
    fn skip_sparse(self) -> Option<Cursor<'a>> {
        if self.selection.width > self.steps.len() {
            return None;
        }
        let mut fields = self.into_iter();
        while let Some(&step) = fields.steps.next() {
            match fields.state(step) {
                State::Absent | State::Null => {}
                State::Value => _ = step.take(&mut fields.values)?,
                State::Diffs => _ = JsonDiffs::new(step.take(&mut fields.values)?)?,
            }
        }
        Some(fields.values)
    }

    /// Whether every column is present. JSON diffs count as present.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.selection.is_full
    }

    /// The number of bytes that the values take.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The field of one column, passing over those before it without decoding them.
    pub fn get(&self, column: usize) -> Option<Field<'a>> {
        self.into_iter().nth(column)
    }

    /// MariaDB sets the unused bits of the NULL bitmap.
    pub(super) fn has_usual_padding(&self) -> bool {
        (self.selection.count..8 * self.nulls.len()).all(|unused| bit(self.nulls, unused))
    }
}

impl<'a> IntoIterator for Image<'a> {
    type Item = Field<'a>;
    type IntoIter = Fields<'a>;

    #[inline(always)]
    fn into_iter(self) -> Fields<'a> {
        Fields {
            steps: self.steps.iter(),
            values: self.values,
            is_dense: self.is_dense,
            selection: self.selection,
            nulls: self.nulls,
            diffs: self.diffs,
            column: 0,
            present: 0,
            json: 0,
        }
    }
}

impl fmt::Debug for Image<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(*self).finish()
    }
}

/// The fields of an [`Image`]. `nth` passes over fields without decoding them.
#[derive(Clone)]
pub struct Fields<'a> {
    steps: std::slice::Iter<'a, Step>,
    values: Cursor<'a>,
    is_dense: bool,
    selection: Selection<'a>,
    nulls: &'a [u8],
    diffs: &'a [u8],
    /// The next bit to read in each of the three bitmaps.
    column: usize,
    present: usize,
    json: usize,
}

enum State {
    Absent,
    Null,
    Value,
    Diffs,
}

impl Fields<'_> {
    #[inline(always)]
    fn state(&mut self, step: Step) -> State {
        if self.is_dense {
            return State::Value;
        }
        let mut has_diffs = false;
        if step.op == Op::Json {
            has_diffs = bit(self.diffs, self.json);
            self.json += 1;
        }
        if !self.selection.is_full {
            self.column += 1;
            if !self.selection.contains(self.column - 1) {
                return State::Absent;
            }
        }
        self.present += 1;
        match (bit(self.nulls, self.present - 1), has_diffs) {
            (true, _) => State::Null,
            (false, true) => State::Diffs,
            (false, false) => State::Value,
        }
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = Field<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Field<'a>> {
        let step = *self.steps.next()?;
        Some(match self.state(step) {
            State::Value => Field::Value(Value::read(step, &mut self.values)?),
            State::Null => Field::Null,
            State::Absent => Field::Absent,
            State::Diffs => Field::JsonDiffs(JsonDiffs::new(step.take(&mut self.values)?)?),
        })
    }

    #[inline]
    fn nth(&mut self, skipped: usize) -> Option<Field<'a>> {
        for _ in 0..skipped {
            let step = *self.steps.next()?;
            if matches!(self.state(step), State::Value | State::Diffs) {
                step.take(&mut self.values)?;
            }
        }
        self.next()
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        self.steps.size_hint()
    }
}

impl ExactSizeIterator for Fields<'_> {}
