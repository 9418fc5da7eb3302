//! Decides how the events of one table map are read.

use std::sync::Arc;

use anyhow::Result;
use protocol::TableMap;

use super::former_key::{PresentColumn, former_key};
use super::schema::TableFate;
use super::schema_cache::Definitions;
use super::{SchemaLog, TableId, Window};
use crate::dialect::Action;
use crate::reason::Reason;
use crate::server::{Servers, SqlError};
use crate::statement::Operation;
use crate::table::{DataType, Layout, LayoutMismatch, Refusal, Table, TableName};

pub enum Route {
    /// The events were logged under the table's present definition.
    Whole(TableId, Box<Layout>),
    /// They are older, and only their keys are of use. Each layout is one place where the key may
    /// have stood; a wrong one only adds suspects, which the rule then clears.
    KeysOnly(TableId, Vec<Layout>),
    /// They should fit the table's definition and do not, so its history has holes.
    Misfit(TableId, Arc<Reason>),
    Blocked(SkippedTable),
}

/// Why a table's rows in a transaction did not become suspects.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SkippedTable {
    /// The replica's name for the table at the time.
    pub table: TableName,
    pub skip_cause: SkipCause,
    pub reason: Arc<Reason>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum SkipCause {
    /// The table is gone, and its drift with it.
    Gone,
    /// The applier cannot fail on it, nor leave it behind the source.
    Sequence,
    /// It is a sequence, and is not as on the source.
    Differs,
    /// The replica must get further first.
    Ahead,
    Unreadable,
}

impl Route {
    /// Tracks the table in `window`, unless something blocks it.
    pub async fn find(
        servers: &mut Servers<'_>,
        definitions: &mut Definitions,
        window: &mut Window,
        map: &TableMap,
        name: &TableName,
        fate: TableFate,
        schema_log: &SchemaLog,
    ) -> Result<Self> {
        let blocked = |skip_cause, reason: Reason| {
            Self::Blocked(SkippedTable {
                table: name.clone(),
                skip_cause,
                reason: reason.into(),
            })
        };
        let (present, alters) = match fate {
            TableFate::Unchanged => (name.clone(), None),
            TableFate::Followed { name, alters } => (name, Some(alters)),
            TableFate::Dropped(what) => {
                return Ok(blocked(
                    SkipCause::Gone,
                    Reason::Dropped {
                        name: name.clone(),
                        what,
                    },
                ));
            }
            TableFate::Ahead(what) => {
                let reason = Reason::DdlAhead {
                    name: name.clone(),
                    what,
                };
                return Ok(blocked(SkipCause::Ahead, reason));
            }
            TableFate::Lost(what) => {
                let reason = Reason::LostAcrossDdl {
                    name: name.clone(),
                    what,
                };
                return Ok(blocked(SkipCause::Unreadable, reason));
            }
        };

        let schema = match present.schema == name.schema {
            true => map.schema(),
            false => &present.schema,
        };
        // The replica may keep its names in lower case, and the source not.
        let table = match present.name == name.name {
            true => map.name(),
            false => &present.name,
        };
        let on_source = TableName::new(schema, table);
        let alters = alters.filter(|alters| !alters.is_empty());
        let present_map = alters.is_none().then_some(map);
        let id = match track(
            servers,
            definitions,
            window,
            schema_log,
            &present,
            on_source,
            present_map,
        )
        .await?
        {
            Ok(id) => id,
            Err(reason @ Reason::Table(Refusal::Sequence(_))) => {
                return Ok(blocked(SkipCause::Sequence, reason));
            }
            Err(reason) => return Ok(blocked(SkipCause::Unreadable, reason)),
        };
        let tracked = window.table(id);
        let table = &tracked.definition;
        let Some(alters) = alters else {
            let mismatch = match Layout::new(table, map) {
                Ok(layout) => return Ok(Self::Whole(id, Box::new(layout))),
                Err(mismatch) => mismatch,
            };
            let reason =
                explain_mismatch(servers, table, &tracked.name_on_source, mismatch).await?;
            return Ok(Self::Misfit(id, reason.into()));
        };
        Ok(match former_layouts(table, map, &alters) {
            Some(layouts) => Self::KeysOnly(id, layouts),
            None if table.is_keyless() => blocked(
                SkipCause::Unreadable,
                Reason::AlteredWithoutKey(name.clone()),
            ),
            None => blocked(SkipCause::Unreadable, Reason::KeyAltered(name.clone())),
        })
    }
}

