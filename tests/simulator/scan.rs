//! `verify --repair` of one table: the real watch and origin, around reads of the model's rows.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::connection::key;
use super::model::data::{KEYS, SCHEMA, TableId};
use crate::premises::Evidence;
use crate::server::{Fault, Servers};
use crate::suspects::ScannedTable;
use crate::table::{Key, TableError, TableName};
use crate::verify::Watch;

const RANGE_KEYS: usize = 3;

pub fn keys(table: TableId) -> Vec<Key> {
    (KEYS).map(|number| key(table.row(number))).collect()
}

/// The table's suspects, or `None` if it is unproven.
pub async fn read(
    servers: &mut Servers<'_>,
    table: TableId,
    patience: Duration,
) -> Result<Option<ScannedTable>> {
    let (name, evidence) = (
        TableName::new(SCHEMA, table.name()),
        &mut Evidence::default(),
    );
    let mut watch = Watch::open(servers, evidence, patience).await?;
    let Some(ours) = unless_in_the_way(servers.replica.table(&name).await)?.flatten() else {
        return Ok(None);
    };
    let mut differing = HashSet::new();
    for (number, range) in keys(table).chunks(RANGE_KEYS).enumerate() {
        // Either server may be read first.
        let (theirs, local) = if number % 2 == 0 {
            let theirs = servers.source.present_rows(&ours, range).await;
            (theirs, servers.replica.rows(&ours, range).await?.0)
        } else {
            let local = servers.replica.rows(&ours, range).await?.0;
            (servers.source.present_rows(&ours, range).await, local)
        };
        watch.advance(servers).await?;
        let (Some(theirs), Some(local), None) = (
            unless_in_the_way(theirs)?,
            unless_in_the_way(local)?,
            watch.obstacle(&name),
        ) else {
            return Ok(None);
        };
        differing.extend(
            range
                .iter()
                .filter(|it| theirs.get(*it) != local.get(*it))
                .cloned(),
        );
    }
    let has_changes = watch.has_row_changes(&name, watch.floor());
    let changed = has_changes.then(|| watch.floor().clone()..watch.end().clone());
    let has_gone_back = Watch::open(servers, evidence, patience).await?.floor() < watch.floor();
    Ok((!has_gone_back).then(|| ScannedTable {
        definition: Arc::new(ours),
        on_source: name,
        differing,
        changed,
    }))
}

fn unless_in_the_way<T>(read: Result<T, TableError>) -> Result<Option<T>> {
    match read.map_err(Fault::from) {
        Err(Fault::Fatal(error)) => Err(error),
        read => Ok(read.ok()),
    }
}
