//! The comparison is with the source at the replica's position, wherever that is.

use sandbox::{OnError, Pair, Setup, Version, wait_until};

use super::{ROW_BY_ROW, counts, numbers, state, tables, verify};
use crate::support::Home;
use crate::support::scenario::{BRIEFLY, Gate, seeded, seeded_with, v_of};
use crate::torture::workload::Workload;

test_on!(core:
    a_healthy_pair_under_load_is_equal,
    a_replica_that_is_behind_is_judged_at_its_position,
    lag_costs_no_listing_and_hides_no_drift,
);
test_on!(main:
    a_healthy_pair_without_gtids_is_equal,
    a_value_from_the_future_is_found_by_file_and_position,
    a_future_that_leaves_no_whole_image_is_not_taken_for_equal,
    a_stopped_applier_goes_on_after_the_repair,
    a_pending_statement_leaves_only_its_table_unproven,
    a_table_that_statements_keep_writing_is_read_between_them,
    a_pending_cascade_is_waited_for,
    a_commit_that_the_source_does_not_show_yet_proves_nothing,
    a_purged_backlog_proves_nothing,
);
test_on!(mariadb: a_huge_pending_transaction_is_taken_in_parts, it_pauses_for_lag_and_for_load);

fn a_healthy_pair_under_load_is_equal(version: Version) {
    under_load(Setup::new(version).workers(4));
}

fn a_healthy_pair_without_gtids_is_equal(version: Version) {
    under_load(Setup::new(version).file_position());
}

fn under_load(setup: Setup) {
    let (pair, home) = (setup.start(), Home::new());
    let workload = Workload::new(&pair, 1);
    pair.sync();
    workload.with_writers(|| {
        for (delay, options) in [
            (0, &[][..]),
            (0, &["--chunk-time", "1ms"]),
            (1, &["--exact"]),
            (1, &["--repair"]),
        ] {
            if pair.channel().status().field("SQL_Delay") != delay.to_string() {
                pair.channel().delay(delay);
            }
            let transactions = workload.transactions();
            wait_until("more load", || workload.transactions() > transactions + 50);
            let run = verify(&home, &pair).args(options).run().exits(0);
            assert!(run.rows().is_empty() && run.count("in-sync") > 0);
        }
    });
    pair.channel().delay(0);
    pair.assert_same();
}

fn a_replica_that_is_behind_is_judged_at_its_position(version: Version) {
    let pair = seeded(version);
    pair.channel().delay(3600);
    judged_at_its_position(&pair);
}

fn a_value_from_the_future_is_found_by_file_and_position(version: Version) {
    let pair = seeded_with(Setup::new(version).file_position());
    pair.channel().stop_applier();
    judged_at_its_position(&pair);
}

fn judged_at_its_position(pair: &Pair) {
    let (home, right) = (Home::new(), pair.replica.snapshot());
    let changes = "UPDATE t SET v = 0 WHERE id = 1; DELETE FROM t WHERE id IN (2, 3); INSERT INTO t VALUES (6, 60, 'six')";
    pair.source.run(changes);
    pair.channel().wait_until_received(&pair.source);
    assert_eq!(
        counts(&verify(&home, pair).run().exits(0), "d.t"),
        [5, 0, 0, 0]
    );

    // Both servers now hold the same rows.
    pair.replica.drift(changes);
    assert_eq!(pair.differences(), [""; 0]);
    for options in [&[][..], &["--exact"], &ROW_BY_ROW] {
        let run = verify(&home, pair).args(options).run().exits(4);
        assert_eq!(run.keys("would-repair"), ["t:1", "t:2", "t:3", "t:6"]);
        assert_eq!(counts(&run, "d.t"), [5, 2, 1, 1]);
    }
    let run = verify(&home, pair).arg("--repair").run().exits(0);
    assert_eq!(counts(&run, "d.t"), [5, 2, 1, 1]);
    right.assert_same(&pair.replica.snapshot());

    // Without a key, the rows that a pending update needs are on neither server.
    for server in [&pair.source, &pair.replica] {
        server.drift("CREATE TABLE bare (v INT); INSERT INTO bare VALUES (1), (2), (3)");
    }
    pair.replica.drift("UPDATE bare SET v = 0 WHERE v > 1");
    pair.source.run("UPDATE bare SET v = v + 10 WHERE v > 1");
    pair.channel().wait_until_received(&pair.source);
    let run = verify(&home, pair).arg("--repair").run().exits(0);
    assert_eq!(counts(&run, "d.bare"), [3, 2, 2, 0]);
    assert_eq!(
        pair.replica.lines("SELECT v FROM bare ORDER BY v"),
        ["1", "2", "3"]
    );
}

