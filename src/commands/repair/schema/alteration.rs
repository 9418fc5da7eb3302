//! The `ALTER TABLE` that gives a replica's table the source's definition.

use std::mem::discriminant;

use super::definition::{Definition, KeyKind, KeyText};
use crate::dialect::Dialect;
use crate::quote::identifier;
use crate::statement::{Operation, Words};
use crate::table::Column;

/// How much of a definition is made alike. Each includes those before it.
#[derive(Clone, Copy)]
pub enum Depth<'a> {
    /// The columns' names, order and types, and the plain indexes and foreign keys, which wrong
    /// rows do not keep from being added.
    Columns,
    /// The unique keys and checks that the replica lacks, once its rows are right.
    Keys,
    /// All that a statement with these words and operations may have changed.
    Statement(&'a Words, &'a [Operation]),
}

#[derive(Default)]
pub struct Alteration {
    /// A constraint cannot be dropped and added under one name in one statement.
    pub before: Vec<String>,
    pub clauses: Vec<String>,
    pub after: Vec<String>,
    /// The replica's columns whose values it may change or destroy.
    pub endangered: Vec<String>,
    /// The rows will not be the source's afterwards.
    pub changes_rows: bool,
}

impl Alteration {
    /// The error is what differs and cannot be altered.
    pub fn new(
        theirs: &Definition,
        ours: &Definition,
        depth: Depth<'_>,
        dialect: Dialect,
    ) -> Result<Self, &'static str> {
        let mut alteration = Self::default();
        alteration.columns(theirs, ours, depth);
        let has_columns = !alteration.clauses.is_empty();
        alteration.keys(theirs, ours, depth, dialect)?;
        if let Depth::Statement(words, operations) = depth {
            // To drop the column and add it again would take its indexes and foreign keys along.
            let has = |name| ours.table.position_of(name).is_some();
            if operations.iter().any(|it| matches!(it, Operation::ChangeColumn { old, new, .. } if has(old) && !has(new))) {
                return Err("name of a column");
            }
            // The source's own counter moves on, so only a number of the statement is a fixed goal.
            let is_skipped_to = |it: &u64| ours.counter() < *it && *it <= theirs.counter();
            let counter = words.numbers().filter(is_skipped_to).max();
            let counter = counter.filter(|_| words.name("auto_increment"));
            (alteration.after).extend(counter.map(|it| format!("AUTO_INCREMENT = {it}")));
            if theirs.partitioning != ours.partitioning {
                return Err("partitioning");
            } else if theirs.options != ours.options {
                alteration.clauses.push(theirs.options.clone());
            }
        } else if has_columns && theirs.default_charset() != ours.default_charset() {
            alteration.clauses.push(theirs.default_charset().to_owned());
        }
        Ok(alteration)
    }

    pub fn is_empty(&self) -> bool {
        self.before.is_empty() && self.clauses.is_empty() && self.after.is_empty()
    }

    fn columns(&mut self, theirs: &Definition, ours: &Definition, depth: Depth<'_>) {
        let [wanted, mut present] = [(theirs, ours), (ours, theirs)].map(|(one, other)| {
            let columns = one.table.columns.iter().zip(&one.columns);
            Vec::from_iter(columns.skip(has_own_key(one, other).into()))
        });
        let is_wanted = |it: &Column| wanted.iter().any(|(column, _)| is_same(column, it));
        // Replication leaves alone the columns that follow all of the source's.
        let shared = present.iter().rposition(|(it, _)| is_wanted(it));
        let is_new =
            |it: &Column| depth.adds_column(&it.name) && ours.table.position_of(&it.name).is_none();
        let former = wanted.iter().filter(|(it, _)| !is_new(it)).count();
        let first_local = former.max(shared.map_or(0, |last| last + 1));
        let mut places = 0..;
        present.retain(|(column, _)| {
            let is_local =
                places.next() >= Some(first_local) && !depth.removes_column(&column.name);
            let stays = is_wanted(column) || is_local;
            if !stays {
                (self.clauses).push(format!("DROP COLUMN {}", identifier(&column.name)));
                self.endangered.push(column.name.clone());
            }
            stays
        });

        let mut place = match has_own_key(ours, theirs) {
            true => ours.table.columns.first().map(|it| identifier(&it.name)),
            false => None,
        };
        for (column, text) in wanted.iter().copied() {
            let previous = place.replace(identifier(&column.name));
            let place = previous.map_or("FIRST".to_owned(), |it| format!("AFTER {it}"));
            let Some(at) = present.iter().position(|(it, _)| is_same(it, column)) else {
                (self.clauses).push(format!("ADD COLUMN {} {place}", text.text));
                self.changes_rows = true;
                continue;
            };
            let (own, own_text) = present.remove(at);
            let is_retyped = (&own.data_type, own.nullable) != (&column.data_type, column.nullable)
                || discriminant(&own.origin) != discriminant(&column.origin);
            let is_reworded =
                matches!(depth, Depth::Statement(..)) && own_text.attributes() != text.attributes();
            if is_retyped || is_reworded || at > 0 || own_text.collation != text.collation {
                (self.clauses).push(format!("MODIFY COLUMN {} {place}", text.text));
            }
            // `AUTO_INCREMENT` replaces zeros, and a new expression replaces every value.
            if is_retyped || is_reworded {
                self.endangered.push(own.name.clone());
            }
            // Rows have been applied by place, so a column that moves may hold another's values.
            self.changes_rows |= is_retyped || at > 0;
        }
        self.changes_rows |= self.clauses.iter().any(|it| it.starts_with("DROP"));
    }

    fn keys(
        &mut self,
        theirs: &Definition,
        ours: &Definition,
        depth: Depth<'_>,
        dialect: Dialect,
    ) -> Result<(), &'static str> {
        let [wanted, present] = [(theirs, ours), (ours, theirs)].map(|(one, other)| {
            let counts = |it: &&KeyText| it.kind != KeyKind::Primary || !has_own_key(one, other);
            Vec::from_iter(one.keys.iter().filter(counts))
        });
        let is_exact = matches!(depth, Depth::Statement(..));
        let is_in = |key: &KeyText, list: &[&KeyText]| match depth.names(&key.name) {
            true => list.contains(&key),
            false => list
                .iter()
                .any(|it| it.without_name() == key.without_name()),
        };
        let lacking = Vec::from_iter(wanted.iter().filter(|it| !is_in(it, &present)));
        for key in present.iter().filter(|it| is_exact && !wanted.contains(it)) {
            let may_go = depth.names(&key.name) && (depth.names("drop") || depth.names("rename"));
            if !may_go && !lacking.iter().any(|it| it.has_name_of(key)) {
                continue;
            }
            let name = identifier(&key.name);
            match key.kind {
                KeyKind::Primary => self.clauses.push("DROP PRIMARY KEY".to_owned()),
                KeyKind::Unique | KeyKind::Index => self.clauses.push(format!("DROP KEY {name}")),
                KeyKind::Foreign => self.before.push(format!("DROP FOREIGN KEY {name}")),
                KeyKind::Check if dialect.is_mysql() => {
                    self.before.push(format!("DROP CHECK {name}"))
                }
                KeyKind::Check => self.before.push(format!("DROP CONSTRAINT {name}")),
                KeyKind::Period => return Err("period"),
            }
        }
        for key in lacking {
            let is_taken = present.iter().any(|it| it.has_name_of(key))
                || (key.kind == KeyKind::Primary && ours.table.has_generated_key());
            let is_due = match depth {
                Depth::Columns => {
                    matches!(key.kind, KeyKind::Index | KeyKind::Foreign) && !is_taken
                }
                Depth::Keys => !is_taken,
                Depth::Statement(..) => true,
            };
            match key.kind {
                _ if !is_due => {}
                KeyKind::Period => return Err("period"),
                KeyKind::Foreign | KeyKind::Check => self.after.push(format!("ADD {}", key.text)),
                _ => self.clauses.push(format!("ADD {}", key.text)),
            }
        }
        Ok(())
    }
}

