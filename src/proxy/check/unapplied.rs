//! What has been sent to the replica, and is not yet known to be applied.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use protocol::{Gtid, Position};

use crate::model::{Filters, GtidOrder, ReplicaStatus, TargetPosition};
use crate::table::{Key, TableName};

/// Beyond this many unapplied keys, transactions are passed on unchecked.
pub const MOST_KEYS: usize = 750_000;
/// Up to this many stretches each is as short as it came; after that they are filled up.
const SHORT_STRETCHES: usize = 1024;
const TRANSACTIONS_PER_STRETCH: usize = 4096;

/// Stands for a key of a table. Two that are mistaken for each other only make a row go unchecked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fingerprint(u64);

impl Fingerprint {
    pub fn of(table: &TableName, key: &Key) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self(HASHER.hash_one((table, key)))
    }
}

/// What a transaction does to the replica, as far as the screen can tell.
#[derive(Default)]
pub struct Footprint {
    pub keys: Vec<Fingerprint>,
    /// It may write rows beyond `keys`.
    pub is_opaque: bool,
    /// Tables, in lower case, whose definitions it may change.
    pub redefines: Vec<TableName>,
    /// It may change any definition.
    pub is_unknown: bool,
}

impl Footprint {
    pub fn unknown() -> Self {
        Self {
            is_opaque: true,
            is_unknown: true,
            ..Self::default()
        }
    }

    pub fn may_redefine(&self) -> bool {
        self.is_unknown || !self.redefines.is_empty()
    }
}

/// Numbers the stretches of one dump.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct BatchId(u64);

/// Consecutive transactions, which are forgotten together.
#[derive(Clone, Default)]
struct Batch {
    target_position: TargetPosition,
    transactions: usize,
    /// The keys that no later stretch touches.
    keys: usize,
    may_redefine: bool,
}

#[derive(Clone, Default)]
pub struct Unapplied {
    stretches: VecDeque<Batch>,
    /// The ticket of the first stretch. Lower ones are applied, whatever the maps still hold.
    oldest: BatchId,
    last_touches: HashMap<Fingerprint, BatchId>,
    key_count: usize,
    patched: HashMap<Fingerprint, BatchId>,
    redefined: HashMap<TableName, BatchId>,
    last_opaque: Option<BatchId>,
    last_unknown: Option<BatchId>,
    order: GtidOrder,
}

impl Unapplied {
    /// Notes that the replica has transactions from before this dump, of which nothing is known.
    pub fn inherit(&mut self, status: &ReplicaStatus, filters: &Filters) {
        self.stretches.push_back(Batch {
            target_position: TargetPosition::received(status, filters),
            ..Batch::default()
        });
        self.record(None, Footprint::unknown());
    }

    /// Lets what is recorded next be forgotten apart from what came before.
    pub fn start_stretch(&mut self) {
        let is_due = self.stretches.back().is_none_or(|last| {
            let is_short = self.stretches.len() < SHORT_STRETCHES;
            last.transactions
                >= if is_short {
                    1
                } else {
                    TRANSACTIONS_PER_STRETCH
                }
        });
        if is_due {
            self.stretches.push_back(Batch::default());
        }
    }

    /// `name` is `None` for what the replica will never show as applied.
    pub fn record(&mut self, name: Option<(Option<Gtid>, &Position)>, footprint: Footprint) {
        if self.stretches.is_empty() {
            self.start_stretch();
        }
        let (batch_id, last) = (self.latest(), self.stretches.len() - 1);
        let stretch = &mut self.stretches[last];
        stretch.transactions += 1;
        stretch.may_redefine |= footprint.may_redefine();
        if let Some((gtid, start)) = name {
            stretch.target_position.add(gtid, start);
        }
        self.last_opaque = self
            .last_opaque
            .max(footprint.is_opaque.then_some(batch_id));
        self.last_unknown = self
            .last_unknown
            .max(footprint.is_unknown.then_some(batch_id));
        let redefined = footprint.redefines.into_iter();
        self.redefined
            .extend(redefined.map(|table| (table, batch_id)));
        for key in footprint.keys {
            let earlier = self.last_touches.insert(key, batch_id);
            match earlier.and_then(|earlier| earlier.0.checked_sub(self.oldest.0)) {
                Some(index) => self.stretches[index as usize].keys -= 1,
                None => self.key_count += 1,
            }
            self.stretches[last].keys += 1;
        }
    }

    /// Also for a transaction that the replica passes over, as it may still record its GTID.
    pub fn note_gtid(&mut self, gtid: Option<Gtid>, start: &Position) {
        if let Some(Gtid::MariaDb(gtid)) = gtid {
            self.order.push(start.into(), gtid);
        }
    }

    /// Notes that the last recorded transaction carries repairs of these keys.
    pub fn record_patch(&mut self, keys: impl Iterator<Item = Fingerprint>) {
        let batch_id = self.latest();
        self.patched.extend(keys.map(|key| (key, batch_id)));
    }

