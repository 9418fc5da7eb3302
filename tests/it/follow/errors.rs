//! New errors, as they arrive.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use sandbox::{DEADLINE, OnError, Pair, Setup, Version};

use super::{follow, follow_through_relay, lines_with, wait_for_lines, wait_for_repair};
use crate::support::scenario::{
    Gate, NO_PARTITION, collide_on_row, error_records, fail_without_fixer, lose_row, seeded,
    seeded_with, v_of,
};
use crate::support::{Home, Running};
use crate::torture::checks::assert_no_errant_gtid;

test_on!(core: old_and_new_errors_are_repaired_and_sigterm_exits_0);
test_on!(main:
    new_errors_are_found_in_the_open_stream,
    the_log_is_followed_through_rename_and_truncation,
    a_hot_row_converges_while_it_is_hot,
    a_deferred_row_holds_up_no_other_and_is_retried,
    a_refusal_is_reported_once,
    a_row_that_is_refused_for_another_cause_is_reported_again,
    edits_to_the_patch_log_take_effect,
    schema_changes_and_new_tables_are_followed,
    a_stopped_applier_is_repaired_and_left_stopped,
    resume_brings_the_applier_back_each_time,
);
test_on!(mariadb:
    an_error_that_is_not_repaired_is_told_for_each_table,
    many_rows_refused_for_one_cause_are_counted,
    a_log_that_ends_is_worked_off_and_then_fails_the_run,
    max_rows_ends_the_process,
);

fn old_and_new_errors_are_repaired_and_sigterm_exits_0(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    lose_row(&pair, 1);
    let mut running = follow(home.repair(&pair));
    wait_for_repair(&mut running, &pair);
    collide_on_row(&pair, 6);
    wait_for_repair(&mut running, &pair);

    let run = running.terminate().exits(0);
    assert_eq!(run.keys("repaired"), ["t:1", "t:6"]);
    assert_eq!(run.count("repaired"), 2);
    assert_eq!(home.patch_log_lines().len(), 2);
    run.never_says("has been edited");
    assert_no_errant_gtid(&pair);
}

fn new_errors_are_found_in_the_open_stream(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let (relay, mut running) = follow_through_relay(&home, &pair);
    lose_row(&pair, 1);
    wait_for_repair(&mut running, &pair);
    let dumps = relay.dumps();
    for id in 2..=5 {
        // The stream is read on only between rounds, and a round outlasts its write.
        let handled = id as usize - 1;
        running.wait_until("the round to end", |_| {
            home.patch_log_lines().len() == handled
        });
        pair.source.rotate_binlog();
        pair.replicate(Gate::PASS);
        // A look at MySQL in mid-commit finds its GTIDs and its position apart, and asks the source.
        running.signal(Signal::STOP);
        lose_row(&pair, id);
        running.signal(Signal::CONT);
        wait_for_repair(&mut running, &pair);
    }
    assert_eq!(relay.dumps(), dumps);
}

fn the_log_is_followed_through_rename_and_truncation(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let log = pair.replica.error_log();
    let mut running = follow(home.repair(&pair));

    fs::rename(&log, log.with_extension("1")).unwrap();
    lose_row(&pair, 1);
    pair.replica.run("FLUSH LOCAL ERROR LOGS");
    lose_row(&pair, 2);
    wait_for_repair(&mut running, &pair);

    fs::write(&log, "").unwrap();
    lose_row(&pair, 3);
    wait_for_repair(&mut running, &pair);
    assert_eq!(
        running.terminate().exits(0).keys("repaired"),
        ["t:1", "t:2", "t:3"]
    );
}

fn a_hot_row_converges_while_it_is_hot(version: Version) {
    let (pair, home) = (seeded_with(Setup::new(version).workers(4)), Home::new());
    let mut running = follow(home.repair(&pair));
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let mut session = pair.source.session();
            let end = Instant::now() + DEADLINE;
            while !is_done.load(Ordering::Relaxed) && Instant::now() < end {
                session.run("UPDATE t SET v = v + 1 WHERE id = 1");
                thread::sleep(Duration::from_millis(1));
            }
        });
        for repairs in 1..=3 {
            pair.replica.drift("DELETE FROM t WHERE id = 1");
            wait_for_lines(&mut running, "repaired", repairs);
            assert!(v_of(&pair.replica, 1).is_some() && !writer.is_finished());
        }
        is_done.store(true, Ordering::Relaxed);
    });
    wait_for_repair(&mut running, &pair);
    assert_eq!(running.terminate().exits(0).count("refused"), 0);
}