pub fn merged(one: &TableName, other: &TableName, local: &TableName) -> Reason {
    Reason::MergedTables {
        one: one.clone(),
        other: other.clone(),
        local: local.clone(),
    }
}

/// Tracks a table under the replica's definition. The inner error says why that cannot be used.
/// `map` is one that was logged under that definition.
pub async fn track(
    servers: &mut Servers<'_>,
    definitions: &mut Definitions,
    window: &mut Window,
    schema_log: &SchemaLog,
    name: &TableName,
    on_source: TableName,
    map: Option<&TableMap>,
) -> Result<Result<TableId, Reason>> {
    if let Some(id) = window.find_table(name) {
        let known = &window.table(id).name_on_source;
        return Ok(match known.folded() == on_source.folded() {
            true => Ok(id),
            false => Err(merged(known, &on_source, name)),
        });
    }
    let table = match definitions.get(servers.replica, name).await {
        Ok(Ok(table)) => table,
        Ok(Err(reason)) => return Ok(Err(reason)),
        Err(error) => {
            return Err(servers
                .replica
                .explain_denial(Action::ReadRows, error)
                .await);
        }
    };
    // Pending DDL is the usual reason for the source's definition to differ.
    let table = match schema_log.upcoming(name).next() {
        None => as_replicated(servers, table, &on_source, map).await?,
        Some(_) => table,
    };
    Ok(Ok(window.track_table(table, on_source)))
}

/// The replica's table, mapped from the source's if the two differ in a way that replication accepts.
pub async fn as_replicated(
    servers: &mut Servers<'_>,
    table: Arc<Table>,
    on_source: &TableName,
    map: Option<&TableMap>,
) -> Result<Arc<Table>, SqlError> {
    let fits = |table: &Table| map.map(|map| Layout::new(table, map).is_ok());
    // A generated key is a BIGINT like any other, so a map may fit by chance.
    if fits(&table) == Some(true) && !table.has_generated_key() {
        return Ok(table);
    }
    Ok(match servers.map_columns(&table, on_source).await? {
        Some(Ok(mapped)) if mapped.is_mapped() && fits(&mapped) != Some(false) => mapped.into(),
        _ => table,
    })
}

/// Two definitions say more than a table map does.
pub async fn explain_mismatch(
    servers: &mut Servers<'_>,
    table: &Table,
    on_source: &TableName,
    mismatch: LayoutMismatch,
) -> Result<Reason, SqlError> {
    Ok(
        match servers.map_columns(table.as_defined(), on_source).await? {
            Some(Err(disagreement)) => disagreement.into(),
            _ => mismatch.into(),
        },
    )
}

fn former_layouts(table: &Table, map: &TableMap, alters: &[Vec<Operation>]) -> Option<Vec<Layout>> {
    let columns: Vec<PresentColumn<'_>> = (0..)
        .zip(&table.columns)
        .take_while(|(_, column)| !column.is_local)
        .map(|(position, column)| PresentColumn {
            name: &column.name,
            key_part: table
                .key_columns()
                .iter()
                .position(|part| *part == position),
            survives_redefinition: matches!(column.data_type, DataType::Integer { .. }),
        })
        .collect();
    let former = former_key(&columns, alters, map.columns().len())?;

    let logged_at = |name: &String| {
        let mut logged = map.columns().iter();
        logged.position(|column| {
            column
                .name
                .as_deref()
                .is_some_and(|own| own.to_lowercase() == *name)
        })
    };
    let by_name: Option<Vec<usize>> = former.names.iter().map(logged_at).collect();
    let layouts: Vec<Layout> = by_name
        .map_or(former.positions, |positions| vec![positions])
        .iter()
        .flat_map(|positions| Layout::keys_only(table, map, positions))
        .collect();
    (!layouts.is_empty()).then_some(layouts)
}
