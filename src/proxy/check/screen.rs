//! Looks up, on the replica alone, the rows that a run of transactions is about to touch.
//!
//! Only a key's first touch is checked. A row that an unapplied transaction touches was checked
//! before that one was sent, and follows the source from there.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use protocol::{Body, Outcome, RowsEvent};

use super::tables::{Reading, Tables};
use super::unapplied::{Fingerprint, Footprint, Unapplied};
use crate::connection::Sql;
use crate::history::{convert, keys_of, leaves_rows_alone};
use crate::link::Link;
use crate::proxy::relay::{Extent, Transaction};
use crate::rule::{self, Change, Step};
use crate::server::Standing;
use crate::statement::{self, Effect, classify_event};
use crate::suspects::fixers::{FIXERS, Lead};
use crate::table::lookup::{self, Lock};
use crate::table::{Key, Layout, Row, Table, TableError, TableName};

/// A run ends with the transaction that takes it beyond this many row changes.
const CHANGES_PER_RUN: usize = 10_000;
/// A transaction with more is left to the engine, which keeps row images on disk.
const MOST_CHANGES: usize = 100_000;

/// What the screen makes of one transaction.
#[derive(Default)]
pub struct Finding {
    pub footprint: Footprint,
    /// The engine must have a look.
    pub is_suspect: bool,
    /// A cascade, which the binlog does not show, could explain the suspicion.
    pub may_be_cascade: bool,
    /// One of its tables is about to be redefined, so its rows cannot be read yet.
    pub awaits_ddl: bool,
    /// Tables whose rows cannot be checked, and why.
    pub unreadable: Vec<(TableName, Arc<str>)>,
}

/// The first change of a key in this run.
struct Probe {
    transaction: usize,
    key: Key,
    change: Change,
}

/// A row whose unique values must be free by the time that a transaction writes it.
struct Claim {
    transaction: usize,
    row: Row,
}

struct Questions {
    table: Arc<Table>,
    probes: Vec<Probe>,
    claims: Vec<Claim>,
}

#[derive(Default)]
pub struct Screen {
    pub findings: Vec<Finding>,
    /// The transaction of this run that first touches each key.
    first_touches: HashMap<Fingerprint, usize>,
    questions: IndexMap<TableName, Questions>,
    changes: usize,
    /// Some answer would differ if the replica had applied more.
    pub relies_on_unapplied: bool,
}

