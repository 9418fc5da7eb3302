//! Reads a table's ranges for as long as nothing is in the way, and notes their suspects.

use std::pin::pin;
use std::slice;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use tokio::time::{Instant, timeout};

use super::Verifier;
use super::changed::ChangedKeys;
use super::readers::Readers;
use super::scan::Step;
use super::settle::SUSPECT_BYTES;
use super::standstill::Standstill;
use super::table::{ALTERED_AGAIN, Stage};
use super::watch::Watch;
use crate::model::BinlogOffset;
use crate::suspects::ScannedTable;
use crate::table::{Key, TableError, TableName};

const TICK: Duration = Duration::from_secs(1);
pub const TRY_PAUSES: &str = "give --pause-applier, which lets the run stop the SQL thread briefly";

impl Verifier<'_> {
    pub(super) async fn read(&mut self, name: &TableName, watch: &mut Watch) -> Result<Stage> {
        let stop = self.session.engine.stop.clone();
        loop {
            let entry = self.entry(name);
            if entry.scan.as_ref().is_none_or(|scan| scan.is_done()) {
                let is_pending = |(start, _): &&(BinlogOffset, _)| *start >= watch.floor().into();
                let cascade = entry.cascade.as_ref().filter(is_pending);
                return Ok(cascade.map_or(Stage::Done, |(_, what)| Stage::behind(what)));
            }
            if self.must_keep_waiting(name, watch) {
                return Ok(self.held_up(name, watch));
            }
            if let Some(stage) = self.prepare_step(name, watch).await? {
                return Ok(stage);
            }
            let step = stop.run_until_cancelled(self.step(name, watch)).await;
            let Some(step) = step.transpose()?.flatten() else {
                return Ok(Stage::Due);
            };
            self.release_tables().await?;
            let is_pausing = self.standstill.is_none() && self.tables[name].needs_pauses;
            let entry = self.entry(name);
            let is_keyless = (entry.scan.as_ref()).is_some_and(|scan| scan.ours.is_keyless());
            let stage = if is_pausing
                && (entry.judges_at_once || is_keyless)
                && step.as_ref().is_ok_and(|step| !step.finds_nothing())
            {
                self.read_and_judge(name, watch).await?
            } else {
                watch.advance(&mut self.session.servers()).await?;
                self.take_step(name, watch, step)?
            };
            if let Some(stage) = stage {
                return Ok(stage);
            }
        }
    }

    /// Waits for the throttle, and sees to the snapshots. `None` if the step may be taken.
    async fn prepare_step(&mut self, name: &TableName, watch: &mut Watch) -> Result<Option<Stage>> {
        let (entry, stop) = (&self.tables[name], self.session.engine.stop.clone());
        if entry
            .scan
            .as_ref()
            .is_some_and(|scan| scan.is_between_ranges())
        {
            self.pauses.expire();
        }
        if entry.needs_pauses && self.pauses.snapshots.is_some() {
            return Ok(None);
        }
        // They must not be held for as long as the throttle may wait.
        self.pauses.snapshots = None;
        let waiting = self.throttle.wait(&mut self.session.pair, self.report);
        if stop
            .run_until_cancelled(waiting)
            .await
            .transpose()?
            .is_none()
        {
            return Ok(Some(Stage::Due));
        } else if !entry.needs_pauses || self.standstill.is_some() {
            return Ok(None);
        }
        let stage = self.pause_for(name, watch).await?;
        self.resume().await?;
        Ok(stage)
    }

    /// `None` if the applier is paused.
    async fn pause_for(&mut self, name: &TableName, watch: &mut Watch) -> Result<Option<Stage>> {
        let (paused, is_stopping) = (
            self.pause(watch).await?,
            self.session.engine.stop.is_cancelled(),
        );
        let entry = self.entry(name);
        let Err(why) = paused else {
            if let Some(scan) = &mut entry.scan {
                scan.start_ranges_again();
                entry.rows = scan.rows();
            }
            return Ok(None);
        };
        entry.needs_pauses = false;
        Ok(Some(
            match watch.hard_obstacle(name).filter(|_| !is_stopping) {
                Some(obstacle) => Stage::behind_unless(
                    &obstacle.what,
                    &format!("the SQL thread cannot be paused: {why}"),
                ),
                None => Stage::Due,
            },
        ))
    }

    /// Reads a range and has its suspects judged, all at one position.
    async fn read_and_judge(
        &mut self,
        name: &TableName,
        watch: &mut Watch,
    ) -> Result<Option<Stage>> {
        if let Some(stage) = self.pause_for(name, watch).await? {
            return Ok(Some(stage));
        }
        let stop = self.session.engine.stop.clone();
        let stage = loop {
            let step = stop.run_until_cancelled(self.step(name, watch)).await;
            let Some(step) = step.transpose()?.flatten() else {
                break Some(Stage::Due);
            };
            watch.advance(&mut self.session.servers()).await?;
            let stage = self.take_step(name, watch, step)?;
            if stage.is_some() || self.is_between_ranges {
                break stage;
            }
        };
        let scanned = self.take_for_pause(Some(name));
        self.judge_and_resume(scanned, watch).await?;
        // The table may have to be read again.
        Ok(stage.or(self.entry(name).scan.is_none().then_some(Stage::Due)))
    }

    /// The applier is paused only for a table that waiting has not helped.
    fn must_keep_waiting(&mut self, name: &TableName, watch: &Watch) -> bool {
        let may_pause = self.options.pause_applier && watch.ddl_on(name).is_none();
        let is_moving = self.standstill.is_none();
        let (entry, is_in_the_way) = (self.entry(name), watch.hard_obstacle(name).is_some());
        entry.was_written_midway |= is_in_the_way && is_moving && entry.rows > 0;
        entry.needs_pauses |= is_in_the_way
            && may_pause
            && matches!(entry.stage, Stage::Waiting(_))
            && entry.scan.as_ref().is_some_and(|scan| scan.has_snapshots());
        is_in_the_way && !entry.needs_pauses
    }

    fn held_up(&mut self, name: &TableName, watch: &Watch) -> Stage {
        let has_snapshots = (self.entry(name).scan.as_ref()).is_some_and(|it| it.has_snapshots());
        match (watch.ddl_on(name), watch.hard_obstacle(name)) {
            (Some((what, _)), _) => Stage::behind(&what),
            (None, Some(obstacle)) if has_snapshots && !self.options.pause_applier => {
                let way_out = format!("verify it once the replica has caught up, or {TRY_PAUSES}");
                Stage::behind_unless(&obstacle.what, &way_out)
            }
            (None, Some(obstacle)) => Stage::behind(&obstacle.what),
            (None, None) => Stage::Due,
        }
    }

    async fn step(
        &mut self,
        name: &TableName,
        watch: &Watch,
    ) -> Result<Option<Result<Step, TableError>>> {
        let entry = &self.tables[name];
        let Some(scan) = &entry.scan else {
            return Ok(None);
        };
        let shared = match self
            .seat
            .as_ref()
            .filter(|_| scan.is_between_ranges() && self.pauses.snapshots.is_none())
        {
            Some(seat) => seat.meet(name, scan.plan()).await,
            None => None,
        };
        self.pauses.expect_wait(scan.range_time()).await?;
        let standstill = self.standstill.as_mut().filter(|_| entry.needs_pauses);
        let paused = self.pauses.snapshots.as_mut().map(|it| &mut it.readers);
        let at_one_position = standstill.and_then(Standstill::readers).or(paused);

        (self.changed).take_if(|it| !it.is_of(&scan.ours, watch.floor()));
        // The keys must be sought in the snapshot of the checksum, and a shared one is not ours.
        let is_busy = at_one_position.is_none()
            && shared.is_none()
            && watch.has_row_changes(name, watch.floor())
            && scan.gains_from_changed_keys(watch.row_bytes());
        let new = || ChangedKeys::new(scan.ours.clone(), &entry.on_source, watch.floor().clone());
        let mut changed = is_busy.then(|| self.changed.get_or_insert_with(new));
        let jobs = at_one_position.map_or(&mut self.jobs[..], slice::from_mut);
        let (servers, shared) = (&mut self.session.servers(), shared.as_deref());

        let mut step = pin!(async {
            let cut = match scan.cut(jobs, shared).await {
                Ok(cut) => cut,
                Err(error) => return Ok(Err(error)),
            };
            if let Some(changed) = &mut changed {
                // Most of the reading is done before a snapshot has to wait for it.
                changed.advance(servers).await?;
            }
            changed.take_if(|it| it.is_given_up());
            if let Some(changed) = &mut changed {
                try_join_all(cut.checksums(jobs).map(Readers::open_snapshots)).await?;
                changed.advance(servers).await?;
            }
            let keys = changed.as_ref().map(|it| it.keys());
            anyhow::Ok(scan.compare(cut, jobs, shared, keys).await)
        });
        let began = Instant::now();
        // A table that cannot be cut may take hours, and that is progress too.
        loop {
            self.report.monitor.tick();
            if let Ok(step) = timeout(TICK, &mut step).await {
                self.throttle.note_work(began.elapsed());
                return step.map(Some);
            }
        }
    }

    /// The watch has been read on since the step. `None` if the next may follow at once.
    fn take_step(
        &mut self,
        name: &TableName,
        watch: &Watch,
        step: Result<Step, TableError>,
    ) -> Result<Option<Stage>> {
        let entry = self.tables.get_mut(name).expect("no table is ever removed");
        let Some(scan) = &mut entry.scan else {
            return Ok(None);
        };
        // No snapshot hides DDL.
        let is_altered = watch.ddl_on(name).is_some();
        if is_altered || (!entry.needs_pauses && watch.hard_obstacle(name).is_some()) {
            scan.shorten_steps();
            let must_restart = is_altered && scan.rows() > 0;
            // On a replica without lag, statements come only in the middle of a step.
            let stage = match is_altered || self.must_keep_waiting(name, watch) {
                true => self.held_up(name, watch),
                false => Stage::Due,
            };
            if must_restart {
                self.restart(name, ALTERED_AGAIN);
            }
            return Ok(Some(stage));
        }
        let differing = match step {
            Ok(step) => scan.accept(step),
            Err(error) => {
                self.pauses.snapshots = None;
                return Stage::after(error).map(Some);
            }
        };
        // Where both servers lack a row, such a cascade leaves them so.
        let cascade = watch.obstacle(name).filter(|_| !entry.needs_pauses);
        entry.cascade = (cascade.map(|it| (it.start, it.what))).or(entry.cascade.take());
        let (rows_before, is_done) = (entry.rows, scan.is_done());
        self.is_between_ranges = scan.is_between_ranges();
        entry.rows = scan.rows();
        let rows = entry.rows - rows_before;
        self.note_suspects(name, watch, differing);
        self.note_progress(name, rows);
        Ok((!is_done && self.is_time_to_settle()).then_some(Stage::Due))
    }

    /// Every row that has changed within the watch's stretch is one too, and is taken only once.
    pub(super) fn note_suspects(&mut self, name: &TableName, watch: &Watch, differing: Vec<Key>) {
        let entry = self.tables.get_mut(name).expect("no table is ever removed");
        if entry.needs_pauses || !watch.has_row_changes(name, watch.floor()) {
            self.findings.note_certain(name, &differing);
        }
        let from = entry
            .untaken_changes(name, watch)
            .filter(|_| !entry.needs_pauses);
        if let Some(scan) =
            (entry.scan.as_ref()).filter(|_| from.is_some() || !differing.is_empty())
        {
            let new = || ScannedTable {
                definition: scan.ours.clone(),
                on_source: entry.on_source.clone(),
                differing: Default::default(),
                changed: None,
            };
            self.suspects.entry(name.clone()).or_insert_with(new);
        }
        let Some(suspects) = self.suspects.get_mut(name) else {
            return;
        };
        let bytes = differing
            .iter()
            .map(|key| SUSPECT_BYTES + 2 * key.as_bytes().len());
        self.suspect_bytes += bytes.sum::<usize>();
        suspects.differing.extend(differing);
        if let Some(from) = from {
            let start = suspects
                .changed
                .take()
                .map_or(from, |earlier| earlier.start);
            suspects.changed = Some(start..watch.end().clone());
            entry.changes_taken = Some(watch.end().clone());
        }
    }
}
