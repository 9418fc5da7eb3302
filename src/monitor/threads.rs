//! The state of a channel's two threads, as figures and in words. Metrics, the health check,
//! summaries, `status` and `check` all take it from here.

use std::fmt;
use std::sync::Arc;

use derive_more::Display;

use crate::connection::{Sql, SqlError};
use crate::dialect::Dialect;
use crate::model::{IoThread, ReplicaStatus, ThreadError};
use crate::suspects::advice::needs_new_position;
use crate::suspects::applier::fatal_errors;
use crate::suspects::error_log::{self, ErrorRecord};

/// A server's message can quote a whole statement.
const LONGEST_MESSAGE: usize = 400;

pub const REJOIN_ADVICE: &str =
    "`st-replication-patcher rejoin --dry-run`, which shows the way back";

/// Whether no repair of rows gets the SQL thread past this stop.
pub fn needs_rejoin(stop: &ErrorRecord) -> bool {
    const GTID_OUT_OF_ORDER: u16 = 1950;
    stop.code == GTID_OUT_OF_ORDER || needs_new_position(stop)
}

#[derive(Clone, Debug)]
pub struct Threads {
    pub status: ReplicaStatus,
    dialect: Dialect,
    /// What the SQL thread has stopped on, or is stopping on.
    pub stop: Option<ErrorRecord>,
}

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq)]
pub enum Thread {
    #[display("SQL thread")]
    Sql,
    #[display("IO thread")]
    Io,
}

/// A thread that is not doing its work. Its text says what was found and what to do.
#[derive(Clone, Debug)]
pub struct ThreadFault {
    pub thread: Thread,
    /// An IO thread that has not stopped, and is trying to connect.
    pub is_connecting: bool,
    /// A SQL thread that has failed, and waits for its other workers.
    is_stopping: bool,
    pub error: Option<ThreadError>,
    table: Option<Arc<str>>,
    start: String,
}

impl Threads {
    /// Where MySQL's status only says that a worker has failed, that worker's error takes its place.
    /// An error that the server retries is dropped.
    pub async fn of(replica: &mut Sql, mut status: ReplicaStatus) -> Result<Self, SqlError> {
        let first = fatal_errors(replica, &status).await?.into_iter().next();
        status.applier_error = first.as_ref().map(|it| ThreadError {
            code: it.record.code,
            message: it.message.clone(),
        });
        Ok(Self {
            status,
            dialect: replica.dialect(),
            stop: first.map(|it| it.record),
        })
    }

    pub async fn read(replica: &mut Sql, channel: &str) -> Result<Self, SqlError> {
        let status = ReplicaStatus::read(replica, channel).await?;
        Self::of(replica, status).await
    }

    /// A SQL thread with a failed worker begins no more transactions, whatever the server calls it.
    pub fn is_running(&self, thread: Thread) -> bool {
        match thread {
            Thread::Sql => self.status.applier_running && self.stop.is_none(),
            Thread::Io => self.status.receiver == IoThread::Running,
        }
    }

    /// 0 for none, as the server has it.
    pub fn error_code(&self, thread: Thread) -> u16 {
        self.error(thread).map_or(0, |error| error.code)
    }

    fn error(&self, thread: Thread) -> Option<&ThreadError> {
        match thread {
            Thread::Sql => self.status.applier_error.as_ref(),
            Thread::Io => self.status.receiver_error.as_ref(),
        }
    }

    /// In seconds. The server measures it against the relay log, so without the IO thread it is unknown.
    pub fn lag(&self) -> Option<u64> {
        (self.status.seconds_behind).filter(|_| self.faults().next().is_none())
    }

    pub fn faults(&self) -> impl Iterator<Item = ThreadFault> {
        let fault = move |thread| {
            // On MariaDB, one thread that is started alone after both were stopped can purge the relay log.
            let which = match thread {
                _ if self.status.has_both_threads_stopped() => "",
                Thread::Sql => "SQL_THREAD",
                Thread::Io => "IO_THREAD",
            };
            ThreadFault {
                thread,
                is_connecting: thread == Thread::Io && self.status.receiver == IoThread::Connecting,
                is_stopping: thread == Thread::Sql && self.status.applier_running,
                error: self.error(thread).cloned(),
                table: (self.stop.as_ref().filter(|_| thread == Thread::Sql))
                    .and_then(|it| it.table.clone()),
                start: match self.dialect.service {
                    Some(_) => self.dialect.start_applier(&self.status.channel),
                    None => self
                        .dialect
                        .on_replica("START", &self.status.channel, which),
                },
            }
        };
        let threads = [Thread::Sql, Thread::Io].into_iter();
        threads.filter(|it| !self.is_running(*it)).map(fault)
    }
}

