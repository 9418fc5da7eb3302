//! Sorts errors into those that need a round and those that are only counted or refused.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::args::{ErrorFilter, RepairArgs};
use super::position::Note;
use super::resume::has_remedy;
use super::schema::Permission;
use crate::engine::Conclusion;
use crate::events::{Outcome, Subject};
use crate::monitor::{REJOIN_ADVICE, needs_rejoin};
use crate::mysql::{Visibility, hidden_errors};
use crate::reason::Reason;
use crate::record::{ErrorStatus, Handled, PatchLog};
use crate::report::{Report, ReportedStops};
use crate::server::Replica;
use crate::session::Session;
use crate::suspects::applier::stopping_errors;
use crate::suspects::error_log::{
    self, ChannelFilter, ErrorId, ErrorRecord, EventKind, LogEntry, LogLocation, LogTime,
    ThreadChange, Unreadable, is_aftermath,
};
use crate::suspects::fixers;
use crate::suspects::past_stops::{PastStops, StopOutcome};
use crate::table::TableFilter;

/// Further records that cannot be read are only counted.
const MOST_UNREADABLE: u64 = 10;
/// Further stops are reported without a look at what became of them.
const MOST_STOPS: usize = 1000;

pub struct Triage {
    /// For the stops that are about the schema.
    pub permission: Permission,
    channel: ChannelFilter,
    codes: Option<ErrorFilter>,
    tables: TableFilter,
    since: Option<Timestamp>,
    zone: TimeZone,
    visibility: Visibility,
    /// The operator has named the logs, so they may be anything.
    is_log_given: bool,
    patch_log: PathBuf,
    follows: bool,
    resumes: bool,
    memory: Mutex<SeenErrors>,
}

/// What the log's entries and the applier's status have shown so far.
#[derive(Default)]
struct SeenErrors {
    counted: ReportedStops,
    unreadable: u64,
    /// The codes that have had a line, each with its table.
    without_fixer: HashSet<(u16, Option<Arc<str>>)>,
    /// These wait for the rest of the log, which may show that they are over.
    stops: PastStops,
    /// Those of them that the applier stands at, and that `--resume` reports or gets through.
    left_to_resume: HashSet<ErrorId>,
    /// The stops that it has got through, as the status showed them, until the log has them too.
    remedied: Vec<ErrorRecord>,
    receiver_error: Option<LogLocation>,
    last_entry: Option<Instant>,
}

impl Triage {
    pub async fn new(session: &mut Session, args: &RepairArgs) -> Result<Self> {
        // A run that was killed may have cleared the error from the status.
        let note = args
            .resume
            .then(|| Note::file(session).load())
            .transpose()?;
        let code = note.flatten().and_then(|note| note.code);
        let cleared = code.map(|code| error_log::parse("", code, session.pair.channel()));
        Ok(Self {
            channel: ChannelFilter::new(&mut session.servers()).await?,
            permission: Permission::new(args.repair_schema, args.policy.allowed),
            codes: args.error_filter.clone(),
            tables: args.policy.filter.clone(),
            since: args
                .since
                .map(|age| Timestamp::now().checked_sub(age))
                .transpose()?,
            zone: session.servers().clocks().await?.log_zone,
            visibility: hidden_errors(&mut session.pair.replica).await?,
            is_log_given: !args.log_error.is_empty(),
            patch_log: args.records.patch_log()?,
            follows: args.follow,
            resumes: args.resume && !(args.follow && args.policy.dry_run),
            memory: Mutex::new(SeenErrors {
                remedied: Vec::from_iter(cleared),
                ..SeenErrors::default()
            }),
        })
    }

