//! MySQL's `performance_schema.error_log`: a ring buffer of the newest 5 MB of the log.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, bail};
use jiff::Timestamp;
use tracing::{info, warn};

use super::reader::{LogInput, LogSequence};
use crate::connection::{Sql, SqlError, TextRow, current_account, grant_statement_on};
use crate::model::ServerFacts;
use crate::settings::Endpoint;

pub const NAME: &str = "performance_schema.error_log";

/// In microseconds since 1970. No two records have the same.
const LOGGED: &str = "CAST(UNIX_TIMESTAMP(LOGGED) * 1000000 AS SIGNED)";
const POLL: Duration = Duration::from_millis(200);
const AFTER_FAILURE: Duration = Duration::from_secs(1);
const NO_SUCH_TABLE: u16 = 1146;

const OVERTAKEN: &str = "the server has dropped records from this table before they were read, as \
                         its ring buffer filled up or it restarted; errors among them are not \
                         repaired, so run `st-replication-patcher verify --repair`";
const CUT_OFF: &str = "this table has cut an error 1062 off before its binlog position, so its row is \
    not repaired; give the log's file with --log-error, or use --audit. --since leaves this out of \
    later runs";

/// Whether the server has the table and logs to it. The error says what it would take.
pub async fn is_filled(replica: &mut Sql, facts: &ServerFacts) -> Result<bool> {
    let mut sinks = ["log_sink_internal", "log_sink_json"].into_iter();
    if !sinks.any(|sink| facts.log_error_services.contains(sink)) {
        return Ok(false);
    }
    match replica.rows(&format!("SELECT 1 FROM {NAME} LIMIT 1")).await {
        Err(error) if error.code() == Some(NO_SUCH_TABLE) => Ok(false),
        Err(error) if error.is_denied() => bail!(
            "to have the errors read from {NAME}, run `{}` on the replica",
            grant_statement_on(NAME, &["SELECT"], &current_account(replica).await?)
        ),
        Ok(rows) if rows.is_empty() => bail!(
            "to have the errors read from {NAME}, restart the replica with performance_schema=ON"
        ),
        rows => Ok(rows.map(|_| true)?),
    }
}

/// How far back the table goes.
pub struct Reach {
    pub oldest: Timestamp,
    /// Its ring buffer has overflowed since the server started.
    pub has_dropped_records: bool,
}

impl Reach {
    pub(super) async fn read(replica: &mut Sql) -> Result<Self, SqlError> {
        let oldest = replica
            .row(&format!("SELECT MIN({LOGGED}) FROM {NAME}"))
            .await?;
        Ok(Self {
            oldest: time_of(replica.endpoint(), &oldest)?,
            has_dropped_records: status(replica, "Error_log_expired_events").await? != Some(0),
        })
    }
}

impl fmt::Display for Reach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the errors come from {NAME}, which ")?;
        match self.has_dropped_records {
            true => write!(f, "has dropped its records from before {:.0}", self.oldest),
            false => write!(f, "begins at {:.0}", self.oldest),
        }
    }
}

async fn status(replica: &mut Sql, name: &str) -> Result<Option<i64>, SqlError> {
    let rows = replica
        .rows(&format!("SHOW GLOBAL STATUS LIKE '{name}'"))
        .await?;
    Ok(rows.first().and_then(|row| row.parse(1)))
}

fn time_of(replica: &Endpoint, row: &TextRow) -> Result<Timestamp, SqlError> {
    let time = row
        .parse(0)
        .and_then(|it| Timestamp::from_microsecond(it).ok());
    time.ok_or_else(|| SqlError::unexpected(replica, format!("{NAME} gave no time")))
}

/// On a connection of its own, which outlasts those of the repairs.
pub async fn read(replica: Endpoint, follows: bool, lane: LogSequence) -> Result<()> {
    let mut reader = Reader {
        replica,
        lane,
        last: None,
        is_failing: false,
    };
    loop {
        match reader.read(follows).await {
            Err(error) if follows => {
                if !std::mem::replace(&mut reader.is_failing, true) {
                    warn!("cannot read {NAME}: {error}; still trying");
                }
                let trouble = format!("cannot read {NAME}: {error}");
                reader.lane.send(LogInput::Trouble(Some(trouble))).await;
                tokio::time::sleep(AFTER_FAILURE).await;
            }
            outcome => return Ok(outcome?),
        }
    }
}

