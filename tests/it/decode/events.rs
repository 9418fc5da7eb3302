//! The ways in which servers can log a change, each read from a file and from a dump.

use std::fs::File;

use protocol::{Body, Encoder, FileReader};
use sandbox::{Pair, Server, Version};
use serde_json::json;

use super::{changes, changes_both_ways, files, live, source};
use crate::support::Home;

test_on!(core:
    positions_and_gtids_are_the_servers,
    partial_images_leave_columns_out,
    checksums_can_be_switched_between_files,
    xa_is_shown_as_prepared_and_then_resolved,
    every_kind_of_statement_ends_its_transaction,
    a_relay_log_is_read_and_searched_by_the_sources_position,
);
test_on!(main:
    events_around_16_mb_arrive_whole,
    a_table_id_means_another_table_after_a_restart,
    zero_and_invalid_values_are_kept,
    hidden_and_generated_columns_keep_their_places,
    following_shows_rows_as_they_commit,
);
test_on!([mariadb_10_11, mariadb_11_8, mysql_8_0, mysql_8_4, mysql_9_6]: compressed_events_are_unpacked);
test_on!([mysql_8_0, mysql_8_4, mysql_9_6]: partial_json_updates_list_their_edits);
test_on!([mysql_8_4, mysql_9_6]: tagged_gtids_and_their_sets_are_read, a_rewritten_gtid_event_is_the_servers_own);

fn positions_and_gtids_are_the_servers(version: Version) {
    let (server, home) = (source(version), Home::new());
    if version == Version::MariaDb11_8 {
        // The server lists true positions only for this first row; for the next ones it logs 0.
        server.run("SET GLOBAL binlog_legacy_event_pos = 1");
    }
    server.run("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)");
    let gtid = server.gtids();
    let listed = server.rows("SHOW BINLOG EVENTS");
    let listed = listed
        .iter()
        .find(|event| event.named("Event_type").starts_with("Write_rows"))
        .unwrap();
    if version == Version::MariaDb11_8 {
        server.run("SET GLOBAL binlog_legacy_event_pos = 0");
    }
    server.run("INSERT INTO t VALUES (2); FLUSH LOGS; BEGIN; INSERT INTO t VALUES (3); DELETE FROM t WHERE id = 1; COMMIT");
    assert_eq!(changes_both_ways(&server).len(), 4);

    let rows = live(&home, &server).json().run().exits(0).records();
    let place =
        ["file", "position", "end_log_pos"].map(|key| rows[0][key].to_string().replace('"', ""));
    assert_eq!(
        place,
        ["Log_name", "Pos", "End_log_pos"].map(|column| listed.named(column))
    );
    assert_eq!(rows[0]["gtid"], gtid.replace(":1-", ":"));

    let by_position = format!(
        "{}:{}",
        rows[3]["file"].as_str().unwrap(),
        rows[3]["end_log_pos"]
    );
    for target in [&by_position, rows[3]["gtid"].as_str().unwrap()] {
        assert_eq!(
            live(&home, &server)
                .option("--at", target)
                .json()
                .run()
                .exits(0)
                .records(),
            rows[2..]
        );
    }
    let second_file = rows[2]["file"].as_str().unwrap();
    assert_eq!(
        live(&home, &server)
            .option("--from", second_file)
            .json()
            .run()
            .exits(0)
            .records(),
        rows[2..]
    );
    assert_eq!(
        live(&home, &server)
            .option("--until", second_file)
            .json()
            .run()
            .exits(0)
            .records(),
        rows[..2]
    );
    live(&home, &server)
        .option("--at", "binlog.000001:5")
        .run()
        .exits(1)
        .says("no event");
    live(&home, &server)
        .option("--from", "binlog.000099")
        .run()
        .exits(1)
        .says("binlog.000099");
}

fn partial_images_leave_columns_out(version: Version) {
    let server = source(version);
    server.run(
        "CREATE TABLE t (id INT PRIMARY KEY, n INT, b BLOB); INSERT INTO t VALUES (1, 1, 'keep');
         SET binlog_row_image = NOBLOB; UPDATE t SET n = 2;
         SET binlog_row_image = MINIMAL; UPDATE t SET b = NULL; DELETE FROM t",
    );
    assert_eq!(
        changes_both_ways(&server)[1..],
        [
            r#"update t {"@1":1,"@2":1} {"@1":1,"@2":2}"#,
            r#"update t {"@1":1} {"@3":null}"#,
            r#"delete t {"@1":1} null"#,
        ]
    );
    files(&Home::new(), &server)
        .run()
        .exits(0)
        .says("update d.t: @1=1, @3=? -> NULL");
}

