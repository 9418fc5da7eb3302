//! What both ways of patching must do alike.

use sandbox::{OnError, Version};

use super::{LOCAL, Rig, STREAM, strict};
use crate::support::scenario::{Gate, v_of};

test_on!(core: each_kind_of_drift_is_healed);
test_on!(main: a_lagging_replica_is_healed_and_its_lag_is_not_taken_for_drift, guards_and_dry_runs_only_report);
test_on!(main: ddl_statements_and_cascades_raise_no_false_alarm, partial_images_are_completed);
test_on!(main: a_table_that_is_filtered_out_later_is_left_alone, a_holder_that_has_drifted_since_is_found);
test_on!(mariadb: partial_images_of_large_rows_take_little_memory, the_row_limit_is_no_clean_end);
test_on!(mariadb: a_table_that_replaces_another_is_not_held);

const DRIFT: &str = "
    DELETE FROM t WHERE id IN (1, 2); UPDATE t SET note = 'wrong' WHERE id = 3; INSERT INTO t VALUES (6, 0, 'stray');
    INSERT INTO u VALUES ('stray', 7), ('SPELLED', 8), ('later', 9)";

/// The row `later` is in the way of one transaction before the next one names it.
const CHANGES: &str = "
    UPDATE t SET v = v + 1 WHERE id = 1; DELETE FROM t WHERE id = 2; UPDATE t SET id = 33 WHERE id = 3;
    INSERT INTO t VALUES (6, 60, 'six'); UPDATE u SET k = 7 WHERE name = 'a'; INSERT INTO u VALUES ('spelled', 2);
    INSERT INTO u VALUES ('b', 9); INSERT INTO u VALUES ('later', 10)";

const BROKEN: [&str; 7] = [
    "t:1",
    "t:2",
    "t:3",
    "t:6",
    "u:SPELLED",
    "u:later",
    "u:stray",
];

fn with_unique_table(rig: Rig) -> Rig {
    rig.pair.replicate(
        "CREATE TABLE u (name VARCHAR(9) PRIMARY KEY, k INT UNIQUE); INSERT INTO u VALUES ('a', 1)",
    );
    rig
}

fn each_kind_of_drift_is_healed(version: Version) {
    let setups = [
        (LOCAL, strict(version).file_position()),
        (LOCAL, strict(version).workers(4)),
        (STREAM, strict(version)),
        (STREAM, strict(version).workers(4)),
    ];
    for (method, setup) in setups {
        let mut rig = with_unique_table(Rig::of(setup).serving(&method));
        rig.pair.replica.drift(DRIFT);
        rig.pair.source.run(CHANGES);
        let finished = rig.conclude();
        assert_eq!(finished.keys("repaired"), BROKEN, "{method:?}");
        assert_eq!(finished.row("t:3").columns, ["note"]);
        let saved = std::fs::read(finished.summary()["saved_rows"].as_str().unwrap()).unwrap();
        assert!(memchr::memmem::find(&saved, b"wrong").is_some());
    }
}

fn a_lagging_replica_is_healed_and_its_lag_is_not_taken_for_drift(version: Version) {
    for method in [LOCAL, STREAM] {
        let mut rig = with_unique_table(Rig::start(version, &method));
        rig.pair.replica.drift(DRIFT);
        let gate = Gate::hold_back(&rig.pair);
        for statement in ["UPDATE t SET v = v + 1 WHERE id = 4"; 3]
            .into_iter()
            .chain(CHANGES.split(';'))
        {
            rig.pair.source.run(statement);
            rig.pair.channel().wait_until_received(&rig.pair.source);
        }
        rig.pair
            .source
            .run("UPDATE t SET v = v + 1; UPDATE u SET k = k + 100");
        rig.pair.channel().wait_until_received(&rig.pair.source);
        assert_eq!(v_of(&rig.pair.replica, 4), Some(40));
        assert_eq!(v_of(&rig.pair.replica, 1), (method == LOCAL).then_some(10));
        gate.open();
        let finished = rig.conclude();
        assert_eq!(finished.keys("repaired"), BROKEN, "{method:?}");
        assert_eq!(finished.count("deferred"), 0);
    }
}

