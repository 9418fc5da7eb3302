//! MariaDB's sequence numbers, where they say nothing about what the replica has applied.

use sandbox::{BinlogPosition, OnError, Pair, Positioning, Relay, Server, Setup, Version, When};

use crate::support::Home;
use crate::support::scenario::{Gate, seeded_with, v_of};

test_on!([mariadb_10_5, mariadb_10_11, mariadb_11_8]: a_lower_sequence_number_can_be_pending);
test_on!([mariadb_10_11, mariadb_11_8]: an_xa_transaction_that_changes_nothing_can_overtake_a_worker);
test_on!(mariadb:
    a_filtered_transaction_can_overtake_if_gtids_are_kept_in_myisam,
    busy_workers_are_no_cause_to_refuse_after_xa,
    a_transaction_marked_for_skipping_can_overtake_a_worker,
    a_gtid_that_may_be_marked_for_skipping_may_also_have_rows,
    drift_is_repaired_among_falling_numbers,
    a_domain_that_lags_has_its_own_position,
    a_former_source_has_what_it_wrote_itself,
    another_sources_gtid_says_nothing,
    a_gtid_from_before_a_reset_says_nothing,
    an_ignored_servers_gtid_can_overtake_a_worker,
);

const INSERT: &str = "INSERT INTO t VALUES (12, 120, 'twelve')";

/// With GTIDs as MariaDB has them by default, and an applier that stops on errors.
fn lax(setup: Setup) -> Pair {
    let pair = seeded_with(setup.on_error(OnError::Stop));
    for server in [&pair.source, &pair.replica] {
        server.run("SET GLOBAL gtid_strict_mode = OFF");
    }
    pair.replicate(format!("SET gtid_seq_no = 1004; {}", Gate::PASS));
    pair
}

/// Holds the applier in a transaction that goes on to insert row 12.
fn hold<'a>(pair: &'a Pair, settings: &str) -> (Gate<'a>, BinlogPosition) {
    let (gate, position) = (Gate::close(&pair.replica), pair.source.binlog_position());
    let pass = Gate::PASS;
    (pair.source).run(format!("{settings}; BEGIN; {pass}; {INSERT}; COMMIT"));
    gate.wait_for_applier();
    (gate, position)
}

#[track_caller]
fn assert_nothing_is_written(pair: &Pair, from: &BinlogPosition, more: &[&str]) {
    let before = pair.replica.snapshot();
    for bounds in [&["--from", &from.to_string()][..], &[]] {
        let audit = Home::new();
        let run = audit.repair(pair).arg("--audit").args(bounds).args(more);
        let run = run.run();
        before.assert_same(&pair.replica.snapshot());
        assert_eq!(run.exits(0).count("repaired"), 0);
    }
}

fn a_lower_sequence_number_can_be_pending(version: Version) {
    for settings in [
        "SET server_id = 700000, gtid_seq_no = 901",
        "SET gtid_seq_no = 901",
        "SET gtid_seq_no = 1004",
    ] {
        let pair = lax(Setup::new(version));
        let (gate, position) = hold(&pair, settings);
        assert_nothing_is_written(&pair, &position, &[]);
        gate.open();
        pair.assert_same();
    }
}

fn drift_is_repaired_among_falling_numbers(version: Version) {
    let pair = lax(Setup::new(version));
    pair.replicate("SET server_id = 700000, gtid_seq_no = 500; UPDATE t SET v = 11 WHERE id = 1");
    pair.replica.drift("UPDATE t SET v = 0 WHERE id = 1");
    let (gate, _) = hold(&pair, "SET server_id = 800000, gtid_seq_no = 400");
    pair.source.rotate_binlog();
    pair.source.run("UPDATE t SET v = 100 WHERE id = 1");

    let run = Home::new().repair(&pair).arg("--audit").run().exits(0);
    assert_eq!(run.keys("repaired"), ["t:1"]);
    assert_eq!([1, 12].map(|id| v_of(&pair.replica, id)), [Some(11), None]);
    gate.open();
    pair.assert_same();
}

