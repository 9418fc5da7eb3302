//! The audit's place in the source's binlog, and whether that binlog is still the same.

use anyhow::Result;
use protocol::Position;
use serde::{Deserialize, Serialize};

use crate::fake_replica::StreamError;
use crate::server::Servers;
use crate::suspects::{Passed, Swept};

/// A place between two transactions. This is the checkpoint's stored form.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuditPosition {
    /// The identity of the server whose binlog this is.
    source: String,
    /// `None` is the beginning of its oldest file.
    next: Option<StoredPosition>,
    /// Transactions logged before this time, in seconds since 1970, are still to be passed over.
    pub since: Option<i64>,
    /// The transaction before `next`, which shows whether the binlog is still the same.
    last: Option<LastTransaction>,
    /// The options that have been keeping tables out of the audit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filter: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct StoredPosition {
    file: String,
    offset: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct LastTransaction {
    #[serde(flatten)]
    start: StoredPosition,
    logged: u32,
    digest: u32,
}

impl From<&Position> for StoredPosition {
    fn from(position: &Position) -> Self {
        Self {
            file: position.file.to_string(),
            offset: position.offset,
        }
    }
}

impl StoredPosition {
    fn position(&self) -> Position {
        Position::new(&*self.file, self.offset)
    }
}

impl From<&Passed> for LastTransaction {
    fn from(passed: &Passed) -> Self {
        Self {
            start: (&passed.start).into(),
            logged: passed.logged,
            digest: passed.digest,
        }
    }
}

impl AuditPosition {
    /// A place in the binlog of the present source.
    pub fn new(servers: &Servers<'_>, next: Option<&Position>, since: Option<i64>) -> Self {
        Self {
            source: servers.source.facts().identity.to_string(),
            next: next.map(StoredPosition::from),
            since,
            last: None,
            filter: None,
        }
    }

    pub fn position(&self) -> Option<Position> {
        self.next.as_ref().map(StoredPosition::position)
    }

    pub fn move_to(&mut self, position: &Position) {
        self.next = Some(position.into());
    }

    /// When the transaction before it was logged, in seconds since 1970.
    pub fn logged(&self) -> Option<i64> {
        self.last.as_ref().map(|last| last.logged.into())
    }

    pub fn after(&self, swept: &Swept) -> Self {
        let last = swept.last.as_ref().map(LastTransaction::from);
        Self {
            next: Some((&swept.until).into()),
            since: swept.since_after(self.since),
            last: last.or_else(|| self.last.clone()),
            ..self.clone()
        }
    }

    /// Whether its position still means what it did. One that is purged or badly archived does,
    /// and a round reports it.
    pub async fn holds(&self, servers: &mut Servers<'_>) -> Result<bool> {
        if self.source != servers.source.facts().identity.to_string() {
            return Ok(false);
        }
        let end = servers.binlog_end().await?;
        if self.position().is_some_and(|next| next > end) {
            return Ok(false);
        }
        let Some(last) = &self.last else {
            return Ok(true);
        };
        let read = async {
            servers.binlog.seek(&last.start.position()).await?;
            while servers.binlog.place() < (&end).into() {
                if let Some(passed) = Passed::of(servers.binlog.next().await?) {
                    return anyhow::Ok(LastTransaction::from(&passed) == *last);
                }
            }
            Ok(false)
        };
        read.await.or_else(|error| match error.downcast_ref() {
            Some(StreamError::Purged { .. } | StreamError::Archive { .. }) => Ok(true),
            Some(
                StreamError::Rejected { .. }
                | StreamError::NotABoundary(_)
                | StreamError::Corrupt(_),
            ) => Ok(false),
            _ => Err(error),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_stays_readable() {
        let stored = r#"{"source":"a","next":{"file":"binlog.000002","offset":900},"since":null,"last":{"file":"binlog.000002","offset":400,"logged":1798200000,"digest":7}}"#;
        let audit_position: AuditPosition = serde_json::from_str(stored).unwrap();
        assert_eq!(audit_position.position(), "binlog.000002:900".parse().ok());
        assert_eq!(serde_json::to_string(&audit_position).unwrap(), stored);
    }
}
