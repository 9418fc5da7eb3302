//! Corrections to the GTID event of a transaction whose events were changed.

use bytes::BufMut;

use super::{Encoder, frame, framed_size, put_packed};
use crate::cursor::Cursor;
use crate::{ErrorKind, Event, EventType};

/// MySQL's flags, uuid, number and logical clock.
const MYSQL_FIXED_PART: usize = 42;
const TAGGED_LENGTH_FIELD: u64 = 8;
/// MariaDB's sequence and domain.
const MARIADB_FLAGS_OFFSET: usize = 12;
const HAS_COMMIT_ID: u8 = 2;

impl Encoder {
    /// A MySQL GTID event that states its transaction's length, given the bytes of all the events
    /// after it. One from before 8.0 states no length, and comes back as it is.
    pub fn gtid_with_length(&self, event: &Event, following: u64) -> Result<Vec<u8>, ErrorKind> {
        let rewrite = match event.header().event_type {
            EventType::GTID | EventType::ANONYMOUS_GTID => plain_with_length,
            EventType::TAGGED_GTID => tagged_with_length,
            _ => {
                return Err(ErrorKind::Unencodable(
                    "a length in what is no MySQL GTID event",
                ));
            }
        };
        // The length counts this event, whose size depends on the length.
        let mut length = following;
        loop {
            let data = rewrite(event.data(), length).ok_or(ErrorKind::Malformed("GTID event"))?;
            let total = following.saturating_add(framed_size(&data, event.has_checksum()) as u64);
            if total == length {
                return frame(*event.header(), &data, event.has_checksum());
            }
            length = total;
        }
    }

    /// A MariaDB GTID event with this commit id. A parallel replica in conservative mode applies
    /// only transactions with the same id together.
    pub fn gtid_with_commit_id(&self, event: &Event, id: u64) -> Result<Vec<u8>, ErrorKind> {
        if event.header().event_type != EventType::MARIADB_GTID {
            return Err(ErrorKind::Unencodable(
                "a commit id in what is no MariaDB GTID event",
            ));
        }
        let data = with_commit_id(event.data(), id).ok_or(ErrorKind::Malformed("GTID event"))?;
        frame(*event.header(), &data, event.has_checksum())
    }
}

fn with_commit_id(data: &[u8], id: u64) -> Option<Vec<u8>> {
    let mut input = Cursor(data);
    let (gtid, flags) = (input.take(MARIADB_FLAGS_OFFSET)?, input.u8()?);
    if flags & HAS_COMMIT_ID != 0 {
        input.u64()?;
    }
    Some([gtid, &[flags | HAS_COMMIT_ID], &id.to_le_bytes(), input.0].concat())
}

fn plain_with_length(data: &[u8], length: u64) -> Option<Vec<u8>> {
    let mut input = Cursor(data.get(MYSQL_FIXED_PART..).unwrap_or_default());
    // The top bit of the commit time says that the original commit time follows.
    if input.little(7).is_some_and(|time| time >> 55 == 1) {
        input.take(7)?;
    }
    if input.is_empty() {
        return Some(data.to_vec());
    }
    let mut out = data[..data.len() - input.len()].to_vec();
    input.packed()?;
    put_packed(&mut out, length);
    out.put_slice(input.0);
    Some(out)
}

fn tagged_with_length(data: &[u8], length: u64) -> Option<Vec<u8>> {
    let mut input = Cursor(data);
    let (version, _size) = (input.varint()?, input.varint()?);
    let start = input;
    crate::event::gtid::tagged_fields(&mut input)?;
    while input.varint()? != TAGGED_LENGTH_FIELD {
        input.varint()?;
    }
    let mut fields = start.0[..start.len() - input.len()].to_vec();
    input.varint()?;
    put_varint(&mut fields, length);
    fields.put_slice(input.0);

    // The size counts the whole message, itself included.
    (1..=9).find_map(|width| {
        let mut out = Vec::new();
        put_varint(&mut out, version);
        let size = out.len() + width + fields.len();
        put_varint(&mut out, size as u64);
        out.put_slice(&fields);
        (out.len() == size).then_some(out)
    })
}

fn put_varint(out: &mut Vec<u8>, number: u64) {
    match (1..=8).find(|width| number >> (7 * width) == 0) {
        Some(width) => out.put_uint_le(number << width | ((1 << (width - 1)) - 1), width),
        None => {
            out.put_u8(0xff);
            out.put_u64_le(number);
        }
    }
}
