//! What the source's binlog says about the suspect rows.
//!
//! A [`History`] reads one unbroken stretch of the binlog from the
//! [`BinlogCursor`](crate::server::BinlogCursor). A [`Selector`] picks
//! the transactions whose keys become suspects, and from then on every image of those keys is
//! kept in the [`Window`], so that the replica's position can move without a second read.

mod beyond;
mod cascades;
mod filtered;
mod former_key;
mod headers;
mod images;
mod opaque;
mod origins;
mod pass;
mod reader;
mod route;
mod routes;
mod schema;
mod schema_cache;
mod selector;
mod sequences;
mod spool;
mod statements;

mod window;

use crate::model::{BinlogOffset, Filter, TransactionHeader};
pub use beyond::AltersAhead;
pub use images::{convert, keys_of};
pub use opaque::OpaqueRuns;
pub use reader::{History, Setup, Until};
pub use route::{SkipCause, SkippedTable, as_replicated, explain_mismatch, merged};
pub use routes::TooManySuspects;
pub use schema::{Ddl, SchemaLog, leaves_rows_alone};
pub use schema_cache::{Definitions, SchemaCache};
pub use selector::{NextTransaction, Pick, Selector, TransactionSuspects};
pub use window::{Entry, Suspect, TableId, Window};

/// One event of one transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    pub trx: TransactionHeader,
    /// Counts the transaction's events. Offsets would not do: compressed events share theirs.
    pub event: u32,
}

/// Sorts moments as they stand in the binlog.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Order(BinlogOffset, u32);

impl Moment {
    /// For an event that a filter keeps from the replica, unlike the rest of its transaction.
    fn filtered_by(mut self, filter: Option<Filter>) -> Self {
        self.trx.filtered = self.trx.filtered.into_iter().chain(filter).min();
        self
    }

    /// The first event of a transaction that starts there.
    #[cfg(test)]
    pub fn example(offset: u64) -> Self {
        let id = crate::model::TransactionId {
            start: BinlogOffset { file: 1, offset },
            gtid: None,
        };
        let trx = TransactionHeader {
            id,
            predecessor: None,
            filtered: None,
        };
        Self { trx, event: 1 }
    }

    pub fn order(&self) -> Order {
        Order(self.trx.id.start, self.event)
    }
}
