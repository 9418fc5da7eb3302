//! The stream loses and repeats nothing. `decode` shows it, and the source's own files are the judge.

use std::fs::{self, File};
use std::io::Write;

use flate2::write::GzEncoder;
use sandbox::{Lease, REPLICATOR, Relay, Server, Version, When, wait_until};

use crate::support::{Home, Invocation, Running};

test_on!(core: it_starts_at_any_transaction, archived_files_stand_in_only_if_they_join_on);
test_on!(main:
    a_cut_at_any_byte_changes_nothing,
    a_follower_rides_out_a_kill_a_restart_and_a_crash,
    a_reset_log_is_not_read_on_from_the_old_place,
    another_server_is_not_read_on_from_the_old_place,
);

/// Three files, with checksums on, off and on again.
fn busy_source(version: Version) -> Lease {
    let server = Server::lease(version, &[]);
    server.run("CREATE TABLE t (id INT PRIMARY KEY, v INT)");
    if version.is_modern_mysql() {
        server.run(
            "SET binlog_transaction_compression = ON;
             BEGIN; INSERT INTO t VALUES (8, 0); INSERT INTO t VALUES (9, 0); COMMIT",
        );
    }
    for (id, checksum) in [(1, "NONE"), (2, "CRC32")] {
        server.run(format!(
            "BEGIN; INSERT INTO t VALUES ({id}, 0); UPDATE t SET v = v + 1; COMMIT;
             SET GLOBAL binlog_checksum = {checksum}"
        ));
    }
    server.run("INSERT INTO t VALUES (3, 0); DELETE FROM t");
    server
}

fn logged(home: &Home, server: &Server) -> String {
    let decode = home.program().arg("decode").args(server.binlogs());
    decode.run().exits(0).stdout
}

/// With the account that has nothing but `REPLICATION SLAVE`.
fn stream(home: &Home, port: u16) -> Invocation {
    let decode = home.program().args(["decode", "--no-definitions"]);
    decode.option("--upstream", REPLICATOR.dsn(port))
}

struct Transaction<'a> {
    start: &'a str,
    gtid: &'a str,
    /// Its own output, and that of all later ones.
    onwards: &'a str,
}

fn transactions(log: &str) -> Vec<Transaction<'_>> {
    let rests = log.match_indices("binlog.0").map(|(at, _)| &log[at..]);
    let found = Vec::from_iter(rests.filter_map(|onwards| {
        let (start, rest) = onwards.lines().next()?.split_once(' ')?;
        let gtid = rest.split_once("GTID ")?.1.split(' ').next()?;
        Some(Transaction {
            start,
            gtid,
            onwards,
        })
    }));
    assert!(found.len() >= 5, "{log}");
    found
}

fn it_starts_at_any_transaction(version: Version) {
    let (server, home) = (busy_source(version), Home::new());
    let log = logged(&home, &server);
    let read = |option, place| stream(&home, server.port()).option(option, place).run();
    let mut later = "";
    for transaction in transactions(&log).iter().rev() {
        assert_eq!(
            read("--from", transaction.start).exits(0).stdout,
            transaction.onwards
        );
        let alone = transaction.onwards.strip_suffix(later).unwrap();
        assert_eq!(
            read("--at", transaction.gtid).exits(0).stdout.trim(),
            alone.trim()
        );
        later = transaction.onwards;
    }
    // The end of a row event, where its commit begins.
    let last_row = log
        .lines()
        .rfind(|line| line.contains("delete d.t"))
        .unwrap();
    let inside = format!(
        "binlog.000003:{}",
        last_row.split_whitespace().next().unwrap()
    );
    read("--from", &inside)
        .exits(1)
        .says("no transaction begins there");
}

fn a_cut_at_any_byte_changes_nothing(version: Version) {
    let (server, home) = (busy_source(version), Home::new());
    let (log, relay) = (logged(&home, &server), Relay::to(&server));
    let second = &transactions(&log)[1];
    // The step is shorter than the shortest packet that holds an event.
    for (round, byte) in (1..).step_by(23).enumerate() {
        let cut = relay.cut(When::DumpBytes(byte));
        let run = stream(&home, relay.port())
            .option("--from", second.start)
            .run();
        assert_eq!(run.exits(0).stdout, second.onwards, "cut at byte {byte}");
        if !cut.has_sprung() {
            return assert!(round > 50);
        }
    }
}

