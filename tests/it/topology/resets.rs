//! The replica's position is not a point in the binlog that the source has now.

use sandbox::{Lease, OnError, Pair, Positioning, Server, Setup, Version};

use crate::check::{as_patcher, create_documented_accounts};
use crate::support::scenario::{Gate, SEED, forbid_writes, lose_row, seeded, seeded_with, v_of};
use crate::support::{Finished, Home};

test_on!(core: a_position_beyond_the_end_is_refused, a_new_binlog_that_has_outgrown_the_old_one_is_refused);
test_on!(main:
    gtids_that_have_come_again_are_refused,
    a_reset_under_a_running_audit_ends_its_repairs,
    a_stopped_replica_is_repaired_with_the_documented_grants,
    a_replica_that_is_ahead_of_its_source_is_left_alone,
    a_source_whose_own_source_lags_is_waited_for,
    a_reset_of_a_whole_chain_is_refused,
    a_new_server_id_is_no_reset,
    a_reset_that_leaves_the_binlog_alone_ends_nothing,
);
test_on!(mysql:
    what_a_former_source_sent_proves_nothing_of_this_one,
        a_gap_in_the_sources_gtids_is_waited_for,
    a_replica_that_was_seeded_from_further_up_is_left_alone,
an_idle_workers_position_on_a_former_source_says_nothing,
        a_former_source_below_a_server_that_lags_is_left_alone,
    so_is_one_that_has_purged_its_binlog,
);
test_on!(mariadb: so_is_one_that_follows_by_position);
test_on!([mysql_5_7]: a_stopped_replica_that_shows_nothing_waits_for_its_io_thread);

const NOT_IN_BINLOG: &str = "position is not in the source's binlog";

fn by_position(version: Version) -> Pair {
    seeded_with(Setup::new(version).file_position())
}

#[track_caller]
fn assert_refused(run: Finished) {
    let run = run.exits(3);
    run.says(NOT_IN_BINLOG);
    assert_eq!(run.count("repaired"), 0);
}

fn a_position_beyond_the_end_is_refused(version: Version) {
    let (pair, home) = (by_position(version), Home::new());
    let healthy = pair.replica.snapshot();
    pair.channel().stop();
    pair.source.reset_binlogs();
    pair.source
        .run("INSERT INTO t VALUES (100, 0, ''); DELETE FROM t WHERE id = 2");

    assert_refused(home.repair(&pair).arg("--audit").run());
    let check = home.check_of(&pair.replica, &pair.source).run();
    check.exits(3).says(NOT_IN_BINLOG);
    healthy.assert_same(&pair.replica.snapshot());
}

/// Both binlogs have the same transactions at the same offsets, but for their values. The replica
/// stands at a boundary of the new one, and what lies before that it never got.
fn outgrow(setup: Setup) -> Pair {
    let pair = setup.start();
    for server in [&pair.source, &pair.replica] {
        server.drift(SEED);
    }
    pair.replicate("UPDATE t SET v = 11 WHERE id = 1; UPDATE t SET v = 21 WHERE id = 2");
    let old_end = pair.source.binlog_position();
    pair.channel().stop();
    pair.source.reset_binlogs();
    pair.source
        .run("UPDATE t SET v = 12 WHERE id = 1; UPDATE t SET v = 22 WHERE id = 2");
    assert_eq!(pair.source.binlog_position(), old_end);
    pair.source.run(Gate::PASS);
    pair
}

#[track_caller]
fn assert_left_alone(pair: &Pair) {
    let (healthy, home) = (pair.replica.snapshot(), Home::new());
    assert_refused(home.repair(pair).arg("--audit").run());
    create_documented_accounts(pair);
    let run = as_patcher(home.program(), pair).arg("--audit").run();
    run.exits(3).says("reset");
    healthy.assert_same(&pair.replica.snapshot());
}

fn a_new_binlog_that_has_outgrown_the_old_one_is_refused(version: Version) {
    assert_left_alone(&outgrow(Setup::new(version).file_position()));
}

fn gtids_that_have_come_again_are_refused(version: Version) {
    assert_left_alone(&outgrow(Setup::new(version)));
}

