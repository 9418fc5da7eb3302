//! The applier has stopped on a row whose right value is hidden by what it has yet to apply.

use sandbox::{OnError, Pair, Setup, Version};

use super::{assert_stopped, assert_through, resume, starts, stop_on, strict};
use crate::support::scenario::{seeded_with, v_of};
use crate::support::{Finished, Home};

test_on!(core:
    older_binlogs_show_what_a_minimal_image_hides,
    a_missing_row_that_nothing_shows_has_a_way_out,
    a_child_that_outlives_a_cascade_is_proven,
    rows_in_the_way_are_proven_across_alters,
);
test_on!(main:
    an_old_image_is_not_used_across_a_statement,
    columns_that_a_minimal_image_leaves_out_are_checked,
    minimal_images_beyond_an_alter_are_checked_afterwards,
    a_child_that_a_cascade_may_have_changed_is_not_guessed,
    a_row_in_the_way_that_nothing_shows_has_a_way_out,
);

const MINIMAL: &str = "SET binlog_row_image = MINIMAL";

/// Leaves no image of the rows that exist now.
fn purge(pair: &Pair) {
    pair.source.purge_binlogs();
    pair.replicate("UPDATE gate SET passed = passed + 1");
}

/// Repairs without starting the applier, so that the rows can be seen as they were written.
fn repair(pair: &Pair) -> Finished {
    Home::new().repair(pair).run()
}

fn older_binlogs_show_what_a_minimal_image_hides(version: Version) {
    let pair = seeded_with(Setup::new(version).on_error(OnError::Stop).workers(2));
    pair.replicate(format!(
        "{MINIMAL}; FLUSH LOCAL BINARY LOGS; UPDATE t SET v = 15 WHERE id = 1; {}",
        ["FLUSH LOCAL BINARY LOGS"; 4].join(";")
    ));
    pair.replica.drift("DELETE FROM t WHERE id <= 3");
    stop_on(
        &pair,
        &format!(
            "{MINIMAL}; UPDATE t SET v = 16, note = 'new' WHERE id = 1;
             DELETE FROM t WHERE id = 2; UPDATE t SET v = 0"
        ),
    );
    let patient = ["--wait", "60s"];
    Home::new().repair(&pair).args(patient).run().exits(0);
    let row = "SELECT CONCAT(v, note) FROM t WHERE id = 1";
    assert_eq!(pair.replica.value(row), "15one");

    let run = resume(&Home::new(), &pair).args(patient).run().exits(0);
    assert!(run.keys("repaired").contains(&"t:3".to_owned()));
    assert_eq!(starts(&run), 1);
    assert_through(&pair);
}

fn an_old_image_is_not_used_across_a_statement(version: Version) {
    let pair = strict(version);
    pair.replicate("SET binlog_format = STATEMENT; UPDATE t SET v = v + 5");
    pair.replica.drift("DELETE FROM t WHERE id = 1");
    stop_on(
        &pair,
        &format!("{MINIMAL}; UPDATE t SET v = 0 WHERE id = 1"),
    );
    assert_eq!(repair(&pair).exits(3).keys("deferred"), ["t:1"]);
    assert_eq!(v_of(&pair.replica, 1), None);
}

fn a_missing_row_that_nothing_shows_has_a_way_out(version: Version) {
    let (pair, home) = (strict(version), Home::new());
    purge(&pair);
    pair.replica.drift("DELETE FROM t WHERE id = 1");
    let failed = pair.source.binlog_position();
    stop_on(
        &pair,
        &format!("{MINIMAL}; UPDATE t SET v = 0 WHERE id <= 2"),
    );
    let from = format!("{}:{}", failed.file, failed.offset);
    let lenient = "SET GLOBAL slave_exec_mode = IDEMPOTENT";

    let run = resume(&home, &pair).run().exits(3);
    run.says(lenient).says(&format!("--audit --from {from}"));
    assert_eq!(v_of(&pair.replica, 1), None);
    assert_stopped(&pair);

    pair.replica.run(lenient);
    pair.channel().start_applier();
    pair.sync();
    pair.replica.run("SET GLOBAL slave_exec_mode = STRICT");
    let audit = home.repair(&pair).args(["--audit", "--from", &from]);
    assert_eq!(audit.run().exits(0).keys("repaired"), ["t:1"]);
    assert_through(&pair);
}

fn columns_that_a_minimal_image_leaves_out_are_checked(version: Version) {
    let (pair, home) = (strict(version), Home::new());
    purge(&pair);
    pair.replica
        .drift("DELETE FROM t WHERE id = 1; UPDATE t SET note = 'wrong' WHERE id = 2");
    stop_on(
        &pair,
        &format!("UPDATE t SET v = 11 WHERE id = 1; {MINIMAL}; UPDATE t SET v = 0"),
    );
    let run = resume(&home, &pair).arg("--dry-run").run().exits(3);
    assert_eq!(run.keys("deferred"), ["t:2"]);

    let run = resume(&home, &pair).run().exits(0);
    assert_eq!(run.keys("repaired"), ["t:1", "t:2"]);
    assert_through(&pair);
}

