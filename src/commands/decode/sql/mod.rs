//! `--format sql` and `--flashback`: statements that redo or undo the selected changes.
//!
//! Nothing is printed until the whole range has been read, so that a refusal or a damaged file
//! never leaves half a script in a pipe to a server.

mod literal;
mod script;
mod session;
mod side_effects;
mod spool;
mod statements;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use anyhow::Result;
use protocol::{Body, Event, Outcome, Position, RowsEvent, RowsKind, Statement};

use super::definitions::Definitions;
use super::range::transaction_start;
use super::statement::{abridged, savepoint_name};
use super::style::TableStyle;
use super::text::push_heading;
use super::warnings::Occurrences;
use super::{Output, Printer};
use crate::dialect::{Dialect, Flavour};
use crate::report::printable;
use crate::statement::{Effect, TableChange, classify_event};
use crate::table::{TableFilter, TableName};
use script::Script;
use side_effects::{Cascades, time_zone_warnings, trigger_warnings};
use statements::{Statements, TableWriter};

/// The smallest default `max_allowed_packet` of any server or client.
const SMALLEST_PACKET: usize = 4 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Direction {
    #[default]
    Redo,
    Undo,
}

impl Direction {
    fn statement_for(self, logged: RowsKind) -> RowsKind {
        match (self, logged) {
            (Self::Undo, RowsKind::Insert) => RowsKind::Delete,
            (Self::Undo, RowsKind::Delete) => RowsKind::Insert,
            (_, kind) => kind,
        }
    }
}

/// The range holds something that SQL cannot redo or undo exactly.
#[derive(Debug, thiserror::Error)]
#[error("no SQL was printed: {0}")]
pub struct Refused(pub(super) String);

impl Refused {
    fn table(rows: &RowsEvent, table: &TableName, why: &str) -> Self {
        let end = rows.end_position();
        Self(format!(
            "at {end}, {table} {why}. To go on without the table, use --ignore-tables"
        ))
    }

    fn event(event: &Event, what: &str) -> Self {
        let (start, end) = (transaction_start(event), event.end_position());
        Self(format!(
            "the range has {what}. Stop before it with --until {start}, or begin after it with --from {end}"
        ))
    }
}

#[derive(Default)]
pub struct SqlScript {
    direction: Direction,
    filter: TableFilter,
    /// That of the server that wrote the log.
    dialect: Option<Dialect>,
    script: Script,
    tables: BTreeMap<TableName, ScriptTable>,
    comment: Option<Comment>,
    cascades: Cascades,
    longest_statement: usize,
    /// Where the last transaction in the range ends.
    end: Option<Position>,
    rolled_back: Occurrences,
    unfinished: u64,
    /// Rows events of a transaction that began in an earlier relay log.
    begun_earlier: Occurrences,
    prepared_earlier: Occurrences,
    other_statement_writes: Occurrences,
}

struct ScriptTable {
    writer: TableWriter,
    /// The kinds of statement that the script has for the table.
    kinds: Vec<RowsKind>,
}

/// The original statement, which stands above those that are made from its rows.
struct Comment {
    line: String,
    has_rows: bool,
}

impl Printer for SqlScript {
    fn format(&mut self, format: &protocol::FormatDescription) {
        let flavour = if format.is_mariadb() {
            Flavour::MariaDb
        } else {
            Flavour::MySql
        };
        let dialect = Dialect::from_version(&format.server_version);
        self.dialect = dialect.map(|dialect| Dialect { flavour, ..dialect });
    }

    fn event(&mut self, event: &Event, _: &mut Output) -> Result<()> {
        if event.begins().is_some() {
            self.comment = None;
            self.unfinished += u64::from(self.script.roll_back());
        }
        match event.body() {
            Body::Annotation(text) => {
                self.end_statement()?;
                self.comment = Some(Comment {
                    line: format!("-- {}\n", abridged(text, None)),
                    has_rows: false,
                });
            }
            Body::Rows(rows) if rows.kind() != RowsKind::Insert && has_unlogged_cascades(rows) => {
                let table = TableName::new(rows.table().schema(), rows.table().name());
                if !self.filter.includes(&table) {
                    self.cascades.unlogged.add(&table, rows.kind(), None);
                }
            }
            Body::Statement(statement) => self.statement(event, statement)?,
            Body::Incident(_) => {
                let what = "an incident, where the source failed to log some changes";
                return Err(Refused::event(event, what).into());
            }
            _ => {}
        }
        match event.ends() {
            Some(outcome) => self.end_transaction(event, outcome),
            None => Ok(()),
        }
    }

