//! `--audit`, once.

use sandbox::{Relay, Setup, Version, When, wait_until};

use crate::support::Home;
use crate::support::scenario::{
    Gate, collide_on_row, damage_binlog, lose_row, seeded, seeded_with, v_of,
};
use crate::torture::workload::Workload;

test_on!(core: it_finds_what_no_error_log_shows, a_healthy_pair_under_load_has_no_broken_row);
test_on!(main:
    a_healthy_pair_without_gtids_has_no_broken_row,
    the_source_is_asked_only_about_rows_that_look_wrong,
    it_starts_where_it_is_told,
    it_ends_at_the_position_of_the_replica,
    a_purged_start_is_named,
    it_goes_on_behind_a_damaged_binlog,
    it_reads_across_schema_changes,
    a_column_dropped_just_before_the_read_is_no_refusal,
);
test_on!(mariadb: a_long_history_of_few_rows_needs_little_temporary_space, a_start_beyond_the_binlog_is_an_error);

fn it_finds_what_no_error_log_shows(version: Version) {
    let (pair, home) = (seeded_with(Setup::new(version).workers(4)), Home::new());
    pair.replica.run(match version.is_mariadb() {
        true => "SET GLOBAL log_warnings = 0",
        false => "SET GLOBAL log_error_verbosity = 2",
    });
    lose_row(&pair, 1);
    collide_on_row(&pair, 6);
    pair.replicate("DELETE FROM t WHERE id = 3");
    pair.replica
        .drift("UPDATE t SET note = 'wrong' WHERE id = 2; INSERT INTO t VALUES (3, 30, 'back')");
    let broken = ["t:1", "t:2", "t:3", "t:6"];

    let run = home
        .repair(&pair)
        .args(["--audit", "--dry-run"])
        .run()
        .exits(4);
    assert_eq!(run.keys("would-repair"), broken);
    assert!(home.files().is_empty());

    let run = home.repair(&pair).arg("--audit").run().exits(0);
    assert_eq!(run.keys("repaired"), broken);
    assert_eq!(run.count("in-sync"), 4);
    pair.assert_same();
}

fn a_healthy_pair_under_load_has_no_broken_row(version: Version) {
    audit_under_load(Setup::new(version).workers(4));
}

fn a_healthy_pair_without_gtids_has_no_broken_row(version: Version) {
    audit_under_load(Setup::new(version).workers(4).file_position());
}

fn audit_under_load(setup: Setup) {
    let (pair, home) = (setup.start(), Home::new());
    let workload = Workload::new(&pair, 1);
    let monitor = home
        .repair(&pair)
        .args(["--audit", "--dry-run", "--follow"])
        .spawn();
    workload.at_full_speed(|| {
        for round in 1..=3 {
            wait_until("more load", || workload.transactions() > round * 100);
            let run = home.repair(&pair).arg("--audit").run().exits(0);
            assert!(run.rows().is_empty() && run.count("in-sync") > 0);
        }
    });
    let run = monitor.terminate().exits(0);
    assert!(run.rows().is_empty() && run.count("in-sync") > 0);
    pair.assert_same();
}

fn the_source_is_asked_only_about_rows_that_look_wrong(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let relay = Relay::to(&pair.source);
    let audit = || {
        home.program()
            .dsns(&pair.replica.dsn(), &relay.dsn())
            .json()
            .arg("--audit")
            .run()
            .exits(0)
    };
    assert_eq!(audit().count("in-sync"), 7);
    assert!(!relay.sent().contains("`t`"));

    lose_row(&pair, 1);
    assert_eq!(audit().keys("repaired"), ["t:1"]);
    assert!(relay.sent().contains("`t`") && !relay.sent().contains("`gate`"));
}

fn it_starts_where_it_is_told(version: Version) {
    let (pair, home) = (Setup::new(version).start(), Home::new());
    pair.replicate(
        "SET timestamp = UNIX_TIMESTAMP() - 7200; CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 1)",
    );
    pair.replicate("INSERT INTO t VALUES (2, 2)");
    let middle = pair.source.binlog_position();
    pair.replicate("INSERT INTO t VALUES (3, 3)");
    pair.replica.drift("UPDATE t SET v = 0");

    let audit = |arguments: &[&str]| {
        home.repair(&pair)
            .arg("--audit")
            .args(arguments)
            .run()
            .exits(0)
            .keys("repaired")
    };
    assert_eq!(
        audit(&["--from", &format!("{}:{}", middle.file, middle.offset)]),
        ["t:3"]
    );
    assert_eq!(audit(&["--since", "1h"]), ["t:2"]);
    assert_eq!(audit(&[]), ["t:1"]);
    pair.assert_same();
}

