//! The set of the source's transactions that a server has taken in, as far as it can be known.

use protocol::{Gtid, MariaDbGtid, MariaDbGtidSet, MySqlGtidSet, Position};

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

pub fn domain_of(gtid: Gtid) -> Option<u32> {
    match gtid {
        Gtid::MariaDb(gtid) => Some(gtid.domain),
        Gtid::MySql(_) => None,
    }
}

/// A transaction, with what is needed to tell later how far a server has got with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub mark: Mark,
    /// The earlier transaction that the applier must finish before it can start this one.
    /// `None` when the stream began too late to have seen it.
    pub gate: Option<Mark>,
    /// Sequence numbers went backwards in this MariaDB domain, so they say nothing about order.
    pub disordered: bool,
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
    pub fn standing(&self, stamp: &Stamp) -> Standing {
        match (&self.gtids, stamp.mark.gtid) {
            (AppliedGtids::MariaDb(sets), Some(Gtid::MariaDb(gtid))) if !stamp.disordered => {
                self.by_sequence(sets, gtid, stamp)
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

    /// Whether the applier may be in the middle of this transaction, or already done with it
    /// without the snapshot saying so.
    pub fn may_have_begun(&self, stamp: &Stamp) -> bool {
        match self.standing(stamp) {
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
                ..*stamp
            };
            self.standing(&gate) != Standing::Pending
        };
        self.applier == Applier::Working
            && stamp.mark.start < self.received
            && stamp.gate.is_none_or(gate_open)
    }

    /// Whether the applier has had nothing open at both readings, and has not moved between them.
    pub fn is_stopped_where(&self, earlier: &Self) -> bool {
        self.applier != Applier::Working
            && earlier.applier != Applier::Working
            && self.position.after == earlier.position.before
    }

    /// Whether the GTIDs say that the transaction before this one is applied.
    pub fn reaches(&self, gtid: Gtid) -> bool {
        match (&self.gtids, gtid) {
            (AppliedGtids::MariaDb(sets), Gtid::MariaDb(gtid)) => {
                let applied = sets.before.get(gtid.domain);
                gtid.sequence <= applied.map_or(0, |last| last.sequence).saturating_add(1)
            }
            (AppliedGtids::MySql { executed, .. }, Gtid::MySql(mut gtid)) => {
                gtid.number = gtid.number.saturating_sub(1);
                gtid.number == 0 || executed.contains(&gtid)
            }
            _ => true,
        }
    }

    fn by_sequence(
        &self,
        sets: &Readings<MariaDbGtidSet>,
        gtid: MariaDbGtid,
        stamp: &Stamp,
    ) -> Standing {
        let holds = |set: &MariaDbGtidSet, gtid: MariaDbGtid| {
            set.get(gtid.domain)
                .is_some_and(|last| gtid.sequence <= last.sequence)
        };
        // A file/position replica keeps its GTID state too, but nothing clears what an earlier
        // source left there. So the state only decides what the positions leave open.
        if !self.by_gtid {
            match self.by_position(stamp) {
                Standing::InDoubt => {}
                certain => return certain,
            }
        }
        if holds(sets.exact.as_ref().unwrap_or(&sets.before), gtid) {
            return Standing::Applied;
        }
        let gate_open = match stamp.gate.and_then(|gate| gate.gtid) {
            Some(Gtid::MariaDb(gate)) => holds(&sets.after, gate),
            _ => true,
        };
        let in_reach = self.applier == Applier::Working && gate_open;
        if sets.exact.is_none() && (in_reach || holds(&sets.after, gtid)) {
            Standing::InDoubt
        } else {
            Standing::Pending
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
            disordered: false,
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
        stamps.map(|stamp| applied.standing(&stamp))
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
        let begun = anonymous.map(|stamp| applied.may_have_begun(&stamp));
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
        assert_eq!(standings(&mariadb("0-1-6,1-1-1"), &stamps), expected);
    }

    #[test]
    fn gtid_state_left_by_an_earlier_source_is_not_believed() {
        let mut applied = mariadb("0-7-9000");
        applied.by_gtid = false;
        applied.applier = Applier::AtRest;
        applied.position.before = place(4);
        let stamps = stamps(|number| Some(format!("0-1-{number}")));
        let expected = [Done, Done, Pending, Pending, Pending];
        assert_eq!(standings(&applied, &stamps), expected);
    }
}
