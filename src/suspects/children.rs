//! Finds the replica's rows that refer to rows which are to be deleted or changed.

use std::collections::HashSet;
use std::sync::Arc;

use indexmap::IndexSet;

use crate::catalog::Reference;
use crate::history::Definitions;
use crate::reason::Reason;
use crate::rule::Held;
use crate::server::{Replica, SqlError};
use crate::table::{
    Cell, ForeignKey, ReferentialAction, Refusal, Row, Table, TableError, TableName,
};

/// A row as it is, and what is to become of it.
pub type ParentChange = (Row, Held);

pub struct FoundChild {
    /// An index into the changes given.
    pub of: usize,
    pub name: TableName,
    /// An error stands for any number of rows.
    pub row: Result<ChildRow, Arc<Reason>>,
    /// It is not on the replica, but is what a cascade would make of a row there, under another key.
    pub is_moved: bool,
}

pub struct ChildRow {
    pub table: Arc<Table>,
    pub row: Row,
    foreign_key: usize,
    action: ReferentialAction,
}

pub struct ChildFinder<'a> {
    pub replica: &'a mut dyn Replica,
    pub definitions: &'a mut Definitions,
}

impl ChildFinder<'_> {
    /// The rows that would lose their parent, by these keys that point at its table.
    pub async fn orphaned(
        &mut self,
        parent: &Table,
        inbound: &[Reference],
        changes: &[ParentChange],
    ) -> Result<Vec<FoundChild>, SqlError> {
        self.find(parent, inbound, changes, &|_, _| true).await
    }

    /// The rows that would make the server reject a change, also at the end of a cascade.
    pub async fn in_the_way(
        &mut self,
        parent: &Arc<Table>,
        changes: Vec<ParentChange>,
    ) -> Result<Vec<FoundChild>, SqlError> {
        if changes.is_empty() {
            return Ok(Vec::new());
        }
        let references = self.replica.references().await?;
        let matters = |child: &TableName, action| {
            action == ReferentialAction::Restrict || leads_to_restrict(&references, child)
        };
        let mut found = self.follow_cascades(parent, changes, &matters).await?;
        found.retain(|child| {
            !child
                .row
                .as_ref()
                .is_ok_and(|it| it.action.changes_children())
        });
        Ok(found)
    }

    /// The rows that cascades would change, to any depth: as they are, and as they would become.
    pub async fn reached_by_cascade(
        &mut self,
        parent: &Arc<Table>,
        changes: Vec<ParentChange>,
    ) -> Result<Vec<FoundChild>, SqlError> {
        if changes.is_empty() {
            return Ok(Vec::new());
        }
        self.follow_cascades(parent, changes, &|_, action| action.changes_children())
            .await
    }

    async fn follow_cascades(
        &mut self,
        parent: &Arc<Table>,
        changes: Vec<ParentChange>,
        matters: &(dyn Fn(&TableName, ReferentialAction) -> bool + Sync),
    ) -> Result<Vec<FoundChild>, SqlError> {
        let references = self.replica.references().await?;
        let (mut found, mut seen) = (Vec::new(), HashSet::new());
        let mut todo = vec![(parent.clone(), Vec::from_iter(0..changes.len()), changes)];
        while let Some((parent, causes, changes)) = todo.pop() {
            let inbound: Vec<_> = inbound(&references, &parent.name).cloned().collect();
            let first_new = todo.len();
            for child in self.find(&parent, &inbound, &changes, matters).await? {
                let (after, of) = (&changes[child.of].1, causes[child.of]);
                let reached = match child.row {
                    Ok(reached) if reached.action.changes_children() => reached,
                    _ => {
                        found.push(FoundChild { of, ..child });
                        continue;
                    }
                };
                let result = reached.after_cascade(&parent, after);
                if !seen.insert((
                    child.name.clone(),
                    reached.row.clone(),
                    reached.foreign_key,
                    result.clone(),
                )) {
                    continue;
                }
                let table = &reached.table;
                let moved = result
                    .clone()
                    .filter(|it| table.key_of(it) != table.key_of(&reached.row));
                for (row, is_moved) in [(Some(reached.row.clone()), false), (moved, true)] {
                    found.extend(row.map(|row| FoundChild {
                        of,
                        name: child.name.clone(),
                        row: Ok(ChildRow {
                            row,
                            table: table.clone(),
                            ..reached
                        }),
                        is_moved,
                    }));
                }
                let change = (reached.row, result);
                match todo[first_new..]
                    .last_mut()
                    .filter(|it| it.0.name == reached.table.name)
                {
                    Some((_, causes, changes)) => {
                        causes.push(of);
                        changes.push(change);
                    }
                    None => todo.push((reached.table, vec![of], vec![change])),
                }
            }
        }
        Ok(found)
    }

    async fn find(
        &mut self,
        parent: &Table,
        inbound: &[Reference],
        changes: &[ParentChange],
        matters: &(dyn Fn(&TableName, ReferentialAction) -> bool + Sync),
    ) -> Result<Vec<FoundChild>, SqlError> {
        let affected = |columns: &[String]| {
            let is_affected = |(before, after): &ParentChange| {
                parent.differ_in(columns, &Some(before.clone()), after)
            };
            Vec::from_iter((0..changes.len()).filter(|&of| is_affected(&changes[of])))
        };
        let mut found = Vec::new();
        let felt = inbound
            .iter()
            .filter(|key| !affected(&key.parent_columns).is_empty());
        for name in IndexSet::<&TableName>::from_iter(felt.map(|key| &key.child)) {
            let unknown = |reason: Reason| {
                let (reason, own) = (
                    Arc::new(reason),
                    inbound.iter().filter(|key| key.child == *name),
                );
                let causes = own.flat_map(|key| affected(&key.parent_columns));
                causes.map(move |of| FoundChild {
                    of,
                    name: name.clone(),
                    row: Err(reason.clone()),
                    is_moved: false,
                })
            };
            let table = match self.definitions.get(self.replica, name).await {
                Err(error) if error.is_denied() => Err(Reason::SelectDenied(error.to_string())),
                loaded => loaded?,
            };
            let points_here = |key: &ForeignKey| key.parent.folded() == parent.name.folded();
            let table = match table {
                Ok(table) if table.foreign_keys.iter().any(points_here) => table,
                other => {
                    found.extend(unknown(
                        other
                            .err()
                            .unwrap_or(Refusal::DefinitionChanged(name.clone()).into()),
                    ));
                    continue;
                }
            };
            for (foreign_key, key) in table
                .foreign_keys
                .iter()
                .enumerate()
                .filter(|it| points_here(it.1))
            {
                let action = |of: usize| {
                    if changes[of].1.is_none() {
                        key.on_delete
                    } else {
                        key.on_update
                    }
                };
                let mut causes = affected(&key.parent_columns);
                // The answer is the same for every delete, and for every update.
                let wanted = [key.on_delete, key.on_update].map(|action| matters(name, action));
                causes.retain(|&of| wanted[usize::from(changes[of].1.is_some())]);
                let rows: Vec<Row> = causes.iter().map(|&of| changes[of].0.clone()).collect();
                match self
                    .replica
                    .children(&table, foreign_key, parent, &rows)
                    .await
                {
                    Ok(children) => found.extend(children.into_iter().map(|child| FoundChild {
                        of: causes[child.of],
                        name: name.clone(),
                        row: Ok(ChildRow {
                            table: table.clone(),
                            row: child.row,
                            foreign_key,
                            action: action(causes[child.of]),
                        }),
                        is_moved: false,
                    })),
                    Err(TableError::Refused(refusal)) => found.extend(unknown(refusal.into())),
                    Err(TableError::Sql(error)) => return Err(error),
                }
            }
        }
        Ok(found)
    }
}

