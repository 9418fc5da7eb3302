//! Results for people.

use std::path::{Path, PathBuf};

use super::colour::paint;
use super::summary::Counts;
use super::{Outcome, RowReport, Subject, Summary, is_verbose, shown_cells};
use crate::events::{Activity, RepairAction};
use crate::reason::Reason;
use crate::rule::Held;
use crate::table::Table;

pub fn row(row: &RowReport<'_>, is_undo: bool) -> String {
    let damage = row.damage.map(|damage| match damage.action {
        RepairAction::Insert if is_undo => "put back the row that the run deleted".to_owned(),
        RepairAction::Delete if is_undo => "remove the row that the run inserted".to_owned(),
        RepairAction::Replace if is_undo => {
            format!("put back the old {}", row.column_names().join(", "))
        }
        RepairAction::Insert => "insert the missing row".to_owned(),
        RepairAction::Delete => {
            "delete the row, which the source did not have at the replica's position".to_owned()
        }
        RepairAction::Replace => format!(
            "replace the row, which differs in {}",
            row.column_names().join(", ")
        ),
    });
    let detail = match (row.outcome, damage, row.reason) {
        (Outcome::Refused | Outcome::Deferred, _, Some(reason)) => reason.to_string(),
        // Nearly every row that `verify` finds has this proof, and it asks nothing of the reader.
        (_, Some(damage), Some(Reason::BySelect)) if !is_verbose() => damage,
        (_, Some(damage), Some(reason)) => format!("{damage} ({reason})"),
        (_, Some(damage), None) => damage,
        (_, None, _) if is_undo => "already as it was before the run".to_owned(),
        (_, None, _) => "already right, so not written".to_owned(),
    };
    let subject = format!("{} ({})", row.table.name, row.table.key_text(row.key));
    let mut text = line(row.outcome.name(), &format!("{subject}: {detail}"));
    if let Some(contradiction) = row.contradiction {
        for (label, held) in [
            ("binlog", &contradiction.image),
            ("SELECT", &contradiction.select),
        ] {
            text.push('\n');
            text += &line("", &format!("{label}: {}", values(row.table, held)));
        }
    }
    text
}

pub fn in_sync_rows(count: u64, is_undo: bool) -> String {
    let state = match is_undo {
        true => "already as they were before the run",
        false => "already right, so not written",
    };
    let text = format!("{count} rows are {state}; -v lists them");
    line(Outcome::InSync.name(), &text)
}

fn values(table: &Table, held: &Held) -> String {
    let Some(row) = held else {
        return "no row".to_owned();
    };
    let values: Vec<_> = shown_cells(table, row)
        .map(|(column, cell)| format!("{}={}", column.name, column.text(cell)))
        .collect();
    values.join(", ")
}

pub fn unsettled(subject: &Subject<'_>, outcome: Outcome, reason: &Reason) -> String {
    let subject = match subject {
        Subject::Error(error) => error.to_string(),
        Subject::Table(table) => table.to_string(),
        Subject::Other(what) => (*what).to_owned(),
    };
    line(outcome.name(), &format!("{subject}: {reason}"))
}

pub fn notice(message: &str) -> String {
    line("notice", message)
}

pub fn line(label: &str, text: &str) -> String {
    let label = paint(label, &format!("{label:<12}"));
    format!("{label} {}", printable(text))
}

pub fn of_replica(replica: Option<&str>, text: String) -> String {
    let Some(replica) = replica.map(printable) else {
        return text;
    };
    let lines = text.split('\n').map(|line| match line {
        "" => String::new(),
        line => format!("[{replica}] {line}"),
    });
    Vec::from_iter(lines).join("\n")
}

/// Names and messages come from servers, and must not steer a terminal.
pub fn printable(text: &str) -> String {
    let mut printable = String::with_capacity(text.len());
    for character in text.chars() {
        match character.is_control() {
            true => printable.extend(character.escape_default()),
            false => printable.push(character),
        }
    }
    printable
}

