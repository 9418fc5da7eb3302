//! Compares suspects with what they should be, without locks.

use std::collections::HashMap;
use std::sync::Arc;

use super::ledger::{Finding, Gate, UNVERIFIED};
use super::round::Origin;
use super::{Engine, Round};
use crate::connection::Sql;
use crate::history::{Entry, History, Suspect, TableId, Until, merged};
use crate::link::Link;
use crate::report::{Contradiction, Outcome, Report};
use crate::rule::{self, Expected, Held, Proof, Step, Verdict};
use crate::server::{Action, Applied, Place, Progress, Shown, Standing, Visible};
use crate::suspects::fixers::Lead;
use crate::suspects::sweep::Side;
use crate::table::lookup::{self, Lock};
use crate::table::{Key, Row, Table, TableError, TableName};
use crate::write::Fault;

pub(super) const IN_DOUBT: &str =
    "the replica's position is known only within bounds, and this row changes within them";

/// A row that is proven broken.
#[derive(Clone)]
pub(super) struct Case {
    pub suspect: Suspect,
    pub local: Held,
    pub expected: Expected,
    /// What the source's SELECT returned, and which transactions it saw.
    pub select: Held,
    pub shown: Arc<Shown>,
}

impl Round {
    /// Settles the suspects of one table that are healthy or cannot be judged, and returns the rest.
    pub(super) async fn examine(
        &mut self,
        engine: &mut Engine,
        report: &mut Report,
        mut suspects: Vec<Suspect>,
    ) -> Result<Vec<Case>, Fault> {
        let link = &mut engine.link;
        let id = suspects[0].table;
        let table = self.history.window.table(id).definition.clone();
        if suspects
            .iter()
            .any(|&suspect| !self.history.window.is_caught_up(suspect))
        {
            self.history.catch_up(link).await?;
        }

        let progress = link
            .replica_gauge
            .open_snapshot(&mut link.pair.replica)
            .await?;
        self.status = progress.status.clone();
        let local = self
            .read_and_end(&mut link.pair.replica, &table, &suspects)
            .await;
        self.require_definition(id, &progress.applied, false)?;
        let mut local = local?;
        self.admit_other_spellings(link, &suspects, &local).await?;

        let applied = &progress.applied;
        if suspects
            .iter()
            .any(|suspect| self.ledger.gates.contains_key(suspect))
        {
            // What they wait for may be the end of an XA transaction that we have not read yet.
            let end = link.source_end().await?;
            self.history
                .advance(link, Until::Place((&end).into()))
                .await?;
        }
        suspects.retain(|&suspect| self.is_due(suspect, applied));
        self.follow_leads(link, &suspects, &local, applied).await?;
        if matches!(self.origin, Origin::Sweep { .. }) {
            self.screen(link, report, &mut suspects, &local, applied)
                .await?;
        }
        if suspects.is_empty() {
            return Ok(Vec::new());
        }

        let (mut selected, shown) = self.ask_source(link, &suspects, applied).await?;
        self.require_definition(id, applied, true)?;
        let mut cases = Vec::new();
        for suspect in suspects {
            let key = self.history.window.key(suspect);
            let (local, select) = (local.remove(key), selected.remove(key));
            let steps = steps(
                &self.history,
                &entries_since_select(&self.history, suspect, applied, &shown)?,
                applied,
                Some(&shown),
            );
            match rule::judge(&*table, &steps, &select, engine.policy.on_contradiction) {
                Verdict::Proven(expected) => {
                    let case = Case {
                        suspect,
                        local,
                        expected,
                        select,
                        shown: shown.clone(),
                    };
                    cases.extend(self.weigh(report, &table, &progress, case));
                }
                Verdict::Unproven(doubt) => {
                    let on_applier = doubt != rule::Doubt::SourceBehind;
                    self.ledger
                        .wait(suspect, doubt.to_string().into(), on_applier);
                }
                // A commit can reach the replica a moment before the source shows it.
                Verdict::Contradicted { .. } if !self.ledger.note_contradiction(suspect) => {
                    self.ledger.fresh.push(suspect);
                }
                Verdict::Contradicted { image, select } => {
                    let reason = "the source's row differs from its own binlog, so it was changed \
                                  off the log; --trust-upstream takes the source's present row";
                    let finding = Finding {
                        contradiction: Some(&Contradiction { image, select }),
                        ..Finding::because(Outcome::Refused, reason)
                    };
                    self.ledger
                        .settle(&self.history.window, report, suspect, finding);
                }
            }
        }
        Ok(cases)
    }

