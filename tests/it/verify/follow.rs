//! `verify --follow`.

use sandbox::{Relay, Version};

use super::verify_through;
use crate::monitoring::{get, metric};
use crate::support::Home;
use crate::support::scenario::{seeded, v_of};

test_on!(main: it_heals_what_drifts_later_and_outlasts_an_outage);
test_on!(mariadb: a_table_that_differs_keeps_the_time_of_its_last_proof, it_rests_between_ranges, memory_stays_flat_while_the_applier_stays_stopped);

const EAGERLY: [&str; 5] = [
    "--follow",
    "--interval",
    "50ms",
    "--metrics-listen",
    "./metrics",
];

fn proven(home: &Home, port: u16, table: &str) -> Option<f64> {
    let labels = format!(r#"replica="127.0.0.1:{port}",schema="d",table="{table}""#);
    metric(home, &format!("table_proven_timestamp_seconds{{{labels}}}"))
}

fn it_heals_what_drifts_later_and_outlasts_an_outage(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let (relay, port) = (Relay::to(&pair.source), pair.replica.port());
    let command = verify_through(&home, &pair, &pair.replica.dsn(), &relay.dsn());
    let mut running = command.json().args(EAGERLY).arg("--repair").spawn();
    running.wait_until("a pass", |_| {
        metric(&home, "verify_passes_total") >= Some(1.0)
    });
    let age = jiff::Timestamp::now().as_second() as f64 - proven(&home, port, "t").unwrap();
    assert!((0.0..120.0).contains(&age), "{age}");
    pair.replica.drift("DELETE FROM t WHERE id = 2");
    running.wait_until("the repair", |_| v_of(&pair.replica, 2).is_some());

    relay.refuse_connections(true);
    relay.cut_all();
    running.wait_until("bad health", |_| get(&home, "/health").contains(" 503 "));
    pair.replicate("CREATE TABLE late (id INT PRIMARY KEY); DROP TABLE gate");
    pair.replica.drift("INSERT INTO late VALUES (1)");
    relay.refuse_connections(false);
    running.wait_until("the new table's proof", |_| {
        proven(&home, port, "late") > Some(0.0) && proven(&home, port, "gate").is_none()
    });
    running.wait_until("good health", |_| get(&home, "/health").ends_with("\nok\n"));
    assert_eq!(metric(&home, "writes_committed_total"), Some(2.0));

    let run = running.terminate().exits(0);
    assert_eq!(run.keys("repaired"), ["late:1", "t:2"]);
    let summaries = run.records_of("summary");
    let written = summaries
        .iter()
        .map(|it| it["writes"]["committed"].as_u64().unwrap());
    assert_eq!(written.sum::<u64>(), 2);
    pair.assert_same();
}

fn a_table_that_differs_keeps_the_time_of_its_last_proof(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let port = pair.replica.port();
    pair.replicate("CREATE TABLE never (id INT PRIMARY KEY)");
    pair.replica.drift("INSERT INTO never VALUES (1)");
    let mut running = super::verify(&home, &pair).args(EAGERLY).spawn();
    running.wait_until("a proof", |_| proven(&home, port, "t") > Some(0.0));

    pair.replica.drift("DELETE FROM t WHERE id = 2");
    let differing = format!(r#"verified_tables{{replica="127.0.0.1:{port}",state="differs"}}"#);
    running.wait_until("the difference", |_| metric(&home, &differing) == Some(2.0));
    let last = proven(&home, port, "t").unwrap();
    running.wait_until("later passes", |_| {
        proven(&home, port, "gate") > Some(last + 1.0)
    });
    assert_eq!(
        ["t", "never"].map(|it| proven(&home, port, it)),
        [Some(last), Some(0.0)]
    );
    running.terminate().exits(0);
    assert_eq!(v_of(&pair.replica, 2), None);
}

fn memory_stays_flat_while_the_applier_stays_stopped(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    pair.replicate(
        "CREATE TABLE wide (id INT PRIMARY KEY, v INT, b BLOB);
         INSERT INTO wide SELECT seq, 0, REPEAT('x', 50000) FROM seq_1_to_100",
    );
    pair.channel().stop();
    let command = super::verify(&home, &pair).args(EAGERLY);
    let mut running = command.args(["--duty-cycle", "100"]).spawn();
    // Each update adds 10 MB to the backlog.
    let mut peak_after = |updates| {
        pair.source
            .run("UPDATE wide SET v = v + 1;".repeat(updates));
        let passes = metric(&home, "verify_passes_total").unwrap_or(0.0);
        running.wait_until("a whole pass", |_| {
            metric(&home, "verify_passes_total") > Some(passes + 1.0)
        });
        let status = std::fs::read_to_string(format!("/proc/{}/status", running.pid())).unwrap();
        let mut words = status.split_whitespace().skip_while(|it| *it != "VmHWM:");
        words.nth(1).unwrap().parse::<u64>().unwrap() >> 10
    };
    let (early, late) = (peak_after(4), peak_after(16));
    println!("peaks of {early} and {late} MB");
    assert!(late < 150 && late < early + 30);
    let states = running.terminate().exits(0).records_of("verified");
    assert!(
        states
            .iter()
            .any(|it| it["table"] == "wide" && it["state"] == "equal")
    );
    assert!(states.iter().all(|it| it["state"] != "differs"));
}

/// One range is made slow.
fn it_rests_between_ranges(version: Version) {
    let (pair, home) = (seeded(version), Home::new());
    let relay = Relay::to(&pair.source);
    let trap = relay.pause(sandbox::When::sends(super::BEYOND_ROW_3));
    let command = verify_through(&home, &pair, &pair.replica.dsn(), &relay.dsn());
    let options = ["--tables", "d.t", "--duty-cycle", "10"];
    let mut running = command.args(super::ROW_BY_ROW).args(options).spawn();
    running.reach(&trap);
    let began = std::time::Instant::now();
    pair.source.run("DO SLEEP(0.1)");
    let held = began.elapsed();
    trap.release();
    running.finish().exits(0);
    assert!(began.elapsed() > held * 10);
}
