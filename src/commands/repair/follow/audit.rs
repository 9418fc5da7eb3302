//! The audit without end: its place in the source's binlog, and the checkpoint that keeps it.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use protocol::Position;
use tokio::time::Instant;
use tracing::{info, warn};

use super::audit_position::AuditPosition;
use super::queue::{Job, Task};
use crate::commands::repair::RepairArgs;
use crate::commands::repair::audit::first_bounds;
use crate::model::{BinlogOffset, ReplicaStatus};
use crate::record::{ChannelId, Checkpoint};
use crate::report::Report;
use crate::server::Servers;
use crate::session::next_page;
use crate::suspects::{Sweep, Swept};

const SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// How long a binlog that cannot be read is left alone. Each try costs the source some dumps.
const STALL_PAUSE: Duration = Duration::from_secs(3);
/// Another server logs the same transactions in a slightly different order.
const OVERLAP_SECONDS: i64 = 60;

/// A part of the binlog to audit. One without an end reaches to the replica's position.
pub struct AuditRange {
    pub start: AuditPosition,
    until: Option<Position>,
}

impl AuditRange {
    pub fn origin(&self) -> Sweep {
        Sweep::audit(self.start.position(), self.start.since, self.until.clone())
    }

    pub fn is_retry(&self) -> bool {
        self.until.is_some()
    }

    pub fn widen(&mut self, other: Self) {
        if other.start.position() < self.start.position() {
            self.start = other.start;
        }
        self.until = self
            .until
            .take()
            .zip(other.until)
            .map(|(one, other)| one.max(other));
    }
}

pub struct Audit {
    /// A dry run has none.
    checkpoint: Option<Checkpoint<AuditPosition>>,
    saved: Option<(AuditPosition, Instant)>,
    /// Everything before it has been given to a round.
    cursor: AuditPosition,
    is_due: bool,
    /// The replica's and the stream's positions when they were last looked at.
    seen: Option<(Option<Position>, BinlogOffset)>,
    /// The last round ended short of the replica.
    is_behind: bool,
    replica_lag: Duration,
    stall: Option<Stall>,
}

/// A time in which no round could be begun.
struct Stall {
    since: Instant,
    next_try: Instant,
}

impl Audit {
    pub async fn new(
        servers: &mut Servers<'_>,
        scope: &ChannelId,
        args: &RepairArgs,
        report: &mut Report,
    ) -> Result<Self> {
        let checkpoint = match args.policy.dry_run {
            true => None,
            false => Some(Checkpoint::<AuditPosition>::earliest(
                &args.records.state_dir()?,
                "audit",
                scope,
            )),
        };
        let stored = match &checkpoint {
            Some(checkpoint) if args.from.is_none() => checkpoint.load()?,
            _ => None,
        };
        let (from, since) = first_bounds(servers, args).await?;
        let filter = args.policy.filter.as_options();
        if let Some(stored) = &stored
            && let Some(position) = stored.position()
        {
            info!("the audit goes on from its checkpoint at {position}");
            if let Some(former) = stored.filter.as_ref().filter(|_| stored.filter != filter) {
                report.notice(format!(
                    "up to {position} the audit ran with {former}, and what that left out went unchecked; \
                     --from audits it again"
                ));
            }
        }
        let mut cursor =
            stored.unwrap_or_else(|| AuditPosition::new(servers, from.as_ref(), since));
        cursor.filter = filter;
        Ok(Self {
            checkpoint,
            saved: None,
            cursor,
            is_due: true,
            seen: None,
            is_behind: false,
            replica_lag: Duration::ZERO,
            stall: None,
        })
    }

    /// After a failover or a reset, positions say nothing, and the audit finds its place by time.
    pub async fn take_up(&mut self, servers: &mut Servers<'_>, report: &mut Report) -> Result<()> {
        self.is_due = true;
        if self.cursor.holds(servers).await? {
            return Ok(());
        }
        let logged = self.cursor.logged();
        let since = logged
            .map(|logged| logged - OVERLAP_SECONDS)
            .or(self.cursor.since);
        if let Some(position) = self.cursor.position() {
            let time = since.and_then(|since| Timestamp::from_second(since).ok());
            let start = time.map_or("its beginning".to_owned(), |time| {
                format!("what it logged since {time}")
            });
            report.notice(format!(
                "the source's binlog is no longer the one that was audited up to {position}; the \
                 audit goes on in the present one, from {start}, and what only the former had \
                 after {position} went unchecked; `st-replication-patcher verify` checks every \
                 row"
            ));
        }
        let filter = self.cursor.filter.take();
        self.cursor = AuditPosition::new(servers, None, since);
        self.cursor.filter = filter;
        Ok(())
    }

