//! Writes the events with which a proxy or a `BINLOG` statement repairs rows.

mod gtid;
mod rows;
mod table;
mod value;

use std::sync::Arc;

use bytes::BufMut;

pub use rows::RowsBuilder;

use crate::event::control::{END_OF_FIELDS, HEARTBEAT_FILE, HEARTBEAT_OFFSET};
use crate::event::{checksum, format};
use crate::{ErrorKind, Event, EventType, FormatDescription, Header, Position, TableMap};

/// Makes whole events, header and checksum included, in the format of the stream they will join.
#[derive(Clone, Debug)]
pub struct Encoder {
    format: Arc<FormatDescription>,
    pub server_id: u32,
    pub timestamp: u32,
    /// The header's end offset. Replicas accept 0, or that of the event being replaced.
    pub log_pos: u32,
}

impl Encoder {
    /// Starts with a timestamp and an end offset of 0.
    pub fn new(format: Arc<FormatDescription>, server_id: u32) -> Self {
        Self {
            format,
            server_id,
            timestamp: 0,
            log_pos: 0,
        }
    }

    /// An event of any type, from the bytes between its header and its checksum.
    pub fn event(
        &self,
        event_type: EventType,
        flags: u16,
        data: &[u8],
    ) -> Result<Vec<u8>, ErrorKind> {
        frame(self.header(event_type, flags), data, self.format.checksums)
    }

    /// An event with this encoder's end offset and checksum setting, and otherwise unchanged.
    /// It turns the [inner](Event::is_inner) events of a compressed transaction into plain ones.
    pub fn copy(&self, event: &Event) -> Result<Vec<u8>, ErrorKind> {
        let header = Header {
            log_pos: self.log_pos,
            ..*event.header()
        };
        let is_format = header.event_type == EventType::FORMAT_DESCRIPTION;
        let has_checksum = if is_format {
            event.has_checksum()
        } else {
            self.format.checksums
        };
        frame(header, event.data(), has_checksum)
    }

    pub fn table_map(&self, table: &TableMap) -> Result<Vec<u8>, ErrorKind> {
        self.event(EventType::TABLE_MAP, 0, table.data())
    }

    /// A rows event with these flags, such as [`STATEMENT_END`](crate::RowsEvent::STATEMENT_END).
    /// It is of the version that the stream's flavour writes.
    pub fn rows(&self, rows: &RowsBuilder<'_>, flags: u16) -> Result<Vec<u8>, ErrorKind> {
        let (event_type, data) = rows.finish(flags, !self.format.is_mariadb())?;
        self.event(event_type, 0, &data)
    }

    /// The artificial rotate event that tells a replica where it stands.
    pub fn rotate(&self, to: &Position) -> Result<Vec<u8>, ErrorKind> {
        let data = [&to.offset.to_le_bytes(), to.file.as_bytes()].concat();
        self.made_up(EventType::ROTATE, Header::ARTIFICIAL, 0, &data)
    }

    /// The format description as a source repeats it in the middle of a file: with no position,
    /// and no start time, which would make the replica drop its temporary tables.
    pub fn format_description(&self) -> Result<Vec<u8>, ErrorKind> {
        let mut data = format::BINLOG_VERSION.to_le_bytes().to_vec();
        data.extend(
            self.format
                .server_version
                .bytes()
                .take(format::VERSION_SIZE),
        );
        data.resize(2 + format::VERSION_SIZE, 0);
        data.put_u32_le(0);
        data.put_u8(Header::SIZE as u8);
        data.put_slice(&self.format.post_header_sizes);
        data.put_u8(self.format.checksums.into());
        let header = Header {
            log_pos: 0,
            ..self.header(EventType::FORMAT_DESCRIPTION, 0)
        };
        frame(header, &data, true)
    }

    /// A heartbeat: the original kind, or the flavour's own for an offset beyond 32 bits.
    pub fn heartbeat(&self, at: &Position) -> Result<Vec<u8>, ErrorKind> {
        let file = at.file.as_bytes();
        if let Ok(offset) = at.offset.try_into() {
            return self.made_up(EventType::HEARTBEAT, 0, offset, file);
        }
        if self.format.is_mariadb() {
            let data = [&at.offset.to_le_bytes(), file].concat();
            return self.made_up(EventType::HEARTBEAT, 0, 0, &data);
        }
        let (mut data, mut offset) = (Vec::new(), Vec::new());
        put_packed(&mut offset, at.offset);
        for (field, value) in [(HEARTBEAT_FILE, file), (HEARTBEAT_OFFSET, &offset)] {
            put_packed(&mut data, field);
            put_packed_bytes(&mut data, value);
        }
        put_packed(&mut data, END_OF_FIELDS);
        self.made_up(EventType::HEARTBEAT_V2, 0, at.offset as u32, &data)
    }

    fn made_up(
        &self,
        event_type: EventType,
        flags: u16,
        log_pos: u32,
        data: &[u8],
    ) -> Result<Vec<u8>, ErrorKind> {
        let header = Header {
            timestamp: 0,
            log_pos,
            ..self.header(event_type, flags)
        };
        frame(header, data, self.format.checksums)
    }

    fn header(&self, event_type: EventType, flags: u16) -> Header {
        let Self {
            server_id,
            timestamp,
            log_pos,
            ..
        } = *self;
        Header {
            timestamp,
            event_type,
            server_id,
            size: 0,
            log_pos,
            flags,
        }
    }
}

fn framed_size(data: &[u8], has_checksum: bool) -> usize {
    Header::SIZE + data.len() + if has_checksum { checksum::SIZE } else { 0 }
}

/// Puts a header, with the right size, and a checksum around `data`.
fn frame(header: Header, data: &[u8], has_checksum: bool) -> Result<Vec<u8>, ErrorKind> {
    let size = u32::try_from(framed_size(data, has_checksum));
    let size = size.map_err(|_| ErrorKind::Unencodable("an event of 4 GiB or more"))?;
    let mut event = Vec::with_capacity(size as usize);
    event.put_u32_le(header.timestamp);
    event.put_u8(header.event_type.0);
    event.put_u32_le(header.server_id);
    event.put_u32_le(size);
    event.put_u32_le(header.log_pos);
    event.put_u16_le(header.flags);
    event.put_slice(data);
    if has_checksum {
        event.put_u32_le(checksum::compute(&event));
    }
    Ok(event)
}

fn put_packed(out: &mut Vec<u8>, number: u64) {
    let (mark, width) = match number {
        0..=250 => return out.put_u8(number as u8),
        251..=0xffff => (252, 2),
        0x1_0000..=0xff_ffff => (253, 3),
        _ => (254, 8),
    };
    out.put_u8(mark);
    out.put_uint_le(number, width);
}

fn put_packed_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_packed(out, bytes.len() as u64);
    out.put_slice(bytes);
}

/// Packs bits from the lowest up, and fills the last byte with `padding`.
fn bitmap(bits: &[bool], padding: bool) -> impl Iterator<Item = u8> {
    bits.chunks(8).map(move |bits| {
        (0..8).fold(0, |byte, at| {
            byte | u8::from(*bits.get(at).unwrap_or(&padding)) << at
        })
    })
}
