//! `--binlog-dir`: the replica gets the purged transactions themselves.

use std::fs;
use std::path::PathBuf;

use sandbox::{Pair, Setup, Version};

use super::{
    assert_rejoined, both_ways, condition, fail_to_fetch, pair_with, rejoin, skipped_lines,
    under_load, write_gap,
};
use crate::support::Home;

test_on!(core: archived_transactions_are_applied_and_none_is_skipped);
test_on!(mariadb: an_archive_that_cannot_serve_skips_nothing_unasked);

/// The gap spans two files, and has DDL and an account, which no copy of rows would bring.
pub fn archive_gap(home: &Home, pair: &Pair) -> PathBuf {
    pair.sync();
    pair.channel().stop();
    write_gap(&pair.source);
    pair.source.rotate_binlog();
    pair.source.run(
        "DROP TABLE IF EXISTS new; CREATE TABLE new (id INT PRIMARY KEY); INSERT INTO new VALUES (1);
         CREATE USER IF NOT EXISTS archived; UPDATE t SET v = v + 1 WHERE id = 2",
    );
    pair.source.rotate_binlog();
    let archive = home.path().join("archive");
    fs::create_dir_all(&archive).unwrap();
    pair.source.rotate_binlog();
    for file in pair.source.binlogs() {
        fs::copy(&file, archive.join(file.file_name().unwrap())).unwrap();
    }
    let newest = pair.source.binlog_position().file;
    sandbox::wait_until("the old binlogs to go", || {
        pair.source.run(format!("PURGE BINARY LOGS TO '{newest}'"));
        pair.source.binlogs().len() == 1
    });
    fail_to_fetch(pair);
    archive
}

#[track_caller]
pub fn assert_replayed(home: &Home, pair: &Pair) {
    assert_eq!(skipped_lines(home), [""; 0]);
    assert_eq!(
        pair.replica
            .number("SELECT COUNT(*) FROM mysql.user WHERE User = 'archived'"),
        1
    );
    assert_eq!(
        pair.channel().status().field("Source_Port"),
        pair.source.port().to_string()
    );
}

fn archived_transactions_are_applied_and_none_is_skipped(version: Version) {
    let [by_gtid, by_position] = both_ways(version);
    for setup in [by_gtid.workers(2), by_position] {
        let (pair, home) = (pair_with(setup), Home::new());
        let mode = || {
            let name = if version.is_mariadb() {
                "Using_Gtid"
            } else {
                "Auto_Position"
            };
            pair.channel().status().field(name)
        };
        let (archive, mode_before) = (archive_gap(&home, &pair), mode());
        // The archive's last transaction stops on it.
        pair.replica.drift("DELETE FROM t WHERE id = 2");
        let with_archive = || rejoin(&home, &pair).option("--binlog-dir", &archive);
        let before = condition(&home, &pair);
        with_archive()
            .arg("--dry-run")
            .run()
            .exits(4)
            .says("skip nothing")
            .never_says("rejoin --dry-run");
        assert_eq!(condition(&home, &pair), before);

        let run = under_load(&pair.source, || with_archive().run().exits(0));
        assert_eq!(run.keys("repaired"), ["t:2"]);
        assert_eq!(run.stdout.matches("where the source stood when").count(), 1);
        assert_replayed(&home, &pair);
        assert_rejoined(&home, &pair, &run);
        assert_eq!(mode(), mode_before);
    }
}

fn an_archive_that_cannot_serve_skips_nothing_unasked(version: Version) {
    let (pair, home) = (pair_with(Setup::new(version)), Home::new());
    let archive = archive_gap(&home, &pair);
    let second = archive.join("binlog.000002");
    let whole = fs::read(&second).unwrap();
    fs::write(&second, &whole[..whole.len() - 100]).unwrap();
    let before = condition(&home, &pair);
    for folder in [archive.clone(), archive.join("mistyped")] {
        let command = rejoin(&home, &pair)
            .arg("--repair-schema")
            .option("--binlog-dir", folder);
        command
            .run()
            .exits(3)
            .says("cannot use the archived binlog");
    }
    assert_eq!(condition(&home, &pair), before);

    fs::remove_file(&second).unwrap();
    let command = rejoin(&home, &pair)
        .arg("--repair-schema")
        .option("--binlog-dir", &archive);
    command.run().exits(3).says("not every file");

    // It is sound, and begins too late.
    fs::write(&second, whole).unwrap();
    fs::remove_file(archive.join("binlog.000001")).unwrap();
    let command = rejoin(&home, &pair)
        .arg("--repair-schema")
        .option("--binlog-dir", archive);
    let run = command.run().exits(0);
    run.says("'archived'@'%' (only on the source)");
    assert_eq!(skipped_lines(&home).len(), 1);
    assert_rejoined(&home, &pair, &run);
}
