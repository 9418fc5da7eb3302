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
    /// The workers had nothing in hand. It matters only if some GTID
    /// [may overtake](ApplierSettings::may_overtake).
    pub was_idle: bool,
    /// MySQL's `gtid_owned`, read once the snapshot was open.
    pub owned: MySqlGtidSet,
    /// `None` if the tables cannot be read, or are not kept in step with the rows.
    pub recorded: Option<Recorded>,
    pub after: ReplicaStatus,
    /// Both statuses show the applier waiting out its delay, and the workers have nothing in hand.
    pub is_delayed: bool,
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
    /// MariaDB's SQL thread records the GTID of a transaction that it passes over at once, while its
    /// workers may still have earlier ones open. No GTID shows whether it was marked for skipping.
    pub fn may_overtake(&self, status: &ReplicaStatus, gtid: &MariaDbGtid) -> bool {
        self.workers > 0
            && (Some(gtid.server_id) == self.own_id
                || !status.filters.replicates_gtid(*gtid)
                || status
                    .filters
                    .of_transactions()
                    .any(|it| it == Filter::MarkedForSkip))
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
        let mut overtaking = Vec::new();
        let gtids = match (&before.gtids, &after.gtids) {
            (
                GtidProgress::MariaDb { applied: first, .. },
                GtidProgress::MariaDb { applied, .. },
            ) => {
                let is_settled = |gtid: &MariaDbGtid| {
                    seen.was_idle
                        && first.get(gtid.domain) == Some(*gtid)
                        && settings.may_overtake(before, gtid)
                };
                let overtakes = |gtid: &MariaDbGtid| {
                    !stopped && settings.may_overtake(after, gtid) && !is_settled(gtid)
                };
                let sets = Readings {
                    before: first.clone(),
                    exact: match &seen.recorded {
                        Some(Recorded::Gtids(rows)) => Some(latest_per_domain(rows, overtakes)),
                        _ => None,
                    },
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
                written: settings.written.clone(),
                order: None,
                deduced: Vec::new(),
            },
            status: seen.after,
            is_tight: has_gtids || reach <= workers.max(1),
            has_workers: workers > 0,
            reach,
        })
    }
}

/// A GTID that may have overtaken others counts only where the table has no other left.
fn latest_per_domain(
    rows: &[MariaDbGtid],
    overtakes: impl Fn(&MariaDbGtid) -> bool,
) -> MariaDbGtidSet {
    let (doubtful, certain): (Vec<_>, Vec<_>) = rows.iter().copied().partition(overtakes);
    let mut latest = MariaDbGtidSet::default();
    (doubtful.into_iter().chain(certain)).for_each(|gtid| latest.insert(gtid));
    latest
}
