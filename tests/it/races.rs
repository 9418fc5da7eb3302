//! Things that happen while a run is under way, each forced at the worst moment.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Instant;

use sandbox::{DEADLINE, OnError, Pair, Relay, Setup, Trap, Version, When, wait_until};

use crate::support::scenario::{
    BRIEFLY, Gate, collide_on_row, error_records, lose_row, seeded, seeded_with, v_of,
    wait_for_lock_wait,
};
use crate::support::{Home, Running};

test_on!(core:
    a_moved_position_is_followed_without_starting_over,
    the_applier_waits_for_the_uncommitted_repair,
    an_open_transaction_has_skipped_a_delete_of_the_row,
    a_locked_row_is_deferred_and_not_waited_for,
);
test_on!(main:
    an_error_is_not_judged_before_its_transaction_commits,
    the_source_changes_just_before_it_is_read,
    the_source_changes_just_after_it_is_read,
    the_applier_skips_a_delete_just_before_the_insert,
    the_applier_heals_the_row_just_before_the_insert,
    the_applier_changes_a_wrong_row_just_before_the_lock,
    an_open_transaction_has_skipped_an_update_of_the_row,
    an_open_transaction_has_skipped_a_change_of_a_unique_value,
    an_open_transaction_has_skipped_a_change_of_parent,
    a_trigger_appears_just_before_the_write,
    a_foreign_key_appears_just_before_the_write,
    a_column_appears_just_before_the_write,
    a_moved_auto_increment_is_no_new_definition,
    no_lock_is_held_while_waiting_on_the_source,
    no_lock_is_taken_on_the_source,
    a_hot_row_is_repaired,
    a_run_killed_at_any_step_is_completed_by_the_next,
);

/// Only a read of the table's rows holds these bytes.
const READS_ROWS: &str = "FROM `d`.`t`";

/// A run whose traffic with both servers passes through relays.
struct Stage {
    home: Home,
    replica: Relay,
    source: Relay,
}

impl Stage {
    fn new(pair: &Pair) -> Self {
        Self {
            home: Home::new(),
            replica: Relay::to(&pair.replica),
            source: Relay::to(&pair.source),
        }
    }

    fn start(&self, trap: &Trap) -> Running {
        let mut running = self
            .home
            .program()
            .dsns(&self.replica.dsn(), &self.source.dsn())
            .json()
            .option("--wait", "60s")
            .spawn();
        running.reach(trap);
        running
    }

    /// Runs up to the point where rows have been compared, and the first is about to be locked.
    fn run_to_lock(&self) -> (Running, Trap) {
        let lock = self.replica.pause(When::sends("FOR UPDATE"));
        (self.start(&lock), lock)
    }

    /// Runs up to the point where the rows are written but not committed.
    fn run_to(&self, commit: When) -> (Running, Trap) {
        let insert = self.replica.pause(When::sends("INSERT INTO"));
        let mut running = self.start(&insert);
        let commit = insert.release_until(commit);
        running.reach(&commit);
        (running, commit)
    }
}

fn an_error_is_not_judged_before_its_transaction_commits(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    pair.replica.drift("DELETE FROM t WHERE id = 1");
    let gate = Gate::close(&pair.replica);
    pair.source.run(format!(
        "BEGIN; DELETE FROM t WHERE id IN (1, 2) ORDER BY id; {}; COMMIT",
        Gate::PASS
    ));
    gate.wait_for_applier();
    assert_eq!(error_records(&pair.replica).len(), 1);
    let before = pair.replica.snapshot();

    let run = home.repair(&pair).args(BRIEFLY).run().exits(3);
    assert_eq!(run.keys("deferred"), ["gate:1", "t:1", "t:2"]);
    before.assert_same(&pair.replica.snapshot());
    assert_eq!(home.patch_log_lines(), [""; 0]);

    gate.open();
    pair.sync();
    assert_eq!(home.repair(&pair).run().exits(0).keys("repaired"), ["t:2"]);
    pair.assert_same();
}