struct Reader {
    replica: Endpoint,
    lane: LogSequence,
    /// The newest record that has been sent on.
    last: Option<Timestamp>,
    is_failing: bool,
}

impl Reader {
    async fn read(&mut self, follows: bool) -> Result<(), SqlError> {
        let mut sql = Sql::connect(&self.replica).await?;
        loop {
            // Every query reads the whole table, and this counter costs nothing.
            let latest = status(&mut sql, "Error_log_latest_write").await?;
            if latest.is_none() || latest != self.last.map(Timestamp::as_microsecond) {
                self.send_new_records(&mut sql).await?;
            }
            if std::mem::take(&mut self.is_failing) {
                info!("reading {NAME} again");
                self.lane.send(LogInput::Trouble(None)).await;
            }
            if !follows {
                return Ok(());
            }
            tokio::time::sleep(POLL).await;
        }
    }

    async fn send_new_records(&mut self, sql: &mut Sql) -> Result<(), SqlError> {
        let from = self.last.map_or(0, Timestamp::as_microsecond);
        let query =
            format!("SELECT {LOGGED}, THREAD_ID, PRIO, DATA FROM {NAME} WHERE {LOGGED} >= {from}");
        let rows = sql.rows(&query).await?;
        if let Some(last) = self.last
            && rows.first().and_then(|row| row.parse(0)) != Some(from)
        {
            // After a restart the record may be back from the file, with the file's time.
            let Reach { oldest, .. } = Reach::read(sql).await?;
            if oldest > last {
                self.lane
                    .send(LogInput::lost(NAME.into(), OVERTAKEN, Some(oldest)))
                    .await;
            }
        }
        let (mut lines, mut newest) = (Vec::new(), self.last);
        for row in &rows {
            let time = time_of(&self.replica, row)?;
            if Some(time) <= self.last {
                continue;
            }
            newest = newest.max(Some(time));
            match line_of(time, row) {
                Some(line) => lines.extend(line.bytes()),
                None => {
                    _ = self
                        .lane
                        .send(LogInput::lost(NAME.into(), CUT_OFF, Some(time)))
                        .await
                }
            }
        }
        self.last = newest;
        self.lane.send(LogInput::Bytes(lines)).await;
        Ok(())
    }
}

/// A row as the log's file has it. `None` if too little is left of a replication error.
fn line_of(time: Timestamp, row: &TextRow) -> Option<String> {
    let message = row.text(3).unwrap_or_default().replace('\n', " ");
    // The JSON sink puts its whole line into the table.
    if message.starts_with('{') {
        return Some(message + "\n");
    }
    let (thread, level) = (
        row.parse(1).unwrap_or(0_u64),
        row.text(2).unwrap_or_default(),
    );
    let ending = lost_ending(&message)?;
    Some(format!("{time:.6} {thread} [{level}] {message}{ending}\n"))
}

/// The server shortens a duplicate value, even within a character, and the table then drops the
/// rest of the message. A parallel worker has given the event's position before that.
fn lost_ending(message: &str) -> Option<String> {
    let (before, value) = message
        .split_once("; Duplicate entry '")
        .unwrap_or_default();
    if !before.contains("_rows event on table ") || value.contains("; the event's ") {
        return Some(String::new());
    }
    let (worker, _) = before.split_once("; Could not execute ")?;
    let (_, place) = worker.rsplit_once("' at ")?;
    Some(format!(
        "', Error_code: 1062; the event's {place}, Error_code: MY-001062"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_workers_error_can_do_without_its_ending() {
        let body = "Could not execute Write_rows event on table d.u; Duplicate entry 'a";
        let worker =
            "Worker 1 failed executing transaction 'ANONYMOUS' at source log b.1, end_log_pos 9";
        let ending = lost_ending(&format!("Replica SQL for channel '': {worker}; {body}"));
        assert!(
            ending
                .unwrap()
                .contains("the event's source log b.1, end_log_pos 9,")
        );
        assert_eq!(
            lost_ending(&format!("Replica SQL for channel '': {body}")),
            None
        );
    }
}
