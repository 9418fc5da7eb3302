//! DDL and account statements whose effect the replica has, wholly or in part.

use sandbox::{OnError, Pair, Relay, Setup, Version, When};

use super::super::{resume, stop_on, strict};
use super::{aside, assert_alike, assert_refused, every_setup, repair_schema};
use crate::support::scenario::seeded_with;
use crate::support::{Finished, Home};

test_on!(core: an_alter_is_completed_and_recorded_as_applied, accounts_become_the_sources);
test_on!(main:
    each_kind_of_ddl_is_got_through,
    what_is_in_the_way_is_kept,
    an_effect_that_cannot_be_proven_is_not_passed_over,
    a_kill_never_passes_over_a_second_transaction,
    replicas_below_are_named,
    what_a_definition_does_not_show_is_not_lost,
    the_counter_is_set_and_a_last_column_of_its_own_stays,
);

/// MariaDB would by default replace or pass over some of it, without a word.
fn exacting(version: Version) -> Pair {
    let pair = strict(version);
    if version.is_mariadb() {
        pair.replica.run("SET GLOBAL slave_ddl_exec_mode = STRICT");
    }
    pair
}

/// The replica has run `own`, and stops on the source's `statement`. A write follows that.
#[track_caller]
fn get_through(pair: &Pair, home: &Home, own: &str, statement: &str) -> Finished {
    pair.replica.drift(own);
    stop_on(
        pair,
        &format!("{statement}; UPDATE gate SET passed = passed + 1"),
    );
    repair_schema(home, pair).run().exits(0)
}

fn an_alter_is_completed_and_recorded_as_applied(version: Version) {
    for pair in every_setup(version).map(seeded_with) {
        let home = Home::new();
        pair.replicate("CREATE TABLE log (entry INT)");
        pair.replica
            .drift("ALTER TABLE t ADD a INT DEFAULT 1; UPDATE t SET a = 9 WHERE id = 2");
        let code = stop_on(
            &pair,
            "INSERT INTO log VALUES (1); ALTER TABLE t ADD a INT DEFAULT 2, ADD b TEXT, ADD KEY k (a), DROP note; \
             INSERT INTO log VALUES (2); UPDATE t SET b = 'new' WHERE id = 1",
        );
        assert_eq!(code, 1060);
        assert_refused(&pair, resume(&home, &pair), "add --repair-schema");

        repair_schema(&home, &pair).run().exits(0);
        assert_eq!(
            aside(&pair.replica, "CONCAT_WS('/', id, note, a)", "t")[1],
            "2/two/9"
        );
        assert_alike(&pair);
        home.repair(&pair).run().exits(0);

        // Nothing follows this one, and the second stop is not in the log when the run begins.
        pair.replica
            .drift("ALTER TABLE t DROP KEY k; ALTER TABLE log ADD KEY k (entry)");
        stop_on(
            &pair,
            "ALTER TABLE t DROP KEY k; ALTER TABLE log ADD KEY k (entry)",
        );
        repair_schema(&home, &pair).run().exits(0);
        assert_alike(&pair);
        home.repair(&pair).run().exits(0);
    }
}

fn each_kind_of_ddl_is_got_through(version: Version) {
    let (pair, home) = (exacting(version), Home::new());
    pair.replicate("CREATE TABLE a (id INT PRIMARY KEY); CREATE TABLE b LIKE a; CREATE TABLE c LIKE a; INSERT INTO c VALUES (1)");
    let same = |statement| (statement, statement);
    for (own, statement) in [
        (
            "CREATE DATABASE e CHARACTER SET latin1",
            "CREATE DATABASE e",
        ),
        same("DROP DATABASE e"),
        ("DROP TABLE a", "DROP TABLE a, b"),
        same("RENAME TABLE c TO renamed"),
        (
            "DROP TABLE renamed",
            "ALTER TABLE renamed ADD v INT DEFAULT 3",
        ),
        ("DROP TABLE renamed", "CREATE TABLE copy LIKE renamed"),
        (
            "CREATE INDEX k ON t (note)",
            "CREATE UNIQUE INDEX k ON t (v)",
        ),
        same("ALTER TABLE t CHANGE note remark VARCHAR(50)"),
        same("ALTER TABLE copy ADD CONSTRAINT f FOREIGN KEY (v) REFERENCES renamed (id)"),
        same("ALTER TABLE copy DROP FOREIGN KEY f"),
        (
            "CREATE TRIGGER g BEFORE INSERT ON t FOR EACH ROW SET @own = 1",
            "CREATE TRIGGER g BEFORE INSERT ON t FOR EACH ROW SET @a = 1",
        ),
        same("CREATE PROCEDURE p() DO 1"),
        same("DROP PROCEDURE p"),
        same("CREATE VIEW w AS SELECT 1 AS one"),
        same("DROP VIEW w"),
    ] {
        eprintln!("{statement}");
        get_through(&pair, &home, own, statement);
        if own.contains("@own") {
            assert!(aside(&pair.replica, "definition", "patcher_definitions")[0].contains("@own"));
        }
        assert_alike(&pair);
        let schemas = "SELECT SCHEMA_NAME, DEFAULT_COLLATION_NAME FROM information_schema.SCHEMATA ORDER BY 1";
        assert_eq!(pair.replica.lines(schemas), pair.source.lines(schemas));
    }
}

