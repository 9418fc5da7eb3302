//! Looks up, on the replica alone, the rows that a run of transactions is about to touch.
//!
//! Only a key's first touch is checked. A row that an unapplied transaction touches was checked
//! before that one was sent, and follows the source from there.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use protocol::{Body, Outcome, RowsEvent};

use super::notes::Notes;
use super::tables::{ReadableTable, RowFormat, Tables};
use super::unapplied::{Fingerprint, Footprint, Unapplied};

use crate::history::{Definitions, convert, keys_of, leaves_rows_alone};
use crate::model::{ApplyState, Filters};
use crate::mysql::{Instance, ReplicaState};
use crate::proxy::relay::{Completeness, Transaction};
use crate::reason::Reason;
use crate::rule::{self, Change, Step};
use crate::server::Replica;
use crate::statement::{self, Effect, classify_event};
use crate::suspects::children::ChildFinder;
use crate::suspects::fixers::{Lead, SortedLeads};
use crate::table::lookup::{self, Lock};
use crate::table::{Key, Row, RowsByKey, Table, TableError, TableName};

/// A run ends with the transaction that takes it beyond this many row changes.
const CHANGES_PER_RUN: usize = 10_000;
/// A transaction with more is left to the engine, which keeps row images on disk.
const MOST_CHANGES: usize = 100_000;
/// A partial image does not tell how large its row is. So such rows are fetched in portions, which
/// start small and grow until they take about so many bytes.
const FIRST_PORTION: usize = 8;
const LARGEST_PORTION: usize = 500;
const PORTION_BYTES: usize = 4 << 20;

/// What the screen makes of one transaction.
#[derive(Default)]
pub struct ScreenResult {
    pub footprint: Footprint,
    /// The engine must have a look.
    pub is_suspect: bool,
    /// A cascade, which the binlog does not show, could explain the suspicion.
    pub may_be_cascade: bool,
    /// One of its tables is about to be redefined, so its rows cannot be read yet.
    pub awaits_ddl: bool,
    /// The engine could not prove all of its rows, and has reported those.
    pub has_deferred_rows: bool,
    /// Tables whose rows cannot be checked, and why.
    pub unreadable: Vec<(TableName, Arc<Reason>)>,
}

/// The first change of a key in this run.
struct Probe {
    transaction: usize,
    key: Key,
    change: Change,
}

/// What must be so of other rows by the time that a transaction makes a change.
struct Claim {
    transaction: usize,
    lead: Lead,
}

/// How many copies of a row without a key the run takes before it adds them.
#[derive(Default)]
struct Demand {
    balance: i64,
    needed: u64,
    /// The first that takes one.
    transaction: usize,
}

struct Questions {
    table: Arc<Table>,
    probes: Vec<Probe>,
    /// Those whose images are partial.
    blind_probes: Vec<Probe>,
    claims: Vec<Claim>,
    /// Those to be completed from the replica's row under that key.
    partial_claims: HashMap<Key, Vec<Claim>>,
    demands: HashMap<Key, Demand>,
}

impl Questions {
    fn about(table: &Arc<Table>) -> Self {
        Self {
            table: table.clone(),
            probes: Vec::new(),
            blind_probes: Vec::new(),
            claims: Vec::new(),
            partial_claims: HashMap::new(),
            demands: HashMap::new(),
        }
    }

    fn add_probe(&mut self, probe: Probe) {
        match &probe.change.before {
            Some(image) if !self.table.is_complete(image) => self.blind_probes.push(probe),
            _ => self.probes.push(probe),
        }
    }

    fn count_copy(&mut self, transaction: usize, key: Key, is_taken: bool) {
        let demand = self.demands.entry(key).or_default();
        demand.balance += if is_taken { -1 } else { 1 };
        if demand.needed == 0 {
            demand.transaction = transaction;
        }
        demand.needed = demand.needed.max((-demand.balance).max(0) as u64);
    }

