//! Whether the source's SELECT is of another moment than its position says.
//!
//! A transaction is sent to replicas before the source's readers see it, and under semi-sync that
//! can last. A key's history shows this, unless it begins after that transaction. A table without
//! transactions shows a change at once, which may be long before it is logged.

use anyhow::Result;
use protocol::Position;

use super::{BrokenRow, Comparison};
use crate::dialect::BinlogFormat;
use crate::history::{History, Suspect};
use crate::model::{AppliedGtids, ApplyState, BinlogOffset, SnapshotPosition, SourceSnapshot};
use crate::reason::Reason;
use crate::rule::{self, Comparer, Doubt, Expected, Proof, Step, StepKind};
use crate::server::{BinlogCursor, Fault, Start, is_absent_or_bad};
use crate::table::{RowsByKey, Table};

/// What a row's proof takes the SELECT's word for.
#[derive(Clone, Copy)]
pub struct Reliance {
    /// That it has seen all that came before the row's history.
    on_earlier_commits: bool,
    /// That it has seen the last commit that the replica has applied.
    on_last_commit: bool,
    on_values: bool,
}

impl Reliance {
    pub fn of(table: &Table, steps: &[Step], expected: &Expected) -> Self {
        if table.is_keyless() {
            return Self {
                on_earlier_commits: true,
                // A count has been confirmed before it was judged.
                on_last_commit: false,
                on_values: true,
            };
        }
        let is_applied_opaque = |step: &Step| {
            step.replica == ApplyState::Applied && matches!(step.event, StepKind::Opaque(_))
        };
        let since_opaque = &steps[steps.iter().rposition(is_applied_opaque).unwrap_or(0)..];
        Self {
            on_earlier_commits: could_matter(table, steps),
            on_last_commit: could_matter(table, since_opaque) || expected.proof == Proof::Trusted,
            on_values: !matches!(expected.proof, Proof::ImageAlone(_))
                && !rule::is_right(table, steps, &expected.held),
        }
    }
}

impl Comparison<'_, '_> {
    /// Returns the cases whose SELECT holds. They are of one table and one snapshot.
    pub(super) async fn confirm_select(
        &mut self,
        mut cases: Vec<(BrokenRow, Reliance)>,
    ) -> Result<Vec<BrokenRow>, Fault> {
        let Some((first, _)) = cases.first() else {
            return Ok(Vec::new());
        };
        let (id, snapshot) = (first.suspect.table, first.snapshot.clone());
        let mut behind = Vec::new();
        if cases.iter().any(|(_, it)| it.on_earlier_commits)
            && !mutant!(HiddenCommit)
            && may_exist(self.servers.binlog, &self.rows.history, &snapshot).await?
        {
            behind.extend(cases.extract_if(.., |(_, it)| it.on_earlier_commits));
        }

        if cases.iter().any(|(_, it)| it.on_values) {
            let table = self.rows.source_table(self.servers, id).await?;
            if !table.is_transactional() {
                if let Some(reason) = self.late_logging(&table).await? {
                    let refused = cases.extract_if(.., |(_, it)| it.on_values);
                    let refused: Vec<_> = refused.map(|(case, _)| case.suspect).collect();
                    self.rows
                        .fail(self.events, refused, Fault::refused(reason))?;
                }
            } else if matches!(snapshot.certain, SnapshotPosition::Before(_)) {
                // MySQL without GTIDs does not tell which commits are still under way.
                let is_exposed = |it: &Reliance| it.on_values && it.on_last_commit;
                let exposed = cases.iter().filter(|(_, it)| is_exposed(it));
                let keys: Vec<_> = exposed
                    .map(|(case, _)| self.rows.key(case.suspect).clone())
                    .collect();
                let mut uncommitted = self.servers.source.uncommitted_rows(&table, &keys).await?;
                self.rows.table(id).convert_selected(&mut uncommitted)?;
                behind.extend(cases.extract_if(.., |(case, it)| {
                    is_exposed(it) && uncommitted.remove(self.rows.key(case.suspect)) != case.select
                }));
            }
        }
        let behind = behind.into_iter().map(|(case, _)| case.suspect);
        self.rows
            .fail(self.events, behind, Fault::busy(Doubt::SourceBehind))?;
        Ok(cases.into_iter().map(|(case, _)| case).collect())
    }

    /// MySQL without GTIDs does not tell which commits are still under way. A count that lacks one
    /// would clear a broken row as well as blame a right one, so it is confirmed before any verdict.
    pub(super) async fn confirm_counts(
        &mut self,
        table: &Table,
        suspects: &mut Vec<Suspect>,
        selected: &RowsByKey,
        certain: &SnapshotPosition,
    ) -> Result<(), Fault> {
        if !(table.is_keyless()
            && table.is_transactional()
            && matches!(certain, SnapshotPosition::Before(_)))
        {
            return Ok(());
        }
        let keys = self.rows.keys(suspects);
        let mut uncommitted = self.servers.source.uncommitted_rows(table, &keys).await?;
        self.rows
            .table(suspects[0].table)
            .convert_selected(&mut uncommitted)?;
        let differs = |suspect: &mut Suspect| {
            let key = self.rows.key(*suspect);
            uncommitted.get(key) != selected.get(key)
        };
        let behind: Vec<_> = suspects.extract_if(.., differs).collect();
        Ok(self
            .rows
            .fail(self.events, behind, Fault::busy(Doubt::SourceBehind))?)
    }

    /// A statement on such a table is logged only when the transaction around it commits.
    async fn late_logging(&mut self, table: &Table) -> Result<Option<Reason>, Fault> {
        let names = [
            BinlogFormat::VARIABLE,
            "binlog_direct_non_transactional_updates",
        ];
        let variables = self.servers.source.variables(&names).await?;
        let is_direct =
            BinlogFormat::of(&variables) == BinlogFormat::Row || variables.is_on(names[1]);
        Ok((!is_direct).then(|| Reason::LoggedLate {
            table: table.name.clone(),
            engine: table.engine.clone(),
        }))
    }
}

/// Whether a change before the first of these steps would make a difference, had the SELECT missed it.
fn could_matter(table: &Table, steps: &[Step]) -> bool {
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
