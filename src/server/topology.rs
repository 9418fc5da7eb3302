//! What surrounds a replica and its source.

use super::{Pair, ReplicaStatus, Variables};
use crate::connection::{Sql, SqlError};

#[derive(Clone, Copy, Debug)]
pub struct Topology {
    pub has_second_source: bool,
    /// The replica's own writes may come back to it through its source.
    pub may_be_ring: bool,
    pub has_replicas: bool,
}

impl Topology {
    pub async fn read(pair: &mut Pair) -> Result<Self, SqlError> {
        let channels = ReplicaStatus::read_all(&mut pair.replica).await?;
        let has_replicas = has_replicas(&mut pair.replica).await?;
        let own_id = pair.replica_facts.identity.server_id;
        let may_be_ring = match ReplicaStatus::read_all(&mut pair.source).await {
            Ok(above) => above.iter().any(|status| {
                has_replicas || status.source.server_id.is_none_or(|id| id == own_id)
            }),
            Err(error) if error.is_denied() => {
                has_replicas || takes_writes_for_source(pair).await?
            }
            Err(error) => return Err(error),
        };
        Ok(Self {
            has_second_source: channels.len() > 1,
            may_be_ring,
            has_replicas,
        })
    }
}

/// Counts dump threads, which needs no more than the `PROCESS` privilege of the guards.
async fn has_replicas(sql: &mut Sql) -> Result<bool, SqlError> {
    let query =
        "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE COMMAND LIKE 'Binlog Dump%'";
    Ok(sql.row(query).await?.parse::<u64>(0) > Some(0))
}

/// Whether the replica is writable, and the source has replicated what was written on it. That
/// shows a ring whose way back is broken to an account that may not read the source's channels.
async fn takes_writes_for_source(pair: &mut Pair) -> Result<bool, SqlError> {
    let replica = Variables::read(&mut pair.replica, &["read_only"]).await?;
    if replica.is_on("read_only") {
        return Ok(false);
    }
    let identity = &pair.replica_facts.identity;
    let origin = match identity.uuid {
        Some(uuid) => uuid.to_string(),
        None => format!("-{}-", identity.server_id),
    };
    let query = pair.source.dialect().select_gtid_history();
    let history = pair.source.row(query).await?;
    Ok(history.text(0).is_some_and(|gtids| gtids.contains(&origin)))
}
