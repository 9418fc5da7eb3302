//! How two definitions of a table differ in what does not bear on its rows: indexes, foreign keys,
//! collations, defaults and the expressions of generated columns.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

use crate::connection::{Sql, SqlError};
use crate::dialect::Dialect;
use crate::quote;
use crate::table::{Table, generated_columns};

/// One thing that the two servers do not have alike.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Difference {
    /// What DDL would call it.
    pub name: String,
    pub text: String,
}

fn fixed(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is fixed")
}

static COUNTER: LazyLock<Regex> = LazyLock::new(|| fixed(r" AUTO_INCREMENT=\d+"));
static INDEX: LazyLock<Regex> = LazyLock::new(|| {
    let name = "`((?:[^`]|``)*)`";
    fixed(&format!(
        r"(?m)^  (?:((?:[A-Z]+ )?KEY (?:{name} )?\(.*?)|CONSTRAINT {name} (FOREIGN KEY \(.*?)),?$"
    ))
});
/// What some versions print and others take for granted.
static IMPLIED: LazyLock<Regex> = LazyLock::new(|| {
    fixed(r" USING BTREE| ON (?:DELETE|UPDATE) (?:RESTRICT|NO ACTION)|\b_[a-z0-9]+\b(?:\\?')")
});
/// What is quoted is matched only to be kept.
static DESCENDING: LazyLock<Regex> =
    LazyLock::new(|| fixed(r"(`[^`]*`|'(?:[^'\\]|\\.)*')| DESC\b"));

/// `SHOW CREATE TABLE` less the next `AUTO_INCREMENT` value, which each server has for itself.
pub fn without_counter(text: &str) -> String {
    COUNTER.replace(text, "").into_owned()
}

/// Each index and foreign key as it is printed, with its name.
fn indexes(table: &Table, text: &str, other: &Table, with_order: bool) -> BTreeMap<String, String> {
    let index = |found: regex::Captures<'_>| {
        let group = |one, other| found.get(one).or(found.get(other)).map(|it| it.as_str());
        let name = group(2, 3).unwrap_or("PRIMARY").replace("``", "`");
        let printed = match with_order {
            true => group(1, 4)?.into(),
            false => DESCENDING.replace_all(group(1, 4)?, "$1"),
        };
        Some((IMPLIED.replace_all(&printed, "").into_owned(), name))
    };
    let mut indexes: BTreeMap<_, _> = INDEX.captures_iter(text).filter_map(index).collect();
    // MySQL gives a table that key on one server only, if it is set to.
    if table.has_generated_key() && !other.has_generated_key() {
        indexes.retain(|_, name| name != "PRIMARY");
    }
    indexes
}

/// Each server's table comes with its `SHOW CREATE TABLE`.
pub fn of_indexes(
    theirs: (&Table, &str),
    ours: (&Table, &str),
    dialects: (Dialect, Dialect),
) -> Vec<Difference> {
    let with_order = dialects.0.has_descending_indexes() && dialects.1.has_descending_indexes();
    let (theirs, ours) = (
        indexes(theirs.0, theirs.1, ours.0, with_order),
        indexes(ours.0, ours.1, theirs.0, with_order),
    );
    let mut differences = Vec::new();
    for (role, own, other) in [("source", &theirs, &ours), ("replica", &ours, &theirs)] {
        let only = own.iter().filter(|(index, _)| !other.contains_key(*index));
        differences.extend(only.map(|(index, name)| Difference {
            name: name.clone(),
            text: format!("only the {role} has {index}"),
        }));
    }
    differences
}

/// Of two `SHOW CREATE TABLE`s from servers that print expressions alike. A column that only one
/// of them generates differs in its type.
pub fn of_expressions(theirs: &str, ours: &str) -> Vec<Difference> {
    // A literal is printed with the character set of the session that defined it.
    let plain = |text| IMPLIED.replace_all(text, "'").replace("utf8mb3", "utf8");
    let ours = generated_columns(ours);
    let difference = |(name, theirs): (String, _)| {
        let (_, ours) = ours
            .iter()
            .find(|(it, _)| it.to_lowercase() == name.to_lowercase())?;
        let column = quote::identifier(&name);
        (plain(theirs) != plain(ours)).then(|| Difference {
            name,
            text: format!(
                "the expression of {column} is {theirs} on the source and {ours} on the replica"
            ),
        })
    };
    generated_columns(theirs)
        .into_iter()
        .filter_map(difference)
        .collect()
}

