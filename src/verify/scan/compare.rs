//! Compares one part of a table on the two servers.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::{Duration, Instant};

use tokio::join;

use super::{LISTED_BYTES, Scan, Work};
use crate::connection::Sql;
use crate::mysql::END;
use crate::rule::Comparer;
use crate::table::checksum::{BUCKETS, Checksum, Hashes, Part};
use crate::table::{Key, Row, RowsByKey, Table, TableError};
use crate::verify::readers::Readers;
use crate::verify::shared::{SourceReads, ask};

/// So few are listed sooner than sorted into buckets.
const FEW_ROWS: u64 = 2000;
/// Seeking a key takes about as long as listing so many rows.
const ROWS_PER_KEY: u64 = 4;
/// It prolongs a snapshot, and some keys are slow to find.
const LONGEST_SEEKING: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Done {
    pub rows: u64,
    pub differing: Vec<Key>,
    pub more: Vec<Work>,
    /// For a whole range: by how much the next may be larger.
    pub growth: Option<f64>,
    pub is_dense: bool,
    /// It has few rows, or fewer than it would take to pay for seeking the changed keys.
    pub is_small: bool,
}

/// One server's checksum of a range.
struct Reading {
    sum: Checksum,
    summed: Instant,
    /// The hashes of its rows that the binlog has changed, if they were sought.
    changed: Option<RowsByKey>,
}

impl Reading {
    fn of(sums: BTreeMap<u16, Checksum>) -> Self {
        Self {
            sum: sums.into_values().next().unwrap_or_default(),
            summed: Instant::now(),
            changed: None,
        }
    }

    /// The changed keys that differ, if the rest of the two checksums is equal.
    fn differs_only_in_changed(self, ours: Self) -> Option<Vec<Key>> {
        let (their_rows, our_rows) = self.changed.zip(ours.changed)?;
        (self.sum.without(&their_rows)? == ours.sum.without(&our_rows)?)
            .then(|| differing_keys(their_rows, our_rows, |theirs, ours| theirs == ours))
    }
}

fn pays_to_seek(keys: &HashSet<Key>, rows: u64) -> bool {
    keys.len() as u64 * ROWS_PER_KEY <= rows
}

impl Scan {
    /// With `changed`, the readers must be in snapshots.
    pub(super) async fn checksum(
        &self,
        readers: &mut Readers,
        part: Part,
        room: usize,
        shared: Option<&SourceReads>,
        changed: Option<&HashSet<Key>>,
    ) -> Result<Done, TableError> {
        let began = Instant::now();
        let [theirs, ours] = match changed {
            Some(keys) => {
                let (theirs, ours) = join!(
                    self.read_in_snapshot(&mut readers.source, &self.theirs, &part, keys, room),
                    self.read_in_snapshot(&mut readers.replica, &self.ours, &part, keys, room)
                );
                [theirs?, ours?]
            }
            None => (self.checksums(readers, &part, false, shared).await?).map(Reading::of),
        };
        let took = theirs.summed.max(ours.summed) - began;
        let done = Done {
            rows: ours.sum.rows,
            growth: Some(self.target.div_duration_f64(took)),
            is_dense: part.range.is_dense(&self.ours, ours.sum.rows),
            ..Done::default()
        };
        if theirs.sum == ours.sum {
            return Ok(done);
        }
        let rows = theirs.sum.rows.max(ours.sum.rows);
        let is_small = rows <= FEW_ROWS || changed.is_some_and(|it| !pays_to_seek(it, rows));
        if let Some(differing) = theirs.differs_only_in_changed(ours) {
            return Ok(Done { differing, ..done });
        } else if rows <= FEW_ROWS || (is_small && rows <= (room / LISTED_BYTES) as u64) {
            let more = vec![Work::Narrow(part)];
            return Ok(Done {
                more,
                is_small,
                ..done
            });
        }
        let began = Instant::now();
        let [theirs, ours] = self.checksums(readers, &part, true, shared).await?;
        let groups = differing_buckets(&theirs, &ours, (room / LISTED_BYTES) as u64);
        Ok(Done {
            rows: ours.values().map(|it| it.rows).sum(),
            more: Vec::from_iter(groups.into_iter().map(|it| Work::Narrow(within(&part, it)))),
            growth: Some(self.target.div_duration_f64(began.elapsed())),
            ..done
        })
    }

    /// Ends the session's snapshot, and does not wait for the other server to do so.
    async fn read_in_snapshot(
        &self,
        sql: &mut Sql,
        table: &Table,
        part: &Part,
        keys: &HashSet<Key>,
        room: usize,
    ) -> Result<Reading, TableError> {
        let read = async {
            let mut reading = Reading::of(part.checksums(sql, table, false).await?);
            if pays_to_seek(keys, reading.sum.rows) {
                let deadline = reading.summed + self.target.min(LONGEST_SEEKING);
                reading.changed = part.hashes_of(sql, table, keys, room, deadline).await?;
            }
            Ok::<_, TableError>(reading)
        };
        let (reading, ended) = (read.await, sql.run(END).await);
        reading.and_then(|it| Ok(ended.map(|()| it)?))
    }

