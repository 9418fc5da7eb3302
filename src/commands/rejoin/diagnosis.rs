//! Finds out why the replica cannot go on, and chooses the way that skips the least.

use anyhow::Result;
use protocol::Position;

use super::Rejoin;
use super::errant::Surplus;
use crate::commands::repair::backlog::Backlog;
use crate::commands::repair::position::require_no_gaps;
use crate::commands::repair::refusal::{reason_of, refuse};
use crate::commands::repair::schema::{is_about_schema, unfilled_tables};
use crate::fake_replica::{StreamError, find_archived};
use crate::model::{GtidProgress, IoThread, ReplicaStatus, Topology};
use crate::mysql::Pair;
use crate::premises::{OneHistory, one_history};
use crate::server::{Replica, Server, Start};
use crate::suspects::advice::{CANNOT_SEND, needs_new_position};
use crate::suspects::applier::{StoppingError, stopping_errors_in_words};

pub struct Plan {
    /// What is wrong, in words.
    pub findings: Vec<String>,
    pub way: Way,
    pub surplus: Surplus,
    pub status: ReplicaStatus,
    pub topology: Topology,
    /// The source logs statements, as its `binlog_format` or a stop on one shows.
    pub has_statements: bool,
}

#[derive(PartialEq, Eq)]
pub enum Way {
    /// The replica keeps its position.
    InPlace,
    /// It gets the archived binlogs from this place on.
    Archive(Position),
    /// It moves on to the source's present.
    Skip,
}

/// Why the replica's position is not in the source's binlog.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Loss {
    /// As far as anything shows, it is merely too old.
    Purged,
    /// The binlog was reset or cut short, or is another server's.
    OtherHistory,
}

/// What the source has of the transactions that the replica lacks.
enum Supply {
    OnSource,
    InArchive(Box<Backlog>),
    Gone(Loss, String),
}

