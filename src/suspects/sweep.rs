//! Suspects every row that a stretch of the binlog touches: the audit, and the backlog.

use anyhow::Result;
use async_trait::async_trait;
use indexmap::IndexSet;
use protocol::{Event, Position};

use super::scan::{Reach, Scan};
use super::{Cause, Origin, Provenance, Scanner};
use crate::history::{
    NextTransaction, Pick, Selector, SkipCause, SkippedTable, TransactionSuspects,
};
use crate::model::{ApplyState, BinlogOffset};
use crate::reason::Reason;

/// A sweep ends at the first transaction boundary after this many suspects, to bound memory.
const MAX_SUSPECTS: usize = 500_000;
/// Each further part of a backlog has to read the earlier ones again, so its parts are larger.
const MAX_BACKLOG_SUSPECTS: usize = 1_250_000;

/// Which side of the replica's position is swept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Applied,
    Pending,
}

/// Enough of a transaction to recognise it in the binlog later.
#[derive(Clone, Debug)]
pub struct Passed {
    pub start: Position,
    /// In seconds since 1970.
    pub logged: u32,
    pub digest: u32,
}

impl Passed {
    /// `None` unless the event is the first of its transaction.
    pub fn of(event: &Event) -> Option<Self> {
        // A checksum of bytes that end in their own checksum is the same for all.
        let raw = event.raw();
        Some(Self {
            start: Position::new(event.file().clone(), event.begins()?.start),
            logged: event.header().timestamp,
            digest: crc32fast::hash(&raw[..raw.len().saturating_sub(4)]),
        })
    }
}

impl Side {
    fn max_suspects(self) -> usize {
        match self {
            Self::Applied => MAX_SUSPECTS,
            Self::Pending => MAX_BACKLOG_SUSPECTS,
        }
    }
}

/// Every key that is touched on one side of the replica's position, within these bounds.
#[derive(Clone, Debug)]
pub struct Sweep {
    pub side: Side,
    /// By default the oldest binlog for an audit, and the replica's position for a backlog.
    pub from: Option<Position>,
    /// Transactions logged before this time, in seconds since 1970, are passed over.
    pub since: Option<i64>,
    pub until: Option<Position>,
}

#[derive(Clone, Debug)]
pub struct Swept {
    pub from: Position,
    pub until: Position,
    pub transactions: u64,
    pub has_more: bool,
    /// The last transaction before `until`, if the sweep passed any.
    pub last: Option<Passed>,
    /// Where to go on, if the binlog could not be read.
    pub resumption: Option<Position>,
}

impl Swept {
    /// Whether the round found no place to read from, as when the replica is in a purged file.
    pub fn could_not_begin(&self) -> bool {
        self.resumption.as_ref() == Some(&self.from)
    }

    /// `since` still holds after a round that ended at damage before anything recent enough.
    pub fn since_after(&self, since: Option<i64>) -> Option<i64> {
        since.filter(|_| self.resumption.is_some() && self.transactions == 0)
    }
}

impl Sweep {
    pub fn audit(from: Option<Position>, since: Option<i64>, until: Option<Position>) -> Self {
        Self {
            side: Side::Applied,
            from,
            since,
            until,
        }
    }

    pub fn backlog(from: Option<Position>, until: Option<Position>) -> Self {
        Self {
            side: Side::Pending,
            from,
            since: None,
            until,
        }
    }
}

#[async_trait]
impl Origin for Sweep {
    async fn find(&self, scanner: &mut Scanner<'_, '_>) -> Result<(Scan, Provenance)> {
        let reach = match self.side {
            Side::Pending => Reach::Replica,
            Side::Applied => self.from.clone().map_or(Reach::Oldest, Reach::Back),
        };
        let selector = || SweepSelector {
            side: self.side,
            from: self.from.as_ref().map(BinlogOffset::from),
            since: self.since,
            skipped_tables: IndexSet::new(),
            transactions: 0,
            is_cut_short: false,
            last: None,
        };
        let (mut scan, selector) = scanner.scan(reach, self.until.as_ref(), &selector).await?;
        if selector.is_cut_short && scan.damage.is_none() {
            // The next part begins here, and this one may have to read on to the end.
            scanner.servers.binlog.keep_copy();
            scanner.servers.binlog.seek(&scan.selected_until).await?;
        }
        if (selector.skipped_tables.iter())
            .any(|skipped_table| skipped_table.skip_cause != SkipCause::Sequence)
        {
            scan.look_for_ddl(scanner.servers).await?;
        }

        let purged =
            (self.from.as_ref()).filter(|from| **from < scan.start && self.side == Side::Applied);
        let gap = purged.map(|from| {
            let start = &scan.start;
            Reason::PurgedRange {
                from: from.clone(),
                start: start.clone(),
            }
            .into()
        });
        let from = (self.from.clone().into_iter()).fold(scan.start.clone(), Position::max);
        let last = selector.last.as_ref().and_then(Passed::of);
        let provenance = Provenance {
            skipped_tables: selector.skipped_tables.into_iter().collect(),
            swept: Some(Swept {
                until: scan.selected_until.clone().max(from.clone()),
                from,
                transactions: selector.transactions,
                has_more: selector.is_cut_short,
                last: last.filter(|_| scan.damage.is_none()),
                resumption: scan.resumption.clone(),
            }),
            gap: scan.damage.clone().or(gap),
            ..Provenance::of(Cause::Touched(self.side))
        };
        Ok((scan, provenance))
    }
}

struct SweepSelector {
    side: Side,
    from: Option<BinlogOffset>,
    since: Option<i64>,
    skipped_tables: IndexSet<SkippedTable>,
    transactions: u64,
    /// It ended for want of room, and there is more to sweep.
    is_cut_short: bool,
    /// The first event of the last transaction that was taken, or passed over for its age.
    last: Option<Event>,
}

impl Selector for SweepSelector {
    fn transaction(&mut self, next_trx: &NextTransaction<'_>) -> Pick {
        let is_applied = next_trx.apply_state == ApplyState::Applied;
        let logged = i64::from(next_trx.first_event.header().timestamp);
        if self.side == Side::Applied && !is_applied {
            Pick::Stop
        } else if (self.side == Side::Pending && is_applied)
            || Some(next_trx.trx.id.start) < self.from
        {
            Pick::Pass
        } else if Some(logged) < self.since {
            self.last = Some(next_trx.first_event.clone());
            Pick::Pass
        } else if next_trx.suspects_so_far >= self.side.max_suspects() {
            self.is_cut_short = true;
            Pick::Stop
        } else {
            // Time stamps are not in order, so everything after the first recent one counts.
            self.since = None;
            self.last = Some(next_trx.first_event.clone());
            Pick::Take
        }
    }

    fn collect(&mut self, taken: TransactionSuspects) {
        self.transactions += 1;
        self.skipped_tables.extend(taken.skipped_tables);
    }

    fn needs_old_changes(&self) -> bool {
        self.side == Side::Pending
    }

    fn takes_all_pending(&self) -> bool {
        self.side == Side::Pending && self.from.is_none()
    }
}
