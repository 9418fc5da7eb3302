//! Why a stream cannot go on.

use std::path::PathBuf;

use protocol::Position;

use super::Start;
use super::purge::PurgeRisk;
use crate::connection::SqlError;
use crate::model::Identity;

#[derive(Debug, thiserror::Error)]
pub enum StreamError {
    #[error(
        "the source's binlog no longer has {wanted}: it was purged or reset; if the files are archived, add them with --binlog-dir DIR ({cause})"
    )]
    Purged { wanted: Start, cause: SqlError },
    /// The account lacks `REPLICATION SLAVE`. The message has the `GRANT`.
    #[error(transparent)]
    Denied(SqlError),
    /// The source will not read from there, as when the offset is past the end or inside an event.
    #[error("cannot read the binlog from {wanted}: {cause}")]
    Rejected { wanted: Start, cause: SqlError },
    #[error("cannot read the binlog from {0}: no transaction begins there")]
    NotABoundary(Position),
    #[error("cannot read the binlog at {0}")]
    Corrupt(protocol::Error),
    /// File names and offsets mean something else on the new server.
    #[error("another server now answers at the source's address: {found} in place of {expected}")]
    OtherServer {
        expected: Box<Identity>,
        found: Box<Identity>,
    },
    #[error(
        "the source's binlog at {0} is not what it was before the connection was lost: it was reset, or cut short by a crash"
    )]
    Rewritten(Position),
    #[error(
        "server id {id} is {holder}, and using it would disturb replication; choose another --server-id, or leave the option out"
    )]
    ServerIdTaken { id: u32, holder: &'static str },
    #[error("cannot use the archived binlog {}: {problem}", path.display())]
    Archive { path: PathBuf, problem: String },
    #[error("{0}")]
    WouldPurge(Box<PurgeRisk>),
    #[error(
        "{server} keeps its binlog in a storage engine (binlog_storage_engine={engine}), which has no file positions and which this version cannot read; only binlog files are supported"
    )]
    BinlogInEngine { server: String, engine: String },
    #[error("the binlog cannot be read past an earlier error")]
    Failed,
    /// The source is out of reach, after any retries, or refuses the login.
    #[error(transparent)]
    Connection(#[from] SqlError),
}

impl StreamError {
    /// Whether we chose not to read, and nothing has failed.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::WouldPurge(_) | Self::BinlogInEngine { .. })
    }
}

impl From<protocol::Error> for StreamError {
    fn from(error: protocol::Error) -> Self {
        Self::Corrupt(error)
    }
}
