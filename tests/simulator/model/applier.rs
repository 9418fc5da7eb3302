//! The replica's SQL thread and its workers.
//!
//! A transaction is begun, applied row by row, committed, and only then shown in the status.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use fastrand::Rng;
use protocol::{Gtid, MariaDbGtid, MariaDbGtidSet, MySqlGtidSet, Position};

use super::binlog::{Entry, Logged};
use super::data::{Action, RowId, Transaction, increment};
use super::innodb::{Blocked, InnoDb, Owner};
use super::row_events::{RowError, RowEvent};
use crate::simulator::setup::{OnError, Setup, one_in};

pub struct Applier {
    setup: Setup,
    pub thread: Thread,
    pub errors: Vec<Failure>,
    /// From the position that is shown on.
    queue: VecDeque<Job>,
    /// The numbers of the transactions whose changes are in the data.
    pub committed: BTreeSet<usize>,
    /// Those that the operator has had it pass over.
    pub skipped: BTreeSet<usize>,
    pub recorded: Recorded,
    pub shown: Shown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Thread {
    Running,
    /// It finishes what it has in hand, and begins nothing.
    Stopping,
    Stopped,
}

/// The applier's own tables, which commit with each transaction's rows.
#[derive(Clone, Default)]
pub struct Recorded {
    pub gtids: Vec<MariaDbGtid>,
    pub position: Option<Position>,
}

/// The status, which is never ahead of the rows.
#[derive(Default)]
pub struct Shown {
    pub position: Option<Position>,
    pub relay_log: usize,
    pub mariadb_gtids: MariaDbGtidSet,
    pub mysql_gtids: MySqlGtidSet,
}

#[derive(Clone)]
pub struct Failure {
    pub logged: Arc<Logged>,
    pub statement: usize,
    pub error: RowError,
    pub is_skipped: bool,
    /// The rows that it has stopped with, and could not roll back.
    pub left: Vec<RowId>,
    /// MySQL then counts its GTID as executed, and passes over it at the next start.
    pub counts_as_applied: bool,
}

struct Job {
    entry: Entry,
    relay_log: usize,
    state: State,
    /// Slow ones stay open across the tool's round trips, and let other workers overtake them.
    is_slow: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Queued,
    Open {
        statement: usize,
        row: usize,
    },
    /// DDL, or a write of a table without transactions, takes effect before its position is recorded.
    Altered,
    Committed,
    Shown,
}

const BEGUN: State = State::Open {
    statement: 0,
    row: 0,
};

/// What one step did.
pub enum Activity {
    Began(Arc<Transaction>),
    /// It has applied this row of this statement, or has failed to.
    Passed(Arc<Transaction>, usize, usize),
    Failed(Failure),
    Committed(Arc<Transaction>),
    Shown(Arc<Transaction>),
    Stopped,
}

impl Job {
    fn transaction(&self) -> Option<&Arc<Transaction>> {
        self.entry.logged().map(|logged| &logged.transaction)
    }

    fn is_in_hand(&self) -> bool {
        !matches!(self.state, State::Queued | State::Shown)
    }
}

impl Applier {
    pub fn new(setup: Setup) -> Self {
        Self {
            setup,
            thread: Thread::Running,
            errors: Vec::new(),
            queue: VecDeque::new(),
            committed: BTreeSet::new(),
            skipped: BTreeSet::new(),
            recorded: Recorded::default(),
            shown: Shown::default(),
        }
    }

    pub fn has(&self, logged: &Logged) -> bool {
        self.committed.contains(&logged.transaction.number)
    }

    /// Whether it has committed a transaction beyond one that it lacks.
    pub fn has_gaps(&self) -> bool {
        self.committed
            .last()
            .is_some_and(|last| *last >= self.committed.len())
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }

    /// The transactions that it has begun, and that the status does not show yet.
    pub fn in_hand(&self) -> impl Iterator<Item = &Arc<Transaction>> {
        let jobs = self.queue.iter().filter(|job| job.is_in_hand());
        jobs.filter_map(Job::transaction)
    }

    pub fn enqueue(&mut self, entry: Entry, relay_log: usize) {
        let state = State::Queued;
        self.queue.push_back(Job {
            entry,
            relay_log,
            state,
            is_slow: false,
        });
    }

    pub fn start(&mut self) {
        if self.thread == Thread::Stopped {
            self.thread = Thread::Running;
            self.errors.clear();
        }
    }

    /// `sql_slave_skip_counter`, or an empty transaction under the GTID. Returns false if it has
    /// not stopped on one error.
    pub fn skip_failed(&mut self) -> bool {
        let ([failure], Thread::Stopped) = (&self.errors[..], self.thread) else {
            return false;
        };
        self.skipped.insert(failure.logged.transaction.number);
        self.start();
        true
    }

    pub fn stop(&mut self) {
        if self.thread == Thread::Running {
            self.thread = Thread::Stopping;
        }
    }

