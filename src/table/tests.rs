//! What reads and writes cost a real server, which a comparison of the data cannot show.

use sandbox::{Server, Version};

use super::lookup::{self, Lock};
use super::{Key, Row, Table, TableName, change};
use crate::connection::{Sql, admin_endpoint};
use crate::settings::Role;

const ROWS: usize = 2000;

/// The key's columns, the key, and its values for the number `i`.
const KEYS: [(&str, &str, &str); 13] = [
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

async fn filled_table(
    server: &Server,
    sql: &mut Sql,
    (columns, key, values): (&str, &str, &str),
) -> Table {
    let numbers: Vec<_> = (1..=ROWS).map(|i| format!("({i})")).collect();
    server.run(format!(
        "SET sql_mode = 'ALLOW_INVALID_DATES', sql_log_bin = 0; DROP TABLE IF EXISTS t;
         CREATE TABLE IF NOT EXISTS numbers (i INT PRIMARY KEY); INSERT IGNORE INTO numbers VALUES {};
         CREATE TABLE t ({columns}, n INT, PRIMARY KEY ({key}), UNIQUE (n));
         INSERT INTO t SELECT {values}, i FROM numbers",
        numbers.join(","),
    ));
    Table::load(sql, &TableName::new("d", "t"))
        .await
        .unwrap()
        .unwrap()
}

async fn keys_where(sql: &mut Sql, table: &Table, condition: &str) -> Vec<Key> {
    let query = format!(
        "SELECT {} FROM d.t WHERE {condition}",
        super::select::key_list(table)
    );
    let rows = sql.rows(&query).await.unwrap();
    let key = |row| super::select::read_key(table, row, 0..).unwrap();
    rows.iter().map(key).collect()
}

/// The index entries that the session has read. A table scan would show in the last counter.
async fn reads(sql: &mut Sql) -> usize {
    let counters = sql
        .rows("SHOW SESSION STATUS LIKE 'Handler_read%'")
        .await
        .unwrap();
    counters
        .iter()
        .filter_map(|row| row.parse::<usize>(1))
        .sum()
}

#[tokio::test]
async fn every_kind_of_key_is_found_by_its_index_and_locked_alone() {
    for version in Version::selected() {
        let server = Server::lease(version, &[]);
        let endpoint = admin_endpoint(&server, Role::Replica);
        let sql = &mut Sql::connect(&endpoint).await.unwrap();
        let rival = &mut Sql::connect(&endpoint).await.unwrap();
        rival.run("SET innodb_lock_wait_timeout = 1").await.unwrap();
        for kind in KEYS {
            let context = format!("{} on {}", kind.0, version.name());
            let table = filled_table(&server, sql, kind).await;
            let keys = keys_where(sql, &table, "n % 16 = 0").await;
            let others = keys_where(sql, &table, "n % 16 > 0 AND n < 200").await;

            sql.run("BEGIN").await.unwrap();
            let before = reads(sql).await;
            let rows: Vec<Row> = lookup::by_keys(sql, &table, &keys, Lock::ForUpdateNoWait)
                .await
                .unwrap();
            let collisions = lookup::colliding(sql, &table, &rows).await.unwrap();
            change::delete(sql, &table, &keys).await.unwrap();
            let read = reads(sql).await - before;
            assert_eq!(
                (rows.len(), collisions.len()),
                (ROWS / 16, ROWS / 16),
                "{context}"
            );
            assert!(read < ROWS, "{read} reads for {context}");

            let unlocked = lookup::by_keys(rival, &table, &others, Lock::ForUpdateNoWait).await;
            assert_eq!(unlocked.expect(&context).len(), others.len());
            sql.run("ROLLBACK").await.unwrap();
        }
    }
}
