use bytes::BufMut;

use super::{bitmap, put_packed, put_packed_bytes};
use crate::event::format::MapDialect;
use crate::table::column::code;
use crate::table::optional::VECTOR_DIMENSIONS;
use crate::{Column, ColumnType, ErrorKind, TableMap};

/// The flag that every server sets: BIT columns state their exact length.
const BIT_LENGTH_EXACT: u16 = 1;

impl TableMap {
    /// MySQL's flag for a table whose first column is a generated invisible primary key.
    pub const HAS_GENERATED_KEY: u16 = 1 << 2;
    /// MariaDB's flag for a table whose triggers have fired on the source.
    pub const HAS_TRIGGERS: u16 = 1 << 14;

    /// A map for a table that the log at hand does not describe. Of the columns' optional metadata
    /// it keeps only `dimensions`, without which MySQL refuses the rows of a VECTOR column.
    pub fn new(id: u64, schema: &str, name: &str, columns: &[Column]) -> Result<Self, ErrorKind> {
        if id >> 48 != 0 {
            return Err(ErrorKind::Unencodable("a table id over 48 bits"));
        }
        let mut data = Vec::new();
        data.put_uint_le(id, 6);
        data.put_u16_le(BIT_LENGTH_EXACT);
        for identifier in [schema, name] {
            let length = identifier.len().try_into();
            data.put_u8(length.map_err(|_| ErrorKind::Unencodable("a name over 255 bytes"))?);
            data.put_slice(identifier.as_bytes());
            data.put_u8(0);
        }
        let (mut codes, mut metadata) = (Vec::new(), Vec::new());
        for column in columns {
            if !column.column_type.is_possible() {
                return Err(ErrorKind::Unencodable("a column type that no server has"));
            }
            codes.push(describe(column.column_type, &mut metadata));
        }
        put_packed_bytes(&mut data, &codes);
        put_packed_bytes(&mut data, &metadata);
        let nullable: Vec<_> = columns.iter().map(|column| column.nullable).collect();
        data.extend(bitmap(&nullable, false));
        let mut dimensions = Vec::new();
        for count in columns.iter().filter_map(|column| column.dimensions) {
            put_packed(&mut dimensions, count.into());
        }
        if !dimensions.is_empty() {
            data.put_u8(VECTOR_DIMENSIONS);
            put_packed_bytes(&mut data, &dimensions);
        }

        Ok(
            Self::parse(&data, MapDialect::MARIADB)?.with_temporal_digits(|index| {
                match columns[index].column_type {
                    ColumnType::OldTime { digits }
                    | ColumnType::OldDateTime { digits }
                    | ColumnType::OldTimestamp { digits } => digits,
                    _ => None,
                }
            }),
        )
    }
}

/// Appends the type's metadata, and gives its code.
fn describe(column_type: ColumnType, metadata: &mut Vec<u8>) -> u8 {
    use ColumnType::*;
    let (type_code, bytes): (u8, &[u8]) = match column_type {
        Int { bytes: 1 } => (code::TINY, &[]),
        Int { bytes: 2 } => (code::SHORT, &[]),
        Int { bytes: 3 } => (code::INT24, &[]),
        Int { bytes: 4 } => (code::LONG, &[]),
        Int { .. } => (code::LONGLONG, &[]),
        Float => (code::FLOAT, &[4]),
        Double => (code::DOUBLE, &[8]),
        Decimal { precision, scale } => (code::DECIMAL, &[precision, scale]),
        Bit { bits } => (code::BIT, &[bits % 8, bits / 8]),
        Year => (code::YEAR, &[]),
        Date => (code::DATE, &[]),
        Time { digits } => (code::TIME2, &[digits]),
        DateTime { digits } => (code::DATETIME2, &[digits]),
        Timestamp { digits } => (code::TIMESTAMP2, &[digits]),
        OldTime { .. } => (code::TIME, &[]),
        OldDateTime { .. } => (code::DATETIME, &[]),
        OldTimestamp { .. } => (code::TIMESTAMP, &[]),
        Char { max_bytes } => (
            code::STRING,
            &[
                code::STRING ^ ((max_bytes >> 4) as u8 & 0x30),
                max_bytes as u8,
            ],
        ),
        VarChar { max_bytes } => (code::VARCHAR, &max_bytes.to_le_bytes()),
        Blob { length_bytes } => (code::BLOB, &[length_bytes]),
        Enum { bytes } => (code::STRING, &[code::ENUM, bytes]),
        Set { bytes } => (code::STRING, &[code::SET, bytes]),
        Json { length_bytes } => (code::JSON, &[length_bytes]),
        Geometry { length_bytes } => (code::GEOMETRY, &[length_bytes]),
        Vector { length_bytes } => (code::VECTOR, &[length_bytes]),
        CompressedVarChar { max_bytes } => (code::VARCHAR_COMPRESSED, &max_bytes.to_le_bytes()),
        CompressedBlob { length_bytes } => (code::BLOB_COMPRESSED, &[length_bytes]),
    };
    metadata.put_slice(bytes);
    type_code
}
