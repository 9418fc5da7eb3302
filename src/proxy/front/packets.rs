//! The payloads that a server sends.

use bytes::BufMut;
use mysql_common::constants::{ColumnType, StatusFlags};
use mysql_common::io::BufMutExt;

use crate::connection::handshake::UTF8MB4_GENERAL_CI;
use crate::connection::{CANNOT_READ_BINLOG, TextRow};

const STATUS: StatusFlags = StatusFlags::SERVER_STATUS_AUTOCOMMIT;

pub fn ok(message: &[u8]) -> Vec<u8> {
    // The mark, then no affected rows and no insert id.
    let mut payload = vec![0, 0, 0];
    payload.put_u16_le(STATUS.bits());
    payload.put_u16_le(0);
    if !message.is_empty() {
        payload.put_lenenc_str(message);
    }
    payload
}

pub fn error(code: u16, message: &str) -> Vec<u8> {
    early_error(code, &format!("#HY000{message}"))
}

/// The answer to a dump command that makes a replica stop and show the message.
pub fn refusal(message: &str) -> Vec<u8> {
    error(CANNOT_READ_BINLOG, message)
}

/// An error in place of the greeting, which has no SQL state.
pub fn early_error(code: u16, message: &str) -> Vec<u8> {
    [&[0xff], &code.to_le_bytes()[..], message.as_bytes()].concat()
}

/// A result of text columns.
pub fn result(columns: &[&str], rows: &[TextRow]) -> Vec<Vec<u8>> {
    let end = [&[0xfe, 0, 0], &STATUS.bits().to_le_bytes()[..]].concat();
    let mut payloads = vec![vec![columns.len() as u8]];
    payloads.extend(columns.iter().map(|name| column(name)));
    payloads.push(end.clone());
    for row in rows {
        let mut payload = Vec::new();
        for cell in (0..columns.len()).map(|at| row.bytes(at)) {
            match cell {
                Some(text) => payload.put_lenenc_str(text),
                None => payload.put_u8(0xfb),
            }
        }
        payloads.push(payload);
    }
    payloads.push(end);
    payloads
}

fn column(name: &str) -> Vec<u8> {
    let mut payload = Vec::new();
    // The catalog, schema, table and column, the last two with their original names.
    for part in ["def", "", "", "", name, ""] {
        payload.put_lenenc_str(part.as_bytes());
    }
    payload.put_u8(12); // The length of what follows.
    payload.put_u16_le(UTF8MB4_GENERAL_CI.into());
    payload.put_u32_le(u16::MAX.into());
    payload.put_u8(ColumnType::MYSQL_TYPE_VAR_STRING as u8);
    payload.put_bytes(0, 5); // No flags, no decimals, and padding.
    payload
}
