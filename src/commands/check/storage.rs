//! Tables that cannot be written on the replica, though their definitions show nothing of it.

use std::collections::{BTreeMap, BTreeSet};

use super::checklist::{Checklist, Status, Topic};
use crate::connection::{Sql, SqlError};
use crate::quote;
use crate::table::TableName;

const UNKNOWN_TABLE: u16 = 1109;
const TABLESPACE_DISCARDED: u16 = 1814;

/// Those of `tables`, each with the reason and the way out.
pub async fn unwritable(
    replica: &mut Sql,
    tables: &[&TableName],
    list: &mut Checklist,
) -> Result<BTreeMap<TableName, String>, SqlError> {
    let mut found = BTreeMap::new();
    let read_only = read_only_schemas(replica).await?;
    for &name in tables.iter().filter(|it| read_only.contains(&*it.schema)) {
        let why = format!(
            "the schema of {name} is read-only on the replica, which binds a repair though not the \
             SQL thread; leave it out with --ignore-tables, or run this there: \
             SET sql_log_bin = 0; ALTER SCHEMA {} READ ONLY = 0;",
            quote::identifier(&name.schema)
        );
        found.insert(name.clone(), why);
    }
    let discarded = match replica.dialect().shows_tablespace_states() {
        true => listed_as_discarded(replica, tables).await,
        false => found_discarded(replica, tables).await,
    };
    let discarded = match discarded {
        Err(error) if !error.is_connection_lost() => {
            let message = format!("a discarded tablespace would not be seen: {error}");
            list.add(Topic::Tables, Status::Note, message);
            Vec::new()
        }
        discarded => discarded?,
    };
    for name in discarded {
        let why = format!(
            "the replica has discarded a tablespace of {name}, so the SQL thread and a repair fail \
             on its rows; finish the `ALTER TABLE ... IMPORT TABLESPACE` there"
        );
        found.insert(name, why);
    }
    Ok(found)
}

async fn read_only_schemas(replica: &mut Sql) -> Result<BTreeSet<String>, SqlError> {
    if replica.dialect().is_mariadb() {
        return Ok(BTreeSet::new());
    }
    let query = "SELECT SCHEMA_NAME FROM information_schema.SCHEMATA_EXTENSIONS \
                 WHERE OPTIONS LIKE '%READ ONLY=1%'";
    let rows = match replica.rows(query).await {
        // The table came with the option, in MySQL 8.0.22.
        Err(error) if error.code() == Some(UNKNOWN_TABLE) => Vec::new(),
        rows => rows?,
    };
    Ok((rows
        .iter()
        .filter_map(|row| Some(row.text(0)?.into_owned())))
    .collect())
}

async fn listed_as_discarded(
    replica: &mut Sql,
    tables: &[&TableName],
) -> Result<Vec<TableName>, SqlError> {
    let query = "SELECT NAME FROM information_schema.INNODB_TABLESPACES WHERE STATE = 'discarded'";
    let rows = replica.rows(query).await?;
    let of_table = |space: &str| space.split("#p#").next().map(str::to_owned);
    let spaces = BTreeSet::from_iter(rows.iter().filter_map(|row| of_table(&row.text(0)?)));
    let is_discarded = |it: &&TableName| spaces.contains(&format!("{}/{}", it.schema, it.name));
    Ok(tables
        .iter()
        .copied()
        .filter(is_discarded)
        .cloned()
        .collect())
}

/// Even an empty InnoDB table has a page, so only those without one are tried.
async fn found_discarded(
    replica: &mut Sql,
    tables: &[&TableName],
) -> Result<Vec<TableName>, SqlError> {
    let mut found = Vec::new();
    for of_schema in tables.chunk_by(|one, next| one.schema == next.schema) {
        let query = format!(
            "SELECT TABLE_NAME FROM information_schema.TABLES \
             WHERE TABLE_SCHEMA = {} AND ENGINE = 'InnoDB' AND DATA_LENGTH = 0",
            quote::text(&of_schema[0].schema)
        );
        let rows = replica.rows(&query).await?;
        let empty = BTreeSet::from_iter(rows.iter().filter_map(|row| row.text(0)));
        for &name in of_schema.iter().filter(|it| empty.contains(&*it.name)) {
            let query = format!("SELECT 1 FROM {} LIMIT 1", name.quoted());
            match replica.rows(&query).await {
                Err(error) if error.code() == Some(TABLESPACE_DISCARDED) => {
                    found.push(name.clone());
                }
                outcome => drop(outcome?),
            }
        }
    }
    Ok(found)
}
