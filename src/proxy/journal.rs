//! Lets a MariaDB replica that was cut off inside a transaction take it up again.
//!
//! Such a replica asks for the whole transaction, and skips as many events as it already has.
//! Unless both copies are patched alike, that loses rows without an error. So each patch is on disk
//! before it is sent, and a transaction of which the replica may have a part is sent as it was.

use anyhow::Result;
use bytes::Bytes;
use protocol::{Gtid, Header, MariaDbGtid, MariaDbGtidSet, Position};
use serde::{Deserialize, Serialize};

use super::relay::{Completeness, Transaction};
use crate::record::Checkpoint;
use crate::table::{Cell, Key, TableName};
use crate::write::Patch;

const MOST_OVERSHOOTS: usize = 64;

/// What a replica says when it asks for a dump by GTID.
pub struct Request {
    /// The transactions that it has received whole.
    pub received: String,
    /// How far it has counted the bytes of events, or else where its applier stands.
    pub at: Position,
}

/// How the first transaction of a dump must be sent.
pub enum Resumption {
    /// The replica has no part of it.
    Free,
    Unpatched,
    Patched(Patch),
    /// It has a part of some copy of which we know nothing.
    Unknown,
}

#[derive(Default, Serialize, Deserialize)]
pub struct JournalState {
    received: String,
    /// Where the replica has said it was, since it last received a whole transaction. The start of
    /// a dump resets its position but not its count of events, so a second cut would hide the first.
    positions: Vec<(String, u64)>,
    /// Those that the replica is not known to have received whole.
    patches: Vec<JournalEntry>,
    /// Where a replica stands that has a whole patched transaction, and not the rotation after it.
    overshoots: Vec<u64>,
}

#[derive(Serialize, Deserialize)]
struct JournalEntry {
    gtid: String,
    /// In hex.
    events: Vec<String>,
    /// Schema, table, and the key's cells in hex.
    keys: Vec<(String, String, Vec<String>)>,
}

pub struct Journal {
    /// `None` in a dry run.
    file: Option<Checkpoint<JournalState>>,
    state: JournalState,
}

impl Journal {
    pub fn open(file: Checkpoint<JournalState>, dry_run: bool) -> Result<Self> {
        Ok(Self {
            state: file.load()?.unwrap_or_default(),
            file: (!dry_run).then_some(file),
        })
    }

    fn store(&self) -> Result<()> {
        self.file
            .as_ref()
            .map_or(Ok(()), |file| file.store(&self.state))
    }

    /// Must come before the first event of the dump. `executed` is the applier's position, which a
    /// replica names when both its threads have been started and its relay log is empty.
    pub fn note_request(&mut self, request: Request, executed: Option<&Position>) -> Result<()> {
        let state = &mut self.state;
        if state.received != request.received {
            state.received = request.received;
            state.positions.clear();
        }
        let position = (request.at.file.to_string(), request.at.offset);
        if position.0.is_empty()
            || Some(&request.at) == executed
            || state.positions.contains(&position)
        {
            return Ok(());
        }
        state.positions.push(position);
        self.store()
    }

    /// Whether a replica that has named this position may have to be turned away.
    pub fn doubts(&self, at: &Position) -> bool {
        let is_named = |(file, offset): &(String, u64)| **file == *at.file && *offset == at.offset;
        self.state.positions.iter().any(is_named) && !self.state.overshoots.contains(&at.offset)
    }

