//! Reads the source's dump, as far ahead of the replica as a fixed amount of memory allows.

use std::sync::Arc;

use bytes::Buf;
use protocol::MAX_EVENT_SIZE;
use tokio::io::AsyncReadExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::Instant;
use tokio_util::codec::Decoder;

use super::Piece;
use super::assembler::Assembler;
use crate::connection::{Failure, Wire};
use crate::proxy::Counters;

/// The most that has been read and not yet sent, besides the transaction being assembled.
const READ_AHEAD: usize = 16 << 20;
const READ_SIZE: usize = 128 * 1024;
const EVENT: u8 = 0;

/// Pieces that came together.
pub struct Arrival {
    pub pieces: Vec<Piece>,
    pub at: Instant,
    /// Their share of the memory, to be kept until they are sent.
    pub room: OwnedSemaphorePermit,
}

struct Inlet {
    assembler: Assembler,
    room: Arc<Semaphore>,
    arrivals: mpsc::UnboundedSender<Arrival>,
}

pub async fn run(source: Wire, arrivals: mpsc::UnboundedSender<Arrival>, counters: Counters) {
    let mut inlet = Inlet {
        assembler: Assembler::new(),
        room: Arc::new(Semaphore::new(READ_AHEAD)),
        arrivals,
    };
    if let Err(failure) = inlet.read(source, &counters).await {
        tracing::warn!(
            "lost the binlog connection to the source, so the IO thread will connect again: \
             {failure}"
        );
    }
    inlet.deliver().await;
}

impl Inlet {
    async fn read(&mut self, mut source: Wire, counters: &Counters) -> Result<(), Failure> {
        source.codec.set_limit(MAX_EVENT_SIZE + 1);
        loop {
            while let Some(mut payload) = source.codec.decode(&mut source.received)? {
                if payload.first() != Some(&EVENT) {
                    self.assembler.end(payload);
                    return Ok(());
                }
                payload.advance(1);
                self.assembler.feed(payload);
                while self.assembler.step() {
                    if self.assembler.weight() > READ_AHEAD / 16 {
                        self.deliver().await;
                    }
                }
            }
            self.deliver().await;
            if source.received.capacity() - source.received.len() < READ_SIZE / 4 {
                source.received.reserve(READ_SIZE);
            }
            match source.transport.read_buf(&mut source.received).await? {
                0 => return Err(Failure::Closed),
                count => counters.relayed_bytes.inc_by(count as u64),
            };
        }
    }

    async fn deliver(&mut self) {
        let (pieces, weight) = self.assembler.take();
        if pieces.is_empty() {
            return;
        }
        let share = weight.min(READ_AHEAD) as u32;
        if let Ok(room) = self.room.clone().acquire_many_owned(share).await {
            let at = Instant::now();
            let _ = self.arrivals.send(Arrival { pieces, at, room });
        }
    }
}