    /// `CHANGE MASTER`, which discards the relay logs.
    pub fn point_at(&mut self, position: Option<Position>) {
        self.queue.clear();
        self.errors.clear();
        self.recorded.position = position.clone();
        (self.shown.position, self.shown.relay_log) = (position, 0);
    }

    /// MariaDB's workers keep each domain in order by itself, if the replica goes by GTID.
    fn domain(&self, job: &Job) -> u32 {
        match job.transaction().and_then(|it| it.gtid) {
            Some(Gtid::MariaDb(gtid)) if self.setup.by_gtid && self.setup.workers > 0 => {
                gtid.domain
            }
            _ => 0,
        }
    }

    /// The jobs that this one comes after.
    fn earlier(&self, index: usize) -> impl Iterator<Item = &Job> {
        let domain = self.domain(&self.queue[index]);
        let earlier = self.queue.iter().take(index);
        earlier.filter(move |job| job.transaction().is_none() || self.domain(job) == domain)
    }

    fn may_begin(&self, index: usize) -> bool {
        let Some(transaction) = self.queue[index].transaction() else {
            return index == 0;
        };
        let is_out_of_the_way = |job: &Job| match job.transaction() {
            Some(earlier) if job.state >= State::Committed => {
                job.state == State::Shown || !earlier.is_ddl()
            }
            Some(earlier) => job.state > State::Queued && !earlier.conflicts_with(transaction),
            None => false,
        };
        index < Setup::CHECKPOINT_GROUP
            && self.in_hand().count() < self.setup.workers.max(1)
            && self.earlier(index).all(is_out_of_the_way)
    }

    /// Takes one of the steps that can be taken now.
    pub fn step(&mut self, rng: &mut Rng, innodb: &mut InnoDb) -> Option<Activity> {
        match self.thread {
            Thread::Stopped => return None,
            Thread::Stopping if self.in_hand().next().is_none() => {
                if self.errors.is_empty() {
                    self.checkpoint();
                }
                self.thread = Thread::Stopped;
                return Some(Activity::Stopped);
            }
            _ => {}
        }
        let can_move = |&index: &usize| match self.queue[index].state {
            State::Queued => self.thread == Thread::Running && self.may_begin(index),
            state => state != State::Shown,
        };
        let window = self.queue.len().min(Setup::CHECKPOINT_GROUP);
        let movable: Vec<usize> = (0..window).filter(can_move).collect();
        let index = rng.choice(movable)?;
        if self.queue[index].is_slow && !one_in(rng, 12) {
            return None;
        }
        let Some(logged) = self.queue[index].entry.logged().cloned() else {
            self.queue[index].state = State::Shown;
            self.checkpoint();
            return None;
        };
        let transaction = logged.transaction.clone();
        match self.queue[index].state {
            State::Queued => {
                self.queue[index].state = BEGUN;
                self.queue[index].is_slow = one_in(rng, 4);
                Some(Activity::Began(transaction))
            }
            State::Open { statement, row }
                if statement < transaction.statements.len()
                    && !self.skipped.contains(&transaction.number) =>
            {
                let outcome = self.apply(innodb, index, logged, statement, row);
                outcome.unwrap_or_else(|blocked| {
                    self.avoid_deadlock(innodb, transaction.number, blocked);
                    None
                })
            }
            State::Open { .. }
                if !transaction.is_transactional()
                    && !self.has(&logged)
                    && !self.awaits_its_turn(index, State::Committed) =>
            {
                innodb.commit(Owner::Applier(transaction.number));
                self.committed.insert(transaction.number);
                self.queue[index].state = State::Altered;
                Some(Activity::Committed(transaction))
            }
            State::Open { .. } | State::Altered => self.commit(innodb, index, &logged),
            State::Committed | State::Shown => self.show(index, transaction),
        }
    }

