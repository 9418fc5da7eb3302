//! Hands the scan's suspects to the engine from time to time.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use tokio::time::Instant;

use super::Verifier;
use super::findings::Rounds;
use super::ranges::TRY_PAUSES;
use super::watch::Watch;
use crate::reason::Reason;
use crate::suspects::{ScannedTable, TableScan};
use crate::table::TableName;

/// About what a suspect takes in memory besides its key, and what all of a round may take.
pub const SUSPECT_BYTES: usize = 256;
const MOST_SUSPECT_BYTES: usize = 16 << 20;
/// So many are judged and written in a fraction of a second.
const ROWS_PER_PAUSE: usize = 1000;
/// Suspects are settled and a checkpoint is written after the time of so many ranges, or up to a
/// hundred times more rarely if that would take over a fifth of the time.
pub const RANGES_PER_CHECKPOINT: u32 = 10;

impl Verifier<'_> {
    /// What was read under the last watch counts only if the replica has not gone back since.
    pub(super) async fn open_watch(&mut self) -> Result<Watch> {
        self.pauses.start_afresh();
        let patience = self.session.engine.policy.patience;
        let watch = Watch::open(&mut self.session.servers(), &mut self.evidence, patience).await?;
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
        match watch.is_current(&mut self.session.servers()).await? {
            true => {
                self.unconfirmed.clear();
                self.pauses.start_afresh();
            }
            false => {
                if self.standstill.is_some() {
                    self.end_standstill();
                    self.resume().await?;
                }
                let mut former = std::mem::replace(watch, self.open_watch().await?);
                // The replica may have applied more than the former watch has read.
                if self.minds_statements && !self.saw_statements && former.end() < watch.floor() {
                    former.advance(&mut self.session.servers()).await?;
                }
                self.look_for_statements(&former);
            }
        }
        Ok(())
    }

    pub(super) fn look_for_statements(&mut self, watch: &Watch) {
        if self.minds_statements && !self.saw_statements {
            self.saw_statements = self
                .tables
                .keys()
                .any(|it| watch.hard_obstacle(it).is_some());
        }
    }

    pub(super) fn is_time_to_settle(&self) -> bool {
        self.suspect_bytes > MOST_SUSPECT_BYTES || self.is_checkpoint_due()
    }

    fn is_checkpoint_due(&self) -> bool {
        self.is_between_ranges && self.saved_at.elapsed() > self.save_every
    }

    /// Returns whether it has left a checkpoint.
    pub(super) fn note_settled(&mut self) -> bool {
        let is_due = self.is_checkpoint_due() && !self.session.engine.stop.is_cancelled();
        if is_due {
            self.save();
            self.saved_at = Instant::now();
            let least = self.options.chunk_time * RANGES_PER_CHECKPOINT;
            self.save_every = (4 * self.settling).clamp(least, 100 * least);
        }
        is_due && self.checkpoint.is_some()
    }

    /// Has the engine decide the suspects, and moves the watch up to the replica's position.
    pub(super) async fn settle(&mut self, watch: &mut Watch) -> Result<()> {
        let (began, stop) = (Instant::now(), self.session.engine.stop.clone());
        self.pauses.snapshots = None;
        if !self.suspects.is_empty() && !stop.is_cancelled() {
            watch.advance(&mut self.session.servers()).await?;
            // A row that differed may have got another key since its range was read.
            for name in Vec::from_iter(self.suspects.keys().cloned()) {
                self.note_suspects(&name, watch, Vec::new());
            }
        }
        while !self.suspects.is_empty() && !stop.is_cancelled() {
            let scanned = self.take_unpaused(watch);
            if !scanned.is_empty() {
                self.judge_in_any_standstill(scanned, watch).await?;
            } else {
                _ = self.pause(watch).await?;
                let scanned = self.take_for_pause(None);
                self.judge_and_resume(scanned, watch).await?;
            }
        }
        self.findings.certain.clear();
        if !stop.is_cancelled() && !self.unconfirmed.is_empty() {
            self.renew(watch).await?;
        }
        self.publish_proofs();
        self.suspect_bytes = 0;
        self.settling = began.elapsed();
        Ok(())
    }

    pub(super) async fn judge(
        &mut self,
        scanned: Vec<ScannedTable>,
        watch: &mut Watch,
    ) -> Result<()> {
        if scanned.is_empty() {
            return Ok(());
        }
        let scanned = Arc::new(scanned);
        let outcome = self.run_rounds(TableScan::new(scanned.clone())).await;
        if outcome.is_err() || self.session.engine.stop.is_cancelled() {
            self.put_back(Arc::unwrap_or_clone(scanned));
        }
        for (name, reason) in outcome? {
            let found = self.findings.tables.entry(name.clone()).or_default();
            match is_from_ddl(&reason) {
                true => self.restart(&name, &reason.to_string()),
                false => _ = found.verified.unproven.get_or_insert(reason.to_string()),
            }
        }
        if !self.findings.vanished.is_empty() {
            watch.advance(&mut self.session.servers()).await?;
        }
        // A change whose rows were no suspects may have put such a row right, or given it another key.
        for name in std::mem::take(&mut self.findings.vanished) {
            let entry = &self.tables[&name];
            // Nothing moves in a standstill, so the row was repaired with its parent or child.
            if entry.needs_pauses && self.standstill.is_some() {
                continue;
            }
            let by_statement = entry.needs_pauses || watch.hard_obstacle(&name).is_some();
            if by_statement || entry.untaken_changes(&name, watch).is_some() {
                let mut why =
                    "rows that differed were changed again and again before they could be checked"
                        .to_owned();
                if by_statement && !self.options.pause_applier {
                    why += &format!("; {TRY_PAUSES}");
                }
                self.restart(&name, &why);
                self.entry(&name).judges_at_once = true;
            }
        }
        Ok(())
    }

    /// The suspects that the applier is not to be paused for.
    fn take_unpaused(&mut self, watch: &Watch) -> Vec<ScannedTable> {
        let needs_no_pause = |name: &TableName, table: &mut ScannedTable| {
            let is_written = self.tables[name].needs_pauses || watch.hard_obstacle(name).is_some();
            let may_pause = self.options.pause_applier && self.standstill.is_none();
            !(may_pause && is_written && table.definition.is_transactional())
        };
        let taken = self.suspects.extract_if(.., needs_no_pause);
        taken.map(|(_, table)| table).collect()
    }

    /// As many suspects as one pause has room for, of one table or of any.
    pub(super) fn take_for_pause(&mut self, only: Option<&TableName>) -> Vec<ScannedTable> {
        let mut taken = Vec::new();
        let max_rate = self.session.engine.policy.limits.max_rate;
        let mut room = max_rate.map_or(ROWS_PER_PAUSE, |it| ROWS_PER_PAUSE.min(it.get() as usize));
        while room > 0
            && let Some((name, mut table)) = match only {
                Some(name) => self.suspects.remove_entry(name),
                None => self.suspects.pop_first(),
            }
        {
            // Without a key, a few rows cost as many scans as all of them.
            if table.differing.len() > room && !table.definition.is_keyless() {
                let first = table.differing.extract_if(|_| true).take(room).collect();
                let rest = ScannedTable {
                    definition: table.definition.clone(),
                    on_source: table.on_source.clone(),
                    differing: std::mem::replace(&mut table.differing, first),
                    changed: None,
                };
                self.suspects.insert(name, rest);
            }
            room = room.saturating_sub(table.differing.len().max(1));
            taken.push(table);
        }
        taken
    }

    pub(super) fn put_back(&mut self, scanned: Vec<ScannedTable>) {
        for mut table in scanned {
            let name = table.definition.name.clone();
            let rest = self.suspects.remove(&name);
            table
                .differing
                .extend(rest.into_iter().flat_map(|it| it.differing));
            self.suspects.insert(name, table);
        }
    }

    /// Returns the tables whose suspects could not be found, and why.
    async fn run_rounds(&mut self, first: TableScan) -> Result<HashMap<TableName, Reason>> {
        let (engine, mut servers) = self.session.parts();
        let mut events = Rounds {
            findings: &mut self.findings,
            report: self.report,
            scanned: &first.tables.clone(),
            counted: (self.tables.iter())
                .filter_map(|(name, entry)| entry.is_counted().then_some(name))
                .collect(),
            is_dry_run: engine.policy.dry_run,
            may_pause: self.options.pause_applier,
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
