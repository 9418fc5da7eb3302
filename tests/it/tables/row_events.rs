//! A `BINLOG` statement heeds the applier's settings. None may make a repair do more, or less.

use sandbox::{OnError, Pair, Relay, Setup, Version, When};

use crate::support::kinds::{BY_HAND, alarms, computes_generated_columns};
use crate::support::scenario::{seeded_with, v_of};
use crate::support::{Finished, Home};

test_on!(core: a_row_that_gets_in_the_way_is_never_replaced, generated_values_are_stored_or_the_row_is_refused);
test_on!([mariadb_10_5, mariadb_10_11, mariadb_11_8]: a_setting_that_would_fire_them_is_named);
test_on!([mariadb_10_11, mysql_5_7]: a_rewritten_schema_is_refused);
test_on!(main: a_row_beyond_the_packet_size_is_refused, upstream_still_refuses_triggers);

const AUDIT: [&str; 4] = ["--audit", "--allow-triggers", "--wait", "0s"];

fn missing_row_1(setup: Setup) -> Pair {
    let pair = seeded_with(setup);
    pair.replicate(format!(
        "ALTER TABLE t ADD UNIQUE (v); {} {BY_HAND} UPDATE t SET note = 'new'",
        alarms("t")
    ));
    pair.replica
        .drift(format!("{BY_HAND} DELETE FROM t WHERE id = 1"));
    pair
}

fn audit(pair: &Pair) -> Finished {
    Home::new().repair(pair).args(AUDIT).run()
}

fn a_row_that_gets_in_the_way_is_never_replaced(version: Version) {
    for on_error in [OnError::Idempotent, OnError::Skip, OnError::Stop] {
        let pair = missing_row_1(Setup::new(version).on_error(on_error));
        let (home, relay) = (Home::new(), Relay::to(&pair.replica));
        let insert = relay.pause(When::sends("SAVEPOINT"));
        let program = home.program().dsns(&relay.dsn(), &pair.source.dsn());
        let mut running = program
            .stating_rewrites(&pair.replica)
            .json()
            .args(AUDIT)
            .spawn();
        running.reach(&insert);
        pair.replica.drift(format!(
            "{BY_HAND} INSERT INTO t VALUES (9, 10, 'in the way')"
        ));
        insert.release();

        let run = running.finish().exits(3);
        assert_eq!(run.summary()["writes"]["committed"], 0, "{on_error:?}");
        assert_eq!(
            [1, 9].map(|id| v_of(&pair.replica, id)),
            [None, Some(10)],
            "{on_error:?}"
        );
        assert_eq!(audit(&pair).exits(0).keys("repaired"), ["t:1", "t:9"]);
        pair.assert_same();
    }
}

fn a_setting_that_would_fire_them_is_named(version: Version) {
    let pair = missing_row_1(Setup::new(version));
    let set = |value| {
        pair.replica
            .run(format!("SET GLOBAL slave_run_triggers_for_rbr = {value}"))
    };
    set("ENFORCE");
    audit(&pair)
        .exits(3)
        .says("slave_run_triggers_for_rbr=ENFORCE");
    assert_eq!(v_of(&pair.replica, 1), None);
    // The source has triggers too, so the applier fires none.
    set("YES");
    assert_eq!(audit(&pair).exits(0).keys("repaired"), ["t:1"]);
    pair.assert_same();

    // This one it does fire, and the row is meant to differ.
    pair.replica
        .drift("CREATE TRIGGER own BEFORE INSERT ON gate FOR EACH ROW SET NEW.passed = 99");
    pair.replicate("INSERT INTO gate VALUES (3, 0)");
    audit(&pair).exits(3).says("slave_run_triggers_for_rbr=YES");
    assert_eq!(
        pair.replica.number("SELECT passed FROM gate WHERE id = 3"),
        99
    );
}

