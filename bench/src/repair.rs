//! 1,000 missing rows among 1,000,000, against `pt-table-sync`.

use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Result, ensure};
use sandbox::{Pair, Setup, Version};

use crate::Programs;
use crate::measure::{Cost, print_table};
use crate::repair_run::{catch_up, orders, repair, require_equal};

const MISSING: u64 = 1000;

#[derive(clap::Args)]
pub struct Args {
    /// The table's size, in thousands of rows
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u64).range(1..))]
    thousands: u64,
}

pub fn run(programs: &Programs, &Args { thousands: step }: &Args) -> Result<()> {
    let pair = Setup::new(Version::MariaDb10_11)
        .flag("--innodb-buffer-pool-size=512M")
        .start();
    for server in [&pair.source, &pair.replica] {
        server.drift(orders("t", step * MISSING));
    }

    let mut our_reads = 0;
    let ours = programs.take_turns("repair", 3, |tool| {
        damage(&pair, step)?;
        // Any lock that the tool took on a row of the source would now make it wait and fail.
        let mut holder = pair.source.session();
        holder.run("BEGIN; SELECT COUNT(*) FROM t FOR UPDATE");
        let (before, waits) = (
            rows_read(&pair),
            pair.source.counter("Innodb_row_lock_waits"),
        );
        let cost = repair(tool, &pair, &[], "repaired", MISSING)?;
        our_reads = our_reads.max(rows_read(&pair) - before);
        ensure!(
            pair.source.counter("Innodb_row_lock_waits") == waits,
            "the tool waited for a lock"
        );
        drop(holder);
        require_equal(&pair, "t")?;
        Ok(cost)
    })?;
    if !programs.has_peers() {
        return Ok(());
    }

    damage(&pair, step)?;
    let (before, started) = (rows_read(&pair), Instant::now());
    let status = Command::new("pt-table-sync")
        .args(["--no-version-check", "--execute", "--sync-to-master"])
        .arg(format!("{},D=d,t=t", pair.replica.dsn()))
        .stdin(Stdio::null())
        .status()?;
    // 2 says that it found differences.
    ensure!(status.code() == Some(2), "pt-table-sync failed: {status}");
    let (theirs, their_reads) = (started.elapsed().as_secs_f64(), rows_read(&pair) - before);
    catch_up(&pair);
    require_equal(&pair, "t")?;

    let ours = Cost::typical(ours).wall_seconds;
    let row = |name: &str, seconds: f64, reads: u64| {
        vec![name.to_owned(), format!("{seconds:.3}"), reads.to_string()]
    };
    print_table(&[
        ["", "Seconds", "Rows read on the source"]
            .map(String::from)
            .to_vec(),
        row("st-replication-patcher", ours, our_reads),
        row("pt-table-sync", theirs, their_reads),
    ]);
    println!(
        "\n{:.0} times as fast, with no row of the source locked",
        theirs / ours
    );
    Ok(())
}

/// The replica loses rows all over the table, and skips one update of each.
fn damage(pair: &Pair, step: u64) -> Result<()> {
    pair.source.rotate_binlog();
    std::fs::write(pair.replica.error_log(), "")?;
    pair.replica
        .drift(format!("DELETE FROM t WHERE id % {step} = 0"));
    let updates =
        (1..=MISSING).map(|number| format!("UPDATE t SET k = k + 1 WHERE id = {};", number * step));
    pair.source.run(updates.collect::<String>());
    catch_up(pair);
    Ok(())
}

/// Rows of real tables, which leaves out the temporary ones behind `SHOW`.
fn rows_read(pair: &Pair) -> u64 {
    pair.source.counter("Rows_read")
}
