//! Concurrent writers on the source, drift on the replica, and a journal of all that the source held.
//!
//! The table `items` has two zones, which share transactions but no statement, key or unique
//! value. Drift goes into one, and skipped errors spread it there. It cannot reach the other, so a
//! repair there is always wrong.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::{self, sleep};
use std::time::Duration;

use fastrand::Rng;
use sandbox::{Pair, Server, Session, SqlError};

pub const TABLE: &str = "items";
const KEYS: i64 = 300;
const HOT_KEYS: i64 = 3;
const UNIQUE_VALUES: i64 = 4 * KEYS;
/// A row that only [`Workload::probe`] touches.
const PROBE_KEY: i64 = 5000;
pub(super) const WRITERS: u64 = 3;
const WRITER_PAUSE: Duration = Duration::from_millis(15);
const DRIFT_PAUSE: Duration = Duration::from_millis(120);

/// The first key and the first unique value of a zone.
#[derive(Clone, Copy)]
struct Zone(i64);

const EXPOSED: Zone = Zone(0);
const SHELTERED: Zone = Zone(1_000_000);

impl Zone {
    fn any_key(self, rng: &mut Rng) -> i64 {
        let keys = if rng.bool() { HOT_KEYS } else { KEYS };
        self.0 + rng.i64(0..keys)
    }

    /// Hot rows stay, so that they stay hot.
    fn cold_key(self, rng: &mut Rng) -> i64 {
        self.0 + rng.i64(HOT_KEYS..KEYS)
    }

    fn unique_value(self, rng: &mut Rng) -> i64 {
        self.0 + rng.i64(0..UNIQUE_VALUES)
    }
}

pub struct Workload<'a> {
    source: &'a Server,
    replica: &'a Server,
    seed: u64,
    journal: Mutex<HashSet<u64>>,
    hasher: RandomState,
    transactions: AtomicU64,
    injections: AtomicU64,
    schema_changes: AtomicU64,
}

impl<'a> Workload<'a> {
    /// Creates and fills the tables.
    pub fn new(pair: &'a Pair, seed: u64) -> Self {
        let workload = Self {
            source: &pair.source,
            replica: &pair.replica,
            seed,
            journal: Mutex::default(),
            hasher: RandomState::new(),
            transactions: AtomicU64::new(0),
            injections: AtomicU64::new(0),
            schema_changes: AtomicU64::new(0),
        };
        let keys: Vec<i64> = [EXPOSED, SHELTERED]
            .iter()
            .flat_map(|zone| zone.0..zone.0 + KEYS)
            .chain([PROBE_KEY])
            .collect();
        let present = keys.iter().filter(|key| *key % 4 != 3);
        let rows: Vec<String> = present
            .map(|key| format!("({key}, {key}, 0, 'first')"))
            .collect();
        pair.replicate(format!(
            "CREATE TABLE {TABLE} (id INT PRIMARY KEY, u INT NOT NULL UNIQUE, v BIGINT NOT NULL, note VARCHAR(40) NOT NULL);
             INSERT INTO {TABLE} VALUES {};
             CREATE TABLE shifting (id INT PRIMARY KEY, v BIGINT NOT NULL)",
            rows.join(",")
        ));
        workload.note(&mut pair.source.session(), &keys).unwrap();
        workload
    }

    /// Runs `body` while the writers write.
    pub fn with_writers<T>(&self, body: impl FnOnce() -> T) -> T {
        self.write_during(WRITER_PAUSE, body)
    }

    /// The same, with writers that never pause.
    pub fn at_full_speed<T>(&self, body: impl FnOnce() -> T) -> T {
        self.write_during(Duration::ZERO, body)
    }

    fn write_during<T>(&self, pause: Duration, body: impl FnOnce() -> T) -> T {
        let write = |rng: &mut Rng, session: &mut Option<Session>| {
            // Deadlocks, duplicates and a source that is down all just cost a transaction.
            let _ = self.transact(session, |session| {
                let mut keys = Vec::new();
                for _ in 0..rng.u8(1..=3) {
                    let zone = if rng.bool() { EXPOSED } else { SHELTERED };
                    keys.extend(change_something(session, zone, rng)?);
                }
                Ok(keys)
            });
            sleep(pause);
        };
        self.repeat(0..WRITERS, write, body)
    }