    /// An idle pair costs no round.
    pub fn note(&mut self, status: &ReplicaStatus, streamed: BinlogOffset) {
        let now = Some((status.executed.clone(), streamed));
        self.is_due |= match &self.stall {
            Some(stall) => Instant::now() >= stall.next_try,
            None => self.seen != now,
        };
        self.seen = now;
        self.replica_lag = Duration::from_secs(status.seconds_behind.unwrap_or(0));
    }

    pub fn is_due(&self) -> bool {
        self.is_due
    }

    pub fn place(&self) -> Option<BinlogOffset> {
        self.cursor.position().as_ref().map(BinlogOffset::from)
    }

    pub fn next_stretch(&mut self) -> Option<Task> {
        std::mem::take(&mut self.is_due).then(|| {
            Task::new(Job::Stretch(AuditRange {
                start: self.cursor.clone(),
                until: None,
            }))
        })
    }

    /// Narrows a stretch to what its round took in. Returns the part of a retry that did not fit.
    pub fn covered(
        &mut self,
        stretch: &mut AuditRange,
        swept: &Swept,
        report: &mut Report,
    ) -> Option<AuditRange> {
        let mut next = stretch.start.after(swept);
        if stretch
            .start
            .position()
            .is_some_and(|from| from < swept.from)
        {
            // The round reports what was purged, and a retry has no need to.
            stretch.start.move_to(&swept.from);
        }
        let page = next_page(swept, report);
        if let Some(resumption) = &swept.resumption {
            next.move_to(resumption);
        }
        let has_more = page.is_some();
        match stretch.until.replace(swept.until.clone()) {
            Some(until) => (has_more && next.position().is_some_and(|next| next < until))
                .then_some(AuditRange {
                    start: next,
                    until: Some(until),
                }),
            None => {
                (self.cursor, self.is_behind, self.is_due) = (next, swept.has_more, has_more);
                self.stall = None;
                None
            }
        }
    }

    /// Keeps its place while the binlog is out of reach, and counts that time as lag.
    pub fn stall(&mut self) {
        let now = Instant::now();
        self.stall = Some(Stall {
            since: self.stall.as_ref().map_or(now, |stall| stall.since),
            next_try: now + STALL_PAUSE,
        });
    }

    pub fn go_back_to(&mut self, unsettled: Option<&AuditPosition>) {
        if let Some(unsettled) = unsettled {
            self.cursor = unsettled.clone();
        }
    }

    /// How far the audit is behind the replica.
    pub fn lag(&self) -> Option<Duration> {
        let behind = self
            .cursor
            .logged()
            .filter(|_| self.is_behind)
            .map(|logged| {
                let age = Timestamp::now().as_second() - logged;
                Duration::from_secs(age.try_into().unwrap_or(0)).saturating_sub(self.replica_lag)
            });
        behind.max(self.stall.as_ref().map(|stall| stall.since.elapsed()))
    }

    pub fn save_now_and_then(&mut self, unsettled: Option<&AuditPosition>) -> Result<()> {
        match &self.saved {
            Some((_, time)) if time.elapsed() < SAVE_INTERVAL => Ok(()),
            _ => self.save(unsettled),
        }
    }

    fn save(&mut self, unsettled: Option<&AuditPosition>) -> Result<()> {
        let settled = unsettled.unwrap_or(&self.cursor);
        if let Some(checkpoint) = &self.checkpoint
            && self
                .saved
                .as_ref()
                .is_none_or(|(saved, _)| saved != settled)
        {
            checkpoint.store(settled)?;
            self.saved = Some((settled.clone(), Instant::now()));
        }
        Ok(())
    }

    /// Saves the checkpoint, and says how far the audit has got.
    pub fn finish(&mut self, unsettled: Option<&AuditPosition>) -> Option<String> {
        if let Err(error) = self.save(unsettled) {
            warn!("{error:#}; the next run audits some transactions again");
        }
        let position = unsettled.unwrap_or(&self.cursor).position()?;
        Some(format!("audited up to {position}"))
    }
}