#[track_caller]
fn write_and_wait(running: &mut Running, server: &Server, table: &str) {
    server.run(format!("CREATE TABLE {table} (id INT PRIMARY KEY)"));
    running.wait_for_output(&format!("CREATE TABLE {table} "));
}

fn follow(home: &Home, server: &Server, port: u16) -> Running {
    let mut running = stream(home, port).arg("--follow").spawn();
    write_and_wait(&mut running, server, "t");
    running
}

fn kill_dumps(server: &Server) {
    (server.session().disconnect_others("COMMAND LIKE 'Binlog%'")).unwrap();
}

fn a_follower_rides_out_a_kill_a_restart_and_a_crash(version: Version) {
    let (server, home) = (Server::lease(version, &[]), Home::new());
    let mut running = follow(&home, &server, server.port());
    kill_dumps(&server);
    write_and_wait(&mut running, &server, "killed");
    server.restart();
    write_and_wait(&mut running, &server, "restarted");
    server.kill();
    server.start_again(&[]);
    write_and_wait(&mut running, &server, "crashed");
    assert_eq!(running.kill().stdout, logged(&home, &server));
}

fn a_reset_log_is_not_read_on_from_the_old_place(version: Version) {
    let (server, home) = (Server::lease(version, &[]), Home::new());
    let relay = Relay::to(&server);
    let running = follow(&home, &server, relay.port());
    relay.refuse_connections(true);
    relay.cut_all();
    let now = || server.number("SELECT UNIX_TIMESTAMP()");
    let written = now();
    wait_until("the clock to move on", || now() > written);
    kill_dumps(&server);
    server.reset_binlogs();
    // The same offsets recur.
    server.run("CREATE TABLE u (id INT PRIMARY KEY); CREATE TABLE v (id INT PRIMARY KEY)");
    relay.refuse_connections(false);

    let run = running.finish().exits(1);
    run.says("is not what it was before").never_says("TABLE v");
}

fn another_server_is_not_read_on_from_the_old_place(version: Version) {
    let (server, home) = (Server::lease(version, &[]), Home::new());
    let running = follow(&home, &server, server.port());
    server.stop();
    if version.is_mysql() {
        fs::remove_file(server.datadir().join("auto.cnf")).unwrap();
    }
    server.start_again(&["--server-id=4711"]);
    running.finish().exits(1).says("another server now answers");
}

fn archived_files_stand_in_only_if_they_join_on(version: Version) {
    let (server, home) = (busy_source(version), Home::new());
    let log = logged(&home, &server);
    let files = server
        .binlogs()
        .into_iter()
        .map(|file| fs::read(file).unwrap());
    let files = Vec::from_iter(files);
    let copy = home.write("archive/binlog.000002", &files[1]);
    let packed = File::create(copy.with_file_name("binlog.000001.gz")).unwrap();
    let mut packed = GzEncoder::new(packed, Default::default());
    packed.write_all(&files[0]).unwrap();
    packed.finish().unwrap();
    wait_until("the purge", || {
        server.run("PURGE BINARY LOGS TO 'binlog.000003'");
        server.binlogs().len() == 1
    });

    let transactions = transactions(&log);
    let second = &transactions[1];
    let archived = || stream(&home, server.port()).option("--binlog-dir", "archive");
    let read = || archived().option("--from", second.start).run();
    assert_eq!(archived().run().exits(0).stdout, log);
    assert_eq!(read().exits(0).stdout, second.onwards);
    let by_gtid = archived().option("--at", second.gtid).run().exits(0).stdout;
    assert!(by_gtid.starts_with(second.start) && second.onwards.starts_with(&by_gtid));
    let unaided = stream(&home, server.port()).option("--from", second.start);
    unaided.run().exits(1).says("no longer has");

    let mut offsets =
        (transactions.iter()).filter_map(|it| it.start.strip_prefix("binlog.000002:"));
    let torn = &files[1][..offsets.next().unwrap().parse().unwrap()];
    let strangers = fs::read(&Server::lease(version, &[]).binlogs()[0]).unwrap();
    for (contents, problem) in [
        (torn, "before the file was complete"),
        (&files[0], "does not begin where it ends"),
        (&strangers, "wrote it, and the source is server"),
    ] {
        fs::write(&copy, contents).unwrap();
        read().exits(1).says(problem);
    }
    fs::remove_file(copy).unwrap();
    read().exits(1).says("no longer has binlog.000002");
}
