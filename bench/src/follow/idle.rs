//! What following costs while nothing is written.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use sandbox::{Pair, Version};

use super::Follower;
use crate::Programs;
use crate::measure::print_table;
use crate::repair_run::megabytes;

#[derive(clap::Args)]
pub struct Args {
    /// How long the process is watched, on each flavour
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(1..))]
    seconds: u64,
}

pub fn run(programs: &Programs, args: &Args) -> Result<()> {
    let mut table = vec![
        ["Server", "Share of a core", "Memory"]
            .map(String::from)
            .to_vec(),
    ];
    for version in Version::selected_main() {
        let pair = Pair::start(version);
        let follower = Follower::start(
            &programs.tool,
            &pair,
            &["--audit", "--metrics-listen", "127.0.0.1:0"],
        )?;
        let (began, used) = (Instant::now(), follower.cpu_time()?);
        sleep(Duration::from_secs(args.seconds));
        let share = (follower.cpu_time()? - used).div_duration_f64(began.elapsed());
        table.push(vec![
            version.name().to_owned(),
            format!("{:.2}%", share * 100.0),
            megabytes(follower.memory("VmRSS")?),
        ]);
        follower.stop()?;
    }
    print_table(&table);
    Ok(())
}
