//! Definitions that differ in ways that replication accepts. The judge is the applier: `t` drifts,
//! and must end up like `twin`, which has the same definitions and changes and does not drift.

use sandbox::{OnError, Pair, Port, Positioning, Setup, Version};

use crate::support::Home;
use crate::support::kinds::{BY_HAND, alarms, assert_left_alone, audit};

test_on!(core: rows_become_what_the_applier_would_have_written);
test_on!(main:
    local_columns_keep_their_values_through_repair_and_undo,
    the_proxy_writes_what_the_applier_would,
    a_conversion_that_is_not_allowed_shows_both_definitions,
    pending_ddl_is_not_taken_for_a_local_column,
    only_mariadb_converts_fractions_of_a_second,
    digits_that_a_statement_stored_are_kept,
    a_respelled_key_does_not_cost_local_values,
    rows_that_not_null_makes_equal_are_refused,
    undo_keeps_local_values_that_are_newer,
);
test_on!(mariadb: a_text_beyond_its_declared_length_is_kept);
test_on!(mysql: a_value_that_two_ways_of_writing_store_differently_is_refused);
test_on!([mysql_8_0, mysql_8_4, mysql_9_6]: a_generated_key_on_either_side);

/// The source's columns after `id` and `n`, what the replica makes of them, and two rows' values.
const DIFFERENCES: [(&str, &str, [&str; 2]); 7] = [
    ("a INT", "ADD b INT DEFAULT 7, ADD c INT AS (a + 1) VIRTUAL", ["1", "NULL"]),
    ("a INT, b TEXT, c BIGINT", "DROP b, DROP c", ["1, 'x', 3", "2, NULL, 4"]),
    ("a INT, c BIGINT", "DROP c", ["1, 3", "2, 4"]),
    (
        "a SMALLINT, b FLOAT, c DECIMAL(4,1), d BIT(3), e CHAR(3), f VARCHAR(9) CHARSET utf8, g TINYTEXT",
        "MODIFY id BIGINT, MODIFY a BIGINT, MODIFY b DOUBLE, MODIFY c DECIMAL(9,3), MODIFY d BIT(11), MODIFY e VARCHAR(9),
         MODIFY f VARCHAR(9) CHARSET utf8mb4, MODIFY g LONGTEXT",
        ["-5, 0.1, -1.5, 5, 'é ', '表', 'x'", "32767, -3e38, 0, 0, '', '', ''"],
    ),
    (
        "a INT, b DOUBLE, c DECIMAL(7,3), d BIT(11), e VARCHAR(9), f TEXT, g VARBINARY(9)",
        "MODIFY a TINYINT, MODIFY b FLOAT, MODIFY c DECIMAL(3,1), MODIFY d BIT(3), MODIFY e CHAR(3), MODIFY f VARCHAR(2),
         MODIFY g BINARY(3)",
        ["-300, 0.1, -1.25, 2047, 'é  x', '表表表', 'a'", "300, 1e30, 9999.999, 2, 'a', '', 'abcd'"],
    ),
    ("a INT UNSIGNED", "MODIFY a TINYINT UNSIGNED", ["300", "7"]),
    ("a INT", "ADD b INT NOT NULL AUTO_INCREMENT UNIQUE", ["1", "2"]),
];

fn converting(version: Version, on_error: OnError) -> Pair {
    let pair = Setup::new(version).on_error(on_error).start();
    pair.replica
        .run("SET GLOBAL slave_type_conversions = 'ALL_LOSSY,ALL_NON_LOSSY'");
    pair
}

fn both(statements: &str, number: usize) -> String {
    ["t", "twin"]
        .map(|name| statements.replace("$t", &format!("{name}{number}")))
        .join(";")
}

