//! Every value comes back as it was.

use fastrand::Rng;
use sandbox::Version;

use super::{Fixture, log_names};
use crate::decode::generate::{self, Column};

test_on!(core:
    random_numbers_go_back_and_forth,
    random_temporals_go_back_and_forth,
    random_strings_go_back_and_forth,
    no_value_or_name_breaks_out_under_any_client_character_set,
);
test_on!([mysql_5_7, mysql_8_0_21, mysql_8_4, mysql_9_6]: random_json_goes_back_and_forth);
test_on!(main:
    minimal_images_can_be_redone,
    a_flashback_larger_than_its_memory_works,
    values_that_only_a_lax_session_stores_come_back,
);
test_on!(mysql: json_edits_go_back_and_forth);
test_on!(mariadb: unchecked_rows_are_written_unchecked);

/// Random transactions on one table with a key and one without, which has equal rows.
fn check_random_changes(version: Version, columns: &[Column]) {
    let rng = &mut Rng::with_seed(11);
    let value = |rng: &mut Rng, column: &Column| match rng.u8(..8) {
        0 => "NULL".to_owned(),
        _ => (column.literal)(rng),
    };
    let row = |rng: &mut Rng, id: u32| {
        let values = columns.iter().map(|column| value(rng, column));
        format!("({id}, {})", values.collect::<Vec<_>>().join(", "))
    };
    let declared = |(at, column): (usize, &Column)| format!(", c{at} {} NULL", column.declared);
    let declared: String = columns.iter().enumerate().map(declared).collect();
    let rows: Vec<_> = (0..20).map(|id| row(rng, id)).collect();
    let fixture = Fixture::new(
        version,
        &format!(
            "CREATE TABLE keyed (id INT PRIMARY KEY{declared}); CREATE TABLE heap (id INT{declared});
             INSERT INTO keyed VALUES {}; INSERT INTO heap SELECT * FROM keyed; INSERT INTO heap SELECT * FROM keyed",
            rows.join(",")
        ),
    );
    let mut changes = |first_id: u32| {
        let mut changes = String::from("BEGIN;");
        for id in first_id..first_id + 60 {
            let table = *rng.choice(&["keyed", "heap"]).unwrap();
            let some = format!("WHERE id % 7 = {} LIMIT {}", rng.u8(..7), rng.u8(1..4));
            changes += &match rng.u8(..8) {
                0..3 => format!("INSERT INTO {table} VALUES {};", row(rng, id)),
                3 => format!("DELETE FROM {table} {some};"),
                4 => format!("UPDATE {table} SET id = id + 1001 {some}; COMMIT; BEGIN;"),
                _ => {
                    let at = rng.usize(..columns.len());
                    format!(
                        "UPDATE {table} SET c{at} = {} {some};",
                        value(rng, &columns[at])
                    )
                }
            };
        }
        changes + "COMMIT"
    };
    fixture.back_and_forth(&changes(100), Fixture::live);
    if version != Version::MySql5_7 {
        log_names(&fixture.server);
        fixture.server.reset_binlogs();
        fixture.back_and_forth(&changes(200), Fixture::files);
    }
}

fn random_numbers_go_back_and_forth(version: Version) {
    check_random_changes(version, &generate::numbers(&mut Rng::with_seed(11)));
}

fn random_temporals_go_back_and_forth(version: Version) {
    check_random_changes(version, &generate::temporals());
}

fn random_strings_go_back_and_forth(version: Version) {
    check_random_changes(version, &generate::strings(version));
}

fn random_json_goes_back_and_forth(version: Version) {
    check_random_changes(version, &generate::json()[..6]);
}

fn no_value_or_name_breaks_out_under_any_client_character_set(version: Version) {
    let values = [
        "it's",
        "'; DROP TABLE canary; -- ",
        "\\'; DROP TABLE canary; -- ",
        "表'; DROP TABLE canary; #",
        "`; DROP TABLE canary; /*",
        "a\r\nDELIMITER b\n\\q\n",
        "\0\x1a\x1b[2J",
        "",
        "é😀 ",
        "*/ \\",
    ];
    let rows = values.map(|text| format!("(_utf8mb4 x'{}')", hex::encode(text)));
    let fixture = Fixture::new(
        version,
        "CREATE TABLE canary (id INT); CREATE TABLE `a``; 表` (`b'表` VARCHAR(40) CHARSET utf8mb4)",
    );
    let annotate = match version.is_mysql() {
        true => "SET binlog_rows_query_log_events = 1;",
        false => "",
    };
    let changes = format!(
        "{annotate} INSERT INTO `a``; 表` /*\nDROP TABLE canary;\n*/ VALUES {}",
        rows.join(",")
    );
    let undo = fixture.back_and_forth(&changes, Fixture::live);
    undo.says("'it''s'").says("-- INSERT INTO");
    assert!(
        !undo
            .stdout
            .contains(|it: char| it.is_control() && it != '\n')
    );
}

