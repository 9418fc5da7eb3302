//! What the process list shows of a replica's parallel workers. `count` is how many there are.

use std::time::Duration;

use crate::connection::{Sql, SqlError};
use crate::model::WorkersSince;

const WORKERS: &str = "FROM information_schema.PROCESSLIST WHERE USER = 'system user'";
const IS_IDLE: &str =
    "STATE IN ('Waiting for work from SQL thread', 'Waiting for an event from Coordinator')";

/// The caller may hold row locks, so the wait is short.
const LOOKS: usize = 8;
const PAUSE: Duration = Duration::from_millis(4);

pub async fn are_idle(sql: &mut Sql, count: usize) -> Result<bool, SqlError> {
    if count == 0 {
        return Ok(true);
    }
    let query = format!("SELECT COUNT(*) {WORKERS} AND {IS_IDLE}");
    Ok(sql.row(&query).await?.parse(0) >= Some(count))
}

/// For MariaDB. A worker that is in the middle of a row event has not recorded its GTID yet.
pub async fn watch(sql: &mut Sql, count: usize) -> Result<WorkersSince, SqlError> {
    let query = format!(
        "SELECT ID, QUERY_ID, {IS_IDLE}, STATE LIKE '%rows_log_event::%' {WORKERS} \
         AND COMMAND = 'Slave_worker'"
    );
    let mut unmoved: Option<Vec<[Option<u64>; 2]>> = None;
    for _ in 0..LOOKS {
        let workers = sql.rows(&query).await?;
        if workers.len() < count {
            break;
        }
        let busy = || workers.iter().filter(|it| it.parse(2) != Some(1u8));
        if busy().next().is_none() {
            return Ok(WorkersSince::Idle);
        }
        let waiting = busy().filter(|it| it.parse(3) != Some(1u8));
        let statements: Vec<_> = waiting.map(|it| [it.parse(0), it.parse(1)]).collect();
        let unmoved = unmoved.get_or_insert_with(|| statements.clone());
        unmoved.retain(|it| statements.contains(it));
        if unmoved.is_empty() {
            return Ok(WorkersSince::MovedOn);
        }
        tokio::time::sleep(PAUSE).await;
    }
    Ok(WorkersSince::Unknown)
}