    /// Runs `body` while the writers write and the replica drifts.
    pub fn with_drift<T>(&self, body: impl FnOnce() -> T) -> T {
        let drift = |rng: &mut Rng, _: &mut Option<Session>| {
            let key = self.damage(rng);
            self.touch(key, rng);
            sleep(DRIFT_PAUSE);
        };
        self.with_writers(|| self.repeat(WRITERS..WRITERS + 1, drift, body))
    }

    /// Runs `body` while each of these numbered threads does `action` again and again.
    pub(super) fn repeat<T>(
        &self,
        threads: std::ops::Range<u64>,
        action: impl Fn(&mut Rng, &mut Option<Session>) + Sync,
        body: impl FnOnce() -> T,
    ) -> T {
        /// Also ends the threads when `body` panics.
        struct Done<'a>(&'a AtomicBool);
        impl Drop for Done<'_> {
            fn drop(&mut self) {
                self.0.store(true, Ordering::Relaxed);
            }
        }
        let (is_done, action) = (&AtomicBool::new(false), &action);
        thread::scope(|scope| {
            for number in threads {
                scope.spawn(move || {
                    let mut rng = Rng::with_seed(self.seed.wrapping_mul(1000).wrapping_add(number));
                    let mut session = None;
                    while !is_done.load(Ordering::Relaxed) {
                        action(&mut rng, &mut session);
                    }
                });
            }
            let _done = Done(is_done);
            body()
        })
    }

    /// Removes, adds or alters a row of the replica, and gives its key.
    pub fn damage(&self, rng: &mut Rng) -> i64 {
        let (key, u) = (EXPOSED.any_key(rng), EXPOSED.unique_value(rng));
        let statement = match rng.u8(..4) {
            0 | 1 => format!("DELETE FROM {TABLE} WHERE id = {key}"),
            2 => format!("INSERT IGNORE INTO {TABLE} VALUES ({key}, {u}, -1, 'stray')"),
            _ => format!(
                "UPDATE IGNORE {TABLE} SET u = {u}, v = -1, note = 'wrong' WHERE id = {key}"
            ),
        };
        // A blocked applier may hold the row.
        let outcome = self.replica.try_run(format!(
            "SET SESSION sql_log_bin = 0, innodb_lock_wait_timeout = 1; \
             SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; {statement}"
        ));
        self.injections
            .fetch_add(outcome.is_ok().into(), Ordering::Relaxed);
        key
    }

    /// Has the source change the row under a key. Drift that the binlog never touches is out of reach.
    pub fn touch(&self, key: i64, rng: &mut Rng) {
        let mut session = None;
        sandbox::wait_until("the source to take a write", || {
            let (u, v) = (EXPOSED.unique_value(rng), rng.i64(1..i64::MAX));
            let touch = |session: &mut Session| {
                let rows = session
                    .try_rows(format!("SELECT 1 FROM {TABLE} WHERE id = {key} FOR UPDATE"))?;
                session.try_run(match rows.is_empty() {
                    true => format!("INSERT INTO {TABLE} VALUES ({key}, {u}, {v}, 'touched')"),
                    false => format!("UPDATE {TABLE} SET v = {v} WHERE id = {key}"),
                })?;
                Ok(vec![key])
            };
            self.transact(&mut session, touch).is_ok()
        });
    }

    /// Has the replica lose a row, and waits until it is back. `meanwhile` may fail the wait early.
    pub fn probe(&self, rng: &mut Rng, mut meanwhile: impl FnMut()) {
        let row = format!("FROM {TABLE} WHERE id = {PROBE_KEY}");
        self.replica.drift(format!("DELETE {row}"));
        self.touch(PROBE_KEY, rng);
        sandbox::wait_until("a repair under load", || {
            meanwhile();
            self.replica.number(format!("SELECT COUNT(*) {row}")) == 1
        });
    }

    /// Adds or drops a column in the middle of `shifting`, which never drifts.
    pub fn change_schema(&self) {
        self.source.run(
            match self.schema_changes.fetch_add(1, Ordering::Relaxed) % 2 {
                0 => "ALTER TABLE shifting ADD extra BIGINT NOT NULL DEFAULT 7 AFTER id",
                _ => "ALTER TABLE shifting DROP extra",
            },
        );
    }

    /// `changes` gives the keys that it may have changed. Their rows are noted before the commit.
    fn transact(
        &self,
        kept: &mut Option<Session>,
        changes: impl FnOnce(&mut Session) -> Result<Vec<i64>, SqlError>,
    ) -> Result<(), SqlError> {
        let mut session = match kept.take() {
            Some(session) => session,
            None => self.source.try_session()?,
        };
        let outcome = session.try_run("BEGIN").and_then(|()| {
            let keys = changes(&mut session)?;
            self.note(&mut session, &keys)?;
            session.try_run("COMMIT")
        });
        self.transactions
            .fetch_add(outcome.is_ok().into(), Ordering::Relaxed);
        if outcome.is_ok() || session.try_run("ROLLBACK").is_ok() {
            *kept = Some(session);
        }
        outcome
    }

    fn note(&self, session: &mut Session, keys: &[i64]) -> Result<(), SqlError> {
        let list: Vec<String> = keys.iter().chain(&[-1]).map(i64::to_string).collect();
        let rows = session.try_rows(format!(
            "SELECT * FROM {TABLE} WHERE id IN ({}) FOR UPDATE",
            list.join(",")
        ))?;
        let mut journal = self.journal.lock().unwrap();
        for key in keys {
            let row = rows.iter().find(|row| row.text(0) == key.to_string());
            let cells = row.map(|row| {
                (0..row.cells.len())
                    .map(|at| row.text(at))
                    .collect::<Vec<_>>()
            });
            journal.insert(self.hasher.hash_one((key, cells.as_deref())));
        }
        Ok(())
    }

    /// Whether some transaction of the source left this row, or none, under the key.
    pub fn source_has_held(&self, key: i64, row: Option<&[String]>) -> bool {
        self.journal
            .lock()
            .unwrap()
            .contains(&self.hasher.hash_one((key, row)))
    }

    pub fn can_drift(&self, key: i64) -> bool {
        key < SHELTERED.0
    }

    pub fn transactions(&self) -> u64 {
        self.transactions.load(Ordering::Relaxed)
    }

    pub fn injections(&self) -> u64 {
        self.injections.load(Ordering::Relaxed)
    }
}