fn a_reset_under_a_running_audit_ends_its_repairs(version: Version) {
    let (pair, home) = (by_position(version), Home::new());
    let mut audit = home.repair(&pair).args(["--follow", "--audit"]).spawn();
    lose_row(&pair, 1);
    audit.wait_until("the first repair", |_| v_of(&pair.replica, 1) == Some(11));
    let healthy = pair.replica.snapshot();
    pair.channel().stop();

    // The program sees nothing until the new binlog is the longer one, and its dump lives on.
    audit.signal(rustix::process::Signal::STOP);
    let old_end = pair.source.binlog_position();
    pair.source
        .run(version.spell("RESET BINARY LOGS AND GTIDS"));
    pair.source.run("DELETE FROM t WHERE id = 2");
    while pair.source.binlog_position() <= old_end {
        pair.source.run("UPDATE t SET v = v + 1 WHERE id = 3");
    }
    audit.signal(rustix::process::Signal::CONT);
    audit.wait_for_output(NOT_IN_BINLOG);
    assert_eq!(audit.terminate().keys("repaired"), ["t:1"]);
    healthy.assert_same(&pair.replica.snapshot());
}

fn a_reset_that_leaves_the_binlog_alone_ends_nothing(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let mut follow = home.repair(&pair).args(["--follow", "--audit"]).spawn();
    for id in [1, 2] {
        lose_row(&pair, id);
        follow.wait_until("the repair", |_| v_of(&pair.replica, id).is_some());
        pair.source.run(version.spell("RESET REPLICA ALL"));
    }
    follow.terminate().never_says("has been reset");
    pair.assert_same();
}

fn a_stopped_replica_is_repaired_with_the_documented_grants(version: Version) {
    for pair in [seeded(version), by_position(version)] {
        create_documented_accounts(&pair);
        pair.replica.drift("UPDATE t SET v = 0 WHERE id = 1");
        pair.channel().stop();
        pair.source.run("UPDATE t SET v = 21 WHERE id = 2");

        let home = Home::new();
        let run = as_patcher(home.program(), &pair).arg("--audit").run();
        assert_eq!(run.exits(0).keys("repaired"), ["t:1"]);
        pair.channel().start();
        pair.assert_same();
    }
}

fn a_stopped_replica_that_shows_nothing_waits_for_its_io_thread(version: Version) {
    let (pair, home) = (by_position(version), Home::new());
    create_documented_accounts(&pair);
    pair.replica.drift("UPDATE t SET v = 0 WHERE id = 1");
    pair.channel().stop();
    let audit = || as_patcher(home.program(), &pair).arg("--audit").run();

    audit().exits(3).says("start the IO thread");
    assert_eq!(v_of(&pair.replica, 1), Some(0));
    pair.channel().start_receiver();
    sandbox::wait_until("the IO thread", || pair.channel().status().is_receiving());
    assert_eq!(audit().exits(0).keys("repaired"), ["t:1"]);
}

/// The replica is moved below a sibling that has yet to apply what the replica has.
fn a_replica_that_is_ahead_of_its_source_is_left_alone(version: Version) {
    let pair = seeded(version);
    let sibling = Setup::new(version).replica_of(&pair.source);
    sibling.channel("").sync_with(&pair.source);
    sibling.channel("").stop_applier();
    pair.replicate("UPDATE t SET v = 11 WHERE id = 1");
    pair.channel().stop();
    pair.channel().point_at(sibling.port(), Positioning::Gtid);
    if version.is_mariadb() {
        pair.replica.run("SET GLOBAL gtid_ignore_duplicates = ON");
    }
    pair.channel().start();

    let home = Home::new();
    let run = home.repair_of(&pair.replica, &sibling);
    let run = run.args(["--audit", "--wait", "0s"]).run().exits(3);
    assert_eq!(run.count("repaired"), 0);
    assert_eq!(v_of(&pair.replica, 1), Some(11));
    pair.channel().stop();
}

/// While the SQL thread runs, a change of source keeps the relay log and `Retrieved_Gtid_Set`.
fn what_a_former_source_sent_proves_nothing_of_this_one(version: Version) {
    let pair = seeded(version);
    let sibling = Setup::new(version).replica_of(&pair.source);
    sibling.channel("").sync_with(&pair.source);
    sibling.channel("").stop_applier();
    pair.replicate("UPDATE t SET v = 11 WHERE id = 1");
    pair.channel().stop_receiver();
    pair.channel()
        .change(&format!("SOURCE_PORT = {}", sibling.port()));
    pair.channel().start();
    assert_ne!(pair.channel().status().field("Retrieved_Gtid_Set"), "");

    let home = Home::new();
    let run = home.repair_of(&pair.replica, &sibling);
    let run = run.args(["--audit", "--wait", "0s"]).run();
    assert_eq!(v_of(&pair.replica, 1), Some(11));
    run.exits(3).says("may have yet to get");
    pair.channel().stop();
}

