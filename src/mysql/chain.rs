//! Whether a source that is itself a replica passes on what it replicates.

use super::Pair;
use crate::connection::SqlError;
use crate::model::{IoThread, ReplicaStatus};
use crate::server::Server;

pub const DROPS_UPDATES: &str = "the source is itself a replica, and does not log what it \
    replicates, so those writes never reach this replica; start the source with log_slave_updates";

pub const MAY_DROP_UPDATES: &str = "the source has log_slave_updates off, and runs the SQL thread \
    of a channel that is not connected; if that leads to a third server, its writes never reach \
    this replica. Start its IO thread, or stop its SQL thread";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Chain {
    /// The source logs what it replicates, or replicates nothing that this replica would miss.
    Whole,
    Drops,
    /// It would drop them, and nothing shows which server it follows.
    Unconnected,
    /// It would drop them, and its account cannot see whether it is a replica.
    Denied,
}

impl Chain {
    pub async fn of(pair: &mut Pair) -> Result<Self, SqlError> {
        let names = ["log_slave_updates", "log_replica_updates"];
        let variables = pair.source.variables(&names).await?;
        if names.iter().any(|it| variables.is_on(it)) {
            return Ok(Self::Whole);
        }
        let above = match pair.source.channels().await {
            Err(error) if error.is_denied() => {
                // MariaDB shows this count to any account.
                let query = "SHOW GLOBAL STATUS LIKE 'Slaves_running'";
                let rows = pair.source.sql.rows(query).await?;
                let running = rows.first().and_then(|row| row.parse::<u64>(1));
                return Ok(match running {
                    Some(0) => Self::Whole,
                    _ => Self::Denied,
                });
            }
            channels => channels?,
        };
        // The replica has its own writes, and those of each server that it follows itself.
        let own = pair.replica.channels().await?;
        let mut known = Vec::from_iter(own.iter().filter_map(|it| it.source.server_id));
        known.push(pair.replica.facts.identity.server_id);
        // A promoted replica often keeps its old channel, stopped.
        let running = above.iter().filter(|it| it.applier_running);
        let others = Vec::from_iter(
            running.filter(|it| it.source.server_id.is_none_or(|id| !known.contains(&id))),
        );
        // Until it has connected, a channel shows no server id, or that of its former source.
        let is_connected =
            |it: &&ReplicaStatus| it.receiver == IoThread::Running && it.source.server_id.is_some();
        Ok(if others.iter().any(is_connected) {
            Self::Drops
        } else if others.is_empty() {
            Self::Whole
        } else {
            Self::Unconnected
        })
    }
}
