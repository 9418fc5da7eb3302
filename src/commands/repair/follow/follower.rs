//! The main loop's work: which round comes next, and what becomes of it.

use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{debug, info, warn};

use super::applier::ApplierWatch;
use super::audit::Audit;
use super::error_queue::ErrorQueue;
use super::health_check::HealthCheck;
use super::queue::{Job, OpenRound, Task, WorkQueue};
use super::retention::Retention;
use super::{TICK, open_stream, scope_of};
use crate::commands::repair::RepairArgs;
use crate::commands::repair::triage::Triage;
use crate::engine::{Driver, Patience, RoundState};
use crate::events::Outcome;
use crate::monitor::Remedy;
use crate::record::ErrorStatus;
use crate::report::Report;
use crate::server::Server;
use crate::session::Session;
use crate::suspects::Swept;
use crate::suspects::error_log::{self, ErrorRecord};

/// The time between looks at the replica while it is expected to show a stop that it has logged.
const SHORT_TICK: Duration = Duration::from_millis(20);

pub struct Follower<'a> {
    args: &'a RepairArgs,
    report: Report,
    triage: Triage,
    error_queue: ErrorQueue,
    queue: WorkQueue,
    audit: Option<Audit>,
    applier: ApplierWatch,
    retention: Option<Retention>,
    health_check: HealthCheck,
    /// When the servers are next asked how they are.
    next_look: Instant,
    /// Until when the status is expected to show a stop at any moment.
    expects_stop_until: Instant,
    is_paused: bool,
    /// A round may be in hand that the queue does not show. It stays set if a turn is cut off.
    is_mid_turn: bool,
}

impl<'a> Follower<'a> {
    pub async fn new(
        session: &mut Session,
        args: &'a RepairArgs,
        mut report: Report,
    ) -> Result<Self> {
        report.summary.dry_run = args.policy.dry_run;
        let scope = scope_of(session);
        Ok(Self {
            triage: Triage::new(session, args).await?,
            error_queue: ErrorQueue::open(&mut session.pair, args).await?,
            audit: match args.audit {
                true => Some(Audit::new(&mut session.servers(), &scope, args, &mut report).await?),
                false => None,
            },
            retention: Retention::new(&scope, args)?,
            queue: WorkQueue::default(),
            applier: ApplierWatch::default(),
            health_check: HealthCheck::default(),
            next_look: Instant::now(),
            expects_stop_until: Instant::now(),
            is_paused: false,
            is_mid_turn: false,
            args,
            report,
        })
    }

    /// Begins with a new session, whose servers may have been restarted, reset or replaced.
    pub async fn take_up(&mut self, session: &mut Session) -> Result<()> {
        (self.applier, self.health_check) = Default::default();
        self.next_look = Instant::now();
        let state_dir = self.args.records.state_dir().ok();
        self.report.monitor.watch_replica(&session.pair, state_dir);
        self.show_remedy();
        self.triage.refresh(session).await?;
        self.error_queue.compare(&session.patch_log);
        if let Some(audit) = &mut self.audit {
            audit
                .take_up(&mut session.servers(), &mut self.report)
                .await?;
        }
        self.report.monitor.tick();
        Ok(())
    }

    pub async fn turn(&mut self, session: &mut Session) -> Result<()> {
        self.is_mid_turn = true;
        self.report.monitor.set_busy(true);
        let outcome = self.do_what_is_due(session).await;
        self.report.monitor.set_busy(false);
        self.is_mid_turn = false;
        outcome
    }

