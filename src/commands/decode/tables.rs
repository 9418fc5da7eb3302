//! What has been worked out about each table map seen.

use std::sync::Arc;

use foldhash::HashMap;
use protocol::{Event, Statement, TableMap};

use super::definitions::Definitions;
use super::style::TableStyle;
use crate::table::{Table, TableFilter, TableName};

/// The number of columns remembered, beyond which all is forgotten.
const MAX_COLUMNS: usize = 100_000;

#[derive(Default)]
pub struct Tables {
    /// Shared with forks, since a copy of a pattern starts with a cold cache.
    filter: Arc<TableFilter>,
    pub definitions: Option<Definitions>,
    wants_names: bool,
    known: Vec<KnownTable>,
    columns: usize,
    /// Indexes `known` by the map's address, which stays unique as long as the map is held.
    by_address: HashMap<usize, usize>,
    current: usize,
}

struct KnownTable {
    map: Arc<TableMap>,
    /// `None` if the table is not selected.
    style: Option<TableStyle>,
}

impl Tables {
    pub fn new(
        filter: Arc<TableFilter>,
        definitions: Option<Definitions>,
        wants_names: bool,
    ) -> Self {
        Self {
            filter,
            definitions,
            wants_names,
            ..Self::default()
        }
    }

    /// Makes this map the current one, or returns false if it has to be loaded first.
    #[inline(always)]
    pub fn switch_to(&mut self, map: &Arc<TableMap>) -> bool {
        if self
            .known
            .get(self.current)
            .is_some_and(|known| Arc::ptr_eq(&known.map, map))
        {
            return true;
        }
        let index = self.by_address.get(&Arc::as_ptr(map).addr());
        index.map(|&index| self.current = index).is_some()
    }

    /// `None` if the current table is not selected.
    #[inline]
    pub fn current(&self) -> Option<&TableStyle> {
        self.known.get(self.current)?.style.as_ref()
    }

    /// `None` if definitions are looked up, as that must follow the log's order.
    pub fn fork(&self) -> Option<Self> {
        (self.definitions.is_none()).then(|| Self::new(self.filter.clone(), None, self.wants_names))
    }

    /// Adds the table with the definition that the source has for it.
    pub async fn load(&mut self, event: &Event, map: &Arc<TableMap>) -> Option<&mut TableStyle> {
        let is_wanted = self.is_selected(map) && (self.wants_names || map.lacks_temporal_digits());
        let definition = match &mut self.definitions {
            Some(definitions) if is_wanted => definitions.at(event, map).await,
            _ => None,
        };
        let may_have_newer_key = (self.definitions.as_ref().zip(definition.as_ref()))
            .is_some_and(|(definitions, table)| definitions.may_have_newer_key(event, table));
        let style = self.add(map, definition)?;
        style.may_have_newer_key = may_have_newer_key;
        Some(style)
    }

    fn is_selected(&self, map: &TableMap) -> bool {
        self.filter
            .includes(&TableName::new(map.schema(), map.name()))
    }

    /// Returns the new style, if the table is selected.
    pub fn add(
        &mut self,
        map: &Arc<TableMap>,
        definition: Option<Arc<Table>>,
    ) -> Option<&mut TableStyle> {
        let style = self
            .is_selected(map)
            .then(|| TableStyle::new(map, definition));
        if self.columns > MAX_COLUMNS {
            self.forget();
        }
        self.columns += map.columns().len();
        self.current = self.known.len();
        self.by_address
            .insert(Arc::as_ptr(map).addr(), self.current);
        self.known.push(KnownTable {
            map: map.clone(),
            style,
        });
        self.known.last_mut()?.style.as_mut()
    }

    /// After DDL, the same table map can stand for other columns.
    pub fn statement(&mut self, event: &Event, statement: Statement<'_>) {
        if let Some(definitions) = &mut self.definitions
            && definitions.pass(event, statement)
        {
            self.forget();
        }
    }

    fn forget(&mut self) {
        self.known.clear();
        self.by_address.clear();
        self.columns = 0;
    }
}
