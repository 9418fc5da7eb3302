//! What is peculiar to `--repair-on stream`.

use sandbox::{Account, OnError, Relay, Setup, Trap, Version, When, wait_for, wait_until};

use super::relaying::compressing;
use super::{Rig, STREAM, strict};
use crate::support::scenario::{Gate, has_lock_wait};

test_on!(core: reading_is_enough_and_positions_stay_true, every_type_is_injected_exactly);
test_on!(core: a_kill_inside_a_patched_transaction_loses_nothing);
test_on!(main: a_kill_loses_nothing_with_workers, huge_transactions_carry_patches);
test_on!(main: injected_rows_do_not_cascade, an_xa_transaction_carries_nothing);
test_on!(mariadb: a_patch_in_a_skipped_transaction_is_no_repair);
test_on!(mariadb: a_half_sent_patch_is_completed_or_refused, a_second_cut_does_not_hide_the_first);
test_on!(main: a_patch_that_could_fail_unseen_is_refused);
test_on!([mariadb_10_11, mysql_5_7]: virtual_columns_are_refused_where_they_would_stay_wrong);

const READER: Account = Account {
    user: "reader",
    password: "reads-only",
};

fn reading_is_enough_and_positions_stay_true(version: Version) {
    let mut rig = Rig::of(strict(version));
    let monitor = if version.is_mariadb() {
        "SLAVE MONITOR"
    } else {
        "REPLICATION CLIENT"
    };
    rig.pair.replica.drift(format!(
        "CREATE USER reader IDENTIFIED BY '{}'; GRANT SELECT, TRIGGER, PROCESS, {monitor} ON *.* TO reader",
        READER.password
    ));
    rig.pair.replica.drift("DELETE FROM t WHERE id < 3");
    if version.is_mysql() {
        rig.pair.replica.run("SET GLOBAL super_read_only = ON");
    }
    rig.launch(
        rig.bare_command()
            .dsns(&READER.dsn(rig.pair.replica.port()), &rig.pair.source.dsn())
            .args(STREAM),
    );
    rig.point_at(rig.port.number);
    // A heartbeat stops a receiver whose position is false.
    rig.pair.channel().stop();
    rig.pair.channel().change("SOURCE_HEARTBEAT_PERIOD = 0.01");
    rig.pair.channel().start();

    for (id, settings) in [(1, ""), (2, compressing(&rig.pair.source))] {
        rig.pair.replicate(format!(
            "{settings} UPDATE t SET note = REPEAT('x', 40) WHERE id = {id}"
        ));
        let end = rig.pair.source.binlog_position();
        wait_until("both positions to be the source's", || {
            let status = rig.pair.channel().status();
            status.is_receiving() && status.received() == end && status.applied() == end
        });
    }
    assert_eq!(rig.conclude().keys("repaired"), ["t:1", "t:2"]);
}

