//! The CRC32 that ends an event.

use crate::{ErrorKind, EventType, Header};

pub(crate) const SIZE: usize = 4;

/// The checksum due after `event`.
#[inline]
pub(crate) fn compute(event: &[u8]) -> u32 {
    match Header::parse(event) {
        // The server clears the flag when it closes the file, and leaves the checksum as it is.
        Some(header) if header.event_type == EventType::FORMAT_DESCRIPTION => {
            let mut hasher = crc32fast::Hasher::new();
            hasher.update(&event[..Header::SIZE - 2]);
            hasher.update(&(header.flags & !Header::IN_USE).to_le_bytes());
            hasher.update(&event[Header::SIZE..]);
            hasher.finalize()
        }
        _ => crc32fast::hash(event),
    }
}

#[inline]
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
