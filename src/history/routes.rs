//! Remembers the route of each table map, and sends its rows events along it.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use protocol::{RowsEvent, TableMap};

use super::images::{Intent, take_images};
use super::route::Route;
use super::schema::TableFate;
use super::schema_cache::{Definitions, MappedTable, SchemaCache};
use super::statements::SideEffects;
use super::{SkipCause, SkippedTable, TableId, TransactionSuspects, Window};
use crate::reason::Reason;
use crate::server::{Replica, Servers};

#[derive(Debug, thiserror::Error)]
#[error("more than {0} rows would have to be checked at once")]
pub struct TooManySuspects(usize);

/// What is known about one table map, for as long as no DDL passes.
pub struct CachedRoute {
    pub tracked: Option<TableId>,
    route: Option<Route>,
}

#[derive(Default)]
pub struct Routes {
    most_suspects: Option<usize>,
    pub cache: SchemaCache<CachedRoute>,
    /// Tables with an event that fits neither their definition nor any DDL that we saw.
    unreadable: HashMap<TableId, Arc<Reason>>,
}

impl Routes {
    pub fn new(most_suspects: Option<usize>) -> Self {
        Self {
            most_suspects,
            ..Self::default()
        }
    }

    pub fn forget(&mut self) {
        self.cache.forget();
    }

    pub fn why_unreadable(&self, table: TableId) -> Option<&Arc<Reason>> {
        self.unreadable.get(&table)
    }

    pub fn know(
        &mut self,
        replica: &dyn Replica,
        window: &Window,
        map: &Arc<TableMap>,
    ) -> (&mut MappedTable<CachedRoute>, &mut Definitions) {
        self.cache.trim();
        self.cache
            .entry(replica.filters(), map, |name| CachedRoute {
                tracked: window.find_table(name),
                route: None,
            })
    }

    /// Records the event's images. With `taken`, its keys become suspects first.
    pub async fn file(
        &mut self,
        servers: &mut Servers<'_>,
        window: &mut Window,
        effects: &mut SideEffects,
        rows: &RowsEvent,
        intent: Intent<'_>,
        mut taken: Option<&mut TransactionSuspects>,
    ) -> Result<()> {
        if let Some(most) = self.most_suspects.filter(|most| window.load() > *most) {
            return Err(TooManySuspects(most).into());
        }
        let tables = window.table_count();
        let (known, definitions) = self.know(servers.replica, window, rows.table());
        let route = match &mut known.format.route {
            Some(route) => route,
            unknown => {
                let fate = effects.schema.fate(&known.name, intent.at.order());
                if taken.is_none() && fate != TableFate::Unchanged {
                    return Ok(());
                }
                effects.watch(&known.name);
                unknown.insert(
                    Route::find(
                        servers,
                        definitions,
                        window,
                        rows.table(),
                        &known.name,
                        fate,
                        &effects.schema,
                    )
                    .await?,
                )
            }
        };

        if let Route::Whole(id, _) = route {
            window.note_map(*id, rows.table());
        }

        let admitted = taken.as_mut().map(|taken| &mut taken.suspects);
        let misfit = match (take_images(window, route, rows, intent, admitted)?, &*route) {
            (_, Route::Blocked(skipped_table)) => {
                taken
                    .take()
                    .into_iter()
                    .for_each(|taken| taken.note(skipped_table));
                None
            }
            (_, Route::Misfit(id, reason)) => Some((*id, reason.clone())),
            (read, Route::Whole(id, _) | Route::KeysOnly(id, _)) => {
                read.err().map(|reason| (*id, reason))
            }
        };
        if let Some((id, reason)) = misfit {
            let skipped_table = SkippedTable {
                table: known.name.clone(),
                skip_cause: SkipCause::Unreadable,
                reason,
            };
            taken
                .into_iter()
                .for_each(|taken| taken.note(&skipped_table));
            self.unreadable.insert(id, skipped_table.reason);
        }
        if window.table_count() > tables {
            self.forget();
        }
        Ok(())
    }
}
