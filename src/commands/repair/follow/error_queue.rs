//! Errors on their way from the error log to a round.

use std::collections::{HashSet, VecDeque};
use std::future::pending;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::Instant;
use tracing::{info, warn};

use crate::commands::repair::RepairArgs;
use crate::commands::repair::errors::{LogLimit, limit_of};
use crate::commands::repair::triage::Triage;
use crate::mysql::{Pair, hidden_errors};
use crate::record::{ErrorStatus, PatchLog};
use crate::report::Report;
use crate::suspects::error_log::{ErrorId, ErrorLog, ErrorRecord, LogEntry, LogSource};
use crate::suspects::fixers;

/// Beyond this many unsorted entries, the log is left to wait.
const MOST_ENTRIES: usize = 20_000;

#[derive(Default)]
pub struct ErrorQueue {
    tail: Option<ErrorLog>,
    source: Option<LogSource>,
    /// A second reading that is under way.
    again: Option<ErrorLog>,
    /// How far back the log goes, until that has been reported.
    limit: Option<String>,
    entries: VecDeque<(LogEntry, LogPass)>,
    waiting_since: Option<Instant>,
    /// The errors that are in the work queue. MariaDB logs one failure for each further row.
    held: HashSet<ErrorId>,
    /// The audit goes on when the log ends.
    is_needed: bool,
    failure: Option<anyhow::Error>,
    /// Why the log has ended.
    ending: Option<String>,
    patch_log_digest: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum LogPass {
    First,
    Again,
}

impl ErrorQueue {
    pub async fn open(pair: &mut Pair, args: &RepairArgs) -> Result<Self> {
        let source =
            LogSource::find(&mut pair.replica.sql, &pair.replica.facts, &args.log_error).await;
        let (tail, source) = match source.and_then(|source| Ok((source.follow()?, source))) {
            Ok(opened) => opened,
            Err(error) => {
                let visibility = hidden_errors(&mut pair.replica).await?;
                // A replica that skips nothing shows each error in its status.
                if !args.log_error.is_empty() || (visibility.skips_errors() && !args.audit) {
                    return Err(error);
                }
                let effect = match args.audit {
                    true => "the audit goes on without it",
                    false => "only errors that stop the SQL thread are seen",
                };
                info!("the error log is not read, so {effect}: {error:#}");
                return Ok(Self::default());
            }
        };
        if !matches!(source, LogSource::Files(_)) {
            info!("reading the errors from {source}");
        }
        let limit = match limit_of(&source, pair, args).await? {
            Some(LogLimit::Remark(text) | LogLimit::HidesErrors(text)) => Some(text),
            None => None,
        };
        Ok(Self {
            tail: Some(tail),
            source: Some(source),
            limit,
            is_needed: !args.audit,
            ..Self::default()
        })
    }

    /// Waits for more entries. Cancel-safe.
    pub async fn receive(&mut self) {
        if self.entries.len() >= MOST_ENTRIES {
            return pending().await;
        }
        let next = async |log: &mut Option<ErrorLog>| match log {
            Some(log) => log.next_batch().await,
            None => pending().await,
        };
        let (batch, reading) = tokio::select! {
            biased;
            batch = next(&mut self.tail) => (batch, LogPass::First),
            batch = next(&mut self.again) => (batch, LogPass::Again),
        };
        match (batch, reading) {
            (Ok(Some(entries)), _) => {
                self.waiting_since.get_or_insert_with(Instant::now);
                self.entries
                    .extend(entries.into_iter().map(|entry| (entry, reading)));
            }
            (ending, LogPass::Again) => {
                self.again = None;
                if let Err(error) = ending {
                    warn!("{error:#}");
                }
            }
            (ending, LogPass::First) => {
                self.tail = None;
                let error = ending.err().unwrap_or_else(|| {
                    anyhow!("the error log has ended; --follow needs a file, or a pipe that stays open such as `journalctl -f`")
                });
                self.ending = Some(format!("{error:#}"));
                match self.is_needed {
                    true => self.failure = Some(error),
                    false => warn!("{error:#}; the audit goes on without it"),
                }
            }
        }
    }

    /// Takes in all that has been read by now, so that one round serves many errors.
    fn gather(&mut self) {
        while futures_util::FutureExt::now_or_never(self.receive()).is_some() {}
    }

    /// The errors whose rows are to be checked. They are held until they are released.
    pub fn take(
        &mut self,
        triage: &Triage,
        patch_log: &PatchLog,
        report: &mut Report,
    ) -> Vec<ErrorRecord> {
        if let Some(limit) = self.limit.take() {
            report.notice(limit);
        }
        self.gather();
        self.waiting_since = None;
        let mut errors = Vec::new();
        for (entry, reading) in self.entries.drain(..) {
            let is_news = match (&entry, reading) {
                (LogEntry::Error(error), _) if self.held.contains(&error.id) => false,
                (_, LogPass::First) => true,
                (LogEntry::Error(error), LogPass::Again) => {
                    patch_log.error_status(error) == ErrorStatus::New
                        && triage.wants(error)
                        && fixers::for_code(error.code).is_some()
                }
                (_, LogPass::Again) => false,
            };
            if is_news && let Some(error) = triage.admit(entry, patch_log, report) {
                self.held.insert(error.id);
                errors.push(error);
            }
        }
        errors
    }

    pub fn hold(&mut self, errors: &[ErrorRecord]) {
        self.held.extend(errors.iter().map(|error| error.id));
    }

    pub fn release(&mut self, errors: &[ErrorRecord]) {
        for error in errors {
            self.held.remove(&error.id);
        }
    }

    /// A line has gone from the patch log, so its error must be found again.
    pub fn read_again(&mut self) {
        let again = self.source.as_ref().map(LogSource::read_again);
        self.again = again.and_then(|log| log.inspect_err(|error| warn!("{error:#}")).ok());
    }

    /// Notes what a session's patch log holds as it ends.
    pub fn remember(&mut self, patch_log: &PatchLog) {
        self.patch_log_digest = Some(patch_log.digest());
    }

    /// A new session reads the patch log anew, so an edit made in between does not show as one.
    pub fn compare(&mut self, patch_log: &PatchLog) {
        if self
            .patch_log_digest
            .take()
            .is_some_and(|digest| digest != patch_log.digest())
        {
            self.read_again();
        }
    }

    pub fn has_log(&self) -> bool {
        self.tail.is_some() || self.is_needed
    }

    /// Why new errors are not being seen.
    pub fn trouble(&self) -> Option<String> {
        let cause = (self.tail.as_ref().and_then(ErrorLog::trouble)).or(self.ending.as_deref())?;
        Some(format!("new errors in the log are not seen: {cause}"))
    }

    pub fn has_entries(&self) -> bool {
        !self.entries.is_empty()
    }

    pub fn has_ended(&self) -> bool {
        self.failure.is_some() && self.entries.is_empty()
    }

    pub fn lag(&self) -> Option<Duration> {
        self.waiting_since.map(|since| since.elapsed())
    }

    pub fn into_outcome(self) -> Result<()> {
        self.failure.map_or(Ok(()), Err)
    }
}
