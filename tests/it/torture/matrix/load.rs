//! The writers. Each has tables of its own, so that domains may be applied in any order.
//!
//! | Table | Written | The replica should hold |
//! |---|---|---|
//! | `d.t0` to `d.t2`, `d.gate` | in every way | the same |
//! | `d.feed` | by inserts and `ALTER` | the same, also behind a BLACKHOLE |
//! | `d.theirs` | by the second source | the same |
//! | `other.t` | in every way | under a filter by name, what it began with |
//! | `d.kept` | also by transactions that a filter leaves out | what `d.kept_twin` has, which those spare |

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, RwLock, RwLockWriteGuard};
use std::thread::{self, sleep};
use std::time::Duration;

use fastrand::Rng;
use sandbox::{Server, Session, wait_until};

use super::draw::{Draw, Filter, Format, Gtids, Sequence, pick};

pub const WRITERS: u32 = 3;
pub const IGNORED_SERVER_ID: u32 = 900_001;
pub const IGNORED_DOMAIN: u32 = 5;
const TRAILING_SERVER_ID: u32 = 900_002;
const OTHER_SERVER_IDS: [u32; 2] = [900_003, 900_004];
const KEYS: u32 = 24;
const PAUSE: Duration = Duration::from_millis(25);

/// The tables of `d` that a replica has just as the head of its chain does.
pub const MIRRORED: [&str; 7] = ["t0", "t1", "t2", "gate", "feed", "kept_twin", "untouched"];

/// What every server begins with, as if from one backup.
pub fn schema() -> String {
    let rows: Vec<_> = (0..KEYS)
        .step_by(2)
        .map(|id| format!("({id}, {id}, 0, 'first')"))
        .collect();
    let like_untouched = ["t0", "t1", "t2", "theirs", "other.t"].map(|table| {
        format!("CREATE TABLE {table} LIKE untouched; INSERT INTO {table} SELECT * FROM untouched")
    });
    format!(
        "CREATE DATABASE other;
         CREATE TABLE untouched (id INT PRIMARY KEY, u INT NOT NULL UNIQUE, v BIGINT NOT NULL, body BLOB);
         INSERT INTO untouched VALUES {};
         {};
         CREATE TABLE gate (id INT PRIMARY KEY, passed INT NOT NULL);
         INSERT INTO gate VALUES (0, 0), (1, 0), (2, 0), (9, 0);
         CREATE TABLE feed (id INT PRIMARY KEY, v INT NOT NULL);
         CREATE TABLE kept (id INT PRIMARY KEY, a INT NOT NULL, b INT NOT NULL);
         CREATE TABLE kept_twin LIKE kept",
        rows.join(","),
        like_untouched.join(";")
    )
}

pub struct Load<'a> {
    draw: &'a Draw,
    /// Where the application writes. Each transaction holds it for reading.
    primary: RwLock<&'a Server>,
    /// The middle of a chain.
    intermediate: Option<&'a Server>,
    second_source: Option<&'a Server>,
    writers: [Mutex<Writer<'a>>; WRITERS as usize],
    transactions: AtomicU64,
    hurries: AtomicBool,
    is_over: AtomicBool,
}

impl<'a> Load<'a> {
    pub fn new(
        draw: &'a Draw,
        primary: &'a Server,
        intermediate: Option<&'a Server>,
        second_source: Option<&'a Server>,
    ) -> Self {
        Self {
            draw,
            primary: RwLock::new(primary),
            intermediate,
            second_source,
            writers: [0, 1, 2].map(|number| Mutex::new(Writer::new(draw, number))),
            transactions: AtomicU64::new(0),
            hurries: AtomicBool::new(false),
            is_over: AtomicBool::new(false),
        }
    }

