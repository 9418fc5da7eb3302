//! `--pause-applier`, on tables that statement-format writes never leave alone.

use std::io::Read;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use rustix::process::Signal;
use sandbox::{ADMIN, Pair, Relay, Setup, Version, When, wait_until};

use super::{counts, numbers, state, tables, verify, verify_through};
use crate::support::scenario::wait_for_lock_wait;
use crate::support::{Finished, Home};

test_on!(core: hot_rows_are_repaired_in_pauses);
test_on!(main:
    hot_rows_are_repaired_by_file_and_position,
    replication_is_left_as_it_was_found,
    an_applier_that_cannot_be_restarted_as_it_is_is_not_paused,
);
test_on!(mysql: workers_without_an_exact_position_are_not_paused, a_stop_that_times_out_is_seen_through);
test_on!(mariadb: a_statement_in_mid_scan_is_mentioned_and_gets_a_pause, a_reader_that_is_slow_prolongs_no_pause);
test_on!(main: a_run_that_stalls_in_a_snapshot_does_not_keep_the_source_waiting);
test_on!(mariadb: a_replica_that_is_always_behind_takes_the_option, a_row_that_changes_its_key_before_it_is_judged_is_found);

/// Each table is one range, which takes longer to read than the source takes between statements.
const PAUSING: [&str; 3] = ["--pause-applier", "--chunk-time", "10s"];
const AT_ONCE: [&str; 2] = ["--wait", "0"];

fn logging_statements(setup: Setup) -> Pair {
    let pair = setup.start();
    pair.channel().stop();
    for server in [&pair.source, &pair.replica] {
        server.run("SET GLOBAL binlog_format = MIXED");
    }
    pair.channel().start();
    pair.replicate(format!(
        "CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t SELECT n, 0 FROM {};
         CREATE TABLE bare (id INT, v INT); INSERT INTO bare VALUES (1, 0), (1, 0), (2, 0)",
        numbers(4)
    ));
    pair
}

/// The statements count up, so a row that is written with a value of another position stays wrong.
fn with_statements(pair: &Pair, test: impl FnOnce()) {
    struct Done<'a>(&'a AtomicBool);
    impl Drop for Done<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let (is_done, before) = (&AtomicBool::new(false), pair.source.binlog_position());
    thread::scope(|scope| {
        let (_done, mut session) = (Done(is_done), pair.source.session());
        scope.spawn(move || {
            while !is_done.load(Ordering::Relaxed) {
                session.run(
                    "BEGIN; UPDATE t SET v = v + 1 WHERE id IN (1, 2, 9000);
                     UPDATE bare SET v = v + 1 WHERE id = 1; COMMIT; DO SLEEP(0.002)",
                );
            }
        });
        wait_until("load", || pair.source.binlog_position() > before);
        test();
    });
}

#[track_caller]
fn assert_replicating(pair: &Pair) {
    let status = pair.channel().status();
    assert!(status.is_applying() && status.is_receiving());
    assert_eq!(status.field("Until_Condition"), "None");
}

fn hot_rows_are_repaired_in_pauses(version: Version) {
    repaired_in_pauses(Setup::new(version).workers(4).channel("east"));
}

fn hot_rows_are_repaired_by_file_and_position(version: Version) {
    repaired_in_pauses(Setup::new(version).file_position().workers(4));
}

fn repaired_in_pauses(setup: Setup) {
    let (pair, home) = (logging_statements(setup), Home::new());
    // An applier that somebody else had stopped would now be taken for a sign of a promotion.
    pair.replica.run("SET GLOBAL read_only = 0");
    let own_domain = match pair.version().is_mariadb() {
        true => "SET gtid_domain_id = 9;",
        false => "",
    };
    (pair.replica).run(format!(
        "{own_domain} UPDATE t SET v = v + 1000000 WHERE id = 1"
    ));
    pair.replica.drift(
        "DELETE FROM t WHERE id IN (5, 9000); INSERT INTO t VALUES (-1, 0);
         DELETE FROM bare WHERE id = 1 LIMIT 1",
    );
    // On a busy machine, the SQL thread can take longer than the default to reach a pause.
    let patient = || verify(&home, &pair).args(PAUSING).args(["--wait", "60s"]);
    with_statements(&pair, || {
        let run = patient().run().exits(4);
        run.says("pauses of the SQL thread: ");
        assert_eq!(counts(&run, "d.t"), [10_000, 2, 1, 1]);
        assert_ne!(state(&run, "d.bare"), "equal");
        assert_replicating(&pair);

        let run = patient().arg("--repair").run();
        assert_eq!(counts(&run.exits(0), "d.t"), [10_000, 2, 1, 1]);
        assert_replicating(&pair);
    });
    pair.assert_same();
}