/// The first range has 10,000 rows, and every later one has pending changes.
fn lag_costs_no_listing_and_hides_no_drift(version: Version) {
    let (pair, home) = (Pair::start(version), Home::new());
    pair.replicate(format!(
        "CREATE TABLE plain (n INT PRIMARY KEY, v INT); INSERT INTO plain SELECT n, 0 FROM {} WHERE n < 40000;
         CREATE TABLE named (n INT, v INT, name VARCHAR(9), PRIMARY KEY (name, n));
         INSERT INTO named SELECT n, v, CONCAT('k', LPAD(n DIV 7, 5, '0')) FROM plain",
        numbers(5)
    ));
    let each = |sql: &str| ["plain", "named"].map(|it| sql.replace("$t", it)).join(";");
    let scan = |status| {
        let before = pair.replica.counter("Bytes_sent");
        let run = verify(&home, &pair).args(["--chunk-time", "5s"]).run();
        (
            run.exits(status),
            pair.replica.counter("Bytes_sent") - before,
        )
    };
    let (_, quiet) = scan(0);

    pair.channel().stop_applier();
    pair.source.run(each(
        "UPDATE $t SET v = 1 WHERE n > 20000 AND n % 500 = 0; DELETE FROM $t WHERE n = 30001;
         UPDATE $t SET n = 50000 WHERE n = 30002",
    ));
    pair.source
        .run("UPDATE named SET name = UPPER(name) WHERE n = 30003");
    let (run, busy) = scan(0);
    // The checksums of a range's buckets alone would take twice that.
    assert!(busy < quiet + 60_000, "{busy} against {quiet}");
    for table in ["d.plain", "d.named"] {
        assert_eq!(counts(&run, table), [40_000, 0, 0, 0]);
    }

    // Rows with a pending change: from the future, missing, wrong and extra.
    pair.replica.drift(each(
        "UPDATE $t SET v = 1 WHERE n = 21000; DELETE FROM $t WHERE n = 22000; UPDATE $t SET v = 7 WHERE n = 23000",
    ));
    pair.replica.drift("INSERT INTO plain VALUES (50000, 0)");
    let (run, _) = scan(4);
    assert_eq!(counts(&run, "d.plain"), [40_000, 1, 1, 2]);
    assert_eq!(counts(&run, "d.named"), [40_000, 1, 0, 2]);

    // And one beside them that has none.
    pair.replica
        .drift(each("UPDATE $t SET v = 1 WHERE n = 21001"));
    let (run, _) = scan(4);
    assert_eq!(counts(&run, "d.plain"), [40_000, 1, 1, 3]);
    assert_eq!(counts(&run, "d.named"), [40_000, 1, 0, 3]);
}

/// Each time the replica already holds what the source holds, and should not.
fn a_future_that_leaves_no_whole_image_is_not_taken_for_equal(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    pair.replicate(
        "CREATE TABLE bare (v INT); INSERT INTO bare VALUES (1), (1);
         CREATE TABLE isam (id INT PRIMARY KEY) ENGINE = MyISAM; CREATE TABLE xa (id INT PRIMARY KEY);
         CREATE TABLE emptied (id INT PRIMARY KEY); INSERT INTO emptied VALUES (1)",
    );
    pair.channel().stop_applier();
    let changes = "DELETE FROM t WHERE id = 1; INSERT INTO bare VALUES (1); INSERT INTO isam VALUES (1); TRUNCATE emptied";
    let xa = "INSERT INTO xa VALUES (1)";
    pair.source.run(format!(
        "SET binlog_row_image = MINIMAL; {changes}; XA START 'x'; {xa}; XA END 'x'; XA PREPARE 'x'; XA COMMIT 'x'"
    ));
    pair.replica.drift(format!("{changes}; {xa}"));
    assert_eq!(pair.differences(), [""; 0]);
    let run = verify(&home, &pair).run().exits(3);
    let states = tables(&run)
        .into_iter()
        .map(|(name, line)| format!("{name} {}", line["state"].as_str().unwrap()));
    assert_eq!(
        Vec::from_iter(states),
        [
            "d.bare differs",
            "d.emptied unproven",
            "d.gate equal",
            "d.isam differs",
            "d.t unproven",
            "d.xa unproven"
        ]
    );
}

