//! A column and its type.

use super::charset::Charset;
use crate::quote;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    /// The type as the server prints it, such as `varchar(10)`.
    pub declared_type: String,
    pub data_type: DataType,
    /// `None` is the character set's default.
    pub collation: Option<String>,
    pub nullable: bool,
    pub origin: ValueSource,
    pub is_compressed: bool,
    pub is_auto_increment: bool,
    /// Only the replica has it, so the source has no say in its value.
    pub is_local: bool,
}

/// Where a column's value comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ValueSource {
    Written,
    /// Written, and set by any UPDATE that does not name it: `ON UPDATE CURRENT_TIMESTAMP`.
    WrittenOrStamped,
    /// Computed by the server and stored.
    Stored,
    /// Computed on demand from this expression.
    Virtual(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DataType {
    Integer {
        bytes: u8,
        unsigned: bool,
    },
    Decimal {
        precision: u8,
        scale: u8,
    },
    Float,
    Double,
    Bit {
        bits: u8,
    },
    Year {
        two_digits: bool,
    },
    Temporal {
        kind: Temporal,
        digits: u8,
    },
    /// CHAR, VARCHAR and TEXT, and their binary kin.
    String {
        charset: Charset,
        size: Size,
    },
    Enum {
        labels: Vec<String>,
    },
    Set {
        labels: Vec<String>,
    },
    /// MySQL's. MariaDB's JSON is a string.
    Json,
    Geometry,
    Vector,
    Uuid,
    Inet4,
    Inet6,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Temporal {
    Date,
    Time,
    DateTime,
    Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    Fixed { chars: u32 },
    Variable { chars: u32 },
    Blob { length_bytes: u8 },
}

impl Size {
    pub fn max_bytes(self, charset: &Charset) -> u64 {
        match self {
            Self::Fixed { chars } | Self::Variable { chars } => {
                u64::from(chars) * u64::from(charset.max_bytes_per_char())
            }
            Self::Blob { length_bytes } => (1 << (8 * length_bytes)) - 1,
        }
    }
}

impl Column {
    /// Whether the server computes the value, so that it must not be written.
    pub fn is_generated(&self) -> bool {
        matches!(self.origin, ValueSource::Stored | ValueSource::Virtual(_))
    }

    /// Whether the value is stored, and so part of what makes two rows equal.
    pub fn is_compared(&self) -> bool {
        !matches!(self.origin, ValueSource::Virtual(_))
    }

    /// Whether the source's row says what its value should be.
    pub fn is_replicated(&self) -> bool {
        self.is_compared() && !self.is_local
    }

    /// Column names ignore letter case on every server.
    /// Whether `binlog_row_image=NOBLOB` may leave it out.
    pub fn is_blob(&self) -> bool {
        match &self.data_type {
            DataType::String { size, .. } => matches!(size, Size::Blob { .. }),
            other => matches!(
                other,
                DataType::Json | DataType::Geometry | DataType::Vector
            ),
        }
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.name == name || self.name.to_lowercase() == name.to_lowercase()
    }

    pub(super) fn quoted(&self) -> String {
        quote::identifier(&self.name)
    }
}

impl DataType {
    /// The length to which the server pads a value with zero bytes, and the log does not.
    pub fn zero_padded_length(&self) -> Option<usize> {
        match self {
            Self::String {
                charset,
                size: Size::Fixed { chars },
            } if charset.is_binary() => Some(*chars as usize),
            Self::Uuid | Self::Inet6 => Some(16),
            Self::Inet4 => Some(4),
            _ => None,
        }
    }

    /// The character set of a text column.
    pub fn text_charset(&self) -> Option<&Charset> {
        match self {
            Self::String { charset, .. } if !charset.is_binary() => Some(charset),
            _ => None,
        }
    }

    /// A string without the spaces that a CHAR column does not keep.
    pub fn trim_padding<'a>(&self, text: &'a [u8]) -> &'a [u8] {
        match self {
            Self::String {
                charset,
                size: Size::Fixed { .. },
            } if !charset.is_binary() => charset.trim_padding(text),
            _ => text,
        }
    }
}
