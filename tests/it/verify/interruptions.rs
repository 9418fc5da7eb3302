//! Things that happen in the middle of a scan.

use rustix::process::Signal;
use sandbox::{Pair, Relay, Trap, Version, When};

use super::{BEYOND_ROW_3, ROW_BY_ROW, counts, numbers, state, verify, verify_through};
use crate::support::scenario::{seeded, v_of};
use crate::support::{Home, Running};

test_on!(main: a_lost_connection_is_opened_again, ddl_starts_the_table_again, a_row_that_changes_between_the_two_reads_is_no_difference);
test_on!(main: a_wrong_row_is_followed_to_its_new_key, a_stalled_replica_leaves_no_lock_on_the_source);
test_on!(mariadb: an_interrupted_table_is_unproven, a_table_that_is_filtered_out_meanwhile_is_not_written, it_goes_on_after_a_kill, a_checkpoint_does_not_outlast_ddl);

/// Held up as it asks the source about the range after row 3 of `t`.
fn in_mid_scan(home: &Home, pair: &Pair, relay: &Relay, options: &[&str]) -> (Running, Trap) {
    let trap = relay.pause(When::sends(BEYOND_ROW_3));
    let command = verify_through(home, pair, &pair.replica.dsn(), &relay.dsn());
    let mut running = command.json().args(ROW_BY_ROW).args(options).spawn();
    running.reach(&trap);
    (running, trap)
}

fn a_lost_connection_is_opened_again(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    pair.replica.drift("UPDATE t SET v = 0 WHERE id IN (1, 4)");
    let relay = Relay::to(&pair.source);
    let (running, trap) = in_mid_scan(&home, &pair, &relay, &["--repair"]);
    relay.cut_all();
    trap.cut();
    assert_eq!(counts(&running.finish().exits(0), "d.t"), [5, 0, 0, 2]);
    pair.assert_same();
}

/// The second range has pending changes, so it is read in snapshots.
fn a_stalled_replica_leaves_no_lock_on_the_source(version: Version) {
    let (pair, home) = (Pair::start(version), Home::new());
    pair.replicate(format!(
        "CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t SELECT n, 0 FROM {}",
        numbers(4)
    ));
    pair.channel().stop_applier();
    pair.source.run("UPDATE t SET v = 1 WHERE id = 9000");
    let (replica, source) = (Relay::to(&pair.replica), Relay::to(&pair.source));
    let opened = replica.pause(When::sends("wait_timeout = 10;"));
    let command = verify_through(&home, &pair, &replica.dsn(), &source.dsn());
    let mut running = command.json().args(["--chunk-time", "2s"]).spawn();
    running.reach(&opened);
    let ended = source.watch(When::reply_to("COMMIT; SET SESSION wait_timeout"));
    let stalled = opened.release_until(When::sends("BIT_XOR"));
    running.reach(&stalled);
    running.reach(&ended);
    (pair.source).run("SET lock_wait_timeout = 5; LOCK TABLES t WRITE; UNLOCK TABLES");
    stalled.release();
    assert_eq!(counts(&running.finish().exits(0), "d.t"), [10_000, 0, 0, 0]);
}

fn a_table_that_is_filtered_out_meanwhile_is_not_written(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let relay = Relay::to(&pair.source);
    for is_cut in [false, true] {
        let (running, trap) = in_mid_scan(&home, &pair, &relay, &["--repair"]);
        let set_filter = |table| {
            pair.channel().stop();
            pair.replica
                .run(format!("SET GLOBAL replicate_ignore_table = '{table}'"));
            pair.channel().start();
        };
        set_filter("d.t");
        pair.replica.drift("UPDATE t SET v = 0 WHERE id = 5");
        match is_cut {
            true => trap.cut(),
            false => trap.release(),
        }
        running.finish().exits(1).says("filters");
        assert_eq!(v_of(&pair.replica, 5), Some(0));
        set_filter("");
    }
}

