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
    let Some(error) = status
        .applier_error
        .as_ref()
        .filter(|_| !status.applier_running)
    else {
        return Ok(Vec::new());
    };
    let mut errors = match replica.dialect().reports_errors_by_worker() {
        true => errors_of_workers(replica, &status.channel).await?,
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
        record: parse(&message, code, &status.channel),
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
