//! What a run does for each error that the replica skipped.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use sandbox::{OnError, Pair, Relay, Setup, Version, When};

use crate::support::Home;
use crate::support::scenario::{
    NO_PARTITION, collide_on_row, error_records, fail_without_fixer, forbid_writes, lose_row,
    seeded, seeded_with, v_of,
};

test_on!(core:
    a_missing_row_is_inserted,
    a_duplicate_is_replaced,
    rows_dropped_with_the_failing_one_are_repaired,
    no_gtid_is_created,
);
test_on!(main:
    a_row_that_should_be_gone_is_deleted,
    a_changed_key_is_repaired_on_both_sides,
    the_holder_of_a_unique_value_is_a_suspect,
    every_table_of_the_transaction_is_checked,
    the_row_gets_its_latest_value,
    a_row_deleted_since_is_not_brought_back,
    rows_that_no_error_points_at_are_left_alone,
    a_healthy_row_is_never_written,
    a_healthy_pair_has_nothing_to_do,
    idempotent_mode_is_repaired_too,
    a_source_changed_off_the_log_is_refused_unless_trusted,
    a_row_deleted_off_the_sources_log_is_refused_unless_trusted,
    old_and_new_rows_are_saved_before_the_commit,
    nothing_is_written_if_the_old_row_cannot_be_saved,
    a_code_without_a_fixer_is_reported,
    the_error_filter_narrows_the_codes,
    a_purged_binlog_is_refused,
    a_dry_run_changes_and_creates_nothing,
);

fn a_missing_row_is_inserted(version: Version) {
    let pair = seeded(version);
    lose_row(&pair, 2);
    let source_before = pair.source.snapshot();

    let run = Home::new().repair(&pair).run().exits(0);
    assert_eq!(run.keys("repaired"), ["t:2"]);
    assert_eq!(run.row("t:2").action.unwrap(), "insert");
    source_before.assert_same(&pair.source.snapshot());
    pair.assert_same();
}

fn a_duplicate_is_replaced(version: Version) {
    let pair = seeded(version);
    collide_on_row(&pair, 6);

    let run = Home::new().repair(&pair).run().exits(0);
    assert_eq!(run.keys("repaired"), ["t:6"]);
    assert_eq!(run.row("t:6").action.unwrap(), "replace");
    pair.assert_same();
}

/// The server logs one line, and drops the rest of the event.
fn rows_dropped_with_the_failing_one_are_repaired(version: Version) {
    let pair = seeded(version);
    pair.replica.drift("DELETE FROM t WHERE id = 2");
    pair.replicate("UPDATE t SET v = v + 1 ORDER BY id");
    assert_eq!(error_records(&pair.replica).len(), 1);

    let run = Home::new().repair(&pair).run().exits(0);
    assert_eq!(run.keys("repaired"), ["t:2", "t:3", "t:4", "t:5"]);
    assert_eq!(run.count("in-sync"), 1);
    pair.assert_same();
}

fn no_gtid_is_created(version: Version) {
    let pair = seeded(version);
    lose_row(&pair, 1);
    collide_on_row(&pair, 6);
    let logs =
        || [&pair.source, &pair.replica].map(|server| (server.gtids(), server.binlog_position()));
    let before = logs();

    Home::new().repair(&pair).run().exits(0);
    assert_eq!(logs(), before);
    pair.replicate("UPDATE t SET v = v + 1");
    pair.assert_same();
    assert_eq!(error_records(&pair.replica).len(), 2);
}

fn a_row_that_should_be_gone_is_deleted(version: Version) {
    let pair = seeded(version);
    pair.replica.drift("DELETE FROM t WHERE id = 2");
    pair.replicate("DELETE FROM t WHERE id IN (2, 3) ORDER BY id");
    assert_eq!(v_of(&pair.replica, 3), Some(30));

    let run = Home::new().repair(&pair).run().exits(0);
    assert_eq!(run.keys("repaired"), ["t:3"]);
    assert_eq!(run.row("t:3").action.unwrap(), "delete");
    pair.assert_same();
}

