//! No damage goes unseen, in any type of column and under any kind of key.

use std::collections::BTreeSet;

use sandbox::{Pair, Version};

use super::{counts, tables, verify};
use crate::support::Home;
use crate::tables::case::{self, Case};
use crate::tables::random::{self, Shape};

test_on!(core: the_least_difference_shows, damage_does_not_cancel_out, ranges_leave_no_row_out, random_damage_shows);
test_on!(mariadb: a_row_too_long_to_hash_is_compared_all_the_same);

const LAX: &str = "SET NAMES utf8mb4, sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+00:00';";

/// Columns, the source's values, and the replica's.
type Damage = (&'static str, &'static str, &'static str);

const ALL_SERVERS: &[Damage] = &[
    (
        "a BIGINT UNSIGNED",
        "18446744073709551615",
        "18446744073709551614",
    ),
    (
        "a DECIMAL(65,30)",
        "1e0 + 0",
        "1.000000000000000000000000000001",
    ),
    ("a FLOAT", "1234567", "1234568"),
    ("a FLOAT", "1e-45", "0"),
    ("a DOUBLE", "0.3e0", "0.1e0 + 0.2e0"),
    (
        "a DOUBLE NOT NULL",
        "-1.234567890123457e-300",
        "-1.2345678901234568e-300",
    ),
    (
        "a DOUBLE",
        "-1.234567890123457e-5",
        "-1.2345678901234568e-5",
    ),
    (
        "a DOUBLE",
        "-0.00012345678901234567e0",
        "-0.0001234567890123457e0",
    ),
    (
        "a DOUBLE",
        "-1.7976931348623157e308",
        "-1.7976931348623155e308",
    ),
    ("a BIT(64)", "~0", "~1"),
    ("a YEAR", "0", "2000"),
    ("a DATE", "'0000-00-00'", "NULL"),
    ("a DATE NOT NULL", "'2021-02-31'", "'2021-03-03'"),
    ("a TIME(6)", "'-00:00:00.000001'", "'00:00:00.000001'"),
    (
        "a DATETIME(6)",
        "'2020-01-01 00:00:00.000001'",
        "'2020-01-01'",
    ),
    (
        "a TIMESTAMP(6) NULL",
        "'2020-10-25 00:30:00'",
        "'2020-10-25 01:30:00'",
    ),
    ("a ENUM('', 'x')", "0", "1"),
    ("a SET('', 'x')", "0", "1"),
    ("a VARCHAR(9)", "'a'", "'A'"),
    ("a VARCHAR(9)", "'a'", "'a '"),
    ("a VARCHAR(9)", "''", "NULL"),
    ("a VARCHAR(9)", "'N'", "NULL"),
    // These two have one CRC32.
    ("a VARCHAR(9)", "'plumless'", "'buckeroo'"),
    ("a TEXT", "'plumless'", "'buckeroo'"),
    (
        "a CHAR(2) CHARSET utf16, b CHAR(2) CHARSET latin1",
        "'表', 'é'",
        "'😀', 'é'",
    ),
    (
        "a VARCHAR(2) CHARSET cp932, b VARCHAR(2) CHARSET utf8mb4",
        "x'8790', 'é'",
        "x'81e0', 'é'",
    ),
    ("a VARBINARY(9)", "x'00'", "x'0000'"),
    (
        "a BINARY(2), b VARCHAR(2) CHARSET utf8mb4",
        "x'ff', 'é'",
        "x'fe', 'é'",
    ),
    (
        "a LONGBLOB",
        "REPEAT('x', 1100000)",
        "CONCAT(REPEAT('x', 1099999), 'y')",
    ),
    ("a TEXT", "''", "NULL"),
    ("a GEOMETRY", "POINT(1, 0.3e0)", "POINT(1, 0.1e0 + 0.2e0)"),
    ("a JSON", "'[1]'", "'[1.0]'"),
    ("a JSON", "'null'", "NULL"),
    ("a VARCHAR(9), b VARCHAR(9)", "'a#', 'b'", "'a', '#b'"),
    ("a VARCHAR(9), b VARCHAR(9)", "'a,1:b', ''", "'a', 'b,0:'"),
    ("a VARCHAR(9), b VARCHAR(9)", "'a', NULL", "NULL, 'a'"),
    ("a INT, b INT", "1, 23", "12, 3"),
    ("a INT, b INT", "1, 2", "2, 1"),
];
const MARIADB: &[Damage] = &[
    ("a INET6", "'::ffff:1.2.3.4'", "'::1.2.3.4'"),
    ("a TEXT COMPRESSED", "REPEAT('a', 999)", "REPEAT('a', 998)"),
    ("a FLOAT", "0", "-1e-60"),
];
const MYSQL: &[Damage] = &[
    ("a DOUBLE", "0", "-0e0"),
    ("a JSON", "JSON_ARRAY(1.5, 1.5e0)", "JSON_ARRAY(1.5e0, 1.5)"),
    (
        "a JSON",
        "JSON_ARRAY(DATE '2020-01-01')",
        "JSON_ARRAY('2020-01-01')",
    ),
    ("a JSON", "JSON_ARRAY(5)", "JSON_ARRAY(CAST(5 AS UNSIGNED))"),
];

/// Each damage is in a table with a key and in one without.
fn the_least_difference_shows(version: Version) {
    let (pair, home) = (Pair::start(version), Home::new());
    let own = if version.is_mariadb() { MARIADB } else { MYSQL };
    let damages = || ALL_SERVERS.iter().chain(own).enumerate();
    let (mut creation, mut drift) = (LAX.to_owned(), LAX.to_owned());
    for (at, (columns, right, wrong)) in damages() {
        for (table, key) in [(format!("k{at}"), "PRIMARY KEY"), (format!("n{at}"), "")] {
            creation += &format!(
                "CREATE TABLE {table} (id INT {key}, {columns}); INSERT INTO {table} VALUES (1, {right}), (2, {wrong});"
            );
            drift += &format!(
                "DELETE FROM {table} WHERE id = 1; INSERT INTO {table} VALUES (1, {wrong});"
            );
        }
    }
    pair.replicate(creation);
    verify(&home, &pair).run().exits(0);
    pair.replica.drift(drift);
    for options in [&[][..], &["--exact"], &["--repair"]] {
        let found = tables(&verify(&home, &pair).args(options).run());
        for (at, damage) in damages() {
            let [keyed, keyless] = ["k", "n"].map(|kind| &found[&format!("d.{kind}{at}")]);
            let seen = [&keyed["different"], &keyless["missing"], &keyless["extra"]];
            assert_eq!(seen, [1, 1, 1], "{damage:?} {options:?} {keyed} {keyless}");
        }
    }
    pair.assert_same();
}

fn damage_does_not_cancel_out(version: Version) {
    let (pair, home) = (Pair::start(version), Home::new());
    let rows = "(1, 'aa'), (2, 'ba'), (3, 'ca'), (4, 'da')";
    for (table, key) in [
        ("alike", "PRIMARY KEY"),
        ("swapped", "PRIMARY KEY"),
        ("moved", "PRIMARY KEY"),
        ("twice", ""),
    ] {
        pair.replicate(format!(
            "CREATE TABLE {table} (id INT {key}, v CHAR(2)); INSERT INTO {table} VALUES {rows}"
        ));
    }
    pair.replicate("INSERT INTO twice VALUES (5, 'x'), (5, 'x')");
    pair.replica.drift(
        "UPDATE alike SET v = CONCAT(LEFT(v, 1), 'b');
         UPDATE swapped SET v = IF(id = 1, 'ba', 'aa') WHERE id < 3;
         UPDATE moved SET id = 9 WHERE id = 2;
         UPDATE twice SET id = 6 WHERE id = 5",
    );
    let run = verify(&home, &pair).run().exits(4);
    assert_eq!(counts(&run, "d.alike"), [4, 0, 0, 4]);
    assert_eq!(counts(&run, "d.swapped"), [4, 0, 0, 2]);
    assert_eq!(counts(&run, "d.moved"), [4, 1, 1, 0]);
    assert_eq!(counts(&run, "d.twice"), [6, 2, 2, 0]);
}

/// `ST_SEEDS=100..500` tries other seeds.
fn random_cases(version: Version, shape: Shape) -> impl Iterator<Item = Case> {
    let seeds = std::env::var("ST_SEEDS").unwrap_or("0..12".to_owned());
    let (first, end) = seeds.split_once("..").unwrap();
    (first.parse().unwrap()..end.parse().unwrap())
        .map(move |seed| random::case(version, seed, shape))
}

/// Gives each case's table `t` a schema of its own, and returns those.
fn load(pair: &Pair, cases: impl Iterator<Item = Case>) -> Vec<String> {
    let load = |(at, case): (usize, Case)| {
        let schema = format!("c{at}_{}", case.name);
        let sql = format!(
            "{LAX} CREATE DATABASE {schema}; USE {schema}; {} {}",
            case.schema, case.rows
        );
        pair.source.run(sql.replace("$db", &schema));
        schema
    };
    let schemas = cases.enumerate().map(load).collect();
    pair.sync();
    schemas
}

/// Keys whose order in the index is not the order of their bytes, or of their text.
fn awkward_keys(version: Version) -> Vec<Case> {
    let texts = r"'', ' ', '\t', '\0', 'a', 'a ', 'a\t', 'a\0', 'a\t\t', 'a b', 'a!', 'A', 'ä', 'ae', 'b', 'b\n', 'ss', 'ß', 'z'";
    let mut collations = vec![
        "latin1_swedish_ci",
        "latin1_german2_ci",
        "utf8mb4_bin",
        "utf8mb4_unicode_ci",
        "utf16_general_ci",
    ];
    if version.is_mariadb() {
        collations.extend([
            "latin1_nopad_bin",
            "utf8mb4_general_nopad_ci",
            "utf8mb4_unicode_nopad_ci",
            "utf8mb4_nopad_bin",
        ]);
    } else if version.is_modern_mysql() {
        collations.extend(["utf8mb4_0900_ai_ci", "utf8mb4_0900_bin"]);
    }
    let mut keys = vec![
        (
            "enum".to_owned(),
            "ENUM('z', '1', 'a', '')".to_owned(),
            "0, 1, 2, 3, 4",
        ),
        (
            "year".to_owned(),
            "YEAR".to_owned(),
            "0, 1901, 1970, 2000, 2155",
        ),
        (
            "bit".to_owned(),
            "BIT(9)".to_owned(),
            "0, 1, 48, 49, 255, 256, 511",
        ),
        (
            "unsigned".to_owned(),
            "BIGINT UNSIGNED".to_owned(),
            "0, 1, 9223372036854775807, 9223372036854775808, ~1, ~0",
        ),
        ("binary".to_owned(), "VARBINARY(3)".to_owned(), texts),
    ];
    for collation in collations {
        keys.extend(["CHAR", "VARCHAR"].map(|kind| {
            (
                format!("{kind}_{collation}"),
                format!("{kind}(3) COLLATE {collation}"),
                texts,
            )
        }));
    }
    if [Version::MariaDb10_11, Version::MariaDb11_8].contains(&version) {
        let uuids = "'00000001-0000-1000-8000-000000000002', '00000002-0000-1000-8000-000000000001', \
                     '00000003-0000-7000-8000-000000000000', 'ffffffff-0000-4000-8000-000000000000'";
        keys.push(("uuid".to_owned(), "UUID".to_owned(), uuids));
    }
    let case = |(name, key, values): (String, String, &str)| {
        let rows = values
            .split(", ")
            .map(|it| format!("({it}, 1, 0), ({it}, 2, 0)"));
        Case {
            name: name.to_lowercase(),
            schema: format!("CREATE TABLE t (k {key}, i INT, n INT, PRIMARY KEY (k, i));"),
            rows: format!(
                "INSERT IGNORE INTO t VALUES {}",
                Vec::from_iter(rows).join(", ")
            ),
            ..Case::default()
        }
    };
    keys.into_iter().map(case).collect()
}

/// Every row is the bound of a range, and every row is wrong.
fn ranges_leave_no_row_out(version: Version) {
    let (pair, home) = (Pair::start(version), Home::new());
    let written = ["keys", "values"].into_iter().flat_map(case::read);
    let written = written
        .filter(|case| case.runs_on(version) && case.drift.is_empty() && case.refusal.is_none());
    let cases = written
        .chain(awkward_keys(version))
        .chain(random_cases(version, Shape::Keyed));
    let schemas = load(&pair, cases);
    for schema in &schemas {
        pair.replica
            .drift(format!("{LAX} UPDATE {schema}.t SET n = 99"));
    }
    let mut wrong = Vec::new();
    // No query is that quick, so each range is one row.
    let found = tables(&verify(&home, &pair).args(["--chunk-time", "100us"]).run());
    for schema in &schemas {
        let rows = pair
            .source
            .number(format!("SELECT COUNT(*) FROM {schema}.t"));
        let line = &found[&format!("{schema}.t")];
        if [&line["rows"], &line["different"]] != [rows, rows] || !line["reason"].is_null() {
            wrong.push(format!("{rows} rows: {line}"));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

/// One cell of each table takes the value that another row has there.
fn random_damage_shows(version: Version) {
    let (pair, home) = (Pair::start(version), Home::new());
    let shapes = [Shape::Keyed, Shape::Keyless].into_iter();
    let schemas = load(&pair, shapes.flat_map(|shape| random_cases(version, shape)));
    verify(&home, &pair).run().exits(0);
    let mut damaged = BTreeSet::new();
    for (seed, schema) in (0..).zip(&schemas) {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let (column, row) = (rng.usize(..12), rng.usize(..2));
        pair.replica.drift(format!(
            "{LAX} UPDATE IGNORE {schema}.t SET c{column} = \
             (SELECT * FROM (SELECT c{column} FROM {schema}.t LIMIT {}, 1) other) LIMIT 1",
            row + 3
        ));
        if pair.source.table_data(schema, "t") != pair.replica.table_data(schema, "t") {
            damaged.insert(format!("{schema}.t"));
        }
    }
    assert!(damaged.len() > schemas.len() / 2);
    for options in [&[][..], &["--exact"]] {
        let found = tables(&verify(&home, &pair).args(options).run().exits(4));
        let differing = found
            .into_iter()
            .filter(|(_, line)| line["state"] == "differs");
        assert_eq!(
            BTreeSet::from_iter(differing.map(|(name, _)| name)),
            damaged
        );
    }
}

/// The server makes NULL of a string that exceeds `max_allowed_packet`.
fn a_row_too_long_to_hash_is_compared_all_the_same(version: Version) {
    let (pair, home) = (Pair::start(version), Home::new());
    pair.replicate(
        "CREATE TABLE t (id INT PRIMARY KEY, a VARBINARY(30000), b LONGBLOB);
         INSERT INTO t VALUES (1, REPEAT('a', 30000), ''), (2, '', REPEAT('a', 30000)), (3, REPEAT('a', 30000), '')",
    );
    pair.replica.drift(
        "UPDATE t SET a = REPEAT('b', 30000) WHERE id = 1; UPDATE t SET b = REPEAT('b', 30000) WHERE id = 2",
    );
    for server in [&pair.source, &pair.replica] {
        server.run("SET GLOBAL max_allowed_packet = 16384");
    }
    assert_eq!(
        verify(&home, &pair).run().exits(4).keys("would-repair"),
        ["t:1", "t:2"]
    );
}
