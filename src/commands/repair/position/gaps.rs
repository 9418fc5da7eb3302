//! Proves that a replica has applied nothing beyond its position, unless it has that by GTID.

use anyhow::Result;
use protocol::Position;

use crate::commands::repair::backlog::Backlog;
use crate::commands::repair::refusal::refuse;
use crate::model::{GtidProgress, ReplicaStatus};
use crate::quote;
use crate::server::Server;
use crate::session::Session;

pub fn has_executed_gtids(status: &ReplicaStatus) -> bool {
    matches!(&status.gtids, GtidProgress::MySql { executed, .. } if !executed.is_empty())
}

pub async fn require_none(session: &mut Session, backlog: &Backlog) -> Result<()> {
    let (status, dialect) = (&backlog.progress.status, session.pair.replica.dialect());
    let Some(executed) = status.executed.as_ref().filter(|_| !status.uses_gtid) else {
        return Ok(());
    };
    let change = |options: String| {
        let (verb, _) = dialect.change_source();
        dialect.on_channel(verb, &status.channel, &format!("TO {options}"))
    };
    // A crash leaves MariaDB's relay-log.info behind the data, and its GTIDs in step with it.
    if let Some(gtid) = backlog.recorded.and_then(|it| it.gtid) {
        refuse!(
            "gtid_slave_pos shows {gtid} as applied, which lies beyond its position {executed}, as \
             after a crash; if that GTID is of this source's present binlog, stop the IO thread, \
             run `{};` and start the IO thread",
            change(dialect.gtid_option())
        );
    }
    let passes_over_applied = has_executed_gtids(status) && !backlog.has_anonymous;
    if passes_over_applied || !dialect.has_channel_workers() || !backlog.progress.has_workers {
        return Ok(());
    }
    let (finding, from) = match furthest_worker(session, &status.channel).await? {
        Some(positions) => match positions.filter(|furthest| furthest > executed) {
            Some(furthest) => (format!("have applied some up to {furthest}"), furthest),
            None => return Ok(()),
        },
        None => (
            "do not show in mysql.slave_worker_info how far they got".to_owned(),
            executed.clone(),
        ),
    };
    let keyword = dialect.replica_keyword();
    let on_channel = |verb| dialect.on_channel(&format!("{verb} {keyword}"), &status.channel, "");
    refuse!(
        "its transactions have no GTIDs, and its workers {finding}, so a fetch from {executed} \
         could apply one twice; to go on all the same, run `{}; {}; {};`, start the IO thread, \
         and run `verify --repair` once it has caught up",
        on_channel("STOP"),
        on_channel("RESET"),
        change(dialect.position_options(&from.file, from.offset))
    )
}

/// The outer `None` is for positions that cannot be seen, and the inner for workers that have none.
async fn furthest_worker(session: &mut Session, channel: &str) -> Result<Option<Option<Position>>> {
    let replica = &mut session.pair.replica;
    let name = "relay_log_info_repository";
    if replica.variables(&[name]).await?.text(name) == "FILE" {
        return Ok(None);
    }
    let query = format!(
        "SELECT Master_log_name, Master_log_pos FROM mysql.slave_worker_info WHERE Channel_name = {}",
        quote::text(channel)
    );
    let rows = match replica.sql.rows(&query).await {
        Err(error) if error.is_denied() => return Ok(None),
        rows => rows?,
    };
    Ok(Some(rows.iter().filter_map(crate::mysql::position_in).max()))
}
