//! Hands the scan's suspects to the engine from time to time.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use tokio::time::Instant;

use super::Verifier;
use super::findings::Rounds;
use super::watch::Watch;
use crate::reason::Reason;
use crate::suspects::{ScannedTable, TableScan};
use crate::table::TableName;

/// About what a suspect takes in memory besides its key, and what all of a round may take.
pub const SUSPECT_BYTES: usize = 256;
const MOST_SUSPECT_BYTES: usize = 16 << 20;
/// Suspects are settled and a checkpoint is written after the time of so many ranges, or up to a
/// hundred times more rarely if that would take over a fifth of the time.
pub const RANGES_PER_CHECKPOINT: u32 = 10;

impl Verifier<'_> {
    /// What was read under the last watch counts only if the replica has not gone back since.
    pub(super) async fn open_watch(&mut self) -> Result<Watch> {
        let watch = Watch::open(self.session, &mut self.evidence).await?;
        let floor = watch.floor();
        let [_, latest] = (self.positions).get_or_insert_with(|| [floor.clone(), floor.clone()]);
        let has_gone_back = *floor < std::mem::replace(latest, floor.clone());
        for name in std::mem::take(&mut self.unconfirmed) {
            if has_gone_back {
                self.restart(&name, &Reason::PositionChanged.to_string());
            }
        }
        Ok(watch)
    }

    pub(super) async fn renew(&mut self, watch: &mut Watch) -> Result<()> {
        match watch.is_current(self.session).await? {
            true => self.unconfirmed.clear(),
            false => *watch = self.open_watch().await?,
        }
        Ok(())
    }

    pub(super) fn is_time_to_settle(&self) -> bool {
        self.suspect_bytes > MOST_SUSPECT_BYTES || self.is_checkpoint_due()
    }

    fn is_checkpoint_due(&self) -> bool {
        self.is_between_ranges && self.saved_at.elapsed() > self.save_every
    }

    pub(super) fn note_settled(&mut self) {
        if self.is_checkpoint_due() && !self.session.engine.stop.is_cancelled() {
            self.save();
            self.saved_at = Instant::now();
            let least = self.options.chunk_time * RANGES_PER_CHECKPOINT;
            self.save_every = (4 * self.settling).clamp(least, 100 * least);
        }
    }

    /// Has the engine decide the suspects, and moves the watch up to the replica's position.
    pub(super) async fn settle(&mut self, watch: &mut Watch) -> Result<()> {
        let (began, stop) = (Instant::now(), self.session.engine.stop.clone());
        if !self.suspects.is_empty() && !stop.is_cancelled() {
            let scanned = Arc::new(Vec::from_iter(
                std::mem::take(&mut self.suspects).into_values(),
            ));
            let outcome = self.run_rounds(TableScan::new(scanned.clone())).await;
            if outcome.is_err() || stop.is_cancelled() {
                let named = |it: ScannedTable| (it.definition.name.clone(), it);
                self.suspects = Arc::unwrap_or_clone(scanned)
                    .into_iter()
                    .map(named)
                    .collect();
            }
            for (name, reason) in outcome? {
                let found = self.findings.tables.entry(name.clone()).or_default();
                match is_from_ddl(&reason) {
                    true => self.restart(&name, &reason.to_string()),
                    false => _ = found.verified.unproven.get_or_insert(reason.to_string()),
                }
            }
        }
        if !stop.is_cancelled() && !self.unconfirmed.is_empty() {
            self.renew(watch).await?;
        }
        self.suspect_bytes = 0;
        self.settling = began.elapsed();
        Ok(())
    }

    /// Returns the tables whose suspects could not be found, and why.
    async fn run_rounds(&mut self, first: TableScan) -> Result<HashMap<TableName, Reason>> {
        let (engine, mut servers) = self.session.parts();
        let mut events = Rounds {
            findings: &mut self.findings,
            report: self.report,
            scanned: &first.tables.clone(),
            is_dry_run: engine.policy.dry_run,
            broken: HashMap::new(),
            failures: HashMap::new(),
        };
        let mut next = Some(first);
        while let Some(origin) = next.filter(|_| !engine.stop.is_cancelled()) {
            engine
                .run(&mut servers, origin.clone(), &mut events)
                .await?;
            next = origin.rest();
        }
        Ok(events.failures)
    }
}

/// Whether a scan under the new definition would get further.
fn is_from_ddl(reason: &Reason) -> bool {
    matches!(
        reason,
        Reason::AlteredMeanwhile
            | Reason::AlteredWithoutKey(_)
            | Reason::KeyAltered(_)
            | Reason::NotOnReplica(_)
            | Reason::Dropped { .. }
            | Reason::DdlAhead { .. }
            | Reason::LostAcrossDdl { .. }
    )
}
