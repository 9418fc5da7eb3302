use bytes::BufMut;

use super::{bitmap, put_packed, value};
use crate::ErrorKind::{self, Unencodable};
use crate::{EventType, Field, RowsKind, TableMap};

/// Collects the images of one rows event, for [`Encoder::rows`](crate::Encoder::rows).
#[derive(Clone, Debug)]
pub struct RowsBuilder<'a> {
    table: &'a TableMap,
    kind: RowsKind,
    /// The columns present in each of a row's one or two images, as the first row set them.
    present: Vec<Vec<bool>>,
    images: Vec<u8>,
    count: usize,
}

impl<'a> RowsBuilder<'a> {
    pub fn new(table: &'a TableMap, kind: RowsKind) -> Self {
        Self {
            table,
            kind,
            present: Vec::new(),
            images: Vec::new(),
            count: 0,
        }
    }

    /// Adds an image, with a field for every column. An update takes two for each row: before,
    /// then after. All rows must leave the same columns [`Absent`](Field::Absent).
    ///
    /// A value that its column cannot hold exactly is an error, and adds nothing.
    pub fn push<'v>(
        &mut self,
        fields: impl IntoIterator<Item = Field<'v>>,
    ) -> Result<(), ErrorKind> {
        let (mut present, mut nulls, mut values) = (Vec::new(), Vec::new(), Vec::new());
        let mut columns = self.table.columns().iter();
        for field in fields {
            let column = columns
                .next()
                .ok_or(Unencodable("more fields than columns"))?;
            present.push(field != Field::Absent);
            match field {
                Field::Absent => continue,
                Field::Null if column.nullable => {}
                Field::Null => return Err(Unencodable("NULL in a NOT NULL column")),
                Field::Value(value) => value::write(value, column.column_type, &mut values)
                    .ok_or(Unencodable("a value that its column cannot hold"))?,
                Field::JsonDiffs(_) => return Err(Unencodable("JSON diffs; apply them first")),
            }
            nulls.push(field == Field::Null);
        }
        if columns.next().is_some() || nulls.is_empty() {
            return Err(Unencodable("an image with too few fields"));
        }
        match self.present.get(self.count % self.images_per_row()) {
            None => self.present.push(present),
            Some(first) if *first == present => {}
            Some(_) => return Err(Unencodable("rows with different columns in one event")),
        }
        self.images.extend(bitmap(&nulls, true).chain(values));
        self.count += 1;
        Ok(())
    }

    /// The number of bytes that the images take so far.
    pub fn size(&self) -> usize {
        self.images.len()
    }

    fn images_per_row(&self) -> usize {
        if self.kind == RowsKind::Update { 2 } else { 1 }
    }

    pub(super) fn finish(
        &self,
        flags: u16,
        is_v2: bool,
    ) -> Result<(EventType, Vec<u8>), ErrorKind> {
        // A replica fails on an event without rows.
        if self.count == 0 || !self.count.is_multiple_of(self.images_per_row()) {
            return Err(Unencodable("a rows event without whole rows"));
        }
        let mut data = Vec::new();
        data.put_uint_le(self.table.id(), 6);
        data.put_u16_le(flags);
        if is_v2 {
            data.put_u16_le(2);
        }
        put_packed(&mut data, self.table.columns().len() as u64);
        data.extend(
            self.present
                .iter()
                .flat_map(|present| bitmap(present, false)),
        );
        data.put_slice(&self.images);
        let event_type = match (self.kind, is_v2) {
            (RowsKind::Insert, true) => EventType::WRITE_ROWS,
            (RowsKind::Update, true) => EventType::UPDATE_ROWS,
            (RowsKind::Delete, true) => EventType::DELETE_ROWS,
            (RowsKind::Insert, false) => EventType::WRITE_ROWS_V1,
            (RowsKind::Update, false) => EventType::UPDATE_ROWS_V1,
            (RowsKind::Delete, false) => EventType::DELETE_ROWS_V1,
        };
        Ok((event_type, data))
    }
}
