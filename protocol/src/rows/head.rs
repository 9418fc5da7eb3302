//! The part of a rows event that comes before the images.

use std::ops::Range;

use super::{RowsEvent, RowsKind};
use crate::EventType;
use crate::cursor::Cursor;

/// What the type code says about a rows event.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RowsType {
    pub kind: RowsKind,
    pub is_v2: bool,
    pub is_compressed: bool,
    pub has_json_diffs: bool,
}

pub(crate) struct PostHeader {
    pub rows_type: RowsType,
    pub table_id: u64,
    pub flags: u16,
    pub columns: usize,
    pub bitmaps: Range<usize>,
    pub images: Range<usize>,
}

impl RowsType {
    #[inline(always)]
    pub fn of(event_type: EventType) -> Option<Self> {
        static BY_TYPE: [Option<RowsType>; 256] = {
            let (mut types, mut code) = ([None; 256], 0);
            while code < types.len() {
                types[code] = RowsType::classify(EventType(code as u8));
                code += 1;
            }
            types
        };
        BY_TYPE[usize::from(event_type.0)]
    }

    const fn classify(event_type: EventType) -> Option<Self> {
        use RowsKind::{Delete, Insert, Update};
        let (kind, is_v2, is_compressed) = match event_type {
            EventType::WRITE_ROWS => (Insert, true, false),
            EventType::UPDATE_ROWS | EventType::PARTIAL_UPDATE_ROWS => (Update, true, false),
            EventType::DELETE_ROWS => (Delete, true, false),
            EventType::WRITE_ROWS_V1 => (Insert, false, false),
            EventType::UPDATE_ROWS_V1 => (Update, false, false),
            EventType::DELETE_ROWS_V1 => (Delete, false, false),
            EventType::COMPRESSED_WRITE_ROWS => (Insert, true, true),
            EventType::COMPRESSED_UPDATE_ROWS => (Update, true, true),
            EventType::COMPRESSED_DELETE_ROWS => (Delete, true, true),
            EventType::COMPRESSED_WRITE_ROWS_V1 => (Insert, false, true),
            EventType::COMPRESSED_UPDATE_ROWS_V1 => (Update, false, true),
            EventType::COMPRESSED_DELETE_ROWS_V1 => (Delete, false, true),
            _ => return None,
        };
        let has_json_diffs = matches!(event_type, EventType::PARTIAL_UPDATE_ROWS);
        Some(Self {
            kind,
            is_v2,
            is_compressed,
            has_json_diffs,
        })
    }

    /// ```text
    /// 6  table id      n  v2: extra data, after a length that counts its own 2 bytes
    /// 2  flags         n  column count, a bitmap of columns present per image, the images
    /// ```
    #[inline(always)]
    pub fn parse(self, data: &[u8]) -> Option<PostHeader> {
        let mut input = Cursor(data);
        let (table_id, flags) = (input.little(6)?, input.u16()?);
        if self.is_v2 {
            let extra = input.u16()?.checked_sub(2)?;
            input.take(extra.into())?;
        }
        let columns = input.packed_usize()?;
        let bitmaps = data.len() - input.len();
        input.take(columns.div_ceil(8) * if self.kind == RowsKind::Update { 2 } else { 1 })?;
        let images = data.len() - input.len();
        Some(PostHeader {
            rows_type: self,
            table_id,
            flags,
            columns,
            bitmaps: bitmaps..images,
            images: images..data.len(),
        })
    }
}

impl PostHeader {
    /// Whether this is the empty event, of no table, with which old servers end a statement.
    #[inline]
    pub fn is_placeholder(&self) -> bool {
        self.images.is_empty()
            && self.flags & RowsEvent::STATEMENT_END != 0
            && matches!(self.table_id, 0xff_ffff | 0xffff_ffff | 0xffff_ffff_ffff)
    }
}
