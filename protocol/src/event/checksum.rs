//! The CRC32 that ends an event.

use crate::{ErrorKind, EventType, Header};

pub(crate) const SIZE: usize = 4;

/// The checksum due after `event`.
#[inline(always)]
pub(crate) fn compute(event: &[u8]) -> u32 {
    match Header::parse(event) {
        Some(header) if header.event_type == EventType::FORMAT_DESCRIPTION => as_if_closed(event),
        _ => crc32fast::hash(event),
    }
}

/// The server clears the in-use flag when it closes the file, and leaves the checksum as it is.
#[cold]
fn as_if_closed(format_description: &[u8]) -> u32 {
    let mut closed = format_description.to_vec();
    closed[Header::SIZE - 2] &= !(Header::IN_USE as u8);
    crc32fast::hash(&closed)
}

#[inline(always)]
pub(crate) fn verify(event: &[u8]) -> Result<(), ErrorKind> {
    match event.split_last_chunk() {
        Some((covered, stored)) if covered.len() >= Header::SIZE => {
            let (stored, computed) = (u32::from_le_bytes(*stored), compute(covered));
            if stored != computed {
                return Err(ErrorKind::Checksum { stored, computed });
            }
            Ok(())
        }
        _ => Err(ErrorKind::Malformed("event: no room for its checksum")),
    }
}
