//! Writes and drift in tables with triggers, with a foreign key, without a key and without
//! transactions, and a journal of all that the source held in them.
//!
//! Each has the two zones of [`super::workload`]. A trigger fails the write that fires it, which
//! the tool would report as refused.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Mutex;
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use sandbox::{Pair, Session, SqlError, wait_until};

use super::checks::Held;
use super::workload::{WRITERS, Workload};
use crate::support::kinds::{BY_HAND, alarms};

const EXPOSED: Range<i64> = 0..12;
const SHELTERED: Range<i64> = 100..112;
/// A row that only [`KindsWorkload::lose_a_row_of_each`] touches.
const PROBE_KEY: i64 = 50;
const WRITER_PAUSE: Duration = Duration::from_millis(25);
const DRIFT_PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Triggers,
    Parent,
    Child,
    Keyless,
    MyIsam,
}

impl Kind {
    pub const ALL: [Self; 5] = [
        Self::Triggers,
        Self::Parent,
        Self::Child,
        Self::Keyless,
        Self::MyIsam,
    ];

    pub fn of(table: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.table() == table)
    }

    fn table(self) -> &'static str {
        ["watched", "parents", "children", "bag", "isam"][self as usize]
    }

    /// A child's `v` is its parent. Without a key, the rows of one `id` are equal.
    fn value(self, zone: &Range<i64>, rng: &mut Rng) -> i64 {
        match self {
            Self::Child => rng.i64(zone.clone()),
            Self::Keyless => 0,
            _ => rng.i64(1..i64::MAX),
        }
    }
}

pub struct KindsWorkload<'a> {
    pair: &'a Pair,
    /// A surplus copy causes no error, so only an audit finds it.
    is_audited: bool,
    /// Held from a write until its rows are noted, since MyISAM has no commit to note them before.
    journal: Mutex<HashSet<(Kind, i64, Held)>>,
}

impl<'a> KindsWorkload<'a> {
    /// Creates and fills the tables.
    pub fn new(pair: &'a Pair, is_audited: bool) -> Self {
        let fill = |kind: Kind| {
            let keys = EXPOSED
                .chain(SHELTERED)
                .filter(|key| key % 4 != 3)
                .chain([PROBE_KEY]);
            let row = |key| format!("({key}, {})", if kind == Kind::Child { key } else { 0 });
            let rows: Vec<String> = keys.map(row).collect();
            format!("INSERT INTO {} VALUES {};", kind.table(), rows.join(","))
        };
        pair.replicate(format!(
            "CREATE TABLE watched (id BIGINT PRIMARY KEY, v BIGINT NOT NULL);
             CREATE TABLE parents LIKE watched;
             CREATE TABLE children (id BIGINT PRIMARY KEY, v BIGINT NOT NULL, FOREIGN KEY (v) REFERENCES parents (id));
             CREATE TABLE bag (id BIGINT NOT NULL, v BIGINT NOT NULL);
             CREATE TABLE isam (id BIGINT PRIMARY KEY, v BIGINT NOT NULL) ENGINE = MyISAM;
             {} {} DO 0",
            Kind::ALL.map(fill).concat(),
            alarms("watched")
        ));
        let workload = Self {
            pair,
            is_audited,
            journal: Mutex::default(),
        };
        for kind in Kind::ALL {
            workload.write(&mut None, kind, "DO 0").unwrap();
        }
        workload
    }

    /// Runs `body` while these tables and those of `workload` are written and drift.
    pub fn with_drift<T>(&self, workload: &Workload<'_>, body: impl FnOnce() -> T) -> T {
        let write = |rng: &mut Rng, session: &mut Option<Session>| {
            let (kind, zone) = (
                rng.choice(Kind::ALL).unwrap(),
                if rng.bool() { EXPOSED } else { SHELTERED },
            );
            // Duplicates, foreign keys and a source that is down all just cost a statement.
            let _ = self.write(session, kind, &change_something(kind, &zone, rng));
            sleep(WRITER_PAUSE);
        };
        let drift = |rng: &mut Rng, session: &mut Option<Session>| {
            let (kind, key) = (rng.choice(Kind::ALL).unwrap(), rng.i64(EXPOSED));
            self.damage(kind, key, rng);
            self.touch(session, kind, key, rng);
            sleep(DRIFT_PAUSE);
        };
        let (writer, drifter) = (WRITERS + 1, WRITERS + 2);
        workload.with_drift(|| {
            workload.repeat(writer..writer + 1, write, || {
                workload.repeat(drifter..drifter + 1, drift, body)
            })
        })
    }

    /// For when the writers have ended, so that nothing but a repair brings the rows back.
    pub fn lose_a_row_of_each(&self, rng: &mut Rng) {
        self.pair.sync();
        for kind in Kind::ALL {
            self.pair.replica.drift(format!(
                "{BY_HAND} SET foreign_key_checks = 0; DELETE FROM {} WHERE id = {PROBE_KEY}",
                kind.table()
            ));
            self.touch(&mut None, kind, PROBE_KEY, rng);
        }
    }

