//! Keeps the applier from replaying statements without the triggers that they fired on the source.
//!
//! A table with triggers is refused, so an operator may have dropped them for the repair.

use anyhow::Result;

use crate::connection::{Sql, SqlError, quote};
use crate::link::Link;
use crate::report::{Outcome, Summary};
use crate::server::Variables;
use crate::suspects::error_log::ErrorRecord;
use crate::table::TableName;

/// Names a trigger that the replica lacks on a repaired table, or on the one that it stopped on.
pub async fn missing(
    link: &mut Link,
    stop: &ErrorRecord,
    summary: &Summary,
) -> Result<Option<String>> {
    let variables = Variables::read(&mut link.pair.source, &["binlog_format"]).await?;
    let format = variables.text("binlog_format");
    if format == "ROW" {
        return Ok(None);
    }
    for (table, counts) in &summary.tables {
        if counts.of(Outcome::Repaired) == 0 && !(stop.table.is_some() && stop.names_table(table)) {
            continue;
        }
        let needed = triggers(&mut link.pair.source, table).await?;
        let present = triggers(&mut link.pair.replica, table).await?;
        if let Some(trigger) = needed.iter().find(|name| !present.contains(name)) {
            return Ok(Some(format!(
                "and the replica lacks the source's trigger {trigger} on {table}. With \
                 binlog_format={format} the applier must fire it, so create it on the replica with \
                 sql_log_bin=0"
            )));
        }
    }
    Ok(None)
}

async fn triggers(sql: &mut Sql, table: &TableName) -> Result<Vec<String>, SqlError> {
    let query = format!(
        "SELECT TRIGGER_NAME FROM information_schema.TRIGGERS \
         WHERE EVENT_OBJECT_SCHEMA = {} AND EVENT_OBJECT_TABLE = {}",
        quote::string(&table.schema),
        quote::string(&table.name)
    );
    let rows = sql.rows(&query).await?;
    let names = rows.iter().filter_map(|row| row.text(0));
    Ok(names.map(String::from).collect())
}
