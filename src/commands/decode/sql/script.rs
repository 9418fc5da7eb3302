//! Keeps the statements of the transactions that commit, in the order in which they are to run.

use std::collections::HashMap;
use std::io;
use std::ops::Range;

use protocol::XaId;

use super::Direction;
use super::spool::{Sink, Spool};

const COMMIT: &[u8] = b"COMMIT;\n";

#[derive(Default)]
pub struct Script {
    direction: Direction,
    spool: Spool,
    /// Where the open transaction begins in the spool. All before it has committed.
    start: u64,
    /// The open transaction's first lines.
    opening: Vec<u8>,
    savepoints: Vec<(String, u64)>,
    /// XA transactions that await their decision, as places in `set_aside`.
    prepared: HashMap<XaId, Range<u64>>,
    set_aside: Spool,
}

impl Script {
    pub fn new(direction: Direction) -> Self {
        Self {
            direction,
            ..Self::default()
        }
    }

    pub fn is_empty(&self) -> bool {
        self.start == 0
    }

    /// Whether the open transaction has any statement.
    pub fn is_open(&self) -> bool {
        self.spool.len() > self.start
    }

    /// `heading` must be one line.
    pub fn open(&mut self, heading: &[u8]) -> io::Result<()> {
        self.opening = [b"\n-- ", heading, b"\nSTART TRANSACTION;\n"].concat();
        match self.direction {
            Direction::Redo => self.spool.push(&self.opening),
            Direction::Undo => self.spool.push_record(COMMIT),
        }
    }

    /// Adds lines that run after the earlier ones, or in a flashback before them.
    pub fn push(&mut self, lines: &[u8]) -> io::Result<()> {
        match self.direction {
            Direction::Redo => self.spool.push(lines),
            Direction::Undo => self.spool.push_record(lines),
        }
    }

    fn close(&mut self) -> io::Result<()> {
        match self.direction {
            _ if !self.is_open() => Ok(()),
            Direction::Redo => self.spool.push(COMMIT),
            Direction::Undo => self.spool.push_record(&self.opening),
        }
    }

    pub fn commit(&mut self) -> io::Result<()> {
        self.close()?;
        self.start = self.spool.len();
        self.savepoints.clear();
        Ok(())
    }

    /// Drops the open transaction, and tells whether it had any statement.
    pub fn roll_back(&mut self) -> bool {
        let was_open = self.is_open();
        self.spool.truncate(self.start);
        self.savepoints.clear();
        was_open
    }

    pub fn set_savepoint(&mut self, name: String) {
        self.savepoints.push((name, self.spool.len()));
    }

    /// False if there are statements, and the savepoint's place among them is not known.
    pub fn roll_back_to(&mut self, name: &str) -> bool {
        let Some(at) = self.savepoints.iter().rposition(|(own, _)| own == name) else {
            return !self.is_open();
        };
        // The server also takes an accented name for the plain one, and then means the later.
        let may_be_same = |(later, _): &(String, u64)| {
            let mut pairs = later.chars().zip(name.chars());
            later.chars().count() == name.chars().count()
                && pairs.all(|(one, other)| one == other || !one.is_ascii() || !other.is_ascii())
        };
        if self.savepoints[at + 1..].iter().any(may_be_same) {
            return false;
        }
        self.spool.truncate(self.savepoints[at].1);
        self.savepoints.truncate(at + 1);
        true
    }

    pub fn prepare(&mut self, id: &XaId) -> io::Result<()> {
        self.close()?;
        let start = self.set_aside.len();
        let own = self.start..self.spool.len();
        self.spool
            .copy(own, |bytes: &[u8]| self.set_aside.push(bytes))?;
        self.prepared
            .insert(id.clone(), start..self.set_aside.len());
        self.roll_back();
        Ok(())
    }

    /// Gives a prepared transaction the place of its commit. False if it was not seen.
    pub fn commit_prepared(&mut self, id: &XaId) -> io::Result<bool> {
        let Some(place) = self.prepared.remove(id) else {
            return Ok(false);
        };
        self.set_aside
            .copy(place, |bytes: &[u8]| self.spool.push(bytes))?;
        self.start = self.spool.len();
        Ok(true)
    }

    /// Tells whether it had any statement.
    pub fn roll_back_prepared(&mut self, id: &XaId) -> bool {
        self.prepared
            .remove(id)
            .is_some_and(|place| !place.is_empty())
    }

    /// The prepared transactions with statements that are still undecided.
    pub fn undecided(&self) -> usize {
        let places = self.prepared.values();
        places.filter(|place| !place.is_empty()).count()
    }

    /// No transaction may be open.
    pub fn copy(&self, to: impl Sink) -> io::Result<()> {
        match self.direction {
            Direction::Redo => self.spool.copy(0..self.start, to),
            Direction::Undo => self.spool.copy_records_backwards(to),
        }
    }
}
