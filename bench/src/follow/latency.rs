//! The time from an error to its repair.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sandbox::{DEADLINE, Pair, Version};

use super::Follower;
use crate::Programs;
use crate::measure::{median, print_table};
use crate::repair_run::require_equal;
use crate::turns::Sample;

/// Each error finds the tool at rest.
const SPACING: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    /// The errors on each flavour
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..))]
    errors: u32,
}

struct Latencies {
    seconds: Vec<f64>,
}

impl Sample for Latencies {
    fn figures(&self) -> Vec<(&'static str, f64)> {
        vec![("median ms", 1e3 * median(self.seconds.clone()))]
    }
}

pub fn run(programs: &Programs, args: &Args) -> Result<()> {
    let mut table = vec![
        ["Server", "Median", "95th percentile", "Slowest"]
            .map(String::from)
            .to_vec(),
    ];
    for version in Version::selected_main() {
        let name = format!("latency, {version}");
        let runs = programs.take_turns(&name, 1, |tool| measure(tool, version, args.errors))?;
        let mut samples: Vec<_> = runs.into_iter().flat_map(|run| run.seconds).collect();
        samples.sort_by(f64::total_cmp);
        let figures = [
            median(samples.clone()),
            samples[samples.len() * 95 / 100],
            samples[samples.len() - 1],
        ];
        let mut row = vec![version.name().to_owned()];
        row.extend(figures.map(|seconds| format!("{:.1} ms", seconds * 1e3)));
        table.push(row);
    }
    print_table(&table);
    Ok(())
}

/// The clock starts before the source is sent the update that the replica will fail on.
fn measure(tool: &Path, version: Version, errors: u32) -> Result<Latencies> {
    let pair = Pair::start(version);
    let rows: Vec<_> = (0..errors).map(|id| format!("({id}, 0)")).collect();
    pair.replicate(format!(
        "CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES {}",
        rows.join(",")
    ));
    pair.replica.drift("DELETE FROM t");
    let follower = Follower::start(tool, &pair, &[])?;
    let (mut source, mut replica) = (pair.source.session(), pair.replica.session());

    let mut samples = Vec::new();
    for id in 0..errors {
        sleep(SPACING);
        let began = Instant::now();
        source.run(format!("UPDATE t SET v = 1 WHERE id = {id}"));
        while replica
            .rows(format!("SELECT 1 FROM t WHERE id = {id}"))
            .is_empty()
        {
            ensure!(began.elapsed() < DEADLINE, "row {id} was not repaired");
            sleep(Duration::from_millis(1));
        }
        samples.push(began.elapsed().as_secs_f64());
    }
    let summary = follower.stop()?;
    ensure!(
        summary["repaired"] == errors,
        "expected {errors} repairs: {summary}"
    );
    require_equal(&pair, "t")?;
    Ok(Latencies { seconds: samples })
}
