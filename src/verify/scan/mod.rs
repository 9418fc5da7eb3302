//! Compares one table, a step at a time, and gives the keys that differ.
//!
//! Both servers checksum a range at once. If it differs, the rows that the binlog has changed are
//! listed and taken out of both checksums. If the rest differs too, it is checksummed again by buckets,
//! and only the rows of the buckets that differ are listed. The next ranges are then listed at once,
//! which costs a server little more than a checksum, until they stop differing.

mod compare;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::join;

use super::Options;
use super::readers::Readers;
use super::shared::{Plan, SourceReads, ask};
use crate::table::checksum::{self, Part, Range};
use crate::table::{Key, Row, Table, TableError};
use compare::Done;

/// The rows a second that the first range is sized for. It is low, as rows may be huge.
const FIRST_RATE: f64 = 2000.0;
const MOST_GROWTH: f64 = 8.0;
/// More would fill each bucket with many rows.
const MOST_ROWS: u64 = 1_000_000;
/// The memory for the listed rows of one server, shared by all jobs.
const ROOM: usize = 12 << 20;
/// About what a short key and its hash take of that.
const LISTED_BYTES: usize = 192;

/// Listing a row takes about as long as reading so many bytes of the binlog.
const BINLOG_BYTES_PER_ROW: u64 = 1000;

/// Together they are about as long as a range that is checksummed.
const LISTED_AFTER_DIFFERENCE: u8 = 6;

pub struct Scan {
    /// The replica's definition, as its applier fills it.
    pub ours: Arc<Table>,
    /// The source's, in the order of the replica's columns.
    pub theirs: Arc<Table>,
    /// Of both definitions.
    pub digest: String,
    /// The columns that ranges are cut by.
    ordered: Vec<usize>,
    is_hashed: bool,
    target: Duration,
    first_range_rows: u64,
    cursor: Cursor,
    /// Where the ranges in hand began, until one of them has yielded a key.
    before_ranges: Option<Cursor>,
}

#[derive(Clone)]
struct Cursor {
    /// What has not been cut into ranges yet.
    rest: Option<Range>,
    todo: Vec<Work>,
    range_rows: u64,
    /// A range has differed lately, so a checksum is likely to be wasted on this many more.
    ranges_to_list: u8,
    /// The last range used most values of an integer key, so the next is likely to.
    is_dense: bool,
    /// The replica's rows so far.
    rows: u64,
}

#[derive(Clone)]
enum Work {
    Checksum(Part),
    /// A range that nothing is known of.
    List(Part),
    /// Some of a range that differs, or that did not fit.
    Narrow(Part),
}

/// A step that has yet to be taken.
pub struct Cut {
    cursor: Cursor,
    work: Vec<Work>,
    plan: Plan,
}

impl Cut {
    /// The jobs that are to checksum a range.
    pub fn checksums<'j>(&self, jobs: &'j mut [Readers]) -> impl Iterator<Item = &'j mut Readers> {
        let is_checksum = |(work, _): &(&Work, _)| matches!(work, Work::Checksum(_));
        (self.work.iter().zip(jobs).filter(is_checksum)).map(|(_, job)| job)
    }
}

/// It counts only once it is [accepted](Scan::accept).
pub struct Step {
    cursor: Cursor,
    pub differing: Vec<Key>,
}

impl Step {
    pub fn finds_nothing(&self) -> bool {
        self.differing.is_empty() && self.cursor.todo.is_empty()
    }
}

impl Scan {
    pub fn new(ours: Arc<Table>, theirs: Table, digest: String, options: &Options) -> Self {
        let range_rows =
            ((FIRST_RATE * options.chunk_time.as_secs_f64()) as u64).clamp(1, MOST_ROWS);
        Self {
            digest,
            ordered: checksum::ordered_columns(&ours, &theirs),
            first_range_rows: range_rows,
            is_hashed: !options.exact && checksum::can_hash(&ours, &theirs),
            ours,
            theirs: theirs.into(),
            target: options.chunk_time,
            before_ranges: None,
            cursor: Cursor {
                rest: Some(Range::default()),
                todo: Vec::new(),
                range_rows,
                ranges_to_list: 0,
                is_dense: false,
                rows: 0,
            },
        }
    }

