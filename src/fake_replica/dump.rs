//! One connection that has asked for the binlog.

use std::time::Duration;

use bytes::BytesMut;
use protocol::{Batch, Dump, DumpCodec, Position};
use tokio::io::AsyncReadExt;
use tokio::time::{Instant, timeout_at};
use tokio_util::codec::Decoder;

use super::purge::{NEEDED_FOR_PURGE, PurgeCheck, Purging};
use super::server_id::{self, REPORTED_HOST, ServerIds};
use super::socket::Socket;
use super::watch::ServerWatch;
use super::{Start, StreamCounters, StreamError, StreamOptions};
use crate::connection::{
    CANNOT_READ_BINLOG, Denial, Failure, PacketConnection, Sql, SqlError, account_name,
};
use crate::dialect::{Action, Variables};
use crate::model::Identity;
use crate::settings::Endpoint;

const STORAGE_ENGINE: &str = "binlog_storage_engine";
/// A dump that we have left counts as a reader until the server fails to send a heartbeat.
const HEARTBEAT_WHILE_COUNTED: Duration = Duration::from_millis(100);

const LARGE_BUFFER_BYTES: usize = 4 << 20;

const NON_BLOCKING: u16 = 0x01;
/// On MariaDB, annotation events, without which offsets cannot be counted. On MySQL, heartbeats
/// with 64-bit offsets.
const WHOLE_OFFSETS: u16 = 0x02;

pub struct DumpConnection {
    socket: Socket,
    received: BytesMut,
    codec: DumpCodec,
    watch: Option<ServerWatch>,
    denial: Denial,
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
        let names = [
            &Identity::VARIABLES[..],
            &[STORAGE_ENGINE, NEEDED_FOR_PURGE],
        ]
        .concat();
        let variables = connection.variables(&names).await?;
        let source = Identity::from_variables(&variables);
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
        if let Err(error) = check_storage(&variables, endpoint) {
            connection.quit();
            return Err(error);
        }
        let rows = connection.query("SELECT CURRENT_USER()").await?;
        let user = rows.first().and_then(|row| row.text(0));
        let denial = Denial {
            role: endpoint.role,
            dialect: connection.dialect(),
            account: account_name(user.as_deref().unwrap_or(&endpoint.user)),
            action: Action::ReadBinlog,
        };
        let mut server_ids = match server_ids {
            Some(ids) => ids,
            None => server_id::choose(&mut connection, source.server_id, options).await?,
        };
        let server_id = server_ids.take();

        let mut heartbeat = options.heartbeat;
        let mut purge = None;
        if let Some(needed) = variables.parse::<u64>(NEEDED_FOR_PURGE) {
            let mut check = PurgeCheck::new(endpoint, options.replica_file.clone());
            let purging = check.look(&mut connection).await;
            match purging.map_err(|error| explain(error, &denial))? {
                Purging::AtRisk(risk) => {
                    connection.quit();
                    return Err(StreamError::WouldPurge(risk.into()));
                }
                purging => purge = Some((check, purging)),
            }
            if needed > 0 {
                heartbeat = heartbeat.min(HEARTBEAT_WHILE_COUNTED);
            }
        }

