//! Foreign keys and `CHECK` constraints. Only those of the replica can reject a row there.

use super::definitions::Differences;
use super::expressions::IF_ONLY_PRINTED;
use super::terms::{bracketed, terms, without_brackets};
use crate::commands::repair::schema::{Definition, KeyKind};
use crate::lexer::Lexer;
use crate::model::Filters;
use crate::quote;
use crate::table::{DataType, ForeignKey, Table, TableName};

pub fn compare_foreign_keys(
    ours: &Table,
    theirs: &Table,
    filters: &Filters,
    found: &mut Differences,
) {
    let rule = |table: &Table, key: &ForeignKey, parent: &TableName| {
        let columns = key.columns.iter().map(|&at| &table.columns[at].name);
        let columns = columns.chain(&key.parent_columns);
        Constraint {
            label: format!("the foreign key {}", quote::identifier(&key.name)),
            rule: (
                parent.clone(),
                Vec::from_iter(columns.map(|it| it.to_lowercase())),
                (key.on_delete, key.on_update),
            ),
        }
    };
    let own = (ours.foreign_keys.iter()).map(|key| rule(ours, key, &key.parent));
    let others = theirs.foreign_keys.iter().map(|key| {
        let parent = filters.local_name(&key.parent.schema, &key.parent.name);
        rule(theirs, key, &parent)
    });
    let (own, others) = (Vec::from_iter(own), Vec::from_iter(others));
    found.stricter.extend(only("replica", &own, &others));
    found.harmless.extend(only("source", &others, &own));
}

/// `ours` has the table that is mapped from the source's.
pub fn compare_checks(
    ours: &Definition,
    theirs: &Definition,
    is_one_flavour: bool,
    prints_alike: bool,
    found: &mut Differences,
) {
    let own = checks(ours, &theirs.table, is_one_flavour);
    let others = checks(theirs, &ours.table, is_one_flavour);
    let (on_replica, on_source) = (
        only("replica", &own, &others),
        only("source", &others, &own),
    );
    // Flavours and release series have different names for some functions.
    if !prints_alike && !on_replica.is_empty() && on_replica.len() <= on_source.len() {
        let all = on_replica.into_iter().chain(on_source);
        return found.harmless.extend(all.map(|it| it + IF_ONLY_PRINTED));
    }
    found.stricter.extend(on_replica);
    found.harmless.extend(on_source);
}

struct Constraint<Rule> {
    label: String,
    rule: Rule,
}

/// Names do not count, as servers make them up in different ways.
fn only<Rule: PartialEq>(
    role: &str,
    own: &[Constraint<Rule>],
    others: &[Constraint<Rule>],
) -> Vec<String> {
    let only = (own.iter()).filter(|it| others.iter().all(|other| other.rule != it.rule));
    only.map(|it| format!("only the {role} has {} as it is defined there", it.label))
        .collect()
}

/// Those that are enforced. MariaDB prints some as part of a column.
fn checks(
    definition: &Definition,
    other: &Table,
    keeps_brackets: bool,
) -> Vec<Constraint<Vec<String>>> {
    let keys = (definition.keys.iter()).filter(|key| key.kind == KeyKind::Check);
    let of_table = keys.filter_map(|key| {
        let label = format!("the CHECK constraint {}", quote::identifier(&key.name));
        Some((label, enforced_check(&key.text)?))
    });
    let columns = definition.columns.iter().zip(&definition.table.columns);
    let of_columns = columns.filter_map(|(printed, column)| {
        let rule = enforced_check(&printed.text)?;
        // That is how MariaDB prints the type JSON. Only text from the other server can fail it.
        let is_json = rule.first().is_some_and(|it| it == "json_valid") && rule.len() == 4;
        let has_text = (other.columns.iter())
            .any(|it| it.is_named(&column.name) && it.data_type != DataType::Json);
        let label = format!("the CHECK on {}", quote::identifier(&column.name));
        (!is_json || has_text).then_some((label, rule))
    });
    let constraint = |(label, rule): (_, Vec<_>)| match keeps_brackets {
        true => Constraint { label, rule },
        false => Constraint {
            label,
            rule: without_brackets(&rule),
        },
    };
    of_table.chain(of_columns).map(constraint).collect()
}

fn enforced_check(text: &str) -> Option<Vec<String>> {
    let mut lexer = Lexer::new(text.as_bytes(), 0);
    lexer.find(|token| token.is("CHECK"))?;
    let terms = terms(lexer);
    let is_enforced = terms.last().is_some_and(|it| it != "enforced");
    is_enforced.then(|| bracketed(&terms).concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many findings are problems, and how many notes.
    fn findings(ours: &[&str], theirs: &[&str], prints_alike: bool) -> [usize; 2] {
        let [ours, theirs] = [ours, theirs].map(|rules| {
            let checks = rules
                .iter()
                .map(|it| format!(",\n  CONSTRAINT `c` CHECK ({it})"));
            let text = format!(
                "CREATE TABLE `t` (\n  `s` int{}\n)",
                String::from_iter(checks)
            );
            Definition::without_collations(Table::example("`s` int"), &text).unwrap()
        });
        let mut found = Differences::default();
        compare_checks(&ours, &theirs, true, prints_alike, &mut found);
        [found.stricter.len(), found.harmless.len()]
    }

    #[test]
    fn the_spellings_of_other_versions_are_no_problem() {
        let [old, new] = ["utf8", "utf8mb3"].map(|it| format!("convert(`s` using {it}) <> 'q'"));
        for prints_alike in [true, false] {
            assert_eq!(findings(&[&new], &[&old], prints_alike), [0, 0]);
            assert_eq!(findings(&[&new], &[], prints_alike), [1, 0]);
        }
        assert_eq!(
            findings(&["`s` <> 'utf8'"], &["`s` <> 'utf8mb3'"], true),
            [1, 1]
        );
        assert_eq!(findings(&["lower(`s`)"], &["lcase(`s`)"], true), [1, 1]);
        assert_eq!(findings(&["lower(`s`)"], &["lcase(`s`)"], false), [0, 2]);
    }
}