    fn rows(
        &mut self,
        event: &Event,
        rows: &RowsEvent,
        style: &TableStyle,
        _: &mut Output,
    ) -> Result<()> {
        if event.transaction().is_none() {
            self.begun_earlier.add(event);
            return Ok(());
        }
        let name = TableName::new(rows.table().schema(), rows.table().name());
        let dialect = self
            .dialect
            .ok_or_else(|| Refused("the log does not give its server's version".into()))?;
        let writer = || TableWriter::new(rows, style, dialect, self.direction);
        let table = match self.tables.entry(name.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(ScriptTable {
                writer: writer()?,
                kinds: Vec::new(),
            }),
        };
        if !Arc::ptr_eq(&table.writer.map, rows.table()) {
            table.writer = writer()?;
        }
        if self.direction == Direction::Undo && table.writer.is_sequence() {
            return Ok(());
        }
        let statements = table.writer.write(rows, style)?;
        let kind = self.direction.statement_for(rows.kind());
        if !table.kinds.contains(&kind) {
            table.kinds.push(kind);
        }
        let changed = Some(&statements.changed);
        if has_unlogged_cascades(rows) {
            self.cascades.unlogged.add(&name, rows.kind(), changed);
            self.cascades.caused.add(&name, kind, changed);
        } else if rows.flags() & RowsEvent::NO_FOREIGN_KEY_CHECKS == 0 {
            self.cascades.logged.add(&name, rows.kind(), changed);
        }
        self.push(event, rows, statements)
    }
}

/// Otherwise the statements run with `foreign_key_checks=0`, as a replica applies such rows.
fn has_unlogged_cascades(rows: &RowsEvent) -> bool {
    rows.flags() & (RowsEvent::NO_FOREIGN_KEY_CHECKS | RowsEvent::CASCADES_ARE_LOGGED) == 0
}

impl SqlScript {
    pub fn new(direction: Direction, filter: TableFilter) -> Self {
        Self {
            direction,
            filter,
            script: Script::new(direction),
            ..Self::default()
        }
    }

    fn push(&mut self, event: &Event, rows: &RowsEvent, statements: Statements) -> Result<()> {
        if !self.script.is_open() {
            let mut heading = Vec::new();
            push_heading(&mut heading, event);
            self.script.open(&heading)?;
        }
        if let Some(comment) = &mut self.comment
            && !std::mem::replace(&mut comment.has_rows, true)
            && self.direction == Direction::Redo
        {
            self.script.push(comment.line.as_bytes())?;
        }
        self.longest_statement = self.longest_statement.max(statements.longest);
        let mut text = statements.text;
        let under = |text: &str, name, value, usual| {
            format!("SET {name} = {value};\n{text}SET {name} = {usual};\n")
        };
        if statements.needs_lax_mode {
            text = under(&text, "sql_mode", session::LAX_MODE, session::STRICT_MODE);
        }
        if !has_unlogged_cascades(rows) {
            text = under(&text, "foreign_key_checks", "0", "1");
        }
        let is_mariadb = self.dialect.is_some_and(|dialect| dialect.is_mariadb());
        if is_mariadb && rows.flags() & RowsEvent::NO_CHECK_CONSTRAINT_CHECKS != 0 {
            text = under(&text, "check_constraint_checks", "0", "1");
        }
        Ok(self.script.push(text.as_bytes())?)
    }

    fn end_statement(&mut self) -> Result<()> {
        match self.comment.take() {
            Some(comment) if comment.has_rows && self.direction == Direction::Undo => {
                Ok(self.script.push(comment.line.as_bytes())?)
            }
            _ => Ok(()),
        }
    }

    fn end_transaction(&mut self, event: &Event, outcome: &Outcome) -> Result<()> {
        self.end_statement()?;
        self.end = Some(event.end_position());
        let is_dropped = match outcome {
            Outcome::Rollback => self.script.roll_back(),
            Outcome::XaRollback(id) => self.script.roll_back_prepared(id),
            Outcome::XaPrepare(id) => return Ok(self.script.prepare(id)?),
            Outcome::XaCommit(id) => {
                if !self.script.commit_prepared(id)? {
                    self.prepared_earlier.add(event);
                }
                false
            }
            _ => return Ok(self.script.commit()?),
        };
        if is_dropped {
            self.rolled_back.add(event);
        }
        Ok(())
    }

    /// A statement spells names as its author did, and the server may ignore their case.
    fn is_selected(&self, table: &TableName) -> bool {
        self.filter.includes(table) || self.filter.includes(&table.folded())
    }

    fn statement(&mut self, event: &Event, statement: Statement<'_>) -> Result<()> {
        self.end_statement()?;
        let what = match classify_event(&statement) {
            Effect::Write { tables, .. } => {
                let Some(table) = tables.iter().find(|it| self.is_selected(it)) else {
                    self.other_statement_writes.add(event);
                    return Ok(());
                };
                format!(
                    "a write to {table} in statement format, which has no rows (binlog_format is not ROW)"
                )
            }
            Effect::Ddl(changes) => {
                match (changes.iter().flat_map(TableChange::names)).find(|it| self.is_selected(it))
                {
                    Some(table) => {
                        format!("DDL on {table}, which --tables or --ignore-tables can leave out")
                    }
                    None => return Ok(()),
                }
            }
            Effect::DropSchema(schema) if self.filter.may_include_schema(&schema) => {
                format!("DDL that drops the database {schema}")
            }
            Effect::Unknown => "a statement that may have changed any table".into(),
            Effect::RollbackToSavepoint => {
                if savepoint_name(&statement).is_some_and(|name| self.script.roll_back_to(&name)) {
                    return Ok(());
                }
                "a rollback to a savepoint whose place in the log is not certain".into()
            }
            _ => {
                if let Some(name) = savepoint_name(&statement) {
                    self.script.set_savepoint(name);
                }
                return Ok(());
            }
        };
        let text = abridged(statement.text, statement.client_collation);
        let what = format!("{what}: {text}");
        Err(Refused::event(event, &what).into())
    }

