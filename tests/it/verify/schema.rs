//! What differs apart from rows, and what is not meant to be the same.

use sandbox::{Positioning, Server, Setup, Version};
use serde_json::json;

use super::{counts, state, tables, verify};
use crate::support::Home;
use crate::support::scenario::{seeded, seeded_with};

test_on!(core: tables_and_columns_that_differ_are_named, indexes_and_stored_programs_are_compared, pending_ddl_is_no_difference);
test_on!(main: what_filters_leave_out_is_listed, rows_of_another_source_are_left_alone);
test_on!(main: nothing_that_went_unseen_passes_for_equal, a_pending_rename_of_its_parent_is_no_difference);
test_on!(core: expressions_of_generated_columns_are_compared);
test_on!(mariadb: sequences_are_compared);

fn tables_and_columns_that_differ_are_named(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    pair.replicate(
        "CREATE TABLE lost (id INT); CREATE TABLE retyped (id INT PRIMARY KEY, v INT);
         CREATE TABLE merged (id INT) ENGINE = MERGE",
    );
    pair.replica.drift(
        "DROP TABLE lost; CREATE TABLE stray (id INT); ALTER TABLE retyped MODIFY v DATE;
         ALTER TABLE t ADD own INT DEFAULT 7; UPDATE t SET v = 0 WHERE id = 2",
    );
    let run = verify(&home, &pair).run().exits(3);
    assert_eq!(state(&run, "d.merged"), "unproven");

    let but_merged = || verify(&home, &pair).args(["--ignore-tables", "d.merged"]);
    let run = but_merged().run().exits(4);
    for (table, words) in [
        ("d.lost", "the replica lacks"),
        ("d.stray", "only the replica has"),
        ("d.retyped", "`v` date"),
        ("d.t", "column 4 is missing on the source"),
    ] {
        let line = &tables(&run)[table];
        assert!(
            line["state"] == "differs" && line["differences"].to_string().contains(words),
            "{line}"
        );
    }
    assert_eq!(counts(&run, "d.t"), [5, 0, 0, 1]);
    assert_eq!(
        but_merged().arg("--repair").run().exits(3).keys("repaired"),
        ["t:2"]
    );
    assert_eq!(
        pair.replica.lines("SELECT v + own FROM t WHERE id = 2"),
        ["27"]
    );
}

fn expressions_of_generated_columns_are_compared(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let create = |name, kind, text, factor| {
        format!(
            "DROP TABLE IF EXISTS {name}; CREATE TABLE {name} (id INT PRIMARY KEY,
             a VARCHAR(20) AS (CONCAT(id, '{text}')) {kind}, b INT AS (id * {factor}) {kind});"
        )
    };
    let all = [
        ("same", "VIRTUAL"),
        ("kept", "STORED"),
        ("shown", "VIRTUAL"),
    ];
    pair.replicate(
        all.map(|(name, kind)| create(name, kind, "),x", 2))
            .concat(),
    );
    pair.replica.drift(
        create("kept", "STORED", "),x", 3)
            + &create("shown", "VIRTUAL", "),X", 2)
            + "SET NAMES latin1;"
            + &create("same", "VIRTUAL", "),x", 2),
    );
    let run = verify(&home, &pair).run().exits(4);
    assert_eq!(state(&run, "d.same"), "equal");
    for (table, words) in [
        ("d.kept", "expression of `b`"),
        ("d.shown", "expression of `a`"),
    ] {
        let differences = tables(&run)[table]["differences"]
            .as_array()
            .unwrap()
            .clone();
        assert!(
            differences.len() == 1 && differences[0].to_string().contains(words),
            "{differences:?}"
        );
    }
}

