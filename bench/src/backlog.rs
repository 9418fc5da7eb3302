//! Checking a backlog of 1,000,000 row changes, against the time the replica needs to apply it.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use sandbox::{OnError, Pair, Setup, Version};

use crate::Programs;
use crate::measure::{Cost, median, print_table};
use crate::repair_run::{megabytes, orders, repair, require_equal};
use crate::turns::Sample;

/// One row in so many is missing on the replica.
const DAMAGE_STEP: u64 = 1000;

#[derive(clap::Args)]
pub struct Args {
    /// How many rows the backlog updates, each once
    #[arg(long, default_value_t = 1_000_000)]
    rows: u64,

    /// Rows in each transaction
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..))]
    transaction_rows: u64,

    /// Update every Nth row of the table; beyond 1, keys cannot be read as ranges
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    spacing: u64,
}

struct Run {
    cost: Cost,
    checking_seconds: f64,
}

impl Sample for Run {
    fn figures(&self) -> Vec<(&'static str, f64)> {
        let checking = ("seconds of checking", self.checking_seconds);
        [vec![checking], self.cost.figures()].concat()
    }
}

pub fn run(programs: &Programs, args: &Args) -> Result<()> {
    let pair = Setup::new(Version::MariaDb10_11)
        .on_error(OnError::Stop)
        .flag("--innodb-buffer-pool-size=1G")
        .start();
    for server in [&pair.source, &pair.replica] {
        server.drift(orders("t", args.rows * args.spacing));
    }
    let runs = programs.take_turns("backlog", 1, |tool| measure(tool, &pair, args))?;
    let cost = Cost::typical(runs.iter().map(|run| run.cost));
    let checking = median(runs.iter().map(|run| run.checking_seconds));

    let applying = cost.wall_seconds - checking;
    print_table(&[
        [
            "Row changes",
            "Check and repair",
            "Apply",
            "Ratio",
            "Our CPU",
            "Peak memory",
        ]
        .map(String::from)
        .to_vec(),
        vec![
            args.rows.to_string(),
            format!("{checking:.1} s"),
            format!("{applying:.1} s"),
            format!("{:.2}", checking / applying),
            format!("{:.1} s", cost.cpu_seconds),
            megabytes(cost.peak_bytes),
        ],
    ]);
    Ok(())
}

fn measure(tool: &Path, pair: &Pair, args: &Args) -> Result<Run> {
    let spacing = args.spacing;
    pair.replica.drift(format!(
        "DELETE FROM t WHERE id % {} = {spacing}",
        DAMAGE_STEP * spacing
    ));
    pair.source.run(format!(
        "BEGIN NOT ATOMIC FOR n IN 0..{last} DO UPDATE t SET k = k + 1 \
         WHERE id > n * {size} AND id <= (n + 1) * {size} AND id % {spacing} = 0; END FOR; END",
        size = args.transaction_rows * spacing,
        last = args.rows.div_ceil(args.transaction_rows).saturating_sub(1),
    ));
    pair.channel().wait_until_received(&pair.source);
    pair.channel().wait_for_error();

    // The start of the applier divides the run into our part and the replica's.
    let broken = args.rows.div_ceil(DAMAGE_STEP);
    let started = Instant::now();
    let (cost, checking_seconds) = thread::scope(|scope| {
        let run = scope.spawn(|| repair(tool, pair, &["--resume"], "repaired", broken));
        while !run.is_finished() && !pair.channel().status().is_applying() {
            thread::sleep(Duration::from_millis(20));
        }
        let checking = started.elapsed().as_secs_f64();
        (run.join().expect("the run does not panic"), checking)
    });
    let cost = cost?;
    require_equal(pair, "t")?;
    Ok(Run {
        cost,
        checking_seconds,
    })
}
