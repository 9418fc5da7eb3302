//! The pipeline that every mode shares.
//!
//! ```text
//! open        examine                                  mend                  conclude
//! suspects -> what should the row be? -> compare  ->   guards -> write  ->   record
//! ```
//!
//! A mode hands the [`Engine`] some [`Work`]. That becomes a [`Round`], which is stepped until
//! every suspect is settled or the mode stops waiting.

mod conclude;
mod confirm;
mod evidence;
mod examine;
mod exclusions;
mod first_pending;
mod gaps;
mod ledger;
mod limits;
mod mend;
mod open;
mod parents;
mod recheck;
mod round;
mod search;
mod survey;
mod widen;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use protocol::Position;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::guards::LiveWrites;
use crate::link::Link;
use crate::report::Report;
use crate::rule::OnContradiction;
use crate::suspects::error_log::ErrorRecord;
use crate::table::TableFilter;
use crate::write::Writer;
pub use conclude::{Conclusion, Postponed};
pub use exclusions::Exclusions;
pub use ledger::QueuedRepair;
pub use limits::{Limit, Limits, Meter};
pub use round::{Round, Step, Swept};
pub use search::Search;

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Where a round's suspects come from.
#[derive(Clone, Debug)]
pub enum Work {
    /// Every key of the transactions that these errors name. Each must have a fixer.
    Errors(Arc<[ErrorRecord]>),
    /// Every key that the replica has yet to touch, from its own position or else `from`, up to
    /// the end of the binlog or else `until`.
    Backlog {
        from: Option<Position>,
        until: Option<Position>,
    },
    /// Every key that the replica has touched, from `from` or else the oldest binlog, in
    /// transactions logged no earlier than `since` (seconds since 1970), up to its position or
    /// else `until`.
    Audit {
        from: Option<Position>,
        since: Option<i64>,
        until: Option<Position>,
    },
}

#[derive(Clone, Debug)]
pub struct Policy {
    pub dry_run: bool,
    pub on_contradiction: OnContradiction,
    pub filter: TableFilter,
    /// How long rows are waited for, once nothing settles any more, before they are deferred.
    pub patience: Duration,
    pub limits: Limits,
}

pub struct Engine {
    pub link: Link,
    pub policy: Policy,
    pub writer: Box<dyn Writer>,
    pub exclusions: Exclusions,
    /// Once cancelled, the write in hand is finished and no other is begun.
    pub stop: CancellationToken,
    live_writes: LiveWrites,
    /// Present while a round is stepped with a search.
    search: Option<Search>,
}

impl Engine {
    pub fn new(
        link: Link,
        policy: Policy,
        writer: Box<dyn Writer>,
        stop: CancellationToken,
    ) -> Self {
        policy.limits.start_clock(&stop);
        Self {
            link,
            policy,
            writer,
            exclusions: Exclusions::default(),
            stop,
            live_writes: LiveWrites::default(),
            search: None,
        }
    }

    /// Does one round, and waits a bounded time for what cannot be settled at once.
    pub async fn run(&mut self, work: Work, report: &mut Report) -> Result<Conclusion> {
        let round = self.open_and_settle(work, report).await?;
        Ok(round.map_or_else(Conclusion::default, |(round, _)| round.conclude(report)))
    }

    /// Like [`Self::run`], for a caller that is about to start the applier. What only the applier's
    /// progress can make provable is handed back, and not reported. A dry run reports it.
    pub async fn run_ahead(&mut self, work: Work, report: &mut Report) -> Result<Conclusion> {
        let Some((mut round, search)) = self.open_and_settle(work, report).await? else {
            return Ok(Conclusion::default());
        };
        let postponed = match self.policy.dry_run {
            true => Postponed::new(),
            false => round.postpone(),
        };
        Ok(Conclusion {
            postponed,
            leaves_damage: !search.wanted.is_empty(),
            ..round.conclude(report)
        })
    }

    async fn open_and_settle(
        &mut self,
        work: Work,
        report: &mut Report,
    ) -> Result<Option<(Round, Search)>> {
        let stop = self.stop.clone();
        let opening = stop.run_until_cancelled(Round::open(self, work, report));
        let Some(mut round) = opening.await.transpose()? else {
            return Ok(None);
        };
        self.search = Some(Search::default());
        let settled = self.settle(&mut round, report).await;
        let search = self.search.take().unwrap_or_default();
        settled.map(|()| Some((round, search)))
    }

    /// Steps a round until it is done, or patience runs out.
    async fn settle(&mut self, round: &mut Round, report: &mut Report) -> Result<()> {
        let mut deadline = None;
        let mut fewest = usize::MAX;
        let mut pause = FIRST_PAUSE;
        while self.step_and_search(round, report).await? == Step::Waiting {
            if round.waiting() < fewest {
                (fewest, deadline, pause) = (round.waiting(), None, FIRST_PAUSE);
            }
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + self.policy.patience);
            if Instant::now() >= deadline {
                break;
            }
            report.progress(|| format!("waiting for {} rows to become provable", round.waiting()));
            tokio::select! {
                () = tokio::time::sleep(pause) => pause = LONGEST_PAUSE.min(pause * 2),
                () = self.stop.cancelled() => break,
            }
        }
        Ok(())
    }

    /// One step of a caller's round. With a search, proof is also sought in older binlogs.
    pub async fn step_with(
        &mut self,
        search: &mut Option<Search>,
        round: &mut Round,
        report: &mut Report,
    ) -> Result<Step> {
        self.search = search.take();
        let step = self.step_and_search(round, report).await;
        *search = self.search.take();
        step
    }

    /// Steps again for as long as a search turns up more to go by.
    async fn step_and_search(&mut self, round: &mut Round, report: &mut Report) -> Result<Step> {
        loop {
            self.search
                .iter_mut()
                .for_each(|search| search.wanted.clear());
            let step = round.step(self, report).await?;
            let Some(search) = self.search.as_mut().filter(|_| !round.is_outdated) else {
                return Ok(step);
            };
            if !search
                .go_on(round, &mut self.link, &self.policy, &self.stop, report)
                .await?
            {
                return Ok(step);
            }
        }
    }
}
