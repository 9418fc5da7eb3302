//! Whether a dump of ours would let a server purge binlogs that it is keeping for a replica.
//!
//! MariaDB 11.4 and later expire no file while fewer than `slave_connections_needed_for_purge`
//! threads read the binlog. Every dump counts, registered or not, and no flag exempts one. So while
//! replicas are missing, we dump only if no file that they need is about to expire.

use std::sync::Arc;

use derive_more::Display;
use protocol::{EventType, Header, Position};

use crate::connection::{CANNOT_READ_BINLOG, PacketConnection, SqlError, TextRow};
use crate::dialect::Variables;
use crate::settings::Endpoint;

pub const NEEDED_FOR_PURGE: &str = "slave_connections_needed_for_purge";
/// Seconds. Ample for noticing a change, and for the server to notice that we have left.
const MARGIN: u64 = 60;

/// The setting that would make the file go.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq)]
pub enum PurgeTrigger {
    #[display("binlog_expire_logs_seconds")]
    Age,
    #[display("max_binlog_total_size")]
    TotalSize,
}

#[derive(Clone, Debug, Display)]
#[display(
    "reading the binlog could make {server} purge {}, which a replica may still need: \
     {limit} is about to reach that file, {NEEDED_FOR_PURGE} is {needed} with {connected} \
     replicas connected, and the server would count this connection as one; start the \
     replica's IO thread, or keep the files with `SET GLOBAL {limit} = 0`, or if no \
     replica needs them run `SET GLOBAL {NEEDED_FOR_PURGE} = 0`",
    file.as_deref().unwrap_or("its oldest file")
)]
pub struct PurgeRisk {
    server: String,
    /// `None` is the oldest.
    file: Option<Arc<str>>,
    needed: u64,
    connected: u64,
    pub limit: PurgeTrigger,
}

/// One look at the server.
#[derive(Debug)]
pub enum Purging {
    /// It purges the same files with or without readers.
    Regardless,
    /// It counts its readers, and one more does no harm just now.
    Safe,
    AtRisk(PurgeRisk),
}

struct Settings {
    needed: u64,
    expiry: u64,
    total_size: u64,
    file_size: u64,
    now: u64,
    has_several_domains: bool,
}

impl Settings {
    const QUERY: &str = "SELECT @@slave_connections_needed_for_purge, @@binlog_expire_logs_seconds, \
        @@max_binlog_total_size, @@max_binlog_size, UNIX_TIMESTAMP(), @@gtid_binlog_pos";

    fn parse(row: &TextRow) -> Option<Self> {
        Some(Self {
            needed: row.parse(0)?,
            expiry: row.parse(1)?,
            total_size: row.parse(2)?,
            file_size: row.parse(3)?,
            now: row.parse(4)?,
            has_several_domains: row.text(5)?.contains(','),
        })
    }

    fn expires_soon(&self, written: Option<u64>) -> bool {
        self.expiry > 0 && written.is_none_or(|time| time + self.expiry <= self.now + MARGIN)
    }
}

/// For a server that has [`NEEDED_FOR_PURGE`].
pub struct PurgeCheck {
    endpoint: Endpoint,
    /// The first file that the replica needs, if there is a replica and that is known.
    replica_file: Option<Arc<str>>,
    /// The file that was last looked at, and a time at or after which it was last written.
    written: Option<(Option<Arc<str>>, u64)>,
}

impl PurgeCheck {
    pub fn new(endpoint: &Endpoint, replica_file: Option<Arc<str>>) -> Self {
        Self {
            endpoint: endpoint.clone(),
            replica_file,
            written: None,
        }
    }

