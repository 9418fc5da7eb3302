//! A server id that no real replica uses. The source allows one connection per id.

use std::hash::{BuildHasher, RandomState};

use super::{StreamError, StreamOptions};
use crate::connection::PacketConnection;

/// The host name that we register with. It tells DBAs, and our later runs, what the entry is.
pub const REPORTED_HOST: &str = "st-replication-patcher";
/// Ids chosen by hand are small. Some tools take ids for signed.
const RANDOM_IDS: std::ops::Range<u32> = 1 << 24..1 << 31;

pub async fn choose(
    source: &mut PacketConnection,
    source_id: u32,
    options: &StreamOptions,
) -> Result<u32, StreamError> {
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
        return holder(id).map_or(Ok(id), |holder| {
            Err(StreamError::ServerIdTaken { id, holder })
        });
    }
    loop {
        let id = RandomState::new().hash_one(()) as u32;
        if RANDOM_IDS.contains(&id) && holder(id).is_none() && entry(id).is_none() {
            return Ok(id);
        }
    }
}