fn guards_and_dry_runs_only_report(version: Version) {
    for method in [LOCAL, STREAM] {
        let mut rig = Rig::of(strict(version).on_error(OnError::Skip)).serving(&[
            method[0],
            method[1],
            "--dry-run",
        ]);
        rig.pair.replica.drift("DELETE FROM t WHERE id = 1");
        for _ in 0..3 {
            rig.pair.replicate("UPDATE t SET v = v + 1 WHERE id = 1");
        }
        assert_eq!(rig.stop().exits(4).keys("would-repair"), ["t:1"]);
        assert!(rig.home.files().is_empty());

        rig.launch(rig.command().args(method));
        rig.pair.replicate(
            "CREATE TRIGGER watcher BEFORE INSERT ON t FOR EACH ROW SET @seen = 1; CREATE TABLE other (v INT)",
        );
        rig.pair
            .replica
            .drift("ALTER TABLE other ADD extra INT, ADD PRIMARY KEY (v)");
        rig.pair
            .replicate("INSERT INTO other VALUES (1); INSERT INTO other VALUES (2)");
        for _ in 0..3 {
            rig.pair.replicate("UPDATE t SET v = v + 1 WHERE id = 1");
        }
        let finished = rig.stop().exits(0);
        assert_eq!(finished.says("watcher").keys("refused"), ["t:1"]);
        assert_eq!(
            finished
                .says("define d.other differently")
                .records_of("table")
                .len(),
            1
        );
        assert_eq!(v_of(&rig.pair.replica, 1), None);
    }
}

fn ddl_statements_and_cascades_raise_no_false_alarm(version: Version) {
    for method in [LOCAL, STREAM] {
        let mut rig = Rig::start(version, &method);
        rig.pair.replicate(
            "CREATE TABLE parent (id INT PRIMARY KEY);
             CREATE TABLE child (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES parent (id) ON DELETE CASCADE);
             INSERT INTO parent VALUES (1), (2); INSERT INTO child VALUES (1, 1), (2, 2);
             CREATE TABLE shadow LIKE t; INSERT INTO shadow SELECT * FROM t",
        );
        rig.pair.channel().stop();
        rig.pair
            .replica
            .drift("DELETE FROM shadow WHERE id = 2; DELETE FROM child WHERE id = 2");
        rig.pair.source.run(
            "DELETE FROM parent WHERE id = 1; INSERT INTO child VALUES (1, 2);
             SET binlog_format = STATEMENT; UPDATE t SET v = 0 WHERE id = 1; SET binlog_format = ROW;
             UPDATE t SET v = 1 WHERE id = 1;
             XA START 'x'; UPDATE t SET v = 2 WHERE id = 1; XA END 'x'; XA PREPARE 'x'; XA ROLLBACK 'x';
             UPDATE t SET v = 3 WHERE id = 1;
             TRUNCATE t; INSERT INTO t VALUES (1, 1, 'anew');
             RENAME TABLE t TO old, shadow TO t; ALTER TABLE t ADD more INT FIRST;
             UPDATE t SET more = 1; UPDATE child SET p = NULL",
        );
        rig.pair.channel().start();
        let finished = rig.conclude();
        assert_eq!(finished.keys("repaired"), ["child:2", "t:2"], "{method:?}");
        assert_eq!(
            (finished.count("deferred"), finished.count("refused")),
            (0, 0)
        );
    }
}

fn partial_images_are_completed(version: Version) {
    for method in [LOCAL, STREAM] {
        let mut rig = Rig::start(version, &method);
        rig.pair
            .replica
            .drift("INSERT INTO t VALUES (6, 0, 'stray')");
        rig.pair.replicate("SET binlog_row_image = MINIMAL; UPDATE t SET v = 0 WHERE id = 2; INSERT INTO t (id, v) VALUES (6, 6)");
        assert_eq!(rig.conclude().keys("repaired"), ["t:6"]);
    }
}