fn every_type_is_injected_exactly(version: Version) {
    let mut columns = vec![
        ("TINYINT", "-128"),
        ("MEDIUMINT UNSIGNED", "16777215"),
        ("BIGINT UNSIGNED", "18446744073709551615"),
        ("DECIMAL(30, 10)", "-12345678901234567890.0123456789"),
        ("FLOAT", "1.17549435e-38"),
        ("DOUBLE", "0.1e0 + 0.2e0"),
        ("BIT(11)", "b'10000000001'"),
        ("YEAR", "2155"),
        ("DATE", "'0000-00-00'"),
        ("TIME(3)", "'-838:59:58.999'"),
        ("DATETIME(6)", "'9999-12-31 23:59:59.999999'"),
        ("TIMESTAMP(2) NULL", "'2030-01-02 03:04:05.67'"),
        ("CHAR(200)", "'zé表 '"),
        ("CHAR(3) CHARSET utf16", "'a'"),
        ("BINARY(4)", "x'0100'"),
        ("VARCHAR(300) CHARSET latin1", "x'e920'"),
        ("TINYBLOB", "''"),
        ("LONGTEXT", "REPEAT('long', 100000)"),
        ("ENUM('a', 'b')", "'b'"),
        ("SET('a','b','c','d','e','f','g','h','i')", "'a,i'"),
        (
            "JSON",
            "JSON_OBJECT('bb', JSON_ARRAY(1, -70000, 0.50, 1e300, NULL, TRUE, 'x'), 'a', CAST('2020-02-29' AS DATE), 'c', TIME'-01:02:03')",
        ),
        ("GEOMETRY", "ST_GeomFromText('LINESTRING(0 0, 1 1)')"),
        ("INT", "NULL"),
        ("INT AS (id + 1) STORED", "DEFAULT"),
    ];
    if version.is_mariadb() {
        columns.extend([
            ("INET6", "'2001:db8::'"),
            ("TEXT COMPRESSED", "REPEAT('z', 500)"),
            ("VARCHAR(200) COMPRESSED", "REPEAT('z', 200)"),
        ]);
    }
    if version.is_mariadb() && version != Version::MariaDb10_5 {
        columns.extend([
            ("UUID", "'123e4567-e89b-12d3-a456-426614174000'"),
            ("INET4", "'192.0.2.0'"),
        ]);
    }
    match version {
        Version::MariaDb11_8 => columns.push(("VECTOR(2)", "VEC_FromText('[1, 2]')")),
        Version::MySql9_6 => columns.push(("VECTOR(2)", "STRING_TO_VECTOR('[1, 2]')")),
        _ => {}
    }
    let definitions: Vec<_> = (0..)
        .zip(&columns)
        .map(|(n, (kind, _))| format!("c{n} {kind}"))
        .collect();
    let values: Vec<_> = columns.iter().map(|(_, value)| *value).collect();
    let computes_no_virtual = !crate::support::kinds::computes_generated_columns(version);
    let kind = if computes_no_virtual {
        "STORED"
    } else {
        "VIRTUAL"
    };
    let hidden_column = match version {
        _ if version.is_mariadb() => ", UNIQUE (b)",
        _ if computes_no_virtual => "",
        _ => ", UNIQUE ((a + 1))",
    };
    let mut rig = Rig::start(version, &STREAM);
    rig.pair.replicate(format!(
        "SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO';
         CREATE TABLE types (id INT PRIMARY KEY, n INT, {}); INSERT INTO types VALUES (1, 0, {});
         CREATE TABLE auto (id INT AUTO_INCREMENT PRIMARY KEY, n INT); INSERT INTO auto VALUES (0, 0);
         CREATE TABLE derived (id INT PRIMARY KEY, n INT, a INT, b TEXT, twice INT AS (a * 2) {kind}, KEY (twice){hidden_column});
         INSERT INTO derived (id, n, a, b) VALUES (1, 0, 21, 'b')",
        definitions.join(", "),
        values.join(", ")
    ));
    // The updates would overwrite the injected rows, so the applier is stopped between the two.
    let tables = ["auto", "derived", "types"];
    let before = tables.map(|table| rig.pair.source.table_data("d", table));
    for table in tables {
        rig.pair.replica.drift(format!("DELETE FROM {table}"));
    }
    let gate = Gate::close(&rig.pair.replica);
    rig.pair.source.run("BEGIN; UPDATE gate SET passed = 1 WHERE id = 1; UPDATE auto SET n = 1; UPDATE derived SET n = 1; UPDATE types SET n = 1; COMMIT");
    wait_until("the SQL thread to reach the gate", || {
        assert_eq!(rig.pair.channel().status().field("Last_SQL_Error"), "");
        has_lock_wait(&rig.pair.replica)
    });
    rig.pair
        .replica
        .run("SET GLOBAL TRANSACTION ISOLATION LEVEL READ UNCOMMITTED");
    assert!(
        tables.map(|table| rig.pair.replica.table_data("d", table)) == before,
        "the injected rows differ"
    );
    assert_eq!(
        rig.pair
            .replica
            .value("SELECT id FROM derived FORCE INDEX (twice) WHERE twice = 42"),
        "1"
    );
    gate.open();
    rig.pair.sync();
    for table in tables {
        assert!(
            rig.pair
                .replica
                .value(format!("CHECK TABLE {table}"))
                .ends_with("OK")
        );
    }
    assert_eq!(
        rig.conclude().keys("repaired"),
        ["auto:0", "derived:1", "types:1"]
    );
}

fn a_kill_inside_a_patched_transaction_loses_nothing(version: Version) {
    kill_at_each_event(strict(version).channel("cut"));
}

fn a_kill_loses_nothing_with_workers(version: Version) {
    kill_at_each_event(strict(version).workers(4));
}

impl Rig {
    fn behind_relay(&self) -> Relay {
        let relay = Relay::to_port(self.port.number);
        self.pair.channel().stop();
        self.pair.channel().change(match self.pair.version() {
            Version::MariaDb11_8 => "SOURCE_SSL = 0, SOURCE_SSL_VERIFY_SERVER_CERT = 0",
            _ => "SOURCE_SSL = 0",
        });
        self.point_at(relay.port());
        relay
    }
}

