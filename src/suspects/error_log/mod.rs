//! Replication errors, read from a replica's error log.
//!
//! Bytes pass through [`scan`] (which lines are worth a look), [`line`] (what the log's transport
//! and the server put before the message), [`assemble`] (which lines make one record) and
//! [`message`] (what the record says).

mod assemble;
mod channel;
mod follow;
mod line;
mod message;
mod reader;
mod record;
mod scan;
#[cfg(test)]
mod tests;
mod visibility;

pub use assemble::Assembler;
pub use channel::ChannelFilter;
pub use message::parse;
pub use reader::{ErrorLog, KeptPipes};
pub use record::{Entry, ErrorId, ErrorRecord, EventKind, LogTime, Origin, Outcome, stable_hash};
pub use visibility::{HidingSetting, Visibility, hidden_errors};
