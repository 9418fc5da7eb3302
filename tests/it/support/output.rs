//! What a run printed, and assertions on it.

use sandbox::{ADMIN, REPLICATOR};
use serde::Deserialize;
use serde_json::Value;

const OUTCOMES: [&str; 5] = ["in-sync", "repaired", "refused", "deferred", "would-repair"];

pub struct Finished {
    /// None if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// A JSON line of type `row`.
#[derive(Debug, Deserialize)]
pub struct RowReport {
    pub schema: String,
    pub table: String,
    pub key: Value,
    pub outcome: String,
    pub action: Option<String>,
    #[serde(default)]
    pub columns: Vec<String>,
    pub reason: Option<String>,
}

impl Finished {
    /// Checks what must hold for every run: no panic, and no password in the output.
    #[track_caller]
    pub(super) fn new(code: Option<i32>, stdout: String, stderr: String) -> Self {
        let finished = Self {
            code,
            stdout,
            stderr,
        };
        for forbidden in ["panicked at", ADMIN.password, REPLICATOR.password] {
            finished.never_says(forbidden);
        }
        finished
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "the exit status");
        self
    }

    /// Asserts that the text is on standard output or standard error, in any letter case.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(self.contains(text), "the output lacks `{text}`");
        self
    }

    #[track_caller]
    pub fn never_says(&self, text: &str) -> &Self {
        assert!(!self.contains(text), "the output has `{text}`");
        self
    }

    /// The first text in backticks after these words, as a user would paste it.
    #[track_caller]
    pub fn quoted_after(&self, words: &str) -> &str {
        let found = [&self.stdout, &self.stderr].map(|stream| stream.split_once(words));
        let rest = found.into_iter().flatten().next();
        let quoted = rest.and_then(|(_, rest)| rest.split('`').nth(1));
        quoted.unwrap_or_else(|| panic!("the output quotes nothing after `{words}`"))
    }

    pub fn contains(&self, text: &str) -> bool {
        let text = text.to_lowercase();
        [&self.stdout, &self.stderr]
            .iter()
            .any(|stream| stream.to_lowercase().contains(&text))
    }

    /// Standard output, every line of which must be JSON.
    #[track_caller]
    pub fn records(&self) -> Vec<Value> {
        json_lines(&self.stdout)
    }

    /// The records of one type: `row`, `error`, `notice` or `summary`.
    #[track_caller]
    pub fn records_of(&self, kind: &str) -> Vec<Value> {
        self.records()
            .into_iter()
            .filter(|record| record["type"] == kind)
            .collect()
    }

    #[track_caller]
    pub fn rows(&self) -> Vec<RowReport> {
        let records = self.records_of("row").into_iter();
        records
            .map(|record| serde_json::from_value(record).unwrap())
            .collect()
    }

    /// The last report on the row of this name; see [`RowReport::name`].
    #[track_caller]
    pub fn row(&self, name: &str) -> RowReport {
        let row = self.rows().into_iter().rfind(|row| row.name() == name);
        row.unwrap_or_else(|| panic!("no report on the row {name}"))
    }

    /// The sorted names of the rows with this outcome.
    #[track_caller]
    pub fn keys(&self, outcome: &str) -> Vec<String> {
        assert!(OUTCOMES.contains(&outcome), "{outcome} is no outcome");
        let rows = self.rows().into_iter().filter(|row| row.outcome == outcome);
        let mut names: Vec<_> = rows.map(|row| row.name()).collect();
        names.sort();
        names
    }

    #[track_caller]
    pub fn summary(&self) -> Value {
        let last = self.records().pop().expect("there is output");
        assert_eq!(last["type"], "summary", "the last line");
        last
    }

    /// The summary's count for an outcome.
    #[track_caller]
    pub fn count(&self, outcome: &str) -> u64 {
        self.summary()[outcome]
            .as_u64()
            .unwrap_or_else(|| panic!("no count of {outcome}"))
    }
}

impl RowReport {
    /// The table and the key's values, in the order of their columns' names: `t:1` or `t:1,abc`.
    pub fn name(&self) -> String {
        let values = self
            .key
            .as_object()
            .into_iter()
            .flat_map(|key| key.values());
        let values: Vec<_> = values
            .map(|value| {
                value
                    .as_str()
                    .map_or_else(|| value.to_string(), String::from)
            })
            .collect();
        format!("{}:{}", self.table, values.join(","))
    }
}

#[track_caller]
pub(super) fn json_lines(text: &str) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
    text.lines().map(parse).collect()
}
