//! Opens a replica's snapshots together with the set of transactions that they contain.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use protocol::{MariaDbGtid, MySqlGtidSet, Position};
use regex::Regex;

use super::workers;
use crate::connection::{Sql, SqlError, TextRow};
use crate::model::{
    ApplierSettings, BinlogOffset, Observation, Progress, Recorded, ReplicaStatus, WorkersSince,
};
use crate::quote;

pub const BEGIN: &str = "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY";

/// Follows [`limit_idling`].
pub const END: &str = "COMMIT; SET SESSION wait_timeout = 31536000";
/// Far more than passes between two reads in a snapshot.
pub const IDLE_LIMIT: Duration = Duration::from_secs(10);

/// Has the server end the session if it then falls idle, as when the run is suspended or the other
/// server stalls. DDL waits for a snapshot that has read its table, and all writes wait for the DDL.
pub fn limit_idling(limit: Duration) -> String {
    format!("SET SESSION wait_timeout = {}", limit.as_secs())
}

const MOST_WORKERS: usize = 1024;

static WORKERS_ERROR: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(Coordinator stopped|Worker \d)").expect("the pattern is fixed")
});
static FAILED_EVENT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r" log ([^ ]+), end_log_pos ([0-9]+)").expect("the pattern is fixed")
});

/// How one replica records its progress.
pub struct SnapshotReader {
    channel: String,
    settings: ApplierSettings,
    /// All channels' workers together.
    server_workers: usize,
    /// Reads the applier's own tables, which commit with each transaction's rows.
    exact_query: Option<String>,
}

impl SnapshotReader {
    pub async fn new(sql: &mut Sql, channel: &str, channels: usize) -> Result<Self, SqlError> {
        let variables = sql
            .rows(
                "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('slave_parallel_threads', \
                 'slave_parallel_workers', 'replica_parallel_workers', 'slave_checkpoint_group', \
                 'replica_checkpoint_group', 'slave_preserve_commit_order', \
                 'replica_preserve_commit_order', 'relay_log_info_repository', \
                 'gtid_binlog_state', 'server_id')",
            )
            .await?;
        let variable = |suffix: &str| {
            let named = |row: &&TextRow| row.text(0).is_some_and(|name| name.ends_with(suffix));
            Some(variables.iter().find(named)?.text(1)?.into_owned())
        };
        let number = |suffix| variable(suffix).and_then(|text| text.parse().ok());
        let configured = number("_threads").or(number("_workers")).unwrap_or(0);
        let workers = configured.max(workers_of_last_run(sql, channel).await?);

        let own_id = variable("server_id").and_then(|id| id.parse().ok());

        let dialect = sql.dialect();
        let exact_query = if dialect.records_applied_gtids() {
            mariadb_position_query(sql).await?
        } else {
            let keeps_order = variable("_commit_order").as_deref() == Some("ON")
                && dialect.keeps_empty_commits_in_order()
                && workers == configured;
            let in_order = workers <= 1 || keeps_order;
            let in_table = variable("_repository").is_none_or(|place| place == "TABLE");
            (in_order && in_table).then(|| mysql_position_query(channel))
        };
        let exact_query = match exact_query {
            Some(query) => match sql.run(&query).await {
                Err(error) if error.is_denied() => None,
                outcome => outcome.map(|()| Some(query))?,
            },
            None => None,
        };
        let has_channel_workers = dialect.has_channel_workers();
        let mut reader = Self {
            channel: channel.to_owned(),
            settings: ApplierSettings {
                workers,
                has_channel_workers,
                checkpoint_group: number("_checkpoint_group").unwrap_or(0),
                has_other_channels: channels > 1,
                has_run_xa: false,
                may_record_without_commit: dialect.records_applied_gtids() && exact_query.is_none(),
                own_id,
                written: (variable("binlog_state").unwrap_or_default().split(','))
                    .flat_map(str::parse::<MariaDbGtid>)
                    .filter(|gtid| Some(gtid.server_id) == own_id)
                    .collect(),
            },
            server_workers: workers * if has_channel_workers { channels } else { 1 },
            exact_query,
        };
        reader.look_for_xa(sql).await?;
        Ok(reader)
    }

