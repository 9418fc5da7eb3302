//! Opens snapshots together with the set of transactions that they contain.

use std::collections::BTreeMap;
use std::time::Instant;

use protocol::{MariaDbGtid, MariaDbGtidSet, MySqlGtidSet, Position};

use super::applied::{
    Applied, AppliedGtids, Applier, LoggedGtids, Place, Readings, Standing, Visible,
};
use super::{Filters, GtidProgress, ReplicaStatus};
use crate::connection::{Sql, SqlError, TextRow, quote};
use crate::settings::Address;

const BEGIN: &str = "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY";

/// How one replica records its progress.
pub struct ReplicaGauge {
    channel: String,
    /// The source's server id, and the one that the replica still showed when the pair was found.
    source_ids: Vec<u32>,
    /// The channel's filters when the pair was found.
    filters: Option<Filters>,
    /// Where the channel read from then.
    address: Option<Address>,
    has_other_channels: bool,
    own_id: Option<u32>,
    written: MariaDbGtidSet,
    workers: usize,
    /// All channels' workers together.
    server_workers: usize,
    checkpoint_group: usize,
    /// Reads the applier's own tables, which commit with each transaction's rows.
    exact_query: Option<String>,
    pub read_at: Instant,
    pub deductions: Deductions,
}

/// They hold for as long as the workers stay stopped at one checkpoint.
#[derive(Default)]
pub struct Deductions {
    checkpoint: Place,
    standings: Vec<(Place, Standing)>,
}

/// An open snapshot's contents, and the replica's status just after it was taken.
#[derive(Clone)]
pub struct Progress {
    pub applied: Applied,
    pub status: ReplicaStatus,
    /// Only transactions that the applier had in hand at that moment can be in doubt.
    pub is_tight: bool,
}

impl ReplicaGauge {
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
        let workers = number("_threads").or(number("_workers")).unwrap_or(0);

        let own_id = variable("server_id").and_then(|id| id.parse().ok());

        let dialect = sql.dialect();
        let exact_query = if dialect.records_applied_gtids() {
            mariadb_position_query(sql).await?
        } else {
            let in_order = workers <= 1 || variable("_commit_order").as_deref() == Some("ON");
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
        Ok(Self {
            channel: channel.to_owned(),
            source_ids: Vec::new(),
            filters: None,
            address: None,
            has_other_channels: channels > 1,
            own_id,
            written: (variable("binlog_state").unwrap_or_default().split(','))
                .flat_map(str::parse::<MariaDbGtid>)
                .filter(|gtid| Some(gtid.server_id) == own_id)
                .collect(),
            workers,
            server_workers: match dialect.has_channel_workers() {
                true => workers * channels,
                false => workers,
            },
            checkpoint_group: number("_checkpoint_group").unwrap_or(0),
            exact_query,
            read_at: Instant::now(),
            deductions: Deductions::default(),
        })
    }

    /// Adds to what `applied` shows of stopped workers. Returns whether anything was added.
    pub fn learn(&mut self, applied: &Applied, deduced: Vec<(Place, Standing)>) -> bool {
        let is_news = applied.applier == Applier::Ragged && !deduced.is_empty();
        if is_news {
            self.deductions = Deductions {
                checkpoint: applied.position.before,
                standings: [&applied.deduced[..], &deduced].concat(),
            };
        }
        is_news
    }

    /// Makes every reading fail once the replica follows another source, or has other filters.
    pub fn bind_to(&mut self, source_id: u32, status: &ReplicaStatus) {
        let shown = status.source.server_id;
        self.source_ids = shown.into_iter().chain([source_id]).collect();
        self.filters = Some(status.filters.clone());
        self.allow_address_of(status);
    }

    pub fn allow_address_of(&mut self, status: &ReplicaStatus) {
        self.address = Some(status.source.address());
    }

