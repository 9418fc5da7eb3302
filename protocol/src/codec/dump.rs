use bytes::BytesMut;
use tokio_util::codec::Decoder;

use super::packet::{ERR, MAX_PAYLOAD, OK, PACKET_HEADER, end_of_stream, packet_header};
use super::{Batch, PacketCodec, PacketError, make_room};
use crate::cursor::Cursor;
use crate::event::checksum;
use crate::{Header, MAX_EVENT_SIZE};

const EOF: u8 = 0xfe;

/// What a source sends in answer to a dump command.
#[derive(Clone, Debug)]
pub enum Dump {
    Events(Batch),
    /// A non-blocking dump reached the end of the log, or the source is shutting down.
    End,
    Error(ServerError),
}

/// An error packet.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message} (error {code})")]
pub struct ServerError {
    pub code: u16,
    pub message: String,
}

impl ServerError {
    /// `None` if the payload is not an error packet.
    pub fn parse(payload: &[u8]) -> Option<Self> {
        let mut input = Cursor(payload.strip_prefix(&[ERR])?);
        let code = input.u16()?;
        if input.0.starts_with(b"#") {
            input.take("#HY000".len())?;
        }
        let message = String::from_utf8_lossy(input.0).into_owned();
        Some(Self { code, message })
    }
}

/// Reads the answer to a dump command, with all the events that have arrived in one item.
///
/// Make it from the [`PacketCodec`] that wrote the command: `framed.map_codec(DumpCodec::new)`.
#[derive(Clone, Debug)]
pub struct DumpCodec(PacketCodec);

impl DumpCodec {
    pub fn new(mut packets: PacketCodec) -> Self {
        packets.set_limit(MAX_EVENT_SIZE + 1);
        Self(packets)
    }

    /// Lowers or raises the limit on one event from [`MAX_EVENT_SIZE`].
    pub fn set_limit(&mut self, limit: usize) {
        self.0.set_limit(limit.saturating_add(1));
    }

    /// Takes the leading packets that each hold one whole event.
    ///
    /// Nobody needs their framing again, so it is overwritten to let one CRC check all the events.
    fn plain_events(&mut self, buffer: &mut BytesMut) -> Option<Batch> {
        let gap = PACKET_HEADER + 1;
        let (bytes, mut length, mut has_room) = (&mut buffer[..], 0, true);
        while let Some((size, sequence)) = packet_header(&bytes[length..])
            && let Some(payload) = bytes[length + PACKET_HEADER..].get(..size)
            && sequence == self.0.sequence
            && size < MAX_PAYLOAD
            && size <= self.0.limit
            && holds_one_event(payload)
        {
            self.0.sequence = sequence.wrapping_add(1);
            has_room &= size > Header::SIZE + checksum::SIZE;
            bytes[length..length + gap].copy_from_slice(&checksum::RESTART);
            length += PACKET_HEADER + size;
        }
        let is_verified = has_room && checksum::all_valid_apart(bytes.get(gap..length)?);
        let bytes = buffer.split_to(length).freeze();
        Some(Batch {
            bytes,
            gap,
            is_verified,
        })
    }
}

#[inline]
fn holds_one_event(payload: &[u8]) -> bool {
    let [OK, event @ ..] = payload else {
        return false;
    };
    Header::parse(event).is_some_and(|header| header.size as usize == event.len())
}

impl Decoder for DumpCodec {
    type Item = Dump;
    type Error = PacketError;

    fn decode(&mut self, buffer: &mut BytesMut) -> Result<Option<Dump>, PacketError> {
        if let Some(batch) = self.plain_events(buffer) {
            return Ok(Some(Dump::Events(batch)));
        }
        let Some(bytes) = self.0.decode(buffer)? else {
            make_room(buffer);
            return Ok(None);
        };
        if holds_one_event(&bytes) {
            Ok(Some(Dump::Events(Batch::framed(bytes, 1))))
        } else if bytes.first() == Some(&EOF) {
            Ok(Some(Dump::End))
        } else if let Some(error) = ServerError::parse(&bytes) {
            Ok(Some(Dump::Error(error)))
        } else {
            Err(PacketError::Malformed("packet: it is not one whole event"))
        }
    }

    fn decode_eof(&mut self, buffer: &mut BytesMut) -> Result<Option<Dump>, PacketError> {
        end_of_stream(self.decode(buffer)?, buffer)
    }
}
