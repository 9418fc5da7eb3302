//! Local servers with the grants, partial revokes and procedures of managed services.
//!
//! A relay gives them the variables by which a service is known. `docs/managed.md` lists what
//! this does and does not show.

use sandbox::{Account, OnError, Pair, Server, Setup, Version, wait_until};

use crate::presence::disguise::Disguise;
use crate::support::scenario::{Gate, seeded_with, v_of};
use crate::support::{Finished, Home};

test_on!([mariadb_10_11, mariadb_11_8, mysql_5_7, mysql_8_4]: an_rds_read_replica);
test_on!([mysql_5_7, mysql_8_4]: aurora_and_cloud_sql_with_a_binlog);

const MASTER: Account = Account {
    user: "master",
    password: "master-s3cret",
};

/// What RDS grants its master user on every release, less `EXECUTE`.
const GRANTS: &str = "SELECT, INSERT, UPDATE, DELETE, CREATE, DROP, RELOAD, PROCESS, REFERENCES, \
    INDEX, ALTER, SHOW DATABASES, CREATE TEMPORARY TABLES, LOCK TABLES, REPLICATION SLAVE, \
    REPLICATION CLIENT, CREATE VIEW, SHOW VIEW, CREATE ROUTINE, ALTER ROUTINE, CREATE USER, EVENT, \
    TRIGGER";
const REVOKED: &str = "INSERT, UPDATE, DELETE, CREATE, DROP, REFERENCES, INDEX, ALTER, \
    CREATE TEMPORARY TABLES, LOCK TABLES, CREATE VIEW, CREATE ROUTINE, ALTER ROUTINE, EVENT, TRIGGER";
const THREADS: &str =
    "(SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE USER = 'system user')";

/// Shows a variable in place of `basedir`, or else of `version_comment`.
fn disguise(server: &Server, name: &'static str, value: &'static str) -> Disguise {
    let replaced: &[u8] = if name == "basedir" {
        b"\x07basedir"
    } else {
        b"\x0fversion_comment"
    };
    Disguise::new(server, move |to_server, _, payload| {
        if !to_server && payload.starts_with(replaced) {
            let cell = |text: &str| [&[text.len() as u8], text.as_bytes()].concat();
            *payload = [cell(name), cell(value)].concat();
        }
    })
}

fn create_master_user(server: &Server) {
    let Account { user, password } = MASTER;
    server.drift(format!("CREATE USER {user} IDENTIFIED BY '{password}'"));
    if server.version().is_modern_mysql() {
        server.drift(format!(
            "SET GLOBAL partial_revokes = ON; CREATE ROLE superuser; \
             GRANT {GRANTS} ON *.* TO superuser; REVOKE {REVOKED} ON mysql.* FROM superuser; \
             REVOKE {REVOKED} ON sys.* FROM superuser; GRANT superuser TO {user}; \
             SET DEFAULT ROLE superuser TO {user}"
        ));
    } else {
        server.drift(format!("GRANT {GRANTS} ON *.* TO {user}"));
    }
    if server.version().is_mariadb() {
        server.drift(format!("GRANT SLAVE MONITOR ON *.* TO {user}"));
    }
}

fn create_procedure(server: &Server, signature: &str, body: &str) {
    let name = signature.split('(').next().unwrap();
    server.drift(format!("DROP PROCEDURE IF EXISTS mysql.{name}"));
    server.drift(format!(
        "CREATE PROCEDURE mysql.{signature} BEGIN {body}; END"
    ));
}

/// As on RDS, each refuses unless it finds the threads as it expects. `ending` follows the start.
fn create_thread_procedures(server: &Server, [stop, start]: [&str; 2], ending: &str) {
    let spell = |statement| server.version().spell(statement);
    let refuse = "THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'Not in this state'; END IF";
    let stopping = format!(
        "IF {THREADS} = 0 {refuse}; {}; SELECT 'Stopped'",
        spell("STOP REPLICA ")
    );
    let starting = format!(
        "IF {THREADS} > 0 {refuse}; {}; {ending}",
        spell("START REPLICA ")
    );
    create_procedure(server, stop, &stopping);
    create_procedure(server, start, &starting);
}

fn stop_on_lost_row(pair: &Pair, id: u32) {
    pair.replica.drift(format!("DELETE FROM t WHERE id = {id}"));
    stop_on(pair, &format!("UPDATE t SET v = v + 1 WHERE id = {id}"));
}

