use super::image::Selection;
use super::{Field, Image, RowsEvent, RowsKind};
use crate::cursor::Cursor;
use crate::{Error, ErrorKind, TableMap};

/// The bit in an after image's options that announces a bitmap of partial JSON values.
const PARTIAL_JSON: u64 = 1;

/// One changed row. An insert has no image before, a delete none after.
#[derive(Clone, Copy, Debug)]
pub struct Change<'a> {
    pub before: Option<Image<'a>>,
    pub after: Option<Image<'a>>,
}

/// The rows of a [`RowsEvent`].
#[derive(Clone)]
pub struct Changes<'a> {
    event: &'a RowsEvent,
    table: &'a TableMap,
    first: Selection<'a>,
    second: Selection<'a>,
    input: Cursor<'a>,
    /// Whether the whole event has to make sense before any row of it is given out.
    on_trial: bool,
}

impl<'a> Changes<'a> {
    #[inline]
    pub(super) fn new(event: &'a RowsEvent, table: &'a TableMap) -> Self {
        let mut input = Cursor(event.bytes());
        let mut selection = || {
            let bitmap = input.take(event.columns.div_ceil(8)).unwrap_or_default();
            Selection::new(bitmap, event.columns, table.columns().len())
        };
        let first = selection();
        let second = match event.kind {
            RowsKind::Update => selection(),
            _ => first,
        };
        let on_trial = table.plan.is_guess;
        Self {
            event,
            table,
            first,
            second,
            input,
            on_trial,
        }
    }

    #[inline(always)]
    fn read(&mut self) -> Option<Change<'a>> {
        let (plan, unread) = (&self.table.plan, self.input.len());
        let image = Some(Image::read(plan, self.first, &[], &mut self.input)?);
        let (before, after) = match self.event.kind {
            RowsKind::Insert => (None, image),
            RowsKind::Delete => (image, None),
            RowsKind::Update => {
                let mut diffs: &[u8] = &[];
                if self.event.has_json_diffs && self.input.packed()? & PARTIAL_JSON != 0 {
                    diffs = self.input.take(plan.json_columns.div_ceil(8))?;
                }
                (
                    image,
                    Some(Image::read(plan, self.second, diffs, &mut self.input)?),
                )
            }
        };
        // Rows of no bytes would never end.
        (self.input.len() < unread).then_some(Change { before, after })
    }

    /// Whether every row has the form that a server gives it, if no old temporal has a fraction.
    #[cold]
    fn passes_trial(mut self) -> bool {
        let columns = self.table.columns();
        let is_plausible = |image: Image<'_>| {
            image.has_usual_padding()
                && image
                    .into_iter()
                    .zip(columns)
                    .all(|(field, column)| match field {
                        Field::Null => column.nullable,
                        Field::Value(value) => value.is_plausible(column.column_type),
                        _ => true,
                    })
        };
        while !self.input.is_empty() {
            match self.read() {
                Some(row) if row.before.into_iter().chain(row.after).all(is_plausible) => {}
                _ => return false,
            }
        }
        true
    }
}

impl<'a> Iterator for Changes<'a> {
    type Item = Result<Change<'a>, Error>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.input.is_empty() {
            return None;
        }
        let fault = if std::mem::take(&mut self.on_trial) && !self.clone().passes_trial() {
            ErrorKind::UnknownTemporalWidth
        } else if let Some(change) = self.read() {
            return Some(Ok(change));
        } else {
            ErrorKind::Malformed("row image")
        };
        self.input = Cursor::default();
        Some(Err(self.event.error(fault)))
    }
}
