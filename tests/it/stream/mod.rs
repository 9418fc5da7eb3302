//! The binlog stream, as a repair uses it.

mod continuity;

use sandbox::{ADMIN, Relay, Setup, Version, When};

use crate::discovery::assert_repairs;
use crate::support::Home;
use crate::support::scenario::{lose_row, seeded, seeded_with};

test_on!(
    main: a_cut_after_a_table_map_is_reported_and_harmless,
    a_half_open_connection_is_given_up,
    a_real_replicas_server_id_is_never_used,
    a_binlog_without_checksums_is_read,
    an_account_that_may_not_read_the_binlog_gets_the_grant,
);

fn a_cut_after_a_table_map_is_reported_and_harmless(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let relay = Relay::to(&pair.source);
    pair.replica.drift("DELETE FROM t WHERE id = 2");
    pair.replicate("UPDATE t SET note = 'cut in this row' WHERE id = 2");
    let cut = relay.cut(When::receives("cut in this row"));
    let run = home
        .program()
        .dsns(&pair.replica.dsn(), &relay.dsn())
        .json()
        .run()
        .exits(0);
    assert!(cut.has_sprung());
    assert_eq!(run.says("reconnecting").keys("repaired"), ["t:2"]);
    pair.assert_same();
}

fn a_half_open_connection_is_given_up(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let relay = Relay::to(&pair.source);
    pair.replica.drift("DELETE FROM t WHERE id = 2");
    pair.replicate("UPDATE t SET note = 'silent from here' WHERE id = 2");
    let _silence = relay.go_silent(When::receives("silent from here"));
    home.program()
        .dsns(&pair.replica.dsn(), &relay.dsn())
        .run()
        .exits(0)
        .says("no answer within");
    pair.assert_same();
}

fn a_real_replicas_server_id_is_never_used(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let sibling = Setup::new(version).replica_of(&pair.source);
    let dumps = || {
        pair.source.lines(format!("SELECT ID FROM information_schema.PROCESSLIST WHERE COMMAND LIKE 'Binlog%' AND USER <> '{}' ORDER BY 1", ADMIN.user))
    };
    lose_row(&pair, 2);
    sibling.channel("").sync_with(&pair.source);
    let before = dumps();
    for server in [&pair.source, &pair.replica, &sibling] {
        let id = server.server_id().to_string();
        home.repair(&pair)
            .option("--server-id", &id)
            .run()
            .exits(1)
            .says(&format!("server id {id} is"));
    }
    for _ in 0..2 {
        assert_repairs(
            &pair,
            home.repair(&pair).option("--server-id", "4000000000"),
        );
    }
    assert_repairs(&pair, home.repair(&pair));
    assert_eq!((before.len(), dumps()), (2, before));
}

fn a_binlog_without_checksums_is_read(version: Version) {
    let pair = seeded_with(Setup::new(version));
    pair.source.run("SET GLOBAL binlog_checksum = NONE");
    assert_repairs(&pair, Home::new().repair(&pair));
}

fn an_account_that_may_not_read_the_binlog_gets_the_grant(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    pair.source.drift(
        "CREATE USER reader IDENTIFIED BY 'x'; GRANT SELECT, REPLICATION CLIENT ON *.* TO reader",
    );
    let command = || home.program().dsns(&pair.replica.dsn(), "u=reader,p=x");
    lose_row(&pair, 2);
    let grant = "GRANT REPLICATION SLAVE ON *.* TO 'reader'@'%';";
    command().run().exits(1).says(grant);
    pair.source.drift(grant);
    assert_repairs(&pair, command());
}
