//! The binlog that an error names is gone, or now holds something else.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use sandbox::{Pair, Positioning, Server, Setup, Version};

use crate::support::Home;
use crate::support::scenario::{
    SEED, error_records, lose_row, parallel, seeded, seeded_with, v_of,
};

test_on!(core: after_a_failover_the_gtid_finds_the_transaction, archived_binlogs_stand_in_for_purged_ones);
test_on!(mariadb: a_reset_within_an_hour_of_an_old_error_is_told_apart);
test_on!(main:
    after_a_failover_a_bare_position_is_not_trusted,
    after_a_reset_an_old_error_is_not_settled_by_a_new_event,
    after_a_reset_a_handled_error_does_not_hide_a_new_one,
    a_gap_in_the_archive_is_not_read_across,
    another_servers_archive_is_not_used,
    errors_on_both_sides_of_a_source_crash,
);

/// Row 1 is lost under the first source. The replica then follows a promoted sibling, whose
/// files have the same names and other contents.
fn fail_over(setup: Setup) -> (Pair, sandbox::Lease) {
    let pair = seeded_with(setup.clone());
    let sibling = setup.replica();
    sibling.rotate_binlog();
    sibling.channel("").follow(&pair.source, Positioning::Gtid);
    lose_row(&pair, 1);
    sibling.channel("").sync_with(&pair.source);
    sibling.channel("").remove();
    sibling.run("SET GLOBAL read_only = 0");
    pair.channel().stop();
    pair.channel().follow(&sibling, Positioning::Gtid);
    sibling.run("UPDATE t SET v = v + 1 WHERE id = 2");
    pair.channel().sync_with(&sibling);
    (pair, sibling)
}

fn after_a_failover_the_gtid_finds_the_transaction(version: Version) {
    // MySQL prints a GTID only when it applies in parallel.
    let (pair, promoted) = fail_over(parallel(version));

    let run = Home::new()
        .repair_of(&pair.replica, &promoted)
        .run()
        .exits(0);
    assert_eq!(run.keys("repaired"), ["t:1"]);
    promoted.snapshot().assert_same(&pair.replica.snapshot());
    pair.channel().stop();
}

fn after_a_failover_a_bare_position_is_not_trusted(version: Version) {
    let (pair, promoted) = fail_over(Setup::new(version));
    let record = error_records(&pair.replica).remove(0);
    let without_gtid = regex::Regex::new(r"Gtid [0-9-]+, ")
        .unwrap()
        .replace(&record, "");

    let home = Home::new();
    let command = home
        .repair_of(&pair.replica, &promoted)
        .option("--log-error", "-");
    let run = command.stdin(&*without_gtid).run().exits(3);
    assert_eq!(run.records_of("error")[0]["outcome"], "refused");
    assert_eq!(v_of(&pair.replica, 1), None);
    assert_eq!(home.patch_log_lines(), [""; 0]);
    pair.channel().stop();
}

/// Resets the binlogs, and logs the same statements up to the update. So file, offset and GTID recur.
fn reset_and_repeat(pair: &Pair) {
    // Times are in seconds, and nothing else tells the two histories apart.
    let now = || pair.source.number("SELECT UNIX_TIMESTAMP()");
    let error = now();
    sandbox::wait_until("the clock to move on", || now() > error + 3);
    pair.channel().remove();
    pair.source.reset_binlogs();
    pair.replica.reset_binlogs();
    if pair.version().is_mariadb() {
        pair.replica.run("SET GLOBAL gtid_slave_pos = ''");
    }
    pair.source.drift("CREATE DATABASE e");
    pair.replica.drift("CREATE DATABASE e");
    pair.channel().follow(&pair.source, Positioning::Gtid);
    pair.replicate(format!("USE e; {SEED}"));
    for server in [&pair.source, &pair.replica] {
        server.drift("DROP DATABASE e");
    }
}

fn after_a_reset_an_old_error_is_not_settled_by_a_new_event(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    lose_row(&pair, 1);
    let end = pair.source.binlog_position();
    reset_and_repeat(&pair);
    pair.replicate("UPDATE t SET v = v + 1 WHERE id = 2");
    assert_eq!(pair.source.binlog_position(), end);

    home.repair(&pair).run().exits(3);
    assert_eq!(pair.differences(), ["- `d`.`t` 1|11|one"]);
    assert_eq!(home.patch_log_lines(), [""; 0]);
}

