//! Keeps the applier from replaying statements without the triggers that they fired on the source.
//!
//! By default a table with triggers is refused, so an operator may have dropped them for the repair.

use anyhow::Result;
use protocol::Body;

use crate::catalog::{MaybeHidden, Triggers};
use crate::connection::SqlError;
use crate::dialect::BinlogFormat;

use crate::fake_replica::Start;
use crate::mysql::Pair;

use crate::report::Summary;
use crate::server::{Replica, Servers, Source, is_absent_or_bad};
use crate::session::Session;
use crate::statement::{Effect, classify_event};

use crate::table::TableName;

/// Names a trigger that the replica lacks on a table whose rows this run has looked at.
pub async fn missing(session: &mut Session, summary: &Summary) -> Result<Option<String>> {
    let format = session.pair.source.binlog_format().await?;
    for table in summary.tables.keys() {
        let Some(trigger) = lacking(&mut session.pair, table).await? else {
            continue;
        };
        let cause = if format != BinlogFormat::Row {
            format!("With binlog_format={format}")
        } else if has_pending_statement(&mut session.servers(), table).await? {
            "For a statement that it has yet to apply,".to_owned()
        } else {
            continue;
        };
        return Ok(Some(format!(
            "and the replica lacks {trigger} on {table}. {cause} the SQL thread \
             must fire it, so create it on the replica with sql_log_bin=0"
        )));
    }
    Ok(None)
}

/// The backlog may be older than the source's `binlog_format`, and a session can set its own.
async fn has_pending_statement(servers: &mut Servers<'_>, table: &TableName) -> Result<bool> {
    let executed = servers.replica.status().await?.executed;
    let (servers, table) = (&*servers, table.folded());
    let is_table = |name: &TableName| {
        servers
            .replica
            .filters()
            .local_name(&name.schema, &name.name)
            .folded()
            == table
    };
    let search = async |start| {
        let mut is_found = false;
        let reading = servers.binlog.scout(start, |event| {
            if let Body::Statement(statement) = event.body()
                && let Effect::Write { tables, .. } = classify_event(&statement)
            {
                is_found = tables.iter().any(is_table);
            }
            !is_found
        });
        reading.await.map(|()| is_found)
    };
    match search(executed.map_or(Start::Oldest, Start::At)).await {
        // A replica that goes by GTID may show a position of an earlier source.
        Err(error) if is_absent_or_bad(&error) => Ok(search(Start::Oldest).await?),
        found => Ok(found?),
    }
}

/// A trigger that only the source has, as far as the accounts can see.
async fn lacking(pair: &mut Pair, table: &TableName) -> Result<Option<String>, SqlError> {
    let ours = Triggers::read(&mut pair.replica.sql, Some(table)).await?;
    if ours.doubt(table) == Some(MaybeHidden::Unlisted) {
        return Ok(None);
    }
    for schema in pair.replica.filters().source_schemas(&table.schema) {
        let table = TableName::new(schema, &*table.name);
        let theirs = Triggers::read(&mut pair.source.sql, Some(&table)).await?;
        let mut names = theirs.listed.iter().map(|trigger| &trigger.name);
        if let Some(name) = names.find(|name| ours.listed.iter().all(|it| it.name != **name)) {
            return Ok(Some(format!("the source's trigger {name}")));
        } else if ours.listed.is_empty() && theirs.doubt(&table) == Some(MaybeHidden::Unlisted) {
            return Ok(Some("a trigger that the source has".to_owned()));
        }
    }
    Ok(None)
}
