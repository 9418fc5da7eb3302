//! Who is served, and who is not.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::Command;

use sandbox::{ADMIN, REPLICATOR, Relay, Version, wait_until};

use super::{Rig, STREAM, strict};
use crate::support::Finished;

test_on!(core: a_wrong_password_is_refused);
test_on!([mariadb_10_11, mariadb_11_8, mysql_8_0, mysql_8_4, mysql_9_6]: the_replica_may_use_tls);
test_on!(main: the_replicas_account_gets_nothing_but_its_own_dump, unsafe_set_ups_are_refused);
test_on!(main: semi_sync_is_refused, the_proxy_notices_that_it_would_be_its_own_source);
test_on!([mariadb_11_8]: the_password_vouches_for_the_self_signed_certificate);
test_on!([mysql_8_4]: a_delay_is_noticed_without_a_new_login);
test_on!(mariadb: strangers_cannot_keep_the_replica_out);

impl Rig {
    /// Reconnects with these options, and waits for the receiver to fail with this text.
    #[track_caller]
    fn assert_turned_away(&self, options: &str, text: &str) {
        let channel = self.pair.channel();
        channel.stop();
        channel.change(options);
        channel.start_receiver();
        wait_until(text, || {
            let status = channel.status();
            // MySQL 5.7 keeps only the code of a failed login.
            let is_denied =
                self.pair.version() == Version::MySql5_7 && status.field("Last_IO_Errno") == "1045";
            is_denied || status.field("Last_IO_Error").contains(text)
        });
    }

    /// Runs one of the server's own client programs against the proxy, as the replica's account.
    fn client(&self, program: &str, arguments: &[&str]) -> Finished {
        let client = self.home.command(self.pair.version().program(program));
        let client = client.args(["--no-defaults", "-h127.0.0.1", "-u", REPLICATOR.user]);
        let client = client.env("MYSQL_PWD", REPLICATOR.password);
        client
            .option("-P", self.port.number.to_string())
            .args(arguments)
            .run()
    }
}

fn a_wrong_password_is_refused(version: Version) {
    let mut rig = Rig::start(version, &[]);
    rig.assert_turned_away("SOURCE_PASSWORD = 'guess'", "Access denied");
    rig.assert_turned_away("SOURCE_PASSWORD = ''", "Access denied");
    let other_user = format!(
        "SOURCE_USER = 'other', SOURCE_PASSWORD = '{}'",
        REPLICATOR.password
    );
    rig.assert_turned_away(&other_user, "Access denied for user 'other'");
    rig.pair.source.run("UPDATE t SET v = 0");
    assert!(!rig.pair.differences().is_empty());
    rig.point_at(rig.port.number);
    rig.conclude().says("refused login");
}

fn the_replica_may_use_tls(version: Version) {
    // MariaDB's default channel would keep its TLS settings for the next test.
    let mut rig = Rig::of(strict(version).channel("tls")).serving(&[]);
    let reconnect = |rig: &Rig, options: &str| {
        rig.pair.channel().stop();
        rig.pair.channel().change(options);
        rig.pair.channel().start();
        rig.pair.replicate("UPDATE t SET v = v + 1");
    };
    reconnect(&rig, "SOURCE_SSL = 1");

    let recipe = "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=127.0.0.1 \
                  -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem";
    let made = Command::new("openssl")
        .args(recipe.split(' '))
        .current_dir(rig.home.path())
        .output();
    assert!(made.unwrap().status.success());
    // Otherwise the replica's demands of the proxy would be made of the source too.
    let options = rig.home.write("source.cnf", "[client]\nssl-mode=PREFERRED");
    let upstream = format!("{},F={}", rig.pair.source.dsn(), options.display());
    let command = rig.bare_command().dsns(&rig.pair.replica.dsn(), &upstream);
    rig.launch(command.args(["--tls-cert", "cert.pem", "--tls-key", "key.pem"]));
    rig.assert_turned_away("SOURCE_SSL = 0", "requires TLS");
    let authority = rig.home.path().join("cert.pem");
    reconnect(
        &rig,
        &format!(
            "SOURCE_SSL = 1, SOURCE_SSL_VERIFY_SERVER_CERT = 1, SOURCE_SSL_CA = '{}'",
            authority.display()
        ),
    );
    rig.assert_healthy();
}

fn the_password_vouches_for_the_self_signed_certificate(version: Version) {
    let mut rig = Rig::of(strict(version).channel("tls"));
    // At 127.0.0.1 the replica would not ask for proof.
    let (host, port) = ("127.0.0.2", rig.port.number);
    let command = rig
        .home
        .program()
        .args(["proxy", "--listen", &format!("{host}:{port}")]);
    rig.launch(command.dsns(&rig.pair.replica.dsn(), &rig.pair.source.dsn()));
    let channel = rig.pair.channel();
    channel.stop();
    channel.change(&format!("SOURCE_HOST = '{host}', SOURCE_PORT = {port}, SOURCE_SSL = 1, SOURCE_SSL_VERIFY_SERVER_CERT = 1"));
    channel.start();
    rig.pair.replicate("UPDATE t SET v = 0");
    rig.stop().says("passed on 1 transactions");
}