fn values_that_only_a_lax_session_stores_come_back(version: Version) {
    let fixture = Fixture::new(
        version,
        "CREATE TABLE largest (f FLOAT(10, 2)); INSERT INTO largest VALUES (1e9), (-1e9);
         CREATE TABLE cut (s VARCHAR(9), start CHAR(2) AS (s) STORED); INSERT INTO cut (s) VALUES ('abcdef');
         CREATE TABLE alike (e ENUM('i', 'j', 'u', 'v') COLLATE utf8mb4_roman_ci); INSERT INTO alike VALUES (2), (4);
         CREATE TABLE zeros (f FLOAT, n INT); INSERT INTO zeros VALUES (0, 0), (-1e-60, 0)",
    );
    fixture.back_and_forth(
        "DELETE FROM largest; DELETE FROM cut; DELETE FROM alike; UPDATE zeros SET n = 1 WHERE ATAN2(f, -1) < 0",
        Fixture::live,
    );
    let changed = "SELECT COUNT(*) FROM zeros WHERE n = 1 AND ATAN2(f, -1) < 0";
    assert_eq!(fixture.server.number(changed), 1);
}

fn unchecked_rows_are_written_unchecked(version: Version) {
    Fixture::new(version, "CREATE TABLE t (v INT CHECK (v > 0))").back_and_forth(
        "SET check_constraint_checks = 0; INSERT INTO t VALUES (-1); UPDATE t SET v = -2",
        Fixture::live,
    );
}

fn minimal_images_can_be_redone(version: Version) {
    let setup = "INSERT INTO t (id, v) VALUES (1, 1), (2, 2)";
    let fixture = Fixture::new(
        version,
        &format!(
            "CREATE TABLE t (id INT PRIMARY KEY, v INT, w INT DEFAULT 5, stamp TIMESTAMP NULL ON UPDATE CURRENT_TIMESTAMP); {setup}"
        ),
    );
    fixture.server.run(
        "SET binlog_row_image = MINIMAL, timestamp = 2000000000;
         UPDATE t SET v = 7 WHERE id = 1; DELETE FROM t WHERE id = 2; INSERT INTO t (id) VALUES (3)",
    );
    let (redo, after) = (
        fixture.live().arg("--format=sql").run(),
        fixture.server.snapshot(),
    );
    fixture.server.run(format!("DELETE FROM t; {setup}"));
    fixture.client("utf8mb4", &redo.exits(0).stdout).exits(0);
    after.assert_same(&fixture.server.snapshot());
}

fn a_flashback_larger_than_its_memory_works(version: Version) {
    let numbers: Vec<_> = (0..20).map(|id| format!("({id})")).collect();
    let fixture = Fixture::new(
        version,
        &format!(
            "CREATE TABLE n (n INT); INSERT INTO n VALUES {}; CREATE TABLE t (id INT PRIMARY KEY, v MEDIUMTEXT CHARSET ascii);
             INSERT INTO t SELECT a.n * 20 + b.n, REPEAT(CHAR(65 + a.n), 8000 + b.n) FROM n a, n b",
            numbers.join(",")
        ),
    );
    let undo = fixture.back_and_forth("DELETE FROM t WHERE id % 2; DELETE FROM t", Fixture::live);
    assert!(undo.stdout.len() > 3 << 20);
    let without_room = fixture
        .live()
        .arg("--flashback")
        .env("TMPDIR", fixture.home.path().join("absent"));
    assert_eq!(without_room.run().exits(1).says("set TMPDIR").stdout, "");
}

fn json_edits_go_back_and_forth(version: Version) {
    let document = "JSON_OBJECT('price', 1.5e0, 'exact', 0.10, 'pad', REPEAT('x', 300), 'list', JSON_ARRAY(1, 2))";
    let fixture = Fixture::new(
        version,
        &format!(
            "CREATE TABLE t (id INT PRIMARY KEY, j JSON); CREATE TABLE heap (j JSON);
             INSERT INTO t VALUES (1, {document}); INSERT INTO heap SELECT j FROM t"
        ),
    );
    let edit = "SET j = JSON_REMOVE(JSON_REPLACE(j, '$.pad', 'y'), '$.list[0]')";
    let changes = format!(
        "SET binlog_row_value_options = PARTIAL_JSON, binlog_transaction_compression = 1; UPDATE t {edit}; UPDATE heap {edit}"
    );
    fixture
        .back_and_forth(&changes, Fixture::live)
        .says("'price', 1.5e0");
    assert_eq!(
        fixture
            .server
            .value("SELECT JSON_TYPE(j->'$.exact') FROM t"),
        "DECIMAL"
    );
}
