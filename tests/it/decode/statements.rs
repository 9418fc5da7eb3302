//! The original statements, and the largest transactions.

use sandbox::{Lease, Version};
use serde_json::json;

use super::{files, source};
use crate::support::Home;

test_on!(main:
    the_text_shows_the_statement_above_its_selected_rows,
    the_largest_transactions_are_listed_first,
    a_secret_in_an_original_statement_is_hidden_everywhere,
);
test_on!(mysql: one_slow_statement_gets_its_duration_from_the_commit_time);

fn annotating(version: Version) -> Lease {
    let server = source(version);
    if version.is_mysql() {
        server.run("SET GLOBAL binlog_rows_query_log_events = 1");
    }
    server.run(
        "SET GLOBAL binlog_row_metadata = FULL; CREATE TABLE a (id INT); CREATE TABLE b (id INT)",
    );
    server.reset_binlogs();
    server
}

fn the_text_shows_the_statement_above_its_selected_rows(version: Version) {
    let (server, home) = (annotating(version), Home::new());
    server.run("BEGIN; INSERT INTO a VALUES (1); INSERT INTO b\nVALUES (2), (3); COMMIT");
    let text = files(&home, &server)
        .option("--tables", "d.b")
        .run()
        .exits(0)
        .stdout;
    let lines: Vec<_> = text
        .lines()
        .skip(1)
        .map(|line| line.trim().split_once("  ").unwrap().1)
        .collect();
    assert_eq!(
        lines,
        [
            r"query: INSERT INTO b\nVALUES (2), (3)",
            "insert d.b: id=2",
            "insert d.b: id=3",
            "commit"
        ]
    );
}

fn the_largest_transactions_are_listed_first(version: Version) {
    let (server, home) = (annotating(version), Home::new());
    server.run(
        "SET timestamp = 2000000000; INSERT INTO a VALUES (1), (2), (3); INSERT INTO b VALUES (0)",
    );
    let start = server.binlog_position().offset;
    server.run(
        "SET timestamp = 2000000060; BEGIN; UPDATE b SET id = 1; DELETE FROM a; INSERT INTO b VALUES (2);
         SET timestamp = 2000000067; COMMIT",
    );
    let bytes = server.binlog_position().offset - start;
    let top = |count| files(&home, &server).args(["--stats", "--top", count]);
    let listed = top("2").json().run().exits(0).records_of("transaction");
    let gtid = files(&home, &server).json().run().records().pop().unwrap()["gtid"].clone();
    assert_eq!(
        listed[0],
        json!({
            "type": "transaction", "rows": 5, "bytes": bytes, "file": "binlog.000001", "position": start, "gtid": gtid,
            "time": "2033-05-18T03:34:20Z", "seconds": 7, "tables": ["d.b", "d.a"], "statement": "DELETE FROM a",
        })
    );
    assert_eq!((listed.len(), &listed[1]["rows"]), (2, &json!(3)));
    let text = top("1").option("--tables", "d.b").run().exits(0);
    text.says(&format!(
        "binlog.000001:{start}  2033-05-18T03:34:20Z  GTID"
    ))
    .says(&format!(
        "2 rows, {bytes} bytes, 7 s: d.b\n  UPDATE b SET id = 1"
    ));
    files(&home, &server)
        .args(["--top", "1"])
        .run()
        .exits(2)
        .says("--stats");
}

fn one_slow_statement_gets_its_duration_from_the_commit_time(version: Version) {
    let (server, home) = (annotating(version), Home::new());
    for gtid in ["AUTOMATIC", "AUTOMATIC:tag"] {
        server.run(format!("SET gtid_next = '{gtid}'; SET timestamp = UNIX_TIMESTAMP() - 1000; INSERT INTO a VALUES (1)"));
    }
    let top = files(&home, &server)
        .args(["--stats", "--top", "9"])
        .json()
        .run()
        .exits(0);
    let seconds = top
        .records_of("transaction")
        .into_iter()
        .map(|it| it["seconds"].as_u64().unwrap());
    assert_eq!(seconds.map(|it| it / 1000).collect::<Vec<_>>(), [1, 1]);
}

fn a_secret_in_an_original_statement_is_hidden_everywhere(version: Version) {
    let (server, home) = (annotating(version), Home::new());
    server.run("INSERT INTO a VALUES (LENGTH('mysql://app:hunter2@db/shop'))");
    for options in [
        &["--format=text"][..],
        &["--format=sql"],
        &["--flashback"],
        &["--stats", "--top=1"],
    ] {
        let finished = files(&home, &server).args(options).run().exits(0);
        finished.says("INSERT INTO a VALUES").never_says("hunter2");
    }
}
