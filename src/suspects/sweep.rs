//! Suspects every row that a stretch of the binlog touches: the audit, and the backlog.

use indexmap::IndexSet;

use crate::history::{Haul, Obstacle, Pick, Selector, Sighting};
use crate::server::{Place, Standing};

/// A sweep ends at the first transaction boundary after this many suspects, to bound memory.
const MAX_SUSPECTS: usize = 500_000;

/// Which side of the replica's position is swept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Applied,
    Pending,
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
            || Some(logged) < self.since
        {
            Pick::Pass
        } else if sighting.suspects_so_far >= MAX_SUSPECTS {
            self.is_cut_short = true;
            Pick::Stop
        } else {
            // Time stamps are not in order, so everything after the first recent one counts.
            self.since = None;
            Pick::Take
        }
    }

    fn collect(&mut self, haul: Haul) {
        self.transactions += 1;
        self.obstacles.extend(haul.obstacles);
    }

    fn takes_all_pending(&self) -> bool {
        self.side == Side::Pending && self.from.is_none()
    }
}
