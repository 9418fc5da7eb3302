//! Appliers differ in what their error records say, and in how much of it is true.

use std::fs;
use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use sandbox::{OnError, Pair, Setup, Version};

use crate::support::Home;
use crate::support::scenario::{
    Gate, collide_on_row, error_records, lose_row, parallel, seeded, seeded_with, v_of,
};

test_on!(core: a_lock_wait_that_was_retried_is_no_damage);
test_on!(main: a_lock_wait_that_was_skipped_is_repaired);
test_on!(core:
    serial_by_gtid,
    serial_by_position,
    parallel_by_gtid,
    parallel_by_position,
    several_failures_in_one_transaction,
    a_statement_with_many_failing_events,
);
test_on!([mariadb_10_11, mariadb_11_8, mysql_8_0, mysql_8_4, mysql_9_6]: compressed_transactions);
test_on!(main: a_stale_file_name_leads_to_the_right_event, rotated_error_logs, a_delayed_replica);
test_on!(mariadb: an_optimistic_applier_may_have_hidden_more);
test_on!([mariadb_11_8]: records_without_a_position);

fn serial_by_gtid(version: Version) {
    repairs_errors_in_many_files(Setup::new(version));
}

fn serial_by_position(version: Version) {
    repairs_errors_in_many_files(Setup::new(version).file_position());
}

fn parallel_by_gtid(version: Version) {
    repairs_errors_in_many_files(parallel(version));
}

fn parallel_by_position(version: Version) {
    repairs_errors_in_many_files(parallel(version).file_position());
}

fn an_optimistic_applier_may_have_hidden_more(version: Version) {
    let pair = seeded_with(Setup::new(version).workers(4));
    lose_row(&pair, 1);
    Home::new()
        .repair(&pair)
        .run()
        .exits(3)
        .says("slave_parallel_mode");
    pair.assert_same();
}

/// The files are alike, so each offset has a plausible event in every one of them. They are applied
/// as a backlog, which is when parallel workers name the wrong file.
fn repairs_errors_in_many_files(setup: Setup) {
    let pair = seeded_with(setup);
    let rows: Vec<_> = (100..124).map(|id| format!("({id}, 0, 'many')")).collect();
    pair.replicate(format!("INSERT INTO t VALUES {}", rows.join(",")));
    pair.replica
        .drift("DELETE FROM t WHERE id >= 100 AND id % 4 <> 0");
    pair.channel().stop_applier();
    for id in 100..124 {
        if id % 3 == 1 {
            pair.source.rotate_binlog();
        }
        pair.source
            .run(format!("UPDATE t SET v = 1 WHERE id = {id}"));
    }
    pair.channel().start_applier();
    pair.sync();

    let home = Home::new();
    assert_eq!(home.repair(&pair).run().exits(0).count("repaired"), 18);
    pair.assert_same();
    assert!(home.repair(&pair).run().exits(0).rows().is_empty());
}

fn several_failures_in_one_transaction(version: Version) {
    let pair = seeded(version);
    pair.replica
        .drift("DELETE FROM t WHERE id IN (1, 3); INSERT INTO t VALUES (6, 0, 'stray')");
    pair.replicate(
        "BEGIN; UPDATE t SET v = 0 WHERE id = 1; UPDATE t SET v = 0 WHERE id = 2;
         UPDATE t SET v = 0 WHERE id = 3; INSERT INTO t VALUES (6, 60, 'six'); COMMIT",
    );

    let home = Home::new();
    assert_eq!(
        home.repair(&pair).run().exits(0).keys("repaired"),
        ["t:1", "t:3", "t:6"]
    );
    pair.assert_same();
    assert!(home.repair(&pair).run().exits(0).rows().is_empty());
}

/// MariaDB's records grow with each failing event of a statement, until position and GTID are cut off.
fn a_statement_with_many_failing_events(version: Version) {
    let pair = seeded(version);
    let rows: Vec<_> = (0..45)
        .map(|id| format!("({id}, 0, REPEAT('x', 9000))"))
        .collect();
    pair.replicate(format!(
        "CREATE TABLE wide (id INT PRIMARY KEY, v INT, filler TEXT); INSERT INTO wide VALUES {}",
        rows.join(",")
    ));
    pair.replica.drift("DELETE FROM wide");
    pair.replicate("UPDATE wide SET v = 1");
    let truncated = error_records(&pair.replica)
        .iter()
        .any(|record| !record.contains("end_log_pos"));
    assert_eq!(truncated, version.is_mariadb());

    let home = Home::new();
    assert_eq!(home.repair(&pair).run().exits(0).count("repaired"), 45);
    pair.assert_same();
    assert!(home.repair(&pair).run().exits(0).rows().is_empty());
}