    /// An insert needs no look at a table without a key, which would be a scan.
    fn wanted_keys(&self) -> Vec<Key> {
        let taken = self.demands.iter().filter(|(_, demand)| demand.needed > 0);
        let probed = self.probes.iter().map(|probe| &probe.key);
        probed.chain(taken.map(|(key, _)| key)).cloned().collect()
    }

    fn add_claim(&mut self, claim: Claim) {
        let is_partial = !self.table.is_complete(claim.lead.row());
        match is_partial
            .then(|| self.table.key_of(claim.lead.row()))
            .flatten()
        {
            Some(key) => self.partial_claims.entry(key).or_default().push(claim),
            None => self.claims.push(claim),
        }
    }

    /// The claims that no later portion can complete.
    fn take_claims(&mut self, found: &RowsByKey) -> Vec<Claim> {
        let mut claims = std::mem::take(&mut self.claims);
        for (key, present) in found {
            for mut claim in self.partial_claims.remove(key).unwrap_or_default() {
                claim.lead = claim.lead.completed_from(present);
                claims.push(claim);
            }
        }
        if self.blind_probes.is_empty() {
            claims.extend(self.partial_claims.drain().flat_map(|(_, claims)| claims));
        }
        claims
    }
}

#[derive(Default)]
pub struct Screen {
    pub findings: Vec<ScreenResult>,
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
        filters: &Filters,
        tables: &Tables,
        unapplied: &Unapplied,
    ) -> Self {
        let mut screen = Self::default();
        for transaction in transactions {
            let mut finding = ScreenResult::default();
            if transaction.is_replicated(filters) {
                screen.read_one(transaction, filters, tables, unapplied, &mut finding);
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
        filters: &Filters,
        tables: &Tables,
        unapplied: &Unapplied,
        finding: &mut ScreenResult,
    ) {
        for event in &transaction.events {
            match event.body() {
                Body::Rows(rows) => match tables.cached(rows.table()).as_deref() {
                    None => finding.footprint.is_opaque = true,
                    Some(RowFormat::Ignored) => {}
                    // The transaction has created the table itself.
                    Some(RowFormat::Unreadable(name, _)) if finding.redefines(name) => {}
                    Some(RowFormat::Readable(it)) if finding.redefines(&it.table.name) => {}
                    Some(RowFormat::Unreadable(name, reason)) => {
                        if unapplied.redefines(name) || unapplied.may_redefine_any() {
                            finding.await_ddl();
                        } else if finding.unreadable.iter().all(|(known, _)| known != name) {
                            finding.unreadable.push((name.clone(), reason.clone()));
                        }
                    }
                    Some(RowFormat::Readable(it)) if unapplied.redefines(&it.table.name) => {
                        finding.await_ddl();
                    }
                    Some(RowFormat::Readable(readable)) => {
                        let is_read = transaction.extent == Completeness::Whole
                            && self.read_rows(readable, rows, unapplied, finding).is_some();
                        if !is_read {
                            (finding.is_suspect, finding.footprint.is_opaque) = (true, true);
                        }
                    }
                },
                Body::Statement(statement) => {
                    note_effect(classify_event(&statement), filters, &mut finding.footprint);
                }
                Body::Incident(_) => finding.footprint.is_opaque = true,
                _ => {}
            }
        }
        let outcome = transaction.outcome();
        finding.footprint.is_opaque |=
            !matches!(outcome, Some(Outcome::Commit | Outcome::Standalone));
        match transaction.extent {
            Completeness::Head => finding.is_suspect = true,
            Completeness::Torn => finding.is_suspect = false,
            Completeness::Whole => {}
        }
    }

    /// `None` leaves the transaction to the engine, which can also say what is wrong with it.
    fn read_rows(
        &mut self,
        ReadableTable {
            table,
            layout,
            fixers,
        }: &ReadableTable,
        rows: &RowsEvent,
        unapplied: &Unapplied,
        finding: &mut ScreenResult,
    ) -> Option<()> {
        let transaction = self.findings.len();
        let questions = self
            .questions
            .entry(table.name.clone())
            .or_insert_with(|| Questions::about(table));
        for logged in layout.changes(rows) {
            self.changes += 1;
            let logged = logged.ok().filter(|_| self.changes <= MOST_CHANGES)?;
            let [old, new] = keys_of(layout, logged);
            let change = convert(layout, logged).ok()?;
            if old.is_some() != change.before.is_some() || new.is_some() != change.after.is_some() {
                return None;
            }
            let mut leads: Vec<Lead> = fixers
                .iter()
                .flat_map(|fixer| fixer.leads(table, &change))
                .collect();
            leads.dedup();
            leads
                .into_iter()
                .for_each(|lead| questions.add_claim(Claim { transaction, lead }));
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
                let is_covered = unapplied.covers(fingerprint);
                self.relies_on_unapplied |= is_covered;
                if table.is_keyless() {
                    // How many copies the unapplied transactions leave is not kept.
                    finding.is_suspect |= is_covered && change.before.is_some();
                    questions.count_copy(transaction, key, change.before.is_some());
                } else if self.first_touches.len() > known && !is_covered {
                    questions.add_probe(Probe {
                        transaction,
                        key,
                        change,
                    });
                }
            }
        }
        Some(())
    }

    /// Marks the transactions that would meet a wrong row, unless that was refused a moment ago.
    pub async fn look_up(
        &mut self,
        replica: &mut Instance<ReplicaState>,
        definitions: &mut Definitions,
        unapplied: &Unapplied,
        notes: &Notes,
    ) -> Result<(), TableError> {
        let mut open: Vec<Questions> = std::mem::take(&mut self.questions).into_values().collect();
        let mut portion = FIRST_PORTION;
        while !open.is_empty() {
            let (mut room, mut keys) = (portion, Vec::<Vec<Key>>::new());
            for asked in &mut open {
                let kept = asked.blind_probes.len().saturating_sub(room);
                room -= asked.blind_probes.len() - kept;
                asked.probes.extend(asked.blind_probes.drain(kept..));
                keys.push(asked.wanted_keys());
            }
            let wanted = open.iter().zip(&keys);
            let wanted: Vec<_> = wanted
                .map(|(asked, keys)| (&*asked.table, &keys[..]))
                .collect();
            let answers = lookup::by_keys_of_each(&mut replica.sql, &wanted, Lock::None).await?;
            let rows = answers.iter().flatten();
            let bytes: usize = rows.map(|row| row.as_bytes().len()).sum();
            portion =
                (portion * PORTION_BYTES / bytes.max(1)).clamp(1, LARGEST_PORTION.min(4 * portion));

            for (asked, found) in open.iter_mut().zip(answers) {
                let claims = self.compare(asked, found, notes);
                for (transaction, other) in
                    related_rows(replica, definitions, &asked.table, claims).await?
                {
                    self.weigh(&asked.table, transaction, other, unapplied, notes);
                }
            }
            open.retain(|asked| !asked.blind_probes.is_empty());
        }
        Ok(())
    }

    /// Holds the rows found against the probes. Returns the claims to be looked into next.
    fn compare(&mut self, asked: &mut Questions, found: Vec<Row>, notes: &Notes) -> Vec<Claim> {
        let table = asked.table.clone();
        let mut found = table.by_key(found);
        let mut claims = asked.take_claims(&found);
        for (key, demand) in asked.demands.drain() {
            if table.copies(&found.remove(&key)) < demand.needed
                && !notes.was_refused(Fingerprint::of(&table.name, &key))
            {
                self.findings[demand.transaction].suspect(&table);
            }
        }
        let mut unanswered = Vec::new();
        for probe in asked.probes.drain(..) {
            let local = found.remove(&probe.key);
            let step = Step {
                replica: ApplyState::Pending,
                source: ApplyState::InDoubt,
                event: rule::StepKind::Change(probe.change),
            };
            if !rule::looks_right(&*table, &[step], &local)
                && !notes.was_refused(Fingerprint::of(&table.name, &probe.key))
            {
                self.findings[probe.transaction].suspect(&table);
            }
            unanswered.extend(local.is_none().then_some((probe.transaction, probe.key)));
        }
        // What is left was found under another spelling of some key.
        if !found.is_empty() {
            claims.extend(unanswered.into_iter().map(|(transaction, key)| Claim {
                transaction,
                lead: Lead::Holders(table.row_of_key(&key)),
            }));
        }
        claims
    }

    /// Another row is no obstacle if something that comes before the transaction sees to it.
    fn weigh(
        &mut self,
        table: &Table,
        transaction: usize,
        other: Option<Fingerprint>,
        unapplied: &Unapplied,
        notes: &Notes,
    ) {
        let is_touched = |other| {
            self.first_touches
                .get(other)
                .is_some_and(|first| *first <= transaction)
        };
        match other {
            Some(other) if is_touched(&other) || notes.was_refused(other) => {}
            Some(other) if unapplied.covers(other) => self.relies_on_unapplied = true,
            _ => self.findings[transaction].suspect(table),
        }
    }
}