fn a_gap_in_the_sources_gtids_is_waited_for(version: Version) {
    let pair = seeded(version);
    let sibling = Setup::new(version).workers(2).replica_of(&pair.source);
    sibling.channel("").sync_with(&pair.source);
    sibling.channel("").stop();
    sibling.run("SET GLOBAL replica_preserve_commit_order = OFF");
    sibling.channel("").start();
    // Workers run side by side only once the first transaction after a start is done.
    pair.replicate(Gate::PASS);
    sibling.channel("").sync_with(&pair.source);
    let holder = forbid_writes(&sibling, "t WHERE id = 1");
    pair.replicate("UPDATE t SET v = 11 WHERE id = 1; UPDATE t SET v = 33 WHERE id = 3");
    sandbox::wait_until("the gap", || v_of(&sibling, 3) == Some(33));
    pair.channel().stop();
    pair.channel().follow(&sibling, Positioning::Gtid);

    let home = Home::new();
    let run = home.repair_of(&pair.replica, &sibling);
    let run = run.args(["--audit", "--wait", "0s"]).run();
    drop(holder);
    assert_eq!(v_of(&pair.replica, 1), Some(11));
    run.exits(3).says("may have yet to get");
    pair.channel().stop();
}

fn an_idle_workers_position_on_a_former_source_says_nothing(version: Version) {
    let setup = Setup::new(version).workers(2).on_error(OnError::Stop);
    let pair = seeded_with(setup.clone());
    let promoted = setup.replica_of(&pair.source);
    pair.source.rotate_binlog();
    pair.replicate(Gate::PASS);
    // The second worker gets something to do.
    let gate = Gate::close(&pair.replica);
    pair.source
        .run(format!("{}; UPDATE t SET v = 33 WHERE id = 3", Gate::PASS));
    sandbox::wait_until("both workers", || {
        let owned = pair.replica.value("SELECT @@GLOBAL.gtid_owned");
        owned.matches('#').count() == 2
    });
    gate.open();
    pair.sync();
    promoted.channel("").sync_with(&pair.source);
    promoted.channel("").remove();
    pair.channel().stop_receiver();
    pair.channel()
        .change(&format!("SOURCE_PORT = {}", promoted.port()));
    pair.channel().start();
    promoted.run("SET GLOBAL read_only = OFF; UPDATE t SET v = 20 WHERE id = 2");
    pair.channel().sync_with(&promoted);

    let gate = Gate::close(&pair.replica);
    promoted.run(format!(
        "BEGIN; {}; INSERT INTO t VALUES (12, 120, 'twelve'); COMMIT",
        Gate::PASS
    ));
    promoted.rotate_binlog();
    promoted.rotate_binlog();
    gate.wait_for_applier();
    pair.channel().wait_until_received(&promoted);
    let home = Home::new();
    let run = home.repair_of(&pair.replica, &promoted);
    let run = run.args(["--audit", "--wait", "0s"]).run();
    assert_eq!(v_of(&pair.replica, 12), None);
    assert_eq!(run.count("repaired"), 0);
    gate.open();
    pair.channel().sync_with(&promoted);
    pair.channel().stop();
}

/// The pair's source is to follow the server that is returned, which lacks its last update of row 1.
fn with_a_lagging_sibling(version: Version) -> (Pair, Lease) {
    let pair = seeded(version);
    let lagging = Setup::new(version).replica_of(&pair.source);
    lagging.channel("").sync_with(&pair.source);
    lagging.channel("").stop();
    pair.replicate("UPDATE t SET v = 11 WHERE id = 1");
    pair.channel().remove();
    lagging
        .channel("")
        .point_at(pair.replica.port(), Positioning::Gtid);
    pair.source.run("SET GLOBAL read_only = ON");
    (pair, lagging)
}

#[track_caller]
fn assert_former_source_is_left_alone(former: &Server, upstream: &str, outcome: &str) {
    let home = Home::new();
    let run = home.program().dsns(&former.dsn(), upstream).json();
    let run = run.args(["--audit", "--wait", "0s"]).run();
    assert_eq!(v_of(former, 1), Some(11));
    assert_eq!(run.exits(3).keys(outcome), ["t:1"]);
    former.channel("").stop();
}

fn a_former_source_below_a_server_that_lags_is_left_alone(version: Version) {
    let (pair, lagging) = with_a_lagging_sibling(version);
    pair.source.channel("").follow(&lagging, Positioning::Gtid);
    assert_former_source_is_left_alone(&pair.source, &lagging.dsn(), "refused");
}

fn so_is_one_that_has_purged_its_binlog(version: Version) {
    let (pair, lagging) = with_a_lagging_sibling(version);
    pair.source.purge_binlogs();
    pair.source.channel("").follow(&lagging, Positioning::Gtid);
    assert_former_source_is_left_alone(&pair.source, &lagging.dsn(), "deferred");
}

