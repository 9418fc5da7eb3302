//! Channels, domains, chains, and replicas that have replicas.

use sandbox::{Positioning, Server, Setup, Version};

use crate::support::Home;
use crate::support::scenario::{
    Gate, SEED, collide_on_row, error_records, lose_row, seeded, seeded_with, v_of,
};

test_on!(core: a_named_channel, each_channel_has_its_own_errors, the_end_of_a_chain);
test_on!(main: the_middle_of_a_chain, a_replica_without_a_binlog);
test_on!([mariadb_10_11, mariadb_11_8]: several_gtid_domains, names_in_lower_case);
test_on!([mysql_8_4, mysql_9_6]: tagged_gtids);

fn a_named_channel(version: Version) {
    let pair = seeded_with(Setup::new(version).channel("East-1"));
    lose_row(&pair, 1);
    Home::new()
        .repair(&pair)
        .option("--channel", "East-1")
        .run()
        .exits(0);
    pair.assert_same();

    // The only channel needs no naming.
    collide_on_row(&pair, 6);
    Home::new().repair(&pair).run().exits(0);
    pair.assert_same();
    Home::new()
        .repair(&pair)
        .option("--channel", "west")
        .run()
        .exits(1)
        .says("east-1");
}

fn each_channel_has_its_own_errors(version: Version) {
    let west = Server::lease(version, &[]);
    let (pair, home) = (
        seeded_with(Setup::new(version).channel("east")),
        Home::new(),
    );
    if version.is_mariadb() {
        west.run("SET GLOBAL gtid_domain_id = 2");
    }
    let west_channel = pair.replica.channel("west");
    west_channel.follow(&west, Positioning::Gtid);
    west.run(format!("CREATE DATABASE w; USE w; {SEED}"));
    west_channel.sync_with(&west);
    lose_row(&pair, 1);
    pair.replica.drift("DELETE FROM w.t WHERE id = 2");
    west.run("UPDATE w.t SET v = 0 WHERE id = 2");
    west_channel.sync_with(&west);

    for (channel, source, schema, row) in [
        ("east", &pair.source, "d", "t:1"),
        ("west", &west, "w", "t:2"),
    ] {
        let run = home
            .repair_of(&pair.replica, source)
            .option("--channel", channel)
            .run()
            .exits(0);
        assert_eq!(run.keys("repaired"), [row]);
        assert_eq!(
            pair.replica.table_data(schema, "t"),
            source.table_data(schema, "t")
        );
    }
}

fn several_gtid_domains(version: Version) {
    let pair = seeded(version);
    pair.replica.drift("DELETE FROM t WHERE id <= 3");
    for domain in 1..=3 {
        pair.replicate(format!(
            "SET gtid_domain_id = {domain}; UPDATE t SET v = v + 1 WHERE id = {domain}"
        ));
    }
    let at_the_replicas_position = pair.source.snapshot();
    let gate = Gate::hold_back(&pair);
    // One has a lower number than domain 0 has reached, and one is in a domain that is new to the replica.
    for (domain, id) in [(2, 1), (9, 2)] {
        pair.source.run(format!(
            "SET gtid_domain_id = {domain}; {}; UPDATE t SET v = 100 WHERE id = {id}",
            Gate::PASS
        ));
    }

    Home::new().repair(&pair).run().exits(0);
    at_the_replicas_position.assert_same(&pair.replica.snapshot());
    gate.open();
    pair.assert_same();
    assert_eq!(error_records(&pair.replica).len(), 3);
}

fn tagged_gtids(version: Version) {
    let pair = seeded_with(Setup::new(version).workers(2));
    pair.replica.drift("DELETE FROM t WHERE id = 1");
    pair.replicate("SET gtid_next = 'AUTOMATIC:batch'; UPDATE t SET v = 11 WHERE id = 1");
    let gate = Gate::hold_back(&pair);
    pair.source
        .run("SET gtid_next = 'AUTOMATIC:other'; UPDATE t SET v = 100 WHERE id = 1");

    Home::new().repair(&pair).run().exits(0);
    assert_eq!(v_of(&pair.replica, 1), Some(11));
    gate.open();
    pair.assert_same();
}

/// The events come from the first server, and the positions from the middle one.
fn the_end_of_a_chain(version: Version) {
    let pair = seeded(version);
    let last = Setup::new(version).replica_of(&pair.replica);
    last.channel("").sync_with(&pair.replica);
    last.drift("DELETE FROM t WHERE id = 1");
    pair.replicate("UPDATE t SET v = 0 WHERE id = 1");
    last.channel("").sync_with(&pair.replica);

    Home::new().repair_of(&last, &pair.source).run().exits(1);
    assert_eq!(v_of(&last, 1), None);
    Home::new().repair_of(&last, &pair.replica).run().exits(0);
    pair.source.snapshot().assert_same(&last.snapshot());
}

fn the_middle_of_a_chain(version: Version) {
    let pair = seeded(version);
    let last = Setup::new(version).replica_of(&pair.replica);
    lose_row(&pair, 1);

    let run = Home::new().repair(&pair).run().exits(0);
    pair.assert_same();
    run.says("replicas").says("did not get");
    last.channel("").sync_with(&pair.replica);
    assert_eq!(v_of(&last, 1), Some(10));
}

fn a_replica_without_a_binlog(version: Version) {
    let setup = Setup::new(version).replica_flag("--skip-log-bin");
    let pair = seeded_with(setup);
    lose_row(&pair, 1);
    let gate = Gate::hold_back(&pair);
    pair.source.run("UPDATE t SET v = 100 WHERE id = 1");

    Home::new()
        .repair(&pair)
        .run()
        .exits(0)
        .never_says("did not get");
    assert_eq!(v_of(&pair.replica, 1), Some(11));
    gate.open();
    pair.assert_same();
}

/// The source keeps the case of its names, and the replica lowers them.
fn names_in_lower_case(version: Version) {
    let setup = Setup::new(version).replica_flag("--lower-case-table-names=1");
    let pair = setup.start();
    pair.replicate(
        "CREATE TABLE Orders (id INT PRIMARY KEY, v INT); INSERT INTO Orders VALUES (1, 1)",
    );
    pair.replica.drift("DELETE FROM orders");
    pair.replicate("UPDATE Orders SET v = 2; ALTER TABLE Orders ADD w INT");

    Home::new().repair(&pair).run().exits(0);
    assert_eq!(
        pair.replica.lines("SELECT * FROM orders"),
        pair.source.lines("SELECT * FROM Orders")
    );
}
