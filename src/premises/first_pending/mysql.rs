//! A MySQL replica has a set of GTIDs, so what it lacks is known, and only has to be found.

use std::collections::HashSet;

use anyhow::Result;
use protocol::{Body, Gtid, MySqlGtid, MySqlGtidSet, Position};

use super::NEARBY_BYTES;
use super::unreadable_log;
use crate::server::{Servers, Start};

pub async fn find(
    servers: &mut Servers<'_>,
    executed: &MySqlGtidSet,
    logged: &MySqlGtidSet,
    shown: Option<Position>,
    end: &Position,
) -> Result<Position> {
    if let Some(shown) = shown {
        let lacking = first_of_each_gap(executed, logged);
        let follow = all_follow(servers, lacking, &shown, end).await;
        if follow.or_else(|error| unreadable_log(error).map(|_| false))? {
            return Ok(shown);
        }
    }
    ask_source(servers, executed, end).await
}

fn first_of_each_gap(executed: &MySqlGtidSet, logged: &MySqlGtidSet) -> HashSet<MySqlGtid> {
    let gtid = |uuid, tag, number| MySqlGtid { uuid, tag, number };
    let beginnings = (logged.ranges()).map(|(uuid, tag, it)| gtid(uuid, tag, *it.start()));
    let successors =
        (executed.ranges()).map(|(uuid, tag, it)| gtid(uuid, tag, it.end().saturating_add(1)));
    let candidates = beginnings.chain(successors);
    (candidates.filter(|gtid| logged.contains(gtid) && !executed.contains(gtid))).collect()
}

/// Whether all these transactions lie shortly after a position.
async fn all_follow(
    servers: &mut Servers<'_>,
    mut lacking: HashSet<MySqlGtid>,
    from: &Position,
    end: &Position,
) -> Result<bool> {
    if from == end {
        return Ok(lacking.is_empty());
    }
    servers.binlog.seek(from).await?;
    let mut bytes = 0;
    while servers.binlog.place() < end.into() && bytes < NEARBY_BYTES {
        let event = servers.binlog.next().await?;
        bytes += event.raw().len();
        if let Some(transaction) = event.begins() {
            if let Some(Gtid::MySql(gtid)) = transaction.gtid {
                lacking.remove(&gtid);
            }
            if lacking.is_empty() {
                break;
            }
        }
    }
    Ok(lacking.is_empty())
}

async fn ask_source(
    servers: &Servers<'_>,
    executed: &MySqlGtidSet,
    end: &Position,
) -> Result<Position> {
    let start = Start::AfterGtids(executed.clone());
    let mut first = end.clone();
    let search = servers.binlog.scout(start, |event| {
        let is_replicated = servers
            .replica
            .filters()
            .against(event.header(), None)
            .is_none();
        let pending = event.begins().filter(|_| is_replicated);
        if let Some(transaction) = pending {
            first = Position::new(event.file().clone(), transaction.start).min(end.clone());
        }
        pending.is_none() && !matches!(event.body(), Body::Heartbeat(reached) if reached >= end)
    });
    search.await?;
    Ok(first)
}