/// The collation and the default of each column, by its name in lower case.
pub type Attributes = BTreeMap<String, [String; 2]>;

/// `SHOW CREATE TABLE` spells one collation in several ways, even on one server.
pub async fn attributes(sql: &mut Sql, table: &Table) -> Result<Attributes, SqlError> {
    let rows = sql
        .rows(&format!("SHOW FULL COLUMNS FROM {}", table.name.quoted()))
        .await?;
    let attributes = rows.iter().filter_map(|row| {
        let collation = row
            .named("Collation")
            .unwrap_or_default()
            .replace("utf8_", "utf8mb3_");
        let default = row.named("Default").map_or("NULL".to_owned(), |it| {
            quote::string(&IMPLIED.replace_all(&it, "'"))
        });
        Some((row.named("Field")?.to_lowercase(), [collation, default]))
    });
    Ok(attributes.collect())
}

/// Defaults count only between servers that print them alike.
pub fn of_attributes(
    theirs: &Attributes,
    ours: &Attributes,
    with_defaults: bool,
) -> Vec<Difference> {
    let mut differences = Vec::new();
    for (name, theirs) in theirs {
        let pairs = ours.get(name).into_iter().flatten().zip(theirs);
        for (what, (ours, theirs)) in ["collation", "default"].into_iter().zip(pairs) {
            // A column that has no collation on one server differs in its type.
            let counts =
                !ours.is_empty() && !theirs.is_empty() && (with_defaults || what != "default");
            if counts && ours != theirs {
                let column = quote::identifier(name);
                differences.push(Difference {
                    name: name.clone(),
                    text: format!(
                        "the {what} of {column} is {theirs} on the source and {ours} on the replica"
                    ),
                });
            }
        }
    }
    differences
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dialects(source: &str, replica: &str) -> (Dialect, Dialect) {
        [source, replica]
            .map(|it| Dialect::from_version(it).unwrap())
            .into()
    }

    #[test]
    fn the_order_of_an_index_counts_only_where_both_servers_keep_it() {
        let table = Table::example("`a` int");
        let differ = |source, replica, parts: [&str; 2]| {
            let [theirs, ours] = parts.map(|it| format!("CREATE TABLE `t` (\n  KEY `k` ({it})\n)"));
            !of_indexes(
                (&table, &theirs),
                (&table, &ours),
                dialects(source, replica),
            )
            .is_empty()
        };
        let parts = ["`a`,`b`(3)", "`a` DESC,`b`(3) DESC"];
        assert!(!differ("5.7.44", "8.0.21", parts));
        assert!(!differ("10.5.29-MariaDB", "11.8.2-MariaDB", parts));
        assert!(!differ("8.4.2", "10.6.9-MariaDB", [parts[1], parts[0]]));
        assert!(differ("8.0.21", "8.4.2", parts));
        assert!(differ("10.11.9-MariaDB", "11.8.2-MariaDB", parts));
        assert!(differ("5.7.44", "8.0.21", ["`a`", "`a DESC`"]));
    }

    #[test]
    fn spellings_of_other_versions_are_no_difference() {
        let table = Table::example("`a` int");
        let theirs = "CREATE TABLE `t` (\n  `a` int,\n  PRIMARY KEY (`a`),\n  KEY `k``1` (`a`) USING BTREE,\n  \
                      CONSTRAINT `t_ibfk_1` FOREIGN KEY (`a`) REFERENCES `p` (`a`) ON DELETE RESTRICT\n)";
        let ours = "CREATE TABLE `t` (\n  `a` int,\n  PRIMARY KEY (`a`),\n  UNIQUE KEY `k``1` (`a`),\n  \
                    CONSTRAINT `1` FOREIGN KEY (`a`) REFERENCES `p` (`a`)\n)";
        let differences = of_indexes(
            (&table, theirs),
            (&table, ours),
            dialects("5.7.44", "8.4.2"),
        );
        assert_eq!(
            Vec::from_iter(differences.iter().map(|it| (&*it.name, &*it.text))),
            [
                ("k`1", "only the source has KEY `k``1` (`a`)"),
                ("k`1", "only the replica has UNIQUE KEY `k``1` (`a`)")
            ]
        );
    }
}
