//! Whether the applier has since got through a stop that names no rows, or was made to skip it.
//!
//! The error log shows a skip counter and a moved position. It does not show an empty transaction
//! under the failed one's GTID, and MySQL 8 by default leaves its notes out. There the replica's
//! own binlog must hold the transaction.

mod own_binlog;

use anyhow::Result;
use protocol::Gtid;

use super::error_log::{ApplierPlace, ErrorRecord, ThreadChange, ThreadNote};
use crate::model::ReplicaStatus;
use crate::mysql::Pair;
use crate::server::{BinlogCursor, Server};

/// What has become of the transaction that the applier stopped on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StopOutcome {
    /// The applier is not known to be past it.
    Pending,
    Applied,
    Skipped,
    /// The applier is past it. Holds why a skip cannot be ruled out.
    Unproven(String),
}

/// The stops of one channel, and what its log says after each.
#[derive(Default)]
pub struct PastStops {
    stops: Vec<PastStop>,
    /// The thread that the log last named as this channel's applier or coordinator.
    applier: Option<u64>,
}

pub struct PastStop {
    pub error: ErrorRecord,
    /// Where the applier stood.
    place: Option<ApplierPlace>,
    course: StopState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum StopState {
    Stopped,
    /// Started again where it had stopped.
    Restarted,
    /// And it has ended further on.
    GotThrough,
    Skipped,
    /// Started again, and the log does not say where it had stopped.
    Untraced,
}

impl PastStops {
    pub fn len(&self) -> usize {
        self.stops.len()
    }

    pub fn add(&mut self, error: ErrorRecord) {
        self.stops.push(PastStop {
            error,
            place: None,
            course: StopState::Stopped,
        });
    }

    /// Takes a line that may be about this channel.
    pub fn note(&mut self, note: &ThreadNote) {
        if matches!(note.change, ThreadChange::Started(_)) {
            self.applier = note.thread;
        }
        for stop in &mut self.stops {
            let is_ours = note.channel.is_some()
                || note.change == ThreadChange::Skipped
                || [self.applier, stop.error.thread].contains(&note.thread);
            if is_ours {
                stop.follow(&note.change);
            }
        }
    }

    /// For one that was taken, and is to be judged later.
    pub fn put_back(&mut self, stop: PastStop) {
        self.stops.push(stop);
    }

    pub fn take(&mut self) -> Vec<PastStop> {
        std::mem::take(&mut self.stops)
    }
}

impl PastStop {
    fn follow(&mut self, change: &ThreadChange) {
        self.course = match (self.course, change) {
            (StopState::Stopped, ThreadChange::Ended(place)) => {
                self.place = Some(place.clone());
                StopState::Stopped
            }
            (StopState::Stopped, ThreadChange::Started(place)) => match self.is_at(place) {
                Some(true) => StopState::Restarted,
                Some(false) => StopState::Skipped,
                None => StopState::Untraced,
            },
            (StopState::Restarted, ThreadChange::Ended(place)) => match self.is_at(place) {
                Some(true) => StopState::Stopped,
                _ => StopState::GotThrough,
            },
            (StopState::Stopped | StopState::Restarted, ThreadChange::Skipped) => {
                StopState::Skipped
            }
            (course, _) => course,
        };
    }

    fn is_at(&self, other: &ApplierPlace) -> Option<bool> {
        let own = self.place.as_ref()?;
        Some(match (&own.gtids, &other.gtids, self.error.gtid) {
            // The other domains may belong to channels that go on.
            (Some(own), Some(other), Some(Gtid::MariaDb(gtid))) => {
                own.get(gtid.domain) == other.get(gtid.domain)
            }
            (Some(own), Some(other), _) => own == other,
            _ => own.position == other.position,
        })
    }

    pub async fn stop_outcome(
        &self,
        pair: &mut Pair,
        binlog: &mut BinlogCursor,
        status: &ReplicaStatus,
    ) -> Result<StopOutcome> {
        let has_moved =
            self.place.as_ref().map(|place| &place.position) != status.executed.as_ref();
        let by_log = match self.course {
            StopState::GotThrough => StopOutcome::Applied,
            StopState::Restarted if has_moved => StopOutcome::Applied,
            StopState::Skipped => StopOutcome::Skipped,
            StopState::Untraced => {
                StopOutcome::Unproven("the log does not say where it stopped".into())
            }
            StopState::Stopped | StopState::Restarted => StopOutcome::Pending,
        };
        if !pair.replica.dialect().has_gtid_executed() {
            return Ok(by_log);
        }
        let variables = pair.replica.variables(&["gtid_mode"]).await?;
        let has_gtids = variables.text("gtid_mode") != "OFF";
        if !has_gtids && matches!(by_log, StopOutcome::Applied | StopOutcome::Skipped) {
            return Ok(by_log);
        }
        let stood_at = self.place.as_ref().map(|place| &place.position);
        own_binlog::stop_outcome(pair, binlog, status, &self.error, stood_at).await
    }
}
