//! What an operator does to the servers while the program keeps its connections.

use sandbox::{OnError, Positioning, Relay, Setup, Version, wait_until};

use super::{
    audit_of, follow, follow_through_relay, wait_for_checkpoint, wait_for_lines, wait_for_repair,
};
use crate::support::Home;
use crate::support::scenario::{Gate, close_ring, lose_row, seeded, seeded_with, v_of};

test_on!(main:
    a_table_that_is_filtered_out_later_is_left_alone,
    a_reset_binlog_is_noticed_at_once,
);
test_on!(mariadb:
    a_ring_is_still_repaired_after_its_binlog_expires,
    settings_that_hide_drift_are_noticed,
    a_second_channel_does_not_keep_it_from_reconnecting,
    another_replica_at_the_same_address_ends_the_process,
);

fn a_table_that_is_filtered_out_later_is_left_alone(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let mut running = follow(audit_of(&home, &pair));
    lose_row(&pair, 1);
    wait_for_repair(&mut running, &pair);

    pair.channel().stop_applier();
    pair.replica.run(match version.is_mariadb() {
        true => "SET GLOBAL replicate_ignore_table = 'd.t'",
        false => "CHANGE REPLICATION FILTER REPLICATE_IGNORE_TABLE = (d.t)",
    });
    pair.channel().start_applier();
    pair.replica
        .drift("DELETE FROM t; DELETE FROM gate WHERE id = 1");
    pair.replicate(format!("UPDATE t SET v = 0; {}", Gate::PASS));
    wait_for_lines(&mut running, "repaired", 2);
    assert_eq!(
        running.terminate().exits(0).keys("repaired"),
        ["gate:1", "t:1"]
    );
    assert_eq!(pair.replica.number("SELECT COUNT(*) FROM t"), 0);
}

fn a_reset_binlog_is_noticed_at_once(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let mut running = follow(audit_of(&home, &pair));
    pair.replicate([Gate::PASS; 20].join(";"));
    lose_row(&pair, 1);
    wait_for_repair(&mut running, &pair);
    wait_for_checkpoint(&mut running, &home);

    // Our dump is not ended, and stays in a file that is gone.
    pair.channel().remove();
    pair.source
        .run(version.spell("RESET BINARY LOGS AND GTIDS"));
    pair.replica.reset_binlogs();
    if version.is_mariadb() {
        pair.replica.run("SET GLOBAL gtid_slave_pos = ''");
    }
    pair.channel().follow(&pair.source, Positioning::Gtid);
    lose_row(&pair, 2);
    wait_for_repair(&mut running, &pair);
    let run = running.terminate().exits(0);
    run.says("no longer the one that was audited");
    assert_eq!(run.keys("repaired"), ["t:1", "t:2"]);
}

fn settings_that_hide_drift_are_noticed(version: Version) {
    let setup = Setup::new(version).on_error(OnError::Stop);
    let (pair, home) = (seeded_with(setup), Home::new());
    let mut running = follow(home.repair(&pair));
    pair.replica.drift("DELETE FROM t WHERE id = 1");
    pair.source.run("UPDATE t SET v = 11 WHERE id = 1");
    running.wait_for_output("start it with");

    pair.replica
        .run("SET GLOBAL slave_exec_mode = IDEMPOTENT, GLOBAL log_warnings = 0");
    pair.source.run("SET GLOBAL binlog_format = STATEMENT");
    running.wait_for_output("log_warnings=0 keeps them out");
    running.wait_for_output("the source logs statements");
    assert_eq!(v_of(&pair.replica, 1), Some(10));
}

fn a_second_channel_does_not_keep_it_from_reconnecting(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let (relay, mut running) = follow_through_relay(&home, &pair);
    let unused = Relay::to(&pair.source);
    pair.replica
        .channel("later")
        .point_at(unused.port(), Positioning::Gtid);
    relay.cut_all();
    running.wait_for_output("working again");
    lose_row(&pair, 1);
    wait_for_repair(&mut running, &pair);
}

fn another_replica_at_the_same_address_ends_the_process(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let mut running = follow(audit_of(&home, &pair));
    lose_row(&pair, 1);
    wait_for_repair(&mut running, &pair);
    pair.replica.stop();
    pair.replica.start_again(&["--server-id=4711"]);
    pair.channel().start();
    let run = running.finish().exits(1);
    run.says("another server now answers");
    assert_eq!(run.count("repaired"), 1);
}

fn a_ring_is_still_repaired_after_its_binlog_expires(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    pair.replica.run("SET GLOBAL read_only = 0");
    close_ring(&pair);
    let mut running = follow(home.repair(&pair));
    lose_row(&pair, 1);
    wait_for_repair(&mut running, &pair);

    pair.replica.purge_binlogs();
    let now = || pair.replica.number("SELECT UNIX_TIMESTAMP()");
    let purged = now();
    wait_until("an error can be told to follow the purge", || {
        now() > purged
    });
    lose_row(&pair, 2);
    wait_for_repair(&mut running, &pair);
    running.terminate().exits(0).never_says("cannot show");
}
