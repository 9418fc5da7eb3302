//! What is said about a stop: no secret, and advice that can be followed without harm.

use std::fs;

use sandbox::{OnError, Setup, Version};

use super::{assert_stopped, assert_through, resume, starts, stop_on, strict};
use crate::check::{as_patcher, create_documented_accounts};
use crate::support::Home;
use crate::support::scenario::{forbid_writes, seeded_with};

test_on!(core: a_failed_account_statement_shows_no_password);
test_on!(main:
    a_workers_message_is_shown_without_its_password,
    a_dropped_trigger_holds_the_applier_back,
    a_replica_without_the_sources_trigger_is_started_on_row_events,
    a_stop_on_rows_that_are_right_names_other_causes,
    a_stop_on_a_lock_says_what_gets_it_through,
);
test_on!(mariadb: a_dropped_trigger_is_missed_with_the_documented_grants);
test_on!(mysql: a_contradiction_in_the_accounts_shows_no_hash);

fn assert_no_secret(setup: Setup) {
    let (pair, home) = (seeded_with(setup.on_error(OnError::Stop)), Home::new());
    let create = "CREATE USER app@localhost IDENTIFIED BY 'hunter2'";
    pair.replica.drift(create);
    assert_eq!(stop_on(&pair, create), 1396);
    let hash = (pair.source)
        .value("SELECT RIGHT(authentication_string, 20) FROM mysql.user WHERE user = 'app'");

    let text = || {
        let program = home.program().stating_rewrites(&pair.replica);
        program.dsns(&pair.replica.dsn(), &pair.source.dsn())
    };
    let mut following = text().args(["--follow", "--resume"]).spawn();
    following.wait_for_output("The replica says");
    let runs = [
        following.terminate(),
        resume(&home, &pair).run().exits(3),
        text().args(["--resume", "-v"]).run().exits(3),
        home.check_of(&pair.replica, &pair.source).run(),
    ];
    runs[1].says("Operation CREATE USER failed");
    for secret in ["hunter2", &hash] {
        for run in &runs {
            run.never_says(secret);
        }
        for file in home.files() {
            assert!(!String::from_utf8_lossy(&fs::read(file).unwrap()).contains(secret));
        }
    }
}

fn a_failed_account_statement_shows_no_password(version: Version) {
    assert_no_secret(Setup::new(version));
}

fn a_workers_message_is_shown_without_its_password(version: Version) {
    assert_no_secret(Setup::new(version).workers(2));
}

fn a_contradiction_in_the_accounts_shows_no_hash(version: Version) {
    let pair = strict(version);
    pair.replicate(
        "CREATE TABLE mysql.logins (id INT PRIMARY KEY, v INT, Password TEXT);
         INSERT INTO mysql.logins VALUES (1, 1, 'hunter2')",
    );
    pair.source.drift("UPDATE mysql.logins SET v = 2");
    pair.replica.drift("DELETE FROM mysql.logins");
    let home = Home::new();
    let text = home.program().dsns(&pair.replica.dsn(), &pair.source.dsn());
    let runs = [text, home.repair(&pair)].map(|program| program.arg("--audit").run());
    pair.replicate("DROP TABLE mysql.logins");
    runs[0].says("v=2").never_says("hunter2");
    runs[1].says("\"v\":2").never_says("hunter2");
}

