//! Which transactions a read of the source contains.

use protocol::{Gtid, MySqlGtidSet};

use super::{ApplyState, BinlogOffset, TransactionHeader, TransactionId};

/// The transactions that a SELECT on the source saw.
#[derive(Clone, Debug)]
pub struct SourceSnapshot {
    pub certain: SnapshotPosition,
    /// Nothing that starts here or later.
    pub end: BinlogOffset,
}

#[derive(Clone, Debug)]
pub enum SnapshotPosition {
    /// All that start before this place, and no other.
    Exactly(BinlogOffset),
    /// At least those that start before this place.
    Before(BinlogOffset),
    Gtids(MySqlGtidSet),
}

impl SourceSnapshot {
    pub fn apply_state(&self, trx: &TransactionHeader) -> ApplyState {
        let TransactionId { start, gtid } = trx.id;
        match (&self.certain, gtid) {
            _ if start >= self.end => ApplyState::Pending,
            (SnapshotPosition::Exactly(end) | SnapshotPosition::Before(end), _) if start < *end => {
                ApplyState::Applied
            }
            (SnapshotPosition::Exactly(_), _) => ApplyState::Pending,
            (SnapshotPosition::Gtids(set), Some(Gtid::MySql(gtid))) if set.contains(&gtid) => {
                ApplyState::Applied
            }
            // Logged before the source turned GTIDs on.
            (SnapshotPosition::Gtids(_), None) => ApplyState::Applied,
            _ => ApplyState::InDoubt,
        }
    }
}
