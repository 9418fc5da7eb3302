//! What a run leaves on disk: the patch log, saved rows and small state files.
//!
//! `docs/file-formats.md` specifies each format. Opening or reading never creates anything.

mod fields;
mod log_times;
mod patch_log;
mod rejoin;
mod replicas;
mod saved;
mod state;

use std::collections::BTreeSet;

use crate::model::ReplicaName;
pub use patch_log::{ErrorStatus, Handled, PatchLog};
pub use rejoin::{BinlogCopies, SkippedRange, UnfinishedRejoin};
pub use replicas::KnownReplica;
pub use saved::{
    RunFile, RunHeader, RunId, SavedChange, SavedRows, SavedTable, SavedWrite, WriteResult,
    WriteTarget,
};
pub use state::{Checkpoint, StateDir};

/// One channel of one replica. Several can share a patch log and a state directory.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct ChannelId {
    /// The replica's stable identity.
    pub replica: String,
    /// In lower case, as servers ignore the case of channel names; empty for the default channel.
    pub channel: String,
    /// Records under these names of the replica are read as well.
    #[serde(skip)]
    other_names: BTreeSet<String>,
}

impl ChannelId {
    pub fn new(replica: impl Into<ReplicaName>, channel: &str) -> Self {
        let ReplicaName { present, others } = replica.into();
        ChannelId {
            replica: present,
            channel: channel.to_lowercase(),
            other_names: others,
        }
    }

    /// For a record that concerns all channels of the replica.
    pub fn whole_server(&self) -> Self {
        Self {
            channel: String::new(),
            ..self.clone()
        }
    }

    /// Whether a record with that owner is this channel's.
    pub fn includes(&self, owner: &Self) -> bool {
        (self.as_stored()).any(|it| it.replica == owner.replica && it.channel == owner.channel)
    }

    /// Each form that it may have in a record, the present one first.
    fn as_stored(&self) -> impl Iterator<Item = Self> {
        let names = std::iter::once(&self.replica).chain(&self.other_names);
        names.map(|name| Self::new(name.as_str(), &self.channel))
    }
}
