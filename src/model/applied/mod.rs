//! The set of the source's transactions that a server has taken in, as far as it can be known.

mod milestone;
mod order;

use std::sync::Arc;

use protocol::{Gtid, MariaDbGtid, MariaDbGtidSet, MySqlGtidSet, Position};

use super::Filter;
pub use milestone::{LoggedGtids, Milestone};
pub use order::{DomainPosition, GtidOrder};

/// A binlog position without the file's name, so that millions are cheap to keep and compare.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub file: u32,
    pub offset: u64,
}

impl From<&Position> for Place {
    fn from(position: &Position) -> Self {
        Self {
            file: position.file_number(),
            offset: position.offset,
        }
    }
}

impl Place {
    /// This place in the log that `sibling` is a file of.
    pub fn beside(self, sibling: &str) -> Position {
        Position::new(format!("{}{:06}", series(sibling), self.file), self.offset)
    }
}

/// A binlog file's name without its number.
pub fn series(file: &str) -> &str {
    file.trim_end_matches(|c: char| c.is_ascii_digit())
}

/// Names one transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    pub start: Place,
    pub gtid: Option<Gtid>,
}

impl Mark {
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
pub struct Stamp {
    pub mark: Mark,
    /// The earlier transaction that the applier must finish before it can start this one.
    /// `None` when the stream began too late to have seen it.
    pub gate: Option<Mark>,
    /// Why the replica passes over it, if it does.
    pub filtered: Option<Filter>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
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
    },
}

/// The transactions that a replica's snapshot contains.
#[derive(Clone, Debug)]
pub struct Applied {
    /// Where the first transaction that is not applied starts.
    pub position: Readings<Place>,
    pub received: Place,
    pub gtids: AppliedGtids,
    /// The replica finds its place by GTID, so its positions may date from another source.
    pub by_gtid: bool,
    pub applier: Applier,
    /// Other channels record their GTIDs in the same place.
    pub has_other_channels: bool,
    /// MariaDB's domains whose last GTID is an ignored server's, which may have been recorded
    /// before earlier transactions were applied.
    pub overtaking: Vec<u32>,
    /// The last GTID that a MariaDB replica has itself written in each domain, as a former source has.
    pub written: MariaDbGtidSet,
    /// Where MariaDB's GTIDs of this reading stand in the binlog, once that has been looked up.
    pub order: Option<Arc<GtidOrder>>,
    /// What is known by other means about transactions that stopped workers have left in doubt.
    pub deduced: Vec<(Place, Standing)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Applier {
    /// It may have transactions open.
    Working,
    /// It has none open, and has applied nothing beyond its position.
    AtRest,
    /// It has none open, but its workers may have committed beyond the position.
    Ragged,
}

impl Applied {
    /// For a reading that has its own `order`. Of any other, MariaDB's GTIDs say little.
    pub fn standing(&self, stamp: &Stamp) -> Standing {
        match &self.order {
            Some(order) => self.standing_in(order, stamp),
            None if self.by_gtid && stamp.mark.domain().is_some() => Standing::InDoubt,
            None => self.standing_in(&GtidOrder::default(), stamp),
        }
    }

    /// `order` begins at an earlier reading, and holds what the binlog has shown since.
    pub fn standing_in(&self, order: &GtidOrder, stamp: &Stamp) -> Standing {
        match (&self.gtids, stamp.mark.gtid) {
            // The GTIDs of an ignored domain are not kept up.
            (_, Some(Gtid::MariaDb(_))) if stamp.filtered == Some(Filter::Domain) => {
                self.by_position(stamp)
            }
            (AppliedGtids::MariaDb(sets), Some(Gtid::MariaDb(gtid))) => {
                let standing = match self.by_gtid {
                    true => self.by_last_gtid(order, sets, gtid, stamp),
                    false => self.by_position_and_gtid(order, sets, gtid, stamp),
                };
                // Its rows are there already, but later ones of the replica's may lie over them.
                match standing == Standing::Pending && self.has_written(gtid) {
                    true => Standing::InDoubt,
                    false => standing,
                }
            }
            (AppliedGtids::MySql { executed, begun }, Some(Gtid::MySql(gtid))) => {
                let passed = !self.by_gtid && stamp.mark.start < self.position.before;
                if passed || executed.contains(&gtid) {
                    Standing::Applied
                } else if begun.contains(&gtid) {
                    self.by_exact_position(stamp).unwrap_or(Standing::InDoubt)
                } else {
                    Standing::Pending
                }
            }
            _ => self.by_position(stamp),
        }
    }

    /// Takes over what was deduced of stopped workers, if they still stand at the same checkpoint.
    pub fn keep_deductions(&mut self, earlier: &Self) {
        if self.applier == Applier::Ragged && self.position.after == earlier.position.before {
            self.deduced = earlier.deduced.clone();
        }
    }

    pub fn has_written(&self, gtid: MariaDbGtid) -> bool {
        (self.written.get(gtid.domain)).is_some_and(|last| covers(last, gtid))
    }

