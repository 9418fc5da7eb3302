//! How often the source has to read its binlog for a run that takes several rounds.

use std::path::Path;

use anyhow::{Context, Result};
use sandbox::{OnError, Pair, Setup, Version};

use crate::Programs;
use crate::measure::{Cost, median, print_table};
use crate::repair_run::{catch_up, megabytes, repair, require_equal};
use crate::turns::Sample;

#[derive(clap::Args)]
pub struct Args {
    /// The errors in the larger run; a round takes 100,000
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(10..))]
    errors: u64,

    /// The rows in the larger backlog and audit; a round takes 1,250,000 and 500,000
    #[arg(long, default_value_t = 5_000_000, value_parser = clap::value_parser!(u64).range(100_000..))]
    rows: u64,
}

struct Run {
    cost: Cost,
    /// The bytes that the source read meanwhile, over those of the binlog.
    reads: f64,
}

impl Sample for Run {
    fn figures(&self) -> Vec<(&'static str, f64)> {
        [
            self.cost.figures(),
            vec![("reads of the binlog", self.reads)],
        ]
        .concat()
    }
}

pub fn run(programs: &Programs, args: &Args) -> Result<()> {
    type Scenario = fn(&Path, u64) -> Result<Run>;
    let scenarios: [(&str, u64, Scenario); 3] = [
        ("errors", args.errors, errors),
        ("audit", args.rows, audit),
        ("backlog", args.rows, backlog),
    ];
    let header = [
        "Run",
        "Rows",
        "Reads of the binlog",
        "Seconds",
        "CPU seconds",
        "Peak memory",
    ];
    let mut table = vec![header.map(String::from).to_vec()];
    for (name, most, scenario) in scenarios {
        for rows in [most / 10, most] {
            let title = format!("rounds, {name}, {rows}");
            let runs = programs.take_turns(&title, 1, |tool| scenario(tool, rows))?;
            let cost = Cost::typical(runs.iter().map(|run| run.cost));
            table.push(vec![
                name.to_owned(),
                rows.to_string(),
                format!("{:.2}", median(runs.iter().map(|run| run.reads))),
                format!("{:.1}", cost.wall_seconds),
                format!("{:.1}", cost.cpu_seconds),
                megabytes(cost.peak_bytes),
            ]);
        }
    }
    print_table(&table);
    Ok(())
}

/// Each row is missing, and has had an update of its own.
fn errors(tool: &Path, rows: u64) -> Result<Run> {
    let pair = start(OnError::Skip, rows);
    pair.replica.drift("TRUNCATE t");
    update_all(&pair, rows, 1);
    catch_up(&pair);
    measure(tool, &pair, &[], rows)
}

fn audit(tool: &Path, rows: u64) -> Result<Run> {
    let pair = start(OnError::Stop, rows);
    update_all(&pair, rows, 1000);
    catch_up(&pair);
    let wrong = spread_damage(&pair, rows);
    measure(tool, &pair, &["--audit"], wrong)
}

fn backlog(tool: &Path, rows: u64) -> Result<Run> {
    let pair = start(OnError::Stop, rows);
    let missing = spread_damage(&pair, rows);
    update_all(&pair, rows, 1000);
    pair.channel().wait_until_received(&pair.source);
    pair.channel().wait_for_error();
    measure(tool, &pair, &["--resume"], missing)
}

/// The table is narrow, so that millions of rows are quick to set up and stay in memory.
fn start(on_error: OnError, rows: u64) -> Pair {
    let setup = Setup::new(Version::MariaDb10_11).on_error(on_error);
    let pair = setup.flag("--innodb-buffer-pool-size=1G").start();
    for server in [&pair.source, &pair.replica] {
        server.drift(format!(
            "CREATE TABLE t (id INT PRIMARY KEY, k INT NOT NULL); \
             SET unique_checks = 0, foreign_key_checks = 0; \
             INSERT INTO t SELECT seq, 0 FROM seq_1_to_{rows}"
        ));
    }
    pair
}

/// Gives every round something to repair. Returns how many rows the replica has lost.
fn spread_damage(pair: &Pair, rows: u64) -> u64 {
    let ids: Vec<_> = (1..=rows)
        .step_by(10_000)
        .map(|id| id.to_string())
        .collect();
    pair.replica
        .drift(format!("DELETE FROM t WHERE id IN ({})", ids.join(",")));
    ids.len() as u64
}

fn update_all(pair: &Pair, rows: u64, per_transaction: u64) {
    const STRIDE: u64 = 1000;
    let (mut session, transactions) = (pair.source.session(), rows.div_ceil(per_transaction));
    for first in (0..transactions).step_by(STRIDE as usize) {
        let last = transactions.min(first + STRIDE) - 1;
        session.run(format!(
            "FOR n IN {first}..{last} DO UPDATE t SET k = 1 \
             WHERE id BETWEEN n * {per_transaction} + 1 AND (n + 1) * {per_transaction}; END FOR"
        ));
    }
}

fn measure(tool: &Path, pair: &Pair, arguments: &[&str], repairs: u64) -> Result<Run> {
    let sizes = pair.source.binlogs().into_iter();
    let logged = sizes.map(|file| Ok(file.metadata()?.len()));
    let logged: u64 = logged.sum::<Result<_>>()?;
    let before = bytes_read(pair)?;
    let cost = repair(tool, pair, arguments, "repaired", repairs)?;
    let reads = (bytes_read(pair)? - before) as f64 / logged as f64;
    require_equal(pair, "t")?;
    Ok(Run { cost, reads })
}

/// What the source has read from files. Its table is in memory, so that is its binlog.
fn bytes_read(pair: &Pair) -> Result<u64> {
    let counters = std::fs::read_to_string(format!("/proc/{}/io", pair.source.pid()))?;
    let line = counters.lines().find_map(|it| it.strip_prefix("rchar: "));
    Ok(line.context("the kernel counts no reads")?.parse()?)
}