    fn apply(
        &mut self,
        innodb: &mut InnoDb,
        index: usize,
        logged: Arc<Logged>,
        statement: usize,
        row: usize,
    ) -> Result<Option<Activity>, Blocked> {
        let transaction = logged.transaction.clone();
        let owner = Owner::Applier(transaction.number);
        let current = &transaction.statements[statement];
        let table = current.table;
        let mut next = State::Open {
            statement: statement + 1,
            row: 0,
        };
        let mut activity = Activity::Passed(transaction.clone(), statement, row);
        match &current.action {
            Action::Ddl(_) if row == 0 => {
                innodb.lock_table(owner, table, true)?;
                next = State::Open { statement, row: 1 };
            }
            Action::Ddl(_) if self.awaits_its_turn(index, State::Committed) => return Ok(None),
            Action::Ddl(_) => {
                innodb.committed.apply(current);
                innodb.commit(owner);
                self.committed.insert(transaction.number);
                (next, activity) = (State::Altered, Activity::Committed(transaction.clone()));
            }
            // It could not be rolled back if an earlier one failed.
            _ if !table.is_transactional() && self.awaits_its_turn(index, State::Committed) => {
                return Ok(None);
            }
            Action::Increment(key) => {
                if let Some(mut found) = innodb.lock(owner, table.row(*key))? {
                    increment(&mut found);
                    innodb.write(owner, table.row(*key), Some(found));
                }
            }
            Action::Rows {
                kind,
                logged: columns,
                changes,
                checks_foreign_keys,
            } => {
                let is_idempotent = self.setup.on_error == OnError::Idempotent;
                let event = RowEvent {
                    table,
                    kind: *kind,
                    logged: columns,
                    change: &changes[row],
                    checks_foreign_keys: *checks_foreign_keys,
                };
                let error = event.apply(innodb, owner, is_idempotent)?;
                // A skipped error costs the rest of its event.
                if row + 1 < changes.len() && (error.is_none() || is_idempotent) {
                    next = State::Open {
                        statement,
                        row: row + 1,
                    };
                }
                if let Some(error) = error {
                    let is_skipped = match self.setup.on_error {
                        OnError::Skip(codes) => codes.contains(&error.code),
                        _ => is_idempotent,
                    };
                    let mut left = innodb.written(owner);
                    left.retain(|_| !is_skipped && !table.is_transactional());
                    let failure = Failure {
                        counts_as_applied: !left.is_empty()
                            && matches!(transaction.gtid, Some(Gtid::MySql(_))),
                        left,
                        logged,
                        statement,
                        error,
                        is_skipped,
                    };
                    if !is_skipped {
                        self.fail(innodb, index, failure.clone());
                        next = State::Queued;
                    }
                    activity = Activity::Failed(failure);
                }
            }
        }
        self.queue[index].state = next;
        Ok(Some(activity))
    }

    /// Drift can make transactions meet that did not on the source. The later one starts again.
    fn avoid_deadlock(&mut self, innodb: &mut InnoDb, waiting: usize, Blocked(holder): Blocked) {
        if let Owner::Applier(later) = holder
            && later > waiting
        {
            innodb.roll_back(holder);
            let is_it = |job: &&mut Job| job.transaction().is_some_and(|it| it.number == later);
            self.queue.iter_mut().find(is_it).unwrap().state = BEGUN;
        }
    }

    /// Without commit order the other workers go on, and leave a gap.
    fn fail(&mut self, innodb: &mut InnoDb, failed: usize, failure: Failure) {
        let domain = self.domain(&self.queue[failed]);
        for index in failed..self.queue.len() {
            let job = &self.queue[index];
            let must_wait = self.setup.keeps_commit_order && self.domain(job) == domain;
            if let Some(transaction) = job.transaction().filter(|_| index == failed || must_wait) {
                innodb.roll_back(Owner::Applier(transaction.number));
                self.queue[index].state = State::Queued;
            }
        }
        let transaction = &failure.logged.transaction;
        if let (true, Some(Gtid::MySql(gtid))) = (failure.counts_as_applied, transaction.gtid) {
            self.shown.mysql_gtids.insert(gtid);
            self.committed.insert(transaction.number);
            self.skipped.insert(transaction.number);
        }
        self.errors.push(failure);
        self.thread = Thread::Stopping;
    }

    fn awaits_its_turn(&self, index: usize, state: State) -> bool {
        self.setup.keeps_commit_order && self.earlier(index).any(|job| job.state < state)
    }

    fn commit(&mut self, innodb: &mut InnoDb, index: usize, logged: &Logged) -> Option<Activity> {
        if self.awaits_its_turn(index, State::Committed) {
            return None;
        }
        let transaction = &logged.transaction;
        innodb.commit(Owner::Applier(transaction.number));
        if let Some(Gtid::MariaDb(gtid)) = transaction.gtid {
            self.recorded.gtids.push(gtid);
        }
        self.recorded.position = Some(logged.end.clone());
        self.queue[index].state = State::Committed;
        let is_new = self.committed.insert(transaction.number);
        is_new.then(|| Activity::Committed(transaction.clone()))
    }

    fn show(&mut self, index: usize, transaction: Arc<Transaction>) -> Option<Activity> {
        if self.awaits_its_turn(index, State::Shown) {
            return None;
        }
        self.queue[index].state = State::Shown;
        match transaction.gtid {
            Some(Gtid::MariaDb(gtid)) => self.shown.mariadb_gtids.insert(gtid),
            Some(Gtid::MySql(gtid)) => self.shown.mysql_gtids.insert(gtid),
            None => {}
        }
        if !self.setup.has_checkpoints() {
            // With several domains, it is the position of the fastest.
            let end = Some(self.queue[index].entry.end().clone());
            self.shown.position = end.max(self.shown.position.take());
            self.checkpoint();
        }
        Some(Activity::Shown(transaction))
    }

    /// Moves the position up to the first gap.
    pub fn checkpoint(&mut self) {
        while let Some(job) = self.queue.pop_front_if(|job| job.state == State::Shown) {
            self.shown.position = Some(job.entry.end().clone()).max(self.shown.position.take());
            self.shown.relay_log = job.relay_log;
        }
    }
}
