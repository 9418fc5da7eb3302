//! The command's inputs, selections and outputs.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use sandbox::{Lease, REPLICATOR, Server, Version, wait_until};

use super::{changes, files, live, source};
use crate::support::Home;

test_on!(main:
    selections_take_whole_transactions,
    a_range_can_begin_at_a_time,
    a_start_by_time_leaves_the_sources_older_files_unread,
    gzip_and_standard_input_are_read,
    damage_is_reported_after_the_rows_before_it,
    what_is_missing_between_sound_events_is_told,
    no_control_character_reaches_the_output,
);
test_on!(mariadb: a_remote_tables_password_is_hidden, an_encrypted_binlog_is_read_only_through_its_server, a_closed_pipe_is_no_failure);

fn three_transactions(version: Version) -> Lease {
    let server = source(version);
    server.run(
        "CREATE TABLE a (id INT); CREATE TABLE b (id INT);
         SET timestamp = 2000000000; INSERT INTO a VALUES (1);
         SET timestamp = 2000000060; BEGIN; INSERT INTO a VALUES (2); INSERT INTO b VALUES (3); COMMIT;
         SET timestamp = 2000000120; UPDATE b SET id = 4",
    );
    server
}

fn selections_take_whole_transactions(version: Version) {
    let (server, home) = (three_transactions(version), Home::new());
    let all = files(&home, &server).json().run().exits(0).records();
    let select = |option, value: &str| {
        files(&home, &server)
            .option(option, value)
            .json()
            .run()
            .exits(0)
            .records()
    };
    let inside_second = format!("binlog.000001:{}", all[1]["end_log_pos"]);
    assert_eq!(all[1]["time"], "2033-05-18T03:34:20Z");
    assert_eq!(select("--at", &inside_second), all[1..3]);
    assert_eq!(select("--until", &inside_second), all[..3]);
    assert_eq!(select("--from", &inside_second), all[3..]);
    assert_eq!(select("--until", "2033-05-18 03:34:20"), all[..1]);
    assert_eq!(select("--tables", "other.%,%.b"), all[2..]);

    let text = files(&home, &server)
        .option("--tables", "d.b")
        .run()
        .exits(0);
    text.says("CREATE TABLE b")
        .says("update d.b: @1=3 -> 4")
        .never_says("TABLE a")
        .never_says("d.a");
    let stats = files(&home, &server).arg("--stats").json().run().exits(0);
    let tables = stats.records_of("table");
    assert_eq!(
        [
            &tables[0]["inserts"],
            &tables[1]["inserts"],
            &tables[1]["updates"],
            &stats.summary()["rows"]
        ],
        [2, 1, 1, 4]
    );
    files(&home, &server)
        .arg("--stats")
        .run()
        .exits(0)
        .says("MB/s")
        .says("rows/s")
        .never_says("@1");

    files(&home, &server)
        .option("--until", "1234")
        .run()
        .exits(1)
        .says("not the name of a binlog");
    files(&home, &server)
        .option("--at", "binlog.000001:0")
        .run()
        .exits(2)
        .says("GTID");
    files(&home, &server)
        .option("--at", inside_second.replace("01:", "02:"))
        .run()
        .exits(1)
        .says("no event");
}

fn a_range_can_begin_at_a_time(version: Version) {
    let (server, home) = (three_transactions(version), Home::new());
    let all = changes(&files(&home, &server).json().run().exits(0));
    for (time, first) in [
        ("2033-05-18T03:34:20", 1),
        ("2033-05-18 03:34:21", 3),
        ("2033-05-18T05:34+02:00", 1),
        ("2033-05-18T03:34:20Z", 1),
        ("2033-05-18", 0),
        ("2033-05-19", 4),
    ] {
        for input in [
            files(&home, &server),
            live(&home, &server).arg("--no-definitions"),
        ] {
            let finished = input.option("--from", time).json().run().exits(0);
            assert_eq!(changes(&finished), all[first..], "{time}");
        }
    }
    let at_a_time = files(&home, &server).option("--at", "2033-05-18T03:34:20");
    at_a_time.run().exits(2).says("--from and --until");
}

