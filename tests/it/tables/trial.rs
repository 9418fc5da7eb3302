//! Plays many cases on one pair, repairs them in a few runs, and judges each by its data.

use std::collections::BTreeMap;

use sandbox::{Pair, Snapshot};

use super::case::Case;
use crate::support::{Finished, Home};

pub fn run(pair: &Pair, cases: impl IntoIterator<Item = Case>) {
    let trial = Trial::prepare(pair, cases);
    trial.judge(&trial.repair());
}

pub struct Trial<'a> {
    pair: &'a Pair,
    /// Cases that can share a run: those with the same options that are all refused, or none.
    groups: Vec<Vec<Case>>,
    drifted: Snapshot,
}

impl<'a> Trial<'a> {
    /// `ST_CASE=prefix` plays only the cases whose names start so.
    pub fn prepare(pair: &'a Pair, cases: impl IntoIterator<Item = Case>) -> Self {
        let wanted = std::env::var("ST_CASE").unwrap_or_default();
        let cases: Vec<_> = (cases
            .into_iter()
            .filter(|case| case.runs_on(pair.version())))
        .flat_map(|case| case.variants())
        .filter(|case| case.name.starts_with(&wanted))
        .collect();
        let play = |server: &sandbox::Server, preamble: &str, script: fn(&Case) -> String| {
            for case in &cases {
                let result = server.try_run(format!("{preamble} {} DO 0", script(case)));
                result.unwrap_or_else(|error| panic!("{}: {error:?}", case.name));
            }
        };
        play(&pair.source, "", |case| {
            let script = case.script(&format!("{}{}", case.schema, case.rows));
            format!("CREATE DATABASE `{}`; {script}", case.name)
        });
        pair.sync();
        let off_the_log = "SET sql_log_bin = 0, foreign_key_checks = 0;";
        play(&pair.replica, off_the_log, |case| case.script(&case.drift));
        play(&pair.source, "", |case| case.script(&case.change));
        pair.sync();

        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for case in cases {
            let group = (case.options.clone(), case.refusal.is_some());
            groups.entry(group).or_default().push(case);
        }
        Self {
            pair,
            groups: groups.into_values().collect(),
            drifted: pair.replica.snapshot(),
        }
    }

    pub fn repair(&self) -> Vec<Finished> {
        let repair = |cases: &Vec<Case>| {
            let patterns: Vec<_> = cases
                .iter()
                .map(|case| format!("{}%.%", case.name))
                .collect();
            let home = Home::new();
            let program = home
                .repair(self.pair)
                .option("--tables", patterns.join(","));
            program.args(&cases[0].options).run()
        };
        self.groups.iter().map(repair).collect()
    }

    pub fn judge(&self, repairs: &[Finished]) {
        let (source, replica) = (self.pair.source.snapshot(), self.pair.replica.snapshot());
        let damage = source.differences(&self.drifted);
        let remaining = source.differences(&replica);
        let written = self.drifted.differences(&replica);

        let mut faults = Vec::new();
        for (cases, repair) in self.groups.iter().zip(repairs) {
            for case in cases {
                let objections = objections(repair, case);
                let fault = match &case.refusal {
                    _ if lines_about(case, &damage).is_empty() != case.is_healed => {
                        "it did not drift as meant".to_owned()
                    }
                    Some(_) if !lines_about(case, &written).is_empty() => {
                        "it was changed".to_owned()
                    }
                    Some(reason) if !objections.contains(reason) => {
                        format!("no refusal says `{reason}`")
                    }
                    Some(_) => continue,
                    None if !lines_about(case, &remaining).is_empty() => {
                        lines_about(case, &remaining)
                    }
                    None if !objections.is_empty() => "it is right, yet was objected to".to_owned(),
                    None if !self.compares_equal(case) => {
                        "its query gives other results".to_owned()
                    }
                    None => continue,
                };
                faults.push(format!(
                    "{}: {fault:.600}\n    {objections:.600}",
                    case.name
                ));
            }
            let expected = if cases[0].refusal.is_some() { 3 } else { 0 };
            if repair.code != Some(expected) {
                faults.push(format!("exit status {:?}, not {expected}", repair.code));
            }
        }
        assert!(faults.is_empty(), "\n{}", faults.join("\n"));
    }

    fn compares_equal(&self, case: &Case) -> bool {
        let query = case.script(&case.compare);
        case.compare.is_empty() || self.pair.source.lines(&query) == self.pair.replica.lines(&query)
    }
}

fn lines_about(case: &Case, differences: &[String]) -> String {
    let start = format!("`{}", case.name);
    let own = differences
        .iter()
        .filter(|line| line[2..].starts_with(&start));
    own.map(|line| format!("\n    {line}")).collect()
}

/// The records that refuse or defer something of the case's.
fn objections(repair: &Finished, case: &Case) -> String {
    let is_objection = |line: &&str| {
        let has_outcome = |outcome| line.contains(&format!(r#""outcome":"{outcome}""#));
        (has_outcome("refused") || has_outcome("deferred"))
            && line.contains(&format!("\"{}", case.name))
    };
    repair.stdout.lines().filter(is_objection).collect()
}
