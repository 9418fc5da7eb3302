//! What a replica says between its login and its dump.
//!
//! The source answers, on a connection of the `--upstream` account. That account can read tables
//! and the replica's may not, so only the statements that replicas are known to send get through.

use std::sync::LazyLock;
use std::time::Duration;

use bytes::Buf;
use mysql_common::io::ParseBuf;
use mysql_common::packets::ComBinlogDump;
use protocol::Position;
use regex::Regex;
use tokio_util::sync::CancellationToken;

use super::{DumpRequest, Front, packets};
use crate::connection::{Failure, PacketConnection, SqlError, Wire};
use crate::model::Identity;
use crate::proxy::journal::Request;
use crate::proxy::setup::no_semi_sync;

const QUIT: u8 = 0x01;
const QUERY: u8 = 0x03;
const PING: u8 = 0x0e;
const BINLOG_DUMP: u8 = 0x12;
const REGISTER: u8 = 0x15;
const BINLOG_DUMP_GTID: u8 = 0x1e;

const NOT_SUPPORTED: u16 = 1235;
const ONLY_REPLICATION: &str = "this is the proxy of st-replication-patcher, which serves only a \
    replica's own commands; for anything else connect to the source itself, which \
    st-replication-patcher does with --upstream h=HOST,P=PORT";

#[derive(Debug, PartialEq, Eq)]
enum Question {
    /// The source answers it, with these columns.
    Relayed(&'static [&'static str]),
    /// No answer depends on it.
    CharacterSet,
    SemiSync,
    Other,
}

fn pattern(text: &str) -> Regex {
    Regex::new(&format!("(?i){text}")).expect("the pattern is constant")
}

fn classify(query: &str) -> Question {
    static PATTERNS: LazyLock<[Regex; 5]> = LazyLock::new(|| {
        let (name, text) = ("[a-z0-9_]+", r"'[^'\\]*'");
        let global = format!(r"@@(global\.)?{name}");
        let setting = format!("(@{name}|skip_replication) *= *([0-9]+|{text}|{global})");
        let function = format!(r"(unix_timestamp|version)\(\)|binlog_gtid_pos\({text}, *[0-9]+\)");
        let names = format!(r"like {text}|where variable_name in \({text}(,{text})*\)");
        [
            "(?s)^set .*@rpl_semi_sync".to_owned(),
            format!("^set names {name}$"),
            format!("^set +{setting}(, *{setting})*$"),
            format!("^select ({global}|@{name}|{function})$"),
            format!("^show (global )?variables ({names})$"),
        ]
        .map(|text| pattern(&text))
    });
    match PATTERNS
        .iter()
        .position(|known| known.is_match(query.trim()))
    {
        Some(0) => Question::SemiSync,
        Some(1) => Question::CharacterSet,
        Some(2) => Question::Relayed(&[]),
        Some(3) => Question::Relayed(&["Value"]),
        Some(4) => Question::Relayed(&["Variable_name", "Value"]),
        _ => Question::Other,
    }
}

fn heartbeat_period(query: &str) -> Option<Duration> {
    static SETTING: LazyLock<Regex> = LazyLock::new(|| pattern("_heartbeat_period *= *([0-9]+)"));
    Some(Duration::from_nanos(
        SETTING.captures(query)?[1].parse().ok()?,
    ))
}

fn connect_state(query: &str) -> Option<String> {
    static SETTING: LazyLock<Regex> =
        LazyLock::new(|| pattern("@slave_connect_state *= *'([^']*)'"));
    Some(SETTING.captures(query)?[1].to_owned())
}

fn dump_position(command: &[u8]) -> Option<Position> {
    let dump: ComBinlogDump = ParseBuf(command).parse(()).ok()?;
    Some(Position::new(dump.filename(), dump.pos().into()))
}

/// The replica's id in a command that registers it or asks for a dump.
fn server_id(command: &[u8]) -> Option<u32> {
    let offset = match *command.first()? {
        BINLOG_DUMP => 7,
        BINLOG_DUMP_GTID => 3,
        _ => 1,
    };
    command.get(offset..)?.try_get_u32_le().ok()
}

