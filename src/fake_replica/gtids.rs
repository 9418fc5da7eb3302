//! GTIDs as proof that one file follows another.

use std::collections::BTreeMap;

use protocol::{Body, Gtid, MariaDbGtid, MySqlGtidSet};

/// The GTIDs that a server has logged so far. Each file opens with them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GtidHistory {
    /// The last sequence number of each domain and server.
    MariaDb(BTreeMap<(u32, u32), u64>),
    MySql(MySqlGtidSet),
}

impl GtidHistory {
    pub fn stated_in(body: Body<'_>) -> Option<Self> {
        let entry = |gtid: &MariaDbGtid| ((gtid.domain, gtid.server_id), gtid.sequence);
        match body {
            Body::PreviousGtids(set) => Some(Self::MySql(set.clone())),
            Body::GtidList(list) => Some(Self::MariaDb(list.iter().map(entry).collect())),
            _ => None,
        }
    }

    pub fn add(&mut self, gtid: Gtid) {
        match (self, gtid) {
            (Self::MySql(set), Gtid::MySql(gtid)) => set.insert(gtid),
            (Self::MariaDb(last), Gtid::MariaDb(gtid)) => {
                _ = last.insert((gtid.domain, gtid.server_id), gtid.sequence)
            }
            _ => {}
        }
    }

    /// Whether nothing that `set` lacks lies in the files before the one that opens with this.
    pub fn is_within(&self, set: &MySqlGtidSet) -> bool {
        matches!(self, Self::MySql(earlier) if earlier.is_subset(set))
    }

    pub fn is_empty(&self) -> bool {
        match self {
            Self::MariaDb(last) => last.is_empty(),
            Self::MySql(set) => set.is_empty(),
        }
    }

    /// Whether a file that opens with `next` can come straight after this history.
    pub fn leads_to(&self, next: &Self) -> bool {
        match (self, next) {
            // A rotation can drop a domain from the list.
            (Self::MariaDb(last), Self::MariaDb(next)) if !next.is_empty() => next
                .iter()
                .all(|(origin, sequence)| last.get(origin) == Some(sequence)),
            _ => self == next,
        }
    }
}
