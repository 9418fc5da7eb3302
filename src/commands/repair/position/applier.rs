//! Starts and stops the SQL thread for a repair, with a [`Note`] for the run after a killed one.

use anyhow::Result;
use tracing::info;

use super::Note;
use crate::commands::repair::refusal::refuse;
use crate::model::{IoThread, ReplicaStatus};
use crate::mysql::{SqlThread, StopResult};
use crate::report::Report;
use crate::server::{Replica, Server};
use crate::session::Session;

/// Why starting the SQL thread would go against what an operator has set, or lose transactions.
pub async fn objection(session: &mut Session) -> Result<Option<&'static str>> {
    let replica = &mut session.pair.replica;
    let status = replica.status().await?;
    let status = status.with_unused_skip_counter(&mut replica.sql).await?;
    Ok(if status.has_until_condition {
        Some(
            "the SQL thread was last started with UNTIL, and a plain start would run past that point; \
             decide whether to repeat that clause",
        )
    } else if status.skip_counter > 0 {
        Some(
            "sql_slave_skip_counter is set, so starting the SQL thread would skip a transaction; set \
             it to 0",
        )
    } else if replica.facts.service().is_some() {
        objection_to_both_threads(session, &status).await?
    } else {
        None
    })
}

/// A managed service restarts the IO thread together with the SQL thread.
async fn objection_to_both_threads(
    session: &mut Session,
    status: &ReplicaStatus,
) -> Result<Option<&'static str>> {
    let is_stopped_by_hand = status.receiver == IoThread::Stopped
        && status.receiver_error.is_none()
        && Note::load(session, status)?.is_none_or(|note| note.is_expired());
    if is_stopped_by_hand {
        return Ok(Some(
            "somebody has stopped the IO thread, and this service starts only both threads \
             together; make sure that the replica is meant to follow its source",
        ));
    } else if !status.uses_gtid || !session.pair.replica.dialect().is_mariadb() {
        return Ok(None);
    }
    let files = session.pair.source.sql.rows("SHOW BINARY LOGS").await?;
    let mut names = files.iter().filter_map(|file| file.text(0));
    let can_refetch = (status.executed.as_ref()).is_some_and(|at| names.any(|it| *it == *at.file));
    Ok((!can_refetch).then_some(
        "this service restarts both threads together, and MariaDB deletes its relay logs when it \
         does, but the source may have purged those transactions; make sure that the source has \
         the binlog that Relay_Master_Log_File names",
    ))
}

/// What an operator would run.
pub fn start_statement(session: &Session) -> String {
    let pair = &session.pair;
    pair.replica.dialect().start_applier(pair.channel())
}

pub async fn start_applier(session: &mut Session) -> Result<()> {
    session.engine.forget_stop();
    let channel = session.pair.channel().to_owned();
    if session.pair.replica.facts.service().is_some() {
        SqlThread::new(&mut session.pair.replica.sql, &channel)
            .require_procedures()
            .await?;
        let status = session.pair.replica.status().await?;
        // Both threads are stopped for a moment, and the next run must know who did that.
        let mut note = Note::new(&status);
        note.code = None;
        if Note::load(session, &status)?.is_none() {
            Note::file(session).store(&note)?;
        }
    }
    SqlThread::new(&mut session.pair.replica.sql, &channel)
        .start()
        .await?;
    info!("started the SQL thread");
    Note::file(session).remove()
}

/// Leaves a note, by which the next run knows that it may start it again.
pub async fn stop_applier(session: &mut Session, report: &mut Report) -> Result<()> {
    let (channel, file) = (session.pair.channel().to_owned(), Note::file(session));
    let replica = &mut session.pair.replica;
    let before = replica.status().await?;
    if let Some(service) = replica
        .facts
        .service()
        .filter(|_| !replica.facts.writes_binlog)
        && !replica.variables(&["read_only"]).await?.is_on("read_only")
    {
        refuse!(
            "{service} stops both threads together, and a replica that has both stopped, \
             read_only=OFF and no binlog may have been promoted, so no row would be written to \
             it; turn its binlog on, or run `st-replication-patcher --resume --repair-schema` \
             once the SQL thread has stopped on an error"
        );
    }
    let mut thread = SqlThread::new(&mut replica.sql, &channel);
    thread.require_procedures().await?;
    file.store(&Note::new(&before))?;
    report.notice(format!(
        "running on the replica: {};",
        thread.stop_statement()
    ));
    report.flush();
    while thread.stop().await? == StopResult::UnderWay {}
    file.store(&Note::new(&replica.status().await?))
}
