//! Has a stopped replica throw its relay logs away, and fetch them again from a given place.
//!
//! The server clears the applier's error as it does so. A [`Note`] is stored first, by which the
//! next run finishes the job of one that was killed.

mod applier;
mod gaps;
mod note;
mod pass;
mod settings;

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use protocol::{MariaDbGtidSet, Position};
use tokio::time::{Instant, sleep};

use super::backlog::Backlog;
use super::refusal::refuse;
use crate::connection::{Sql, explain_denial};
use crate::dialect::{Action, Dialect};
use crate::model::{IoThread, ReplicaStatus};
use crate::report::Report;
use crate::server::{Replica, Server};
use crate::session::Session;
pub use applier::{objection, start_applier, start_statement, stop_applier};
pub use gaps::{require_current_position, require_none as require_no_gaps};
pub use note::Note;
pub use pass::Pass;
pub use settings::{Place, Settings};

/// MySQL will not change its position while its workers have gaps.
const HAS_GAPS: u16 = 1802;
const CONNECT_WITHIN: Duration = Duration::from_secs(30);

/// A fetch that has been shown to lose no transaction, and to repeat none.
pub struct Refetch {
    status: ReplicaStatus,
    dialect: Dialect,
    settings: Settings,
    /// The server cannot open its relay logs, and then takes no statement but a reset.
    resets: bool,
    /// What MariaDB is to take for applied, if that changes.
    gtid_slave_pos: Option<MariaDbGtidSet>,
    /// For the [`Note`].
    pub holds_applier: bool,
}

impl Refetch {
    /// From the applier's position.
    pub async fn prove(session: &mut Session, backlog: &Backlog, resets: bool) -> Result<Self> {
        if let Some(why) = session.pair.replica.dialect().cannot_change_position() {
            refuse!("{why}");
        }
        let status = backlog.progress.status.clone();
        if status.applier_running {
            refuse!("somebody has started the SQL thread meanwhile");
        }
        if !resets && status.receiver == IoThread::Stopped {
            refuse!(
                "that needs its IO thread, which is stopped; unless the replica has been promoted \
                 or is being restored, start the IO thread and run again"
            );
        }
        backlog.require_on_source(session).await?;
        gaps::require_none(session, backlog).await?;
        let place = match &status.executed {
            _ if status.uses_current_pos => {
                require_no_own_gtids(session).await?;
                Place::CurrentPos
            }
            _ if status.uses_gtid => Place::Gtid,
            Some(at) => Place::from(at),
            None => refuse!("the replica shows no position to go on from"),
        };
        Ok(Self {
            settings: Settings::read(&mut session.pair.replica.sql, &status, place).await?,
            dialect: session.pair.replica.dialect(),
            status,
            resets,
            gtid_slave_pos: None,
            holds_applier: false,
        })
    }

    fn statement(&self, verb: &str, rest: &str) -> String {
        self.dialect.on_replica(verb, &self.status.channel, rest)
    }

    fn change(&self, resets: bool) -> Vec<String> {
        let change = (self.settings).statement(self.dialect, &self.status.channel, resets);
        let reset = resets.then(|| self.statement("RESET", ""));
        let gtids = self.gtid_slave_pos.as_ref();
        let gtids = gtids.map(|it| format!("SET GLOBAL gtid_slave_pos = '{it}'"));
        [reset, gtids, Some(change)].into_iter().flatten().collect()
    }

    pub fn statements(&self) -> Vec<String> {
        let mut statements = vec![self.statement("STOP", "IO_THREAD")];
        statements.extend(self.change(self.resets));
        statements.push(self.statement("START", "IO_THREAD"));
        statements
    }

