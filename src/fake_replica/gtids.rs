//! GTIDs as a place to start, and as proof that one file follows another.

use std::collections::BTreeMap;
use std::fmt;

use protocol::{Body, Gtid, MariaDbGtid, MariaDbGtidSet, MySqlGtidSet};

/// The transactions that a stream leaves out.
#[derive(Clone, Debug)]
pub enum GtidStart {
    /// Each of these, and all before it in its domain.
    MariaDb(MariaDbGtidSet),
    MySql(MySqlGtidSet),
}

impl GtidStart {
    /// Whether to leave out the next transaction of the log.
    pub(super) fn excludes_next(&mut self, gtid: Gtid) -> bool {
        match (self, gtid) {
            (Self::MySql(set), Gtid::MySql(gtid)) => set.contains(&gtid),
            (Self::MariaDb(set), Gtid::MariaDb(gtid)) => {
                let Some(last) = set.get(gtid.domain) else {
                    return false;
                };
                // Without strict mode numbers can fall again, so a domain is done with once passed.
                if gtid.sequence >= last.sequence {
                    *set = set
                        .iter()
                        .filter(|other| other.domain != gtid.domain)
                        .collect();
                }
                gtid.sequence < last.sequence || gtid == last
            }
            _ => false,
        }
    }

    /// Whether nothing wanted lies in the files before the one that opens with this history.
    pub(super) fn covers(&self, earlier: &History) -> bool {
        match (self, earlier) {
            (Self::MySql(set), History::MySql(earlier)) => earlier.is_subset(set),
            (Self::MariaDb(set), History::MariaDb(earlier)) => {
                earlier.iter().all(|(&(domain, _), &sequence)| {
                    set.get(domain)
                        .is_some_and(|last| sequence <= last.sequence)
                })
            }
            _ => false,
        }
    }
}

impl fmt::Display for GtidStart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MariaDb(set) => set.fmt(f),
            Self::MySql(set) => set.fmt(f),
        }
    }
}

/// The GTIDs that a server has logged so far. Each file opens with them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum History {
    /// The last sequence number of each domain and server.
    MariaDb(BTreeMap<(u32, u32), u64>),
    MySql(MySqlGtidSet),
}

impl History {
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
