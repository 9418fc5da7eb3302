//! `--follow`, with and without the audit.

mod audit;
mod changes;
mod errors;
mod outages;
mod saved_rows;

use std::fs;

use sandbox::{Pair, Relay, Server};

use crate::support::{Home, Invocation, Running};

/// Starts the program, and waits until its main loop runs.
fn follow(invocation: Invocation) -> Running {
    let mut running = invocation.arg("--follow").spawn();
    running.wait_for_output("following");
    running
}

/// The same, with a relay between the program and the source.
fn follow_through_relay(home: &Home, pair: &Pair) -> (Relay, Running) {
    let relay = Relay::to(&pair.source);
    let program = home.program().dsns(&pair.replica.dsn(), &relay.dsn());
    (relay, follow(program.json()))
}

/// An audit that has no error log to go by.
fn audit_of(home: &Home, pair: &Pair) -> Invocation {
    home.repair(pair)
        .args(["--audit", "--log-error", "/dev/null"])
}

#[track_caller]
fn wait_until_same(running: &mut Running, source: &Server, replica: &Server) {
    replica.channel("").sync_with(source);
    running.wait_until("the data to be equal", |_| {
        source
            .snapshot()
            .differences(&replica.snapshot())
            .is_empty()
    });
}

#[track_caller]
fn wait_for_repair(running: &mut Running, pair: &Pair) {
    wait_until_same(running, &pair.source, &pair.replica);
}

/// The rows are right a moment before their round has ended, and the audit may be yet to begin.
#[track_caller]
fn wait_for_checkpoint(running: &mut Running, home: &Home) {
    wait_for_lines(running, "repaired", 1);
    running.wait_until("a checkpoint with a position", |_| {
        let files = fs::read_dir(home.state_dir())
            .into_iter()
            .flatten()
            .flatten();
        let mut texts = files.flat_map(|file| fs::read_to_string(file.path()));
        texts.any(|text| text.contains(r#""next":{"#))
    });
}

/// How many lines of output have this outcome.
fn lines_with(running: &Running, outcome: &str) -> usize {
    let records = running.records();
    records
        .iter()
        .filter(|record| record["outcome"] == outcome)
        .count()
}

#[track_caller]
fn wait_for_lines(running: &mut Running, outcome: &str, count: usize) {
    running.wait_until(&format!("{count} lines that say {outcome}"), |running| {
        lines_with(running, outcome) >= count
    });
}