fn indexes_and_stored_programs_are_compared(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let view = |name, limit| {
        format!("CREATE OR REPLACE VIEW {name} AS SELECT id FROM t WHERE v > {limit};")
    };
    let trigger = |name, value| {
        format!("CREATE TRIGGER {name} BEFORE INSERT ON gate FOR EACH ROW SET @a = {value};")
    };
    let procedure = |name, kind| format!("CREATE PROCEDURE {name}(a {kind}) DO a;");
    pair.replicate(
        [
            view("kept", 1),
            view("other", 1),
            view("lost", 1),
            trigger("same", 1),
            trigger("changed", 1),
        ]
        .concat()
            + &procedure("p", "INT")
            + &procedure("q", "INT")
            + "CREATE INDEX v ON t (v); CREATE USER both_have IDENTIFIED BY 'hunter2'",
    );
    verify(&home, &pair)
        .run()
        .exits(0)
        .never_says("not compared")
        .never_says("accounts");

    pair.replica
        .drift("CREATE USER intruder IDENTIFIED BY 'hunter2'; GRANT INSERT ON d.* TO both_have");
    let run = verify(&home, &pair).run().exits(0);
    run.says("'both_have'@'%' (other grants), 'intruder'@'%' (only on the replica)")
        .never_says("IDENTIFIED");

    pair.replica.drift(
        "DROP VIEW lost; DROP TRIGGER changed; DROP PROCEDURE q;".to_owned()
            + &view("other", 2)
            + &trigger("changed", 2)
            + &procedure("q", "DATE")
            + "CREATE FUNCTION f() RETURNS INT DETERMINISTIC RETURN 1;
               ALTER TABLE t DROP INDEX v, ADD INDEX n (note(3)), ALTER v SET DEFAULT 4;
               ALTER TABLE t MODIFY note VARCHAR(40) BINARY",
    );
    let run = verify(&home, &pair).run().exits(4);
    let objects = run.records_of("object").into_iter();
    let objects = objects
        .map(|it| format!("{} {} {}", it["kind"], it["name"], it["difference"]).replace('"', ""));
    let mut expected = vec![
        "function f only the replica has it",
        "view lost the replica lacks it",
        "view other the servers define it differently",
        "procedure q the servers define it differently",
    ];
    // Its `information_schema` gives these views no bodies.
    if version == Version::MySql8_0_21 {
        run.says("compared by name only");
        expected.remove(2);
    }
    assert_eq!(Vec::from_iter(objects), expected);
    let found = tables(&run);
    assert_eq!(
        found["d.gate"]["differences"],
        json!(["trigger `changed`: the servers define it differently"])
    );
    assert_eq!(found["d.t"]["differences"].as_array().unwrap().len(), 4);
    for words in [
        "only the source has KEY `v` (`v`)",
        "only the replica has KEY `n` (`note`(3))",
        "the collation of `note`",
        "the default of `v`",
    ] {
        run.says(words);
    }
}

fn pending_ddl_is_no_difference(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    pair.replicate("CREATE TABLE dropped (id INT)");
    pair.channel().stop_applier();
    pair.source
        .run("CREATE TABLE created (id INT); CREATE INDEX v ON t (v); CREATE VIEW w AS SELECT 1 a");
    let run = verify(&home, &pair).run().exits(0);
    assert_eq!(run.records_of("left-out")[0]["table"], "created");

    pair.source
        .run("ALTER TABLE t ADD w INT; DROP TABLE dropped");
    let run = verify(&home, &pair).run().exits(3);
    let states = ["d.t", "d.dropped", "d.gate"].map(|table| state(&run, table));
    assert_eq!(states, ["unproven", "unproven", "equal"]);
    pair.channel().start_applier();
    pair.sync();
    assert_eq!(tables(&verify(&home, &pair).run().exits(0)).len(), 3);
}

