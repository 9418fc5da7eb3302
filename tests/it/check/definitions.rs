//! Which differences between definitions are problems, and which are notes.

use sandbox::{OnError, Server, Setup, Version};
use serde_json::Value;

use super::{as_patcher, create_documented_accounts, problems};
use crate::support::scenario::{seeded, seeded_with};
use crate::support::{Finished, Home};

test_on!(core: one_sided_triggers_and_stricter_columns_are_named, only_what_can_reject_a_row_is_a_problem, what_keeps_a_repair_from_writing_is_a_problem);

/// The source's columns after `id`, the replica's change, the values of two rows that the source
/// takes, and the words of the problem. The SQL thread is the judge of whether there is one.
#[rustfmt::skip]
const DEFINITIONS: [(&str, &str, [&str; 2], Option<&str>); 14] = [
    ("a INT", "MODIFY a INT NOT NULL", ["NULL", "2"], Some("NULL only on the source")),
    ("a ENUM('x', 'y')", "MODIFY a ENUM('x')", ["'x'", "'y'"], Some("only enum('x')")),
    ("a INT", "ADD UNIQUE one (a)", ["1", "1"], Some("`one` is unique only")),
    ("a VARCHAR(9) UNIQUE", "ADD UNIQUE short (a(1))", ["'ab'", "'ac'"], Some("`short` is unique only")),
    ("a INT", "ADD b INT NOT NULL DEFAULT 7 UNIQUE", ["1", "2"], Some("`b` is unique only")),
    ("a VARCHAR(9) COLLATE latin1_bin UNIQUE", "MODIFY a VARCHAR(9) COLLATE latin1_general_ci", ["'a'", "'A'"], Some("collation")),
    ("a VARCHAR(9) COLLATE latin1_general_ci UNIQUE", "MODIFY a VARCHAR(9) COLLATE latin1_bin", ["'a'", "'b'"], None),
    ("a VARCHAR(9) COLLATE latin1_general_cs UNIQUE", "MODIFY a VARCHAR(9) COLLATE latin1_general_ci", ["'a'", "'A'"], Some("collation")),
    ("a VARCHAR(9) COLLATE latin1_general_ci UNIQUE", "MODIFY a VARCHAR(9) COLLATE latin1_general_cs", ["'a'", "'b'"], None),
    ("a INT", "ADD UNIQUE wider (a, id)", ["1", "1"], None),
    ("a INT", "ADD b INT DEFAULT 7 UNIQUE", ["1", "2"], Some("`b` is unique only")),
    ("a INT", "ADD b INT AS (a % 2) VIRTUAL, ADD UNIQUE wider (b, id)", ["1", "3"], None),
    ("a INT", "ADD b INT UNIQUE", ["1", "1"], None),
    ("a INT", "ADD b INT NOT NULL", ["1", "2"], None),
];

