//! A disk that fills up, and the retention of saved rows.

use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
use sandbox::Version;

use super::{follow, wait_for_repair};
use crate::support::Home;
use crate::support::scenario::{lose_row, seeded};

test_on!(main: a_full_disk_stops_repairs_and_loses_none);
test_on!(mariadb: saved_rows_are_deleted_only_when_asked);

fn saved_files(home: &Home) -> Vec<PathBuf> {
    let mut files = home.files();
    files.retain(|path| path.extension().is_some_and(|ending| ending == "rows"));
    files
}

fn a_full_disk_stops_repairs_and_loses_none(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    pair.replicate("CREATE TABLE big (id INT PRIMARY KEY, body LONGBLOB)");
    // With the signal ignored, a write beyond the size limit fails as it does on a full disk.
    let shell = home
        .command("sh")
        .args(["-c", r#"trap "" XFSZ; exec "$@""#, "sh"]);
    let program = shell.arg(env!("CARGO_BIN_EXE_st-replication-patcher"));
    let mut running = follow(program.dsns(&pair.replica.dsn(), &pair.source.dsn()).json());
    let pid = Pid::from_raw(running.pid() as i32);
    let roomy = getrlimit(Resource::Fsize);
    let full = Rlimit {
        current: Some(100_000),
        ..roomy
    };
    prlimit(pid, Resource::Fsize, full).unwrap();

    pair.replica
        .drift("INSERT INTO big VALUES (1, REPEAT('only copy ', 20000))");
    pair.replicate("INSERT INTO big VALUES (1, 'new')");
    running.wait_for_output("cannot save rows");
    assert_eq!(pair.replica.number("SELECT LENGTH(body) FROM big"), 200_000);
    assert_eq!(home.patch_log_lines(), [""; 0]);

    prlimit(pid, Resource::Fsize, roomy).unwrap();
    wait_for_repair(&mut running, &pair);
    running.terminate().exits(0);
    let [file] = &saved_files(&home)[..] else {
        panic!("the failed attempts left files");
    };
    let saved = String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned();
    assert!(saved.contains(&"only copy ".repeat(20_000)));
}

fn saved_rows_are_deleted_only_when_asked(version: Version) {
    let (pair, other, home) = (seeded(version), seeded(version), Home::new());
    for (pair, id) in [(&pair, 1), (&other, 1), (&pair, 2)] {
        lose_row(pair, id);
        home.repair(pair).run().exits(0);
    }
    let files = saved_files(&home);
    let long_ago = SystemTime::now() - Duration::from_secs(400 * 86_400);
    for path in &files[..2] {
        File::open(path).unwrap().set_modified(long_ago).unwrap();
    }

    let mut running = follow(home.repair(&pair));
    lose_row(&pair, 3);
    wait_for_repair(&mut running, &pair);
    running.terminate().exits(0);
    assert_eq!(saved_files(&home)[..3], files);

    let mut running = follow(home.repair(&pair).option("--keep-saved", "30d"));
    running.wait_for_output("as --keep-saved asks");
    running.terminate().exits(0);
    assert_eq!(saved_files(&home)[..2], files[1..]);
}
