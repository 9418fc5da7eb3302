//! Results, for people or as JSON lines, and the exit status that they add up to.

mod colour;
mod fold;
mod json;
mod output;
mod repeats;
mod stops;
mod summary;
mod text;
mod verdict;
mod writes;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use indicatif::ProgressBar;
use serde::Serialize;

use crate::events::{CommitResult, Outcome, RepairEvent, RowReport, Sink, Subject};
use crate::monitor::{Monitor, RowNote};
use crate::reason::Reason;
use crate::secrets::is_secret_column;
use crate::table::{Cell, Column, Row, Table, TableName};
use fold::InSyncLines;
use output::Output;
use repeats::{Memory, Novelty, Repeats};
use writes::Writes;

pub use colour::shows_colour;
pub use output::Withheld;
pub use stops::ReportedStops;
pub use summary::{Exit, Summary};
pub use text::printable;
pub use verdict::{DifferingObject, Verdict, VerifiedTable};

/// How many healthy tables the summary of a process that keeps running lists, and how many others.
const MOST_TABLES: usize = 10_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    /// One object a line
    Json,
}

pub struct Report {
    format: Format,
    out: Output,
    /// The first failure to write. A reader that went away is none, and never stops a repair.
    failure: Option<io::Error>,
    spinner: ProgressBar,
    is_silent: bool,
    /// The replica that each line is about, where there are several.
    replica: Option<String>,
    /// The command that is running, if messages that others share would advise it.
    own_command: Option<&'static str>,
    in_sync: InSyncLines,
    repeats: Repeats,
    stops: ReportedStops,
    writes: Writes,
    pub monitor: Monitor,
    pub summary: Summary,
}

impl Report {
    pub fn new(format: Format, monitor: Monitor) -> Self {
        let mut writes = Writes::default();
        let help = "Rows written, whatever their outcome.";
        writes.committed = monitor.counter("writes_committed", help);
        let help = "Rows that may or may not have been written.";
        writes.unknown = monitor.counter("writes_unknown", help);
        Self {
            writes,
            format,
            out: Output::default(),
            failure: None,
            spinner: ProgressBar::new_spinner(),
            is_silent: false,
            replica: None,
            own_command: None,
            in_sync: InSyncLines::default(),
            repeats: Repeats::default(),
            stops: ReportedStops::default(),
            monitor,
            summary: Summary::default(),
        }
    }

    /// One that prints beside this one, and names a replica in each line if it is given one.
    pub fn sibling(&self, replica: Option<String>) -> Self {
        let mut report = Self::new(self.format, self.monitor.clone());
        (report.spinner, report.replica) = (self.spinner.clone(), replica);
        report.out = self.out.sibling();
        report
    }

    /// One that prints nothing, and counts each row once.
    pub fn tally() -> Self {
        let mut report = Self::new(Format::Text, Monitor::default());
        report.is_silent = true;
        report.tell_rows_once();
        report
    }

    /// From now on a row is reported again only if it is written or its outcome changes.
    pub fn tell_rows_once(&mut self) {
        self.repeats.memory = Memory::Run;
    }

    /// For a process that keeps running: what is unsettled is reported and counted once.
    pub fn without_repeats(mut self) -> Self {
        self.repeats.memory = Memory::Daemon;
        self.spinner = ProgressBar::hidden();
        self
    }

    /// Notices and the summary then leave out each clause that names this command.
    pub fn never_advise(&mut self, command: &'static str) {
        self.own_command = Some(command);
    }

    fn without_own_command(&self, message: &str) -> String {
        let is_kept = |(at, clause): &(usize, &str)| {
            *at == 0 || self.own_command.is_none_or(|it| !clause.contains(it))
        };
        let clauses = message.split("; ").enumerate().filter(is_kept);
        Vec::from_iter(clauses.map(|(_, clause)| clause)).join("; ")
    }

    fn is_daemon(&self) -> bool {
        self.repeats.memory == Memory::Daemon
    }

