use super::sparse::Selection;
use super::{Field, Image, RowsEvent, RowsKind};
use crate::cursor::Cursor;
use crate::{Column, Error, ErrorKind, TableMap, Value};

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
    pub(super) event: &'a RowsEvent,
    pub(super) table: &'a TableMap,
    pub(super) input: Cursor<'a>,
    pub(super) mode: Mode,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// Every image is full, with no JSON diffs, and its NULL bitmap fits in a word.
    Plain,
    General,
    /// Some widths are assumed, so the whole event has to make sense before any row is given out.
    AssumedWidths,
}

impl<'a> Changes<'a> {
    #[inline(always)]
    pub(super) fn new(event: &'a RowsEvent, table: &'a TableMap) -> Self {
        let (plan, mut input) = (&table.plan, Cursor(event.bytes()));
        let is_plain =
            event.columns == plan.steps.len() && event.columns <= 64 && !event.has_json_diffs;
        let mut is_full = || input.masked(plan.null_bytes, plan.null_mask) == Some(plan.null_mask);
        if is_plain && !plan.is_guess && is_full() && (event.kind != RowsKind::Update || is_full())
        {
            return Self {
                event,
                table,
                input,
                mode: Mode::Plain,
            };
        }
        let mode = if plan.is_guess {
            Mode::AssumedWidths
        } else {
            Mode::General
        };
        Self {
            event,
            table,
            input: GeneralReader::new(event, table).1,
            mode,
        }
    }

    #[inline(always)]
    fn read_plain(&mut self) -> Option<Change<'a>> {
        let plan = &self.table.plan;
        let first = Some(Image::read_plain(plan, &mut self.input)?);
        let (before, after) = match self.event.kind {
            RowsKind::Insert => (None, first),
            RowsKind::Delete => (first, None),
            RowsKind::Update => (first, Some(Image::read_plain(plan, &mut self.input)?)),
        };
        Some(Change { before, after })
    }

    #[inline(always)]
    fn fail(&mut self, fault: ErrorKind) -> Error {
        self.input = Cursor::default();
        self.event.error(fault)
    }
}

/// Takes the fields of one row, in order. `None` stops the visit.
pub trait RowVisitor<'a> {
    /// Comes before each image: an update has two, the one before first.
    fn begin_image(&mut self) -> Option<()>;

    fn field(&mut self, column: usize, field: Field<'a>) -> Option<()>;
}

impl<'a> Changes<'a> {
    /// Visits the next row in one pass over its bytes, where [`next`](Iterator::next) takes two.
    ///
    /// It gives `None`, and stays before the row, if there is none, if the visitor stops, or if
    /// the row is not of the usual kind: sound, with full images of up to 64 columns.
    #[inline(always)]
    pub fn try_visit(&mut self, visitor: &mut impl RowVisitor<'a>) -> Option<()> {
        if self.mode != Mode::Plain {
            return None;
        }
        let (plan, mut input) = (&self.table.plan, self.input);
        for _ in 0..1 + usize::from(self.event.kind == RowsKind::Update) {
            let mut nulls = input.masked(plan.null_bytes, plan.null_mask)?;
            visitor.begin_image()?;
            for (column, step) in plan.steps.iter().enumerate() {
                if nulls & 1 == 1 {
                    visitor.field(column, Field::Null)?;
                } else {
                    Value::read(
                        step,
                        &mut input,
                        #[inline(always)]
                        |value| visitor.field(column, Field::Value(value)),
                    )??;
                }
                nulls >>= 1;
            }
        }
        self.input = input;
        Some(())
    }
}

impl<'a> Iterator for Changes<'a> {
    type Item = Result<Change<'a>, Error>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.input.is_empty() {
            return None;
        }
        if self.mode == Mode::Plain {
            if let Some(change) = self.read_plain() {
                return Some(Ok(change));
            }
        } else {
            let (general, _) = GeneralReader::new(self.event, self.table);
            if std::mem::replace(&mut self.mode, Mode::General) == Mode::AssumedWidths
                && !general.is_plausible(self.input)
            {
                return Some(Err(self.fail(ErrorKind::UnknownTemporalWidth)));
            }
            if let Some((change, rest)) = general.read(self.input) {
                self.input = rest;
                return Some(Ok(change));
            }
        }
        Some(Err(self.fail(ErrorKind::Malformed("row image"))))
    }
}

/// Reads rows of any form. It takes and returns the input by value, so that the iterator's state
/// can stay in registers.
struct GeneralReader<'a> {
    event: &'a RowsEvent,
    table: &'a TableMap,
    first: Selection<'a>,
    second: Selection<'a>,
}

impl<'a> GeneralReader<'a> {
    /// Also gives the event's images.
    fn new(event: &'a RowsEvent, table: &'a TableMap) -> (Self, Cursor<'a>) {
        let mut input = Cursor(event.bytes());
        let mut selection = || {
            let bitmap = input.take(event.columns.div_ceil(8)).unwrap_or_default();
            Selection::new(bitmap, event.columns)
        };
        let first = selection();
        let second = match event.kind {
            RowsKind::Update => selection(),
            _ => first,
        };
        (
            Self {
                event,
                table,
                first,
                second,
            },
            input,
        )
    }

    fn read(&self, mut input: Cursor<'a>) -> Option<(Change<'a>, Cursor<'a>)> {
        let (plan, unread) = (&self.table.plan, input.len());
        let first = Some(Image::read(plan, self.first, false, &mut input)?);
        let (before, after) = match self.event.kind {
            RowsKind::Insert => (None, first),
            RowsKind::Delete => (first, None),
            RowsKind::Update => {
                let has_diffs = self.event.has_json_diffs && input.packed()? & PARTIAL_JSON != 0;
                (
                    first,
                    Some(Image::read(plan, self.second, has_diffs, &mut input)?),
                )
            }
        };
        // Rows of no bytes would never end.
        (input.len() < unread).then_some((Change { before, after }, input))
    }

    /// Whether every image has the form that MariaDB gives it, if no old temporal has a fraction.
    #[cold]
    fn is_plausible(&self, mut input: Cursor<'a>) -> bool {
        let is_plausible = |(field, column): (Field<'_>, &Column)| match field {
            Field::Null => column.nullable,
            Field::Value(value) => value.is_plausible(column.column_type),
            _ => true,
        };
        while !input.is_empty() {
            let unread = input.len();
            let images = if self.event.kind == RowsKind::Update {
                2
            } else {
                1
            };
            for &selection in &[self.first, self.second][..images] {
                let is_sound = selection.has_usual_padding(input.0)
                    && Image::read(&self.table.plan, selection, false, &mut input).is_some_and(
                        |image| {
                            image
                                .into_iter()
                                .zip(self.table.columns())
                                .all(is_plausible)
                        },
                    );
                if !is_sound {
                    return false;
                }
            }
            if input.len() == unread {
                return false;
            }
        }
        true
    }
}
