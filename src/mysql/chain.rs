//! Whether a source that is itself a replica passes on what it replicates.

use super::Pair;
use crate::connection::SqlError;
use crate::server::Server;

pub const DROPS_UPDATES: &str = "the source is itself a replica, and does not log what it \
    replicates, so those writes never reach this replica; start the source with log_slave_updates";

/// `None` if the source would drop them, and its account cannot see whether it is a replica.
pub async fn drops_what_it_replicates(pair: &mut Pair) -> Result<Option<bool>, SqlError> {
    let names = ["log_slave_updates", "log_replica_updates"];
    let variables = pair.source.variables(&names).await?;
    if names.iter().any(|it| variables.is_on(it)) {
        return Ok(Some(false));
    }
    let above = match pair.source.channels().await {
        Err(error) if error.is_denied() => {
            // MariaDB shows this count to any account.
            let query = "SHOW GLOBAL STATUS LIKE 'Slaves_running'";
            let rows = pair.source.sql.rows(query).await?;
            let running = rows.first().and_then(|row| row.parse::<u64>(1));
            return Ok((running == Some(0)).then_some(false));
        }
        channels => channels?,
    };
    // The replica has its own writes, and those of each server that it follows itself.
    let own = pair.replica.channels().await?;
    let mut known = Vec::from_iter(own.iter().filter_map(|it| it.source.server_id));
    known.push(pair.replica.facts.identity.server_id);
    // A promoted replica often keeps its old channel, stopped.
    let mut running = above.iter().filter(|it| it.applier_running);
    Ok(Some(running.any(|it| {
        it.source.server_id.is_none_or(|id| !known.contains(&id))
    })))
}