impl ThreadFault {
    pub fn code(&self) -> Option<u16> {
        self.error.as_ref().map(|error| error.code)
    }

    /// Without the server's message, which can quote a row's values.
    pub fn headline(&self) -> String {
        let thread = self.thread;
        let table = (self.table.as_ref()).map_or(String::new(), |table| format!(" in {table}"));
        match (self.code(), self.is_connecting) {
            (Some(code), _) if self.is_stopping => {
                format!("the {thread} is stopping on error {code}{table}")
            }
            (Some(code), false) => format!("the {thread} is stopped on error {code}{table}"),
            (Some(code), true) => {
                format!("the {thread} cannot connect to the source, error {code}")
            }
            (None, false) => format!("the {thread} is stopped without an error"),
            (None, true) => format!("the {thread} is still connecting to the source"),
        }
    }

    pub fn advice(&self) -> String {
        let first = match self.is_stopping {
            true => {
                "it waits for its other workers, which `SHOW PROCESSLIST` shows; once it has stopped, "
            }
            false => "",
        };
        format!("{first}{}", self.way_out())
    }

    fn way_out(&self) -> String {
        let start = &self.start;
        let cause = match (self.thread, self.code()) {
            (_, None) if self.is_connecting => "if that lasts, check that the source is up",
            (_, None) => return format!("unless that is intended, run `{start};`"),
            (Thread::Sql, _) if self.is_for_rejoin() => return format!("run {REJOIN_ADVICE}"),
            (Thread::Sql, _) => {
                return "run `st-replication-patcher --resume`, which repairs the cause and starts \
                        the thread, or says how to"
                    .to_owned();
            }
            (_, Some(1236 | 13114)) => {
                return "the source cannot send what the replica asks for; \
                        `st-replication-patcher rejoin --dry-run` shows why, and the way back"
                    .to_owned();
            }
            _ if self.is_login_refused() => {
                "check the replication account's password, its host and its need for TLS"
            }
            (_, Some(1593 | 13117)) => {
                "remove that cause, which is often a server_id or server_uuid that two servers share"
            }
            (_, Some(1595 | 13122)) => "check that the relay log's disk has free space",
            _ => "check that the source is up, and can be reached from the replica's host",
        };
        match self.is_connecting {
            true => cause.to_owned(),
            false => format!("{cause}, then run `{start};`"),
        }
    }

    fn is_for_rejoin(&self) -> bool {
        (self.error.iter()).any(|it| needs_rejoin(&error_log::parse(&it.message, it.code, "")))
    }

    pub fn is_login_refused(&self) -> bool {
        self.thread == Thread::Io && matches!(self.code(), Some(1045 | 2061))
    }
}

impl fmt::Display for ThreadFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.headline())?;
        if let Some(ThreadError { message, .. }) = &self.error {
            let message = message.trim();
            let shown = &message[..message.floor_char_boundary(LONGEST_MESSAGE)];
            let cut = if shown == message { "" } else { "..." };
            write!(f, " (\"{shown}{cut}\")")?;
        }
        write!(f, "; {}", self.advice())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stop_that_no_repair_ends_is_sent_to_rejoin() {
        let statement = "Error 'Duplicate entry '1' for key 'PRIMARY'' on query. Default \
                         database: 'd'. Query: 'INSERT INTO t VALUES (1)'";
        let rows = "Could not execute Write_rows event on table d.t; Duplicate entry '1'";
        for (code, message, advice) in [
            (
                1950,
                "An attempt was made to binlog GTID 0-1-5",
                "rejoin --dry-run",
            ),
            (
                1590,
                "The incident LOST_EVENTS occurred",
                "rejoin --dry-run",
            ),
            (1062, statement, "rejoin --dry-run"),
            (1062, rows, "--resume"),
        ] {
            let fault = ThreadFault {
                thread: Thread::Sql,
                is_connecting: false,
                is_stopping: false,
                error: Some(ThreadError {
                    code,
                    message: message.into(),
                }),
                table: None,
                start: String::new(),
            };
            assert!(fault.advice().contains(advice), "{message}");
        }
    }
}
