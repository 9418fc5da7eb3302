//! What takes both servers to answer.

use anyhow::Result;
use protocol::Position;

use super::{BinlogCursor, Replica, Source, SqlError};
use crate::model::{Clocks, Topology};

/// The two ends of a channel, lent to the engine for one call.
pub struct Servers<'a> {
    pub source: &'a mut dyn Source,
    pub replica: &'a mut dyn Replica,
    /// In the source's binlog.
    pub binlog: &'a mut BinlogCursor,
}

impl Servers<'_> {
    /// Where the source's binlog ends now. It fails if that is no longer the one that was read.
    pub async fn binlog_end(&mut self) -> Result<Position> {
        let end = match self.source.binlog_end().await? {
            Some(end) => end,
            None => {
                let received = self.replica.status().await?.received;
                self.binlog.probe_end(received).await?
            }
        };
        let resets = self.source.count_resets().await?;
        self.binlog.require_same_log(&end, resets).await?;
        Ok(end)
    }

    pub async fn clocks(&mut self) -> Result<Clocks, SqlError> {
        let replica = self.replica.clock().await?;
        Ok(Clocks::new(self.source.clock().await?, replica))
    }
}

impl Topology {
    pub async fn read(
        source: &mut dyn Source,
        replica: &mut dyn Replica,
    ) -> Result<Self, SqlError> {
        let channels = replica.channels().await?;
        let has_replicas = replica.has_replicas().await?;
        let own_id = replica.facts().identity.server_id;
        let may_be_ring = match source.channels().await {
            Ok(above) => above.iter().any(|status| {
                has_replicas || status.source.server_id.is_none_or(|id| id == own_id)
            }),
            Err(error) if error.is_denied() => {
                has_replicas || takes_writes_for_source(source, replica).await?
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

/// Whether the replica is writable, and the source has replicated what was written on it. That
/// shows a ring whose way back is broken to an account that may not read the source's channels.
async fn takes_writes_for_source(
    source: &mut dyn Source,
    replica: &mut dyn Replica,
) -> Result<bool, SqlError> {
    if replica.variables(&["read_only"]).await?.is_on("read_only") {
        return Ok(false);
    }
    let identity = &replica.facts().identity;
    let origin = match identity.uuid {
        Some(uuid) => uuid.to_string(),
        None => format!("-{}-", identity.server_id),
    };
    Ok(source.gtid_history().await?.contains(&origin))
}