    pub fn rows(&self) -> u64 {
        self.cursor.rows
    }

    /// How long a step should take. `None` if the table cannot be cut into ranges.
    pub fn range_time(&self) -> Option<Duration> {
        (!self.ordered.is_empty()).then_some(self.target)
    }

    pub fn has_snapshots(&self) -> bool {
        self.ours.is_transactional() && self.theirs.is_transactional()
    }

    /// Passes over the rows up to a key, which an earlier run has read and counted.
    pub fn skip_to(&mut self, after: Row, rows: u64) {
        let after = Some(after);
        (self.cursor.rest, self.cursor.rows) = (Some(Range { after, up_to: None }), rows);
    }

    pub fn is_between_ranges(&self) -> bool {
        self.cursor.todo.is_empty()
    }

    /// The key that all rows have been read up to, and none beyond.
    pub fn reached(&self) -> Option<&Row> {
        (self.cursor.rest.as_ref()?.after.as_ref()).filter(|_| self.is_between_ranges())
    }

    pub fn is_done(&self) -> bool {
        self.cursor.rest.is_none() && self.cursor.todo.is_empty()
    }

    pub fn accept(&mut self, step: Step) -> Vec<Key> {
        let before = std::mem::replace(&mut self.cursor, step.cursor);
        if before.todo.is_empty() {
            self.before_ranges = Some(before);
        }
        (self.before_ranges).take_if(|_| self.cursor.todo.is_empty() || !step.differing.is_empty());
        step.differing
    }

    /// For a scan that goes on at another position, where other buckets may differ.
    pub fn start_ranges_again(&mut self) {
        if let Some(before) = self.before_ranges.take() {
            self.cursor = before;
        }
    }

    /// A shorter step is likelier to fit between two statements that write the table.
    pub fn shorten_steps(&mut self) {
        self.cursor.range_rows = (self.cursor.range_rows / 4).max(self.first_range_rows);
    }

    pub fn plan(&self) -> Plan {
        Plan {
            range_rows: self.cursor.range_rows,
            expects_differences: self.cursor.ranges_to_list > 0,
            is_dense: self.cursor.is_dense,
        }
    }

    /// Whether the next ranges are worth reading so many bytes of row events once more.
    pub fn gains_from_changed_keys(&self, row_bytes: usize) -> bool {
        let Cursor {
            rows, range_rows, ..
        } = self.cursor;
        self.is_hashed
            && self.has_snapshots()
            && !self.ours.is_keyless()
            && self.is_between_ranges()
            && rows > 0
            && row_bytes as u64 <= (rows + range_rows).saturating_mul(BINLOG_BYTES_PER_ROW)
    }

    /// Finds one piece of work for each job, as far as there is any.
    pub async fn cut(
        &self,
        jobs: &mut [Readers],
        shared: Option<&SourceReads>,
    ) -> Result<Cut, TableError> {
        let mut cursor = self.cursor.clone();
        let plan = shared.map_or(self.plan(), |it| it.plan);
        let room = ROOM / jobs.len();
        let range_rows = match plan.expects_differences {
            true => plan.range_rows.min((room / LISTED_BYTES).max(1) as u64),
            false => plan.range_rows,
        };
        while self.is_between_ranges()
            && cursor.todo.len() < jobs.len()
            && let Some(mut range) = cursor.rest.take()
        {
            let counted = range.nth_value([&self.ours, &self.theirs], range_rows);
            range.up_to = match counted.filter(|_| plan.is_dense) {
                None => self.bound(&mut jobs[0], &range, range_rows, shared).await?,
                counted => counted,
            };
            cursor.rest = range.up_to.clone().map(|after| Range {
                after: Some(after),
                up_to: None,
            });
            let part = Part {
                range,
                buckets: None,
            };
            cursor
                .todo
                .push(match self.is_hashed && !plan.expects_differences {
                    true => Work::Checksum(part),
                    false => Work::List(part),
                });
        }
        let first = cursor.todo.len().saturating_sub(jobs.len());
        Ok(Cut {
            work: cursor.todo.split_off(first),
            cursor,
            plan: Plan { range_rows, ..plan },
        })
    }

