//! Notices that the source's binlog is no longer the one that was read.

use std::time::Duration;

use anyhow::{Result, bail};
use protocol::{Event, Position};
use tokio::time::Instant;

use super::scout::{self, is_absent_or_bad};
use crate::model::BinlogOffset;
use crate::server::{Binlog, Start, StreamError};

/// Heartbeats that were waiting in the socket are read in far less.
const OVERDUE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct ResetCheck {
    /// The source's count of `RESET` statements when what was read was last known to be good.
    pub resets: u64,
    /// Where the source last said that the log ends.
    pub end: Option<Position>,
    /// Since when it has sent only heartbeats from before that place.
    idle_since: Option<Instant>,
    last_commit: Option<CommitEvent>,
}

/// Enough of a transaction's last event to know it again.
#[derive(PartialEq)]
struct CommitEvent {
    start: Position,
    timestamp: u32,
    /// It covers the XID, which a server does not give out twice while it runs.
    digest: u32,
}

impl CommitEvent {
    #[inline]
    fn of(event: &Event) -> Option<Self> {
        event.ends()?;
        Some(Self {
            start: Position::new(event.file().clone(), event.transaction()?.start),
            timestamp: event.header().timestamp,
            digest: crc32fast::hash(event.data()),
        })
    }
}

impl ResetCheck {
    pub fn new(resets: u64) -> Self {
        Self {
            resets,
            ..Self::default()
        }
    }

    /// Takes each event that the source sends.
    #[inline]
    pub fn note(&mut self, event: &Event) {
        if let Some(commit) = CommitEvent::of(event) {
            self.last_commit = Some(commit);
        }
    }

    /// Readers wait for the end that the source has named. After a reset it may never come.
    /// `idle_at` is how far the stream has got, if its last event was a heartbeat.
    #[inline]
    pub fn overdue_end(&mut self, idle_at: Option<BinlogOffset>) -> Option<Position> {
        let is_ahead = |end: &&Position| idle_at.is_some_and(|at| at < (*end).into());
        let Some(end) = self.end.as_ref().filter(is_ahead) else {
            self.idle_since = None;
            return None;
        };
        self.idle_since.get_or_insert_with(Instant::now);
        let overdue = self.idle_since.take_if(|since| since.elapsed() > OVERDUE);
        overdue.map(|_| end.clone())
    }

    /// Whether a new dump still finds the last transaction that was read; `None` if none was.
    pub async fn finds_last_commit(
        &self,
        binlog: &dyn Binlog,
    ) -> Result<Option<bool>, StreamError> {
        let Some(known) = &self.last_commit else {
            return Ok(None);
        };
        match scout::find(binlog, Start::At(known.start.clone()), CommitEvent::of).await {
            Err(error) if is_absent_or_bad(&error) => Ok(Some(false)),
            found => Ok(Some(found?.as_ref() == Some(known))),
        }
    }
}

pub async fn require_place(binlog: &dyn Binlog, end: &Position) -> Result<()> {
    match scout::find(binlog, Start::At(end.clone()), |_| Some(())).await {
        Err(error) if is_absent_or_bad(&error) => {
            bail!("the source's binlog has been reset: it no longer reaches {end}")
        }
        found => Ok(found.map(drop)?),
    }
}
