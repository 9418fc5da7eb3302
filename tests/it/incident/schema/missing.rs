//! A schema, a table or a column that the replica lacks, or has in another type.

use std::sync::atomic::{AtomicBool, Ordering};

use sandbox::{OnError, Relay, Setup, Version, When};

use super::super::{assert_stopped, resume, stop_on, strict};
use super::{aside, assert_alike, assert_refused, repair_schema, two_pairs};
use crate::support::Home;
use crate::support::scenario::seeded_with;

test_on!(core: a_table_is_created_and_filled_as_of_the_position, columns_are_altered_and_their_values_saved);
test_on!(main:
    a_schema_is_created_with_all_its_tables,
    later_ddl_leaves_the_definition_unproven,
    a_table_that_statements_write_is_proven_afterwards,
    wrong_rows_are_not_let_spread,
    a_killed_run_is_finished_by_the_next,
    a_follower_creates_a_table_under_load,
    limits_and_guards_are_heeded_before_any_change,
    a_column_of_the_replicas_own_stays,
);
test_on!(mysql: super_read_only_is_lifted_only_on_request);

fn a_table_is_created_and_filled_as_of_the_position(version: Version) {
    for pair in two_pairs(version) {
        let home = Home::new();
        // These workers leave rows in doubt, which are then written after the triggers are there.
        let is_old = [Version::MySql5_7, Version::MySql8_0_21].contains(&version);
        let flag = (is_old && pair.source.gtids().is_empty()).then_some("--allow-triggers");
        pair.replicate(
            "CREATE TABLE `o``dd` (id INT AUTO_INCREMENT PRIMARY KEY, n INT, \
               kind ENUM('é', 'a,b)') CHARACTER SET latin1 DEFAULT 'é', UNIQUE KEY (n));
             CREATE TRIGGER second BEFORE INSERT ON `o``dd` FOR EACH ROW BEGIN SET NEW.n = NEW.n * 2; SET @a = 'é'; END;
             SET sql_mode = 'ANSI_QUOTES';
             CREATE TRIGGER first BEFORE INSERT ON `o``dd` FOR EACH ROW SET NEW.\"n\" = NEW.n + 1",
        );
        pair.replicate("INSERT INTO `o``dd` (n) VALUES (1), (2), (3)");
        pair.replica.drift("DROP TABLE `o``dd`");
        stop_on(
            &pair,
            "UPDATE `o``dd` SET n = 100 WHERE id = 1; DELETE FROM `o``dd` WHERE id = 2; INSERT INTO `o``dd` (n) VALUES (9)",
        );
        assert_refused(
            &pair,
            resume(&home, &pair),
            "would run on the replica: CREATE TABLE `d`.`o``dd`",
        );
        let run = repair_schema(&home, &pair)
            .args(flag)
            .arg("--dry-run")
            .run()
            .exits(4);
        run.says("would verify d.o`dd")
            .says("SET NEW.n = NEW.n * 2");
        assert!(home.files().is_empty());

        let run = repair_schema(&home, &pair).args(flag).run().exits(0);
        assert_eq!(run.keys("repaired").len(), 3);
        assert_alike(&pair);
        home.repair(&pair).run().exits(0);
    }
}

fn columns_are_altered_and_their_values_saved(version: Version) {
    for pair in two_pairs(version) {
        let home = Home::new();
        pair.replicate(
            "CREATE TABLE u (id INT PRIMARY KEY, a INT, b VARCHAR(9), c DATE, KEY (a)); \
             INSERT INTO u VALUES (1, 1, 'one', '2020-01-01'), (2, 2, 'two', '2020-01-02')",
        );
        pair.replica.drift(
            "ALTER TABLE u DROP a, ADD own TEXT AFTER b, MODIFY c VARCHAR(20); \
             UPDATE u SET own = 'mine', c = 'no date' WHERE id = 2",
        );
        let code = stop_on(&pair, "UPDATE u SET a = 5 WHERE id = 1");
        assert!([1677, 13146].contains(&code));
        assert_refused(
            &pair,
            resume(&home, &pair),
            "ALTER TABLE `d`.`u` DROP COLUMN `own`",
        );

        // Clients could then write between the copy and the change.
        pair.replica.run("SET GLOBAL read_only = 0");
        repair_schema(&home, &pair)
            .run()
            .exits(0)
            .says("LOCK TABLES");
        let saved = aside(&pair.replica, "CONCAT_WS('/', id, own, c)", "u");
        assert_eq!(saved, ["1/2020-01-01", "2/mine/no date"]);
        assert_alike(&pair);
    }
}