fn the_source_changes_just_before_it_is_read(version: Version) {
    source_changes_at(version, When::sends(READS_ROWS));
}

fn the_source_changes_just_after_it_is_read(version: Version) {
    source_changes_at(version, When::reply_to(READS_ROWS));
}

fn source_changes_at(version: Version, moment: When) {
    let pair = seeded(version);
    lose_row(&pair, 1);
    let gate = Gate::hold_back(&pair);
    let stage = Stage::new(&pair);
    let read = stage.source.pause(moment);
    let running = stage.start(&read);
    pair.source
        .run("UPDATE t SET v = 100 WHERE id = 1; UPDATE t SET v = 200 WHERE id = 1");
    read.release();

    running.finish().exits(0);
    assert_eq!(v_of(&pair.replica, 1), Some(11));
    gate.open();
    pair.assert_same();
}

/// A run that started over each time would never repair a hot row.
fn a_moved_position_is_followed_without_starting_over(version: Version) {
    let updates = "UPDATE t SET v = v + 1 WHERE id = 1; UPDATE t SET v = v + 1 WHERE id = 1";
    let pair = seeded(version);
    lose_row(&pair, 1);
    let stage = Stage::new(&pair);
    let (mut running, mut lock) = stage.run_to_lock();
    // However often the run comes to its lock, the position has moved by then.
    while !running.has_ended() {
        pair.replicate(updates);
        let locked = lock.release_until(When::reply_to("FOR UPDATE"));
        running.reach(&locked);
        lock = locked.release_until(When::sends("FOR UPDATE"));
        wait_until("the next attempt", || {
            lock.has_sprung() || running.has_ended()
        });
    }
    running.finish().exits(0);
    pair.assert_same();
}

fn the_applier_skips_a_delete_just_before_the_insert(version: Version) {
    applied_just_before_the_write(version, lose_row, "DELETE FROM t WHERE id = 1");
}

fn the_applier_heals_the_row_just_before_the_insert(version: Version) {
    let anew = "DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (1, 100, 'anew')";
    applied_just_before_the_write(version, lose_row, anew);
}

fn the_applier_changes_a_wrong_row_just_before_the_lock(version: Version) {
    let collide = |pair: &Pair, id| {
        pair.replicate(format!("DELETE FROM t WHERE id = {id}"));
        collide_on_row(pair, id);
    };
    applied_just_before_the_write(version, collide, "UPDATE t SET v = 100 WHERE id = 1");
}

fn applied_just_before_the_write(version: Version, damage: fn(&Pair, u32), change: &str) {
    let pair = seeded(version);
    damage(&pair, 1);
    let stage = Stage::new(&pair);
    let (running, lock) = stage.run_to_lock();
    pair.replicate(change);
    lock.release();

    running.finish().exits(0);
    pair.assert_same();
}

fn the_applier_waits_for_the_uncommitted_repair(version: Version) {
    let pair = seeded(version);
    lose_row(&pair, 1);
    let stage = Stage::new(&pair);
    let (running, commit) = stage.run_to(When::sends("COMMIT"));
    pair.source.run("UPDATE t SET v = 100 WHERE id = 1");
    wait_for_lock_wait(&pair.replica);
    commit.release();

    running.finish().exits(0);
    pair.assert_same();
    assert_eq!(error_records(&pair.replica).len(), 1);
}

