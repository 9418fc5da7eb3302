//! No run ends well while it leaves an orphan that the source does not have.

use sandbox::{OnError, Pair, Setup, Version};

use crate::support::kinds::ALLOW_ALL;
use crate::support::{Finished, Home};

test_on!(main:
    a_skipped_cascade_is_made_up_for,
    children_whose_new_key_is_unknown_are_kept,
    a_stray_child_that_only_an_update_meets_is_found,
    a_parent_that_the_source_has_replaced_is_waited_for,
    a_parent_is_found_by_a_column_of_another_type,
    an_orphan_of_the_source_is_copied,
    undo_names_a_child_that_has_come_since,
);
test_on!(mariadb: a_parent_is_found_under_a_rewritten_schema, a_parent_is_found_under_its_name_in_upper_case, the_skipped_delete_of_a_versioned_parent_cascades);

/// The rows are in no binlog any more, and the replica has lost some.
fn drifted(setup: Setup, schema: &str, drift: &str) -> Pair {
    let pair = setup.start();
    pair.replicate(schema);
    pair.source.purge_binlogs();
    pair.replica
        .drift(format!("SET foreign_key_checks = 0; {drift}"));
    pair
}

fn repair(home: &Home, pair: &Pair) -> Finished {
    home.repair(pair)
        .args(ALLOW_ALL)
        .args(["--wait", "1s"])
        .run()
}

fn a_skipped_cascade_is_made_up_for(version: Version) {
    const CASCADE: &str = "ON DELETE CASCADE ON UPDATE CASCADE";
    let schema = format!(
        "CREATE TABLE p (id INT PRIMARY KEY);
         CREATE TABLE c (p INT, n INT, PRIMARY KEY (p, n), FOREIGN KEY (p) REFERENCES p (id) {CASCADE});
         CREATE TABLE g (p INT, n INT, FOREIGN KEY (p, n) REFERENCES c (p, n) {CASCADE});
         CREATE TABLE s (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES p (id) ON DELETE SET NULL ON UPDATE CASCADE);
         INSERT INTO p VALUES (1), (2), (3); INSERT INTO c VALUES (1, 1), (2, 2);
         INSERT INTO g VALUES (1, 1), (1, 1), (2, 2); INSERT INTO s VALUES (1, 1), (2, 2)"
    );
    for (drift, change) in [
        (
            "DELETE FROM p WHERE id < 3",
            "UPDATE p SET id = 5 WHERE id = 1; DELETE FROM p WHERE id = 2",
        ),
        (
            "DELETE FROM p WHERE id = 3",
            "UPDATE p SET id = id + 1 ORDER BY id DESC",
        ),
    ] {
        let pair = drifted(Setup::new(version), &schema, drift);
        pair.replicate(change);
        Home::new().repair(&pair).args(ALLOW_ALL).run().exits(0);
        pair.assert_same();
    }
}

fn a_stray_child_that_only_an_update_meets_is_found(version: Version) {
    let schema = "CREATE TABLE p (id INT PRIMARY KEY); INSERT INTO p VALUES (1);
         CREATE TABLE c (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE)";
    let pair = drifted(
        Setup::new(version).on_error(OnError::Stop),
        schema,
        "INSERT INTO c VALUES (1, 1)",
    );
    pair.source.run("UPDATE p SET id = 2");
    pair.channel().wait_for_error();
    let run = Home::new()
        .repair(&pair)
        .arg("--resume")
        .args(ALLOW_ALL)
        .run();
    assert_eq!(run.exits(0).keys("repaired"), ["c:1"]);
    pair.assert_same();
}

fn a_parent_that_the_source_has_replaced_is_waited_for(version: Version) {
    for (parent, row, pending) in [
        ("code VARCHAR(9) PRIMARY KEY", "'Peru'", "DELETE FROM p"),
        (
            "id INT PRIMARY KEY, code VARCHAR(9) UNIQUE",
            "1, 'PERU'",
            "SET foreign_key_checks = 0; UPDATE p SET id = 2",
        ),
    ] {
        let schema = format!(
            "CREATE TABLE p ({parent}); INSERT INTO p VALUES ({row});
             CREATE TABLE c (id INT PRIMARY KEY, code VARCHAR(9), v INT, FOREIGN KEY (code) REFERENCES p (code) ON DELETE CASCADE);
             INSERT INTO c VALUES (1, 'PERU', 0)"
        );
        let pair = drifted(Setup::new(version), &schema, "DELETE FROM c; DELETE FROM p");
        pair.replicate("UPDATE c SET v = 1");
        pair.channel().stop_applier();
        pair.source.run(pending);
        assert_eq!(
            repair(&Home::new(), &pair).exits(3).keys("deferred"),
            ["c:1"]
        );
        assert_eq!(pair.replica.number("SELECT COUNT(*) FROM c"), 0);
    }
}

fn a_parent_is_found_by_a_column_of_another_type(version: Version) {
    let schema = "CREATE TABLE p (at DATETIME(3) PRIMARY KEY);
         CREATE TABLE c (id INT PRIMARY KEY, at DATETIME(4), v INT, FOREIGN KEY (at) REFERENCES p (at));
         INSERT INTO p VALUES ('2020-01-01 00:00:00.5'); INSERT INTO c VALUES (1, '2020-01-01 00:00:00.5', 0)";
    let pair = drifted(Setup::new(version), schema, "DELETE FROM c; DELETE FROM p");
    pair.replicate("UPDATE c SET v = 1");
    repair(&Home::new(), &pair).exits(0);
    pair.assert_same();
}

