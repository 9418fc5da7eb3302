//! What a second thread gains on JSON, and how much of the work no further thread could take.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::ROUNDS;
use crate::Programs;
use crate::measure::{Cost, median, run_silent};

pub struct Scaling {
    /// Wall-clock seconds on one thread, and on two.
    pub seconds: [f64; 2],
    /// The main thread's share of the CPU time, beside two workers.
    pub serial_share: f64,
    pub peak_bytes: u64,
}

pub fn measure(programs: &Programs, file: &Path) -> Result<Scaling> {
    let mut costs: [Vec<Cost>; 2] = Default::default();
    for _ in 0..ROUNDS {
        for (threads, costs) in ["1", "2"].into_iter().zip(&mut costs) {
            let mut command = Command::new(&programs.tool);
            command.args(["decode", "--format=json", "--threads", threads]);
            costs.push(run_silent(command.arg(file))?);
        }
    }
    let shares = costs[1]
        .iter()
        .map(|cost| cost.main_thread_seconds / cost.cpu_seconds);
    Ok(Scaling {
        serial_share: median(shares),
        peak_bytes: costs[1]
            .iter()
            .map(|cost| cost.peak_bytes)
            .fold(0, u64::max),
        seconds: costs.map(|costs| median(costs.iter().map(|cost| cost.wall_seconds))),
    })
}
