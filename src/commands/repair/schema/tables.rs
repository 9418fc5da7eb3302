//! Plans for tables: to create one, to alter it, or to set it aside.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;

use super::alteration::{Alteration, Depth};
use super::definition::{Definition, KeyKind, KeyText};
use super::pending::Subject;
use super::plan::Planner;
use super::programs;
use super::unfilled::{Unfilled, Wait};
use crate::catalog::{Catalog, Reference};
use crate::commands::repair::refusal::{Refused, refuse};
use crate::connection::{Sql, explain_denial};
use crate::dialect::Action;
use crate::premises::require_stored;
use crate::quote;
use crate::server::Server;
use crate::settings::Role;
use crate::table::{Table, TableName};
use crate::verify::{Listed, list_tables};

const UNKNOWN_DATABASE: u16 = 1049;

/// `None` if there is no such schema.
pub async fn create_schema_statement(sql: &mut Sql, schema: &str) -> Result<Option<String>> {
    match sql
        .row(&format!(
            "SHOW CREATE DATABASE {}",
            quote::identifier(schema)
        ))
        .await
    {
        Err(error) if error.code() == Some(UNKNOWN_DATABASE) => Ok(None),
        row => Ok(row?.text(1).map(String::from)),
    }
}

/// Every foreign key, or an error if the account cannot see them all.
async fn references(sql: &mut Sql) -> Result<Arc<[Reference]>> {
    match Catalog::default().references(sql).await {
        Ok(references) => Ok(references),
        Err(error) => Err(explain_denial(sql, Action::SeeCatalog, error).await),
    }
}

/// The names of a table's triggers, and of the tables with a foreign key to it.
async fn dependants(sql: &mut Sql, table: &TableName) -> Result<[BTreeSet<TableName>; 2]> {
    let references = references(sql).await?;
    let inbound = references.iter().filter(|it| it.parent == *table);
    let children = inbound.map(|it| it.child.clone()).collect();
    let triggers = programs::triggers_of(sql, table).await?;
    Ok([BTreeSet::from_iter(triggers), children])
}