fn it_ends_at_the_position_of_the_replica(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    pair.replica.drift("UPDATE t SET v = 0 WHERE id = 1");
    let gate = Gate::hold_back(&pair);
    pair.source
        .run("UPDATE t SET v = v + 5; INSERT INTO t VALUES (9, 90, 'later')");

    assert_eq!(
        home.repair(&pair)
            .arg("--audit")
            .run()
            .exits(0)
            .keys("repaired"),
        ["t:1"]
    );
    assert_eq!(
        [1, 2, 9].map(|id| v_of(&pair.replica, id)),
        [Some(10), Some(20), None]
    );
    gate.open();
    pair.assert_same();
}

fn a_purged_start_is_named(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    pair.source.purge_binlogs();
    lose_row(&pair, 1);
    let run = home
        .repair(&pair)
        .args(["--audit", "--from", "binlog.000001"])
        .run()
        .exits(3);
    run.says("from binlog.000001:4")
        .says("to binlog.000002:4, which went unchecked");
    pair.assert_same();
}

fn it_goes_on_behind_a_damaged_binlog(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    damage_binlog(&pair);
    lose_row(&pair, 1);
    let run = home.repair(&pair).arg("--audit").run().exits(3);
    run.says("from binlog.000001:4 to binlog.000002:4 went unchecked");
    assert_eq!(run.keys("repaired"), ["t:1"]);
    pair.assert_same();
}

fn it_reads_across_schema_changes(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    pair.replicate(
        "ALTER TABLE t ADD added INT NOT NULL DEFAULT 7 AFTER id; UPDATE t SET v = 0 WHERE id = 2;
         CREATE TABLE brief (id INT PRIMARY KEY); INSERT INTO brief VALUES (1); DROP TABLE brief",
    );
    pair.replica.drift("UPDATE t SET added = 0 WHERE id <= 2");
    assert_eq!(
        home.repair(&pair)
            .arg("--audit")
            .run()
            .exits(0)
            .keys("repaired"),
        ["t:1", "t:2"]
    );
    pair.assert_same();
}

fn a_column_dropped_just_before_the_read_is_no_refusal(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    pair.replica.drift("UPDATE t SET v = 0 WHERE id = 1");
    let relay = Relay::to(&pair.replica);
    let read = relay.pause(When::sends("`t` FORCE INDEX"));
    let program = home.program().dsns(&relay.dsn(), &pair.source.dsn());
    let mut running = program.json().arg("--audit").spawn();
    running.reach(&read);
    pair.replicate("ALTER TABLE t DROP note");
    read.release();

    assert_eq!(running.finish().exits(0).keys("repaired"), ["t:1"]);
    pair.assert_same();
}

fn a_long_history_of_few_rows_needs_little_temporary_space(version: Version) {
    let (pair, home) = (Setup::new(version).start(), Home::new());
    pair.replicate(
        "CREATE TABLE big (id INT PRIMARY KEY, v INT, body LONGBLOB); INSERT INTO big VALUES (1, 0, REPEAT('x', 4000000))",
    );
    // Their images come to 400 MB, and no file may grow beyond 300 MB.
    pair.replicate(["UPDATE big SET v = v + 1"; 50].join(";"));
    pair.replica.drift("UPDATE big SET v = 0");
    let limited = home.command("prlimit").arg("--fsize=300000000");
    let program = limited.arg(env!("CARGO_BIN_EXE_st-replication-patcher"));
    let audit = program
        .dsns(&pair.replica.dsn(), &pair.source.dsn())
        .json()
        .arg("--audit");
    assert_eq!(audit.run().exits(0).keys("repaired"), ["big:1"]);
    pair.assert_same();
}

fn a_start_beyond_the_binlog_is_an_error(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    for from in ["binlog.000099", "other.000001"] {
        let run = home
            .repair(&pair)
            .args(["--audit", "--from", from])
            .run()
            .exits(1);
        run.says("no place in the source's binlog");
    }
    let run = home
        .repair(&pair)
        .args(["--audit", "--from", "binlog.000001:5"])
        .run();
    run.exits(3)
        .says("cannot read the binlog from binlog.000001:5");
}
