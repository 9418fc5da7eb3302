//! Which replication channel an error belongs to.
//!
//! MariaDB's parallel workers leave the connection's name out, so their records look like those
//! of the default connection.

use protocol::Gtid;

use super::record::ErrorRecord;
use crate::server::{Servers, SqlError};

pub struct ChannelFilter {
    name: String,
    /// A record without a name is certainly the default channel's.
    names_are_reliable: bool,
    /// The server ids of the sources of the other channels, unless ours is among them.
    other_sources: Vec<u32>,
}

impl ChannelFilter {
    pub async fn new(servers: &mut Servers<'_>) -> Result<Self, SqlError> {
        const WORKERS: &str = "slave_parallel_threads";
        let variables = servers.replica.variables(&[WORKERS]).await?;
        let channel = servers.replica.channel();
        let mut all = channel.others.iter().chain([&channel.status]);
        let has_default = all.any(|status| status.channel.is_empty());
        let others = (channel.others.iter()).filter_map(|status| status.source.server_id);
        let ours = servers.source.facts().identity.server_id;
        Ok(ChannelFilter {
            name: channel.status.channel.clone(),
            names_are_reliable: has_default && !variables.is_on(WORKERS),
            other_sources: others.filter(|&id| id != ours).collect(),
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// In doubt an error is ours: if our source's binlog lacks it, it is refused and not lost.
    pub fn includes(&self, error: &ErrorRecord) -> bool {
        match error.gtid {
            _ if error.is_pasted => true,
            Some(Gtid::MariaDb(gtid)) if error.channel.is_empty() && !self.names_are_reliable => {
                !self.other_sources.contains(&gtid.server_id)
            }
            _ => error.is_on_channel(&self.name),
        }
    }
}
