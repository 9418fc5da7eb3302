//! Column values, borrowed from their event.

pub(crate) mod decimal;
mod json;
mod parse;
pub(crate) mod temporal;
mod text;

use std::borrow::Cow;

use bytes::BytesMut;

pub use decimal::Decimal;
pub use json::{Json, JsonArray, JsonDiff, JsonDiffs, JsonObject, JsonOperation, JsonValue};
pub use temporal::{Date, DateTime, Time, Timestamp};
pub use text::TextWriter;

use crate::cursor::Cursor;
use crate::inflate::Inflater;
use crate::table::plan::{Op, Step};
use crate::{ColumnType, ErrorKind, MAX_EVENT_SIZE};

/// A value that is not NULL.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value<'a> {
    Int(Int),
    Float(f32),
    Double(f64),
    Decimal(Decimal<'a>),
    Bit(u64),
    /// 0, or 1901 to 2155.
    Year(u16),
    Date(Date),
    Time(Time),
    DateTime(DateTime),
    Timestamp(Timestamp),
    /// The label's number, from 1; 0 is the empty value that stands for an invalid one.
    Enum(u16),
    /// A bit per label, from the lowest.
    Set(u64),
    /// A string in its column's character set, or binary data. CHAR lacks its trailing spaces,
    /// and BINARY, UUID and INET their trailing zero bytes.
    Bytes(&'a [u8]),
    /// MySQL's binary JSON. MariaDB's JSON is text, and comes as `Bytes`.
    Json(Json<'a>),
    /// A little-endian SRID of 4 bytes, then well-known binary.
    Geometry(&'a [u8]),
    /// Little-endian 32-bit floats. MariaDB's VECTOR comes as `Bytes`.
    Vector(&'a [u8]),
    Compressed(Compressed<'a>),
}

/// An integer whose signedness is the column's to say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Int {
    pub(crate) bits: u64,
    pub(crate) bytes: u8,
}

impl Int {
    /// The low `bytes` bytes of `bits`, where `bytes` is taken to be from 1 to 8.
    pub fn new(bits: u64, bytes: u8) -> Self {
        let bytes = bytes.clamp(1, 8);
        let bits = bits & u64::MAX >> (64 - 8 * bytes);
        Self { bits, bytes }
    }

    #[inline(always)]
    pub fn unsigned(self) -> u64 {
        self.bits
    }

    #[inline(always)]
    pub fn signed(self) -> i64 {
        let unused = 64 - 8 * u32::from(self.bytes);
        (self.bits << unused) as i64 >> unused
    }

    /// The width of the column.
    pub fn bytes(self) -> u8 {
        self.bytes
    }
}

/// The stored form of a value in one of MariaDB's `COMPRESSED` columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compressed<'a>(pub(crate) &'a [u8]);

impl<'a> Compressed<'a> {
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    /// The value that a SELECT returns, of at most [`MAX_EVENT_SIZE`] bytes.
    pub fn expand(self) -> Result<Cow<'a, [u8]>, ErrorKind> {
        match self.0 {
            [] => Ok(Cow::Borrowed(&[])),
            [0, plain @ ..] => Ok(Cow::Borrowed(plain)),
            packed => {
                let mut expanded = BytesMut::new();
                Inflater::default().expand(packed, MAX_EVENT_SIZE, &mut expanded)?;
                Ok(Cow::Owned(expanded.into()))
            }
        }
    }
}

impl<'a> Value<'a> {
    /// Reads a value and hands it to `then`, which is compiled once for each type.
    // Unoptimised, inlined copies do not share their stack, and a caller's frame takes megabytes.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn read<T>(
        step: &Step,
        input: &mut Cursor<'a>,
        mut then: impl FnMut(Self) -> T,
    ) -> Option<T> {
        let (size, digits) = (usize::from(step.size), step.scale);
        let int = |bits, bytes| Self::Int(Int { bits, bytes });
        let decimal = |bytes| Self::Decimal(Decimal::stored(bytes, step.precision, step.scale));
        let year = |since_1900: u16| {
            Self::Year(if since_1900 == 0 {
                0
            } else {
                1900 + since_1900
            })
        };
        if step.is_int {
            return Some(match step.size {
                4 => then(int(input.u32()?.into(), 4)),
                8 => then(int(input.u64()?, 8)),
                _ => then(int(input.little(size)?, step.size)),
            });
        }
        if step.is_bytes {
            return Some(then(Self::Bytes(input.prefixed(size)?)));
        }
        Some(match step.op {
            Op::Int => then(int(input.little(size)?, step.size)),
            Op::Float => then(Self::Float(f32::from_bits(input.u32()?))),
            Op::Double => then(Self::Double(f64::from_bits(input.u64()?))),
            Op::Decimal => then(decimal(input.take(size)?)),
            Op::Bit => then(Self::Bit(input.big(size)?)),
            Op::Year => then(year(input.u8()?.into())),
            Op::Date => then(Self::Date(Date::from_stored(input.little(3)?))),
            Op::Time => then(Self::Time(Time::from_stored(input.big(size)?, digits))),
            Op::DateTime => then(Self::DateTime(DateTime::from_stored(
                input.big(size)?,
                digits,
            ))),
            Op::Timestamp => then(Self::Timestamp(Timestamp::from_stored(
                input.big(size)?,
                digits,
            ))),
            Op::OldTime => then(Self::Time(Time::from_old(input.take(size)?, digits)?)),
            Op::OldDateTime => then(Self::DateTime(DateTime::from_old(
                input.take(size)?,
                digits,
            )?)),
            Op::OldTimestamp => then(Self::Timestamp(Timestamp::from_old(
                input.take(size)?,
                digits,
            )?)),
            Op::Enum => then(Self::Enum(input.little(size)? as u16)),
            Op::Set => then(Self::Set(input.little(size)?)),
            Op::Bytes => then(Self::Bytes(input.prefixed(size)?)),
            Op::Json => then(Self::Json(Json::new(input.prefixed(size)?))),
            Op::Geometry => then(Self::Geometry(input.prefixed(size)?)),
            Op::Vector => then(Self::Vector(input.prefixed(size)?)),
            Op::Compressed => then(Self::Compressed(Compressed(input.prefixed(size)?))),
        })
    }

    /// Whether a column of this type could hold the value.
    pub(crate) fn is_plausible(self, column_type: ColumnType) -> bool {
        match (self, column_type) {
            (Self::Date(date), _) => date.is_in_range(),
            (Self::Time(time), _) => time.is_in_range(),
            (Self::DateTime(datetime), _) => datetime.is_in_range(),
            (
                Self::Bytes(bytes),
                ColumnType::Char { max_bytes } | ColumnType::VarChar { max_bytes },
            ) => bytes.len() <= max_bytes.into(),
            (Self::Bytes(bytes), ColumnType::CompressedVarChar { max_bytes }) => {
                bytes.len() < max_bytes.into()
            }
            _ => true,
        }
    }
}
