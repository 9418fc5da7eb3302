//! Turns rows into row events: the inverse of [`Layout`](super::Layout).

use std::borrow::Cow;
use std::str::FromStr;

use protocol::{
    ColumnType, Decimal, Encoder, ErrorKind, Field, Int, RowsBuilder, RowsEvent, RowsKind,
    TableMap, Value,
};

use super::column::{DataType, Size, Temporal};
use super::json::Json;
use super::{Cell, Column, Refusal, Row, Table, TableName};
use crate::dialect::Flavour;

const UNFIT: ErrorKind = ErrorKind::Unencodable("a value that does not fit its column");
/// Without foreign key checks nothing cascades. Unless each statement ends, the flag would leak
/// into the next.
const FLAGS: u16 = RowsEvent::STATEMENT_END | RowsEvent::NO_FOREIGN_KEY_CHECKS;
/// Any will do, as a statement's end makes the server forget it.
const TABLE_ID: u64 = 1;

/// A table map and its rows event, which make one statement.
pub type RowsStatement = [Vec<u8>; 2];

/// Writes a table's rows as the events that an applier takes.
pub struct RowEvents<'a> {
    pub table: &'a Table,
    /// What the events call the table.
    pub name: &'a TableName,
    /// How the source logs the table. Without it, a map is made from the definition.
    pub logged: Option<&'a TableMap>,
    pub encoder: &'a Encoder,
    /// An event takes no further row once it is so large.
    pub event_bytes: usize,
}

impl RowEvents<'_> {
    /// Unknown cells are left out of the images, so that the server fills them in as it would.
    pub fn encode(&self, kind: RowsKind, rows: &[Row]) -> Result<Vec<RowsStatement>, Refusal> {
        self.try_encode(kind, rows)
            .map_err(|error| Refusal::Unencodable {
                table: self.table.name.clone(),
                why: error.to_string(),
            })
    }

    fn try_encode(&self, kind: RowsKind, rows: &[Row]) -> Result<Vec<RowsStatement>, ErrorKind> {
        let Self { table, encoder, .. } = self;
        let mut statements = Vec::new();
        for alike in rows.chunk_by(Row::knows_same_cells) {
            // The server numbers a column that the event lacks, but not one that an image leaves out.
            let mut cells = table.columns.iter().zip(alike[0].cells());
            let has_local = cells.any(|(column, cell)| column.is_local && cell.is_known());
            let is_sent = |column: &Column| has_local || !column.is_local;
            let map = match self.logged {
                Some(map) => Cow::Borrowed(map),
                None => Cow::Owned(table.map(self.name, is_sent)?),
            };
            let mut rows = alike.iter().peekable();
            while rows.peek().is_some() {
                let mut builder = RowsBuilder::new(&map, kind);
                while let Some(row) = rows.next_if(|_| builder.size() < self.event_bytes) {
                    table.push_image(row, is_sent, &map, &mut builder)?;
                }
                statements.push([encoder.table_map(&map)?, encoder.rows(&builder, FLAGS)?]);
            }
        }
        Ok(statements)
    }
}

impl Table {
    fn map(
        &self,
        name: &TableName,
        is_sent: impl Fn(&Column) -> bool,
    ) -> Result<TableMap, ErrorKind> {
        let sent = self.columns.iter().filter(|column| is_sent(column));
        let columns: Option<Vec<_>> = sent.map(|column| logged(column, self.flavour)).collect();
        let flags = match self.flavour {
            // It keeps `slave_run_triggers_for_rbr=YES` from firing them.
            Flavour::MariaDb => TableMap::HAS_TRIGGERS,
            Flavour::MySql if self.has_generated_key && is_sent(&self.columns[0]) => {
                TableMap::HAS_GENERATED_KEY
            }
            Flavour::MySql => 0,
        };
        let columns = columns.ok_or(ErrorKind::Unencodable("a column type that no server has"))?;
        Ok(TableMap::new(TABLE_ID, &name.schema, &name.name, &columns)?.with_flags(flags))
    }

    /// The columns that the server keeps for its indexes are left out of the image too.
    fn push_image(
        &self,
        row: &Row,
        is_sent: impl Fn(&Column) -> bool,
        map: &TableMap,
        event: &mut RowsBuilder<'_>,
    ) -> Result<(), ErrorKind> {
        let cells = || {
            let cells = self.columns.iter().zip(row.cells());
            cells.filter_map(|(column, cell)| is_sent(column).then_some((&column.data_type, cell)))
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

/// How a server logs a column. It converts to the old temporal formats by itself.
fn logged(column: &Column, flavour: Flavour) -> Option<protocol::Column> {
    let fixed = |bytes: usize| {
        Some(ColumnType::Char {
            max_bytes: bytes.try_into().ok()?,
        })
    };
    let mut dimensions = None;
    let column_type = match column.data_type {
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
        DataType::String { ref charset, size } => match size {
            Size::Fixed { .. } => fixed(size.max_bytes(charset) as usize)?,
            Size::Variable { .. } if column.is_compressed => ColumnType::CompressedVarChar {
                max_bytes: (size.max_bytes(charset) + 1).try_into().ok()?,
            },
            Size::Blob { length_bytes } if column.is_compressed => {
                ColumnType::CompressedBlob { length_bytes }
            }
            Size::Variable { .. } => ColumnType::VarChar {
                max_bytes: size.max_bytes(charset).try_into().ok()?,
            },
            Size::Blob { length_bytes } => ColumnType::Blob { length_bytes },
        },
        DataType::Enum { ref labels } => ColumnType::Enum {
            bytes: if labels.len() < 256 { 1 } else { 2 },
        },
        DataType::Set { ref labels } => ColumnType::Set {
            bytes: match labels.len().div_ceil(8) {
                bytes @ ..=4 => bytes as u8,
                _ => 8,
            },
        },
        DataType::Json => ColumnType::Json { length_bytes: 4 },
        DataType::Geometry => ColumnType::Geometry { length_bytes: 4 },
        DataType::Vector => {
            let count = column
                .declared_type
                .strip_prefix("vector(")?
                .strip_suffix(')')?;
            let count: u16 = count.parse().ok()?;
            match flavour {
                Flavour::MariaDb => ColumnType::VarChar {
                    max_bytes: count.checked_mul(4)?,
                },
                Flavour::MySql => {
                    dimensions = Some(count.into());
                    ColumnType::Vector { length_bytes: 4 }
                }
            }
        }
        DataType::Uuid | DataType::Inet4 | DataType::Inet6 => {
            fixed(column.data_type.zero_padded_length()?)?
        }
    };
    let mut logged = protocol::Column::new(column_type, column.nullable);
    logged.dimensions = dimensions;
    Some(logged)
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