/// Returns the keys that it may have changed.
fn change_something(
    session: &mut Session,
    zone: Zone,
    rng: &mut Rng,
) -> Result<Vec<i64>, SqlError> {
    let (any, cold, other) = (zone.any_key(rng), zone.cold_key(rng), zone.cold_key(rng));
    let (u, v) = (zone.unique_value(rng), rng.i64(1..i64::MAX));
    let (statement, keys) = match rng.u8(..16) {
        0..5 => (
            format!("UPDATE {TABLE} SET v = {v} WHERE id = {any}"),
            vec![any],
        ),
        5 => (
            format!(
                "UPDATE {TABLE} SET v = {v} - id, note = 'range' WHERE id BETWEEN {any} AND {any} + 4"
            ),
            (any..any + 5).collect(),
        ),
        6..9 => (
            format!("INSERT IGNORE INTO {TABLE} VALUES ({cold}, {u}, {v}, 'new')"),
            vec![cold],
        ),
        9 => (format!("DELETE FROM {TABLE} WHERE id = {cold}"), vec![cold]),
        10 | 11 => (
            format!("UPDATE IGNORE {TABLE} SET id = {other} WHERE id = {cold}"),
            vec![cold, other],
        ),
        12 => (
            format!("UPDATE IGNORE {TABLE} SET u = {u} WHERE id = {any}"),
            vec![any],
        ),
        13 => (
            format!(
                "INSERT INTO shifting (id, v) VALUES ({any}, {v}) ON DUPLICATE KEY UPDATE v = {v}"
            ),
            Vec::new(),
        ),
        _ => return swap_unique_values(session, any, cold),
    };
    session.try_run(statement).map(|()| keys)
}

fn swap_unique_values(session: &mut Session, one: i64, other: i64) -> Result<Vec<i64>, SqlError> {
    let rows = session.try_rows(format!(
        "SELECT id, u FROM {TABLE} WHERE id IN ({one}, {other}) FOR UPDATE"
    ))?;
    if let [first, second] = &rows[..] {
        let [id, u, second_id, second_u] =
            [first.text(0), first.text(1), second.text(0), second.text(1)];
        session.try_run(format!(
            "UPDATE {TABLE} SET u = -1 - u WHERE id = {id};
             UPDATE {TABLE} SET u = {u} WHERE id = {second_id};
             UPDATE {TABLE} SET u = {second_u} WHERE id = {id}"
        ))?;
    }
    Ok(vec![one, other])
}
