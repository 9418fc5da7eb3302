//! Where one reading of the binlog stands.

use protocol::{Event, Position};

use super::stamps::Stamper;
use super::{Haul, Moment};
use crate::model::{Stamp, Standing};
use crate::table::TableName;

/// One pass over the binlog.
pub struct Pass {
    pub next: Position,
    pub stamper: Stamper,
    pub open: Option<Open>,
    /// The stretch was read before, so only keys that are behind have anything to gain.
    pub again: bool,
}

/// The transaction being read.
pub struct Open {
    pub stamp: Stamp,
    pub standing: Standing,
    pub first_event: Event,
    /// Events handled so far.
    pub events: u32,
    /// The replica applies transactions from its server and domain.
    pub replicated: bool,
    pub touched: Vec<TableName>,
    pub haul: Option<Haul>,
    /// It was taken at this event, and the ones before it are being read again.
    pub taken_at: u32,
}

impl Pass {
    pub fn new(reach: usize, start: Position, again: bool) -> Self {
        Self {
            next: start,
            stamper: Stamper::new(reach),
            open: None,
            again,
        }
    }
}

impl Open {
    pub fn moment(&self) -> Moment {
        Moment {
            stamp: self.stamp,
            event: self.events,
        }
    }

    pub fn start(&self) -> Position {
        Position::new(
            self.first_event.file().clone(),
            self.stamp.mark.start.offset,
        )
    }

    pub fn take(&mut self) {
        self.haul = Some(Haul {
            stamp: self.stamp,
            suspects: Vec::new(),
            obstacles: Vec::new(),
            left_out: false,
            prepared: None,
        });
    }
}
