//! Framing: cuts a stream of bytes into packets, or into batches of whole events.

mod dump;
mod file;
mod packet;
mod split;

use bytes::{Bytes, BytesMut};

pub use dump::{Dump, DumpCodec, ServerError};
pub use file::{FileCodec, FileReader};
pub use packet::{PacketCodec, PacketError};
pub use split::{FileSplitter, Piece};

use crate::{ErrorKind, Header};

/// Large enough to make system calls rare, small enough to stay in the processor's cache.
pub(crate) const READ_SIZE: usize = 128 * 1024;

/// Consecutive whole events in one buffer. Feed it to a [`Decoder`](crate::Decoder).
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub(crate) bytes: Bytes,
    /// The bytes of framing before each event.
    pub(crate) gap: usize,
    /// Every event is known to end in its checksum.
    pub(crate) is_verified: bool,
}

impl Batch {
    fn framed(bytes: Bytes, gap: usize) -> Self {
        Self {
            bytes,
            gap,
            is_verified: false,
        }
    }
}

/// Takes bytes that hold whole events back to back, without a file's magic number.
impl From<Bytes> for Batch {
    fn from(bytes: Bytes) -> Self {
        Self::framed(bytes, 0)
    }
}

/// The length of the run of whole events at the front of `bytes`.
///
/// An impossible length ends the run, and is an error only once it stands first. `visit` gets
/// each event's offset and header.
#[inline]
pub(crate) fn whole_events(
    bytes: &[u8],
    limit: usize,
    mut visit: impl FnMut(usize, &Header),
) -> Result<usize, ErrorKind> {
    let mut rest = bytes;
    while let Some(header) = Header::parse(rest) {
        let size = header.size as usize;
        if (Header::SIZE..=limit.min(rest.len())).contains(&size) {
            visit(bytes.len() - rest.len(), &header);
            rest = &rest[size..];
        } else if rest.len() < bytes.len() || (Header::SIZE..=limit).contains(&size) {
            break;
        } else if size > limit {
            let size = size as u64;
            return Err(ErrorKind::TooLarge { size, limit });
        } else {
            return Err(ErrorKind::Malformed(
                "event: its length is below a header's",
            ));
        }
    }
    Ok(bytes.len() - rest.len())
}

/// Makes room for a large read. No claimed length is trusted, so a buffer grows as bytes arrive.
fn make_room(buffer: &mut BytesMut) {
    if buffer.capacity() - buffer.len() < READ_SIZE / 2 {
        buffer.reserve(READ_SIZE);
    }
}
