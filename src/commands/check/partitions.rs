//! Whether the replica has a partition for every row that the source has one for.

use jiff::civil::DateTime;

use super::definitions::Differences;
use super::expressions::IF_ONLY_PRINTED;
use super::terms::{bracketed, terms, without_brackets};
use crate::lexer::Lexer;

/// Both are `PARTITION BY` clauses, or empty.
pub fn compare(ours: &str, theirs: &str, prints_alike: bool, found: &mut Differences) {
    let [ours, theirs] = [ours, theirs].map(|it| terms(Lexer::new(it.as_bytes(), 0)));
    if without_brackets(&ours) == without_brackets(&theirs) {
        return;
    }
    let [own, other] = [&ours, &theirs].map(|it| expression(it));
    // MySQL 5.7 prints an expression as it was typed. Any version prints a bare column alike.
    let is_bare = |terms: &[String]| terms.split(|it| it == ",").all(|it| it.len() <= 1);
    let may_be_same = !prints_alike && own != other && !(is_bare(&own) && is_bare(&other));
    let coverage = Coverage::of(&ours);
    let is_comparable = own == other || may_be_same || matches!(coverage, Coverage::All);
    if !is_comparable || !coverage.includes(&Coverage::of(&theirs)) {
        let difference = "its partitions differ, and the replica may have none for a row";
        found.stricter.push(difference.to_owned());
    } else if may_be_same && !own.is_empty() && !other.is_empty() {
        let difference = format!("its partitioning expression differs{IF_ONLY_PRINTED}");
        found.harmless.push(difference);
    } else {
        found.harmless.push("its partitions differ".to_owned());
    }
}

fn expression(clause: &[String]) -> Vec<String> {
    without_brackets(&bracketed(clause).join(&",".to_owned()))
}

/// The values of its expression for which a table has a partition.
enum Coverage<'a> {
    All,
    Range {
        /// Each `VALUES LESS THAN`, with one value for each column.
        limits: Vec<Vec<&'a [String]>>,
    },
    List {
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
        let limits = || after(&["values", "less", "than"]);
        match clause.get(2).map(String::as_str) {
            Some("range") if !limits().any(is_maximum) => Self::Range {
                limits: limits().map(bracketed).collect(),
            },
            Some("list") if !after(&["partition"]).any(is_default) => Self::List {
                values: after(&["values", "in"]).flat_map(bracketed).collect(),
            },
            _ => Self::All,
        }
    }

    /// False also where that cannot be told.
    fn includes(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::All, _) => true,
            (Self::Range { limits }, Self::Range { limits: others }) => {
                let reaches = |end: &Vec<&[String]>| {
                    (limits.iter()).any(|limit| limit == end || is_above(limit, end))
                };
                others.last().is_some_and(reaches)
            }
            (Self::List { values }, Self::List { values: others }) => {
                others.iter().all(|it| values.contains(it))
            }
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
            compare(ours, spellings[0], false, &mut found);
            assert_eq!([found.stricter, found.harmless].concat(), [""; 0]);
            let mut found = Differences::default();
            compare(ours, &spellings[1].replace("(5)", "(6)"), false, &mut found);
            assert_eq!(found.stricter.len(), 1);
        }
    }

    #[test]
    fn an_expression_that_may_only_be_printed_otherwise_is_no_problem() {
        let is_problem =
            |ours: &str, theirs: &str, values: [&str; 2], prints_alike| {
                let [ours, theirs] = [(ours, values[0]), (theirs, values[1])].map(|(by, values)| {
                let method = if values.starts_with("IN") { "LIST" } else { "RANGE" };
                format!("/*!50100 PARTITION BY {method} ({by})\n(PARTITION p VALUES {values}) */")
            });
                let mut found = Differences::default();
                compare(&ours, &theirs, prints_alike, &mut found);
                assert_eq!(found.stricter.len() + found.harmless.len(), 1);
                found.harmless.is_empty()
            };
        for [all, fewer] in [["LESS THAN (9)", "LESS THAN (8)"], ["IN (1,2)", "IN (1)"]] {
            for (new, old) in [
                ("dayofmonth(`d`)", "DAY(d)"),
                ("yearweek(`d`,0)", "YEARWEEK(d)"),
                ("(`id` % 10)", "id MOD 10"),
                ("(`id` % 3)", "MOD(id,3)"),
                ("ceiling(`id`)", "CEIL(id)"),
                ("`id`", "+id"),
            ] {
                assert!(!is_problem(new, old, [all, all], false), "{old}");
                assert!(is_problem(new, old, [fewer, all], false), "{old}");
                assert!(is_problem(new, old, [all, all], true), "{old}");
            }
            assert!(is_problem("`id`", "v", [all, all], false));
        }
    }
}