/// The step is shorter than any event, and a replica keeps only whole ones. `ST_CUT_STEP=1` tries
/// every byte, and `ST_CUT_FROM` lets several runs share them. Each proxy leaves out another table
/// than the last, so no patch is sent twice alike.
fn kill_at_each_event(setup: Setup) {
    let setting = |name, usual| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let (first, step) = (setting("ST_CUT_FROM", 300), setting("ST_CUT_STEP", 35));
    let mut rig = Rig::of(setup).serving(&STREAM);
    let relay = rig.behind_relay();
    let mut kills = 0;
    for byte in (first as u64..).step_by(step) {
        rig.pair.channel().stop_receiver();
        rig.pair
            .replica
            .drift("DELETE FROM t WHERE id = 1; UPDATE gate SET passed = -1 WHERE id = 2");
        rig.pair.source.run(format!(
            "BEGIN; UPDATE t SET v = v + 1 WHERE id = 1; INSERT INTO t VALUES ({byte}, 0, ''); \
             UPDATE gate SET passed = passed + 1 WHERE id = 2; COMMIT"
        ));
        let trap = relay.pause(When::DumpBytes(byte));
        rig.pair.channel().start_receiver();
        let end = rig.pair.source.binlog_position();
        let is_past_the_end = wait_for("the byte", || {
            let status = rig.pair.channel().status();
            let is_through = status.received() == end && status.applied() == end;
            (trap.has_sprung() || is_through).then(|| !trap.has_sprung())
        });
        if is_past_the_end {
            break;
        }
        kills += 1;
        let ignored = ["d.gate", "d.none"][kills % 2];
        rig.launch(
            rig.command()
                .args(STREAM)
                .option("--ignore-tables", ignored),
        );
        trap.cut();
        rig.assert_healthy();
        wait_until("the receiver's true position", || {
            rig.pair.channel().status().received() == end
        });
    }
    assert!(first + kills * step > 800, "only {kills} kills");
    eprintln!("{}: {kills} kills", rig.pair.version());
    rig.conclude();
}

/// Leaves the replica with the patch of a transaction, and without its end.
fn send_half(rig: &Rig, relay: &Relay, id: u32) -> Trap {
    rig.pair
        .replica
        .drift(format!("DELETE FROM t WHERE id = {id}"));
    let trap = relay.pause(When::receives("midway"));
    let start = rig.pair.source.binlog_position();
    rig.pair.source.run(format!(
        "BEGIN; UPDATE t SET v = 0 WHERE id = {id}; INSERT INTO t VALUES ({id}0, 0, 'midway'); COMMIT"
    ));
    trap.wait();
    wait_until("a part to arrive", || {
        rig.pair.channel().status().received() > start
    });
    trap
}

fn a_half_sent_patch_is_completed_or_refused(version: Version) {
    let mut rig = Rig::start(version, &STREAM);
    let relay = rig.behind_relay();
    let trap = send_half(&rig, &relay, 1);
    rig.launch(rig.command());
    trap.cut();
    rig.assert_healthy();
    rig.stop()
        .says("the replica was cut off inside the transaction at")
        .says("the repair of 1 rows in it is sent again");

    rig.launch(rig.command().args(STREAM));
    let trap = send_half(&rig, &relay, 2);
    rig.launch(
        rig.command()
            .args(STREAM)
            .args(["--state-dir", "elsewhere"]),
    );
    trap.cut();
    // Starting only the receiver keeps the part, so that must not get it any further.
    for is_retry in [false, true] {
        if is_retry {
            rig.pair.replica.run("START SLAVE");
        }
        wait_until("the refusal", || {
            let status = rig.pair.channel().status();
            status.field("Replica_IO_Running") == "No"
                && status.field("Last_IO_Error").contains("BOTH")
        });
    }
    let error = rig.pair.channel().status().field("Last_IO_Error");
    rig.pair.replica.run(error.split('`').nth(1).unwrap());
    assert_eq!(rig.conclude().keys("repaired"), ["t:2"]);
}

fn a_second_cut_does_not_hide_the_first(version: Version) {
    let mut rig = Rig::start(version, &STREAM);
    let relay = rig.behind_relay();
    let first = send_half(&rig, &relay, 1);
    // After the rotation that opens the dump, and before the transaction.
    let second = relay.pause(When::DumpBytes(100));
    first.cut();
    second.wait();
    // On its own, this proxy would send the transaction unpatched.
    rig.launch(rig.command().args(STREAM).args(["--ignore-tables", "d.t"]));
    second.cut();
    rig.conclude().says("sent again");
}

fn virtual_columns_are_refused_where_they_would_stay_wrong(version: Version) {
    let mut rig = Rig::start(version, &STREAM);
    rig.pair
        .replicate("ALTER TABLE t ADD twice INT AS (v * 2) VIRTUAL, ADD KEY (twice)");
    rig.pair
        .replica
        .drift("UPDATE t SET note = 'wrong' WHERE id = 1");
    rig.pair.source.run("UPDATE t SET v = 0 WHERE id = 1");
    assert_eq!(
        rig.conclude().says("virtual column").keys("refused"),
        ["t:1"]
    );
}

