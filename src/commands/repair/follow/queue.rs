//! Work that is waiting: rounds that are kept open for a while, and tasks to begin anew.
//!
//! A round with waiting rows is stepped again between other work, so it holds nothing up. Once
//! its patience is over it is concluded, and what it deferred is retried ever more rarely.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::audit::AuditRange;
use super::audit_position::AuditPosition;
use crate::engine::{Driver, Round};
use crate::events;
use crate::monitor::RowNote;
use crate::suspects::error_log::{ApplierAction, ErrorRecord};
use crate::suspects::{Errors, Origin};

const MOST_OPEN_ROUNDS: usize = 16;
/// With this many suspects in open rounds the audit waits, and with this many errors the log does.
const MOST_SUSPECTS: usize = 100_000;
const MOST_ERRORS: usize = 100_000;
const MOST_NOTES: usize = 1000;

/// The delay before each further retry.
const RETRY_DELAYS: [Duration; 4] = [
    Duration::from_secs(1),
    Duration::from_secs(3),
    Duration::from_secs(10),
    Duration::from_secs(30),
];
/// A retry reads the binlog again, and may take no more than this share of the time.
const RETRY_SHARE: u32 = 10;

pub enum Job {
    Errors(Vec<ErrorRecord>),
    Stretch(AuditRange),
}

impl Job {
    pub fn origin(&self) -> Arc<dyn Origin> {
        match self {
            Self::Errors(errors) => Arc::new(Errors(errors[..].into())),
            Self::Stretch(stretch) => Arc::new(stretch.origin()),
        }
    }
}

pub struct Task {
    pub job: Job,
    /// How often it has been deferred, up to the number of retry delays.
    deferrals: usize,
    since: Instant,
    pub due: Instant,
    /// How long its last scan of the binlog took.
    pub cost: Duration,
    /// The rows that were waiting when it was last concluded, and some of them for the console.
    pub pending: usize,
    notes: Vec<RowNote>,
}

impl Task {
    pub fn new(job: Job) -> Self {
        Self {
            job,
            deferrals: 0,
            since: Instant::now(),
            due: Instant::now(),
            cost: Duration::ZERO,
            pending: 0,
            notes: Vec::new(),
        }
    }

    pub fn is_retry(&self) -> bool {
        self.deferrals > 0
    }

    pub fn note_pending(&mut self, round: &Round) {
        self.pending = round.waiting();
        self.notes = pending_rows(round).take(MOST_NOTES).collect();
    }

    fn errors(&self) -> usize {
        match &self.job {
            Job::Errors(errors) => errors.len(),
            Job::Stretch(_) => 0,
        }
    }

    fn can_absorb(&self, other: &Self) -> bool {
        self.deferrals == other.deferrals
            && std::mem::discriminant(&self.job) == std::mem::discriminant(&other.job)
    }

    fn absorb(&mut self, other: Self) {
        match (&mut self.job, other.job) {
            (Job::Errors(errors), Job::Errors(more)) => errors.extend(more),
            (Job::Stretch(stretch), Job::Stretch(more)) => stretch.widen(more),
            _ => unreachable!("only tasks of one kind are merged"),
        }
        (self.since, self.due) = (self.since.min(other.since), self.due.min(other.due));
        self.pending += other.pending;
        self.notes.extend(other.notes);
        self.notes.truncate(MOST_NOTES);
    }
}

/// A round that has been opened and not concluded.
pub struct OpenRound {
    pub task: Task,
    pub driver: Driver,
}

#[derive(Default)]
pub struct WorkQueue {
    open: Vec<OpenRound>,
    /// Tasks that are alike get merged, so there are few.
    tasks: Vec<Task>,
}

impl WorkQueue {
    pub fn add_errors(&mut self, errors: Vec<ErrorRecord>) {
        // A stop is logged before the status shows it, and only then are its rows provable.
        let is_early = |error: &ErrorRecord| {
            error.outcome == ApplierAction::Stopped && !error.is_from_status()
        };
        let (early, errors): (Vec<_>, Vec<_>) = errors.into_iter().partition(is_early);
        if !early.is_empty() {
            self.defer(Task::new(Job::Errors(early)));
        }
        if !errors.is_empty() {
            self.insert(Task::new(Job::Errors(errors)));
        }
    }

    pub fn add_stretch(&mut self, stretch: Option<AuditRange>) {
        if let Some(stretch) = stretch {
            self.insert(Task::new(Job::Stretch(stretch)));
        }
    }

    /// For a task that was interrupted.
    pub fn put_back(&mut self, mut task: Task) {
        task.due = Instant::now();
        self.insert(task);
    }