fn a_stopped_applier_goes_on_after_the_repair(version: Version) {
    let (pair, home) = (
        seeded_with(Setup::new(version).on_error(OnError::Stop)),
        Home::new(),
    );
    pair.replicate("CREATE TABLE bare (v INT); INSERT INTO bare VALUES (1), (1), (2)");
    pair.replica
        .drift("DELETE FROM t WHERE id IN (1, 4); DELETE FROM bare WHERE v = 1 LIMIT 1");
    pair.source
        .run("UPDATE t SET v = 11 WHERE id = 1; DELETE FROM bare WHERE v = 1 LIMIT 1");
    assert_eq!(pair.channel().wait_for_error(), 1032);
    let run = verify(&home, &pair).arg("--repair").run().exits(0);
    assert_eq!(run.keys("repaired"), ["bare:1", "t:1", "t:4"]);
    assert_eq!(v_of(&pair.replica, 1), Some(10));
    assert!(!pair.channel().status().is_applying());
    pair.channel().start_applier();
    pair.assert_same();
}

fn a_pending_statement_leaves_only_its_table_unproven(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    pair.source.run("SET GLOBAL binlog_format = MIXED");
    pair.channel().stop_applier();
    pair.replica.run("SET GLOBAL binlog_format = MIXED");
    let statement = "UPDATE t SET v = v + 1 WHERE id = 1";
    pair.source.run(statement);
    // It looks equal, and would end up wrong.
    pair.replica.drift(statement);
    let run = verify(&home, &pair).arg("--repair").run().exits(3);
    assert_eq!(
        [state(&run, "d.t"), state(&run, "d.gate")],
        ["unproven", "equal"]
    );
    assert!(
        tables(&run)["d.t"]["reason"]
            .as_str()
            .unwrap()
            .contains("statement-format write")
    );

    pair.channel().start_applier();
    pair.sync();
    pair.source.run("SET GLOBAL binlog_format = STATEMENT");
    assert_eq!(
        verify(&home, &pair)
            .arg("--repair")
            .run()
            .exits(0)
            .keys("repaired"),
        ["t:1"]
    );

    let gate = Gate::close(&pair.replica);
    pair.source.run(format!("{}; {statement}", Gate::PASS));
    gate.wait_for_applier();
    let mut waiting = verify(&home, &pair).args(["--wait", "2m", "-v"]).spawn();
    waiting.wait_for_output("waiting for d.t");
    gate.open();
    waiting.finish().exits(0);
    pair.assert_same();
}

fn a_table_that_statements_keep_writing_is_read_between_them(version: Version) {
    let (pair, home) = (Pair::start(version), Home::new());
    pair.channel().stop();
    for server in [&pair.source, &pair.replica] {
        server.run("SET GLOBAL binlog_format = MIXED");
    }
    pair.channel().start();
    pair.replicate(format!(
        "CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t SELECT n, 0 FROM {}",
        numbers(3)
    ));
    pair.replica.drift("UPDATE t SET v = 99 WHERE id = 500");
    let mut running = verify(&home, &pair)
        .args(["--repair", "--wait", "1m", "--chunk-time", "5ms"])
        .spawn();
    wait_until("the run to end", || {
        pair.source.run("UPDATE t SET v = v + 1 WHERE id % 100 = 0");
        running.has_ended()
    });
    assert_eq!(running.finish().exits(0).keys("repaired"), ["t:500"]);
    pair.assert_same();
}

fn a_pending_cascade_is_waited_for(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    pair.replicate(
        "CREATE TABLE child (id INT PRIMARY KEY, t INT, FOREIGN KEY (t) REFERENCES t (id) ON DELETE CASCADE);
         INSERT INTO child VALUES (1, 1), (2, 2)",
    );
    let gate = Gate::hold_back(&pair);
    pair.source.run("DELETE FROM t WHERE id = 1");
    pair.replica.drift("DELETE FROM child WHERE id = 1");
    let run = verify(&home, &pair).args(BRIEFLY).run().exits(3);
    assert_eq!(
        [state(&run, "d.t"), state(&run, "d.child")],
        ["equal", "unproven"]
    );

    let mut waiting = verify(&home, &pair).args(["--wait", "2m", "-v"]).spawn();
    waiting.wait_for_output("waiting for d.child");
    gate.open();
    waiting.finish().exits(0);
    pair.assert_same();
}

