//! A logged-in connection that speaks packets: plain queries and the replication commands.

use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use mysql_common::constants::{CapabilityFlags, Command};
use mysql_common::packets::{BinlogDumpFlags, ComBinlogDump, ComRegisterSlave};
use mysql_common::proto::MySerialize;
use protocol::{MySqlGtidSet, Position};

use super::login::{self, LoginResult};
use super::wire::{Wire, server_error, take_length, take_string};
use super::{Failure, SqlError, TextRow, settings, transport, within};
use crate::dialect::{Dialect, Variables};
use crate::settings::Endpoint;

const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);
const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);

pub struct PacketConnection {
    wire: Wire,
    session: LoginResult,
    endpoint: Endpoint,
    max_packet: usize,
}

impl PacketConnection {
    pub async fn connect(endpoint: &Endpoint) -> Result<Self, SqlError> {
        let (wire, session) = within(LOGIN_TIMEOUT, login::log_in(endpoint))
            .await
            .map_err(|failure| SqlError::connecting(endpoint, failure))?;
        let mut connection = Self {
            wire,
            session,
            endpoint: endpoint.clone(),
            max_packet: 0,
        };
        let variables = settings::apply(&mut connection).await?;
        connection.max_packet = variables
            .parse("max_allowed_packet")
            .ok_or_else(|| SqlError::unexpected(endpoint, "it has no max_allowed_packet"))?;
        // A proxy greets with a version of its own.
        let (version, session) = (variables.text("version"), &mut connection.session);
        if let Some(dialect) = Dialect::from_version(version).filter(|it| *it != session.dialect) {
            (session.server_version, session.dialect) = (version.to_owned(), dialect);
        }
        Ok(connection)
    }

    /// The longest statement that the server takes in this session.
    pub fn max_packet(&self) -> usize {
        self.max_packet
    }

    pub fn session(&self) -> &LoginResult {
        &self.session
    }

    pub fn dialect(&self) -> Dialect {
        self.session.dialect
    }

    /// Gives up the connection for raw use, such as reading a dump.
    pub fn into_wire(self) -> Wire {
        self.wire
    }

    /// Ends a session that has no command in progress.
    pub fn quit(mut self) {
        transport::try_quit(&mut self.wire.transport);
    }

    /// Runs one statement. One that returns no columns gives no rows.
    pub async fn query(&mut self, statement: &str) -> Result<Vec<TextRow>, SqlError> {
        let outcome = within(COMMAND_TIMEOUT, async {
            let command = [&[Command::COM_QUERY as u8], statement.as_bytes()].concat();
            self.send(&command).await?;
            self.read_result().await
        })
        .await;
        self.named(outcome)
    }

    pub async fn variables(&mut self, names: &[&str]) -> Result<Variables, SqlError> {
        Ok(Variables::from_rows(
            &self.query(&Variables::query("GLOBAL", names)).await?,
        ))
    }

    /// Enters this connection in the source's list of replicas.
    pub async fn register(&mut self, server_id: u32, host: &str) -> Result<(), SqlError> {
        let mut command = Vec::new();
        let register = ComRegisterSlave::new(server_id).with_hostname(host.as_bytes());
        register.serialize(&mut command);
        self.relay(&command).await
    }

    /// Sends a command whose answer is a bare OK.
    pub async fn relay(&mut self, command: &[u8]) -> Result<(), SqlError> {
        let outcome = within(COMMAND_TIMEOUT, async {
            self.send(command).await?;
            self.read().await.map(drop)
        })
        .await;
        self.named(outcome)
    }

    /// Asks for the binlog from a file and offset. An empty name means the oldest file, or on
    /// MariaDB the GTIDs in `@slave_connect_state`.
    pub async fn dump(
        &mut self,
        server_id: u32,
        flags: u16,
        file: &str,
        offset: u32,
    ) -> Result<(), SqlError> {
        let mut command = Vec::new();
        ComBinlogDump::new(server_id)
            .with_flags(BinlogDumpFlags::from_bits_retain(flags))
            .with_filename(file.as_bytes())
            .with_pos(offset)
            .serialize(&mut command);
        let outcome = within(COMMAND_TIMEOUT, self.send(&command)).await;
        self.named(outcome)
    }

