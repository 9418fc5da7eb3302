//! Asks the source what it holds now.

use super::Round;
use crate::history::{Suspect, TableId, Until, merged};
use crate::link::Link;
use crate::premises::require_stored_on_source;
use crate::server::{Action, Applied, Place, Shown, Visible};
use crate::table::{RowsByKey, Table, TableError, TableName};
use crate::write::Fault;
use std::sync::Arc;

impl Round {
    /// Reads the suspects on the source, and then the binlog up to a position taken after that.
    pub(super) async fn ask_source(
        &mut self,
        link: &mut Link,
        suspects: &[Suspect],
        applied: &Applied,
    ) -> Result<(RowsByKey, Arc<Shown>), Fault> {
        let id = suspects[0].table;
        let selected = async {
            let table = self.source_table(link, id).await?;
            let certain = link
                .source_gauge
                .open_snapshot(&mut link.pair.source, applied)
                .await?;
            Ok((
                self.read_and_end(&mut link.pair.source, &table, suspects)
                    .await?,
                certain,
            ))
        };
        let selected: Result<_, Fault> = selected.await;
        if let Err(Fault::Fatal(error)) = selected {
            return Err(Fault::Fatal(error));
        }
        let end = Place::from(&link.source_end().await?);
        self.history.advance(link, Until::Place(end)).await?;

        let name = &self.history.window.table(id).definition.name;
        let has_moved_on = self.history.effects.schema.upcoming(name).next().is_some();
        let (rows, certain) = match selected {
            // The DDL is opaque, so the rule will not look at what the source has now.
            Err(_) if has_moved_on || self.history.effects.has_misread() => {
                (RowsByKey::default(), Visible::Before(end))
            }
            selected => selected?,
        };
        Ok((rows, Arc::new(Shown { certain, end })))
    }

    pub(super) async fn source_table(
        &mut self,
        link: &mut Link,
        id: TableId,
    ) -> Result<Arc<Table>, Fault> {
        if let Some(table) = self.source_tables.get(&id) {
            return Ok(table.clone());
        }
        let tracked = self.history.window.table(id);
        let name = &tracked.name_on_source;
        let loaded: Result<_, TableError> = Table::load(&mut link.pair.source, name).await;
        let table = match loaded {
            Ok(Some(table)) => Arc::new(table),
            Ok(None) => {
                return Err(Fault::refused(format!(
                    "the source has no table {name}, and its binlog does not say why"
                )));
            }
            Err(error) => {
                return Err(Fault::explained(&mut link.pair.source, Action::ReadRows, error).await);
            }
        };
        require_stored_on_source(&table)?;
        tracked
            .definition
            .agrees_with(&table)
            .map_err(Fault::refused)?;
        require_one_origin(link, &tracked.definition.name, name).await?;
        self.source_tables.insert(id, table.clone());
        Ok(table)
    }
}

/// A row that one table of the source lacks may rightly have come from another.
pub(super) async fn require_one_origin(
    link: &mut Link,
    local: &TableName,
    origin: &TableName,
) -> Result<(), Fault> {
    for schema in link.pair.filters.source_schemas(&local.schema) {
        let other = TableName::new(schema, &*origin.name);
        if other.folded() != origin.folded()
            && matches!(
                Table::load(&mut link.pair.source, &other).await,
                Ok(Some(_))
            )
        {
            return Err(Fault::refused(merged(origin, &other, local)));
        }
    }
    Ok(())
}
