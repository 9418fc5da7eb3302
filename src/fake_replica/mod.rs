//! Reads a source's binlog the way a replica does.
//!
//! [`BinlogStream`] gives each event once and in order, whatever happens underneath: `dump` is one
//! connection, `archive` stands in for purged files, and `progress` knows where to take up again.

mod archive;
mod dump;
mod error;
mod gtids;
mod options;
mod progress;
mod server_id;
mod stream;
#[cfg(test)]
mod tests;

pub use error::StreamError;
pub use gtids::GtidStart;
pub use options::{Persistence, Start, StreamCounters, StreamOptions};
pub use server_id::REPORTED_HOST;
pub use stream::BinlogStream;
