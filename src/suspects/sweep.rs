//! Suspects every row that a stretch of the binlog touches: the audit, and the backlog.

use indexmap::IndexSet;
use protocol::{Event, Position};

use crate::history::{Haul, Obstacle, Pick, Selector, Sighting};
use crate::server::{Place, Standing};

/// A sweep ends at the first transaction boundary after this many suspects, to bound memory.
const MAX_SUSPECTS: usize = 500_000;
/// Each further part of a backlog has to read the earlier ones again, so its parts are larger.
const MAX_BACKLOG_SUSPECTS: usize = 1_250_000;

/// Which side of the replica's position is swept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Applied,
    Pending,
}

/// Enough of a transaction to recognise it in the binlog later.
#[derive(Clone, Debug)]
pub struct Passed {
    pub start: Position,
    /// In seconds since 1970.
    pub logged: u32,
    pub digest: u32,
}

impl Passed {
    /// `None` unless the event is the first of its transaction.
    pub fn of(event: &Event) -> Option<Self> {
        // A checksum of bytes that end in their own checksum is the same for all.
        let raw = event.raw();
        Some(Self {
            start: Position::new(event.file().clone(), event.begins()?.start),
            logged: event.header().timestamp,
            digest: crc32fast::hash(&raw[..raw.len().saturating_sub(4)]),
        })
    }
}

impl Side {
    fn max_suspects(self) -> usize {
        match self {
            Self::Applied => MAX_SUSPECTS,
            Self::Pending => MAX_BACKLOG_SUSPECTS,
        }
    }
}

pub struct Sweep {
    side: Side,
    from: Option<Place>,
    /// Transactions logged before this time, in seconds since 1970, are passed over.
    since: Option<i64>,
    pub obstacles: IndexSet<Obstacle>,
    pub transactions: u64,
    /// It ended for want of room, and there is more to sweep.
    pub is_cut_short: bool,
    /// The first event of the last transaction that was taken, or passed over for its age.
    pub last: Option<Event>,
}

impl Sweep {
    pub fn new(side: Side, from: Option<Place>, since: Option<i64>) -> Self {
        Self {
            side,
            from,
            since,
            obstacles: IndexSet::new(),
            transactions: 0,
            is_cut_short: false,
            last: None,
        }
    }
}

impl Selector for Sweep {
    fn transaction(&mut self, sighting: &Sighting<'_>) -> Pick {
        let is_applied = sighting.standing == Standing::Applied;
        let logged = i64::from(sighting.first_event.header().timestamp);
        if self.side == Side::Applied && !is_applied {
            Pick::Stop
        } else if (self.side == Side::Pending && is_applied)
            || Some(sighting.stamp.mark.start) < self.from
        {
            Pick::Pass
        } else if Some(logged) < self.since {
            self.last = Some(sighting.first_event.clone());
            Pick::Pass
        } else if sighting.suspects_so_far >= self.side.max_suspects() {
            self.is_cut_short = true;
            Pick::Stop
        } else {
            // Time stamps are not in order, so everything after the first recent one counts.
            self.since = None;
            self.last = Some(sighting.first_event.clone());
            Pick::Take
        }
    }

    fn collect(&mut self, haul: Haul) {
        self.transactions += 1;
        self.obstacles.extend(haul.obstacles);
    }

    fn needs_old_changes(&self) -> bool {
        self.side == Side::Pending
    }

    fn takes_all_pending(&self) -> bool {
        self.side == Side::Pending && self.from.is_none()
    }
}
