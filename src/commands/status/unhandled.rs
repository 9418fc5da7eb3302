//! Counts the errors in the replica's log that no run has handled.

use std::collections::HashSet;

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use tokio::time::{Instant, timeout_at};

use super::{StatusArgs, by};
use crate::connection::Sql;
use crate::model::{ReplicaName, ServerFacts};
use crate::monitor::Threads;
use crate::mysql::{Instance, Visibility, hidden_errors};
use crate::record::{ChannelId, ErrorStatus, PatchLog};
use crate::server::Server;
use crate::suspects::error_log::{
    ErrorId, ErrorRecord, KeptPipes, LogEntry, LogSource, LogTime, is_aftermath,
};
use crate::suspects::fixers::is_lock_conflict;

pub struct Counts {
    channels: Vec<OfChannel>,
    /// Why there may be more.
    pub incomplete: Option<anyhow::Error>,
}

struct OfChannel {
    name: String,
    patch_log: PatchLog,
    /// MariaDB logs one failure again for each further row of its statement.
    errors: HashSet<ErrorId>,
    /// Records that cannot be read, and places at which some are lost. A run refuses each.
    unreadable: u64,
}

impl Counts {
    /// Where there may be more, none is no answer.
    pub fn of(&self, channel: &str) -> Option<u64> {
        let of_channel = self.channels.iter().find(|it| it.name == channel)?;
        Some(of_channel.errors.len() as u64 + of_channel.unreadable)
            .filter(|it| *it > 0 || self.incomplete.is_none())
    }

    /// MariaDB's workers do not name their channel, so a run on any channel may have handled it.
    fn add(&mut self, error: &ErrorRecord) {
        let is_new = |it: &OfChannel| it.patch_log.error_status(error) == ErrorStatus::New;
        if !self.channels.iter().all(is_new) {
            return;
        }
        let candidates = (self.channels.iter_mut()).filter(|it| error.may_be_on_channel(&it.name));
        if let Some(channel) = candidates.min_by_key(|it| !error.is_on_channel(&it.name)) {
            channel.errors.insert(error.id);
        }
    }
}

pub async fn count(
    mut sql: Sql,
    facts: &ServerFacts,
    replica_name: &ReplicaName,
    channels: &[Threads],
    args: &StatusArgs,
    deadline: Instant,
) -> Result<Counts> {
    let finding = async {
        let source = LogSource::find(&mut sql, facts, &args.log_error).await?;
        Ok((source.reach(&mut sql).await?, source))
    };
    let (reach, source) = by(deadline, "the replica", finding).await?;
    let mut log = source.read(&KeptPipes::default())?;
    let statuses = channels.iter().map(|it| it.status.clone());
    let mut replica = Instance::without_source(sql, facts.clone(), statuses)
        .ok_or_else(|| anyhow!("the replica has no channel"))?;
    let settings = async { Ok((hidden_errors(&mut replica).await?, replica.clock().await?)) };
    let (visibility, clock) = by(deadline, "the replica", settings).await?;
    let since = (args.since.map(|age| Timestamp::now().checked_sub(age))).transpose()?;
    let zone = TimeZone::fixed(clock.offset);
    let is_old = |time: Option<LogTime>| {
        (since.zip(time)).is_some_and(|(since, time)| time.instant(&zone) < since)
    };

    let is_present_stop = |error: &ErrorRecord| {
        (channels.iter().flat_map(|it| &it.stop)).any(|stop| stop.may_be_same_stop(error))
    };

    let mut counts = Counts {
        channels: Vec::new(),
        incomplete: None,
    };
    if let Some(reach) = reach.filter(|it| since < Some(it.oldest))
        && visibility.skips_errors()
    {
        counts.incomplete = Some(anyhow!(
            "{reach}, so earlier ones are unknown; run `st-replication-patcher verify` once, and \
             give a --since that the table covers"
        ));
    }
    for name in channels.iter().map(|it| it.status.channel.clone()) {
        let scope = ChannelId::new(replica_name.clone(), &name);
        counts.channels.push(OfChannel {
            patch_log: PatchLog::open(args.records.patch_log()?, &scope)?,
            errors: HashSet::new(),
            unreadable: 0,
            name,
        });
    }
    while Instant::now() < deadline
        && let Ok(batch) = timeout_at(deadline, log.next_batch()).await
    {
        let Some(entries) = batch? else {
            return Ok(counts);
        };
        for entry in entries {
            match entry {
                LogEntry::Error(error)
                    if needs_handling(&error, &visibility)
                        && !is_old(error.time)
                        && !is_present_stop(&error) =>
                {
                    counts.add(&error);
                }
                LogEntry::NoRecord(_) if args.log_error.is_empty() => {}
                LogEntry::Unreadable(lost) | LogEntry::NoRecord(lost) if !is_old(lost.time) => {
                    for channel in &mut counts.channels {
                        channel.unreadable += u64::from(lost.may_be_on_channel(&channel.name));
                    }
                }
                _ => {}
            }
        }
    }
    counts.incomplete = Some(anyhow!(
        "the error log was not read to its end in time; rotate it, or raise --timeout"
    ));
    Ok(counts)
}

/// The replica tries again after a lock conflict, unless it is told to skip those. A worker that
/// gives up does so for another's error, which is counted.
fn needs_handling(error: &ErrorRecord, visibility: &Visibility) -> bool {
    !is_aftermath(error.code)
        && (!is_lock_conflict(error.code) || visibility.is_on_skip_list(error.code))
}