fn checksums_can_be_switched_between_files(version: Version) {
    let server = source(version);
    server.run("CREATE TABLE t (id INT)");
    for (id, setting) in ["NONE", "CRC32", "NONE"].into_iter().enumerate() {
        server.run(format!(
            "SET GLOBAL binlog_checksum = {setting}; INSERT INTO t VALUES ({id})"
        ));
        assert_eq!(changes_both_ways(&server).len(), id + 1);
    }
}

fn xa_is_shown_as_prepared_and_then_resolved(version: Version) {
    let (server, home) = (source(version), Home::new());
    server.run(
        "CREATE TABLE t (id INT PRIMARY KEY);
         XA START 'x'; INSERT INTO t VALUES (1); XA END 'x'; XA PREPARE 'x'; XA ROLLBACK 'x';
         XA START 'y', 'b', 7; INSERT INTO t VALUES (2); XA END 'y', 'b', 7; XA PREPARE 'y', 'b', 7; XA COMMIT 'y', 'b', 7;
         XA START 'z'; INSERT INTO t VALUES (3); XA END 'z'; XA COMMIT 'z' ONE PHASE",
    );
    let text = files(&home, &server).run().exits(0).stdout;
    let steps = text
        .lines()
        .filter(|line| line.starts_with(' ') && !line.contains("  query: "))
        .skip(1);
    assert_eq!(
        steps
            .map(|line| line.rsplit("  ").next().unwrap())
            .collect::<Vec<_>>(),
        [
            "insert d.t: @1=1",
            "xa prepare X'78',X'',1",
            "xa rollback X'78',X'',1",
            "insert d.t: @1=2",
            "xa prepare X'79',X'62',7",
            "xa commit X'79',X'62',7",
            "insert d.t: @1=3",
            "commit",
        ]
    );
    files(&home, &server)
        .json()
        .run()
        .exits(0)
        .says("whether or not they commit: 2");
}

fn every_kind_of_statement_ends_its_transaction(version: Version) {
    let (server, home) = (source(version), Home::new());
    let data = home.write("rows.txt", "7\n8\n");
    if version != Version::MySql5_7 {
        server.run("CREATE TABLE copied SELECT 1 AS id");
    }
    server.run(format!(
        "CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, v DOUBLE); CREATE TABLE m (id INT) ENGINE = MyISAM;
         INSERT INTO m VALUES (1); CREATE USER someone IDENTIFIED BY 'open-sesame';
         BEGIN; INSERT INTO t VALUES (1, 1); SAVEPOINT a; INSERT INTO t VALUES (2, 2); COMMIT;
         SET binlog_format = STATEMENT, @v = 3; INSERT INTO t (v) VALUES (RAND() + @v);
         LOAD DATA INFILE '{}' INTO TABLE t (id); TRUNCATE t",
        data.display()
    ));
    let mut reader = FileReader::new("log", File::open(&server.binlogs()[0]).unwrap());
    let (mut is_open, mut ended) = (false, 0);
    while let Some(event) = reader.next_event().unwrap() {
        if let Some(transaction) = event.begins() {
            assert!(!is_open && transaction.gtid.is_some(), "{event:?}");
        }
        is_open = event.transaction().is_some() && event.ends().is_none();
        ended += u32::from(event.ends().is_some());
    }
    assert!(!is_open && server.gtids().ends_with(&format!("-{ended}")));

    let text = files(&home, &server).run().exits(0);
    text.says("statement in d: LOAD DATA")
        .says("RAND() + @v")
        .says("CREATE USER")
        .never_says("open-sesame");
    files(&home, &server)
        .json()
        .run()
        .exits(0)
        .says("which have no rows: 2");
}

