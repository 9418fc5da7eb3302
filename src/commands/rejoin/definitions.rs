//! The differences of definitions that a skip would leave, and which of them `--repair-schema` removes.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::commands::repair::refusal::reason_of;
use crate::commands::repair::schema::{Definition, KeyKind};
use crate::connection::Sql;
use crate::mysql::Pair;
use crate::server::{Replica, Source};
use crate::table::{Table, TableFilter, TableName};
use crate::verify::{Preview, SERVERS_OWN_SCHEMAS, is_same_series};

/// Whether `--repair-schema` would remove one of the differences that `verify` lists. It adds what
/// the replica lacks and alters columns, but takes nothing away that replication does not write.
pub fn is_repairable(difference: &str, [ours, theirs]: &[Table; 2]) -> bool {
    let columns = ours.columns.iter().zip(&theirs.columns);
    let on_source = Vec::from_iter(
        columns
            .filter(|(it, _)| !it.is_local)
            .map(|(_, it)| &it.name),
    );
    let has_own_column =
        (ours.columns.last()).is_some_and(|it| it.is_local && !on_source.contains(&&it.name));
    let begins = |words| difference.starts_with(words);
    (begins("column ") && !has_own_column)
        || begins("only the source has")
        || begins("the collation of")
        || difference.ends_with("the replica lacks it")
}

/// `verify` passes over these, but the next row that depends on one stops the SQL thread.
pub async fn partitions_and_checks(
    pair: &mut Pair,
    [ours, theirs]: &[Table; 2],
) -> Result<Vec<String>> {
    let prints_alike = is_same_series(pair.source.sql.dialect(), pair.replica.sql.dialect());
    let (Some(theirs), Some(ours)) = (
        load(&mut pair.source.sql, &theirs.name).await?,
        load(&mut pair.replica.sql, &ours.name).await?,
    ) else {
        return Ok(Vec::new());
    };
    let checks = |it: &Definition| {
        let checks = it.keys.iter().filter(|key| key.kind == KeyKind::Check);
        BTreeSet::from_iter(checks.map(|key| {
            if prints_alike {
                // Even one series has two names for this character set.
                key.without_name().replace("utf8mb3", "utf8")
            } else {
                key.name.clone()
            }
        }))
    };
    let partitions = |it: &Definition| match prints_alike {
        true => it.partitioning.clone(),
        false => it.partitioning.matches("PARTITION ").count().to_string(),
    };
    let differences = [
        (
            checks(&ours) != checks(&theirs),
            "its CHECK constraints differ",
        ),
        (
            partitions(&ours) != partitions(&theirs),
            "its partitions differ",
        ),
    ];
    Ok(differences
        .iter()
        .filter(|it| it.0)
        .map(|it| it.1.to_owned())
        .collect())
}

async fn load(server: &mut Sql, name: &TableName) -> Result<Option<Definition>> {
    (Definition::load(server, name).await).or_else(|error| reason_of(error).map(|_| None))
}

/// The source's schemas without a table that the replica should have, and lacks.
pub async fn missing_schemas(
    pair: &mut Pair,
    preview: &Preview,
    filter: &TableFilter,
) -> Result<Vec<String>> {
    let query = format!(
        "SELECT SCHEMA_NAME FROM information_schema.SCHEMATA WHERE CAST(SCHEMA_NAME AS BINARY) NOT IN {SERVERS_OWN_SCHEMAS}"
    );
    let rows = pair.replica.sql.rows(&query).await?;
    let mut known = BTreeSet::from_iter(
        rows.iter()
            .filter_map(|row| Some(row.text(0)?.into_owned())),
    );
    known.extend(preview.tables.keys().map(|it| it.schema.to_string()));
    let mut missing = Vec::new();
    for row in pair.source.sql.rows(&query).await? {
        let (schema, filters) = (row.text(0).unwrap_or_default(), pair.replica.filters());
        let local = filters.local_name(&schema, "").schema;
        if !known.contains(&*local)
            && filters.replicates(&local, "")
            && filter.may_include_schema(&local)
            && pair.source.logs_schema(&schema).await? != Some(false)
        {
            missing.push(format!("schema {local}: the replica lacks it"));
        }
    }
    Ok(missing)
}
