//! The replica's definitions of the tables that the stream names.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use protocol::TableMap;

use crate::connection::SqlError;
use crate::report::Report;
use crate::server::Replica;
use crate::table::{Layout, Refusal, Table, TableError, TableFilter, TableName};

/// DDL in the stream ends a definition at once. This is for DDL run on the replica itself.
const LIFETIME: Duration = Duration::from_secs(30);
const MOST_MAPS: usize = 4096;

/// How the rows of one table map are read.
pub enum RowFormat {
    /// The replica does not apply them, the operator has left the table out, or it is a sequence.
    Ignored,
    Readable(Arc<Table>, Box<Layout>),
    Unreadable(TableName, Arc<str>),
}

enum Definition {
    Usable(Arc<Table>),
    Sequence,
    Unusable(Arc<str>),
}

pub struct Tables {
    filter: TableFilter,
    definitions: HashMap<TableName, Definition>,
    /// By the address of the map, which is kept so that no other can take that address.
    readings: HashMap<usize, (Arc<TableMap>, Arc<RowFormat>)>,
    since: Instant,
}

impl Tables {
    pub fn new(filter: TableFilter) -> Self {
        Self {
            filter,
            definitions: HashMap::new(),
            readings: HashMap::new(),
            since: Instant::now(),
        }
    }

    pub fn forget(&mut self) {
        *self = Self::new(self.filter.clone());
    }

    pub fn forget_old(&mut self) {
        if self.since.elapsed() > LIFETIME {
            self.forget();
        } else if self.readings.len() > MOST_MAPS {
            self.readings.clear();
        }
    }

    /// What is known without asking the replica.
    pub fn cached(&self, map: &Arc<TableMap>) -> Option<Arc<RowFormat>> {
        Some(self.readings.get(&(Arc::as_ptr(map) as usize))?.1.clone())
    }

    pub async fn load(
        &mut self,
        replica: &mut dyn Replica,
        report: &mut Report,
        map: &Arc<TableMap>,
    ) -> Result<(), SqlError> {
        let address = Arc::as_ptr(map) as usize;
        if self.readings.contains_key(&address) {
            return Ok(());
        }
        let filters = &replica.channel().filters;
        let name = filters.local_name(map.schema(), map.name());
        let is_wanted = filters.replicates(&name.schema, &name.name) && self.filter.includes(&name);
        if is_wanted && !self.definitions.contains_key(&name) {
            self.definitions
                .insert(name.clone(), definition(replica, report, &name).await?);
        }
        let reading = match self.definitions.get(&name) {
            None | Some(Definition::Sequence) => RowFormat::Ignored,
            Some(Definition::Unusable(reason)) => RowFormat::Unreadable(name, reason.clone()),
            Some(Definition::Usable(table)) => match Layout::new(table, map) {
                Ok(layout) => RowFormat::Readable(table.clone(), Box::new(layout)),
                Err(mismatch) => RowFormat::Unreadable(name, mismatch.to_string().into()),
            },
        };
        self.readings
            .insert(address, (map.clone(), Arc::new(reading)));
        Ok(())
    }
}

async fn definition(
    replica: &mut dyn Replica,
    report: &mut Report,
    name: &TableName,
) -> Result<Definition, SqlError> {
    let reason = match replica.table(name).await {
        Ok(Some(table)) => match table.require_key() {
            Ok(()) => return Ok(Definition::Usable(Arc::new(table))),
            Err(sequence @ Refusal::Sequence(_)) => {
                report.notice(sequence.to_string());
                return Ok(Definition::Sequence);
            }
            Err(refusal) => refusal.to_string(),
        },
        Ok(None) => format!("the replica has no table {name}; copy it from the source"),
        Err(TableError::Refused(refusal)) => refusal.to_string(),
        Err(TableError::Sql(error)) if error.is_denied() => {
            format!("{error}; grant SELECT on it, or leave it out with --ignore-tables")
        }
        Err(TableError::Sql(error)) => return Err(error),
    };
    Ok(Definition::Unusable(reason.into()))
}
