use crate::ErrorKind;
use crate::cursor::Cursor;

/// The type codes of a table map.
pub(crate) mod code {
    pub const TINY: u8 = 1;
    pub const SHORT: u8 = 2;
    pub const LONG: u8 = 3;
    pub const FLOAT: u8 = 4;
    pub const DOUBLE: u8 = 5;
    pub const NULL: u8 = 6;
    pub const TIMESTAMP: u8 = 7;
    pub const LONGLONG: u8 = 8;
    pub const INT24: u8 = 9;
    pub const DATE: u8 = 10;
    pub const TIME: u8 = 11;
    pub const DATETIME: u8 = 12;
    pub const YEAR: u8 = 13;
    pub const NEWDATE: u8 = 14;
    pub const VARCHAR: u8 = 15;
    pub const BIT: u8 = 16;
    pub const TIMESTAMP2: u8 = 17;
    pub const DATETIME2: u8 = 18;
    pub const TIME2: u8 = 19;
    pub const TYPED_ARRAY: u8 = 20;
    pub const BLOB_COMPRESSED: u8 = 140;
    pub const VARCHAR_COMPRESSED: u8 = 141;
    pub const VECTOR: u8 = 242;
    pub const JSON: u8 = 245;
    pub const DECIMAL: u8 = 246;
    pub const ENUM: u8 = 247;
    pub const SET: u8 = 248;
    pub const BLOB: u8 = 252;
    pub const VAR_STRING: u8 = 253;
    pub const STRING: u8 = 254;
    pub const GEOMETRY: u8 = 255;
}

/// One column of a table map. What is optional depends on the source's `binlog_row_metadata`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Column {
    pub column_type: ColumnType,
    pub nullable: bool,
    pub name: Option<Box<str>>,
    pub unsigned: Option<bool>,
    /// The id of the collation; 63 is `binary`.
    pub collation: Option<u16>,
    /// The members of an ENUM or SET, in the column's character set.
    pub labels: Option<Vec<Box<[u8]>>>,
    pub visible: Option<bool>,
    /// The most elements in a value of MySQL's VECTOR.
    pub dimensions: Option<u32>,
}

impl Column {
    /// A column without optional metadata.
    pub fn new(column_type: ColumnType, nullable: bool) -> Self {
        Self {
            column_type,
            nullable,
            name: None,
            unsigned: None,
            collation: None,
            labels: None,
            visible: None,
            dimensions: None,
        }
    }
}

/// How a column is stored, with its metadata. `digits` counts the digits of a second's fraction,
/// and `length_bytes` the bytes that hold a value's length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ColumnType {
    /// TINYINT to BIGINT: 1, 2, 3, 4 or 8 bytes.
    Int {
        bytes: u8,
    },
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Bit {
        bits: u8,
    },
    Year,
    Date,
    Time {
        digits: u8,
    },
    DateTime {
        digits: u8,
    },
    Timestamp {
        digits: u8,
    },
    /// The format before MySQL 5.6 and MariaDB 10.1. MariaDB does not log its digits:
    /// see [`TableMap::with_temporal_digits`](crate::TableMap::with_temporal_digits).
    OldTime {
        digits: Option<u8>,
    },
    OldDateTime {
        digits: Option<u8>,
    },
    OldTimestamp {
        digits: Option<u8>,
    },
    /// CHAR and BINARY, and MariaDB's UUID, INET4 and INET6. Values come without their padding.
    Char {
        max_bytes: u16,
    },
    /// VARCHAR and VARBINARY.
    VarChar {
        max_bytes: u16,
    },
    /// Every BLOB and TEXT, and MariaDB's JSON.
    Blob {
        length_bytes: u8,
    },
    Enum {
        bytes: u8,
    },
    Set {
        bytes: u8,
    },
    Json {
        length_bytes: u8,
    },
    Geometry {
        length_bytes: u8,
    },
    Vector {
        length_bytes: u8,
    },
    /// MariaDB's `VARCHAR ... COMPRESSED`; the maximum includes one byte of header.
    CompressedVarChar {
        max_bytes: u16,
    },
    CompressedBlob {
        length_bytes: u8,
    },
}