    /// Returns the case if its row is to be written.
    fn weigh(
        &mut self,
        report: &mut Report,
        table: &Table,
        progress: &Progress,
        case: Case,
    ) -> Option<Case> {
        let Case {
            suspect, expected, ..
        } = &case;
        let is_certain = expected.or_later.is_empty();
        if !expected.admits(table, &case.local) {
            if is_certain || (progress.is_tight && progress.status.applier_running) {
                return Some(case);
            }
            self.ledger.wait(*suspect, IN_DOUBT.into(), true);
        } else if expected.proof == Proof::TrustedLater {
            let reason = "the source's present row is taken once the replica has applied the row's pending changes";
            self.ledger.wait(*suspect, reason.into(), true);
        } else if is_certain
            || !self.ledger.announces_healthy
            || self.ledger.unverified.contains_key(suspect)
        {
            self.ledger.settle(
                &self.history.window,
                report,
                *suspect,
                Finding::of(Outcome::InSync),
            );
        } else {
            self.ledger.wait(*suspect, IN_DOUBT.into(), true);
        }
        None
    }

    /// Reads the suspects' rows in the session's open snapshot, and ends it.
    async fn read_and_end(
        &self,
        sql: &mut Sql,
        table: &Table,
        suspects: &[Suspect],
    ) -> Result<HashMap<Key, Row>, Fault> {
        let keys: Vec<Key> = suspects
            .iter()
            .map(|&suspect| self.history.window.key(suspect).clone())
            .collect();
        let rows = lookup::by_keys(sql, table, &keys, Lock::None).await;
        let ended = sql.run("COMMIT").await;
        let rows = match rows {
            Ok(rows) => rows,
            Err(error) => return Err(Fault::explained(sql, Action::ReadRows, error).await),
        };
        ended?;
        Ok(rows
            .into_iter()
            .filter_map(|row| Some((table.key_of(&row)?, row)))
            .collect())
    }

    /// Fails unless the table's definition, as it was loaded, is the one at the replica's position.
    pub(super) fn require_definition(
        &mut self,
        table: TableId,
        applied: &Applied,
        strictly: bool,
    ) -> Result<(), Fault> {
        let outdated = require_definition(&self.history, table, applied, strictly);
        self.is_outdated |= matches!(outdated, Err(Fault::Busy(_)));
        outdated
    }

    /// Whether the replica has applied what a suspect was waiting for.
    fn is_due(&mut self, suspect: Suspect, applied: &Applied) -> bool {
        let awaited = match self.ledger.gates.get(&suspect).map(|gate| &**gate) {
            None => return true,
            Some(Gate::Applied(stamp)) => Some(stamp),
            Some(Gate::Resolved(prepare)) => self.history.effects.resolution(prepare),
        };
        if awaited.is_some_and(|stamp| {
            applied.standing(&self.history.revised(stamp)) == Standing::Applied
        }) {
            self.ledger.gates.remove(&suspect);
            return true;
        }
        let reason = match awaited {
            None => "its XA transaction is prepared, and neither committed nor rolled back",
            Some(_) if self.ledger.unverified.contains_key(&suspect) => UNVERIFIED,
            Some(_) => "the replica has not committed the failed transaction yet",
        };
        self.ledger.wait(suspect, reason.into(), true);
        false
    }

    /// The server decides which keys are equal. A row that it returns under another spelling is a
    /// suspect of its own.
    async fn admit_other_spellings(
        &mut self,
        link: &mut Link,
        suspects: &[Suspect],
        local: &HashMap<Key, Row>,
    ) -> Result<(), Fault> {
        let id = suspects[0].table;
        let window = &self.history.window;
        if local.keys().all(|key| window.find(id, key).is_some()) {
            return Ok(());
        }
        let table = window.table(id).definition.clone();
        let unanswered = suspects
            .iter()
            .filter(|&&suspect| !local.contains_key(window.key(suspect)));
        let probes = unanswered
            .map(|&suspect| (suspect, table.row_of_key(window.key(suspect))))
            .collect();
        self.admit_holders(link, &table, probes).await
    }

