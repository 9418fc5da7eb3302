//! What keys, generated columns, triggers and foreign keys ask of the SQL.

use sandbox::Version;

use super::{Fixture, log_names};

test_on!([mariadb_10_11, mysql_8_4, mysql_9_6]: rekeyed_parents_take_their_children_along);
test_on!(main:
    rows_without_a_key_are_told_from_those_that_only_compare_equal,
    generated_and_stamped_columns_come_out_right,
    a_file_alone_is_enough_unless_a_table_has_generated_columns,
    triggers_and_cascades_are_warned_of,
    a_generated_value_does_not_hide_its_row,
    a_key_added_since_does_not_find_the_rows,
    columns_named_like_hidden_ones_are_kept,
);
test_on!(mariadb: sequences_are_left_alone_and_versioned_tables_refused);

fn rows_without_a_key_are_told_from_those_that_only_compare_equal(version: Version) {
    let fixture = Fixture::new(
        version,
        "CREATE TABLE t (s VARCHAR(9) CHARSET latin1, f FLOAT, e ENUM('2', '1', 'x'), m SET('a', 'b'), b BINARY(3));
         INSERT INTO t VALUES ('e', 0.1, '1', 'a,b', 'a'), ('E', 0.1, '1', 'a,b', 'a'), ('é', 0.1, '1', 'a,b', 'a'),
             ('e ', 0.1, '1', 'a,b', 'a'), ('e ', 0.1, '1', 'a,b', 'a'), ('z', 3.4028234e38, 'invalid', '', '')",
    );
    let changes = "DELETE FROM t WHERE HEX(s) IN ('E9', '7A'); UPDATE t SET e = '2' WHERE HEX(s) = '6520' LIMIT 1;
         INSERT INTO t VALUES ('È', 0.1, '1', 'a,b', 'a')";
    fixture
        .back_and_forth(changes, Fixture::live)
        .says("'a,b'")
        .says("0.1e0");
}

fn a_generated_value_does_not_hide_its_row(version: Version) {
    let fixture = Fixture::new(
        version,
        "CREATE TABLE t (at TIMESTAMP NULL, day DATE AS (DATE(at)) STORED)",
    );
    let in_tokyo = |change| {
        fixture
            .server
            .run(format!("SET time_zone = '+09:00'; {change}"))
    };
    let flashback = || fixture.live().arg("--flashback").run().exits(0);
    in_tokyo("INSERT INTO t (at) VALUES ('2020-01-02 01:00:00'), ('2020-01-03 01:00:00')");
    flashback().never_says("WARN");
    in_tokyo("DELETE FROM t LIMIT 1");
    let undo = flashback();
    undo.says("the stored column day of d.t is computed again in UTC");
    fixture.client("utf8mb4", &undo.stdout).exits(0);
    assert_eq!(fixture.server.number("SELECT COUNT(*) FROM t"), 0);
}

fn a_key_added_since_does_not_find_the_rows(version: Version) {
    let backup = "CREATE TABLE t (id INT NOT NULL, v INT); INSERT INTO t VALUES (1, 1), (1, 2)";
    let fixture = Fixture::new(version, backup);
    fixture.server.run(
        "SET timestamp = 2000000000; DELETE FROM t WHERE v = 2;
         SET timestamp = 2000000060; CREATE UNIQUE INDEX one ON t (id)",
    );
    let options = ["--format=sql", "--until=2033-05-18T03:34:00"];
    let redo = fixture.live().args(options).run().exits(0);
    fixture.server.run(format!("DROP TABLE t; {backup}"));
    fixture.client("utf8mb4", &redo.stdout).exits(0);
    assert_eq!(fixture.server.value("SELECT GROUP_CONCAT(v) FROM t"), "1");
}

fn columns_named_like_hidden_ones_are_kept(version: Version) {
    let fixture = Fixture::new(
        version,
        "CREATE TABLE t (next_not_cached_value INT, b INT, c INT, d INT, e INT, f INT, g INT, h INT);
         CREATE TABLE u (id INT, DB_ROW_HASH_1 INT); INSERT INTO t (b) VALUES (1); INSERT INTO u VALUES (1, 2)",
    );
    log_names(&fixture.server);
    fixture.back_and_forth("DELETE FROM t; DELETE FROM u", Fixture::files);
}

fn generated_and_stamped_columns_come_out_right(version: Version) {
    let index = match version.is_mariadb() {
        true => "UNIQUE (note)",
        false => "KEY ((v + 2))",
    };
    let columns = format!(
        "v INT, kept INT AS (v * 2) STORED, computed INT AS (v + 1) VIRTUAL, note TEXT, unseen INT INVISIBLE DEFAULT 7,
         stamp TIMESTAMP(6) NULL DEFAULT '2020-01-01' ON UPDATE CURRENT_TIMESTAMP(6), {index}"
    );
    let fixture = Fixture::new(
        version,
        &format!(
            "CREATE TABLE keyed (id INT AUTO_INCREMENT PRIMARY KEY, {columns}); CREATE TABLE heap (id INT, {columns});
             SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO';
             INSERT INTO keyed (id, v, unseen) VALUES (0, 0, 0), (1, 1, 1), (2, 2, 2);
             INSERT INTO heap (id, v, unseen) SELECT id, v, unseen FROM keyed"
        ),
    );
    let changes = ["keyed", "heap"].map(|table| {
        format!(
            "UPDATE {table} SET v = 10 WHERE id = 1; UPDATE {table} SET v = 20, stamp = stamp WHERE id = 2;
             DELETE FROM {table} WHERE id = 0; INSERT INTO {table} (id, v, note) VALUES (3, 3, 'n')"
        )
    });
    fixture
        .back_and_forth(&changes.join(";"), Fixture::live)
        .never_says("WARN");
}

