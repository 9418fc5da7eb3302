//! What a repair costs the replica, which a comparison of the data cannot show.

use sandbox::{Pair, Server, Version};

use crate::support::Home;

test_on!(core: a_stored_column_is_not_taken_from_another_time, a_stored_column_that_a_noblob_image_lacks_may_have_changed);
test_on!(main: an_index_in_local_time_is_refused);
test_on!(mysql: an_index_in_the_local_language_is_refused);
test_on!(core: every_kind_of_key_is_found_by_its_index_and_locked_alone);

const ROWS: usize = 2000;

/// The key's columns, the key, and its values for the number `i`.
const KEYS: [(&str, &str, &str); 15] = [
    ("a BIGINT UNSIGNED", "a", "~i"),
    ("a INT, b VARCHAR(9)", "a, b", "i % 3, i"),
    (
        "a VARCHAR(9) CHARSET latin1 COLLATE latin1_german2_ci",
        "a",
        "CONCAT('ä', i)",
    ),
    ("a CHAR(9) CHARSET utf16 COLLATE utf16_bin", "a", "i"),
    (
        "a TEXT COLLATE utf8mb4_unicode_ci",
        "a(6)",
        "CONCAT('%', i + 1000, 'tail')",
    ),
    (
        "a VARCHAR(40) CHARSET utf8mb4",
        "a(6)",
        "CONCAT(i + 1000, 'tail')",
    ),
    (
        "a INT, b CHAR(40) CHARSET utf8mb4",
        "a, b(6)",
        "i % 2, CONCAT(i + 1000, 'tail')",
    ),
    ("a BLOB", "a(5)", "CONCAT(i + 1000, 'tail')"),
    ("a BINARY(6)", "a", "i"),
    (
        "a ENUM('2', '1'), b SET('2', '1'), c INT",
        "a, b, c",
        "i % 3, i % 4, i",
    ),
    ("a BIT(64)", "a", "~i"),
    ("a FLOAT, b DOUBLE", "a, b", "i / 7e0, i / 7e0"),
    ("a DECIMAL(40,20)", "a", "10000000000000000000 + i / 10000"),
    ("a TIME(3), b YEAR", "a, b", "SEC_TO_TIME(-i / 8), 0"),
    (
        "a DATE, b TIMESTAMP(1) DEFAULT 0",
        "a, b",
        "IF(i % 2, 0, 20210231), FROM_UNIXTIME(i + 0.5)",
    ),
];

/// How many rows the server has read from each table.
fn rows_read(server: &Server) -> Vec<usize> {
    let counts = server.lines(match server.version().is_mariadb() {
        true => {
            "SELECT ROWS_READ FROM information_schema.TABLE_STATISTICS
                 WHERE TABLE_SCHEMA = 'd' AND TABLE_NAME LIKE 'k%' ORDER BY TABLE_NAME"
        }
        false => {
            "SELECT COUNT_FETCH FROM performance_schema.table_io_waits_summary_by_table
                  WHERE OBJECT_SCHEMA = 'd' AND OBJECT_NAME LIKE 'k%' ORDER BY OBJECT_NAME"
        }
    });
    assert_eq!(counts.len(), KEYS.len());
    counts.iter().map(|count| count.parse().unwrap()).collect()
}

