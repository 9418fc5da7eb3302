//! Looks in the binlog for the moment at which the source committed the last transaction that the
//! replica received. MySQL 8 shows it to an account that may not read the relay log.

use anyhow::Result;
use protocol::{Body, Event, EventType, Position};

use super::one_history::{OneHistory, was_reset};
use crate::model::{BinlogOffset, ReplicaStatus};
use crate::server::{LastReceived, Servers, is_absent_or_bad};

const MICROSECONDS: u64 = 1_000_000;

enum InFile {
    /// The file is older than the commit, or holds it.
    NotReset,
    /// The file is younger.
    LookEarlier,
    Unknown,
}

/// `None` if the replica does not show the moment, or the files of that time are purged.
pub async fn compare(
    servers: &mut Servers<'_>,
    status: &ReplicaStatus,
) -> Result<Option<OneHistory>> {
    let Some(received) = &status.received else {
        return Ok(None);
    };
    let Some(LastReceived { committed, gtid }) = servers.replica.last_received().await? else {
        return Ok(None);
    };

    for file in (1..=received.file_number()).rev() {
        let offset = Position::FIRST_EVENT;
        let start = BinlogOffset { file, offset }.beside(&received.file);
        match servers
            .binlog
            .find(&start, |event| look(event, committed))
            .await
        {
            Ok(Some(InFile::NotReset)) => return Ok(Some(OneHistory::Proven)),
            Ok(Some(InFile::LookEarlier) | None) => {}
            Ok(Some(InFile::Unknown)) => return Ok(None),
            Err(error) if is_absent_or_bad(&error) => return Ok(None),
            Err(error) => return Err(error.into()),
        }
    }
    // Another server's GTID may have come by way of an earlier source, with that one's time.
    let uuid = servers.source.facts().identity.uuid;
    if status.uses_gtid && !uuid.is_some_and(|uuid| gtid.starts_with(&uuid.to_string())) {
        return Ok(None);
    }
    let finding = "the last transaction that the replica received is older than the first file";
    Ok(Some(OneHistory::Disproven(was_reset(finding))))
}

fn look(event: &Event, committed: u64) -> Option<InFile> {
    /// After the flags, the GTID and the logical clock. Its top bit is a flag.
    const COMMIT_TIME: std::ops::Range<usize> = 42..49;
    let header = event.header();
    match (event.body(), header.event_type) {
        // A file's time is in seconds, so within its first second the transactions must tell.
        (Body::FormatDescription(_), _) => {
            (u64::from(header.timestamp) < committed / MICROSECONDS).then_some(InFile::NotReset)
        }
        (_, EventType::GTID | EventType::ANONYMOUS_GTID) => {
            let Some(bytes) = event.data().get(COMMIT_TIME) else {
                return Some(InFile::Unknown);
            };
            let time = (bytes.iter().rev()).fold(0, |time, &byte| time << 8 | u64::from(byte));
            match (time & !(1 << 55)).cmp(&committed) {
                std::cmp::Ordering::Less => None,
                std::cmp::Ordering::Equal => Some(InFile::NotReset),
                std::cmp::Ordering::Greater => Some(InFile::LookEarlier),
            }
        }
        (_, EventType::TAGGED_GTID) => Some(InFile::Unknown),
        _ => None,
    }
}