fn what_filters_leave_out_is_listed(version: Version) {
    let setup = Setup::new(version)
        .replica_flag("--replicate-ignore-table=d.ignored")
        .replica_flag("--replicate-rewrite-db=theirs->ours")
        .source_flag("--binlog-ignore-db=unlogged");
    let (pair, home) = (seeded_with(setup), Home::new());
    let create =
        |schema| format!("CREATE DATABASE {schema}; CREATE TABLE {schema}.r (id INT PRIMARY KEY);");
    pair.source.drift(create("theirs") + &create("unlogged"));
    pair.replica.drift(create("ours"));
    pair.replicate("CREATE TABLE ignored (id INT); INSERT INTO theirs.r VALUES (1), (2)");
    pair.replica.drift("DELETE FROM ours.r WHERE id = 1");
    let run = verify(&home, &pair).arg("--repair").run().exits(0);
    let left_out = run.records_of("left-out");
    assert_eq!(
        Vec::from_iter(left_out.iter().map(|it| &it["schema"])),
        ["d", "unlogged"]
    );
    assert_eq!(
        Vec::from_iter(tables(&run).keys()),
        ["d.gate", "d.t", "ours.r"]
    );
    assert_eq!(pair.replica.lines("SELECT id FROM ours.r"), ["1", "2"]);
}

fn rows_of_another_source_are_left_alone(version: Version) {
    let other = Server::lease(version, &[]);
    let (pair, home) = (seeded(version), Home::new());
    pair.replica
        .channel("other")
        .follow(&other, Positioning::FilePosition);
    pair.replica.drift(
        "INSERT INTO t VALUES (100, 0, 'from a dump'); DELETE FROM t WHERE id = 1; CREATE TABLE its_own (id INT)",
    );
    let run = verify(&home, &pair)
        .args(["--repair", "--channel", ""])
        .run()
        .exits(3);
    assert_eq!(
        [run.keys("repaired"), run.keys("refused")],
        [["t:1"], ["t:100"]]
    );
    assert_eq!(state(&run, "d.t"), "unproven");
    assert_eq!(run.records_of("left-out")[0]["table"], "its_own");
    assert_eq!(pair.replica.number("SELECT COUNT(*) FROM t"), 6);
}

fn sequences_are_compared(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    pair.replicate("CREATE SEQUENCE s NOCACHE; DO NEXTVAL(s)");
    pair.channel().stop_applier();
    pair.source.run("DO NEXTVAL(s)");
    verify(&home, &pair).run().exits(0);
    pair.channel().start_applier();
    pair.sync();
    pair.replica.drift("ALTER SEQUENCE s RESTART 1");
    verify(&home, &pair)
        .run()
        .exits(4)
        .says("next_not_cached_value is 3 on the source and 1");
}

fn nothing_that_went_unseen_passes_for_equal(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let run = verify(&home, &pair).args(["--tables", "d.t,d.typo"]).run();
    run.exits(3).says("no replicated table with d.typo");

    let function =
        |returns| format!("CREATE FUNCTION f() RETURNS {returns} DETERMINISTIC RETURN 'abc'");
    pair.replicate(function("VARCHAR(5)"));
    pair.replica
        .drift(format!("DROP FUNCTION f; {}", function("VARCHAR(1)")));
    assert_eq!(
        verify(&home, &pair)
            .run()
            .exits(4)
            .records_of("object")
            .len(),
        1
    );

    pair.channel().stop_applier();
    pair.replica.drift("UPDATE t SET v = 8 WHERE id = 1");
    pair.source
        .run("SET binlog_row_image = MINIMAL; UPDATE t SET id = 11 WHERE id = 1");
    let run = verify(&home, &pair).args(["--wait", "0s"]).run().exits(3);
    assert_eq!(state(&run, "d.t"), "unproven");
}

fn a_pending_rename_of_its_parent_is_no_difference(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    pair.replicate("CREATE TABLE child (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES t (id))");
    pair.channel().stop_applier();
    pair.source.run("RENAME TABLE t TO renamed");
    let run = verify(&home, &pair).args(["--wait", "0s"]).run().exits(3);
    assert_eq!(state(&run, "d.child"), "unproven");
}