/// With the manual's grants, the source's own channel cannot be seen.
fn so_is_one_that_follows_by_position(version: Version) {
    let (pair, lagging) = with_a_lagging_sibling(version);
    lagging.drift(
        "CREATE USER reader; GRANT SELECT, REPLICATION SLAVE, BINLOG MONITOR ON *.* TO reader",
    );
    pair.source
        .session()
        .disconnect_others("COMMAND LIKE 'Binlog Dump%'")
        .unwrap();
    let (channel, end) = (pair.source.channel(""), lagging.binlog_position());
    channel.point_at(lagging.port(), Positioning::FilePosition);
    channel.change(&format!(
        "SOURCE_LOG_FILE = '{}', SOURCE_LOG_POS = {}",
        end.file, end.offset
    ));
    channel.start();
    let reader = format!("127.0.0.1,P={},u=reader,p=", lagging.port());
    assert_former_source_is_left_alone(&pair.source, &reader, "refused");
}

/// The retrieved set outlives the reload, and has GTIDs from further up.
fn a_replica_that_was_seeded_from_further_up_is_left_alone(version: Version) {
    let pair = Setup::new(version).start();
    let last = Setup::new(version).replica_of(&pair.replica);
    pair.replicate(SEED);
    last.channel("").sync_with(&pair.replica);
    pair.channel().stop_receiver();
    pair.source.run("UPDATE t SET v = 11 WHERE id = 1");
    last.channel("").stop();
    last.reset_binlogs();
    last.drift("UPDATE t SET v = 11 WHERE id = 1");
    last.run(format!(
        "SET GLOBAL gtid_purged = '{}'",
        pair.source.gtids()
    ));
    last.channel("").start();

    let home = Home::new();
    let run = home.repair_of(&last, &pair.replica);
    let run = run.args(["--audit", "--wait", "0s"]).run();
    assert_eq!(v_of(&last, 1), Some(11));
    run.exits(3).says("may have yet to get");
}

/// The replica's source has applied all that it has got, and has never heard of the new domain.
fn a_source_whose_own_source_lags_is_waited_for(version: Version) {
    let pair = seeded(version);
    let middle = Setup::new(version).replica_of(&pair.source);
    let low = Setup::new(version).replica_of(&middle);
    middle.channel("").sync_with(&pair.source);
    low.channel("").sync_with(&middle);
    middle.channel("").stop_applier();
    let domain = if version.is_mariadb() {
        "SET gtid_domain_id = 1;"
    } else {
        ""
    };
    pair.replicate(format!("{domain} UPDATE t SET v = 11 WHERE id = 1"));
    pair.channel().stop();
    pair.channel().follow(&low, Positioning::Gtid);
    // Without the right to read the status on MariaDB, as the manual has it.
    low.drift(
        "CREATE USER reader; GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO reader",
    );

    let home = Home::new();
    let reader = format!("127.0.0.1,P={},u=reader,p=", low.port());
    let run = home.program().dsns(&pair.replica.dsn(), &reader);
    let run = run.args(["--audit", "--wait", "0s"]).run();
    assert_eq!(v_of(&pair.replica, 1), Some(11));
    run.exits(3).says("may have yet to get");
    pair.channel().stop();
}

fn a_reset_of_a_whole_chain_is_refused(version: Version) {
    let top = Setup::new(version).start();
    let last = Setup::new(version).replica_of(&top.replica);
    for server in [&top.source, &top.replica, &last] {
        server.drift(SEED);
    }
    top.replicate("UPDATE t SET v = 11 WHERE id = 1");
    last.channel("").sync_with(&top.replica);
    last.channel("").stop();
    last.drift("CREATE USER limited; GRANT ALL ON *.* TO limited; REVOKE REPLICATION SLAVE ON *.* FROM limited");
    top.channel().remove();
    top.source.reset_binlogs();
    top.replica.reset_binlogs();
    if version.is_mariadb() {
        top.replica.run("SET GLOBAL gtid_slave_pos = ''");
    }
    top.channel().follow(&top.source, Positioning::Gtid);
    top.replicate(format!("UPDATE t SET v = 12 WHERE id = 1; {}", Gate::PASS));

    let home = Home::new();
    let limited = format!("127.0.0.1,P={},u=limited,p=", last.port());
    let run = home
        .program()
        .dsns(&limited, &top.replica.dsn())
        .arg("--audit")
        .run();
    assert_eq!(v_of(&last, 1), Some(11));
    run.exits(3).says("reset");
}

/// The binlog file goes on naming the old one.
fn a_new_server_id_is_no_reset(version: Version) {
    let pair = by_position(version);
    pair.channel().stop();
    pair.source.run("SET GLOBAL server_id = 500000");
    pair.channel().start();
    lose_row(&pair, 1);
    Home::new().repair(&pair).run().exits(0);
    pair.assert_same();
}
