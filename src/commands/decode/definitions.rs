//! The source's table definitions, for the events that they are known to describe.
//!
//! A definition is today's, and an event may be older than an `ALTER` that swapped two columns of
//! one type. So after loading a definition we read the log to its end, and use the definition only
//! for events after the last DDL on that table.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Result, bail};
use protocol::{Body, Event, Position, Statement, TableMap};

use super::range::transaction_start;
use crate::connection::Sql;
use crate::fake_replica::{BinlogStream, Start};
use crate::mysql::RemoteBinlog;
use crate::statement::{Effect, Operation, SchemaChange, classify_event};
use crate::table::{Layout, Table, TableName};

pub struct Definitions {
    source: RemoteBinlog,
    /// The events come from files, which need not be this source's.
    is_for_files: bool,
    /// SQL needs more than names, and to know of later writes.
    is_for_sql: bool,
    verified_file: Option<Arc<str>>,
    ahead: Option<Lookahead>,
    loaded: HashMap<TableName, Loaded>,
    warned: HashSet<TableName>,
}

struct Loaded {
    /// Or why there is none.
    table: Result<Arc<Table>, String>,
    /// The definition is no newer than this.
    log_end: Option<Position>,
}

struct Lookahead {
    start: Position,
    stream: BinlogStream,
    last_ddl: HashMap<DdlScope, Position>,
    last_new_key: HashMap<DdlScope, Position>,
    last_write: HashMap<TableName, Position>,
}

/// What a statement may have redefined. Names are in lower case, as the server may ignore case.
#[derive(PartialEq, Eq, Hash)]
enum DdlScope {
    Table(TableName),
    Schema(String),
    Everything,
}

impl DdlScope {
    fn table(name: &TableName) -> Self {
        Self::Table(name.folded())
    }

    fn around(name: &TableName) -> [Self; 3] {
        [
            Self::table(name),
            Self::Schema(name.schema.to_lowercase()),
            Self::Everything,
        ]
    }

    /// The tables that get a unique key, which their earlier rows need not have obeyed.
    fn keyed_by(statement: Statement<'_>) -> Vec<Self> {
        let Effect::Ddl(changes) = classify_event(&statement) else {
            return Vec::new();
        };
        let new_key = Operation::AddIndex { unique: true };
        (changes.iter())
            .filter(|ddl| matches!(&ddl.change, SchemaChange::Alter(all) if all.contains(&new_key)))
            .map(|ddl| Self::table(&ddl.table))
            .collect()
    }

    fn redefined_by(statement: Statement<'_>) -> Vec<Self> {
        let keeps_columns = |operation: &Operation| {
            matches!(
                operation,
                Operation::Neutral | Operation::AddIndex { .. } | Operation::DropIndex { .. }
            )
        };
        match classify_event(&statement) {
            Effect::Ddl(changes) => (changes.iter())
                .filter(|ddl| match &ddl.change {
                    SchemaChange::Rows => false,
                    SchemaChange::Alter(operations) => !operations.iter().all(keeps_columns),
                    _ => true,
                })
                .flat_map(|ddl| ddl.names().map(Self::table))
                .collect(),
            Effect::DropSchema(schema) => vec![Self::Schema(schema.to_lowercase())],
            Effect::Unknown => vec![Self::Everything],
            _ => vec![],
        }
    }
}

impl Definitions {
    pub fn new(source: RemoteBinlog, is_for_files: bool, is_for_sql: bool) -> Self {
        Self {
            source,
            is_for_files,
            is_for_sql,
            verified_file: None,
            ahead: None,
            loaded: HashMap::new(),
            warned: HashSet::new(),
        }
    }

    pub async fn connect(&self) -> Result<Sql> {
        Ok(Sql::connect(&self.source.endpoint).await?)
    }

    /// The table's last rows in the source's log, as far as that has been read.
    pub fn last_write(&self, table: &TableName) -> Option<&Position> {
        self.ahead.as_ref()?.last_write.get(table)
    }

    /// Whether the key in a definition from [`Self::at`] may be newer than the event.
    pub fn may_have_newer_key(&self, event: &Event, table: &Table) -> bool {
        // A change of the primary key would have voided the definition.
        let has_primary = (table.unique_indexes.iter()).any(|index| index.name == "PRIMARY");
        let added = (self.ahead.as_ref())
            .and_then(|ahead| ahead.last_new_key.get(&DdlScope::table(&table.name)));
        !has_primary && added.is_some_and(|added| *added > event.end_position())
    }

