//! Numbered packets over a transport, for either side of a connection.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::Failure;
use super::transport::Transport;

const HEADER: usize = 4;
/// A packet of this size is continued by the next one.
const FULL_PACKET: usize = 0xff_ffff;

pub struct Wire {
    pub transport: Transport,
    /// Bytes that have arrived and are not yet taken.
    pub received: BytesMut,
    sequence: u8,
    /// The longest payload that [`Wire::read`] accepts.
    pub limit: usize,
}

impl Wire {
    pub fn new(transport: Transport, limit: usize) -> Self {
        Self {
            transport,
            received: BytesMut::new(),
            sequence: 0,
            limit,
        }
    }

    /// Puts TLS, or any other layer, around the transport in the middle of an exchange.
    pub async fn wrap<F>(self, layer: impl FnOnce(Transport) -> F) -> Result<Self, Failure>
    where
        F: Future<Output = Result<Transport, Failure>>,
    {
        // Bytes from before the TLS handshake must not pass for bytes from after it.
        if !self.received.is_empty() {
            return Err(Failure::malformed("data ahead of the TLS handshake"));
        }
        Ok(Self {
            transport: layer(self.transport).await?,
            ..self
        })
    }

    /// The next payload, joined from as many packets as carry it. Cancelling loses nothing.
    pub async fn read(&mut self) -> Result<Bytes, Failure> {
        let mut packets = 0;
        loop {
            let start = packets * (HEADER + FULL_PACKET);
            self.fill(start + HEADER).await?;
            let mut header = &self.received[start..];
            let length = header.get_uint_le(3) as usize;
            if header.get_u8() != self.sequence.wrapping_add(packets as u8) {
                return Err(Failure::malformed("a packet out of order"));
            }
            if packets * FULL_PACKET + length > self.limit {
                return Err(Failure::malformed("an oversized packet"));
            }
            self.fill(start + HEADER + length).await?;
            packets += 1;
            if length < FULL_PACKET {
                return Ok(self.take(packets));
            }
        }
    }

    async fn fill(&mut self, length: usize) -> Result<(), Failure> {
        while self.received.len() < length {
            self.received.reserve(4096);
            if self.transport.read_buf(&mut self.received).await? == 0 {
                return Err(Failure::Closed);
            }
        }
        Ok(())
    }

    fn take(&mut self, packets: usize) -> Bytes {
        let mut payload = BytesMut::new();
        for _ in 0..packets {
            let length = self.received.get_uint_le(3) as usize;
            self.sequence = self.received.get_u8().wrapping_add(1);
            payload.unsplit(self.received.split_to(length));
        }
        payload.freeze()
    }

    /// Sends the next payload of the present exchange.
    pub async fn write(&mut self, mut payload: &[u8]) -> Result<(), Failure> {
        let mut packets = Vec::with_capacity(HEADER + payload.len());
        loop {
            let (part, rest) = payload.split_at(payload.len().min(FULL_PACKET));
            packets.put_uint_le(part.len() as u64, 3);
            packets.put_u8(self.sequence);
            packets.put_slice(part);
            self.sequence = self.sequence.wrapping_add(1);
            payload = rest;
            if part.len() < FULL_PACKET {
                break;
            }
        }
        self.transport.write_all(&packets).await?;
        Ok(self.transport.flush().await?)
    }

    /// Begins a new exchange: the next packet, in either direction, is number 0.
    pub fn restart_sequence(&mut self) {
        self.sequence = 0;
    }
}

/// The error in a payload, if it is an error packet.
pub fn server_error(payload: &[u8]) -> Option<Failure> {
    let [0xff, low, high, text @ ..] = payload else {
        return None;
    };
    let message = match text {
        [b'#', _, _, _, _, _, message @ ..] => message,
        message => message,
    };
    Some(Failure::Server {
        code: u16::from_le_bytes([*low, *high]),
        message: String::from_utf8_lossy(message).into_owned(),
    })
}

/// Takes a length-encoded integer off the front.
pub fn take_length(input: &mut &[u8]) -> Option<u64> {
    match input.try_get_u8().ok()? {
        0xfb | 0xff => None,
        0xfc => input.try_get_uint_le(2).ok(),
        0xfd => input.try_get_uint_le(3).ok(),
        0xfe => input.try_get_u64_le().ok(),
        small => Some(small.into()),
    }
}

/// Takes a length-encoded string off the front.
pub fn take_string<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::try_from(take_length(input)?).ok()?;
    input.split_off(..length)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn joined(limit: usize) -> (Wire, Wire) {
        let (near, far) = tokio::io::duplex(1 << 20);
        (
            Wire::new(Box::new(near), limit),
            Wire::new(Box::new(far), limit),
        )
    }

    #[tokio::test]
    async fn payloads_around_the_packet_size_arrive_whole() {
        let (mut sender, mut receiver) = joined(usize::MAX);
        for length in [0, 1, FULL_PACKET - 1, FULL_PACKET, FULL_PACKET + 1] {
            let payload = vec![7; length];
            let (sent, received) = tokio::join!(sender.write(&payload), receiver.read());
            sent.unwrap();
            assert!(received.unwrap() == payload, "{length} bytes");
        }
    }

    #[tokio::test]
    async fn an_oversized_packet_is_refused_from_its_header() {
        let (mut sender, mut receiver) = joined(100);
        sender.transport.write_all(&[101, 0, 0, 0]).await.unwrap();
        assert!(
            receiver
                .read()
                .await
                .unwrap_err()
                .to_string()
                .contains("oversized")
        );
    }
}