    /// Starts a transaction, which the caller must end.
    pub async fn open(&mut self, sql: &mut Sql) -> Result<Progress, SqlError> {
        let before = ReplicaStatus::read(sql, &self.channel).await?;
        let workers = match self.settings.may_be_overtaken(&before) {
            true => workers::watch(sql, self.server_workers).await?,
            false => WorkersSince::Unknown,
        };
        let mut statements = vec![BEGIN];
        // A GTID is owned until it is in the executed set, so this is read before that.
        let has_gtid_owned = sql.dialect().has_gtid_owned();
        statements.extend(has_gtid_owned.then_some("SELECT @@GLOBAL.gtid_owned"));
        statements.extend(self.exact_query.as_deref());
        let mut results = sql.batch(&statements.join("; ")).await?;
        let after = ReplicaStatus::read(sql, &self.channel).await?;
        self.look_for_xa(sql).await?;

        let recorded = self.exact_query.as_ref().and_then(|_| results.pop());
        let recorded = recorded.and_then(|rows| match sql.dialect().records_applied_gtids() {
            true => Some(Recorded::Gtids(gtids_by_age(&rows))),
            false => {
                let furthest = furthest(&rows);
                let is_beyond_gap = failed_at(&after)
                    .is_some_and(|failed| Some(failed) <= furthest)
                    && self.settings.workers > 1;
                (!has_former_sources_position(&rows) && !is_beyond_gap)
                    .then_some(Recorded::Position(furthest))
            }
        });
        let owned = results.first().and_then(|rows| rows.first()?.text(0));
        let owned = owned_gtids(&owned.unwrap_or_default())
            .ok_or_else(|| SqlError::unexpected(sql.endpoint(), "cannot read gtid_owned"))?;
        let is_delayed = before.remaining_delay.is_some()
            && after.remaining_delay.is_some()
            && workers::are_idle(sql, self.server_workers).await?;
        let seen = Observation {
            before,
            workers,
            owned,
            recorded,
            after,
            is_delayed,
        };
        Progress::new(&self.settings, seen).ok_or_else(|| {
            SqlError::unexpected(sql.endpoint(), "it has changed between MySQL and MariaDB")
        })
    }

    async fn look_for_xa(&mut self, sql: &mut Sql) -> Result<(), SqlError> {
        let settings = &mut self.settings;
        if settings.workers > 0 && !settings.has_run_xa && sql.dialect().records_applied_gtids() {
            // Of the XA statements, this one goes through the parser in the applier too.
            let counter = sql.row("SHOW GLOBAL STATUS LIKE 'Com_xa_end'").await?;
            settings.has_run_xa = counter.parse(1) != Some(0u64);
        }
        Ok(())
    }
}

/// MySQL's variables only say what the applier will start with next. An operator often turns the
/// workers off just because they have failed, and have left gaps.
async fn workers_of_last_run(sql: &mut Sql, channel: &str) -> Result<usize, SqlError> {
    if !sql.dialect().has_channel_workers() {
        return Ok(0);
    }
    let mut most = 0;
    for (count, table) in [
        (
            "WORKER_ID",
            "performance_schema.replication_applier_status_by_worker",
        ),
        ("Number_of_workers", "mysql.slave_relay_log_info"),
    ] {
        let channel = quote::text(channel);
        match sql
            .row(&format!(
                "SELECT MAX({count}) FROM {table} WHERE Channel_name = {channel}"
            ))
            .await
        {
            Err(error) if error.is_denied() => {}
            row => most = most.max(row?.parse(0).unwrap_or(0)),
        }
    }
    if most == 0 {
        let error = ReplicaStatus::read(sql, channel).await?.applier_error;
        if error.is_some_and(|error| WORKERS_ERROR.is_match(&error.message)) {
            return Ok(MOST_WORKERS);
        }
    }
    Ok(most)
}

/// Where the event ends that a worker has failed on. Commit order, which may have been turned on
/// since, would have kept the others from getting beyond it.
fn failed_at(status: &ReplicaStatus) -> Option<BinlogOffset> {
    let (_, [file, end]) = FAILED_EVENT
        .captures(&status.applier_error.as_ref()?.message)?
        .extract();
    Some(BinlogOffset::from(&Position::new(file, end.parse().ok()?)))
}

