//! A table that cannot be changed safely is left alone, and the others are repaired.

use sandbox::{Pair, Version};

use crate::support::Home;
use crate::support::scenario::{collide_on_row, lose_row, seeded, v_of};

test_on!(core: a_trigger_blocks_its_table, a_foreign_key_from_another_schema_blocks_its_parent);
test_on!(main:
    a_trigger_that_only_the_replica_has_blocks_its_table,
    a_guard_does_not_apply_to_a_healthy_row,
    a_child_table_is_repaired,
    a_dry_run_reports_the_refusal,
    a_source_in_statement_format_is_not_passed_as_healthy,
);

/// Damages one row of `t` and one of a second table, `plain`.
fn damaged_beside_a_plain_table(version: Version) -> Pair {
    let pair = seeded(version);
    pair.replicate("CREATE TABLE plain LIKE t; INSERT INTO plain SELECT * FROM t");
    collide_on_row(&pair, 6);
    pair.replica.drift("DELETE FROM plain WHERE id = 1");
    pair.replicate("UPDATE plain SET v = 0 WHERE id = 1");
    pair
}

#[track_caller]
fn assert_only_t_is_refused(home: &Home, pair: &Pair, cause: &str) {
    let run = home.repair(pair).run().exits(3);
    assert_eq!(run.keys("refused"), ["t:6"]);
    assert!(run.row("t:6").reason.unwrap().contains(cause));
    assert_eq!(run.keys("repaired"), ["plain:1"]);
    assert_eq!(
        pair.differences(),
        ["- `d`.`t` 6|60|new", "+ `d`.`t` 6|0|stray"]
    );
    assert_eq!(
        home.patch_log_lines().len(),
        1,
        "a refused error is not handled"
    );
}

fn a_trigger_blocks_its_table(version: Version) {
    let (pair, home) = (damaged_beside_a_plain_table(version), Home::new());
    pair.replicate(
        "CREATE TRIGGER count_deletes AFTER DELETE ON t FOR EACH ROW UPDATE gate SET passed = 1",
    );
    assert_only_t_is_refused(&home, &pair, "count_deletes");

    pair.replicate("DROP TRIGGER count_deletes");
    home.repair(&pair).run().exits(0);
    pair.assert_same();
}

fn a_trigger_that_only_the_replica_has_blocks_its_table(version: Version) {
    let pair = damaged_beside_a_plain_table(version);
    pair.replica
        .drift("CREATE TRIGGER zero_v BEFORE INSERT ON t FOR EACH ROW SET NEW.v = 0");
    assert_only_t_is_refused(&Home::new(), &pair, "zero_v");
}

fn a_foreign_key_from_another_schema_blocks_its_parent(version: Version) {
    let pair = damaged_beside_a_plain_table(version);
    pair.replicate(
        "CREATE DATABASE other;
         CREATE TABLE other.child (id INT PRIMARY KEY,
             CONSTRAINT child_of_t FOREIGN KEY (id) REFERENCES d.t (id) ON DELETE CASCADE);
         INSERT INTO other.child VALUES (6)",
    );
    assert_only_t_is_refused(&Home::new(), &pair, "child_of_t");
}

fn a_guard_does_not_apply_to_a_healthy_row(version: Version) {
    let pair = seeded(version);
    pair.replica.drift("DELETE FROM t WHERE id = 1");
    pair.replicate("DELETE FROM t WHERE id = 1");
    pair.replica
        .drift("CREATE TRIGGER zero_v BEFORE INSERT ON t FOR EACH ROW SET NEW.v = 0");

    assert_eq!(
        Home::new().repair(&pair).run().exits(0).keys("in-sync"),
        ["t:1"]
    );
}

fn a_child_table_is_repaired(version: Version) {
    let pair = seeded(version);
    pair.replicate(
        "CREATE TABLE child (id INT PRIMARY KEY, parent INT, FOREIGN KEY (parent) REFERENCES t (id));
         INSERT INTO child VALUES (1, 1)",
    );
    pair.replica.drift("DELETE FROM child");
    pair.replicate("UPDATE child SET parent = 2");

    Home::new().repair(&pair).run().exits(0);
    pair.assert_same();
}

fn a_dry_run_reports_the_refusal(version: Version) {
    let pair = seeded(version);
    lose_row(&pair, 1);
    pair.replica
        .drift("CREATE TRIGGER zero_v BEFORE INSERT ON t FOR EACH ROW SET NEW.v = 0");

    Home::new()
        .repair(&pair)
        .arg("--dry-run")
        .run()
        .exits(3)
        .says("zero_v");
    assert_eq!(v_of(&pair.replica, 1), None);
}

fn a_source_in_statement_format_is_not_passed_as_healthy(version: Version) {
    let pair = seeded(version);
    pair.source.run("SET GLOBAL binlog_format = STATEMENT");
    lose_row(&pair, 1);
    for mode in [&[][..], &["--audit"]] {
        let run = Home::new().repair(&pair).args(mode).run();
        run.exits(3).says("binlog_format = ROW");
    }
}
