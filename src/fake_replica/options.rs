//! Where a stream begins and how it behaves.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use derive_more::Display;
use prometheus_client::metrics::counter::Counter;
use protocol::{MySqlGtidSet, Position};

use crate::model::Identity;
use crate::settings::ConnectionArgs;

#[derive(Clone, Debug, Display)]
pub enum Start {
    /// The beginning of a transaction, or any place between two.
    At(Position),
    /// The oldest file that the source has, or that the archive joins on to it without a gap.
    #[display("its oldest file")]
    Oldest,
    /// Every transaction that is not among these. MariaDB's own search is not to be relied on.
    #[display("the transactions after '{_0}'")]
    AfterGtids(MySqlGtidSet),
}

/// How long a lost source is waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Persistence {
    /// About half a minute: enough for a restart.
    Bounded,
    Endless,
}

#[derive(Clone, Debug, Default)]
pub struct StreamCounters {
    pub bytes: Counter,
    pub reconnects: Counter,
}

#[derive(Clone, Debug)]
pub struct StreamOptions {
    /// Wait for new events at the end of the log, instead of ending there.
    pub follow: bool,
    pub persistence: Persistence,
    /// How often an idle source sends a heartbeat.
    pub heartbeat: Duration,
    /// After this long without a byte, the connection is taken for dead.
    pub silence_limit: Duration,
    /// `None` draws one for each stream. The source allows one stream per id.
    pub server_id: Option<u32>,
    /// The real replica's id, which the source does not list while it is disconnected.
    pub replica_server_id: Option<u32>,
    /// The first file that the real replica needs, if that is known.
    pub replica_file: Option<Arc<str>>,
    /// The server that must answer. `None` accepts the first that does.
    pub source: Option<Identity>,
    pub binlog_dir: Option<PathBuf>,
    pub counters: StreamCounters,
}

impl Default for StreamOptions {
    fn default() -> Self {
        Self {
            follow: false,
            persistence: Persistence::Bounded,
            heartbeat: Duration::from_secs(1),
            silence_limit: Duration::from_secs(10),
            server_id: None,
            replica_server_id: None,
            replica_file: None,
            source: None,
            binlog_dir: None,
            counters: StreamCounters::default(),
        }
    }
}

impl StreamOptions {
    pub fn from_args(args: &ConnectionArgs) -> Self {
        Self {
            server_id: args.server_id,
            binlog_dir: args.binlog_dir.clone(),
            ..Self::default()
        }
    }
}
