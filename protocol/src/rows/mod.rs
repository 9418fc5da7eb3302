//! Rows events, and the row images in them.

mod cells;
mod changes;
mod head;
mod image;
mod sparse;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

pub use cells::Cell;
pub use changes::{Change, Changes, RowVisitor};
pub(crate) use head::{PostHeader, RowsType};
pub use image::{Field, Fields, Image};

use crate::{Error, ErrorKind, Position, TableMap};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RowsKind {
    Insert,
    Update,
    Delete,
}

/// Changes of one kind to rows of one table, not yet parsed.
///
/// A clone copies no bytes, but keeps alive the whole [`Batch`](crate::Batch) that the event came
/// in. To keep a few events out of many, use [`detach`](Self::detach).
#[derive(Clone)]
pub struct RowsEvent {
    table: Arc<TableMap>,
    buffer: Bytes,
    /// The bitmaps of the columns present, then the images.
    range: Range<usize>,
    kind: RowsKind,
    has_json_diffs: bool,
    flags: u16,
    columns: usize,
    file: Arc<str>,
    span: Range<u64>,
}

impl RowsEvent {
    /// Flags the last event of a statement, after which its table maps are void.
    pub const STATEMENT_END: u16 = 1;
    pub const NO_FOREIGN_KEY_CHECKS: u16 = 2;
    pub const RELAXED_UNIQUE_CHECKS: u16 = 4;
    /// Since MySQL 9.6: what foreign keys did to other rows is in the log too.
    pub const CASCADES_ARE_LOGGED: u16 = 0x10;
    /// MariaDB's `check_constraint_checks=0`.
    pub const NO_CHECK_CONSTRAINT_CHECKS: u16 = 0x80;

    #[inline]
    pub fn table(&self) -> &Arc<TableMap> {
        &self.table
    }

    #[inline]
    pub fn kind(&self) -> RowsKind {
        self.kind
    }

    pub fn flags(&self) -> u16 {
        self.flags
    }

    #[inline]
    pub fn ends_statement(&self) -> bool {
        self.flags & Self::STATEMENT_END != 0
    }

    pub fn end_position(&self) -> Position {
        Position::new(self.file.clone(), self.span.end)
    }

    /// The changed rows, in order. An error is the last item.
    #[inline]
    pub fn changes(&self) -> Changes<'_> {
        Changes::new(self, &self.table)
    }

    /// The changed rows as read with a map from [`TableMap::with_temporal_digits`].
    #[inline]
    pub fn changes_as<'a>(&'a self, table: &'a TableMap) -> Changes<'a> {
        Changes::new(self, table)
    }

    /// A copy that holds only its own bytes.
    pub fn detach(&self) -> Self {
        Self {
            buffer: Bytes::copy_from_slice(self.bytes()),
            range: 0..self.range.len(),
            ..self.clone()
        }
    }

    /// The number of bytes that the images take.
    pub fn size(&self) -> usize {
        self.range.len()
    }

    /// Places a fault found in one of the values at this event.
    #[cold]
    pub fn error(&self, kind: ErrorKind) -> Error {
        Error::new(kind, Position::new(self.file.clone(), self.span.start))
    }

    #[inline]
    fn bytes(&self) -> &[u8] {
        &self.buffer[self.range.clone()]
    }

    /// Makes `slot` an event of this table, and touches a reference count only where it changes.
    #[inline(always)]
    pub(crate) fn point_at<'a>(
        slot: &'a mut Option<Self>,
        table: &Arc<TableMap>,
        file: &Arc<str>,
    ) -> &'a mut Self {
        let rows = match slot {
            Some(rows) => rows,
            None => Self::empty(slot, table, file),
        };
        if !Arc::ptr_eq(&rows.table, table) {
            rows.table = table.clone();
        }
        if !Arc::ptr_eq(&rows.file, file) {
            rows.file = file.clone();
        }
        rows
    }

    #[cold]
    fn empty<'a>(
        slot: &'a mut Option<Self>,
        table: &Arc<TableMap>,
        file: &Arc<str>,
    ) -> &'a mut Self {
        slot.insert(Self {
            table: table.clone(),
            buffer: Bytes::new(),
            range: 0..0,
            kind: RowsKind::Insert,
            has_json_diffs: false,
            flags: 0,
            columns: 0,
            file: file.clone(),
            span: 0..0,
        })
    }

    #[inline(always)]
    pub(crate) fn load(
        &mut self,
        head: &PostHeader,
        buffer: &Bytes,
        range: Range<usize>,
        span: Range<u64>,
    ) {
        if !std::ptr::eq::<[u8]>(&*self.buffer, &**buffer) {
            self.buffer = buffer.clone();
        }
        (self.range, self.span) = (range, span);
        (self.kind, self.has_json_diffs) = (head.rows_type.kind, head.rows_type.has_json_diffs);
        (self.flags, self.columns) = (head.flags, head.columns);
    }

    pub(crate) fn release(&mut self) {
        (self.buffer, self.range) = (Bytes::new(), 0..0);
    }
}

impl fmt::Debug for RowsEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (schema, name) = (self.table.schema(), self.table.name());
        write!(f, "{:?} on {schema}.{name} ", self.kind)?;
        f.debug_list().entries(self.changes()).finish()
    }
}