    /// While set, a healthy row is news only if it was reported as something else before.
    pub fn set_retrying(&mut self, is_retrying: bool) {
        self.repeats.is_retrying = is_retrying;
    }

    /// A healthy row needs no line, unless a daemon's earlier line has left it open.
    fn healthy(&mut self, row: &RowReport<'_>) {
        if !self.repeats.remembers((&row.table.name, row.key)) {
            if !self.repeats.is_retrying {
                self.count(&row.table.name, Outcome::InSync, 1);
            }
        } else if self.count_row(row) == Novelty::Fresh {
            self.print(|| text::row(row, false), || json::row(row, None));
        }
    }

    fn count_row(&mut self, row: &RowReport<'_>) -> Novelty {
        let (table, outcome) = (&row.table.name, row.outcome);
        (self.monitor).note_outcome((&self.replica, table, row.key), outcome);
        let novelty = match row.reason {
            Some(reason) if matches!(outcome, Outcome::Refused | Outcome::Deferred) => {
                self.repeats.weigh((table, row.key), table, outcome, reason)
            }
            _ => self.repeats.note((table, row.key), outcome),
        };
        if novelty == Novelty::Replacement {
            self.summary.withdraw(table, Outcome::Deferred);
        }
        if novelty != Novelty::Repeat {
            self.count(table, outcome, 1);
        }
        novelty
    }

    fn gets_a_line(&mut self, novelty: Novelty, outcome: Outcome, reason: Option<&Reason>) -> bool {
        if let (Novelty::OneTooMany, Some(reason)) = (novelty, reason) {
            let outcome = outcome.name();
            let message = format!(
                "for up to an hour, further rows that are {outcome} for this cause are only \
                 counted, and get no line: {reason}"
            );
            self.print(|| text::notice(&message), || json::notice(&message));
        }
        matches!(novelty, Novelty::Fresh | Novelty::Replacement)
    }

    pub fn row(&mut self, row: &RowReport<'_>) {
        // Another round may have written a row that this one finds healthy, and will say so.
        let write = match row.outcome {
            Outcome::InSync => None,
            _ => self.writes.take(&row.table.name, row.key),
        };
        self.row_after(row, write);
    }

    /// Reports the writes of rounds that have ended without a word on them.
    pub fn account_for_writes(&mut self) {
        for (key, write) in self.writes.take_all() {
            let row = RowReport {
                table: &write.table.clone(),
                key: &key,
                outcome: Outcome::Deferred,
                damage: None,
                reason: None,
                contradiction: None,
            };
            self.row_after(&row, Some(write));
        }
    }

    fn row_after(&mut self, row: &RowReport<'_>, write: Option<writes::Write>) {
        match write {
            Some(write) if row.outcome != Outcome::Repaired => {
                let row = RowReport {
                    // The damage counts columns by the definition that it was written under.
                    table: &write.table,
                    damage: Some(&write.damage),
                    reason: Some(&write.commit.explain(row.reason)),
                    contradiction: row.contradiction.filter(|_| *row.table == *write.table),
                    ..*row
                };
                self.print_row(&row, Some(write.commit));
            }
            _ => self.print_row(
                row,
                (row.outcome == Outcome::Repaired).then_some(CommitResult::Confirmed),
            ),
        }
    }

    /// A write always gets a line.
    fn print_row(&mut self, row: &RowReport<'_>, commit: Option<CommitResult>) {
        let was_open = self.repeats.remembers((&row.table.name, row.key));
        let novelty = self.count_row(row);
        if commit.is_none() && !self.gets_a_line(novelty, row.outcome, row.reason) {
            return;
        }
        if let (Outcome::Repaired, Some(damage)) = (row.outcome, row.damage) {
            let (key, columns) = (row.table.key_text(row.key), row.column_names().join(", "));
            let note = RowNote::new(&row.table.name, &key, damage.action.name(), &columns);
            self.monitor.note_repair(note);
        }
        let is_undo = self.summary.undone.is_some();
        // A line that takes back a refusal or a deferral is news, however many there are.
        let is_routine = row.outcome == Outcome::InSync && commit.is_none() && !was_open;
        if is_routine && self.format == Format::Text && !self.is_silent && !is_verbose() {
            return self.in_sync.add(|| text::row(row, is_undo));
        }
        self.print(|| text::row(row, is_undo), || json::row(row, commit));
    }