/// Row 1 is missing and row 2 is wrong. Returns the statements that make the replica fail on them.
fn prepare(pair: &Pair, has_triggers: bool) -> String {
    let mut changes = vec![BY_HAND.trim_end_matches(';').to_owned()];
    for (number, (columns, alteration, [first, second])) in DIFFERENCES.into_iter().enumerate() {
        pair.replicate(both(
            &format!("CREATE TABLE $t (id INT PRIMARY KEY, n INT, {columns})"),
            number,
        ));
        pair.replica
            .drift(both(&format!("ALTER TABLE $t {alteration}"), number));
        pair.replicate(both(
            &format!("INSERT INTO $t VALUES (1, 0, {first})"),
            number,
        ));
        pair.replica.drift(format!(
            "DELETE FROM t{number}; INSERT INTO t{number} (id, n) VALUES (2, 9)"
        ));
        if has_triggers {
            pair.replicate(alarms(&format!("t{number}")) + "DO 0");
        }
        changes.push(both(
            &format!("UPDATE $t SET n = 1; INSERT INTO $t VALUES (2, 0, {second})"),
            number,
        ));
    }
    changes.join(";")
}

#[track_caller]
fn assert_like_twins(pair: &Pair) {
    let rows = |name: &str, number| pair.replica.table_data("d", &format!("{name}{number}"));
    let last = DIFFERENCES.len() - 1;
    for (number, difference) in DIFFERENCES[..last].iter().enumerate() {
        assert_eq!(rows("t", number), rows("twin", number), "{difference:?}");
    }
    assert_eq!(
        pair.replica
            .lines(format!("SELECT id, n, a, b > 0 FROM t{last} ORDER BY id")),
        ["1|1|1|1", "2|0|2|1"]
    );
}

fn rows_become_what_the_applier_would_have_written(version: Version) {
    for (has_triggers, image) in [(false, "FULL"), (true, "FULL"), (false, "MINIMAL")] {
        let (pair, home) = (converting(version, OnError::Skip), Home::new());
        let changes = prepare(&pair, has_triggers);
        pair.replicate(format!("SET binlog_row_image = {image}; {changes}"));
        let run = home.repair(&pair).arg("--allow-triggers").run().exits(0);
        assert_eq!(run.count("repaired") as usize, 2 * DIFFERENCES.len());
        assert_like_twins(&pair);
        assert_eq!(
            home.repair(&pair)
                .arg("--audit")
                .run()
                .exits(0)
                .count("repaired"),
            0
        );
        let check = home
            .check_of(&pair.replica, &pair.source)
            .arg("--allow-triggers")
            .run();
        check.says(&format!(
            "{0} of {0} replicated tables",
            2 * DIFFERENCES.len()
        ));
    }
}

fn the_proxy_writes_what_the_applier_would(version: Version) {
    for method in ["local", "stream"] {
        let (pair, home, port) = (
            converting(version, OnError::Stop),
            Home::new(),
            Port::reserve(),
        );
        let changes = prepare(&pair, false);
        let proxy = home.program().args([
            "proxy",
            "--repair-on",
            method,
            "--listen",
            &port.number.to_string(),
        ]);
        let mut proxy = proxy
            .dsns(&pair.replica.dsn(), &pair.source.dsn())
            .json()
            .spawn();
        proxy.wait_for_output("the proxy listens");
        pair.channel().stop();
        pair.channel().point_at(port.number, Positioning::Gtid);
        pair.channel().start();
        pair.replicate(changes);
        assert_like_twins(&pair);
        assert_eq!(proxy.terminate().exits(0).count("refused"), 0);
    }
}

fn local_columns_keep_their_values_through_repair_and_undo(version: Version) {
    let (pair, home) = (Pair::start(version), Home::new());
    pair.replicate("CREATE TABLE t (id INT PRIMARY KEY, v INT); CREATE TABLE bag (v INT)");
    pair.replica
        .drift("ALTER TABLE t ADD own TEXT; ALTER TABLE bag ADD own TEXT");
    pair.replicate("INSERT INTO t VALUES (1, 1), (2, 2); INSERT INTO bag VALUES (1), (2), (3), (4); DELETE FROM bag WHERE v = 4");
    pair.replica.drift(
        "UPDATE t SET own = CONCAT('mine', id), v = 2; UPDATE bag SET own = CONCAT('mine', v);
         DELETE FROM bag WHERE v = 1; INSERT INTO bag VALUES (3, 'other'), (4, 'stray')",
    );
    let all = || {
        [
            pair.replica.lines("SELECT * FROM t ORDER BY 1"),
            pair.replica.lines("SELECT * FROM bag ORDER BY 1, 2"),
        ]
    };
    let before = all();
    let run = home.repair(&pair).arg("--audit").run().exits(3);
    assert_eq!(run.keys("repaired"), ["bag:1", "bag:4", "t:1"]);
    assert!(
        run.row("bag:3")
            .reason
            .unwrap()
            .contains("only the replica has")
    );
    assert_eq!(all()[0], ["1|1|mine1", "2|2|mine2"]);
    assert_eq!(all()[1], ["1|NULL", "2|mine2", "3|mine3", "3|other"]);
    home.program()
        .args(["undo", "last", "--local", &pair.replica.dsn()])
        .run()
        .exits(0);
    assert_eq!(all(), before);
}

