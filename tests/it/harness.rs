//! The sandbox itself: the other tests prove nothing unless it sees drift and leaves none behind.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use sandbox::{OnError, Pair, Relay, Server, Setup, Version, When};

test_on!(core: a_replica_logs_the_errors_it_skips, a_lease_leaves_nothing_behind);
test_on!(main: the_comparison_sees_the_smallest_difference, a_killed_source_comes_back);

fn a_replica_logs_the_errors_it_skips(version: Version) {
    let setup = Setup::new(version);
    for setup in [
        setup.clone(),
        setup.clone().workers(2).channel("east"),
        setup.file_position(),
    ] {
        let pair = setup.start();
        pair.replicate("CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 1)");
        pair.assert_same();
        assert!(
            !pair
                .replica
                .error_log_text()
                .contains("HA_ERR_KEY_NOT_FOUND")
        );

        pair.replica.drift("DELETE FROM t");
        pair.replicate("UPDATE t SET v = 2");
        assert!(
            pair.replica
                .error_log_text()
                .contains("HA_ERR_KEY_NOT_FOUND")
        );
        assert_eq!(pair.differences(), ["- `d`.`t` 1|2"]);
    }
}

fn a_lease_leaves_nothing_behind(version: Version) {
    // With a flag that no other test uses, both leases get the same server.
    let lease = || Server::lease(version, &["--max-connections=77"]);
    let state = |server: &Server| {
        let accounts = server.lines("SELECT User, Host FROM mysql.user ORDER BY 1, 2");
        let settings = server.value("SELECT @@sql_mode, @@read_only, @@binlog_row_image");
        let logs = (server.binlogs(), server.gtids());
        (
            server.pid(),
            server.lines("SHOW DATABASES"),
            server.snapshot(),
            accounts,
            settings,
            logs,
        )
    };
    let server = lease();
    let clean = state(&server);
    server.run(
        "CREATE DATABASE other; CREATE TABLE t (id INT); CREATE USER guest; FLUSH LOGS; \
         SET GLOBAL sql_mode = 'ANSI', GLOBAL read_only = 1, GLOBAL binlog_row_image = MINIMAL",
    );
    let mut straggler = server.session();
    straggler.run("BEGIN; INSERT INTO t VALUES (1)");
    drop(server);
    assert_eq!(state(&lease()), clean);
}

fn the_comparison_sees_the_smallest_difference(version: Version) {
    let pair = Pair::start(version);
    pair.replicate(
        "CREATE TABLE t (id INT PRIMARY KEY, f FLOAT, s VARCHAR(9), e ENUM('', 'a'));
         INSERT INTO t VALUES (1, 1, 'a', ''), (2, 1, 'a', ''), (3, 1, 'a', ''), (4, 1, '', ''),
                              (5, 1, 'a', ''), (6, 1, 'a', '')",
    );
    pair.replica.drift(
        "SET sql_mode = '';
         UPDATE t SET f = 1.0000001 WHERE id = 1; UPDATE t SET s = 'A' WHERE id = 2;
         UPDATE t SET s = 'a ' WHERE id = 3; UPDATE t SET s = NULL WHERE id = 4;
         UPDATE t SET e = 'invalid' WHERE id = 5",
    );
    assert_eq!(pair.differences().len(), 2 * 5);
    let later_error = pair
        .source
        .try_run("SELECT 1; DO 1; SELECT * FROM absent; DO 2");
    assert_eq!(later_error.unwrap_err().code, Some(1146));
}

fn a_killed_source_comes_back(version: Version) {
    let pair = Setup::new(version).on_error(OnError::Stop).start();
    pair.replicate("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)");
    pair.source.kill();
    pair.source.start_again(&[]);
    pair.replica.drift("INSERT INTO t VALUES (2)");
    pair.source.run("INSERT INTO t VALUES (2)");
    assert_eq!(pair.channel().wait_for_error(), 1062);
}

#[test]
fn the_relay_pauses_and_cuts_where_it_is_told() {
    let echo = TcpListener::bind("127.0.0.1:0").unwrap();
    let relay = Relay::to_port(echo.local_addr().unwrap().port());
    thread::spawn(move || {
        let (stream, _) = echo.accept().unwrap();
        std::io::copy(&mut &stream, &mut &stream)
    });
    let pause = relay.pause(When::sends("two"));
    let _cut = relay.cut(When::ReceivedBytes(9));

    let mut client = TcpStream::connect(("127.0.0.1", relay.port())).unwrap();
    client.write_all(b"one ").unwrap();
    client.read_exact(&mut [0; 4]).unwrap();
    client.write_all(b"two three").unwrap();
    pause.wait();
    assert_eq!(relay.sent(), "one ");

    pause.release();
    let mut rest = String::new();
    client.read_to_string(&mut rest).unwrap();
    assert_eq!(rest, "two t");
}