impl Planner<'_> {
    /// Creates the schema if the replica lacks it. Returns whether it does.
    pub async fn create_schema(&mut self, schema: &str) -> Result<bool> {
        if self.plan.schemas.iter().any(|it| it == schema) {
            return Ok(true);
        }
        let replica = &mut self.session.pair.replica.sql;
        if create_schema_statement(replica, schema).await?.is_some() {
            return Ok(false);
        }
        self.require_mirrored_schema(schema).await?;
        self.rely_on(Subject::Schema(schema.to_owned()))?;
        let source = &mut self.session.pair.source.sql;
        let Some(statement) = create_schema_statement(source, schema).await? else {
            refuse!("the source has no schema {schema} either, and its binlog does not say why");
        };
        self.plan.push(statement);
        self.plan.schemas.push(schema.to_owned());
        self.plan.remarks.push(format!(
            "the views, routines and events of {schema} are not created; `verify` lists the first two"
        ));
        Ok(true)
    }

    /// The same with all of its tables, less `except` and those that the applier will create.
    pub async fn restore_schema(&mut self, schema: &str, except: &[TableName]) -> Result<bool> {
        let is_planned = self.plan.schemas.iter().any(|it| it == schema);
        if is_planned || !self.create_schema(schema).await? {
            return Ok(is_planned);
        }
        let session = &mut *self.session;
        for (name, listed) in list_tables(&mut session.pair, &session.engine.policy.filter).await? {
            let is_due = *name.schema == *schema && matches!(listed, Listed::Replicated(_));
            if is_due && !except.contains(&name) && !self.pending.creates(&name) {
                self.conform(&name, Depth::Columns).await?;
            }
        }
        Ok(true)
    }

    /// Gives the replica's table the source's definition, and has its rows verified.
    pub async fn conform(&mut self, name: &TableName, depth: Depth<'_>) -> Result<()> {
        self.require_mirrored(name).await?;
        self.rely_on(Subject::Table(name.clone()))?;
        let pair = &mut self.session.pair;
        let Some(theirs) = Definition::load(&mut pair.source.sql, name).await? else {
            refuse!("the source has no table {name}, and its binlog does not say why");
        };
        let ours = Definition::load(&mut pair.replica.sql, name).await?;
        for (role, definition) in [
            (Role::Source, Some(&theirs)),
            (Role::Replica, ours.as_ref()),
        ] {
            match definition.map(|it| &it.table) {
                Some(table) if table.is_sequence() => refuse!(
                    "{name} is a sequence; copy what `SHOW CREATE SEQUENCE` gives on the source, \
                     after `SET sql_log_bin = 0;`, and run `st-replication-patcher verify \
                     --repair`"
                ),
                Some(table) => require_stored(table, role).map_err(Refused)?,
                None => {}
            }
        }
        if let Err(mismatch) = self.pending.require_logged_as(&theirs.table) {
            // DDL that has just been logged is the likelier cause.
            self.pending.advance(self.session).await?;
            self.rely_on(Subject::Table(name.clone()))?;
            return Err(mismatch);
        }
        let steps = self.plan.len();
        let changes_rows = match &ours {
            Some(ours) => self.alter(&theirs, ours, depth).await?,
            None => self.create(&theirs).await.map(|()| true)?,
        };
        let mut garbled = theirs.columns.iter().filter(|it| it.may_be_garbled());
        if let Some(column) = garbled.find(|it| self.plan.uses_since(steps, &it.text)) {
            refuse!(
                "the source prints a column of {name} as {}, where a question mark may stand for \
                 a 4-byte character; give the replica that definition by hand, after \
                 `SET sql_log_bin = 0;`",
                column.text
            );
        }
        let keys = theirs.table.foreign_keys.iter();
        for key in keys
            .filter(|it| it.parent != *name && self.plan.len() > steps)
            .collect::<Vec<_>>()
        {
            self.rely_on(Subject::Parent(key.parent.clone()))?;
        }
        let cascades = (theirs.table.foreign_keys.iter())
            .any(|it| it.on_delete.changes_children() || it.on_update.changes_children());
        self.plan
            .parents
            .extend(theirs.table.foreign_keys.iter().map(|it| it.parent.clone()));
        self.plan.unfilled.push(Unfilled {
            schema: name.schema.to_string(),
            table: name.name.to_string(),
            since: self.backlog.start.to_string(),
            wait: match cascades {
                _ if self.pending.may_write(name) => Wait::Statements,
                true => Wait::Cascades,
                false if self.backlog.has_unrecorded_gaps() => Wait::Workers,
                false => Wait::Nothing,
            },
            lacks_rows: changes_rows,
            is_new: ours.is_none(),
            lacks_triggers: ours.is_none(),
            is_applying: false,
        });
        Ok(())
    }

    async fn create(&mut self, theirs: &Definition) -> Result<()> {
        let name = &theirs.table.name;
        self.create_schema(&name.schema).await?;
        self.plan.push(theirs.create_statement());
        Ok(())
    }

    /// Returns whether the rows will need repair.
    async fn alter(
        &mut self,
        theirs: &Definition,
        ours: &Definition,
        depth: Depth<'_>,
    ) -> Result<bool> {
        let (name, replica) = (&ours.table.name, &mut self.session.pair.replica);
        let alteration = match Alteration::new(theirs, ours, depth, replica.dialect()) {
            Ok(alteration) => alteration,
            Err(what) => refuse!(
                "the {what} of {name} differs on the two servers; make it the source's by hand, \
                 after `SET sql_log_bin = 0;`, and run again"
            ),
        };
        if alteration.is_empty() {
            return Ok(false);
        }
        let is_writable = !replica.variables(&["read_only"]).await?.is_on("read_only");
        let table = name.quoted();
        let statement = |clauses: &[String]| {
            (!clauses.is_empty()).then(|| format!("ALTER TABLE {table} {}", clauses.join(", ")))
        };
        let mut statements = Vec::from_iter(statement(&alteration.before));
        let is_locked = is_writable && !alteration.endangered.is_empty();
        if !alteration.endangered.is_empty() {
            let copy = self.plan.aside(name).quoted();
            let columns = saved_columns(&ours.table, &alteration.endangered);
            let select = format!("SELECT {columns} FROM {table}");
            statements.push(format!(
                "CREATE TABLE {copy} ENGINE = InnoDB {select} LIMIT 0"
            ));
            // A value that a client wrote between the copy and the change would not be saved.
            statements
                .extend(is_locked.then(|| format!("LOCK TABLES {table} WRITE, {copy} WRITE")));
            statements.push(format!("INSERT INTO {copy} ({columns}) {select}"));
        }
        statements.extend(statement(&alteration.clauses));
        statements.extend(is_locked.then(|| "UNLOCK TABLES".to_owned()));
        statements.extend(statement(&alteration.after));
        statements.into_iter().for_each(|it| self.plan.push(it));
        Ok(alteration.changes_rows)
    }

    /// Triggers and the foreign keys of other tables go with a table that is renamed, and not with
    /// its definition.
    pub async fn require_same_dependants(&mut self, names: &[TableName]) -> Result<()> {
        let pair = &mut self.session.pair;
        for name in names {
            if Definition::load(&mut pair.replica.sql, name)
                .await?
                .is_some()
                && dependants(&mut pair.replica.sql, name).await?
                    != dependants(&mut pair.source.sql, name).await?
            {
                refuse!(
                    "the statement gives the name of one table to another, and the replica's \
                     {name} has other triggers or children than the source's; create the tables \
                     that it lacks after `SET sql_log_bin = 0;`, start the SQL thread, and run \
                     `st-replication-patcher verify --repair`"
                );
            }
        }
        Ok(())
    }

    /// Moves the replica's tables to a schema of their own.
    pub async fn set_aside(&mut self, mut names: Vec<TableName>) -> Result<()> {
        // A foreign key would follow its parent there.
        let references = references(&mut self.session.pair.replica.sql).await?;
        while let Some(key) = (references.iter())
            .find(|key| names.contains(&key.parent) && !names.contains(&key.child))
        {
            if !self.pending.creates(&key.child) {
                refuse!(
                    "the replica's {} is in the way, and its {} has the foreign key {} to it; drop \
                     that key after `SET sql_log_bin = 0;`, and run again",
                    key.parent,
                    key.child,
                    key.name
                );
            }
            names.push(key.child.clone());
        }
        let mut moves = Vec::new();
        for name in &names {
            self.require_mirrored(name).await?;
            let replica = &mut self.session.pair.replica.sql;
            let Some(ours) = Definition::load(replica, name).await? else {
                continue;
            };
            // A table with triggers cannot change its schema.
            for trigger in programs::triggers_of(replica, name).await? {
                self.save_and_drop("TRIGGER", &trigger).await?;
            }
            // Such a key would hold up the applier's deletes, or let them cascade into the copy.
            let is_foreign = |it: &&KeyText| it.kind == KeyKind::Foreign;
            let keys = ours.keys.iter().filter(is_foreign);
            let drops = Vec::from_iter(
                keys.map(|it| format!("DROP FOREIGN KEY {}", quote::identifier(&it.name))),
            );
            if !drops.is_empty() {
                self.save_text("TABLE", name, &ours.create_statement());
                self.plan.push(format!(
                    "ALTER TABLE {} {}",
                    name.quoted(),
                    drops.join(", ")
                ));
            }
            moves.push(format!(
                "{} TO {}",
                name.quoted(),
                self.plan.aside(name).quoted()
            ));
        }
        if !moves.is_empty() {
            self.plan.push(format!("RENAME TABLE {}", moves.join(", ")));
        }
        Ok(())
    }

    /// Refuses what would leave a table that cannot be filled, or let its wrong rows spread.
    pub async fn require_fillable(&mut self) -> Result<()> {
        let references = references(&mut self.session.pair.replica.sql).await?;
        let mut rows = 0;
        for entry in self.plan.unfilled.iter().filter(|it| it.lacks_rows) {
            let (name, pair) = (entry.name(), &mut self.session.pair);
            let is_parent =
                self.plan.parents.contains(&name) || references.iter().any(|it| it.parent == name);
            if is_parent && !self.allowed.allow_inbound_fks {
                refuse!(
                    "foreign keys point at {name}; add --allow-inbound-fks to have its rows written, with no cascade"
                );
            }
            let gets_triggers = entry.lacks_triggers
                && !programs::triggers_of(&mut pair.source.sql, &name)
                    .await?
                    .is_empty();
            let has_triggers = !entry.is_new
                && !programs::triggers_of(&mut pair.replica.sql, &name)
                    .await?
                    .is_empty();
            // Some rows then come after the triggers, which the applier must not run without.
            let is_written_late = gets_triggers && entry.wait == Wait::Workers;
            if (has_triggers || is_written_late) && !self.allowed.allow_triggers {
                refuse!(
                    "{name} has triggers; add --allow-triggers to have its rows written, firing none"
                );
            }
            if entry.wait == Wait::Statements {
                let spreads = self.pending.spread([name.clone()].into_iter()).len() > 1
                    || self.pending.writes.iter().any(|it| it.is_indirect);
                // The source no longer shows which table such a trigger was on.
                let had_triggers = entry.is_new && self.pending.drops_trigger();
                if spreads || is_parent || has_triggers || gets_triggers || had_triggers {
                    refuse!(
                        "the replica has yet to apply writes in statement format, so the rows of \
                         {name} can be proven only after them, and other tables may depend on \
                         those rows meanwhile; load the table from a backup or another replica at \
                         {}",
                        entry.since
                    );
                }
            }
            if let Some(most) = self
                .session
                .engine
                .policy
                .limits
                .max_rows
                .filter(|_| entry.is_new)
            {
                let limit = most.saturating_add(1);
                let query = format!(
                    "SELECT COUNT(*) FROM (SELECT 1 FROM {} LIMIT {limit}) rows_",
                    name.quoted()
                );
                rows += pair
                    .source
                    .sql
                    .scan_row(&query)
                    .await?
                    .and_then(|it| it.parse(0))
                    .unwrap_or(limit);
                if rows > most {
                    refuse!(
                        "to fill {name} takes more rows than --max-rows {most}; raise the limit"
                    );
                }
            }
        }
        Ok(())
    }
}

/// Without a key, only the other columns tell whose value it was.
fn saved_columns(table: &Table, endangered: &[String]) -> String {
    let columns = table.columns.iter().enumerate().filter(|(at, column)| {
        table.is_keyless() || table.key_columns().contains(at) || endangered.contains(&column.name)
    });
    Vec::from_iter(columns.map(|(_, it)| quote::identifier(&it.name))).join(", ")
}