fn a_changed_key_is_repaired_on_both_sides(version: Version) {
    let pair = seeded(version);
    pair.replica.drift("INSERT INTO t VALUES (7, 0, 'stray')");
    pair.replicate("UPDATE t SET id = 7 WHERE id = 1");

    let run = Home::new().repair(&pair).run().exits(0);
    assert_eq!(run.keys("repaired"), ["t:1", "t:7"]);
    pair.assert_same();
}

fn the_holder_of_a_unique_value_is_a_suspect(version: Version) {
    let pair = seeded(version);
    pair.replicate("ALTER TABLE t ADD UNIQUE (note)");
    pair.replica
        .drift("UPDATE t SET note = 'six' WHERE id = 1; INSERT INTO t VALUES (9, 0, 'seven')");
    pair.replicate("INSERT INTO t VALUES (6, 60, 'six'); INSERT INTO t VALUES (7, 70, 'seven')");

    let run = Home::new().repair(&pair).run().exits(0);
    assert_eq!(run.keys("repaired"), ["t:1", "t:6", "t:7", "t:9"]);
    pair.assert_same();
}

fn every_table_of_the_transaction_is_checked(version: Version) {
    let pair = seeded(version);
    pair.replicate("CREATE TABLE u LIKE t; INSERT INTO u SELECT * FROM t");
    pair.replica.drift("DELETE FROM t WHERE id = 1");
    pair.replicate(
        "BEGIN; UPDATE u SET v = 0 WHERE id = 3; UPDATE t SET v = 0 WHERE id = 1; COMMIT",
    );
    pair.replica
        .drift("UPDATE u SET note = 'wrong' WHERE id = 3");

    let run = Home::new().repair(&pair).run().exits(0);
    assert_eq!(run.keys("repaired"), ["t:1", "u:3"]);
    pair.assert_same();
}

fn the_row_gets_its_latest_value(version: Version) {
    let pair = seeded(version);
    lose_row(&pair, 1);
    let first_error = error_records(&pair.replica).remove(0) + "\n";
    pair.replicate("UPDATE t SET v = 12 WHERE id = 1; UPDATE t SET note = NULL WHERE id = 1");

    let run = Home::new()
        .repair(&pair)
        .option("--log-error", "-")
        .stdin(first_error)
        .run()
        .exits(0);
    assert_eq!(run.keys("repaired"), ["t:1"]);
    pair.assert_same();
}

fn a_row_deleted_since_is_not_brought_back(version: Version) {
    let pair = seeded(version);
    lose_row(&pair, 1);
    pair.replicate("DELETE FROM t WHERE id = 1");

    let run = Home::new().repair(&pair).run().exits(0);
    assert_eq!(run.count("repaired"), 0);
    pair.assert_same();
}

fn rows_that_no_error_points_at_are_left_alone(version: Version) {
    let pair = seeded(version);
    pair.replica.drift("UPDATE t SET v = -1 WHERE id = 5");
    lose_row(&pair, 1);

    Home::new().repair(&pair).run().exits(0);
    assert_eq!(
        pair.differences(),
        ["- `d`.`t` 5|50|five", "+ `d`.`t` 5|-1|five"]
    );
}

fn a_healthy_row_is_never_written(version: Version) {
    let pair = seeded(version);
    pair.replica.drift("INSERT INTO t VALUES (6, 60, 'same')");
    pair.replicate("INSERT INTO t VALUES (6, 60, 'same')");
    let _lock = forbid_writes(&pair.replica, "t");

    let home = Home::new();
    let run = home.repair(&pair).run().exits(0);
    assert_eq!(run.keys("in-sync"), ["t:6"], "the operator is told");
    assert_eq!((run.count("in-sync"), run.count("repaired")), (1, 0));
    assert_eq!(home.patch_log_lines().len(), 1);
    pair.assert_same();
}