    fn print_in_sync(&mut self) {
        for line in self.in_sync.take(self.summary.undone.is_some()) {
            (self.out).push_line(&text::of_replica(self.replica.as_deref(), line));
        }
    }

    /// For rows that need no line of their own.
    pub fn count(&mut self, table: &TableName, outcome: Outcome, rows: u64) {
        let tables = &self.summary.tables;
        let room = MOST_TABLES * if outcome == Outcome::InSync { 1 } else { 2 };
        let is_listed = !self.is_daemon() || tables.len() < room || tables.contains_key(table);
        self.summary
            .count(is_listed.then_some(table), outcome, rows);
        self.monitor.count_rows(table, outcome.name(), rows);
    }

    /// Counts as one refusal or deferral.
    pub fn unsettled(&mut self, subject: Subject<'_>, outcome: Outcome, reason: &Reason) {
        let is_reported = match subject {
            Subject::Error(error) => !self.stops.is_news(error, &reason.to_string()),
            Subject::Table(_) => self.stops.is_repeated_by(&reason.to_string()),
            Subject::Other(_) => false,
        };
        if is_reported {
            return;
        }
        let repeats = &mut self.repeats;
        let novelty = match subject {
            _ if repeats.memory != Memory::Daemon => Novelty::Fresh,
            Subject::Error(error) => repeats.weigh(error.id, &error.table, outcome, reason),
            Subject::Table(table) => repeats.weigh((table, reason.kind()), table, outcome, reason),
            Subject::Other(what) => repeats.weigh((what, reason), (), outcome, reason),
        };
        match subject {
            _ if novelty == Novelty::Repeat => {}
            Subject::Table(table) => self.count(table, outcome, 1),
            _ => self.summary.count(None, outcome, 1),
        }
        if !self.gets_a_line(novelty, outcome, Some(reason)) {
            return;
        }
        self.print(
            || text::unsettled(&subject, outcome, reason),
            || json::unsettled(&subject, outcome, reason),
        );
    }

    pub fn notice(&mut self, message: impl Into<Arc<str>>) {
        let message = message.into();
        // A notice is never settled.
        if self.is_daemon() && self.repeats.note(&*message, Outcome::Deferred) == Novelty::Repeat {
            return;
        }
        let message = self.without_own_command(&message);
        self.print(|| text::notice(&message), || json::notice(&message));
    }

    /// What the notice said no longer holds, so it is news if it holds again.
    pub fn withdraw_notice(&mut self, message: &str) {
        self.repeats.forget(message);
    }

    pub fn shows_progress(&self) -> bool {
        !self.spinner.is_hidden()
    }

    /// Shown on a terminal only.
    pub fn progress(&mut self, message: impl FnOnce() -> String) {
        self.flush();
        self.monitor.tick();
        if self.shows_progress() {
            self.spinner.enable_steady_tick(Duration::from_millis(200));
            (self.spinner).set_message(text::of_replica(self.replica.as_deref(), message()));
        }
    }

    /// For as long as a reader that is slow, such as a pager, must not hold the run up.
    pub fn withhold_output(&self) -> Withheld {
        self.out.withhold()
    }

    pub fn flush(&mut self) {
        // Any other run has an end to wait for.
        if self.is_daemon() {
            self.print_in_sync();
        }
        if self.out.is_due() {
            self.write_out();
        }
    }

    fn write_out(&mut self) {
        let outcome = self.spinner.suspend(|| self.out.write());
        self.note_failure(outcome);
    }