    fn memory(&self) -> MutexGuard<'_, SeenErrors> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the error if its rows are to be checked. Some entries wait for [`Self::conclude`].
    pub fn admit(
        &self,
        entry: LogEntry,
        patch_log: &PatchLog,
        report: &mut Report,
    ) -> Option<ErrorRecord> {
        let error = match entry {
            LogEntry::Error(error) => error,
            LogEntry::NoRecord(_) if !self.is_log_given => return None,
            LogEntry::Unreadable(entry) | LogEntry::NoRecord(entry) => {
                self.refuse_unreadable(&entry, report);
                return None;
            }
            LogEntry::Thread(note) if note.may_be_on_channel(self.channel.name()) => {
                let memory = &mut *self.memory();
                memory.last_entry = Some(Instant::now());
                match note.change {
                    ThreadChange::ReceiverFailed => {
                        let is_wanted = self.is_log_given && self.is_wanted(None, note.time);
                        memory.receiver_error = is_wanted.then_some(note.origin);
                    }
                    _ => memory.stops.note(&note),
                }
                return None;
            }
            LogEntry::Thread(_) => return None,
        };

        let is_wanted = self.wants(&error);
        let counts = &mut report.summary.errors;
        // "Handled" never hides a stopped applier.
        let error_status = match error.is_from_status() {
            true => ErrorStatus::New,
            false => patch_log.error_status(&error),
        };
        match error_status {
            _ if !is_wanted => counts.filtered_out += 1,
            ErrorStatus::Handled => counts.already_handled += 1,
            ErrorStatus::Excluded => counts.excluded += 1,
            ErrorStatus::New if self.may_be_over(&error) => {
                let memory = &mut *self.memory();
                memory.last_entry = Some(Instant::now());
                memory.stops.add(error);
            }
            ErrorStatus::New => return self.admit_new(error, "", report),
        }
        None
    }

    /// Whether it is a stop from a log that no check of rows can settle.
    fn may_be_over(&self, error: &ErrorRecord) -> bool {
        error.outcome == error_log::ApplierAction::Stopped
            && !error.is_from_status()
            && (fixers::for_code(error.code).is_none() || error.event == Some(EventKind::Query))
            && self.memory().stops.len() < MOST_STOPS
    }

    /// How long the log has said nothing about the applier.
    pub fn quiet_for(&self) -> Option<Duration> {
        self.memory().last_entry.map(|last| last.elapsed())
    }

    /// Notes that `--resume` has removed the cause of a stop that names no rows.
    pub fn note_remedied(&self, error: ErrorRecord) {
        let memory = &mut *self.memory();
        memory.last_entry = Some(Instant::now());
        if memory.remedied.len() < MOST_STOPS {
            memory.remedied.push(error);
        }
    }

    pub fn has_remedied(&self) -> bool {
        !self.memory().remedied.is_empty()
    }

    /// Takes a record that was logged during the run, if it may be of such a stop.
    pub fn admit_if_remedied(&self, error: ErrorRecord) {
        let memory = &mut *self.memory();
        if memory.remedied.iter().any(|it| it.may_be_same_stop(&error)) {
            memory.stops.add(error);
        }
    }

    /// Records those stops as handled. A later run could not tell a transaction that was passed
    /// over with proof from one that was skipped.
    pub fn record_remedied(&self, session: &mut Session) -> Result<()> {
        let mut over = Conclusion::default();
        let memory = &mut *self.memory();
        let mut stops = memory.stops.take();
        memory.remedied.retain(|remedied| {
            // Records that give no place all look alike, so older ones may be of other stops.
            let is_same = |error: &ErrorRecord| error.may_be_same_stop(remedied);
            let is_left = |error: &ErrorRecord| memory.left_to_resume.contains(&error.id);
            let mut found =
                Vec::from_iter(stops.extract_if(.., |it| is_same(&it.error) && is_left(&it.error)));
            if found.is_empty() {
                let latest = stops.iter().rposition(|it| is_same(&it.error));
                found.extend(latest.map(|at| stops.remove(at)));
            }
            let is_awaited = found.is_empty();
            (over.handled).extend(found.into_iter().map(|it| (it.error, Handled::Repaired)));
            is_awaited
        });
        stops.into_iter().for_each(|it| memory.stops.put_back(it));
        session.record(&over)
    }

