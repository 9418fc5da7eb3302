//! Whether the source's SELECT lacks a commit that the replica has applied.
//!
//! A transaction is sent to replicas before the source's readers see it, and under semi-sync that
//! can last. A key's history shows this, unless it begins after that transaction.

use anyhow::Result;
use protocol::Position;

use crate::history::History;
use crate::model::{AppliedGtids, ApplyState, BinlogOffset, SnapshotPosition, SourceSnapshot};
use crate::rule::{Comparer, Step, StepKind};
use crate::server::{BinlogCursor, Start, is_absent_or_bad};
use crate::table::Table;

/// Whether a change before the first of these steps would make a difference, had the SELECT missed it.
pub fn could_matter(table: &Table, steps: &[Step]) -> bool {
    !steps.iter().any(|step| match &step.event {
        StepKind::Change(change) => {
            step.source == ApplyState::Applied
                || change.before.as_ref().is_none_or(|row| table.is_whole(row))
        }
        StepKind::Opaque(_) => false,
    })
}

/// Whether the snapshot may lack a transaction from before the place where all histories begin.
pub async fn may_exist(
    binlog: &BinlogCursor,
    history: &History,
    snapshot: &SourceSnapshot,
) -> Result<bool> {
    let floor = history.floor();
    let start = match (&snapshot.certain, &history.base.gtids) {
        (SnapshotPosition::Gtids(seen), AppliedGtids::MySql { executed, .. })
            if executed.is_subset(seen) =>
        {
            return Ok(false);
        }
        (SnapshotPosition::Gtids(seen), _) => Start::AfterGtids(seen.clone()),
        (SnapshotPosition::Exactly(seen) | SnapshotPosition::Before(seen), _) => {
            if *seen >= BinlogOffset::from(floor) {
                return Ok(false);
            }
            Start::At(history.position_of(*seen))
        }
    };
    // What lies between may be only a rotation, or the replica's extra GTIDs errant.
    let mut first_unseen = None;
    let search = binlog.scout(start, |event| {
        first_unseen = (event.begins()).map(|it| Position::new(event.file().clone(), it.start));
        first_unseen.is_none()
    });
    match search.await {
        Err(error) if is_absent_or_bad(&error) => Ok(true),
        searched => Ok(searched.map(|()| first_unseen.is_some_and(|start| start < *floor))?),
    }
}
