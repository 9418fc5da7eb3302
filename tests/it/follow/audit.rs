//! The audit without end, and its checkpoint.

use std::fs;

use sandbox::{BinlogPosition, Pair, Positioning, Server, Setup, Version};
use serde_json::Value;

use super::{audit_of, follow, wait_for_lines, wait_for_repair};
use crate::support::scenario::{
    Gate, collide_on_row, damage_binlog, lose_row, seeded, seeded_with, v_of,
};
use crate::support::{Home, Running};

test_on!(core: the_audit_goes_on_from_its_checkpoint);
test_on!(main:
    a_purged_checkpoint_names_the_unchecked_range,
    nothing_is_written_while_a_dump_is_loaded,
    a_reset_binlog_is_not_taken_for_the_audited_one,
    the_checkpoint_waits_for_a_deferred_row,
    a_dry_run_is_a_drift_monitor,
    an_archive_fills_the_gap_behind_the_checkpoint,
    a_damaged_binlog_is_named_and_passed_over,
);
test_on!(mariadb:
    a_damaged_checkpoint_is_not_passed_over,
    it_waits_for_a_replica_in_a_purged_binlog,
    a_checkpoint_remembers_the_tables_left_out,
);

fn checkpoint_path(home: &Home) -> Option<std::path::PathBuf> {
    let mut files = home.files().into_iter();
    files.find(|path| path.extension().is_some_and(|ending| ending == "json"))
}

/// As `file:offset`.
fn checkpoint(home: &Home) -> Option<String> {
    let contents: Value =
        serde_json::from_slice(&fs::read(checkpoint_path(home)?).unwrap()).unwrap();
    assert_eq!(contents["format"], 1);
    let next = &contents["state"]["next"];
    Some(format!("{}:{}", next["file"].as_str()?, next["offset"]))
}

fn end_of(source: &Server) -> String {
    let end = source.binlog_position();
    format!("{}:{}", end.file, end.offset)
}

fn wait_until_audited(running: &mut Running, home: &Home, source: &Server) {
    running.wait_until("the checkpoint to reach the end", |_| {
        checkpoint(home) == Some(end_of(source))
    });
}

/// Audits all there is, and gives the checkpoint.
fn audit_and_stop(home: &Home, pair: &Pair) -> String {
    let mut running = follow(audit_of(home, pair));
    wait_until_audited(&mut running, home, &pair.source);
    running.terminate().exits(0);
    checkpoint(home).unwrap()
}

fn the_audit_goes_on_from_its_checkpoint(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let mut running = follow(audit_of(&home, &pair));
    lose_row(&pair, 1);
    wait_for_repair(&mut running, &pair);
    wait_until_audited(&mut running, &home, &pair.source);
    running.kill();

    // Row 5 lies before the checkpoint, and row 2, whose drift raises no error, after it.
    pair.replicate("UPDATE t SET v = 21 WHERE id = 2");
    pair.replica
        .drift("UPDATE t SET note = 'wrong' WHERE id IN (2, 5)");
    let mut running = follow(audit_of(&home, &pair));
    wait_until_audited(&mut running, &home, &pair.source);
    assert_eq!(running.terminate().exits(0).keys("repaired"), ["t:2"]);

    let mut running = follow(audit_of(&home, &pair).option("--from", "binlog.000001"));
    wait_for_repair(&mut running, &pair);
}

fn a_purged_checkpoint_names_the_unchecked_range(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let audited = audit_and_stop(&home, &pair);
    pair.replicate("UPDATE t SET v = 0");
    pair.source.purge_binlogs();
    let oldest = pair.source.binlog_position().file;
    lose_row(&pair, 1);

    let mut running = follow(audit_of(&home, &pair));
    wait_for_repair(&mut running, &pair);
    wait_until_audited(&mut running, &home, &pair.source);
    let run = running.terminate().exits(0);
    run.says(&format!(
        "from {audited} to {oldest}:4, which went unchecked"
    ));
    assert_eq!(run.count("refused"), 1);
}

fn a_reset_binlog_is_not_taken_for_the_audited_one(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    audit_and_stop(&home, &pair);
    let audited = pair.source.binlog_position();
    pair.channel().remove();
    pair.source.reset_binlogs();
    pair.replica.reset_binlogs();
    if version.is_mariadb() {
        pair.replica.run("SET GLOBAL gtid_slave_pos = ''");
    }
    pair.channel().follow(&pair.source, Positioning::Gtid);
    // The damage lies before the checkpoint's offset, in a file of the same name.
    lose_row(&pair, 1);
    while pair.source.binlog_position().offset <= audited.offset {
        pair.replicate(Gate::PASS);
    }
    assert_eq!(pair.source.binlog_position().file, audited.file);

    let mut running = follow(audit_of(&home, &pair));
    wait_for_repair(&mut running, &pair);
    running
        .terminate()
        .exits(0)
        .says("no longer the one that was audited");
}

fn the_checkpoint_waits_for_a_deferred_row(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let audited = audit_and_stop(&home, &pair);
    collide_on_row(&pair, 6);
    let mut holder = pair.replica.session();
    holder.run("BEGIN; SELECT * FROM t WHERE id = 6 FOR UPDATE");

    let mut running = follow(audit_of(&home, &pair).option("--wait", "100ms"));
    wait_for_lines(&mut running, "deferred", 1);
    lose_row(&pair, 1);
    wait_for_lines(&mut running, "repaired", 1);
    running.terminate().exits(0);
    assert_eq!(checkpoint(&home), Some(audited));

    let mut running = follow(audit_of(&home, &pair).option("--wait", "100ms"));
    wait_for_lines(&mut running, "deferred", 1);
    drop(holder);
    wait_for_repair(&mut running, &pair);
    wait_until_audited(&mut running, &home, &pair.source);
}

