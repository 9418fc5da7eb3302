//! Which tables there are to compare, and how the two servers define each.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use sha2::{Digest, Sha256};
use tokio::join;

use super::definitions::{self, Difference};
use crate::catalog::Grants;
use crate::connection::{Sql, SqlError};
use crate::dialect::Dialect;
use crate::history::merged;
use crate::mysql::Pair;
use crate::premises::{require_no_merge_table, require_same_end_of_time, require_stored};
use crate::server::{Replica, Source, type_conversions};
use crate::settings::Role;
use crate::table::{Refusal, Table, TableError, TableFilter, TableName};

pub const SERVERS_OWN_SCHEMAS: &str = "('information_schema','mysql','performance_schema','sys')";

pub enum Listed {
    /// With its name on the source.
    Replicated(TableName),
    LeftOut(&'static str),
    Unproven(String),
}

pub enum Definitions {
    /// Neither server has it any more.
    Gone,
    Missing,
    /// Only the replica has it.
    Extra,
    Sequence,
    /// Its rows cannot be compared because of this difference.
    Unlike(String),
    Unproven(String),
    Rows(Box<Comparable>),
}

pub struct Comparable {
    /// The replica's definition, as its applier fills it.
    pub ours: Table,
    /// The source's, in the order of the replica's columns.
    pub theirs: Table,
    /// In its columns and its engine.
    pub differences: Vec<String>,
    /// Those that DDL can make without a change to any row.
    pub lesser_differences: Vec<Difference>,
    /// Of both definitions.
    pub digest: String,
}

/// Every table of either server that the filter includes, by the replica's name.
pub async fn list(pair: &mut Pair, filter: &TableFilter) -> Result<BTreeMap<TableName, Listed>> {
    let (theirs, ours) = join!(names(&mut pair.source.sql), names(&mut pair.replica.sql));
    let filters = pair.replica.filters().clone();
    let mut origins = BTreeMap::<TableName, Vec<TableName>>::new();
    for name in theirs? {
        let local = filters.local_name(&name.schema, &name.name);
        origins.entry(local).or_default().push(name);
    }
    for name in ours? {
        origins.entry(name).or_default();
    }
    origins.retain(|name, _| filter.includes(name));

    let has_other_sources = !pair.replica.channel().others.is_empty();
    let (mut tables, mut is_logged) = (BTreeMap::new(), HashMap::new());
    for (name, origins) in origins {
        let mut listed = match (&origins[..], filters.source_schemas(&name.schema).first()) {
            _ if name.schema.starts_with(TableName::ASIDE) => {
                Listed::LeftOut("--repair-schema has set it aside")
            }
            _ if !filters.replicates(&name.schema, &name.name) => {
                Listed::LeftOut("the replica's filters leave it out")
            }
            ([one, other, ..], _) => Listed::Unproven(merged(one, other, &name).to_string()),
            ([only], _) => Listed::Replicated(only.clone()),
            ([], None) => Listed::LeftOut("replicate-rewrite-db sends no changes to its schema"),
            ([], _) if has_other_sources => {
                Listed::LeftOut("this source does not have it, and the replica has other sources")
            }
            ([], Some(schema)) => Listed::Replicated(TableName::new(*schema, name.name.clone())),
        };
        if let Listed::Replicated(TableName { schema, .. }) = &listed {
            if !is_logged.contains_key(schema) {
                is_logged.insert(schema.clone(), pair.source.logs_schema(schema).await?);
            }
            if is_logged[schema] == Some(false) {
                listed =
                    Listed::LeftOut("binlog-do-db or binlog-ignore-db on the source leaves it out");
            }
        }
        tables.insert(name, listed);
    }
    Ok(tables)
}

async fn names(sql: &mut Sql) -> Result<Vec<TableName>, SqlError> {
    let query = format!(
        "SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES \
         WHERE TABLE_TYPE NOT LIKE _ascii'%VIEW' AND CAST(TABLE_SCHEMA AS BINARY) NOT IN {SERVERS_OWN_SCHEMAS}"
    );
    let rows = sql.rows(&query).await?;
    let names = rows
        .iter()
        .filter_map(|row| Some(TableName::new(row.text(0)?, row.text(1)?)));
    Ok(names.collect())
}

/// The servers' own estimate, for showing progress.
pub async fn estimate_rows(sql: &mut Sql) -> Result<HashMap<TableName, u64>, SqlError> {
    let query = "SELECT TABLE_SCHEMA, TABLE_NAME, TABLE_ROWS FROM information_schema.TABLES \
                 WHERE TABLE_TYPE NOT LIKE _ascii'%VIEW'";
    let rows = sql.rows(query).await?;
    let estimates = rows
        .iter()
        .filter_map(|row| Some((TableName::new(row.text(0)?, row.text(1)?), row.parse(2)?)));
    Ok(estimates.collect())
}

/// Those of the session's account.
pub async fn grants(sql: &mut Sql) -> Result<Grants, SqlError> {
    let lines = sql.rows("SHOW GRANTS").await?;
    Ok(Grants::parse(
        lines.iter().filter_map(|row| row.text(0)),
        false,
    ))
}

pub async fn load(
    pair: &mut Pair,
    name: &TableName,
    on_source: &TableName,
) -> Result<Definitions, TableError> {
    let (source, replica) = (&mut pair.source.sql, &mut pair.replica.sql);
    let (theirs, ours) = match join!(
        Table::load_with_text(source, on_source),
        Table::load_with_text(replica, name)
    ) {
        (Ok(Some(_)), Err(TableError::Refused(view @ Refusal::View(_)))) => {
            return Ok(Definitions::Unlike(view.to_string()));
        }
        (Err(TableError::Refused(Refusal::View(_))), ours) => (None, ours?),
        (theirs, ours) => (theirs?, ours?),
    };
    let ((theirs, their_text), (ours, our_text)) = match (theirs, ours) {
        (None, None) => return Ok(Definitions::Gone),
        (Some(_), None) => return Ok(Definitions::Missing),
        (None, Some(_)) => return Ok(Definitions::Extra),
        (Some(theirs), Some(ours)) => (theirs, ours),
    };
    if theirs.is_sequence() && ours.is_sequence() {
        return Ok(Definitions::Sequence);
    }
    let dialects = (source.dialect(), replica.dialect());
    let is_comparable = require_stored(&theirs, Role::Source)
        .and(require_stored(&ours, Role::Replica))
        .and(require_same_end_of_time(&ours, dialects.0, dialects.1));
    if let Err(why) = is_comparable {
        return Ok(Definitions::Unproven(why));
    }
    if let Err(why) = require_no_merge_table(&mut pair.source, &theirs).await? {
        return Ok(Definitions::Unproven(why));
    }
    let (source, replica) = (&mut pair.source.sql, &mut pair.replica.sql);
    theirs.require_rows().and(ours.require_rows())?;
    let differences = ours.differences_from(&theirs);
    let [their_text, our_text] = [their_text, our_text].map(|it| definitions::without_counter(&it));
    let mut lesser_differences = Vec::new();
    if their_text != our_text {
        lesser_differences =
            definitions::of_indexes((&theirs, &their_text), (&ours, &our_text), dialects);
        let (theirs, ours) = join!(
            definitions::attributes(source, &theirs),
            definitions::attributes(replica, &ours)
        );
        let prints_alike = is_same_series(dialects.0, dialects.1);
        lesser_differences.extend(definitions::of_attributes(&theirs?, &ours?, prints_alike));
        if prints_alike {
            lesser_differences.extend(definitions::of_expressions(&their_text, &our_text));
        }
    }
    let ours = if differences.is_empty() && ours.agrees_with(&theirs).is_ok() {
        ours
    } else {
        match ours.mapped_from(&theirs, type_conversions(&mut pair.replica).await?) {
            Ok(mapped) => mapped,
            Err(disagreement) => return Ok(Definitions::Unlike(disagreement.to_string())),
        }
    };
    Ok(Definitions::Rows(Box::new(Comparable {
        theirs: ours.source_view().unwrap_or(theirs),
        ours,
        differences,
        lesser_differences,
        digest: hex::encode(Sha256::digest(their_text + &our_text)),
    })))
}

/// Two such servers print an expression alike.
pub fn is_same_series(one: Dialect, other: Dialect) -> bool {
    let series = |it: Dialect| (it.flavour, it.version.major, it.version.minor);
    series(one) == series(other)
}
