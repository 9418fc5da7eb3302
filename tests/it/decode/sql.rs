//! `--format sql` and `--flashback`, judged by running them through the real client.

use fastrand::Rng;
use sandbox::{Lease, Server, Version};

use super::generate::{self, Column};
use super::{files, live, source};
use crate::support::{Finished, Home, Invocation};

test_on!(core:
    random_numbers_go_back_and_forth,
    random_temporals_go_back_and_forth,
    random_strings_go_back_and_forth,
    no_value_or_name_breaks_out_under_any_client_character_set,
);
test_on!([mysql_5_7, mysql_8_0_21, mysql_8_4, mysql_9_6]: random_json_goes_back_and_forth);
test_on!([mariadb_10_11, mysql_8_4, mysql_9_6]: rekeyed_parents_take_their_children_along);
test_on!(main:
    rows_without_a_key_are_told_from_those_that_only_compare_equal,
    generated_and_stamped_columns_come_out_right,
    a_file_alone_is_enough_unless_a_table_has_generated_columns,
    only_what_committed_is_included,
    a_deleted_table_comes_back_and_later_changes_are_told,
    what_cannot_be_undone_is_refused_before_any_sql,
    minimal_images_can_be_redone,
    triggers_and_cascades_are_warned_of,
    a_flashback_larger_than_its_memory_works,
    values_that_only_a_lax_session_stores_come_back,
    a_generated_value_does_not_hide_its_row,
    a_key_added_since_does_not_find_the_rows,
    columns_named_like_hidden_ones_are_kept,
    the_tail_of_a_transaction_is_left_out,
);
test_on!(mysql: json_edits_go_back_and_forth);
test_on!(mariadb:
    sequences_are_left_alone_and_versioned_tables_refused,
    unchecked_rows_are_written_unchecked,
    an_empty_geometry_and_an_uncertain_savepoint_are_refused,
);

const SETTINGS: &str = "SET sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+00:00'";

struct Fixture {
    server: Lease,
    home: Home,
}

impl Fixture {
    /// The log begins after `setup`.
    fn new(version: Version, setup: &str) -> Self {
        let server = source(version);
        server.run(format!("{SETTINGS}; {setup}"));
        server.reset_binlogs();
        Self {
            server,
            home: Home::new(),
        }
    }

    fn live(&self) -> Invocation {
        live(&self.home, &self.server)
    }

    fn files(&self) -> Invocation {
        files(&self.home, &self.server)
    }

    /// Pipes a script to a client whose settings are as far from ours as they can be.
    fn client(&self, charset: &str, script: &str) -> Finished {
        let version = self.server.version();
        let empty = if version.is_mariadb() {
            ",EMPTY_STRING_IS_NULL"
        } else {
            ""
        };
        let settings = format!(
            "SET sql_mode = 'TRADITIONAL,ANSI,NO_BACKSLASH_ESCAPES,PAD_CHAR_TO_FULL_LENGTH{empty}', \
             time_zone = '+05:30', sql_safe_updates = 1, completion_type = 'RELEASE', autocommit = 0"
        );
        (self.home.command(version.program("mysql")))
            .args(["--no-defaults", "--user=root"])
            .arg(format!("--socket={}", self.server.socket().display()))
            .arg(format!("--default-character-set={charset}"))
            .arg(format!("--init-command={settings}"))
            .stdin(script)
            .run()
    }

    /// Makes the changes, undoes them and redoes them, and compares the data each time.
    #[track_caller]
    fn back_and_forth(&self, changes: &str, decode: impl Fn(&Self) -> Invocation) -> Finished {
        let before = self.server.snapshot();
        self.server.run(format!("{SETTINGS}; {changes}"));
        let after = self.server.snapshot();
        assert!(before != after);
        let redo = decode(self).option("--format", "sql").run().exits(0);
        let undo = decode(self).arg("--flashback").run().exits(0);
        assert!(
            after == self.server.snapshot(),
            "decode wrote to the server"
        );
        self.client("gbk", &undo.stdout).exits(0);
        before.assert_same(&self.server.snapshot());
        self.client("latin1", &redo.stdout).exits(0);
        after.assert_same(&self.server.snapshot());
        undo
    }

    /// What a refusal of both kinds of SQL says, for a log that has only these changes.
    #[track_caller]
    fn refuses(&self, changes: &str, cause: &str) {
        self.server.reset_binlogs();
        self.server
            .run(format!("INSERT INTO fine VALUES (1); {changes}"));
        for option in ["--flashback", "--format=sql"] {
            assert_eq!(
                self.live().arg(option).run().exits(3).says(cause).stdout,
                ""
            );
        }
    }
}

fn log_names(server: &Server) {
    server.run("SET GLOBAL binlog_row_metadata = FULL");
}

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

