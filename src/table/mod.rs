//! Table definitions, lossless rows, and the SQL that reads and writes them.
//!
//! A value has one form, whether it came from a row image or from a SELECT, so that equal cells
//! are equal stored values. Saved rows hold these bytes, which makes the forms permanent:
//!
//! | Column type | Bytes of the cell |
//! |---|---|
//! | integers, `YEAR` | decimal digits without padding, `-` if negative; the zero year is `0` |
//! | `BIT`, `ENUM`, `SET` | the bits, the index or the mask, as unsigned decimal digits |
//! | `DECIMAL` | decimal digits without padding, with exactly the column's scale |
//! | `FLOAT`, `DOUBLE` | the 4 or 8 bytes of IEEE 754, little-endian |
//! | dates and times | the server's text with the column's fractional digits; `TIMESTAMP` in UTC |
//! | `CHAR` | the bytes in the column's character set, without trailing spaces |
//! | `BINARY` | the bytes, padded with zeros to the column's length |
//! | other strings | the bytes in the column's character set, uncompressed |
//! | `UUID`, `INET6`, `INET4` | 16, 16 or 4 bytes, in the order in which they are written |
//! | geometry, `VECTOR` | the server's bytes: SRID and WKB, or little-endian floats |
//! | MySQL's `JSON` | JSON text that marks the inner types, as set out in [`json`] |
//!
//! The cell of a virtual column is always `Unknown`: it is not stored, and logs may leave it out.

mod agreement;
pub mod change;
mod charset;
pub mod checksum;
mod collation;
mod column;
mod condition;
mod conversion;
mod copies;
mod create_table;
mod definition;
mod differences;
mod display;
mod error;
mod filter;
mod image;
mod json;
mod layout;
pub mod lookup;
mod mapping;
mod name;
mod row;
mod select;
mod statement;
mod whole_rows;

pub use agreement::Disagreement;
pub use charset::Charset;
pub use column::{Column, DataType, ValueSource};
pub use conversion::TypeConversions;
pub use create_table::generated_columns;
pub use definition::{ForeignKey, IndexPart, ReferentialAction, Table};
pub use error::{Refusal, TableError};
pub use filter::TableFilter;
pub use image::RowEvents;
pub use json::{Json, Unwritable};
pub use layout::{Layout, LayoutMismatch};
pub use name::TableName;
pub use row::{Cell, Key, Row, RowsByKey};
