//! A replica that must move on: its binlog is purged or reset, or it is stopped on a statement.

use sandbox::{Pair, Relay, Setup, Version, When};

use super::{
    assert_rejoined, both_ways, condition, fail_to_fetch, log_statements, lose_place, pair_with,
    rejoin, rejoin_through, skipped_lines, under_load, write_gap,
};
use crate::support::Home;

test_on!(core: a_purged_stretch_is_skipped_and_its_rows_copied, a_source_that_was_reset_is_followed_anew);
test_on!(main:
    a_stop_on_a_statement_is_passed_under_statements,
    a_replica_that_needs_nothing_is_left_alone,
    definitions_of_the_skipped_stretch_are_repaired_on_request,
    a_delayed_replica_keeps_its_delay,
);
test_on!(mariadb:
    an_old_backup_that_was_never_started_rejoins,
    sequences_get_the_sources_values,
    the_snapshot_holds_up_no_ddl,
    a_long_backlog_is_applied_in_mid_scan,
);

fn mode(pair: &Pair) -> String {
    let is_mariadb = pair.version().is_mariadb();
    (pair.channel().status()).field(if is_mariadb {
        "Using_Gtid"
    } else {
        "Auto_Position"
    })
}

fn a_purged_stretch_is_skipped_and_its_rows_copied(version: Version) {
    let [by_gtid, by_position] = both_ways(version);
    for setup in [by_gtid.workers(2).channel("east"), by_position] {
        let (pair, home) = (pair_with(setup), Home::new());
        let (mode_before, stood_at) = (mode(&pair), pair.channel().status().applied());
        lose_place(&pair);

        let before = condition(&home, &pair);
        let run = rejoin(&home, &pair).arg("--dry-run").run().exits(4);
        run.never_says("rejoin --dry-run");
        run.says("as of now skips")
            .says("d.busy, d.gate, d.log, d.t");
        assert_eq!(condition(&home, &pair), before);

        let run = under_load(&pair.source, || rejoin(&home, &pair).run().exits(0));
        let mut of_t = run.keys("repaired");
        of_t.retain(|key| key.starts_with("t:"));
        assert_eq!(of_t, ["t:1", "t:111", "t:5"]);
        assert_rejoined(&home, &pair, &run);
        assert_eq!(mode(&pair), mode_before);

        let [line] = &skipped_lines(&home)[..] else {
            panic!("one range is skipped");
        };
        // MariaDB forgets its file and position when it connects by GTID.
        let from = format!("from={}:{}", stood_at.file, stood_at.offset);
        assert!(line.contains(&from) || line.contains("gtids="), "{line}");
        run.says("the replica has skipped");
        rejoin(&home, &pair)
            .run()
            .exits(0)
            .says("nothing to do")
            .never_says("patch log");
    }
}

fn a_source_that_was_reset_is_followed_anew(version: Version) {
    for setup in both_ways(version) {
        let (pair, home) = (pair_with(setup.workers(2)), Home::new());
        pair.channel().stop();
        write_gap(&pair.source);
        pair.source.reset_binlogs();
        pair.source.run("UPDATE t SET v = 7 WHERE id = 2");
        fail_to_fetch(&pair);
        let run = rejoin(&home, &pair).run().exits(0);
        assert_rejoined(&home, &pair, &run);
    }
}

fn a_stop_on_a_statement_is_passed_under_statements(version: Version) {
    for setup in both_ways(version) {
        let (pair, home) = (pair_with(setup.workers(2)), Home::new());
        log_statements(&pair);
        pair.replica.drift("INSERT INTO t VALUES (9, 0, 'stray')");
        pair.source
            .run("INSERT INTO t VALUES (9, 90, 'nine'); UPDATE t SET v = v + 1");
        assert_eq!(pair.channel().wait_for_error(), 1062);
        home.repair(&pair)
            .arg("--resume")
            .run()
            .exits(3)
            .says("rejoin");

        let run = under_load(&pair.source, || rejoin(&home, &pair).run().exits(0));
        assert_rejoined(&home, &pair, &run);
        // With the source's snapshot, one move and one pass are enough.
        assert_eq!(skipped_lines(&home).len(), 1);
        run.never_says("once more");
    }
}

fn a_replica_that_needs_nothing_is_left_alone(version: Version) {
    let (pair, home) = (pair_with(Setup::new(version)), Home::new());
    let assert_left_alone = |code| {
        let before = condition(&home, &pair);
        for options in [&["--dry-run"][..], &["--discard-errant"]] {
            rejoin(&home, &pair).args(options).run().exits(code);
        }
        assert_eq!(condition(&home, &pair), before);
    };
    pair.replica.drift("DELETE FROM t WHERE id = 2");
    assert_left_alone(0);

    // Its relay log has what the source has purged.
    pair.channel().stop_applier();
    write_gap(&pair.source);
    pair.source.purge_binlogs();
    pair.source.run("INSERT INTO log VALUES (1)");
    pair.channel().wait_until_received(&pair.source);
    assert_left_alone(0);
    pair.channel().stop_receiver();
    if version.is_mysql() {
        assert_left_alone(0);
    }
    pair.channel().start_applier();
    if version.is_mariadb() {
        // It has thrown its relay log away.
        let run = rejoin(&home, &pair).run().exits(0);
        assert_rejoined(&home, &pair, &run);
        pair.replica.drift("DELETE FROM t WHERE id = 2");
    } else {
        pair.channel().start_receiver();
        pair.sync();
    }

    pair.source.run("UPDATE t SET v = 0 WHERE id = 2");
    pair.channel().wait_for_error();
    assert_left_alone(3);
    rejoin(&home, &pair).run().says("--resume");
}

