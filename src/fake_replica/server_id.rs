//! A server id that no real replica uses. The source allows one connection per id.

use std::hash::{BuildHasher, RandomState};

use super::{StreamError, StreamOptions};
use crate::connection::PacketConnection;

/// The host name that we register with. It tells DBAs, and our later runs, what the entry is.
pub const REPORTED_HOST: &str = "st-replication-patcher";
/// Ids chosen by hand are small. Some tools take ids for signed.
const RANDOM_IDS: std::ops::Range<u32> = 1 << 24..1 << 31;
const IDS_PER_STREAM: u32 = 8;

/// The ids of one stream, used in turn.
///
/// A dump that we abandon lingers until its next heartbeat fails, and a new dump under its id
/// waits for the source to end it, 100 ms on MariaDB. Several ids avoid the wait, and still bound
/// how many can linger.
#[derive(Clone, Copy)]
pub struct ServerIds {
    first: u32,
    count: u32,
    turn: u32,
}

impl ServerIds {
    pub fn take(&mut self) -> u32 {
        self.turn = (self.turn + 1) % self.count;
        self.first + self.turn
    }
}

pub async fn choose(
    source: &mut PacketConnection,
    source_id: u32,
    options: &StreamOptions,
) -> Result<ServerIds, StreamError> {
    let listed = match source.query(source.dialect().show_replicas()).await {
        Ok(rows) => rows,
        Err(error) if error.is_denied() => Vec::new(),
        Err(error) => return Err(error.into()),
    };
    let entry = |id| listed.iter().find(|row| row.parse(0) == Some(id));
    let holder = |id| {
        if id == source_id {
            Some("the source's own")
        } else if Some(id) == options.replica_server_id {
            Some("the replica's")
        } else {
            // An entry of ours can outlive its run.
            entry(id)
                .filter(|row| row.text(1).as_deref() != Some(REPORTED_HOST))
                .map(|_| "that of one of the source's replicas")
        }
    };
    if let Some(id) = options.server_id {
        return match holder(id) {
            Some(holder) => Err(StreamError::ServerIdTaken { id, holder }),
            None => Ok(ServerIds {
                first: id,
                count: 1,
                turn: 0,
            }),
        };
    }
    loop {
        let first = RandomState::new().hash_one(()) as u32;
        let is_free = |id| RANDOM_IDS.contains(&id) && holder(id).is_none() && entry(id).is_none();
        if (0..IDS_PER_STREAM).all(|turn| is_free(first.wrapping_add(turn))) {
            return Ok(ServerIds {
                first,
                count: IDS_PER_STREAM,
                turn: 0,
            });
        }
    }
}
