//! Whether the replica is meant to be a copy of the binlog that the source has now.

use anyhow::Result;

use super::checklist::{Checklist, Status, Topic};
use crate::fake_replica::StreamError;
use crate::mysql::{Chain, DROPS_UPDATES, MAY_DROP_UPDATES, Pair};
use crate::premises::{OneHistory, one_history, unknown_filter};
use crate::reason::Reason;
use crate::server::Replica;
use crate::settings::ConnectionArgs;

pub async fn check_history(
    pair: &mut Pair,
    args: &ConnectionArgs,
    list: &mut Checklist,
) -> Result<()> {
    let mut binlog = pair.binlog_cursor(pair.stream_options(args)).await?;
    let status = pair.replica.status().await?;
    let found = async {
        let mut servers = pair.servers(&mut binlog);
        let end = servers.binlog_end().await?;
        one_history(&mut servers, &status, &end).await
    };
    let (status, message) = match found.await {
        Ok(OneHistory::Proven) => (
            Status::Ok,
            "the replica's position is in the source's present binlog".to_owned(),
        ),
        Ok(OneHistory::Unproven(why)) => (Status::Note, format!("repairs have to wait: {why}")),
        Ok(OneHistory::Disproven(why)) => (Status::Problem, why),
        // Why the binlog cannot be read has been reported.
        Err(error) if error.is::<StreamError>() && list.count(Status::Problem) > 0 => return Ok(()),
        Err(error) if matches!(error.downcast_ref(), Some(StreamError::Denied(_))) => return Ok(()),
        Err(error) => return Err(error),
    };
    list.add(Topic::Binlog, status, message);
    Ok(())
}

pub async fn check_chain(pair: &mut Pair, list: &mut Checklist) -> Result<()> {
    let (status, message) = match Chain::of(pair).await? {
        Chain::Whole => return Ok(()),
        Chain::Drops => (Status::Problem, DROPS_UPDATES),
        Chain::Unconnected => (Status::Note, MAY_DROP_UPDATES),
        Chain::Denied => (
            Status::Note,
            "the source has log_slave_updates off, and its account cannot read the replication \
             status there; if it follows a third server, those writes never reach this replica. \
             SHOW REPLICA STATUS (SHOW ALL SLAVES STATUS) on the source tells",
        ),
    };
    list.add(Topic::Binlog, status, message);
    Ok(())
}

pub fn check_filters(pair: &Pair, list: &mut Checklist) {
    let filters = pair.replica.filters();
    if let Some(why) = unknown_filter(filters) {
        list.add(Topic::Replica, Status::Problem, why);
    }
    if filters.hides_rewrites() {
        list.add(
            Topic::Replica,
            Status::Problem,
            Reason::HiddenRewrites.to_string(),
        );
    }
    if filters.has_table_rules() {
        let message = "the replica's replicate-* rules leave out or rename tables; repairs obey the same rules";
        list.add(Topic::Replica, Status::Note, message);
    }
    for filter in filters.of_transactions() {
        let message = format!(
            "the replica leaves out transactions because of {}: a row that they may have changed \
             is repaired only if the SQL thread would otherwise stop on it",
            filter.setting()
        );
        list.add(Topic::Replica, Status::Note, message);
    }
}
