//! Looks for a failed transaction in a MySQL replica's own binlog.

use anyhow::Result;
use protocol::{Body, Event, Gtid, MySqlGtid, MySqlGtidSet, Position};

use super::StopOutcome;
use crate::fake_replica::{Start, StreamError};
use crate::model::{GtidProgress, ReplicaStatus};
use crate::mysql::{Pair, file_in_use_at};
use crate::server::{Binlog, BinlogCursor, Replica, Server, Servers};
use crate::suspects::error_log::{ErrorRecord, EventKind};

/// Workers commit out of order by less than this many microseconds of the source's time.
const REORDERING: u64 = 600_000_000;

/// What a transaction is known by in the binlogs of both servers.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LoggedId {
    Gtid(MySqlGtid),
    /// Its server, and the microsecond of its first commit.
    Commit(u32, u64),
}

/// `stood_at` is the applier's position at the stop.
pub async fn stop_outcome(
    pair: &mut Pair,
    binlog: &mut BinlogCursor,
    status: &ReplicaStatus,
    error: &ErrorRecord,
    stood_at: Option<&Position>,
) -> Result<StopOutcome> {
    let GtidProgress::MySql { executed, .. } = &status.gtids else {
        return Ok(StopOutcome::Pending);
    };
    let end = (error.file.clone()).zip(error.end_log_pos);
    let end = end.map(|(file, end)| Position::new(file, end));
    // A channel that goes by position may give transactions GTIDs of its own.
    let gtid = match error.gtid {
        Some(Gtid::MySql(gtid)) if status.uses_gtid => Some(gtid),
        _ => None,
    };
    let is_passed = match (gtid, &end, stood_at) {
        (Some(gtid), ..) => executed.contains(&gtid),
        (_, Some(end), _) => status.executed.as_ref() >= Some(end),
        (_, _, Some(start)) => status.executed.as_ref() > Some(start),
        _ => false,
    };
    if !is_passed {
        return Ok(StopOutcome::Pending);
    }

    let unproven = |cause: &str| Ok(StopOutcome::Unproven(cause.to_owned()));
    let names = ["log_bin", "log_slave_updates", "log_replica_updates"];
    let variables = pair.replica.variables(&names).await?;
    if !variables.is_on(names[0]) || !names[1..].iter().any(|name| variables.is_on(name)) {
        return unproven("the replica does not write what it applies to a binlog");
    }
    let identity = match gtid {
        Some(gtid) => Some(LoggedId::Gtid(gtid)),
        None => identify(&mut pair.servers(binlog), error, end.as_ref(), stood_at).await?,
    };
    let own_binlog = pair.replica.own_binlog();
    let start = match identity {
        Some(LoggedId::Gtid(gtid)) => Start::AfterGtids(without(executed, gtid)),
        Some(LoggedId::Commit(..)) => {
            // A stopped applier adds little to the file that was in use at its error.
            let zone = jiff::tz::TimeZone::fixed(pair.replica.clock().await?.offset);
            let time = error.time.map_or(0, |time| time.instant(&zone).as_second());
            file_in_use_at(&mut pair.replica.sql, &*own_binlog, time).await?
        }
        None => return unproven("the source's binlog does not identify the transaction"),
    };
    match has_changes(&*own_binlog, start, identity).await {
        Ok(Some(true)) => Ok(StopOutcome::Applied),
        Ok(Some(false)) => Ok(StopOutcome::Skipped),
        Ok(None) => unproven("the replica's own binlog does not contain the transaction"),
        Err(StreamError::Connection(error)) if error.is_connection_lost() => Err(error.into()),
        Err(error) => unproven(&format!("the replica's own binlog cannot be read: {error}")),
    }
}

