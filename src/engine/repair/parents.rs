//! A row cannot be inserted without its parent, so a missing parent is a suspect too.

use super::Repairer;
use crate::engine::compare::Group;
use crate::events::Outcome;
use crate::history::{Suspect, TableId};
use crate::reason::Reason;
use crate::server::Fault;
use crate::table::{ForeignKey, Key, Row, Table, TableName};

impl Repairer<'_, '_> {
    /// Returns the groups that can be written now.
    pub(super) async fn see_to_parents(
        &mut self,
        id: TableId,
        mut groups: Vec<Group>,
    ) -> Result<Vec<Group>, Fault> {
        let table = self.rows.table(id).clone();
        if table.foreign_keys.is_empty() {
            return Ok(groups);
        }
        let mut owners = Vec::new();
        let mut rows = Vec::new();
        for (number, group) in groups.iter().enumerate() {
            for case in &group.cases {
                if let Some(row) = &case.expected.held {
                    owners.push((number, case.suspect));
                    rows.push(row.clone());
                }
            }
        }

        let mut is_held = vec![false; groups.len()];
        for missing in self.servers.replica.missing_parents(&table, &rows).await? {
            let (number, child) = owners[missing.of];
            let found = self
                .find_parent(child, &table, missing.foreign_key, &rows[missing.of])
                .await;
            let name = &table.foreign_keys[missing.foreign_key].parent;
            let fault = match found.map(|parent| (parent, self.rows.states.outcome(parent))) {
                Err(fault) => fault,
                Ok((parent, None)) if groups[number].suspects().contains(&parent) => continue,
                Ok((_, Some(Outcome::WouldRepair))) => continue,
                // The rule has found that the source had no such parent either.
                Ok((_, Some(Outcome::InSync | Outcome::Repaired))) => {
                    groups[number].has_orphans = true;
                    continue;
                }
                Ok((_, Some(_))) => Fault::refused(Reason::ParentRefused(name.clone())),
                Ok((_, None)) => Fault::busy(Reason::ParentPending(name.clone())),
            };
            is_held[number] = true;
            self.rows
                .fail(self.events, groups[number].suspects(), fault)?;
        }
        let mut is_held = is_held.into_iter();
        groups.retain(|_| is_held.next() == Some(false));
        Ok(groups)
    }

    async fn find_parent(
        &mut self,
        child: Suspect,
        table: &Table,
        foreign_key: usize,
        row: &Row,
    ) -> Result<Suspect, Fault> {
        let reference = &table.foreign_keys[foreign_key];
        let name = &reference.parent;
        let unknown =
            |cause: Reason| Fault::refused(Reason::ParentUnknown(name.clone(), cause.into()));
        let on_source = match self.servers.replica.filters().source_schemas(&name.schema)[..] {
            [schema]
                if self
                    .servers
                    .replica
                    .filters()
                    .replicates(&name.schema, &name.name) =>
            {
                TableName::new(schema, &*name.name)
            }
            _ => {
                return Err(unknown(Reason::ParentNotReplicated));
            }
        };
        if self.servers.source.logs_schema(&on_source.schema).await? == Some(false) {
            return Err(unknown(Reason::ParentNotLogged));
        }
        let id = self
            .rows
            .history
            .track(self.servers, name, on_source)
            .await?
            .map_err(unknown)?;
        let parent = self.rows.table(id).clone();
        let key = match referenced_key(reference, &parent, row) {
            Some(key) => key,
            None => {
                let parent = self.rows.source_table(self.servers, id).await?;
                let found = self
                    .servers
                    .source
                    .parent_key(table, foreign_key, &parent, row);
                found
                    .await?
                    .ok_or_else(|| unknown(Reason::ParentNotOnSource))?
            }
        };
        Ok(self.rows.admit(child, id, key))
    }
}

/// The parent's key, if the child holds it in a form that has only one spelling.
fn referenced_key(reference: &ForeignKey, parent: &Table, row: &Row) -> Option<Key> {
    let cell = |&column: &usize| {
        let column = &parent.columns[column];
        let part = reference
            .parent_columns
            .iter()
            .position(|name| column.is_named(name))?;
        column
            .data_type
            .text_charset()
            .is_none()
            .then(|| row.cell(reference.columns[part]))
    };
    let cells: Vec<_> = parent
        .key_columns()
        .iter()
        .map(cell)
        .collect::<Option<_>>()?;
    (cells.len() == reference.columns.len()).then(|| Key::from_cells(cells))
}