fn a_relay_log_is_read_and_searched_by_the_sources_position(version: Version) {
    let (pair, home) = (Pair::start(version), Home::new());
    pair.replica.run(match version.is_mariadb() {
        true => "SET GLOBAL relay_log_purge = OFF; STOP SLAVE; SET GLOBAL max_relay_log_size = 4096; START SLAVE",
        false => "SET GLOBAL relay_log_purge = OFF",
    });
    // MariaDB starts a new relay log between the events of this one statement.
    pair.replicate(
        "CREATE TABLE t (id INT PRIMARY KEY, v TEXT);
         INSERT INTO t VALUES (0, REPEAT('a', 9000)), (1, REPEAT('b', 9000))",
    );
    let end = pair.source.binlog_position();
    pair.replicate("FLUSH LOGS; INSERT INTO t VALUES (2, '')");
    let entries = std::fs::read_dir(pair.replica.datadir()).unwrap();
    let mut relay_logs: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    relay_logs.retain(|path| {
        path.file_name()
            .unwrap()
            .to_string_lossy()
            .starts_with("relay.0")
    });
    relay_logs.sort();

    let decode = || home.program().arg("decode").args(&relay_logs).json();
    let expected = changes_both_ways(&pair.source);
    assert_eq!(changes(&decode().run().exits(0)), expected);
    let target = format!("{}:{}", end.file, end.offset);
    assert_eq!(
        changes(&decode().option("--at", target).run().exits(0)),
        expected[..2]
    );
}

fn events_around_16_mb_arrive_whole(version: Version) {
    let (server, home) = (source(version), Home::new());
    server.run("CREATE TABLE t (b LONGBLOB); INSERT INTO t VALUES ('')");
    let empty = &files(&home, &server).json().run().records()[0];
    let overhead = empty["end_log_pos"].as_u64().unwrap() - empty["position"].as_u64().unwrap();
    // With the byte before it, the first event fills its packet exactly, and an empty one follows.
    for length in [0xff_ffff - 1 - overhead, 34_000_000] {
        server.run(format!("INSERT INTO t VALUES (REPEAT('a', {length}))"));
    }
    server.run("INSERT INTO t VALUES ('b')");
    let stats = live(&home, &server)
        .arg("--stats")
        .json()
        .run()
        .exits(0)
        .summary();
    assert_eq!(
        (&stats["inserts"], &stats["bytes"]),
        (&json!(4), &json!(server.binlog_position().offset - 4))
    );
}

fn a_table_id_means_another_table_after_a_restart(version: Version) {
    let server = source(version);
    server.run("CREATE TABLE a (id INT PRIMARY KEY); CREATE TABLE b LIKE a");
    for insert in ["INSERT INTO a VALUES (1)", "INSERT INTO b VALUES (2)"] {
        server.restart();
        server.run(insert);
    }
    assert_eq!(
        changes_both_ways(&server),
        [r#"insert a null {"@1":1}"#, r#"insert b null {"@1":2}"#]
    );
}

fn zero_and_invalid_values_are_kept(version: Version) {
    let server = source(version);
    server.run(
        "SET sql_mode = 'ALLOW_INVALID_DATES,NO_AUTO_VALUE_ON_ZERO', time_zone = '+02:00';
         CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, e ENUM('2', '1'), s SET('4', '1'), d DATE, ts TIMESTAMP NULL);
         INSERT INTO t VALUES (0, 'bad', '', '2021-00-09', 0), (5, '1', '4', '2021-02-31', '2023-10-29 02:30:00')",
    );
    assert_eq!(
        changes(
            &live(&Home::new(), &server)
                .env("TZ", "Europe/Berlin")
                .json()
                .run()
                .exits(0)
        ),
        [
            r#"insert t null {"d":"2021-00-09","e":0,"id":0,"s":"","ts":"0000-00-00 00:00:00"}"#,
            r#"insert t null {"d":"2021-02-31","e":"1","id":5,"s":"4","ts":"2023-10-29 00:30:00"}"#,
        ]
    );
}

fn hidden_and_generated_columns_keep_their_places(version: Version) {
    let server = source(version);
    let hidden = if version.is_mariadb() {
        "UNIQUE (u)"
    } else {
        "KEY ((id + 1)), KEY ((CAST(u->'$' AS UNSIGNED ARRAY)))"
    };
    server.run(format!(
        "CREATE TABLE t (id INT PRIMARY KEY, g INT AS (id * 2) STORED, u JSON, h INT INVISIBLE, {hidden});
         INSERT INTO t (id, u, h) VALUES (1, '[3]', 7)"
    ));
    let after = &live(&Home::new(), &server).json().run().exits(0).records()[0]["after"];
    assert_eq!(["id", "g", "h"].map(|column| &after[column]), [1, 2, 7]);
}

fn following_shows_rows_as_they_commit(version: Version) {
    let (server, home) = (source(version), Home::new());
    server.run("CREATE TABLE t (a INT, b INT); INSERT INTO t VALUES (1, 2)");
    let mut running = live(&home, &server).arg("--follow").spawn();
    running.wait_for_output("a=1, b=2");
    server.run("ALTER TABLE t MODIFY b INT FIRST; INSERT INTO t (a, b) VALUES (3, 4)");
    running.wait_for_output("b=4, a=3");
}

