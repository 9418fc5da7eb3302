//! MariaDB logs a sequence as rows of a table with no key. That is no reason for alarm.

use sandbox::{OnError, Pair, Port, Positioning, Setup, Version};

use crate::support::scenario::{lose_row, seeded_with};
use crate::support::{Finished, Home};

test_on!([mariadb_10_5, mariadb_10_11, mariadb_11_8]: the_audit_and_check_name_one_and_go_on);
test_on!(mariadb:
        following_names_one_once,
    one_that_differs_is_reported_and_one_that_lags_is_not,
    the_backlog_is_not_held_up_by_one,
    the_proxy_passes_one_on,
    one_that_the_replica_lacks_is_refused,
);

const USE: &str = "INSERT INTO numbered () VALUES (), (), (); DO NEXTVAL(s)";

fn with_a_sequence(setup: Setup) -> Pair {
    let pair = seeded_with(setup);
    pair.replicate(
        "CREATE SEQUENCE s NOCACHE;
         CREATE TABLE numbered (id INT PRIMARY KEY DEFAULT NEXTVAL(s), v INT)",
    );
    pair
}

#[track_caller]
fn assert_named_once(run: &Finished) {
    assert_eq!(run.stdout.matches("d.s is a sequence").count(), 1);
    run.never_says("primary key");
}

fn the_audit_and_check_name_one_and_go_on(version: Version) {
    let (pair, home) = (with_a_sequence(Setup::new(version)), Home::new());
    pair.replicate(USE);
    pair.replicate("DO SETVAL(s, 100)");
    pair.replica
        .drift("DELETE FROM numbered WHERE id = 2; ALTER SEQUENCE s RESTART 1");
    // The claim that is made: the next logged use moves the sequence on to the source's value.
    pair.replicate(USE);
    assert_eq!(
        pair.replica.table_data("d", "s"),
        pair.source.table_data("d", "s")
    );
    pair.replicate(USE);

    let sequence = pair.replica.table_data("d", "s");
    let run = home.repair(&pair).arg("--audit").run().exits(0);
    assert_named_once(&run);
    assert_eq!(run.keys("repaired"), ["numbered:2"]);
    assert_eq!(pair.replica.table_data("d", "s"), sequence);
    assert_eq!(
        pair.replica.table_data("d", "numbered"),
        pair.source.table_data("d", "numbered")
    );

    let check = home.program().arg("check").stating_rewrites(&pair.replica);
    let check = check.dsns(&pair.replica.dsn(), &pair.source.dsn());
    assert_named_once(&check.run().exits(0));
}

fn following_names_one_once(version: Version) {
    let (pair, home) = (with_a_sequence(Setup::new(version)), Home::new());
    let mut running = home.repair(&pair).args(["--follow", "--audit"]).spawn();
    running.wait_for_output("following");
    for id in [1, 2] {
        // No error leads to this row, so its repair shows that the audit is past the sequence.
        pair.replicate(USE);
        pair.replica.run("SET GLOBAL log_warnings = 0");
        lose_row(&pair, id);
        running.wait_until("the repair", |_| pair.differences().is_empty());
    }
    let run = running.terminate().exits(0);
    assert_named_once(&run);
    assert_eq!(run.count("refused"), 0);
}

fn the_backlog_is_not_held_up_by_one(version: Version) {
    let pair = with_a_sequence(Setup::new(version).on_error(OnError::Stop));
    pair.replica.drift("DELETE FROM t WHERE id IN (1, 2)");
    pair.source.run(format!(
        "UPDATE t SET v = NEXTVAL(s) WHERE id = 1; {USE}; UPDATE t SET v = NEXTVAL(s) WHERE id = 2"
    ));
    pair.channel().wait_until_received(&pair.source);
    pair.channel().wait_for_error();

    let run = Home::new().repair(&pair).arg("--resume").run().exits(0);
    run.says("d.s is a sequence").never_says("primary key");
    pair.assert_same();
}

fn the_proxy_passes_one_on(version: Version) {
    let pair = with_a_sequence(Setup::new(version).on_error(OnError::Stop));
    let (home, port) = (Home::new(), Port::reserve());
    let proxy = home.program().arg("proxy").json();
    let proxy = proxy.option("--listen", port.number.to_string());
    let mut running = proxy.dsns(&pair.replica.dsn(), &pair.source.dsn()).spawn();
    running.wait_for_output("the proxy listens");
    pair.channel().stop();
    pair.channel().point_at(port.number, Positioning::Gtid);
    pair.channel().start();

    pair.replica.drift("DELETE FROM t WHERE id = 1");
    pair.replicate(format!(
        "{USE}; UPDATE t SET v = NEXTVAL(s) WHERE id = 1; {USE}"
    ));
    pair.assert_same();
    let run = running.terminate().exits(0);
    assert_named_once(&run);
    assert_eq!(run.count("refused"), 0);
}

fn one_that_the_replica_lacks_is_refused(version: Version) {
    let pair = with_a_sequence(Setup::new(version));
    pair.replicate("DO NEXTVAL(s)");
    pair.replica.drift("DROP TABLE numbered; DROP SEQUENCE s");
    let run = Home::new().repair(&pair).arg("--audit").run().exits(3);
    run.says("the replica has no table d.s");
}

fn one_that_differs_is_reported_and_one_that_lags_is_not(version: Version) {
    let (pair, home) = (with_a_sequence(Setup::new(version)), Home::new());
    let audit = || home.repair(&pair).arg("--audit").run();
    pair.replicate(USE);
    pair.channel().stop_applier();
    pair.source.run("DO NEXTVAL(s)");
    audit().exits(0);
    pair.channel().start_applier();
    pair.sync();

    for (drift, words) in [
        (
            "RESTART 2",
            "next_not_cached_value 2 on the replica and 6 on the source",
        ),
        (
            "RESTART 9",
            "next_not_cached_value 9 on the replica and 6 on the source",
        ),
        ("RESTART 6 MAXVALUE 99", "maximum_value 99 on the replica"),
    ] {
        pair.replica.drift(format!("ALTER SEQUENCE s {drift}"));
        let before = pair.replica.table_data("d", "s");
        audit().exits(3).says(words);
        assert_eq!(pair.replica.table_data("d", "s"), before);
    }
}