fn ddl_starts_the_table_again(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let relay = Relay::to(&pair.source);
    let (running, trap) = in_mid_scan(&home, &pair, &relay, &[]);
    pair.replicate("ALTER TABLE t ADD w INT, DROP note; CREATE TABLE late (id INT PRIMARY KEY)");
    pair.replica
        .drift("UPDATE t SET w = 1 WHERE id = 1; INSERT INTO late VALUES (1)");
    trap.release();
    let run = running.finish().exits(4);
    assert_eq!(run.keys("would-repair"), ["late:1", "t:1"]);
    assert_eq!(counts(&run, "d.t"), [5, 0, 0, 1]);
}

fn a_row_that_changes_between_the_two_reads_is_no_difference(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let relay = Relay::to(&pair.source);
    let (mut running, trap) = in_mid_scan(&home, &pair, &relay, &[]);
    let trap = trap.release_until(When::sends("SHA2("));
    running.reach(&trap);
    pair.replicate("UPDATE t SET v = v + 1; DELETE FROM t WHERE id = 4");
    trap.release();
    assert_eq!(state(&running.finish().exits(0), "d.t"), "equal");
}

fn an_interrupted_table_is_unproven(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let relay = Relay::to(&pair.source);
    let (running, _trap) = in_mid_scan(&home, &pair, &relay, &[]);
    running.signal(Signal::INT);
    let run = running.finish().exits(3);
    assert_eq!(state(&run, "d.t"), "unproven");
    run.says("stopped before it was done");
}

/// Kills a run that has read `gate` and a part of `t`. Rows 1 and 5 of that are wrong.
fn kill_in_mid_scan(home: &Home, pair: &Pair) {
    pair.replica.drift("UPDATE t SET v = 0 WHERE id IN (1, 5)");
    let relay = Relay::to(&pair.source);
    let (running, _trap) = in_mid_scan(home, pair, &relay, &[]);
    running.kill();
}

fn it_goes_on_after_a_kill(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    kill_in_mid_scan(&home, &pair);
    let run = verify(&home, &pair)
        .args(["--continue", "--exact"])
        .run()
        .exits(4);
    run.says("starts at the beginning");

    // What was read is not read again, so this goes unseen.
    pair.replica
        .drift("UPDATE gate SET passed = 9 WHERE id = 1");
    let run = verify(&home, &pair).arg("--continue").run().exits(4);
    assert_eq!(run.keys("would-repair"), ["t:5"]);
    assert_eq!(
        (counts(&run, "d.t"), state(&run, "d.gate")),
        ([5, 0, 0, 2], "equal".into())
    );
    assert!(home.files().is_empty());
    let run = verify(&home, &pair).arg("--continue").run().exits(4);
    assert_eq!(run.keys("would-repair"), ["gate:1", "t:1", "t:5"]);
}

fn a_checkpoint_does_not_outlast_ddl(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    kill_in_mid_scan(&home, &pair);
    pair.replicate("ALTER TABLE t ADD w INT FIRST");
    let run = verify(&home, &pair).arg("--continue").run().exits(4);
    assert_eq!(run.keys("would-repair"), ["t:1", "t:5"]);
    assert_eq!(counts(&run, "d.t"), [5, 0, 0, 2]);
}

fn a_wrong_row_is_followed_to_its_new_key(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    pair.replicate(
        "CREATE TABLE a (id INT PRIMARY KEY, v INT); INSERT INTO a VALUES (1, 1), (2, 2);
         CREATE TABLE bare SELECT * FROM a",
    );
    (pair.replica)
        .drift("DELETE FROM a WHERE id = 1; UPDATE a SET v = 0; DELETE FROM bare WHERE id = 1");
    let relay = Relay::to(&pair.source);
    let trap = relay.pause(When::sends("FROM `d`.`t`"));
    let command = verify_through(&home, &pair, &pair.replica.dsn(), &relay.dsn());
    let mut running = command.json().args(["--chunk-time", "1m"]).spawn();
    running.reach(&trap);
    pair.replicate(
        "UPDATE bare SET v = 5 WHERE id = 1; UPDATE a SET id = 11 WHERE id = 1;
         SET binlog_row_image = MINIMAL; UPDATE a SET id = 12 WHERE id = 2",
    );
    trap.release();
    let run = running.finish().exits(4);
    assert_eq!(counts(&run, "d.a")[1..], [1, 0, 1]);
    assert_eq!(counts(&run, "d.bare")[1..], [1, 0, 0]);
}
