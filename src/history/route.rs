//! Decides how the events of one table map are read.

use std::sync::Arc;

use anyhow::Result;
use protocol::TableMap;

use super::former_key::{PresentColumn, former_key};
use super::schema::TableFate;
use super::schema_cache::Definitions;
use super::{TableId, Window};
use crate::dialect::Action;
use crate::reason::Reason;
use crate::server::Replica;
use crate::statement::Operation;
use crate::table::{DataType, Layout, Refusal, Table, TableName};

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
    /// The replica must get further first.
    Ahead,
    Unreadable,
}

impl Route {
    /// Tracks the table in `window`, unless something blocks it.
    pub async fn find(
        replica: &mut dyn Replica,
        definitions: &mut Definitions,
        window: &mut Window,
        map: &TableMap,
        name: &TableName,
        fate: TableFate,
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
        let id = match track(replica, definitions, window, &present, on_source).await? {
            Ok(id) => id,
            Err(reason @ Reason::Table(Refusal::Sequence(_))) => {
                return Ok(blocked(SkipCause::Sequence, reason));
            }
            Err(reason) => return Ok(blocked(SkipCause::Unreadable, reason)),
        };
        let table = &window.table(id).definition;
        let Some(alters) = alters.filter(|alters| !alters.is_empty()) else {
            return Ok(match Layout::new(table, map) {
                Ok(layout) => Self::Whole(id, Box::new(layout)),
                Err(mismatch) => Self::Misfit(id, Reason::from(mismatch).into()),
            });
        };
        Ok(match former_layouts(table, map, &alters) {
            Some(layouts) => Self::KeysOnly(id, layouts),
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
pub async fn track(
    replica: &mut dyn Replica,
    definitions: &mut Definitions,
    window: &mut Window,
    name: &TableName,
    on_source: TableName,
) -> Result<Result<TableId, Reason>> {
    if let Some(id) = window.find_table(name) {
        let known = &window.table(id).name_on_source;
        return Ok(match known.folded() == on_source.folded() {
            true => Ok(id),
            false => Err(merged(known, &on_source, name)),
        });
    }
    match definitions.get(replica, name).await {
        Ok(definition) => Ok(definition.map(|table| window.track_table(table, on_source))),
        Err(error) => Err(replica.explain_denial(Action::ReadRows, error).await),
    }
}

fn former_layouts(table: &Table, map: &TableMap, alters: &[Vec<Operation>]) -> Option<Vec<Layout>> {
    let columns: Vec<PresentColumn<'_>> = (0..)
        .zip(&table.columns)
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