fn a_table_that_is_filtered_out_later_is_left_alone(version: Version) {
    let mut rig = Rig::of(strict(version).channel("filtered")).serving(&[]);
    rig.pair.replicate("UPDATE t SET v = 0 WHERE id = 2");
    rig.pair.replica.run(match version.is_mariadb() {
        true => {
            "STOP ALL SLAVES; SET default_master_connection = 'filtered';
             SET GLOBAL replicate_ignore_table = 'd.t'; START ALL SLAVES"
        }
        false => {
            "STOP REPLICA SQL_THREAD;
             CHANGE REPLICATION FILTER REPLICATE_IGNORE_TABLE = (d.t) FOR CHANNEL 'filtered';
             START REPLICA SQL_THREAD"
        }
    });
    rig.pair.replica.drift("UPDATE t SET v = -1 WHERE id = 1");
    rig.pair.replicate("UPDATE t SET v = 0 WHERE id = 1");
    assert_eq!(rig.stop().count("repaired"), 0);
    assert_eq!(v_of(&rig.pair.replica, 1), Some(-1));
}

/// The proxy has yet to learn that the holder's last change is applied.
fn a_holder_that_has_drifted_since_is_found(version: Version) {
    let mut rig = with_unique_table(Rig::start(version, &[]));
    for k in 1..=5 {
        rig.pair
            .replicate(format!("UPDATE u SET k = {k}0 WHERE name = 'a'"));
        rig.pair
            .replica
            .drift(format!("UPDATE u SET k = {k}1 WHERE name = 'a'"));
        rig.pair
            .replicate(format!("INSERT INTO u VALUES ('{k}', {k}1)"));
    }
    rig.conclude();
}

fn partial_images_of_large_rows_take_little_memory(version: Version) {
    const MEGABYTES: u64 = 100;
    let mut rig = Rig::of(strict(version));
    let large = format!(
        "CREATE TABLE large (id INT PRIMARY KEY, a INT, k INT, b LONGBLOB, UNIQUE (a, k));
         INSERT INTO large SELECT seq, 0, seq, REPEAT('x', 500000) FROM seq_1_to_{}",
        2 * MEGABYTES
    );
    rig.pair.source.drift(&large);
    rig.pair.replica.drift(&large);
    rig = rig.serving(&["--max-hold", "2m"]);
    rig.pair.replicate("UPDATE t SET v = 0");
    let peak = |rig: &mut Rig| {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", rig.proxy().pid())).unwrap();
        let mut words = status.split_whitespace();
        words.find(|word| *word == "VmHWM:");
        words.next().unwrap().parse::<u64>().unwrap() / 1024
    };
    let before = peak(&mut rig);
    let update = "SET binlog_row_image = MINIMAL; UPDATE large SET k = k + 1000";
    rig.pair.replicate(update);
    let growth = peak(&mut rig) - before;
    assert!(growth < MEGABYTES / 3, "{growth} MB");

    // The row that it is in the way of comes in the last portion.
    rig.pair
        .replica
        .drift("INSERT INTO large VALUES (0, 0, 2001, '')");
    rig.pair.replicate(format!("{update} WHERE id < 20"));
    assert_eq!(rig.stop().keys("repaired"), ["large:0"]);
}

fn the_row_limit_is_no_clean_end(version: Version) {
    let mut rig = Rig::start(version, &["--max-rows", "1"]);
    rig.pair.replica.drift("DELETE FROM t WHERE id < 3");
    rig.pair.source.run("UPDATE t SET v = 0");
    let proxy = rig.proxy.take().unwrap();
    proxy.finish().exits(3).says("--max-rows");
    assert_eq!(v_of(&rig.pair.replica, 3), Some(30));
}

fn a_table_that_replaces_another_is_not_held(version: Version) {
    let mut rig = Rig::start(version, &[]);
    rig.pair.replicate(
        "CREATE TABLE o (id INT PRIMARY KEY) SELECT 1 AS id;
         CREATE OR REPLACE TABLE o (id INT PRIMARY KEY) SELECT 1 AS id",
    );
    rig.conclude().never_says("yet to apply");
}
