//! A replica stopped before 1,000 failing transactions, against `pt-slave-restart`.

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sandbox::{OnError, Pair, Setup, Version, scratch_dir, spawn_tied, tied_command};

use crate::Programs;
use crate::measure::{Cost, print_table};
use crate::repair_run::{orders, repair, require_equal};

#[derive(clap::Args)]
pub struct Args {
    /// How many transactions fail
    #[arg(long, default_value_t = 1000)]
    transactions: u64,
}

pub fn run(programs: &Programs, &Args { transactions }: &Args) -> Result<()> {
    let ours = programs.take_turns("restart", 3, |tool| {
        let pair = incident(transactions);
        let before = starts(&pair);
        let cost = repair(tool, &pair, &["--resume"], "repaired", transactions)?;
        ensure!(starts(&pair) == before + 1, "it took more than one start");
        require_equal(&pair, "t")?;
        Ok(cost)
    })?;
    if !programs.has_peers() {
        return Ok(());
    }

    let pair = incident(transactions);
    let before = starts(&pair);
    let theirs = skip_all(&pair)?;
    let their_starts = starts(&pair) - before;
    let wrong_rows = pair.differences().len();

    let ours = Cost::typical(ours).wall_seconds;
    let row = |name: &str, seconds: f64, starts: u64, is_equal: bool| {
        let data = if is_equal { "equal" } else { "different" };
        vec![
            name.to_owned(),
            format!("{seconds:.3}"),
            starts.to_string(),
            data.to_owned(),
        ]
    };
    print_table(&[
        ["", "Seconds", "Starts", "Data"].map(String::from).to_vec(),
        row("st-replication-patcher --resume", ours, 1, true),
        row("pt-slave-restart", theirs, their_starts, wrong_rows == 0),
    ]);
    println!("\n{:.0} times as fast", theirs / ours);
    Ok(())
}

/// Each transaction changes a row that the replica has, and then one that it lacks.
fn incident(transactions: u64) -> Pair {
    // By GTID, each start would fetch the relay log again, which would slow the peer down.
    let setup = Setup::new(Version::MariaDb10_11).file_position();
    let pair = setup.on_error(OnError::Stop).start();
    for server in [&pair.source, &pair.replica] {
        server.drift(orders("t", 2 * transactions));
    }
    pair.replica.drift("DELETE FROM t WHERE id % 2 = 0");
    let update = |id| format!("UPDATE t SET k = k + 1 WHERE id = {id}");
    let failing = (1..=transactions)
        .map(|at| format!("BEGIN; {}; {}; COMMIT;", update(2 * at - 1), update(2 * at)));
    pair.source.run(failing.collect::<String>());
    pair.channel().wait_until_received(&pair.source);
    pair.channel().wait_for_error();
    pair
}

fn starts(pair: &Pair) -> u64 {
    pair.replica.counter("Com_start_slave")
}

/// The seconds until the replica has reached the source's position.
fn skip_all(pair: &Pair) -> Result<f64> {
    let (goal, scratch) = (pair.source.binlog_position(), scratch_dir());
    let mut command = tied_command("pt-slave-restart");
    command
        .args(["--no-version-check", "--quiet", "--sentinel"])
        .arg(scratch.path().join("sentinel"))
        .arg(pair.replica.dsn())
        .stdin(Stdio::null());
    let started = Instant::now();
    let mut peer = spawn_tied(command);
    while pair.channel().status().applied() < goal {
        ensure!(peer.try_wait()?.is_none(), "pt-slave-restart ended early");
        std::thread::sleep(Duration::from_millis(50));
    }
    let seconds = started.elapsed().as_secs_f64();
    peer.kill()?;
    peer.wait()?;
    Ok(seconds)
}