fn a_dry_run_is_a_drift_monitor(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let mut running = follow(home.repair(&pair).args(["--audit", "--dry-run"]));
    for id in 1..=3 {
        // Row 1 is found broken again each time.
        lose_row(&pair, 1);
        lose_row(&pair, id);
        wait_for_lines(&mut running, "would-repair", id as usize);
    }
    let run = running.terminate().exits(0);
    assert_eq!(run.keys("would-repair"), ["t:1", "t:2", "t:3"]);
    assert_eq!(v_of(&pair.replica, 1), None);
    assert!(home.files().is_empty());
}

fn a_damaged_checkpoint_is_not_passed_over(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    audit_and_stop(&home, &pair);
    let path = checkpoint_path(&home).unwrap();
    fs::write(
        &path,
        fs::read_to_string(&path)
            .unwrap()
            .replace("binlog.000001", "binlog.000009"),
    )
    .unwrap();
    audit_of(&home, &pair)
        .arg("--follow")
        .run()
        .exits(1)
        .says("is damaged");
}

fn an_archive_fills_the_gap_behind_the_checkpoint(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let audited = audit_and_stop(&home, &pair);
    lose_row(&pair, 1);
    pair.source.rotate_binlog();
    lose_row(&pair, 2);
    let archive = sandbox::scratch_dir();
    // A link sees the events that close the file.
    for path in pair.source.binlogs() {
        fs::hard_link(&path, archive.path().join(path.file_name().unwrap())).unwrap();
    }
    pair.source.purge_binlogs();
    lose_row(&pair, 3);

    let mistyped = audit_of(&home, &pair).args(["--follow", "--binlog-dir", "mistyped"]);
    mistyped.run().exits(1).says("mistyped");
    assert_eq!(checkpoint(&home), Some(audited));

    let mut running = follow(audit_of(&home, &pair).option("--binlog-dir", archive.path()));
    wait_for_repair(&mut running, &pair);
    wait_until_audited(&mut running, &home, &pair.source);
    let run = running.terminate().exits(0);
    assert_eq!(run.keys("repaired"), ["t:1", "t:2", "t:3"]);
    assert_eq!(run.count("refused"), 0);
}

fn a_damaged_binlog_is_named_and_passed_over(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let audited = audit_and_stop(&home, &pair);
    damage_binlog(&pair);
    lose_row(&pair, 1);

    let mut running = follow(audit_of(&home, &pair));
    wait_for_repair(&mut running, &pair);
    wait_until_audited(&mut running, &home, &pair.source);
    let gap = format!("from {audited} to binlog.000002:4 went unchecked");
    running.terminate().exits(0).says(&gap);
}

fn it_waits_for_a_replica_in_a_purged_binlog(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let audited = audit_and_stop(&home, &pair);
    pair.replica.drift("DELETE FROM t WHERE id = 1");
    let gate = Gate::hold_back(&pair);
    pair.channel().wait_until_received(&pair.source);
    pair.source.purge_binlogs();
    pair.source.run("UPDATE t SET v = 11 WHERE id = 1");

    let mut running = follow(audit_of(&home, &pair));
    running.wait_for_output("keeps its place");
    assert_eq!(checkpoint(&home), Some(audited));
    gate.open();
    wait_for_repair(&mut running, &pair);
    running
        .terminate()
        .exits(0)
        .says("to binlog.000002:4, which went unchecked");
}

fn a_checkpoint_remembers_the_tables_left_out(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    for _ in 0..2 {
        let mut running = follow(audit_of(&home, &pair).option("--tables", "d.gate"));
        wait_until_audited(&mut running, &home, &pair.source);
        running.terminate().exits(0).never_says("left out");
    }
    let run = follow(audit_of(&home, &pair)).terminate().exits(0);
    run.says("ran with --tables d.gate, and what that left out went unchecked");
}

fn nothing_is_written_while_a_dump_is_loaded(version: Version) {
    let (pair, home) = (
        seeded_with(Setup::new(version).file_position()),
        Home::new(),
    );
    let mut running = follow(audit_of(&home, &pair).args(["--wait", "0s"]));
    // An error is the usual reason for a reload, and stays in the status throughout.
    pair.replica.drift("ALTER TABLE gate ADD extra INT");
    pair.source.run("ALTER TABLE gate ADD extra INT");
    pair.channel().wait_for_error();
    pair.channel().stop();
    pair.source.run("INSERT INTO t VALUES (6, 60, 'six')");
    let BinlogPosition { file, offset } = pair.source.binlog_position();
    pair.channel().change(&format!(
        "SOURCE_LOG_FILE = '{file}', SOURCE_LOG_POS = {offset}"
    ));
    running.wait_for_output("both replication threads have been stopped");
    pair.replica.drift("INSERT INTO t VALUES (6, 60, 'six')");
    pair.channel().start();
    wait_for_repair(&mut running, &pair);
    assert_eq!(
        running.terminate().exits(0).summary()["writes"]["committed"],
        0
    );
}