fn after_a_reset_a_handled_error_does_not_hide_a_new_one(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    lose_row(&pair, 1);
    let end = pair.source.binlog_position();
    home.repair(&pair).run().exits(0);
    reset_and_repeat(&pair);
    lose_row(&pair, 2);
    assert_eq!(pair.source.binlog_position(), end);

    assert_eq!(home.repair(&pair).run().exits(0).keys("repaired"), ["t:2"]);
    pair.assert_same();
}

/// MariaDB's log names no zone, but one without daylight saving time leaves no doubt.
fn a_reset_within_an_hour_of_an_old_error_is_told_apart(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let zone_is_fixed = "SELECT @@system_time_zone = 'UTC'";
    let age = match pair.replica.number(zone_is_fixed) {
        1 => "40 MINUTE",
        _ => "100 MINUTE",
    };
    lose_row(&pair, 1);
    let earlier = pair.replica.value(format!("SELECT NOW() - INTERVAL {age}"));
    let record = error_records(&pair.replica).remove(0);
    let log = home.write("old.log", earlier.clone() + &record[earlier.len()..]);

    let run = home.repair(&pair).option("--log-error", log).run();
    run.exits(3).says("binlog reset");
    assert_eq!(home.patch_log_lines(), [""; 0]);
}

/// Copies the server's binlogs into a folder, and then purges them.
fn archive(server: &Server, home: &Home) -> PathBuf {
    let folder = home.path().join("archive");
    fs::create_dir(&folder).unwrap();
    // An open file still shows the Rotate event that is written just before it is purged.
    let files: Vec<_> = server
        .binlogs()
        .into_iter()
        .map(|path| (File::open(&path).unwrap(), path))
        .collect();
    server.purge_binlogs();
    for (mut file, path) in files {
        let mut copy = File::create(folder.join(path.file_name().unwrap())).unwrap();
        io::copy(&mut file, &mut copy).unwrap();
    }
    folder
}

fn archived_binlogs_stand_in_for_purged_ones(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    lose_row(&pair, 1);
    pair.source.rotate_binlog();
    lose_row(&pair, 2);
    let archive = archive(&pair.source, &home);
    lose_row(&pair, 3);
    pair.replicate("UPDATE t SET note = 'later' WHERE id = 1");

    let run = home
        .repair(&pair)
        .option("--binlog-dir", archive)
        .run()
        .exits(0);
    assert_eq!(run.keys("repaired"), ["t:1", "t:2", "t:3"]);
    pair.assert_same();
}

/// What the missing file did to the row is unknown, so the old image must not be written.
fn a_gap_in_the_archive_is_not_read_across(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    lose_row(&pair, 1);
    let log = home.write("error.log", pair.replica.error_log_text());
    pair.source.rotate_binlog();
    pair.replicate("UPDATE t SET v = 100 WHERE id = 1");
    let archive = archive(&pair.source, &home);
    fs::remove_file(archive.join("binlog.000002")).unwrap();

    let run = home
        .repair(&pair)
        .option("--binlog-dir", archive)
        .option("--log-error", log)
        .run();
    if run.code == Some(0) {
        pair.assert_same();
    } else {
        run.exits(3).says("binlog.000002");
        assert_eq!(v_of(&pair.replica, 1), None);
    }
}

fn another_servers_archive_is_not_used(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    lose_row(&pair, 1);
    pair.source.purge_binlogs();
    pair.sync();
    let stranger = Server::lease(version, &[]);
    stranger.run(format!("{SEED}; UPDATE t SET v = v + 1 WHERE id = 2"));
    let archive = archive(&stranger, &home);

    let run = home.repair(&pair).option("--binlog-dir", archive).run();
    run.exits(3).says("wrote it, and the source is server");
    assert_eq!(pair.differences(), ["- `d`.`t` 1|11|one"]);
    assert_eq!(home.patch_log_lines(), [""; 0]);
}

/// The file that was in use ends with no Rotate event.
fn errors_on_both_sides_of_a_source_crash(version: Version) {
    let pair = seeded(version);
    lose_row(&pair, 1);
    pair.source.kill();
    pair.source.start_again(&[]);
    lose_row(&pair, 2);

    assert_eq!(
        Home::new().repair(&pair).run().exits(0).keys("repaired"),
        ["t:1", "t:2"]
    );
    pair.assert_same();
}