fn a_start_by_time_leaves_the_sources_older_files_unread(version: Version) {
    let (server, home) = (source(version), Home::new());
    server.run("SET timestamp = UNIX_TIMESTAMP() - 7200; CREATE TABLE t (id INT); INSERT INTO t VALUES (1)");
    server.rotate_binlog();
    server.run("INSERT INTO t VALUES (2)");
    let unprivileged = home
        .program()
        .arg("decode")
        .option("--upstream", REPLICATOR.dsn(server.port()));
    for input in [files(&home, &server), live(&home, &server), unprivileged] {
        let finished = input.option("--since", "1h").json().run().exits(0);
        assert!(matches!(&changes(&finished)[..], [only] if only.ends_with(":2}")));
    }

    // A dump that read the first file would now fail.
    let oldest = &server.binlogs()[0];
    let mut log = std::fs::read(oldest).unwrap();
    log[300..].fill(0xff);
    std::fs::write(oldest, log).unwrap();
    server.run("SET timestamp = 2000000000; INSERT INTO t VALUES (3)");
    let finished = live(&home, &server)
        .option("--from", "2033-01-01")
        .json()
        .run();
    assert_eq!(changes(&finished.exits(0)), [r#"insert t null {"id":3}"#]);
}

fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn gzip_and_standard_input_are_read(version: Version) {
    let (server, home) = (three_transactions(version), Home::new());
    let expected = files(&home, &server).json().run().exits(0);
    let log = std::fs::read(&server.binlogs()[0]).unwrap();
    let two_members = [gzipped(&log[..300]), gzipped(&log[300..])].concat();
    let decode = || home.program().arg("decode").json();
    assert_eq!(
        decode()
            .arg(home.write("binlog.000001.gz", &two_members))
            .run()
            .exits(0)
            .stdout,
        expected.stdout
    );
    let target = format!("binlog.000001:{}", expected.records()[2]["end_log_pos"]);
    for input in [&log, &two_members] {
        assert_eq!(
            changes(&decode().arg("-").stdin(input).run().exits(0)),
            changes(&expected)
        );
        let found = decode()
            .args(["-", "--at", &target])
            .stdin(input)
            .run()
            .exits(0);
        assert_eq!(changes(&found), changes(&expected)[1..3]);
    }
    decode()
        .arg("-")
        .stdin(&two_members[..two_members.len() - 40])
        .run()
        .exits(1)
        .says("stdin:");
}

fn damage_is_reported_after_the_rows_before_it(version: Version) {
    let (server, home) = (three_transactions(version), Home::new());
    let whole = files(&home, &server).json().run().exits(0).records();
    let log = std::fs::read(&server.binlogs()[0]).unwrap();
    let last = whole[3]["position"].as_u64().unwrap() as usize;
    let changed = |at: usize, byte: u8| [&log[..at], &[byte], &log[at + 1..]].concat();
    for (bytes, cause) in [
        (log[..last + 25].to_vec(), "truncated"),
        (changed(last + 25, !log[last + 25]), "checksum"),
        (changed(last + 12, 0xff), "over the limit"),
    ] {
        let finished = home
            .program()
            .arg("decode")
            .arg(home.write("binlog.000001", bytes))
            .json()
            .run()
            .exits(1);
        assert_eq!(
            finished
                .says(&format!("binlog.000001:{last}: "))
                .says(cause)
                .records(),
            whole[..3]
        );
    }
    let cut = home.write(
        "binlog.000001",
        &log[..whole[2]["position"].as_u64().unwrap() as usize],
    );
    home.program()
        .arg("decode")
        .arg(&cut)
        .run()
        .exits(0)
        .says("no end was read");
    home.program()
        .arg("decode")
        .arg(&cut)
        .json()
        .run()
        .exits(0)
        .says("no end in the log");
}

fn what_is_missing_between_sound_events_is_told(version: Version) {
    let (server, home) = (three_transactions(version), Home::new());
    server.run("TRUNCATE b");
    server.rotate_binlog();
    let read = || std::fs::read(&server.binlogs()[0]).unwrap();
    wait_until("the file is marked as closed", || read()[21] & 1 == 0);
    let log = read();
    let decode = |name: &str, bytes: &[u8]| {
        let file = home.write(name, bytes);
        home.program().arg("decode").arg(file).json()
    };
    let whole = decode("binlog.000001", &log).run().exits(0);
    whole
        .says("such as TRUNCATE")
        .never_says("missing")
        .never_says("cut short");
    let rows = whole.records();
    let [start, end] =
        ["position", "end_log_pos"].map(|key| rows[3][key].as_u64().unwrap() as usize);

    let cut = decode("binlog.000001", &log[..start]).run().exits(1);
    assert_eq!(
        cut.says(&format!("binlog.000001:{start}: truncated"))
            .records(),
        rows[..3]
    );
    decode("binlog.000001", &log[..4])
        .run()
        .exits(1)
        .says("truncated");
    let commit_size = 31;
    decode("binlog.000001", &log[..end + commit_size])
        .run()
        .exits(0)
        .says("cut short");
    let holed = [&log[..start], &log[end..]].concat();
    decode("binlog.000001", &holed)
        .run()
        .exits(0)
        .says("events are missing");
    decode("binlog.000001", &log.repeat(2))
        .run()
        .exits(1)
        .says("another binlog begins here");

    let third = home.write("binlog.000003", &log);
    decode("binlog.000001", &log)
        .arg(third)
        .run()
        .exits(0)
        .says("does not follow");
    decode("copy.bin", &log)
        .option("--from", "binlog.000001:4")
        .run()
        .exits(1)
        .says("copy.bin:4");
    decode("binlog.000001", &log)
        .option("--tables", "d.typo")
        .run()
        .exits(0)
        .says("left out every");
}

fn a_remote_tables_password_is_hidden(version: Version) {
    let (server, home) = (source(version), Home::new());
    server.run(
        "CREATE TABLE a (password INT, shown INT) CONNECTION='mysql://u:hunter2@h/d/t';
         CREATE TABLE b (id INT) COMMENT='user \"u\", password \"hunter2\"'",
    );
    files(&home, &server)
        .run()
        .exits(0)
        .says("shown INT")
        .never_says("hunter2");
}

#[test]
fn what_is_no_binlog_gets_one_clear_message() {
    let home = Home::new();
    let decode = || home.program().arg("decode");
    decode()
        .arg(home.write("notes.txt", "some text"))
        .run()
        .exits(1)
        .says("notes.txt:0: not a binlog");
    decode().arg("-").run().exits(1).says("not a binlog");
    decode()
        .arg("absent.000001")
        .run()
        .exits(1)
        .says("cannot read absent.000001");
    decode().arg(home.path()).run().exits(1).says("is a folder");
    decode().run().exits(2).says("--upstream");
}

fn no_control_character_reaches_the_output(version: Version) {
    let (server, home) = (source(version), Home::new());
    let document = if version.is_mysql() {
        "JSON_ARRAY('\x7f\u{9b}')"
    } else {
        "'[\"\x7f\u{9b}\"]'"
    };
    server.run("SET GLOBAL binlog_row_metadata = FULL");
    server.run(format!(
        "CREATE TABLE `t\x1b[2J` (`c\x07` TEXT, e ENUM('\x1b]0;'), j JSON);
         INSERT INTO `t\x1b[2J` VALUES ('\x1b[31m\r\u{9b}', 1, {document})"
    ));
    for options in [
        &["--format", "text"][..],
        &["--format", "json"],
        &["--stats"],
    ] {
        let finished = files(&home, &server).args(options).run().exits(0);
        assert!(
            !finished
                .says("t\\u001B[2J")
                .stdout
                .contains(|it: char| it.is_control() && it != '\n')
        );
    }
}

fn an_encrypted_binlog_is_read_only_through_its_server(version: Version) {
    let home = Home::new();
    let keys = home.write("keys", format!("1;{}\n", "ab".repeat(32)));
    let keys = format!("--file-key-management-filename={}", keys.display());
    let server = Server::start(
        version,
        &[
            "--plugin-load-add=file_key_management",
            &keys,
            "--encrypt-binlog",
        ],
    );
    server.run("CREATE TABLE t (id INT); INSERT INTO t VALUES (1)");
    home.program()
        .arg("decode")
        .arg(server.binlogs().pop().unwrap())
        .run()
        .exits(1)
        .says("encrypted");
    assert_eq!(
        changes(&live(&home, &server).json().run().exits(0)),
        [r#"insert t null {"id":1}"#]
    );
}

fn a_closed_pipe_is_no_failure(version: Version) {
    let (server, home) = (source(version), Home::new());
    server.run("CREATE TABLE t (id INT); INSERT INTO t SELECT seq FROM seq_1_to_20000");
    let script = r#"set -o pipefail; "$0" decode "$1" | head -n 1"#;
    let shell =
        home.command("bash")
            .args(["-c", script, env!("CARGO_BIN_EXE_st-replication-patcher")]);
    assert_eq!(shell.arg(&server.binlogs()[0]).run().exits(0).stderr, "");
}
