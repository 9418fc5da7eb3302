//! The table maps in force, and a cache that spares parsing one that repeats.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::Arc;

use crate::cursor::Cursor;
use crate::event::format::MapDialect;
use crate::{ErrorKind, TableMap};

/// The memory above which the cache is emptied between statements.
const CACHE_SIZE: usize = 16 << 20;
/// The memory above which a statement's table maps are refused.
const STATEMENT_LIMIT: usize = 256 << 20;

/// A source numbers its tables in sequence, so the busy ones seldom share a slot.
const SLOTS: usize = 32;

#[derive(Default)]
pub(super) struct Tables {
    entries: Vec<Entry>,
    /// Indexes into `entries`.
    by_id: HashMap<u64, usize, BuildHasherDefault<IdHasher>>,
    /// The entry last found for the ids that share a slot, which spares most lookups.
    guesses: [usize; SLOTS],
    /// The entry that was announced last, which is nearly always the one that rows ask for.
    latest: usize,
    /// Counts statements. A map is in force only during the one that announced it.
    statement: u64,
    footprint: usize,
    dialect: MapDialect,
}

struct Entry {
    id: u64,
    map: Arc<TableMap>,
    statement: u64,
    dialect: MapDialect,
}

impl Tables {
    /// The maps in force stay so: a relay log can change files within a statement, and each file
    /// opens with the replica's own format description.
    pub fn set_dialect(&mut self, dialect: MapDialect) {
        self.dialect = dialect;
    }

    /// Puts a table map in force. Ids are reused, so only equal bytes from a like server
    /// make it a repeat.
    #[inline(always)]
    pub fn announce(&mut self, data: &[u8]) -> Result<&Arc<TableMap>, ErrorKind> {
        let id = Cursor(data).little(6);
        let id = id.ok_or(ErrorKind::Malformed("table map"))?;
        let repeats =
            |entry: &Entry| entry.dialect == self.dialect && are_equal(entry.map.data(), data);
        let slot = id as usize % SLOTS;
        self.latest = self.guesses[slot];
        if !self.entries.get(self.latest).is_some_and(repeats) {
            self.latest = match self.index_of(id) {
                Some(index) if repeats(&self.entries[index]) => index,
                _ => self.insert(data)?,
            };
            self.guesses[slot] = self.latest;
        }
        let entry = &mut self.entries[self.latest];
        entry.statement = self.statement;
        Ok(&entry.map)
    }

    #[cold]
    fn insert(&mut self, data: &[u8]) -> Result<usize, ErrorKind> {
        let map = Arc::new(TableMap::parse(data, self.dialect)?);
        self.footprint += map.footprint();
        let id = map.id();
        let entry = Entry {
            id,
            map,
            statement: self.statement,
            dialect: self.dialect,
        };
        let index = *self.by_id.entry(id).or_insert(self.entries.len());
        match self.entries.get_mut(index) {
            Some(old) => self.footprint -= std::mem::replace(old, entry).map.footprint(),
            None => self.entries.push(entry),
        }
        if self.footprint > STATEMENT_LIMIT {
            return Err(ErrorKind::Malformed("statement: too many table maps"));
        }
        Ok(index)
    }

    #[inline(always)]
    pub fn get(&self, id: u64) -> Result<&Arc<TableMap>, ErrorKind> {
        let latest = self.entries.get(self.latest).filter(|entry| entry.id == id);
        match latest.or_else(|| self.entries.get(self.index_of(id)?)) {
            Some(entry) if entry.statement == self.statement => Ok(&entry.map),
            _ => Err(ErrorKind::MissingTableMap(id)),
        }
    }

    #[inline(never)]
    fn index_of(&self, id: u64) -> Option<usize> {
        self.by_id.get(&id).copied()
    }

    /// The bytes of each map, and how they were read.
    pub fn in_force(&self) -> Vec<(Box<[u8]>, MapDialect)> {
        let entries = self
            .entries
            .iter()
            .filter(|it| it.statement == self.statement);
        let mut maps: Vec<_> = entries
            .map(|it| (Box::from(it.map.data()), it.dialect))
            .collect();
        maps.sort_by(|(one, _), (other, _)| Ord::cmp(one, other));
        maps
    }

    #[inline]
    pub fn end_statement(&mut self) {
        self.statement += 1;
        if self.footprint > CACHE_SIZE {
            self.clear();
        }
    }

    #[cold]
    fn clear(&mut self) {
        self.entries.clear();
        self.by_id.clear();
        self.footprint = 0;
    }
}

/// As `==`, but with no call for the few dozen bytes of a table map.
#[inline(always)]
fn are_equal(one: &[u8], other: &[u8]) -> bool {
    let (Some(end), Some(other_end)) = (one.last_chunk::<16>(), other.last_chunk()) else {
        return one == other;
    };
    let mut pairs = one.as_chunks::<16>().0.iter().zip(other.as_chunks().0);
    one.len() == other.len() && end == other_end && pairs.all(|(one, other)| one == other)
}

/// One multiplication, where the standard hasher would cost more than the rest of the event.
#[derive(Default)]
struct IdHasher(u64);

impl Hasher for IdHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(byte.into()));
    }

    #[inline]
    fn write_u64(&mut self, id: u64) {
        let product = u128::from(self.0 ^ id) * 0x9e37_79b9_7f4a_7c15;
        self.0 = product as u64 ^ (product >> 64) as u64;
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}
