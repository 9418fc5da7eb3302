//! True 64-bit offsets from headers that hold 32 bits, or nothing.

use std::ops::Range;

use super::Origin;
use crate::{EventType, Header, Position};

/// The bytes that an event takes up in its file, given where the previous one ended.
#[inline]
pub(super) fn span(origin: Origin, offset: u64, header: &Header) -> Range<u64> {
    let size = u64::from(header.size);
    let counted = offset.saturating_add(size);
    if origin == Origin::File {
        return offset..counted;
    }
    let is_made_up = match header.event_type {
        // It is sent again when a dump starts in the middle of a file.
        EventType::FORMAT_DESCRIPTION => offset != Position::FIRST_EVENT || header.log_pos == 0,
        EventType::HEARTBEAT | EventType::HEARTBEAT_V2 => true,
        EventType::ROTATE if header.timestamp == 0 => true,
        _ => header.flags & Header::ARTIFICIAL != 0,
    };
    if is_made_up {
        // MariaDB tells with a GTID list how far it has skipped. Heartbeats are read elsewhere.
        let skipped = header.event_type == EventType::GTID_LIST && header.log_pos != 0;
        let end = if skipped {
            widen(header.log_pos, offset)
        } else {
            offset
        };
        end..end
    } else if header.log_pos == 0 {
        offset..counted
    } else {
        // The header wins, since a dump by GTID leaves transactions out.
        let end = widen(header.log_pos, counted);
        end.saturating_sub(size)..end
    }
}

/// The offset with these low 32 bits that follows `expected`, or lies a little before it.
#[inline]
pub(super) fn widen(low_bits: u32, expected: u64) -> u64 {
    const A_LITTLE: u32 = 1 << 30;
    let behind = (expected as u32).wrapping_sub(low_bits);
    match expected.checked_sub(behind.into()) {
        Some(offset) if behind < A_LITTLE => offset,
        _ => expected.saturating_add(behind.wrapping_neg().into()),
    }
}
