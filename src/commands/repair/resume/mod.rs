//! Brings a stopped applier back: repair what it failed on and what lies ahead of it, start it,
//! and see it through. No transaction is ever skipped.

mod estimate;
mod relay_log;
mod remedy;
mod triggers;
mod watch;

use anyhow::Result;
use protocol::{Gtid, Position};

use super::backlog::Backlog;
use super::errors::{admit_stopping, repair};
pub use super::position::start_statement;
use super::position::{Note, objection, start_applier};
use super::refusal::reason_of;
use super::schema;
use super::triage::Triage;
use crate::engine::{Conclusion, Postponed};
use crate::events::{Outcome, Subject};
use crate::model::{GtidProgress, ReplicaStatus};
use crate::reason::Reason;
use crate::report::Report;
use crate::server::{Replica, Server, Source};
use crate::session::Session;
use crate::suspects::applier::{StoppingError, stopping_errors_in_words};
use crate::suspects::error_log::{ErrorId, ErrorRecord, EventKind, is_aftermath};
use crate::suspects::{Errors, Sweep, advice, fixers};
use relay_log::RelayLogFault;
pub use remedy::{has_remedy, is_stopped_unasked};
use watch::{CatchUpWatch, WatchResult};

/// What one cycle found, or did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RestartResult {
    Running,
    Started,
    /// It would have been started, but this is a dry run or the run is ending.
    Withheld,
    /// Why it stays stopped, and the way out.
    Blocked(String),
    /// The same, where the way out is another run and no start by hand.
    Refused(String),
}

/// Remembers the stops that it has dealt with, so that it never loops.
#[derive(Default)]
pub struct Resumer {
    /// Errors with rows that can be proven only once the applier is further.
    carried: Vec<ErrorRecord>,
    /// The same for the backlog, as of the latest sweep.
    postponed: Postponed,
    /// Where the backlog began, if it has unproven rows that applying it may not put right.
    damaged_since: Option<Position>,
    /// How far the applier had got at its latest stop, and the errors that it has had there.
    place: String,
    tried: Vec<ErrorId>,
    /// Stands until the applier has run again.
    verdict: Option<(Vec<ErrorId>, String)>,
    /// Stops since a sweep last found anything to repair.
    fruitless_stops: u64,
    starts: u64,
}

/// Sees the applier to where the source's binlog ends now. `logged` are errors from the error log.
pub async fn run(
    session: &mut Session,
    triage: &Triage,
    logged: Vec<ErrorRecord>,
    report: &mut Report,
) -> Result<()> {
    // The rounds of each stop, and of each part of the backlog, all read to the end of the binlog.
    session.binlog.keep_copy();
    let mut watch = CatchUpWatch::begin(session).await?;
    let mut resumer = Resumer {
        carried: logged,
        ..Resumer::default()
    };
    let ending = loop {
        match resumer.see_to_stop(session, triage, report).await? {
            RestartResult::Blocked(why) | RestartResult::Refused(why) => break Some(Err(why)),
            RestartResult::Withheld => break None,
            RestartResult::Running if session.engine.policy.dry_run => break None,
            RestartResult::Running | RestartResult::Started => {}
        }
        match watch.follow(session, report).await? {
            WatchResult::Stopped => {}
            WatchResult::Arrived => break Some(Ok(())),
            WatchResult::Starved(why) => break Some(Err(why)),
            WatchResult::Interrupted => break None,
        }
    };

    if ending == Some(Ok(())) {
        let times = match resumer.starts {
            0 => "was running".to_owned(),
            1 => "was started once".to_owned(),
            starts => format!("was started {starts} times"),
        };
        report.summary.remarks.push(format!(
            "the SQL thread {times}, and has passed {}, where the source stood when this run began",
            watch.goal()
        ));
        let unproven = schema::settle(session, report).await?;
        report.summary.warnings.extend(unproven);
        if let Some(from) = resumer.damaged_since.take() {
            // A partial image corrects only the columns that it names.
            resumer.postponed.clear();
            let audit = Sweep::audit(Some(from), None, Some(watch.goal().clone()));
            session.sweep(audit, watch.goal(), report, drop).await?;
        }
        report.summary.remarks.extend(resumer.left_to_the_applier());
    }
    if ending != Some(Ok(())) && !session.engine.policy.dry_run {
        report
            .summary
            .warnings
            .extend(schema::unfilled_tables(session)?);
    }
    resumer.carried.retain(|error| !error.is_from_status());
    resumer.account_for_the_rest(session, report).await?;
    report.summary.warnings.extend(ending.and_then(Result::err));
    Ok(())
}