/// As in a relay log whose first events go on from the file before.
fn the_tail_of_a_transaction_is_left_out(version: Version) {
    let fixture = Fixture::new(version, "CREATE TABLE t (id INT PRIMARY KEY)");
    log_names(&fixture.server);
    fixture.server.run(
        "BEGIN; INSERT INTO t VALUES (1); INSERT INTO t VALUES (2); COMMIT; INSERT INTO t VALUES (3)",
    );
    let log = std::fs::read(&fixture.server.binlogs()[0]).unwrap();
    let mut reader = protocol::FileReader::new("", &log[..]);
    let format_end = reader.next_event().unwrap().unwrap().end() as usize;
    let first_row = &fixture.files().json().run().records()[0];
    let cut = first_row["end_log_pos"].as_u64().unwrap() as usize;
    let decode = fixture.home.program().args(["decode", "-", "--flashback"]);
    let undo = decode
        .stdin([&log[..format_end], &log[cut..]].concat())
        .run()
        .exits(0);
    undo.says("`id` = 3")
        .never_says("`id` = 2")
        .says("began before the input: 1");
}

fn unchecked_rows_are_written_unchecked(version: Version) {
    Fixture::new(version, "CREATE TABLE t (v INT CHECK (v > 0))").back_and_forth(
        "SET check_constraint_checks = 0; INSERT INTO t VALUES (-1); UPDATE t SET v = -2",
        Fixture::live,
    );
}

