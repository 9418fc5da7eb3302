//! Where the replica takes writes from elsewhere too, a live write is never reverted.

use sandbox::{Lease, Pair, Positioning, Server, Setup, Version, wait_until};

use crate::support::Home;
use crate::support::scenario::{collide_on_row, lose_row, seeded, seeded_with, v_of};

test_on!(core: a_promoted_replicas_write_is_kept);
test_on!(main:
    on_a_plain_replica_a_local_write_is_drift,
    a_rings_write_is_kept,
    a_second_sources_write_is_kept,
    a_table_shared_with_a_second_source_needs_the_whole_binlog,
    without_its_own_binlog_a_promoted_replica_is_refused,
    a_purged_local_binlog_proves_nothing,
    a_stopped_read_only_replica_is_repaired,
);

/// Row 6 was written by somebody else, and row 1 by nobody.
#[track_caller]
fn assert_only_the_live_write_is_refused(pair: &Pair, arguments: &[&str]) {
    let run = Home::new().repair(pair).args(arguments).run().exits(3);
    assert_eq!(run.keys("refused"), ["t:6"]);
    assert_eq!(run.keys("repaired"), ["t:1"]);
    assert_eq!(
        pair.differences(),
        ["- `d`.`t` 6|60|new", "+ `d`.`t` 6|600|live"]
    );
}

const LIVE_WRITE: &str = "UPDATE t SET v = 600, note = 'live' WHERE id = 6";

/// On MariaDB a second writer needs a domain of its own, or strict GTID mode stops replication.
fn give_own_domain(server: &Server) {
    if server.version().is_mariadb() {
        server.run("SET GLOBAL gtid_domain_id = 2");
    }
}

fn promote(pair: &Pair) {
    pair.channel().stop();
    pair.replica.run("SET GLOBAL read_only = 0");
}

fn on_a_plain_replica_a_local_write_is_drift(version: Version) {
    let pair = seeded(version);
    collide_on_row(&pair, 6);
    give_own_domain(&pair.replica);
    pair.replica
        .run(format!("SET GLOBAL read_only = 0; {LIVE_WRITE}"));

    Home::new().repair(&pair).run().exits(0);
    pair.assert_same();
}

fn a_promoted_replicas_write_is_kept(version: Version) {
    let pair = seeded(version);
    lose_row(&pair, 1);
    collide_on_row(&pair, 6);
    promote(&pair);
    pair.replica.run(LIVE_WRITE);
    assert_only_the_live_write_is_refused(&pair, &[]);
}

/// The write has not come round the ring yet.
fn a_rings_write_is_kept(version: Version) {
    let pair = seeded(version);
    give_own_domain(&pair.replica);
    pair.replica.run("SET GLOBAL read_only = 0");
    lose_row(&pair, 1);
    collide_on_row(&pair, 6);
    if version.is_mariadb() {
        pair.source
            .run("SET GLOBAL gtid_slave_pos = @@gtid_binlog_pos");
    }
    let way_back = pair.source.channel("");
    way_back.follow(&pair.replica, Positioning::Gtid);
    way_back.stop_applier();
    pair.replica.run(LIVE_WRITE);

    assert_only_the_live_write_is_refused(&pair, &[]);
    way_back.start_applier();
    way_back.sync_with(&pair.replica);
    assert_eq!(v_of(&pair.source, 6), Some(600));
    way_back.remove();
}

/// A replica of two sources, of which the second has written row 6.
fn with_second_source(version: Version) -> (Lease, Pair) {
    let west = Server::lease(version, &[]);
    let pair = seeded_with(Setup::new(version).channel("east"));
    give_own_domain(&west);
    west.drift("CREATE TABLE t (id INT PRIMARY KEY, v INT NOT NULL, note VARCHAR(40))");
    pair.replica
        .channel("west")
        .follow(&west, Positioning::Gtid);
    west.run("INSERT INTO t VALUES (6, 600, 'live')");
    pair.replica.channel("west").sync_with(&west);
    (west, pair)
}

fn a_table_shared_with_a_second_source_needs_the_whole_binlog(version: Version) {
    let (west, pair) = with_second_source(version);
    pair.replica.purge_binlogs();
    let purged = pair.replica.number("SELECT UNIX_TIMESTAMP()");
    wait_until("the next second", || {
        pair.replica.number("SELECT UNIX_TIMESTAMP()") > purged
    });
    west.run("INSERT INTO t VALUES (7, 700, 'live')");
    pair.replica.channel("west").sync_with(&west);
    pair.source.run("INSERT INTO t VALUES (6, 60, 'new')");
    pair.sync();

    let run = Home::new().repair(&pair).args(["--channel", "east"]).run();
    run.exits(3).says("older files are purged");
    assert_eq!(v_of(&pair.replica, 6), Some(600));
}

fn a_second_sources_write_is_kept(version: Version) {
    let (_west, pair) = with_second_source(version);
    pair.replicate("INSERT INTO t VALUES (6, 60, 'new')");
    lose_row(&pair, 1);

    assert_only_the_live_write_is_refused(&pair, &["--channel", "east"]);
}

fn without_its_own_binlog_a_promoted_replica_is_refused(version: Version) {
    let pair = seeded_with(Setup::new(version).replica_flag("--skip-log-bin"));
    collide_on_row(&pair, 6);
    promote(&pair);
    pair.replica.run(LIVE_WRITE);

    assert_eq!(
        Home::new().repair(&pair).run().exits(3).keys("refused"),
        ["t:6"]
    );
    assert_eq!(v_of(&pair.replica, 6), Some(600));
}

fn a_purged_local_binlog_proves_nothing(version: Version) {
    let pair = seeded(version);
    collide_on_row(&pair, 6);
    promote(&pair);
    pair.replica.run(LIVE_WRITE);
    pair.replica.purge_binlogs();

    assert_eq!(
        Home::new().repair(&pair).run().exits(3).keys("refused"),
        ["t:6"]
    );
    assert_eq!(v_of(&pair.replica, 6), Some(600));
}

fn a_stopped_read_only_replica_is_repaired(version: Version) {
    let pair = seeded(version);
    lose_row(&pair, 1);
    pair.channel().stop();
    pair.source.run("UPDATE t SET v = 100 WHERE id = 1");

    Home::new().repair(&pair).run().exits(0);
    assert_eq!(v_of(&pair.replica, 1), Some(11));
    assert!(!pair.channel().status().is_applying());
    pair.channel().start();
    pair.assert_same();
}
