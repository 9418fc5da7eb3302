//! Definitions that replication accepts until it meets a row that the replica's table cannot hold.

use std::collections::{BTreeMap, BTreeSet};

use super::definitions::Differences;
use super::expressions::{IF_ONLY_PRINTED, normalized};
use super::terms::terms;
use crate::commands::repair::schema::Definition;
use crate::connection::{Sql, SqlError};
use crate::lexer::Lexer;
use crate::quote;
use crate::table::{Column, DataType, IndexPart, Table};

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
        if holds_less(ours, theirs) {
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

fn holds_less(ours: &Column, theirs: &Column) -> bool {
    use DataType::{Enum, Geometry, Set};
    match (&ours.data_type, &theirs.data_type) {
        (Geometry, Geometry) => {
            let is_collection = |it: &str| it.ends_with("collection");
            let (ours, theirs) = (&*ours.declared_type, &*theirs.declared_type);
            let holds_several = is_collection(theirs) || theirs.starts_with("multi");
            !(ours == theirs || ours == "geometry" || (is_collection(ours) && holds_several))
        }
        (Enum { labels }, Enum { labels: all }) | (Set { labels }, Set { labels: all }) => {
            labels.len() < all.len()
        }
        _ => false,
    }
}

/// Each column with what follows a keyword in its definition.
fn attribute<'a>(
    definition: &'a Definition,
    keyword: &'a str,
) -> impl Iterator<Item = (&'a Column, Option<String>)> {
    let columns = definition.table.columns.iter().zip(&definition.columns);
    columns.map(move |(column, printed)| {
        let terms = terms(Lexer::new(printed.text.as_bytes(), 0)).into_iter();
        // The first is the column's name.
        (column, terms.skip(1).skip_while(|it| it != keyword).nth(1))
    })
}

/// The names, in lower case, of the columns that have a default other than NULL.
pub fn with_default(definition: &Definition) -> BTreeSet<String> {
    let defaults = attribute(definition, "default");
    let defaults = defaults.filter(|(_, value)| value.as_ref().is_some_and(|it| it != "null"));
    defaults.map(|(it, _)| it.name.to_lowercase()).collect()
}

pub fn compare_srids(ours: &Definition, theirs: &Definition, found: &mut Differences) {
    let is_spatial = |it: &(&Column, _)| it.0.data_type == DataType::Geometry;
    for (column, own) in attribute(ours, "srid").filter(is_spatial) {
        let other = attribute(theirs, "srid").find(|(it, _)| it.is_named(&column.name));
        let Some((_, other)) = other.filter(|(_, other)| *other != own) else {
            continue;
        };
        let list = match own {
            Some(_) => &mut found.stricter,
            None => &mut found.harmless,
        };
        let [own, other] =
            [own, other].map(|it| it.map_or("any SRID".into(), |it| format!("SRID {it}")));
        let name = quote::identifier(&column.name);
        list.push(format!(
            "{name} takes {other} on the source and {own} on the replica"
        ));
    }
}

/// What a unique index compares: each column's name in lower case, with the length of its prefix.
/// An expression stands in brackets.
type Parts = BTreeMap<String, Option<u32>>;

/// Finds the replica's unique indexes on which two rows of the source can collide. `defaults` are
/// the replica's columns [`with_default`].
pub async fn compare_indexes(
    (replica, ours): (&mut Sql, &Table),
    (source, theirs): (&mut Sql, &Table),
    defaults: &BTreeSet<String>,
    prints_alike: bool,
    found: &mut Differences,
) -> Result<(), SqlError> {
    let own = &ours.as_defined().unique_indexes;
    if (&ours.columns, own) == (&theirs.columns, &theirs.unique_indexes) {
        return Ok(());
    }
    let is_text = |name: &String| {
        namesake(ours, name).is_some_and(|column| column.data_type.text_charset().is_some())
    };
    let [own, others] = [ours, theirs].map(|it| unique_indexes(it.as_defined(), prints_alike));
    // MariaDB indexes an expression by way of a generated column.
    let is_computed =
        |name: &String| namesake(ours, name).is_none_or(|it| it.is_local && it.is_generated());
    let has_expression = |parts: &Parts| parts.keys().any(is_computed);
    let may_be_printed_otherwise = !prints_alike && others.values().any(has_expression);
    let mut texts = BTreeSet::new();
    for (name, parts) in &own {
        // The SQL thread gives a column that only the replica has its default.
        let never_collides = |name: &String| {
            namesake(ours, name).is_some_and(|it| {
                let is_null = it.nullable && !it.is_generated() && !defaults.contains(name);
                it.is_local && (it.is_auto_increment || is_null)
            })
        };
        if parts.keys().any(never_collides) {
            continue;
        }
        let implying = others.values().filter(|other| implies(other, parts));
        let their_texts =
            implying.map(|other| Vec::from_iter(other.keys().filter(|it| is_text(it))));
        match their_texts.min_by_key(Vec::len) {
            Some(names) => texts.extend(names),
            None => {
                let name = quote::identifier(name);
                let difference = format!("the index {name} is unique only on the replica");
                match may_be_printed_otherwise && has_expression(parts) {
                    true => found.harmless.push(difference + IF_ONLY_PRINTED),
                    false => found.stricter.push(difference),
                }
            }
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

fn unique_indexes(table: &Table, prints_alike: bool) -> BTreeMap<&str, Parts> {
    let part = |part: &IndexPart| match part {
        IndexPart::Column { column, prefix } => {
            (table.columns[*column].name.to_lowercase(), *prefix)
        }
        IndexPart::Expression(text) => (format!("({})", normalized(text, prints_alike)), None),
    };
    let indexes = table.unique_indexes.iter();
    indexes
        .map(|it| (&*it.name, it.parts.iter().map(part).collect()))
        .collect()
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
