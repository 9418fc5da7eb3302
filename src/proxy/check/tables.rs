//! How the proxy reads the rows of each table that the stream names.

use std::sync::Arc;
use std::time::{Duration, Instant};

use protocol::TableMap;

use crate::history::SchemaCache;
use crate::reason::Reason;
use crate::report::Report;
use crate::server::{Replica, SqlError};
use crate::table::{Layout, Refusal, Table, TableFilter, TableName};

/// DDL in the stream ends a definition at once. This is for DDL run on the replica itself.
const LIFETIME: Duration = Duration::from_secs(30);

pub enum RowFormat {
    /// The replica does not apply them, the operator has left the table out, or it is a sequence.
    Ignored,
    Readable(Arc<Table>, Box<Layout>),
    Unreadable(TableName, Arc<Reason>),
}

pub struct Tables {
    filter: TableFilter,
    cache: SchemaCache<Option<Arc<RowFormat>>>,
    since: Instant,
}

impl Tables {
    pub fn new(filter: TableFilter) -> Self {
        Self {
            filter,
            cache: SchemaCache::default(),
            since: Instant::now(),
        }
    }

    pub fn forget(&mut self) {
        self.cache.forget();
        self.since = Instant::now();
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

    pub async fn load(
        &mut self,
        replica: &mut dyn Replica,
        report: &mut Report,
        map: &Arc<TableMap>,
    ) -> Result<(), SqlError> {
        let (table, definitions) = self.cache.entry(replica.filters(), map, |_| None);
        if table.format.is_some() {
            return Ok(());
        }
        let name = &table.name;
        let unreadable = |reason: Reason| RowFormat::Unreadable(name.clone(), reason.into());
        let format = match table.replicated && self.filter.includes(name) {
            false => RowFormat::Ignored,
            true => match definitions.get(replica, name).await {
                Ok(Ok(table)) => match Layout::new(&table, map) {
                    Ok(layout) => RowFormat::Readable(table, Box::new(layout)),
                    Err(mismatch) => unreadable(mismatch.into()),
                },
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
