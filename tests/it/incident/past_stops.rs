//! Stops that name no rows, after an operator has seen to them.

use sandbox::{OnError, Pair, Setup, Version};

use super::stop_on;
use crate::support::Home;
use crate::support::scenario::{Gate, seeded_with};

test_on!(core: a_mended_stop_is_over_and_a_skipped_one_is_not);
test_on!(main: the_same_holds_for_workers, the_same_holds_by_file_and_position, following_says_that_a_stop_is_over);
test_on!(mysql: the_same_holds_for_mysql_as_installed);
test_on!(mariadb: a_position_that_was_moved_is_a_skip);

fn stopping(version: Version) -> Setup {
    Setup::new(version).on_error(OnError::Stop)
}

fn stop_on_column(pair: &Pair, column: &str) {
    let add = format!("ALTER TABLE t ADD {column} INT");
    pair.replica.drift(&add);
    assert_eq!(stop_on(pair, &add), 1060);
}

fn mend(pair: &Pair, column: &str) {
    pair.replica.drift(format!("ALTER TABLE t DROP {column}"));
    pair.channel().start_applier();
    pair.replicate(Gate::PASS);
}

/// As each server's manual has it.
fn skip(pair: &Pair) {
    let has_gtids = pair.version().is_mysql() && pair.source.value("SELECT @@gtid_mode") == "ON";
    if has_gtids {
        let (all, applied) = (pair.source.gtids(), pair.replica.gtids());
        let gtid = (pair.replica).value(format!("SELECT GTID_SUBTRACT('{all}', '{applied}')"));
        pair.replica.run(format!(
            "SET gtid_next = '{gtid}'; BEGIN; COMMIT; SET gtid_next = AUTOMATIC"
        ));
    } else {
        pair.replica.run("SET GLOBAL sql_slave_skip_counter = 1");
    }
    pair.channel().start_applier();
    pair.replicate(Gate::PASS);
}

fn assert_only_a_skip_stays(pair: &Pair) {
    let home = Home::new();
    stop_on_column(pair, "a");
    pair.channel().start_applier();
    pair.channel().wait_for_error();
    home.repair(pair).run().exits(3);
    mend(pair, "a");
    home.repair(pair).run().exits(0).says("the stop is over");
    home.repair(pair).run().exits(0).never_says("1060");

    stop_on_column(pair, "b");
    skip(pair);
    let run = Home::new().repair(pair).run().exits(3);
    assert_eq!(run.summary()["errors"]["without_fixer"]["1060"], 1);
    assert!(run.contains("has been skipped") || run.contains("may have skipped it"));
}

fn a_mended_stop_is_over_and_a_skipped_one_is_not(version: Version) {
    assert_only_a_skip_stays(&seeded_with(stopping(version)));
}

fn the_same_holds_for_workers(version: Version) {
    assert_only_a_skip_stays(&seeded_with(stopping(version).workers(4)));
}

fn the_same_holds_by_file_and_position(version: Version) {
    assert_only_a_skip_stays(&seeded_with(stopping(version).file_position()));
}

/// It has no GTIDs, and logs neither a start of the applier nor a skip.
fn the_same_holds_for_mysql_as_installed(version: Version) {
    let pair = seeded_with(stopping(version).file_position().workers(4));
    pair.replica.run("SET GLOBAL log_error_verbosity = 2");
    pair.replica.rotate_binlog();
    assert_only_a_skip_stays(&pair);
}

fn a_position_that_was_moved_is_a_skip(version: Version) {
    let pair = seeded_with(stopping(version));
    stop_on_column(&pair, "a");
    pair.channel().stop();
    let end = pair.source.value("SELECT @@gtid_binlog_pos");
    pair.replica
        .run(format!("SET GLOBAL gtid_slave_pos = '{end}'"));
    pair.channel().start();
    pair.replicate(Gate::PASS);
    let run = Home::new().repair(&pair).run();
    run.exits(3).says("has been skipped");
}

fn following_says_that_a_stop_is_over(version: Version) {
    let (pair, home) = (seeded_with(stopping(version)), Home::new());
    stop_on_column(&pair, "a");
    mend(&pair, "a");
    let mut running = home.repair(&pair).arg("--follow").spawn();
    running.wait_for_output("error 1060");
    let run = running.terminate();
    run.says("the stop is over").never_says("no rows to repair");
}