    fn damage(&self, kind: Kind, key: i64, rng: &mut Rng) {
        let (table, v) = (kind.table(), kind.value(&EXPOSED, rng));
        let statement = match rng.u8(..4) {
            0 if kind != Kind::Keyless => format!("UPDATE {table} SET v = {v} WHERE id = {key}"),
            1 if kind != Kind::Keyless || self.is_audited => {
                format!("INSERT IGNORE INTO {table} VALUES ({key}, {v})")
            }
            _ => format!("DELETE FROM {table} WHERE id = {key} LIMIT 1"),
        };
        // A blocked applier may hold the row.
        let _ = self.pair.replica.try_run(format!(
            "{BY_HAND} SET SESSION sql_log_bin = 0, foreign_key_checks = 0, innodb_lock_wait_timeout = 1; \
             SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; {statement}"
        ));
    }

    /// Has the source change every row under a key, or add one.
    fn touch(&self, session: &mut Option<Session>, kind: Kind, key: i64, rng: &mut Rng) {
        wait_until("the source to take a write", || {
            let (table, v) = (kind.table(), kind.value(&EXPOSED, rng));
            let statement = match kind {
                Kind::Keyless => format!(
                    "UPDATE bag SET id = {} WHERE id = {key}; INSERT INTO bag VALUES ({key}, 0)",
                    (key + 1) % EXPOSED.end
                ),
                _ => format!(
                    "INSERT INTO {table} VALUES ({key}, {v}) ON DUPLICATE KEY UPDATE v = {v}"
                ),
            };
            // A child's parent may be missing, or be the one that it has already.
            self.write(session, kind, &statement)
                .is_ok_and(|has_changed| has_changed)
        });
    }

    /// Returns whether the last statement changed a row. What each leaves is noted.
    fn write(
        &self,
        kept: &mut Option<Session>,
        kind: Kind,
        statements: &str,
    ) -> Result<bool, SqlError> {
        let mut journal = self.journal.lock().unwrap();
        let mut has_changed = false;
        for statement in statements.split(';') {
            let outcome = self.query(kept, &format!("{BY_HAND} {statement}; SELECT ROW_COUNT()"));
            // A statement whose answer was lost may have taken effect.
            wait_until("the source to show its rows", || {
                let rows = self.query(kept, &format!("SELECT * FROM {}", kind.table()));
                rows.map(|rows| journal.extend(held_under_each_key(kind, &rows)))
                    .is_ok()
            });
            has_changed = outcome?[0][0] != "0";
        }
        Ok(has_changed)
    }

    fn query(&self, kept: &mut Option<Session>, sql: &str) -> Result<Vec<Vec<String>>, SqlError> {
        let mut session = match kept.take() {
            Some(session) => session,
            None => self.pair.source.try_session()?,
        };
        let rows = session.try_rows(sql);
        if rows.is_ok() || session.try_run("DO 0").is_ok() {
            *kept = Some(session);
        }
        let rows = rows?.into_iter();
        Ok(rows
            .map(|row| (0..row.cells.len()).map(|at| row.text(at)).collect())
            .collect())
    }

    /// Whether some statement of the source left this under the key.
    pub fn source_has_held(&self, kind: Kind, key: i64, held: &Held) -> bool {
        self.journal
            .lock()
            .unwrap()
            .contains(&(kind, key, held.clone()))
    }

    pub fn can_drift(&self, key: i64) -> bool {
        key < SHELTERED.start
    }
}

/// In the form of saved rows, where the number of several copies follows the columns.
fn held_under_each_key(
    kind: Kind,
    rows: &[Vec<String>],
) -> impl Iterator<Item = (Kind, i64, Held)> {
    EXPOSED.chain([PROBE_KEY]).map(move |key| {
        let copies: Vec<_> = rows
            .iter()
            .filter(|row| row[0] == key.to_string())
            .collect();
        let count = (copies.len() > 1).then(|| copies.len().to_string());
        let held = copies
            .first()
            .map(|row| row.iter().cloned().chain(count).collect());
        (kind, key, held)
    })
}

fn change_something(kind: Kind, zone: &Range<i64>, rng: &mut Rng) -> String {
    let (table, v) = (kind.table(), kind.value(zone, rng));
    let [key, other] = [(); 2].map(|()| rng.i64(zone.clone()));
    match rng.u8(..8) {
        0..3 => format!("INSERT INTO {table} VALUES ({key}, {v})"),
        3 | 4 => format!("DELETE FROM {table} WHERE id = {key} LIMIT 2"),
        5 => format!("UPDATE {table} SET id = {other} WHERE id = {key}"),
        _ if kind == Kind::Keyless => {
            format!("UPDATE bag SET id = {other} WHERE id = {key} LIMIT 1")
        }
        _ => format!("UPDATE {table} SET v = {v} WHERE id BETWEEN {key} AND {key} + 2"),
    }
}
