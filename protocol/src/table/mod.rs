//! Table maps: what the rows events after them consist of.

pub(crate) mod column;
pub(crate) mod optional;
pub(crate) mod plan;

use std::fmt;

pub use column::{Column, ColumnType};

use crate::ErrorKind;
use crate::cursor::{Cursor, bit};
use crate::event::format::MapDialect;
use plan::Plan;

const MALFORMED: ErrorKind = ErrorKind::Malformed("table map");
const FLAGS_AT: usize = 6;
/// The servers allow 4,096 columns; the rest is room for hidden ones.
pub(crate) const MAX_COLUMNS: usize = 8192;

/// A table as the source saw it when it logged a statement.
///
/// A map that repeats byte for byte usually comes as the same `Arc`, so pointer equality is a
/// cheap test that work done for the previous one still holds.
#[derive(Clone)]
pub struct TableMap {
    id: u64,
    schema: Box<str>,
    name: Box<str>,
    columns: Vec<Column>,
    primary_key: Option<Vec<KeyPart>>,
    data: Box<[u8]>,
    pub(crate) plan: Plan,
}

/// One column of a primary key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyPart {
    pub column: usize,
    /// How many characters are indexed; 0 for all.
    pub prefix: usize,
}

impl TableMap {
    /// ```text
    /// 6  table id      n  schema, name: length, text, 0      n  metadata, after its length
    /// 2  flags         n  type codes, after their count      n  nullable bitmap, optional fields
    /// ```
    pub(crate) fn parse(data: &[u8], dialect: MapDialect) -> Result<Self, ErrorKind> {
        let mut input = Cursor(data);
        let id = input.little(6).ok_or(MALFORMED)?;
        input.u16().ok_or(MALFORMED)?;
        let schema = identifier(&mut input).ok_or(MALFORMED)?;
        let name = identifier(&mut input).ok_or(MALFORMED)?;
        let codes = input.packed_bytes().ok_or(MALFORMED)?;
        let mut metadata = Cursor(input.packed_bytes().ok_or(MALFORMED)?);
        let nullable = input.take(codes.len().div_ceil(8)).ok_or(MALFORMED)?;
        if !(1..=MAX_COLUMNS).contains(&codes.len()) {
            return Err(MALFORMED);
        }

        let mut columns = Vec::with_capacity(codes.len());
        for (index, &code) in codes.iter().enumerate() {
            let column_type = ColumnType::parse(code, &mut metadata, dialect.is_mariadb)?;
            columns.push(Column::new(column_type, bit(nullable, index)));
        }
        if !metadata.is_empty() {
            return Err(MALFORMED);
        }
        let primary_key = optional::read(input, &mut columns, dialect)
            .ok_or(ErrorKind::Malformed("optional metadata of a table map"))?;
        Ok(Self {
            id,
            schema,
            name,
            plan: Plan::new(&columns),
            columns,
            primary_key,
            data: data.into(),
        })
    }

    /// The number by which rows events name this map. The source reuses it for other tables.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Such as [`Self::HAS_TRIGGERS`].
    pub fn flags(&self) -> u16 {
        u16::from_le_bytes([self.data[FLAGS_AT], self.data[FLAGS_AT + 1]])
    }

    /// The same map with these flags set as well.
    pub fn with_flags(mut self, flags: u16) -> Self {
        let flags = self.flags() | flags;
        self.data[FLAGS_AT..][..2].copy_from_slice(&flags.to_le_bytes());
        self
    }

    pub fn schema(&self) -> &str {
        &self.schema
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    #[inline]
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    pub fn primary_key(&self) -> Option<&[KeyPart]> {
        self.primary_key.as_deref()
    }

    /// Whether any column [lacks its digits](ColumnType::lacks_digits). Rows are then read as if
    /// those had no fraction, and refused unless the whole event makes sense that way.
    pub fn lacks_temporal_digits(&self) -> bool {
        self.plan.is_guess
    }

    /// A copy with the missing digits supplied by column index, from the table's definition.
    /// Read rows with it through [`RowsEvent::changes_as`](crate::RowsEvent::changes_as).
    pub fn with_temporal_digits(&self, digits_of: impl Fn(usize) -> Option<u8>) -> Self {
        let mut map = self.clone();
        for (index, column) in map.columns.iter_mut().enumerate() {
            if let ColumnType::OldTime { digits }
            | ColumnType::OldDateTime { digits }
            | ColumnType::OldTimestamp { digits } = &mut column.column_type
            {
                *digits = digits.or_else(|| digits_of(index).filter(|&digits| digits <= 6));
            }
        }
        map.plan = Plan::new(&map.columns);
        map
    }

    /// The event's bytes between header and checksum.
    #[inline]
    pub(crate) fn data(&self) -> &[u8] {
        &self.data
    }

    /// Roughly the memory that this map takes.
    pub(crate) fn footprint(&self) -> usize {
        let labels = self.columns.iter().flat_map(|column| &column.labels);
        let labels: usize = labels.map(|labels| size_of_val(&labels[..])).sum();
        size_of::<Self>() + size_of_val(self.columns()) + labels + 2 * self.data.len()
    }
}

fn identifier(input: &mut Cursor<'_>) -> Option<Box<str>> {
    let text = str::from_utf8(input.prefixed(1)?).ok()?;
    (input.u8()? == 0).then(|| text.into())
}

impl fmt::Debug for TableMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TableMap")
            .field("id", &self.id)
            .field("schema", &self.schema)
            .field("name", &self.name)
            .field("columns", &self.columns)
            .field("primary_key", &self.primary_key)
            .finish()
    }
}
