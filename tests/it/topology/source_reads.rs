//! A SELECT on the source that is not of the moment that its position names.

use std::thread;

use sandbox::{Pair, Relay, Setup, Version, When, wait_until};

use crate::support::Home;
use crate::support::kinds::{assert_left_alone, audit};
use crate::support::scenario::{Gate, seeded, seeded_with, v_of};

test_on!(main:
    an_image_that_is_out_of_date_is_not_written,
    a_pending_partial_image_is_not_completed_from_one_that_is_out_of_date,
);
test_on!([mysql_5_7, mysql_8_4]: a_commit_that_has_only_been_logged_is_not_reverted);
test_on!(main:
    ddl_between_the_snapshot_and_the_select_is_seen,
    a_myisam_statement_that_is_not_logged_yet_is_not_copied,
    a_pending_rename_hides_no_trigger,
    a_rename_in_mid_round_hides_no_cascade,
);

const AUDIT: [&str; 3] = ["--audit", "--wait", "0s"];

/// Row 1 has no image that counts, since a statement has written it last.
fn write_by_statement(pair: &Pair) {
    pair.replicate("SET binlog_format = STATEMENT; UPDATE t SET v = 11 WHERE id = 1");
}

fn a_commit_that_has_only_been_logged_is_not_reverted(version: Version) {
    let pair = seeded_with(Setup::new(version).file_position());
    let (home, relay) = (Home::new(), Relay::to(&pair.source));
    pair.source
        .run("SET GLOBAL binlog_group_commit_sync_delay = 1000000");
    // Each try has one second for the run, and only one that fitted into it counts.
    let mut value = 10;
    wait_until("a run within the delay of a commit", || {
        value += 1;
        let update =
            format!("SET binlog_format = STATEMENT; UPDATE t SET v = {value} WHERE id = 1");
        let before_snapshot = relay.pause(When::sends("Com_reset"));
        let program = home.program().dsns(&pair.replica.dsn(), &relay.dsn());
        let mut running = program.json().args(AUDIT).spawn();
        running.reach(&before_snapshot);
        thread::scope(|scope| {
            scope.spawn(|| pair.source.run(&update));
            wait_until("the replica to have the commit", || {
                v_of(&pair.replica, 1) == Some(value)
            });
            before_snapshot.release();
            let run = running.finish();
            assert_eq!(v_of(&pair.replica, 1), Some(value));
            run.keys("deferred") == ["t:1"]
        })
    });
}

fn ddl_between_the_snapshot_and_the_select_is_seen(version: Version) {
    let pair = seeded(version);
    pair.replicate("CREATE TABLE n LIKE t; INSERT INTO n VALUES (1, 77, 'other')");
    write_by_statement(&pair);
    let gate = Gate::hold_back(&pair);
    let (home, relay) = (Home::new(), Relay::to(&pair.source));
    let select = relay.pause(When::sends("FROM `d`.`t`"));
    let program = home.program().dsns(&pair.replica.dsn(), &relay.dsn());
    let mut running = program.json().args(AUDIT).args(["--tables", "d.t"]).spawn();
    running.reach(&select);
    pair.source.run("RENAME TABLE t TO o, n TO t");
    select.release();

    assert_eq!(running.finish().summary()["writes"]["committed"], 0);
    gate.open();
    pair.assert_same();
}

fn a_myisam_statement_that_is_not_logged_yet_is_not_copied(version: Version) {
    let setup = Setup::new(version).file_position();
    let pair = seeded_with(match version.is_mysql() {
        true => setup.flag("--enforce-gtid-consistency=OFF"),
        false => setup,
    });
    pair.source.drift("ALTER TABLE t ENGINE = MyISAM");
    write_by_statement(&pair);
    pair.source.run("SET GLOBAL binlog_format = MIXED");
    let mut open = pair.source.session();
    open.run(format!(
        "SET binlog_format = STATEMENT; BEGIN; {}; UPDATE t SET v = v + 100 WHERE id = 1",
        Gate::PASS
    ));

    let run = Home::new().repair(&pair).args(AUDIT).run().exits(3);
    assert!(run.row("t:1").reason.unwrap().contains("binlog_format=ROW"));
    open.run("COMMIT");
    pair.sync();
    assert_eq!(v_of(&pair.replica, 1), Some(111));
}