    /// New errors come first.
    async fn do_what_is_due(&mut self, session: &mut Session) -> Result<()> {
        self.heed_patch_log(session)?;
        self.heed_pause();
        if self.queue.has_room_for_errors() {
            let errors = self
                .error_queue
                .take(&self.triage, &session.patch_log, &mut self.report);
            let is_stop = |error: &ErrorRecord| error.outcome == error_log::ApplierAction::Stopped;
            if errors.iter().any(is_stop) {
                self.next_look = Instant::now();
                self.expects_stop_until = self.next_look + TICK;
            }
            self.queue.add_errors(errors);
        }
        if let Some(task) = self.queue.next_new() {
            self.open(session, task).await?;
        }
        for _ in 0..self.queue.open_rounds() {
            if let Some(open) = self.queue.next_open() {
                self.step(session, open).await?;
            }
        }
        if Instant::now() >= self.next_look {
            self.look(session).await?;
        }
        if !self.is_paused
            && let Some(task) = self.queue.next_retry()
        {
            self.open(session, task).await?;
        }
        if self.queue.has_room()
            && let Some(task) = self.audit.as_mut().and_then(Audit::next_stretch)
        {
            self.open(session, task).await?;
        }
        if !session.engine.stop.is_cancelled() {
            open_stream(session).await?;
        }
        if let Some(audit) = &mut self.audit {
            audit.save_now_and_then(self.queue.earliest_stretch())?;
        }
        self.report.flush();
        Ok(())
    }

    /// Waits until there is something to do, and meanwhile keeps the binlog stream flowing.
    pub async fn rest(&mut self, session: &mut Session) -> Result<()> {
        self.heed_pause();
        let is_paused = self.is_paused;
        let audit_is_behind =
            self.queue.has_room() && self.audit.as_ref().is_some_and(Audit::is_due);
        let has_room = self.queue.has_room_for_errors();
        let wake = match audit_is_behind || (has_room && self.error_queue.has_entries()) {
            true => None,
            false => Some(
                self.queue
                    .next_due(is_paused)
                    .into_iter()
                    .fold(self.next_look, Instant::min),
            ),
        };
        let alarm = async {
            if let Some(wake) = wake {
                sleep_until(wake).await;
            }
        };
        let needed = self.audit.as_ref().and_then(Audit::place);
        tokio::select! {
            biased;
            () = session.engine.stop.cancelled() => {}
            () = self.error_queue.receive(), if has_room => {}
            () = self.report.monitor.resumed(), if is_paused => {}
            () = alarm => {}
            error = session.binlog.idle(needed) => return Err(error),
        }
        Ok(())
    }

    /// Keeps reading the error log while no session is open. Never returns.
    pub async fn bide(&mut self) {
        loop {
            self.show();
            tokio::select! {
                () = self.error_queue.receive() => {}
                () = sleep(TICK) => {}
            }
        }
    }

    /// Whether the error log has ended, and nothing else can bring work.
    pub fn has_ended(&self) -> bool {
        self.error_queue.has_ended() && !self.queue.has_work_in_hand()
    }

    fn heed_pause(&mut self) {
        let was_paused = std::mem::replace(&mut self.is_paused, self.report.monitor.is_paused());
        if was_paused && !self.is_paused {
            self.queue.hasten();
            self.applier.try_again();
        }
    }

    fn heed_patch_log(&mut self, session: &mut Session) -> Result<()> {
        if session.reload_patch_log()? {
            info!("the patch log has been edited");
            // The operator may have just removed the trigger or foreign key that rows were refused for.
            session.pair.replica.forget_schema();
            self.error_queue.read_again();
            self.applier.try_again();
            self.queue.hasten();
        }
        Ok(())
    }

    /// Asks both servers for a sign of life, and the replica what it is doing.
    async fn look(&mut self, session: &mut Session) -> Result<()> {
        let status = self.health_check.status(session).await?;
        if self.health_check.are_settings_due() {
            self.triage.refresh(session).await?;
            let has_log = self.audit.is_none().then(|| self.error_queue.has_log());
            (self.health_check)
                .report_settings(&mut session.pair, has_log, &mut self.report)
                .await?;
        }
        if let Some(audit) = &mut self.audit {
            audit.note(&status, session.binlog.reached());
        }
        let (args, triage) = (self.args, &self.triage);
        self.applier
            .see_to(
                session,
                args,
                triage,
                &status,
                &mut self.queue,
                &mut self.report,
            )
            .await?;
        if let Some(retention) = &mut self.retention {
            retention.enforce_now_and_then(session.engine.writer.saved_rows());
        }
        self.show();
        let now = Instant::now();
        let expects_stop = status.applier_running && now < self.expects_stop_until;
        self.next_look = now + if expects_stop { SHORT_TICK } else { TICK };
        Ok(())
    }

