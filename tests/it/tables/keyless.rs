//! A table without a key is a multiset, and each look at it is a scan.

use sandbox::{Pair, Relay, Setup, Version, When};

use crate::support::Home;
use crate::support::kinds::assert_left_alone;
use crate::support::scenario::{Gate, seeded, seeded_with};

test_on!(core: the_count_is_the_one_at_the_replicas_position);
test_on!(main:
    many_suspects_share_their_scans,
    a_count_that_the_applier_changes_meanwhile_is_taken_again,
    a_source_that_was_changed_off_its_log_is_not_copied,
    a_pending_statement_defers_the_count,
);
test_on!(mariadb: a_filter_of_transactions_leaves_no_count);

fn copies(pair: &Pair, value: u32) -> u64 {
    pair.replica
        .number(format!("SELECT COUNT(*) FROM bag WHERE v = {value}"))
}

fn the_count_is_the_one_at_the_replicas_position(version: Version) {
    for (setup, is_exact) in [
        (Setup::new(version), true),
        (
            Setup::new(version).file_position(),
            version != Version::MySql5_7,
        ),
    ] {
        let pair = seeded_with(setup);
        pair.replicate(
            "CREATE TABLE bag (v INT); INSERT INTO bag VALUES (1), (1), (1), (2), (2), (3)",
        );
        pair.replica
            .drift("DELETE FROM bag WHERE v = 1 LIMIT 2; INSERT INTO bag VALUES (2)");
        let gate = Gate::hold_back(&pair);
        pair.source
            .run("INSERT INTO bag VALUES (1), (1), (3); DELETE FROM bag WHERE v = 2");

        if !is_exact {
            assert_left_alone(&pair, "in the middle of a transaction");
            continue;
        }
        let run = Home::new().repair(&pair).arg("--audit").run().exits(0);
        assert_eq!(run.keys("repaired"), ["bag:1", "bag:2"]);
        assert!(
            run.row("bag:1")
                .reason
                .unwrap()
                .contains("1 on the replica, which should have 3")
        );
        assert_eq!([1, 2, 3].map(|value| copies(&pair, value)), [3, 2, 1]);
        gate.open();
        pair.assert_same();
    }
}

fn many_suspects_share_their_scans(version: Version) {
    const ROWS: u64 = 3125;
    let pair = seeded(version);
    pair.replicate(
        "CREATE TABLE bag (v INT, note TEXT);
         INSERT INTO bag SELECT CONCAT(a.id, b.id, c.id, d.id, e.id), a.note FROM t a, t b, t c, t d, t e",
    );
    pair.replica.drift(
        "DELETE FROM bag WHERE v % 10 = 1; INSERT INTO bag SELECT * FROM bag WHERE v % 10 = 2",
    );
    let read = |server: &sandbox::Server| server.counter("Handler_read_rnd_next");
    let before = [&pair.source, &pair.replica].map(|it| read(it));
    let run = Home::new()
        .repair(&pair)
        .args(["--audit", "--tables", "d.bag"])
        .run()
        .exits(0);
    let [source, replica] = [
        read(&pair.source) - before[0],
        read(&pair.replica) - before[1],
    ];
    assert_eq!(run.count("repaired"), 2 * ROWS / 5);
    // The servers' own status tables count too.
    assert!(
        source < 10 * ROWS && replica < 15 * ROWS,
        "{source} {replica}"
    );
    pair.assert_same();
}

fn a_count_that_the_applier_changes_meanwhile_is_taken_again(version: Version) {
    let pair = seeded(version);
    pair.replicate("CREATE TABLE bag (v INT); INSERT INTO bag VALUES (1)");
    pair.replica.drift("DELETE FROM bag");
    let (home, relay) = (Home::new(), Relay::to(&pair.replica));
    let insert = relay.pause(When::sends("INSERT INTO `d`.`bag`"));
    let program = home.program().dsns(&relay.dsn(), &pair.source.dsn());
    let mut running = program.json().arg("--audit").spawn();
    running.reach(&insert);
    // The delete is skipped, so the insert heals the table.
    pair.replicate("DELETE FROM bag; INSERT INTO bag VALUES (1)");
    insert.release();
    assert_eq!(
        running.finish().exits(0).summary()["writes"]["committed"],
        0
    );
    pair.assert_same();
}

fn a_source_that_was_changed_off_its_log_is_not_copied(version: Version) {
    let pair = Pair::start(version);
    pair.replicate("CREATE TABLE bag (v INT); INSERT INTO bag VALUES (1), (1)");
    pair.source.drift("DELETE FROM bag LIMIT 1");
    let audit = || Home::new();
    audit()
        .repair(&pair)
        .arg("--audit")
        .run()
        .exits(3)
        .says("changed with sql_log_bin=0");
    assert_eq!(copies(&pair, 1), 2);
    audit()
        .repair(&pair)
        .args(["--audit", "--trust-upstream"])
        .run()
        .exits(0);
    pair.assert_same();
}

fn a_pending_statement_defers_the_count(version: Version) {
    let pair = seeded(version);
    pair.replicate("CREATE TABLE bag (v INT); INSERT INTO bag VALUES (1)");
    let gate = Gate::hold_back(&pair);
    pair.source
        .run("SET binlog_format = STATEMENT; INSERT INTO bag VALUES (1)");
    let run = Home::new()
        .repair(&pair)
        .args(["--audit", "--tables", "d.bag", "--wait", "0s"])
        .run();
    assert_eq!(run.exits(3).keys("deferred"), ["bag:1"]);
    gate.open();
    pair.assert_same();
}

fn a_filter_of_transactions_leaves_no_count(version: Version) {
    let setup =
        Setup::new(version).replica_flag("--replicate-events-marked-for-skip=FILTER_ON_SLAVE");
    let pair = setup.start();
    pair.replicate("CREATE TABLE bag (v INT); INSERT INTO bag VALUES (1); SET skip_replication = 1; DELETE FROM bag");
    pair.source.purge_binlogs();
    pair.replicate("INSERT INTO bag VALUES (1)");
    Home::new()
        .repair(&pair)
        .arg("--audit")
        .run()
        .exits(3)
        .says("marked_for_skip");
    assert_eq!(copies(&pair, 1), 2);
}
