//! Every write is reported, however its round ends.

use sandbox::{Relay, Trap, Version, When};
use serde_json::json;

use crate::support::scenario::{Gate, lose_row, seeded, v_of};
use crate::support::{Finished, Home, Running};

test_on!(main:
    a_rewrite_on_the_source_is_reported_when_the_replica_is_lost,
    a_commit_whose_answer_is_lost_is_reported_as_unknown,
);
test_on!(mariadb:
    a_rewrite_is_reported_when_the_source_is_lost_after_the_commit,
    following_accounts_for_the_writes_and_files_of_every_session,
);

const UPSTREAM: [&str; 3] = ["--repair-on", "upstream", "--allow-unchecked-replicas"];

/// Pauses the writing connection at this point after the trap `write`.
pub fn next(running: &mut Running, write: Trap, when: When) -> Trap {
    running.reach(&write);
    let trap = write.release_until(when);
    running.reach(&trap);
    trap
}

/// The row has a line that says so, and the summary has the count and the saved rows.
#[track_caller]
pub fn assert_reported(run: &Finished, action: &str, write: &str) {
    let mut lines = run.records_of("row").into_iter();
    let line = lines.find(|line| line["key"]["id"] == 2 && line["write"] == write);
    let line = line.expect("a line for the write");
    assert_eq!(
        (&line["outcome"], &line["action"]),
        (&json!("deferred"), &json!(action))
    );
    run.says(match write {
        "committed" => "it was written",
        _ => "its COMMIT got no answer",
    });
    let summary = run.summary();
    assert_eq!(summary["writes"][write], 1);
    assert!(std::path::Path::new(summary["saved_rows"].as_str().unwrap()).is_file());
}

fn a_rewrite_on_the_source_is_reported_when_the_replica_is_lost(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    lose_row(&pair, 2);
    let gate = Gate::hold_back(&pair);
    let (before, relay) = (pair.source.binlog_position(), Relay::to(&pair.replica));
    let program = home.program().dsns(&relay.dsn(), &pair.source.dsn());
    let mut running = program.json().args(UPSTREAM).spawn();
    running.wait_until("the rewrite", |_| pair.source.binlog_position() > before);
    relay.cut_all();
    assert_reported(&running.finish().exits(1), "insert", "committed");
    gate.open();
    pair.assert_same();
}

fn a_rewrite_is_reported_when_the_source_is_lost_after_the_commit(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    lose_row(&pair, 2);
    let relay = Relay::to(&pair.source);
    let write = relay.pause(When::sends("INSERT INTO"));
    let mut running = home
        .program()
        .dsns(&pair.replica.dsn(), &relay.dsn())
        .args(UPSTREAM)
        .spawn();
    let committed = next(&mut running, write, When::sends("ROLLBACK"));
    relay.cut_all();
    committed.cut();
    (running.finish().exits(1))
        .says("d.t (id=2): it was written")
        .says("Rows written, repaired or not: 1 committed, 0 unknown.")
        .says("are saved in");
    pair.assert_same();
}

fn a_commit_whose_answer_is_lost_is_reported_as_unknown(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    lose_row(&pair, 2);
    let modes: [(&[&str], _, _, _); 2] = [
        (&[], "INSERT INTO", "insert", Some(21)),
        (&["undo", "last"], "DELETE", "delete", None),
    ];
    for (mode, statement, action, v) in modes {
        let relay = Relay::to(&pair.replica);
        let write = relay.pause(When::sends(statement));
        let program = home
            .program()
            .args(mode)
            .dsns(&relay.dsn(), &pair.source.dsn());
        let mut running = program.json().spawn();
        next(&mut running, write, When::reply_to("COMMIT")).cut();
        assert_reported(&running.finish().exits(1), action, "unknown");
        assert_eq!(v_of(&pair.replica, 2), v);
    }
}

fn following_accounts_for_the_writes_and_files_of_every_session(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    lose_row(&pair, 2);
    let (relay, port) = (Relay::to(&pair.replica), sandbox::Port::reserve());
    let write = relay.pause(When::sends("INSERT INTO"));
    let program = home.program().dsns(&relay.dsn(), &pair.source.dsn()).json();
    let mut running = program
        .arg("--follow")
        .option("--metrics-listen", port.number.to_string())
        .spawn();
    next(&mut running, write, When::reply_to("COMMIT")).cut();
    running.wait_for_output("working again");
    lose_row(&pair, 3);
    running.wait_for_output(r#""outcome":"repaired""#);

    let mut stream = std::net::TcpStream::connect(("127.0.0.1", port.number)).unwrap();
    std::io::Write::write_all(&mut stream, b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    let metrics = std::io::read_to_string(stream).unwrap();
    for metric in ["writes_committed_total 1\n", "writes_unknown_total 1\n"] {
        assert!(metrics.contains(metric), "{metrics}");
    }
    let run = running.terminate().exits(0);
    assert_reported(&run, "insert", "unknown");
    let files = std::fs::read_dir(home.state_dir().join("runs")).unwrap();
    let files: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    assert_eq!(files.len(), 2);
    for file in files {
        assert!(run.summary().to_string().contains(file.to_str().unwrap()));
    }
    pair.assert_same();
}