fn an_empty_geometry_and_an_uncertain_savepoint_are_refused(version: Version) {
    let fixture = Fixture::new(
        version,
        "CREATE TABLE fine (id INT); CREATE TABLE t (id INT) ENGINE=MyISAM; INSERT INTO t VALUES (1);
         ALTER TABLE t ADD g GEOMETRY NOT NULL; CREATE TABLE m (id INT) ENGINE=MyISAM",
    );
    fixture.server.run("DELETE FROM t");
    let refused = fixture.live().arg("--flashback").run().exits(3);
    assert_eq!(refused.says("d.t has a geometry of no bytes").stdout, "");
    fixture.refuses(
        "BEGIN; SAVEPOINT e; INSERT INTO fine VALUES (2); SAVEPOINT `é`; INSERT INTO m VALUES (1); ROLLBACK TO e; COMMIT",
        "a rollback to a savepoint",
    );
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

fn only_what_committed_is_included(version: Version) {
    let fixture = Fixture::new(
        version,
        "CREATE TABLE t (id INT PRIMARY KEY, v INT); CREATE TABLE m (id INT) ENGINE=MyISAM; INSERT INTO t VALUES (1, 0)",
    );
    // A server logs what it takes back only if the transaction also did something that it cannot.
    let irrevocable = if version.is_mariadb() {
        "INSERT INTO m VALUES (1);"
    } else {
        ""
    };
    let mut waiting = fixture.server.session();
    waiting.run("XA START 'late'; INSERT INTO t VALUES (8, 0); XA END 'late'; XA PREPARE 'late'");
    let changes = format!(
        "BEGIN; UPDATE t SET v = 1 WHERE id = 1; SAVEPOINT Sp; INSERT INTO t VALUES (2, 0); {irrevocable}
             SAVEPOINT later; ROLLBACK TO sP; INSERT INTO t VALUES (3, 0); COMMIT;
         XA START 'no'; INSERT INTO t VALUES (4, 0); XA END 'no'; XA PREPARE 'no'; XA ROLLBACK 'no';
         XA START 'yes'; UPDATE t SET v = 2 WHERE id = 1; XA END 'yes'; XA PREPARE 'yes'; XA COMMIT 'yes';
         UPDATE t SET v = 3 WHERE id = 1"
    );
    let undo = fixture.back_and_forth(&changes, Fixture::live);
    waiting.run("XA ROLLBACK 'late'");
    undo.says("rolled back: 1")
        .says("end is not in the range: 1");
    undo.never_says("`id` = 2")
        .never_says("`id` = 4")
        .never_says("`id` = 8");
    let transactions = 3 + usize::from(version.is_mariadb());
    assert_eq!(
        undo.stdout.matches("START TRANSACTION").count(),
        transactions
    );

    log_names(&fixture.server);
    fixture.server.reset_binlogs();
    fixture
        .server
        .run("INSERT INTO t VALUES (5, 0); INSERT INTO t VALUES (6, 0)");
    let log = std::fs::read(&fixture.server.binlogs()[0]).unwrap();
    let flashback = |log: &[u8]| {
        fixture
            .home
            .program()
            .args(["decode", "-", "--flashback"])
            .stdin(log)
            .run()
    };
    let commit_size = 31;
    let unfinished = flashback(&log[..log.len() - commit_size]).exits(0);
    unfinished
        .says("`id` = 5")
        .never_says("`id` = 6")
        .says("end is not in the range");
    assert_eq!(
        flashback(&log[..log.len() - 1])
            .exits(1)
            .says("truncated")
            .stdout,
        ""
    );
}

fn a_deleted_table_comes_back_and_later_changes_are_told(version: Version) {
    let fixture = Fixture::new(
        version,
        "CREATE TABLE t (id INT PRIMARY KEY, name VARCHAR(9)); CREATE TABLE other (id INT);
         INSERT INTO t VALUES (1, 'ann'), (2, 'bob')",
    );
    fixture
        .server
        .run("DELETE FROM t; INSERT INTO other VALUES (1); INSERT INTO t VALUES (3, 'cy')");
    let top = fixture
        .live()
        .args(["--stats", "--top", "1"])
        .json()
        .run()
        .exits(0);
    let gtid = top.records_of("transaction")[0]["gtid"].clone();
    let undo = fixture
        .live()
        .args(["--flashback", "--at", gtid.as_str().unwrap()])
        .run()
        .exits(0);
    undo.says("INSERT INTO `d`.`t` (`id`, `name`) VALUES\n  (2, 'bob'),\n  (1, 'ann');\nCOMMIT;")
        .says("d.t was changed again after the range");
    let script = format!("{}SELECT @@time_zone, @@character_set_client", undo.stdout);
    fixture
        .client("latin1", &script)
        .exits(0)
        .says("+05:30\tlatin1");
    assert_eq!(
        fixture
            .server
            .value("SELECT GROUP_CONCAT(name ORDER BY t.id) FROM t, other"),
        "ann,bob,cy"
    );
}

fn what_cannot_be_undone_is_refused_before_any_sql(version: Version) {
    let fixture = Fixture::new(
        version,
        "CREATE TABLE fine (id INT); CREATE TABLE t (id INT PRIMARY KEY, v INT, b BLOB); CREATE DATABASE e;
         CREATE TABLE `a\\b` (id INT); INSERT INTO t VALUES (1, 1, 'b')",
    );
    let only_fine = || {
        fixture
            .live()
            .args(["--flashback", "--tables", "d.fine"])
            .run()
    };
    for image in ["MINIMAL", "NOBLOB"] {
        fixture.server.reset_binlogs();
        fixture.server.run(format!(
            "INSERT INTO fine VALUES (1); SET binlog_row_image = {image}; UPDATE t SET v = v + 1"
        ));
        let refused = fixture.live().arg("--flashback").run().exits(3);
        assert_eq!(refused.says("d.t has a partial row image").stdout, "");
    }
    let unnamed = fixture.files().arg("--flashback").run().exits(3);
    assert_eq!(unnamed.says("binlog_row_metadata=FULL").stdout, "");

    fixture.refuses(
        "SET binlog_format = STATEMENT; UPDATE t SET v = 9",
        "a write to d.t in statement format",
    );
    only_fine()
        .exits(0)
        .says("DELETE FROM `d`.`fine`")
        .says("other tables in statement format");
    fixture.refuses("INSERT INTO `a\\b` VALUES (1)", "backslash");
    for (ddl, cause) in [
        ("TRUNCATE t", "DDL on d.t"),
        ("ALTER TABLE t ADD c INT", "--until binlog.000001:"),
        ("RENAME TABLE t TO u", "DDL on d.t"),
        ("DROP DATABASE e", "drops the database e"),
    ] {
        fixture.refuses(ddl, cause);
        only_fine().exits(0).says("DELETE FROM `d`.`fine`");
    }

    let log = std::fs::read(&fixture.server.binlogs()[0]).unwrap();
    let with_gap = fixture
        .files()
        .arg(fixture.home.write("binlog.000003", log));
    with_gap
        .arg("--flashback")
        .run()
        .exits(3)
        .says("does not follow");
    for options in [
        ["--flashback", "--format=json"],
        ["--format=sql", "--stats"],
        ["--format=sql", "--follow"],
    ] {
        fixture.live().args(options).run().exits(2);
    }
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

fn sequences_are_left_alone_and_versioned_tables_refused(version: Version) {
    let fixture = Fixture::new(
        version,
        "CREATE TABLE fine (id INT); CREATE SEQUENCE s; CREATE TABLE implicit (id INT) WITH SYSTEM VERSIONING;
         CREATE TABLE explicit (id INT, a TIMESTAMP(6) AS ROW START, b TIMESTAMP(6) AS ROW END, PERIOD FOR SYSTEM_TIME (a, b)) WITH SYSTEM VERSIONING",
    );
    fixture.server.run("INSERT INTO fine VALUES (NEXTVAL(s))");
    let undo = fixture.live().arg("--flashback").run().exits(0);
    fixture
        .client("utf8mb4", &undo.says("d.s is not wound back").stdout)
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
