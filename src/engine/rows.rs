//! A round's suspects: what the binlog says of each, and where each stands.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;

use super::row_states::{Finding, RowStates};
use crate::dialect::Action;
use crate::events::{Outcome, Sink};
use crate::history::{History, Suspect, TableId, Until, merged};
use crate::model::{Applied, ApplyState, BinlogOffset, Progress};
use crate::premises::require_stored_on_source;
use crate::reason::Reason;
use crate::server::{Fault, Replica, Servers, type_conversions};
use crate::table::{Key, Refusal, Table, TableName};

pub(super) struct Rows {
    pub history: History,
    pub states: RowStates,
    /// A definition that was loaded no longer holds, so the round must start again.
    pub is_outdated: bool,
    source_tables: HashMap<TableId, Arc<Table>>,
}

impl Rows {
    pub fn new(history: History, mut states: RowStates) -> Self {
        states.fresh = history.window.suspects().collect();
        Self {
            is_outdated: history.effects.has_misread(),
            history,
            states,
            source_tables: HashMap::new(),
        }
    }

    /// The replica's definition.
    pub fn table(&self, id: TableId) -> &Arc<Table> {
        &self.history.window.table(id).definition
    }

    pub fn key(&self, suspect: Suspect) -> &Key {
        self.history.window.key(suspect)
    }

    pub fn keys(&self, suspects: &[Suspect]) -> Vec<Key> {
        suspects.iter().map(|&it| self.key(it).clone()).collect()
    }

    /// Whether its repair waits in a patch, so that the replica does not show it yet.
    pub fn is_queued(&self, suspect: Suspect) -> bool {
        let (table, key) = (self.table(suspect.table), self.key(suspect));
        (self.states.queued.iter()).any(|it| it.table.name == table.name && it.key == *key)
    }

    /// Makes a key a suspect because of another. A new one is examined later in this step.
    pub fn admit(&mut self, cause: Suspect, table: TableId, key: Key) -> Suspect {
        let known = self.history.window.len();
        let suspect = self.history.window.admit(table, key);
        if self.history.window.len() > known {
            self.states.fresh.push(suspect);
        }
        self.states.imply(cause, suspect);
        suspect
    }

    pub fn admit_relative(&mut self, cause: Suspect, table: TableId, key: Key) -> Suspect {
        let known = self.history.window.len();
        let suspect = self.admit(cause, table, key);
        if self.history.window.len() > known {
            self.states.note_relative(suspect);
        }
        suspect
    }

    pub fn settle(&mut self, events: &mut dyn Sink, suspect: Suspect, finding: Finding<'_>) {
        self.states
            .settle(&self.history.window, events, suspect, finding);
    }

    /// Refuses the suspects, or has them wait.
    pub fn fail(
        &mut self,
        events: &mut dyn Sink,
        suspects: impl IntoIterator<Item = Suspect>,
        fault: Fault,
    ) -> Result<()> {
        let suspects = suspects.into_iter();
        match fault {
            Fault::Fatal(error) => return Err(error),
            Fault::Busy(reason) => {
                suspects.for_each(|it| self.states.wait(it, reason.clone(), false))
            }
            Fault::WaitForApplier(reason) => {
                suspects.for_each(|it| self.states.wait(it, reason.clone(), true))
            }
            Fault::Refused(reason) => {
                let finding = Finding::because(Outcome::Refused, &reason);
                suspects.for_each(|it| self.settle(events, it, finding));
            }
        }
        Ok(())
    }

    pub async fn progress(&self, replica: &mut dyn Replica) -> Result<Progress> {
        let mut progress = replica.progress().await?;
        progress.applied.keep_deductions(&self.history.base);
        Ok(progress)
    }

    /// Fails unless the table's definition, as it was loaded, is the one at the replica's position.
    pub fn require_definition(
        &mut self,
        table: TableId,
        applied: &Applied,
        strictly: bool,
    ) -> Result<(), Fault> {
        let outdated = require_definition(&self.history, table, applied, strictly);
        self.is_outdated |= matches!(outdated, Err(Fault::Busy(_)));
        outdated
    }