impl Rejoin<'_> {
    /// `None` if the replica needs no rejoin.
    pub(super) async fn diagnose(&mut self) -> Result<Option<Plan>> {
        let pair = &mut self.session.pair;
        // Later, our own reading of its binlog would look like a replica of it.
        let mut topology = Topology::read(&mut pair.source, &mut pair.replica).await?;
        topology.has_replicas &= !has_no_reader_but_its_source(pair).await?;
        let status = pair.replica.status().await?;
        let stops = stopping_errors_in_words(&mut pair.replica.sql, &status).await?;
        let statement = stops.iter().find(|stop| self.is_stop_on_statement(stop));
        let refusal = (status.receiver_error.as_ref())
            .filter(|it| status.receiver == IoThread::Stopped && CANNOT_SEND.contains(&it.code));
        let supply = self.supply(&status, refusal.is_some()).await?;
        // Under statements, only a snapshot of the position can fill a table, and that of a killed run is gone.
        let is_unfilled = !status.applier_running
            && self.logs_statements().await?
            && unfilled_tables(self.session)?.is_some();
        let is_moving = (self.note.as_ref()).is_some_and(|it| it.moving.is_some() || is_unfilled);

        let mut findings = Vec::from_iter(
            self.note
                .iter()
                .map(|note| format!("a rejoin began at {:.0}, and has not finished", note.began)),
        );
        findings.extend(refusal.map(|error| {
            format!(
                "the IO thread is stopped on error {}: {}",
                error.code, error.message
            )
        }));
        findings.extend(statement.map(|StoppingError { record, message }| {
            format!("the SQL thread is stopped on {record}, which names no rows: {message}")
        }));
        if statement.is_some_and(|stop| is_about_schema(stop.record.code)) && self.note.is_none() {
            let first = "`st-replication-patcher --resume --repair-schema` may get through that \
                         stop with nothing skipped";
            findings.push(first.to_owned());
        }
        let loss = match supply {
            Supply::Gone(loss, _) => Some(loss),
            _ => None,
        };
        let is_stuck = !findings.is_empty() || !matches!(supply, Supply::OnSource);
        let surplus = Surplus::find(
            self.session,
            &status,
            loss,
            is_stuck || self.args.discard_errant,
        )
        .await?;

        let way = match supply {
            Supply::Gone(_, why) => {
                findings.push(why);
                Way::Skip
            }
            _ if statement.is_some() || is_moving || surplus.is_position_lost => Way::Skip,
            Supply::InArchive(backlog) => {
                self.require_replayable(&backlog).await?;
                let start = backlog.start;
                findings.push(format!(
                    "only --binlog-dir has the transactions from {start} on"
                ));
                Way::Archive(start)
            }
            // Errant transactions are one cause of that error, and a server id used twice is another.
            Supply::OnSource if refusal.is_some() && surplus.is_empty() && self.note.is_none() => {
                refuse!(
                    "{}. But the source has all that the replica needs, so nothing has to be skipped; \
                 remove the cause, and start the IO thread",
                    findings.join("; ")
                )
            }
            Supply::OnSource => Way::InPlace,
        };
        findings.extend(surplus.finding());
        if let (Some(StoppingError { record, .. }), true) = (stops.first(), findings.is_empty()) {
            refuse!(
                "the SQL thread is stopped on {record}, and the source has all that the replica \
                 needs, so no transaction has to be skipped; run `st-replication-patcher \
                 --resume`, and not `rejoin`"
            );
        }
        let has_statements = statement.is_some() || self.logs_statements().await?;
        Ok((!findings.is_empty()).then_some(Plan {
            has_statements,
            findings,
            way,
            surplus,
            status,
            topology,
        }))
    }

    /// Whether a skip gets the SQL thread past this error.
    pub(super) fn is_stop_on_statement(
        &self,
        StoppingError { record, .. }: &StoppingError,
    ) -> bool {
        needs_new_position(record) || (self.args.repair_schema && is_about_schema(record.code))
    }

    async fn supply(&mut self, status: &ReplicaStatus, is_turned_away: bool) -> Result<Supply> {
        let is_fed = status.receiver == IoThread::Running && !status.has_stopped_on_error();
        if let Some(why) = self.other_history(status).await? {
            return Ok(Supply::Gone(Loss::OtherHistory, why));
        } else if is_fed {
            // What the source has purged is in the relay log.
            return Ok(Supply::OnSource);
        }
        let backlog = match Backlog::read(self.session).await {
            Ok(backlog) => backlog,
            Err(error) => {
                let why = reason_of(error)?;
                if !is_turned_away && self.has_relay_log_to_go_on(status).await? {
                    return Ok(Supply::OnSource);
                }
                self.require_usable_archive(status).await?;
                return Ok(Supply::Gone(Loss::Purged, why));
            }
        };
        match backlog.require_on_source(self.session).await {
            Ok(()) => Ok(Supply::OnSource),
            Err(error) => reason_of(error).map(|_| Supply::InArchive(Box::new(backlog))),
        }
    }

    /// Why the replica's position is not one in this binlog. Its IO thread need not have noticed.
    async fn other_history(&mut self, status: &ReplicaStatus) -> Result<Option<String>> {
        let servers = &mut self.session.servers();
        // A MariaDB source takes any GTID for one that is yet to come, until it has logged its first.
        let own_id = servers.source.facts().identity.server_id;
        if let (GtidProgress::MariaDb { applied, .. }, true) = (&status.gtids, status.uses_gtid)
            && let Some(last) = applied.iter().find(|it| it.server_id == own_id)
            && servers.source.binlog_state().await?.is_empty()
        {
            return Ok(Some(format!(
                "the replica has applied {last}, and the source's binlog is empty"
            )));
        }
        let end = servers.binlog_end().await?;
        Ok(match one_history(servers, status, &end).await? {
            OneHistory::Disproven(why) => Some(why),
            OneHistory::Proven | OneHistory::Unproven(_) => None,
        })
    }

    /// Whether a replica whose threads somebody has stopped only needs them started. MariaDB by GTID
    /// then throws its relay log away.
    async fn has_relay_log_to_go_on(&mut self, status: &ReplicaStatus) -> Result<bool> {
        let is_dropped = status.uses_gtid
            && status.has_both_threads_stopped()
            && self.session.pair.replica.dialect().is_mariadb();
        let (Some(executed), Some(received)) = (&status.executed, &status.received) else {
            return Ok(false);
        };
        if is_dropped || status.has_stopped_on_error() || executed.file == received.file {
            return Ok(false);
        }
        let file = Position::new(received.file.clone(), Position::FIRST_EVENT);
        match self.session.binlog.scout(Start::At(file), |_| false).await {
            Ok(()) => Ok(true),
            Err(error) => reason_of(error.into()).map(|_| false),
        }
    }

    /// A mistyped or damaged archive must not pass for one that ends too soon.
    async fn require_usable_archive(&mut self, status: &ReplicaStatus) -> Result<()> {
        let Some(folder) = &self.session.stream.binlog_dir else {
            return Ok(());
        };
        let first = (status.executed.iter()).find_map(|at| find_archived(folder, &at.file));
        let end = self.session.servers().binlog_end().await?;
        let reading =
            (self.session.binlog).scout(Start::Oldest, |event| event.end_position() < end);
        match reading.await {
            Err(error @ (StreamError::Archive { .. } | StreamError::Corrupt(_))) => {
                refuse!("{error}; to skip its transactions, leave --binlog-dir out")
            }
            Err(error) => Err(error.into()),
            Ok(()) => match first {
                Some(first) => refuse!(
                    "--binlog-dir has {}, but not every file from there up to the source's oldest; add \
                     the others, or to skip them all, leave --binlog-dir out",
                    first.display()
                ),
                None => Ok(()),
            },
        }
    }

    /// The archive is sent by file and position, from which only MySQL's GTIDs would spare a
    /// transaction that is applied already.
    async fn require_replayable(&mut self, backlog: &Backlog) -> Result<()> {
        if backlog.has_gaps && self.session.pair.replica.dialect().is_mariadb() {
            refuse!(
                "the replica's GTID domains stand at different places in the archived binlogs, so \
                 it would get some transactions twice; to skip them all, leave --binlog-dir out"
            );
        }
        require_no_gaps(self.session, backlog).await
    }
}

/// An old primary shows its promoted replica as a reader until it next fails to send to it.
async fn has_no_reader_but_its_source(pair: &mut Pair) -> Result<bool> {
    let registered = match pair.replica.registered_replicas().await {
        Err(error) if error.is_denied() => return Ok(false),
        registered => registered?,
    };
    let query =
        "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE COMMAND LIKE 'Binlog Dump%'";
    Ok(registered == [pair.source.facts.identity.server_id]
        && pair.replica.sql.row(query).await?.parse(0) == Some(1))
}