/// `None` if the client leaves without asking for a dump.
pub async fn serve(
    front: &Front,
    mut replica: Wire,
    mut source: PacketConnection,
) -> Result<Option<DumpRequest>, Failure> {
    let lost = |error: SqlError| Failure::Unusable(error.to_string());
    let variables = source.variables(&Identity::VARIABLES).await;
    let source_identity = Identity::from_variables(&variables.map_err(lost)?);
    let mut heartbeat = None;
    let mut received = None;
    let mut refusal = None;
    loop {
        replica.codec.reset_sequence();
        let command = match replica.read().await {
            Ok(command) if command.first() != Some(&QUIT) => command,
            outcome => {
                source.quit();
                return outcome.map(|_| None);
            }
        };
        let answer = match command[..] {
            [QUERY, ref query @ ..] => {
                let query = String::from_utf8_lossy(query);
                heartbeat = heartbeat_period(&query).or(heartbeat);
                received = connect_state(&query).or(received);
                match classify(&query) {
                    Question::Relayed([]) => relayed(source.query(&query).await, |_| ok()),
                    Question::Relayed(columns) => relayed(source.query(&query).await, |rows| {
                        packets::result(columns, &rows)
                    }),
                    Question::CharacterSet => Ok(ok()),
                    // An error here would stop the replica with no word of why.
                    Question::SemiSync => {
                        refusal = Some(no_semi_sync("turn semi-sync off on the replica"));
                        Ok(ok())
                    }
                    Question::Other => Ok(unsupported()),
                }
            }
            [PING, ..] => Ok(ok()),
            [kind @ (REGISTER | BINLOG_DUMP | BINLOG_DUMP_GTID), ..] => {
                if server_id(&command) != Some(front.replica_server_id) {
                    refusal = Some(format!(
                        "this proxy serves only the replica with server_id {}; start another for \
                         each further replica",
                        front.replica_server_id
                    ));
                }
                match (kind, &refusal) {
                    (REGISTER, Some(_)) => Ok(ok()),
                    (REGISTER, None) => relayed(source.relay(&command).await, |()| ok()),
                    (_, Some(why)) => {
                        source.quit();
                        replica.write(&packets::refusal(why)).await?;
                        return Err(Failure::Unusable(why.clone()));
                    }
                    (_, None) => {
                        let mut source = source.into_wire();
                        source.codec.reset_sequence();
                        source.write(&command).await?;
                        return Ok(Some(DumpRequest {
                            replica,
                            source,
                            source_identity,
                            start: dump_position(&command).filter(|_| kind == BINLOG_DUMP),
                            request: received
                                .zip(dump_position(&command))
                                .map(|(received, at)| Request { received, at }),
                            heartbeat: heartbeat.filter(|period| !period.is_zero()),
                            ended: CancellationToken::new(),
                        }));
                    }
                }
            }
            _ => Ok(unsupported()),
        };
        for payload in answer.map_err(lost)? {
            replica.write(&payload).await?;
        }
    }
}

fn ok() -> Vec<Vec<u8>> {
    vec![packets::ok(&[])]
}

fn unsupported() -> Vec<Vec<u8>> {
    vec![packets::error(NOT_SUPPORTED, ONLY_REPLICATION)]
}

/// The source's own errors go to the replica, which knows which of them to expect.
fn relayed<T>(
    outcome: Result<T, SqlError>,
    encode: impl FnOnce(T) -> Vec<Vec<u8>>,
) -> Result<Vec<Vec<u8>>, SqlError> {
    outcome.map(encode).or_else(|error| match error.failure() {
        Failure::Server { code, message } if !error.is_connection_lost() => {
            Ok(vec![packets::error(*code, message)])
        }
        _ => Err(error),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_replicas_own_questions_reach_the_source() {
        for query in [
            "SELECT binlog_gtid_pos('binlog.000001',4)",
            "SET @slave_connect_state='0-1-9,1-2-3'",
            "SET @master_binlog_checksum = @@global.binlog_checksum, @source_binlog_checksum = @@global.binlog_checksum",
            "SHOW VARIABLES LIKE 'SERVER_ID'",
        ] {
            assert!(matches!(classify(query), Question::Relayed(_)), "{query}");
        }
        for query in [
            "SET @rpl_semi_sync_slave= 1",
            "SET  @a=1, @rpl_semi_sync_replica = 1",
        ] {
            assert_eq!(classify(query), Question::SemiSync, "{query}");
        }
        for query in [
            "SELECT * FROM d.t",
            "SELECT @@server_id; SELECT * FROM d.t",
            "SELECT @@server_id\nFROM d.t",
            "SET @a=(SELECT v FROM d.t)",
            r"SET @a='\',@b=',@c=(SELECT v FROM d.t)#'",
            "SET @a=1, GLOBAL read_only=1",
            "SET @@global.read_only=1",
        ] {
            assert_eq!(classify(query), Question::Other, "{query}");
        }
    }
}