fn a_deferred_row_holds_up_no_other_and_is_retried(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    collide_on_row(&pair, 6);
    let mut holder = pair.replica.session();
    holder.run("BEGIN; SELECT * FROM t WHERE id = 6 FOR UPDATE");
    let mut running = follow(home.repair(&pair).option("--wait", "100ms"));
    wait_for_lines(&mut running, "deferred", 1);

    lose_row(&pair, 1);
    wait_for_lines(&mut running, "repaired", 1);
    assert_eq!(
        (v_of(&pair.replica, 1), v_of(&pair.replica, 6)),
        (Some(11), Some(0))
    );

    drop(holder);
    wait_for_repair(&mut running, &pair);
    let run = running.terminate().exits(0);
    assert_eq!(run.keys("deferred"), ["t:6"]);
    assert_eq!(run.keys("repaired"), ["t:1", "t:6"]);
    assert_eq!(home.patch_log_lines().len(), 2);
}

const TRIGGER: &str = "CREATE TRIGGER watcher BEFORE INSERT ON t FOR EACH ROW SET @seen = 1";

/// Makes an error in another table and waits for its repair, so all earlier ones have been seen.
fn let_it_catch_up(running: &mut Running, pair: &Pair) {
    let repaired = lines_with(running, "repaired");
    pair.replica.drift("DELETE FROM gate WHERE id = 1");
    pair.replicate(Gate::PASS);
    wait_for_lines(running, "repaired", repaired + 1);
}

fn a_refusal_is_reported_once(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    pair.replicate(TRIGGER);
    let mut running = follow(home.repair(&pair));
    for _ in 0..5 {
        lose_row(&pair, 1);
        let_it_catch_up(&mut running, &pair);
    }
    let run = running.terminate().exits(0);
    assert_eq!(run.keys("refused"), ["t:1"]);
    assert_eq!(run.count("refused"), 1);
    run.says("watcher");
    assert_eq!(v_of(&pair.replica, 1), None);
}

fn a_row_that_is_refused_for_another_cause_is_reported_again(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    pair.replicate(TRIGGER);
    let mut running = follow(home.repair(&pair));
    lose_row(&pair, 1);
    running.wait_for_output("watcher");
    pair.replicate(
        "DROP TRIGGER watcher;
         CREATE TABLE child (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES t (id))",
    );
    running.wait_until("the second refusal", |running| {
        lose_row(&pair, 1);
        running.stdout().contains("d.child")
    });
    assert_eq!(running.terminate().exits(0).keys("refused"), ["t:1", "t:1"]);
}

fn many_rows_refused_for_one_cause_are_counted(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    pair.replicate(format!(
        "INSERT INTO t SELECT seq, 0, '' FROM seq_101_to_400; {TRIGGER}"
    ));
    let mut running = follow(home.repair(&pair));
    pair.replica.drift("DELETE FROM t WHERE id > 100");
    pair.replicate("UPDATE t SET v = 1 WHERE id > 100");
    running.wait_for_output("only counted");
    let_it_catch_up(&mut running, &pair);
    let run = running.terminate().exits(0);
    assert_eq!((run.keys("refused").len(), run.count("refused")), (20, 300));
}

fn edits_to_the_patch_log_take_effect(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let mut running = follow(home.repair(&pair));
    lose_row(&pair, 1);
    wait_for_repair(&mut running, &pair);
    running.wait_until("the error to be recorded", |_| {
        home.patch_log_lines().len() == 1
    });

    // No new error points at this, so only the deleted line can bring it back.
    pair.replica.drift("UPDATE t SET v = 0 WHERE id = 1");
    fs::remove_file(home.patch_log()).unwrap();
    wait_for_repair(&mut running, &pair);
    running.wait_until("the error to be recorded again", |_| {
        home.patch_log_lines().len() == 1
    });

    let pasted = error_records(&pair.replica).remove(0);
    fs::write(home.patch_log(), format!("{pasted}\n")).unwrap();
    lose_row(&pair, 1);
    running.wait_for_output("excludes an error that names this row");
    assert_eq!(v_of(&pair.replica, 1), None);

    fs::write(home.patch_log(), "").unwrap();
    wait_for_repair(&mut running, &pair);
}