fn compressed_events_are_unpacked(version: Version) {
    let work = format!(
        "CREATE TABLE t (id INT PRIMARY KEY, v LONGTEXT) COMMENT '{}'; BEGIN;
         INSERT INTO t VALUES (1, REPEAT('z', 900)), (2, ''), (3, REPEAT('y', 400000));
         UPDATE t SET v = REPEAT('w', 900) WHERE id < 3; DELETE FROM t; COMMIT",
        "c".repeat(400)
    );
    let server = source(version);
    server.run(&work);
    let plain = changes_both_ways(&server);
    server.run(match version.is_mariadb() {
        true => "DROP TABLE t; SET GLOBAL log_bin_compress = ON",
        false => "DROP TABLE t; SET GLOBAL binlog_transaction_compression = ON",
    });
    server.reset_binlogs();
    server.run(&work);
    assert!(
        server.binlog_position().offset < 10_000,
        "the log is compressed"
    );
    assert!(plain.len() == 8 && changes_both_ways(&server) == plain);
    files(&Home::new(), &server)
        .run()
        .exits(0)
        .says("COMMENT 'cccc")
        .says("commit");
}

fn partial_json_updates_list_their_edits(version: Version) {
    let server = source(version);
    server.run(
        "CREATE TABLE t (id INT PRIMARY KEY, untouched JSON, j JSON);
         INSERT INTO t VALUES (1, '1', JSON_OBJECT('a', 1, 'b', 2, 'pad', REPEAT('x', 200)));
         SET binlog_row_value_options = PARTIAL_JSON, binlog_row_image = MINIMAL;
         UPDATE t SET j = JSON_REMOVE(JSON_SET(j, '$.a', 5), '$.b')",
    );
    let edits = json!({"@3": {"json_diffs": [
        {"operation": "replace", "path": "$.a", "value": 5},
        {"operation": "remove", "path": "$.b"},
    ]}});
    assert_eq!(
        changes_both_ways(&server)[1],
        format!(r#"update t {{"@1":1}} {edits}"#)
    );
}

fn write_tagged_and_plain(server: &Server) {
    server.run(
        "CREATE TABLE t (id INT PRIMARY KEY, v TEXT); SET gtid_next = 'AUTOMATIC:fix_1';
         INSERT INTO t VALUES (1, ''); INSERT INTO t VALUES (2, REPEAT('x', 60000));
         SET gtid_next = AUTOMATIC; INSERT INTO t VALUES (3, REPEAT('x', 60000)); FLUSH LOGS",
    );
}

fn tagged_gtids_and_their_sets_are_read(version: Version) {
    let server = source(version);
    write_tagged_and_plain(&server);
    let rows = files(&Home::new(), &server).json().run().exits(0).records();
    assert_eq!(
        rows[1]["gtid"],
        server.value("SELECT CONCAT(@@server_uuid, ':fix_1:2')")
    );

    let mut reader = FileReader::new("log", File::open(&server.binlogs()[1]).unwrap());
    reader.next_event().unwrap();
    let event = reader.next_event().unwrap().unwrap();
    let Body::PreviousGtids(set) = event.body() else {
        panic!("{event:?}");
    };
    assert_eq!(set.to_string(), server.gtids());
    let mut encoded = Vec::new();
    set.encode(&mut encoded);
    assert_eq!(encoded, event.data());
}

fn a_rewritten_gtid_event_is_the_servers_own(version: Version) {
    let server = source(version);
    write_tagged_and_plain(&server);
    let mut reader = FileReader::new("log", File::open(&server.binlogs()[0]).unwrap());
    reader.next_event().unwrap();
    let encoder = Encoder::new(reader.decoder().format().unwrap().clone(), 1);
    let (mut first, mut checked) = (None, 0);
    while let Some(event) = reader.next_event().unwrap() {
        if event.begins().is_some() {
            first = Some(event.clone());
        }
        if let Some(first) = first.take_if(|_| event.ends().is_some()) {
            let following = event.end() - first.end();
            assert_eq!(
                encoder.gtid_with_length(&first, following).unwrap(),
                first.raw()
            );
            assert_ne!(
                encoder.gtid_with_length(&first, following + 1).unwrap(),
                first.raw()
            );
            checked += 1;
        }
    }
    assert_eq!(checked, 4);
}
