use std::fmt;

use super::sparse::{Bitmaps, Selection, State};
use crate::cursor::Cursor;
use crate::table::plan::{Plan, Step};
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

/// One row as it was before or after a change. Iterating gives a [`Field`] for every column of
/// the table map, in order.
#[derive(Clone, Copy)]
pub struct Image<'a> {
    plan: &'a Plan,
    /// The image, and all that follows it in the event, which allows wide loads to its end.
    bytes: Cursor<'a>,
    form: Form<'a>,
}

#[derive(Clone, Copy)]
enum Form<'a> {
    /// The usual case: every column is NULL or a value, and any NULL is among the first 64.
    /// The bytes begin with the values.
    Plain { nulls: u64 },
    /// The bytes begin with the bitmaps.
    Sparse {
        selection: Selection<'a>,
        has_diffs: bool,
    },
}

// The two readers check an image's lengths, so that reading its fields cannot fail.
impl<'a> Image<'a> {
    /// Takes a full image of a table of up to 64 columns.
    #[inline(always)]
    pub(super) fn read_plain(plan: &'a Plan, input: &mut Cursor<'a>) -> Option<Self> {
        let nulls = input.masked(plan.null_bytes, plan.null_mask)?;
        let (bytes, form) = (*input, Form::Plain { nulls });
        *input = plan.skip_row(bytes, nulls)?;
        Some(Self { plan, bytes, form })
    }

    /// Takes any image.
    pub(super) fn read(
        plan: &'a Plan,
        selection: Selection<'a>,
        has_diffs: bool,
        input: &mut Cursor<'a>,
    ) -> Option<Self> {
        let start = *input;
        let mut bitmaps = Bitmaps::read(plan, selection, has_diffs, input)?;
        if bitmaps.are_all_values() {
            let (bytes, form) = (*input, Form::Plain { nulls: 0 });
            *input = plan.skip_dense_row(bytes)?;
            return Some(Self { plan, bytes, form });
        }
        for &step in &plan.steps {
            match bitmaps.next(step) {
                State::Absent | State::Null => {}
                State::Value => _ = step.take(input)?,
                State::Diffs => _ = JsonDiffs::new(step.take(input)?)?,
            }
        }
        Some(Self {
            plan,
            bytes: start,
            form: Form::Sparse {
                selection,
                has_diffs,
            },
        })
    }

    /// Whether every column is present. JSON diffs count as present.
    #[inline]
    pub fn is_full(&self) -> bool {
        match self.form {
            Form::Plain { .. } => true,
            Form::Sparse { selection, .. } => selection.is_full(self.plan),
        }
    }

    /// The field of one column, passing over those before it without decoding them.
    #[inline]
    pub fn get(&self, column: usize) -> Option<Field<'a>> {
        self.into_iter().nth(column)
    }
}

impl<'a> IntoIterator for Image<'a> {
    type Item = Field<'a>;
    type IntoIter = Fields<'a>;

    #[inline(always)]
    fn into_iter(self) -> Fields<'a> {
        let (steps, mut values) = (self.plan.steps.iter(), self.bytes);
        let (nulls, bitmaps) = match self.form {
            Form::Plain { nulls } => (nulls, None),
            Form::Sparse {
                selection,
                has_diffs,
            } => (
                0,
                Bitmaps::read(self.plan, selection, has_diffs, &mut values),
            ),
        };
        Fields {
            plan: self.plan,
            steps,
            values,
            nulls,
            bitmaps,
        }
    }
}

impl fmt::Debug for Image<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(*self).finish()
    }
}

/// The fields of an [`Image`]. `for_each` is the fastest way through all of them, and `nth`
/// passes over some without decoding them.
#[derive(Clone)]
pub struct Fields<'a> {
    plan: &'a Plan,
    steps: std::slice::Iter<'a, Step>,
    values: Cursor<'a>,
    /// For a plain image, from the next column on.
    nulls: u64,
    /// For a sparse image.
    bitmaps: Option<Bitmaps<'a>>,
}

impl Fields<'_> {
    #[inline(always)]
    fn state(&mut self, step: Step) -> State {
        if let Some(bitmaps) = &mut self.bitmaps {
            return bitmaps.next(step);
        }
        let is_null = self.nulls & 1 == 1;
        self.nulls >>= 1;
        if is_null { State::Null } else { State::Value }
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = Field<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Field<'a>> {
        let step = self.steps.next()?;
        Some(match self.state(*step) {
            State::Value => Value::read(step, &mut self.values, Field::Value)?,
            State::Null => Field::Null,
            State::Absent => Field::Absent,
            State::Diffs => Field::JsonDiffs(JsonDiffs(step.take(&mut self.values)?)),
        })
    }

    #[inline]
    fn nth(&mut self, skipped: usize) -> Option<Field<'a>> {
        for _ in 0..skipped {
            let step = self.steps.next()?;
            if matches!(self.state(*step), State::Value | State::Diffs) {
                step.take(&mut self.values)?;
            }
        }
        self.next()
    }

    /// Calls `visit` from where each type is read, so that its own `match` can be compiled away.
    #[inline(always)]
    fn for_each<F: FnMut(Field<'a>)>(self, mut visit: F) {
        // Taken apart first, as a call on `self` would put all of it in memory on either path.
        let Self {
            plan,
            steps,
            mut values,
            mut nulls,
            bitmaps,
        } = self;
        if let Some(bitmaps) = bitmaps {
            let sparse = Self {
                plan,
                steps,
                values,
                nulls,
                bitmaps: Some(bitmaps),
            };
            return sparse.fold((), |(), field| visit(field));
        }
        let mut steps = steps.as_slice();
        if nulls == 0
            && steps.len() == plan.steps.len()
            && let Some(bytes) = values.0.get(..plan.leading_size + 7)
        {
            for int in &plan.leading_ints {
                visit(Field::Value(Value::Int(int.read(bytes))));
            }
            steps = &steps[plan.leading_ints.len()..];
            values.take(plan.leading_size);
        }
        for step in steps {
            if nulls & 1 == 1 {
                visit(Field::Null);
            } else {
                Value::read(
                    step,
                    &mut values,
                    #[inline(always)]
                    |value| visit(Field::Value(value)),
                );
            }
            nulls >>= 1;
        }
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        self.steps.size_hint()
    }
}

impl ExactSizeIterator for Fields<'_> {}