fn one_sided_triggers_and_stricter_columns_are_named(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    for (number, (columns, change, ..)) in DEFINITIONS.iter().enumerate() {
        pair.replicate(format!(
            "CREATE TABLE c{number} (id INT PRIMARY KEY, {columns})"
        ));
        pair.replica
            .drift(format!("ALTER TABLE c{number} {change}"));
    }
    let trigger = |name| format!("CREATE TRIGGER {name} FOR EACH ROW SET @x = 1");
    pair.replicate(trigger("shared BEFORE INSERT ON t"));
    pair.source.drift(trigger("theirs BEFORE UPDATE ON t"));
    pair.replica.drift(trigger("ours BEFORE DELETE ON gate"));
    pair.source.drift(trigger("twin AFTER DELETE ON t"));
    pair.replica
        .drift(trigger("twin AFTER DELETE ON t") + " + 1");
    pair.replicate(
        "CREATE TABLE child (id INT PRIMARY KEY); CREATE TABLE cut (id INT PRIMARY KEY)",
    );
    pair.replica.drift(
        "ALTER TABLE child ADD CONSTRAINT own FOREIGN KEY (id) REFERENCES t (id);
         ALTER TABLE cut PARTITION BY RANGE (id) (PARTITION p VALUES LESS THAN (2))",
    );
    let no_pad = match version {
        Version::MySql5_7 => None,
        _ if version.is_mysql() => Some("utf8mb4_0900_bin"),
        _ => Some("utf8mb4_nopad_bin"),
    };
    if let Some(collation) = no_pad {
        pair.replicate(format!(
            "CREATE TABLE padded (a VARCHAR(9) COLLATE {collation} PRIMARY KEY, b INT)"
        ));
        pair.replica
            .drift("ALTER TABLE padded MODIFY a VARCHAR(9) COLLATE utf8mb4_bin, ADD CHECK (b > 0)");
    }

    let run = home.check_of(&pair.replica, &pair.source).args([
        "--allow-triggers",
        "--allow-inbound-fks",
        "--tables",
        "d.%,typo.%",
    ]);
    let run = run.run().exits(3);
    run.says("define the trigger `twin` on d.t differently")
        .says("only the replica has the foreign key `own`")
        .says("its partitions differ")
        .says("no replicated table matches typo.%");
    if no_pad.is_some() {
        run.says("and utf8mb4_bin on the replica")
            .says("only the replica has the CHECK constraint");
    }
    run.says("only the source has the trigger `theirs` on d.t")
        .says("only the replica has the trigger `ours` on d.gate")
        .never_says("`shared`");
    let is_ok_of_tables = |it: &Value| it["topic"] == "tables" && it["status"] == "ok";
    assert!(!run.records().iter().any(is_ok_of_tables));

    let problems = problems(&run);
    for (number, (_, change, [first, second], words)) in DEFINITIONS.into_iter().enumerate() {
        let found = problems
            .iter()
            .find(|it| it["table"] == format!("d.c{number}"));
        let message = found.map(|it| it["message"].as_str().unwrap());
        assert_eq!(message.is_some(), words.is_some(), "{change}");
        assert!(
            message
                .unwrap_or_default()
                .contains(words.unwrap_or_default())
        );

        pair.replicate(format!(
            "INSERT INTO c{number} VALUES (1, {first}); INSERT INTO c{number} VALUES (2, {second})"
        ));
        let rows =
            |server: &Server| server.lines(format!("SELECT id, a FROM c{number} ORDER BY id"));
        assert_eq!(
            rows(&pair.source) != rows(&pair.replica),
            words.is_some(),
            "{change}"
        );
    }

    // The manual's account sees no triggers on the source, which must not pass for there being none.
    create_documented_accounts(&pair);
    let run = as_patcher(home.program().arg("check"), &pair).run();
    run.says("triggers were not compared in full")
        .never_says("only the replica has the trigger");
}