    /// Forgets what is applied. Returns true if that may have changed a table's definition.
    pub fn prune(&mut self, status: &ReplicaStatus) -> bool {
        let stretches = self.stretches.iter();
        let applied =
            stretches.take_while(|it| it.target_position.is_applied(status, Some(&self.order)));
        self.forget(applied.count())
    }

    fn forget(&mut self, stretches: usize) -> bool {
        let mut redefined = false;
        for stretch in self.stretches.drain(..stretches) {
            self.oldest.0 += 1;
            self.key_count -= stretch.keys;
            redefined |= stretch.may_redefine;
        }
        if self.stretches.is_empty() {
            self.order = GtidOrder::default();
        }
        let oldest = self.oldest;
        self.patched.retain(|_, batch_id| *batch_id >= oldest);
        self.redefined.retain(|_, batch_id| *batch_id >= oldest);
        // A sweep takes a pass over the whole map, so it waits until it is worth that.
        if self.last_touches.len() > self.key_count + self.key_count / 8 {
            self.last_touches.retain(|_, batch_id| *batch_id >= oldest);
            self.last_touches.shrink_to(4 * self.key_count.max(256));
        }
        redefined
    }

    /// The ticket of what was recorded last.
    pub fn latest(&self) -> BatchId {
        BatchId(self.upcoming().0.saturating_sub(1))
    }

    /// The ticket that the next stretch will get.
    pub fn upcoming(&self) -> BatchId {
        BatchId(self.oldest.0 + self.stretches.len() as u64)
    }

    pub fn oldest(&self) -> BatchId {
        self.oldest
    }

    pub fn last_opaque(&self) -> Option<BatchId> {
        self.last_opaque
    }

    /// The last stretch that may change unknown rows, or a definition.
    pub fn last_unclear(&self) -> Option<BatchId> {
        self.last_opaque.max(self.last_unknown)
    }

    pub fn awaits(&self, batch_id: Option<BatchId>) -> bool {
        !self.is_empty() && batch_id >= Some(self.oldest)
    }

    pub fn is_empty(&self) -> bool {
        self.stretches.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.key_count >= MOST_KEYS
    }

    pub fn touches(&self, key: Fingerprint) -> bool {
        self.awaits(self.last_touches.get(&key).copied())
    }

    pub fn repairs(&self, key: Fingerprint) -> bool {
        self.patched.contains_key(&key)
    }

    /// Whether the row was seen to before some unapplied transaction was sent.
    pub fn covers(&self, key: Fingerprint) -> bool {
        self.touches(key) || self.repairs(key)
    }

    /// Whether rows may be about to change whose keys are not known.
    pub fn is_opaque(&self) -> bool {
        self.awaits(self.last_opaque)
    }

    pub fn redefines(&self, table: &TableName) -> bool {
        !self.redefined.is_empty() && self.redefined.contains_key(&table.folded())
    }

    pub fn may_redefine_any(&self) -> bool {
        self.awaits(self.last_unknown)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_unapplied_until_its_last_transaction_is() {
        let mut unapplied = Unapplied::default();
        for (offset, keys) in [(100, vec![1, 2, 2]), (200, vec![2, 3])] {
            let footprint = Footprint {
                keys: keys.into_iter().map(Fingerprint).collect(),
                is_opaque: offset == 100,
                ..Footprint::default()
            };
            unapplied.start_stretch();
            unapplied.record(
                Some((None, &Position::new("binlog.000001", offset))),
                footprint,
            );
        }
        let mut state_after = |applied| {
            unapplied.forget(applied);
            let touched = [1, 2, 3].map(|key| unapplied.touches(Fingerprint(key)));
            (touched, unapplied.key_count, unapplied.is_opaque())
        };
        assert_eq!(state_after(0), ([true; 3], 3, true));
        assert_eq!(state_after(1), ([false, true, true], 2, false));
        assert_eq!(state_after(1), ([false; 3], 0, false));
    }

    #[test]
    fn it_is_full_at_the_limit_until_some_keys_are_applied() {
        let mut unapplied = Unapplied::default();
        let mut send = |keys: std::ops::Range<u64>| {
            let footprint = Footprint {
                keys: keys.map(Fingerprint).collect(),
                ..Footprint::default()
            };
            unapplied.start_stretch();
            unapplied.record(None, footprint);
            unapplied.is_full()
        };
        // A key that is touched again counts once.
        let stretches = [0..10, 10..749_999, 5..20, 749_999..750_000];
        assert_eq!(stretches.map(&mut send), [false, false, false, true]);
        unapplied.forget(1);
        assert!(!unapplied.is_full());
    }

    #[test]
    fn a_stopped_applier_costs_little_for_each_transaction() {
        let mut unapplied = Unapplied::default();
        for offset in 0..20_000 {
            unapplied.start_stretch();
            unapplied.record(
                Some((None, &Position::new("b.1", offset))),
                Footprint::default(),
            );
        }
        assert!(unapplied.stretches.len() < SHORT_STRETCHES + 10);
    }
}
