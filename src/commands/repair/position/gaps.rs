//! Proves that a replica has applied nothing beyond its position, unless it has that by GTID.

use anyhow::Result;
use protocol::{Gtid, MariaDbGtid, Position};

use crate::commands::repair::backlog::Backlog;
use crate::commands::repair::refusal::refuse;
use crate::dialect::Dialect;
use crate::model::{GtidProgress, ReplicaStatus};
use crate::quote;
use crate::server::{Server, Start};
use crate::session::Session;

pub fn has_executed_gtids(status: &ReplicaStatus) -> bool {
    matches!(&status.gtids, GtidProgress::MySql { executed, .. } if !executed.is_empty())
}

pub async fn require_none(session: &mut Session, backlog: &Backlog) -> Result<()> {
    let (status, dialect) = (&backlog.progress.status, session.pair.replica.dialect());
    let Some(executed) = status.executed.as_ref().filter(|_| !status.uses_gtid) else {
        return Ok(());
    };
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
    refuse!(
        "its transactions have no GTIDs, and its workers {finding}, so a fetch from {executed} \
         could apply one twice; to go on all the same, {}",
        by_hand(dialect, status, &from)
    )
}

/// A crash can leave MariaDB's `relay-log.info` behind the data, and its own binlog then shows that.
///
/// `gtid_slave_pos` is weaker evidence: an IO thread that connects by file and position sets it to
/// what it has received. It counts only where that thread cannot have run since the server started.
pub async fn require_current_position(
    session: &mut Session,
    status: &ReplicaStatus,
    is_unopened: bool,
) -> Result<()> {
    let (GtidProgress::MariaDb { applied, .. }, Some(executed), false) =
        (&status.gtids, &status.executed, status.uses_gtid)
    else {
        return Ok(());
    };
    let replica = &mut session.pair.replica;
    let settings = replica
        .variables(&["log_bin", "log_slave_updates", "gtid_binlog_state"])
        .await?;
    let (witness, gtids): (_, Vec<MariaDbGtid>) =
        if settings.is_on("log_bin") && settings.is_on("log_slave_updates") {
            (
                "its own binlog",
                settings
                    .text("gtid_binlog_state")
                    .split(',')
                    .flat_map(str::parse)
                    .collect(),
            )
        } else if is_unopened {
            ("gtid_slave_pos", applied.iter().collect())
        } else {
            return Ok(());
        };
    let (end, mut found) = (session.servers().binlog_end().await?, None);
    let search = session.binlog.scout(Start::At(executed.clone()), |event| {
        if let (Some(_), Some(Gtid::MariaDb(gtid))) =
            (event.ends(), event.transaction().and_then(|it| it.gtid))
            && gtids.contains(&gtid)
        {
            found = Some((gtid, event.end_position()));
        }
        event.ends().is_none() || event.end_position() < end
    });
    search.await?;
    let Some((gtid, after)) = found else {
        return Ok(());
    };
    refuse!(
        "{witness} has {gtid}, which lies beyond its position {executed}, as after a crash. Look \
         whether the replica has that transaction's rows. If so, {}. If not, do the same with {executed}",
        by_hand(session.pair.replica.dialect(), status, &after)
    )
}

fn by_hand(dialect: Dialect, status: &ReplicaStatus, from: &Position) -> String {
    let on_channel = |verb: &str, rest: &str| dialect.on_channel(verb, &status.channel, rest);
    let [stop, reset] = ["STOP", "RESET"].map(|verb| dialect.on_replica(verb, &status.channel, ""));
    let (verb, prefix) = dialect.change_source();
    let (place, delay) = (
        dialect.position_options(&from.file, from.offset),
        status.delay.as_secs(),
    );
    let change = on_channel(verb, &format!("TO {place}, {prefix}_DELAY = {delay}"));
    format!(
        "run `{stop}; {reset}; {change};`, start the IO thread, and run `st-replication-patcher \
         verify --repair` once it has caught up"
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
    Ok(Some(
        rows.iter().filter_map(crate::mysql::position_in).max(),
    ))
}
