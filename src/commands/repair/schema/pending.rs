//! The statements in a stretch of the binlog.
//!
//! The source shows only its present definitions. One of them is also that of the replica's
//! position if no statement since can have changed it.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::Result;
use protocol::{
    Body, Event, Gtid, MySqlGtidSet, Outcome, Position, Statement, TableMap, Transaction,
};

use crate::catalog::IndirectWriters;
use crate::commands::repair::refusal::refuse;
use crate::server::{Replica, Start};
use crate::session::Session;
use crate::statement::{
    Effect, ObjectChange, Objects, SchemaChange, Words, classify_event, object_change,
};
use crate::table::{Layout, Table, TableName};

/// Any statement but a write.
#[derive(Clone)]
pub struct Ddl {
    pub transaction: Transaction,
    pub start: Position,
    /// Where its transaction ends, if that holds nothing else.
    pub end: Option<Position>,
    pub effect: Effect,
    pub object: Option<ObjectChange>,
    pub words: Words,
    /// Its beginning. It may hold a password, and is never shown.
    pub head: Vec<u8>,
    pub failed_on_source: bool,
    /// MySQL's position can trail its GTIDs.
    pub is_applied: bool,
}

/// A write in statement format, by folded names.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Write {
    pub tables: Vec<TableName>,
    reads: BTreeSet<String>,
    /// It may read and write any table, through a trigger, a view or a function.
    pub is_indirect: bool,
}

/// Something whose definition is taken from the source.
#[derive(Clone)]
pub enum Subject {
    Table(TableName),
    /// The name and the columns by which a foreign key refers to it.
    Parent(TableName),
    Schema(String),
    Account(String),
}

pub struct Pending {
    pub ddl: Vec<Ddl>,
    pub writes: BTreeSet<Write>,
    /// What each of the first transactions writes as a statement.
    pub first_writes: Vec<(Position, Vec<TableName>)>,
    /// Each way in which a table is logged, by its name without the schema.
    maps: HashMap<String, Vec<Arc<TableMap>>>,
    applied: MySqlGtidSet,
    read_until: Position,
}

const HEAD_BYTES: usize = 200;
/// Parallel workers fail within so many statements of the replica's position.
const FIRST_WRITES: usize = 1024;

impl Pending {
    pub async fn read(
        session: &mut Session,
        from: &Position,
        applied: MySqlGtidSet,
    ) -> Result<Self> {
        let mut pending = Self {
            ddl: Vec::new(),
            writes: BTreeSet::new(),
            first_writes: Vec::new(),
            maps: HashMap::new(),
            applied,
            read_until: from.clone(),
        };
        pending.advance(session).await?;
        Ok(pending)
    }

    /// Reads on to where the binlog ends now.
    pub async fn advance(&mut self, session: &mut Session) -> Result<()> {
        let end = session.servers().binlog_end().await?;
        if end == self.read_until {
            return Ok(());
        }
        let indirect = session.pair.replica.indirect_writers().await?;
        let start = Start::At(self.read_until.clone());
        let reading = session.binlog.scout(start, |event| {
            match event.body() {
                Body::Statement(statement) => self.add(event, &statement, &indirect),
                Body::TableMap(map) if !self.is_applied(event) => self.add_map(map),
                _ => {}
            }
            event.ends().is_none() || event.end_position() < end
        });
        reading.await?;
        self.read_until = end;
        Ok(())
    }

    fn is_applied(&self, event: &Event) -> bool {
        let gtid = event.transaction().and_then(|it| it.gtid);
        matches!(gtid, Some(Gtid::MySql(gtid)) if self.applied.contains(&gtid))
    }

    fn add_map(&mut self, map: &Arc<TableMap>) {
        let is_same =
            |it: &Arc<TableMap>| it.schema() == map.schema() && it.columns() == map.columns();
        match self.maps.get_mut(map.name()) {
            Some(known) if known.iter().any(is_same) => {}
            Some(known) => known.push(map.clone()),
            None => _ = self.maps.insert(map.name().to_owned(), vec![map.clone()]),
        }
    }

    /// DDL that the source ran off its binlog shows only in the rows that were logged before it.
    pub fn require_logged_as(&self, table: &Table) -> Result<()> {
        let name = &table.name;
        let maps = self.maps.get(&*name.name).into_iter().flatten();
        for map in maps.filter(|it| *it.schema() == *name.schema) {
            if let Err(mismatch) = Layout::new(table, map) {
                refuse!(
                    "the source's {name} does not fit the row events that the replica has yet to \
                     apply ({mismatch}), so it was altered with sql_log_bin=0; give the replica \
                     its former definition by hand, after `SET sql_log_bin = 0;`"
                );
            }
        }
        Ok(())
    }