        connection
            .query(&session_variables(server_id, heartbeat))
            .await?;
        let log_end = if options.follow {
            None
        } else {
            log_end(&mut connection).await?
        };
        // MariaDB would take us for a replica, and `SHUTDOWN WAIT FOR ALL SLAVES` would wait for us.
        if !connection.dialect().is_mariadb()
            && let Err(error) = connection.register(server_id, REPORTED_HOST).await
        {
            connection.quit();
            return Err(explain(error, &denial));
        }
        request(&mut connection, server_id, options.follow, start).await?;
        let wire = connection.into_wire();
        let socket = Socket::new(wire.transport);
        let watch = purge
            .map(|(check, purging)| {
                ServerWatch::start(endpoint, &source, check, purging, socket.clone())
            })
            .transpose()
            .map_err(|error| SqlError::new(endpoint, error.into()))?;
        Ok(Self {
            socket,
            received: wire.received,
            codec: DumpCodec::new(wire.codec),
            watch,
            denial,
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
        let received = &mut self.received;
        loop {
            let is_large = received.len() > LARGE_BUFFER_BYTES;
            let decoded = self.codec.decode(received)?;
            if is_large && decoded.is_some() {
                // Any later event in this buffer would keep all of it alive.
                *received = BytesMut::from(&received[..]);
            }
            match decoded {
                Some(Dump::Events(batch)) => return Ok(Some(batch)),
                Some(Dump::End) => return Ok(None),
                Some(Dump::Error(error)) => return Err(error.into()),
                None => {}
            }
            let deadline = *self.waiting_since.get_or_insert_with(Instant::now) + silence_limit;
            let count = timeout_at(deadline, self.socket.read_buf(received))
                .await
                .map_err(|_| Failure::TimedOut(silence_limit))??;
            if count == 0 {
                return Err(Failure::Closed);
            }
            self.waiting_since = None;
            counters.bytes.inc_by(count as u64);
        }
    }

    /// What a failure of this dump, which began at `wanted`, means. `None` if we closed it ourselves
    /// for the sake of a replica, so that a new one must see whether that is still needed.
    pub fn explain(self, cause: SqlError, wanted: Start) -> Option<StreamError> {
        let was_closed = self.watch.is_some_and(ServerWatch::has_found_risk);
        (!was_closed).then(|| match cause.is_denied() {
            true => explain(cause, &self.denial),
            false => classify(cause, wanted),
        })
    }
}

/// Refuses a server whose binlog no dump of ours can read, before anything relies on its positions.
pub async fn require_binlog_files(server: &mut Sql) -> Result<(), StreamError> {
    let variables = Variables::read(server, &[STORAGE_ENGINE]).await?;
    check_storage(&variables, server.endpoint())
}

fn check_storage(variables: &Variables, server: &Endpoint) -> Result<(), StreamError> {
    match variables.text(STORAGE_ENGINE) {
        "" => Ok(()),
        engine => Err(StreamError::BinlogInEngine {
            server: server.to_string(),
            engine: engine.to_owned(),
        }),
    }
}

/// User variables are how a replica states its abilities. A server ignores those of other versions.
fn session_variables(server_id: u32, heartbeat: Duration) -> String {
    // MySQL 5.7 lists a replica without a UUID in a malformed row, which breaks other clients.
    let uuid = format!("00000000-0000-0000-0000-{server_id:012x}");
    let nanoseconds = heartbeat.as_nanos();
    format!(
        "SET @master_binlog_checksum=@@global.binlog_checksum, @source_binlog_checksum=@@global.binlog_checksum, \
         @master_heartbeat_period={nanoseconds}, @source_heartbeat_period={nanoseconds}, @mariadb_slave_capability=4, \
         @slave_uuid='{uuid}', @replica_uuid='{uuid}', @rpl_semi_sync_slave=0, @rpl_semi_sync_replica=0"
    )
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
    let (file, offset) = match start {
        // The command has 32 bits for the offset. Beyond them, the file is read up to it.
        Start::At(at) => (&*at.file, u32::try_from(at.offset).unwrap_or(FIRST_EVENT)),
        Start::Oldest => ("", FIRST_EVENT),
        Start::AfterGtids(set) => return connection.dump_after_gtids(server_id, flags, set).await,
    };
    connection.dump(server_id, flags, file, offset).await
}

fn explain(error: SqlError, denial: &Denial) -> StreamError {
    match error.is_denied() {
        true => StreamError::Denied(error.with_advice(denial.to_string())),
        false => error.into(),
    }
}

fn classify(cause: SqlError, wanted: Start) -> StreamError {
    const FILE_NOT_FOUND: u16 = 29;
    // The servers give every reason the same code, and do not translate these parts.
    const GONE: [&str; 5] = [
        "Could not find first log",
        "Could not open log file",
        "Could not find GTID state",
        "purged",
        "not found",
    ];
    let Failure::Server { code, message } = cause.failure() else {
        return cause.into();
    };
    let is_gone = GONE.iter().any(|words| message.contains(words));
    match (*code, is_gone) {
        (FILE_NOT_FOUND, _) | (CANNOT_READ_BINLOG, true) => StreamError::Purged { wanted, cause },
        (CANNOT_READ_BINLOG, false) => StreamError::Rejected { wanted, cause },
        _ => cause.into(),
    }
}
