//! The set of the source's transactions that a server has taken in, as far as it can be known.

mod offset;
mod order;
mod source_snapshot;
mod target_position;

use std::sync::Arc;

use protocol::{Gtid, MariaDbGtid, MariaDbGtidSet, MySqlGtidSet};

use super::{Filter, ThreadError};
pub use offset::{BinlogOffset, series};
pub use order::{DomainPosition, GtidOrder};
pub use source_snapshot::{SnapshotPosition, SourceSnapshot};
pub use target_position::{LoggedGtids, TargetPosition};

/// Names one transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TransactionId {
    pub start: BinlogOffset,
    pub gtid: Option<Gtid>,
}

impl TransactionId {
    pub fn domain(&self) -> Option<u32> {
        self.gtid.and_then(domain_of)
    }
}

fn domain_of(gtid: Gtid) -> Option<u32> {
    match gtid {
        Gtid::MariaDb(gtid) => Some(gtid.domain),
        Gtid::MySql(_) => None,
    }
}

/// Whether a server that has come to one GTID has passed another, if its numbers only rise.
pub fn covers(gtid: MariaDbGtid, other: MariaDbGtid) -> bool {
    (gtid.domain, gtid.server_id) == (other.domain, other.server_id)
        && other.sequence <= gtid.sequence
}

/// A transaction, with what is needed to tell later how far a server has got with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TransactionHeader {
    pub id: TransactionId,
    /// The earlier transaction that the applier must finish before it can start this one.
    /// `None` when the stream began too late to have seen it.
    pub predecessor: Option<TransactionId>,
    /// Why the replica passes over it, if it does.
    pub filtered: Option<Filter>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApplyState {
    Applied,
    InDoubt,
    Pending,
}

/// Something that was read both before and after a snapshot, and perhaps inside it.
#[derive(Clone, Debug)]
pub struct Readings<T> {
    pub before: T,
    pub exact: Option<T>,
    pub after: T,
}

impl<T> Readings<T> {
    /// What the snapshot is sure to contain.
    pub fn least(&self) -> &T {
        self.exact.as_ref().unwrap_or(&self.before)
    }

    fn most(&self) -> &T {
        self.exact.as_ref().unwrap_or(&self.after)
    }
}

#[derive(Clone, Debug)]
pub enum AppliedGtids {
    MariaDb(Readings<MariaDbGtidSet>),
    MySql {
        executed: MySqlGtidSet,
        /// Everything that was executed or under way by the end of the snapshot.
        begun: MySqlGtidSet,
        /// Of those, the ones that were executed by then.
        ended: MySqlGtidSet,
    },
}

/// The transactions that a replica's snapshot contains.
#[derive(Clone, Debug)]
pub struct Applied {
    /// Where the first transaction that is not applied starts.
    pub position: Readings<BinlogOffset>,
    pub received: BinlogOffset,
    pub gtids: AppliedGtids,
    /// The replica finds its place by GTID, so its positions may date from another source.
    pub by_gtid: bool,
    pub applier: Applier,
    /// The applier's error, and its time.
    pub stop: Option<(ThreadError, String)>,
    /// Other channels record their GTIDs in the same place.
    pub has_other_channels: bool,
    /// MariaDB's domains whose last GTID may be that of a transaction that was passed over, and so
    /// have been recorded before earlier ones were applied.
    pub overtaking: Vec<u32>,
    /// The same, of the position of a replica that goes by it.
    pub position_overtakes: bool,
    /// The last GTID that a MariaDB replica has itself written in each domain, as a former source has.
    pub written: MariaDbGtidSet,
    /// Where MariaDB's GTIDs of this reading stand in the binlog, once that has been looked up.
    pub order: Option<Arc<GtidOrder>>,
    /// What is known by other means about transactions that stopped workers have left in doubt.
    pub deduced: Vec<(BinlogOffset, ApplyState)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Applier {
    /// It may have transactions open.
    Working,
    /// It has none open, and has applied nothing beyond its position.
    AtRest,
    /// It has none open, but its workers may have committed beyond the position.
    WithGaps,
}

impl Applied {
    /// For a reading that has its own `order`. Of any other, MariaDB's GTIDs say little.
    pub fn apply_state(&self, trx: &TransactionHeader) -> ApplyState {
        match &self.order {
            Some(order) => self.apply_state_in(order, trx),
            None if self.by_gtid && trx.id.domain().is_some() => ApplyState::InDoubt,
            None => self.apply_state_in(&GtidOrder::default(), trx),
        }
    }