fn an_orphan_of_the_source_is_copied(version: Version) {
    let schema = "CREATE TABLE p (code VARCHAR(9) PRIMARY KEY);
         CREATE TABLE c (id INT PRIMARY KEY, code VARCHAR(9), v INT, FOREIGN KEY (code) REFERENCES p (code));
         SET foreign_key_checks = 0; INSERT INTO c VALUES (1, 'none', 0)";
    let pair = drifted(Setup::new(version), schema, "DELETE FROM c");
    pair.replicate("UPDATE c SET v = 1");
    Home::new().repair(&pair).args(ALLOW_ALL).run().exits(0);
    pair.assert_same();
}

const FAMILY: &str = "CREATE TABLE p (id INT PRIMARY KEY, v INT);
    CREATE TABLE c (id INT PRIMARY KEY, p INT, v INT, FOREIGN KEY (p) REFERENCES p (id));
    INSERT INTO p VALUES (1, 0); INSERT INTO c VALUES (1, 1, 0)";

fn undo_names_a_child_that_has_come_since(version: Version) {
    for (since, status) in [("DO 0", 0), ("INSERT INTO c VALUES (2, 1, 0)", 3)] {
        let (pair, home) = (
            drifted(Setup::new(version), FAMILY, "DELETE FROM c; DELETE FROM p"),
            Home::new(),
        );
        pair.replicate("UPDATE c SET v = 1");
        assert_eq!(
            repair(&home, &pair).exits(0).keys("repaired"),
            ["c:1", "p:1"]
        );
        pair.replicate(since);
        let undo = home
            .program()
            .args(["undo", "last", "--local", &pair.replica.dsn()]);
        let undo = undo.args(ALLOW_ALL).run().exits(status);
        if status == 3 {
            undo.says("rows of d.c without their parent: 1 in all, among them id=2");
        }
    }
}

fn a_parent_is_found_under_a_rewritten_schema(version: Version) {
    let pair = Setup::new(version)
        .replica_flag("--replicate-rewrite-db=a->b")
        .start();
    pair.source.drift("CREATE DATABASE a");
    pair.replica.drift("CREATE DATABASE b");
    pair.replicate(format!("USE a; {FAMILY}"));
    pair.source.purge_binlogs();
    pair.replica.drift("DELETE FROM b.c; DELETE FROM b.p");
    pair.replicate("UPDATE a.c SET v = 1");
    repair(&Home::new(), &pair).exits(0);
    assert_eq!(pair.replica.lines("SELECT * FROM b.p, b.c"), ["1|0|1|1|1"]);
}

fn children_whose_new_key_is_unknown_are_kept(version: Version) {
    const KEY: &str = "REFERENCES p (id) ON DELETE SET NULL ON UPDATE CASCADE";
    let schema = format!(
        "CREATE TABLE p (id INT PRIMARY KEY); CREATE TABLE c (a INT, b INT, FOREIGN KEY (a) {KEY}, FOREIGN KEY (b) {KEY});
         INSERT INTO p VALUES (1)"
    );
    for (child, change) in [
        ("1, NULL", "UPDATE p SET id = 2; UPDATE p SET id = 3"),
        ("1, 1", "DELETE FROM p"),
    ] {
        let schema = format!("{schema}; INSERT INTO c VALUES ({child})");
        let pair = drifted(Setup::new(version), &schema, "DELETE FROM p");
        pair.replicate(change);
        repair(&Home::new(), &pair)
            .exits(3)
            .says("would have given that row another key");
        assert_eq!(pair.replica.number("SELECT COUNT(*) FROM c"), 1);
    }
}

fn the_skipped_delete_of_a_versioned_parent_cascades(version: Version) {
    let schema = "CREATE TABLE p (id INT PRIMARY KEY) WITH SYSTEM VERSIONING;
         CREATE TABLE c (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE);
         INSERT INTO p VALUES (1); INSERT INTO c VALUES (1, 1)";
    let pair = drifted(
        Setup::new(version),
        schema,
        "DELETE FROM p; DELETE HISTORY FROM p",
    );
    pair.replicate("DELETE FROM p");
    repair(&Home::new(), &pair).exits(0);
    pair.assert_same();
}

fn a_parent_is_found_under_its_name_in_upper_case(version: Version) {
    let setup = Setup::new(version).replica_flag("--lower-case-table-names=1");
    let schema = "CREATE TABLE Land (id INT PRIMARY KEY); INSERT INTO Land VALUES (1);
         CREATE TABLE Town (id INT PRIMARY KEY, land INT, v INT, FOREIGN KEY (land) REFERENCES Land (id));
         INSERT INTO Town VALUES (1, 1, 0)";
    let pair = drifted(setup, schema, "DELETE FROM town; DELETE FROM land");
    pair.replicate("UPDATE Town SET v = 1");
    repair(&Home::new(), &pair).exits(0);
    assert_eq!(pair.replica.lines("SELECT * FROM land, town"), ["1|1|1|1"]);
}
