//! The audit without end: its place in the source's binlog, and the checkpoint that keeps it.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use protocol::Position;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use tracing::{info, warn};

use super::agenda::{Job, Task};
use crate::commands::repair::RepairArgs;
use crate::commands::repair::audit::first_bounds;
use crate::commands::session::Session;
use crate::engine::{Swept, Work};
use crate::fake_replica::StreamError;
use crate::link::Link;
use crate::record::{Checkpoint, Scope};
use crate::report::{Outcome, Report, Subject};
use crate::server::{Place, ReplicaStatus};
use crate::suspects::sweep::Passed;

const SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// Another server logs the same transactions in a slightly different order.
const OVERLAP_SECONDS: i64 = 60;

/// A place between two transactions. This is the checkpoint's stored form.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmark {
    /// The identity of the server whose binlog this is.
    source: String,
    /// `None` is the beginning of its oldest file.
    next: Option<Spot>,
    /// Transactions logged before this time, in seconds since 1970, are still to be passed over.
    since: Option<i64>,
    /// The transaction before `next`, which shows whether the binlog is still the same.
    last: Option<Anchor>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Spot {
    file: String,
    offset: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Anchor {
    #[serde(flatten)]
    start: Spot,
    logged: u32,
    digest: u32,
}

impl From<&Position> for Spot {
    fn from(position: &Position) -> Self {
        Self {
            file: position.file.to_string(),
            offset: position.offset,
        }
    }
}

impl Spot {
    fn position(&self) -> Position {
        Position::new(&*self.file, self.offset)
    }
}

impl From<&Passed> for Anchor {
    fn from(passed: &Passed) -> Self {
        Self {
            start: (&passed.start).into(),
            logged: passed.logged,
            digest: passed.digest,
        }
    }
}

impl Bookmark {
    pub fn position(&self) -> Option<Position> {
        self.next.as_ref().map(Spot::position)
    }

    fn after(&self, swept: &Swept) -> Self {
        Self {
            source: self.source.clone(),
            next: Some((&swept.until).into()),
            since: None,
            last: swept
                .last
                .as_ref()
                .map(Anchor::from)
                .or_else(|| self.last.clone()),
        }
    }

    /// Whether its position still means what it did. A purged one does, and a round reports it.
    async fn holds(&self, link: &mut Link) -> Result<bool> {
        if self.source != link.pair.source_facts.identity.to_string() {
            return Ok(false);
        }
        let end = link.source_end().await?;
        if self.position().is_some_and(|next| next > end) {
            return Ok(false);
        }
        let Some(last) = &self.last else {
            return Ok(true);
        };
        let read = async {
            link.tape.seek(&last.start.position()).await?;
            while link.tape.place() < (&end).into() {
                if let Some(passed) = Passed::of(link.tape.next().await?) {
                    return anyhow::Ok(Anchor::from(&passed) == *last);
                }
            }
            Ok(false)
        };
        read.await.or_else(|error| match error.downcast_ref() {
            Some(StreamError::Purged { .. }) => Ok(true),
            Some(
                StreamError::Rejected { .. }
                | StreamError::NotABoundary(_)
                | StreamError::Corrupt(_),
            ) => Ok(false),
            _ => Err(error),
        })
    }
}

/// A part of the binlog to audit. One without an end reaches to the replica's position.
pub struct Stretch {
    pub start: Bookmark,
    until: Option<Position>,
}

impl Stretch {
    pub fn work(&self) -> Work {
        Work::Audit {
            from: self.start.position(),
            since: self.start.since,
            until: self.until.clone(),
        }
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
    checkpoint: Option<Checkpoint<Bookmark>>,
    saved: Option<(Bookmark, Instant)>,
    /// Everything before it has been given to a round.
    cursor: Bookmark,
    is_due: bool,
    /// The replica's and the stream's positions when they were last looked at.
    seen: Option<(Option<Position>, Place)>,
    /// The last round ended short of the replica.
    is_behind: bool,
    replica_lag: Duration,
}

impl Audit {
    pub async fn new(session: &mut Session, args: &RepairArgs) -> Result<Self> {
        let link = &mut session.engine.link;
        let scope = Scope::new(link.pair.replica_identity(), link.pair.channel());
        let checkpoint = match args.policy.dry_run {
            true => None,
            false => Some(Checkpoint::<Bookmark>::new(
                &args.records.state_dir()?,
                "audit",
                &scope,
            )),
        };
        let stored = match &checkpoint {
            Some(checkpoint) if args.from.is_none() => checkpoint.load()?,
            _ => None,
        };
        if let Some(position) = stored.as_ref().and_then(Bookmark::position) {
            info!("the audit goes on from its checkpoint at {position}");
        }
        let (from, since) = first_bounds(link, args).await?;
        Ok(Self {
            checkpoint,
            saved: None,
            cursor: stored.unwrap_or_else(|| Bookmark {
                source: link.pair.source_facts.identity.to_string(),
                next: from.as_ref().map(Spot::from),
                since,
                last: None,
            }),
            is_due: true,
            seen: None,
            is_behind: false,
            replica_lag: Duration::ZERO,
        })
    }

    /// After a failover or a reset, positions say nothing, and the audit finds its place by time.
    pub async fn take_up(&mut self, link: &mut Link, report: &mut Report) -> Result<()> {
        self.is_due = true;
        if self.cursor.holds(link).await? {
            return Ok(());
        }
        let logged = self.cursor.last.as_ref().map(|last| i64::from(last.logged));
        let since = logged
            .map(|logged| logged - OVERLAP_SECONDS)
            .or(self.cursor.since);
        if let Some(position) = self.cursor.position() {
            let time = since.and_then(|since| Timestamp::from_second(since).ok());
            let start = time.map_or("its beginning".to_owned(), |time| {
                format!("what it logged since {time}")
            });
            report.notice(format!(
                "the source's binlog is no longer the one that was audited up to {position}; the audit goes on \
                 in the present one, from {start}, and what only the former held after {position} went unchecked"
            ));
        }
        self.cursor = Bookmark {
            source: link.pair.source_facts.identity.to_string(),
            next: None,
            since,
            last: None,
        };
        Ok(())
    }

    /// An idle pair costs no round.
    pub fn note(&mut self, status: &ReplicaStatus, streamed: Place) {
        let now = Some((status.executed.clone(), streamed));
        self.is_due |= self.seen != now;
        self.seen = now;
        self.replica_lag = Duration::from_secs(status.seconds_behind.unwrap_or(0));
    }

    pub fn is_due(&self) -> bool {
        self.is_due
    }

    pub fn place(&self) -> Option<Place> {
        self.cursor.position().as_ref().map(Place::from)
    }

    pub fn next_stretch(&mut self) -> Option<Task> {
        std::mem::take(&mut self.is_due).then(|| {
            Task::new(Job::Stretch(Stretch {
                start: self.cursor.clone(),
                until: None,
            }))
        })
    }

    /// Narrows a stretch to what its round took in. Returns the part of a retry that did not fit.
    pub fn covered(
        &mut self,
        stretch: &mut Stretch,
        swept: &Swept,
        report: &mut Report,
    ) -> Option<Stretch> {
        let mut next = stretch.start.after(swept);
        let from = stretch
            .start
            .position()
            .unwrap_or_else(|| swept.from.clone());
        if from < swept.from {
            // The round reports what was purged, and a retry has no need to.
            stretch.start.next = Some((&swept.from).into());
        }
        if let Some(resumption) = &swept.resumption {
            let reason =
                format!("it cannot be read, so all from {from} to {resumption} went unchecked");
            report.unsettled(Subject::Other("the binlog"), Outcome::Refused, &reason);
            next.next = Some(resumption.into());
        }
        let has_more = swept.has_more || swept.resumption.is_some();
        match stretch.until.replace(swept.until.clone()) {
            Some(until) => (has_more && next.position().is_some_and(|next| next < until))
                .then_some(Stretch {
                    start: next,
                    until: Some(until),
                }),
            None => {
                (self.cursor, self.is_behind, self.is_due) = (next, swept.has_more, has_more);
                None
            }
        }
    }

    pub fn go_back_to(&mut self, unsettled: Option<&Bookmark>) {
        if let Some(unsettled) = unsettled {
            self.cursor = unsettled.clone();
        }
    }

    /// How far the audit is behind the replica.
    pub fn lag(&self) -> Option<Duration> {
        let last = self.cursor.last.as_ref().filter(|_| self.is_behind)?;
        let age = Timestamp::now().as_second() - i64::from(last.logged);
        Some(Duration::from_secs(age.try_into().ok()?).saturating_sub(self.replica_lag))
    }

    pub fn save_now_and_then(&mut self, unsettled: Option<&Bookmark>) -> Result<()> {
        match &self.saved {
            Some((_, time)) if time.elapsed() < SAVE_INTERVAL => Ok(()),
            _ => self.save(unsettled),
        }
    }

    fn save(&mut self, unsettled: Option<&Bookmark>) -> Result<()> {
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
    pub fn finish(&mut self, unsettled: Option<&Bookmark>) -> Option<String> {
        if let Err(error) = self.save(unsettled) {
            warn!("{error:#}; the next run audits some transactions again");
        }
        let position = unsettled.unwrap_or(&self.cursor).position()?;
        Some(format!("audited up to {position}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_stays_readable() {
        let stored = r#"{"source":"a","next":{"file":"binlog.000002","offset":900},"since":null,"last":{"file":"binlog.000002","offset":400,"logged":1798200000,"digest":7}}"#;
        let bookmark: Bookmark = serde_json::from_str(stored).unwrap();
        assert_eq!(bookmark.position(), "binlog.000002:900".parse().ok());
        assert_eq!(serde_json::to_string(&bookmark).unwrap(), stored);
    }
}