    /// Asks the fixers where else a failed or pending change may have met a wrong row.
    async fn follow_leads(
        &mut self,
        link: &mut Link,
        suspects: &[Suspect],
        local: &HashMap<Key, Row>,
        applied: &Applied,
    ) -> Result<(), Fault> {
        let Some(first) = suspects.first() else {
            return Ok(());
        };
        let table = self.history.window.table(first.table).definition.clone();
        let mut probes = Vec::new();
        for &suspect in suspects {
            if !self.has_fixers() || !self.ledger.needs_follow_up(suspect) {
                continue;
            }
            let present = local.get(self.history.window.key(suspect));
            self.history
                .window
                .for_each_change(suspect, |stamp, change| {
                    let is_applied = applied.standing(stamp) == Standing::Applied;
                    for fixer in self.fixers_at(stamp.mark.start, is_applied) {
                        probes.extend(fixer.leads(&table, &change).into_iter().map(
                            |Lead::HoldersOf(row)| {
                                (
                                    suspect,
                                    present.map_or_else(
                                        || row.clone(),
                                        |present| row.completed_from(present),
                                    ),
                                )
                            },
                        ));
                    }
                })?;
        }
        self.admit_holders(link, &table, probes).await
    }

    fn has_fixers(&self) -> bool {
        !matches!(
            self.origin,
            Origin::Sweep {
                side: Side::Applied,
                ..
            }
        )
    }

    async fn admit_holders(
        &mut self,
        link: &mut Link,
        table: &Table,
        probes: Vec<(Suspect, Row)>,
    ) -> Result<(), Fault> {
        if probes.is_empty() {
            return Ok(());
        }
        let (causes, rows): (Vec<Suspect>, Vec<Row>) = probes.into_iter().unzip();
        for collision in lookup::colliding(&mut link.pair.replica, table, &rows).await? {
            let cause = causes[collision.with];
            self.admit(cause, cause.table, collision.key);
        }
        Ok(())
    }

    /// Makes a key a suspect because of another. A new one is examined later in this step.
    pub(super) fn admit(&mut self, cause: Suspect, table: TableId, key: Key) -> Suspect {
        let known = self.history.window.len();
        let suspect = self.history.window.admit(table, key);
        if self.history.window.len() > known {
            self.ledger.fresh.push(suspect);
        }
        self.ledger.imply(cause, suspect);
        suspect
    }

    /// Settles the rows that agree with their images, so that the source is asked only about the rest.
    async fn screen(
        &mut self,
        link: &mut Link,
        report: &mut Report,
        suspects: &mut Vec<Suspect>,
        local: &HashMap<Key, Row>,
        applied: &Applied,
    ) -> Result<(), Fault> {
        for is_second_look in [false, true] {
            let Some(first) = suspects.first() else { break };
            let id = first.table;
            if is_second_look {
                // The replica may have applied changes that lie beyond the stretch that was swept.
                let end = Place::from(&link.source_end().await?).min(applied.received);
                self.history
                    .advance(link, Until::Beyond(applied, end))
                    .await?;
                self.require_definition(id, applied, false)?;
            }
            let window = &self.history.window;
            let mut doubtful = Vec::new();
            for suspect in suspects.drain(..) {
                let steps = steps(
                    &self.history,
                    &entries(&self.history, suspect, applied)?,
                    applied,
                    None,
                );
                let local = local.get(window.key(suspect)).cloned();
                if rule::looks_right(&*window.table(id).definition, &steps, &local) {
                    self.ledger
                        .settle(window, report, suspect, Finding::of(Outcome::InSync));
                } else {
                    doubtful.push(suspect);
                }
            }
            *suspects = doubtful;
        }
        Ok(())
    }

    /// Reads the suspects on the source, and then the binlog up to a position taken after that.
    async fn ask_source(
        &mut self,
        link: &mut Link,
        suspects: &[Suspect],
        applied: &Applied,
    ) -> Result<(HashMap<Key, Row>, Arc<Shown>), Fault> {
        let id = suspects[0].table;
        let selected = async {
            let table = self.source_table(link, id).await?;
            let certain = link
                .source_gauge
                .open_snapshot(&mut link.pair.source, applied)
                .await?;
            Ok((
                self.read_and_end(&mut link.pair.source, &table, suspects)
                    .await?,
                certain,
            ))
        };
        let selected: Result<_, Fault> = selected.await;
        if let Err(Fault::Fatal(error)) = selected {
            return Err(Fault::Fatal(error));
        }
        let end = Place::from(&link.source_end().await?);
        self.history.advance(link, Until::Place(end)).await?;

        let name = &self.history.window.table(id).definition.name;
        let has_moved_on = self.history.effects.schema.upcoming(name).next().is_some();
        let (rows, certain) = match selected {
            // The DDL is opaque, so the rule will not look at what the source has now.
            Err(_) if has_moved_on || self.history.effects.has_misread() => {
                (HashMap::new(), Visible::Before(end))
            }
            selected => selected?,
        };
        Ok((rows, Arc::new(Shown { certain, end })))
    }

