//! A replica: its rows, its two threads, and the words of its errors.

use std::collections::BTreeMap;

use protocol::{Position, RowsKind};

use super::applier::{Applier, Failure};
use super::binlog::file_name;
use super::data::{Data, SCHEMA};
use super::innodb::InnoDb;
use super::receiver::Receiver;
use super::source::Source;
use crate::simulator::setup::{MISSING_ROW, NO_REFERENCED_ROW, ROW_IS_REFERENCED, Setup};

pub const SERVER_ID: u32 = 2;

pub struct Replica {
    setup: Setup,
    pub innodb: InnoDb,
    pub receiver: Receiver,
    pub applier: Applier,
    /// Which source its channel is pointed at.
    pub source: usize,
    pub error_log: Vec<LoggedError>,
}

#[derive(Clone)]
pub struct LoggedError {
    pub failure: Failure,
    pub text: String,
    /// In microseconds since 1970.
    pub time: u64,
    /// The source, and the count of its resets, when the transaction was received.
    pub binlog: (usize, usize),
}

impl Replica {
    pub fn new(setup: Setup, data: Data, source: &Source) -> Self {
        let mut replica = Self {
            setup,
            innodb: InnoDb {
                committed: data,
                open: BTreeMap::new(),
            },
            receiver: Receiver {
                is_running: false,
                connected_to: source.server_id,
                resets: 0,
                next: None,
                position: None,
                relay_logs: Vec::new(),
                retrieved: Vec::new(),
            },
            applier: Applier::new(setup),
            source: 0,
            error_log: Vec::new(),
        };
        replica.point_at(0, source);
        replica.start_receiver(source);
        replica
    }

    pub fn start_receiver(&mut self, source: &Source) {
        (self.receiver).start(source, &mut self.applier, self.setup.is_mariadb());
    }

    /// `CHANGE MASTER`, to the first transaction that it lacks.
    pub fn point_at(&mut self, index: usize, source: &Source) {
        let entries = &source.binlog().entries;
        let mut logged = entries.iter().map(|entry| entry.logged());
        let lacking = logged.position(|it| it.is_some_and(|it| !self.applier.has(it)));
        let next = Some(lacking.unwrap_or(entries.len())).filter(|_| !self.setup.by_gtid);
        let position: Option<Position> = next.map(|next| entries[next - 1].end().clone());
        self.source = index;
        self.applier.point_at(position.clone());
        let receiver = &mut self.receiver;
        (receiver.next, receiver.position) = (next, position);
        (receiver.resets, receiver.is_running) = (source.resets(), false);
        receiver.relay_logs.clear();
        receiver.retrieved.clear();
    }

    /// A worker may name the file before the true one, where the record has another way to it.
    pub fn error_text(&self, failure: &Failure, names_stale_file: bool) -> String {
        let Failure {
            logged,
            statement,
            error,
            ..
        } = failure;
        let (setup, transaction) = (&self.setup, &logged.transaction);
        let table = transaction.statements[*statement].table.name();
        let end = logged.statement_ends[*statement] * u64::from(setup.logs_inner_positions());
        let number = logged.start.file_number() as usize;
        let is_stale = names_stale_file && setup.workers > 0 && number > 1;
        let worker_file = file_name(number - usize::from(is_stale));
        let (file, word) = match setup.version.starts_with('8') {
            true => (&logged.start.file, "source"),
            false => (&worker_file, "master"),
        };
        let kind = match error.kind {
            RowsKind::Insert => "Write",
            RowsKind::Update => "Update",
            RowsKind::Delete => "Delete",
        };
        let suffix = if setup.is_mariadb() { "_v1" } else { "" };
        let (message, handler) = match error.code {
            MISSING_ROW => (format!("Can't find record in '{table}'"), "KEY_NOT_FOUND"),
            ROW_IS_REFERENCED => (
                "Cannot delete or update a parent row: a foreign key constraint fails".to_owned(),
                "ROW_IS_REFERENCED",
            ),
            NO_REFERENCED_ROW => (
                "Cannot add or update a child row: a foreign key constraint fails".to_owned(),
                "NO_REFERENCED_ROW",
            ),
            _ => (
                "Duplicate entry '1' for key 'PRIMARY'".to_owned(),
                "FOUND_DUPP_KEY",
            ),
        };
        let body = format!(
            "Could not execute {kind}_rows{suffix} event on table {SCHEMA}.{table}; {message}, \
             Error_code: {}; handler error HA_ERR_{handler}; the event's {word} log {file}, \
             end_log_pos {end}",
            error.code
        );
        if !setup.has_checkpoints() {
            return body;
        }
        let gtid = (transaction.gtid).map_or("ANONYMOUS".to_owned(), |gtid| gtid.to_string());
        format!(
            "Worker 1 failed executing transaction '{gtid}' at {word} log {worker_file}, \
             end_log_pos {end}; {body}"
        )
    }
}
