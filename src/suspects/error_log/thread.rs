//! The lines in which a replica says that a replication thread has started, ended or skipped.

use std::sync::Arc;

use protocol::{MariaDbGtidSet, Position};

use super::line::Header;
use super::record::{ApplierPlace, LogLocation, ThreadChange, ThreadNote};

/// `message` is what follows the header.
pub fn read(header: Header, message: &str, origin: &LogLocation) -> Option<ThreadNote> {
    let named = message.strip_prefix("Master '");
    let (connection, message) = (named.and_then(|rest| rest.split_once("': ")))
        .map_or((None, message), |(name, rest)| (Some(name), rest));
    let own = (message.strip_prefix("Slave ")).or(message.strip_prefix("Replica "));

    let (channel, change) = if let Some(rest) = own.and_then(|s| s.strip_prefix("SQL thread ")) {
        let (channel, rest) = match rest.strip_prefix("for channel '") {
            Some(rest) => rest.split_once("' ")?,
            None => (connection.unwrap_or(""), rest),
        };
        let change = match rest.split_once(',')?.0 {
            "initialized" => ThreadChange::Started(place(rest)?),
            "exiting" => ThreadChange::Ended(place(rest)?),
            _ => return None,
        };
        (Some(channel), change)
    } else if own.is_some_and(|s| s.starts_with("I/O:") || s.starts_with("I/O for channel")) {
        let named = between(message, " for channel '", "': ");
        let change = header.is_error().then_some(ThreadChange::ReceiverFailed)?;
        (named.or(connection), change)
    } else if message.starts_with("Error running query, ") {
        (connection, ThreadChange::Ended(place(message)?))
    } else if message.starts_with("'SQL_") && message.contains("_SKIP_COUNTER=") {
        (connection, ThreadChange::Skipped)
    } else {
        return None;
    };
    Some(ThreadNote {
        change,
        channel: channel.map(Arc::from),
        thread: header.thread,
        time: header.time,
        origin: origin.clone(),
    })
}

/// Reads `log 'FILE' [at ]position N`, and MariaDB's `GTID position '...'`.
fn place(text: &str) -> Option<ApplierPlace> {
    let (file, rest) = text.split_once(" log '")?.1.split_once("' ")?;
    let (_, offset) = rest.split_once("position ")?;
    let offset = offset.split(|c: char| !c.is_ascii_digit()).next()?;
    let gtids = between(rest, "; GTID position '", "'");
    Some(ApplierPlace {
        position: Position::new(file, offset.parse().ok()?),
        gtids: gtids.and_then(|gtids| gtids.parse::<MariaDbGtidSet>().ok()),
    })
}

fn between<'a>(text: &'a str, before: &str, after: &str) -> Option<&'a str> {
    Some(text.split_once(before)?.1.split_once(after)?.0)
}