    /// Leaves the IO thread running, and the applier stopped.
    pub async fn run(&self, session: &mut Session, report: &mut Report) -> Result<()> {
        let mut note = Note::new(&self.status);
        (note.starts_receiver, note.holds_applier) = (true, self.holds_applier);
        if let Place::File { name, offset } = &self.settings.place {
            (note.positions).push(Position::new(name.as_str(), *offset).to_string());
        }
        require_unmoved(session, &self.status).await?;
        Note::file(session).store(&note)?;
        let stop = [self.statement("STOP", "IO_THREAD")];
        let changed = match execute(&mut session.pair.replica.sql, &stop, report).await {
            Ok(()) => self.change_position(session, &mut note, report).await,
            failed => failed,
        };
        if changed.is_err() && note.restore.is_none() {
            self.put_back(session, note).await?;
            return changed;
        }
        changed?;
        note.restore = None;
        Note::file(session).store(&note)?;
        start_receiver(session, note, report).await
    }

    async fn change_position(
        &self,
        session: &mut Session,
        note: &mut Note,
        report: &mut Report,
    ) -> Result<()> {
        // Stopping the IO thread can take a while.
        require_unmoved(session, &self.status).await?;
        if !self.resets {
            match execute(&mut session.pair.replica.sql, &self.change(false), report).await {
                // `gaps` has shown that GTIDs tell which transactions are in them.
                Err(error) if code_of(&error) == Some(HAS_GAPS) && self.has_gtids() => {}
                outcome => return outcome,
            }
        }
        require_no_temporary_tables(session).await?;
        note.restore = Some(self.settings.clone());
        Note::file(session).store(note)?;
        let outcome = execute(&mut session.pair.replica.sql, &self.change(true), report).await;
        if outcome.is_err() && session.pair.replica.status().await?.executed.is_some() {
            note.restore = None;
        }
        outcome
    }

    fn has_gtids(&self) -> bool {
        self.status.uses_gtid || gaps::has_executed_gtids(&self.status)
    }

    /// After a statement that the server has turned down.
    async fn put_back(&self, session: &mut Session, mut note: Note) -> Result<()> {
        let now = session.pair.replica.status().await?;
        if self.status.receiver != IoThread::Stopped && now.receiver == IoThread::Stopped {
            let start = self.statement("START", "IO_THREAD");
            session.pair.replica.sql.run(&start).await?;
        }
        note.starts_receiver = false;
        // If the error is gone, the first of several statements has taken effect.
        match now.applier_error.is_none() && self.status.applier_error.is_some() {
            true => Note::file(session).store(&note),
            false => Note::file(session).remove(),
        }
    }
}

impl Note {
    pub fn new(status: &ReplicaStatus) -> Self {
        Self {
            written: Timestamp::now(),
            source: status.source.address().to_string(),
            positions: status.executed.iter().map(ToString::to_string).collect(),
            code: status.applier_error.as_ref().map(|error| error.code),
            starts_receiver: false,
            holds_applier: false,
            restore: None,
        }
    }

    /// Does what the run that left it did not get to, short of starting the applier.
    pub async fn finish(mut self, session: &mut Session, report: &mut Report) -> Result<()> {
        let (dialect, written) = (session.pair.replica.dialect(), self.written);
        let status = session.pair.replica.status().await?;
        let restore = self.restore.take().filter(|_| status.executed.is_none());
        let restore = restore.map(|it| it.statement(dialect, &status.channel, true));
        if self.is_expired() {
            let first = restore.map_or(String::new(), |it| format!("run `{it};`, "));
            refuse!(
                "a run began to change its position at {written:.0}, which is too long ago to \
                 finish that change automatically; if nobody has changed the replica since, \
                 {first}start the IO thread"
            );
        } else if session.engine.policy.dry_run {
            report.summary.has_planned_changes = true;
            report.notice(format!(
                "a run began to change the replica's position at {written:.0}; one without \
                 --dry-run finishes that"
            ));
            return Ok(());
        }
        if let Some(statement) = restore {
            execute(&mut session.pair.replica.sql, &[statement], report).await?;
            Note::file(session).store(&self)?;
        }
        match self.starts_receiver {
            true => start_receiver(session, self, report).await,
            false => Ok(()),
        }
    }
}

