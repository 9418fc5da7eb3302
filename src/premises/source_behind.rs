//! Whether the replica has transactions that its source has lost, or has yet to get.

use anyhow::Result;
use protocol::{Gtid, MySqlGtid, MySqlGtidSet};

use super::one_history::{OneHistory, was_reset};
use crate::model::{GtidProgress, LoggedGtids, ReplicaStatus};
use crate::server::Servers;

/// `None` if nothing speaks against one history. Transactions that the source is never going to
/// get are errant, and so drift.
pub async fn compare(
    servers: &mut Servers<'_>,
    status: &ReplicaStatus,
) -> Result<Option<OneHistory>> {
    let extra = beyond_source(servers, status).await?;
    let Some(&first) = extra.first() else {
        return Ok(None);
    };
    let variables = servers
        .source
        .variables(&["gtid_mode", "gtid_slave_pos"])
        .await?;
    // Without GTIDs, the replica may keep any that it once had.
    if variables.text("gtid_mode") == "OFF" {
        return Ok(None);
    }
    let uuid = servers.source.facts().identity.uuid;
    let is_sources = |gtid: &&Gtid| matches!(gtid, Gtid::MySql(it) if Some(it.uuid) == uuid);
    if let Some(gtid) = extra.iter().find(is_sources) {
        let finding =
            format!("the replica has the source's transaction {gtid}, and the source has not");
        return Ok(Some(OneHistory::Disproven(was_reset(&finding))));
    }
    // What a second source wrote is the matter of another guard.
    if !servers.replica.channel().others.is_empty() || has_been_overtaken(servers, status) {
        return Ok(None);
    }
    let is_mysql = servers.source.dialect().is_mysql();
    let (may_replicate, to_see) = match servers.source.channels().await {
        Err(error) if error.is_denied() => (
            is_mysql || !variables.text("gtid_slave_pos").is_empty(),
            ", and let the account there read the replication status",
        ),
        channels => (!channels?.is_empty(), ""),
    };
    let if_errant = match is_mysql {
        true => "commit an empty transaction under that GTID on the source",
        false => "take it out of gtid_slave_pos",
    };
    Ok(may_replicate.then(|| {
        OneHistory::Unproven(format!(
            "the replica has the transaction {first}, which its source may have yet to get; let \
             the source catch up. If the source has been promoted, remove its replication{to_see}. \
             If the transaction will never come, {if_errant}"
        ))
    }))
}

/// The replica's GTIDs that lie beyond the source's last of their kind, less its own.
async fn beyond_source(servers: &mut Servers<'_>, status: &ReplicaStatus) -> Result<Vec<Gtid>> {
    let logged = servers.source.logged_gtids().await?;
    let replica = &servers.replica.facts().identity;
    Ok(match (&status.gtids, logged) {
        (GtidProgress::MySql { executed, .. }, LoggedGtids::MySql(logged)) => {
            let others = lasts(executed).filter(|gtid| Some(gtid.uuid) != replica.uuid);
            let is_beyond = |gtid: &MySqlGtid| {
                let mut same =
                    lasts(&logged).filter(|it| (it.uuid, it.tag) == (gtid.uuid, gtid.tag));
                same.all(|last| last.number < gtid.number)
            };
            others.filter(is_beyond).map(Gtid::MySql).collect()
        }
        // By position a replica may keep any old GTID. In a domain that the source has, a GTID is
        // looked for in the binlog itself.
        (GtidProgress::MariaDb { applied, .. }, LoggedGtids::MariaDb(logged))
            if status.uses_gtid =>
        {
            let others = applied.iter().filter(|gtid| {
                gtid.server_id != replica.server_id
                    && servers.replica.filters().replicates_gtid(*gtid)
            });
            let unknown = others.filter(|gtid| logged.get(gtid.domain).is_none());
            unknown.map(Gtid::MariaDb).collect()
        }
        _ => Vec::new(),
    })
}

fn lasts(set: &MySqlGtidSet) -> impl Iterator<Item = MySqlGtid> {
    set.ranges().map(|(uuid, tag, numbers)| MySqlGtid {
        uuid,
        tag,
        number: *numbers.end(),
    })
}

/// Whether the source has passed on, from further up, something that was new to the replica. It
/// would have come by the replica's older transactions before that, if it were to get them.
fn has_been_overtaken(servers: &Servers<'_>, status: &ReplicaStatus) -> bool {
    let GtidProgress::MySql { retrieved, .. } = &status.gtids else {
        return false;
    };
    status.uses_gtid
        && lasts(retrieved).any(|it| Some(it.uuid) != servers.source.facts().identity.uuid)
}