/// The replica skips 1032 but stops on 1062. An error names its missing row 1, and a transaction
/// that has skipped `change` of that row is open while a first run takes place.
fn run_beside_an_open_transaction(version: Version, change: &str) -> (Pair, Home) {
    let flag = version.spell("--replica_skip_errors=1032");
    let pair = seeded_with(
        Setup::new(version)
            .on_error(OnError::Stop)
            .replica_flag(&flag),
    );
    pair.replicate(
        "CREATE TABLE parent (id INT PRIMARY KEY); INSERT INTO parent VALUES (1), (2);
         ALTER TABLE t ADD UNIQUE (note), ADD parent INT, ADD FOREIGN KEY (parent) REFERENCES parent (id);
         UPDATE t SET parent = 1 WHERE id = 1",
    );
    lose_row(&pair, 1);
    // The run is shown only the earlier error, as if it had read the log a moment sooner.
    let home = Home::new();
    let log = home.write("error.log", pair.replica.error_log_text());
    let gate = Gate::close(&pair.replica);
    pair.source
        .run(format!("BEGIN; {change}; {}; COMMIT", Gate::PASS));
    gate.wait_for_applier();

    let run = home
        .repair(&pair)
        .option("--log-error", log)
        .args(BRIEFLY)
        .run()
        .exits(3);
    assert_eq!(run.keys("deferred"), ["t:1"]);
    assert_eq!(home.patch_log_lines(), [""; 0]);
    gate.open();
    pair.sync();
    (pair, home)
}

fn an_open_transaction_has_skipped_a_delete_of_the_row(version: Version) {
    let (pair, _) = run_beside_an_open_transaction(version, "DELETE FROM t WHERE id = 1");
    pair.replicate("INSERT INTO t VALUES (1, 100, 'anew', NULL)");
    pair.assert_same();
}

fn an_open_transaction_has_skipped_an_update_of_the_row(version: Version) {
    let (pair, home) = run_beside_an_open_transaction(version, "UPDATE t SET v = 100 WHERE id = 1");
    home.repair(&pair).run().exits(0);
    pair.assert_same();
}

fn an_open_transaction_has_skipped_a_change_of_a_unique_value(version: Version) {
    let (pair, home) =
        run_beside_an_open_transaction(version, "UPDATE t SET note = 'uno' WHERE id = 1");
    pair.replicate("INSERT INTO t VALUES (6, 60, 'one', NULL)");
    home.repair(&pair).run().exits(0);
    pair.assert_same();
}

fn an_open_transaction_has_skipped_a_change_of_parent(version: Version) {
    let (pair, home) =
        run_beside_an_open_transaction(version, "UPDATE t SET parent = 2 WHERE id = 1");
    pair.replicate("DELETE FROM parent WHERE id = 1");
    home.repair(&pair).run().exits(0);
    pair.assert_same();
}

fn a_locked_row_is_deferred_and_not_waited_for(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    collide_on_row(&pair, 6);
    lose_row(&pair, 1);
    // A run that waited for the lock would outlast the test's deadline.
    pair.replica
        .run("SET GLOBAL innodb_lock_wait_timeout = 3600");
    let mut holder = pair.replica.session();
    holder.run("BEGIN; SELECT * FROM t WHERE id = 6 FOR UPDATE");

    let run = home.repair(&pair).args(BRIEFLY).run().exits(3);
    assert_eq!(run.keys("deferred"), ["t:6"]);
    assert_eq!(run.keys("repaired"), ["t:1"]);

    holder.run("ROLLBACK");
    home.repair(&pair).run().exits(0);
    pair.assert_same();
}

fn a_trigger_appears_just_before_the_write(version: Version) {
    let ddl = "CREATE TRIGGER late AFTER DELETE ON t FOR EACH ROW UPDATE gate SET passed = 1";
    defined_just_before_the_write(version, ddl);
}

fn a_foreign_key_appears_just_before_the_write(version: Version) {
    let ddl = "CREATE TABLE child (id INT PRIMARY KEY,
                   CONSTRAINT late FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE);
               INSERT INTO child VALUES (6)";
    defined_just_before_the_write(version, ddl);
}

fn a_column_appears_just_before_the_write(version: Version) {
    defined_just_before_the_write(version, "ALTER TABLE t ADD late INT; UPDATE t SET late = 1");
}

