//! The error that an applier has stopped on, which needs no error log.

use super::error_log::{ErrorRecord, is_aftermath, parse};
use crate::connection::{Sql, SqlError};
use crate::model::{ReplicaStatus, ThreadError};
use crate::quote;
use crate::secrets::redact;

/// A worker that is killed, as the applier stops, reports one of these.
const INTERRUPTIONS: [u16; 3] = [1053, 1317, 1927];

pub struct StoppingError {
    pub record: ErrorRecord,
    /// The server's own words.
    pub message: String,
}

/// Empty unless the applier is stopped on an error. Several parallel workers can fail at once.
///
/// A worker that only gave up because another had failed is left out, unless no other can be seen.
pub async fn stopping_errors(
    replica: &mut Sql,
    status: &ReplicaStatus,
) -> Result<Vec<ErrorRecord>, SqlError> {
    let errors = stopping_errors_in_words(replica, status).await?;
    Ok(errors.into_iter().map(|error| error.record).collect())
}

/// The same, the earliest first.
pub async fn stopping_errors_in_words(
    replica: &mut Sql,
    status: &ReplicaStatus,
) -> Result<Vec<StoppingError>, SqlError> {
    match &status.applier_error {
        Some(error) if !status.applier_running => causes(replica, error, &status.channel).await,
        _ => Ok(Vec::new()),
    }
}

/// Also while the SQL thread still shows as running: after one worker has failed, it waits for the
/// others, which can take as long as a lock wait or an `ALTER TABLE`.
pub async fn fatal_errors(
    replica: &mut Sql,
    status: &ReplicaStatus,
) -> Result<Vec<StoppingError>, SqlError> {
    match &status.applier_error {
        Some(error) if !status.applier_running || !goes_on_after(replica, error).await? => {
            causes(replica, error, &status.channel).await
        }
        _ => Ok(Vec::new()),
    }
}

/// Of an error that the status shows beside a running SQL thread.
async fn goes_on_after(replica: &mut Sql, error: &ThreadError) -> Result<bool, SqlError> {
    if !replica.dialect().shows_retried_errors() {
        return Ok(false);
    }
    let query = "SELECT @@GLOBAL.slave_transaction_retry_errors";
    let row = replica.row(query).await?;
    let (retried, code) = (row.text(0).unwrap_or_default(), error.code);
    Ok(retried.split(',').any(|it| it.trim().parse() == Ok(code))
        // A worker is also killed so that it tries again.
        || INTERRUPTIONS.contains(&code)
        || is_aftermath(code)
        // A channel that goes by file and position starts all the same, and keeps showing this.
        || error.message.starts_with("Unable to load replication GTID"))
}

async fn causes(
    replica: &mut Sql,
    error: &ThreadError,
    channel: &str,
) -> Result<Vec<StoppingError>, SqlError> {
    let mut errors = match replica.dialect().reports_errors_by_worker() {
        true => errors_of_workers(replica, channel).await?,
        false => Vec::new(),
    };
    // MySQL's coordinator names only the transaction of the worker that failed last.
    if errors.iter().all(|own| own.code != error.code) {
        errors.push(error.clone());
    }
    let distance = |error: &ThreadError| match error.code {
        code if is_aftermath(code) => 2,
        code if INTERRUPTIONS.contains(&code) => 1,
        _ => 0,
    };
    let nearest = errors.iter().map(distance).min();
    errors.retain(|error| Some(distance(error)) == nearest);

    let read = |ThreadError { code, message }| StoppingError {
        record: parse(&message, code, channel),
        message,
    };
    let mut errors: Vec<_> = errors.into_iter().map(read).collect();
    errors.sort_by_key(|error| (error.record.file.clone(), error.record.end_log_pos));
    Ok(errors)
}

async fn errors_of_workers(replica: &mut Sql, channel: &str) -> Result<Vec<ThreadError>, SqlError> {
    let query = format!(
        "SELECT LAST_ERROR_NUMBER, LAST_ERROR_MESSAGE \
         FROM performance_schema.replication_applier_status_by_worker \
         WHERE LAST_ERROR_NUMBER <> 0 AND CHANNEL_NAME = {}",
        quote::string(channel)
    );
    let rows = match replica.rows(&query).await {
        Err(error) if error.is_denied() => Vec::new(),
        rows => rows?,
    };
    let errors = rows.iter().filter_map(|row| {
        Some(ThreadError {
            code: row.parse(0)?,
            message: redact(&row.text(1)?),
        })
    });
    Ok(errors.collect())
}
