//! The quickest way through every field of an event: a column at a time.
//!
//! Going by rows costs a jump on the column's type for each value, and each value's place waits for
//! the length of the one before. Going by columns decides the type once for a block of images, and
//! their values do not depend on each other, so the processor works on several at once.

use super::changes::Mode;
use super::{Changes, Field, RowsKind};
use crate::cursor::Cursor;
use crate::table::plan::{Op, Plan, Step};
use crate::{Error, ErrorKind, Value};

/// The images of a block, and their bytes, should stay in the nearest cache.
const BLOCK: usize = 128;
/// With fewer images than this left, a block is not worth setting up.
const FEW: usize = 4;

/// Which field of a rows event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cell {
    /// Counts the event's images. An update has two for each row, the one before first.
    pub image: usize,
    pub column: usize,
}

impl<'a> Changes<'a> {
    /// Visits every field of the remaining rows, and gives the number of those rows. It is several
    /// times as fast as iterating. Only within each column do the fields come in order.
    ///
    /// After an error, some fields have been visited and others not.
    #[inline(always)]
    pub fn for_each_cell(self, mut visit: impl FnMut(Cell, Field<'a>)) -> Result<usize, Error> {
        if self.mode != Mode::Plain {
            return self.for_each_cell_by_rows(&mut visit);
        }
        let images = plain_images(&self.table.plan, self.input, &mut visit);
        let rows = match self.event.kind {
            RowsKind::Update => images.filter(|count| count % 2 == 0).map(|count| count / 2),
            _ => images,
        };
        rows.ok_or_else(|| self.event.error(ErrorKind::Malformed("row image")))
    }

    #[inline(never)]
    fn for_each_cell_by_rows(
        self,
        visit: &mut impl FnMut(Cell, Field<'a>),
    ) -> Result<usize, Error> {
        let (mut rows, mut image) = (0, 0);
        for change in self {
            let change = change?;
            for fields in change.before.into_iter().chain(change.after) {
                for (column, field) in fields.into_iter().enumerate() {
                    visit(Cell { image, column }, field);
                }
                image += 1;
            }
            rows += 1;
        }
        Ok(rows)
    }
}

/// Gives the number of images.
#[inline(always)]
fn plain_images<'a>(
    plan: &Plan,
    mut input: Cursor<'a>,
    visit: &mut impl FnMut(Cell, Field<'a>),
) -> Option<usize> {
    let mut image = 0;
    while !input.is_empty() {
        let unread = input.len();
        let mut nulls = input.masked(plan.null_bytes, plan.null_mask)?;
        for (column, step) in plan.steps.iter().enumerate() {
            let cell = Cell { image, column };
            if nulls & 1 == 1 {
                visit(cell, Field::Null);
            } else {
                Value::read(
                    step,
                    &mut input,
                    #[inline(always)]
                    |value| visit(cell, Field::Value(value)),
                )?;
            }
            nulls >>= 1;
        }
        image += 1;
        if input.len() >= FEW * (unread - input.len()) {
            return blocks(plan, input, image, visit);
        }
    }
    Some(image)
}

/// Consecutive images, and how far each has been read.
struct Block<'a> {
    bytes: &'a [u8],
    first_image: usize,
    count: usize,
    /// The distance between images, if it is fixed. Then `places` and `nulls` are not used.
    stride: Option<usize>,
    /// Where each image's next value is, less `shift`.
    places: [usize; BLOCK],
    /// What all images have moved on by since `places` was last updated.
    shift: usize,
    nulls: [u64; BLOCK],
    /// The columns that are NULL in any image.
    any_null: u64,
}

#[inline(never)]
fn blocks<'a>(
    plan: &Plan,
    mut input: Cursor<'a>,
    first_image: usize,
    visit: &mut impl FnMut(Cell, Field<'a>),
) -> Option<usize> {
    let mut block = Block {
        bytes: &[],
        first_image,
        count: 0,
        stride: None,
        places: [0; BLOCK],
        shift: 0,
        nulls: [0; BLOCK],
        any_null: 0,
    };
    while !input.is_empty() {
        input = block.find_images(plan, input)?;
        for (column, step) in plan.steps.iter().enumerate() {
            block.column(column, *step, visit)?;
        }
        block.first_image += block.count;
    }
    Some(block.first_image)
}

impl<'a> Block<'a> {
    /// Takes the next images, and gives what follows them.
    #[inline(never)]
    fn find_images(&mut self, plan: &Plan, mut input: Cursor<'a>) -> Option<Cursor<'a>> {
        (self.bytes, self.any_null) = (input.0, 0);
        if let Some(stride) = plan.fixed_size().map(|size| plan.null_bytes + size) {
            let is_dense = |image: &&[u8]| Cursor(image).masked(0, plan.null_mask) == Some(0);
            let images = input.0.chunks_exact(stride).take(4 * BLOCK);
            self.count = images.take_while(is_dense).count();
            if self.count >= BLOCK / 4 || self.count * stride == input.len() {
                (self.stride, self.shift) = (Some(stride), plan.null_bytes);
                self.bytes = input.take(self.count * stride)?;
                return Some(input);
            }
        }
        let (mut count, mut any_null) = (0, 0);
        while count < BLOCK && !input.is_empty() {
            let nulls = input.masked(plan.null_bytes, plan.null_mask)?;
            (self.places[count], self.nulls[count]) = (self.bytes.len() - input.len(), nulls);
            input = plan.skip_row(input, nulls)?;
            (count, any_null) = (count + 1, any_null | nulls);
        }
        (self.count, self.any_null, self.stride, self.shift) = (count, any_null, None, 0);
        Some(input)
    }

    /// Each arm makes the type a constant, and so gets a loop of its own.
    #[inline(always)]
    fn column(
        &mut self,
        column: usize,
        step: Step,
        visit: &mut impl FnMut(Cell, Field<'a>),
    ) -> Option<()> {
        macro_rules! by_constant {
            ($($op:ident $($size:literal)?),*) => {
                match (step.op, step.size) {
                    $((Op::$op, _size $(@ $size)?) => apart(
                        #[inline(always)]
                        || self.values(column, step.with(Op::$op, [$($size,)? _size][0]), visit)
                    ),)*
                    _ => apart(#[inline(always)] || self.values(column, step, visit)),
                }
            };
        }
        by_constant!(
            Int 1, Int 2, Int 4, Int 8, Float, Double, Decimal, Date, Time, DateTime, Timestamp, Enum 1,
            Bytes 1, Bytes 2, Bytes, Json 4
        )
    }

    #[inline(always)]
    fn values(
        &mut self,
        column: usize,
        step: Step,
        visit: &mut impl FnMut(Cell, Field<'a>),
    ) -> Option<()> {
        let (bytes, shift) = (self.bytes, self.shift);
        let cells = (self.first_image..).map(|image| Cell { image, column });
        let places = &mut self.places[..self.count.min(BLOCK)];
        let bit = 1 << column;
        if step.is_prefixed() || self.any_null & bit != 0 {
            let bytes = bytes.get(shift..)?;
            for ((place, nulls), cell) in places.iter_mut().zip(&self.nulls).zip(cells) {
                if nulls & bit == 0 {
                    *place = bytes.len() - value(&step, bytes.get(*place..)?, cell, visit)?;
                } else {
                    visit(cell, Field::Null);
                }
            }
            return Some(());
        }
        self.shift += usize::from(step.size);
        if let Some(stride) = self.stride {
            for (image, cell) in bytes.chunks_exact(stride).zip(cells) {
                value(&step, image.get(shift..)?, cell, visit)?;
            }
        } else {
            let bytes = bytes.get(shift..)?;
            for (&place, cell) in places.iter().zip(cells) {
                value(&step, bytes.get(place..)?, cell, visit)?;
            }
        }
        Some(())
    }
}

/// Compiles `work` as a function of its own. All types' loops in one take minutes to optimise.
#[inline(never)]
fn apart<T>(work: impl FnOnce() -> T) -> T {
    work()
}

/// Visits the value at the front of `bytes`, and gives the number of bytes after it.
#[inline(always)]
fn value<'a>(
    step: &Step,
    bytes: &'a [u8],
    cell: Cell,
    visit: &mut impl FnMut(Cell, Field<'a>),
) -> Option<usize> {
    let mut input = Cursor(bytes);
    Value::read(
        step,
        &mut input,
        #[inline(always)]
        |value| visit(cell, Field::Value(value)),
    )?;
    Some(input.len())
}