fn huge_transactions_carry_patches(version: Version) {
    let mut rig = Rig::start(version, &[STREAM[0], STREAM[1], "--max-hold", "2m"]);
    rig.pair
        .replicate("CREATE TABLE big (id INT PRIMARY KEY, b LONGBLOB)");
    for (id, settings) in [(1, ""), (2, compressing(&rig.pair.source))] {
        rig.pair
            .replica
            .drift(format!("DELETE FROM t WHERE id = {id}"));
        rig.pair.replicate(format!(
            "{settings} BEGIN; INSERT INTO big SELECT id + {id}0, REPEAT('y', 4000000) FROM t; \
             UPDATE t SET v = 0 WHERE id = {id}; COMMIT"
        ));
    }
    assert_eq!(rig.conclude().keys("repaired"), ["t:1", "t:2"]);
}

fn injected_rows_do_not_cascade(version: Version) {
    let mut rig = Rig::start(version, &[STREAM[0], STREAM[1], "--allow-inbound-fks"]);
    rig.pair.replicate(
        "CREATE TABLE child (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES t (id) ON DELETE CASCADE);
         INSERT INTO child VALUES (1, 1), (2, 2)",
    );
    rig.pair
        .replica
        .drift("UPDATE t SET note = 'wrong' WHERE id = 1");
    // The source's own cascade must still happen.
    rig.pair
        .source
        .run("BEGIN; UPDATE t SET v = 0 WHERE id = 1; DELETE FROM t WHERE id = 2; COMMIT");
    assert_eq!(rig.conclude().keys("repaired"), ["t:1"]);
    assert_eq!(rig.pair.replica.lines("SELECT id FROM child"), ["1"]);
}

fn an_xa_transaction_carries_nothing(version: Version) {
    let mut rig = Rig::start(version, &STREAM);
    rig.pair.replica.drift("UPDATE t SET v = -1 WHERE id = 1");
    rig.pair.source.run(
        "XA START 'x'; UPDATE t SET v = 0 WHERE id = 1; XA END 'x'; XA PREPARE 'x'; XA COMMIT 'x'",
    );
    let finished = rig.conclude();
    finished.says("so no repair can be added to it; use --repair-on local");
    assert_eq!(finished.says("XA transaction").keys("refused"), ["t:1"]);
}

fn a_patch_in_a_skipped_transaction_is_no_repair(version: Version) {
    let mut rig = Rig::start(version, &STREAM);
    let pair = &rig.pair;
    pair.replicate("CREATE TABLE other (id INT PRIMARY KEY)");
    pair.replica
        .drift("DELETE FROM t WHERE id = 1; DROP TABLE other");
    pair.source
        .run("BEGIN; UPDATE t SET v = 11 WHERE id = 1; INSERT INTO other VALUES (1); COMMIT");
    pair.channel().wait_for_error();
    let asked = || {
        pair.replica.number(
        "SELECT VARIABLE_VALUE FROM information_schema.GLOBAL_STATUS WHERE VARIABLE_NAME = 'Com_show_slave_status'",
    )
    };
    let before = asked();
    wait_until("the proxy to see the stop", || asked() > before + 1);
    pair.channel().stop();
    pair.replica.run("SET GLOBAL sql_slave_skip_counter = 1");
    pair.channel().start();
    pair.sync();
    rig.proxy().wait_for_output("made to skip");
    let run = rig.stop();
    run.says("stop the proxy and run `st-replication-patcher --audit`");
    assert_eq!(
        (run.keys("repaired").len(), run.keys("deferred")),
        (0, vec!["t:1".to_owned()])
    );
}

fn a_patch_that_could_fail_unseen_is_refused(version: Version) {
    let mut rig = Rig::of(strict(version).on_error(OnError::Skip)).serving(&STREAM);
    rig.pair.replicate(
        "CREATE TABLE tagged (id INT PRIMARY KEY, v INT, w INT); CREATE TABLE filled LIKE tagged;
         INSERT INTO tagged VALUES (1, 0, 0), (2, 0, 0); INSERT INTO filled VALUES (1, 0, NULL)",
    );
    rig.pair.replica.drift(
        "DELETE FROM tagged WHERE id = 1; ALTER TABLE tagged ADD tag INT DEFAULT 0 UNIQUE;
         DELETE FROM filled; ALTER TABLE filled MODIFY w INT NOT NULL",
    );
    rig.stop();
    rig.launch(rig.command().args(STREAM));
    rig.pair
        .replicate("UPDATE tagged SET v = 1 WHERE id = 1; UPDATE filled SET v = 1");
    let finished = rig.stop();
    assert_eq!(
        finished.says("fail without an error").keys("refused"),
        ["filled:1", "tagged:1"]
    );
    assert_eq!(finished.count("repaired"), 0);
    finished.says("own binlog will have the repairs' row events");
}
