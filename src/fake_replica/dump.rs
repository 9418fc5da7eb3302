//! One connection that has asked for the binlog.

use std::sync::atomic::Ordering;
use std::time::Duration;

use protocol::{Batch, Dump, DumpCodec, Position};
use tokio::io::AsyncReadExt;
use tokio::time::{Instant, timeout_at};
use tokio_util::codec::Decoder;

use super::server_id::{self, REPORTED_HOST, ServerIds};
use super::{GtidStart, Start, StreamCounters, StreamError, StreamOptions};
use crate::connection::{Failure, PacketConnection, SqlError, Wire};
use crate::server::{Action, Denial, Identity, Variables, account_name};
use crate::settings::Endpoint;

const NON_BLOCKING: u16 = 0x01;
/// On MariaDB, annotation events, without which offsets cannot be counted. On MySQL, heartbeats
/// with 64-bit offsets.
const WHOLE_OFFSETS: u16 = 0x02;

pub struct DumpConnection {
    wire: Wire,
    codec: DumpCodec,
    pub server_ids: ServerIds,
    pub source: Identity,
    /// Where the log ended just before the dump, if this one ends and the account may ask.
    pub log_end: Option<Position>,
    /// Kept here so that a caller who keeps cancelling still finds a dead connection.
    waiting_since: Option<Instant>,
}

impl DumpConnection {
    /// `server_ids` are those that an earlier connection of this stream has already checked.
    pub async fn open(
        endpoint: &Endpoint,
        options: &StreamOptions,
        server_ids: Option<ServerIds>,
        start: &Start,
    ) -> Result<Self, StreamError> {
        let mut connection = PacketConnection::connect(endpoint).await?;
        // The server's default limit applies to SHOW too.
        connection
            .query("SET SESSION sql_select_limit=18446744073709551615")
            .await?;
        let source = Identity::from_variables(&Variables::from_rows(
            &connection
                .query(&Variables::query(&Identity::VARIABLES))
                .await?,
        ));
        if let Some(expected) = options
            .source
            .as_ref()
            .filter(|expected| !expected.is_same_server(&source))
        {
            connection.quit();
            return Err(StreamError::OtherServer {
                expected: expected.clone().into(),
                found: source.into(),
            });
        }
        let mut server_ids = match server_ids {
            Some(ids) => ids,
            None => server_id::choose(&mut connection, source.server_id, options).await?,
        };
        let server_id = server_ids.take();
        connection
            .query(&session_variables(server_id, options.heartbeat, start))
            .await?;
        let log_end = if options.follow {
            None
        } else {
            log_end(&mut connection).await?
        };
        match connection.register(server_id, REPORTED_HOST).await {
            Err(error) if error.is_denied() => {
                return Err(explain_denial(connection, endpoint, error).await);
            }
            outcome => outcome?,
        }
        request(&mut connection, server_id, options.follow, start).await?;
        let wire = connection.into_wire();
        let codec = DumpCodec::new(wire.codec.clone());
        Ok(Self {
            wire,
            codec,
            server_ids,
            source,
            log_end,
            waiting_since: None,
        })
    }

    /// The events that have arrived, or `None` if the source has ended the dump. Cancel-safe.
    pub async fn read(
        &mut self,
        silence_limit: Duration,
        counters: &StreamCounters,
    ) -> Result<Option<Batch>, Failure> {
        let Wire {
            transport,
            received,
            ..
        } = &mut self.wire;
        loop {
            match self.codec.decode(received)? {
                Some(Dump::Events(batch)) => return Ok(Some(batch)),
                Some(Dump::End) => return Ok(None),
                Some(Dump::Error(error)) => return Err(error.into()),
                None => {}
            }
            let deadline = *self.waiting_since.get_or_insert_with(Instant::now) + silence_limit;
            let count = timeout_at(deadline, transport.read_buf(received))
                .await
                .map_err(|_| Failure::TimedOut(silence_limit))??;
            if count == 0 {
                return Err(Failure::Closed);
            }
            self.waiting_since = None;
            counters.bytes.fetch_add(count as u64, Ordering::Relaxed);
        }
    }
}