impl ChildRow {
    /// What its foreign key makes of it when its parent becomes `after`.
    fn after_cascade(&self, parent: &Table, after: &Held) -> Held {
        let key = &self.table.foreign_keys[self.foreign_key];
        let mut cells: Vec<_> = self.row.cells().collect();
        for (&at, name) in key.columns.iter().zip(&key.parent_columns) {
            let cell = match self.action {
                ReferentialAction::SetNull => Cell::Null,
                _ => {
                    let after = after.as_ref()?;
                    parent
                        .position_of(name)
                        .map_or(Cell::Unknown, |at| after.cell(at))
                }
            };
            // A partial image leaves out what stays.
            if cell.is_known() {
                cells[at] = cell;
            }
        }
        Some(Row::from_cells(cells))
    }
}

pub fn inbound<'a>(
    references: &'a [Reference],
    parent: &TableName,
) -> impl Iterator<Item = &'a Reference> + use<'a> {
    let parent = parent.folded();
    references
        .iter()
        .filter(move |key| key.parent.folded() == parent)
}

/// Whether a cascade into the table can end at a key that does not pass it on.
fn leads_to_restrict(references: &[Reference], table: &TableName) -> bool {
    let mut reached = IndexSet::from([table]);
    let mut visited = 0;
    while let Some(&table) = reached.get_index(visited) {
        for key in inbound(references, table) {
            if [key.on_delete, key.on_update].contains(&ReferentialAction::Restrict) {
                return true;
            }
            reached.insert(&key.child);
        }
        visited += 1;
    }
    false
}
