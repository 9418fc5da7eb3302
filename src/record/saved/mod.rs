//! Saved rows: what each write replaced and what it wrote, on disk before it commits.
//!
//! The old row may be the only copy, so a file is only ever appended to and nothing here deletes one.

mod frame;
mod reader;
#[cfg(test)]
mod tests;
mod write;
mod writer;

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::ChannelId;
pub use reader::{RunFile, WriteResult};
pub use write::{SavedChange, SavedTable, SavedWrite};
pub use writer::SavedRows;

const EXTENSION: &str = "rows";

/// A run's name: its start in UTC, to the microsecond, so that names sort by age.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RunId(String);

impl RunId {
    fn started_at(time: Timestamp) -> Self {
        RunId(time.strftime("%Y%m%d-%H%M%S-%6f").to_string())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Where a run wrote.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WriteTarget {
    Local,
    Upstream,
    Stream,
    /// On the replica, to take back another run.
    Undo,
}

impl fmt::Display for WriteTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            WriteTarget::Local => "local",
            WriteTarget::Upstream => "upstream",
            WriteTarget::Stream => "stream",
            WriteTarget::Undo => "undo",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunHeader {
    pub run: RunId,
    pub started: Timestamp,
    #[serde(flatten)]
    pub scope: ChannelId,
    pub target: WriteTarget,
}