    /// Runs `body` while the writers write.
    pub fn during(&self, body: impl FnOnce()) {
        /// Also ends the writers when `body` panics.
        struct End<'a>(&'a AtomicBool);
        impl Drop for End<'_> {
            fn drop(&mut self) {
                self.0.store(true, Relaxed);
            }
        }
        thread::scope(|scope| {
            for writer in &self.writers {
                scope.spawn(|| {
                    self.repeat(None, |session| writer.lock().unwrap().transact(session))
                });
            }
            let mut writer = Writer::new(self.draw, WRITERS);
            scope.spawn(move || {
                self.repeat(None, |session| {
                    writer.write_aside(session, self.intermediate);
                });
            });
            if self.second_source.is_some() {
                let mut rng = Rng::with_seed(self.draw.seed);
                scope.spawn(move || {
                    self.repeat(self.second_source, |session| {
                        session.run(change_of("theirs", &mut rng));
                    });
                });
            }
            let _end = End(&self.is_over);
            body();
        });
    }

    fn repeat(&self, server: Option<&Server>, mut step: impl FnMut(&mut Session)) {
        let mut open: Option<(u16, Session)> = None;
        while !self.is_over.load(Relaxed) {
            // It is poisoned if the trial failed during a pause.
            let Ok(primary) = self.primary.read() else {
                return;
            };
            let server = server.unwrap_or(*primary);
            open.take_if(|(port, _)| *port != server.port());
            let (_, session) = open.get_or_insert_with(|| {
                let mut session = server.session();
                session.run("SET sql_log_off = 1");
                (server.port(), session)
            });
            step(session);
            self.transactions.fetch_add(1, Relaxed);
            drop(primary);
            if !self.hurries.load(Relaxed) {
                sleep(PAUSE);
            }
        }
    }

    /// Nothing is written until the guard is dropped, and then to the server that it names.
    pub fn pause(&self) -> RwLockWriteGuard<'_, &'a Server> {
        self.primary.write().unwrap()
    }

    /// During a pause: has the first writer pass its gate, and only then insert a new row.
    pub fn insert_behind_the_gate(&self, primary: &Server) {
        let (writer, session) = (
            &mut *self.writers[0].lock().unwrap(),
            &mut primary.session(),
        );
        writer.choose_gtid(session, true);
        writer.steps += 1;
        let id = 1000 + writer.steps;
        session.run(format!(
            "BEGIN; {}; INSERT INTO t0 VALUES ({id}, {id}, 0, 'held'); COMMIT",
            writer.pass()
        ));
    }

    pub fn transactions(&self) -> u64 {
        self.transactions.load(Relaxed)
    }

    /// The load is the trial's clock, so that a slow machine sees as much as a fast one.
    pub fn wait_for(&self, transactions: u64) {
        self.wait_for_at_most(transactions, || false);
    }

    pub fn wait_for_at_most(&self, transactions: u64, mut is_enough: impl FnMut() -> bool) {
        let end = self.transactions() + transactions;
        wait_until("the writers", || self.transactions() >= end || is_enough());
    }

    pub fn hurry_until(&self, condition: impl FnMut() -> bool) {
        self.hurries.store(true, Relaxed);
        wait_until("the writers to fill the binlog", condition);
        self.hurries.store(false, Relaxed);
    }
}

struct Writer<'a> {
    draw: &'a Draw,
    number: u32,
    rng: Rng,
    steps: u32,
    /// The last number that it put in a GTID itself.
    sequence: u64,
    has_added_a_column: bool,
}

impl<'a> Writer<'a> {
    fn new(draw: &'a Draw, number: u32) -> Self {
        Self {
            draw,
            number,
            rng: Rng::with_seed(draw.seed.wrapping_mul(1000).wrapping_add(number.into())),
            steps: 0,
            sequence: 0,
            has_added_a_column: false,
        }
    }

    fn transact(&mut self, session: &mut Session) {
        let out_of_sequence = self.rng.bool();
        let is_numbered = self.choose_gtid(session, out_of_sequence);
        let table = format!("t{}", self.number);
        let mut statements: Vec<_> = (0..self.rng.u8(1..=3))
            .map(|_| change_of(&table, &mut self.rng))
            .collect();
        // A transaction that changes nothing would leave its number to the next.
        if is_numbered || self.rng.bool() {
            statements.insert(self.rng.usize(..=statements.len()), self.pass());
        }
        session.run(format!("BEGIN; {}; COMMIT", statements.join(";")));
    }

    fn pass(&self) -> String {
        format!(
            "UPDATE gate SET passed = passed + 1 WHERE id = {}",
            self.number
        )
    }

    /// Answers whether it has chosen the number too.
    fn choose_gtid(&mut self, session: &mut Session, out_of_sequence: bool) -> bool {
        let is_foreign = self.draw.several_origins && self.rng.bool();
        if self.draw.version.is_mysql() {
            if is_foreign {
                // With gaps, as transactions that were injected or purged leave them.
                self.sequence += self.rng.u64(1..=2);
                session.run(format!(
                    "SET gtid_next = 'aaaaaaaa-0000-0000-0000-00000000000{}:{}'",
                    self.number, self.sequence
                ));
            } else {
                session.run("SET gtid_next = AUTOMATIC");
            }
            return is_foreign;
        }
        let domain = self.number * u32::from(self.draw.several_domains);
        let server_id = match is_foreign {
            true => pick(&mut self.rng, &OTHER_SERVER_IDS).to_string(),
            false => "@@GLOBAL.server_id".into(),
        };
        session.run(format!(
            "SET gtid_domain_id = {domain}, server_id = {server_id}"
        ));
        let Gtids::Lax(sequence) = self.draw.gtids else {
            return false;
        };
        if sequence == Sequence::Rises || self.number != 0 || !out_of_sequence {
            return false;
        }
        self.sequence += 1;
        if sequence == Sequence::AnotherServerRepeats {
            let position = session.value("SELECT @@gtid_binlog_pos");
            let last = position.split(',').find(|gtid| gtid.starts_with("0-"));
            let last = last.map(|gtid| gtid.rsplit('-').next().unwrap().parse().unwrap());
            self.sequence = self.sequence.max(last.unwrap_or(0));
        }
        if sequence != Sequence::GoesBack {
            session.run(format!("SET server_id = {TRAILING_SERVER_ID}"));
        }
        session.run(format!("SET gtid_seq_no = {}", self.sequence));
        true
    }

