//! A hold keeps the replica connected, and ends in time.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use sandbox::{Relay, Version, When, wait_until};

use super::{Rig, strict};
use crate::support::scenario::Gate;

test_on!(core: a_held_replica_gets_heartbeats);
test_on!(main: a_hold_ends_at_its_limit, the_stream_outlives_the_proxys_sql_sessions);
test_on!(mariadb: the_metrics_and_the_console_work);

fn a_held_replica_gets_heartbeats(version: Version) {
    let mut rig = Rig::of(strict(version));
    let source = Relay::to(&rig.pair.source);
    rig.launch(rig.command_through(&source).args(["--max-hold", "2m"]));
    rig.point_at(rig.port.number);
    rig.pair.channel().stop();
    rig.pair.channel().change("SOURCE_HEARTBEAT_PERIOD = 0.05");
    rig.pair.channel().start();
    let await_heartbeats = |rig: &Rig| {
        let count = || {
            match version.is_mariadb() {
            true => rig.pair.replica.counter("Slave_received_heartbeats"),
            false => rig.pair.replica.number("SELECT COUNT_RECEIVED_HEARTBEATS FROM performance_schema.replication_connection_status"),
        }
        };
        let before = count();
        wait_until("heartbeats", || count() > before + 5);
    };
    await_heartbeats(&rig);

    let asking = source.pause(When::sends("CONSISTENT SNAPSHOT"));
    rig.pair.replica.drift("DELETE FROM t WHERE id = 1");
    rig.pair.source.run("UPDATE t SET v = 0");
    rig.proxy().reach(&asking);
    await_heartbeats(&rig);
    assert!(rig.pair.channel().status().received() < rig.pair.source.binlog_position());
    asking.release();
    assert_eq!(rig.conclude().keys("repaired"), ["t:1"]);
}

fn a_hold_ends_at_its_limit(version: Version) {
    let mut rig = Rig::of(strict(version));
    let source = Relay::to(&rig.pair.source);
    rig.launch(rig.command_through(&source).args(["--max-hold", "3s"]));
    rig.point_at(rig.port.number);

    // A source that does not answer. The update overwrites this drift, so the replica goes on.
    let asking = source.pause(When::sends("CONSISTENT SNAPSHOT"));
    rig.pair.replica.drift("UPDATE t SET v = -1 WHERE id = 1");
    rig.pair.replicate("UPDATE t SET v = 0 WHERE id = 1");
    assert!(asking.has_sprung());
    rig.proxy()
        .wait_for_output("passed on unchecked: the check did not finish within --max-hold");

    // An applier that does not get to an ALTER.
    let gate = Gate::hold_back(&rig.pair);
    rig.pair
        .source
        .run("ALTER TABLE t ADD more INT; UPDATE t SET more = 1; UPDATE t SET more = 2");
    rig.pair.channel().wait_until_received(&rig.pair.source);
    gate.open();
    rig.pair.sync();

    rig.pair.replica.drift("DELETE FROM t WHERE id = 2");
    rig.pair.source.run("UPDATE t SET v = 0 WHERE id = 2");
    let finished = rig.conclude();
    assert_eq!(
        finished.says("yet to apply a change").keys("repaired"),
        ["t:2"]
    );
}

fn the_stream_outlives_the_proxys_sql_sessions(version: Version) {
    let mut rig = Rig::of(strict(version));
    let replica = Relay::to(&rig.pair.replica);
    let login = format!("p={}", sandbox::REPLICATOR.password);
    rig.launch(
        rig.bare_command()
            .dsns(&replica.dsn(), &rig.pair.source.dsn())
            .args(["--max-hold", "3s", "--replica-login", &login]),
    );
    rig.point_at(rig.port.number);
    replica.refuse_connections(true);
    replica.cut_all();
    rig.pair.replicate("UPDATE t SET v = 0");
    rig.proxy().wait_for_output("unchecked");

    replica.refuse_connections(false);
    rig.proxy()
        .wait_for_output("both servers are connected again, and checks have resumed");
    rig.pair.replica.drift("DELETE FROM t WHERE id = 2");
    rig.pair.source.run("UPDATE t SET v = 1");
    assert_eq!(rig.conclude().keys("repaired"), ["t:2"]);
}

fn the_metrics_and_the_console_work(version: Version) {
    let mut rig = Rig::of(strict(version));
    let listeners = [
        "--metrics-listen",
        "./metrics",
        "--admin-listen",
        "./console",
    ];
    rig.launch(
        rig.command()
            .args(listeners)
            .env("ST_ADMIN_PASSWORD", "not-a-secret"),
    );
    rig.point_at(rig.port.number);
    let console = |rig: &Rig, statement: &str| {
        let client = rig
            .home
            .command(version.program("mysql"))
            .env("MYSQL_PWD", "not-a-secret");
        client
            .args(["--no-defaults", "--socket=console", "-e", statement])
            .run()
            .exits(0)
    };
    rig.pair
        .replica
        .drift("DELETE FROM t WHERE id = 1; UPDATE t SET v = -1 WHERE id = 2");
    rig.pair.replicate("UPDATE t SET v = 0 WHERE id = 1");
    console(&rig, "SHOW REPAIRS").says("insert");
    console(&rig, "PAUSE");
    rig.pair.replicate("UPDATE t SET v = 0 WHERE id = 2");

    let mut page = String::new();
    let mut metrics = UnixStream::connect(rig.home.path().join("metrics")).unwrap();
    metrics.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    metrics.read_to_string(&mut page).unwrap();
    for line in [
        r#"rows_total{schema="d",table="t",outcome="repaired"} 1"#,
        "proxy_transactions_total 2",
        "proxy_unchecked_transactions_total 1",
        "proxy_holds_total 1",
        "Times that a transaction waited in the proxy for a repair.",
    ] {
        assert!(page.contains(line), "{page}");
    }
    let finished = rig.conclude();
    finished
        .says("repairs are paused until RESUME is run on the console")
        .says("stop the proxy and run `st-replication-patcher --audit --from binlog.")
        .says("the replica's IO thread receives nothing until the proxy is back");
    assert_eq!(finished.keys("repaired"), ["t:1"]);
}
