//! The events that steer a reader and belong to no transaction.

use crate::cursor::Cursor;
use crate::{EventType, Header};

pub(crate) const END_OF_FIELDS: u64 = 0;
pub(crate) const HEARTBEAT_FILE: u64 = 1;
pub(crate) const HEARTBEAT_OFFSET: u64 = 2;

/// The file and offset at which the log goes on.
pub(crate) fn rotate(data: &[u8]) -> Option<(&str, u64)> {
    let mut input = Cursor(data);
    let offset = input.u64()?;
    Some((file_name(input.0)?, offset))
}

/// The file, and the offset if the header is too narrow for it.
pub(crate) fn heartbeat<'a>(header: &Header, data: &'a [u8]) -> Option<(&'a str, Option<u64>)> {
    let mut input = Cursor(data);
    if header.event_type == EventType::HEARTBEAT {
        // Beyond 4 GiB MariaDB writes 0 in the header and the offset before the name.
        let is_wide = header.log_pos == 0 && data.get(7) == Some(&0);
        let offset = if is_wide { input.u64() } else { None };
        return Some((str::from_utf8(input.0).ok()?, offset));
    }
    let (mut file, mut offset) = (None, None);
    while !input.is_empty() {
        match input.packed()? {
            END_OF_FIELDS => break,
            HEARTBEAT_FILE => file = str::from_utf8(input.packed_bytes()?).ok(),
            HEARTBEAT_OFFSET => offset = Cursor(input.packed_bytes()?).packed(),
            _ => _ = input.packed_bytes()?,
        }
    }
    Some((file?, offset))
}

pub(crate) fn incident(data: &[u8]) -> Option<String> {
    let mut input = Cursor(data);
    input.u16()?;
    let message = input.prefixed(1).unwrap_or_default();
    Some(String::from_utf8_lossy(message).into_owned())
}

fn file_name(bytes: &[u8]) -> Option<&str> {
    let name = str::from_utf8(bytes).ok()?;
    (!name.is_empty() && !name.contains(char::is_control)).then_some(name)
}
