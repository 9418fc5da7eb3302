//! Which errors are about an event that the operator has excluded.

use std::collections::HashMap;

use jiff::SignedDuration;
use jiff::tz::TimeZone;
use protocol::Gtid;

use crate::suspects::error_log::{ApplierAction, ErrorId, ErrorRecord, agree};

/// An applier that skips an event can log one record for each of its rows, over this long.
const LONGEST_EVENT: SignedDuration = SignedDuration::from_mins(10);

#[derive(Default)]
pub struct Exclusions {
    records: Vec<ErrorRecord>,
    /// MariaDB 11 words the stops in different transactions alike, so they share an id.
    ids: HashMap<ErrorId, Vec<Option<Gtid>>>,
    by_place: HashMap<ErrorPosition, Vec<usize>>,
}

#[derive(PartialEq, Eq, Hash)]
enum ErrorPosition {
    Offset(u64),
    Transaction(Option<Gtid>),
}

impl ErrorPosition {
    fn of(error: &ErrorRecord) -> ErrorPosition {
        match error.end_log_pos {
            Some(end @ 1..) => ErrorPosition::Offset(end),
            _ => ErrorPosition::Transaction(error.gtid),
        }
    }
}

impl Exclusions {
    pub fn records(&self) -> &[ErrorRecord] {
        &self.records
    }

    pub fn insert(&mut self, error: ErrorRecord) {
        if !self.has(&error) {
            self.ids.entry(error.id).or_default().push(error.gtid);
            let same_place = self.by_place.entry(ErrorPosition::of(&error)).or_default();
            same_place.push(self.records.len());
            self.records.push(error);
        }
    }

    fn has(&self, error: &ErrorRecord) -> bool {
        let mut gtids = self.ids.get(&error.id).into_iter().flatten();
        gtids.any(|gtid| agree(gtid, &error.gtid))
    }

    pub fn covers(&self, error: &ErrorRecord) -> bool {
        let same_place = self.by_place.get(&ErrorPosition::of(error));
        let mut candidates = same_place.into_iter().flatten();
        self.has(error)
            || (error.locates_event() && candidates.any(|&at| same_event(&self.records[at], error)))
    }
}

fn same_event(one: &ErrorRecord, other: &ErrorRecord) -> bool {
    let same_transaction = match (one.gtid, other.gtid) {
        (Some(one), Some(other)) => one == other,
        _ => one.file == other.file,
    };
    same_transaction
        && agree(&one.table, &other.table)
        && agree(&one.event, &other.event)
        && !skipped_apart(one, other)
}

/// An applier can stop on an event again and again, but skips it only once. A second skip at the
/// same place is another event, from after a binlog reset or a failover.
fn skipped_apart(one: &ErrorRecord, other: &ErrorRecord) -> bool {
    let far_apart = one.time.zip(other.time).is_some_and(|(one, other)| {
        let [one, other] = [one, other].map(|time| time.instant(&TimeZone::UTC));
        one.duration_since(other).abs() > LONGEST_EVENT
    });
    one.outcome == ApplierAction::Skipped
        && other.outcome == ApplierAction::Skipped
        && (far_apart || !agree(&one.thread, &other.thread))
}
