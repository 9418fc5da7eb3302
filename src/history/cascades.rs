//! The tables that foreign keys carry a change of a parent row into, which the log does not show.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use protocol::{RowsEvent, RowsKind, TableMap};

use super::opaque::AffectedTables;
use crate::catalog::Reference;
use crate::rule::Opacity;
use crate::server::Replica;
use crate::table::{Layout, ReferentialAction, Table, TableError, TableName};

/// By the folded name of the parent.
#[derive(Default)]
pub struct Cascades(HashMap<TableName, Descendants>);

#[derive(Default)]
struct Descendants {
    on_update: Vec<(AffectedTables, Opacity)>,
    on_delete: Vec<(AffectedTables, Opacity)>,
    /// The parent's columns that an update must change to have any effect.
    referenced: Vec<String>,
    /// Loaded at the parent's first update. The inner `None` means that it cannot be.
    definition: Option<Option<Table>>,
    layout: Option<(Arc<TableMap>, Layout)>,
}

impl Descendants {
    /// `None` when it cannot be told.
    fn keeps_referenced(&mut self, rows: &RowsEvent) -> Option<bool> {
        let (table, map) = (self.definition.as_ref()?.as_ref()?, rows.table());
        let stored = |name: &String| {
            table
                .position_of(name)
                .filter(|&at| table.columns[at].is_compared())
        };
        let columns: Vec<usize> = self.referenced.iter().map(stored).collect::<Option<_>>()?;
        let (_, layout) = match self.layout.take().filter(|(own, _)| Arc::ptr_eq(own, map)) {
            Some(same) => self.layout.insert(same),
            None => self
                .layout
                .insert((map.clone(), Layout::new(table, map).ok()?)),
        };
        for change in layout.changes(rows) {
            let change = change.ok()?;
            let (before, after) = layout.update(change.before?, change.after?).ok()?;
            // A partial image may leave out a generated column that changes.
            let stays = |&at: &usize| {
                before.cell(at) == after.cell(at)
                    && (before.cell(at).is_known() || !table.columns[at].is_generated())
            };
            if !columns.iter().all(stays) {
                return Some(false);
            }
        }
        Some(true)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum ParentChange {
    Update,
    Delete,
}

type Children<'a> = HashMap<TableName, Vec<&'a Reference>>;

impl Cascades {
    pub async fn read(replica: &mut dyn Replica) -> Result<Self> {
        Ok(Self::of(&replica.references().await?))
    }

    fn of(keys: &[Reference]) -> Self {
        let mut children = Children::new();
        for key in keys.iter().filter(|key| key.cascades()) {
            children.entry(key.parent.folded()).or_default().push(key);
        }
        let descendants = |parent: &TableName| {
            let what = format!("a change of {parent}, which may cascade").into();
            let on_update = children[parent]
                .iter()
                .filter(|key| key.on_update.changes_children());
            let descendants = Descendants {
                referenced: on_update
                    .flat_map(|key| key.parent_columns.clone())
                    .collect(),
                definition: None,
                layout: None,
                on_update: reach(&children, parent, ParentChange::Update, &what),
                on_delete: reach(&children, parent, ParentChange::Delete, &what),
            };
            (parent.clone(), descendants)
        };
        Self(children.keys().map(descendants).collect())
    }

    /// The catalog has a table under one of its names, and events may have either.
    pub fn note_rename(&mut self, from: &TableName, to: &TableName) {
        for (known, other) in [(from, to), (to, from)] {
            let Some(known) = self.0.get(&known.folded()) else {
                continue;
            };
            let (on_update, on_delete, referenced) = (
                known.on_update.clone(),
                known.on_delete.clone(),
                known.referenced.clone(),
            );
            let other = self.0.entry(other.folded()).or_default();
            for (own, more) in [
                (&mut other.on_update, on_update),
                (&mut other.on_delete, on_delete),
            ] {
                for point in more {
                    if !own
                        .iter()
                        .any(|it| it.0 == point.0 && it.1.what == point.1.what)
                    {
                        own.push(point);
                    }
                }
            }
            other.referenced = Vec::from_iter(IndexSet::<String>::from_iter(
                other.referenced.drain(..).chain(referenced),
            ));
        }
    }

    /// What a rows event of this kind may do to other tables.
    pub fn of_rows(&self, parent: &TableName, kind: RowsKind) -> &[(AffectedTables, Opacity)] {
        if kind == RowsKind::Insert || self.0.is_empty() {
            return &[];
        }
        match (self.0.get(&parent.folded()), kind) {
            (None, _) => &[],
            (Some(descendants), RowsKind::Delete) => &descendants.on_delete,
            (Some(descendants), _) => &descendants.on_update,
        }
    }

    /// Whether an update is seen to change no referenced column. The event must have been logged
    /// under the definition that the replica has.
    pub async fn is_harmless(
        &mut self,
        replica: &mut dyn Replica,
        parent: &TableName,
        update: &RowsEvent,
    ) -> Result<bool> {
        let is_known = self.definition(replica, parent).await?.is_some();
        let descendants = self.0.get_mut(&parent.folded());
        Ok(descendants.is_none_or(|it| is_known && it.keeps_referenced(update) == Some(true)))
    }

    /// The replica's definition of a parent, if it can be read.
    pub async fn definition(
        &mut self,
        replica: &mut dyn Replica,
        parent: &TableName,
    ) -> Result<Option<&Table>> {
        let Some(descendants) = self.0.get_mut(&parent.folded()) else {
            return Ok(None);
        };
        if descendants.definition.is_none() {
            descendants.definition = Some(match replica.table(parent).await {
                Err(TableError::Sql(error)) if !error.is_denied() => return Err(error.into()),
                loaded => loaded.ok().flatten(),
            });
        }
        Ok(descendants
            .definition
            .iter()
            .flatten()
            .find(|table| table.name == *parent))
    }

    /// The tables, and all that any write to them can reach.
    pub fn with_descendants(&self, tables: &[TableName]) -> Vec<AffectedTables> {
        let parents = tables
            .iter()
            .filter_map(|table| self.0.get(&table.folded()));
        let reached = parents.flat_map(|parent| parent.on_delete.iter().chain(&parent.on_update));
        let own = tables.iter().map(AffectedTables::table);
        own.chain(reached.map(|(scope, _)| scope.clone())).collect()
    }
}

fn reach(
    children: &Children<'_>,
    parent: &TableName,
    cause: ParentChange,
    what: &Arc<str>,
) -> Vec<(AffectedTables, Opacity)> {
    let mut changes = IndexSet::from([(parent.clone(), cause)]);
    let mut only_removes = IndexMap::<TableName, bool>::new();
    let mut visited = 0;
    while let Some((table, cause)) = changes.get_index(visited).cloned() {
        visited += 1;
        for key in children.get(&table).into_iter().flatten() {
            let (effect, removes) = match (cause, key.on_delete, key.on_update) {
                (ParentChange::Delete, ReferentialAction::Restrict, _)
                | (ParentChange::Update, _, ReferentialAction::Restrict) => {
                    continue;
                }
                (ParentChange::Delete, ReferentialAction::Cascade, _) => {
                    (ParentChange::Delete, true)
                }
                (ParentChange::Update, _, ReferentialAction::Cascade) => {
                    (ParentChange::Update, false)
                }
                (ParentChange::Delete, ReferentialAction::SetNull, _)
                | (ParentChange::Update, _, ReferentialAction::SetNull) => {
                    (ParentChange::Update, true)
                }
            };
            *only_removes.entry(key.child.folded()).or_insert(true) &= removes;
            changes.insert((key.child.folded(), effect));
        }
    }
    let point = |(table, only_removes)| {
        let what = what.clone();
        (AffectedTables::Table(table), Opacity { what, only_removes })
    };
    only_removes.into_iter().map(point).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use ReferentialAction::{Cascade, Restrict, SetNull};

    #[test]
    fn each_action_passes_on_only_what_it_can_cause() {
        let name = |name: &str| TableName::new("d", name);
        let key = |parent, child, on_delete, on_update| Reference {
            name: String::new(),
            child: name(child),
            parent: name(parent),
            parent_columns: Vec::new(),
            on_delete,
            on_update,
        };
        let cascades = Cascades::of(&[
            key("a", "b", Cascade, Cascade),
            key("b", "c", SetNull, Restrict),
            key("c", "d", Restrict, Cascade),
            key("c", "e", Cascade, Restrict),
        ]);
        let reached = |kind| -> Vec<_> {
            let points = cascades.of_rows(&name("a"), kind).iter();
            let pair = |(scope, opacity): &(AffectedTables, Opacity)| {
                (scope.clone(), opacity.only_removes)
            };
            points.map(pair).collect()
        };
        let table = |table, only_removes| (AffectedTables::Table(name(table)), only_removes);
        let by_delete = [table("b", true), table("c", true), table("d", false)];
        assert_eq!(reached(RowsKind::Delete), by_delete);
        assert_eq!(reached(RowsKind::Update), [table("b", false)]);
        assert_eq!(reached(RowsKind::Insert), []);
    }
}
