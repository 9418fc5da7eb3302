//! Where the replica takes writes from elsewhere too, a live write is never reverted.

use sandbox::{Lease, OnError, Pair, Positioning, Server, Setup, Version, wait_until};

use crate::check::{as_patcher, create_documented_accounts};
use crate::support::Home;
use crate::support::scenario::{close_ring, collide_on_row, lose_row, seeded, seeded_with, v_of};

test_on!(core: a_promoted_replicas_write_is_kept);
test_on!([mariadb_10_11, mariadb_11_8]: a_local_write_is_no_progress);
test_on!(main:
    on_a_plain_replica_a_local_write_is_drift,
        a_promotion_is_seen_while_an_error_is_still_shown,
    a_rings_write_is_kept,
    a_second_sources_write_is_kept,
    a_table_shared_with_a_second_source_needs_the_whole_binlog,
    without_its_own_binlog_a_promoted_replica_is_refused,
    a_purged_local_binlog_proves_nothing,
    a_stopped_read_only_replica_is_repaired,
    a_write_through_a_view_is_kept,
    a_write_through_a_foreign_key_is_kept,
    an_audit_needs_the_binlog_since_the_promotion,
    a_replica_that_lost_its_source_may_be_promoted,
    a_broken_rings_write_is_kept,
    following_goes_on_after_the_replica_has_purged,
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

/// Row 6 was written before the applier stopped, and row 1 after that.
fn a_promotion_is_seen_while_an_error_is_still_shown(version: Version) {
    let pair = seeded_with(Setup::new(version).on_error(OnError::Stop));
    give_own_domain(&pair.replica);
    pair.replica.run("INSERT INTO t VALUES (6, 0, 'stray')");
    pair.source.run(
        "BEGIN; INSERT INTO t VALUES (6, 60, 'new'); UPDATE t SET v = 11 WHERE id = 1; COMMIT",
    );
    pair.channel().wait_for_error();
    promote(&pair);
    let stopped = pair.replica.number("SELECT UNIX_TIMESTAMP()");
    wait_until("the next second", || {
        pair.replica.number("SELECT UNIX_TIMESTAMP()") > stopped
    });
    pair.replica.run("UPDATE t SET v = 600 WHERE id = 1");

    let run = Home::new().repair(&pair).arg("--resume").run().exits(3);
    run.says("may have been promoted");
    assert_eq!(run.keys("repaired"), ["t:6"]);
    assert_eq!(v_of(&pair.replica, 1), Some(600));
    assert!(!pair.channel().status().is_applying());
}

/// The write has not come round the ring yet.
fn a_rings_write_is_kept(version: Version) {
    let pair = seeded(version);
    give_own_domain(&pair.replica);
    pair.replica.run("SET GLOBAL read_only = 0");
    lose_row(&pair, 1);
    collide_on_row(&pair, 6);
    let way_back = close_ring(&pair);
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

fn a_write_through_a_view_is_kept(version: Version) {
    let pair = seeded(version);
    pair.replicate("CREATE VIEW front AS SELECT * FROM t");
    collide_on_row(&pair, 6);
    promote(&pair);
    pair.replica
        .run("SET binlog_format = STATEMENT; UPDATE front SET v = 600 WHERE id = 6");

    Home::new().repair(&pair).run().exits(3).says("promoted");
    assert_eq!(v_of(&pair.replica, 6), Some(600));
}

fn a_write_through_a_foreign_key_is_kept(version: Version) {
    let pair = seeded(version);
    pair.replicate(
        "CREATE TABLE child (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES t (id) ON DELETE CASCADE)",
    );
    pair.replica.drift("INSERT INTO child VALUES (1, 2)");
    pair.replicate("INSERT INTO child VALUES (1, 2)");
    promote(&pair);
    pair.replica
        .run("DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (2, 20, 'two')");

    Home::new().repair(&pair).run().exits(3).says("promoted");
    assert_eq!(pair.replica.number("SELECT COUNT(*) FROM child"), 0);
}

fn an_audit_needs_the_binlog_since_the_promotion(version: Version) {
    let pair = seeded(version);
    pair.replicate("INSERT INTO t VALUES (6, 60, 'new')");
    promote(&pair);
    pair.replica.run(LIVE_WRITE);
    pair.replica.purge_binlogs();

    let run = Home::new().repair(&pair).arg("--audit").run();
    run.exits(3).says("purged");
    assert_eq!(v_of(&pair.replica, 6), Some(600));
}

/// The receiver is stopped with its error still showing, and the applier runs on.
fn a_replica_that_lost_its_source_may_be_promoted(version: Version) {
    let pair = seeded(version);
    lose_row(&pair, 1);
    collide_on_row(&pair, 6);
    pair.channel().stop_receiver();
    let user = sandbox::REPLICATOR.user;
    pair.source
        .drift(format!("REVOKE REPLICATION SLAVE ON *.* FROM {user}"));
    pair.channel().start_receiver();
    wait_until("the receiver to fail", || {
        pair.channel().status().field("Last_IO_Errno") != "0"
    });
    pair.channel().stop_receiver();
    pair.source
        .drift(format!("GRANT REPLICATION SLAVE ON *.* TO {user}"));
    pair.replica.run("SET GLOBAL read_only = 0");
    pair.replica.run(LIVE_WRITE);
    assert_only_the_live_write_is_refused(&pair, &[]);
}

/// On MariaDB, the documented account cannot see that the source has a channel.
fn a_broken_rings_write_is_kept(version: Version) {
    let pair = seeded(version);
    create_documented_accounts(&pair);
    pair.replica
        .drift("GRANT REPLICATION SLAVE ON *.* TO patcher");
    give_own_domain(&pair.replica);
    pair.replica.run("SET GLOBAL read_only = 0");
    collide_on_row(&pair, 6);
    let way_back = close_ring(&pair);
    pair.replica.run("UPDATE t SET v = 0 WHERE id = 2");
    way_back.sync_with(&pair.replica);
    way_back.stop();
    let dumps = "SELECT ID FROM information_schema.PROCESSLIST WHERE COMMAND LIKE 'Binlog Dump%'";
    wait_until("the way back to be gone", || {
        let ids = pair.replica.lines(dumps);
        (ids.iter()).for_each(|id| _ = pair.replica.try_run(format!("KILL {id}")));
        ids.is_empty()
    });
    pair.replica.run(LIVE_WRITE);

    let home = Home::new();
    let run = as_patcher(home.program(), &pair).run().exits(3);
    assert_eq!(run.keys("refused"), ["t:6"]);
    assert_eq!(v_of(&pair.replica, 6), Some(600));
    way_back.remove();
}

fn following_goes_on_after_the_replica_has_purged(version: Version) {
    let west = Server::lease(version, &[]);
    let (pair, home) = (
        seeded_with(Setup::new(version).channel("east")),
        Home::new(),
    );
    pair.replica
        .channel("west")
        .follow(&west, Positioning::Gtid);
    let mut running = home
        .repair(&pair)
        .args(["--channel", "east", "--follow"])
        .spawn();
    for id in [1, 2] {
        lose_row(&pair, id);
        running.wait_until("the repair", |_| v_of(&pair.replica, id).is_some());
        pair.replica.purge_binlogs();
        let now = || pair.replica.number("SELECT UNIX_TIMESTAMP()");
        let purged = now();
        wait_until("the next second", || now() > purged);
    }
    running.terminate().exits(0);
    pair.assert_same();
}

/// Local writes take the next sequence numbers, which the source then gives to other transactions.
fn a_local_write_is_no_progress(version: Version) {
    let pair = seeded(version);
    // Without the applier's own table, the position comes from the server's state.
    pair.replica.drift(
        "CREATE USER limited; GRANT ALL ON d.* TO limited;
         GRANT PROCESS, SLAVE MONITOR, BINLOG ADMIN, READ_ONLY ADMIN ON *.* TO limited",
    );
    lose_row(&pair, 1);
    pair.channel().stop_applier();
    pair.replica
        .run("UPDATE gate SET passed = 1; UPDATE gate SET passed = 0");
    pair.source.run("UPDATE t SET v = 100 WHERE id = 1");

    let home = Home::new();
    let local = format!("127.0.0.1,P={},u=limited", pair.replica.port());
    let program = home.program().dsns(&local, &pair.source.dsn());
    program.run().exits(0);
    assert_eq!(v_of(&pair.replica, 1), Some(11));
}