impl Depth<'_> {
    fn adds_column(self, column: &str) -> bool {
        let adds = |operation: &Operation| matches!(operation, Operation::AddColumn { name, .. } if name.to_lowercase() == column.to_lowercase());
        matches!(self, Self::Statement(_, operations) if operations.iter().any(adds))
    }

    fn removes_column(self, column: &str) -> bool {
        let removes = |operation: &Operation| match operation {
            Operation::DropColumn { name, .. } | Operation::ChangeColumn { old: name, .. } => {
                name.to_lowercase() == column.to_lowercase()
            }
            _ => false,
        };
        matches!(self, Self::Statement(_, operations) if operations.iter().any(removes))
    }

    fn names(self, name: &str) -> bool {
        matches!(self, Self::Statement(words, _) if words.name(name))
    }
}

/// MySQL gives a table an invisible key on one server only, if it is set to.
fn has_own_key(one: &Definition, other: &Definition) -> bool {
    one.table.has_generated_key() && !other.table.has_generated_key()
}

fn is_same(one: &Column, other: &Column) -> bool {
    one.name.to_lowercase() == other.name.to_lowercase()
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::table::Table;

    fn alter(theirs: &str, ours: &str, depth: Depth<'_>) -> (String, Vec<String>) {
        let [theirs, ours] = [theirs, ours].map(|items| {
            let text = format!("CREATE TABLE `t` ({items}) ENGINE=InnoDB");
            Definition::parse(Table::example(items), &text, "", &HashMap::new()).unwrap()
        });
        let dialect = Dialect::from_version("8.4.2").unwrap();
        let alteration = Alteration::new(&theirs, &ours, depth, dialect).unwrap();
        let all = [alteration.before, alteration.clauses, alteration.after];
        (all.concat().join(", "), alteration.endangered)
    }

    #[test]
    fn only_a_column_that_replication_writes_is_dropped() {
        assert_eq!(
            alter(
                "`a` int, `b` int",
                "`a` int, `x` int, `y` int",
                Depth::Columns
            ),
            (
                "DROP COLUMN `x`, ADD COLUMN `b` int AFTER `a`".into(),
                vec!["x".into()]
            )
        );
    }

    #[test]
    fn a_column_of_the_replicas_own_is_not_taken_for_a_keyword() {
        let words = Words::of(b"ALTER TABLE t DROP x, MODIFY a int COMMENT ''");
        let dropped = [Operation::DropColumn {
            name: "X".into(),
            conditional: false,
        }];
        let depth = Depth::Statement(&words, &dropped);
        assert_eq!(
            alter("`a` int", "`a` int, `x` int, `comment` text", depth).0,
            "DROP COLUMN `x`"
        );
    }

    #[test]
    fn columns_get_the_sources_order_and_types() {
        assert_eq!(
            alter(
                "`a` int, `b` text, `c` int",
                "`b` int, `a` int, `c` int",
                Depth::Columns
            ),
            (
                "MODIFY COLUMN `a` int FIRST, MODIFY COLUMN `b` text AFTER `a`".into(),
                vec!["b".into()]
            )
        );
    }

    #[test]
    fn an_index_of_the_replicas_own_goes_only_if_the_statement_names_it() {
        let theirs = "`a` int, UNIQUE KEY `u` (`a`)";
        let ours = "`a` int, KEY `own` (`a`), KEY `old` (`a`)";
        assert_eq!(alter(theirs, ours, Depth::Columns).0, "");
        assert_eq!(
            alter(theirs, ours, Depth::Keys).0,
            "ADD UNIQUE KEY `u` (`a`)"
        );
        let words = Words::of(b"ALTER TABLE t DROP KEY old, ADD UNIQUE u (a)");
        assert_eq!(
            alter(theirs, ours, Depth::Statement(&words, &[])).0,
            "DROP KEY `old`, ADD UNIQUE KEY `u` (`a`)"
        );
    }
}
