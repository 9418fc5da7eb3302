//! Works out which transactions a replica's snapshot contains, from what was seen around it.

use protocol::{MariaDbGtid, MariaDbGtidSet, MySqlGtidSet, Position};

use super::{
    Applied, AppliedGtids, Applier, BinlogOffset, Filter, GtidProgress, Readings, ReplicaStatus,
};

/// How a replica applies transactions, and how it records them.
#[derive(Clone, Debug, Default)]
pub struct ApplierSettings {
    pub workers: usize,
    /// The workers are the channel's own, as MySQL's are, and may leave gaps when they stop.
    pub has_channel_workers: bool,
    pub checkpoint_group: usize,
    pub has_other_channels: bool,
    /// A MariaDB replica has run an XA transaction since it was started.
    pub has_run_xa: bool,
    /// A MariaDB replica's `gtid_slave_pos` tables are not InnoDB's, or cannot be seen.
    pub may_record_without_commit: bool,
    pub own_id: Option<u32>,
    /// The last GTID that a MariaDB replica has itself written in each domain.
    pub written: MariaDbGtidSet,
}

/// What the applier's own tables hold in the snapshot. They commit with each transaction's rows.
#[derive(Clone, Debug)]
pub enum Recorded {
    /// MariaDB's `gtid_slave_pos` tables, the oldest row first.
    Gtids(Vec<MariaDbGtid>),
    /// The furthest of MySQL's positions, where workers commit in order.
    Position(Option<BinlogOffset>),
}

/// What was seen of a replica around one snapshot, in the order of the fields.
pub struct Observation {
    pub before: ReplicaStatus,
    /// It matters only if something [may have overtaken](ApplierSettings::may_be_overtaken) them.
    pub workers: WorkersSince,
    /// MySQL's `gtid_owned`, read once the snapshot was open.
    pub owned: MySqlGtidSet,
    /// `None` if the tables cannot be read, or are not kept in step with the rows.
    pub recorded: Option<Recorded>,
    pub after: ReplicaStatus,
    /// Both statuses show the applier waiting out its delay, and the workers have nothing in hand.
    pub is_delayed: bool,
}

/// What MariaDB's workers were seen to do after a reading of the replica's status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkersSince {
    Unknown,
    /// Each was idle at some time, or ran another statement. One that has overtaken does neither
    /// until all earlier transactions have committed.
    MovedOn,
    /// None had anything in hand.
    Idle,
}

/// A snapshot's contents, and the replica's status just after it was taken.
#[derive(Clone)]
pub struct Progress {
    pub applied: Applied,
    pub status: ReplicaStatus,
    /// Only transactions that the applier had in hand at that moment can be in doubt.
    pub is_tight: bool,
    pub has_workers: bool,
    /// How many transactions can be under way, or done, beyond the position that we can read.
    pub reach: usize,
}

impl ApplierSettings {
    /// MariaDB records the GTID of a transaction that it passes over at once, while its workers may
    /// still have earlier ones open.
    pub fn may_be_overtaken(&self, status: &ReplicaStatus) -> bool {
        let is_ignored = |gtid| self.overtakes_as_ignored(status, &gtid);
        self.workers_may_overtake(status)
            || matches!(&status.gtids, GtidProgress::MariaDb { applied, .. } if applied.iter().any(is_ignored))
    }

    fn overtakes_as_ignored(&self, status: &ReplicaStatus, gtid: &MariaDbGtid) -> bool {
        self.workers > 0
            && (Some(gtid.server_id) == self.own_id || !status.filters.replicates_gtid(*gtid))
    }

    /// A worker does the same, and moves the position, for a transaction that leaves it nothing to
    /// commit: one that is marked for skipping, or that changes nothing and does not commit with its
    /// GTID. No GTID shows whether it was such a one.
    fn workers_may_overtake(&self, status: &ReplicaStatus) -> bool {
        let mut filters = status.filters.of_transactions();
        self.workers > 0
            && (self.has_run_xa
                || self.may_record_without_commit
                || filters.any(|it| it == Filter::MarkedForSkip))
    }
}

