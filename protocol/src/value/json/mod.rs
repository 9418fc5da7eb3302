//! MySQL's binary JSON: a type byte, then a value.
//!
//! ```text
//! container  count, size, [key offset, key length (2)]..., [type (1), offset or value]..., data
//! string     length in 7-bit groups, UTF-8
//! opaque     column type (1), length in 7-bit groups, bytes
//! ```
//! Counts, sizes and offsets take 2 bytes in a small container and 4 in a large one.

mod build;
mod check;
mod diff;
mod plain;
mod text;

pub use diff::{JsonDiff, JsonDiffs, JsonOperation};

use crate::cursor::Cursor;
use crate::table::column::code;
use crate::{Date, DateTime, Decimal, ErrorKind, Time};

const MALFORMED: ErrorKind = ErrorKind::Malformed("JSON value");

const SMALL_OBJECT: u8 = 0;
const LARGE_OBJECT: u8 = 1;
const SMALL_ARRAY: u8 = 2;
const LARGE_ARRAY: u8 = 3;
const LITERAL: u8 = 4;
const INT16: u8 = 5;
const UINT16: u8 = 6;
const INT32: u8 = 7;
const UINT32: u8 = 8;
const INT64: u8 = 9;
const UINT64: u8 = 10;
const DOUBLE: u8 = 11;
const STRING: u8 = 12;
const OPAQUE: u8 = 15;

/// A binary JSON document, not yet checked. Equal documents can differ in their bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Json<'a>(&'a [u8]);

/// A node of a checked document.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum JsonValue<'a> {
    Null,
    Bool(bool),
    Int(i64),
    UInt(u64),
    Double(f64),
    /// UTF-8, as far as the server checked it.
    String(&'a [u8]),
    Array(JsonArray<'a>),
    Object(JsonObject<'a>),
    Decimal(Decimal<'a>),
    Date(Date),
    Time(Time),
    DateTime(DateTime),
    /// It holds no zone: the fields are those that the writing session saw.
    Timestamp(DateTime),
    /// Any other SQL value, such as a binary string, with its column type code.
    Opaque {
        type_code: u8,
        bytes: &'a [u8],
    },
}

impl<'a> Json<'a> {
    /// The most containers that may lie within each other: the server's own limit.
    pub const MAX_DEPTH: usize = 100;

    #[inline(always)]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    #[inline(always)]
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    /// Checks the whole document, so that walking it cannot fail, and gives its top.
    #[inline]
    pub fn root(self) -> Result<JsonValue<'a>, ErrorKind> {
        // A NOT NULL column that was given no value holds no bytes, and reads as null.
        let Some((&type_byte, bytes)) = self.0.split_first() else {
            return Ok(JsonValue::Null);
        };
        check::document(type_byte, bytes)?;
        JsonValue::parse(type_byte, bytes).ok_or(MALFORMED)
    }

    /// Appends the text that the server prints.
    pub fn write_text(self, out: &mut Vec<u8>) -> Result<(), ErrorKind> {
        self.root().map(|root| root.write_text(out))
    }
}

impl<'a> JsonValue<'a> {
    #[inline]
    fn parse(type_byte: u8, bytes: &'a [u8]) -> Option<Self> {
        let mut input = Cursor(bytes);
        Some(match type_byte {
            SMALL_OBJECT => Self::Object(JsonObject(Container::parse(bytes, 2, true)?)),
            LARGE_OBJECT => Self::Object(JsonObject(Container::parse(bytes, 4, true)?)),
            SMALL_ARRAY => Self::Array(JsonArray(Container::parse(bytes, 2, false)?)),
            LARGE_ARRAY => Self::Array(JsonArray(Container::parse(bytes, 4, false)?)),
            LITERAL => match input.u8()? {
                0 => Self::Null,
                1 => Self::Bool(true),
                2 => Self::Bool(false),
                _ => return None,
            },
            INT16 => Self::Int((input.u16()? as i16).into()),
            UINT16 => Self::UInt(input.u16()?.into()),
            INT32 => Self::Int((input.u32()? as i32).into()),
            UINT32 => Self::UInt(input.u32()?.into()),
            INT64 => Self::Int(input.u64()? as i64),
            UINT64 => Self::UInt(input.u64()?),
            DOUBLE => Self::Double(Some(f64::from_bits(input.u64()?)).filter(|x| x.is_finite())?),
            STRING => Self::String(sized(&mut input)?),
            OPAQUE => Self::opaque(input.u8()?, sized(&mut input)?)?,
            _ => return None,
        })
    }

    fn opaque(type_code: u8, bytes: &'a [u8]) -> Option<Self> {
        let mut input = Cursor(bytes);
        let datetime = || Some(DateTime::from_stored(Cursor(bytes).u64()?, 6));
        Some(match type_code {
            code::DECIMAL => {
                let (precision, scale) = (input.u8()?, input.u8()?);
                Self::Decimal(Decimal::new(input.0, precision, scale)?)
            }
            code::DATE => Self::Date(datetime()?.date),
            code::TIME => Self::Time(Time::from_signed(input.u64()? as i64, 6)),
            code::DATETIME => Self::DateTime(datetime()?),
            code::TIMESTAMP => Self::Timestamp(datetime()?),
            _ => Self::Opaque { type_code, bytes },
        })
    }
}

/// Whether a value stands in its container's entry, in place of an offset.
#[inline]
fn is_inlined(type_byte: u8, width: usize) -> bool {
    matches!(
        (type_byte, width),
        (LITERAL | INT16 | UINT16, _) | (INT32 | UINT32, 4)
    )
}

#[inline(always)]
fn sized<'a>(input: &mut Cursor<'a>) -> Option<&'a [u8]> {
    let mut length = 0u64;
    for shift in [0, 7, 14, 21, 28] {
        let byte = input.u8()?;
        length |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return input.take(length.try_into().ok()?);
        }
    }
    None
}