/// User variables are how a replica states its abilities. A server ignores those of other versions.
fn session_variables(server_id: u32, heartbeat: Duration, start: &Start) -> String {
    // MySQL 5.7 lists a replica without a UUID in a malformed row, which breaks other clients.
    let uuid = format!("00000000-0000-0000-0000-{server_id:012x}");
    let nanoseconds = heartbeat.as_nanos();
    let mut statement = format!(
        "SET @master_binlog_checksum=@@global.binlog_checksum, @source_binlog_checksum=@@global.binlog_checksum, \
         @master_heartbeat_period={nanoseconds}, @source_heartbeat_period={nanoseconds}, @mariadb_slave_capability=4, \
         @slave_uuid='{uuid}', @replica_uuid='{uuid}'"
    );
    if let Start::AfterGtids(GtidStart::MariaDb(set)) = start {
        statement += &format!(", @slave_connect_state='{set}'");
    }
    statement
}

async fn log_end(connection: &mut PacketConnection) -> Result<Option<Position>, SqlError> {
    match connection
        .query(connection.dialect().show_binlog_status())
        .await
    {
        Ok(rows) => Ok(rows
            .first()
            .and_then(|row| Some(Position::new(row.text(0)?, row.parse(1)?)))),
        Err(error) if error.is_denied() => Ok(None),
        Err(error) => Err(error),
    }
}

async fn request(
    connection: &mut PacketConnection,
    server_id: u32,
    follow: bool,
    start: &Start,
) -> Result<(), SqlError> {
    const FIRST_EVENT: u32 = Position::FIRST_EVENT as u32;
    let flags = if follow {
        WHOLE_OFFSETS
    } else {
        WHOLE_OFFSETS | NON_BLOCKING
    };
    match start {
        // The command has 32 bits for the offset. Beyond them, the file is read up to it.
        Start::At(position) => {
            let offset = u32::try_from(position.offset).unwrap_or(FIRST_EVENT);
            connection
                .dump(server_id, flags, &position.file, offset)
                .await
        }
        Start::Oldest | Start::AfterGtids(GtidStart::MariaDb(_)) => {
            connection.dump(server_id, flags, "", FIRST_EVENT).await
        }
        Start::AfterGtids(GtidStart::MySql(set)) => {
            let mut encoded = Vec::new();
            set.encode(&mut encoded);
            connection
                .dump_after_gtids(server_id, flags, &encoded)
                .await
        }
    }
}

async fn explain_denial(
    mut connection: PacketConnection,
    endpoint: &Endpoint,
    error: SqlError,
) -> StreamError {
    let rows = connection
        .query("SELECT CURRENT_USER()")
        .await
        .unwrap_or_default();
    let user = rows
        .first()
        .and_then(|row| row.text(0))
        .unwrap_or(endpoint.user.as_str().into());
    let denial = Denial {
        role: endpoint.role,
        dialect: connection.dialect(),
        account: account_name(&user),
        action: Action::ReadBinlog,
    };
    connection.quit();
    StreamError::Denied(error.with_advice(denial.to_string()))
}

/// What an error in the middle of a dump from `wanted` means.
pub fn classify(cause: SqlError, wanted: Start) -> StreamError {
    const CANNOT_READ_BINLOG: u16 = 1236;
    const FILE_NOT_FOUND: u16 = 29;
    // The servers give every reason the same code, and do not translate these parts.
    const GONE: [&str; 5] = [
        "Could not find first log",
        "Could not open log file",
        "Could not find GTID state",
        "purged",
        "not found",
    ];
    match cause.failure() {
        Failure::Server {
            code: FILE_NOT_FOUND,
            ..
        } => StreamError::Purged { wanted, cause },
        Failure::Server {
            code: CANNOT_READ_BINLOG,
            message,
        } if GONE.iter().any(|words| message.contains(words)) => {
            StreamError::Purged { wanted, cause }
        }
        Failure::Server {
            code: CANNOT_READ_BINLOG,
            ..
        } => StreamError::Rejected { wanted, cause },
        _ => StreamError::Connection(cause),
    }
}