/// For each claim's transaction, the rows that are in its way or that it lacks. `None` is one whose
/// key only the engine can tell.
async fn related_rows(
    replica: &mut dyn Replica,
    definitions: &mut Definitions,
    table: &Arc<Table>,
    claims: Vec<Claim>,
) -> Result<Vec<(usize, Option<Fingerprint>)>, TableError> {
    if claims.is_empty() {
        return Ok(Vec::new());
    }
    let SortedLeads {
        holders,
        parents,
        children,
    } = claims
        .into_iter()
        .map(|it| (it.transaction, it.lead))
        .collect();
    let mut related = Vec::new();
    for holder in replica.colliding(table, &holders.1).await? {
        related.push((
            holders.0[holder.with],
            Some(Fingerprint::of(&table.name, &holder.key)),
        ));
    }
    for missing in replica.missing_parents(table, &parents.1).await? {
        let reference = &table.foreign_keys[missing.foreign_key];
        let parent = definitions.get(replica, &reference.parent).await?.ok();
        let key =
            parent.and_then(|parent| parent.referenced_key(reference, &parents.1[missing.of]));
        related.push((
            parents.0[missing.of],
            key.map(|key| Fingerprint::of(&reference.parent, &key)),
        ));
    }
    for child in (ChildFinder {
        replica,
        definitions,
    })
    .in_the_way(table, children.1)
    .await?
    {
        let key = child.row.ok().and_then(|it| it.table.key_of(&it.row));
        related.push((
            children.0[child.of],
            key.map(|key| Fingerprint::of(&child.name, &key)),
        ));
    }
    Ok(related)
}

impl ScreenResult {
    fn suspect(&mut self, table: &Table) {
        self.is_suspect = true;
        self.may_be_cascade |= table.is_changed_by_cascades();
    }

    fn redefines(&self, table: &TableName) -> bool {
        let redefined = &self.footprint.redefines;
        !redefined.is_empty() && redefined.contains(&table.folded())
    }

    fn await_ddl(&mut self) {
        (self.awaits_ddl, self.footprint.is_opaque) = (true, true);
    }

    pub fn needs_hold(&self) -> bool {
        self.is_suspect || self.awaits_ddl
    }
}

fn note_effect(effect: Effect, filters: &Filters, footprint: &mut Footprint) {
    let local = |name: &TableName| filters.local_name(&name.schema, &name.name).folded();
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
                    statement::SchemaChange::Alter(operations) if leaves_rows_alone(operations) => {
                        footprint.is_unknown = true;
                        continue;
                    }
                    statement::SchemaChange::Rename { to } => footprint.redefines.push(local(to)),
                    _ => {}
                }
                footprint.redefines.push(local(&change.table));
                footprint.is_opaque = true;
            }
        }
    }
}