    fn show_remedy(&self) {
        let resumes = self.args.resume && !self.args.policy.dry_run && !self.is_paused;
        let remedy = match resumes && !self.applier.is_blocked() {
            true => Remedy::Resume,
            false => Remedy::None,
        };
        self.report.monitor.set_remedy(remedy);
    }

    fn show(&self) {
        self.show_remedy();
        let monitor = &self.report.monitor;
        let lags = [
            self.error_queue.lag(),
            self.queue.lag(),
            self.audit.as_ref().and_then(Audit::lag),
        ];
        monitor.set_lag(lags.into_iter().flatten().max().unwrap_or_default());
        // The audit finds the rows without the log.
        monitor.set_log_trouble(self.error_queue.trouble().filter(|_| self.audit.is_none()));
        monitor.set_pending(self.queue.pending(), self.queue.pending_rows());
        monitor.tick();
    }

    async fn open(&mut self, session: &mut Session, mut task: Task) -> Result<()> {
        if let Job::Errors(errors) = &mut task.job {
            let is_stale = |error: &ErrorRecord| match error.is_from_status() {
                true => !self.applier.is_stopped(),
                false => session.patch_log.error_status(error) != ErrorStatus::New,
            };
            let stale: Vec<_> = errors.extract_if(.., |error| is_stale(error)).collect();
            self.error_queue.release(&stale);
            if errors.is_empty() {
                return Ok(());
            }
        }
        let (stop, began) = (session.engine.stop.clone(), Instant::now());
        let (engine, mut servers) = session.parts();
        let (origin, patience) = (task.job.origin(), Patience::Idle(engine.policy.patience));
        let opening = Driver::open(engine, &mut servers, origin, patience, &mut self.report);
        let driver = match stop.run_until_cancelled(opening).await {
            Some(Ok(driver)) => driver,
            unopened => {
                self.queue.put_back(task);
                return unopened.transpose().map(drop);
            }
        };
        task.cost = began.elapsed();
        if driver.round.swept().is_some_and(Swept::could_not_begin) {
            self.wait_for_binlog(task, driver);
            return Ok(());
        }
        if let (Job::Stretch(stretch), Some(swept), Some(audit)) =
            (&mut task.job, driver.round.swept(), &mut self.audit)
        {
            let rest = audit.covered(stretch, swept, &mut self.report);
            self.queue.add_stretch(rest);
        }
        self.step(session, OpenRound { task, driver }).await
    }

    /// The cause may pass, as when the replica gets beyond a purged file, so nothing is skipped.
    fn wait_for_binlog(&mut self, task: Task, driver: Driver) {
        driver.conclude(&mut self.report);
        self.report
            .notice("the audit keeps its place until it can read the binlog again");
        match (&task.job, &mut self.audit) {
            (Job::Stretch(stretch), Some(audit)) if !stretch.is_retry() => audit.stall(),
            _ => self.queue.defer(task),
        }
    }

