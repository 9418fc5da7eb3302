//! A replica that comes back under another host name, and one that only looks like it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use jiff::Timestamp;
use sandbox::{Pair, Version, wait_until};

use crate::status::begin_rejoin;
use crate::support::scenario::{lose_row, seeded, v_of};
use crate::support::{Home, Invocation};

test_on!([mariadb_10_5, mariadb_10_11, mariadb_11_8, mysql_8_4]: records_outlast_a_new_host_name);
test_on!([mariadb_10_11, mariadb_11_8]: a_copy_of_the_replica_is_another_server);

fn recreate(pair: &Pair, host: &str) {
    pair.replica.stop();
    come_back(pair, host);
}

fn come_back(pair: &Pair, host: &str) {
    pair.replica.start_on_host(host);
    pair.replica.run("SET GLOBAL read_only = ON");
    assert_eq!(pair.replica.value("SELECT @@hostname"), host);
    wait_until("the IO thread", || pair.channel().status().is_receiving());
}

fn repair(home: &Home, pair: &Pair) -> Invocation {
    home.repair(pair)
        .option("--log-error", pair.replica.error_log())
}

fn undo(home: &Home, pair: &Pair, run: &str) -> Invocation {
    let program = home.program().args(["undo", run]);
    program.option("--local", pair.replica.dsn())
}

fn files(home: &Home, part: &str) -> Vec<PathBuf> {
    let has_part = |path: &PathBuf| path.file_name().unwrap().to_str().unwrap().contains(part);
    home.files().into_iter().filter(has_part).collect()
}

/// The name by which commit 25e59bb knows the replica.
fn released_name(pair: &Pair) -> String {
    let value = |name| pair.replica.value(format!("SELECT @@{name}"));
    if pair.version().is_mysql() {
        return value("server_uuid");
    }
    let host = value("hostname").replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
    let datadir = crc32fast::hash(value("datadir").as_bytes());
    format!("{host}-{}-{datadir:08x}", value("server_id"))
}

/// Repairs row 1, and leaves a patch log, saved rows and an audit's checkpoint as that commit
/// does. Gives the run's name.
fn repair_as_released(home: &Home, pair: &Pair) -> String {
    lose_row(pair, 1);
    repair(home, pair).run().exits(0);
    let mut audit = repair(home, pair).args(["--follow", "--audit"]).spawn();
    audit.wait_until("a checkpoint", |_| !files(home, "audit-").is_empty());
    audit.terminate().exits(0);

    files(home, "replica-")
        .into_iter()
        .for_each(|path| fs::remove_file(path).unwrap());
    let rows = files(home, ".rows").remove(0);
    let mut bytes = fs::read(&rows).unwrap();
    let opening = b"st-replication-patcher rows 1";
    bytes[..opening.len()].copy_from_slice(opening);
    fs::write(&rows, bytes).unwrap();
    let owner = format!(" replica={} ", released_name(pair));
    assert!(home.patch_log_lines()[0].contains(&owner));
    rows.file_stem().unwrap().to_str().unwrap().to_owned()
}

fn records_outlast_a_new_host_name(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let first_run = repair_as_released(&home, &pair);
    let owner = format!(" replica={} ", released_name(&pair));

    // One run of this release has to see the replica under its old name. This one stays for the move.
    let mut running = repair(&home, &pair).args(["--follow", "--audit"]).spawn();
    running.wait_for_output("following");
    recreate(&pair, "5f1c0de2a9b7");
    lose_row(&pair, 2);
    running.wait_until("the second error", |_| home.patch_log_lines().len() >= 2);
    running.terminate().exits(0);
    pair.assert_same();

    let run = repair(&home, &pair).run().exits(0);
    assert_eq!(run.summary()["errors"]["already_handled"], 2);
    assert!(
        home.patch_log_lines()
            .iter()
            .all(|line| line.contains(&owner))
    );
    assert_eq!(files(&home, "audit-").len(), 1);
    undo(&home, &pair, &first_run).run().exits(0);
    assert_eq!(v_of(&pair.replica, 1), None);
}

fn a_copy_of_the_replica_is_another_server(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let (first_run, first_name) = (repair_as_released(&home, &pair), released_name(&pair));
    repair(&home, &pair).run().exits(0);

    // It has the same rows, path, server id, source and even address.
    pair.replica.stop();
    let data = pair.replica.datadir();
    let made = data
        .join("mysql/innodb_table_stats.frm")
        .metadata()
        .unwrap()
        .ctime();
    wait_until("a later second", || Timestamp::now().as_second() > made + 1);
    let original = data.with_extension("original");
    fs::rename(&data, &original).unwrap();
    home.command("cp")
        .arg("-a")
        .args([&original, &data])
        .run()
        .exits(0);
    come_back(&pair, "copy");

    undo(&home, &pair, "last")
        .run()
        .exits(1)
        .says("no run of this replica")
        .says(&format!("--former-identity {first_name}"));
    // A run under the new name, before the operator has spoken.
    lose_row(&pair, 2);
    let second_run = repair(&home, &pair).run().exits(0);
    assert_eq!(second_run.keys("repaired"), ["t:2"]);
    lose_row(&pair, 3);
    repair(&home, &pair).run().exits(0);
    undo(&home, &pair, "last").run().exits(0);
    let run = undo(&home, &pair, &first_run).run().exits(3);
    run.says("another server")
        .says(&format!("--former-identity {first_name}"));
    let claim = |name: &str| undo(&home, &pair, &first_run).option("--former-identity", name);
    claim("other-0-00000000")
        .run()
        .exits(1)
        .says("only the host name may differ");
    assert_eq!(v_of(&pair.replica, 1), Some(11));

    // The operator may know better, as when the volume was moved. What was done in between counts.
    let look = repair(&home, &pair).args(["--dry-run", "--former-identity", &first_name]);
    let errors = look.run().exits(0).summary()["errors"].clone();
    assert_eq!([&errors["already_handled"], &errors["excluded"]], [2, 1]);
    claim(&first_name).run().exits(0);
    assert_eq!(v_of(&pair.replica, 1), None);
    let run = repair(&home, &pair).run().exits(0);
    assert_eq!(run.summary()["errors"]["excluded"], 2);

    pair.channel().stop();
    undo(&home, &pair, second_run.summary()["run"].as_str().unwrap())
        .run()
        .exits(0)
        .says("SQL thread is stopped");
    pair.channel().start();
    let run = repair(&home, &pair).run().exits(0);
    assert_eq!(run.summary()["errors"]["excluded"], 3);
    assert_eq!([1, 2, 3].map(|id| v_of(&pair.replica, id)), [None; 3]);
    assert_eq!(files(&home, "replica-").len(), 2);

    // A state file under the name that was given up.
    begin_rejoin(&home, &pair);
    let check = home.check_of(&pair.replica, &pair.source);
    check.run().exits(3).says("rejoin` again");
}