    /// Prints the summary.
    pub fn finish(mut self) -> io::Result<Exit> {
        self.spinner.finish_and_clear();
        self.account_for_writes();
        self.print_in_sync();
        let mut summary = std::mem::take(&mut self.summary);
        summary.writes = self.writes.counts();
        // A process that keeps running begins a new file with each session and each day.
        let mut files = std::mem::take(&mut self.writes.files);
        summary.saved = summary.saved.or(files.last().cloned());
        files.retain(|file| Some(file) != summary.saved.as_ref());
        summary.remarks.extend(files.iter().map(|(run, path)| {
            format!("the old rows of run {run} are saved in {}", path.display())
        }));
        for line in summary.remarks.iter_mut().chain(&mut summary.warnings) {
            *line = self.without_own_command(line);
        }
        if let Some(verdict) = &summary.verdict {
            self.print_tables(verdict);
        }
        self.print(|| text::summary(&summary), || json::summary(&summary));
        self.write_out();
        self.failure.take().map_or(Ok(summary.exit()), Err)
    }

    fn print<J: Serialize>(&mut self, text: impl FnOnce() -> String, json: impl FnOnce() -> J) {
        if self.is_silent {
            return;
        }
        let replica = self.replica.as_deref();
        let line = match self.format {
            Format::Text => text::of_replica(replica, text()),
            Format::Json => json::of_replica(replica, json()),
        };
        self.out.push_line(&line);
        if self.out.is_full() {
            self.flush();
        }
    }

    fn note_failure(&mut self, outcome: io::Result<()>) {
        let failure = outcome
            .err()
            .filter(|error| error.kind() != io::ErrorKind::BrokenPipe);
        if let (None, Some(error), true) = (&self.failure, &failure, self.is_daemon()) {
            // The exit status may be months away.
            tracing::warn!("cannot write to standard output: {error}; repairs go on unreported");
        }
        self.failure = self.failure.take().or(failure);
    }
}

/// Whether `-v` was given.
fn is_verbose() -> bool {
    tracing::enabled!(tracing::Level::DEBUG)
}

/// Those that are known, and hold no password.
fn shown_cells<'a>(table: &'a Table, row: &'a Row) -> impl Iterator<Item = (&'a Column, Cell<'a>)> {
    let cells = table.columns.iter().zip(row.cells());
    cells.filter(|(column, cell)| {
        cell.is_known() && !is_secret_column(&table.name.schema, &column.name)
    })
}

impl Sink for Report {
    fn emit(&mut self, event: RepairEvent<'_>) {
        match event {
            RepairEvent::Row(row) => self.row(row),
            RepairEvent::Healthy(row) => self.healthy(row),
            RepairEvent::Broken { .. } => {}
            RepairEvent::Unreached(table) => self.count(table, Outcome::Deferred, 1),
            RepairEvent::Unsettled {
                subject,
                outcome,
                reason,
            } => self.unsettled(subject, outcome, reason),
            RepairEvent::Notice(message) => self.notice(message),
            RepairEvent::Activity(activity) => self.progress(|| text::activity(activity)),
            RepairEvent::Saved(run, path) => self.writes.note_file(run, path),
            RepairEvent::Committing(table, rows) => self.writes.begin(table, rows),
            RepairEvent::Commit(commit) => self.writes.end(commit),
            RepairEvent::StepEnded => self.flush(),
            RepairEvent::Abandoned => self.account_for_writes(),
        }
    }
}

impl Drop for Report {
    fn drop(&mut self) {
        self.spinner.finish_and_clear();
        self.print_in_sync();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_that_come_and_go_do_not_pile_up() {
        let mut report = Report::new(Format::Text, Monitor::default()).without_repeats();
        let table = |number: usize| TableName::new("d", number.to_string());
        for number in 0..MOST_TABLES + 5 {
            report.count(&table(number), Outcome::InSync, 1);
        }
        report.count(&table(usize::MAX), Outcome::Refused, 1);
        let Summary { total, tables, .. } = &report.summary;
        assert_eq!(total.of(Outcome::InSync), MOST_TABLES as u64 + 5);
        assert_eq!(tables.len(), MOST_TABLES + 1);
        assert!(tables[&table(usize::MAX)].has_damage());
    }
}
