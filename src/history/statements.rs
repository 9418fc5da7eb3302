//! Everything in the binlog that changes rows without logging their images.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use protocol::{Event, Outcome, Position, RowsKind, Statement, XaId};

use super::opaque::{Point, Scope};
use super::schema::{Ddl, DdlEntry, SchemaLog, leaves_rows_alone};
use super::{Moment, Window};
use crate::link::Link;
use crate::server::{Applied, Place, Stamp, Standing};
use crate::statement::{Change, Effect, Uses, classify_event, defines_program};
use crate::table::TableName;

/// Sorts after every event of a transaction.
const AT_THE_END: u32 = u32::MAX;

/// The tables that a change of a parent row can reach, directly or through others.
struct Descendants {
    on_update: Vec<Scope>,
    on_delete: Vec<Scope>,
    what: Arc<str>,
}

pub struct SideEffects {
    pub schema: SchemaLog,
    base: Applied,
    descendants: HashMap<TableName, Descendants>,
    /// Tables whose events were read for suspects.
    watched: HashSet<TableName>,
    /// Some of those were read under a definition that later DDL has shown to be the wrong one.
    misread: bool,
    /// Tables that were created in this stretch, and that no statement has copied rows into.
    unfilled: HashSet<TableName>,
    has_statement_writes: bool,
    /// The source has a trigger, view or function that the replica's catalog may not show yet.
    has_unseen_programs: bool,
    prepared: HashMap<XaId, Prepared>,
    /// For each prepared transaction that has ended, the one that ended it.
    resolved: HashMap<Place, Stamp>,
}

struct Prepared {
    stamp: Stamp,
    tables: Vec<TableName>,
}

impl SideEffects {
    pub(super) async fn new(
        link: &mut Link,
        mut schema: SchemaLog,
        base: &Applied,
    ) -> Result<Self> {
        schema.rebase(|stamp| base.standing(stamp) == Standing::Applied);
        Ok(Self {
            schema,
            base: base.clone(),
            descendants: descendants(link).await?,
            watched: HashSet::new(),
            misread: false,
            unfilled: HashSet::new(),
            has_statement_writes: false,
            has_unseen_programs: false,
            prepared: HashMap::new(),
            resolved: HashMap::new(),
        })
    }

    /// Whether the round must start again, now that it knows of more DDL.
    pub fn has_misread(&self) -> bool {
        self.misread
    }

    /// The commit or rollback of a prepared XA transaction, if the stream has reached it.
    pub fn resolution(&self, prepare: &Stamp) -> Option<&Stamp> {
        self.resolved.get(&prepare.mark.start)
    }

    pub(super) fn watch(&mut self, table: &TableName) {
        self.watched.insert(table.clone());
    }