fn a_generated_key_on_either_side(version: Version) {
    const KEY: &str =
        "ADD my_row_id BIGINT UNSIGNED NOT NULL AUTO_INCREMENT INVISIBLE PRIMARY KEY FIRST";
    for has_triggers in [false, true] {
        let (pair, home) = (Pair::start(version), Home::new());
        let tables = ["here", "there", "unique_here"];
        pair.replicate(
            "CREATE TABLE here (v BIGINT, n INT); CREATE TABLE there LIKE here;
             CREATE TABLE unique_here (v BIGINT NOT NULL UNIQUE, n INT)",
        );
        pair.replica.drift(format!(
            "ALTER TABLE here {KEY}; ALTER TABLE unique_here {KEY}"
        ));
        pair.source.drift(format!("ALTER TABLE there {KEY}"));
        for table in tables {
            let triggers = if has_triggers {
                alarms(table)
            } else {
                String::new()
            };
            pair.replicate(format!(
                "{triggers} {BY_HAND} INSERT INTO {table} VALUES (1, 0), (2, 0), (3, 0)"
            ));
            pair.replica
                .drift(format!("{BY_HAND} DELETE FROM {table} WHERE v = 1"));
        }
        pair.replica.drift(format!(
            "{BY_HAND} INSERT INTO here VALUES (2, 0); INSERT INTO there VALUES (2, 0); UPDATE unique_here SET n = 9 WHERE v = 3"
        ));
        let run = home
            .repair(&pair)
            .args(["--audit", "--allow-triggers"])
            .run()
            .exits(0);
        assert_eq!(run.count("repaired"), 6);
        for table in tables {
            let rows = format!("SELECT v, n FROM {table} ORDER BY v");
            assert_eq!(pair.replica.lines(&rows), pair.source.lines(&rows));
        }
        for table in ["here", "unique_here"] {
            assert_eq!(
                pair.replica
                    .number(format!("SELECT my_row_id FROM {table} WHERE v = 3")),
                3
            );
            assert!(
                pair.replica
                    .number(format!("SELECT my_row_id FROM {table} WHERE v = 1"))
                    > 3
            );
        }
    }
}

fn a_conversion_that_is_not_allowed_shows_both_definitions(version: Version) {
    let (pair, home) = (Pair::start(version), Home::new());
    pair.replicate(
        "CREATE TABLE t (id INT PRIMARY KEY, word VARCHAR(20)); INSERT INTO t VALUES (1, 'a')",
    );
    pair.replica
        .drift("DELETE FROM t; ALTER TABLE t MODIFY word VARCHAR(9)");
    for run in [
        home.repair(&pair).arg("--audit").run(),
        home.check_of(&pair.replica, &pair.source).run(),
    ] {
        run.exits(3)
            .says("`word` varchar(20)")
            .says("`word` varchar(9)");
    }
    assert_eq!(pair.replica.number("SELECT COUNT(*) FROM t"), 0);
}

/// The applier reads the value as negative and stores 0, where the `ALTER` has kept it.
fn a_value_that_two_ways_of_writing_store_differently_is_refused(version: Version) {
    let pair = converting(version, OnError::Skip);
    pair.replicate(
        "CREATE TABLE t (id INT PRIMARY KEY, v INT UNSIGNED); INSERT INTO t VALUES (1, 4000000000)",
    );
    pair.replica.drift("ALTER TABLE t MODIFY v BIGINT UNSIGNED");
    Home::new()
        .repair(&pair)
        .arg("--audit")
        .run()
        .exits(3)
        .says("cannot be told");
    assert_eq!(pair.replica.number("SELECT v FROM t"), 4_000_000_000);
}

