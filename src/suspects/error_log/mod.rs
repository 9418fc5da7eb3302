//! Replication errors, read from a replica's error log.
//!
//! A [`LogSource`] says where that is: in files, in the [`journal`] or in a [`table`].
//! Bytes pass through [`scan`] (which lines are worth a look), [`line`] (what the log's transport
//! and the server put before the message), [`assemble`] (which lines make one record) and
//! [`message`] (what the record says). Lines that make no record go to [`paste`], which finds
//! errors in saved statuses and in tickets, and to [`verdict`], which lets no other text pass for
//! a clean log.

mod assemble;
mod channel;
mod follow;
mod journal;
mod line;
mod message;
mod paste;
mod reader;
mod record;
mod reflow;
mod scan;
mod source;
mod table;
#[cfg(test)]
mod tests;
mod thread;
mod verdict;

pub use assemble::RecordAssembler;
pub use channel::ChannelFilter;
pub use message::{is_aftermath, parse};
pub use reader::{ErrorLog, KeptPipes};
pub use record::{
    ApplierAction, ApplierPlace, ErrorId, ErrorRecord, EventKind, LogEntry, LogLocation, LogTime,
    ThreadChange, ThreadNote, Unreadable, agree, stable_hash,
};
pub use source::LogSource;
pub use table::Reach;