impl Resumer {
    /// One cycle, for a caller that does not see the applier through its backlog.
    pub async fn revive(
        &mut self,
        session: &mut Session,
        triage: &Triage,
        report: &mut Report,
    ) -> Result<RestartResult> {
        let restart = self.see_to_stop(session, triage, report).await?;
        self.left_to_the_applier()
            .for_each(|remark| report.notice(remark));
        if let Some(from) = self.damaged_since.take() {
            report.notice(format!(
                "some rows that the SQL thread has yet to change cannot be checked yet; once the \
                 SQL thread has caught up, run `st-replication-patcher --audit --from {from}`"
            ));
        }
        Ok(restart)
    }

    fn left_to_the_applier(&mut self) -> impl Iterator<Item = String> + use<> {
        std::mem::take(&mut self.postponed)
            .into_iter()
            .map(|(table, reason)| {
                format!(
                    "some rows of {table} could not be checked beforehand, so the SQL thread \
                     applied their changes unchecked; `st-replication-patcher verify --tables {}` \
                     checks them. The cause: {reason}",
                    table.as_argument()
                )
            })
    }

    /// Costs a look at the status unless the applier has newly stopped.
    async fn see_to_stop(
        &mut self,
        session: &mut Session,
        triage: &Triage,
        report: &mut Report,
    ) -> Result<RestartResult> {
        let status = session.pair.replica.status().await?;
        let note = Note::load(session, &status)?;
        if status.applier_running {
            self.verdict = None;
            return Ok(RestartResult::Running);
        }
        let code = status.applier_error.as_ref().map(|error| error.code);
        let is_unopened = code.and_then(RelayLogFault::of_code) == Some(RelayLogFault::Unopened);
        let is_operators = match &note {
            Some(note) => !note.starts_receiver,
            None => code.is_some() && !is_unopened,
        };
        if session.engine.policy.needs_replication
            && status.has_both_threads_stopped()
            && is_operators
        {
            return Ok(RestartResult::Blocked(
                Reason::ReplicationStopped.to_string(),
            ));
        }
        let replica = &mut session.pair.replica.sql;
        let stopping = stopping_errors_in_words(replica, &status).await?;
        let ids: Vec<ErrorId> = stopping.iter().map(|error| error.record.id).collect();
        let place = place_of(&status);
        if self.place != place {
            (self.place, self.tried, self.verdict) = (place, Vec::new(), None);
        }
        if let Some((_, why)) = self.verdict.as_ref().filter(|(known, _)| *known == ids) {
            return Ok(RestartResult::Blocked(why.clone()));
        }

        let restart = match stopping.is_empty() {
            true => {
                self.cycle_without_error(session, triage, &status, note, report)
                    .await?
            }
            false => self.cycle(session, triage, stopping, note, report).await?,
        };
        let why = match restart {
            RestartResult::Blocked(cause) => {
                format!("{cause}; then start it with: {};", start_statement(session))
            }
            RestartResult::Refused(why) => why,
            restart => return Ok(restart),
        };
        self.account_for_the_rest(session, report).await?;
        self.verdict = Some((ids, why.clone()));
        Ok(RestartResult::Blocked(why))
    }