fn a_rewritten_schema_is_refused(version: Version) {
    let setup = Setup::new(version).replica_flag("--replicate-rewrite-db=a->b");
    let pair = setup.replica_flag("--replicate-rewrite-db=b->c").start();
    let table = |schema| {
        format!(
            "CREATE DATABASE {schema}; USE {schema}; CREATE TABLE t (id INT PRIMARY KEY, v INT);"
        )
    };
    pair.source.drift(table("a") + "DO 0");
    pair.replica.drift(format!(
        "{} {} {} ALTER TABLE c.t ENGINE = MyISAM",
        table("c"),
        table("b"),
        alarms("t")
    ));
    pair.replicate("USE a; INSERT INTO t VALUES (1, 1)");
    pair.replica.drift(format!("{BY_HAND} DELETE FROM b.t"));
    audit(&pair).exits(3).says("replicate-rewrite-db");
    assert_eq!(pair.replica.number("SELECT COUNT(*) FROM c.t"), 0);
}

fn a_row_beyond_the_packet_size_is_refused(version: Version) {
    let pair = Pair::start(version);
    pair.replicate(format!(
        "CREATE TABLE t (id INT PRIMARY KEY, v INT, b LONGBLOB); {} {BY_HAND}
         INSERT INTO t VALUES (1, 1, REPEAT('x', 1000000)), (2, 2, REPEAT('x', 500000))",
        alarms("t")
    ));
    pair.replica.drift(format!(
        "{BY_HAND} DELETE FROM t; SET GLOBAL max_allowed_packet = 1048576"
    ));
    let run = audit(&pair).exits(3);
    assert!(
        run.row("t:1")
            .reason
            .unwrap()
            .contains("max_allowed_packet")
    );
    assert_eq!(run.keys("repaired"), ["t:2"]);
}

fn upstream_still_refuses_triggers(version: Version) {
    let pair = missing_row_1(Setup::new(version));
    let logged = pair.source.binlog_position();
    let run = Home::new()
        .repair(&pair)
        .args(AUDIT)
        .args(["--repair-on", "upstream"])
        .run();
    run.exits(3).says("t_INSERT").says("use --repair-on local");
    assert_eq!(pair.source.binlog_position(), logged);
}

fn generated_values_are_stored_or_the_row_is_refused(version: Version) {
    for (on_both, on_replica) in [
        (", g INT AS (v * 2) VIRTUAL, KEY (g)", "DO 0"),
        (
            "",
            "ALTER TABLE t ADD g INT AS (v * 2) STORED, ADD own INT DEFAULT 7, ADD KEY (g)",
        ),
    ] {
        let (pair, home) = (Pair::start(version), Home::new());
        pair.replicate(format!(
            "CREATE TABLE t (id INT PRIMARY KEY, v INT {on_both})"
        ));
        pair.replica.drift(on_replica);
        pair.replicate("INSERT INTO t (id, v) VALUES (1, 1), (2, 2)");
        let damage = || {
            pair.replica.drift(format!(
                "{BY_HAND} UPDATE t SET v = 9; DELETE FROM t WHERE id = 2"
            ))
        };
        let indexed = || {
            pair.replica
                .lines("SELECT id, g FROM t FORCE INDEX (g) WHERE g > 0 ORDER BY g")
        };
        damage();
        home.repair(&pair).args(AUDIT).run().exits(0);
        pair.replicate(alarms("t") + "DO 0");

        let undo = home.program().args([
            "undo",
            "last",
            "--allow-triggers",
            "--local",
            &pair.replica.dsn(),
        ]);
        if computes_generated_columns(version) {
            undo.run().exits(0);
            assert_eq!(indexed(), ["1|18"]);
            audit(&pair).exits(0);
            assert_eq!(indexed(), ["1|2", "2|4"]);
        } else {
            undo.run().exits(3).says("virtual column");
            damage();
            audit(&pair).exits(3).says("virtual column");
            assert_eq!(indexed(), ["1|18"]);
            let check = home
                .check_of(&pair.replica, &pair.source)
                .arg("--allow-triggers");
            check.run().exits(3).says("virtual column");
        }
        assert_eq!(pair.replica.lines("CHECK TABLE t"), ["d.t|check|status|OK"]);
    }
}