/// Finds the transaction in the source's binlog, by its failed event or as the next after a place.
async fn identify(
    servers: &mut Servers<'_>,
    error: &ErrorRecord,
    end: Option<&Position>,
    stood_at: Option<&Position>,
) -> Result<Option<LoggedId>> {
    let start = end.map(|end| servers.binlog.boundary_before(end));
    let Some(start) = start.or(stood_at.cloned()) else {
        return Ok(None);
    };
    let clocks = servers.clocks().await?;
    let latest = error.time.map_or(i64::MAX, |time| time.latest(&clocks));
    let (mut open, mut found) = (None, None);
    let search = servers.binlog.scout(Start::At(start), |event| {
        if event.begins().is_some() {
            // After a reset the same place holds a later transaction.
            open = identity_of(event).filter(|_| i64::from(event.header().timestamp) <= latest);
        }
        let is_statement = matches!(event.body(), Body::Statement(_));
        let fits = is_statement || error.event != Some(EventKind::Query);
        let is_reached = match end {
            Some(end) => event.transaction().is_some() && event.end_position() >= *end,
            None => event.begins().is_some(),
        };
        if is_reached && end.is_none_or(|end| fits && event.end_position() == *end) {
            found = open;
        }
        !is_reached
    });
    match search.await {
        Err(StreamError::Connection(error)) if error.is_connection_lost() => Err(error.into()),
        _ => Ok(found),
    }
}

fn identity_of(first: &Event) -> Option<LoggedId> {
    match first.begins()?.gtid {
        Some(Gtid::MySql(gtid)) => Some(LoggedId::Gtid(gtid)),
        _ => commit_of(first),
    }
}

/// MySQL 8 ends a GTID event's fixed part with the time of the commit on this server. If its top
/// bit is set, the time on the first server follows.
fn commit_of(first: &Event) -> Option<LoggedId> {
    const AT: usize = 1 + 16 + 8 + 1 + 16;
    const LENGTH: usize = 7;
    let time = |at: usize| {
        let mut bytes = [0; 8];
        bytes[..LENGTH].copy_from_slice(first.data().get(at..at + LENGTH)?);
        Some(u64::from_le_bytes(bytes))
    };
    let own = time(AT)?;
    let original = if own >> 55 == 0 {
        own
    } else {
        time(AT + LENGTH)?
    };
    (original != 0).then_some(LoggedId::Commit(first.header().server_id, original))
}

fn without(set: &MySqlGtidSet, gtid: MySqlGtid) -> MySqlGtidSet {
    let mut rest = MySqlGtidSet::default();
    for (uuid, tag, numbers) in set.ranges() {
        let (first, last) = numbers.clone().into_inner();
        let parts = match (uuid, tag) == (gtid.uuid, gtid.tag) && numbers.contains(&gtid.number) {
            true => vec![first..=gtid.number - 1, gtid.number + 1..=last],
            false => vec![numbers],
        };
        for part in parts.into_iter().filter(|part| !part.is_empty()) {
            rest.insert_range(uuid, tag, part);
        }
    }
    rest
}

/// Whether the replica logged the transaction with anything in it; `None` if it did not log it.
async fn has_changes(
    binlog: &dyn Binlog,
    start: Start,
    wanted: Option<LoggedId>,
) -> Result<Option<bool>, StreamError> {
    let mut stream = binlog.read(start).await?;
    let mut is_inside = false;
    while let Some(event) = stream.next().await? {
        if event.begins().is_some() {
            let identity = match wanted {
                Some(LoggedId::Commit(..)) => commit_of(event),
                _ => identity_of(event),
            };
            is_inside = identity == wanted;
            if let (Some(LoggedId::Commit(server, time)), Some(LoggedId::Commit(origin, then))) =
                (identity, wanted)
                && server == origin
                && time > then + REORDERING
            {
                break;
            }
        }
        if is_inside && matches!(event.body(), Body::Rows(_) | Body::Statement(_)) {
            return Ok(Some(true));
        } else if is_inside && event.ends().is_some() {
            return Ok(Some(false));
        }
    }
    Ok(None)
}