fn compressed_transactions(version: Version) {
    let pair = seeded(version);
    let (setting, event) = match version.is_mariadb() {
        true => (
            "log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10",
            "rows_compressed",
        ),
        false => ("binlog_transaction_compression = ON", "Transaction_payload"),
    };
    pair.source.run(format!("SET GLOBAL {setting}"));
    pair.replica
        .drift("DELETE FROM t WHERE id IN (1, 3); INSERT INTO t VALUES (6, 0, 'stray')");
    pair.replicate(
        "BEGIN; UPDATE t SET note = REPEAT('a', 40) WHERE id IN (1, 2); UPDATE t SET v = 0 WHERE id = 3;
         INSERT INTO t VALUES (6, 60, REPEAT('b', 40)); COMMIT",
    );
    assert!(
        pair.source
            .lines("SHOW BINLOG EVENTS")
            .concat()
            .contains(event)
    );

    let run = Home::new().repair(&pair).run().exits(0);
    assert_eq!(run.keys("repaired"), ["t:1", "t:2", "t:3", "t:6"]);
    pair.assert_same();
}

/// The record names the file before the true one, where a healthy row's update has the same offset.
fn a_stale_file_name_leads_to_the_right_event(version: Version) {
    let pair = seeded_with(parallel(version));
    pair.source.rotate_binlog();
    pair.replicate("UPDATE t SET v = v + 1 WHERE id = 1");
    pair.source.rotate_binlog();
    lose_row(&pair, 2);
    let record = error_records(&pair.replica)
        .remove(0)
        .replace("binlog.000003", "binlog.000002");

    let run = Home::new()
        .repair(&pair)
        .option("--log-error", "-")
        .stdin(record)
        .run()
        .exits(0);
    assert_eq!(run.keys("repaired"), ["t:2"]);
    pair.assert_same();
}

fn rotated_error_logs(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let rotate = |pair: &Pair| {
        let text = pair.replica.error_log_text();
        fs::remove_file(pair.replica.error_log()).unwrap();
        pair.replica.run("FLUSH LOCAL ERROR LOGS");
        pair.source.rotate_binlog();
        text
    };
    lose_row(&pair, 1);
    let mut oldest = GzEncoder::new(Vec::new(), Compression::fast());
    oldest.write_all(rotate(&pair).as_bytes()).unwrap();
    let oldest = home.write("error.log.2.gz", oldest.finish().unwrap());
    collide_on_row(&pair, 6);
    let older = home.write("error.log.1", rotate(&pair));
    lose_row(&pair, 2);

    // Newest first, as a shell's glob gives them, and one of them twice.
    let logs = [pair.replica.error_log(), older.clone(), oldest, older];
    let command = logs.iter().fold(home.repair(&pair), |command, log| {
        command.option("--log-error", log)
    });
    assert_eq!(
        command.run().exits(0).keys("repaired"),
        ["t:1", "t:2", "t:6"]
    );
    pair.assert_same();
    assert_eq!(home.patch_log_lines().len(), 3);
}

fn a_delayed_replica(version: Version) {
    let pair = seeded(version);
    lose_row(&pair, 1);
    pair.channel().delay(3600);
    pair.source.run(format!(
        "UPDATE t SET v = 100 WHERE id = 1; DELETE FROM t WHERE id = 1; {}",
        Gate::PASS
    ));
    pair.channel().wait_until_received(&pair.source);

    Home::new().repair(&pair).run().exits(0);
    assert_eq!(v_of(&pair.replica, 1), Some(11));
    pair.channel().delay(0);
    pair.assert_same();
    assert_eq!(error_records(&pair.replica).len(), 1);
}

fn records_without_a_position(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    lose_row(&pair, 1);
    assert!(error_records(&pair.replica)[0].contains("end_log_pos 0,"));
    home.repair(&pair).run().exits(0);

    // This record differs from the handled one in nothing but its GTID.
    lose_row(&pair, 2);
    pair.source.run("SET GLOBAL binlog_legacy_event_pos = 1");
    lose_row(&pair, 3);
    assert_eq!(
        home.repair(&pair).run().exits(0).keys("repaired"),
        ["t:2", "t:3"]
    );
    pair.assert_same();
}

/// The applier runs into a lock on row 1 until it has logged the timeout.
fn time_out_on_a_lock(pair: &Pair) {
    pair.channel().stop();
    pair.replica.run("SET GLOBAL innodb_lock_wait_timeout = 1");
    pair.channel().start();
    let mut holder = pair.replica.session();
    holder.run("BEGIN; SELECT * FROM t WHERE id = 1 FOR UPDATE");
    pair.source.run("UPDATE t SET v = 11 WHERE id = 1");
    sandbox::wait_until("the timeout to be logged", || {
        pair.replica.error_log_text().contains("Error_code: 1205")
    });
    holder.run("ROLLBACK");
    pair.sync();
}

fn a_lock_wait_that_was_retried_is_no_damage(version: Version) {
    let pair = seeded(version);
    time_out_on_a_lock(&pair);

    let run = Home::new().repair(&pair).run().exits(0);
    assert_eq!(run.count("repaired"), 0);
    pair.assert_same();
}

fn a_lock_wait_that_was_skipped_is_repaired(version: Version) {
    let pair = seeded_with(
        Setup::new(version)
            .on_error(OnError::Stop)
            .replica_flag("--slave-skip-errors=1205"),
    );
    time_out_on_a_lock(&pair);

    let run = Home::new().repair(&pair).run().exits(0);
    assert_eq!(run.keys("repaired"), ["t:1"]);
    pair.assert_same();
}
