//! Several threads must give the output, the warnings and the exit status of one.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use fastrand::Rng;
use sandbox::{Pair, Server, Version};

use super::source;
use crate::support::{Finished, Home};

test_on!(main:
    every_format_and_selection_is_the_same_on_any_number_of_threads,
    a_fault_is_told_after_the_same_output,
    one_huge_transaction_is_shared_out,
    relay_logs_that_end_inside_transactions_are_the_same,
);
test_on!(mariadb:
    a_file_that_shrinks_meanwhile_is_told_as_truncated,
    what_a_pipe_has_given_is_printed_while_it_stays_open,
);
test_on!(mysql: output_too_large_to_hold_is_left_to_the_main_thread);

const TABLES: &str =
    "CREATE TABLE a (id INT, v TEXT); CREATE TABLE b (id INT, v TEXT); CREATE TABLE n (n INT);
    INSERT INTO n VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9)";

fn insert(table: &str, rows: usize) -> String {
    format!(
        "INSERT INTO {table} SELECT x.n, REPEAT('v', 2000 + y.n) FROM n x, n y, n z LIMIT {rows};"
    )
}

/// Some megabytes in two files, with transactions and statements that are larger than a piece.
fn write_a_mixture(server: &Server) {
    let mut rng = Rng::with_seed(5);
    let is_mysql = server.version().is_mysql();
    let mut session = server.session();
    session.run(TABLES);
    if is_mysql {
        session.run("SET binlog_rows_query_log_events = 1");
    }
    for round in 0..60 {
        let statement = |_| {
            let rows = *rng.choice(&[1, 1, 2, 5, 20, 200]).unwrap();
            insert(if rng.bool() { "a" } else { "b" }, rows)
        };
        let writes: String = (0..1 + round % 3).map(statement).collect();
        session.run(format!("SET timestamp = {}", 2_000_000_000 + round));
        session.run(match round % 10 {
            3 => format!("XA START 'x'; {writes} XA END 'x'; XA PREPARE 'x'; XA ROLLBACK 'x'"),
            5 => "TRUNCATE a; TRUNCATE b".into(),
            // Events with many rows are read a column at a time.
            6 => format!("INSERT INTO b SELECT x.n, y.n FROM n x, n y; {writes}"),
            7 if is_mysql => format!("SET binlog_transaction_compression = 1; {writes} SET binlog_transaction_compression = 0"),
            _ => format!("BEGIN; {writes} COMMIT"),
        });
        if round == 30 {
            server.rotate_binlog();
        }
    }
    server.rotate_binlog();
}

/// What a run shows, without times of day and speeds.
fn shown(finished: &Finished) -> Vec<&str> {
    let warnings = finished
        .stderr
        .lines()
        .filter(|line| !line.contains(" DEBUG "));
    let warnings = warnings.map(|line| line.split_once("Z ").map_or(line, |(_, rest)| rest));
    let lines = finished
        .stdout
        .lines()
        .map(|line| line.split(" MB in ").next().unwrap());
    lines.chain(warnings).collect()
}

/// Gives the number of pieces that the workers decoded, and that they left to the main thread.
#[track_caller]
fn compare(files: &[PathBuf], options: &[&str], status: i32) -> [u32; 2] {
    let home = Home::new();
    let run = |threads| {
        let decode = home.program().args(["decode", "-v", "--threads", threads]);
        decode.args(options).args(files).run().exits(status)
    };
    let (one, several) = (run("1"), run("3"));
    assert!(shown(&one) == shown(&several), "{options:?}");
    one.never_says("threads decoded");
    let count = |after| {
        several.stderr.split_once(after).map_or(0, |(_, rest)| {
            rest.split(' ').next().unwrap().parse().unwrap()
        })
    };
    [count("threads decoded "), count("and left ")]
}

fn every_format_and_selection_is_the_same_on_any_number_of_threads(version: Version) {
    let server = source(version);
    write_a_mixture(&server);
    let files = server.binlogs();
    for format in [
        &["--format=json"][..],
        &["--format=text"],
        &["--stats"],
        &["--stats", "--top=9"],
    ] {
        for selection in [
            &[][..],
            &["--tables=d.b"],
            &["--from=2033-05-18T03:33:35", "--until=2033-05-18T03:34:11"],
        ] {
            let [accepted, _] = compare(&files, &[format, selection].concat(), 0);
            assert!(accepted > 0, "{format:?} {selection:?}");
        }
    }
    let [accepted, repeated] = compare(&files, &["--format=json"], 0);
    assert!(accepted > 5 * repeated, "{accepted} {repeated}");
}