    /// A statement can fail because of DDL that the replica has applied and we have not read yet.
    /// That is a reason to look again, and none to refuse.
    pub async fn unless_altered(
        &mut self,
        servers: &mut Servers<'_>,
        table: TableId,
        fault: Fault,
    ) -> Fault {
        if !matches!(fault, Fault::Refused(_)) {
            return fault;
        }
        let check = async {
            let applied = self.progress(servers.replica).await?.applied;
            let end = BinlogOffset::from(&servers.binlog_end().await?).min(applied.received);
            self.history.advance(servers, Until::Place(end)).await?;
            self.require_definition(table, &applied, true)
        };
        match check.await {
            Ok(()) | Err(Fault::Refused(_)) => fault,
            Err(cause) => cause,
        }
    }

    /// The definition by which the source's rows are read, in the order of the replica's columns.
    pub async fn source_table(
        &mut self,
        servers: &mut Servers<'_>,
        id: TableId,
    ) -> Result<Arc<Table>, Fault> {
        if let Some(table) = self.source_tables.get(&id) {
            return Ok(table.clone());
        }
        let tracked = self.history.window.table(id);
        let name = &tracked.name_on_source;
        let table = match servers.source.table(name).await {
            Ok(Some(table)) => Arc::new(table),
            Ok(None) => {
                return Err(Fault::refused(Reason::NotOnSource(name.clone())));
            }
            Err(error) => {
                return Err(Fault::explained(servers.source, Action::ReadRows, error).await);
            }
        };
        require_stored_on_source(&table)?;
        let table = source_view(servers.replica, &tracked.definition, table).await?;
        require_one_origin(servers, &tracked.definition.name, name).await?;
        self.source_tables.insert(id, table.clone());
        Ok(table)
    }
}

async fn source_view(
    replica: &mut dyn Replica,
    ours: &Table,
    theirs: Arc<Table>,
) -> Result<Arc<Table>, Fault> {
    let mapped = match ours.mapped_source() {
        Some(known) if *known == *theirs => return Ok(ours.source_view().map_or(theirs, Arc::new)),
        Some(_) => {
            return Err(Fault::refused(Refusal::DefinitionChanged(
                theirs.name.clone(),
            )));
        }
        None => match ours.agrees_with(&theirs) {
            Ok(()) => return Ok(theirs),
            Err(difference) => {
                // The events may have fitted although the source has a column more, or another text type.
                let mapped = ours
                    .mapped_from(&theirs, type_conversions(replica).await?)
                    .map_err(Fault::refused)?;
                Some(mapped)
                    .filter(Table::takes_cells_unchanged)
                    .ok_or_else(|| Fault::refused(difference))?
            }
        },
    };
    Ok(mapped.source_view().map_or(theirs, Arc::new))
}

/// `Busy` means that the definition is outdated. Unless `strictly`, DDL under way is no obstacle.
pub(super) fn require_definition(
    history: &History,
    table: TableId,
    applied: &Applied,
    strictly: bool,
) -> Result<(), Fault> {
    if mutant!(DdlIgnored) {
        return Ok(());
    }
    let definition = &history.window.table(table).definition;
    let name = &definition.name;
    if history.effects.has_misread() {
        return Err(Fault::busy(Reason::AlteredMeanwhile));
    }
    for entry in history.effects.schema.upcoming(name) {
        let trx = &entry.at.trx;
        if history.apply_state(applied, trx) == ApplyState::Applied {
            return Err(Fault::busy(Reason::DdlApplied(entry.what.clone())));
        } else if strictly && history.may_have_begun(applied, trx) {
            return Err(Fault::wait_for_applier(Reason::DdlUnderWay(
                entry.what.clone(),
            )));
        } else if strictly && definition.is_mapped() {
            // The mapping is from a definition that the replica's rows have not met yet.
            let (name, what) = (name.clone(), entry.what.clone());
            return Err(Fault::wait_for_applier(Reason::DdlAhead { name, what }));
        }
    }
    match history.why_unreadable(table).filter(|_| strictly) {
        Some(reason) => Err(Fault::Refused(reason.clone())),
        None => Ok(()),
    }
}

/// A row that one table of the source lacks may rightly have come from another.
pub(super) async fn require_one_origin(
    servers: &mut Servers<'_>,
    local: &TableName,
    origin: &TableName,
) -> Result<(), Fault> {
    for schema in servers.replica.filters().source_schemas(&local.schema) {
        let other = TableName::new(schema, &*origin.name);
        if other.folded() != origin.folded()
            && matches!(servers.source.table(&other).await, Ok(Some(_)))
        {
            return Err(Fault::refused(merged(origin, &other, local)));
        }
    }
    Ok(())
}