impl ColumnType {
    /// Reads the metadata that belongs to a type code.
    pub(super) fn parse(
        type_code: u8,
        metadata: &mut Cursor<'_>,
        mariadb: bool,
    ) -> Result<Self, ErrorKind> {
        const MALFORMED: ErrorKind = ErrorKind::Malformed("column metadata");
        let mut byte = || metadata.u8().ok_or(MALFORMED);
        let digits = if mariadb { None } else { Some(0) };
        let column_type = match type_code {
            code::TINY => Self::Int { bytes: 1 },
            code::SHORT => Self::Int { bytes: 2 },
            code::INT24 => Self::Int { bytes: 3 },
            code::LONG => Self::Int { bytes: 4 },
            code::LONGLONG => Self::Int { bytes: 8 },
            code::FLOAT => byte().map(|_| Self::Float)?,
            code::DOUBLE => byte().map(|_| Self::Double)?,
            code::DECIMAL => Self::Decimal {
                precision: byte()?,
                scale: byte()?,
            },
            code::BIT => Self::Bit {
                bits: byte()?.saturating_add(byte()?.saturating_mul(8)),
            },
            code::YEAR => Self::Year,
            code::DATE | code::NEWDATE => Self::Date,
            code::TIME2 => Self::Time { digits: byte()? },
            code::DATETIME2 => Self::DateTime { digits: byte()? },
            code::TIMESTAMP2 => Self::Timestamp { digits: byte()? },
            code::TIME => Self::OldTime { digits },
            code::DATETIME => Self::OldDateTime { digits },
            code::TIMESTAMP => Self::OldTimestamp { digits },
            code::NULL => Self::Char { max_bytes: 0 },
            code::STRING | code::VAR_STRING | code::ENUM | code::SET => {
                Self::fixed_string(byte()?, byte()?)
            }
            code::VARCHAR => Self::VarChar {
                max_bytes: u16::from_le_bytes([byte()?, byte()?]),
            },
            code::BLOB => Self::Blob {
                length_bytes: byte()?,
            },
            code::JSON => Self::Json {
                length_bytes: byte()?,
            },
            code::GEOMETRY => Self::Geometry {
                length_bytes: byte()?,
            },
            code::VECTOR => Self::Vector {
                length_bytes: byte()?,
            },
            code::VARCHAR_COMPRESSED => Self::CompressedVarChar {
                max_bytes: u16::from_le_bytes([byte()?, byte()?]),
            },
            code::BLOB_COMPRESSED => Self::CompressedBlob {
                length_bytes: byte()?,
            },
            // The hidden column of a multi-valued index: a JSON array, after its elements' type.
            code::TYPED_ARRAY => {
                let element_metadata = match byte()? {
                    code::VARCHAR => 3,
                    code::DECIMAL => 2,
                    code::TIME2 | code::DATETIME2 | code::TIMESTAMP2 => 1,
                    _ => 0,
                };
                metadata.take(element_metadata).ok_or(MALFORMED)?;
                Self::Json { length_bytes: 4 }
            }
            unknown => return Err(ErrorKind::UnknownColumnType(unknown)),
        };
        column_type
            .is_possible()
            .then_some(column_type)
            .ok_or(MALFORMED)
    }

    /// The first byte is the real type, with bits 8 and 9 of the length folded into it.
    fn fixed_string(real_type: u8, length: u8) -> Self {
        match real_type {
            code::ENUM => Self::Enum { bytes: length },
            code::SET => Self::Set { bytes: length },
            _ => Self::Char {
                max_bytes: u16::from(!real_type & 0x30) << 4 | u16::from(length),
            },
        }
    }

    /// Whether a server could have such a column. Reading values relies on these bounds.
    pub(crate) fn is_possible(self) -> bool {
        match self {
            Self::Int { bytes } => matches!(bytes, 1..=4 | 8),
            Self::Decimal { precision, scale } => {
                (1..=65).contains(&precision) && scale <= precision
            }
            Self::Bit { bits } => (1..=64).contains(&bits),
            Self::Time { digits } | Self::DateTime { digits } | Self::Timestamp { digits } => {
                digits <= 6
            }
            Self::OldTime { digits }
            | Self::OldDateTime { digits }
            | Self::OldTimestamp { digits } => digits <= Some(6),
            Self::Enum { bytes } => (1..=2).contains(&bytes),
            Self::Set { bytes } => (1..=8).contains(&bytes),
            Self::Blob { length_bytes }
            | Self::Json { length_bytes }
            | Self::Geometry { length_bytes }
            | Self::Vector { length_bytes }
            | Self::CompressedBlob { length_bytes } => (1..=4).contains(&length_bytes),
            Self::Char { max_bytes } => max_bytes < 1024,
            Self::Float | Self::Double | Self::Year | Self::Date => true,
            Self::VarChar { .. } | Self::CompressedVarChar { .. } => true,
        }
    }

    /// Whether this is an old temporal type whose digits, and so whose width, were not logged.
    pub fn lacks_digits(self) -> bool {
        matches!(
            self,
            Self::OldTime { digits: None }
                | Self::OldDateTime { digits: None }
                | Self::OldTimestamp { digits: None }
        )
    }
}