    pub fn resumption(&mut self, first: &Transaction) -> Resumption {
        let Position { file, offset } = &first.start;
        let positions = self.state.positions.iter();
        let inside = positions.filter(|(named, at)| **named == **file && at > offset);
        let inside: Vec<u64> = inside.map(|(_, at)| *at).collect();
        if inside.is_empty() {
            return Resumption::Free;
        }
        let resumption = match self
            .entry(first.gtid)
            .map(|at| self.state.patches[at].to_patch())
        {
            Some(Some(patch)) if self.file.is_some() => Resumption::Patched(patch),
            Some(_) => Resumption::Unknown,
            None => {
                let ends: Vec<u64> = counted_ends(*offset, first.originals()).collect();
                let is_beyond =
                    |at: &u64| first.extent != Completeness::Whole && Some(at) > ends.last();
                if inside.iter().any(|at| ends.contains(at) || is_beyond(at)) {
                    Resumption::Unpatched
                } else if inside.iter().all(|at| self.state.overshoots.contains(at)) {
                    Resumption::Free
                } else {
                    Resumption::Unknown
                }
            }
        };
        // The operator is told to clear the replica's relay log, after which these say nothing.
        // A replica that is merely started again names its position anew.
        if matches!(resumption, Resumption::Unknown) {
            self.state.positions.clear();
            if let Err(error) = self.store() {
                tracing::warn!("{error:#}");
            }
        }
        resumption
    }

    /// Returns once the patch is durable. `events` are the transaction's own with the patch in
    /// them, and `received` says which earlier patches can be forgotten.
    pub fn note_patch(
        &mut self,
        carrier: &Transaction,
        patch: &Patch,
        events: &[Bytes],
        received: &MariaDbGtidSet,
    ) -> Result<()> {
        let Some(Gtid::MariaDb(gtid)) = carrier.gtid else {
            return Ok(());
        };
        let is_due = |sent: MariaDbGtid| {
            sent != gtid
                && received
                    .get(sent.domain)
                    .is_none_or(|last| last.sequence < sent.sequence)
        };
        let state = &mut self.state;
        state
            .patches
            .retain(|entry| entry.gtid.parse().is_ok_and(is_due));
        let keys = patch.keys.iter().map(|(table, key)| {
            let cells = key.cells().filter_map(Cell::value).map(hex::encode);
            (
                table.schema.to_string(),
                table.name.to_string(),
                cells.collect(),
            )
        });
        state.patches.push(JournalEntry {
            gtid: gtid.to_string(),
            events: patch
                .deletes
                .iter()
                .chain(&patch.inserts)
                .map(hex::encode)
                .collect(),
            keys: keys.collect(),
        });
        // The commit is the last event but two.
        let ends: Vec<u64> = counted_ends(carrier.start.offset, events.iter().cloned()).collect();
        state.overshoots.extend(ends.iter().rev().nth(2));
        state
            .overshoots
            .drain(..state.overshoots.len().saturating_sub(MOST_OVERSHOOTS));
        self.store()
    }

    /// Must come before a transaction is sent as the source has it.
    pub fn note_no_patch(&mut self, gtid: Option<Gtid>) -> Result<()> {
        let Some(at) = self.entry(gtid) else {
            return Ok(());
        };
        let entry = self.state.patches.remove(at);
        self.store().inspect_err(|_| self.state.patches.push(entry))
    }

    fn entry(&self, gtid: Option<Gtid>) -> Option<usize> {
        let gtid = gtid.filter(|_| !self.state.patches.is_empty())?.to_string();
        self.state
            .patches
            .iter()
            .position(|entry| entry.gtid == gtid)
    }
}

impl JournalEntry {
    fn to_patch(&self) -> Option<Patch> {
        let event = |text: &String| hex::decode(text).ok().map(Bytes::from);
        let key = |(schema, table, cells): &(String, String, Vec<String>)| {
            let cells: Vec<_> = cells
                .iter()
                .map(|cell| hex::decode(cell).ok())
                .collect::<Option<_>>()?;
            let key = Key::from_cells(cells.iter().map(|cell| Cell::Value(cell)));
            Some((TableName::new(&**schema, &**table), key))
        };
        Some(Patch {
            deletes: Vec::new(),
            inserts: self.events.iter().map(event).collect::<Option<_>>()?,
            keys: self.keys.iter().map(key).collect::<Option<_>>()?,
        })
    }
}

/// The replica's position after each event: it adds up lengths, and skips ahead if a header says so.
fn counted_ends(start: u64, events: impl Iterator<Item = Bytes>) -> impl Iterator<Item = u64> {
    events.scan(start, |at, event| {
        let stated = Header::parse(&event).map_or(0, |header| header.log_pos);
        *at = (*at + event.len() as u64).max(stated.into());
        Some(*at)
    })
}