    /// Reports the stops that have waited for the end of the log, and records those that are over.
    pub async fn conclude(&self, session: &mut Session, report: &mut Report) -> Result<()> {
        self.record_remedied(session)?;
        let (stops, receiver_error) = {
            let memory = &mut *self.memory();
            memory.left_to_resume.clear();
            memory.last_entry = None;
            (memory.stops.take(), memory.receiver_error.take())
        };
        if stops.is_empty() && receiver_error.is_none() {
            return Ok(());
        }

        let status = session.pair.replica.status().await?;
        if let Some(origin) = receiver_error {
            let subject = origin.to_string();
            report.summary.errors.examined += 1;
            match status.receiver_error {
                None => report.notice(format!(
                    "{subject}: the IO thread no longer has this error, so it is over"
                )),
                Some(_) => report.unsettled(
                    Subject::Other(&subject),
                    Outcome::Refused,
                    &Reason::UnreadableRecord(Unreadable::OF_RECEIVER),
                ),
            }
        }

        let current = stopping_errors(&mut session.pair.replica.sql, &status).await?;
        let mut over = Conclusion::default();
        let last = stops.len().saturating_sub(1);
        for (index, stop) in stops.into_iter().enumerate() {
            let is_reported_apart = |now: &ErrorRecord| now.locates_event() || index == last;
            let is_current = |now| stop.error.may_be_same_stop(now) && is_reported_apart(now);
            let stop_outcome = match current.iter().any(is_current) {
                true => StopOutcome::Pending,
                false => {
                    stop.stop_outcome(&mut session.pair, &mut session.binlog, &status)
                        .await?
                }
            };
            let is_same = |now| stop.error.may_be_same_stop(now) && has_remedy(now);
            if self.resumes && stop_outcome == StopOutcome::Pending && current.iter().any(is_same) {
                let memory = &mut *self.memory();
                memory.left_to_resume.insert(stop.error.id);
                memory.stops.put_back(stop);
                continue;
            }
            let error = stop.error;
            let since = match stop_outcome {
                StopOutcome::Pending => String::new(),
                StopOutcome::Skipped => "the transaction has been skipped, and ".to_owned(),
                StopOutcome::Unproven(cause) => {
                    format!("the SQL thread is past it, and may have skipped it ({cause}), and ")
                }
                StopOutcome::Applied => {
                    if self.memory().counted.is_news(&error, "over") {
                        report.summary.errors.examined += 1;
                        report.notice(format!(
                            "{error}: the SQL thread has since applied this transaction, so the \
                             stop is over"
                        ));
                    }
                    over.handled.push((error, Handled::InSync));
                    continue;
                }
            };
            self.admit_new(error, &since, report);
        }
        session.record(&over)
    }

    fn refuse_unreadable(&self, entry: &Unreadable, report: &mut Report) {
        if !entry.may_be_on_channel(self.channel.name()) || !self.is_wanted(entry.code, entry.time)
        {
            return;
        }
        let memory = &mut *self.memory();
        // A process that keeps running has a limit of its own on lines for one cause.
        memory.unreadable += u64::from(!self.follows);
        if memory.unreadable <= MOST_UNREADABLE {
            let subject = entry.origin.to_string();
            return report.unsettled(
                Subject::Other(&subject),
                Outcome::Refused,
                &Reason::UnreadableRecord(entry.reason),
            );
        } else if memory.unreadable == MOST_UNREADABLE + 1 {
            report.notice("further records that cannot be read are only counted, as refused");
        }
        report.summary.count(None, Outcome::Refused, 1);
    }

    /// Whether the error is within the filters.
    pub fn wants(&self, error: &ErrorRecord) -> bool {
        self.channel.includes(error)
            && !self.was_retried(error)
            && self.is_wanted(Some(error.code), error.time)
            && error
                .table
                .as_ref()
                .is_none_or(|table| self.tables.includes_printed(table))
    }