fn a_replica_that_is_always_behind_takes_the_option(version: Version) {
    let (pair, home) = (logging_statements(Setup::new(version)), Home::new());
    pair.replica.drift("UPDATE t SET v = 1000000 WHERE id = 1");
    pair.channel().delay(1);
    with_statements(&pair, || {
        let stops = pair.replica.counter("Com_stop_slave");
        let run = verify(&home, &pair).args(AT_ONCE).run().exits(3);
        assert_eq!(state(&run, "d.t"), "unproven");
        run.says("give --pause-applier");
        assert_eq!(pair.replica.counter("Com_stop_slave"), stops);

        let run = verify(&home, &pair).args(PAUSING).arg("--repair");
        let run = run.args(["--wait", "1m"]).run().exits(0);
        assert_eq!(run.keys("repaired"), ["t:1"]);
    });
    pair.assert_same();
}

fn a_run_that_stalls_in_a_snapshot_does_not_keep_the_source_waiting(version: Version) {
    let (pair, home) = (logging_statements(Setup::new(version)), Home::new());
    let relay = Relay::to(&pair.source);
    let repair_stalling = |options: &[&str], begin: &str, read: &str| {
        pair.replica.drift("UPDATE t SET v = 1000000 WHERE id = 5");
        let begun = relay.pause(When::sends(begin));
        let command = verify_through(&home, &pair, &pair.replica.dsn(), &relay.dsn()).json();
        let command = command.args(["--repair", "--tables", "d.t", "--wait", "1m"]);
        let mut running = command.args(options).spawn();
        running.reach(&begun);
        let stalled = begun.release_until(When::reply_to(read));
        running.reach(&stalled);
        (pair.source).run("SET lock_wait_timeout = 50; LOCK TABLES t WRITE; UNLOCK TABLES");
        stalled.release();
        assert_eq!(running.finish().exits(0).keys("repaired"), ["t:5"]);
    };
    repair_stalling(&[], "wait_timeout = 10;", "`id` IN (5)");
    pair.channel().delay(1);
    with_statements(&pair, || {
        let options = ["--pause-applier", "--chunk-time", "1s"];
        repair_stalling(&options, "wait_timeout = 11", "SHA2(");
    });
    pair.assert_same();
}

/// Runs `verify` on `t`, with a change once its first range has been listed.
fn changed_in_mid_scan(pair: &Pair, change: &str) -> Finished {
    let (home, relay) = (Home::new(), Relay::to(&pair.source));
    let trap = relay.pause(When::sends("`id`>999"));
    let command = verify_through(&home, pair, &pair.replica.dsn(), &relay.dsn());
    let mut running = command.json().args(["--tables", "d.t"]).spawn();
    running.reach(&trap);
    pair.replicate(change);
    trap.release();
    running.finish()
}

fn a_row_that_changes_its_key_before_it_is_judged_is_found(version: Version) {
    let pair = logging_statements(Setup::new(version));
    pair.replica.drift("UPDATE t SET v = 7 WHERE id = 1");
    let run = changed_in_mid_scan(&pair, "UPDATE t SET id = -1 WHERE id = 1");
    assert_eq!(run.exits(4).keys("would-repair"), ["t:-1"]);
}

