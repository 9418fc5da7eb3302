//! Turns rows into row images: the inverse of [`Layout`](super::Layout).

use std::borrow::Cow;
use std::str::FromStr;

use protocol::{ColumnType, Decimal, ErrorKind, Field, Int, RowsBuilder, TableMap, Value};

use super::column::{DataType, Temporal};
use super::json::Json;
use super::{Cell, Row, Table};

const UNFIT: ErrorKind = ErrorKind::Unencodable("a value that does not fit its column");

impl Table {
    /// Adds a row to an event whose map fits this definition. Unknown cells, and the columns that
    /// the server keeps for its indexes, are left out of the image.
    pub fn push_image(
        &self,
        row: &Row,
        map: &TableMap,
        event: &mut RowsBuilder<'_>,
    ) -> Result<(), ErrorKind> {
        let cells = || {
            self.columns
                .iter()
                .map(|column| &column.data_type)
                .zip(row.cells())
        };
        let forms = cells().map(|(data_type, cell)| match cell {
            Cell::Value(bytes) => stored_form(data_type, bytes),
            _ => Some(Cow::default()),
        });
        let forms: Vec<_> = forms.collect::<Option<_>>().ok_or(UNFIT)?;
        let mut fields = vec![Field::Absent; map.columns().len()];
        for (at, (data_type, cell)) in cells().enumerate().take(fields.len()) {
            fields[at] = match cell {
                Cell::Unknown => Field::Absent,
                Cell::Null => Field::Null,
                Cell::Value(_) => Field::Value(
                    value(data_type, map.columns()[at].column_type, &forms[at]).ok_or(UNFIT)?,
                ),
            };
        }
        event.push(fields)
    }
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

fn value<'a>(data_type: &DataType, logged: ColumnType, form: &'a [u8]) -> Option<Value<'a>> {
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
        DataType::Vector if matches!(logged, ColumnType::Vector { .. }) => Value::Vector(form),
        DataType::String { .. }
        | DataType::Vector
        | DataType::Uuid
        | DataType::Inet4
        | DataType::Inet6 => Value::Bytes(form),
    })
}
