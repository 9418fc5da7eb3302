//! The table that most tests use, and the usual ways to damage it and to hold a replica behind.

use sandbox::{Channel, Pair, Positioning, Server, Session, Setup, Version, wait_until};

/// Rows 1 to 5 of `t` have `v = 10 * id`. The table `gate` serves [`Gate`].
pub const SEED: &str = "
    CREATE TABLE t (id INT PRIMARY KEY, v INT NOT NULL, note VARCHAR(40));
    INSERT INTO t VALUES (1, 10, 'one'), (2, 20, 'two'), (3, 30, 'three'), (4, 40, 'four'), (5, 50, 'five');
    CREATE TABLE gate (id INT PRIMARY KEY, passed INT NOT NULL);
    INSERT INTO gate VALUES (1, 0), (2, 0)";

/// For a run that is expected to defer rows.
pub const BRIEFLY: [&str; 2] = ["--wait", "1s"];

/// A default pair with [`SEED`].
pub fn seeded(version: Version) -> Pair {
    seeded_with(Setup::new(version))
}

pub fn seeded_with(setup: Setup) -> Pair {
    let pair = setup.start();
    pair.replicate(SEED);
    pair
}

/// A parallel applier that logs every error it skips, which MariaDB's default mode does not.
pub fn parallel(version: Version) -> Setup {
    let setup = Setup::new(version).workers(4);
    if version.is_mariadb() {
        setup.replica_flag("--slave-parallel-mode=conservative")
    } else {
        setup
    }
}

/// The replica loses a row of `t`, the source adds 1 to its `v`, and the replica skips error 1032.
#[track_caller]
pub fn lose_row(pair: &Pair, id: u32) {
    pair.replica.drift(format!("DELETE FROM t WHERE id = {id}"));
    pair.replicate(format!("UPDATE t SET v = v + 1 WHERE id = {id}"));
}

/// The replica gains a row of `t`, the source inserts another under its key, and the replica skips error 1062.
#[track_caller]
pub fn collide_on_row(pair: &Pair, id: u32) {
    pair.replica
        .drift(format!("INSERT INTO t VALUES ({id}, 0, 'stray')"));
    pair.replicate(format!("INSERT INTO t VALUES ({id}, {id} * 10, 'new')"));
}

/// The error of [`fail_without_fixer`].
pub const NO_PARTITION: &str = "1526";

/// Creates the table, and inserts a row that the replica has no partition for.
pub fn fail_without_fixer(pair: &Pair, table: &str) {
    pair.replicate(format!("CREATE TABLE {table} (id INT PRIMARY KEY)"));
    pair.replica.drift(format!(
        "ALTER TABLE {table} PARTITION BY LIST (id) (PARTITION p VALUES IN (2))"
    ));
    pair.replicate(format!("INSERT INTO {table} VALUES (1)"));
}

/// Ends the source's first binlog with a replicated transaction, and then damages that on disk.
pub fn damage_binlog(pair: &Pair) {
    pair.replicate("UPDATE t SET note = 'to be damaged' WHERE id = 5");
    pair.source.rotate_binlog();
    pair.replicate(Gate::PASS);
    let path = pair.source.binlogs().remove(0);
    let mut bytes = std::fs::read(&path).unwrap();
    let at = bytes.windows(7).rposition(|text| text == b"damaged");
    bytes[at.unwrap()] = b'm';
    std::fs::write(path, bytes).unwrap();
}

/// The `v` of a row of `t`, if the row exists.
#[track_caller]
pub fn v_of(server: &Server, id: u32) -> Option<i64> {
    let mut values = server.lines(format!("SELECT v FROM t WHERE id = {id}"));
    values.pop().map(|value| value.parse().unwrap())
}

/// The lines of a server's error log that record a failed row event.
pub fn error_records(server: &Server) -> Vec<String> {
    let log = server.error_log_text();
    log.lines()
        .filter(|line| line.contains("Could not execute"))
        .map(String::from)
        .collect()
}

/// A row lock on the replica. The applier runs, but a transaction that holds [`Gate::PASS`] stays
/// open at that statement until the gate is opened.
pub struct Gate<'a> {
    replica: &'a Server,
    holder: Session,
}

impl<'a> Gate<'a> {
    /// The statement for the source.
    pub const PASS: &'static str = "UPDATE gate SET passed = passed + 1 WHERE id = 1";

    pub fn close(replica: &'a Server) -> Self {
        let mut holder = replica.session();
        holder.run("BEGIN; SELECT * FROM gate WHERE id = 1 FOR UPDATE");
        Self { replica, holder }
    }

    /// Holds the replica where it is now. So many transactions that leave `t` alone come next that
    /// no worker can have begun whatever the source does afterwards.
    pub fn hold_back(pair: &'a Pair) -> Self {
        let gate = Self::close(&pair.replica);
        pair.source.run([Self::PASS; 12].join(";"));
        gate.wait_for_applier();
        gate
    }

    #[track_caller]
    pub fn wait_for_applier(&self) {
        wait_for_lock_wait(self.replica);
    }

    pub fn open(mut self) {
        self.holder.run("ROLLBACK");
    }
}

/// Waits until some transaction on the server waits for a row lock.
#[track_caller]
pub fn wait_for_lock_wait(server: &Server) {
    wait_until("a transaction to wait for a lock", || has_lock_wait(server));
}

pub fn has_lock_wait(server: &Server) -> bool {
    // `INNODB_TRX` is a cache that frequent reading keeps from being refreshed.
    let status = server.value("SHOW ENGINE INNODB STATUS");
    // An earlier section quotes the waits of the latest deadlock, which may be another test's.
    let (_, present) = status
        .split_once("\nTRANSACTIONS\n")
        .expect("the section is there");
    present.contains("\nLOCK WAIT ")
}

/// Share-locks rows until the session is dropped. A run that leaves them settled has not written them.
pub fn forbid_writes(server: &Server, rows: &str) -> Session {
    let mut session = server.session();
    session.run(format!(
        "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; BEGIN; SELECT * FROM {rows} LOCK IN SHARE MODE"
    ));
    session
}

/// Has the source follow its replica, and gives that channel.
pub fn close_ring(pair: &Pair) -> Channel<'_> {
    if pair.version().is_mariadb() {
        pair.source
            .run("SET GLOBAL gtid_slave_pos = @@gtid_binlog_pos");
    }
    let way_back = pair.source.channel("");
    way_back.follow(&pair.replica, Positioning::Gtid);
    way_back
}
