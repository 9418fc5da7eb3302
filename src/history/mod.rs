//! What the source's binlog says about the suspect rows.
//!
//! A [`History`] reads one unbroken stretch of the binlog from the [`Tape`](crate::server::Tape). A [`Selector`] picks
//! the transactions whose keys become suspects, and from then on every image of those keys is
//! kept in the [`Window`], so that the replica's position can move without a second read.

mod beyond;
mod cascades;
mod filtered;
mod former_key;
mod images;
mod opaque;
mod origins;
mod pass;
mod reader;
mod route;
mod routes;
mod schema;
mod selector;
mod spool;
mod stamps;
mod statements;

mod window;

use crate::model::{Filter, Place, Stamp};
pub use beyond::Crossing;
pub use images::{convert, keys_of};
pub use opaque::OpaqueRuns;
pub use reader::{History, Setup, Until};
pub use route::{Hindrance, Obstacle, merged};
pub use routes::TooManySuspects;
pub use schema::{Ddl, SchemaLog, leaves_rows_alone};
pub use selector::{Haul, Pick, Selector, Sighting};
pub use window::{Entry, Suspect, TableId, Window};

/// One event of one transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    pub stamp: Stamp,
    /// Counts the transaction's events. Offsets would not do: compressed events share theirs.
    pub event: u32,
}

/// Sorts moments as they stand in the binlog.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Order(Place, u32);

impl Moment {
    /// For an event that a filter keeps from the replica, unlike the rest of its transaction.
    fn filtered_by(mut self, filter: Option<Filter>) -> Self {
        self.stamp.filtered = self.stamp.filtered.into_iter().chain(filter).min();
        self
    }

    pub fn order(&self) -> Order {
        Order(self.stamp.mark.start, self.event)
    }
}
