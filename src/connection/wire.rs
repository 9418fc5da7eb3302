//! Numbered packets over a transport, for either side of a connection.

use bytes::{Buf, Bytes, BytesMut};
use protocol::{PacketCodec, ServerError};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::codec::{Decoder, Encoder};

use super::Failure;
use super::transport::Transport;

pub struct Wire {
    pub transport: Transport,
    /// Bytes that have arrived and are not yet taken.
    pub received: BytesMut,
    pub codec: PacketCodec,
}

impl Wire {
    /// `limit` is the longest payload that will be read.
    pub fn new(transport: Transport, limit: usize) -> Self {
        Self {
            transport,
            received: BytesMut::new(),
            codec: PacketCodec::new(limit),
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
        loop {
            if let Some(payload) = self.codec.decode(&mut self.received)? {
                return Ok(payload);
            }
            self.received.reserve(4096);
            if self.transport.read_buf(&mut self.received).await? == 0 {
                return Err(Failure::Closed);
            }
        }
    }

    /// Sends the next payload of the present exchange.
    pub async fn write(&mut self, payload: &[u8]) -> Result<(), Failure> {
        let mut packets = BytesMut::new();
        self.codec.encode(payload, &mut packets)?;
        self.transport.write_all(&packets).await?;
        Ok(self.transport.flush().await?)
    }
}

/// The error in a payload, if it is an error packet.
pub fn server_error(payload: &[u8]) -> Option<Failure> {
    ServerError::parse(payload).map(Failure::from)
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
