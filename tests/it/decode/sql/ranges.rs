//! Which transactions the SQL includes, and the ranges that are refused.

use sandbox::Version;

use super::{Fixture, log_names};

test_on!(main:
    only_what_committed_is_included,
    a_deleted_table_comes_back_and_later_changes_are_told,
    what_cannot_be_undone_is_refused_before_any_sql,
    the_tail_of_a_transaction_is_left_out,
);
test_on!(mariadb: an_empty_geometry_and_an_uncertain_savepoint_are_refused);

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