/// What became of the suspects and the errors.
fn outcomes(summary: &Summary) -> Vec<String> {
    let mut lines = vec![String::new()];
    let damaged = summary
        .tables
        .iter()
        .filter(|(_, counts)| counts.has_damage());
    if summary.tables.len() > 1 {
        lines.extend(damaged.map(|(table, of_table)| {
            let table = printable(&table.to_string());
            format!("{table}: {}", counts(of_table, &[]))
        }));
    }
    let repairs = if summary.dry_run {
        Outcome::WouldRepair
    } else {
        Outcome::Repaired
    };
    let always = [
        Outcome::InSync,
        repairs,
        Outcome::Refused,
        Outcome::Deferred,
    ];
    lines.push(format!(
        "Rows: {}. All other rows are unchecked. `verify` checks them.",
        counts(&summary.total, &always)
    ));

    let writes = summary.writes;
    if writes.committed > summary.total.of(Outcome::Repaired) || writes.unknown > 0 {
        lines.push(format!(
            "Rows written, repaired or not: {} committed, {} unknown.",
            writes.committed, writes.unknown
        ));
    }

    let errors = &summary.errors;
    let mut parts = vec![format!("{} examined", errors.examined)];
    let others = [
        (errors.already_handled, "already handled"),
        (errors.excluded, "excluded in the patch log"),
        (errors.filtered_out, "outside the filters"),
    ];
    let others = others.into_iter().filter(|(count, _)| *count > 0);
    parts.extend(others.map(|(count, what)| format!("{count} {what}")));
    let unfixable = errors.without_fixer.iter();
    parts.extend(
        unfixable
            .map(|(code, count)| format!("{count} of code {code}, which names no rows to repair")),
    );
    lines.push(match &summary.undone {
        Some(run) => printable(&format!("This was an undo of run {run}.")),
        None => format!("Errors: {}.", parts.join(", ")),
    });
    lines
}

/// What each outcome that has occurred asks of the reader.
fn next_steps(summary: &Summary) -> impl Iterator<Item = String> {
    let steps = [
        (
            Outcome::Refused,
            "What is refused stays so until you act. Each `refused` line says why, and what to \
             do. Give any command in it this run's connection options too.",
        ),
        (
            Outcome::Deferred,
            "What is deferred could not be decided yet. Unless its line asks for more, run again \
             later.",
        ),
    ];
    let to_repair = (
        Outcome::WouldRepair,
        "Nothing was changed. `verify --repair` repairs the rows.",
    );
    (steps.into_iter())
        .chain(summary.verdict.is_some().then_some(to_repair))
        .filter(|(outcome, _)| summary.total.of(*outcome) > 0)
        .map(|(_, step)| step.to_owned())
}

pub fn summary(summary: &Summary) -> String {
    let mut lines = match &summary.verdict {
        Some(verdict) => Vec::from_iter(verdict.lines().iter().map(|line| printable(line))),
        None if summary.omits_counts => vec![String::new()],
        None => outcomes(summary),
    };
    if let Some((run, path)) = &summary.saved {
        let path = from_home(path);
        let saved = format!("The old rows of run {run} are saved in {}.", path.display());
        lines.push(printable(&saved));
    }
    if summary.dry_run && summary.verdict.is_none() {
        lines.push("This was a dry run: nothing was changed.".to_owned());
    }
    lines.extend(next_steps(summary));
    let warning = paint("warning", "Warning:");
    lines.extend((summary.warnings.iter()).map(|it| format!("{warning} {}", printable(it))));
    lines.extend((summary.remarks.iter()).map(|it| format!("Note: {}", printable(it))));
    lines.join("\n")
}

fn from_home(path: &Path) -> PathBuf {
    let home = std::env::home_dir().filter(|home| home.parent().is_some());
    let inside = home.and_then(|home| path.strip_prefix(home).ok());
    inside.map_or_else(|| path.to_owned(), |inside| Path::new("~").join(inside))
}

fn counts(counts: &Counts, always: &[Outcome]) -> String {
    let shown = Outcome::ALL
        .into_iter()
        .filter(|outcome| always.contains(outcome) || counts.of(*outcome) > 0);
    let parts: Vec<_> = shown
        .map(|outcome| match (counts.of(outcome), outcome.name()) {
            (0, name) => format!("0 {name}"),
            (count, name) => paint(name, &format!("{count} {name}")),
        })
        .collect();
    parts.join(", ")
}

pub fn activity(activity: Activity<'_>) -> String {
    match activity {
        Activity::ReadingBinlog => "reading the source's binlog".to_owned(),
        Activity::Checking { done, total } => format!("checking rows: {done} of {total}"),
        Activity::Repairing(table) => format!("repairing rows of {table}"),
        Activity::Scanning { table, role, rows } => {
            format!("scanning {table} on the {role} for {rows} rows, as it has no key")
        }
        Activity::Searching { rows } => format!("searching the binlog for {rows} rows"),
        Activity::Waiting { rows } => {
            format!("waiting for the replica to get further, for {rows} rows")
        }
    }
}