impl Progress {
    /// `None` if the two statuses are of different flavours.
    pub fn new(settings: &ApplierSettings, seen: Observation) -> Option<Self> {
        let Observation { before, after, .. } = &seen;
        let place = |position: &Option<Position>| position.as_ref().map(BinlogOffset::from);
        let received = place(&after.received).unwrap_or_default();
        let mut position = Readings {
            before: place(&before.executed).unwrap_or_default(),
            exact: None,
            after: place(&after.executed).unwrap_or_default(),
        };
        let stopped = !before.applier_running && !after.applier_running;
        let workers_may_overtake = !stopped && settings.workers_may_overtake(after);
        let has_moved_on = seen.workers != WorkersSince::Unknown;
        let mut overtaking = Vec::new();
        let gtids = match (&before.gtids, &after.gtids) {
            (
                GtidProgress::MariaDb { applied: first, .. },
                GtidProgress::MariaDb { applied, .. },
            ) => {
                let is_first = |gtid: &MariaDbGtid| first.get(gtid.domain) == Some(*gtid);
                let is_ignored = |gtid: &MariaDbGtid| {
                    !stopped
                        && settings.overtakes_as_ignored(after, gtid)
                        && !(seen.workers == WorkersSince::Idle && is_first(gtid))
                };
                let is_unsure =
                    |gtid: &MariaDbGtid| workers_may_overtake && !(has_moved_on && is_first(gtid));
                let overtakes = |gtid: &MariaDbGtid| is_ignored(gtid) || is_unsure(gtid);
                let exact = match &seen.recorded {
                    Some(Recorded::Gtids(rows)) => Some(latest_per_domain(rows, is_ignored)),
                    _ => None,
                };
                let sets = Readings {
                    before: first.clone(),
                    // Such a one may as well have rows in the snapshot, so no earlier one can stand in.
                    exact: exact.filter(|latest| !latest.iter().any(|it| is_unsure(&it))),
                    after: applied.clone(),
                };
                overtaking.extend(sets.least().iter().filter(overtakes).map(|it| it.domain));
                AppliedGtids::MariaDb(sets)
            }
            (
                GtidProgress::MySql { executed, .. },
                GtidProgress::MySql {
                    executed: later, ..
                },
            ) => {
                let mut begun = seen.owned.clone();
                begun.union_with(later);
                if let Some(Recorded::Position(recorded)) = seen.recorded {
                    position.exact = recorded
                        .filter(|recorded| *recorded <= received)
                        // With GTID_ONLY the tables stand still; otherwise only a rotation outruns them.
                        .filter(|recorded| *recorded >= position.before || !after.uses_gtid)
                        .map(|recorded| recorded.max(position.before));
                }
                AppliedGtids::MySql {
                    executed: executed.clone(),
                    begun,
                    ended: later.clone(),
                }
            }
            _ => return None,
        };

        let workers = settings.workers;
        let applier = if !(stopped || seen.is_delayed) {
            Applier::Working
        } else if workers > 0 && settings.has_channel_workers && !mutant!(NoGaps) {
            Applier::WithGaps
        } else {
            Applier::AtRest
        };
        let reach = match seen.recorded.is_none() && workers > 0 {
            true => workers + settings.checkpoint_group,
            false => workers.max(1),
        };
        let has_gtids =
            matches!(&gtids, AppliedGtids::MySql { executed, .. } if !executed.is_empty());
        Some(Self {
            applied: Applied {
                position,
                received,
                gtids,
                by_gtid: after.uses_gtid,
                applier,
                stop: (after.applier_error.clone())
                    .map(|it| (it, after.applier_error_time.clone())),
                has_other_channels: settings.has_other_channels,
                overtaking,
                position_overtakes: workers_may_overtake && !has_moved_on && !after.uses_gtid,
                written: settings.written.clone(),
                order: None,
                deduced: Vec::new(),
            },
            status: match workers_may_overtake {
                true => ReplicaStatus {
                    executed: seen.before.executed,
                    ..seen.after
                },
                false => seen.after,
            },
            is_tight: has_gtids || reach <= workers.max(1),
            has_workers: workers > 0,
            reach,
        })
    }
}

/// An ignored GTID that may have overtaken others counts only where the table has no other left.
fn latest_per_domain(
    rows: &[MariaDbGtid],
    overtakes: impl Fn(&MariaDbGtid) -> bool,
) -> MariaDbGtidSet {
    let (doubtful, certain): (Vec<_>, Vec<_>) = rows.iter().copied().partition(overtakes);
    let mut latest = MariaDbGtidSet::default();
    (doubtful.into_iter().chain(certain)).for_each(|gtid| latest.insert(gtid));
    latest
}