fn a_pending_rename_hides_no_trigger(version: Version) {
    let pair = seeded(version);
    pair.replicate(
        "CREATE TABLE o (id INT PRIMARY KEY);
         CREATE TRIGGER counts AFTER INSERT ON o FOR EACH ROW UPDATE t SET v = v + 1 WHERE id = 1",
    );
    write_by_statement(&pair);
    let gate = Gate::hold_back(&pair);
    pair.source
        .run("RENAME TABLE o TO o2; SET binlog_format = STATEMENT; INSERT INTO o2 VALUES (1)");
    let run = Home::new().repair(&pair).args(AUDIT).run();
    assert_eq!(run.summary()["writes"]["committed"], 0);
    gate.open();
    pair.assert_same();
}

fn a_rename_in_mid_round_hides_no_cascade(version: Version) {
    let pair = seeded(version);
    pair.replicate(
        "CREATE TABLE c (id INT PRIMARY KEY, t INT, FOREIGN KEY (t) REFERENCES t (id) ON DELETE CASCADE);
         INSERT INTO c VALUES (1, 1); ALTER TABLE c ADD x INT",
    );
    pair.channel().stop_applier();
    let gate = Gate::close(&pair.replica);
    pair.source.run(format!(
        "RENAME TABLE t TO t2; {}; DELETE FROM t2",
        [Gate::PASS; 12].join(";")
    ));
    let (home, relay) = (Home::new(), Relay::to(&pair.replica));
    let read = relay.pause(When::sends("SHOW CREATE TABLE `d`.`c`"));
    let program = home.program().dsns(&relay.dsn(), &pair.source.dsn());
    let mut running = program.json().args(AUDIT).args(["--tables", "d.c"]).spawn();
    running.reach(&read);
    pair.channel().start_applier();
    gate.wait_for_applier();
    read.release();

    assert_eq!(running.finish().summary()["writes"]["committed"], 0);
    gate.open();
    pair.assert_same();
}

/// As after a failover to a server that was repaired, or that ran without `log_slave_updates`.
fn an_image_that_is_out_of_date_is_not_written(version: Version) {
    let pair = Pair::start(version);
    pair.replicate(
        "CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 1), (2, 2)",
    );
    for server in [&pair.source, &pair.replica] {
        server.drift("UPDATE t SET v = 500 WHERE id = 1; DELETE FROM t WHERE id = 2");
    }
    assert_eq!(audit(&pair).exits(0).count("in-sync"), 2);

    pair.channel().stop_applier();
    for pending in [
        "SET binlog_format = STATEMENT; UPDATE t SET v = v + 1",
        "ALTER TABLE t ADD w INT",
    ] {
        pair.source.run(pending);
        assert_left_alone(&pair, "differs from its last row image");
    }
    pair.channel().start_applier();
    pair.assert_same();
}

fn a_pending_partial_image_is_not_completed_from_one_that_is_out_of_date(version: Version) {
    let pair = Pair::start(version);
    pair.replicate(
        "CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 1), (2, 1), (3, 1)",
    );
    for server in [&pair.source, &pair.replica] {
        server.drift("UPDATE t SET v = 500");
    }
    pair.channel().stop_applier();
    pair.source.run(
        "SET binlog_row_image = MINIMAL; UPDATE t SET id = 11 WHERE id = 1;
         UPDATE t SET v = v + 1 WHERE id = 2; DELETE FROM t WHERE id = 3",
    );
    assert_eq!(audit(&pair).summary()["writes"]["committed"], 0);
    pair.channel().start_applier();
    pair.assert_same();
}
