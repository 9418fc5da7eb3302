//! `verify --repair --repair-schema`.

use sandbox::{Pair, Relay, Version, When};

use super::super::{assert_stopped, strict};
use super::{aside, assert_alike, assert_refused, definitions};
use crate::support::{Home, Invocation};

test_on!(main:
    every_table_gets_the_sources_definition,
    a_trigger_is_not_created_out_of_order,
    a_healthy_replica_is_left_alone_while_ddl_is_pending,
    the_next_run_starts_an_applier_that_a_killed_one_stopped,
);

fn verify(home: &Home, local: &str, pair: &Pair) -> Invocation {
    let program = home
        .program()
        .args(["verify", "--repair", "--repair-schema"]);
    program.dsns(local, &pair.source.dsn())
}

fn every_table_gets_the_sources_definition(version: Version) {
    let (pair, home) = (strict(version), Home::new());
    pair.replicate(
        "ALTER TABLE t ADD UNIQUE KEY (note); CREATE TRIGGER g BEFORE INSERT ON t FOR EACH ROW SET NEW.v = 0;
         CREATE DATABASE e; CREATE TABLE e.u (id INT PRIMARY KEY); INSERT INTO e.u VALUES (1)",
    );
    pair.replica.drift(
        "DROP TRIGGER g; ALTER TABLE t DROP note; DROP DATABASE e; CREATE TABLE own (id INT); INSERT INTO own VALUES (7)",
    );
    let (local, before) = (pair.replica.dsn(), definitions(&pair.replica));
    let run = verify(&home, &local, &pair).arg("--dry-run").run().exits(4);
    run.says("would run on the replica: RENAME TABLE `d`.`own`");
    assert_eq!(
        (definitions(&pair.replica), home.files()),
        (before, Vec::new())
    );

    verify(&home, &local, &pair).run().exits(0);
    assert_eq!(aside(&pair.replica, "id", "own"), ["7"]);
    verify(&home, &local, &pair)
        .run()
        .exits(0)
        .never_says("running on");
    assert_alike(&pair);
}

fn a_healthy_replica_is_left_alone_while_ddl_is_pending(version: Version) {
    let (pair, home) = (strict(version), Home::new());
    pair.channel().delay(3600);
    pair.source
        .run("ALTER TABLE t DROP note; RENAME TABLE gate TO renamed; CREATE TABLE fresh (id INT)");
    let before = definitions(&pair.replica);
    let run = verify(&home, &pair.replica.dsn(), &pair)
        .option("--wait", "0s")
        .run();
    run.exits(3).never_says("running on");
    assert_eq!(definitions(&pair.replica), before);
}

fn the_next_run_starts_an_applier_that_a_killed_one_stopped(version: Version) {
    let (pair, home) = (strict(version), Home::new());
    pair.replica.drift("DROP TABLE t");
    let relay = Relay::to(&pair.replica);
    let trap = relay.pause(When::reply_to("CREATE TABLE `d`.`t` ("));
    let mut running = verify(&home, &relay.dsn(), &pair).spawn();
    running.reach(&trap);
    running.kill();
    trap.cut();
    assert_stopped(&pair);
    verify(&home, &pair.replica.dsn(), &pair).run().exits(0);
    assert_alike(&pair);

    // One that an operator has stopped stays so.
    pair.channel().stop_applier();
    pair.replica.drift("DROP TABLE t");
    verify(&home, &pair.replica.dsn(), &pair).run().exits(0);
    assert_stopped(&pair);
    assert_eq!(pair.differences(), [""; 0]);
}

fn a_trigger_is_not_created_out_of_order(version: Version) {
    let (pair, home) = (strict(version), Home::new());
    pair.replicate(
        "CREATE TRIGGER one BEFORE INSERT ON t FOR EACH ROW SET NEW.v = NEW.v + 1;
         CREATE TRIGGER two BEFORE INSERT ON t FOR EACH ROW SET NEW.v = NEW.v * 10",
    );
    pair.replica.drift("DROP TRIGGER one");
    assert_refused(&pair, verify(&home, &pair.replica.dsn(), &pair), "PRECEDES");
    pair.replica.drift("DROP TRIGGER two");
    verify(&home, &pair.replica.dsn(), &pair).run().exits(0);
    assert_alike(&pair);
}
