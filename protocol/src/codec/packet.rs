use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio_util::codec::{Decoder, Encoder};

/// A packet of this size is continued by the next one, which may be empty.
pub(super) const MAX_PAYLOAD: usize = 0xff_ffff;
pub(super) const PACKET_HEADER: usize = 4;
pub(super) const OK: u8 = 0x00;
pub(super) const ERR: u8 = 0xff;

/// A connection whose bytes are not MySQL packets, or that failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PacketError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("a packet exceeds the limit of {limit} bytes")]
    TooLarge { limit: usize },
    #[error("packet number {found} arrived in place of number {expected}")]
    OutOfOrder { found: u8, expected: u8 },
    #[error("malformed {0}")]
    Malformed(&'static str),
}

/// MySQL's packet framing, for either end of a connection.
///
/// An item is one whole payload: packets of 16 MB are joined when read and split when written.
/// Both directions share one sequence number, as the protocol demands.
#[derive(Clone, Debug)]
pub struct PacketCodec {
    pub(super) sequence: u8,
    pub(super) limit: usize,
}

impl PacketCodec {
    /// `limit` is the largest payload that will be read.
    pub fn new(limit: usize) -> Self {
        Self { sequence: 0, limit }
    }

    pub fn set_limit(&mut self, limit: usize) {
        self.limit = limit;
    }

    /// Restarts the numbering, which is due before each command is written or read.
    pub fn reset_sequence(&mut self) {
        self.sequence = 0;
    }

    /// Appends an event as a source sends it to a replica.
    pub fn encode_event(&mut self, event: &[u8], out: &mut BytesMut) {
        self.write([OK].as_slice().chain(event), out);
    }

    fn write(&mut self, mut payload: impl Buf, out: &mut BytesMut) {
        loop {
            let size = payload.remaining().min(MAX_PAYLOAD);
            out.reserve(PACKET_HEADER + size);
            out.put_u32_le(size as u32 | u32::from(self.sequence) << 24);
            out.put((&mut payload).take(size));
            self.sequence = self.sequence.wrapping_add(1);
            if size < MAX_PAYLOAD {
                return;
            }
        }
    }
}

/// The payload size and sequence number of the packet at the front of `bytes`.
#[inline]
pub(super) fn packet_header(bytes: &[u8]) -> Option<(usize, u8)> {
    let &[a, b, c, sequence] = bytes.first_chunk()?;
    Some((u32::from_le_bytes([a, b, c, 0]) as usize, sequence))
}

/// A connection cut inside a packet is a lost connection, not a malformed one.
pub(super) fn end_of_stream<T>(item: Option<T>, rest: &[u8]) -> Result<Option<T>, PacketError> {
    if item.is_none() && !rest.is_empty() {
        let cause = "the connection closed in the middle of a packet";
        return Err(io::Error::new(io::ErrorKind::UnexpectedEof, cause).into());
    }
    Ok(item)
}

impl Decoder for PacketCodec {
    type Item = Bytes;
    type Error = PacketError;

    fn decode(&mut self, buffer: &mut BytesMut) -> Result<Option<Bytes>, PacketError> {
        let (mut end, mut total, mut expected) = (0, 0, self.sequence);
        loop {
            let Some((size, found)) = packet_header(&buffer[end..]) else {
                return Ok(None);
            };
            total += size;
            if total > self.limit {
                return Err(PacketError::TooLarge { limit: self.limit });
            }
            end += PACKET_HEADER + size;
            if buffer.len() < end {
                return Ok(None);
            }
            // A server that hangs up numbers its last error as it pleases.
            if found != expected && buffer[..end].get(PACKET_HEADER) != Some(&ERR) {
                return Err(PacketError::OutOfOrder { found, expected });
            }
            expected = found.wrapping_add(1);
            if size < MAX_PAYLOAD {
                break;
            }
        }
        self.sequence = expected;

        // Joining in place keeps a huge event in memory only once.
        let mut payload = buffer.split_to(end);
        payload.advance(PACKET_HEADER);
        for part in 1..=total / MAX_PAYLOAD {
            let from = part * (MAX_PAYLOAD + PACKET_HEADER);
            let to = payload.len().min(from + MAX_PAYLOAD);
            payload.copy_within(from..to, part * MAX_PAYLOAD);
        }
        payload.truncate(total);
        Ok(Some(payload.freeze()))
    }

    fn decode_eof(&mut self, buffer: &mut BytesMut) -> Result<Option<Bytes>, PacketError> {
        end_of_stream(self.decode(buffer)?, buffer)
    }
}

impl<T: AsRef<[u8]>> Encoder<T> for PacketCodec {
    type Error = PacketError;

    fn encode(&mut self, payload: T, out: &mut BytesMut) -> Result<(), PacketError> {
        self.write(payload.as_ref(), out);
        Ok(())
    }
}