    /// For after the whole range has been read.
    pub async fn print(
        mut self,
        definitions: Option<&Definitions>,
        out: &mut Output,
    ) -> Result<()> {
        self.unfinished += u64::from(self.script.roll_back());
        let mut warnings = self.omissions();
        // An empty script too can lack the rows of a cascade.
        warnings.extend(self.hazards(definitions).await?);
        let warnings: Vec<_> = warnings.iter().map(|it| printable(it)).collect();
        warnings.iter().for_each(|it| tracing::warn!("{it}"));
        if self.script.is_empty() {
            return Ok(());
        }

        out.write(
            match self.direction {
                Direction::Redo => "-- Redoes the logged changes.\n",
                Direction::Undo => "-- Undoes the logged changes, last first.\n",
            }
            .as_bytes(),
        )?;
        for warning in warnings {
            out.write(format!("-- Warning: {warning}\n").as_bytes())?;
        }
        if !self
            .tables
            .values()
            .all(|it| it.writer.has_only_ascii_names())
        {
            out.write(session::CLIENT_CHARSET.as_bytes())?;
        }
        out.write(session::opening().as_bytes())?;
        for (name, table) in &self.tables {
            if table.writer.definition.is_none() {
                out.write(session::require_plain_columns(name).as_bytes())?;
            }
        }
        self.script.copy(|bytes: &[u8]| out.write(bytes))?;
        out.write(session::closing().as_bytes())?;
        Ok(())
    }

    fn omissions(&self) -> Vec<String> {
        let unfinished = self.unfinished + self.script.undecided() as u64;
        let omissions = [
            self.rolled_back.describe("transactions that are left out as they were rolled back"),
            (unfinished > 0).then(|| {
                format!("transactions that are left out as their end is not in the range: {unfinished}")
            }),
            self.begun_earlier.describe("rows events that are left out as their transaction began before the input"),
            self.prepared_earlier.describe(
                "XA transactions that are left out as they were prepared before the range, though they commit in it",
            ),
            self.other_statement_writes.describe(
                "writes to other tables in statement format, which a trigger, view or function may have passed on to these",
            ),
        ];
        let sequences = self
            .tables
            .iter()
            .filter(|(_, table)| table.kinds.is_empty());
        let sequences = sequences
            .map(|(name, _)| format!("the sequence {name} is not set back to its earlier value"));
        omissions.into_iter().flatten().chain(sequences).collect()
    }

    async fn hazards(&self, definitions: Option<&Definitions>) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        if self.longest_statement > SMALLEST_PACKET {
            warnings.push(format!(
                "the longest statement needs a max_allowed_packet of {}M, on the server and in the client",
                (self.longest_statement >> 20) + 1
            ));
        }
        let Some(definitions) = definitions else {
            warnings.push(
                "without --upstream the tables' definitions are unknown: the SQL fires any triggers that they have, \
                 lacks what foreign keys cascaded, and stops at once if it finds generated columns"
                    .into(),
            );
            return Ok(warnings);
        };
        let mut sql = definitions.connect().await?;
        for (name, table) in &self.tables {
            match &table.writer.definition {
                _ if table.kinds.is_empty() => continue,
                Some(definition) => {
                    warnings.extend(trigger_warnings(&mut sql, definition, &table.kinds).await?);
                    if table.kinds != [RowsKind::Delete] {
                        warnings.extend(time_zone_warnings(&mut sql, definition).await?);
                    }
                }
                None => warnings.push(format!(
                    "the definition of {name} is unknown: the SQL fires any triggers that it has, \
                     and stops at once if it finds generated columns"
                )),
            }
            let later = definitions
                .last_write(name)
                .filter(|&at| Some(at) > self.end.as_ref());
            if let (Direction::Undo, Some(later)) = (self.direction, later) {
                warnings.push(format!(
                    "{name} was changed again after the range, last at {later}; where that touched the \
                     same rows, the SQL overwrites it, finds no row or meets a duplicate key"
                ));
            }
        }
        let is_redo = self.direction == Direction::Redo;
        let cascades = self
            .cascades
            .warnings(&mut sql, |it| self.is_selected(it), is_redo);
        warnings.extend(cascades.await?);
        Ok(warnings)
    }
}
