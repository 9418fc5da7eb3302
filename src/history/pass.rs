//! Where one reading of the binlog stands.

use protocol::{Event, Position};

use super::headers::HeaderBuilder;
use super::{Moment, TransactionSuspects};
use crate::model::{ApplyState, TransactionHeader};
use crate::table::TableName;

/// One pass over the binlog.
pub struct Pass {
    pub next: Position,
    pub header_builder: HeaderBuilder,
    pub open: Option<OpenTransaction>,
    /// The stretch was read before, so only keys that are behind have anything to gain.
    pub again: bool,
}

/// The transaction being read.
pub struct OpenTransaction {
    pub trx: TransactionHeader,
    pub apply_state: ApplyState,
    pub first_event: Event,
    /// Events handled so far.
    pub events: u32,
    /// The replica applies transactions from its server and domain.
    pub replicated: bool,
    pub touched: Vec<TableName>,
    pub taken: Option<TransactionSuspects>,
    /// It was taken at this event, and the ones before it are being read again.
    pub taken_at: u32,
}

impl Pass {
    pub fn new(reach: usize, start: Position, again: bool) -> Self {
        Self {
            next: start,
            header_builder: HeaderBuilder::new(reach),
            open: None,
            again,
        }
    }
}

impl OpenTransaction {
    pub fn moment(&self) -> Moment {
        Moment {
            trx: self.trx,
            event: self.events,
        }
    }

    pub fn start(&self) -> Position {
        Position::new(self.first_event.file().clone(), self.trx.id.start.offset)
    }

    pub fn take(&mut self) {
        self.taken = Some(TransactionSuspects {
            trx: self.trx,
            suspects: Vec::new(),
            skipped_tables: Vec::new(),
            left_out: false,
            prepared: None,
        });
    }
}
