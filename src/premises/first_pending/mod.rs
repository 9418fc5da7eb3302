//! Finds the replica's place in the source's binlog: the first transaction that it lacks.
//!
//! A replica that goes by GTID shows a position too. But that may be an earlier source's, trail its
//! GTIDs, or be that of the fastest domain, so it only says where to look.

mod mariadb;
mod mysql;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, bail};
use protocol::Position;

use super::Evidence;
use crate::model::{AppliedGtids, BinlogOffset, GtidOrder, LoggedGtids, Progress, series};
use crate::reason::Reason;
use crate::server::Servers;
use crate::server::is_absent_or_bad;

/// How far the binlog is read beyond the position that the replica shows, before a full search.
const NEARBY_BYTES: usize = 64 << 20;

/// The binlog does not have the replica's position, so nothing can be proven.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotInBinlog(pub String);

/// `logged` and then `end` were read after `progress`, which is given its GTIDs' places. `None`
/// is the beginning of the binlog.
pub async fn find(
    servers: &mut Servers<'_>,
    evidence: &mut Evidence,
    progress: &mut Progress,
    logged: Option<&LoggedGtids>,
    end: &Position,
) -> Result<Option<Position>> {
    let executed = progress.status.executed.clone();
    let shown = (executed.clone()).filter(|at| at <= end && series(&at.file) == series(&end.file));
    let (first, domains) = match (&progress.applied.gtids, logged) {
        (_, None) if mutant!(PositionBeyondEnd) => (shown, BTreeMap::new()),
        (_, None) if progress.applied.position_overtakes => {
            bail!(mariadb::overtaken("position"))
        }
        (_, None) => (executed, BTreeMap::new()),
        (AppliedGtids::MySql { executed, .. }, Some(LoggedGtids::MySql(logged))) => {
            let first = mysql::find(servers, executed, logged, shown, end).await?;
            (Some(first), BTreeMap::new())
        }
        (AppliedGtids::MariaDb(sets), Some(LoggedGtids::MariaDb(logged))) => {
            mariadb::require_no_overtaking(servers, &progress.applied.overtaking).await?;
            let mut logged = logged.clone();
            let last_found = &mut evidence.of_history(servers.binlog).last_found;
            let starting = mariadb::starting_gtids(servers, progress, sets.least()).await?;
            let mut domains = loop {
                let (applied, shown) = (&starting, shown.clone());
                let search =
                    mariadb::PendingSearch::new(servers, progress, applied, &logged, shown, end);
                let domains = search.run(servers, last_found).await?;
                // A domain may have begun between `logged` and `end`.
                match servers.source.logged_gtids().await? {
                    LoggedGtids::MariaDb(now) if now.iter().count() > logged.iter().count() => {
                        logged = now;
                    }
                    _ => break domains,
                }
            };
            let first = domains.values().map(|domain| domain.first_pending).min();
            *last_found = domains.clone();
            // Later readings are compared with what the applier has recorded.
            for (&domain, position) in &mut domains {
                position.last_applied = sets.least().get(domain);
            }
            let first = first.map_or(end.clone(), |first| first.beside(&end.file));
            (Some(first), domains)
        }
        _ => bail!(NotInBinlog(
            "the replica replicates by GTID, and one server is MySQL and the other MariaDB"
                .to_owned()
        )),
    };
    let start = first.as_ref().map(BinlogOffset::from).unwrap_or_default();
    progress.applied.order = Some(Arc::new(GtidOrder::new(start, domains)));
    Ok(first)
}

/// The message of an error that is the binlog's fault, and so a refusal. Others are passed on.
pub fn unreadable_log(error: anyhow::Error) -> Result<Arc<Reason>> {
    let is_refusal = error.is::<NotInBinlog>()
        || error.is::<protocol::Error>()
        || error.downcast_ref().is_some_and(is_absent_or_bad);
    match is_refusal {
        true => Ok(Reason::UnreadableBinlog(format!("{error:#}")).into()),
        false => Err(error),
    }
}
