//! Writes rows with `BINLOG` statements, which the server applies as it would its source's events.
//!
//! Such a statement heeds the applier's settings, so it can fail without a word, or do more than
//! it was asked to. The caller reads its rows back, and this module sees to the rest.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use protocol::{Encoder, FormatDescription, RowsKind};

use crate::connection::{Sql, SqlError, TextRow};
use crate::table::{Refusal, Row, RowEvents, Table, TableError};

const EVENT_BYTES: usize = 1 << 20;
/// Only its own id would make a server pass an event over.
const SERVER_ID: u32 = 0;

/// MariaDB's `slave_exec_mode=IDEMPOTENT` has an insert replace whatever row is in its way.
const ROWS_REPLACED: &str =
    "SHOW SESSION STATUS WHERE Variable_name IN ('Handler_delete', 'Handler_update')";

/// Tells the session the events' format. MySQL takes that only between transactions.
pub async fn announce(sql: &mut Sql) -> Result<Encoder, SqlError> {
    let dialect = sql.dialect();
    let version = dialect.version;
    let suffix = if dialect.is_mariadb() { "-MariaDB" } else { "" };
    let version = format!(
        "{}.{}.{}{suffix}",
        version.major, version.minor, version.patch
    );
    let encoder = Encoder::new(Arc::new(FormatDescription::for_server(&version)), SERVER_ID);
    let format = encoder.format_description();
    let format = format.map_err(|error| SqlError::unexpected(sql.endpoint(), error.to_string()))?;
    sql.run(&binlog_statement(&format)).await?;
    if dialect.has_gtid_executed() {
        sql.run("SET SESSION gtid_next = 'AUTOMATIC'").await?;
    }
    Ok(encoder)
}

pub async fn write(
    sql: &mut Sql,
    encoder: &Encoder,
    table: &Table,
    kind: RowsKind,
    rows: &[Row],
) -> Result<(), TableError> {
    let mut encoder = encoder.clone();
    // A column that the rows leave out may take its default from this.
    encoder.timestamp = jiff::Timestamp::now().as_second() as u32;
    let events = RowEvents {
        table,
        name: &table.name,
        logged: None,
        encoder: &encoder,
        event_bytes: EVENT_BYTES.min(sql.max_packet() / 4),
    };

    let mode = match sql.dialect().is_mariadb() {
        true => "SELECT @@GLOBAL.slave_exec_mode",
        false => "DO 0",
    };
    for statement in events.encode(kind, rows)? {
        let statement = binlog_statement(&statement.concat());
        if statement.len() >= sql.max_packet() {
            let (needed, limit) = (statement.len(), sql.max_packet());
            return Err(Refusal::TooLarge {
                table: table.name.clone(),
                needed,
                limit,
            }
            .into());
        }
        // `slave_skip_errors` can hide a deadlock, which takes the savepoint with the transaction.
        let before = sql
            .batch(&format!("SAVEPOINT row_events; {ROWS_REPLACED}; {mode}"))
            .await?;
        // It goes alone, since the server forgets that further statements follow it.
        sql.scan_row(&statement).await?;
        let after = sql
            .batch(&format!(
                "{ROWS_REPLACED}; {mode}; RELEASE SAVEPOINT row_events"
            ))
            .await?;
        // A vector index counts its own upkeep there, so the counters speak only where they must.
        let is_strict = |results: &[Vec<TextRow>]| {
            let mode = results.get(1).and_then(|rows| rows.first()?.bytes(0));
            mode == Some(b"STRICT")
        };
        let is_unchanged = before == after && before.first().is_some_and(|rows| !rows.is_empty());
        if kind == RowsKind::Insert && !(is_unchanged || (is_strict(&before) && is_strict(&after)))
        {
            return Err(Refusal::RowReplaced(table.name.clone()).into());
        }
    }
    Ok(())
}

fn binlog_statement(events: &[u8]) -> String {
    format!("BINLOG '{}'", BASE64_STANDARD.encode(events))
}
