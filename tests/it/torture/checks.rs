//! What must hold along the way, and at the end.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use sandbox::{DEADLINE, Pair, wait_until};
use serde_json::Value;

use super::kinds::{Kind, KindsWorkload};
use super::workload::{TABLE, Workload};
use crate::support::{Finished, Home};

pub type Held = Option<Vec<String>>;

/// Judges the writes by the saved rows, which are on disk before each commit and so survive a kill.
pub struct Inspector<'a> {
    home: &'a Home,
    workload: &'a Workload<'a>,
    kinds: Option<&'a KindsWorkload<'a>>,
    inspected: HashSet<PathBuf>,
    pub kinds_written: BTreeMap<Kind, u64>,
    pub rows_written: u64,
}

impl<'a> Inspector<'a> {
    pub fn new(home: &'a Home, workload: &'a Workload<'a>) -> Self {
        Self {
            home,
            workload,
            kinds: None,
            inspected: HashSet::new(),
            kinds_written: BTreeMap::new(),
            rows_written: 0,
        }
    }

    pub fn with_kinds(self, kinds: &'a KindsWorkload<'a>) -> Self {
        Self {
            kinds: Some(kinds),
            ..self
        }
    }

    /// Nothing in the workload is a reason to refuse, but the IO thread fails while the source restarts.
    pub fn output(&self, finished: &Finished) {
        let refusal = finished
            .stdout
            .lines()
            .filter(|line| !line.contains("this error of the IO thread names no rows"))
            .find(|line| line.contains(r#""outcome":"refused""#));
        assert_eq!(refusal, None, "something was refused");
    }

    /// Checks the files that are new. The runs that wrote them must have ended.
    pub fn saved_rows(&mut self) {
        for path in self.home.files() {
            if path.extension().is_some_and(|ending| ending == "rows")
                && self.inspected.insert(path.clone())
            {
                for (table, old, new) in changes(&fs::read(&path).unwrap()) {
                    self.check(&table, &old, &new);
                }
            }
        }
    }

    fn check(&mut self, table: &str, old: &Held, new: &Held) {
        let key: i64 = old.as_ref().or(new.as_ref()).expect("a change has a row")[0]
            .parse()
            .unwrap();
        let (can_drift, source_has_held) = match self.kinds.zip(Kind::of(table)) {
            Some((kinds, kind)) => {
                *self.kinds_written.entry(kind).or_default() += 1;
                (kinds.can_drift(key), kinds.source_has_held(kind, key, new))
            }
            None => (
                table == TABLE && self.workload.can_drift(key),
                self.workload.source_has_held(key, new.as_deref()),
            ),
        };
        assert!(
            can_drift,
            "a row outside the damage was written: {table} {old:?} -> {new:?}"
        );
        assert!(
            source_has_held,
            "a value was written that the source never had: {table} {old:?} -> {new:?}"
        );
        self.rows_written += 1;
    }
}

/// Reads a file of saved rows as `docs/file-formats.md` describes it.
fn changes(file: &[u8]) -> Vec<(String, Held, Held)> {
    let line_end = |bytes: &[u8]| {
        bytes
            .iter()
            .position(|&byte| byte == b'\n')
            .map_or(bytes.len(), |at| at + 1)
    };
    let mut rest = &file[line_end(file)..];
    let mut changes = Vec::new();
    while let Some((length, frame)) = rest.split_first_chunk() {
        let length = u64::from_le_bytes(*length) as usize;
        let Some((frame, after)) = frame.split_at_checked(1 + length + 12) else {
            break;
        };
        rest = after;
        if frame[0] != b'W' {
            continue;
        }
        let payload = &frame[1..=length];
        let (heading, mut rows) = payload.split_at(line_end(payload));
        let heading: Value = serde_json::from_slice(heading).unwrap();
        for table in heading["tables"].as_array().unwrap() {
            for _ in 0..table["changes"].as_u64().unwrap() {
                let name = table["table"].as_str().unwrap().to_owned();
                changes.push((name, take_row(&mut rows), take_row(&mut rows)));
            }
        }
    }
    changes
}

/// The workload has no NULL, and no value whose length takes two bytes.
fn take_row(bytes: &mut &[u8]) -> Held {
    let length = u64::from_le_bytes(bytes.split_off(..8).unwrap().try_into().unwrap());
    let mut row = bytes.split_off(..length as usize).unwrap();
    let mut cells = Vec::new();
    while let Some(&tag) = row.split_off_first() {
        let value = row.split_off(..usize::from(tag) - 2).unwrap();
        cells.push(String::from_utf8(value.to_vec()).unwrap());
    }
    (length > 0).then_some(cells)
}

/// For a source that is no longer written to. `meanwhile` may fail the wait early.
pub fn wait_until_equal(pair: &Pair, mut meanwhile: impl FnMut()) {
    pair.sync();
    let patience = Instant::now() + DEADLINE / 2;
    wait_until("the data to be equal", || {
        meanwhile();
        let differences = pair.differences();
        assert!(
            differences.is_empty() || Instant::now() < patience,
            "rows were left broken: {differences:#?}"
        );
        differences.is_empty()
    });
}

/// For a replica that has caught up.
pub fn assert_no_errant_gtid(pair: &Pair) {
    let (own, sources) = (pair.replica.gtids(), pair.source.gtids());
    if pair.version().is_mysql() {
        return assert_eq!(own, sources, "the replica's GTIDs");
    }
    // MariaDB does not log a transaction that it has skipped whole, so its state can be behind.
    let origin = format!("0-{}-", pair.source.server_id());
    assert!(
        own.split(',').all(|gtid| gtid.starts_with(&origin)),
        "errant: {own}"
    );
    assert_eq!(pair.replica.value("SELECT @@gtid_slave_pos"), sources);
}
