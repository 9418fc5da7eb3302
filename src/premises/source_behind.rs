//! Whether the replica has transactions that its source has lost, or has yet to get.

use anyhow::Result;
use protocol::{Gtid, MySqlGtid, MySqlGtidSet};

use super::one_history::{OneHistory, was_reset};
use crate::model::{GtidProgress, LoggedGtids, ReplicaStatus};
use crate::server::Servers;

const WORKERS: [&str; 2] = ["slave_parallel_workers", "replica_parallel_workers"];
const COMMIT_ORDER: [&str; 2] = [
    "slave_preserve_commit_order",
    "replica_preserve_commit_order",
];

/// `None` if nothing speaks against one history. Transactions that the source is never going to
/// get are errant, and so drift.
pub async fn compare(
    servers: &mut Servers<'_>,
    status: &ReplicaStatus,
) -> Result<Option<OneHistory>> {
    let logged = committed_on_source(servers).await?;
    let mut extra = beyond_source(servers, status, &logged);
    keep_unguarded(servers, &mut extra, &logged).await?;
    let Some(&first) = extra.first() else {
        return Ok(None);
    };
    let names = ["gtid_mode", "gtid_slave_pos"];
    let variables = servers
        .source
        .variables(&[&names[..], &WORKERS, &COMMIT_ORDER].concat())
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
    if !servers.replica.channel().others.is_empty() {
        return Ok(None);
    }
    let is_mysql = servers.source.dialect().is_mysql();
    let (above, to_see) = match servers.source.channels().await {
        Err(error) if error.is_denied() => (
            None,
            ", and let the account there read the replication status",
        ),
        channels => (Some(channels?), ""),
    };
    let is_in_order = COMMIT_ORDER.iter().any(|name| variables.is_on(name))
        || (WORKERS.iter()).all(|name| variables.parse::<u32>(name) <= Some(1));
    let may_replicate = match above.as_deref() {
        // A member gets the other members' transactions over no channel that it shows.
        _ if servers.source.facts().cluster.is_some() => true,
        None => is_mysql || !variables.text("gtid_slave_pos").is_empty(),
        Some([]) => false,
        Some([only]) if is_in_order && only.is_caught_up() => {
            !has_been_overtaken(servers, status, &logged, &extra)
        }
        Some(_) => true,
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

/// MySQL's logged GTIDs include those in hand. Its own are in its binlog by then, but another
/// server's may be with a worker that has hardly begun.
async fn committed_on_source(servers: &mut Servers<'_>) -> Result<LoggedGtids> {
    let in_hand = match servers.source.logged_gtids().await? {
        LoggedGtids::MySql(in_hand) => in_hand,
        logged => return Ok(logged),
    };
    let executed = servers.source.gtid_history().await?;
    let mut committed: MySqlGtidSet = executed.parse()?;
    for (uuid, tag, numbers) in in_hand.ranges() {
        if Some(uuid) == servers.source.facts().identity.uuid {
            committed.insert_range(uuid, tag, numbers);
        }
    }
    Ok(LoggedGtids::MySql(committed))
}

/// The replica's own GTIDs are the matter of the guard for a ring, which reads its binlog. That leaves
/// those of a former source that it has purged.
async fn keep_unguarded(
    servers: &mut Servers<'_>,
    extra: &mut Vec<Gtid>,
    logged: &LoggedGtids,
) -> Result<()> {
    let own = servers.replica.facts().identity.uuid;
    let is_own = |gtid: &Gtid| matches!(gtid, Gtid::MySql(it) if Some(it.uuid) == own);
    let was_source =
        matches!(logged, LoggedGtids::MySql(it) if it.ranges().any(|(uuid, ..)| Some(uuid) == own));
    let mut purged = MySqlGtidSet::default();
    if was_source && extra.iter().any(is_own) {
        purged = servers.replica.purged_gtids().await?;
    }
    extra.retain(|gtid| !is_own(gtid) || matches!(gtid, Gtid::MySql(it) if purged.contains(it)));
    Ok(())
}

/// Of each range of the replica's GTIDs, the first that the source lacks.
fn beyond_source(servers: &Servers<'_>, status: &ReplicaStatus, logged: &LoggedGtids) -> Vec<Gtid> {
    let replica = &servers.replica.facts().identity;
    match (&status.gtids, logged) {
        (GtidProgress::MySql { executed, .. }, LoggedGtids::MySql(logged)) => {
            let is_sources = |uuid| Some(uuid) == servers.source.facts().identity.uuid;
            let lacking = executed.ranges().filter_map(|(uuid, tag, numbers)| {
                let same = logged.ranges().filter(|it| (it.0, it.1) == (uuid, tag));
                let mut same = same.map(|(.., numbers)| numbers);
                let number = match is_sources(uuid) {
                    // Its own transactions commit in any order, so a gap among them closes soon.
                    true => same
                        .last()
                        .map_or(1, |last| last.end() + 1)
                        .max(*numbers.start()),
                    false => (same.find(|it| it.contains(numbers.start())))
                        .map_or(*numbers.start(), |it| it.end() + 1),
                };
                (numbers.contains(&number)).then_some(MySqlGtid { uuid, tag, number })
            });
            lacking.map(Gtid::MySql).collect()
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
    }
}

/// Whether the source has passed on, from further up, something that was new to the replica. It
/// would have come by the replica's older transactions before that, if it were to get them.
fn has_been_overtaken(
    servers: &Servers<'_>,
    status: &ReplicaStatus,
    logged: &LoggedGtids,
    extra: &[Gtid],
) -> bool {
    let (GtidProgress::MySql { retrieved, .. }, LoggedGtids::MySql(logged)) =
        (&status.gtids, logged)
    else {
        return false;
    };
    // The set outlives a change of source that keeps the relay log.
    let is_from_this_source = retrieved.is_subset(logged);
    // A server that the source has heard of may be the one that it is still hearing from.
    let is_known = |gtid: &Gtid| matches!(gtid, Gtid::MySql(it) if logged.ranges().any(|(uuid, ..)| uuid == it.uuid));
    status.uses_gtid
        && is_from_this_source
        && !extra.iter().any(is_known)
        && retrieved
            .ranges()
            .any(|(uuid, ..)| Some(uuid) != servers.source.facts().identity.uuid)
}
