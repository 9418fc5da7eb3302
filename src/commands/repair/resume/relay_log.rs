//! Gets a replica past a relay log that is damaged or missing.

use std::collections::BTreeSet;

use anyhow::Result;
use protocol::Body;

use crate::commands::repair::backlog::Backlog;
use crate::commands::repair::position::{Refetch, require_current_position};
use crate::commands::repair::refusal::refuse;
use crate::model::ReplicaStatus;
use crate::quote;
use crate::report::Report;
use crate::server::{Replica, Server, Start};
use crate::session::Session;
use crate::statement::{Effect, classify_event};
use crate::table::{TableError, TableName};

/// The applier could not read an event. The second is MySQL 8's number for it.
const UNREADABLE: [u16; 2] = [1594, 13121];
/// The server could not open the relay log when it started.
const UNOPENED: [u16; 3] = [1380, 1872, 13124];
/// What `SHOW RELAYLOG EVENTS` answers for a file that is not there.
const NO_SUCH_LOG: u16 = 1220;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RelayLogFault {
    Unreadable,
    Unopened,
}

impl RelayLogFault {
    pub fn of_code(code: u16) -> Option<Self> {
        let unopened = UNOPENED.contains(&code).then_some(Self::Unopened);
        unopened.or(UNREADABLE.contains(&code).then_some(Self::Unreadable))
    }
}

/// A server that starts without its relay log need not show an error for that.
pub async fn is_missing(session: &mut Session, status: &ReplicaStatus) -> Result<bool> {
    if !status.has_both_threads_stopped()
        || status.executed.is_none()
        || status.relay_log.is_empty()
    {
        return Ok(false);
    }
    let replica = &mut session.pair.replica;
    let rest = format!("EVENTS IN {} LIMIT 1", quote::string(&status.relay_log));
    let query = (replica.dialect()).on_channel("SHOW RELAYLOG", &status.channel, &rest);
    match replica.sql.rows(&query).await {
        Ok(rows) => Ok(rows.is_empty()),
        Err(error) if error.is_connection_lost() => Err(error.into()),
        Err(error) => Ok(error.code() == Some(NO_SUCH_LOG)),
    }
}

/// Whether the server is known to have tried to start replication when it started.
pub async fn starts_by_itself(session: &mut Session, status: &ReplicaStatus) -> Result<bool> {
    let names = ["skip_replica_start", "skip_slave_start"];
    let variables = session.pair.replica.variables(&names).await?;
    // It learns the source's id when the IO thread connects, which it has then never done.
    Ok(status.source.server_id.is_none() && names.iter().any(|it| variables.text(it) == "OFF"))
}

pub async fn refetch(
    session: &mut Session,
    fault: RelayLogFault,
    holds_applier: bool,
    report: &mut Report,
) -> Result<()> {
    let backlog = Backlog::read(session).await?;
    // Without a relay log the IO thread cannot start, so no more evidence is to be had.
    if fault == RelayLogFault::Unreadable {
        backlog.require_one_history()?;
    }
    let is_unopened = fault == RelayLogFault::Unopened;
    let mut refetch = Refetch::prove(session, &backlog, is_unopened).await?;
    refetch.holds_applier = holds_applier;
    require_current_position(session, &backlog.progress.status, is_unopened).await?;
    if !is_unopened && let Some(table) = may_be_half_written(session, &backlog).await? {
        refuse!(
            "the next transaction writes {table} by a statement that cannot be rolled back, and \
             the SQL thread may have run that before it came to the damage; to go on all the \
             same, run `{};`, start the SQL thread, and run `st-replication-patcher verify \
             --repair` once it has caught up",
            refetch.statements().join("; ")
        );
    }
    report.notice(format!(
        "the relay log is damaged or missing, and the source still has all from {} on",
        backlog.start
    ));
    if session.engine.policy.dry_run {
        report.summary.has_planned_changes = true;
        let statements = refetch.statements().join("; ");
        report.notice(format!("would run on the replica: {statements};"));
        return Ok(());
    }
    refetch.run(session, report).await
}

/// A table without transactions that a statement of the next transactions writes.
async fn may_be_half_written(
    session: &mut Session,
    backlog: &Backlog,
) -> Result<Option<TableName>> {
    let mut written = BTreeSet::new();
    for next in &backlog.next {
        let start = Start::At(next.start.beside(&backlog.start.file));
        let reading = session.binlog.scout(start, |event| {
            if let Body::Statement(statement) = event.body()
                && let Effect::Write { tables, .. } = classify_event(&statement)
            {
                written.extend(tables);
            }
            event.ends().is_none()
        });
        reading.await?;
    }
    let replica = &mut session.pair.replica;
    for name in written {
        let name = replica.filters().local_name(&name.schema, &name.name);
        match replica.table(&name).await {
            Err(TableError::Sql(error)) => return Err(error.into()),
            Ok(table) if table.as_ref().is_none_or(|it| it.is_transactional()) => {}
            _ => return Ok(Some(name)),
        }
    }
    Ok(None)
}