impl Screen {
    /// Reads transactions up to the first whose effect on definitions the later ones must await.
    pub fn read<'a>(
        transactions: impl IntoIterator<Item = &'a Transaction>,
        link: &Link,
        tables: &Tables,
        unapplied: &Unapplied,
    ) -> Self {
        let mut screen = Self::default();
        for transaction in transactions {
            let mut finding = Finding::default();
            if link
                .pair
                .filters
                .replicates_origin(transaction.origin(), transaction.domain())
            {
                screen.read_one(transaction, link, tables, unapplied, &mut finding);
            }
            let is_last = finding.footprint.may_redefine()
                || finding.awaits_ddl
                || transaction.outcome() == Some(&Outcome::Standalone);
            screen.findings.push(finding);
            if is_last || screen.changes > CHANGES_PER_RUN {
                break;
            }
        }
        screen
    }

    fn read_one(
        &mut self,
        transaction: &Transaction,
        link: &Link,
        tables: &Tables,
        unapplied: &Unapplied,
        finding: &mut Finding,
    ) {
        for event in &transaction.events {
            match event.body() {
                Body::Rows(rows) => match tables.cached(rows.table()).as_deref() {
                    None => finding.footprint.is_opaque = true,
                    Some(Reading::Ignored) => {}
                    // The transaction has created the table itself.
                    Some(Reading::Unreadable(name, _))
                        if finding.footprint.redefines.contains(&name.folded()) => {}
                    Some(Reading::Unreadable(name, reason)) => {
                        if unapplied.redefines(name) || unapplied.may_redefine_any() {
                            finding.await_ddl();
                        } else if finding.unreadable.iter().all(|(known, _)| known != name) {
                            finding.unreadable.push((name.clone(), reason.clone()));
                        }
                    }
                    Some(Reading::Readable(table, _)) if unapplied.redefines(&table.name) => {
                        finding.await_ddl();
                    }
                    Some(Reading::Readable(table, layout)) => {
                        let is_read = transaction.extent == Extent::Whole
                            && self
                                .read_rows(table, layout, rows, unapplied, finding)
                                .is_some();
                        if !is_read {
                            (finding.is_suspect, finding.footprint.is_opaque) = (true, true);
                        }
                    }
                },
                Body::Statement(statement) => {
                    note_effect(classify_event(&statement), link, &mut finding.footprint);
                }
                Body::Incident(_) => finding.footprint.is_opaque = true,
                _ => {}
            }
        }
        let outcome = transaction.outcome();
        finding.footprint.is_opaque |=
            !matches!(outcome, Some(Outcome::Commit | Outcome::Standalone));
        match transaction.extent {
            Extent::Head => finding.is_suspect = true,
            Extent::Torn => finding.is_suspect = false,
            Extent::Whole => {}
        }
    }

    /// `None` leaves the transaction to the engine, which can also say what is wrong with it.
    fn read_rows(
        &mut self,
        table: &Arc<Table>,
        layout: &Layout,
        rows: &RowsEvent,
        unapplied: &Unapplied,
        finding: &mut Finding,
    ) -> Option<()> {
        let transaction = self.findings.len();
        let questions = self
            .questions
            .entry(table.name.clone())
            .or_insert_with(|| Questions {
                table: table.clone(),
                probes: Vec::new(),
                claims: Vec::new(),
            });
        for logged in layout.changes(rows) {
            self.changes += 1;
            let logged = logged.ok().filter(|_| self.changes <= MOST_CHANGES)?;
            let [old, new] = keys_of(layout, logged);
            let change = convert(layout, logged).ok()?;
            if old.is_some() != change.before.is_some() || new.is_some() != change.after.is_some() {
                return None;
            }
            for lead in FIXERS.iter().flat_map(|fixer| fixer.leads(table, &change)) {
                let Lead::HoldersOf(row) = lead;
                questions.claims.push(Claim { transaction, row });
                self.relies_on_unapplied |= !unapplied.is_empty();
            }
            // To its new key, an update that moves a row is an insert.
            let arrival = new.filter(|new| old.as_ref() != Some(new));
            let arrival = arrival.map(|key| {
                (
                    key,
                    Change {
                        before: None,
                        ..change.clone()
                    },
                )
            });
            for (key, change) in old.map(|key| (key, change)).into_iter().chain(arrival) {
                let fingerprint = Fingerprint::of(&table.name, &key);
                finding.footprint.keys.push(fingerprint);
                let known = self.first_touches.len();
                self.first_touches.entry(fingerprint).or_insert(transaction);
                let is_covered = unapplied.touches(fingerprint) || unapplied.repairs(fingerprint);
                self.relies_on_unapplied |= is_covered;
                if self.first_touches.len() > known && !is_covered {
                    questions.probes.push(Probe {
                        transaction,
                        key,
                        change,
                    });
                }
            }
        }
        Some(())
    }

    /// Marks the transactions that would meet a wrong row. A key for which `is_settled` holds is
    /// not held against any.
    pub async fn look_up(
        &mut self,
        replica: &mut Sql,
        is_settled: &(impl Fn(Fingerprint) -> bool + Sync),
    ) -> Result<(), TableError> {
        let questions = std::mem::take(&mut self.questions);
        let keys_of =
            |asked: &Questions| asked.probes.iter().map(|probe| probe.key.clone()).collect();
        let keys: Vec<Vec<Key>> = questions.values().map(keys_of).collect();
        let wanted = questions.values().zip(&keys);
        let wanted: Vec<_> = wanted
            .map(|(asked, keys)| (&*asked.table, &keys[..]))
            .collect();
        let answers = lookup::by_keys_of_each(replica, &wanted, Lock::None).await?;
        for (asked, found) in questions.into_values().zip(answers) {
            let Questions {
                table,
                probes,
                mut claims,
            } = asked;
            let keyed = |row: Row| Some((table.key_of(&row)?, row));
            let mut found: HashMap<Key, Row> = found.into_iter().filter_map(keyed).collect();
            for claim in claims
                .iter_mut()
                .filter(|claim| !table.is_complete(&claim.row))
            {
                if let Some(present) = table.key_of(&claim.row).and_then(|key| found.get(&key)) {
                    claim.row = claim.row.completed_from(present);
                }
            }

            let mut unanswered = Vec::new();
            for Probe {
                transaction,
                key,
                change,
            } in probes
            {
                let local = found.remove(&key);
                let step = Step {
                    replica: Standing::Pending,
                    source: Standing::InDoubt,
                    event: rule::Event::Change(change),
                };
                if !rule::looks_right(&*table, &[step], &local)
                    && !is_settled(Fingerprint::of(&table.name, &key))
                {
                    self.findings[transaction].suspect(&table);
                }
                unanswered.extend(local.is_none().then_some((transaction, key)));
            }
            // What is left was found under another spelling of some key.
            if !found.is_empty() {
                claims.extend(unanswered.into_iter().map(|(transaction, key)| Claim {
                    transaction,
                    row: table.row_of_key(&key),
                }));
            }

            let rows: Vec<Row> = claims.iter().map(|claim| claim.row.clone()).collect();
            for collision in lookup::colliding(replica, &table, &rows).await? {
                let transaction = claims[collision.with].transaction;
                let holder = Fingerprint::of(&table.name, &collision.key);
                let makes_way = self
                    .first_touches
                    .get(&holder)
                    .is_some_and(|first| *first <= transaction);
                if !makes_way && !is_settled(holder) {
                    self.findings[transaction].suspect(&table);
                }
            }
        }
        Ok(())
    }
}

impl Finding {
    fn suspect(&mut self, table: &Table) {
        self.is_suspect = true;
        self.may_be_cascade |= table.is_changed_by_cascades();
    }

    fn await_ddl(&mut self) {
        (self.awaits_ddl, self.footprint.is_opaque) = (true, true);
    }

    pub fn needs_hold(&self) -> bool {
        self.is_suspect || self.awaits_ddl
    }
}

fn note_effect(effect: Effect, link: &Link, footprint: &mut Footprint) {
    let local = |name: &TableName| link.local_name(&name.schema, &name.name).folded();
    match effect {
        Effect::Harmless | Effect::Xa(..) => {}
        Effect::RollbackToSavepoint | Effect::Write { .. } => footprint.is_opaque = true,
        Effect::DropSchema(_) | Effect::Unknown => {
            (footprint.is_opaque, footprint.is_unknown) = (true, true);
        }
        Effect::Ddl(changes) => {
            for change in changes {
                match &change.change {
                    // Building an index can take hours, and rows stay readable throughout.
                    statement::Change::Alter(operations) if leaves_rows_alone(operations) => {
                        footprint.is_unknown = true;
                        continue;
                    }
                    statement::Change::Rename { to } => footprint.redefines.push(local(to)),
                    _ => {}
                }
                footprint.redefines.push(local(&change.table));
                footprint.is_opaque = true;
            }
        }
    }
}