fn what_is_in_the_way_is_kept(version: Version) {
    let (pair, home) = (exacting(version), Home::new());
    let tables = "CREATE TABLE p (id INT PRIMARY KEY);
        CREATE TABLE c (id INT PRIMARY KEY, p INT, g INT, FOREIGN KEY (p) REFERENCES p (id),
          FOREIGN KEY (g) REFERENCES t (id) ON DELETE CASCADE)";
    let own = format!(
        "{tables}; INSERT INTO p VALUES (7); INSERT INTO c VALUES (8, 7, 1);
         CREATE TRIGGER own BEFORE INSERT ON p FOR EACH ROW SET @own = 1"
    );
    let later = "ALTER TABLE p ADD v INT; INSERT INTO p VALUES (1, 1); DELETE FROM t WHERE id = 1";
    let run = get_through(&pair, &home, &own, &format!("{tables}; {later}"));
    run.never_says("recorded as applied");
    assert_eq!(
        [
            aside(&pair.replica, "id", "p"),
            aside(&pair.replica, "id", "c")
        ],
        [["7"], ["8"]]
    );
    assert_eq!(
        aside(&pair.replica, "name", "patcher_definitions"),
        ["c", "own"]
    );

    let verify = home
        .program()
        .arg("verify")
        .dsns(&pair.replica.dsn(), &pair.source.dsn());
    verify.run().exits(0).says("has set it aside");
    assert_alike(&pair);
}

fn accounts_become_the_sources(version: Version) {
    let (pair, home) = (strict(version), Home::new());
    let accounts = |server: &sandbox::Server| {
        let users = server.lines("SELECT User FROM mysql.user WHERE User LIKE 'u_' ORDER BY 1");
        let shown = |user| {
            [
                format!("SHOW CREATE USER {user}"),
                format!("SHOW GRANTS FOR {user}"),
            ]
        };
        Vec::from_iter(users.iter().flat_map(shown).map(|it| server.lines(it)))
    };
    let create = "CREATE USER u1 IDENTIFIED BY 'hunter2', u2 IDENTIFIED BY 'hunter2'; GRANT SELECT ON d.* TO u1";
    let run = get_through(
        &pair,
        &home,
        "CREATE USER u1 IDENTIFIED BY 'former'",
        create,
    );
    for secret in ["hunter2", "former", "$A$", " '*"] {
        run.never_says(secret);
    }
    assert_eq!(
        (accounts(&pair.replica).len(), accounts(&pair.replica)),
        (4, accounts(&pair.source))
    );
    assert_eq!(aside(&pair.replica, "User", "account_1"), ["u1"]);
    assert_alike(&pair);

    get_through(&pair, &home, "DROP USER u2", "DROP USER u1, u2");
    assert!(accounts(&pair.replica).is_empty());
    assert_alike(&pair);
}

fn an_effect_that_cannot_be_proven_is_not_passed_over(version: Version) {
    for (own, statements, cause) in [
        (
            "ALTER TABLE t ADD a INT",
            "ALTER TABLE t ADD a INT; ALTER TABLE t MODIFY a TEXT",
            "may change d.t",
        ),
        (
            "ALTER TABLE t ADD a INT PARTITION BY HASH (id)",
            "ALTER TABLE t ADD a INT",
            "partitioning",
        ),
        (
            "CREATE USER u1",
            "CREATE USER u1; ALTER USER u1 IDENTIFIED BY 'x'",
            "may change the account u1",
        ),
        (
            "CREATE USER u1",
            "CREATE USER u2; RENAME USER u2 TO u1",
            "cannot prove",
        ),
    ] {
        let pair = strict(version);
        pair.replica.drift(own);
        stop_on(&pair, statements);
        let position = pair.channel().status().applied();
        assert_refused(&pair, repair_schema(&Home::new(), &pair), cause);
        assert_eq!(pair.channel().status().applied(), position);
    }
}