    /// Whether the applier may be in the middle of this transaction, or already done with it
    /// without the snapshot saying so.
    pub fn may_have_begun(&self, order: &GtidOrder, stamp: &Stamp) -> bool {
        match self.standing_in(order, stamp) {
            Standing::Applied => return false,
            Standing::InDoubt => return true,
            Standing::Pending => {}
        }
        if let (AppliedGtids::MySql { begun, .. }, Some(Gtid::MySql(gtid))) =
            (&self.gtids, stamp.mark.gtid)
        {
            return begun.contains(&gtid);
        }
        let gate_open = |mark| {
            let gate = Stamp {
                mark,
                gate: None,
                filtered: None,
            };
            self.standing_in(order, &gate) != Standing::Pending
        };
        self.applier == Applier::Working
            && stamp.mark.start < self.received
            && stamp.gate.is_none_or(gate_open)
    }

    /// Whether this is a point in the binlog that has been read, and not before the `earlier` one.
    /// Ask once all that the replica had received has been read.
    pub fn goes_on_from(&self, earlier: &Self, order: &GtidOrder) -> bool {
        match (&self.gtids, &earlier.gtids) {
            _ if self.by_gtid != earlier.by_gtid => false,
            _ if !self.by_gtid => {
                earlier.position.before <= self.position.before
                    && order.has_read(self.position.after)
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
    }

    fn by_last_gtid(
        &self,
        order: &GtidOrder,
        sets: &Readings<MariaDbGtidSet>,
        gtid: MariaDbGtid,
        stamp: &Stamp,
    ) -> Standing {
        let against = |set: &MariaDbGtidSet, start: Place, gtid: MariaDbGtid| {
            // A GTID that has not been seen lies further on. `goes_on_from` makes sure of that.
            let unseen = match order.has_passed(start) {
                true => Standing::Applied,
                false => Standing::InDoubt,
            };
            let standing = order.standing(start, gtid, set.get(gtid.domain));
            standing.unwrap_or(unseen)
        };
        let start = stamp.mark.start;
        let least = against(sets.least(), start, gtid);
        if least == Standing::Applied
            && self.overtaking.contains(&gtid.domain)
            && !order.is_before_start(start, gtid.domain)
        {
            return Standing::InDoubt;
        }
        if least != Standing::Pending || sets.exact.is_some() {
            return least;
        }
        let gate_open = match stamp.gate {
            Some(Mark {
                start,
                gtid: Some(Gtid::MariaDb(gate)),
            }) => against(&sets.after, start, gate) != Standing::Pending,
            _ => true,
        };
        let in_reach = self.applier == Applier::Working && gate_open;
        match in_reach || against(&sets.after, start, gtid) != Standing::Pending {
            true => Standing::InDoubt,
            false => Standing::Pending,
        }
    }

    /// A file/position replica records GTIDs too, together with each transaction's rows. But one
    /// may be another channel's, or be left from before a reset, so it only narrows the positions.
    fn by_position_and_gtid(
        &self,
        order: &GtidOrder,
        sets: &Readings<MariaDbGtidSet>,
        gtid: MariaDbGtid,
        stamp: &Stamp,
    ) -> Standing {
        let (standing, start) = (self.by_position(stamp), stamp.mark.start);
        let (Standing::InDoubt, Some(exact)) = (standing, &sets.exact) else {
            return standing;
        };
        let last = exact.get(gtid.domain);
        // Otherwise another channel may have overwritten what this one recorded.
        let is_own = !self.overtaking.contains(&gtid.domain)
            && (!self.has_other_channels || last.is_none_or(|it| it.server_id == gtid.server_id));
        match order.standing(start, gtid, last) {
            Some(Standing::Applied) if is_own && start < self.position.after => Standing::Applied,
            Some(Standing::Pending) | None if is_own && order.has_read(self.received) => {
                Standing::Pending
            }
            _ => Standing::InDoubt,
        }
    }

    fn by_exact_position(&self, stamp: &Stamp) -> Option<Standing> {
        Some(if stamp.mark.start < self.position.exact? {
            Standing::Applied
        } else {
            Standing::Pending
        })
    }

    fn by_position(&self, stamp: &Stamp) -> Standing {
        if let Some(standing) = self.by_exact_position(stamp) {
            return standing;
        }
        let start = stamp.mark.start;
        if let Some((_, standing)) = self.deduced.iter().find(|(place, _)| *place == start) {
            return *standing;
        }
        let in_reach = self.applier != Applier::AtRest
            && start < self.received
            && stamp
                .gate
                .is_none_or(|gate| gate.start < self.position.after);
        if start < self.position.before {
            Standing::Applied
        } else if start < self.position.after || in_reach {
            Standing::InDoubt
        } else {
            Standing::Pending
        }
    }
}

/// The transactions that a SELECT on the source saw.
#[derive(Clone, Debug)]
pub struct Shown {
    pub certain: Visible,
    /// Nothing that starts here or later.
    pub end: Place,
}

#[derive(Clone, Debug)]
pub enum Visible {
    /// All that start before this place, and no other.
    Exactly(Place),
    /// At least those that start before this place.
    Before(Place),
    Gtids(MySqlGtidSet),
}

impl Shown {
    pub fn standing(&self, stamp: &Stamp) -> Standing {
        let Mark { start, gtid } = stamp.mark;
        match (&self.certain, gtid) {
            _ if start >= self.end => Standing::Pending,
            (Visible::Exactly(end) | Visible::Before(end), _) if start < *end => Standing::Applied,
            (Visible::Exactly(_), _) => Standing::Pending,
            (Visible::Gtids(set), Some(Gtid::MySql(gtid))) if set.contains(&gtid) => {
                Standing::Applied
            }
            // Logged before the source turned GTIDs on.
            (Visible::Gtids(_), None) => Standing::Applied,
            _ => Standing::InDoubt,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Standing::{Applied as Done, InDoubt, Pending};

    const UUID: &str = "0b09f6f2-0056-11f2-a50f-02fc00000001";

    fn place(number: u64) -> Place {
        Place {
            file: 1,
            offset: number * 100,
        }
    }

    /// Transactions 2 to 6 of a serial applier.
    fn stamps(gtid: impl Fn(u64) -> Option<String>) -> [Stamp; 5] {
        let mark = |number| Mark {
            start: place(number),
            gtid: gtid(number).map(|text| text.parse().unwrap()),
        };
        [2, 3, 4, 5, 6].map(|number| Stamp {
            mark: mark(number),
            gate: Some(mark(number - 1)),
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
            written: MariaDbGtidSet::default(),
            order: None,
            deduced: Vec::new(),
        }
    }

    fn mysql(executed: &str, begun: &str) -> Applied {
        replica(AppliedGtids::MySql {
            executed: executed.parse().unwrap(),
            begun: begun.parse().unwrap(),
        })
    }

    fn mariadb(exact: &str) -> Applied {
        replica(AppliedGtids::MariaDb(Readings {
            before: MariaDbGtidSet::default(),
            exact: Some(exact.parse().unwrap()),
            after: exact.parse().unwrap(),
        }))
    }

    fn standings(applied: &Applied, stamps: &[Stamp; 5]) -> [Standing; 5] {
        let mut order = GtidOrder::default();
        for Mark { start, gtid } in stamps.map(|stamp| stamp.mark) {
            if let Some(Gtid::MariaDb(gtid)) = gtid {
                order.push(start, gtid);
            }
        }
        order.reach(place(9));
        stamps.map(|stamp| applied.standing_in(&order, &stamp))
    }

    #[test]
    fn the_status_position_is_only_a_bound() {
        let mut applied = mysql("", "");
        let anonymous = stamps(|_| None);
        let bounded = [Done, InDoubt, InDoubt, Pending, Pending];
        assert_eq!(standings(&applied, &anonymous), bounded);
        applied.position.exact = Some(place(4));
        let exact = [Done, Done, Pending, Pending, Pending];
        assert_eq!(standings(&applied, &anonymous), exact);
        let begun = anonymous.map(|stamp| applied.may_have_begun(&GtidOrder::default(), &stamp));
        assert_eq!(begun, [false, false, true, false, false]);
    }

    #[test]
    fn parallel_workers_leave_gaps() {
        let applied = mysql(&format!("{UUID}:1-2:5"), &format!("{UUID}:1-3:5"));
        let stamps = stamps(|number| Some(format!("{UUID}:{number}")));
        let expected = [Done, InDoubt, Pending, Done, Pending];
        assert_eq!(standings(&applied, &stamps), expected);
    }

    #[test]
    fn each_domain_has_its_own_position() {
        let stamps = stamps(|number| Some(format!("{}-1-{number}", number % 2)));
        let expected = [Done, Pending, Done, Pending, Done];
        assert_eq!(standings(&mariadb("0-1-6"), &stamps), expected);
    }

    #[test]
    fn a_lower_number_that_comes_later_is_pending() {
        let gtid = |number| {
            format!(
                "0-{}",
                ["1-1002", "1-1003", "1-1004", "7-901", "1-900", "7-902"][number]
            )
        };
        let stamps = stamps(|number| Some(gtid(number as usize - 1)));
        let expected = [Done, Done, Pending, Pending, Pending];
        assert_eq!(standings(&mariadb("0-1-1004"), &stamps), expected);
        let expected = [Done, Done, Done, Pending, Pending];
        assert_eq!(standings(&mariadb("0-7-901"), &stamps), expected);
    }

    #[test]
    fn by_position_only_a_gtid_of_this_channel_and_binlog_counts() {
        let stamps = stamps(|number| Some(format!("0-1-{number}")));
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
            assert_eq!(standings(&applied, &stamps), expected, "{last}");
        }
    }
}
