//! Counts what the engine finds, table by table, and passes it on to the report.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use super::ranges::TRY_PAUSES;
use crate::events::{Outcome, RepairEvent, RowReport, Sink, Subject};
use crate::reason::Reason;
use crate::report::{Report, VerifiedTable};
use crate::rule::Doubt;
use crate::suspects::ScannedTable;
use crate::table::{Key, TableName};

/// How many rows of a table get a line of text.
const MOST_LINES: u64 = 20;
/// Beyond so many, a broken row that also changes during the run may be counted again.
const MOST_REMEMBERED: usize = 900_000;

#[derive(Default)]
pub struct Findings {
    pub tables: HashMap<TableName, OfTable>,
    /// Hashes of the rows that were reported and are still as they were.
    reported: HashSet<u64>,
    /// Hashes of the suspects whose difference no lag explains.
    pub certain: HashSet<u64>,
    /// The tables in which one of those has been found healthy.
    pub vanished: HashSet<TableName>,
    hasher: RandomState,
}

impl Findings {
    pub fn note_certain(&mut self, table: &TableName, keys: &[Key]) {
        let hashes = keys.iter().map(|key| self.hasher.hash_one((table, key)));
        self.certain.extend(hashes);
    }

    fn take_certain(&mut self, row: &RowReport<'_>) -> bool {
        !self.certain.is_empty()
            && (self.certain).remove(&self.hasher.hash_one((&row.table.name, row.key)))
    }
}

#[derive(Default)]
pub struct OfTable {
    pub verified: VerifiedTable,
    /// How many more rows it should have than the scan has counted.
    pub uncounted: i64,
    /// The rows that are not in sync.
    pub lines: u64,
}

/// For the rounds over one set of suspects.
pub struct Rounds<'a> {
    pub findings: &'a mut Findings,
    pub report: &'a mut Report,
    pub scanned: &'a [ScannedTable],
    /// The tables whose rows the scan has all counted.
    pub counted: HashSet<&'a TableName>,
    pub is_dry_run: bool,
    pub may_pause: bool,
    /// The copies of each row that is broken and has no outcome yet.
    pub broken: HashMap<(TableName, Key), [u64; 2]>,
    /// The tables whose suspects could not be found, and why.
    pub failures: HashMap<TableName, Reason>,
}

impl Rounds<'_> {
    fn row(&mut self, row: &RowReport<'_>) {
        let name = &row.table.name;
        let copies = self.broken.remove(&(name.clone(), row.key.clone()));
        self.findings.take_certain(row);
        let Findings {
            tables,
            reported,
            hasher,
            ..
        } = &mut *self.findings;
        let hash = hasher.hash_one((name, row.key, copies.is_some()));
        if row.outcome != Outcome::Repaired {
            if reported.contains(&hash) {
                return;
            }
            reported.extend((reported.len() < MOST_REMEMBERED).then_some(hash));
        }

        let table = tables.entry(name.clone()).or_default();
        let verified = &mut table.verified;
        if let Some([had, wanted]) = copies {
            verified.missing += wanted.saturating_sub(had);
            verified.extra += had.saturating_sub(wanted);
            verified.different += u64::from(had == wanted);
            verified.has_broken_rows |= row.outcome != Outcome::Repaired;
            // Any other row may be repaired before the scan comes to it.
            let was_counted =
                |it: &ScannedTable| it.definition.name == *name && it.differing.contains(row.key);
            if self.is_dry_run
                || self.counted.contains(name)
                || self.scanned.iter().any(was_counted)
            {
                table.uncounted += wanted as i64 - had as i64;
            }
        } else if verified.unproven.is_none() && row.outcome != Outcome::Repaired {
            let mut reason = row.reason.map(Reason::to_string).unwrap_or_default();
            if !self.may_pause
                && row.table.is_transactional()
                && let Some(Reason::Unproven(
                    Doubt::Opaque(_) | Doubt::OldImage(_) | Doubt::CountBeyond(_),
                )) = row.reason
            {
                reason += &format!("; unless that is DDL, {TRY_PAUSES}");
            }
            verified.unproven = Some(format!("a row is {}: {reason}", row.outcome.name()));
        }

        table.lines += 1;
        if table.lines <= MOST_LINES {
            return self.report.row(row);
        }
        self.report.row_in_json_only(row);
        if table.lines == MOST_LINES + 1 && !self.report.is_json() {
            (self.report).notice(format!(
                "further rows of {name} are only counted; --format json lists all"
            ));
        }
    }
}

impl Sink for Rounds<'_> {
    fn emit(&mut self, event: RepairEvent<'_>) {
        match event {
            RepairEvent::Broken { table, key, copies } => {
                self.broken
                    .insert((table.name.clone(), key.clone()), copies);
            }
            RepairEvent::Healthy(row) => {
                if self.findings.take_certain(row) {
                    self.findings.vanished.insert(row.table.name.clone());
                }
                if !self.broken.is_empty() {
                    self.broken
                        .remove(&(row.table.name.clone(), row.key.clone()));
                }
            }
            RepairEvent::Row(row) => self.row(row),
            RepairEvent::Unreached(table) => {
                let table = self.findings.tables.entry(table.clone()).or_default();
                let reason = || "the run ended before all its rows were checked".to_owned();
                table.verified.unproven.get_or_insert_with(reason);
            }
            RepairEvent::Unsettled {
                subject, reason, ..
            } => {
                let names = self.scanned.iter().map(|it| &it.definition.name);
                let is_subject = |name: &&TableName| matches!(subject, Subject::Table(it) if it.folded() == name.folded());
                // What is not about one of them may be about any.
                let is_about_one = names.clone().any(|name| is_subject(&name));
                let failed = names.filter(|name| !is_about_one || is_subject(name));
                (self.failures).extend(failed.map(|name| (name.clone(), reason.clone())));
            }
            other => self.report.emit(other),
        }
    }
}
