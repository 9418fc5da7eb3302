//! The rounds of one run share a copy of the binlog.

use sandbox::{Pair, Version};

use super::{assert_through, stop_on, strict};
use crate::support::{Home, Invocation};

test_on!(core: the_source_sends_a_backlog_once);
test_on!(main: without_room_for_a_copy_the_backlog_is_sent_again);

const BACKLOG_BYTES: f64 = 60e6;

/// Three files, with a broken row in each and a compressed transaction in the second.
fn stopped_before_backlog(version: Version) -> Pair {
    let pair = strict(version);
    pair.replicate("CREATE TABLE big (id INT AUTO_INCREMENT PRIMARY KEY, body LONGBLOB)");
    pair.replica.drift("DELETE FROM t WHERE id <= 3");
    let filler = "INSERT INTO big (body) VALUES (REPEAT('x', 500000));".repeat(20);
    let compress = match version {
        Version::MySql5_7 => "",
        _ if version.is_mariadb() => "",
        _ => "SET binlog_transaction_compression = ON;",
    };
    for (id, setting) in [(1, ""), (2, compress), (3, "")] {
        pair.source
            .run(format!("{setting} UPDATE t SET v = 0 WHERE id = {id}"));
        pair.source.run(format!("{filler} BEGIN; {filler} COMMIT"));
        pair.source.rotate_binlog();
    }
    stop_on(&pair, "UPDATE t SET v = 1 WHERE id = 1");
    pair
}

/// Resumes, and returns how many times over the source has sent the backlog.
fn times_sent(pair: &Pair, repair: Invocation) -> f64 {
    let before = pair.source.counter("Bytes_sent");
    let run = repair.args(["--resume", "--tables", "d.t"]).run().exits(0);
    let sent = pair.source.counter("Bytes_sent") - before;
    assert_eq!(run.keys("repaired"), ["t:1", "t:2", "t:3"]);
    assert_through(pair);
    sent as f64 / BACKLOG_BYTES
}

fn the_source_sends_a_backlog_once(version: Version) {
    let (pair, home) = (stopped_before_backlog(version), Home::new());
    let times = times_sent(&pair, home.repair(&pair));
    // A short dump that is left early still fills its socket's buffers.
    assert!((1.0..1.75).contains(&times), "{times}");
}

fn without_room_for_a_copy_the_backlog_is_sent_again(version: Version) {
    let (pair, home) = (stopped_before_backlog(version), Home::new());
    // With the signal ignored, a write beyond the size limit fails as it does on a full disk.
    let script = r#"trap "" XFSZ; exec prlimit --fsize=3000000 "$@""#;
    let shell = home.command("sh").args(["-c", script, "sh"]);
    let program = shell.arg(env!("CARGO_BIN_EXE_st-replication-patcher"));
    let repair = program.dsns(&pair.replica.dsn(), &pair.source.dsn());
    let times = times_sent(&pair, repair.json());
    assert!(times >= 2.0, "{times}");
}