    /// Writes to the tables that filters and BLACKHOLE are about.
    fn write_aside(&mut self, session: &mut Session, intermediate: Option<&Server>) {
        self.steps += 1;
        let id = self.steps;
        match id % 3 {
            0 if id.is_multiple_of(45) => {
                session.run(match self.has_added_a_column {
                    true => "ALTER TABLE feed DROP COLUMN extra",
                    false => "ALTER TABLE feed ADD COLUMN extra INT",
                });
                self.has_added_a_column ^= true;
            }
            0 => session.run(format!("INSERT INTO feed (id, v) VALUES ({id}, {id})")),
            // A statement is filtered by its default database, and a row by its own.
            1 if self.draw.format == Format::Mixed => {
                session.run(format!(
                    "USE other; {}; USE d",
                    change_of("t", &mut self.rng)
                ));
            }
            1 => session.run(format!(
                "BEGIN; {}; {}; COMMIT",
                change_of("other.t", &mut self.rng),
                keep(id)
            )),
            _ => {
                self.write_what_is_left_out(session, intermediate, id.saturating_sub(3));
                session.run(format!("BEGIN; {}; COMMIT", keep(id)));
            }
        }
    }

    /// No transaction that the replica applies touches this row afterwards.
    fn write_what_is_left_out(
        &mut self,
        session: &mut Session,
        intermediate: Option<&Server>,
        id: u32,
    ) {
        let statement = match self.rng.u8(..3) {
            0 => format!("UPDATE kept SET b = 1 WHERE id = {id}"),
            1 => format!("DELETE FROM kept WHERE id = {id}"),
            _ => format!("INSERT INTO kept VALUES (-{id} - 1, 0, 0)"),
        };
        let (variable, value, usual) = match self.draw.filter {
            Some(Filter::IgnoreServerIds) if self.draw.version.is_mysql() => {
                return intermediate.expect("it is a chain").run(statement);
            }
            Some(Filter::IgnoreServerIds) => ("server_id", IGNORED_SERVER_ID, "@@GLOBAL.server_id"),
            Some(Filter::DoDomainIds | Filter::IgnoreDomainIds) => {
                ("gtid_domain_id", IGNORED_DOMAIN, "0")
            }
            Some(Filter::SkipMarkedOnReplica | Filter::SkipMarkedOnSource) => {
                ("skip_replication", 1, "0")
            }
            _ => return,
        };
        session.run(format!(
            "SET {variable} = {value}; {statement}; SET {variable} = {usual}"
        ));
    }
}

/// The update leaves a partial image, which the source's row must not be used to complete.
fn keep(id: u32) -> String {
    let write = |table| {
        format!("INSERT INTO {table} VALUES ({id}, 0, 0); UPDATE {table} SET a = 1 WHERE id = {id}")
    };
    ["kept", "kept_twin"].map(write).join(";")
}

/// Under MIXED, those with `IGNORE` are logged as rows or as statements, depending on the server.
pub fn change_of(table: &str, rng: &mut Rng) -> String {
    let (id, other, v) = (rng.u32(..KEYS), rng.u32(..KEYS), rng.u32(..));
    let u = rng.u32(..4 * KEYS);
    match rng.u8(..10) {
        0..=2 => format!("INSERT IGNORE INTO {table} VALUES ({id}, {u}, {v}, 'new')"),
        3 | 4 => format!("DELETE FROM {table} WHERE id = {id}"),
        5 => format!("UPDATE {table} SET v = {v} WHERE id = {id}"),
        6 => format!("UPDATE {table} SET body = UUID() WHERE id = {id}"),
        7 => format!("UPDATE {table} SET v = v + 1 WHERE id BETWEEN {id} AND {id} + 4"),
        8 => format!("UPDATE IGNORE {table} SET u = {u} WHERE id = {id}"),
        _ => format!("UPDATE IGNORE {table} SET id = {other} WHERE id = {id}"),
    }
}