    pub(super) async fn statement(
        &mut self,
        link: &mut Link,
        window: &mut Window,
        at: &Moment,
        event: &Event,
        statement: &Statement<'_>,
        touched: &[TableName],
    ) -> Result<()> {
        let place = event.start_position();
        let is_past = |base: &Applied| base.standing(&at.stamp) == Standing::Applied;
        let local = |link: &Link, name: &TableName| link.local_name(&name.schema, &name.name);
        let (what, scopes, ddl): (Arc<str>, Vec<Scope>, Vec<Ddl>) = match classify_event(statement)
        {
            Effect::Xa(..) => return Ok(()),
            Effect::Harmless if defines_program(statement) => {
                link.catalog.invalidate();
                self.has_unseen_programs |= !is_past(&self.base);
                // Earlier statements may have written through one that the catalog shows no more.
                let scopes = self.has_statement_writes.then_some(Scope::Everything);
                let what = format!("the change of a trigger, view or routine at {place}");
                (what.into(), Vec::from_iter(scopes), Vec::new())
            }
            Effect::Harmless => {
                if event.ends() == Some(&Outcome::Standalone) {
                    link.catalog.invalidate();
                }
                return Ok(());
            }
            Effect::RollbackToSavepoint => {
                let what = format!("the partial rollback at {place}");
                (what.into(), self.with_descendants(touched), Vec::new())
            }
            Effect::Write { tables, uses } => {
                let tables: Vec<_> = tables.iter().map(|name| local(link, name)).collect();
                let scopes = self.written_by(link, &tables, &uses).await?;
                let what = format!("the statement-format write at {place}");
                (what.into(), scopes, self.filled(&tables, &uses))
            }
            Effect::Ddl(changes) => {
                link.catalog.invalidate();
                let (mut scopes, mut ddl) = (Vec::new(), Vec::new());
                for mut change in changes {
                    let table = local(link, &change.table);
                    match &mut change.change {
                        Change::Create { .. } => _ = self.unfilled.insert(table.clone()),
                        Change::Fill(uses) => {
                            let tables = [table];
                            scopes.extend(self.written_by(link, &tables, uses).await?);
                            ddl.extend(self.filled(&tables, uses));
                            continue;
                        }
                        Change::Alter(operations) if leaves_rows_alone(operations) => continue,
                        Change::Rename { to } => {
                            *to = local(link, to);
                            scopes.push(Scope::table(to));
                        }
                        _ => {}
                    }
                    scopes.extend(self.with_descendants(std::slice::from_ref(&table)));
                    ddl.push(Ddl::Table(table, change.change));
                }
                (format!("the DDL at {place}").into(), scopes, ddl)
            }
            Effect::DropSchema(name) => {
                let schema = link.local_name(&name, "").schema;
                let what = format!("the DROP DATABASE at {place}");
                (
                    what.into(),
                    vec![Scope::schema(&schema)],
                    vec![Ddl::DropSchema(schema)],
                )
            }
            Effect::Unknown => {
                link.catalog.invalidate();
                let what = format!("the unrecognised statement at {place}");
                (what.into(), vec![Scope::Everything], vec![Ddl::Unknown])
            }
        };

        if !self.schema.has(at.order()) {
            let past = is_past(&self.base);
            for ddl in ddl {
                let entry = DdlEntry {
                    at: *at,
                    ddl,
                    past,
                    what: what.clone(),
                };
                self.misread |= past && self.watched.iter().any(|table| entry.concerns(table));
                self.schema.add(entry);
            }
        }
        mark(&self.base, window, at, scopes, &what);
        Ok(())
    }

    /// All that a statement with these targets may have written.
    async fn written_by(
        &mut self,
        link: &mut Link,
        tables: &[TableName],
        uses: &Uses,
    ) -> Result<Vec<Scope>> {
        self.has_statement_writes = true;
        let replica = &mut link.pair.replica;
        let indirect = link.catalog.indirect_writers(replica).await?;
        let may_write_elsewhere = self.has_unseen_programs || indirect.are_reached(tables, uses);
        Ok(match may_write_elsewhere {
            true => vec![Scope::Everything],
            false => self.with_descendants(tables),
        })
    }

    fn filled(&mut self, tables: &[TableName], uses: &Uses) -> Vec<Ddl> {
        let is_first_copy =
            |table: &&TableName| !uses.reads.is_empty() && self.unfilled.remove(*table);
        tables
            .iter()
            .filter(is_first_copy)
            .cloned()
            .map(Ddl::Filled)
            .collect()
    }

    pub(super) fn incident(&self, window: &mut Window, at: &Moment, event: &Event, message: &str) {
        let what = format!("the incident at {} ({message})", event.start_position());
        mark(&self.base, window, at, [Scope::Everything], &what.into());
    }

    /// The log leaves out what a foreign key does to the children of a row.
    pub(super) fn cascade(
        &self,
        window: &mut Window,
        at: &Moment,
        parent: &TableName,
        kind: RowsKind,
    ) {
        if kind == RowsKind::Insert || self.descendants.is_empty() {
            return;
        }
        if let Some(reach) = self.descendants.get(&parent.folded()) {
            let scopes = match kind {
                RowsKind::Delete => &reach.on_delete,
                _ => &reach.on_update,
            };
            mark(&self.base, window, at, scopes.iter().cloned(), &reach.what);
        }
    }