    pub fn defer(&mut self, mut task: Task) {
        task.deferrals = RETRY_DELAYS.len().min(task.deferrals + 1);
        task.due = Instant::now() + RETRY_DELAYS[task.deferrals - 1].max(task.cost * RETRY_SHARE);
        self.insert(task);
    }

    fn insert(&mut self, task: Task) {
        match self.tasks.iter_mut().find(|known| known.can_absorb(&task)) {
            Some(known) => known.absorb(task),
            None => self.tasks.push(task),
        }
    }

    /// Keeps a round open. If that makes too many, the oldest is handed back to be concluded.
    pub fn keep(&mut self, open: OpenRound) -> Option<OpenRound> {
        self.open.push(open);
        let oldest =
            (0..self.open.len()).min_by_key(|&index| self.open[index].driver.last_progress())?;
        (self.open.len() > MOST_OPEN_ROUNDS).then(|| self.open.remove(oldest))
    }

    /// Something has changed that may have ended the reason for a deferral.
    pub fn hasten(&mut self) {
        let now = Instant::now();
        self.tasks
            .iter_mut()
            .for_each(|task| task.due = task.due.min(now));
    }

    pub fn next_new(&mut self) -> Option<Task> {
        let index = self
            .tasks
            .iter()
            .position(|task| !task.is_retry() && task.errors() > 0)?;
        Some(self.tasks.remove(index))
    }

    pub fn next_retry(&mut self) -> Option<Task> {
        let now = Instant::now();
        let index = self.tasks.iter().position(|task| task.due <= now)?;
        Some(self.tasks.remove(index))
    }

    pub fn next_open(&mut self) -> Option<OpenRound> {
        let now = Instant::now();
        let index = self.open.iter().position(|open| open.task.due <= now)?;
        Some(self.open.remove(index))
    }

    pub fn take_open(&mut self) -> Vec<OpenRound> {
        std::mem::take(&mut self.open)
    }

    pub fn forget_stretches(&mut self) {
        self.tasks.retain(|task| matches!(task.job, Job::Errors(_)));
    }

    fn all(&self) -> impl Iterator<Item = &Task> {
        self.open.iter().map(|open| &open.task).chain(&self.tasks)
    }

    /// Nothing is retried during a pause.
    pub fn next_due(&self, is_paused: bool) -> Option<Instant> {
        let tasks = self
            .tasks
            .iter()
            .filter(|task| !is_paused || (!task.is_retry() && task.errors() > 0));
        let open = self.open.iter().map(|open| &open.task);
        open.chain(tasks).map(|task| task.due).min()
    }

    /// The audit's checkpoint must not pass this.
    pub fn earliest_stretch(&self) -> Option<&AuditPosition> {
        let starts = self.all().filter_map(|task| match &task.job {
            Job::Stretch(stretch) => Some(&stretch.start),
            Job::Errors(_) => None,
        });
        starts.min_by_key(|start| start.position())
    }

    pub fn open_rounds(&self) -> usize {
        self.open.len()
    }

    pub fn has_work_in_hand(&self) -> bool {
        !self.open.is_empty() || self.tasks.iter().any(|task| !task.is_retry())
    }

    pub fn has_room(&self) -> bool {
        self.open
            .iter()
            .map(|open| open.driver.round.suspects())
            .sum::<usize>()
            < MOST_SUSPECTS
    }

    pub fn has_room_for_errors(&self) -> bool {
        self.errors() < MOST_ERRORS
    }

    pub fn errors(&self) -> usize {
        self.all().map(Task::errors).sum()
    }

    /// The age of the oldest work that is neither settled nor deferred.
    pub fn lag(&self) -> Option<Duration> {
        let unreported = self.all().filter(|task| !task.is_retry());
        unreported.map(|task| task.since.elapsed()).max()
    }

    pub fn pending(&self) -> u64 {
        let open = self.open.iter().map(|open| open.driver.round.waiting());
        open.chain(self.tasks.iter().map(|task| task.pending))
            .sum::<usize>() as u64
    }

    pub fn pending_rows(&self) -> impl Iterator<Item = RowNote> {
        let deferred = self
            .tasks
            .iter()
            .flat_map(|task| task.notes.iter().cloned());
        deferred.chain(
            self.open
                .iter()
                .flat_map(|open| pending_rows(&open.driver.round)),
        )
    }
}

/// The waiting suspects, as the console lists them.
fn pending_rows(round: &Round) -> impl Iterator<Item = RowNote> {
    let deferred = events::Outcome::Deferred.name();
    (round.pending_rows()).map(move |(table, key, reason)| {
        RowNote::new(
            &table.name,
            &table.key_text(key),
            deferred,
            &reason.to_string(),
        )
    })
}