fn defined_just_before_the_write(version: Version, ddl: &str) {
    let pair = seeded(version);
    collide_on_row(&pair, 6);
    let stage = Stage::new(&pair);
    let (running, lock) = stage.run_to_lock();
    pair.replica.drift(ddl);
    let before = pair.replica.snapshot();
    lock.release();

    running.finish().exits(3);
    before.assert_same(&pair.replica.snapshot());
}

fn a_moved_auto_increment_is_no_new_definition(version: Version) {
    let pair = seeded(version);
    pair.replicate("ALTER TABLE t MODIFY id INT AUTO_INCREMENT");
    lose_row(&pair, 1);
    let stage = Stage::new(&pair);
    let (running, lock) = stage.run_to_lock();
    pair.replicate("INSERT INTO t (v) VALUES (60)");
    lock.release();

    assert_eq!(running.finish().exits(0).keys("repaired"), ["t:1"]);
    pair.assert_same();
}

/// The position moves under the run's lock, so the run needs more of the binlog, which is held up.
fn no_lock_is_held_while_waiting_on_the_source(version: Version) {
    let pair = seeded(version);
    lose_row(&pair, 1);
    let stage = Stage::new(&pair);
    let (mut running, lock) = stage.run_to_lock();
    let event = stage.source.pause(When::receives("held up"));
    pair.replicate("UPDATE t SET note = 'held up' WHERE id = 1");
    let locked = stage.replica.watch(When::reply_to("FOR UPDATE"));
    lock.release();
    running.reach(&locked);
    running.reach(&event);

    pair.replica
        .drift("SET lock_wait_timeout = 20; LOCK TABLES t WRITE; UNLOCK TABLES");
    assert_eq!(v_of(&pair.replica, 1), None);
    event.release();
    running.finish().exits(0);
    pair.assert_same();
}

fn no_lock_is_taken_on_the_source(version: Version) {
    let pair = seeded(version);
    lose_row(&pair, 1);
    let mut writer = pair.source.session();
    writer.run("BEGIN; UPDATE t SET v = -1");

    Home::new().repair(&pair).run().exits(0);
    writer.run("ROLLBACK");
    pair.assert_same();
}

fn a_hot_row_is_repaired(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    lose_row(&pair, 1);
    let done = AtomicBool::new(false);
    let mut writer = pair.source.session();
    thread::scope(|scope| {
        let writing = scope.spawn(|| {
            // Bounded, so that a panic below does not leave it running for ever.
            let end = Instant::now() + DEADLINE;
            while !done.load(Ordering::Relaxed) && Instant::now() < end {
                writer.run("UPDATE t SET v = v + 1 WHERE id = 1; DO SLEEP(0.002)");
            }
        });
        wait_until("the row to be hot", || v_of(&pair.source, 1) > Some(30));
        let run = home.repair(&pair).option("--wait", "60s").run();
        let (repaired, is_hot) = (v_of(&pair.replica, 1), !writing.is_finished());
        done.store(true, Ordering::Relaxed);
        assert_eq!(run.exits(0).keys("repaired"), ["t:1"]);
        assert!(repaired.is_some() && is_hot, "not repaired under load");
    });
    pair.assert_same();
}

fn a_run_killed_at_any_step_is_completed_by_the_next(version: Version) {
    let pair = seeded(version);
    let steps = [
        (When::reply_to("INSERT INTO"), false),
        (When::sends("COMMIT"), false),
        (When::reply_to("COMMIT"), true),
    ];
    for ((step, is_committed), id) in steps.into_iter().zip(6..) {
        collide_on_row(&pair, id);
        let stage = Stage::new(&pair);
        let (running, trap) = stage.run_to(step);
        running.kill();
        trap.cut();
        let clients = "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE USER = 'admin'";
        wait_until("the server to notice", || pair.replica.number(clients) == 0);
        assert_eq!(
            v_of(&pair.replica, id),
            Some(if is_committed { i64::from(id) * 10 } else { 0 })
        );

        let run = stage.home.repair(&pair).run().exits(0);
        assert_eq!(run.count("repaired"), u64::from(!is_committed));
        pair.assert_same();
    }
}
