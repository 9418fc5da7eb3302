//! Whether the replica has a partition for every row that the source has one for.

use jiff::civil::DateTime;

use super::definitions::Differences;
use super::terms::{bracketed, terms, without_brackets};
use crate::lexer::Lexer;

/// Both are `PARTITION BY` clauses, or empty.
pub fn compare(ours: &str, theirs: &str, found: &mut Differences) {
    let [ours, theirs] = [ours, theirs].map(|it| terms(Lexer::new(it.as_bytes(), 0)));
    if without_brackets(&ours) == without_brackets(&theirs) {
        return;
    }
    match Coverage::of(&ours).includes(&Coverage::of(&theirs)) {
        true => found.harmless.push("its partitions differ".to_owned()),
        false => (found.stricter)
            .push("its partitions differ, and the replica may have none for a row".to_owned()),
    }
}

/// The rows for which a table has a partition.
enum Coverage<'a> {
    All,
    Range {
        expression: Vec<String>,
        /// Each `VALUES LESS THAN`, with one value for each column.
        limits: Vec<Vec<&'a [String]>>,
    },
    List {
        expression: Vec<String>,
        values: Vec<&'a [String]>,
    },
}

impl<'a> Coverage<'a> {
    fn of(clause: &'a [String]) -> Self {
        let after = |words: &'static [&str]| {
            let starts =
                (0..clause.len()).filter_map(|at| clause[at..].split_at_checked(words.len()));
            starts.filter_map(move |(head, rest)| (head == words).then_some(rest))
        };
        let is_maximum = |rest: &[String]| {
            (rest.iter().find(|it| *it != "(")).is_some_and(|it| it == "maxvalue")
        };
        let is_default = |rest: &[String]| rest.get(1).is_some_and(|it| it == "default");
        let expression = without_brackets(&bracketed(clause).join(&",".to_owned()));
        let limits = || after(&["values", "less", "than"]);
        match clause.get(2).map(String::as_str) {
            Some("range") if !limits().any(is_maximum) => Self::Range {
                expression,
                limits: limits().map(bracketed).collect(),
            },
            Some("list") if !after(&["partition"]).any(is_default) => Self::List {
                expression,
                values: after(&["values", "in"]).flat_map(bracketed).collect(),
            },
            _ => Self::All,
        }
    }

    /// False also where that cannot be told.
    fn includes(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::All, _) => true,
            (
                Self::Range { expression, limits },
                Self::Range {
                    expression: theirs,
                    limits: others,
                },
            ) => {
                let reaches = |end: &Vec<&[String]>| {
                    (limits.iter()).any(|limit| limit == end || is_above(limit, end))
                };
                expression == theirs && others.last().is_some_and(reaches)
            }
            (
                Self::List { expression, values },
                Self::List {
                    expression: theirs,
                    values: others,
                },
            ) => expression == theirs && others.iter().all(|it| values.contains(it)),
            _ => false,
        }
    }
}

/// By the first column, if that is a number or a date. The order of strings depends on a collation.
fn is_above(limit: &[&[String]], other: &[&[String]]) -> bool {
    let values = [limit, other].map(|it| it.first().map_or(String::new(), |it| it.concat()));
    let numbers = values.each_ref().map(|it| it.parse::<i128>());
    let dates = (values.each_ref()).map(|it| it.trim_matches('\'').parse::<DateTime>());
    match (numbers, dates) {
        ([Ok(limit), Ok(other)], _) => limit > other,
        (_, [Ok(limit), Ok(other)]) => limit > other,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_spellings_of_other_versions_are_no_difference() {
        let spellings = [
            "/*!50100 PARTITION BY RANGE (id+1) (PARTITION p VALUES LESS THAN (5) ENGINE = InnoDB) */",
            "/*!50100 PARTITION BY RANGE ((`id` + 1)) (PARTITION p VALUES LESS THAN (5) ENGINE = InnoDB) */",
            "PARTITION BY RANGE (`id` + 1) (PARTITION `p` VALUES LESS THAN (5) ENGINE = InnoDB)",
        ];
        for ours in spellings {
            let mut found = Differences::default();
            compare(ours, spellings[0], &mut found);
            assert_eq!([found.stricter, found.harmless].concat(), [""; 0]);
            let mut found = Differences::default();
            compare(ours, &spellings[1].replace("(5)", "(6)"), &mut found);
            assert_eq!(found.stricter.len(), 1);
        }
    }
}