    pub(super) async fn source_table(
        &mut self,
        link: &mut Link,
        id: TableId,
    ) -> Result<Arc<Table>, Fault> {
        if let Some(table) = self.source_tables.get(&id) {
            return Ok(table.clone());
        }
        let tracked = self.history.window.table(id);
        let name = &tracked.name_on_source;
        let loaded: Result<_, TableError> = Table::load(&mut link.pair.source, name).await;
        let table = match loaded {
            Ok(Some(table)) => Arc::new(table),
            Ok(None) => {
                return Err(Fault::refused(format!(
                    "the source has no table {name}, and its binlog does not say why"
                )));
            }
            Err(error) => {
                return Err(Fault::explained(&mut link.pair.source, Action::ReadRows, error).await);
            }
        };
        tracked
            .definition
            .agrees_with(&table)
            .map_err(Fault::refused)?;
        require_one_origin(link, &tracked.definition.name, name).await?;
        self.source_tables.insert(id, table.clone());
        Ok(table)
    }
}

/// A row that one table of the source lacks may rightly have come from another.
async fn require_one_origin(
    link: &mut Link,
    local: &TableName,
    origin: &TableName,
) -> Result<(), Fault> {
    for schema in link.pair.filters.source_schemas(&local.schema) {
        let other = TableName::new(schema, &*origin.name);
        if other.folded() != origin.folded()
            && matches!(
                Table::load(&mut link.pair.source, &other).await,
                Ok(Some(_))
            )
        {
            return Err(Fault::refused(merged(origin, &other, local)));
        }
    }
    Ok(())
}

/// `Busy` means that the definition is outdated. Unless `strictly`, DDL under way is no obstacle.
pub(super) fn require_definition(
    history: &History,
    table: TableId,
    applied: &Applied,
    strictly: bool,
) -> Result<(), Fault> {
    let name = &history.window.table(table).definition.name;
    if history.effects.has_misread() {
        return Err(Fault::busy(
            "a table was altered while its rows were being checked",
        ));
    }
    for entry in history.effects.schema.upcoming(name) {
        let stamp = history.revised(&entry.at.stamp);
        if applied.standing(&stamp) == Standing::Applied {
            return Err(Fault::busy(format!(
                "the replica has just applied {}",
                entry.what
            )));
        } else if strictly && applied.may_have_begun(&stamp) {
            return Err(Fault::early(format!(
                "the replica may be applying {}",
                entry.what
            )));
        }
    }
    match history.why_unreadable(table).filter(|_| strictly) {
        Some(reason) => Err(Fault::Refused(reason.clone())),
        None => Ok(()),
    }
}

pub(super) fn entries(
    history: &History,
    suspect: Suspect,
    applied: &Applied,
) -> std::io::Result<Vec<Entry>> {
    let is_applied = |stamp: &_| applied.standing(&history.revised(stamp)) == Standing::Applied;
    history.window.history(suspect, is_applied)
}

/// As [`entries`], but reaching back to what the source's SELECT saw, which the replica may have passed.
pub(super) fn entries_since_select(
    history: &History,
    suspect: Suspect,
    applied: &Applied,
    shown: &Shown,
) -> std::io::Result<Vec<Entry>> {
    history.window.history(suspect, |stamp| {
        applied.standing(&history.revised(stamp)) == Standing::Applied
            && shown.standing(stamp) == Standing::Applied
    })
}

pub(super) fn steps(
    history: &History,
    entries: &[Entry],
    applied: &Applied,
    shown: Option<&Shown>,
) -> Vec<Step> {
    let step = |entry: &Entry| Step {
        replica: applied.standing(&history.revised(&entry.at.stamp)),
        source: shown.map_or(Standing::InDoubt, |shown| shown.standing(&entry.at.stamp)),
        event: entry.event.clone(),
    };
    let mut steps: Vec<Step> = entries.iter().map(step).collect();
    super::gaps::resolve(history, entries, applied, &mut steps);
    steps
}