fn a_schema_is_created_with_all_its_tables(version: Version) {
    let (pair, home) = (strict(version), Home::new());
    pair.replicate(
        "CREATE DATABASE e CHARACTER SET latin1; USE e; CREATE TABLE parent (id INT PRIMARY KEY);
         CREATE TABLE child (id INT PRIMARY KEY, parent INT, FOREIGN KEY (parent) REFERENCES parent (id) ON DELETE CASCADE);
         CREATE TABLE quiet (note TEXT); INSERT INTO quiet VALUES ('a'), ('a');
         INSERT INTO parent VALUES (1), (2); INSERT INTO child VALUES (1, 1), (2, 2)",
    );
    pair.replica.drift("DROP DATABASE e");
    stop_on(
        &pair,
        "USE e; INSERT INTO child VALUES (3, 2); DELETE FROM parent WHERE id = 1; \
         CREATE TABLE later (id INT PRIMARY KEY, note TEXT); INSERT INTO later VALUES (1, '')",
    );
    assert_refused(&pair, repair_schema(&home, &pair), "--allow-inbound-fks");
    repair_schema(&home, &pair)
        .arg("--allow-inbound-fks")
        .run()
        .exits(0);
    assert_alike(&pair);

    // The stop is on DDL, which the applier can run once the schema is there.
    pair.replica.drift("DROP DATABASE e");
    assert_eq!(
        stop_on(&pair, "CREATE TABLE e.last (id INT PRIMARY KEY)"),
        1049
    );
    repair_schema(&home, &pair)
        .arg("--allow-inbound-fks")
        .run()
        .exits(0);
    assert_alike(&pair);
}

fn later_ddl_leaves_the_definition_unproven(version: Version) {
    for ddl in [
        "ALTER TABLE t ADD more INT",
        "RENAME TABLE t TO renamed",
        "CREATE TRIGGER g BEFORE INSERT ON t FOR EACH ROW SET @a = 1",
        "DROP DATABASE d",
    ] {
        let pair = strict(version);
        pair.replica.drift("DROP TABLE t");
        stop_on(&pair, &format!("UPDATE t SET v = 0; {ddl}"));
        assert_refused(&pair, repair_schema(&Home::new(), &pair), "may change d.t");
    }

    // The binlog does not have this one.
    let pair = strict(version);
    pair.replica.drift("DROP TABLE t");
    stop_on(&pair, "UPDATE t SET v = 0");
    pair.source.drift("ALTER TABLE t ADD more INT AFTER id");
    assert_refused(
        &pair,
        repair_schema(&Home::new(), &pair),
        "altered with sql_log_bin=0",
    );

    // It comes while the plan is being made.
    let (pair, home) = (strict(version), Home::new());
    pair.replica.drift("DROP TABLE t");
    stop_on(&pair, "UPDATE t SET v = 0");
    let relay = Relay::to(&pair.source);
    let trap = relay.pause(When::sends("SHOW CREATE TABLE `d`.`t`"));
    let program = home.program().dsns(&pair.replica.dsn(), &relay.dsn());
    let mut running = program.args(["--resume", "--repair-schema"]).spawn();
    running.reach(&trap);
    pair.source.run("ALTER TABLE t DROP note");
    trap.release();
    running
        .finish()
        .exits(3)
        .says("may change d.t")
        .never_says("running on");
}

fn a_table_that_statements_write_is_proven_afterwards(version: Version) {
    let (pair, home) = (strict(version), Home::new());
    for (damage, code) in [("DROP TABLE t", 1146), ("ALTER TABLE t DROP note", 1054)] {
        pair.replica.drift(damage);
        let statements =
            "SET binlog_format = STATEMENT; UPDATE t SET note = CONCAT(note, '!'), v = v + 1";
        assert_eq!(stop_on(&pair, statements), code);
        repair_schema(&home, &pair)
            .run()
            .exits(0)
            .says("do not rely on them until then");
        assert_alike(&pair);
    }
}

fn wrong_rows_are_not_let_spread(version: Version) {
    let (pair, home) = (strict(version), Home::new());
    pair.replica.drift("DROP TABLE t");
    let copy = "UPDATE gate SET passed = (SELECT SUM(v) FROM t)";
    stop_on(&pair, &format!("SET binlog_format = STATEMENT; {copy}"));
    repair_schema(&home, &pair).run().exits(0);
    assert_alike(&pair);

    // This one comes after the plan.
    pair.replica.drift("DROP TABLE t");
    stop_on(
        &pair,
        "SET binlog_format = STATEMENT; UPDATE t SET v = v + 1",
    );
    let relay = Relay::to(&pair.replica);
    let trap = relay.pause(When::sends(version.spell("START REPLICA SQL_THREAD")));
    let program = home.program().dsns(&relay.dsn(), &pair.source.dsn());
    let mut running = program.args(["--resume", "--repair-schema"]).spawn();
    running.reach(&trap);
    pair.source
        .run("SET binlog_format = STATEMENT; UPDATE gate SET passed = (SELECT COUNT(*) FROM t)");
    trap.release();
    running.finish().exits(0);
    pair.sync();
    assert_alike(&pair);

    pair.replica.drift("DROP TABLE t");
    stop_on(
        &pair,
        &format!("SET binlog_format = STATEMENT; UPDATE t SET v = v + 1; {copy}"),
    );
    assert_refused(
        &pair,
        repair_schema(&home, &pair),
        "other tables may depend on those rows",
    );
}