fn pending_ddl_is_not_taken_for_a_local_column(version: Version) {
    let pair = Pair::start(version);
    pair.replicate("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1); ALTER TABLE t ADD v INT DEFAULT 5");
    pair.replica.drift("DELETE FROM t");
    pair.channel().stop_applier();
    pair.source.run("ALTER TABLE t DROP v");
    let run = Home::new()
        .repair(&pair)
        .args(["--audit", "--wait", "0s"])
        .run();
    assert_eq!(run.exits(3).summary()["writes"]["committed"], 0);
}

fn only_mariadb_converts_fractions_of_a_second(version: Version) {
    let pair = converting(version, OnError::Skip);
    pair.replicate(
        "CREATE TABLE t (id INT PRIMARY KEY, at TIME(1)); INSERT INTO t VALUES (1, '-01:02:03.4')",
    );
    pair.replica
        .drift("DELETE FROM t; ALTER TABLE t MODIFY at TIME(4)");
    let run = Home::new().repair(&pair).arg("--audit").run();
    let (code, rows) = if version.is_mariadb() {
        (0, &["-01:02:03.4000"][..])
    } else {
        (3, &[][..])
    };
    run.exits(code);
    assert_eq!(pair.replica.lines("SELECT at FROM t"), rows);
}

fn digits_that_a_statement_stored_are_kept(version: Version) {
    let pair = converting(version, OnError::Skip);
    pair.replicate("CREATE TABLE t (id INT PRIMARY KEY, d DECIMAL(6,2))");
    pair.replica.drift("ALTER TABLE t MODIFY d DECIMAL(10,4)");
    pair.replicate(
        "INSERT INTO t VALUES (1, 10); SET binlog_format = STATEMENT; UPDATE t SET d = d / 3",
    );
    assert_left_alone(&pair, "more precision or length on the replica");

    // After a row event there is only one right value.
    pair.replicate("UPDATE t SET d = 5");
    pair.replica.drift("UPDATE t SET d = 5.0001");
    assert_eq!(audit(&pair).exits(0).keys("repaired"), ["t:1"]);
    assert_eq!(pair.replica.value("SELECT d FROM t"), "5.0000");
}

fn a_text_beyond_its_declared_length_is_kept(version: Version) {
    let pair = converting(version, OnError::Skip);
    pair.replicate("CREATE TABLE t (id INT PRIMARY KEY, s VARCHAR(10) CHARSET utf8mb3)");
    pair.replica
        .drift("ALTER TABLE t MODIFY s VARCHAR(8) CHARSET utf8mb4");
    pair.replicate("INSERT INTO t VALUES (1, 'abcdefghij')");
    assert_left_alone(&pair, "cannot be told");
}

fn a_respelled_key_does_not_cost_local_values(version: Version) {
    let pair = Pair::start(version);
    pair.replicate("CREATE TABLE t (id VARCHAR(5) PRIMARY KEY); INSERT INTO t VALUES ('a')");
    pair.replica
        .drift("ALTER TABLE t ADD own TEXT; UPDATE t SET id = 'A', own = 'mine'");
    assert_left_alone(&pair, "another spelling");
}

fn rows_that_not_null_makes_equal_are_refused(version: Version) {
    let pair = Pair::start(version);
    pair.replicate("CREATE TABLE bag (v INT)");
    pair.replica.drift("ALTER TABLE bag MODIFY v INT NOT NULL");
    pair.replicate("INSERT INTO bag VALUES (NULL), (0)");
    assert_left_alone(&pair, "NOT NULL on the replica");
}

fn undo_keeps_local_values_that_are_newer(version: Version) {
    let (pair, home) = (Pair::start(version), Home::new());
    pair.replicate("CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 1)");
    pair.replica
        .drift("ALTER TABLE t ADD own TEXT; UPDATE t SET v = 9, own = 'old'");
    home.repair(&pair).arg("--audit").run().exits(0);
    pair.replica.drift("UPDATE t SET own = 'new'");
    home.program()
        .args(["undo", "last", "--local", &pair.replica.dsn()])
        .run()
        .exits(0);
    assert_eq!(pair.replica.lines("SELECT * FROM t"), ["1|9|new"]);
}