/// The position that the replica shows is that of the domain which has overtaken the other.
fn a_domain_that_lags_has_its_own_position(version: Version) {
    let pair = lax(Setup::new(version).workers(4));
    let (gate, position) = hold(&pair, "SET server_id = 700000, gtid_seq_no = 901");
    pair.source.rotate_binlog();
    (pair.source).run("SET gtid_domain_id = 1; UPDATE t SET v = 11 WHERE id = 1");
    pair.source.run("UPDATE t SET v = 21 WHERE id = 2");
    pair.channel().wait_until_received(&pair.source);
    sandbox::wait_until("the other domain", || v_of(&pair.replica, 1) == Some(11));

    assert_nothing_is_written(&pair, &position, &[]);
    gate.open();
    sandbox::wait_until("the first domain", || v_of(&pair.replica, 2) == Some(21));
    pair.assert_same();
}

fn a_former_source_has_what_it_wrote_itself(version: Version) {
    for domain in [0, 2] {
        let pair = lax(Setup::new(version));
        let (first, second) = (&pair.source, &pair.replica);
        let demote = |server: &Server, source: &Server| {
            source.channel("").stop();
            source.run("RESET SLAVE ALL; SET GLOBAL read_only = 0");
            server.run("SET GLOBAL read_only = 1");
            server
                .channel("")
                .point_at(source.port(), Positioning::Gtid);
            server.channel("").change("MASTER_USE_GTID = current_pos");
            server.channel("").start();
        };
        demote(first, second);
        second.run(format!(
            "SET gtid_domain_id = {domain}; UPDATE t SET v = 11 WHERE id = 1"
        ));
        first.channel("").sync_with(second);
        demote(second, first);
        if domain != 0 {
            pair.replicate("UPDATE t SET v = 21 WHERE id = 2");
        }
        second.drift("UPDATE t SET v = 0 WHERE id = 2");

        let run = Home::new().repair(&pair).arg("--audit").run();
        assert_eq!(v_of(second, 1), Some(11));
        assert_eq!(run.exits(0).keys("repaired"), ["t:2"]);
        pair.assert_same();
    }
}

fn another_sources_gtid_says_nothing(version: Version) {
    let other = Server::lease(version, &[]);
    let pair = lax(Setup::new(version).file_position());
    let channel = pair.replica.channel("other");
    channel.follow(&other, Positioning::FilePosition);
    other.run("SET gtid_seq_no = 9000; CREATE TABLE theirs (id INT PRIMARY KEY)");
    channel.sync_with(&other);

    let (gate, position) = hold(&pair, "DO 0");
    assert_nothing_is_written(&pair, &position, &["--channel", ""]);
    gate.open();
    pair.sync();
    assert_eq!(v_of(&pair.replica, 12), Some(120));
}

fn a_gtid_from_before_a_reset_says_nothing(version: Version) {
    let pair = lax(Setup::new(version).file_position());
    pair.channel().stop();
    pair.source.reset_binlogs();
    let position = pair.source.binlog_position();
    pair.channel().change(&format!(
        "SOURCE_LOG_FILE = '{}', SOURCE_LOG_POS = {}",
        position.file, position.offset
    ));
    pair.channel().start();

    let (gate, position) = hold(&pair, "DO 0");
    assert_nothing_is_written(&pair, &position, &[]);
    gate.open();
    pair.assert_same();
}

fn an_ignored_servers_gtid_can_overtake_a_worker(version: Version) {
    let setup = || Setup::new(version).workers(4);
    for (setup, by_gtid) in [(setup(), true), (setup().file_position(), false)] {
        let pair = lax(setup);
        pair.channel().stop();
        pair.channel().change("IGNORE_SERVER_IDS = (770000)");
        pair.channel().start();
        let (gate, position) = hold(&pair, "DO 0");
        (pair.source).run("SET server_id = 770000; UPDATE t SET v = 21 WHERE id = 2");
        sandbox::wait_until("the ignored transaction to be passed over", || {
            let status = pair.channel().status();
            status.received() == pair.source.binlog_position()
                && status
                    .field("Replica_SQL_Running_State")
                    .contains("has read all")
                && (!by_gtid
                    || (pair.replica.value("SELECT @@gtid_slave_pos")).contains("-770000-"))
        });

        assert_nothing_is_written(&pair, &position, &[]);
        gate.open();
        sandbox::wait_until("the insert", || v_of(&pair.replica, 12) == Some(120));
        assert_eq!(pair.channel().status().error_code(), 0);
        pair.channel().stop();
        pair.channel().change("IGNORE_SERVER_IDS = ()");
    }
}

fn skipping_marked_events(version: Version) -> Setup {
    let setup = Setup::new(version).workers(4);
    setup.replica_flag("--replicate-events-marked-for-skip=FILTER_ON_SLAVE")
}