    /// With `changed`, the jobs that are to take [checksums](Cut::checksums) must be in snapshots.
    pub async fn compare(
        &self,
        Cut {
            mut cursor,
            work,
            plan,
        }: Cut,
        jobs: &mut [Readers],
        shared: Option<&SourceReads>,
        changed: Option<&HashSet<Key>>,
    ) -> Result<Step, TableError> {
        let room = ROOM / jobs.len();
        let work = work.into_iter().zip(jobs);
        let running = work.map(async |(work, readers)| match work {
            Work::Checksum(part) => self.checksum(readers, part, room, shared, changed).await,
            Work::List(part) => self.list(readers, part, room, shared).await,
            Work::Narrow(part) => {
                let done = self.list(readers, part, room, shared).await?;
                Ok(Done {
                    // Hashed rows have been counted with their range.
                    rows: if self.is_hashed { 0 } else { done.rows },
                    growth: None,
                    ..done
                })
            }
        });
        let mut differing = Vec::new();
        for done in join_all(running).await {
            let done = done?;
            if let Some(growth) = done.growth {
                // A range that fell into a gap was quick for want of rows.
                let was_short = plan.is_dense && !done.is_dense;
                let rows =
                    plan.range_rows as f64 * growth.min(if was_short { 1.0 } else { MOST_GROWTH });
                cursor.is_dense = done.is_dense;
                cursor.range_rows = (rows as u64).clamp(1, MOST_ROWS);
                let is_due_to_lag = |key| changed.is_some_and(|it| it.contains(key));
                let is_alike = done.more.is_empty() && done.differing.iter().all(is_due_to_lag);
                cursor.ranges_to_list = match is_alike {
                    true => cursor.ranges_to_list.saturating_sub(1),
                    // The next range may be large enough for the changed keys to be sought.
                    false if done.is_small && growth >= 2.0 => cursor.ranges_to_list,
                    false => LISTED_AFTER_DIFFERENCE,
                };
            }
            cursor.rows += done.rows;
            cursor.todo.extend(done.more);
            differing.extend(done.differing);
        }
        Ok(Step { cursor, differing })
    }

    /// Ends a range after so many rows of the source, or sooner if the replica has far more there.
    async fn bound(
        &self,
        Readers { source, replica }: &mut Readers,
        rest: &Range,
        rows: u64,
        shared: Option<&SourceReads>,
    ) -> Result<Option<Row>, TableError> {
        let question = || (self.theirs.clone(), self.ordered.clone(), rest.clone());
        let theirs = checksum::nth_key(source, &self.theirs, &self.ordered, rest, rows);
        let (theirs, ours) = join!(
            ask(shared.map(|it| (&it.bounds, question())), theirs),
            checksum::nth_key(replica, &self.ours, &self.ordered, rest, rows)
        );
        let (mut bound, ours) = (theirs?, ours?);
        if ours.is_some() && ours != bound {
            let range = Range {
                after: rest.after.clone(),
                up_to: bound.clone(),
            };
            // In two orders, the bounds could go round in a circle.
            if let Some(nearer) =
                checksum::nth_key(replica, &self.ours, &self.ordered, &range, 2 * rows).await?
                && checksum::collations(source, &self.theirs).await?
                    == checksum::collations(replica, &self.ours).await?
            {
                bound = Some(nearer);
            }
        }
        // A key that the server holds greater than itself would end every range from here on.
        Ok(bound.filter(|bound| Some(bound) != rest.after.as_ref()))
    }
}
