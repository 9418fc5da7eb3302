//! Each row's key and hash, as the server sent them. Only those that differ are ever parsed.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashSet;

use super::{Checksum, Part, ROW_OVERHEAD, hash};
use crate::connection::{Sql, SqlError, TextRow, cells};
use crate::table::condition::for_keys;
use crate::table::{Cell, Key, Refusal, Row, RowsByKey, Table, TableError, select};

#[derive(Clone, Default)]
pub struct Hashes {
    /// One row after another.
    encoded: Vec<u8>,
    ends: Vec<usize>,
    pub rows: u64,
    /// The memory that they would take if all differed.
    pub bytes: usize,
}

impl Part {
    pub async fn hashes(
        &self,
        sql: &mut Sql,
        table: &Table,
        room: usize,
    ) -> Result<Hashes, TableError> {
        let mut hashes = Hashes::default();
        let query = self.hash_query(sql, table)?;
        hashes.fetch(sql, &query, room).await?;
        Ok(hashes)
    }

    /// For those of the keys that it has, a row whose only cell is the hash. `None` if they do not
    /// fit, or cannot be sought in time.
    pub async fn hashes_of(
        &self,
        sql: &mut Sql,
        table: &Table,
        keys: impl IntoIterator<Item = &Key>,
        room: usize,
        deadline: Instant,
    ) -> Result<Option<RowsByKey>, TableError> {
        // Keys that begin alike then share a query, and so the part of the index that it reads.
        let keys = BTreeSet::from_iter(keys);
        let Ok(conditions) = for_keys(table, keys, sql.max_packet(), false) else {
            return Ok(None);
        };
        let (mut hashes, all) = (Hashes::default(), self.hash_query(sql, table)?);
        for condition in conditions {
            if Instant::now() > deadline {
                return Ok(None);
            }
            let query = format!("{all} AND ({condition})");
            hashes.fetch(sql, &query, room).await?;
        }
        let rows = (hashes.is_complete()).then(|| parse(hashes.entries().collect(), table));
        Ok(rows.transpose()?)
    }

    fn hash_query(&self, sql: &Sql, table: &Table) -> Result<String, Refusal> {
        let keys = table
            .key_columns()
            .iter()
            .map(|&at| select::expression(&table.columns[at]));
        let list = Vec::from_iter(keys.chain([hash::of_row(table, sql.endpoint().role)]));
        self.query(sql, table, &list.join(","))
    }
}

impl Checksum {
    /// The checksum of the other rows of a table with a key. `None` if these cannot be among them.
    pub fn without(&self, hashes: &RowsByKey) -> Option<Self> {
        let number = |digits: &[u8]| str::from_utf8(digits).ok()?.parse::<u64>().ok();
        let take_out = |sum, hash: &Row| Some(sum ^ number(hash.cell(0).value()?)?);
        let sum: u64 = hashes.values().try_fold(number(&self.sum)?, take_out)?;
        Some(Self {
            rows: self.rows.checked_sub(hashes.len() as u64)?,
            sum: sum.to_string().into_bytes(),
        })
    }
}

impl Hashes {
    async fn fetch(&mut self, sql: &mut Sql, query: &str, room: usize) -> Result<(), SqlError> {
        sql.scan_encoded(query, &mut |row| {
            self.bytes += ROW_OVERHEAD + row.len();
            // One row always fits.
            if self.rows == 0 || self.bytes <= room {
                self.encoded.extend_from_slice(row);
                self.ends.push(self.encoded.len());
            }
            self.rows += 1;
        })
        .await
    }

    pub fn is_complete(&self) -> bool {
        self.ends.len() as u64 == self.rows
    }

    fn entries(&self) -> impl Iterator<Item = &[u8]> {
        let starts = [0].into_iter().chain(self.ends.iter().copied());
        starts
            .zip(&self.ends)
            .map(|(start, &end)| &self.encoded[start..end])
    }

    /// What each of two has and the other has not: under each key, a row whose only cell is the hash.
    pub fn unshared(both: [&Self; 2], tables: [&Table; 2]) -> Result<[RowsByKey; 2], Refusal> {
        let [one, other] = unshared(both[0].entries(), both[1].entries());
        Ok([parse(one, tables[0])?, parse(other, tables[1])?])
    }
}

/// Right for any order, and quickest where both have the same. Neither may have an entry twice.
fn unshared<'a>(
    mut left: impl Iterator<Item = &'a [u8]>,
    mut right: impl Iterator<Item = &'a [u8]>,
) -> [HashSet<&'a [u8]>; 2] {
    let [mut only_left, mut only_right] = [HashSet::default(), HashSet::default()];
    let (mut one, mut other) = (left.next(), right.next());
    while one.is_some() || other.is_some() {
        if one == other {
            (one, other) = (left.next(), right.next());
        } else if one.is_some_and(|it| only_right.remove(it)) {
            one = left.next();
        } else if other.is_some_and(|it| only_left.remove(it)) {
            other = right.next();
        } else {
            only_left.extend(one);
            only_right.extend(other);
            (one, other) = (left.next(), right.next());
        }
    }
    [only_left, only_right]
}

fn parse(entries: HashSet<&[u8]>, table: &Table) -> Result<RowsByKey, Refusal> {
    let names: Arc<[String]> = Arc::default();
    let parse = |entry: &[u8]| {
        let mut listed = cells(entry, table.key_columns().len() + 1).unwrap_or_default();
        let hash = Row::from_cells([listed
            .pop()
            .flatten()
            .as_deref()
            .map_or(Cell::Null, Cell::Value)]);
        // A key that is cut short is then found malformed.
        let mut cells = vec![None; table.columns.len()];
        (table.key_columns().iter().zip(listed)).for_each(|(&at, cell)| cells[at] = cell);
        Ok((
            select::read_key(table, &TextRow::new(names.clone(), cells))?,
            hash,
        ))
    };
    entries.into_iter().map(parse).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pair_of_short_lists_gives_its_two_differences() {
        // All orders of all subsets of four entries.
        let digits = |number: u32| {
            Vec::from_iter(
                (0..4)
                    .map(|at| (number / 5_u32.pow(at) % 5) as u8)
                    .filter(|it| *it > 0),
            )
        };
        let is_distinct = |list: &Vec<u8>| BTreeSet::from_iter(list).len() == list.len();
        let lists = BTreeSet::from_iter((0..625).map(digits).filter(is_distinct));
        assert_eq!(lists.len(), 65);
        for (left, right) in lists
            .iter()
            .flat_map(|it| lists.iter().map(move |other| (it, other)))
        {
            let [one, other] = [left, right].map(|list| HashSet::from_iter(list.chunks(1)));
            assert_eq!(
                unshared(left.chunks(1), right.chunks(1)),
                [&one - &other, &other - &one]
            );
        }
    }
}
