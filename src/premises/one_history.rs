//! Whether the replica's position is a point in the binlog that the source has now.
//!
//! After a reset the same file names, offsets and GTIDs come again, so none of them proves it.

use anyhow::Result;
use protocol::{Body, Position};

use super::{last_received, relay_log, source_behind};
use crate::model::{GtidProgress, IoThread, ReplicaStatus, series};
use crate::server::{BinlogCursor, Servers, StreamError, is_absent_or_bad};

pub enum OneHistory {
    Proven,
    /// Nothing speaks against it, and more may be seen later.
    Unproven(String),
    Disproven(String),
}

/// For a replica whose position belongs to another binlog.
pub(super) fn was_reset(finding: &str) -> String {
    format!(
        "the replica's position is not in the source's binlog: {finding}. The binlog was reset or \
         cut short, or is another server's; run `st-replication-patcher rejoin --dry-run` to see \
         how the replica can be brought back"
    )
}

/// The test that is cheap enough for every round.
pub fn beyond_the_end(status: &ReplicaStatus, end: &Position) -> Option<String> {
    // With GTIDs the positions may be those of an earlier source.
    let positions = [&status.executed, &status.received].into_iter().flatten();
    let mut positions = positions.filter(|_| !status.uses_gtid && !mutant!(PositionBeyondEnd));
    let beyond = positions.find(|at| *at > end || series(&at.file) != series(&end.file))?;
    Some(was_reset(&format!(
        "the replica is at {beyond}, and the binlog ends at {end}"
    )))
}

/// An error that is found in the binlog proves nothing: an applier that lags goes on failing in the
/// old binlog's transactions after a reset.
pub async fn one_history(
    servers: &mut Servers<'_>,
    status: &ReplicaStatus,
    end: &Position,
) -> Result<OneHistory> {
    if let Some(why) = beyond_the_end(status, end) {
        return Ok(OneHistory::Disproven(why));
    }
    let compared = match relay_log::compare(servers, status).await? {
        None => match inside_a_transaction(servers.binlog, status, end).await? {
            None => last_received::compare(servers, status).await?,
            disproven => disproven,
        },
        compared => compared,
    };
    if let Some(disproven @ OneHistory::Disproven(_)) = compared {
        return Ok(disproven);
    }
    if let Some(doubt) = source_behind::compare(servers, status).await? {
        return Ok(doubt);
    }
    // A source ends the dump of a replica whose position it has lost, once it logs beyond that.
    let is_receiving = |status: &ReplicaStatus| status.receiver == IoThread::Running;
    let is_accepted = is_receiving(status) && status.received.as_ref() <= Some(end);
    if compared.is_some()
        || is_new_to_source(servers, status)
        // `status` may be from before a reset that `end` comes after.
        || (is_accepted && is_receiving(&servers.replica.status().await?))
    {
        return Ok(OneHistory::Proven);
    }
    let grant = match servers.replica.dialect().is_mysql() {
        true => ", or grant REPLICATION SLAVE on the replica so that its relay log can be read",
        false => "",
    };
    Ok(OneHistory::Unproven(format!(
        "the replica's IO thread is not running, and nothing else shows that the source's binlog \
         has not been reset since it was last read; start the IO thread{grant}"
    )))
}

async fn inside_a_transaction(
    cursor: &BinlogCursor,
    status: &ReplicaStatus,
    end: &Position,
) -> Result<Option<OneHistory>> {
    let executed = status.executed.as_ref();
    let Some(executed) = executed.filter(|at| !status.uses_gtid && *at < end) else {
        return Ok(None);
    };
    let is_logged = |event: &protocol::Event| {
        let is_made_up = event.start() == event.end() || matches!(event.body(), Body::Heartbeat(_));
        (!is_made_up).then_some(())
    };
    match cursor.find(executed, is_logged).await {
        Err(StreamError::NotABoundary(_) | StreamError::Rejected { .. }) => {
            let finding = format!("no transaction begins at {executed}");
            Ok(Some(OneHistory::Disproven(was_reset(&finding))))
        }
        // The round says what it lacks.
        Err(error) if is_absent_or_bad(&error) => Ok(None),
        found => Ok(found.map(|_| None)?),
    }
}

/// After a failover: the replica has been pointed at a source of which it has nothing yet.
fn is_new_to_source(servers: &Servers<'_>, status: &ReplicaStatus) -> bool {
    let source = &servers.source.facts().identity;
    status.uses_gtid
        && status.received.is_none()
        && match &status.gtids {
            GtidProgress::MariaDb { applied, .. } => {
                (applied.iter()).all(|gtid| gtid.server_id != source.server_id)
            }
            GtidProgress::MySql { executed, .. } => {
                (executed.ranges()).all(|(uuid, ..)| Some(uuid) != source.uuid)
            }
        }
}