fn definitions_of_the_skipped_stretch_are_repaired_on_request(version: Version) {
    let (pair, home) = (pair_with(Setup::new(version)), Home::new());
    pair.channel().stop();
    pair.source.run(
        "CREATE TABLE new (a CHAR(1), id INT, f FLOAT, j JSON, PRIMARY KEY (a, id));
         INSERT INTO new SELECT a, id, 1 / id, IF(id % 2, JSON_ARRAY(id), NULL) FROM t, (SELECT 'b' a UNION SELECT 'A' UNION SELECT 'C') s;
         ALTER TABLE busy ADD INDEX (n); ALTER TABLE gate ADD COLUMN w INT DEFAULT 3 AFTER id",
    );
    write_gap(&pair.source);
    pair.source.purge_binlogs();
    pair.replica.run("SET GLOBAL read_only = 0");
    let before = condition(&home, &pair);
    let run = rejoin(&home, &pair).run().exits(3);
    run.says("d.new: the replica lacks the table")
        .says("d.gate: ")
        .says("d.busy: only the source has");
    assert_eq!(condition(&home, &pair), before);

    let run = under_load(&pair.source, || {
        rejoin(&home, &pair).arg("--repair-schema").run().exits(0)
    });
    run.says("rows copied into the new table d.new: 15");
    assert_rejoined(&home, &pair, &run);
}

fn a_delayed_replica_keeps_its_delay(version: Version) {
    let (pair, home) = (pair_with(Setup::new(version)), Home::new());
    pair.channel().stop();
    pair.channel().change("SOURCE_DELAY = 3600");
    write_gap(&pair.source);
    pair.source.purge_binlogs();
    let run = under_load(&pair.source, || rejoin(&home, &pair).run().exits(0));
    run.says("lost: the replica's older data");
    assert_eq!(pair.channel().status().field("SQL_Delay"), "3600");
    pair.channel().delay(0);
    assert_rejoined(&home, &pair, &run);
}

fn an_old_backup_that_was_never_started_rejoins(version: Version) {
    for setup in both_ways(version) {
        let (pair, home) = (pair_with(setup), Home::new());
        pair.channel().stop();
        pair.replica.stop();
        write_gap(&pair.source);
        pair.source.purge_binlogs();
        pair.replica.start_again(&["--skip-slave-start"]);
        let run = rejoin(&home, &pair).run().exits(0);
        assert_rejoined(&home, &pair, &run);
    }
}

fn sequences_get_the_sources_values(version: Version) {
    let (pair, home) = (pair_with(Setup::new(version)), Home::new());
    pair.replicate("CREATE SEQUENCE behind NOCACHE; CREATE SEQUENCE ahead NOCACHE");
    pair.channel().stop();
    pair.source.run("DO NEXTVAL(behind), NEXTVAL(behind)");
    pair.replica.drift("DO NEXTVAL(ahead)");
    pair.source.purge_binlogs();
    let run = rejoin(&home, &pair).run().exits(0);
    assert_rejoined(&home, &pair, &run);
    let next = |name| {
        pair.replica
            .number(format!("SELECT next_not_cached_value FROM {name}"))
    };
    assert_eq!([next("behind"), next("ahead")], [3, 1]);
}

fn the_snapshot_holds_up_no_ddl(version: Version) {
    let (pair, home) = (pair_with(Setup::new(version)), Home::new());
    log_statements(&pair);
    lose_place(&pair);
    let relay = Relay::to(&pair.source);
    let at_last_table = relay.pause(When::sends("`t` FORCE INDEX"));
    let mut running =
        rejoin_through(&home, &pair.replica, &pair.replica.dsn(), &relay.dsn()).spawn();
    running.reach(&at_last_table);
    // One has been read in the snapshot, and the other is about to be.
    pair.source
        .run("SET lock_wait_timeout = 20; ALTER TABLE log ADD COLUMN w INT; ALTER TABLE t FORCE");
    pair.source
        .run("ALTER TABLE log DROP COLUMN w; UPDATE t SET v = v + 1");
    at_last_table.release();
    assert_rejoined(&home, &pair, &running.finish().exits(0));
}

fn a_long_backlog_is_applied_in_mid_scan(version: Version) {
    let (pair, home) = (pair_with(Setup::new(version)), Home::new());
    // With a key in every table, no snapshot is held.
    pair.replicate(
        "CREATE TABLE a (id INT PRIMARY KEY, b LONGBLOB); ALTER TABLE log ADD PRIMARY KEY (entry)",
    );
    lose_place(&pair);
    let relay = Relay::to(&pair.source);
    let in_scan = relay.pause(When::sends("`gate` FORCE INDEX"));
    let command = rejoin_through(&home, &pair.replica, &pair.replica.dsn(), &relay.dsn());
    let mut running = command.args(["--chunk-time", "0"]).spawn();
    running.reach(&in_scan);
    // It stops the SQL thread, as `t` is yet to be repaired.
    pair.source.run("UPDATE t SET v = 1 WHERE id = 111");
    pair.source
        .run(["INSERT INTO a VALUES (1, REPEAT('x', 6 << 20)); DELETE FROM a"; 3].join(";"));
    in_scan.release();
    let run = running.finish().exits(0);
    run.says("going on with the run of").says("once more");
    assert_rejoined(&home, &pair, &run);
}
