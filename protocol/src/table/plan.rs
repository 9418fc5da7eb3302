//! How to step through a row, worked out once per table map.

use std::hint::select_unpredictable;

use super::{Column, ColumnType};
use crate::Int;
use crate::cursor::Cursor;
use crate::value::{decimal, temporal};

/// What a value is read as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Op {
    Int,
    Float,
    Double,
    Decimal,
    Bit,
    Year,
    Date,
    Time,
    DateTime,
    Timestamp,
    OldTime,
    OldDateTime,
    OldTimestamp,
    Enum,
    Set,
    // From here on a value follows its length.
    Bytes,
    Json,
    Geometry,
    Vector,
    Compressed,
}

/// How to read one column.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Step {
    pub op: Op,
    /// The bytes of the value, or of its length.
    pub size: u8,
    pub precision: u8,
    /// The digits after the point, of a decimal or of a second.
    pub scale: u8,
    /// The two commonest ops again. Tested apart, they spare the indirect jump of a `match`.
    pub is_int: bool,
    pub is_bytes: bool,
}

impl Step {
    pub fn new(column_type: ColumnType) -> Self {
        use ColumnType as Type;
        let step = |op, size, scale| Self {
            op,
            size,
            precision: 0,
            is_int: op == Op::Int,
            is_bytes: op == Op::Bytes,
            scale,
        };
        let fractional = |op, whole: u8, digits: u8| step(op, whole + digits.div_ceil(2), digits);
        let old = |op, sizes: [u8; 7], digits: Option<u8>| {
            let digits = digits.unwrap_or(0);
            step(op, sizes[usize::from(digits)], digits)
        };
        let string = |op, max_bytes: u16| step(op, if max_bytes > 255 { 2 } else { 1 }, 0);
        match column_type {
            Type::Int { bytes } => step(Op::Int, bytes, 0),
            Type::Float => step(Op::Float, 4, 0),
            Type::Double => step(Op::Double, 8, 0),
            Type::Decimal { precision, scale } => Self {
                precision,
                ..step(Op::Decimal, decimal::size(precision, scale), scale)
            },
            Type::Bit { bits } => step(Op::Bit, bits.div_ceil(8), 0),
            Type::Year => step(Op::Year, 1, 0),
            Type::Date => step(Op::Date, 3, 0),
            Type::Time { digits } => fractional(Op::Time, 3, digits),
            Type::DateTime { digits } => fractional(Op::DateTime, 5, digits),
            Type::Timestamp { digits } => fractional(Op::Timestamp, 4, digits),
            Type::OldTime { digits } => old(Op::OldTime, temporal::OLD_TIME_SIZES, digits),
            Type::OldDateTime { digits } => {
                old(Op::OldDateTime, temporal::OLD_DATETIME_SIZES, digits)
            }
            Type::OldTimestamp { digits } => fractional(Op::OldTimestamp, 4, digits.unwrap_or(0)),
            Type::Enum { bytes } => step(Op::Enum, bytes, 0),
            Type::Set { bytes } => step(Op::Set, bytes, 0),
            Type::Char { max_bytes } | Type::VarChar { max_bytes } => string(Op::Bytes, max_bytes),
            Type::Blob { length_bytes } => step(Op::Bytes, length_bytes, 0),
            Type::Json { length_bytes } => step(Op::Json, length_bytes, 0),
            Type::Geometry { length_bytes } => step(Op::Geometry, length_bytes, 0),
            Type::Vector { length_bytes } => step(Op::Vector, length_bytes, 0),
            Type::CompressedVarChar { max_bytes } => string(Op::Compressed, max_bytes),
            Type::CompressedBlob { length_bytes } => step(Op::Compressed, length_bytes, 0),
        }
    }

    /// The same step again, for a caller that knows its op and size as constants.
    #[inline(always)]
    pub fn with(self, op: Op, size: u8) -> Self {
        Self {
            op,
            size,
            is_int: op == Op::Int,
            is_bytes: op == Op::Bytes,
            ..self
        }
    }

    #[inline(always)]
    pub fn is_prefixed(self) -> bool {
        self.op as u8 >= Op::Bytes as u8
    }

