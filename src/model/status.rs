//! `SHOW REPLICA STATUS`, typed and under one set of names.

use std::time::Duration;

use protocol::{MariaDbGtidSet, MySqlGtidSet, Position, ServerUuid};

use super::Filters;
use crate::settings::{Address, Tls};

/// One replication channel at one moment.
#[derive(Clone, Debug)]
pub struct ReplicaStatus {
    /// Empty for the default channel.
    pub channel: String,
    pub receiver: IoThread,
    pub applier_running: bool,
    /// What the applier says it is doing.
    pub applier_state: String,
    pub receiver_error: Option<ThreadError>,
    pub applier_error: Option<ThreadError>,
    /// When the applier had that error, as MySQL writes it.
    pub applier_error_time: String,
    /// A lower bound on what has been applied. Unknown until the first event after a change of source.
    pub executed: Option<Position>,
    pub received: Option<Position>,
    /// The relay log that the applier is in.
    pub relay_log: String,
    pub seconds_behind: Option<u64>,
    /// The configured delay; zero for none.
    pub delay: Duration,
    pub remaining_delay: Option<Duration>,
    /// The applier was last started with `UNTIL`.
    pub has_until_condition: bool,
    /// Events that the applier will skip when it is next started.
    pub skip_counter: u64,
    pub source: SourceSettings,
    /// Whether the channel finds its place by GTID. Transactions can have GTIDs even if not.
    pub uses_gtid: bool,
    /// `MASTER_USE_GTID=current_pos`: the channel goes on after the replica's own writes.
    pub uses_current_pos: bool,
    pub gtids: GtidProgress,
    /// Incomplete until [`Filters::new`] has added how the server treats letter case.
    pub filters: Filters,
}

/// The state of the IO thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IoThread {
    Stopped,
    Connecting,
    Running,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ThreadError {
    pub code: u16,
    pub message: String,
}

/// How the channel reaches its source, and whom it found there.
#[derive(Clone, Debug)]
pub struct SourceSettings {
    pub host: String,
    pub port: u16,
    pub user: String,
    /// Its paths are those of the replica's host.
    pub tls: Tls,
    /// Unknown until the channel has connected since the replica started.
    pub server_id: Option<u32>,
    /// MySQL only. It survives a restart.
    pub uuid: Option<ServerUuid>,
}

impl SourceSettings {
    pub fn address(&self) -> Address {
        Address::Tcp {
            host: self.host.clone(),
            port: self.port,
        }
    }
}

#[derive(Clone, Debug)]
pub enum GtidProgress {
    /// `applied` is `gtid_slave_pos`, which all channels share.
    MariaDb {
        received: MariaDbGtidSet,
        applied: MariaDbGtidSet,
    },
    /// `executed` is the whole server's.
    MySql {
        retrieved: MySqlGtidSet,
        executed: MySqlGtidSet,
    },
}

impl ReplicaStatus {
    /// After a failover, the old source's binlog no longer says what the replica should hold. Nor
    /// does it for a table that has been filtered out since. `earlier` may still show the id of the
    /// source before `source_id`.
    pub fn change_from(&self, earlier: &Self, source_id: u32) -> Option<String> {
        let address = self.source.address();
        let is_other = |id: &u32| *id != source_id && Some(*id) != earlier.source.server_id;
        if address != earlier.source.address() {
            Some(format!("it has been pointed at {address}"))
        } else if let Some(id) = self.source.server_id.filter(is_other) {
            Some(format!(
                "it now replicates from another source, with server_id {id}"
            ))
        } else {
            (self.filters != earlier.filters)
                .then(|| "its replication filters have been changed".to_owned())
        }
    }

    /// The applier has then rolled its transaction back.
    pub fn has_stopped_on_error(&self) -> bool {
        !self.applier_running && self.applier_error.is_some()
    }

    /// An error stops only its own thread, and `STOP SLAVE` leaves it in the status.
    pub fn has_both_threads_stopped(&self) -> bool {
        !self.applier_running && self.receiver == IoThread::Stopped
    }

    pub fn is_caught_up(&self) -> bool {
        self.receiver == IoThread::Running && self.applier_running && self.seconds_behind == Some(0)
    }

    pub fn is_channel(&self, name: &str) -> bool {
        self.channel.to_lowercase() == name.to_lowercase()
    }
}

/// The channel whose rows are repaired.
#[derive(Clone, Debug)]
pub struct Channel {
    /// As it was when the pair was found, or when a proxy last looked.
    pub status: ReplicaStatus,
    pub filters: Filters,
    /// The replica's other channels.
    pub others: Vec<ReplicaStatus>,
}