    async fn step(&mut self, session: &mut Session, mut open: OpenRound) -> Result<()> {
        let began = Instant::now();
        self.report.set_retrying(open.task.is_retry());
        let step = match self.heed_patch_log(session) {
            Ok(()) => {
                let (engine, mut servers) = session.parts();
                open.driver
                    .step(engine, &mut servers, &mut self.report)
                    .await
            }
            Err(error) => Err(error),
        };
        self.report.set_retrying(false);
        debug!(
            "{} of {} rows wait after a step of {:?}: {:?}",
            open.driver.round.waiting(),
            open.driver.round.suspects(),
            began.elapsed(),
            open.driver
                .round
                .pending_rows()
                .next()
                .map(|(.., reason)| reason)
        );
        match step {
            Ok(RoundState::Done) => self.conclude(session, open),
            Ok(_) => {
                let Some(due) = open.driver.next_step() else {
                    return self.conclude(session, open);
                };
                open.task.due = due;
                (self.queue.keep(open)).map_or(Ok(()), |oldest| self.conclude(session, oldest))
            }
            Err(error) => {
                open.driver.abandon(&mut self.report);
                self.queue.put_back(open.task);
                Err(error)
            }
        }
    }

    fn conclude(
        &mut self,
        session: &mut Session,
        OpenRound { mut task, driver }: OpenRound,
    ) -> Result<()> {
        task.note_pending(&driver.round);
        let conclusion = driver.conclude(&mut self.report);
        self.report.flush();
        if let Err(error) = session.record(&conclusion) {
            self.queue.put_back(task);
            return Err(error);
        }
        let is_deferred = match &mut task.job {
            Job::Errors(errors) => {
                self.error_queue.release(errors);
                *errors = conclusion.deferred;
                self.error_queue.hold(errors);
                !errors.is_empty()
            }
            Job::Stretch(_) => task.pending > 0 || conclusion.is_partial,
        };
        if is_deferred {
            self.queue.defer(task);
        }
        Ok(())
    }

    /// Takes back the work that a failed session had in hand.
    pub async fn part_with(&mut self, mut session: Session) {
        if let Err(error) = session.engine.writer.close().await {
            warn!("{error:#}");
        }
        for mut open in self.queue.take_open() {
            open.driver.abandon(&mut self.report);
            self.queue.put_back(open.task);
        }
        self.report.account_for_writes();
        if let Some(audit) = &mut self.audit {
            audit.go_back_to(self.queue.earliest_stretch());
            audit.stall();
            self.queue.forget_stretches();
        }
        self.error_queue.remember(&session.patch_log);
        let saved = session.engine.writer.saved_rows();
        if let Some(path) = saved.path() {
            self.report.summary.saved = Some((saved.run().clone(), path.to_owned()));
        }
        self.report.flush();
    }

    /// Reports the rows that are still waiting, and records the errors that are settled.
    pub fn wind_up(&mut self, session: &mut Session) -> Result<()> {
        // Each round must get back into the queue, or the checkpoint would pass it.
        let mut outcome = Ok(());
        for mut open in self.queue.take_open() {
            match open.task.job {
                Job::Errors(_) => outcome = outcome.and(self.conclude(session, open)),
                Job::Stretch(_) => {
                    open.driver.abandon(&mut self.report);
                    self.queue.put_back(open.task);
                }
            }
        }
        outcome
    }

    pub fn finish(mut self) -> (Report, Result<()>) {
        let summary = &mut self.report.summary;
        match self.audit {
            None => summary.warnings.extend(self.error_queue.trouble()),
            Some(_) => summary.remarks.extend(self.error_queue.trouble()),
        }
        let unsettled = self.queue.errors();
        if unsettled > 0 {
            summary.remarks.push(format!(
                "errors whose rows were still being checked: {unsettled}; the next run takes them up from the error log"
            ));
        }
        if summary.total.of(Outcome::Deferred) > 0 {
            let remark = "a row that was deferred at first is counted again under the outcome that it got later";
            summary.remarks.push(remark.to_owned());
        }
        if self.is_mid_turn {
            let remark =
                "a check was still running when the program had to stop; the next run repeats it";
            summary.remarks.push(remark.to_owned());
        } else if let Some(audit) = &mut self.audit {
            summary
                .remarks
                .extend(audit.finish(self.queue.earliest_stretch()));
        }
        (self.report, self.error_queue.into_outcome())
    }
}