fn minimal_images_beyond_an_alter_are_checked_afterwards(version: Version) {
    let pair = strict(version);
    pair.source.run("SET GLOBAL binlog_row_image = MINIMAL");
    pair.replica
        .drift("DELETE FROM t WHERE id = 1; UPDATE t SET note = 'wrong' WHERE id = 2");
    stop_on(
        &pair,
        &format!(
            "{MINIMAL}; UPDATE t SET v = 11 WHERE id = 1; ALTER TABLE t ADD added INT; UPDATE t SET v = 0"
        ),
    );
    let run = resume(&Home::new(), &pair).run().exits(0);
    assert_eq!(run.keys("repaired"), ["t:1", "t:2"]);
    assert_through(&pair);
}

fn family(version: Version, actions: &str) -> Pair {
    let pair = strict(version);
    pair.replicate(format!(
        "CREATE TABLE parent (id INT PRIMARY KEY, v INT); INSERT INTO parent VALUES (1, 0), (2, 0);
         CREATE TABLE child (id INT PRIMARY KEY, parent INT, v INT,
           FOREIGN KEY (parent) REFERENCES parent (id) {actions});
         INSERT INTO child VALUES (1, 1, 0), (2, 2, 0), (3, 2, 0)"
    ));
    purge(&pair);
    pair
}

fn a_child_that_outlives_a_cascade_is_proven(version: Version) {
    let pair = family(version, "ON DELETE CASCADE ON UPDATE CASCADE");
    pair.replica.drift("DELETE FROM child WHERE id >= 2");
    stop_on(
        &pair,
        "BEGIN; DELETE FROM parent WHERE id = 1; UPDATE child SET v = 1 WHERE id = 2; COMMIT;
         UPDATE parent SET v = 1; DELETE FROM child WHERE id = 3",
    );
    let run = resume(&Home::new(), &pair).run().exits(0);
    assert_eq!(run.keys("repaired"), ["child:2", "child:3"]);
    assert_eq!(starts(&run), 1);
    assert_through(&pair);
}

fn a_child_that_a_cascade_may_have_changed_is_not_guessed(version: Version) {
    let pair = family(version, "ON DELETE SET NULL");
    pair.replica.drift("DELETE FROM child WHERE id <= 2");
    stop_on(
        &pair,
        "BEGIN; DELETE FROM parent WHERE id = 1; UPDATE child SET v = 1 WHERE id <= 2; COMMIT",
    );
    let run = repair(&pair).exits(3);
    assert_eq!(run.says("IDEMPOTENT").keys("deferred"), ["child:1"]);
    let rows = "SELECT CONCAT(id, parent, v) FROM child ORDER BY id";
    assert_eq!(pair.replica.lines(rows), ["220", "320"]);
}

fn with_unique_codes(version: Version) -> Pair {
    let pair = strict(version);
    pair.replicate(
        "CREATE TABLE u (id INT PRIMARY KEY, code INT UNIQUE, v INT);
         INSERT INTO u VALUES (1, 101, 1), (2, 102, 2), (3, 103, 3)",
    );
    purge(&pair);
    pair
}

fn rows_in_the_way_are_proven_across_alters(version: Version) {
    let pair = with_unique_codes(version);
    pair.replica
        .drift("UPDATE u SET code = id; INSERT INTO u VALUES (4, 4, 0), (5, 5, 0)");
    let code = stop_on(
        &pair,
        "INSERT INTO u VALUES (11, 1, 0), (12, 2, 0), (13, 3, 0), (14, 4, 0), (15, 5, 0);
         ALTER TABLE u ADD first INT DEFAULT 7 FIRST; INSERT INTO u VALUES (0, 5, 105, 5);
         ALTER TABLE u ADD second INT DEFAULT 8 AFTER id;
         UPDATE u SET code = 202, v = 0 WHERE id = 2; DELETE FROM u WHERE id = 3",
    );
    assert_eq!(code, 1062);
    let run = repair(&pair).exits(0);
    run.says("as the source shows after the DDL");
    let rows = "SELECT CONCAT_WS(' ', id, code, v) FROM u ORDER BY id";
    assert_eq!(pair.replica.lines(rows), ["1 101 1", "2 102 2", "3 103 3"]);

    assert_eq!(starts(&resume(&Home::new(), &pair).run().exits(0)), 1);
    assert_through(&pair);
}

fn a_row_in_the_way_that_nothing_shows_has_a_way_out(version: Version) {
    let pair = with_unique_codes(version);
    pair.replica.drift("UPDATE u SET code = 1 WHERE id = 1");
    stop_on(
        &pair,
        "INSERT INTO u VALUES (11, 1, 0); ALTER TABLE u ADD added INT;
         SET binlog_format = STATEMENT; DELETE FROM u WHERE id = 1",
    );
    let before = pair.replica.snapshot();
    let run = resume(&Home::new(), &pair).run().exits(3);
    assert_eq!(
        run.says("delete it with sql_log_bin=0").keys("deferred"),
        ["u:1"]
    );
    before.assert_same(&pair.replica.snapshot());

    pair.replica.drift("DELETE FROM u WHERE id = 1");
    resume(&Home::new(), &pair).run().exits(0);
    assert_through(&pair);
}