    /// `order` begins at an earlier reading, and holds what the binlog has shown since.
    pub fn apply_state_in(&self, order: &GtidOrder, trx: &TransactionHeader) -> ApplyState {
        match (&self.gtids, trx.id.gtid) {
            // The GTIDs of an ignored domain are not kept up.
            (_, Some(Gtid::MariaDb(_))) if trx.filtered == Some(Filter::Domain) => {
                self.by_position(trx)
            }
            (AppliedGtids::MariaDb(sets), Some(Gtid::MariaDb(gtid))) => {
                let apply_state = match self.by_gtid {
                    true => self.by_last_gtid(order, sets, gtid, trx),
                    false => self.by_position_and_gtid(order, sets, gtid, trx),
                };
                // Its rows are there already, but later ones of the replica's may lie over them.
                match apply_state == ApplyState::Pending && self.has_written(gtid) {
                    true => ApplyState::InDoubt,
                    false => apply_state,
                }
            }
            (
                AppliedGtids::MySql {
                    executed,
                    begun,
                    ended,
                },
                Some(Gtid::MySql(gtid)),
            ) => {
                let passed = !self.by_gtid && trx.id.start < self.position.before;
                if passed || executed.contains(&gtid) {
                    ApplyState::Applied
                } else if begun.contains(&gtid) {
                    // The recorded position may be a former source's, and so too far on.
                    let by_position = self.by_exact_position(trx);
                    let by_position = by_position
                        .filter(|it| *it == ApplyState::Pending || ended.contains(&gtid));
                    by_position.unwrap_or(ApplyState::InDoubt)
                } else {
                    ApplyState::Pending
                }
            }
            _ => self.by_position(trx),
        }
    }

    /// Takes over what was deduced of stopped workers, if they have not run since.
    pub fn keep_deductions(&mut self, earlier: &Self) {
        if self.applier == Applier::WithGaps && self.is_stopped_where(earlier) {
            self.deduced = earlier.deduced.clone();
        }
    }

    /// Whether a MariaDB GTID of this reading fits several places, which may lie far apart.
    pub fn is_ambiguous_in(&self, order: &GtidOrder) -> bool {
        let AppliedGtids::MariaDb(sets) = &self.gtids else {
            return false;
        };
        let mut gtids = sets.least().iter().chain(sets.most().iter());
        self.by_gtid && gtids.any(|gtid| order.is_ambiguous(gtid))
    }

    pub fn has_written(&self, gtid: MariaDbGtid) -> bool {
        (self.written.get(gtid.domain)).is_some_and(|last| covers(last, gtid))
    }

    /// Whether the applier may be in the middle of this transaction, or already done with it
    /// without the snapshot saying so.
    pub fn may_have_begun(&self, order: &GtidOrder, trx: &TransactionHeader) -> bool {
        match self.apply_state_in(order, trx) {
            ApplyState::Applied => return false,
            ApplyState::InDoubt => return true,
            ApplyState::Pending => {}
        }
        if let (AppliedGtids::MySql { begun, .. }, Some(Gtid::MySql(gtid))) =
            (&self.gtids, trx.id.gtid)
        {
            return begun.contains(&gtid);
        }
        let may_start = |id| {
            let predecessor = TransactionHeader {
                id,
                predecessor: None,
                filtered: None,
            };
            self.apply_state_in(order, &predecessor) != ApplyState::Pending
        };
        self.applier == Applier::Working
            && trx.id.start < self.received
            && trx.predecessor.is_none_or(may_start)
    }

    /// Whether this is a point in the binlog that has been read, and not before the `earlier` one.
    /// Ask once all that the replica had received has been read.
    pub fn goes_on_from(&self, earlier: &Self, order: &GtidOrder) -> bool {
        match (&self.gtids, &earlier.gtids) {
            _ if self.by_gtid != earlier.by_gtid => false,
            _ if !self.by_gtid => {
                earlier.position.before <= self.position.before
                    && earlier.received <= self.received
                    && (order.has_read(self.position.after) || mutant!(PositionBeyondEnd))
            }
            (AppliedGtids::MariaDb(sets), _) => [sets.least(), sets.most()]
                .iter()
                .all(|set| order.has_seen(|domain| set.get(domain))),
            (AppliedGtids::MySql { executed, .. }, AppliedGtids::MySql { executed: was, .. }) => {
                was.is_subset(executed)
            }
            _ => false,
        }
    }

    /// Whether the applier has had nothing open at both readings, and has not moved between them.
    pub fn is_stopped_where(&self, earlier: &Self) -> bool {
        self.applier != Applier::Working
            && earlier.applier != Applier::Working
            && self.position.after == earlier.position.before
            // Workers can run, commit and fail again without moving their checkpoint.
            && (self.applier != Applier::WithGaps || self.stop == earlier.stop || mutant!(SameCheckpoint))
    }

