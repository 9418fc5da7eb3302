//! Our own connections do no harm, and go by what the server is.

pub mod disguise;
mod newer;
mod purge;

use rustix::process::Signal;
use sandbox::{REPLICATOR, Server, Version, wait_until};

use crate::support::scenario::{lose_row, seeded};
use crate::support::{Home, Invocation, Running};
use disguise::Disguise;

test_on!([mariadb_10_11, mariadb_11_8, mysql_8_4]: a_reader_that_is_stuck_does_not_delay_a_shutdown);
test_on!(main: a_reader_is_no_semi_sync_replica, the_version_in_a_greeting_is_not_believed);

pub fn dumps(server: &Server) -> u64 {
    server.number(
        "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE COMMAND LIKE 'Binlog Dump%'",
    )
}

/// Ends the dump of a replica that has stopped, which would linger until it has more to send.
pub fn end_stale_dump(source: &Server, user: &str) {
    let condition = format!("COMMAND LIKE 'Binlog Dump%' AND USER = '{user}'");
    source.session().disconnect_others(&condition).unwrap();
}

fn decode(home: &Home, dsn: &str) -> Invocation {
    home.program().arg("decode").option("--upstream", dsn)
}

/// Returns once it is reading.
fn follow_binlog(home: &Home, server: &Server, dsn: &str) -> Running {
    let mut reader = decode(home, dsn).arg("--follow").spawn();
    server.run("CREATE TABLE marker (id INT PRIMARY KEY, b LONGBLOB)");
    reader.wait_for_output("marker");
    reader
}

fn a_reader_that_is_stuck_does_not_delay_a_shutdown(version: Version) {
    let (server, home) = (Server::start(version, &[]), Home::new());
    server.run("SET GLOBAL net_write_timeout = 3600");
    let reader = follow_binlog(&home, &server, &server.dsn());
    reader.signal(Signal::STOP);
    // More than the sockets hold.
    server.run("INSERT INTO marker VALUES (1, REPEAT('x', 48000000))");
    assert_eq!(dumps(&server), 1);
    if version.is_mariadb() {
        // The answer may be lost with the connection.
        let _ = server.try_run("SHUTDOWN WAIT FOR ALL SLAVES");
        wait_until("the shutdown to begin", || server.try_session().is_err());
    }
    server.stop();
    assert!(server.error_log_text().contains("Shutdown complete"));
}

fn a_reader_is_no_semi_sync_replica(version: Version) {
    let (flags, word): (&[&str], _) = match version.is_mariadb() {
        true => (&[], "master"),
        false => (&["--plugin-load-add=semisync_source.so"], "source"),
    };
    let (server, home) = (Server::lease(version, flags), Home::new());
    server.run(format!(
        "SET GLOBAL rpl_semi_sync_{word}_timeout = 1, GLOBAL rpl_semi_sync_{word}_enabled = 1,
         GLOBAL init_connect = 'SET @rpl_semi_sync_slave = 1'"
    ));
    let _reader = follow_binlog(&home, &server, &REPLICATOR.dsn(server.port()));
    assert_eq!(dumps(&server), 1);
    assert_eq!(server.counter(&format!("Rpl_semi_sync_{word}_clients")), 0);
}

fn the_version_in_a_greeting_is_not_believed(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let greeting = if version.is_mariadb() {
        "8.4.0"
    } else {
        "8.0.11"
    };
    let [replica, source] =
        [&pair.replica, &pair.source].map(|it| Disguise::greeting(it, greeting));
    lose_row(&pair, 2);

    decode(&home, &source.dsn())
        .run()
        .exits(0)
        .says("CREATE TABLE gate");
    let program = || home.program().dsns(&replica.dsn(), &source.dsn());
    let run = program().json().run().exits(0);
    assert_eq!(run.keys("repaired"), ["t:2"]);
    pair.assert_same();
}