/// A semi-synchronous source waits for an acknowledgement, and the replica has lost that change.
fn a_commit_that_the_source_does_not_show_yet_proves_nothing(version: Version) {
    let (setup, variable) = match version.is_mariadb() {
        true => (Setup::new(version), "rpl_semi_sync_master"),
        false => (
            Setup::new(version).source_flag("--plugin-load-add=semisync_source.so"),
            "rpl_semi_sync_source",
        ),
    };
    let (pair, home) = (seeded_with(setup), Home::new());
    pair.source.run(format!(
        "SET GLOBAL {variable}_wait_point = AFTER_SYNC, GLOBAL {variable}_timeout = 600000;
         SET GLOBAL {variable}_enabled = ON"
    ));
    let mut writer = pair.source.session();
    let writer = std::thread::spawn(move || writer.run("UPDATE t SET v = 100 WHERE id = 1"));
    wait_until("the replica to be ahead", || {
        v_of(&pair.replica, 1) == Some(100)
    });
    pair.replica.drift("UPDATE t SET v = 10 WHERE id = 1");
    assert_eq!(pair.differences(), [""; 0]);
    let early = verify(&home, &pair).args(BRIEFLY).run();
    pair.source
        .run(format!("SET GLOBAL {variable}_enabled = OFF"));
    writer.join().unwrap();
    assert_eq!(state(&early, "d.t"), "unproven");
    assert_eq!(
        verify(&home, &pair).run().exits(4).keys("would-repair"),
        ["t:1"]
    );
}

fn a_purged_backlog_proves_nothing(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    pair.channel().stop();
    pair.source.run("DELETE FROM t WHERE id = 1");
    pair.replica.drift("DELETE FROM t WHERE id = 1");
    assert_eq!(
        verify(&home, &pair).run().exits(4).keys("would-repair"),
        ["t:1"]
    );
    pair.source.purge_binlogs();
    let run = verify(&home, &pair).run().exits(3);
    assert_eq!([state(&run, "d.t"), state(&run, "d.gate")], ["unproven"; 2]);
    run.says("purged");
}

/// A round takes 100,000 changed rows. Row 7 changes in both parts. Both servers hold the same rows.
fn a_huge_pending_transaction_is_taken_in_parts(version: Version) {
    let (pair, home) = (Pair::start(version), Home::new());
    pair.replicate("CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t SELECT seq, 0 FROM seq_1_to_104000");
    pair.channel().stop_applier();
    pair.source.run(
        "BEGIN; UPDATE t SET v = 1; UPDATE t SET v = 2 WHERE id = 7; UPDATE t SET v = 0 WHERE id NOT IN (8, 103999); COMMIT",
    );
    pair.replica
        .drift("UPDATE t SET v = 1 WHERE id IN (8, 103999)");
    let run = verify(&home, &pair).run().exits(4);
    assert_eq!(run.keys("would-repair"), ["t:103999", "t:8"]);
}

fn it_pauses_for_lag_and_for_load(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let gate = Gate::hold_back(&pair);
    wait_until("some lag", || {
        pair.channel().status().field("Seconds_Behind_Master") != "0"
    });
    let mut paused = verify(&home, &pair).args(["--max-lag", "0"]).spawn();
    paused.wait_for_output("pausing, as the replica is");
    gate.open();
    paused.finish().exits(0);

    let sessions: Vec<_> = (0..20).map(|_| pair.source.session()).collect();
    let mut paused = verify(&home, &pair)
        .args(["--max-load", "Threads_connected=19"])
        .spawn();
    paused.wait_for_output("pausing, as Threads_connected is");
    drop(sessions);
    paused.finish().exits(0);

    verify(&home, &pair)
        .args(["--max-load", "Thread_running"])
        .run()
        .exits(1)
        .says("no status variable");
    verify(&home, &pair)
        .args(["--max-load", "a=b"])
        .run()
        .exits(2)
        .says("Threads_running=25");
}
