//! The table maps in force, and a cache that spares parsing one that repeats.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::Arc;

use crate::cursor::Cursor;
use crate::{ErrorKind, TableMap};

/// The memory above which the cache is emptied between statements.
const CACHE_SIZE: usize = 16 << 20;
/// The memory above which a statement's table maps are refused.
const STATEMENT_LIMIT: usize = 256 << 20;

#[derive(Default)]
pub(super) struct Tables {
    by_id: HashMap<u64, Entry, BuildHasherDefault<IdHasher>>,
    /// Counts statements. A map is in force only during the one that announced it.
    statement: u64,
    footprint: usize,
}

struct Entry {
    map: Arc<TableMap>,
    statement: u64,
}

impl Tables {
    /// Puts a table map in force. Ids are reused, so only equal bytes make it a repeat.
    #[inline]
    pub fn announce(&mut self, data: &[u8], mariadb: bool) -> Result<&Arc<TableMap>, ErrorKind> {
        let id = Cursor(data).little(6);
        let id = id.ok_or(ErrorKind::Malformed("table map"))?;
        match self.by_id.get_mut(&id) {
            Some(entry) if entry.map.data() == data => entry.statement = self.statement,
            _ => self.insert(TableMap::parse(data, mariadb)?)?,
        }
        self.get(id)
    }

    #[cold]
    fn insert(&mut self, map: TableMap) -> Result<(), ErrorKind> {
        self.footprint += map.footprint();
        let (map, statement) = (Arc::new(map), self.statement);
        if let Some(old) = self.by_id.insert(map.id(), Entry { map, statement }) {
            self.footprint -= old.map.footprint();
        }
        if self.footprint > STATEMENT_LIMIT {
            return Err(ErrorKind::Malformed("statement: too many table maps"));
        }
        Ok(())
    }

    #[inline]
    pub fn get(&self, id: u64) -> Result<&Arc<TableMap>, ErrorKind> {
        match self.by_id.get(&id) {
            Some(entry) if entry.statement == self.statement => Ok(&entry.map),
            _ => Err(ErrorKind::MissingTableMap(id)),
        }
    }

    #[inline]
    pub fn end_statement(&mut self) {
        self.statement += 1;
        if self.footprint > CACHE_SIZE {
            self.clear();
        }
    }

    pub fn clear(&mut self) {
        self.by_id.clear();
        self.footprint = 0;
    }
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
