//! From a table map to the replica's table. Whoever sees DDL pass has it forget.

use std::collections::HashMap;
use std::sync::Arc;

use protocol::TableMap;

use crate::model::Filters;
use crate::reason::Reason;
use crate::server::{Replica, SqlError};
use crate::table::{Table, TableError, TableName};

const MOST_MAPS: usize = 4096;

/// The replica's definitions, by its own names.
#[derive(Default)]
pub struct Definitions(HashMap<TableName, Result<Arc<Table>, Reason>>);

impl Definitions {
    /// The inner error says why the table's rows cannot be compared.
    pub async fn get(
        &mut self,
        replica: &mut dyn Replica,
        name: &TableName,
    ) -> Result<Result<Arc<Table>, Reason>, SqlError> {
        if let Some(known) = self.0.get(name) {
            return Ok(known.clone());
        }
        let definition = match replica.table(name).await {
            Ok(Some(table)) => table
                .require_rows()
                .map(|()| Arc::new(table))
                .map_err(Reason::from),
            Ok(None) => Err(Reason::NotOnReplica(name.clone())),
            Err(TableError::Refused(refusal)) => Err(refusal.into()),
            Err(TableError::Sql(error)) => return Err(error),
        };
        self.0.insert(name.clone(), definition.clone());
        Ok(definition)
    }
}

pub struct MappedTable<T> {
    /// Keeps the address that it is filed under from being reused.
    _map: Arc<TableMap>,
    /// The replica's name for the table.
    pub name: TableName,
    pub replicated: bool,
    /// How the owner of the cache reads the map's rows.
    pub format: T,
}

pub struct SchemaCache<T> {
    definitions: Definitions,
    /// By the address of the map, which the decoder keeps for as long as its bytes repeat.
    maps: foldhash::HashMap<usize, MappedTable<T>>,
}

impl<T> Default for SchemaCache<T> {
    fn default() -> Self {
        Self {
            definitions: Definitions::default(),
            maps: foldhash::HashMap::default(),
        }
    }
}

impl<T> SchemaCache<T> {
    pub fn forget(&mut self) {
        *self = Self::default();
    }

    pub fn definitions(&mut self) -> &mut Definitions {
        &mut self.definitions
    }

    pub fn get(&self, map: &Arc<TableMap>) -> Option<&MappedTable<T>> {
        self.maps.get(&(Arc::as_ptr(map) as usize))
    }

    /// Call it between two uses, since it drops what `get` would have found.
    pub fn trim(&mut self) {
        if self.maps.len() > MOST_MAPS {
            self.maps.clear();
        }
    }

    pub fn entry(
        &mut self,
        filters: &Filters,
        map: &Arc<TableMap>,
        format: impl FnOnce(&TableName) -> T,
    ) -> (&mut MappedTable<T>, &mut Definitions) {
        let entry = self.maps.entry(Arc::as_ptr(map) as usize);
        let table = entry.or_insert_with(|| {
            let name = filters.local_name(map.schema(), map.name());
            MappedTable {
                _map: map.clone(),
                replicated: filters.replicates(&name.schema, &name.name),
                format: format(&name),
                name,
            }
        });
        (table, &mut self.definitions)
    }
}