    /// Asks MySQL for every transaction that is not in an encoded GTID set. mysql_common's
    /// packet would need the set in its own types.
    pub async fn dump_after_gtids(
        &mut self,
        server_id: u32,
        flags: u16,
        set: &MySqlGtidSet,
    ) -> Result<(), SqlError> {
        let mut command = vec![Command::COM_BINLOG_DUMP_GTID as u8];
        command.put_u16_le(flags);
        command.put_u32_le(server_id);
        command.put_u32_le(0); // No file name.
        command.put_u64_le(Position::FIRST_EVENT);
        let mut encoded = Vec::new();
        set.encode(&mut encoded);
        command.put_u32_le(encoded.len() as u32);
        command.put_slice(&encoded);
        let outcome = within(COMMAND_TIMEOUT, self.send(&command)).await;
        self.named(outcome)
    }

    /// The next event of a short dump, or `None` at its end.
    pub async fn next_event(&mut self) -> Result<Option<Bytes>, SqlError> {
        let outcome = within(COMMAND_TIMEOUT, self.read()).await;
        let payload = self.named(outcome)?;
        Ok((payload.first() == Some(&0)).then(|| payload.slice(1..)))
    }

    fn named<T>(&self, outcome: Result<T, Failure>) -> Result<T, SqlError> {
        outcome.map_err(|failure| SqlError::new(&self.endpoint, failure))
    }

    async fn send(&mut self, command: &[u8]) -> Result<(), Failure> {
        self.wire.codec.reset_sequence();
        self.wire.write(command).await
    }

    async fn read(&mut self) -> Result<Bytes, Failure> {
        let payload = self.wire.read().await?;
        server_error(&payload).map_or(Ok(payload), Err)
    }

    async fn read_result(&mut self) -> Result<Vec<TextRow>, Failure> {
        let malformed = || Failure::malformed("a result that cannot be read");
        // An OK packet begins with 0, which reads as no columns.
        let columns = take_length(&mut &self.read().await?[..]).ok_or_else(malformed)?;
        if columns == 0 {
            return Ok(Vec::new());
        }
        let mut names = Vec::new();
        for _ in 0..columns {
            names.push(column_name(&self.read().await?).ok_or_else(malformed)?);
        }
        let names: Arc<[String]> = names.into();
        if !self
            .session
            .capabilities
            .contains(CapabilityFlags::CLIENT_DEPRECATE_EOF)
        {
            self.read().await?;
        }
        let mut rows = Vec::new();
        loop {
            let payload = self.read().await?;
            // A row begins with 0xfe only if its first value alone fills a packet.
            if payload.first() == Some(&0xfe) && payload.len() < 0xff_ffff {
                return Ok(rows);
            }
            rows.push(TextRow::new(
                names.clone(),
                cells(&payload, names.len()).ok_or_else(malformed)?,
            ));
        }
    }
}

fn column_name(mut definition: &[u8]) -> Option<String> {
    // The catalog, the schema, the table's alias and the table come first.
    for _ in 0..4 {
        take_string(&mut definition)?;
    }
    Some(String::from_utf8_lossy(take_string(&mut definition)?).into_owned())
}

fn cells(mut row: &[u8], count: usize) -> Option<Vec<Option<Vec<u8>>>> {
    (0..count)
        .map(|_| match row {
            // MySQL 5.7 leaves the last cell out of SHOW SLAVE HOSTS for a replica without a UUID.
            [] => Some(None),
            [0xfb, rest @ ..] => {
                row = rest;
                Some(None)
            }
            _ => take_string(&mut row).map(|value| Some(value.to_vec())),
        })
        .collect()
}
