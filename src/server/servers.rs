//! What takes both servers to answer.

use anyhow::Result;
use protocol::Position;

use super::{BinlogCursor, Replica, Source, SqlError};
use crate::model::{Clocks, ReplicaStatus, Topology};
use crate::table::{Disagreement, Table, TableError, TableName, TypeConversions};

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
        loop {
            let end = match self.source.binlog_end().await? {
                Some(end) => end,
                None => {
                    let received = self.replica.status().await?.received;
                    self.binlog.probe_end(received).await?
                }
            };
            let (known, resets) = (self.binlog.resets(), self.source.count_resets().await?);
            self.binlog.require_same_log(&end, resets).await?;
            // Otherwise the reset may have come after `end` was read.
            if resets == known {
                return Ok(end);
            }
        }
    }

    /// The replica's table as its applier fills it from the source's present one. `None` if the
    /// source does not show that.
    pub async fn map_columns(
        &mut self,
        table: &Table,
        on_source: &TableName,
    ) -> Result<Option<Result<Table, Box<Disagreement>>>, SqlError> {
        let theirs = match self.source.table(on_source).await {
            Ok(Some(theirs)) => theirs,
            Err(TableError::Sql(error)) if !error.is_denied() => return Err(error),
            _ => return Ok(None),
        };
        Ok(Some(table.mapped_from(
            &theirs,
            type_conversions(self.replica).await?,
        )))
    }

    pub async fn clocks(&mut self) -> Result<Clocks, SqlError> {
        let replica = self.replica.clock().await?;
        Ok(Clocks::new(self.source.clock().await?, replica))
    }
}

pub async fn type_conversions(replica: &mut dyn Replica) -> Result<TypeConversions, SqlError> {
    let variables = replica.variables(&TypeConversions::VARIABLES).await?;
    Ok(TypeConversions::new(&variables, replica.dialect()))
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
            Ok(above) if above.is_empty() && source.facts().cluster.is_none() => false,
            Ok(above) => {
                let may_be_us =
                    |it: &ReplicaStatus| it.source.server_id.is_none_or(|id| id == own_id);
                has_replicas
                    || above.iter().any(may_be_us)
                    || has_written_for(source, replica).await?
            }
            Err(error) if error.is_denied() => {
                // By GTID, a former MariaDB source that is ahead has a position that is not in the binlog.
                let counts = replica.dialect().is_mysql()
                    || !replica.channel().status.uses_gtid
                    || !replica.variables(&["read_only"]).await?.is_on("read_only");
                has_replicas || (counts && has_written_for(source, replica).await?)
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

/// Whether the source has replicated what was written on the replica. More of that may be on its
/// way, round a ring or from a former source that has been put below a server that lags.
async fn has_written_for(source: &mut dyn Source, replica: &dyn Replica) -> Result<bool, SqlError> {
    let identity = &replica.facts().identity;
    let origin = match identity.uuid {
        Some(uuid) => uuid.to_string(),
        None => format!("-{}-", identity.server_id),
    };
    Ok(source.gtid_history().await?.contains(&origin))
}