    /// Takes the value's bytes, without its length.
    #[inline(always)]
    pub fn take<'a>(self, input: &mut Cursor<'a>) -> Option<&'a [u8]> {
        if self.is_prefixed() {
            input.prefixed(self.size.into())
        } else {
            input.take(self.size.into())
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub steps: Box<[Step]>,
    /// The integer columns that open the table, whose places are fixed, and the bytes they take.
    pub leading_ints: Box<[PlacedInt]>,
    pub leading_size: usize,
    /// A full row without NULLs is these runs, then `tail` bytes.
    runs: Box<[ColumnRun]>,
    tail: usize,
    /// The NULL bits of the values that follow their length.
    prefixed_mask: u64,
    /// The size and the used bits of a bitmap of all columns, if there are at most 64.
    pub null_bytes: usize,
    pub null_mask: u64,
    pub json_columns: usize,
    /// Whether some width was not logged and is assumed.
    pub is_guess: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct PlacedInt {
    offset: u32,
    bytes: u8,
    mask: u64,
}

impl PlacedInt {
    /// `row` must go on for 7 bytes after the integers, which allows one wide load for each.
    #[inline(always)]
    pub fn read(&self, row: &[u8]) -> Int {
        let offset = self.offset as usize;
        let word = row[offset..offset + 8]
            .first_chunk()
            .copied()
            .unwrap_or_default();
        Int {
            bits: u64::from_le_bytes(word) & self.mask,
            bytes: self.bytes,
        }
    }
}

/// Fixed-width values, then one that follows its length.
#[derive(Clone, Copy, Debug)]
struct ColumnRun {
    fixed: u32,
    length_bytes: u8,
    length_mask: u32,
    /// The NULL bit of the last value, if it is among the first 64.
    null_bit: u64,
}

impl Plan {
    pub fn new(columns: &[Column]) -> Self {
        let types = columns.iter().map(|column| column.column_type);
        let steps: Box<[Step]> = types.clone().map(Step::new).collect();
        let (mut runs, mut fixed) = (Vec::new(), 0);
        let mut prefixed_mask = 0;
        for (index, step) in steps.iter().enumerate() {
            if step.is_prefixed() {
                let null_bit = 1_u64.unbounded_shl(index as u32);
                prefixed_mask |= null_bit;
                let (fixed, length_bytes) = (std::mem::take(&mut fixed), step.size);
                runs.push(ColumnRun {
                    fixed,
                    length_bytes,
                    length_mask: Int::new(u64::MAX, length_bytes).unsigned() as u32,
                    null_bit,
                });
            } else {
                fixed += u32::from(step.size);
            }
        }
        let mut leading_size = 0;
        let place = |&Step { size: bytes, .. }| {
            let (offset, mask) = (leading_size, Int::new(u64::MAX, bytes).unsigned());
            leading_size += u32::from(bytes);
            PlacedInt {
                offset,
                bytes,
                mask,
            }
        };
        let leading_ints = steps
            .iter()
            .take_while(|step| step.is_int)
            .map(place)
            .collect();
        Self {
            leading_ints,
            leading_size: leading_size as usize,
            runs: runs.into(),
            tail: fixed as usize,
            prefixed_mask,
            null_bytes: steps.len().div_ceil(8),
            null_mask: u64::MAX >> (64 - steps.len().clamp(1, 64)),
            json_columns: steps.iter().filter(|step| step.op == Op::Json).count(),
            is_guess: types.into_iter().any(ColumnType::lacks_digits),
            steps,
        }
    }

    /// The size of a row without NULLs, if all such rows have the same.
    pub fn fixed_size(&self) -> Option<usize> {
        self.runs.is_empty().then_some(self.tail)
    }

    /// What follows a row in which every column has a value.
    #[inline(always)]
    pub fn skip_dense_row<'a>(&self, mut input: Cursor<'a>) -> Option<Cursor<'a>> {
        for run in &self.runs {
            input.take(run.fixed as usize)?;
            let length = input.masked(run.length_bytes.into(), run.length_mask.into())?;
            input.take(length as usize)?;
        }
        input.take(self.tail).map(|_| input)
    }

    /// What follows a full row with these NULLs.
    #[inline(always)]
    pub fn skip_row<'a>(&self, input: Cursor<'a>, nulls: u64) -> Option<Cursor<'a>> {
        if nulls & !self.prefixed_mask != 0 {
            return self.skip_each_value(input, nulls);
        }
        let mut end = 0;
        for run in &self.runs {
            end += run.fixed as usize;
            // Whether a value is NULL is hard to predict, so nothing branches on it.
            let present = (u64::from(run.length_mask), usize::from(run.length_bytes));
            let (mask, width) = select_unpredictable(nulls & run.null_bit == 0, present, (0, 0));
            let length = Cursor(input.0.get(end..)?).masked(0, mask)?;
            end = (end + width).checked_add(length as usize)?;
        }
        input.0.get(end.checked_add(self.tail)?..).map(Cursor)
    }

    fn skip_each_value<'a>(&self, mut input: Cursor<'a>, mut nulls: u64) -> Option<Cursor<'a>> {
        for step in &self.steps {
            if nulls & 1 == 0 {
                step.take(&mut input)?;
            }
            nulls >>= 1;
        }
        Some(input)
    }
}
