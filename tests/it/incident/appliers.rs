//! Every kind of applier is found where it stopped, and brought back.

use sandbox::{OnError, Pair, Setup, Version, wait_until};

use super::{assert_stopped, assert_through, resume, starts, stop_on};
use crate::support::Home;
use crate::support::scenario::{Gate, seeded_with, v_of};

test_on!(core: serial_by_gtid, parallel_by_gtid, serial_by_position, parallel_by_position);
test_on!([mysql_5_7, mysql_8_0, mysql_8_4]: gaps_by_gtid, gaps_by_position);
test_on!(mariadb: a_domain_that_ran_ahead);
test_on!(main: a_named_channel, several_workers_fail_at_once);
test_on!([mysql_5_7]: an_alter_just_before_the_failure);

fn setup(version: Version) -> Setup {
    Setup::new(version).on_error(OnError::Stop)
}

fn serial_by_gtid(version: Version) {
    incident(&seeded_with(setup(version)));
}

fn parallel_by_gtid(version: Version) {
    incident(&seeded_with(setup(version).workers(4)));
}

fn serial_by_position(version: Version) {
    incident(&seeded_with(setup(version).file_position()));
}

fn parallel_by_position(version: Version) {
    incident(&seeded_with(setup(version).file_position().workers(4)));
}

fn a_named_channel(version: Version) {
    incident(&seeded_with(setup(version).channel("east")));
}

/// With no error log, so that only the replica's status can lead the way.
fn incident(pair: &Pair) {
    let home = Home::new();
    let empty_log = home.write("empty.log", "");
    pair.replica.drift(
        "DELETE FROM t WHERE id IN (2, 4); INSERT INTO t VALUES (6, 0, 'stray'); \
         UPDATE t SET note = 'wrong' WHERE id = 5",
    );
    let code = stop_on(
        pair,
        "UPDATE t SET v = 11 WHERE id = 1;
         BEGIN; UPDATE t SET v = 12 WHERE id = 1; UPDATE t SET v = 21 WHERE id = 2; COMMIT;
         UPDATE t SET v = 22 WHERE id = 2;
         FLUSH LOCAL BINARY LOGS;
         UPDATE t SET v = v + 1; INSERT INTO t VALUES (6, 60, 'six');
         ALTER TABLE t ADD COLUMN added INT NOT NULL DEFAULT 7 AFTER id;
         UPDATE t SET added = id WHERE id <> 3",
    );
    assert_eq!(code, 1032);

    let gtids = pair.replica.gtids();
    let run = home.repair(pair).option("--log-error", &empty_log).run();
    let run = run.exits(0);
    assert_eq!(run.keys("repaired"), ["t:2"]);
    run.says("SQL_THREAD");
    let values = [1, 2, 4].map(|id| v_of(&pair.replica, id));
    assert_eq!(values, [Some(11), Some(20), None]);
    assert_eq!(pair.replica.gtids(), gtids);
    assert_stopped(pair);

    let run = resume(&home, pair).option("--log-error", &empty_log).run();
    assert!(run.exits(0).keys("repaired").contains(&"t:4".to_owned()));
    assert_through(pair);
    assert_eq!(pair.replica.gtids(), pair.source.gtids());
}

fn several_workers_fail_at_once(version: Version) {
    let pair = seeded_with(setup(version).workers(4));
    let rows: Vec<_> = (100..300).map(|id| format!("({id}, 0, '')")).collect();
    pair.replicate(format!("INSERT INTO t VALUES {}", rows.join(",")));
    pair.channel().stop_applier();
    pair.replica.drift(
        "INSERT INTO t SELECT id + 1000, 0, 'stray' FROM t WHERE id >= 100 AND id % 4 = 1; \
         DELETE FROM t WHERE id >= 100 AND id % 4 = 0",
    );
    let change = |id| match id % 2 {
        0 => format!("UPDATE t SET v = 1 WHERE id = {id};"),
        _ => format!("INSERT INTO t VALUES ({id} + 1000, 1, 'new');"),
    };
    pair.source.run((100..300).map(change).collect::<String>());
    pair.channel().wait_until_received(&pair.source);
    pair.channel().start_applier();
    pair.channel().wait_for_error();

    let run = resume(&Home::new(), &pair).run().exits(0);
    assert_eq!((run.count("repaired"), starts(&run)), (100, 1));
    assert_through(&pair);
}