    /// Row events count only once their transaction has committed.
    pub(super) fn outcome(
        &mut self,
        window: &mut Window,
        stamp: &Stamp,
        first_event: &Event,
        outcome: &Outcome,
        touched: &[TableName],
    ) {
        let (verb, scopes) = match outcome {
            Outcome::Commit | Outcome::Standalone => return,
            Outcome::XaPrepare(id) => {
                let prepared = Prepared {
                    stamp: *stamp,
                    tables: touched.to_vec(),
                };
                self.prepared.insert(id.clone(), prepared);
                ("XA transaction", self.with_descendants(touched))
            }
            Outcome::XaCommit(id) | Outcome::XaRollback(id) => {
                let scopes = match self.prepared.remove(id) {
                    Some(prepared) => {
                        self.resolved.insert(prepared.stamp.mark.start, *stamp);
                        self.with_descendants(&prepared.tables)
                    }
                    None => vec![Scope::Everything],
                };
                ("end of an XA transaction", scopes)
            }
            _ => ("rolled-back transaction", self.with_descendants(touched)),
        };
        let place = Position::new(first_event.file().clone(), stamp.mark.start.offset);
        let at = Moment {
            stamp: *stamp,
            event: AT_THE_END,
        };
        mark(
            &self.base,
            window,
            &at,
            scopes,
            &format!("the {verb} at {place}").into(),
        );
    }

    fn with_descendants(&self, tables: &[TableName]) -> Vec<Scope> {
        let mut scopes: Vec<Scope> = tables.iter().map(Scope::table).collect();
        for reach in tables
            .iter()
            .filter_map(|table| self.descendants.get(&table.folded()))
        {
            scopes.extend(reach.on_delete.iter().chain(&reach.on_update).cloned());
        }
        scopes
    }
}

fn mark(
    base: &Applied,
    window: &mut Window,
    at: &Moment,
    scopes: impl IntoIterator<Item = Scope>,
    what: &Arc<str>,
) {
    let long_applied = base.standing(&at.stamp) == Standing::Applied;
    for scope in scopes {
        let point = Point {
            at: *at,
            what: what.clone(),
        };
        window.opaque.add(scope, point, long_applied);
    }
}

async fn descendants(link: &mut Link) -> Result<HashMap<TableName, Descendants>> {
    let edges = match link.catalog.cascades(&mut link.pair.replica).await {
        // The guards refuse every write for an account that cannot see the keys.
        Err(error) if error.is_denied() => return Ok(HashMap::new()),
        edges => edges?,
    };
    let mut children: HashMap<TableName, Vec<_>> = HashMap::new();
    for edge in edges.iter() {
        children.entry(edge.parent.folded()).or_default().push(edge);
    }
    let reach = |parent: &TableName, deleted: bool| {
        let direct = children[parent].iter().filter(|edge| {
            if deleted {
                edge.on_delete
            } else {
                edge.on_update
            }
            .changes_children()
        });
        let mut found: indexmap::IndexSet<TableName> =
            direct.map(|edge| edge.child.folded()).collect();
        let mut visited = 0;
        while let Some(table) = found.get_index(visited) {
            let further = children.get(table).into_iter().flatten();
            found.extend(further.map(|edge| edge.child.folded()));
            visited += 1;
        }
        found.into_iter().map(Scope::Table).collect()
    };
    Ok(children
        .keys()
        .map(|parent| {
            let descendants = Descendants {
                on_update: reach(parent, false),
                on_delete: reach(parent, true),
                what: format!("a change of {parent}, which may cascade").into(),
            };
            (parent.clone(), descendants)
        })
        .collect())
}
