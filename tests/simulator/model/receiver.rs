//! The replica's IO thread, and its relay logs.

use std::sync::Arc;

use protocol::Position;

use super::applier::Applier;
use super::binlog::{Entry, Logged};
use super::source::Source;

pub struct Receiver {
    pub is_running: bool,
    /// The id of the source that it last connected to.
    pub connected_to: u32,
    /// The binlog that it reads, as the count of the source's resets before it.
    pub resets: usize,
    /// The next entry of that binlog. `None` until the source has looked up its GTIDs.
    pub next: Option<usize>,
    pub position: Option<Position>,
    pub relay_logs: Vec<RelayLog>,
    /// Everything that it has queued since it was pointed at this source.
    pub retrieved: Vec<Arc<Logged>>,
}

/// A new one begins with each connection and each file of the source.
pub struct RelayLog {
    pub sender: u32,
    pub start: Position,
    pub first_commit: Option<Arc<Logged>>,
}

impl Receiver {
    /// Stays stopped if the source would answer with error 1236.
    pub fn start(&mut self, source: &Source, applier: &mut Applier, needs_its_gtids: bool) {
        let is_ahead = applier
            .committed
            .last()
            .is_some_and(|last| *last >= source.logged);
        if self.is_running || self.resets != source.resets() || (is_ahead && needs_its_gtids) {
            return;
        }
        (self.is_running, self.connected_to) = (true, source.server_id);
        let entries = &source.binlog().entries;
        let is_lacking = |entry: &Entry| entry.logged().is_some_and(|it| !applier.has(it));
        let first_lacking = || entries.iter().position(is_lacking).unwrap_or(entries.len());
        let next = *self.next.get_or_insert_with(first_lacking);
        self.open_relay_log(entries[next - 1].end().clone(), applier);
    }

    fn open_relay_log(&mut self, start: Position, applier: &mut Applier) {
        self.position = Some(start.clone());
        self.relay_logs.push(RelayLog {
            sender: self.connected_to,
            start: start.clone(),
            first_commit: None,
        });
        applier.enqueue(Entry::Rotation(start), self.relay_logs.len());
    }

    /// Receives the next entry, or only its first event.
    pub fn receive(&mut self, source: &Source, applier: &mut Applier, in_part: bool) {
        if !self.is_running {
            return;
        }
        if self.resets != source.resets() {
            // The source ends a dump that it has lost the file of, once it logs again.
            self.is_running = source.logged == source.before_reset;
            return;
        }
        let next = self.next.as_mut().unwrap();
        let Some(entry) = source.binlog().entries.get(*next) else {
            return;
        };
        match entry {
            Entry::Rotation(start) => {
                *next += 1;
                return self.open_relay_log(start.clone(), applier);
            }
            // The source leaves it out, and a heartbeat moves the position.
            Entry::Transaction(logged) if applier.has(logged) => {
                applier.enqueue(Entry::Rotation(logged.end.clone()), self.relay_logs.len());
            }
            Entry::Transaction(logged) if in_part => {
                self.position = Some(Position::new(logged.start.file.clone(), logged.gtid_end));
                return;
            }
            Entry::Transaction(logged) => {
                if !logged.transaction.is_ddl() && logged.transaction.is_transactional() {
                    let relay_log = self.relay_logs.last_mut().unwrap();
                    relay_log.first_commit.get_or_insert_with(|| logged.clone());
                }
                self.retrieved.push(logged.clone());
                applier.enqueue(entry.clone(), self.relay_logs.len());
            }
        }
        *next += 1;
        self.position = Some(entry.end().clone());
    }
}
