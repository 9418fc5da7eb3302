//! The suspect keys of one round, each with the images that the binlog holds for it.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use indexmap::IndexMap;
use protocol::TableMap;

use super::Moment;
use super::headers::HeaderCodec;
use super::opaque::{AffectedTables, OpaqueLog, OpaqueRuns};
use super::spool::{Spool, SpoolRange};
use crate::model::TransactionHeader;
use crate::rule::{Change, Held, StepKind};
use crate::table::{Key, Row, Table, TableName};

/// How much of a long history is loaded: this many changes, or bytes, at each of its two ends.
const CHANGES_PER_END: usize = 512;
const BYTES_PER_END: usize = 16 << 20;
/// Images may take this much room before the superseded ones are worth throwing out.
const BLOATED_BYTES: u64 = 256 << 20;
/// About what a suspect with a short key takes.
const SUSPECT_BYTES: usize = 128;
const LINK_BYTES: usize = size_of::<u64>() + size_of::<u32>();

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableId(u32);

/// A key that is being checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Suspect {
    pub table: TableId,
    slot: u32,
}

impl Suspect {
    /// Its table's number and its own within the table, both counted from 0 without gaps.
    pub fn numbers(self) -> (usize, usize) {
        (self.table.0 as usize, self.slot as usize)
    }
}

pub struct TrackedTable {
    /// The replica's definition, which is the source's at the replica's position.
    pub definition: Arc<Table>,
    pub name_on_source: TableName,
    /// The latest map from the binlog that fits the definition.
    pub map: Option<Arc<TableMap>>,
    scopes: [AffectedTables; 3],
    keys: IndexMap<Key, Slot, foldhash::fast::RandomState>,
}

impl TrackedTable {
    /// Whether a key's history need not go back beyond this change, which is the `count`th latest
    /// of those that the replica has applied.
    fn supersedes_the_rest(&self, change: &Change, count: usize) -> bool {
        let is_whole = |row: &Row| self.definition.is_complete(row);
        // Copies of one row lock nothing of each other's, so an earlier change may still be pending.
        !self.definition.is_keyless()
            && (change.after.as_ref().is_none_or(is_whole) || count > CHANGES_PER_END / 4)
    }
}

#[derive(Clone, Copy)]
struct Slot {
    /// The latest change, which links to the one before. Length 0 means none.
    offset: u64,
    len: u32,
    /// False while part of the binlog has to be read again for this key.
    caught_up: bool,
}

const EMPTY: Slot = Slot {
    offset: 0,
    len: 0,
    caught_up: false,
};

/// One event of a key's history.
pub struct Entry {
    pub at: Moment,
    pub event: StepKind,
}

#[derive(Default)]
pub struct Window {
    tables: Vec<TrackedTable>,
    by_name: HashMap<TableName, TableId>,
    spool: Spool,
    /// Its size after it was last compacted.
    compacted: u64,
    codec: HeaderCodec,
    /// Room for what precedes the images in a record.
    head: Vec<u8>,
    /// Keys that are not caught up.
    behind: Vec<Suspect>,
    count: usize,
    /// What long keys add to the count.
    extra_load: usize,
    pub opaque: OpaqueLog,
}

impl Window {
    pub fn track_table(&mut self, definition: Arc<Table>, name_on_source: TableName) -> TableId {
        let next = TableId(self.tables.len() as u32);
        let id = *self.by_name.entry(definition.name.clone()).or_insert(next);
        if id == next {
            self.tables.push(TrackedTable {
                scopes: AffectedTables::around(&definition.name),
                definition,
                name_on_source,
                map: None,
                keys: IndexMap::default(),
            });
        }
        id
    }

    pub fn note_map(&mut self, id: TableId, map: &Arc<TableMap>) {
        let known = &mut self.tables[id.0 as usize].map;
        if !known.as_ref().is_some_and(|known| Arc::ptr_eq(known, map)) {
            *known = Some(map.clone());
        }
    }

    pub fn find_table(&self, name: &TableName) -> Option<TableId> {
        self.by_name.get(name).copied()
    }

    pub fn table(&self, id: TableId) -> &TrackedTable {
        &self.tables[id.0 as usize]
    }

    pub fn table_count(&self) -> usize {
        self.tables.len()
    }

    pub fn len(&self) -> usize {
        self.count
    }

    /// The number of suspects that would take as much memory. A key can be a whole row.
    pub fn load(&self) -> usize {
        self.count + self.extra_load
    }

