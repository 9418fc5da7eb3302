//! Runs a measurement several times, taking turns with the program that `--against` names.

use std::path::Path;

use anyhow::Result;

use crate::Programs;
use crate::measure::{Cost, median};

/// What one run yields.
pub trait Sample {
    /// The figures to compare, each under its name. Less is better.
    fn figures(&self) -> Vec<(&'static str, f64)>;
}

impl Sample for Cost {
    fn figures(&self) -> Vec<(&'static str, f64)> {
        vec![
            ("seconds", self.wall_seconds),
            ("CPU seconds", self.cpu_seconds),
            ("peak MB", self.peak_bytes as f64 / 1e6),
        ]
    }
}

impl Programs {
    /// A comparison with another build leaves the slow peers out.
    pub fn has_peers(&self) -> bool {
        self.against.is_none()
    }

    /// Our samples, of which there is at least one. `--runs` overrides `runs`.
    pub fn take_turns<S: Sample>(
        &self,
        name: &str,
        runs: u32,
        mut measure: impl FnMut(&Path) -> Result<S>,
    ) -> Result<Vec<S>> {
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for run in 0..self.runs.unwrap_or(runs) {
            // Whoever goes second finds the caches warm, so each does in turn.
            for is_ours in [run % 2 == 0, run % 2 == 1] {
                match &self.against {
                    _ if is_ours => ours.push(measure(&self.tool)?),
                    Some(other) => theirs.push(measure(other)?),
                    None => {}
                }
            }
        }
        if !theirs.is_empty() {
            println!("{name}, against the other program:");
            for (index, (figure, _)) in ours[0].figures().iter().enumerate() {
                let [ours, theirs] = [&ours, &theirs]
                    .map(|samples| median(samples.iter().map(|it| it.figures()[index].1)));
                let ratio = ours / theirs;
                println!("  {figure:20} {ours:10.3} / {theirs:10.3} = {ratio:.2}");
            }
        }
        Ok(ours)
    }
}