    fn by_last_gtid(
        &self,
        order: &GtidOrder,
        sets: &Readings<MariaDbGtidSet>,
        gtid: MariaDbGtid,
        trx: &TransactionHeader,
    ) -> ApplyState {
        let against = |set: &MariaDbGtidSet, start: BinlogOffset, gtid: MariaDbGtid| {
            // A GTID that has not been seen lies further on. `goes_on_from` makes sure of that.
            let unseen = match order.has_passed(start) {
                true => ApplyState::Applied,
                false => ApplyState::InDoubt,
            };
            let apply_state = order.apply_state(start, gtid, set.get(gtid.domain));
            apply_state.unwrap_or(unseen)
        };
        let start = trx.id.start;
        let least = against(sets.least(), start, gtid);
        if least == ApplyState::Applied
            && self.overtaking.contains(&gtid.domain)
            && !order.is_before_start(start, gtid.domain)
        {
            return ApplyState::InDoubt;
        }
        if least != ApplyState::Pending || sets.exact.is_some() {
            return least;
        }
        let may_start = match trx.predecessor {
            Some(TransactionId {
                start,
                gtid: Some(Gtid::MariaDb(predecessor)),
            }) => against(&sets.after, start, predecessor) != ApplyState::Pending,
            _ => true,
        };
        let in_reach = self.applier == Applier::Working && may_start;
        match in_reach || against(&sets.after, start, gtid) != ApplyState::Pending {
            true => ApplyState::InDoubt,
            false => ApplyState::Pending,
        }
    }

    /// A file/position replica records GTIDs too, together with each transaction's rows. But one
    /// may be another channel's, or be left from before a reset, so it only narrows the positions.
    fn by_position_and_gtid(
        &self,
        order: &GtidOrder,
        sets: &Readings<MariaDbGtidSet>,
        gtid: MariaDbGtid,
        trx: &TransactionHeader,
    ) -> ApplyState {
        let (apply_state, start) = (self.by_position(trx), trx.id.start);
        if self.position_overtakes && !order.is_before_start(start, gtid.domain) {
            return match apply_state {
                ApplyState::Applied => ApplyState::InDoubt,
                unapplied => unapplied,
            };
        }
        let (ApplyState::InDoubt, Some(exact)) = (apply_state, &sets.exact) else {
            return apply_state;
        };
        let last = exact.get(gtid.domain);
        // Otherwise another channel may have overwritten what this one recorded.
        let is_own = !self.overtaking.contains(&gtid.domain)
            && (!self.has_other_channels || last.is_none_or(|it| it.server_id == gtid.server_id));
        // An IO thread that connects records the GTID of what it has received.
        let is_from_applier = last != sets.before.get(gtid.domain);
        match order.apply_state(start, gtid, last) {
            Some(ApplyState::Applied)
                if is_own && is_from_applier && start < self.position.after =>
            {
                ApplyState::Applied
            }
            Some(ApplyState::Pending) | None if is_own && order.has_read(self.received) => {
                ApplyState::Pending
            }
            _ => ApplyState::InDoubt,
        }
    }

    fn by_exact_position(&self, trx: &TransactionHeader) -> Option<ApplyState> {
        Some(if trx.id.start < self.position.exact? {
            ApplyState::Applied
        } else {
            ApplyState::Pending
        })
    }

