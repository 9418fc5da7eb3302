//! What a program costs, as the kernel accounts it.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use wait4::Wait4;

#[derive(Clone, Copy, Debug)]
pub struct Cost {
    /// User and system time of all threads. Other work on the machine affects it far less than
    /// it does the wall clock.
    pub cpu_seconds: f64,
    /// The part of it that the first thread took; not a number if the kernel does not tell.
    pub main_thread_seconds: f64,
    pub wall_seconds: f64,
    pub peak_bytes: u64,
}

impl Cost {
    /// The median times of several runs, and the highest peak.
    pub fn typical(runs: impl IntoIterator<Item = Self>) -> Self {
        let runs: Vec<_> = runs.into_iter().collect();
        let median_of = |figure: fn(&Self) -> f64| median(runs.iter().map(figure));
        Self {
            cpu_seconds: median_of(|run| run.cpu_seconds),
            main_thread_seconds: median_of(|run| run.main_thread_seconds),
            wall_seconds: median_of(|run| run.wall_seconds),
            peak_bytes: runs.iter().map(|run| run.peak_bytes).fold(0, u64::max),
        }
    }
}

/// Runs a program to its successful end, and gives its output to `read`.
pub fn run_reading<T>(
    command: &mut Command,
    read: impl FnOnce(&mut dyn BufRead) -> Result<T>,
) -> Result<(Cost, T)> {
    let (cost, output) = run(command.stdout(Stdio::piped()), Some(read))?;
    Ok((cost, output.context("the program has no output")?))
}

/// Runs a program to its successful end, with its output going nowhere.
pub fn run_silent(command: &mut Command) -> Result<Cost> {
    let no_reader = None::<fn(&mut dyn BufRead) -> Result<()>>;
    Ok(run(command.stdout(Stdio::null()), no_reader)?.0)
}

fn run<T>(
    command: &mut Command,
    read: Option<impl FnOnce(&mut dyn BufRead) -> Result<T>>,
) -> Result<(Cost, Option<T>)> {
    let program = command.get_program().display().to_string();
    let started = Instant::now();
    let mut child = command
        .stdin(Stdio::null())
        .spawn()
        .with_context(|| format!("cannot run {program}"))?;
    let output = child
        .stdout
        .take()
        .zip(read)
        .map(|(stdout, read)| read(&mut BufReader::new(stdout)));
    // A process that has ended keeps its statistics until it is reaped.
    let pid = Pid::from_child(&child);
    waitid(
        WaitId::Pid(pid),
        WaitIdOptions::EXITED | WaitIdOptions::NOWAIT,
    )?;
    let wall_seconds = started.elapsed().as_secs_f64();
    let statistics = fs::read_to_string(format!("/proc/{0}/task/{0}/schedstat", child.id()));
    let nanoseconds = statistics
        .ok()
        .and_then(|text| text.split(' ').next()?.parse::<f64>().ok());
    let ended = child.wait4()?;
    ensure!(ended.status.success(), "{program} failed: {}", ended.status);
    let cost = Cost {
        cpu_seconds: (ended.rusage.utime + ended.rusage.stime).as_secs_f64(),
        main_thread_seconds: nanoseconds.unwrap_or(f64::NAN) / 1e9,
        wall_seconds,
        peak_bytes: ended.rusage.maxrss,
    };
    Ok((cost, output.transpose()?))
}

pub fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    let mut samples: Vec<_> = samples.into_iter().collect();
    samples.sort_by(f64::total_cmp);
    (samples[(samples.len() - 1) / 2] + samples[samples.len() / 2]) / 2.0
}

/// Prints a Markdown table whose columns line up.
pub fn print_table(rows: &[Vec<String>]) {
    let width = |column: usize| rows.iter().map(|row| row[column].len()).fold(3, usize::max);
    let widths: Vec<_> = (0..rows[0].len()).map(width).collect();
    let rule: Vec<_> = widths.iter().map(|&width| "-".repeat(width)).collect();
    println!();
    for row in [&rows[0], &rule].into_iter().chain(&rows[1..]) {
        let cells = row
            .iter()
            .zip(&widths)
            .map(|(cell, &width)| format!("{cell:width$}"));
        println!("| {} |", cells.collect::<Vec<_>>().join(" | "));
    }
}