fn stop_on(pair: &Pair, statements: &str) {
    pair.source.run(statements);
    pair.channel().wait_until_received(&pair.source);
    pair.channel().wait_for_error();
}

/// Whether the IO thread and the SQL thread run.
fn threads(pair: &Pair) -> [bool; 2] {
    let status = pair.channel().status();
    [status.is_receiving(), status.is_applying()]
}

/// The statements in backticks that begin with these words.
fn advice(run: &Finished, words: &str) -> String {
    let output = [&run.stdout[..], &run.stderr].concat();
    let found = output.split('`').find(|text| text.starts_with(words));
    found.unwrap_or_else(|| panic!("no `{words}`")).to_owned()
}

struct Rds {
    pair: Pair,
    home: Home,
    local: String,
    upstream: String,
}

impl Rds {
    fn run(&self, arguments: &[&str]) -> Finished {
        let program = self.home.program().args(arguments);
        program.dsns(&self.local, &self.upstream).json().run()
    }
}

fn an_rds_read_replica(version: Version) {
    // A flag of their own keeps the altered servers from other tests.
    let setup = Setup::new(version).on_error(OnError::Stop);
    let pair = seeded_with(
        setup
            .flag("--max-connections=80")
            .replica_flag("--skip-log-bin"),
    );
    if version == Version::MariaDb11_8 {
        // The source is verified as the replica verifies it, and the relay has no TLS.
        pair.channel().stop();
        pair.channel()
            .change("SOURCE_SSL = 0, SOURCE_SSL_VERIFY_SERVER_CERT = 0");
        pair.channel().start();
    }
    let relays = [&pair.replica, &pair.source].map(|server| {
        create_master_user(server);
        server.drift("CREATE TABLE mysql.rds_heartbeat2 (id INT PRIMARY KEY, value BIGINT)");
        disguise(server, "basedir", "/rdsdbbin/mysql/")
    });
    let names = ["rds_stop_replication()", "rds_start_replication()"];
    create_thread_procedures(&pair.replica, names, "SELECT 'Started'");
    let [local, upstream] = relays.each_ref().map(|relay| relay.dsn_of(MASTER));
    let rds = Rds {
        pair,
        home: Home::new(),
        local,
        upstream,
    };

    check_speaks_of_the_service(&rds);
    resume_uses_the_procedures(&rds);
    if version.is_mariadb() {
        relay_logs_that_the_source_lacks_are_kept(&rds);
    }
    a_heartbeat_hides_no_row(&rds);
    what_the_service_cannot_do_is_refused(&rds);
    if version.is_mysql() {
        rds.pair.replica.drift("DROP TABLE mysql.rds_heartbeat2");
        stop_on(
            &rds.pair,
            "SET binlog_format = STATEMENT; DELETE FROM mysql.rds_heartbeat2",
        );
        let run = rds.run(&["--resume"]).exits(3);
        run.says("replicate-wild-ignore-table=mysql.rds_%");
    }
}

fn check_speaks_of_the_service(rds: &Rds) {
    let source = &rds.pair.source;
    let keep = |hours: &str| {
        let body = format!("SELECT 'binlog retention hours' name, {hours} value, '' description");
        create_procedure(source, "rds_show_configuration()", &body);
    };
    keep("NULL");
    source.drift("GRANT EXECUTE ON *.* TO master; SET GLOBAL binlog_format = MIXED");
    let run = rds.run(&["check"]).exits(3);
    run.says("on Amazon RDS")
        .says("rds_set_configuration('binlog retention hours', 24)")
        .says("binlog_format='ROW' in the parameter group")
        .says("read_only=0 in the replica's parameter group")
        .never_says("sql_log_bin=0")
        .never_says("SET GLOBAL");
    keep("48");
    source.run("SET GLOBAL binlog_format = ROW");
    rds.run(&["check"]).says("expire after 48 hours");
}

