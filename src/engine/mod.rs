//! The pipeline that every mode shares.
//!
//! ```text
//! survey      examine                                  mend                  round
//! suspects -> what should the row be? -> compare  ->   guards -> write  ->   record
//! ```
//!
//! A mode hands the [`Engine`] some [`Work`]. That becomes a [`Round`], which is stepped until
//! every suspect is settled or the mode stops waiting.

mod examine;
mod exclusions;
mod ledger;
mod mend;
mod parents;
mod recheck;
mod round;
mod survey;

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
pub use exclusions::Exclusions;
pub use round::{Conclusion, Round, Step};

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
    /// transactions logged no earlier than `since` (seconds since 1970).
    Audit {
        from: Option<Position>,
        since: Option<i64>,
    },
}

#[derive(Clone, Debug)]
pub struct Policy {
    pub dry_run: bool,
    pub on_contradiction: OnContradiction,
    pub filter: TableFilter,
    /// How long rows are waited for, once nothing settles any more, before they are deferred.
    pub patience: Duration,
}

pub struct Engine {
    pub link: Link,
    pub policy: Policy,
    pub writer: Box<dyn Writer>,
    pub exclusions: Exclusions,
    /// Once cancelled, the write in hand is finished and no other is begun.
    pub stop: CancellationToken,
    live_writes: LiveWrites,
}

impl Engine {
    pub fn new(
        link: Link,
        policy: Policy,
        writer: Box<dyn Writer>,
        stop: CancellationToken,
    ) -> Self {
        Self {
            link,
            policy,
            writer,
            exclusions: Exclusions::default(),
            stop,
            live_writes: LiveWrites::default(),
        }
    }

    /// Does one round, and waits a bounded time for what cannot be settled at once.
    pub async fn run(&mut self, work: Work, report: &mut Report) -> Result<Conclusion> {
        let stop = self.stop.clone();
        let Some(round) = stop
            .run_until_cancelled(Round::open(self, work, report))
            .await
        else {
            return Ok(Conclusion::default());
        };
        let mut round = round?;
        self.settle(&mut round, report).await?;
        Ok(round.conclude(report))
    }

    /// Steps a round until it is done, or patience runs out.
    pub async fn settle(&mut self, round: &mut Round, report: &mut Report) -> Result<()> {
        let mut deadline = None;
        let mut fewest = usize::MAX;
        let mut pause = FIRST_PAUSE;
        while round.step(self, report).await? == Step::Waiting {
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
}