async fn mariadb_position_query(sql: &mut Sql) -> Result<Option<String>, SqlError> {
    let tables = sql
        .rows(
            "SELECT TABLE_NAME, ENGINE FROM information_schema.TABLES \
             WHERE TABLE_SCHEMA = 'mysql' AND TABLE_NAME LIKE 'gtid_slave_pos%'",
        )
        .await?;
    let selects: Option<Vec<String>> = tables
        .iter()
        .map(|table| {
            let name = quote::identifier(&table.text(0)?);
            (table.text(1)? == "InnoDB")
                .then(|| format!("SELECT domain_id, sub_id, server_id, seq_no FROM mysql.{name}"))
        })
        .collect();
    Ok(selects
        .filter(|selects| !selects.is_empty())
        .map(|selects| selects.join(" UNION ALL ")))
}

fn mysql_position_query(channel: &str) -> String {
    let select = |table| {
        format!(
            "SELECT Master_log_name, Master_log_pos, Relay_log_name FROM mysql.{table} \
             WHERE Channel_name = {}",
            quote::text(channel)
        )
    };
    [select("slave_relay_log_info"), select("slave_worker_info")].join(" UNION ALL ")
}

fn gtids_by_age(rows: &[TextRow]) -> Vec<MariaDbGtid> {
    let with_age = |row: &TextRow| {
        let gtid = MariaDbGtid {
            domain: row.parse(0)?,
            server_id: row.parse(2)?,
            sequence: row.parse(3)?,
        };
        Some((row.parse(1)?, gtid))
    };
    let by_age: BTreeMap<u64, MariaDbGtid> = rows.iter().filter_map(with_age).collect();
    by_age.into_values().collect()
}

fn furthest(rows: &[TextRow]) -> Option<BinlogOffset> {
    rows.iter()
        .filter_map(position_in)
        .map(|position| BinlogOffset::from(&position))
        .max()
}

/// A change of source that keeps the relay log leaves an idle worker's row as it was. It then
/// lies before another row in the relay log, and yet may seem to lie beyond it in the binlog.
fn has_former_sources_position(rows: &[TextRow]) -> bool {
    let places = |row: &TextRow| {
        let relay_log = Position::new(&*row.text(2)?, 0).file_number();
        Some((relay_log, BinlogOffset::from(&position_in(row)?)))
    };
    let mut places: Vec<_> = rows.iter().filter_map(places).collect();
    places.sort_unstable();
    let furthest = places.iter().map(|(_, binlog)| binlog).max();
    places.last().map(|(_, binlog)| binlog) != furthest
}

/// The file and offset in a row's first two columns.
pub fn position_in(row: &TextRow) -> Option<Position> {
    let file = row.text(0).filter(|file| !file.is_empty())?;
    Some(Position::new(&*file, row.parse(1)?))
}

/// `gtid_owned` is a GTID set with `#thread` after each number, and nothing between that and the
/// next UUID.
pub fn owned_gtids(text: &str) -> Option<MySqlGtidSet> {
    const UUID_LENGTH: usize = 36;
    let mut pieces = text.split('#');
    let mut set = pieces.next()?.to_owned();
    for piece in pieces {
        let Some(colon) = piece.find(':') else {
            continue;
        };
        match colon.checked_sub(UUID_LENGTH) {
            Some(uuid) => set.extend([",", piece.get(uuid..)?]),
            None => set.push_str(&piece[colon..]),
        }
    }
    set.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn owned_gtids_lose_their_thread_numbers() {
        let uuid = "0b09f6f2-0056-11f2-a50f-02fc00000001";
        let owned = owned_gtids(&format!("{uuid}:12#5:14#61"));
        assert_eq!(owned, format!("{uuid}:12:14").parse().ok());
        let other = "22222222-0000-0000-0000-000000000001";
        let owned = owned_gtids(&format!("{uuid}:7#15:5#11{other}:3#12{other}:tag:4#13"));
        let expected = format!("{uuid}:5:7,{other}:3,{other}:tag:4");
        assert_eq!(owned, Some(expected.parse().unwrap()));
        assert_eq!(owned_gtids(""), Some(MySqlGtidSet::default()));
    }
}