/// The workers' checkpoint lies before the `ALTER`, and nothing records that it is applied.
fn an_alter_just_before_the_failure(version: Version) {
    let pair = seeded_with(setup(version).file_position().workers(4));
    pair.channel().stop_applier();
    pair.replica
        .run("SET GLOBAL slave_checkpoint_period = 3600000");
    pair.replica.drift("DELETE FROM t WHERE id = 2");
    pair.channel().start_applier();
    stop_on(
        &pair,
        "ALTER TABLE t DROP COLUMN note; UPDATE t SET v = 21 WHERE id = 2",
    );
    pair.replica.run("SET GLOBAL slave_checkpoint_period = 300");

    let run = resume(&Home::new(), &pair).run().exits(0);
    assert_eq!(run.keys("repaired"), ["t:2"]);
    assert_through(&pair);
}

fn gaps_by_gtid(version: Version) {
    gaps(version, setup(version));
}

fn gaps_by_position(version: Version) {
    gaps(version, setup(version).file_position());
}

/// A transaction after the failed one has committed, and its row must not be set back.
fn gaps(version: Version, setup: Setup) {
    let pair = seeded_with(setup.workers(4));
    pair.channel().stop_applier();
    pair.replica.run(version.spell(
        "SET GLOBAL replica_preserve_commit_order = OFF, GLOBAL replica_parallel_type = 'DATABASE'",
    ));
    pair.channel().start_applier();
    pair.replicate(
        "CREATE DATABASE o; CREATE TABLE o.u (id INT PRIMARY KEY, v INT); \
         INSERT INTO o.u VALUES (1, 0), (2, 0)",
    );
    pair.replica
        .drift("DELETE FROM t WHERE id = 2; DELETE FROM o.u WHERE id = 2");

    let gate = Gate::close(&pair.replica);
    pair.source.run(format!(
        "BEGIN; {}; UPDATE t SET v = 21 WHERE id = 2; COMMIT; UPDATE o.u SET v = 1 WHERE id = 1",
        Gate::PASS
    ));
    wait_until("the later transaction to overtake", || {
        pair.replica.number("SELECT v FROM o.u WHERE id = 1") == 1
    });
    gate.open();
    pair.channel().wait_for_error();
    pair.source
        .run("UPDATE t SET v = 22 WHERE id = 2; UPDATE o.u SET v = v + 10");
    pair.channel().wait_until_received(&pair.source);

    let run = resume(&Home::new(), &pair).run().exits(0);
    assert_eq!(run.keys("repaired"), ["t:2", "u:2"]);
    assert_through(&pair);
}

fn a_domain_that_ran_ahead(version: Version) {
    let pair = seeded_with(setup(version).workers(4));
    pair.replica.drift("DELETE FROM t WHERE id = 2");
    let gate = Gate::close(&pair.replica);
    pair.source.run(format!(
        "BEGIN; {}; UPDATE t SET v = 21 WHERE id = 2; COMMIT; \
         SET gtid_domain_id = 7; UPDATE t SET v = 51 WHERE id = 5",
        Gate::PASS
    ));
    wait_until("the other domain to overtake", || {
        v_of(&pair.replica, 5) == Some(51)
    });
    gate.open();
    pair.channel().wait_for_error();
    pair.source
        .run("SET gtid_domain_id = 7; UPDATE t SET v = 52 WHERE id = 5");

    let run = resume(&Home::new(), &pair).run().exits(0);
    assert_eq!(
        (run.keys("repaired"), starts(&run)),
        (vec!["t:2".into()], 1)
    );
    assert_through(&pair);
}
