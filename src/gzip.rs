//! Input that may be gzipped. It is known by its content, since a pipe has no name.

use std::io::{self, Read};

use flate2::read::MultiGzDecoder;

const MAGIC: [u8; 2] = [0x1f, 0x8b];

pub type GzipReader = Box<dyn Read + Send + Sync>;

/// Reads the first bytes to tell.
pub fn is_packed(input: &mut impl Read) -> io::Result<bool> {
    Ok(first_bytes(input)? == MAGIC)
}

pub fn unpacked(mut input: GzipReader) -> io::Result<GzipReader> {
    let start = first_bytes(&mut input)?;
    let is_packed = start == MAGIC;
    let whole = io::Cursor::new(start).chain(input);
    Ok(match is_packed {
        true => Box::new(MultiGzDecoder::new(whole)),
        false => Box::new(whole),
    })
}

fn first_bytes(input: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(MAGIC.len() as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}