fn every_kind_of_key_is_found_by_its_index_and_locked_alone(version: Version) {
    let pair = Pair::start(version);
    if version.is_mariadb() {
        pair.replica.run("SET GLOBAL userstat = ON");
    }
    let numbers: Vec<_> = (1..=ROWS).map(|i| format!("({i})")).collect();
    let mut fill = format!(
        "SET sql_mode = 'ALLOW_INVALID_DATES';
         CREATE TABLE numbers (i INT PRIMARY KEY); INSERT INTO numbers VALUES {}",
        numbers.join(",")
    );
    for (table, (columns, key, values)) in KEYS.iter().enumerate() {
        fill += &format!(
            "; CREATE TABLE k{table:02} ({columns}, n INT, v INT, PRIMARY KEY ({key}), UNIQUE (n));
             INSERT INTO k{table:02} SELECT {values}, i, 0 FROM numbers"
        );
    }
    pair.source.drift(&fill);
    pair.replica.drift(&fill);
    let on_each = |statement: &str| {
        let tables = (0..KEYS.len()).map(|table| format!("k{table:02}"));
        Vec::from_iter(tables.map(|table| statement.replace("{}", &table))).join(";")
    };
    pair.replicate(on_each("UPDATE {} SET v = 1 WHERE n % 16 = 0"));
    pair.replica
        .drift(on_each("UPDATE {} SET v = 2 WHERE v = 1"));
    // A lock on more than its own rows would have the run defer them.
    let mut rival = pair.replica.session();
    rival.run("SET TRANSACTION ISOLATION LEVEL READ COMMITTED; BEGIN");
    // None follows a broken row, since InnoDB locks the next entry to check a unique index.
    for n in [8, 15, 111, 1999] {
        rival.run(on_each(&format!(
            "SELECT v FROM {{}} WHERE n = {n} FOR UPDATE"
        )));
    }

    let before = rows_read(&pair.replica);
    let run = Home::new().repair(&pair).arg("--audit").run().exits(0);
    assert_eq!(run.count("repaired") as usize, KEYS.len() * ROWS / 16);
    for ((before, after), (key, ..)) in before.iter().zip(rows_read(&pair.replica)).zip(KEYS) {
        let read = after - before;
        assert!((ROWS / 16..ROWS).contains(&read), "{read} reads for {key}");
    }
    drop(rival);
    pair.assert_same();
}

fn an_index_in_local_time_is_refused(version: Version) {
    let pair = Pair::start(version);
    pair.replicate(
        "CREATE TABLE t (id INT PRIMARY KEY, at TIMESTAMP NULL, day DATE AS (DATE(at)) VIRTUAL, KEY (day));
         SET time_zone = '+09:00'; INSERT INTO t (id, at) VALUES (1, '2024-03-02 05:00:00')",
    );
    pair.replica
        .drift("SET time_zone = '+09:00'; DELETE FROM t");
    crate::support::kinds::assert_left_alone(&pair, "depends on the time zone");
}

fn an_index_in_the_local_language_is_refused(version: Version) {
    let pair = Pair::start(version);
    pair.replicate(
        "CREATE TABLE t (id INT PRIMARY KEY, day DATE, month CHAR(20) AS (DATE_FORMAT(day, '%M')) VIRTUAL, KEY (month));
         INSERT INTO t (id, day) VALUES (1, '2024-03-02')",
    );
    pair.replica.drift("DELETE FROM t");
    crate::support::kinds::assert_left_alone(&pair, "lc_time_names");
}

fn a_stored_column_is_not_taken_from_another_time(version: Version) {
    let (pair, home) = (Pair::start(version), Home::new());
    pair.replicate(
        "CREATE TABLE t (id INT PRIMARY KEY, v INT, s INT AS (v + 1) STORED);
         INSERT INTO t (id, v) VALUES (1, 1), (2, 2), (3, 3), (4, 4); UPDATE t SET v = v + 10",
    );
    pair.channel().stop_applier();
    pair.replica.drift("DELETE FROM t WHERE id > 1");
    pair.source
        .run("UPDATE t SET v = 0 WHERE id < 3; DELETE FROM t WHERE id = 3");
    let run = home.repair(&pair).arg("--audit").run().exits(0);
    assert_eq!(run.keys("repaired"), ["t:2", "t:3", "t:4"]);
    assert_eq!(
        pair.replica.lines("SELECT s FROM t ORDER BY id"),
        ["12", "13", "14", "15"]
    );
}

fn a_stored_column_that_a_noblob_image_lacks_may_have_changed(version: Version) {
    let pair = Pair::start(version);
    pair.replicate(
        "CREATE TABLE t (id INT PRIMARY KEY, v INT, body TEXT, s INT AS (v + 1) STORED);
         SET binlog_row_image = NOBLOB; INSERT INTO t (id, v, body) VALUES (1, 1, 'a'); UPDATE t SET v = 2",
    );
    pair.channel().stop_applier();
    (pair.source).run("SET binlog_row_image = NOBLOB; UPDATE t SET v = 5");
    let run = crate::support::kinds::audit(&pair).exits(0);
    assert_eq!(run.count("in-sync"), 1);
}