    /// The source's and the replica's.
    async fn checksums(
        &self,
        Readers { source, replica }: &mut Readers,
        part: &Part,
        by_bucket: bool,
        shared: Option<&SourceReads>,
    ) -> Result<[BTreeMap<u16, Checksum>; 2], TableError> {
        let question = || (self.theirs.clone(), part.clone(), by_bucket);
        let theirs = part.checksums(source, &self.theirs, by_bucket);
        let (theirs, ours) = join!(
            ask(shared.map(|it| (&it.checksums, question())), theirs),
            part.checksums(replica, &self.ours, by_bucket)
        );
        Ok([theirs?, ours?])
    }

    pub(super) async fn list(
        &self,
        Readers { source, replica }: &mut Readers,
        part: Part,
        room: usize,
        shared: Option<&SourceReads>,
    ) -> Result<Done, TableError> {
        let began = Instant::now();
        let is_smallest = part.buckets.as_ref().is_some_and(|it| it.len() == 1);
        let limit = if is_smallest { usize::MAX } else { room };
        let question = || (self.theirs.clone(), part.clone());
        // Without a key, only the whole row can name a suspect.
        let (bytes, rows, differing) = if self.is_hashed && !self.ours.is_keyless() {
            let theirs = part.hashes(source, &self.theirs, limit);
            let (theirs, ours) = join!(
                ask(shared.map(|it| (&it.hashes, question())), theirs),
                part.hashes(replica, &self.ours, limit)
            );
            let (theirs, ours) = (theirs?, ours?);
            let mut differing = None;
            if theirs.is_complete() && ours.is_complete() {
                let [theirs, ours] =
                    Hashes::unshared([&theirs, &ours], [&self.theirs, &self.ours])?;
                differing = Some(differing_keys(theirs, ours, |theirs, ours| theirs == ours));
            }
            (theirs.bytes.max(ours.bytes), ours.rows, differing)
        } else {
            let theirs = part.rows(source, &self.theirs, limit);
            let (theirs, ours) = join!(
                ask(shared.map(|it| (&it.listings, question())), theirs),
                part.rows(replica, &self.ours, limit)
            );
            let (theirs, ours) = (theirs?, ours?);
            let bytes = theirs.bytes.max(ours.bytes);
            match (theirs.rows, ours.rows) {
                (Some(mut theirs), Some(ours)) => {
                    let rows = ours.values().map(|row| self.ours.copies_in(row)).sum();
                    self.ours.convert_selected(&mut theirs)?;
                    let agree = |theirs: &Row, ours: &Row| self.ours.agree(theirs, ours);
                    (bytes, rows, Some(differing_keys(theirs, ours, agree)))
                }
                _ => (bytes, 0, None),
            }
        };
        let mut more = Vec::new();
        if differing.is_none() {
            let buckets = (part.buckets.clone()).unwrap_or_else(|| (0..BUCKETS).collect());
            let pieces = buckets.chunks((buckets.len() / (bytes / room + 1) * 3 / 4).max(1));
            more.extend(pieces.map(|it| Work::Narrow(within(&part, it.to_vec()))));
        }
        let by_time = self.target.div_duration_f64(began.elapsed());
        Ok(Done {
            rows,
            differing: differing.unwrap_or_default(),
            more,
            growth: Some(by_time.min(room as f64 * 0.75 / bytes as f64)),
            is_dense: part.range.is_dense(&self.ours, rows),
            is_small: false,
        })
    }
}

fn within(part: &Part, buckets: Vec<u16>) -> Part {
    Part {
        range: part.range.clone(),
        buckets: Some(buckets),
    }
}

/// In groups of at most so many rows, where one bucket has no more.
fn differing_buckets(
    theirs: &BTreeMap<u16, Checksum>,
    ours: &BTreeMap<u16, Checksum>,
    most_rows: u64,
) -> Vec<Vec<u16>> {
    let (mut groups, mut rows_in_last) = (Vec::<Vec<u16>>::new(), 0);
    for bucket in BTreeSet::from_iter(theirs.keys().chain(ours.keys())) {
        let sums = [theirs.get(bucket), ours.get(bucket)];
        if sums[0] == sums[1] {
            continue;
        }
        let rows = sums.iter().flatten().map(|it| it.rows).max().unwrap_or(0);
        rows_in_last += rows;
        match groups.last_mut().filter(|_| rows_in_last <= most_rows) {
            Some(last) => last.push(*bucket),
            None => {
                groups.push(vec![*bucket]);
                rows_in_last = rows;
            }
        }
    }
    groups
}

fn differing_keys(
    mut theirs: RowsByKey,
    ours: RowsByKey,
    agree: impl Fn(&Row, &Row) -> bool,
) -> Vec<Key> {
    let differs = |(key, ours): &(Key, Row)| !theirs.remove(key).is_some_and(|it| agree(&it, ours));
    let mut keys: Vec<_> = ours
        .into_iter()
        .filter(differs)
        .map(|(key, _)| key)
        .collect();
    keys.extend(theirs.into_keys());
    keys
}