fn a_transaction_marked_for_skipping_can_overtake_a_worker(version: Version) {
    let marked = "SET skip_replication = 1; UPDATE t SET v = 21 WHERE id = 2";
    is_refused_once_overtaken(|| skipping_marked_events(version), "DO 0", marked);
}

fn ignoring_a_table(version: Version) -> Setup {
    let setup = Setup::new(version).workers(4);
    setup.replica_flag("--replicate-ignore-table=d.other")
}

fn an_xa_transaction_that_changes_nothing_can_overtake_a_worker(version: Version) {
    let xa =
        "XA START 'x'; INSERT INTO other VALUES (1); XA END 'x'; XA PREPARE 'x'; XA COMMIT 'x'";
    is_refused_once_overtaken(|| ignoring_a_table(version), "DO 0", xa);
}

fn a_filtered_transaction_can_overtake_if_gtids_are_kept_in_myisam(version: Version) {
    let convert = "STOP SLAVE; ALTER TABLE mysql.gtid_slave_pos ENGINE = MyISAM; START SLAVE";
    let filtered = "INSERT INTO other VALUES (1)";
    is_refused_once_overtaken(|| ignoring_a_table(version), convert, filtered);
}

fn is_refused_once_overtaken(setup: impl Fn() -> Setup, on_replica: &str, overtaker: &str) {
    for setup in [setup(), setup().file_position()] {
        let pair = lax(setup);
        pair.source.drift("CREATE TABLE other (id INT PRIMARY KEY)");
        pair.replica.drift(on_replica);
        let (gate, position) = hold(&pair, "DO 0");
        let recorded = || pair.replica.value("SELECT @@gtid_slave_pos");
        let before = recorded();
        pair.source.run(overtaker);
        sandbox::wait_until("the later GTID to be recorded", || recorded() != before);

        let home = Home::new();
        let audit = ["--audit", "--from", &position.to_string()];
        let run = home.repair(&pair).args(audit).run().exits(3);
        assert_eq!(run.says("workers").summary()["writes"]["committed"], 0);
        gate.open();
        sandbox::wait_until("the insert", || v_of(&pair.replica, 12) == Some(120));
        assert_eq!(pair.channel().status().error_code(), 0);
    }
}

fn busy_workers_are_no_cause_to_refuse_after_xa(version: Version) {
    let setup = || Setup::new(version).workers(4);
    for setup in [setup(), setup().file_position()] {
        let pair = lax(setup);
        pair.replicate(
            "XA START 'x'; UPDATE t SET v = 21 WHERE id = 2; XA END 'x'; XA PREPARE 'x'; XA COMMIT 'x';
             UPDATE t SET v = 11 WHERE id = 1",
        );
        pair.replica.drift("UPDATE t SET v = 0 WHERE id = 1");
        let (gate, _) = hold(&pair, "DO 0");
        let run = Home::new().repair(&pair).arg("--audit").run().exits(0);
        assert_eq!(run.keys("repaired"), ["t:1"]);
        gate.open();
        pair.assert_same();
    }
}

/// A transaction commits between the sight of idle workers and the snapshot, for each snapshot in turn.
fn a_gtid_that_may_be_marked_for_skipping_may_also_have_rows(version: Version) {
    let pair = lax(skipping_marked_events(version));
    let snapshot = || When::sends("WITH CONSISTENT SNAPSHOT");
    for earlier in 0..20 {
        let position = pair.source.binlog_position().to_string();
        pair.replicate(INSERT);
        let (home, relay) = (Home::new(), Relay::to(&pair.replica));
        let mut trap = relay.pause(snapshot());
        let program = home.program().dsns(&relay.dsn(), &pair.source.dsn());
        let mut running = (program.json().args(["--audit", "--from", &position])).spawn();
        let mut is_reached = |trap: &sandbox::Trap| {
            sandbox::wait_until("a snapshot", || trap.has_sprung() || running.has_ended());
            trap.has_sprung()
        };
        for _ in 0..earlier {
            is_reached(&trap);
            trap = trap.release_until(When::sends("SLAVES STATUS"));
            is_reached(&trap);
            trap = trap.release_until(snapshot());
        }
        if !is_reached(&trap) {
            return assert!(earlier > 1);
        }
        pair.replicate("DELETE FROM t WHERE id = 12");
        trap.release();

        assert_eq!(running.finish().exits(0).count("in-sync"), 1);
        assert!(!relay.sent().contains("INSERT INTO"), "snapshot {earlier}");
    }
    panic!("the snapshots have no end");
}
