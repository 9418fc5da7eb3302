//! The framing of a saved-rows file.
//!
//! ```text
//! length u64 | kind u8 | payload | crc32 of all that u32 | length u64
//! ```
//!
//! The second length lets `undo` walk the file backwards without an index.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use bytes::Bytes;

pub const SIGNATURE: &[u8] = b"st-replication-patcher rows ";
pub const VERSION: &[u8] = b"2\n";
/// It had neither tables without a key nor local columns, and is otherwise the same.
pub const FIRST_VERSION: &[u8] = b"1\n";

const LENGTH: usize = 8;
const HEAD: usize = LENGTH + 1;
const TAIL: usize = 4 + LENGTH;
const OVERHEAD: u64 = (HEAD + TAIL) as u64;

/// A longer payload gets its memory only once its checksum is known to be right.
const TRUSTED_LENGTH: u64 = 16 << 20;

pub mod kind {
    pub const HEADER: u8 = b'H';
    pub const WRITE: u8 = b'W';
    pub const COMMITTED: u8 = b'C';
    pub const ROLLED_BACK: u8 = b'R';
}

/// Appends a frame whose payload `fill` writes in place.
pub fn push(
    out: &mut Vec<u8>,
    kind: u8,
    fill: impl FnOnce(&mut Vec<u8>) -> io::Result<()>,
) -> io::Result<()> {
    let start = out.len();
    out.extend([0; LENGTH]);
    out.push(kind);
    fill(out)?;
    let length = ((out.len() - start - HEAD) as u64).to_le_bytes();
    out[start..start + LENGTH].copy_from_slice(&length);
    out.extend(crc32fast::hash(&out[start..]).to_le_bytes());
    out.extend(length);
    Ok(())
}

pub struct Frame {
    pub kind: u8,
    pub payload: Bytes,
    pub start: u64,
    pub end: u64,
}

/// The frame at `start`; `None` if no intact one lies between there and `limit`.
pub fn starting_at(file: &File, start: u64, limit: u64) -> io::Result<Option<Frame>> {
    let Some(room) = limit.checked_sub(start + OVERHEAD) else {
        return Ok(None);
    };
    let length = length_at(file, start)?;
    // Both lengths must agree before one is trusted with an allocation.
    if length > room || length_at(file, start + OVERHEAD + length - LENGTH as u64)? != length {
        return Ok(None);
    }
    if length > TRUSTED_LENGTH && !is_sound(file, start, length)? {
        return Ok(None);
    }
    let mut bytes = Vec::new();
    let size = (length + OVERHEAD) as usize;
    bytes.try_reserve_exact(size).map_err(|_| {
        let cause =
            format!("the entry at byte {start} has {length} bytes, too many for the memory");
        io::Error::new(io::ErrorKind::OutOfMemory, cause)
    })?;
    bytes.resize(size, 0);
    file.read_exact_at(&mut bytes, start)?;
    let checked = bytes.len() - TAIL;
    let crc = crc32fast::hash(&bytes[..checked]).to_le_bytes();
    Ok(bytes[checked..].starts_with(&crc).then(|| Frame {
        kind: bytes[LENGTH],
        payload: Bytes::from(bytes).slice(HEAD..checked),
        start,
        end: start + length + OVERHEAD,
    }))
}

fn is_sound(file: &File, start: u64, length: u64) -> io::Result<bool> {
    const PIECE: usize = 1 << 20;
    let end = start + HEAD as u64 + length;
    let (mut crc, mut buffer) = (crc32fast::Hasher::new(), vec![0; PIECE]);
    for at in (start..end).step_by(PIECE) {
        let piece = &mut buffer[..(end - at).min(PIECE as u64) as usize];
        file.read_exact_at(piece, at)?;
        crc.update(piece);
    }
    let mut stored = [0; 4];
    file.read_exact_at(&mut stored, end)?;
    Ok(crc.finalize().to_le_bytes() == stored)
}

pub fn ending_at(file: &File, end: u64) -> io::Result<Option<Frame>> {
    let Some(room) = end.checked_sub(OVERHEAD) else {
        return Ok(None);
    };
    let Some(start) = room.checked_sub(length_at(file, end - LENGTH as u64)?) else {
        return Ok(None);
    };
    Ok(starting_at(file, start, end)?.filter(|frame| frame.end == end))
}

fn length_at(file: &File, offset: u64) -> io::Result<u64> {
    let mut bytes = [0; LENGTH];
    file.read_exact_at(&mut bytes, offset)?;
    Ok(u64::from_le_bytes(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_frame_is_read_unless_it_is_damaged() {
        let payload = vec![7; TRUSTED_LENGTH as usize + 3];
        let mut bytes = vec![0; 5];
        push(&mut bytes, kind::WRITE, |out| {
            io::Write::write_all(out, &payload)
        })
        .unwrap();
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(&bytes, 0).unwrap();
        let read = || starting_at(&file, 5, bytes.len() as u64).unwrap();
        assert!(read().is_some_and(|frame| frame.payload == payload));

        file.write_all_at(&[8], TRUSTED_LENGTH).unwrap();
        assert!(!is_sound(&file, 5, payload.len() as u64).unwrap());
        assert!(read().is_none());
    }
}