async fn start_receiver(session: &mut Session, mut note: Note, report: &mut Report) -> Result<()> {
    let dialect = session.pair.replica.dialect();
    let start = dialect.on_replica("START", session.pair.channel(), "IO_THREAD");
    execute(&mut session.pair.replica.sql, &[start], report).await?;
    note.starts_receiver = false;
    Note::file(session).store(&note)?;
    wait_for_receiver(session).await
}

/// Until an IO thread that has just been started has connected, or has failed to.
pub async fn wait_for_receiver(session: &mut Session) -> Result<()> {
    let began = Instant::now();
    loop {
        let status = session.pair.replica.status().await?;
        match (status.receiver, status.receiver_error) {
            (IoThread::Running, _) if status.received.is_some() => return Ok(()),
            (IoThread::Stopped, Some(error)) => {
                refuse!(
                    "its IO thread has failed: {}; remove that cause, and run again",
                    error.message
                )
            }
            // It goes on trying by itself, and the applier can wait for it.
            (_, Some(_)) => return Ok(()),
            _ if began.elapsed() > CONNECT_WITHIN || session.engine.stop.is_cancelled() => {
                return Ok(());
            }
            _ => sleep(Duration::from_millis(10)).await,
        }
    }
}

/// In one round trip, so that the end of this process is unlikely to come between them.
pub async fn execute(sql: &mut Sql, statements: &[String], report: &mut Report) -> Result<()> {
    let batch = statements.join("; ");
    report.notice(format!("running on the replica: {batch};"));
    report.flush();
    let Err(error) = sql.run(&batch).await else {
        return Ok(());
    };
    let action = match &batch {
        it if it.starts_with("RESET") => Action::ResetReplica,
        it if it.starts_with("SET gtid_next") => Action::SkipBinlog,
        it if it.starts_with("SET GLOBAL gtid_purged") => Action::SetGlobal,
        it if it.starts_with("ALTER") => Action::ChangeSchema,
        _ => Action::StartApplier,
    };
    Err(explain_denial(sql, action, error).await)
}

fn code_of(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<crate::connection::SqlError>()?.code()
}

/// What was proven of one position says nothing of another.
pub async fn require_unmoved(session: &mut Session, earlier: &ReplicaStatus) -> Result<()> {
    let now = session.pair.replica.status().await?;
    session.pair.replica.require_same_channel(&now)?;
    if now.applier_running || now.executed != earlier.executed || now.uses_gtid != earlier.uses_gtid
    {
        refuse!("somebody has started or moved the SQL thread meanwhile; run again");
    }
    Ok(())
}

/// By `current_pos`, the IO thread asks for what follows the replica's own writes.
async fn require_no_own_gtids(session: &mut Session) -> Result<()> {
    let query = "SELECT @@GLOBAL.gtid_current_pos, @@GLOBAL.gtid_slave_pos";
    let row = session.pair.replica.sql.row(query).await?;
    if row.bytes(0) != row.bytes(1) {
        refuse!(
            "it has MASTER_USE_GTID=current_pos and writes of its own, so a new fetch could pass \
             over transactions; if gtid_slave_pos is its true position, stop the IO thread and \
             change to MASTER_USE_GTID=slave_pos"
        );
    }
    Ok(())
}

async fn require_no_temporary_tables(session: &mut Session) -> Result<()> {
    let query = "SHOW GLOBAL STATUS LIKE '%\\_open\\_temp\\_tables'";
    let rows = session.pair.replica.sql.rows(query).await?;
    if rows.iter().any(|row| row.parse(1) != Some(0_u64)) {
        refuse!(
            "it takes a reset of the channel, which would drop the temporary tables that the SQL \
             thread has open; reset it by hand, and afterwards run `st-replication-patcher verify \
             --repair`"
        );
    }
    Ok(())
}