fn a_statement_in_mid_scan_is_mentioned_and_gets_a_pause(version: Version) {
    let pair = logging_statements(Setup::new(version));
    let run = changed_in_mid_scan(&pair, "UPDATE t SET id = -1 WHERE id = 9000");
    run.exits(0)
        .says("statements wrote while they were read: 1");

    // The replica has caught up whenever the table is tried again.
    let (home, relay) = (Home::new(), Relay::to(&pair.source));
    let stops = pair.replica.counter("Com_stop_slave");
    let mut trap = relay.pause(When::sends("SHA2("));
    let command = verify_through(&home, &pair, &pair.replica.dsn(), &relay.dsn());
    let mut running = (command
        .args(PAUSING)
        .args(["--tables", "d.bare", "--wait", "1m"]))
    .spawn();
    for _ in 0..2 {
        running.reach(&trap);
        pair.replicate("UPDATE bare SET v = v + 1");
        let between = relay.pause(When::sends("MASTER STATUS"));
        trap.release();
        running.reach(&between);
        trap = relay.pause(When::sends("SHA2("));
    }
    trap.release();
    running.finish().exits(0);
    assert!(pair.replica.counter("Com_stop_slave") > stops);
}

fn a_stop_that_times_out_is_seen_through(version: Version) {
    let (pair, home) = (logging_statements(Setup::new(version)), Home::new());
    pair.replica.run("SET GLOBAL rpl_stop_replica_timeout = 2");
    let mut reader = pair.replica.session();
    reader.run("BEGIN; SELECT * FROM t WHERE id = 1 FOR UPDATE");
    pair.source.run("UPDATE t SET v = v + 1 WHERE id = 1");
    wait_for_lock_wait(&pair.replica);
    let stops = pair.replica.counter("Com_replica_stop");
    let mut running = verify(&home, &pair).args(PAUSING).spawn();
    wait_until("the first STOP to time out", || {
        pair.replica.counter("Com_replica_stop") > stops + 1 || running.has_ended()
    });
    reader.run("ROLLBACK");
    running.finish().exits(0);
    assert_replicating(&pair);
}

fn a_reader_that_is_slow_prolongs_no_pause(version: Version) {
    let (pair, home) = (logging_statements(Setup::new(version)), Home::new());
    pair.replica
        .drift("UPDATE t SET v = -1 WHERE id BETWEEN 10 AND 900");
    with_statements(&pair, || {
        let (mut output, pipe) = std::io::pipe().unwrap();
        let running = verify(&home, &pair)
            .args(PAUSING)
            .spawn_printing_to(Some(pipe.into()));
        // The rows' lines are more than the pipe holds, so the run waits in the middle of them.
        output.read_exact(&mut [0]).unwrap();
        assert_replicating(&pair);
        std::io::copy(&mut output, &mut std::io::sink()).unwrap();
        assert_eq!(running.finish().code, Some(4));
    });
}

fn workers_without_an_exact_position_are_not_paused(version: Version) {
    let (pair, home) = (
        logging_statements(Setup::new(version).file_position().workers(4)),
        Home::new(),
    );
    pair.channel().stop();
    pair.replica
        .run("SET GLOBAL replica_preserve_commit_order = OFF");
    pair.channel().delay(3600);
    pair.source.run("UPDATE t SET v = v + 1 WHERE id = 1");
    let stops = pair.replica.counter("Com_replica_stop");
    let run = verify(&home, &pair).args(PAUSING).args(AT_ONCE).run();
    run.exits(3).says("do not show where they stop");
    assert_eq!(pair.replica.counter("Com_replica_stop"), stops);
}

