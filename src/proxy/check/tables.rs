//! How the proxy reads the rows of each table that the stream names.

use std::sync::Arc;
use std::time::{Duration, Instant};

use protocol::TableMap;

use crate::history::{Definitions, SchemaCache, as_replicated, explain_mismatch};
use crate::reason::Reason;
use crate::report::Report;
use crate::server::{Servers, SqlError};
use crate::suspects::children::inbound;
use crate::suspects::fixers::{FIXERS, Fixer};
use crate::table::{Layout, Refusal, Table, TableFilter, TableName};

/// DDL in the stream ends a definition at once. This is for DDL run on the replica itself.
const LIFETIME: Duration = Duration::from_secs(30);

pub enum RowFormat {
    /// The replica does not apply them, the operator has left the table out, or it is a sequence.
    Ignored,
    Readable(Box<ReadableTable>),
    Unreadable(TableName, Arc<Reason>),
}

pub struct ReadableTable {
    pub table: Arc<Table>,
    pub layout: Layout,
    /// The fixers that can find something for its changes.
    pub fixers: Vec<&'static dyn Fixer>,
}

pub struct Tables {
    filter: TableFilter,
    cache: SchemaCache<Option<Arc<RowFormat>>>,
    since: Instant,
    /// The replica's foreign keys must be read again too.
    has_forgotten: bool,
}

impl Tables {
    pub fn new(filter: TableFilter) -> Self {
        Self {
            filter,
            cache: SchemaCache::default(),
            since: Instant::now(),
            has_forgotten: false,
        }
    }

    pub fn forget(&mut self) {
        self.cache.forget();
        (self.since, self.has_forgotten) = (Instant::now(), true);
    }

    pub fn forget_old(&mut self) {
        match self.since.elapsed() > LIFETIME {
            true => self.forget(),
            false => self.cache.trim(),
        }
    }

    /// What is known without asking the replica.
    pub fn cached(&self, map: &Arc<TableMap>) -> Option<Arc<RowFormat>> {
        self.cache.get(map)?.format.clone()
    }

    pub fn definitions(&mut self) -> &mut Definitions {
        self.cache.definitions()
    }

    pub async fn load(
        &mut self,
        servers: &mut Servers<'_>,
        report: &mut Report,
        map: &Arc<TableMap>,
    ) -> Result<(), SqlError> {
        if std::mem::take(&mut self.has_forgotten) {
            servers.replica.forget_schema();
        }
        let (table, definitions) = self.cache.entry(servers.replica.filters(), map, |_| None);
        if table.format.is_some() {
            return Ok(());
        }
        let name = &table.name;
        let unreadable = |reason: Reason| RowFormat::Unreadable(name.clone(), reason.into());
        let format = match table.replicated && self.filter.includes(name) {
            false => RowFormat::Ignored,
            true => match definitions.get(servers.replica, name).await {
                Ok(Ok(table)) => read_as(servers, table, map)
                    .await?
                    .map_or_else(unreadable, RowFormat::Readable),
                Ok(Err(sequence @ Reason::Table(Refusal::Sequence(_)))) => {
                    report.notice(sequence.to_string());
                    RowFormat::Ignored
                }
                Ok(Err(reason)) => unreadable(reason),
                Err(error) if error.is_denied() => {
                    unreadable(Reason::SelectDenied(error.to_string()))
                }
                Err(error) => return Err(error),
            },
        };
        table.format = Some(Arc::new(format));
        Ok(())
    }
}

async fn read_as(
    servers: &mut Servers<'_>,
    table: Arc<Table>,
    map: &TableMap,
) -> Result<Result<Box<ReadableTable>, Reason>, SqlError> {
    let on_source = TableName::new(map.schema(), map.name());
    let table = as_replicated(servers, table, &on_source, Some(map)).await?;
    let layout = match Layout::new(&table, map) {
        Ok(layout) => layout,
        Err(mismatch) => {
            return Ok(Err(
                explain_mismatch(servers, &table, &on_source, mismatch).await?
            ));
        }
    };
    let is_parent = inbound(&servers.replica.references().await?, &table.name)
        .next()
        .is_some();
    let fixers = FIXERS
        .iter()
        .copied()
        .filter(|fixer| fixer.may_lead(&table, is_parent))
        .collect();
    Ok(Ok(Box::new(ReadableTable {
        table,
        layout,
        fixers,
    })))
}