    /// After a failover, the old source's binlog no longer says what the replica should hold. Nor
    /// does it for a table that has been filtered out since.
    pub fn require_same_channel(&self, sql: &Sql, status: &ReplicaStatus) -> Result<(), SqlError> {
        let address = status.source.address();
        let change = match (status.source.server_id, &self.filters) {
            _ if self.address.as_ref().is_some_and(|was| *was != address) => {
                format!("it has been pointed at {address}")
            }
            (Some(id), _) if !self.source_ids.is_empty() && !self.source_ids.contains(&id) => {
                format!("it now replicates from another source, with server_id {id}")
            }
            (_, Some(filters)) if *filters != status.filters => {
                "its replication filters have been changed".to_owned()
            }
            _ => return Ok(()),
        };
        Err(SqlError::unexpected(sql.endpoint(), change))
    }

    pub fn has_workers(&self) -> bool {
        self.workers > 0
    }

    /// How many transactions can be under way, or done, beyond the position that we can read.
    pub fn reach(&self) -> usize {
        if self.exact_query.is_none() && self.workers > 0 {
            self.workers + self.checkpoint_group
        } else {
            self.workers.max(1)
        }
    }

    /// The replica's progress now. Leaves no transaction open.
    pub async fn progress(&self, sql: &mut Sql) -> Result<Progress, SqlError> {
        let progress = self.open_snapshot(sql).await?;
        sql.run("COMMIT").await?;
        Ok(progress)
    }

    /// Starts a transaction, which the caller must end.
    pub async fn open_snapshot(&self, sql: &mut Sql) -> Result<Progress, SqlError> {
        let before = ReplicaStatus::read(sql, &self.channel).await?;
        let settled = self.settled_gtids(sql, &before).await?;
        let mut statements = vec![BEGIN];
        // A GTID is owned until it is in the executed set, so this is read before that.
        statements.extend(
            sql.dialect()
                .has_gtid_owned()
                .then_some("SELECT @@GLOBAL.gtid_owned"),
        );
        statements.extend(self.exact_query.as_deref());
        let mut results = sql.batch(&statements.join("; ")).await?;
        let after = ReplicaStatus::read(sql, &self.channel).await?;
        self.require_same_channel(sql, &after)?;
        let exact = self.exact_query.as_ref().and_then(|_| results.pop());

        let place = |position: &Option<Position>| position.as_ref().map(Place::from);
        let received = place(&after.received).unwrap_or_default();
        let mut position = Readings {
            before: place(&before.executed).unwrap_or_default(),
            exact: None,
            after: place(&after.executed).unwrap_or_default(),
        };
        let stopped = !before.applier_running && !after.applier_running;
        let mut overtaking = Vec::new();
        let gtids = match (before.gtids, &after.gtids) {
            (
                GtidProgress::MariaDb {
                    applied: before, ..
                },
                GtidProgress::MariaDb { applied, .. },
            ) => {
                let overtakes = |gtid: &MariaDbGtid| {
                    !stopped && self.may_overtake(&after, gtid) && !settled.contains(gtid)
                };
                let sets = Readings {
                    before,
                    exact: exact.map(|rows| latest_per_domain(&rows, overtakes)),
                    after: applied.clone(),
                };
                overtaking.extend(sets.least().iter().filter(overtakes).map(|it| it.domain));
                AppliedGtids::MariaDb(sets)
            }
            (
                GtidProgress::MySql { executed, .. },
                GtidProgress::MySql {
                    executed: later, ..
                },
            ) => {
                let owned = results.first().and_then(|rows| rows.first()?.text(0));
                let mut begun = owned_gtids(&owned.unwrap_or_default()).ok_or_else(|| {
                    SqlError::unexpected(sql.endpoint(), "cannot read gtid_owned")
                })?;
                begun.union_with(later);
                position.exact = exact
                    .and_then(|rows| furthest(&rows))
                    .filter(|recorded| *recorded <= received)
                    // With GTID_ONLY the tables stand still; otherwise only a rotation outruns them.
                    .filter(|recorded| *recorded >= position.before || !after.uses_gtid)
                    .map(|recorded| recorded.max(position.before));
                AppliedGtids::MySql { executed, begun }
            }
            _ => {
                return Err(SqlError::unexpected(
                    sql.endpoint(),
                    "it changed its flavour",
                ));
            }
        };

        let waiting = before.remaining_delay.is_some() && after.remaining_delay.is_some();
        let applier = if !(stopped || (waiting && self.workers_are_idle(sql).await?)) {
            Applier::Working
        } else if self.workers > 0 && sql.dialect().has_channel_workers() {
            Applier::Ragged
        } else {
            Applier::AtRest
        };
        let has_gtids =
            matches!(&gtids, AppliedGtids::MySql { executed, .. } if !executed.is_empty());
        let is_tight = has_gtids || self.reach() <= self.workers.max(1);
        let deduced =
            match applier == Applier::Ragged && position.after == self.deductions.checkpoint {
                true => self.deductions.standings.clone(),
                false => Vec::new(),
            };
        let applied = Applied {
            deduced,
            position,
            received,
            gtids,
            by_gtid: after.uses_gtid,
            applier,
            has_other_channels: self.has_other_channels,
            overtaking,
            written: self.written.clone(),
            order: None,
        };
        Ok(Progress {
            applied,
            status: after,
            is_tight,
        })
    }