    fn add(&mut self, event: &Event, statement: &Statement<'_>, indirect: &IndirectWriters) {
        let Some(&transaction) = event.transaction() else {
            return;
        };
        let start = Position::new(event.file().clone(), transaction.start);
        let is_alone = event.ends() == Some(&Outcome::Standalone);
        let is_applied = self.is_applied(event);
        match classify_event(statement) {
            Effect::Write { .. } if is_applied => {}
            Effect::Write { tables, uses } => {
                let is_name = |word: &String| !word.bytes().all(|it| it.is_ascii_digit());
                self.writes.insert(Write {
                    is_indirect: indirect.are_reached(&tables, &uses),
                    tables: tables.iter().map(TableName::folded).collect(),
                    reads: uses.reads.into_iter().filter(is_name).collect(),
                });
                if self.first_writes.len() < FIRST_WRITES {
                    self.first_writes.push((start, tables));
                }
            }
            Effect::Xa(..) | Effect::RollbackToSavepoint => {}
            Effect::Harmless if !is_alone => {}
            effect => self.ddl.push(Ddl {
                transaction,
                start,
                end: is_alone.then(|| event.end_position()),
                effect,
                object: object_change(statement),
                words: Words::of(statement.text),
                head: statement.text.iter().take(HEAD_BYTES).copied().collect(),
                failed_on_source: statement.error_code != 0,
                is_applied,
            }),
        }
    }

    /// `passed` is where a statement starts whose effect is wanted.
    pub fn require_settled(&self, subject: &Subject, passed: Option<&Position>) -> Result<()> {
        let mut others = self
            .ddl
            .iter()
            .filter(|it| !it.is_applied && Some(&it.start) != passed);
        let Some(ddl) = others.find(|it| it.may_change(subject)) else {
            return Ok(());
        };
        let name = match subject {
            Subject::Table(name) | Subject::Parent(name) => name.to_string(),
            Subject::Schema(name) => format!("the schema {name}"),
            Subject::Account(user) => format!("the account {user}"),
        };
        refuse!(
            "the statement at {}, which the replica has yet to apply, may change {name}, so the \
             source no longer shows what that was at the replica's position; make it so by hand, \
             from a backup or another replica, after `SET sql_log_bin = 0;`",
            ddl.start
        )
    }

    /// Whether the first that is heard of the table is that it comes into being.
    pub fn creates(&self, table: &TableName) -> bool {
        let table = table.folded();
        let mut changes =
            self.ddl
                .iter()
                .filter(|it| !it.is_applied)
                .flat_map(|ddl| match &ddl.effect {
                    Effect::Ddl(changes) => &changes[..],
                    _ => &[],
                });
        let first = changes.find(|it| it.names().any(|name| name.folded() == table));
        first.is_some_and(|first| match first.change {
            SchemaChange::Create { if_not_exists } => !if_not_exists,
            SchemaChange::Rename { .. } => first.table.folded() != table,
            _ => false,
        })
    }

    pub fn drops_trigger(&self) -> bool {
        let drops = |it: &ObjectChange| {
            !it.creates && matches!(it.objects, Objects::Programs("TRIGGER", _))
        };
        (self.ddl.iter()).any(|it| !it.is_applied && it.object.as_ref().is_some_and(drops))
    }

    pub fn may_write(&self, table: &TableName) -> bool {
        let table = table.folded();
        (self.writes.iter()).any(|it| it.is_indirect || it.tables.contains(&table))
    }

    /// These tables, and all that statements may have written from their rows. By folded names.
    pub fn spread(&self, tables: impl Iterator<Item = TableName>) -> BTreeSet<TableName> {
        let mut reached = BTreeSet::from_iter(tables.map(|it| it.folded()));
        loop {
            let reads = |write: &&Write| {
                (reached.iter())
                    .any(|it| write.tables.contains(it) || write.reads.contains(&*it.name))
            };
            let written = self
                .writes
                .iter()
                .filter(reads)
                .flat_map(|it| it.tables.clone());
            let copies = self.ddl.iter().filter_map(|ddl| match &ddl.effect {
                Effect::Ddl(changes) => Some(changes),
                _ => None,
            });
            let copies = copies.flatten().filter_map(|it| match &it.change {
                SchemaChange::Fill(uses)
                    if reached.iter().any(|it| uses.reads.contains(&*it.name)) =>
                {
                    Some(it.table.folded())
                }
                SchemaChange::Rename { to } if reached.contains(&it.table.folded()) => {
                    Some(to.folded())
                }
                _ => None,
            });
            let (known, more) = (reached.len(), Vec::from_iter(written.chain(copies)));
            reached.extend(more);
            if reached.len() == known {
                return reached;
            }
        }
    }
}

impl Ddl {
    fn may_change(&self, subject: &Subject) -> bool {
        let has = |word| self.words.name(word);
        match (&self.effect, subject) {
            (Effect::Unknown, _) => true,
            // Only these change what `SHOW CREATE USER` prints.
            (Effect::Harmless, Subject::Account(user)) => {
                ["user", "identified", "password", "require"]
                    .into_iter()
                    .any(has)
                    && self.words.may_name(user)
            }
            (_, Subject::Account(_)) => false,
            (Effect::Harmless | Effect::DropSchema(_), Subject::Schema(name)) => {
                (has("database") || has("schema")) && self.words.may_name(name)
            }
            (Effect::DropSchema(schema), Subject::Table(table) | Subject::Parent(table)) => {
                schema.to_lowercase() == *table.folded().schema
            }
            // `DROP TRIGGER` names no table, and the applier does not mind if the trigger is missing.
            (Effect::Harmless, Subject::Table(table)) => {
                has("trigger") && self.words.may_name(&table.name)
            }
            (Effect::Ddl(changes), Subject::Table(table) | Subject::Parent(table)) => {
                let is_parent = matches!(subject, Subject::Parent(_));
                changes.iter().any(|it| {
                    it.names().any(|name| name.folded() == table.folded())
                        && !(is_parent && it.change == SchemaChange::Rows)
                })
            }
            _ => false,
        }
    }
}
