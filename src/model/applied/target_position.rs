//! Whether a replica's status alone shows some transactions to be applied.

use std::collections::BTreeMap;

use protocol::{Gtid, MariaDbGtid, MariaDbGtidSet, MySqlGtidSet, Position};

use super::{ApplyState, BinlogOffset, GtidOrder};
use crate::model::{Filters, GtidProgress, ReplicaStatus};

/// Some transactions, in the terms in which a replica's status can vouch for them.
#[derive(Clone, Default)]
pub struct TargetPosition {
    mysql: MySqlGtidSet,
    /// The last of each domain, and where it starts if it has been seen.
    mariadb: BTreeMap<u32, (MariaDbGtid, Option<BinlogOffset>)>,
    /// The least executed position, for those that no GTID can answer for alone.
    place: BinlogOffset,
}

impl TargetPosition {
    pub fn add(&mut self, gtid: Option<Gtid>, start: &Position) {
        match gtid {
            Some(Gtid::MySql(gtid)) => return self.mysql.insert(gtid),
            Some(Gtid::MariaDb(gtid)) => {
                self.mariadb.insert(gtid.domain, (gtid, Some(start.into())));
            }
            None => {}
        }
        self.place = start.into();
        self.place.offset += 1;
    }

    /// All that the replica has received.
    pub fn received(status: &ReplicaStatus, filters: &Filters) -> Self {
        let mut target_position = Self::default();
        match &status.gtids {
            _ if !status.uses_gtid => target_position.place = place(&status.received),
            GtidProgress::MySql { retrieved, .. } => target_position.mysql = retrieved.clone(),
            GtidProgress::MariaDb { received, .. } => target_position.add_last(received, filters),
        }
        target_position
    }

    /// All that a source has logged, when its binlog ends at `end`.
    pub fn logged(
        gtids: &LoggedGtids,
        end: &Position,
        status: &ReplicaStatus,
        filters: &Filters,
    ) -> Self {
        let mut target_position = Self::default();
        match gtids {
            LoggedGtids::MySql(set) if status.uses_gtid => target_position.mysql = set.clone(),
            LoggedGtids::MySql(_) => target_position.place = end.into(),
            LoggedGtids::MariaDb(last) => {
                target_position.place = end.into();
                target_position.add_last(last, filters);
            }
        }
        target_position
    }

    fn add_last(&mut self, last: &MariaDbGtidSet, filters: &Filters) {
        let wanted = last.iter().filter(|gtid| filters.replicates_gtid(*gtid));
        (self.mariadb).extend(wanted.map(|gtid| (gtid.domain, (gtid, None))));
    }

    /// The status is never ahead of the rows. `order` holds the transactions that were added one by
    /// one, if the caller has kept them.
    pub fn is_applied(&self, status: &ReplicaStatus, order: Option<&GtidOrder>) -> bool {
        // With GTIDs the position alone may be an earlier source's, or that of the fastest domain.
        self.place <= place(&status.executed)
            && match &status.gtids {
                GtidProgress::MySql { executed, .. } => self.mysql.is_subset(executed),
                GtidProgress::MariaDb { .. } if !status.uses_gtid => true,
                GtidProgress::MariaDb { applied, .. } => {
                    self.mariadb.values().all(|&(wanted, start)| {
                        let last = applied.get(wanted.domain);
                        last.is_some_and(|last| is_reached(wanted, start, last, order))
                    })
                }
            }
    }
}

fn is_reached(
    wanted: MariaDbGtid,
    start: Option<BinlogOffset>,
    last: MariaDbGtid,
    order: Option<&GtidOrder>,
) -> bool {
    match (order, start) {
        _ if last == wanted => true,
        (Some(order), Some(start)) => {
            order.apply_state(start, wanted, Some(last)) == Some(ApplyState::Applied)
        }
        // It came before all that `order` holds.
        (Some(order), None) => order.holds(last),
        // Only within one server's transactions do the numbers tell anything.
        (None, _) => last.server_id != wanted.server_id || last.sequence > wanted.sequence,
    }
}

fn place(position: &Option<Position>) -> BinlogOffset {
    position
        .as_ref()
        .map(BinlogOffset::from)
        .unwrap_or_default()
}

/// The GTIDs that a source has logged.
#[derive(Clone, Debug)]
pub enum LoggedGtids {
    /// The last of each domain.
    MariaDb(MariaDbGtidSet),
    MySql(MySqlGtidSet),
}
