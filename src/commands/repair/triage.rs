//! Sorts errors into those that need a round and those that are only counted or refused.

use anyhow::Result;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::args::{ErrorFilter, RepairArgs};
use crate::commands::session::Session;
use crate::link::Link;
use crate::record::{PatchLog, Standing};
use crate::report::{Outcome, Report, Subject};
use crate::suspects::error_log::{
    self, ChannelFilter, Entry, ErrorRecord, EventKind, LogTime, Visibility, hidden_errors,
};
use crate::suspects::fixers;
use crate::table::TableFilter;

pub struct Triage {
    channel: ChannelFilter,
    codes: Option<ErrorFilter>,
    tables: TableFilter,
    since: Option<Timestamp>,
    zone: TimeZone,
    visibility: Visibility,
}

impl Triage {
    pub async fn new(session: &mut Session, args: &RepairArgs) -> Result<Self> {
        let link = &mut session.engine.link;
        Ok(Self {
            channel: ChannelFilter::new(&mut link.pair).await?,
            codes: args.error_filter.clone(),
            tables: args.policy.filter.clone(),
            since: args
                .since
                .map(|age| Timestamp::now().checked_sub(age))
                .transpose()?,
            zone: link.clocks().await?.log_zone,
            visibility: hidden_errors(&mut link.pair.replica, &link.pair.status.channel).await?,
        })
    }

    /// Returns the error if its rows are to be checked.
    pub fn admit(
        &self,
        entry: Entry,
        patch_log: &PatchLog,
        report: &mut Report,
    ) -> Option<ErrorRecord> {
        let error = match entry {
            Entry::Error(error) => error,
            Entry::Unreadable(entry) => {
                if entry.may_be_on_channel(self.channel.name())
                    && self.is_wanted(entry.code, entry.time)
                {
                    report.unsettled(
                        Subject::Other(&entry.origin.to_string()),
                        Outcome::Refused,
                        entry.reason,
                    );
                }
                return None;
            }
        };

        let is_wanted = self.wants(&error);
        let counts = &mut report.summary.errors;
        // "Handled" never hides a stopped applier.
        let standing = match error.is_from_status() {
            true => Standing::New,
            false => patch_log.standing(&error),
        };
        match standing {
            _ if !is_wanted => counts.filtered_out += 1,
            Standing::Handled => counts.already_handled += 1,
            Standing::Excluded => counts.excluded += 1,
            Standing::New => return Self::admit_new(error, report),
        }
        None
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
    pub async fn refresh(&mut self, link: &mut Link) -> Result<()> {
        self.channel = ChannelFilter::new(&mut link.pair).await?;
        self.zone = link.clocks().await?.log_zone;
        Ok(())
    }

    /// A lock conflict that the replica does not skip is tried again, or stops the applier and so
    /// shows in its status. MariaDB logs both alike, so there the rows are checked if they can be.
    fn was_retried(&self, error: &ErrorRecord) -> bool {
        let names_rows = error.locates_event() && error.table.is_some();
        fixers::is_lock_conflict(error.code)
            && !error.is_from_status()
            && !self.visibility.is_on_skip_list(error.code)
            && (error.outcome == error_log::Outcome::Skipped || !names_rows)
    }

    fn admit_new(error: ErrorRecord, report: &mut Report) -> Option<ErrorRecord> {
        report.monitor.count_error(error.code);
        let counts = &mut report.summary.errors;
        if fixers::for_code(error.code).is_none() {
            let count = counts.without_fixer.entry(error.code).or_default();
            // The status repeats an error that the log has shown.
            let is_first = *count == 0;
            *count += u64::from(is_first || !error.is_from_status());
            if is_first {
                report.notice(format!(
                    "{error}: there is no fixer for code {}; see to it by hand, then paste its line into the patch log or narrow --error-filter",
                    error.code
                ));
            }
            return None;
        }
        counts.examined += 1;
        let reason = if error.event == Some(EventKind::Query) {
            "it was logged as a statement, which names no rows; set binlog_format=ROW on the source, and compare the table by other means"
        } else if !error.locates_event() && !error.is_from_status() {
            "its record gives neither a binlog position nor a GTID; add the log that comes before it with --log-error, or use --audit"
        } else {
            return Some(error);
        };
        report.unsettled(Subject::Error(&error), Outcome::Refused, reason);
        None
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
