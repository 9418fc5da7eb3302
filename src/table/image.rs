//! Turns rows into row images: the inverse of [`Layout`](super::Layout).

use std::borrow::Cow;
use std::str::FromStr;

use protocol::{ColumnType, Decimal, ErrorKind, Field, Int, RowsBuilder, TableMap, Value};

use super::column::{DataType, Size, Temporal};
use super::json::Json;
use super::{Cell, Row, Table, TableName};
use crate::server::Flavour;

const UNFIT: ErrorKind = ErrorKind::Unencodable("a value that does not fit its column");

impl Table {
    /// The table map that a server would log for this definition, under another name.
    pub fn to_map(
        &self,
        id: u64,
        name: &TableName,
        flavour: Flavour,
    ) -> Result<TableMap, ErrorKind> {
        let column = |column: &super::Column| {
            logged_column(column, flavour).ok_or(ErrorKind::Unencodable("a column this wide"))
        };
        let columns: Vec<_> = self
            .columns
            .iter()
            .map(column)
            .collect::<Result<_, ErrorKind>>()?;
        TableMap::new(id, &name.schema, &name.name, &columns)
    }

    /// Adds a row to an event under [`Self::to_map`]. Unknown cells are left out of the image.
    pub fn push_image(
        &self,
        row: &Row,
        flavour: Flavour,
        event: &mut RowsBuilder<'_>,
    ) -> Result<(), ErrorKind> {
        let types = || self.columns.iter().map(|column| &column.data_type);
        let forms = types()
            .zip(row.cells())
            .map(|(data_type, cell)| match cell {
                Cell::Value(bytes) => stored_form(data_type, bytes),
                _ => Some(Cow::default()),
            });
        let forms: Vec<_> = forms.collect::<Option<_>>().ok_or(UNFIT)?;
        let fields =
            types()
                .zip(row.cells())
                .zip(&forms)
                .map(|((data_type, cell), form)| match cell {
                    Cell::Unknown => Some(Field::Absent),
                    Cell::Null => Some(Field::Null),
                    Cell::Value(_) => value(data_type, form, flavour).map(Field::Value),
                });
        event.push(fields.collect::<Option<Vec<_>>>().ok_or(UNFIT)?)
    }
}

fn logged_column(column: &super::Column, flavour: Flavour) -> Option<protocol::Column> {
    let mut logged = protocol::Column::new(logged_type(&column.data_type)?, column.nullable);
    if column.data_type == DataType::Vector {
        let dimensions: u16 = column
            .declared_type
            .split(['(', ')'])
            .nth(1)?
            .parse()
            .ok()?;
        match flavour {
            Flavour::MySql => logged.dimensions = Some(dimensions.into()),
            Flavour::MariaDb => {
                logged.column_type = ColumnType::VarChar {
                    max_bytes: dimensions.checked_mul(4)?,
                }
            }
        }
    }
    Some(logged)
}

fn logged_type(data_type: &DataType) -> Option<ColumnType> {
    Some(match *data_type {
        DataType::Integer { bytes, .. } => ColumnType::Int { bytes },
        DataType::Decimal { precision, scale } => ColumnType::Decimal { precision, scale },
        DataType::Float => ColumnType::Float,
        DataType::Double => ColumnType::Double,
        DataType::Bit { bits } => ColumnType::Bit { bits },
        DataType::Year { .. } => ColumnType::Year,
        DataType::Temporal { kind, digits } => match kind {
            Temporal::Date => ColumnType::Date,
            Temporal::Time => ColumnType::Time { digits },
            Temporal::DateTime => ColumnType::DateTime { digits },
            Temporal::Timestamp => ColumnType::Timestamp { digits },
        },
        DataType::String { ref charset, size } => {
            let bytes = |chars: u32| {
                chars
                    .checked_mul(charset.max_bytes_per_char())?
                    .try_into()
                    .ok()
            };
            match size {
                Size::Fixed { chars } => ColumnType::Char {
                    max_bytes: bytes(chars)?,
                },
                Size::Variable { chars } => ColumnType::VarChar {
                    max_bytes: bytes(chars)?,
                },
                Size::Blob { length_bytes } => ColumnType::Blob { length_bytes },
            }
        }
        DataType::Enum { ref labels } => ColumnType::Enum {
            bytes: if labels.len() > 255 { 2 } else { 1 },
        },
        DataType::Set { ref labels } => ColumnType::Set {
            bytes: match labels.len().div_ceil(8) {
                bytes @ 0..=4 => bytes as u8,
                _ => 8,
            },
        },
        DataType::Json => ColumnType::Json { length_bytes: 4 },
        DataType::Geometry => ColumnType::Geometry { length_bytes: 4 },
        DataType::Vector => ColumnType::Vector { length_bytes: 4 },
        DataType::Uuid | DataType::Inet4 | DataType::Inet6 => ColumnType::Char {
            max_bytes: data_type.zero_padded_length()?.try_into().ok()?,
        },
    })
}

/// The bytes that a [`Value`] of this cell borrows.
fn stored_form<'a>(data_type: &DataType, cell: &'a [u8]) -> Option<Cow<'a, [u8]>> {
    Some(match *data_type {
        DataType::Decimal { precision, scale } => {
            Decimal::encode(str::from_utf8(cell).ok()?, precision, scale)
                .ok()?
                .into()
        }
        DataType::Json => Json::from_cell(cell)?.to_document()?.into(),
        _ => cell.into(),
    })
}

fn value<'a>(data_type: &DataType, form: &'a [u8], flavour: Flavour) -> Option<Value<'a>> {
    fn parsed<T: FromStr>(text: &[u8]) -> Option<T> {
        str::from_utf8(text).ok()?.parse().ok()
    }
    Some(match *data_type {
        DataType::Integer { bytes, .. } => {
            Value::Int(Int::new(parsed::<i128>(form)? as u64, bytes))
        }
        DataType::Decimal { precision, scale } => {
            Value::Decimal(Decimal::new(form, precision, scale)?)
        }
        DataType::Float => Value::Float(f32::from_le_bytes(form.try_into().ok()?)),
        DataType::Double => Value::Double(f64::from_le_bytes(form.try_into().ok()?)),
        DataType::Bit { .. } => Value::Bit(parsed(form)?),
        DataType::Year { .. } => Value::Year(parsed(form)?),
        DataType::Temporal { kind, .. } => match kind {
            Temporal::Date => Value::Date(parsed(form)?),
            Temporal::Time => Value::Time(parsed(form)?),
            Temporal::DateTime => Value::DateTime(parsed(form)?),
            Temporal::Timestamp => Value::Timestamp(parsed(form)?),
        },
        DataType::Enum { .. } => Value::Enum(parsed(form)?),
        DataType::Set { .. } => Value::Set(parsed(form)?),
        DataType::Json => Value::Json(protocol::Json::new(form)),
        DataType::Geometry => Value::Geometry(form),
        DataType::Vector if flavour == Flavour::MySql => Value::Vector(form),
        DataType::String { .. }
        | DataType::Vector
        | DataType::Uuid
        | DataType::Inet4
        | DataType::Inet6 => Value::Bytes(form),
    })
}
