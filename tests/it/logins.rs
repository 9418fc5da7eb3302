//! Each login method, for the SQL sessions and the binlog stream alike.

use std::io::Write;
use std::net::TcpListener;

use sandbox::{Pair, Setup, Version, wait_until};

use crate::discovery::assert_repairs;
use crate::support::Home;
use crate::support::scenario::{seeded, seeded_with};

test_on!(core: every_method_over_every_transport);
test_on!(main: the_socket_vouches_for_the_system_user, a_wrong_password_gets_the_servers_own_words, no_session_is_left_aborted);

const PASSWORD: &str = "s3 cr=t,ü";

/// What follows `IDENTIFIED`.
fn methods(pair: &Pair) -> Vec<String> {
    let with = |plugin| format!("WITH {plugin} BY '{PASSWORD}'");
    let via = |plugin| format!("VIA {plugin} USING PASSWORD('{PASSWORD}')");
    let second_choice = format!(
        "VIA ed25519 USING PASSWORD('other') OR mysql_native_password USING PASSWORD('{PASSWORD}')"
    );
    match pair.version() {
        Version::MariaDb10_5 | Version::MariaDb10_11 => {
            vec![via("mysql_native_password"), via("ed25519"), second_choice]
        }
        Version::MariaDb11_8 => {
            pair.source.drift("INSTALL SONAME 'auth_parsec'");
            vec![
                via("mysql_native_password"),
                via("ed25519"),
                via("parsec"),
                second_choice,
            ]
        }
        Version::MySql5_7 => vec![with("mysql_native_password")],
        Version::MySql8_0_21 | Version::MySql8_0 => {
            vec![with("mysql_native_password"), with("caching_sha2_password")]
        }
        Version::MySql8_4 | Version::MySql9_6 => {
            vec![with("caching_sha2_password"), with("sha256_password")]
        }
    }
}

fn every_method_over_every_transport(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let plain = home.write("plain.cnf", "[client]\nssl-mode=DISABLED");
    let tcp = format!("127.0.0.1,P={}", pair.source.port());
    let transports = [
        format!("{tcp},F={}", plain.display()),
        tcp,
        format!("S={}", pair.source.socket().display()),
    ];
    for method in methods(&pair) {
        for transport in &transports {
            // A new account starts with a cold cache, and the second connection finds it warm.
            pair.source.drift(format!(
                "DROP USER IF EXISTS u; CREATE USER u IDENTIFIED {method}; GRANT ALL ON *.* TO u"
            ));
            let dsn = format!("{transport},u=u,p={}", PASSWORD.replace(',', "\\,"));
            assert_repairs(&pair, home.program().dsns(&pair.replica.dsn(), &dsn));
        }
    }
}

fn the_socket_vouches_for_the_system_user(version: Version) {
    // A flag of its own keeps the altered server from other tests.
    let (pair, home) = (
        seeded_with(Setup::new(version).source_flag("--max-connections=78")),
        Home::new(),
    );
    let user = crate::discovery::system_user();
    if version.is_mysql() {
        pair.source
            .drift("INSTALL PLUGIN auth_socket SONAME 'auth_socket.so'");
    }
    let method = if version.is_mariadb() {
        "VIA unix_socket"
    } else {
        "WITH auth_socket"
    };
    let account = format!("'{user}'@localhost");
    pair.source.drift(format!("CREATE USER IF NOT EXISTS {account}; ALTER USER {account} IDENTIFIED {method}; GRANT ALL ON *.* TO {account}"));
    let upstream = format!("u={user},S={}", pair.source.socket().display());
    assert_repairs(&pair, home.program().dsns(&pair.replica.dsn(), &upstream));
}

fn a_wrong_password_gets_the_servers_own_words(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let wrong = |dsn: String| format!("{dsn}-hunter2");
    for (local, upstream, server) in [
        (wrong(pair.replica.dsn()), pair.source.dsn(), "the replica"),
        (pair.replica.dsn(), wrong(pair.source.dsn()), "the source"),
    ] {
        let run = home.program().dsns(&local, &upstream).run().exits(1);
        run.says(server)
            .says("Access denied for user")
            .never_says("hunter2");
    }
    for misplaced in ["h=db2,p=hunter2", "p=hunter2,h=db2"] {
        for option in ["--log-error", "--channel"] {
            let run = home.repair(&pair).option(option, misplaced).run();
            run.says("h=db2").never_says("hunter2");
        }
    }
}

/// The servers would log each as a warning. A dump cannot be ended in any other way.
fn no_session_is_left_aborted(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let relay = sandbox::Relay::to(&pair.source);
    let servers = [&pair.replica, &pair.source];
    let aborted = || servers.map(|server| server.counter("Aborted_clients"));
    let before = aborted();
    assert_repairs(
        &pair,
        home.program().dsns(&pair.replica.dsn(), &relay.dsn()),
    );
    home.program()
        .arg("check")
        .dsns(&pair.replica.dsn(), &relay.dsn())
        .run()
        .exits(0);
    let sessions = format!(
        "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE USER = '{}'",
        sandbox::ADMIN.user
    );
    wait_until("the sessions to end", || {
        servers.iter().all(|server| server.number(&sessions) == 0)
    });
    assert_eq!(aborted()[0], before[0]);
    assert!(aborted()[1] - before[1] <= relay.dumps() as u64);
}

#[test]
fn another_kind_of_server_gets_one_message() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let dsn = format!("127.0.0.1,P={}", listener.local_addr().unwrap().port());
    let home = Home::new();
    let running = home.program().option("--local", dsn).spawn();
    let (mut client, _) = listener.accept().unwrap();
    client.write_all(b"SSH-2.0-OpenSSH_9.2\r\n").unwrap();
    running
        .finish()
        .exits(1)
        .says("not a MySQL or MariaDB server");
}