fn schema_changes_and_new_tables_are_followed(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let mut running = follow(home.repair(&pair));
    lose_row(&pair, 1);
    wait_for_repair(&mut running, &pair);

    pair.replicate("ALTER TABLE t ADD added INT NOT NULL DEFAULT 7 AFTER id");
    lose_row(&pair, 2);
    wait_for_repair(&mut running, &pair);

    pair.replicate(
        "CREATE TABLE young (name CHAR(5) PRIMARY KEY, n INT); INSERT INTO young VALUES ('a', 1)",
    );
    pair.replica.drift("DELETE FROM young");
    pair.replicate("UPDATE young SET n = 2");
    wait_for_repair(&mut running, &pair);
    assert_eq!(
        running.terminate().exits(0).keys("repaired"),
        ["t:1", "t:2", "young:a"]
    );
}

fn a_stopped_applier_is_repaired_and_left_stopped(version: Version) {
    let (pair, home) = (
        seeded_with(Setup::new(version).on_error(OnError::Stop)),
        Home::new(),
    );
    let mut running = follow(home.repair(&pair));
    pair.replica.drift("DELETE FROM t WHERE id = 1");
    pair.source.run("UPDATE t SET v = 11 WHERE id = 1");
    wait_for_lines(&mut running, "repaired", 1);
    running.wait_for_output("start it with");
    assert_eq!(v_of(&pair.replica, 1), Some(10));
    assert!(!pair.channel().status().is_applying());

    pair.channel().start_applier();
    pair.assert_same();
    assert_eq!(running.terminate().exits(0).count("refused"), 0);
}

fn resume_brings_the_applier_back_each_time(version: Version) {
    let setup = Setup::new(version).on_error(OnError::Stop).workers(4);
    let (pair, home) = (seeded_with(setup), Home::new());
    let mut running = follow(home.repair(&pair).arg("--resume"));
    for id in 1..=3 {
        pair.replica.drift(format!("DELETE FROM t WHERE id = {id}"));
        pair.source
            .run(format!("UPDATE t SET v = 0 WHERE id = {id}"));
        running.wait_until("the update to be applied", |_| {
            v_of(&pair.replica, id) == Some(0)
        });
    }
    pair.assert_same();
    assert_no_errant_gtid(&pair);

    // One that an operator has stopped stays stopped.
    pair.channel().stop_applier();
    let looks = || {
        pair.replica.counter(if version.is_modern_mysql() {
            "Com_show_replica_status"
        } else {
            "Com_show_slave_status"
        })
    };
    let before = looks();
    running.wait_until("several looks at the replica", |_| looks() > before + 6);
    assert!(!pair.channel().status().is_applying());
    let run = running.terminate().exits(0);
    assert_eq!(run.keys("repaired"), ["t:1", "t:2", "t:3"]);
    assert_eq!(run.count("refused"), 0);
}

fn a_log_that_ends_is_worked_off_and_then_fails_the_run(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    lose_row(&pair, 1);
    let program = home.repair(&pair).args(["--follow", "--log-error", "-"]);
    let run = program.stdin(pair.replica.error_log_text()).run().exits(1);
    run.says("the error log has ended");
    pair.assert_same();
}

fn max_rows_ends_the_process(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let mut running = follow(home.repair(&pair).option("--max-rows", "1"));
    lose_row(&pair, 1);
    wait_for_repair(&mut running, &pair);
    lose_row(&pair, 2);
    running.finish().exits(3).says("--max-rows");
    assert_eq!(v_of(&pair.replica, 2), None);
}

fn an_error_that_is_not_repaired_is_told_for_each_table(version: Version) {
    let code = NO_PARTITION;
    let setup = Setup::new(version).replica_flag(&format!("--slave-skip-errors={code}"));
    let (pair, home) = (seeded_with(setup), Home::new());
    let mut running = follow(home.repair(&pair));
    for table in ["c1", "c2"] {
        fail_without_fixer(&pair, table);
        running.wait_for_output(&format!("d.{table}"));
    }
    let run = running.terminate().exits(0);
    assert_eq!(run.summary()["errors"]["without_fixer"][code], 2);
}