    async fn cycle(
        &mut self,
        session: &mut Session,
        triage: &Triage,
        stopping: Vec<StoppingError>,
        note: Option<Note>,
        report: &mut Report,
    ) -> Result<RestartResult> {
        // Of several workers' errors, one without a fixer decides the matter.
        let has_fixer = |error: &&StoppingError| fixers::for_code(error.record.code).is_some();
        let first = stopping.iter().min_by_key(has_fixer);
        let first = first.map(|error| (error.record.clone(), error.message.clone()));
        let mut stopping: Vec<_> = stopping.into_iter().map(|error| error.record).collect();

        let is_repeat = stopping.iter().all(|error| self.tried.contains(&error.id));
        if !is_repeat {
            // Only the error that the applier stands at can be found by the status.
            self.carried.retain(|error| !error.is_from_status());
        }
        let Some((first, message)) = first else {
            return Ok(RestartResult::Blocked(STOPPED_BY_OPERATOR.to_owned()));
        };
        let blocked = |cause: &str| {
            Ok(RestartResult::Blocked(format!(
                "the SQL thread is stopped on {first}, {cause}"
            )))
        };
        let refused = |cause: &str| {
            Ok(RestartResult::Refused(format!(
                "the SQL thread is stopped on {first}, {cause}"
            )))
        };
        let fixer = fixers::for_code(first.code);
        if has_remedy(&first) {
            self.tried.extend(stopping.iter().map(|error| error.id));
            let stop = StoppingError {
                record: first,
                message,
            };
            return match is_repeat {
                true => Ok(remedy::has_failed(&stop)),
                false => self.remedy(session, triage, stop, note, report).await,
            };
        }
        if is_repeat {
            let causes = fixer.map_or(HIDDEN_CAUSE, |fixer| fixer.other_causes());
            return blocked(&format!(
                "the same error as before the repair. The replica says: {message}. If a row above \
                 is refused or deferred, its line says what to do. If none is, the rows are right, \
                 and the cause is another: {causes}"
            ));
        }
        self.tried.extend(stopping.iter().map(|error| error.id));

        // If only a worker that gave up can be seen, the one that failed is still in the backlog.
        stopping.retain(|error| !is_aftermath(error.code));
        let count = stopping.len();
        let is_filtered_out = stopping.iter().any(|error| !triage.wants(error));
        let admitted = admit_stopping(session, triage, stopping, report);
        let is_statement = first.event == Some(EventKind::Query) && triage.wants(&first);
        if count > 0 && (fixer.is_none() || (is_statement && admitted.len() < count)) {
            let gtid = failed_gtid(session, &first).await?;
            let advice = advice::for_applier(&first, gtid, session.pair.replica.dialect());
            return blocked(&format!(
                "which names no rows to repair. The replica says: {message}. {advice}"
            ));
        } else if admitted.len() < count {
            return refused(match is_filtered_out {
                true => LEFT_OUT,
                false => "which is refused above; do what its line says, then run --resume again",
            });
        }

        self.repair_and_start(session, triage, admitted, &format!("on {first}"), report)
            .await
    }

    /// `stop` completes "the applier is stopped ...".
    async fn repair_and_start(
        &mut self,
        session: &mut Session,
        triage: &Triage,
        admitted: Vec<ErrorRecord>,
        stop: &str,
        report: &mut Report,
    ) -> Result<RestartResult> {
        let blocked = |cause: &str| {
            Ok(RestartResult::Blocked(format!(
                "the SQL thread is stopped {stop}, {cause}"
            )))
        };
        if let Err(error) = schema::fill(session, triage.permission, report).await {
            let why = reason_of(error)?;
            return Ok(RestartResult::Refused(format!(
                "the SQL thread is stopped {stop}, and {why}"
            )));
        }
        let mut errors = std::mem::take(&mut self.carried);
        errors.extend(admitted);
        let conclusion = match errors.is_empty() {
            true => Conclusion::default(),
            false => session.run_ahead(Errors(errors.into()), report).await?,
        };
        session.record(&conclusion)?;
        if !session.engine.policy.dry_run {
            self.carried = conclusion.deferred;
        }
        self.sweep(session, report).await?;

        if conclusion.refused.iter().any(|id| self.tried.contains(id)) {
            return Ok(RestartResult::Refused(format!(
                "the SQL thread is stopped {stop}, and a row of that transaction is refused above, \
                 so it would fail again; do what that row's line says, then run --resume again"
            )));
        }
        if let Some(missing) = triggers::missing(session, &report.summary).await? {
            return blocked(&missing);
        }
        self.start(session).await
    }