/// What follows `(id INT` on the source and on the replica, and a row that the source takes.
type Case = (String, String, &'static str);

/// Those whose row the replica takes too, and those whose row it rejects.
#[rustfmt::skip]
fn constraints_and_partitions(version: Version) -> [Vec<Case>; 2] {
    let table = |rest: &str| format!(" PRIMARY KEY, a INT{rest})");
    let by = |method: &str| format!("{} PARTITION BY {method}", table(""));
    let range = |of: &str, end: &str| by(&format!("RANGE {of} (PARTITION p VALUES LESS THAN ({end}))"));
    let list = |values: &str| by(&format!("LIST (id) (PARTITION p VALUES IN ({values}))"));
    let dated = |end: &str| format!(
        ", a DATE, PRIMARY KEY (id, a)) PARTITION BY RANGE COLUMNS (a) (PARTITION p VALUES LESS THAN ('{end}'))"
    );
    let (plain, child) = (table(""), table(", FOREIGN KEY (a) REFERENCES t (id)"));
    let mut harmless = vec![
        (range("(id)", "9"), plain.clone(), "7, 1"),
        (plain.clone(), by("HASH (id) PARTITIONS 2"), "-7, 1"),
        (plain.clone(), range("(id)", "MAXVALUE"), "7, 1"),
        (plain.clone(), range("COLUMNS (id)", "MAXVALUE"), "7, 1"),
        (range("(id)", "9"), range("(id)", "10"), "8, 1"),
        (list("7"), list("-1, 7"), "7, 1"),
        (dated("2020-01-01"), dated("2021-01-01"), "7, '2019-12-31'"),
        (child.clone(), plain.clone(), "7, 1"),
        (table(" UNIQUE"), plain.clone(), "7, 1"),
    ];
    let mut stricter = vec![
        (plain.clone(), range("(id)", "9"), "9, 1"),
        (range("(id)", "10"), range("(id)", "9"), "9, 1"),
        (range("(id)", "9"), range("(id + 1)", "9"), "8, 1"),
        (list("-1, 7"), list("1, 7"), "-1, 1"),
        (dated("2021-01-01"), dated("2020-01-01"), "7, '2020-01-01'"),
        (plain.clone(), child, "7, 99"),
        (" PRIMARY KEY, a GEOMETRY)".into(), " PRIMARY KEY, a POLYGON)".into(), "7, POINT(1, 1)"),
    ];
    if version != Version::MySql5_7 {
        let positive = table(", CHECK (a > 0)");
        harmless.push((positive.clone(), plain.clone(), "7, 1"));
        harmless.push((table(" CHECK (a > 0), CHECK (a < 9)"), positive.clone(), "7, 1"));
        stricter.push((plain.clone(), table(" CHECK (a > 0)"), "7, 0"));
        stricter.push((positive.clone(), table(", CHECK (a > 1)"), "7, 1"));
        if version.is_mysql() {
            let lax = table(", CHECK (a > 0) NOT ENFORCED");
            harmless.push((positive.clone(), lax.clone(), "7, 1"));
            harmless.push((table(", CHECK (a < 9)"), lax.clone(), "7, 0"));
            stricter.push((lax, positive, "7, 0"));
            let odd = table(", UNIQUE ((a % 2))");
            harmless.push((odd.clone(), plain.clone(), "7, 1"));
            harmless.push((plain.clone(), table(", KEY ((a + 1))"), "7, 1"));
            stricter.push((plain.clone(), odd.clone(), "7, 1), (8, 3"));
            stricter.push((table(", UNIQUE ((a % 3))"), odd, "7, 1), (8, 3"));
            let point = |srid: &str| format!(" PRIMARY KEY, a POINT {srid})");
            harmless.push((point("SRID 0"), point(""), "7, POINT(1, 1)"));
            stricter.push((point("SRID 0"), point("SRID 4326"), "7, POINT(1, 1)"));
            stricter.push((point(""), point("SRID 4326"), "7, POINT(1, 1)"));
        }
    }
    if version.is_mariadb() {
        let [text, json] = ["LONGTEXT COLLATE utf8mb4_bin", "JSON"].map(|it| format!(" PRIMARY KEY, a {it})"));
        harmless.push((plain.clone(), by("LIST (id) (PARTITION p VALUES IN (1), PARTITION q DEFAULT)"), "7, 1"));
        harmless.push((json.clone(), text.clone(), "7, '1'"));
        stricter.push((text, json, "7, 'x'"));
    }
    [harmless, stricter]
}

/// The statuses of the findings on a table that have these words.
fn statuses(run: &Finished, table: &str, words: &str) -> Vec<Value> {
    let is_wanted = |it: &Value| {
        it["table"] == format!("d.{table}") && it["message"].as_str().unwrap().contains(words)
    };
    let findings = run.records_of("check").into_iter().filter(is_wanted);
    findings.map(|it| it["status"].clone()).collect()
}

fn only_what_can_reject_a_row_is_a_problem(version: Version) {
    let pair = seeded_with(Setup::new(version).on_error(OnError::Stop));
    let home = Home::new();
    let create = |name: &str, (theirs, ours, _): &Case| {
        (pair.source).drift(format!("CREATE TABLE {name} (id INT{theirs}"));
        (pair.replica).drift(format!("CREATE TABLE {name} (id INT{ours}"));
    };
    let check = |tables: &str| {
        let command = home.check_of(&pair.replica, &pair.source);
        command.option("--tables", tables).run()
    };
    let [harmless, stricter] = constraints_and_partitions(version);

    for (number, case) in harmless.iter().enumerate() {
        create(&format!("h{number}"), case);
    }
    (pair.source)
        .drift("CREATE TRIGGER twice BEFORE UPDATE ON t FOR EACH ROW SET NEW.v = 2 * NEW.v");
    let run = check("d.%,elsewhere.%").exits(0);
    run.says("no replicated table matches elsewhere.%");
    assert_eq!(statuses(&run, "t", "trigger"), ["note"]);
    pair.replicate("UPDATE t SET v = 1");
    for (number, case @ (.., row)) in harmless.iter().enumerate() {
        let name = format!("h{number}");
        assert_eq!(statuses(&run, &name, ""), ["note"], "{case:?}");
        pair.replicate(format!("INSERT INTO {name} VALUES ({row})"));
        pair.replica.drift(format!("DELETE FROM {name}"));
    }
    pair.replica.drift("DELETE FROM t");
    let repair = home.repair(&pair).arg("--audit").run().exits(0);
    assert_eq!(repair.count("repaired"), 5 + harmless.len() as u64);
    pair.assert_same();
    check("elsewhere.%").exits(3);

    for (number, case) in stricter.iter().enumerate() {
        create(&format!("s{number}"), case);
    }
    pair.source.run("SET GLOBAL binlog_format = MIXED");
    let run = home.check_of(&pair.replica, &pair.source);
    let run = run.arg("--allow-inbound-fks").run().exits(3);
    assert_eq!(statuses(&run, "t", "trigger"), ["problem"]);
    for (number, case @ (.., row)) in stricter.iter().enumerate() {
        let name = format!("s{number}");
        assert_eq!(statuses(&run, &name, "stricter"), ["problem"], "{case:?}");
        let insert = format!("SET sql_log_bin = 0; INSERT INTO {name} VALUES ({row})");
        pair.source.run(&insert);
        assert!(pair.replica.try_run(&insert).is_err(), "{case:?}");
    }
}

fn what_keeps_a_repair_from_writing_is_a_problem(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    pair.replicate(
        "CREATE TABLE kept (id INT PRIMARY KEY, a INT, b INT AS (a + 1) STORED);
         CREATE TABLE shown (id INT PRIMARY KEY, a INT, b INT AS (a + 1) VIRTUAL);
         CREATE TABLE odd (id INT PRIMARY KEY, a INT);
         CREATE TABLE `no-file` (id INT PRIMARY KEY);
         CREATE DATABASE frozen; CREATE TABLE frozen.t (id INT PRIMARY KEY)",
    );
    pair.replica.drift(
        "ALTER TABLE kept MODIFY b INT AS (a + 2) STORED;
         ALTER TABLE shown MODIFY b INT AS (a + 2) VIRTUAL",
    );
    let mut expected = vec!["d.kept"];
    let mut hinder = |table, change: &str, write: &str| {
        pair.replica.drift(change);
        assert!(
            pair.replica
                .try_run(format!("SET sql_log_bin = 0; {write}"))
                .is_err()
        );
        expected.push(table);
    };
    if version != Version::MySql5_7 {
        let write = "INSERT INTO `no-file` VALUES (1)";
        hinder(
            "d.no-file",
            "ALTER TABLE `no-file` DISCARD TABLESPACE",
            write,
        );
    }
    let change = "ALTER TABLE odd ADD b INT AS (a % 2) VIRTUAL, ADD UNIQUE (b)";
    hinder(
        "d.odd",
        change,
        "INSERT INTO odd (id, a) VALUES (1, 1), (2, 3)",
    );
    let has_read_only_schemas =
        version.is_mysql() && ![Version::MySql5_7, Version::MySql8_0_21].contains(&version);
    if has_read_only_schemas {
        let write = "INSERT INTO frozen.t VALUES (1)";
        hinder("frozen.t", "ALTER SCHEMA frozen READ ONLY = 1", write);
    }
    let run = home.check_of(&pair.replica, &pair.source).run();
    if has_read_only_schemas {
        let advice = "SET sql_log_bin = 0; ALTER SCHEMA `frozen` READ ONLY = 0;";
        pair.replica.run(advice);
        run.says(advice);
        pair.replica.drift("INSERT INTO frozen.t VALUES (1)");
    }
    let run = run.exits(3);
    let found = problems(&run);
    assert_eq!(
        Vec::from_iter(found.iter().map(|it| &it["table"])),
        expected
    );
    assert_eq!(statuses(&run, "kept", "the expression of `b`"), ["problem"]);
    assert_eq!(statuses(&run, "shown", "the expression of `b`"), ["note"]);

    // The row of a repair gets another value than the source's.
    let insert = "INSERT INTO kept (id, a) VALUES (1, 1)";
    let values = [&pair.source, &pair.replica].map(|server| {
        server.drift(insert);
        server.number("SELECT b FROM kept")
    });
    assert_eq!(values, [2, 3]);
}