fn resume_uses_the_procedures(rds: &Rds) {
    let pair = &rds.pair;
    stop_on_lost_row(pair, 1);
    let run = rds.run(&["--resume"]).exits(3);
    run.says("read_only=0 in the replica's parameter group");
    assert_eq!(v_of(&pair.replica, 1), None);
    pair.replica.run("SET GLOBAL read_only = OFF");

    // An account that could only stop the threads stops none.
    pair.replica
        .drift("GRANT EXECUTE ON PROCEDURE mysql.rds_stop_replication TO master");
    let run = rds.run(&["--resume"]).exits(1);
    assert_eq!(threads(pair), [true, false]);
    pair.replica.drift(advice(&run, "GRANT EXECUTE"));
    rds.run(&["--resume"]).exits(0);
    assert_eq!((threads(pair), pair.differences()), ([true, true], vec![]));

    // Whoever has stopped the IO thread has a reason.
    stop_on_lost_row(pair, 2);
    pair.channel().stop_receiver();
    let run = rds.run(&["--resume"]).exits(3);
    run.says("somebody has stopped the IO thread")
        .says("CALL mysql.rds_start_replication()");
    assert_eq!(threads(pair), [false, false]);
    pair.channel().start();
    pair.assert_same();

    // A run fails between the two calls, and the next knows who has stopped the threads.
    let names = ["rds_stop_replication()", "rds_start_replication()"];
    let signal = "SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'Slave has encountered an error'";
    pair.replica.drift("GRANT EXECUTE ON *.* TO master");
    create_procedure(&pair.replica, names[1], signal);
    stop_on_lost_row(pair, 3);
    rds.run(&["--resume"])
        .exits(1)
        .says("both replication threads may be stopped");
    assert_eq!(threads(pair), [false, false]);
    // The procedure also signals when it has started them, and an error has followed.
    create_thread_procedures(&pair.replica, names, signal);
    rds.run(&["--resume"]).exits(0);
    assert_eq!((threads(pair), pair.differences()), ([true, true], vec![]));
}

fn relay_logs_that_the_source_lacks_are_kept(rds: &Rds) {
    let pair = &rds.pair;
    stop_on_lost_row(pair, 5);
    pair.source.rotate_binlog();
    pair.source.run(Gate::PASS);
    pair.channel().wait_until_received(&pair.source);
    let files = pair.source.binlogs();
    rds.home
        .write("archive/binlog.000001", std::fs::read(&files[0]).unwrap());
    wait_until("the old binlog to go", || {
        pair.source.run("PURGE BINARY LOGS TO 'binlog.000002'");
        pair.source.binlogs().len() == 1
    });
    let run = rds.run(&["--resume", "--binlog-dir", "archive"]).exits(3);
    run.says("MariaDB deletes its relay logs");
    assert_eq!(threads(pair), [true, false]);
    pair.channel().start_applier();
    pair.assert_same();
}

/// Under the partial revoke, any other statement on that schema could have fired a hidden trigger.
fn a_heartbeat_hides_no_row(rds: &Rds) {
    let pair = &rds.pair;
    let verify_behind = |table: &str| {
        pair.replica.drift("DELETE FROM t WHERE id = 4");
        let gate = Gate::hold_back(pair);
        pair.source.run(format!(
            "SET binlog_format = STATEMENT; \
             INSERT INTO mysql.{table}(id, value) values (1,1798200000000) ON DUPLICATE KEY UPDATE value = 1798200000000"
        ));
        let run = rds.run(&["verify", "--repair", "--tables", "d.t", "--wait", "100ms"]);
        gate.open();
        pair.sync();
        run
    };
    if pair.version().is_modern_mysql() {
        pair.replicate("CREATE TABLE mysql.other LIKE mysql.rds_heartbeat2");
        verify_behind("other").exits(3);
    }
    assert_eq!(
        verify_behind("rds_heartbeat2").exits(0).keys("repaired"),
        ["t:4"]
    );
    pair.assert_same();
}