    fn by_position(&self, trx: &TransactionHeader) -> ApplyState {
        if let Some(apply_state) = self.by_exact_position(trx) {
            return apply_state;
        }
        let start = trx.id.start;
        if let Some((_, apply_state)) = self.deduced.iter().find(|(place, _)| *place == start) {
            return *apply_state;
        }
        let in_reach = self.applier != Applier::AtRest
            && !mutant!(StatusIsExact)
            && start < self.received
            && trx
                .predecessor
                .is_none_or(|predecessor| predecessor.start < self.position.after);
        if start < self.position.before {
            ApplyState::Applied
        } else if start < self.position.after || in_reach {
            ApplyState::InDoubt
        } else {
            ApplyState::Pending
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ApplyState::{Applied as Done, InDoubt, Pending};

    const UUID: &str = "0b09f6f2-0056-11f2-a50f-02fc00000001";

    fn place(number: u64) -> BinlogOffset {
        BinlogOffset {
            file: 1,
            offset: number * 100,
        }
    }

    /// Transactions 2 to 6 of a serial applier.
    fn headers(gtid: impl Fn(u64) -> Option<String>) -> [TransactionHeader; 5] {
        let id = |number| TransactionId {
            start: place(number),
            gtid: gtid(number).map(|text| text.parse().unwrap()),
        };
        [2, 3, 4, 5, 6].map(|number| TransactionHeader {
            id: id(number),
            predecessor: Some(id(number - 1)),
            filtered: None,
        })
    }

    /// The status said "next is 3" before the snapshot and "next is 4" after it.
    fn replica(gtids: AppliedGtids) -> Applied {
        Applied {
            position: Readings {
                before: place(3),
                exact: None,
                after: place(4),
            },
            received: place(9),
            gtids,
            by_gtid: true,
            applier: Applier::Working,
            has_other_channels: false,
            overtaking: Vec::new(),
            position_overtakes: false,
            written: MariaDbGtidSet::default(),
            order: None,
            stop: None,
            deduced: Vec::new(),
        }
    }

    fn mysql(executed: &str, begun: &str) -> Applied {
        replica(AppliedGtids::MySql {
            executed: executed.parse().unwrap(),
            begun: begun.parse().unwrap(),
            ended: begun.parse().unwrap(),
        })
    }

    fn mariadb(exact: &str) -> Applied {
        replica(AppliedGtids::MariaDb(Readings {
            before: MariaDbGtidSet::default(),
            exact: Some(exact.parse().unwrap()),
            after: exact.parse().unwrap(),
        }))
    }

    fn apply_states(applied: &Applied, headers: &[TransactionHeader; 5]) -> [ApplyState; 5] {
        let mut order = GtidOrder::default();
        for TransactionId { start, gtid } in headers.map(|trx| trx.id) {
            if let Some(Gtid::MariaDb(gtid)) = gtid {
                order.push(start, gtid);
            }
        }
        order.reach(place(9));
        headers.map(|trx| applied.apply_state_in(&order, &trx))
    }

    #[test]
    fn the_status_position_is_only_a_bound() {
        let mut applied = mysql("", "");
        let anonymous = headers(|_| None);
        let bounded = [Done, InDoubt, InDoubt, Pending, Pending];
        assert_eq!(apply_states(&applied, &anonymous), bounded);
        applied.position.exact = Some(place(4));
        let exact = [Done, Done, Pending, Pending, Pending];
        assert_eq!(apply_states(&applied, &anonymous), exact);
        let begun = anonymous.map(|trx| applied.may_have_begun(&GtidOrder::default(), &trx));
        assert_eq!(begun, [false, false, true, false, false]);
    }

    #[test]
    fn parallel_workers_leave_gaps() {
        let applied = mysql(&format!("{UUID}:1-2:5"), &format!("{UUID}:1-3:5"));
        let headers = headers(|number| Some(format!("{UUID}:{number}")));
        let expected = [Done, InDoubt, Pending, Done, Pending];
        assert_eq!(apply_states(&applied, &headers), expected);
    }

    #[test]
    fn each_domain_has_its_own_position() {
        let headers = headers(|number| Some(format!("{}-1-{number}", number % 2)));
        let expected = [Done, Pending, Done, Pending, Done];
        assert_eq!(apply_states(&mariadb("0-1-6"), &headers), expected);
    }

    #[test]
    fn a_lower_number_that_comes_later_is_pending() {
        let gtid = |number| {
            format!(
                "0-{}",
                ["1-1002", "1-1003", "1-1004", "7-901", "1-900", "7-902"][number]
            )
        };
        let headers = headers(|number| Some(gtid(number as usize - 1)));
        let expected = [Done, Done, Pending, Pending, Pending];
        assert_eq!(apply_states(&mariadb("0-1-1004"), &headers), expected);
        let expected = [Done, Done, Done, Pending, Pending];
        assert_eq!(apply_states(&mariadb("0-7-901"), &headers), expected);
    }

    #[test]
    fn by_position_only_a_gtid_of_this_channel_and_binlog_counts() {
        let headers = headers(|number| Some(format!("0-1-{number}")));
        for (last, has_other_channels, expected) in [
            ("0-1-3", true, [Done, Done, Pending, Pending, Pending]),
            (
                "0-1-9000",
                false,
                [Done, Pending, Pending, Pending, Pending],
            ),
            ("0-7-9000", true, [Done, InDoubt, InDoubt, Pending, Pending]),
            // Left from before a reset, and the same as that of a transaction to come.
            ("0-1-6", false, [Done, Done, InDoubt, Pending, Pending]),
        ] {
            let mut applied = mariadb(last);
            (applied.by_gtid, applied.has_other_channels) = (false, has_other_channels);
            assert_eq!(apply_states(&applied, &headers), expected, "{last}");
        }

        let received: MariaDbGtidSet = "0-1-6".parse().unwrap();
        let mut reconnected = replica(AppliedGtids::MariaDb(Readings {
            before: received.clone(),
            exact: Some(received),
            after: "0-1-3".parse().unwrap(),
        }));
        reconnected.by_gtid = false;
        let expected = [Done, InDoubt, InDoubt, Pending, Pending];
        assert_eq!(apply_states(&reconnected, &headers), expected);
    }
}
