//! `--max-rows`, `--max-rate`, `--run-time` and Ctrl-C.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use sandbox::{Pair, Relay, Version, When};

use super::{assert_stopped, assert_through, resume, stop_on, strict};
use crate::support::Home;
use crate::support::scenario::{lose_row, seeded, v_of};

test_on!(main:
    max_rows_counts_the_whole_backlog_first,
    max_rows_caps_damage_that_shows_only_later,
    ctrl_c_ends_the_write_in_hand,
);
test_on!(mariadb: max_rows_reads_standard_input_twice, max_rows_is_a_running_cap_when_following,
    max_rate_and_run_time_hold_a_run_back);

fn max_rows_counts_the_whole_backlog_first(version: Version) {
    let (pair, home) = (strict(version), Home::new());
    pair.replica
        .drift("DELETE FROM t WHERE id <= 2; DELETE FROM gate WHERE id = 2");
    stop_on(
        &pair,
        "UPDATE t SET v = 11 WHERE id = 1; UPDATE t SET v = 0; UPDATE gate SET passed = 1",
    );
    let before = pair.replica.snapshot();
    let run = resume(&home, &pair).option("--max-rows", "2").run();
    let run = run.exits(3);
    assert_eq!(run.says("--max-rows 2").count("would-repair"), 3);
    before.assert_same(&pair.replica.snapshot());
    assert_stopped(&pair);

    let run = resume(&home, &pair).option("--max-rows", "3").run();
    assert_eq!(run.exits(0).keys("repaired"), ["gate:2", "t:1", "t:2"]);
    assert_through(&pair);
}

fn max_rows_caps_damage_that_shows_only_later(version: Version) {
    let pair = strict(version);
    pair.replica.drift("DELETE FROM t WHERE id <= 3");
    stop_on(
        &pair,
        "UPDATE t SET v = 11 WHERE id = 1; ALTER TABLE t DROP COLUMN note; UPDATE t SET v = 0",
    );
    let run = resume(&Home::new(), &pair).option("--max-rows", "2").run();
    assert_eq!(run.exits(3).says("--max-rows 2").keys("repaired"), ["t:1"]);
    assert_eq!(pair.replica.number("SELECT COUNT(*) FROM t"), 3);
    assert_stopped(&pair);
}

fn max_rows_reads_standard_input_twice(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    (1..=2).for_each(|id| lose_row(&pair, id));
    let repair = |max_rows| {
        let repair = home.repair(&pair).option("--log-error", "-");
        let repair = repair.stdin(pair.replica.error_log_text());
        repair.option("--max-rows", max_rows).run()
    };
    repair("1").exits(3);
    assert_eq!([1, 2].map(|id| v_of(&pair.replica, id)), [None, None]);
    assert!(home.patch_log_lines().is_empty());
    assert_eq!(repair("2").exits(0).count("repaired"), 2);
    pair.assert_same();
}

fn max_rows_is_a_running_cap_when_following(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let mut running = home
        .repair(&pair)
        .args(["--follow", "--max-rows", "1"])
        .spawn();
    lose_row(&pair, 1);
    running.wait_until("the first repair", |_| v_of(&pair.replica, 1).is_some());
    lose_row(&pair, 2);
    running.finish().exits(3).says("--max-rows 1");
    assert_eq!([1, 2].map(|id| v_of(&pair.replica, id)), [Some(11), None]);
}

fn lose_all_rows(pair: &Pair) {
    pair.replica.drift("DELETE FROM t");
    pair.replicate("UPDATE t SET v = v + 1");
}

/// Only lower bounds on time are asserted, and a slow machine cannot break those.
fn max_rate_and_run_time_hold_a_run_back(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    lose_all_rows(&pair);
    let limits = ["--max-rate", "1", "--run-time", "1500ms"];
    let run = home.repair(&pair).args(limits).run();
    assert_ne!(run.says("--run-time").code, Some(0));
    assert!(pair.replica.number("SELECT COUNT(*) FROM t") <= 2);
    assert!(home.patch_log_lines().is_empty());

    let began = Instant::now();
    home.repair(&pair).option("--max-rate", "2").run().exits(0);
    assert!(began.elapsed() >= Duration::from_secs(1));
    pair.assert_same();
}

fn ctrl_c_ends_the_write_in_hand(version: Version) {
    let (pair, home) = (strict(version), Home::new());
    pair.replica.drift("DELETE FROM t");
    stop_on(&pair, "UPDATE t SET v = v + 1");
    let relay = Relay::to(&pair.replica);
    let insert = relay.pause(When::sends("INSERT INTO"));
    let program = home.program().dsns(&relay.dsn(), &pair.source.dsn());
    let mut running = program.json().args(["--resume", "--max-rate", "1"]).spawn();
    running.reach(&insert);
    running.signal(Signal::INT);
    running.wait_for_output("stopping once");
    insert.release();

    let run = running.finish().exits(3);
    assert_eq!(run.says("interrupted").keys("repaired"), ["t:1"]);
    assert_eq!(run.count("deferred"), 4);
    assert_eq!(pair.replica.lines("SELECT id, v FROM t"), ["1|10"]);
    assert_stopped(&pair);

    resume(&home, &pair).run().exits(0);
    assert_through(&pair);
}