    /// Every suspect, table by table.
    pub fn suspects(&self) -> impl Iterator<Item = Suspect> + '_ {
        (0..).zip(&self.tables).flat_map(|(table, tracked)| {
            let table = TableId(table);
            (0..tracked.keys.len() as u32).map(move |slot| Suspect { table, slot })
        })
    }

    pub fn find(&self, table: TableId, key: &Key) -> Option<Suspect> {
        let slot = self.table(table).keys.get_index_of(key)? as u32;
        Some(Suspect { table, slot })
    }

    /// Makes a key a suspect. A new one is behind until [`Self::mark_caught_up`].
    pub fn admit(&mut self, table: TableId, key: Key) -> Suspect {
        let keys = &mut self.tables[table.0 as usize].keys;
        let (known, extra_load) = (keys.len(), key.as_bytes().len() / SUSPECT_BYTES);
        let entry = keys.entry(key);
        let slot = entry.index() as u32;
        entry.or_insert(EMPTY);
        let suspect = Suspect { table, slot };
        if keys.len() > known {
            self.count += 1;
            self.extra_load += extra_load;
            self.behind.push(suspect);
        }
        suspect
    }

    pub fn key(&self, suspect: Suspect) -> &Key {
        let entry = self
            .table(suspect.table)
            .keys
            .get_index(suspect.slot as usize);
        entry.expect("suspects come from this window").0
    }

    /// The size of the key's latest change, as a hint to the size of its row.
    pub fn weight(&self, suspect: Suspect) -> usize {
        self.slot(suspect).len as usize
    }

    pub fn is_caught_up(&self, suspect: Suspect) -> bool {
        self.slot(suspect).caught_up
    }

    pub fn has_keys_behind(&self) -> bool {
        !self.behind.is_empty()
    }

    /// Returns the keys that were behind.
    pub fn mark_caught_up(&mut self) -> Vec<Suspect> {
        let behind = std::mem::take(&mut self.behind);
        for &suspect in &behind {
            self.slot_mut(suspect).caught_up = true;
        }
        behind
    }

    /// Forgets the keys' histories, so that they can be read again from an earlier point.
    pub fn set_back(&mut self, suspects: Vec<Suspect>) {
        for &suspect in &suspects {
            *self.slot_mut(suspect) = EMPTY;
        }
        self.behind.extend(suspects);
    }

    /// `side` is given unless the row has this key both before and after the change.
    pub(super) fn record(
        &mut self,
        suspect: Suspect,
        at: &Moment,
        change: &Change,
        side: Option<KeySide>,
    ) -> io::Result<()> {
        let previous = self.slot(suspect);
        let before = change
            .before
            .as_ref()
            .filter(|_| side != Some(KeySide::New));
        let [before, after] =
            [before, change.after.as_ref()].map(|held| held.map_or(&[][..], Row::as_bytes));
        let head = &mut self.head;
        head.clear();
        head.put_slice(&link_to(SpoolRange {
            offset: previous.offset,
            len: previous.len,
        }));
        self.codec.put(&at.trx, head);
        head.put_u32(at.event);
        head.put_u8(change.blind.into());
        head.put_u8((side == Some(KeySide::Old)).into());
        head.put_u64(before.len() as u64);
        let extent = self.spool.append(&[head, before, after])?;
        let slot = self.slot_mut(suspect);
        (slot.offset, slot.len) = (extent.offset, extent.len);
        Ok(())
    }

    /// A table's opaque points. Neighbours of the same `kind` form a run.
    pub fn opaque_runs<K: PartialEq>(
        &self,
        id: TableId,
        kind: impl Fn(&Moment) -> K,
    ) -> OpaqueRuns {
        self.opaque.runs(&self.table(id).scopes, kind)
    }

    /// A key's changes and its table's opaque points, in binlog order. The points come from `runs`,
    /// whose kinds must tell apart all that `is_behind_us` and the caller do.
    ///
    /// Loading stops at the latest whole image for which `is_behind_us` holds. The middle of a
    /// very long history is replaced by an opaque entry.
    pub fn history(
        &self,
        suspect: Suspect,
        runs: &OpaqueRuns,
        is_behind_us: impl Fn(&TransactionHeader) -> bool,
    ) -> io::Result<Vec<Entry>> {
        let tracked = self.table(suspect.table);
        assert!(
            self.opaque.is_all_in(runs),
            "an opaque point would be missed"
        );
        let mut latest = End::default();
        let mut earliest = End::default();
        let mut left_out: Option<[Moment; 2]> = None;
        let mut complete_since = None;
        let mut behind_us = 0;

        let Slot {
            mut offset,
            mut len,
            ..
        } = self.slot(suspect);
        while len > 0 && complete_since.is_none() {
            let size = len as usize;
            let mut record = self.spool.read(SpoolRange { offset, len })?;
            (offset, len) = (record.get_u64(), record.get_u32());
            let (at, change) = self.unpack(record)?;
            if is_behind_us(&at.trx) {
                behind_us += 1;
                if tracked.supersedes_the_rest(&change, behind_us) {
                    complete_since = Some(at.order());
                }
            }
            let event = match self.opaque.stretch_over(&tracked.scopes, &at) {
                Some(point) => StepKind::Opaque(point.what.clone()),
                None => StepKind::Change(change),
            };
            let end = if latest.is_full() {
                &mut earliest
            } else {
                &mut latest
            };
            end.push(Entry { at, event }, size);
            while let Some(dropped) = earliest.shed() {
                left_out = Some([dropped, left_out.map_or(dropped, |[_, last]| last)]);
            }
        }

        let gap = left_out.into_iter().flatten().map(|at| Entry {
            at,
            event: StepKind::Opaque("a long run of changes to this row".into()),
        });
        let mut entries: Vec<Entry> = earliest
            .into_entries()
            .chain(gap)
            .chain(latest.into_entries())
            .collect();
        let points: Vec<Entry> = runs
            .around(entries.iter().map(|entry| entry.at.order()))
            .filter(|point| {
                complete_since.is_none_or(|since| point.at.order() > since)
                    || !is_behind_us(&point.at.trx)
            })
            .map(|point| Entry {
                at: point.at,
                event: StepKind::Opaque(point.what.clone()),
            })
            .collect();
        // The sort is stable, so an opaque point comes before the changes of its own event.
        entries.splice(..0, points);
        entries.sort_by_key(|entry| entry.at.order());
        Ok(entries)
    }

    pub fn is_bloated(&self) -> bool {
        self.spool.size() > BLOATED_BYTES.max(4 * self.compacted)
    }

    /// Throws out the changes that [`Self::history`] no longer reaches. Without this, an audit of a
    /// few busy rows would copy the whole binlog into the temporary folder.
    pub fn compact(&mut self, is_behind_us: impl Fn(&TransactionHeader) -> bool) -> io::Result<()> {
        let mut spool = Spool::default();
        for suspect in self.suspects().collect::<Vec<_>>() {
            let Slot {
                mut offset,
                mut len,
                ..
            } = self.slot(suspect);
            let (mut kept, mut behind_us) = (Vec::new(), 0);
            while len > 0 {
                kept.push(SpoolRange { offset, len });
                let mut record = self.spool.read(SpoolRange { offset, len })?;
                (offset, len) = (record.get_u64(), record.get_u32());
                let (at, change) = self.unpack(record)?;
                if is_behind_us(&at.trx) {
                    behind_us += 1;
                    if self
                        .table(suspect.table)
                        .supersedes_the_rest(&change, behind_us)
                    {
                        break;
                    }
                }
            }
            let mut previous = SpoolRange { offset: 0, len: 0 };
            for extent in kept.into_iter().rev() {
                let record = self.spool.read(extent)?;
                previous = spool.append(&[&link_to(previous), &record[LINK_BYTES..]])?;
            }
            let slot = self.slot_mut(suspect);
            (slot.offset, slot.len) = (previous.offset, previous.len);
        }
        (self.compacted, self.spool) = (spool.size(), spool);
        Ok(())
    }

    /// Visits every change of a key, latest first. One that moves its row away shows where to.
    pub fn for_each_change(
        &self,
        suspect: Suspect,
        mut visit: impl FnMut(&TransactionHeader, Change),
    ) -> io::Result<()> {
        let Slot {
            mut offset,
            mut len,
            ..
        } = self.slot(suspect);
        while len > 0 {
            let mut record = self.spool.read(SpoolRange { offset, len })?;
            (offset, len) = (record.get_u64(), record.get_u32());
            let (at, change, _) = self.unpack_whole(record)?;
            visit(&at.trx, change);
        }
        Ok(())
    }

    /// To its keys, an update that moves a row is a delete and an insert.
    fn unpack(&self, record: Bytes) -> io::Result<(Moment, Change)> {
        let (at, mut change, has_left) = self.unpack_whole(record)?;
        // Its other columns live on under the new key.
        change.blind |= change.after.take_if(|_| has_left).is_some();
        Ok((at, change))
    }

    /// Also whether the row has left the key.
    fn unpack_whole(&self, mut record: Bytes) -> io::Result<(Moment, Change, bool)> {
        let at = Moment {
            trx: self.codec.get(&mut record),
            event: record.get_u32(),
        };
        let (blind, has_left) = (record.get_u8() != 0, record.get_u8() != 0);
        let before_len = record.get_u64() as usize;
        let change = Change {
            blind,
            before: held(record.split_to(before_len))?,
            after: held(record)?,
        };
        Ok((at, change, has_left))
    }

    fn slot(&self, suspect: Suspect) -> Slot {
        self.table(suspect.table).keys[suspect.slot as usize]
    }

    fn slot_mut(&mut self, suspect: Suspect) -> &mut Slot {
        &mut self.tables[suspect.table.0 as usize].keys[suspect.slot as usize]
    }
}

