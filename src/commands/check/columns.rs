//! Definitions that replication accepts until it meets a row that the replica's table cannot hold.

use std::collections::{BTreeMap, BTreeSet};

use super::definitions::Differences;
use crate::connection::{Sql, SqlError};
use crate::quote;
use crate::table::{Column, DataType, Table};

/// Each way in which the replica's table rejects or changes a row that the source's takes. `ours`
/// is mapped from `theirs`.
pub fn stricter_columns(ours: &Table, theirs: &Table) -> Vec<String> {
    let pairs = ours.columns.iter().filter(|it| it.is_replicated());
    let pairs = pairs.filter_map(|it| Some((it, namesake(theirs, &it.name)?)));
    let mut found = Vec::new();
    for (ours, theirs) in pairs {
        let name = quote::identifier(&ours.name);
        if theirs.nullable && !ours.nullable {
            found.push(format!("{name} takes NULL only on the source"));
        }
        if holds_less(&ours.data_type, &theirs.data_type) {
            found.push(format!(
                "{name} is {} on the source and only {} on the replica",
                theirs.declared_type, ours.declared_type
            ));
        }
    }
    found
}

fn namesake<'a>(table: &'a Table, name: &str) -> Option<&'a Column> {
    table.columns.iter().find(|column| column.is_named(name))
}

fn holds_less(ours: &DataType, theirs: &DataType) -> bool {
    use DataType::{Enum, Set};
    match (ours, theirs) {
        (Enum { labels }, Enum { labels: all }) | (Set { labels }, Set { labels: all }) => {
            labels.len() < all.len()
        }
        _ => false,
    }
}

/// What a unique index compares: each column's name in lower case, with the length of its prefix.
type Parts = BTreeMap<String, Option<u32>>;

/// Finds the replica's unique indexes on which two rows of the source can collide.
pub async fn compare_indexes(
    (replica, ours): (&mut Sql, &Table),
    (source, theirs): (&mut Sql, &Table),
    found: &mut Differences,
) -> Result<(), SqlError> {
    if (&ours.columns, &ours.unique_indexes) == (&theirs.columns, &theirs.unique_indexes) {
        return Ok(());
    }
    let is_text = |name: &String| {
        namesake(ours, name).is_some_and(|column| column.data_type.text_charset().is_some())
    };
    let own = unique_indexes(replica, ours).await?;
    let others = unique_indexes(source, theirs).await?;
    let mut texts = BTreeSet::new();
    for (name, parts) in &own {
        let is_counter =
            |name| namesake(ours, name).is_some_and(|it| it.is_local && it.is_auto_increment);
        // A column that only the replica has is NULL, or computed, in ways that cannot be told here.
        let is_unknown = |name: &String| {
            namesake(ours, name).is_none_or(|it| it.is_local && (it.nullable || it.is_generated()))
        };
        if parts.keys().any(|it| is_counter(it) || is_unknown(it)) {
            continue;
        }
        let implying = others.values().filter(|other| implies(other, parts));
        let their_texts =
            implying.map(|other| Vec::from_iter(other.keys().filter(|it| is_text(it))));
        match their_texts.min_by_key(Vec::len) {
            Some(names) => texts.extend(names),
            None => found.stricter.push(format!(
                "the index {} is unique only on the replica",
                quote::identifier(name)
            )),
        }
    }
    for (name, parts) in &others {
        if !own.values().any(|it| implies(it, parts)) {
            let name = quote::identifier(name);
            (found.harmless).push(format!("the index {name} is unique only on the source"));
        }
    }
    if texts.is_empty() {
        return Ok(());
    }
    let own = collations(replica, ours).await?;
    let others = collations(source, theirs).await?;
    for name in texts {
        if let Some((ours, theirs)) = own.get(name).zip(others.get(name))
            && rules_of(ours) != rules_of(theirs)
        {
            let list = match is_as_exact(ours, theirs) {
                true => &mut found.harmless,
                false => &mut found.stricter,
            };
            list.push(format!(
                "the unique column {} has the collation {theirs} on the source and {ours} on the replica",
                quote::identifier(name)
            ));
        }
    }
    Ok(())
}

/// Whether rows that differ in `unique` also differ in `wider`.
fn implies(unique: &Parts, wider: &Parts) -> bool {
    let length = |prefix: &Option<u32>| prefix.unwrap_or(u32::MAX);
    (unique.iter()).all(|(name, prefix)| {
        wider
            .get(name)
            .is_some_and(|it| length(it) >= length(prefix))
    })
}

/// A collation's name less its character set, which differs after an upgrade from utf8mb3.
fn rules_of(collation: &str) -> &str {
    collation.split_once('_').map_or(collation, |(_, it)| it)
}

/// Whether values that differ under `theirs` also differ under `ours`.
fn is_as_exact(ours: &str, theirs: &str) -> bool {
    let [own, others] = [ours, theirs].map(|name| {
        let is_sensitivity = |part: &&str| ["ai", "as", "ci", "cs", "ks"].contains(part);
        rules_of(name)
            .split('_')
            .partition::<Vec<_>, _>(is_sensitivity)
    });
    let is_kept = |part: &&str| ["ai", "ci"].contains(part) || own.0.contains(part);
    match ours.ends_with("_bin") {
        true => !pads(ours) || pads(theirs),
        false => own.1 == others.1 && others.0.iter().all(is_kept),
    }
}

/// Whether values that differ only in trailing spaces are equal.
fn pads(collation: &str) -> bool {
    !collation.contains("_nopad_") && !collation.contains("_0900_")
}

/// An expression is a part without a name.
async fn unique_indexes(sql: &mut Sql, table: &Table) -> Result<BTreeMap<String, Parts>, SqlError> {
    let query = format!(
        "SHOW INDEX FROM {} WHERE Non_unique = 0",
        table.name.quoted()
    );
    let mut indexes = BTreeMap::<String, Parts>::new();
    for row in sql.rows(&query).await? {
        let text = |column| row.named(column).unwrap_or_default();
        let parts = indexes.entry(text("Key_name").into_owned()).or_default();
        parts.insert(
            text("Column_name").to_lowercase(),
            text("Sub_part").parse().ok(),
        );
    }
    Ok(indexes)
}

/// `SHOW CREATE TABLE` leaves out a default collation, and servers differ in their defaults.
async fn collations(sql: &mut Sql, table: &Table) -> Result<BTreeMap<String, String>, SqlError> {
    let query = format!("SHOW FULL COLUMNS FROM {}", table.name.quoted());
    let rows = sql.rows(&query).await?;
    let collations = rows.iter().filter_map(|row| {
        Some((
            row.named("Field")?.to_lowercase(),
            row.named("Collation")?.into_owned(),
        ))
    });
    Ok(collations.collect())
}
