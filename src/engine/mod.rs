//! The pipeline that every mode shares. It has no connection of its own, and prints nothing.
//!
//! ```text
//! suspects::Origin   compare                                 repair              conclude
//! suspects       ->  what should the row be? -> compare  ->  guards -> write ->  outcomes
//! ```
//!
//! A mode hands an [`Origin`] to a [`Driver`], which steps a round until every suspect is settled
//! or the mode stops waiting.

mod compare;
mod conclude;
mod driver;
mod evidence;
mod limits;
mod relatives;
mod repair;
mod round;
mod row_states;
mod rows;
mod search;
mod sequences;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::events::Sink;
use crate::premises::Evidence;
use crate::rule::OnContradiction;
use crate::server::Servers;
use crate::suspects::Origin;
use crate::table::TableFilter;
use crate::write::Writer;
use repair::{ExcludedRows, LiveWrites};

pub use compare::may_hide_commit;
pub use conclude::{Conclusion, Postponed};
pub use driver::{Driver, Patience};
pub use limits::{Limit, Limits, Meter};

pub use round::{Round, RoundState};
pub use row_states::QueuedRepair;
pub use search::Search;

#[derive(Clone, Debug)]
pub struct Policy {
    pub dry_run: bool,
    /// A dry run that only asks which rows are broken, and not whether the guards would let them be written.
    pub only_compares: bool,
    pub on_contradiction: OnContradiction,
    pub filter: TableFilter,
    /// How long rows are waited for, once nothing settles any more, before they are deferred.
    pub patience: Duration,
    pub limits: Limits,
    /// For a process that would rather give a round up than let one transaction take its memory.
    pub most_suspects: Option<usize>,
    /// For a process that nobody is watching. Whoever stops both threads may be loading a dump,
    /// whose position is set before its rows are there.
    pub needs_replication: bool,
}

pub struct Engine {
    pub policy: Policy,
    pub writer: Box<dyn Writer>,
    pub exclusions: ExcludedRows,
    /// Once cancelled, the write in hand is finished and no other is begun.
    pub stop: CancellationToken,
    /// The caller has stopped the applier for this round, so that is no sign of a promotion.
    pub holds_applier: bool,
    /// While true, rows wait instead of being written.
    paused: watch::Receiver<bool>,
    evidence: Evidence,
    live_writes: LiveWrites,
}

impl Engine {
    pub fn new(
        policy: Policy,
        writer: Box<dyn Writer>,
        stop: CancellationToken,
        paused: watch::Receiver<bool>,
    ) -> Self {
        policy.limits.start_clock(&stop);
        Self {
            policy,
            writer,
            exclusions: ExcludedRows::default(),
            stop,
            holds_applier: false,
            paused,
            evidence: Evidence::default(),
            live_writes: LiveWrites::default(),
        }
    }

    pub fn is_paused(&self) -> bool {
        *self.paused.borrow()
    }

    /// For new connections, at whose ends anything may have changed.
    pub fn forget_servers(&mut self) {
        (self.evidence, self.live_writes) = Default::default();
    }

    /// For an applier that is being started. It may fail again at once, and in the same words.
    pub fn forget_stop(&mut self) {
        self.evidence.deduced = None;
    }

    /// Does one round, and waits a bounded time for what cannot be settled at once.
    pub async fn run(
        &mut self,
        servers: &mut Servers<'_>,
        origin: impl Origin + 'static,
        events: &mut dyn Sink,
    ) -> Result<Conclusion> {
        let driver = self.settle(servers, Arc::new(origin), events).await?;
        Ok(driver.map_or_else(Conclusion::default, |driver| driver.conclude(events)))
    }

    /// Like [`Self::run`], for a caller that is about to start the applier. What only the applier's
    /// progress can make provable is handed back, and not reported. A dry run reports it.
    pub async fn run_ahead(
        &mut self,
        servers: &mut Servers<'_>,
        origin: impl Origin + 'static,
        events: &mut dyn Sink,
    ) -> Result<Conclusion> {
        let Some(mut driver) = self.settle(servers, Arc::new(origin), events).await? else {
            return Ok(Conclusion::default());
        };
        let postponed = match self.policy.dry_run {
            true => Postponed::new(),
            false => driver.round.postpone(),
        };
        Ok(Conclusion {
            postponed,
            leaves_damage: driver.search.as_ref().is_some_and(Search::has_wanted_rows),
            ..driver.conclude(events)
        })
    }

    async fn settle(
        &mut self,
        servers: &mut Servers<'_>,
        origin: Arc<dyn Origin>,
        events: &mut dyn Sink,
    ) -> Result<Option<Driver>> {
        let (stop, patience) = (self.stop.clone(), Patience::Idle(self.policy.patience));
        let opening = Driver::open(self, servers, origin, patience, events);
        let Some(mut driver) = stop.run_until_cancelled(opening).await.transpose()? else {
            return Ok(None);
        };
        driver.search = Some(Search::default());
        while driver.step(self, servers, events).await? == RoundState::Waiting
            && driver.pause(&stop, events).await
        {}
        Ok(Some(driver))
    }
}