/// Which of a change's two keys a suspect is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum KeySide {
    Old,
    New,
}

/// One end of a history that is being loaded backwards.
#[derive(Default)]
struct End {
    entries: VecDeque<(Entry, usize)>,
    bytes: usize,
}

impl End {
    fn push(&mut self, entry: Entry, size: usize) {
        self.bytes += size;
        self.entries.push_front((entry, size));
    }

    fn is_full(&self) -> bool {
        let count = self.entries.len();
        count > CHANGES_PER_END || (count > 3 && self.bytes > BYTES_PER_END)
    }

    /// Drops the latest entry if there are too many.
    fn shed(&mut self) -> Option<Moment> {
        if !self.is_full() {
            return None;
        }
        let (entry, size) = self.entries.pop_back()?;
        self.bytes -= size;
        Some(entry.at)
    }

    fn into_entries(self) -> impl Iterator<Item = Entry> {
        self.entries.into_iter().map(|(entry, _)| entry)
    }
}

/// What a record opens with.
fn link_to(previous: SpoolRange) -> [u8; LINK_BYTES] {
    let mut link = [0; LINK_BYTES];
    let mut out = &mut link[..];
    out.put_u64(previous.offset);
    out.put_u32(previous.len);
    link
}

fn held(bytes: Bytes) -> io::Result<Held> {
    if bytes.is_empty() {
        return Ok(None);
    }
    let row = Row::from_bytes(bytes).map(Some);
    row.ok_or_else(|| io::Error::other("the temporary file is damaged"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{BinlogOffset, TransactionId};
    use crate::table::Cell;

    #[test]
    fn compacting_shrinks_the_spool_and_changes_no_history() {
        let table = Table::example("`id` int NOT NULL, `v` int, PRIMARY KEY (`id`)");
        let mut window = Window::default();
        let name = table.name.clone();
        let table = window.track_table(table.into(), name);
        let suspects =
            [b"1", b"2", b"3"].map(|id| window.admit(table, Key::from_cells([Cell::Value(id)])));
        for offset in 0..100 {
            let id = TransactionId {
                start: BinlogOffset { file: 1, offset },
                gtid: None,
            };
            let at = Moment {
                trx: TransactionHeader {
                    id,
                    predecessor: None,
                    filtered: None,
                },
                event: 1,
            };
            let text = offset.to_string();
            // The last applied images are partial, so the whole one before them must stay.
            let value = if (86..90).contains(&offset) {
                Cell::Unknown
            } else {
                Cell::Value(text.as_bytes())
            };
            let after = Some(Row::from_cells([Cell::Value(b"1"), value]));
            let change = Change {
                before: None,
                after,
                blind: false,
            };
            window
                .record(suspects[offset as usize % 2], &at, &change, None)
                .unwrap();
        }
        let is_applied = |trx: &TransactionHeader| trx.id.start.offset < 90;
        let histories = |window: &Window| {
            suspects.map(|suspect| {
                let runs = window.opaque_runs(table, |_| ());
                let entries = window.history(suspect, &runs, is_applied).unwrap();
                let text = |entry: &Entry| format!("{:?} {:?}", entry.at, entry.event);
                entries.iter().map(text).collect::<Vec<_>>()
            })
        };
        let (before, size) = (histories(&window), window.spool.size());
        window.compact(is_applied).unwrap();
        assert_eq!(histories(&window), before);
        assert_eq!(before.map(|history| history.len()), [8, 8, 0]);
        assert!(window.spool.size() < size / 5);
    }
}