fn a_kill_never_passes_over_a_second_transaction(version: Version) {
    for setup in [Setup::new(version), Setup::new(version).file_position()] {
        let (pair, home) = (seeded_with(setup.on_error(OnError::Stop)), Home::new());
        pair.replicate("CREATE TABLE log (entry INT)");
        let pass = match version.is_mysql() && !pair.source.gtids().is_empty() {
            true => "SET gtid_next",
            false => "CHANGE ",
        };
        let points = [
            When::reply_to("ALTER TABLE `d`.`t`"),
            When::sends(pass),
            When::reply_to(pass),
            When::sends(version.spell("START REPLICA SQL_THREAD")),
        ];
        for (n, when) in points.into_iter().enumerate() {
            pair.replica.drift(format!("ALTER TABLE t ADD a{n} INT"));
            stop_on(
                &pair,
                &format!(
                    "ALTER TABLE t ADD a{n} INT DEFAULT 1, ADD b{n} INT; ALTER TABLE gate ADD c{n} INT; INSERT INTO log VALUES ({n})"
                ),
            );
            let relay = Relay::to(&pair.replica);
            let trap = relay.pause(when);
            let program = home.program().dsns(&relay.dsn(), &pair.source.dsn());
            let mut running = program.args(["--resume", "--repair-schema"]).spawn();
            running.reach(&trap);
            running.kill();
            trap.cut();
            repair_schema(&home, &pair).run().exits(0);
            assert_alike(&pair);
        }
    }
}

fn replicas_below_are_named(version: Version) {
    let (pair, home) = (strict(version), Home::new());
    let below = Setup::new(version).replica_of(&pair.replica);
    let statement = "ALTER TABLE t ADD KEY k (v)";
    let run = get_through(&pair, &home, statement, statement);
    run.says(&format!("own replicas (server_id {})", below.server_id()));
}

fn what_a_definition_does_not_show_is_not_lost(version: Version) {
    const CUT_OVER: &str = "RENAME TABLE t TO t_old, t_new TO t";
    const TRIGGER: &str =
        "CREATE TRIGGER g AFTER INSERT ON t FOR EACH ROW UPDATE gate SET passed = 1";
    let by_statement = |statements| format!("SET binlog_format = STATEMENT; {statements}");
    let cases: [[&str; 4]; 6] = [
        [
            "CREATE TABLE c (p INT, FOREIGN KEY (p) REFERENCES t (id) ON DELETE CASCADE)",
            "DROP TABLE t_new",
            CUT_OVER,
            "other triggers or children",
        ],
        [
            TRIGGER,
            "DROP TABLE t_new",
            CUT_OVER,
            "other triggers or children",
        ],
        [
            "CREATE TABLE copy LIKE t",
            "DROP TABLE t_new",
            &by_statement(format!(
                "{CUT_OVER}; UPDATE t SET v = 1; INSERT INTO copy SELECT * FROM t"
            )),
            "other tables may depend on those rows",
        ],
        [
            TRIGGER,
            "DROP TABLE t",
            &by_statement("INSERT INTO t VALUES (9, 9, ''); DROP TRIGGER g".to_owned()),
            "other tables may depend on those rows",
        ],
        [
            "ALTER TABLE t ADD mood ENUM('a', '😀') CHARSET utf8mb4",
            "DROP TABLE t",
            "DELETE FROM t",
            "4-byte character",
        ],
        [
            "DO 0",
            "ALTER TABLE t ADD KEY k (note), ADD KEY own (v)",
            "ALTER TABLE t CHANGE v w INT, ADD KEY k (note)",
            "name of a column",
        ],
    ];
    for [shared, own, statement, cause] in cases {
        eprintln!("{statement}");
        let (pair, home) = (strict(version), Home::new());
        pair.replicate(format!("CREATE TABLE t_new LIKE t; {shared}"));
        pair.replica.drift(own);
        stop_on(&pair, statement);
        let run = repair_schema(&home, &pair).args(["--allow-triggers", "--allow-inbound-fks"]);
        assert_refused(&pair, run, cause);
    }
}

fn the_counter_is_set_and_a_last_column_of_its_own_stays(version: Version) {
    let (pair, home) = (strict(version), Home::new());
    pair.replicate(
        "CREATE TABLE n (id INT AUTO_INCREMENT PRIMARY KEY, v INT); INSERT INTO n VALUES (1, 1)",
    );
    let own = "ALTER TABLE n ADD KEY k (v), ADD own INT DEFAULT 7";
    get_through(
        &pair,
        &home,
        own,
        "ALTER TABLE n ADD w INT, ADD KEY k (v), AUTO_INCREMENT = 5000",
    );
    pair.replica.drift("INSERT INTO n (v) VALUES (2)");
    let rows = pair.replica.lines("SELECT id, own FROM n ORDER BY id");
    assert_eq!(rows, ["1|7", "5000|7"]);
}