#[derive(Clone, Copy, Debug)]
struct Container<'a> {
    bytes: &'a [u8],
    count: u32,
    /// The bytes of a count, size or offset.
    width: u8,
    has_keys: bool,
}

impl<'a> Container<'a> {
    #[inline(always)]
    fn parse(bytes: &'a [u8], width: u8, has_keys: bool) -> Option<Self> {
        let mut input = Cursor(bytes);
        let (count, size) = (input.little(width.into())?, input.little(width.into())?);
        let bytes = bytes.get(..size as usize).filter(|_| count <= size / 3)?;
        Some(Self {
            bytes,
            count: count as u32,
            width,
            has_keys,
        })
    }

    #[inline]
    fn key(self, index: usize) -> Option<&'a [u8]> {
        let width = usize::from(self.width);
        let mut entry = Cursor(self.bytes.get(2 * width + index * (width + 2)..)?);
        let (offset, length) = (entry.little(width)?, entry.u16()?);
        self.bytes.get(offset as usize..)?.get(..length.into())
    }

    #[inline]
    fn value(self, index: usize) -> Option<JsonValue<'a>> {
        let width = usize::from(self.width);
        let keys = if self.has_keys {
            self.count as usize * (width + 2)
        } else {
            0
        };
        let mut entry = Cursor(self.bytes.get(2 * width + keys + index * (width + 1)..)?);
        let type_byte = entry.u8()?;
        let bytes = if is_inlined(type_byte, width) {
            entry.0
        } else {
            self.bytes.get(entry.little(width)? as usize..)?
        };
        JsonValue::parse(type_byte, bytes)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct JsonArray<'a>(Container<'a>);

impl<'a> JsonArray<'a> {
    pub fn len(self) -> usize {
        self.0.count as usize
    }

    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    pub fn iter(self) -> impl Iterator<Item = JsonValue<'a>> {
        (0..self.len()).map_while(move |index| self.0.value(index))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct JsonObject<'a>(Container<'a>);

impl<'a> JsonObject<'a> {
    pub fn len(self) -> usize {
        self.0.count as usize
    }

    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// The keys and values in stored order: by the key's length, then its bytes.
    pub fn iter(self) -> impl Iterator<Item = (&'a [u8], JsonValue<'a>)> {
        (0..self.len()).map_while(move |index| Some((self.0.key(index)?, self.0.value(index)?)))
    }
}