fn replication_is_left_as_it_was_found(version: Version) {
    let (pair, home) = (logging_statements(Setup::new(version)), Home::new());
    let (relay, channel) = (Relay::to(&pair.replica), pair.channel());
    channel.delay(1);
    let held_at = |when| {
        let trap = relay.pause(when);
        let command = verify_through(&home, &pair, &relay.dsn(), &pair.source.dsn());
        let mut running = command.json().args(PAUSING).args(["--wait", "1m"]).spawn();
        running.reach(&trap);
        (running, trap)
    };
    let kill_at = |when| {
        let (running, trap) = held_at(when);
        running.kill();
        trap.cut();
        wait_until("the SQL thread to stop", || !channel.status().is_applying());
    };
    with_statements(&pair, || {
        kill_at(When::reply_to("SQL_THREAD"));
        let dry_run = home.repair(&pair).arg("--dry-run").run();
        dry_run.says("has not started it again");
        assert!(!channel.status().is_applying());
        home.repair(&pair).run().says("ending the pause");
        assert_replicating(&pair);

        kill_at(When::reply_to("SQL_THREAD UNTIL"));
        verify(&home, &pair).args(AT_ONCE).run();
        assert_replicating(&pair);

        let (running, trap) = held_at(When::reply_to("SQL_THREAD UNTIL"));
        trap.cut();
        running.finish().exits(0);
        assert_replicating(&pair);

        let (running, trap) = held_at(When::reply_to("SQL_THREAD"));
        running.signal(Signal::INT);
        trap.release();
        running.finish().exits(3);
        assert_replicating(&pair);

        // The operator's STOP changes nothing that the status shows.
        let (running, trap) = held_at(When::reply_to("SQL_THREAD"));
        channel.stop_applier();
        running.signal(Signal::INT);
        trap.release();
        running.finish().exits(3).says("somebody else has stopped");
        assert!(!channel.status().is_applying());
        channel.start_applier();

        let (running, trap) = held_at(When::sends("SQL_THREAD"));
        channel.stop_applier();
        running.signal(Signal::INT);
        trap.release();
        running.finish().exits(3);
        assert!(!channel.status().is_applying());
        channel.start_applier();

        kill_at(When::reply_to("SQL_THREAD"));
        channel.start_applier();
        channel.stop_applier();
        let run = verify(&home, &pair).args(PAUSING).args(AT_ONCE).run();
        run.exits(3).says("somebody else has stopped");
        assert!(!channel.status().is_applying());
        channel.start_applier();
    });
    let is_note = |path: &std::path::PathBuf| path.to_string_lossy().contains("paused-applier");
    assert!(!home.files().iter().any(is_note));
    pair.assert_same();
}

fn an_applier_that_cannot_be_restarted_as_it_is_is_not_paused(version: Version) {
    let (pair, home) = (logging_statements(Setup::new(version)), Home::new());
    let grants = match version.is_mariadb() {
        true => "BINLOG MONITOR, SLAVE MONITOR",
        false => "REPLICATION CLIENT",
    };
    pair.replicate(format!(
        "CREATE USER reader IDENTIFIED BY '{}'; GRANT SELECT, REPLICATION SLAVE, {grants} ON *.* TO reader",
        ADMIN.password
    ));
    let (admin, channel) = (pair.replica.dsn(), pair.channel());
    let is_refused = |local: &str, wait: &str, why: &str| {
        let before = channel.status();
        let command = verify_through(&home, &pair, local, &pair.source.dsn()).json();
        let run = command.args(PAUSING).args(["--wait", wait]).run().exits(3);
        let reason = tables(&run)["d.t"]["reason"].to_string();
        assert!(reason.contains(why), "{reason}");
        for field in ["Replica_SQL_Running", "Replica_IO_Running", "Until_Log_Pos"] {
            assert_eq!(channel.status().field(field), before.field(field));
        }
    };
    channel.delay(3600);
    pair.source.run("UPDATE t SET v = v + 1 WHERE id = 1");
    is_refused(&admin, "0", "3600 s behind");
    channel.stop_applier();
    is_refused(&admin, "0", "it is stopped");
    pair.replica.run(version.spell(
        "START REPLICA SQL_THREAD UNTIL SOURCE_LOG_FILE = 'binlog.000099', SOURCE_LOG_POS = 4",
    ));
    is_refused(&admin, "0", "UNTIL");
    channel.stop_applier();
    channel.start_applier();
    channel.stop_receiver();
    is_refused(&admin, "0", "IO thread");

    channel.delay(0);
    pair.sync();
    channel.delay(1);
    with_statements(&pair, || {
        let reader = admin.replace(&format!("u={}", ADMIN.user), "u=reader");
        is_refused(&reader, "3s", "GRANT REPLICATION");
    });
    pair.assert_same();
}
