//! Turns the parents and children of rows into keys that can be made suspects.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use indexmap::IndexMap;

use super::rows::Rows;
use crate::history::TableId;
use crate::reason::{Reason, Relative};
use crate::server::{Fault, Servers};
use crate::suspects::children::FoundChild;
use crate::table::{Key, Refusal, Row, TableName};

pub struct FoundRelative {
    /// An index into the rows given.
    pub of: usize,
    pub relative: Relative,
    /// The error says why the rule cannot judge it.
    pub key: Result<(TableId, Key), Arc<Reason>>,
    /// At the replica's position the parent may be a row with another key.
    pub is_guess: bool,
}

impl Rows {
    /// The parents that the replica lacks for these rows.
    pub async fn missing_parents(
        &mut self,
        servers: &mut Servers<'_>,
        id: TableId,
        rows: &[Row],
    ) -> Result<Vec<FoundRelative>, Fault> {
        let table = self.table(id).clone();
        if table.foreign_keys.is_empty() || rows.is_empty() {
            return Ok(Vec::new());
        }
        let missing = servers.replica.missing_parents(&table, rows).await?;
        let mut found = Vec::new();
        for same_key in missing.chunk_by(|a, b| a.foreign_key == b.foreign_key) {
            let foreign_key = same_key[0].foreign_key;
            let reference = &table.foreign_keys[foreign_key];
            let relative = |of, key| FoundRelative {
                of,
                relative: Relative::Parent(reference.parent.clone()),
                key,
                is_guess: false,
            };
            let parent_id = match self.track_relative(servers, &reference.parent).await? {
                Ok(id) => id,
                Err(reason) => {
                    found.extend(
                        same_key
                            .iter()
                            .map(|it| relative(it.of, Err(reason.clone()))),
                    );
                    continue;
                }
            };
            let parent = self.table(parent_id).clone();
            let orphans: Vec<Row> = same_key.iter().map(|it| rows[it.of].clone()).collect();
            let mut keys: Vec<_> = orphans
                .iter()
                .map(|row| parent.referenced_key(reference, row))
                .collect();
            // Only the source knows how it spells a key, and what row has a value outside the key.
            let mut guesses = vec![false; keys.len()];
            if keys.contains(&None) || !parent.spells_key_like(&table, reference) {
                let theirs = self.source_table(servers, parent_id).await?;
                let present = servers
                    .source
                    .parent_keys(&table, foreign_key, &theirs, &orphans)
                    .await?;
                // That the source has no such row now holds for a replica that has caught up.
                let end = servers.binlog_end().await?;
                guesses.fill(servers.replica.status().await?.executed < Some(end));
                for parent in present {
                    (keys[parent.with], guesses[parent.with]) = (Some(parent.key), true);
                }
            }
            for ((it, key), is_guess) in same_key.iter().zip(keys).zip(guesses) {
                let key = key.map(|key| (parent_id, key));
                found.push(FoundRelative {
                    is_guess,
                    ..relative(it.of, key.ok_or_else(|| Reason::ParentNotOnSource.into()))
                });
            }
        }
        Ok(found)
    }

    pub async fn keys_of_children(
        &mut self,
        servers: &mut Servers<'_>,
        children: Vec<FoundChild>,
    ) -> Result<Vec<FoundRelative>, Fault> {
        let (mut found, mut tables) = (Vec::new(), HashMap::new());
        for FoundChild { of, name, row, .. } in children {
            if row.is_ok() && !tables.contains_key(&name) {
                tables.insert(name.clone(), self.track_relative(servers, &name).await?);
            }
            let key = row.and_then(|child| {
                let id = tables[&name].clone()?;
                let key = self.table(id).key_of(&child.row);
                Ok((
                    id,
                    key.ok_or_else(|| Reason::from(Refusal::JsonWithoutKey(name.clone())))?,
                ))
            });
            found.push(FoundRelative {
                of,
                relative: Relative::Child(name),
                key,
                is_guess: false,
            });
        }
        Ok(found)
    }

    /// The same for the rows that skipped cascades would have changed. Where one would have got
    /// another key and the source has no such row, nothing says where it has gone since. The change
    /// is then given an error and no row, since deleting the old ones would lose them unseen.
    pub async fn keys_of_cascades(
        &mut self,
        servers: &mut Servers<'_>,
        children: Vec<FoundChild>,
    ) -> Result<Vec<FoundRelative>, Fault> {
        let is_moved: Vec<bool> = children.iter().map(|it| it.is_moved).collect();
        let mut found = self.keys_of_children(servers, children).await?;
        let mut moved = IndexMap::<TableId, (Vec<usize>, Vec<Key>)>::new();
        for (at, relative) in found.iter().enumerate().filter(|(at, _)| is_moved[*at]) {
            if let Ok((id, key)) = &relative.key {
                moved.entry(*id).or_default().extend([(at, key.clone())]);
            }
        }
        let mut lost = HashSet::new();
        for (id, (places, keys)) in moved {
            let theirs = self.source_table(servers, id).await?;
            let present = servers.source.present_rows(&theirs, &keys).await?;
            for (at, _) in places
                .into_iter()
                .zip(keys)
                .filter(|(_, key)| !present.contains_key(key))
            {
                found[at].key = Err(Reason::CascadeLost.into());
                lost.insert(found[at].of);
            }
        }
        found.retain(|it| match &it.key {
            Ok(_) => !lost.contains(&it.of),
            Err(cause) => **cause != Reason::RelativeNotReplicated,
        });
        Ok(found)
    }

    /// Starts following a table that no event need have named.
    async fn track_relative(
        &mut self,
        servers: &mut Servers<'_>,
        name: &TableName,
    ) -> Result<Result<TableId, Arc<Reason>>, Fault> {
        if let Some(id) = self.history.window.find_table(name) {
            return Ok(Ok(id));
        }
        let filters = servers.replica.filters();
        let schemas = filters.source_schemas(&name.schema).into_iter();
        let mut origins: Vec<_> = schemas.map(|it| TableName::new(it, &*name.name)).collect();
        if origins.len() > 1
            || (servers.replica.facts().lowers_table_names
                && !servers.source.facts().lowers_table_names)
        {
            origins = servers.source.tables_named(&name.name).await?;
            origins.retain(|it| filters.local_name(&it.schema, &it.name) == *name);
        }
        let on_source = match &origins[..] {
            [origin] if filters.replicates(&name.schema, &name.name) => origin.clone(),
            _ => return Ok(Err(Reason::RelativeNotReplicated.into())),
        };
        let objection = if !self.history.setup.filter.includes(name) {
            Reason::RelativeLeftOut
        } else if servers.source.logs_schema(&on_source.schema).await? == Some(false) {
            Reason::RelativeNotLogged
        } else {
            return Ok(self
                .history
                .track(servers, name, on_source)
                .await?
                .map_err(Arc::new));
        };
        Ok(Err(objection.into()))
    }
}