fn a_healthy_pair_has_nothing_to_do(version: Version) {
    let pair = seeded(version);
    let run = Home::new().repair(&pair).run().exits(0);
    assert!(run.rows().is_empty());
    assert_eq!(run.count("repaired"), 0);
}

/// This mode logs one record for each failing row, all with one position.
fn idempotent_mode_is_repaired_too(version: Version) {
    let pair = seeded_with(Setup::new(version).on_error(OnError::Idempotent));
    pair.replica.drift("DELETE FROM t WHERE id IN (2, 4)");
    pair.replicate("UPDATE t SET v = v + 1");

    let run = Home::new().repair(&pair).run().exits(0);
    assert_eq!(run.keys("repaired"), ["t:2", "t:4"]);
    pair.assert_same();
}

fn a_source_changed_off_the_log_is_refused_unless_trusted(version: Version) {
    let pair = seeded(version);
    pair.replica.drift("DELETE FROM t WHERE id = 1");
    pair.replicate("UPDATE t SET note = 'as logged' WHERE id = 1");
    pair.source
        .drift("UPDATE t SET note = 'off the log' WHERE id = 1");

    let home = Home::new();
    let run = home.repair(&pair).run().exits(3);
    assert_eq!(run.keys("refused"), ["t:1"]);
    run.says("as logged")
        .says("changed with sql_log_bin=0")
        .says("--trust-upstream");
    assert_eq!(v_of(&pair.replica, 1), None);

    home.repair(&pair).arg("--trust-upstream").run().exits(0);
    pair.assert_same();
}

fn a_row_deleted_off_the_sources_log_is_refused_unless_trusted(version: Version) {
    let pair = seeded(version);
    collide_on_row(&pair, 6);
    pair.source.drift("DELETE FROM t WHERE id = 6");

    let home = Home::new();
    assert_eq!(home.repair(&pair).run().exits(3).keys("refused"), ["t:6"]);
    assert_eq!(v_of(&pair.replica, 6), Some(0));

    home.repair(&pair).arg("--trust-upstream").run().exits(0);
    pair.assert_same();
}