fn the_replicas_account_gets_nothing_but_its_own_dump(version: Version) {
    let mut rig = Rig::start(version, &[]);
    let id = rig.pair.source.server_id().to_string();
    rig.client("mysql", &["-e", "SELECT @@server_id"])
        .exits(0)
        .says(&id);
    rig.client("mysql", &["-e", "SELECT * FROM d.t"])
        .exits(1)
        .says("serves only")
        .never_says("three");
    let file = rig.pair.source.binlog_position().file;
    rig.client("mysqlbinlog", &["--read-from-remote-server", &file])
        .says("only the replica with server_id")
        .never_says("CREATE TABLE");
    rig.pair.replicate("UPDATE t SET v = 0");
    rig.conclude();
}

fn strangers_cannot_keep_the_replica_out(version: Version) {
    let mut rig = Rig::start(version, &[]);
    let sessions = rig.pair.source.counter("Connections");
    let connect = || {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, rig.port.number)).unwrap();
        assert!(stream.read(&mut [0; 256]).unwrap() > 0);
        stream
    };
    // A dump command in place of the login, and a login that claims 16 MB.
    for packet in [
        &b"\x0b\0\0\x01\x12\x04\0\0\0\0\0\x09\0\0\0"[..],
        b"\xff\xff\xff\x01",
    ] {
        let mut stranger = connect();
        stranger.write_all(packet).unwrap();
        assert_eq!(stranger.read(&mut [0; 256]).unwrap_or(0), 0);
    }
    let mut idlers: Vec<_> = (0..400).map(|_| connect()).collect();
    assert_eq!(idlers[0].read(&mut [0; 256]).unwrap_or(0), 0);
    // Reading the counter takes one connection.
    assert_eq!(rig.pair.source.counter("Connections"), sessions + 1);
    rig.point_at(rig.port.number);
    rig.pair.replicate("UPDATE t SET v = 0");
    rig.conclude();
}

fn unsafe_set_ups_are_refused(version: Version) {
    let mut rig = Rig::of(strict(version).file_position());
    rig.command()
        .args(STREAM)
        .run()
        .exits(3)
        .says("needs a replica that replicates by GTID");
    rig.command()
        .args(["--repair-on", "upstream"])
        .run()
        .exits(2);
    rig.launch(rig.command());
    rig.point_at(rig.port.number);
    rig.assert_turned_away("SOURCE_DELAY = 60", "delayed replica");
    rig.stop();
    let run = rig.command().run().exits(3);
    run.says("delayed replica");
    rig.pair.replica.run(run.quoted_after("remove the delay"));
    assert_eq!(rig.pair.channel().status().field("SQL_Delay"), "0");
    drop(rig);

    let rig = Rig::of(strict(version));
    let _below = strict(version).replica_of(&rig.pair.replica);
    wait_until("the dump thread", || {
        rig.pair.replica.number(
            "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE COMMAND LIKE 'Binlog Dump%'",
        ) > 0
    });
    rig.command()
        .args(STREAM)
        .run()
        .exits(3)
        .says("would stop this replica's own replicas; use --repair-on local");
}

fn a_delay_is_noticed_without_a_new_login(version: Version) {
    let rig = Rig::start(version, &[]);
    rig.pair.replicate("UPDATE t SET v = 0");
    let channel = rig.pair.channel();
    channel.stop_applier();
    channel.change("SOURCE_DELAY = 60");
    wait_until("the refusal", || {
        rig.pair.source.run("UPDATE t SET v = v + 1");
        let status = channel.status();
        status.field("Last_IO_Error").contains("delayed replica")
    });
}

fn semi_sync_is_refused(version: Version) {
    let mut setup = strict(version);
    if version.is_mysql() {
        setup = setup.flag("--plugin-load-add=semisync_source.so;semisync_replica.so");
    }
    let mut rig = Rig::of(setup).serving(&[]);
    let (source, replica) = if version.is_mysql() {
        ("source", "replica")
    } else {
        ("master", "slave")
    };
    rig.pair
        .source
        .run(format!("SET GLOBAL rpl_semi_sync_{source}_enabled = ON"));
    rig.pair
        .replica
        .run(format!("SET GLOBAL rpl_semi_sync_{replica}_enabled = ON"));
    rig.assert_turned_away("SOURCE_CONNECT_RETRY = 1", "semi-synchronous");
    rig.stop();
    let run = rig.command().run().exits(3);
    run.says("semi-synchronous");
    rig.pair.replica.run(run.quoted_after("instead, or run"));
    rig.launch(rig.command());
    rig.pair.replicate("UPDATE t SET v = 0");
}

fn the_proxy_notices_that_it_would_be_its_own_source(version: Version) {
    let mut rig = Rig::start(version, &[]);
    rig.stop();
    let detour = Relay::to_port(rig.port.number);
    let inferred = format!("u={},p={}", ADMIN.user, ADMIN.password);
    for upstream in [inferred, detour.dsn()] {
        let command = rig.bare_command().dsns(&rig.pair.replica.dsn(), &upstream);
        command.run().exits(1).says("this proxy itself");
    }

    // A replica that was pointed here while nothing listened knows nothing of its source.
    rig.pair.channel().remove();
    rig.pair
        .channel()
        .point_at(rig.port.number, sandbox::Positioning::Gtid);
    rig.launch(rig.command());
    rig.pair.channel().start();
    rig.pair.replicate("UPDATE t SET v = 0");
    rig.conclude();
}