fn a_killed_run_is_finished_by_the_next(version: Version) {
    let (pair, home) = (strict(version), Home::new());
    for when in [
        When::sends("CREATE TABLE `d`.`t` ("),
        When::reply_to("CREATE TABLE `d`.`t` ("),
        When::sends("USE `d`"),
        When::sends(version.spell("START REPLICA SQL_THREAD")),
    ] {
        pair.replicate("DROP TRIGGER IF EXISTS g; CREATE TRIGGER g BEFORE INSERT ON t FOR EACH ROW SET NEW.v = 0");
        pair.replica.drift("DROP TABLE t");
        stop_on(&pair, "UPDATE t SET v = v + 1 WHERE id = 1");
        let relay = Relay::to(&pair.replica);
        let trap = relay.pause(when);
        let program = home.program().dsns(&relay.dsn(), &pair.source.dsn());
        let mut running = program.args(["--resume", "--repair-schema"]).spawn();
        running.reach(&trap);
        running.kill();
        trap.cut();

        resume(&home, &pair).run().exits(3);
        assert_stopped(&pair);
        repair_schema(&home, &pair).run().exits(0);
        assert_alike(&pair);
    }
}

fn a_follower_creates_a_table_under_load(version: Version) {
    let setup = Setup::new(version).on_error(OnError::Stop).workers(2);
    let (pair, home) = (seeded_with(setup), Home::new());
    let mut running = repair_schema(&home, &pair).arg("--follow").spawn();
    pair.replica.drift("DROP TABLE t");
    let is_started = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut session = pair.source.session();
            for id in (10..5000).take_while(|_| !is_started.load(Ordering::Relaxed)) {
                session.run(format!(
                    "INSERT INTO t VALUES ({id}, 0, ''); UPDATE t SET v = v + 1 WHERE id IN (1, {id} - 1); \
                     DELETE FROM t WHERE id = {id} - 5; DO SLEEP(0.005)"
                ));
            }
        });
        running.wait_for_output("started the SQL thread");
        is_started.store(true, Ordering::Relaxed);
    });
    pair.sync();
    assert_alike(&pair);
    running.terminate().exits(0);
}

fn limits_and_guards_are_heeded_before_any_change(version: Version) {
    let (pair, home) = (strict(version), Home::new());
    pair.replicate("CREATE TRIGGER g BEFORE INSERT ON gate FOR EACH ROW SET NEW.passed = 7");
    pair.replica
        .drift("DROP TABLE t; ALTER TABLE gate MODIFY passed TEXT");
    stop_on(&pair, "UPDATE t SET v = 0 WHERE id = 1");
    let run = || repair_schema(&home, &pair);
    assert_refused(&pair, run().option("--max-rows", "4"), "--max-rows 4");
    assert_refused(&pair, run().option("--ignore-tables", "d.t"), "--tables");
    assert_refused(
        &pair,
        run().option("--error-filter", "1032"),
        "--error-filter",
    );
    assert_refused(
        &pair,
        run().option("--repair-on", "upstream"),
        "--repair-on",
    );
    pair.replica.run("SET GLOBAL read_only = 0");
    pair.channel().stop_receiver();
    assert_refused(&pair, run(), "may have been promoted");
    pair.channel().start_receiver();
    run().option("--max-rows", "5").run().exits(0);

    stop_on(&pair, "UPDATE gate SET passed = 1");
    assert_refused(&pair, run(), "--allow-triggers");
    run().arg("--allow-triggers").run().exits(0);
    assert_alike(&pair);
}

fn a_column_of_the_replicas_own_stays(version: Version) {
    let pair = strict(version);
    pair.replica.drift("ALTER TABLE t MODIFY v TEXT, ADD own INT DEFAULT 7, ADD KEY own (own); UPDATE t SET own = id");
    stop_on(&pair, "UPDATE t SET v = 0 WHERE id = 1");
    repair_schema(&Home::new(), &pair).run().exits(0);
    assert_eq!(
        pair.replica
            .number("SELECT SUM(own) FROM t FORCE INDEX (own)"),
        15
    );
    pair.replica.drift("ALTER TABLE t DROP own");
    assert_alike(&pair);
}

fn super_read_only_is_lifted_only_on_request(version: Version) {
    let (pair, home) = (strict(version), Home::new());
    pair.replica.drift("DROP TABLE t");
    pair.replica.run("SET GLOBAL super_read_only = ON");
    stop_on(&pair, "UPDATE t SET v = 0 WHERE id = 1");
    assert_refused(&pair, repair_schema(&home, &pair), "--lift-super-read-only");
    repair_schema(&home, &pair)
        .arg("--lift-super-read-only")
        .run()
        .exits(0);
    assert_eq!(pair.replica.number("SELECT @@super_read_only"), 1);
    assert_alike(&pair);
}