fn old_and_new_rows_are_saved_before_the_commit(version: Version) {
    let pair = seeded(version);
    pair.replica
        .drift("INSERT INTO t VALUES (6, 0, 'the only copy')");
    pair.replicate("INSERT INTO t VALUES (6, 60, 'its successor')");
    let (home, relay) = (Home::new(), Relay::to(&pair.replica));
    let insert = relay.pause(When::sends("INSERT INTO"));
    let mut running = home
        .program()
        .dsns(&relay.dsn(), &pair.source.dsn())
        .spawn();
    running.reach(&insert);
    let commit = insert.release_until(When::sends("COMMIT"));
    running.reach(&commit);

    let holds = |file: &std::path::PathBuf, text: &str| {
        String::from_utf8_lossy(&fs::read(file).unwrap()).contains(text)
    };
    let saved = home
        .files()
        .into_iter()
        .find(|file| holds(file, "the only copy"));
    let saved = saved.expect("a file holds the old row");
    assert!(saved.starts_with(home.state_dir()) && holds(&saved, "its successor"));
    assert_eq!(
        saved.metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
    assert_eq!(v_of(&pair.replica, 6), Some(0));

    commit.release();
    running.finish().exits(0);
    pair.assert_same();
    assert!(
        !home
            .files()
            .iter()
            .any(|file| holds(file, sandbox::ADMIN.password))
    );
}

fn nothing_is_written_if_the_old_row_cannot_be_saved(version: Version) {
    let pair = seeded(version);
    collide_on_row(&pair, 6);
    let home = Home::new();
    let state_dir = home.write("a-file", "").join("state");

    home.repair(&pair)
        .option("--state-dir", state_dir)
        .run()
        .exits(1)
        .says("a-file/state");
    assert_eq!(v_of(&pair.replica, 6), Some(0));
    assert_eq!(home.patch_log_lines(), [""; 0]);
}

fn a_code_without_a_fixer_is_reported(version: Version) {
    let code = NO_PARTITION;
    let pair = seeded_with(
        Setup::new(version).replica_flag(&format!("--slave-skip-errors=1032,1062,{code}")),
    );
    fail_without_fixer(&pair, "parted");
    lose_row(&pair, 1);

    let home = Home::new();
    let run = home.repair(&pair).run().exits(3);
    assert_eq!(run.summary()["errors"]["without_fixer"][code], 1);
    assert_eq!(v_of(&pair.replica, 1), Some(11));
    assert_eq!(pair.differences(), ["- `d`.`parted` 1"]);

    home.repair(&pair).run().exits(3);
    home.repair(&pair)
        .option("--error-filter", "1032,1062")
        .run()
        .exits(0);

    // Each step of its advice works as printed.
    let notice = run.records_of("notice").remove(0);
    let advice = notice["message"].as_str().unwrap();
    assert!(advice.contains("names no rows to repair"), "{advice}");
    let word_after = |words| {
        let rest = advice.split_once(words).unwrap().1;
        rest.split(' ').next().unwrap().trim_end_matches(',')
    };
    let filtered = home.repair(&pair);
    let filtered = filtered.option("--error-filter", word_after("--error-filter "));
    filtered.run().exits(0);
    let (log, line) = word_after("its record from ").rsplit_once(':').unwrap();
    let copy = format!("sed -n {line}p {log} >>{}", word_after("to the end of "));
    home.command("sh").args(["-c", &copy]).run().exits(0);
    home.repair(&pair).run().exits(0);
}

fn the_error_filter_narrows_the_codes(version: Version) {
    let pair = seeded(version);
    lose_row(&pair, 1);
    collide_on_row(&pair, 6);
    let home = Home::new();
    let filtered = |codes| home.repair(&pair).option("--error-filter", codes);

    for both in ["1032,1062", "1032|1062"] {
        let run = filtered(both).arg("--dry-run").run().exits(4);
        assert_eq!(run.keys("would-repair"), ["t:1", "t:6"]);
    }
    filtered("ten").run().exits(2).says("ten");

    filtered("1062").run().exits(0);
    assert_eq!(pair.differences(), ["- `d`.`t` 1|11|one"]);
    home.repair(&pair).run().exits(0);
    pair.assert_same();
}

fn a_purged_binlog_is_refused(version: Version) {
    let pair = seeded(version);
    lose_row(&pair, 1);
    pair.source.purge_binlogs();
    lose_row(&pair, 2);

    let home = Home::new();
    let run = home.repair(&pair).run().exits(3);
    run.says("purged")
        .says("binlog.000001")
        .says("--binlog-dir");
    assert_eq!(run.records_of("error")[0]["outcome"], "refused");
    assert_eq!(pair.differences(), ["- `d`.`t` 1|11|one"]);
    assert_eq!(
        home.patch_log_lines().len(),
        1,
        "only the later error is handled"
    );
}

fn a_dry_run_changes_and_creates_nothing(version: Version) {
    let pair = seeded(version);
    collide_on_row(&pair, 6);
    pair.replica.drift("DELETE FROM t WHERE id IN (1, 2)");
    pair.replicate("UPDATE t SET v = 0 WHERE id = 1; DELETE FROM t WHERE id IN (2, 3) ORDER BY id");
    let state = |pair: &Pair| {
        [&pair.source, &pair.replica].map(|server| (server.snapshot(), server.binlog_position()))
    };
    let before = state(&pair);
    // A write that is rolled back afterwards would run into this.
    let _lock = forbid_writes(&pair.replica, "t");

    let home = Home::new();
    let run = home.repair(&pair).arg("--dry-run").run().exits(4);
    let plan = ["t:1", "t:3", "t:6"].map(|row| run.row(row).action.unwrap());
    assert_eq!(plan, ["insert", "delete", "replace"]);
    assert_eq!((run.count("would-repair"), run.count("repaired")), (3, 0));
    assert_eq!(state(&pair), before);
    assert_eq!(fs::read_dir(home.path()).unwrap().count(), 0);
}
