//! Whether the replica has transactions that its source has lost, or has yet to get.

use std::time::Duration;

use anyhow::Result;
use protocol::MariaDbGtidSet;
use tokio::time::{Instant, sleep};

use super::one_history::{OneHistory, was_reset};
use crate::server::{
    GtidProgress, LoggedGtids, Pair, Receiver, ReplicaStatus, Variables, logged_gtids,
};

/// How long the source gets to apply what it had received from its own source.
const CATCH_UP: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(20);

/// A GTID of the replica that lies beyond the source's last of its kind.
struct Extra {
    gtid: String,
    is_sources_own: bool,
    /// The source has earlier ones of that server or domain.
    continues_sources: bool,
}

/// `None` if nothing speaks against one history. Transactions that the source is never going to
/// get are errant, and so drift.
pub async fn compare(pair: &mut Pair, status: &ReplicaStatus) -> Result<Option<OneHistory>> {
    let found = extras(pair, status).await?;
    // Without GTIDs, the replica may keep any that it once had.
    if found.is_empty()
        || Variables::read(&mut pair.source, &["gtid_mode"])
            .await?
            .text("gtid_mode")
            == "OFF"
    {
        return Ok(None);
    }
    if let Some(Extra { gtid, .. }) = found.iter().find(|extra| extra.is_sources_own) {
        let finding =
            format!("the replica has the source's transaction {gtid}, and the source has not");
        return Ok(Some(OneHistory::Disproven(was_reset(&finding))));
    }
    // What a second source wrote is the matter of another guard.
    if !pair.other_channels.is_empty() {
        return Ok(None);
    }
    let (extra, way_out) = match ReplicaStatus::read_all(&mut pair.source).await {
        Err(error) if error.is_denied() => (
            found.into_iter().find(|extra| extra.continues_sources),
            "let the source catch up, or let the account there read the replication status",
        ),
        Err(error) => return Err(error.into()),
        Ok(channels) if has_caught_up(pair, &channels).await? => return Ok(None),
        Ok(_) => (
            extras(pair, status).await?.pop(),
            "let the source catch up, or remove its replication if it has been promoted",
        ),
    };
    Ok(extra.map(|Extra { gtid, .. }| {
        OneHistory::Unproven(format!(
            "the replica has the transaction {gtid}, which its source may have yet to apply; {way_out}"
        ))
    }))
}

async fn extras(pair: &mut Pair, status: &ReplicaStatus) -> Result<Vec<Extra>> {
    let (replica, source) = (&pair.replica_facts.identity, &pair.source_facts.identity);
    Ok(
        match (&status.gtids, logged_gtids(&mut pair.source).await?) {
            (GtidProgress::MySql { executed, .. }, LoggedGtids::MySql(logged)) => {
                let others = executed.ranges().filter(|it| Some(it.0) != replica.uuid);
                let beyond = others.filter_map(|(uuid, tag, numbers)| {
                    let same = logged.ranges().filter(|it| (it.0, it.1) == (uuid, tag));
                    let last = same.map(|it| *it.2.end()).max();
                    (Some(*numbers.end()) > last).then(|| Extra {
                        gtid: protocol::MySqlGtid {
                            uuid,
                            tag,
                            number: *numbers.end(),
                        }
                        .to_string(),
                        is_sources_own: Some(uuid) == source.uuid,
                        continues_sources: last.is_some(),
                    })
                });
                beyond.collect()
            }
            // By position a replica may keep any old GTID. In a domain that the source has, a GTID is
            // looked for in the binlog itself.
            (GtidProgress::MariaDb { applied, .. }, LoggedGtids::MariaDb(logged))
                if status.uses_gtid =>
            {
                unknown_domains(applied, &logged, replica.server_id)
            }
            _ => Vec::new(),
        },
    )
}

fn unknown_domains(applied: &MariaDbGtidSet, logged: &MariaDbGtidSet, own_id: u32) -> Vec<Extra> {
    let unknown = (applied.iter()).filter(|gtid| logged.get(gtid.domain).is_none());
    let extra = unknown
        .filter(|gtid| gtid.server_id != own_id)
        .map(|gtid| Extra {
            gtid: gtid.to_string(),
            // A domain can be deleted from a binlog, and stays on the replica.
            is_sources_own: false,
            continues_sources: false,
        });
    extra.collect()
}

/// Whether the source runs all its channels, and has applied what they had received.
async fn has_caught_up(pair: &mut Pair, channels: &[ReplicaStatus]) -> Result<bool> {
    let deadline = Instant::now() + CATCH_UP;
    for earlier in channels {
        loop {
            let now = ReplicaStatus::read(&mut pair.source, &earlier.channel).await?;
            if !now.applier_running || now.receiver != Receiver::Running {
                return Ok(false);
            } else if now.executed >= earlier.received {
                break;
            } else if Instant::now() >= deadline {
                return Ok(false);
            }
            sleep(PAUSE).await;
        }
    }
    Ok(true)
}