    /// MariaDB's SQL thread records the GTID of an ignored server at once, while its workers may
    /// still have earlier transactions open.
    fn may_overtake(&self, status: &ReplicaStatus, gtid: &MariaDbGtid) -> bool {
        self.has_workers()
            && (Some(gtid.server_id) == self.own_id || !status.filters.replicates_gtid(*gtid))
    }

    /// Those of such GTIDs that the workers have caught up with.
    async fn settled_gtids(
        &self,
        sql: &mut Sql,
        status: &ReplicaStatus,
    ) -> Result<Vec<MariaDbGtid>, SqlError> {
        let GtidProgress::MariaDb { applied, .. } = &status.gtids else {
            return Ok(Vec::new());
        };
        let mut gtids: Vec<_> =
            (applied.iter().filter(|it| self.may_overtake(status, it))).collect();
        if !gtids.is_empty() && !self.workers_are_idle(sql).await? {
            gtids.clear();
        }
        Ok(gtids)
    }

    async fn workers_are_idle(&self, sql: &mut Sql) -> Result<bool, SqlError> {
        if self.workers == 0 {
            return Ok(true);
        }
        let idle = sql
            .row(
                "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE USER = 'system user' AND \
                 STATE IN ('Waiting for work from SQL thread', 'Waiting for an event from Coordinator')",
            )
            .await?;
        Ok(idle.parse::<usize>(0) >= Some(self.server_workers))
    }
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
            "SELECT Master_log_name, Master_log_pos FROM mysql.{table} WHERE Channel_name = {}",
            quote::text(channel)
        )
    };
    [select("slave_relay_log_info"), select("slave_worker_info")].join(" UNION ALL ")
}

/// A GTID that may have overtaken others counts only where the table has no other left.
fn latest_per_domain(rows: &[TextRow], overtakes: impl Fn(&MariaDbGtid) -> bool) -> MariaDbGtidSet {
    let by_age: BTreeMap<(bool, u64), MariaDbGtid> = rows
        .iter()
        .filter_map(|row| {
            let gtid = MariaDbGtid {
                domain: row.parse(0)?,
                server_id: row.parse(2)?,
                sequence: row.parse(3)?,
            };
            Some(((!overtakes(&gtid), row.parse(1)?), gtid))
        })
        .collect();
    let mut latest = MariaDbGtidSet::default();
    by_age.into_values().for_each(|gtid| latest.insert(gtid));
    latest
}

fn furthest(rows: &[TextRow]) -> Option<Place> {
    rows.iter()
        .filter_map(position_in)
        .map(|position| Place::from(&position))
        .max()
}

/// The file and offset in a row's first two columns.
fn position_in(row: &TextRow) -> Option<Position> {
    let file = row.text(0).filter(|file| !file.is_empty())?;
    Some(Position::new(&*file, row.parse(1)?))
}