    /// Reads again the server settings that say whose an error is, and when it was logged.
    pub async fn refresh(&mut self, session: &mut Session) -> Result<()> {
        self.channel = ChannelFilter::new(&mut session.servers()).await?;
        self.zone = session.servers().clocks().await?.log_zone;
        Ok(())
    }

    /// A lock conflict that the replica does not skip is tried again, or stops the applier and so
    /// shows in its status. MariaDB logs both alike, so there the rows are checked if they can be.
    fn was_retried(&self, error: &ErrorRecord) -> bool {
        let names_rows = error.locates_event() && error.table.is_some();
        fixers::is_lock_conflict(error.code)
            && !error.is_from_status()
            && !error.is_pasted
            && !self.visibility.is_on_skip_list(error.code)
            && (error.outcome == error_log::ApplierAction::Skipped || !names_rows)
    }

    /// `since` says what has become of a past stop.
    fn admit_new(
        &self,
        error: ErrorRecord,
        since: &str,
        report: &mut Report,
    ) -> Option<ErrorRecord> {
        // One failure counts once, though both the log and the status show it.
        let is_news = self.memory().counted.is_news(&error, "open");
        if is_news {
            report.monitor.count_error(error.code);
        }
        let counts = &mut report.summary.errors;
        if fixers::for_code(error.code).is_none() && !is_aftermath(error.code) {
            let count = counts.without_fixer.entry(error.code).or_default();
            // A process that keeps running has no summary to point to the other tables.
            let table = error.table.clone().filter(|_| self.follows);
            let is_told = self.memory().without_fixer.insert((error.code, table));
            *count = (*count + u64::from(is_news)).max(1);
            if is_told {
                let advice = self.advice_without_rows(&error, since.is_empty());
                report.notice(format!(
                    "{error}: {since}this kind of error names no rows to repair. {advice}"
                ));
            }
            return None;
        }
        counts.examined += u64::from(is_news);
        let reason = if is_aftermath(error.code) {
            Reason::OtherWorkerFailed
        } else if error.event == Some(EventKind::Query) {
            Reason::StatementEvent
        } else if error.locates_event() || error.is_from_status() {
            return Some(error);
        } else if error.is_pasted {
            Reason::PasteWithoutPosition
        } else {
            Reason::RecordWithoutPosition
        };
        if is_news {
            let reason = match since {
                "" => reason,
                _ => Reason::PastStop {
                    since: since.to_owned(),
                    reason: Box::new(reason),
                },
            };
            report.unsettled(Subject::Error(&error), Outcome::Refused, &reason);
        }
        None
    }

    fn advice_without_rows(&self, error: &ErrorRecord, is_pending: bool) -> String {
        let is_stop = error.is_from_status() || error.outcome == error_log::ApplierAction::Stopped;
        match (is_stop && is_pending, self.resumes) {
            (true, true) => "It is over once the SQL thread has applied that transaction".into(),
            (true, false) if needs_rejoin(error) => format!("Run {REJOIN_ADVICE}"),
            (true, false) => "Run `st-replication-patcher --resume`, which gets the SQL thread \
                              through it or says how to"
                .into(),
            (false, _) => format!(
                "The replica may lack that change: remove the cause, and run \
                 `st-replication-patcher verify --repair`. To silence the error afterwards, copy \
                 its record from {} to the end of {}, or add --error-filter {}",
                error.origin,
                self.patch_log.display(),
                fixers::codes(),
            ),
        }
    }

    fn is_wanted(&self, code: Option<u16>, time: Option<LogTime>) -> bool {
        let is_other_code = self
            .codes
            .as_ref()
            .zip(code)
            .is_some_and(|(codes, code)| !codes.includes(code));
        let is_older = self
            .since
            .zip(time)
            .is_some_and(|(since, time)| time.instant(&self.zone) < since);
        !is_other_code && !is_older
    }
}