fn what_the_service_cannot_do_is_refused(rds: &Rds) {
    let pair = &rds.pair;
    let gate = Gate::hold_back(pair);
    pair.source
        .run("SET binlog_format = STATEMENT; UPDATE t SET v = v + 1");
    let run = rds.run(&[
        "verify",
        "--pause-applier",
        "--tables",
        "d.t",
        "--wait",
        "100ms",
    ]);
    run.exits(3)
        .says("UNTIL, which Amazon RDS lets no account run");
    assert_eq!(threads(pair), [true, true]);
    gate.open();
    pair.sync();

    pair.channel().stop_applier();
    pair.replica.drift("DELETE FROM t WHERE id = 4");
    let repair = || rds.run(&["verify", "--repair", "--tables", "d.t"]);
    for run in [repair(), rds.run(&["check"])] {
        run.exits(3)
            .says("if it was not promoted, start replication")
            .never_says("SET GLOBAL");
    }
    pair.channel().start_applier();
    assert_eq!(repair().exits(0).keys("repaired"), ["t:4"]);

    pair.replicate("CREATE TABLE u (id INT PRIMARY KEY); INSERT INTO u VALUES (1)");
    pair.replica.drift("DROP TABLE u");
    let run = rds.run(&["verify", "--repair", "--repair-schema"]);
    run.exits(3).says("may have been promoted");
    assert_eq!(threads(pair), [true, true]);
    stop_on(pair, "INSERT INTO u VALUES (2)");
    rds.run(&["--resume", "--repair-schema"]).exits(0);
    pair.assert_same();

    if pair.version().is_mariadb() {
        pair.replica.drift("ALTER TABLE t ADD more INT");
        stop_on(pair, "ALTER TABLE t ADD more INT");
        let run = rds.run(&["--resume", "--repair-schema"]).exits(3);
        run.says("CHANGE MASTER TO, which Amazon RDS lets no account run")
            .says("CALL mysql.rds_skip_repl_error()")
            .never_says("running on the replica");
        assert_eq!(threads(pair), [true, false]);
    }
}

fn aurora_and_cloud_sql_with_a_binlog(version: Version) {
    let setup = Setup::new(version).on_error(OnError::Stop).channel("east");
    let (pair, home) = (
        seeded_with(setup.replica_flag("--max-connections=81")),
        Home::new(),
    );
    let replica = &pair.replica;
    create_master_user(replica);
    replica.drift("SET GLOBAL read_only = OFF; GRANT EXECUTE ON *.* TO master");
    let run = |service: &Disguise, arguments: &[&str]| {
        let program = home.program().args(arguments);
        program
            .dsns(&service.dsn_of(MASTER), &pair.source.dsn())
            .run()
    };
    let assert_mirrored = || {
        pair.assert_same();
        assert_eq!(
            (threads(&pair), replica.gtids()),
            ([true, true], pair.source.gtids())
        );
    };

    let aurora = disguise(replica, "aurora_version", "2.12.0");
    let names = ["stop", "start"].map(|it| format!("rds_{it}_replication_for_channel(name TEXT)"));
    create_thread_procedures(replica, names.each_ref().map(String::as_str), "SELECT name");
    stop_on_lost_row(&pair, 1);
    // A procedure that does not do its job is not trusted.
    create_procedure(replica, "rds_disable_session_binlog()", "DO 0");
    run(&aurora, &["--resume"])
        .exits(1)
        .says("turn the replica's binlog off");
    assert_eq!(v_of(replica, 1), None);
    create_procedure(
        replica,
        "rds_disable_session_binlog()",
        "SET sql_log_bin = 0",
    );
    run(&aurora, &["--resume"]).exits(0);
    assert_mirrored();

    pair.replicate("CREATE TABLE u (id INT PRIMARY KEY); INSERT INTO u VALUES (1)");
    replica.drift("DROP TABLE u");
    let repair = run(&aurora, &["verify", "--repair", "--repair-schema"]).exits(0);
    repair.says("CALL mysql.rds_stop_replication_for_channel('east')");
    assert_mirrored();

    if !version.is_modern_mysql() {
        return;
    }
    pair.channel().remove();
    let channel = replica.channel("");
    channel.follow(&pair.source, sandbox::Positioning::Gtid);
    let cloud_sql = disguise(replica, "version_comment", "(Google)");
    replica.drift("GRANT SESSION_VARIABLES_ADMIN ON *.* TO master; DELETE FROM t WHERE id = 2");
    pair.source.run("UPDATE t SET v = 21 WHERE id = 2");
    channel.wait_for_error();
    run(&cloud_sql, &["--resume"])
        .exits(1)
        .says("only Cloud SQL can start and stop");
    create_thread_procedures(replica, ["stopReplication()", "startReplication()"], "DO 0");
    run(&cloud_sql, &["--resume"]).exits(0);
    assert_eq!(
        (pair.differences(), replica.gtids()),
        (vec![], pair.source.gtids())
    );
}
