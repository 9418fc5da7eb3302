//! Whether the audit keeps up with a replica that applies as fast as it can.

use std::fs;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use sandbox::{BinlogPosition, Pair, Setup, Version};
use serde_json::Value;

use super::Follower;
use crate::Programs;
use crate::measure::print_table;
use crate::repair_run::megabytes;
use crate::sysbench;

const SAMPLE_SPACING: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    /// How long the load lasts, on each flavour
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u64).range(3..))]
    seconds: u64,

    /// The rows in each of the four tables
    #[arg(long, default_value_t = 100_000)]
    rows: u32,
}

struct Sample {
    time: Instant,
    replica: BinlogPosition,
    /// How long ago the replica was first seen beyond the audit's checkpoint.
    lag: Duration,
    resident: u64,
}

pub fn run(programs: &Programs, args: &Args) -> Result<()> {
    let heading = [
        "Server",
        "Source, commits/s",
        "Rows checked/s",
        "Most lag, by thirds",
        "Share of a core",
        "Memory, by thirds",
        "Peak memory",
    ];
    let mut table = vec![heading.map(String::from).to_vec()];
    for version in Version::selected_main() {
        table.push(measure(programs, version, args)?);
    }
    print_table(&table);
    Ok(())
}

fn measure(programs: &Programs, version: Version, args: &Args) -> Result<Vec<String>> {
    let pair = Setup::new(version).workers(4).start();
    sysbench::run(&pair.source, args.rows, &["prepare"])?;
    pair.sync();
    let start = pair.source.binlog_position();
    let from = format!("{}:{}", start.file, start.offset);
    let follower = Follower::start(&programs.tool, &pair, &["--audit", "--from", &from])?;
    let (commits, used) = (pair.source.counter("Com_commit"), follower.cpu_time()?);

    let (began, time) = (Instant::now(), format!("--time={}", args.seconds));
    let mut samples = Vec::new();
    thread::scope(|scope| {
        let load =
            scope.spawn(|| sysbench::run(&pair.source, args.rows, &["--threads=4", &time, "run"]));
        while !load.is_finished() {
            sleep(SAMPLE_SPACING);
            samples.push(sample(&pair, &follower, &samples)?);
        }
        load.join().expect("the load does not panic")
    })?;
    let elapsed = began.elapsed();
    let commits = pair.source.counter("Com_commit") - commits;
    let share = (follower.cpu_time()? - used).div_duration_f64(elapsed);
    let peak = follower.memory("VmHWM")?;

    let summary = follower.stop()?;
    let checked = summary["in-sync"].as_u64().context("no count of rows")?;
    let found = ["repaired", "refused", "deferred"]
        .iter()
        .any(|outcome| summary[outcome] != 0);
    ensure!(checked > 0 && !found, "on a healthy pair: {summary}");

    let by_thirds = |figure: &dyn Fn(&[Sample]) -> String| {
        let thirds = samples.chunks(samples.len().div_ceil(3));
        thirds.map(figure).collect::<Vec<_>>().join(", ")
    };
    Ok(vec![
        version.name().to_owned(),
        format!("{:.0}", commits as f64 / elapsed.as_secs_f64()),
        format!("{:.0}", checked as f64 / elapsed.as_secs_f64()),
        by_thirds(&|third| {
            let most = third.iter().map(|sample| sample.lag).max();
            format!("{:.1} s", most.unwrap_or_default().as_secs_f64())
        }),
        format!("{:.0}%", share * 100.0),
        by_thirds(&|third| {
            megabytes(
                third
                    .iter()
                    .map(|sample| sample.resident)
                    .max()
                    .unwrap_or(0),
            )
        }),
        megabytes(peak),
    ])
}

fn sample(pair: &Pair, follower: &Follower, earlier: &[Sample]) -> Result<Sample> {
    let audited = checkpoint(follower);
    let beyond = earlier
        .iter()
        .find(|sample| Some(&sample.replica) > audited.as_ref());
    Ok(Sample {
        time: Instant::now(),
        replica: pair.channel().status().applied(),
        lag: beyond.map_or(Duration::ZERO, |sample| sample.time.elapsed()),
        resident: follower.memory("VmRSS")?,
    })
}

fn checkpoint(follower: &Follower) -> Option<BinlogPosition> {
    let files = fs::read_dir(follower.home.path().join("state")).ok()?;
    let mut paths = files.flatten().map(|file| file.path());
    let path = paths.find(|path| path.extension().is_some_and(|ending| ending == "json"))?;
    let contents: Value = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
    let next = &contents["state"]["next"];
    Some(BinlogPosition {
        file: next["file"].as_str()?.to_owned(),
        offset: next["offset"].as_u64()?,
    })
}
