//! With no drift, the proxy is invisible.

use std::fs;

use sandbox::{Relay, Server, Setup, Version, When};

use super::{Rig, strict};

test_on!(core: by_gtid_the_replica_gets_the_sources_bytes, by_position_the_replica_gets_the_sources_bytes);
test_on!(main: huge_events_and_transactions_get_through, a_replica_may_resume_inside_a_transaction);
test_on!(main: restarts_of_either_server_are_ridden_out, the_printed_statements_work);

fn by_gtid_the_replica_gets_the_sources_bytes(version: Version) {
    gets_the_sources_bytes(version, strict(version));
}

fn by_position_the_replica_gets_the_sources_bytes(version: Version) {
    gets_the_sources_bytes(version, strict(version).file_position());
}

/// Makes the source compress what the session logs, where it can.
pub fn compressing(source: &Server) -> &'static str {
    match source.version() {
        Version::MySql5_7 => "",
        version if version.is_mysql() => "SET binlog_transaction_compression = ON;",
        _ => "SET GLOBAL log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10;",
    }
}

fn gets_the_sources_bytes(version: Version, setup: Setup) {
    let mut rig = Rig::of(setup);
    let upstream = Relay::to(&rig.pair.source);
    rig.launch(rig.command_through(&upstream));
    rig.point_at(rig.port.number);
    let (source, replica) = (&rig.pair.source, &rig.pair.replica);
    replica.run("SET GLOBAL relay_log_purge = OFF");
    source.rotate_binlog();
    rig.pair.sync();
    let start = source.binlog_position();
    source.run(
        "UPDATE t SET v = v + 1; UPDATE t SET v = v + 1; CREATE TABLE u (id INT PRIMARY KEY, k INT UNIQUE);
         INSERT INTO u VALUES (1, 1); DELETE FROM u; INSERT INTO u VALUES (2, 1); ALTER TABLE t ADD more INT",
    );
    let plain_end = source.binlog_position();
    source.run(format!(
        "{} UPDATE t SET note = REPEAT('x', 40); DELETE FROM t WHERE id = 5",
        compressing(source)
    ));
    // MariaDB expands events before it writes them to its relay log.
    let end = if version.is_mariadb() {
        plain_end
    } else {
        source.binlog_position()
    };
    rig.pair.sync();
    assert_eq!(upstream.dumps(), 1);
    // Events beyond the ALTER may have the source asked for its definition.
    let sent = upstream.sent().replace("SHOW CREATE TABLE `d`.", "");
    assert!(!sent.contains("`d`."), "the source was asked about rows");

    let logged = fs::read(source.datadir().join(&start.file)).unwrap();
    let logged = &logged[start.offset as usize..end.offset as usize];
    let files = fs::read_dir(replica.datadir()).unwrap().flatten();
    let mut relay_logs =
        files.filter(|file| file.file_name().to_string_lossy().starts_with("relay"));
    assert!(
        relay_logs
            .any(|log| memchr::memmem::find(&fs::read(log.path()).unwrap(), logged).is_some())
    );

    let finished = rig.conclude();
    assert_eq!(
        (finished.count("repaired"), finished.count("deferred")),
        (0, 0),
        "{version}"
    );
}

fn huge_events_and_transactions_get_through(version: Version) {
    let mut rig = Rig::start(version, &["--max-hold", "2m"]);
    rig.pair.replicate(
        "CREATE TABLE big (id INT PRIMARY KEY, b LONGBLOB);
         INSERT INTO big VALUES (1, REPEAT('x', 17000000))",
    );
    rig.pair.replica.drift("DELETE FROM t WHERE id = 3");
    rig.pair.replicate(
        "BEGIN; INSERT INTO big SELECT id + 1, REPEAT('y', 4000000) FROM t; UPDATE t SET v = 0; COMMIT",
    );
    assert_eq!(rig.conclude().keys("repaired"), ["t:3"]);
}

fn a_replica_may_resume_inside_a_transaction(version: Version) {
    let mut rig = Rig::of(strict(version).file_position()).serving(&[]);
    let relay = Relay::to_port(rig.port.number);
    rig.point_at(relay.port());
    // The second statement's table map arrives, and its rows do not.
    let cut = relay.cut(When::receives("four"));
    rig.pair.replicate(
        "BEGIN; UPDATE t SET v = 0 WHERE id = 1; UPDATE t SET v = 0 WHERE id = 4; COMMIT",
    );
    assert!(cut.has_sprung());
    rig.pair.replica.drift("DELETE FROM t WHERE id = 2");
    rig.pair.replicate("UPDATE t SET v = 0 WHERE id = 2");
    let finished = rig.conclude();
    assert_eq!(
        finished.says("middle of a transaction").keys("repaired"),
        ["t:2"]
    );
}

fn restarts_of_either_server_are_ridden_out(version: Version) {
    let mut rig = Rig::start(version, &[]);
    for (id, server) in [(1, &rig.pair.source), (2, &rig.pair.replica)] {
        server.restart();
        let _ = rig.pair.replica.try_run(version.spell("START REPLICA"));
        rig.pair
            .replica
            .drift(format!("DELETE FROM t WHERE id = {id}"));
        rig.pair
            .replicate(format!("UPDATE t SET v = 0 WHERE id = {id}"));
    }
    assert_eq!(rig.conclude().keys("repaired"), ["t:1", "t:2"]);
}

fn the_printed_statements_work(version: Version) {
    let mut rig = Rig::of(strict(version).channel("east"));
    rig.launch(rig.command());
    let notices = rig.proxy().records();
    for (notice, port) in notices
        .iter()
        .zip([rig.port.number, rig.pair.source.port()])
    {
        let (_, statements) = notice["message"]
            .as_str()
            .unwrap()
            .split_once(": ")
            .unwrap();
        rig.pair.replica.run(statements);
        rig.pair.replicate("UPDATE t SET v = v + 1");
        assert_eq!(
            rig.pair.channel().status().field("Source_Port"),
            port.to_string()
        );
    }
    assert_eq!(notices.len(), 2);
    rig.assert_healthy();
}