fn a_fault_is_told_after_the_same_output(version: Version) {
    let (server, home) = (source(version), Home::new());
    write_a_mixture(&server);
    let log = std::fs::read(&server.binlogs()[0]).unwrap();
    let rows = home
        .program()
        .arg("decode")
        .arg(&server.binlogs()[0])
        .json()
        .run()
        .records();
    let [start, end] = ["position", "end_log_pos"]
        .map(|key| rows[rows.len() * 2 / 3][key].as_u64().unwrap() as usize);
    assert!(start > 1 << 20);
    let changed = |at: usize, byte: u8| [&log[..at], &[byte], &log[at + 1..]].concat();
    for (bytes, status) in [
        (log[..start + 25].to_vec(), 1),
        (changed(end - 9, !log[end - 9]), 1),
        (changed(start + 12, 0xff), 1),
        ([&log[..start], &log].concat(), 1),
        ([&log[..start], &log[end..]].concat(), 0),
    ] {
        let file = [home.write("binlog.000001", bytes)];
        for format in ["--format=json", "--format=text", "--stats"] {
            assert!(compare(&file, &[format], status)[0] > 0);
        }
    }
}

fn a_file_that_shrinks_meanwhile_is_told_as_truncated(version: Version) {
    let (server, home) = (source(version), Home::new());
    server.run(format!("{TABLES}; {}", insert("a", 1000).repeat(3)));
    let log = std::fs::read(&server.binlogs()[0]).unwrap();
    // The full pipe holds the program back until the file is cut, behind it or ahead of it.
    let script = r#"set -o pipefail
        "$0" decode --format=json --threads "$2" "$1" | { read -r; truncate -s "$3" "$1"; cat; }"#;
    let run = |threads, size| {
        let shell = home.command("bash").args(["-c", script]);
        let shell = shell.arg(env!("CARGO_BIN_EXE_st-replication-patcher"));
        let shell = shell.arg(home.write("binlog.000001", &log));
        let finished = shell.args([threads, size]).run().exits(1);
        finished.says("truncated");
        finished
    };
    assert!(shown(&run("1", "5000000")) == shown(&run("3", "5000000")));
    for threads in ["1", "3"] {
        assert!(!run(threads, "0").records().is_empty());
    }
}

fn what_a_pipe_has_given_is_printed_while_it_stays_open(version: Version) {
    let (server, home) = (source(version), Home::new());
    server.run(format!("{TABLES}; {} {}", insert("a", 200), insert("b", 1)));
    let log = std::fs::read(&server.binlogs()[0]).unwrap();
    let path = home.path().join("pipe");
    home.command("mkfifo").arg(&path).run().exits(0);
    for threads in ["1", "3"] {
        let decode = home.program().args(["decode", "--threads", threads]);
        let mut running = decode.arg(&path).spawn();
        let mut pipe = File::create(&path).unwrap();
        pipe.write_all(&log).unwrap();
        running.wait_for_output("insert d.b");
        drop(pipe);
        running.finish().exits(0);
    }
}

fn one_huge_transaction_is_shared_out(version: Version) {
    let server = source(version);
    let small = insert("b", 1).repeat(700);
    server.run(format!(
        "{TABLES}; BEGIN; {} {small} COMMIT",
        insert("a", 700)
    ));
    for format in ["--format=json", "--format=text", "--stats"] {
        let [accepted, repeated] = compare(&server.binlogs(), &[format], 0);
        assert!(
            accepted >= 8 && repeated <= 1,
            "{format}: {accepted} {repeated}"
        );
    }
}

fn relay_logs_that_end_inside_transactions_are_the_same(version: Version) {
    let pair = Pair::start(version);
    pair.replica.run(version.spell("STOP REPLICA"));
    pair.replica
        .run("SET GLOBAL relay_log_purge = OFF, GLOBAL max_relay_log_size = 1048576");
    pair.replica.run(version.spell("START REPLICA"));
    write_a_mixture(&pair.source);
    pair.sync();
    let files = std::fs::read_dir(pair.replica.datadir())
        .unwrap()
        .map(|file| file.unwrap().path());
    let mut files: Vec<_> = files
        .filter(|path| path.to_string_lossy().contains("/relay.0"))
        .collect();
    files.sort();
    for format in ["--format=json", "--format=text"] {
        assert!(compare(&files, &[format], 0)[0] > 0);
    }
}

fn output_too_large_to_hold_is_left_to_the_main_thread(version: Version) {
    let server = source(version);
    server.run(format!(
        "{TABLES}; {} SET binlog_transaction_compression = 1; INSERT INTO a SELECT n, REPEAT('v', 65000) FROM n;
         INSERT INTO a SELECT a.* FROM a, n x, n y WHERE x.n < 3",
        insert("b", 200)
    ));
    assert_eq!(compare(&server.binlogs(), &["--format=json"], 0)[1], 1);
}