    /// The definition under which this event was logged. If it is not known, says why, once.
    pub async fn at(&mut self, event: &Event, map: &TableMap) -> Option<Arc<Table>> {
        let name = TableName::new(map.schema(), map.name());
        let found = self.find(event, map, &name).await;
        let is_needed =
            map.lacks_temporal_digits() || map.columns().iter().any(|column| column.name.is_none());
        if let Err(cause) = &found
            && (is_needed || self.is_for_sql)
            && self.warned.insert(name.clone())
        {
            let (name, position) = (name.to_string(), event.start_position());
            let lacking = if is_needed {
                "column names"
            } else {
                "definition"
            };
            tracing::warn!(
                "no {lacking} for {} at {position}: {cause:#}",
                name.escape_debug()
            );
        }
        found.ok()
    }

    /// Takes note of a statement in the main stream, and tells whether it redefines anything.
    pub fn pass(&mut self, event: &Event, statement: Statement<'_>) -> bool {
        let (scopes, position) = (
            DdlScope::redefined_by(statement),
            Some(event.end_position()),
        );
        self.loaded.retain(|name, loaded| {
            position <= loaded.log_end
                || !DdlScope::around(name)
                    .iter()
                    .any(|scope| scopes.contains(scope))
        });
        !scopes.is_empty()
    }

    async fn find(
        &mut self,
        event: &Event,
        map: &TableMap,
        name: &TableName,
    ) -> Result<Arc<Table>> {
        let start = transaction_start(event);
        if self.is_for_files && self.verified_file.as_ref() != Some(event.file()) {
            self.verify(event, start.clone()).await?;
            self.verified_file = Some(event.file().clone());
        }
        if self.ahead.as_ref().is_some_and(|ahead| start < ahead.start) {
            self.ahead = None;
            self.loaded.clear();
        }
        if !self.loaded.contains_key(name) {
            let table = self
                .load(name, start)
                .await
                .map_err(|cause| format!("{cause:#}"));
            let log_end = self
                .ahead
                .as_ref()
                .and_then(|ahead| ahead.stream.position().cloned());
            self.loaded.insert(name.clone(), Loaded { table, log_end });
        }
        let table = self.loaded[name]
            .table
            .clone()
            .map_err(anyhow::Error::msg)?;
        let last_ddl = (self.ahead.iter())
            .flat_map(|ahead| DdlScope::around(name).map(|scope| ahead.last_ddl.get(&scope)))
            .max();
        if let Some(ddl) = last_ddl
            .flatten()
            .filter(|ddl| **ddl > event.end_position())
        {
            bail!("the statement that ends at {ddl} may have changed its columns since");
        }
        Layout::new(&table, map)?;
        Ok(table)
    }

    /// Checks that the source has this very event in this place.
    async fn verify(&self, event: &Event, start: Position) -> Result<()> {
        let mut stream = self.source.second_stream(Start::At(start)).await?;
        while let Some(theirs) = stream.next().await?
            && theirs.start_position() <= event.start_position()
        {
            if theirs.raw() == event.raw() {
                return Ok(());
            }
        }
        bail!("the file is not the source's {}", event.file())
    }

    async fn load(&mut self, name: &TableName, start: Position) -> Result<Arc<Table>> {
        let mut sql = self.connect().await?;
        let Some(table) = Table::load(&mut sql, name).await? else {
            bail!("the source no longer has the table");
        };
        // DDL is logged before its result shows, so whatever shaped this definition is in the log.
        let ahead = match &mut self.ahead {
            Some(ahead) => ahead,
            none => {
                let stream = self.source.second_stream(Start::At(start.clone())).await?;
                none.insert(Lookahead {
                    start,
                    stream,
                    last_ddl: HashMap::new(),
                    last_new_key: HashMap::new(),
                    last_write: HashMap::new(),
                })
            }
        };
        while let Some(event) = ahead.stream.next().await? {
            match event.body() {
                Body::Statement(statement) => {
                    let here = |scope| (scope, event.end_position());
                    (ahead.last_ddl)
                        .extend(DdlScope::redefined_by(statement).into_iter().map(here));
                    if self.is_for_sql {
                        (ahead.last_new_key)
                            .extend(DdlScope::keyed_by(statement).into_iter().map(here));
                    }
                }
                Body::Rows(rows) if self.is_for_sql => {
                    let table = TableName::new(rows.table().schema(), rows.table().name());
                    ahead.last_write.insert(table, event.end_position());
                }
                _ => {}
            }
        }
        Ok(Arc::new(table))
    }
}
