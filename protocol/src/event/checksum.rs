//! The CRC32 that ends an event.

use crate::{ErrorKind, EventType, Header};

pub(crate) const SIZE: usize = 4;
/// The CRC of any bytes followed by their own CRC.
const RESIDUE: u32 = 0x2144_df1c;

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

/// Whether each of the events that begin at `starts`, and fill `events`, ends in its checksum.
///
/// One long CRC is several times as fast as many short ones, and as unlikely to miss damage. A sound
/// event leaves the CRC at [`RESIDUE`], so folding that into the next event's first bytes starts it
/// afresh. The bytes are put back.
pub(crate) fn all_valid(events: &mut [u8], starts: &[usize]) -> bool {
    let toggle = |events: &mut [u8]| {
        for &start in starts.iter().skip(1) {
            if let Some(first) = events[start..].first_chunk_mut() {
                *first = (u32::from_le_bytes(*first) ^ RESIDUE).to_le_bytes();
            }
        }
    };
    toggle(events);
    let computed = crc32fast::hash(events);
    toggle(events);
    computed == RESIDUE
}

/// After a sound event, these bytes bring the CRC back to that of no bytes at all.
pub(crate) const RESTART: [u8; 5] = [0x00, 0x80, 0xfd, 0xfb, 0xab];

/// The same test for events that have [`RESTART`] between them.
pub(crate) fn all_valid_apart(events: &[u8]) -> bool {
    crc32fast::hash(events) == RESIDUE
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sound_events_pass_together_and_are_left_as_they_were() {
        let sealed = |bytes: &[u8]| [bytes, &crc32fast::hash(bytes).to_le_bytes()].concat();
        let events = [sealed(&[1; 19]), sealed(&[2; 30]), sealed(&[3; 500])].concat();
        let mut checked = events.clone();
        assert!(all_valid(&mut checked, &[0, 23, 57]));
        assert_eq!(checked, events);
        assert!(all_valid_apart(
            &[sealed(&[1; 19]), sealed(&[2; 30])].join(&RESTART[..])
        ));
    }
}
