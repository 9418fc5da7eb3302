//! Sends to the replica, and keeps it from timing out while a transaction is held.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use protocol::{Encoder, FormatDescription, Position};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::time::{Instant, sleep_until};

use super::Transaction;
use crate::connection::{Failure, Wire};

const WRITE_SIZE: usize = 128 * 1024;

pub struct Outlet(mpsc::UnboundedSender<Outgoing>);

pub enum Outgoing {
    Events(Vec<Bytes>),
    /// Everything before this place has been sent, and what starts there may take a while.
    Holding {
        at: Position,
        format: Arc<FormatDescription>,
        server_id: u32,
    },
    /// Memory that is free once all before it is sent.
    Room(OwnedSemaphorePermit),
    End(Bytes),
}

impl Outgoing {
    pub fn holding(transaction: &Transaction, server_id: u32) -> Self {
        Self::Holding {
            at: transaction.start.clone(),
            format: transaction.format.clone(),
            server_id,
        }
    }

    fn heartbeat(&self) -> Option<Vec<u8>> {
        let Self::Holding {
            at,
            format,
            server_id,
        } = self
        else {
            return None;
        };
        Encoder::new(format.clone(), *server_id).heartbeat(at).ok()
    }
}

impl Outlet {
    /// The future sends until the replica is gone, or the outlet is dropped and all is sent.
    pub(super) fn new(replica: Wire, period: Option<Duration>) -> (Self, impl Future<Output = ()>) {
        let (parcels, queue) = mpsc::unbounded_channel();
        let sending = async move {
            if let Err(failure) = send_all(replica, queue, period).await {
                tracing::info!("the replica has disconnected: {failure}");
            }
        };
        (Self(parcels), sending)
    }

    /// What a replica that has gone did not get, it asks for again.
    pub fn send(&self, outgoing: Outgoing) {
        let _ = self.0.send(outgoing);
    }

    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    pub async fn closed(&self) {
        self.0.closed().await;
    }
}

async fn send_all(
    mut replica: Wire,
    mut queue: mpsc::UnboundedReceiver<Outgoing>,
    period: Option<Duration>,
) -> Result<(), Failure> {
    let mut holding = None;
    let mut last_sent = Instant::now();
    let mut packets = BytesMut::new();
    loop {
        let due = period
            .filter(|_| holding.is_some())
            .map(|period| last_sent + period);
        let events = tokio::select! {
            biased;
            outgoing = queue.recv() => match outgoing {
                Some(Outgoing::Events(events)) => {
                    holding = None;
                    events
                }
                Some(Outgoing::Room(room)) => {
                    drop(room);
                    continue;
                }
                Some(Outgoing::End(payload)) => return replica.write(&payload).await,
                Some(hold) => {
                    holding = Some(hold);
                    continue;
                }
                None => return Ok(replica.transport.shutdown().await?),
            },
            // A replica says nothing during a dump, except that it is leaving.
            _ = replica.transport.read_u8() => return Err(Failure::Closed),
            () = sleep_until(due.unwrap_or(last_sent)), if due.is_some() => {
                Vec::from_iter(holding.as_ref().and_then(Outgoing::heartbeat).map(Bytes::from))
            }
        };
        for event in events {
            replica.codec.encode_event(&event, &mut packets);
            if packets.len() >= WRITE_SIZE {
                replica.transport.write_all_buf(&mut packets).await?;
            }
        }
        replica.transport.write_all_buf(&mut packets).await?;
        replica.transport.flush().await?;
        if packets.try_reclaim(8 * WRITE_SIZE) {
            // Let go of what one huge event took.
            packets = BytesMut::new();
        }
        last_sent = Instant::now();
    }
}
