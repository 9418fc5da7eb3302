//! Screens what a client sends before opensrv-mysql sees it.
//!
//! That library uses freed memory when one read holds more than one packet, buffers a packet of
//! any size, overflows on sequence number 255, and answers OK to every command it does not know.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::io::StreamReader;

const LARGEST_PACKET: usize = 16 << 10;
const IDLE_PATIENCE: Duration = Duration::from_secs(3600);
const HEADER: usize = 4;

/// Quit, change schema, query, list fields, ping, prepare, close statement.
const KNOWN_COMMANDS: &[u8] = &[0x01, 0x02, 0x03, 0x04, 0x0e, 0x16, 0x19];
/// A query that the console answers with an error.
const UNKNOWN_QUERY: &[u8] = b"\x02\0\0\0\x03?";

/// A reader of which no read spans two packets.
pub fn screened(client: impl AsyncRead + Send + Unpin) -> impl AsyncRead + Send + Unpin {
    let packets = stream::try_unfold((client, false), |(mut client, commanding)| async move {
        let packet = tokio::time::timeout(IDLE_PATIENCE, read_packet(&mut client)).await??;
        // Commands are numbered 0, and the client's at most two login packets 1 and 3.
        let (packet, commanding) = match (packet[HEADER - 1], packet.get(HEADER)) {
            (0, Some(command)) if KNOWN_COMMANDS.contains(command) => (packet, true),
            (0, _) => (UNKNOWN_QUERY.to_vec(), true),
            (1, _) if !commanding => (without_plugin_name(packet), false),
            (3, _) if !commanding => (packet, false),
            _ => return Err(io::Error::from(io::ErrorKind::InvalidData)),
        };
        Ok(Some((Bytes::from(packet), (client, commanding))))
    });
    StreamReader::new(Box::pin(packets))
}

/// MySQL 5.7's client names the native method, sends no scramble and waits to be asked for one.
/// The library asks only a client that names another method, or none.
fn without_plugin_name(mut login: Vec<u8>) -> Vec<u8> {
    const CLIENT_PLUGIN_AUTH: u32 = 1 << 19;
    if let Some(capabilities) = login[HEADER..].first_chunk_mut() {
        *capabilities = (u32::from_le_bytes(*capabilities) & !CLIENT_PLUGIN_AUTH).to_le_bytes();
    }
    login
}

async fn read_packet(client: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut packet = vec![0; HEADER];
    client.read_exact(&mut packet).await?;
    let length = u32::from_le_bytes([packet[0], packet[1], packet[2], 0]) as usize;
    if length > LARGEST_PACKET {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    packet.resize(HEADER + length, 0);
    client.read_exact(&mut packet[HEADER..]).await?;
    Ok(packet)
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn reads(sent: &[u8]) -> (Vec<Vec<u8>>, io::ErrorKind) {
        let (mut reader, mut reads) = (screened(sent), Vec::new());
        loop {
            let mut buffer = [0; 4096];
            match reader.read(&mut buffer).await {
                Ok(length) => reads.push(buffer[..length].to_vec()),
                Err(error) => return (reads, error.kind()),
            }
        }
    }

    #[tokio::test]
    async fn packets_sent_together_are_read_apart() {
        let (login, query, dump) = (&b"\x01\0\0\x01L"[..], b"\x02\0\0\0\x03Q", b"\x01\0\0\0\x12");
        let (reads, _) = reads(&[login, query, dump].concat()).await;
        assert_eq!(reads, [login, query, UNKNOWN_QUERY]);
    }

    #[tokio::test]
    async fn an_oversized_or_misnumbered_packet_ends_the_session() {
        let ended = |kind| (Vec::new(), kind);
        assert_eq!(
            reads(b"\xff\xff\xff\0").await,
            ended(io::ErrorKind::FileTooLarge)
        );
        assert_eq!(
            reads(b"\x01\0\0\xff\x0e").await,
            ended(io::ErrorKind::InvalidData)
        );
    }
}