    /// Repairs every row that the applier has yet to touch.
    async fn sweep(&mut self, session: &mut Session, report: &mut Report) -> Result<()> {
        // Where opaque points are dense, each stop would read the whole backlog and learn nothing.
        self.fruitless_stops += 1;
        if !self.fruitless_stops.is_power_of_two() || session.engine.stop.is_cancelled() {
            return Ok(());
        }
        let end = session.servers().binlog_end().await?;
        let is_partial = !session.pair.source.logs_full_images().await?;
        self.postponed.clear();
        let note = |conclusion: Conclusion| {
            self.postponed.extend(conclusion.postponed);
            if let Some(swept) = conclusion.swept
                && (conclusion.leaves_damage || (is_partial && !self.postponed.is_empty()))
            {
                self.damaged_since.get_or_insert(swept.from);
            }
            if conclusion.has_repaired {
                self.fruitless_stops = 0;
            }
        };
        let backlog = Sweep::backlog(None, Some(end.clone()));
        session.sweep(backlog, &end, report, note).await?;
        Ok(())
    }

    async fn start(&mut self, session: &mut Session) -> Result<RestartResult> {
        if session.engine.stop.is_cancelled() {
            return Ok(RestartResult::Withheld);
        }
        // The repair may have taken a while, and an operator may have acted meanwhile.
        let status = session.pair.replica.status().await?;
        let is_ours = status.applier_error.is_some() || Note::load(session, &status)?.is_some();
        if status.applier_running {
            return Ok(RestartResult::Running);
        } else if let Some(objection) = objection(session).await? {
            return Ok(RestartResult::Blocked(objection.to_owned()));
        } else if session.engine.policy.dry_run {
            return Ok(RestartResult::Withheld);
        } else if !is_ours {
            return Ok(RestartResult::Blocked(STOPPED_BY_OPERATOR.to_owned()));
        }
        start_applier(session).await?;
        self.starts += 1;
        Ok(RestartResult::Started)
    }

    /// Gives an outcome to everything that was waiting for the applier.
    async fn account_for_the_rest(
        &mut self,
        session: &mut Session,
        report: &mut Report,
    ) -> Result<()> {
        repair(session, std::mem::take(&mut self.carried), report).await?;
        for (table, reason) in std::mem::take(&mut self.postponed) {
            let reason = Reason::BacklogUnchecked(reason);
            report.unsettled(Subject::Table(&table), Outcome::Deferred, &reason);
        }
        Ok(())
    }
}

async fn failed_gtid(session: &mut Session, error: &ErrorRecord) -> Result<Option<Gtid>> {
    // On MySQL, only a worker's error names its transaction.
    if error.gtid.is_some() || !session.pair.replica.dialect().has_gtid_executed() {
        return Ok(error.gtid);
    }
    match Backlog::read(session).await {
        Ok(backlog) => Ok(backlog.next.first().and_then(|it| it.gtid)),
        Err(error) => reason_of(error).map(|_| None),
    }
}

const HIDDEN_CAUSE: &str = "this worker only gave up because another had failed. Find that error \
                            in the replica's error log, and remove its cause";

const LEFT_OUT: &str = "which --error-filter, --tables or --ignore-tables leaves out of this run; run \
                        --resume without that option";

const STOPPED_BY_OPERATOR: &str = "the SQL thread was stopped without an error, so it is left as it \
                                   is; find out who stopped it and why";

/// Changes whenever the applier gets further. MariaDB 11 words errors in different transactions alike.
fn place_of(status: &ReplicaStatus) -> String {
    let own_gtids = match &status.gtids {
        GtidProgress::MariaDb { received, applied } => {
            // The other domains belong to other channels, which go on.
            let own = received.iter().filter_map(|gtid| applied.get(gtid.domain));
            own.map(|gtid| format!("{gtid} ")).collect()
        }
        GtidProgress::MySql { .. } => String::new(),
    };
    format!("{:?} {own_gtids}", status.executed)
}