    pub async fn look(&mut self, server: &mut PacketConnection) -> Result<Purging, SqlError> {
        let rows = server.query(Settings::QUERY).await?;
        let settings = rows.first().and_then(Settings::parse).ok_or_else(|| {
            SqlError::unexpected(&self.endpoint, "its purge settings cannot be read")
        })?;
        if settings.needed == 0 || (settings.expiry, settings.total_size) == (0, 0) {
            return Ok(Purging::Regardless);
        }
        // This counts registered replicas. No dump of ours registers, whichever process has it.
        let query =
            "SHOW GLOBAL STATUS WHERE Variable_name IN ('Slaves_connected', 'Binlog_disk_use')";
        let status = Variables::from_rows(&server.query(query).await?);
        let connected = status.parse("Slaves_connected").unwrap_or(0);
        if connected >= settings.needed {
            return Ok(Purging::Safe);
        }

        // Where one replica is enough, ours would release the files before its own by connecting.
        // Its position does not tell where each of several domains stands.
        let is_enough = settings.needed == 1 && !settings.has_several_domains;
        let wanted = self.replica_file.clone().filter(|_| is_enough);
        let known = (self.written.as_ref()).filter(|(file, _)| *file == wanted);
        let mut written = known.map(|(_, time)| *time);
        if settings.total_size == 0 && !settings.expires_soon(written) {
            return Ok(Purging::Safe);
        }

        let (mut file, mut bytes) = (wanted.clone(), status.parse("Binlog_disk_use"));
        match server.query("SHOW BINARY LOGS").await {
            Ok(files) => {
                let is_wanted = |row: &TextRow| row.text(0).as_deref() == wanted.as_deref();
                let kept = &files[files.iter().position(is_wanted).unwrap_or(0)..];
                file = kept.first().and_then(|row| Some(row.text(0)?.into()));
                bytes = kept.iter().map(|row| row.parse::<u64>(1)).sum();
                // The server is writing it, and will write it once more to close it.
                written = written.max((kept.len() == 1).then_some(settings.now));
            }
            Err(error) if error.is_denied() => {}
            Err(error) => return Err(error),
        }
        if settings.expires_soon(written) && !settings.expires_soon(Some(settings.now)) {
            written = written.max(self.creation_time(file.as_deref()).await?);
        }
        self.written = written.map(|time| (wanted, time));

        let is_nearly_full = |bytes: u64| bytes + settings.file_size >= settings.total_size;
        let limit = if settings.expires_soon(written) {
            PurgeTrigger::Age
        } else if settings.total_size > 0 && bytes.is_none_or(is_nearly_full) {
            PurgeTrigger::TotalSize
        } else {
            return Ok(Purging::Safe);
        };
        Ok(Purging::AtRisk(PurgeRisk {
            server: self.endpoint.to_string(),
            file,
            needed: settings.needed,
            connected,
            limit,
        }))
    }

    /// When a file was begun, or `None` if the server does not have it.
    ///
    /// Only a dump tells, and one that ran on into the next file would release this one. So it
    /// starts where no event can be read: the server sends the file's first event, and gives up.
    async fn creation_time(&self, file: Option<&str>) -> Result<Option<u64>, SqlError> {
        /// An event that began here would have the first event's `created` field for its length,
        /// which is 0 or a time, and so too short or too long.
        const NO_EVENT: u32 = Position::FIRST_EVENT as u32 + 19 + 52 - 9;
        let mut connection = PacketConnection::connect(&self.endpoint).await?;
        connection
            .query("SET @master_binlog_checksum=@@global.binlog_checksum")
            .await?;
        (connection.dump(0, 0, file.unwrap_or(""), NO_EVENT)).await?;
        let mut created = None;
        loop {
            match connection.next_event().await {
                Ok(Some(event)) => {
                    let header = Header::parse(&event)
                        .filter(|header| header.event_type == EventType::FORMAT_DESCRIPTION);
                    created = created.or(header.map(|header| header.timestamp.into()));
                }
                Err(error) if error.code() != Some(CANNOT_READ_BINLOG) => return Err(error),
                _ => return Ok(created),
            }
        }
    }
}