/// `gtid_owned` is a GTID set with `#thread` after each number, and nothing between that and the
/// next UUID.
fn owned_gtids(text: &str) -> Option<MySqlGtidSet> {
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

/// What the source's snapshots show.
#[derive(Default)]
pub struct SourceGauge {
    /// Without GTIDs: how far the replica had got when no commit was being held back.
    acknowledged: Place,
}

impl SourceGauge {
    /// Starts a transaction, which the caller must end.
    pub async fn open_snapshot(
        &mut self,
        sql: &mut Sql,
        replica: &Applied,
    ) -> Result<Visible, SqlError> {
        if sql.dialect().has_snapshot_position() {
            let query = format!("{BEGIN}; SHOW SESSION STATUS LIKE 'binlog\\_snapshot\\_%'");
            let rows = sql.rows(&query).await?;
            let position = || {
                Some(Position::new(
                    &*rows.first()?.text(1)?,
                    rows.get(1)?.parse(1)?,
                ))
            };
            return match position() {
                Some(position) => Ok(Visible::Exactly(Place::from(&position))),
                None => Err(SqlError::unexpected(
                    sql.endpoint(),
                    "its snapshot has no binlog position",
                )),
            };
        }

        let results = sql
            .batch(&format!(
                "SELECT @@GLOBAL.gtid_mode, @@GLOBAL.gtid_executed; \
                 SHOW GLOBAL STATUS LIKE 'Rpl\\_semi\\_sync\\_%\\_wait\\_sessions'; {BEGIN}"
            ))
            .await?;
        let mut rows = results.iter().flatten();
        let gtids = rows.next().filter(|row| row.bytes(0) == Some(b"ON"));
        if let Some(executed) = gtids.and_then(|row| row.parse(1)) {
            return Ok(Visible::Gtids(executed));
        }
        // Semi-sync lets a replica apply a transaction that the source does not show yet.
        if rows.all(|row| row.parse(1) == Some(0u64)) {
            self.acknowledged = replica.position.exact.unwrap_or(replica.position.after);
        }
        Ok(Visible::Before(self.acknowledged))
    }
}

/// Where the binlog ends now.
pub async fn binlog_end(sql: &mut Sql) -> Result<Position, SqlError> {
    let row = sql.row(sql.dialect().show_binlog_status()).await?;
    position_in(&row)
        .ok_or_else(|| SqlError::unexpected(sql.endpoint(), "it gave no binlog position"))
}

/// Read it before the binlog's end, and the binlog holds all of them up to there.
pub async fn logged_gtids(sql: &mut Sql) -> Result<LoggedGtids, SqlError> {
    let gtids = if sql.dialect().has_gtid_executed() {
        // A transaction is in the binlog, and may be on a replica, before it counts as executed.
        let query = "SELECT @@GLOBAL.gtid_owned; SELECT @@GLOBAL.gtid_executed";
        let results = sql.batch(query).await?;
        let text = |index: usize| results.get(index)?.first()?.text(0);
        let union = || {
            let mut set = owned_gtids(&text(0)?)?;
            set.union_with(&text(1)?.parse().ok()?);
            Some(LoggedGtids::MySql(set))
        };
        union()
    } else {
        let row = sql.row("SELECT @@GLOBAL.gtid_binlog_pos").await?;
        row.parse(0).map(LoggedGtids::MariaDb)
    };
    gtids.ok_or_else(|| SqlError::unexpected(sql.endpoint(), "cannot read its GTIDs"))
}

/// How many `RESET` statements of any kind the server has run since it started.
pub async fn count_resets(sql: &mut Sql) -> Result<u64, SqlError> {
    let row = sql.row("SHOW GLOBAL STATUS LIKE 'Com_reset'").await?;
    row.parse(1)
        .ok_or_else(|| SqlError::unexpected(sql.endpoint(), "cannot read Com_reset"))
}

/// When the server started, in seconds since 1970.
pub async fn started_at(sql: &mut Sql) -> Result<i64, SqlError> {
    let query = "SELECT UNIX_TIMESTAMP(); SHOW GLOBAL STATUS LIKE 'Uptime'";
    let results = sql.batch(query).await?;
    let number = |index: usize| results.get(index)?.first()?.parse::<i64>(index);
    let started = number(0).zip(number(1)).map(|(now, uptime)| now - uptime);
    started.ok_or_else(|| SqlError::unexpected(sql.endpoint(), "cannot read its uptime"))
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
