//! Steps a round for every mode: when to look again, when to give up, and what is said of the
//! writes if a step fails.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::{Conclusion, Engine, Round, RoundState, Search};
use crate::events::{Activity, RepairEvent, Sink};
use crate::history::SchemaLog;
use crate::server::Servers;
use crate::suspects::Origin;

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// While there is a deadline, somebody is being kept waiting.
const LONGEST_PAUSE_BEFORE_DEADLINE: Duration = Duration::from_millis(50);

/// How long unproven rows are waited for.
#[derive(Clone, Copy)]
pub enum Patience {
    /// Until no row has been settled for so long.
    Idle(Duration),
    Until(Instant),
}

pub struct Driver {
    pub round: Round,
    /// With one, proof is also sought beyond pending DDL and in older binlogs.
    pub search: Option<Search>,
    patience: Patience,
    fewest_waiting: usize,
    last_progress: Instant,
    pause: Duration,
}

impl Driver {
    pub async fn open(
        engine: &mut Engine,
        servers: &mut Servers<'_>,
        origin: Arc<dyn Origin>,
        patience: Patience,
        events: &mut dyn Sink,
    ) -> Result<Self> {
        events.emit(RepairEvent::Activity(Activity::ReadingBinlog));
        Ok(Self {
            round: Round::open(engine, servers, origin, SchemaLog::default()).await?,
            search: None,
            patience,
            fewest_waiting: usize::MAX,
            last_progress: Instant::now(),
            pause: FIRST_PAUSE,
        })
    }

    /// After an error, all that the round wrote has been reported, and it is of no more use.
    pub async fn step(
        &mut self,
        engine: &mut Engine,
        servers: &mut Servers<'_>,
        events: &mut dyn Sink,
    ) -> Result<RoundState> {
        let step = self
            .round
            .step(engine, servers, self.search.as_mut(), events)
            .await;
        if step.is_err() && !mutant!(SilentFailure) {
            self.abandon(events);
            events.emit(RepairEvent::Abandoned);
        }
        step
    }

    /// When to step again; `None` once patience has run out.
    pub fn next_step(&mut self) -> Option<Instant> {
        let now = Instant::now();
        if self.round.waiting() < self.fewest_waiting {
            self.fewest_waiting = self.round.waiting();
            (self.last_progress, self.pause) = (now, FIRST_PAUSE);
        }
        let (deadline, longest) = match self.patience {
            Patience::Idle(time) => (self.last_progress + time, LONGEST_PAUSE),
            Patience::Until(deadline) => (deadline, LONGEST_PAUSE_BEFORE_DEADLINE),
        };
        let due = now + self.pause;
        self.pause = longest.min(self.pause * 2);
        (now < deadline).then_some(due)
    }

    /// Sleeps until the next step. Returns false if there is to be none.
    pub async fn pause(&mut self, stop: &CancellationToken, events: &mut dyn Sink) -> bool {
        let Some(due) = self.next_step() else {
            return false;
        };
        let rows = self.round.waiting();
        events.emit(RepairEvent::Activity(Activity::Waiting { rows }));
        stop.run_until_cancelled(sleep_until(due)).await.is_some()
    }

    pub fn last_progress(&self) -> Instant {
        self.last_progress
    }

    /// Reports whatever is still open as deferred.
    pub fn conclude(self, events: &mut dyn Sink) -> Conclusion {
        self.round.conclude(events)
    }

    /// For a round that is going to be repeated. Only its writes must not go unmentioned.
    pub fn abandon(&mut self, events: &mut dyn Sink) {
        self.round.abandon(events);
    }
}
