//! MySQL's workers without GTIDs, whose settings do not tell how far each has got.

use sandbox::{OnError, Pair, Setup, Version, wait_until};

use crate::support::Home;
use crate::support::scenario::{Gate, seeded_with, v_of};

test_on!([mysql_5_7, mysql_8_0_21, mysql_8_4]:
    gaps_outlast_turning_the_workers_off,
    gaps_outlast_turning_commit_order_on,
    a_filtered_transaction_may_overtake_commit_order,
);

fn with_workers(version: Version, settings: &str) -> Pair {
    let setup = Setup::new(version).file_position().on_error(OnError::Stop);
    let setup = setup
        .workers(4)
        .replica_flag("--replicate-wild-ignore-table=x.%");
    let pair = seeded_with(match version {
        Version::MySql5_7 => setup.replica_flag("--relay-log-info-repository=TABLE"),
        _ => setup,
    });
    pair.replicate(
        "CREATE DATABASE e; CREATE TABLE e.t LIKE t; INSERT INTO e.t VALUES (1, 1, '');
         CREATE DATABASE x; CREATE TABLE x.t LIKE t",
    );
    pair.channel().stop();
    pair.replica.run(version.spell(settings));
    pair.channel().start();
    pair
}

fn resume_over_a_gap(version: Version, afterwards: &str) {
    let settings =
        "SET GLOBAL replica_preserve_commit_order = 0, GLOBAL replica_parallel_type = 'DATABASE'";
    let pair = with_workers(version, settings);
    pair.replica.drift("DELETE FROM t WHERE id = 3");
    let gate = Gate::close(&pair.replica);
    pair.source.run(format!(
        "BEGIN; {}; INSERT INTO t VALUES (12, 12, ''); UPDATE t SET v = 31 WHERE id = 3; COMMIT;
         UPDATE e.t SET v = 10",
        Gate::PASS
    ));
    wait_until("a worker to overtake", || {
        pair.replica.number("SELECT v FROM e.t") == 10
    });
    gate.open();
    pair.channel().wait_for_error();
    pair.replica.run(version.spell(afterwards));

    let run = Home::new().repair(&pair).arg("--resume").run();
    assert_eq!(run.keys("repaired"), ["t:3"]);
    assert_eq!(pair.replica.number("SELECT v FROM e.t"), 10);
    assert_eq!(v_of(&pair.replica, 3), Some(31));
}

fn gaps_outlast_turning_the_workers_off(version: Version) {
    resume_over_a_gap(version, "SET GLOBAL replica_parallel_workers = 0");
}

fn gaps_outlast_turning_commit_order_on(version: Version) {
    resume_over_a_gap(
        version,
        "SET GLOBAL replica_parallel_type = 'LOGICAL_CLOCK', GLOBAL replica_preserve_commit_order = 1",
    );
}

fn a_filtered_transaction_may_overtake_commit_order(version: Version) {
    let settings = "SET GLOBAL replica_parallel_type = 'LOGICAL_CLOCK', GLOBAL replica_preserve_commit_order = 1";
    let pair = with_workers(version, settings);
    let gate = Gate::close(&pair.replica);
    // Both are open at once, so the replica may apply them side by side.
    let (mut held, mut filtered) = (pair.source.session(), pair.source.session());
    held.run(format!(
        "BEGIN; {}; INSERT INTO t VALUES (11, 11, '')",
        Gate::PASS
    ));
    filtered.run("BEGIN; INSERT INTO x.t VALUES (1, 1, '')");
    pair.source.run("SET GLOBAL binlog_group_commit_sync_delay = 1000000, GLOBAL binlog_group_commit_sync_no_delay_count = 2");
    let logged = pair.source.binlog_position();
    std::thread::scope(|scope| {
        scope.spawn(move || held.run("COMMIT"));
        wait_until("the first to be logged", || {
            pair.source.binlog_position() != logged
        });
        filtered.run("COMMIT");
    });
    gate.wait_for_applier();
    pair.channel().wait_until_received(&pair.source);

    let run = Home::new()
        .repair(&pair)
        .args(["--audit", "--wait", "0s"])
        .run();
    assert_eq!(run.summary()["writes"]["committed"], 0);
    gate.open();
    pair.sync();
    assert_eq!(v_of(&pair.replica, 11), Some(11));
}