fn a_file_alone_is_enough_unless_a_table_has_generated_columns(version: Version) {
    let fixture = Fixture::new(
        version,
        "CREATE TABLE t (id INT PRIMARY KEY, v INT, stamp DATETIME DEFAULT '2020-01-01' ON UPDATE CURRENT_TIMESTAMP);
         CREATE TABLE g (v INT, kept INT AS (v * 2) STORED); INSERT INTO t (id, v) VALUES (1, 1)",
    );
    log_names(&fixture.server);
    let undo = fixture.back_and_forth("UPDATE t SET v = 2, stamp = stamp", Fixture::files);
    undo.says("without --upstream").says("WHERE `id` = 1;");

    fixture
        .server
        .run("INSERT INTO g (v) VALUES (1); DELETE FROM t");
    let (undo, data) = (
        fixture.files().arg("--flashback").run(),
        fixture.server.snapshot(),
    );
    let client = fixture.client("utf8mb4", &undo.exits(0).stdout).exits(1);
    client.says("d.g has generated columns");
    data.assert_same(&fixture.server.snapshot());
}

const FAMILY: &str = "CREATE TABLE p (id INT PRIMARY KEY, v INT);
    CREATE TABLE c (id INT PRIMARY KEY, p INT, CONSTRAINT up FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE g (id INT PRIMARY KEY, c INT, CONSTRAINT further FOREIGN KEY (c) REFERENCES c (id) ON DELETE SET NULL);
    INSERT INTO p VALUES (1, 0), (2, 0); INSERT INTO c VALUES (1, 1), (2, 2); INSERT INTO g VALUES (1, 1)";

fn rekeyed_parents_take_their_children_along(version: Version) {
    let fixture = Fixture::new(version, FAMILY);
    let mut changes = "UPDATE p SET id = 5 WHERE id = 2; SET foreign_key_checks = 0; INSERT INTO c VALUES (9, 99);
         DELETE FROM p WHERE id = 5; SET foreign_key_checks = 1"
        .to_owned();
    if version == Version::MySql9_6 {
        changes += "; DELETE FROM p WHERE id = 1";
    }
    fixture.back_and_forth(&changes, Fixture::live);
}

fn triggers_and_cascades_are_warned_of(version: Version) {
    let fixture = Fixture::new(
        version,
        &format!(
            "{FAMILY}; CREATE TRIGGER on_insert BEFORE INSERT ON p FOR EACH ROW SET NEW.v = 1"
        ),
    );
    let flashback = |tables: &str| {
        fixture
            .live()
            .args(["--flashback", "--tables", tables])
            .run()
            .exits(0)
    };
    fixture.server.run("UPDATE p SET v = 3");
    flashback("%").never_says("WARN");

    fixture.server.run("DELETE FROM p WHERE id = 1");
    let undo = flashback("%");
    undo.says("-- Warning: the SQL fires the trigger on_insert of d.p");
    assert!(
        undo.stderr
            .contains("may have cascaded from d.p to d.c through the foreign key up")
    );
    flashback("d.g").says("from d.c to d.g through the foreign key further");
    let redo = fixture.live().arg("--format=sql").run().exits(0);
    redo.says("the SQL can cascade from d.p to d.c")
        .never_says("on_insert");
}

fn sequences_are_left_alone_and_versioned_tables_refused(version: Version) {
    let fixture = Fixture::new(
        version,
        "CREATE TABLE fine (id INT); CREATE SEQUENCE s; CREATE TABLE implicit (id INT) WITH SYSTEM VERSIONING;
         CREATE TABLE explicit (id INT, a TIMESTAMP(6) AS ROW START, b TIMESTAMP(6) AS ROW END, PERIOD FOR SYSTEM_TIME (a, b)) WITH SYSTEM VERSIONING",
    );
    fixture.server.run("INSERT INTO fine VALUES (NEXTVAL(s))");
    let undo = fixture.live().arg("--flashback").run().exits(0);
    fixture
        .client("utf8mb4", &undo.says("d.s is not set back").stdout)
        .exits(0);
    assert_eq!(fixture.server.number("SELECT COUNT(*) FROM fine"), 0);
    log_names(&fixture.server);
    for table in ["implicit", "explicit"] {
        fixture.refuses(
            &format!("INSERT INTO {table} (id) VALUES (1)"),
            "system-versioned",
        );
    }
}
