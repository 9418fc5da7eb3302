//! The error that an applier has stopped on, which needs no error log.

use super::error_log::{ErrorRecord, parse};
use super::fixers;
use crate::connection::{Sql, SqlError, quote};
use crate::server::ReplicaStatus;

/// Empty unless the applier is stopped on an error. Several parallel workers can fail at once.
pub async fn stopping_errors(
    replica: &mut Sql,
    status: &ReplicaStatus,
) -> Result<Vec<ErrorRecord>, SqlError> {
    let Some(error) = status
        .applier_error
        .as_ref()
        .filter(|_| !status.applier_running)
    else {
        return Ok(Vec::new());
    };
    let from_status = parse(&error.message, error.code, &status.channel);
    if !replica.dialect().reports_errors_by_worker() || from_status.table.is_some() {
        return Ok(vec![from_status]);
    }

    // MySQL's coordinator names the transaction, and only its workers say what went wrong.
    let query = format!(
        "SELECT LAST_ERROR_NUMBER, LAST_ERROR_MESSAGE \
         FROM performance_schema.replication_applier_status_by_worker \
         WHERE LAST_ERROR_NUMBER <> 0 AND CHANNEL_NAME = {}",
        quote::string(&status.channel)
    );
    let rows = match replica.rows(&query).await {
        Err(error) if error.is_denied() => Vec::new(),
        rows => rows?,
    };
    let from_workers: Vec<_> = rows
        .iter()
        .filter_map(|row| Some(parse(&row.text(1)?, row.parse(0)?, &status.channel)))
        // Workers that only gave up because another had failed say nothing about rows.
        .filter(|own| own.code == error.code || fixers::for_code(own.code).is_some())
        .collect();
    Ok(if from_workers.is_empty() {
        vec![from_status]
    } else {
        from_workers
    })
}