fn a_dropped_trigger_holds_the_applier_back(version: Version) {
    const TRIGGER: &str = "CREATE TRIGGER counted AFTER INSERT ON t FOR EACH ROW \
                           UPDATE gate SET passed = passed + 1 WHERE id = 2";
    let (pair, home) = (strict(version), Home::new());
    pair.replicate(TRIGGER);
    pair.source.run("SET GLOBAL binlog_format = MIXED");
    pair.replica.drift("DELETE FROM t WHERE id = 1");
    stop_on(
        &pair,
        "SET binlog_format = ROW; UPDATE t SET v = 11 WHERE id = 1;
         SET binlog_format = MIXED; INSERT INTO t VALUES (6, 60, 'six')",
    );
    resume(&home, &pair).run().exits(3).says("--allow-triggers");

    // An operator who drops the trigger instead is held back, however often they try.
    pair.replica.drift("DROP TRIGGER counted");
    for _ in 0..2 {
        let run = resume(&home, &pair).run().exits(3);
        run.says("lacks the source's trigger counted");
        assert_stopped(&pair);
    }
    // The backlog keeps its statement, whatever the source logs from now on.
    pair.source.run("SET GLOBAL binlog_format = ROW");
    let run = resume(&home, &pair).run().exits(3);
    run.says("lacks the source's trigger counted");
    assert_stopped(&pair);

    pair.replica.drift(TRIGGER);
    assert_eq!(starts(&resume(&home, &pair).run()), 1);
    assert_through(&pair);
}

fn a_dropped_trigger_is_missed_with_the_documented_grants(version: Version) {
    let (pair, home) = (strict(version), Home::new());
    create_documented_accounts(&pair);
    pair.replica
        .drift("GRANT REPLICATION SLAVE ADMIN ON *.* TO patcher");
    pair.source
        .drift("CREATE TRIGGER doubled BEFORE INSERT ON t FOR EACH ROW SET NEW.v = 2 * NEW.v");
    pair.source.run("SET GLOBAL binlog_format = MIXED");
    pair.replica.drift("DELETE FROM t WHERE id = 1");
    stop_on(
        &pair,
        "SET binlog_format = ROW; UPDATE t SET v = 11 WHERE id = 1",
    );
    let run = as_patcher(home.program().arg("--resume"), &pair).run();
    run.exits(3).says("lacks a trigger that the source has");
    assert_stopped(&pair);
}

fn a_replica_without_the_sources_trigger_is_started_on_row_events(version: Version) {
    let (pair, home) = (strict(version), Home::new());
    pair.replicate("CREATE TABLE heartbeat (id INT PRIMARY KEY)");
    pair.source
        .drift("CREATE TRIGGER doubled BEFORE INSERT ON t FOR EACH ROW SET NEW.v = 2 * NEW.v");
    pair.replica.drift("DELETE FROM t WHERE id = 1");
    stop_on(
        &pair,
        "UPDATE t SET v = 11 WHERE id = 1; INSERT INTO t VALUES (6, 30, 'six');
         SET binlog_format = STATEMENT; INSERT INTO heartbeat VALUES (1)",
    );
    assert_eq!(starts(&resume(&home, &pair).run().exits(0)), 1);
    assert_through(&pair);
}

fn a_stop_on_rows_that_are_right_names_other_causes(version: Version) {
    let (pair, home) = (strict(version), Home::new());
    pair.replicate("CREATE TABLE child (id INT PRIMARY KEY); INSERT INTO child VALUES (1)");
    pair.replica.drift(
        "ALTER TABLE child ADD CONSTRAINT own FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE",
    );
    let both = "BEGIN; DELETE FROM t WHERE id = 1; DELETE FROM child; COMMIT";
    assert_eq!(stop_on(&pair, both), 1032);
    let run = resume(&home, &pair).run().exits(3);
    run.says("a cascading foreign key or a trigger that only the replica has");

    pair.replica.drift("ALTER TABLE child DROP FOREIGN KEY own");
    resume(&home, &pair).run().exits(0);
    assert_through(&pair);
}

fn a_stop_on_a_lock_says_what_gets_it_through(version: Version) {
    let (pair, home) = (strict(version), Home::new());
    pair.channel().stop();
    pair.replica
        .run("SET GLOBAL innodb_lock_wait_timeout = 1, GLOBAL slave_transaction_retries = 0");
    pair.channel().start();
    let holder = forbid_writes(&pair.replica, "t WHERE id = 1");
    assert_eq!(stop_on(&pair, "UPDATE t SET v = 11 WHERE id = 1"), 1205);
    let run = resume(&home, &pair).run().exits(3);
    run.says("another session on the replica holds locks");

    drop(holder);
    resume(&home, &pair).run().exits(0);
    assert_through(&pair);
}
