//! A `--follow` process beside a replica: how fast it repairs, whether its audit keeps up, and
//! what it costs when nothing happens.

pub mod audit;
pub mod idle;
pub mod latency;

use std::fs::{self, File};
use std::path::Path;
use std::process::Child;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use sandbox::{Pair, spawn_tied, tied_command, wait_until};
use serde_json::Value;
use tempfile::TempDir;

struct Follower {
    child: Child,
    /// On a real disk, so that syncing the saved rows costs what it does in use.
    home: TempDir,
}

impl Follower {
    fn start(tool: &Path, pair: &Pair, arguments: &[&str]) -> Result<Self> {
        let home = tempfile::tempdir()?;
        let log = home.path().join("stderr");
        let mut command = tied_command(tool);
        command
            .env("HOME", home.path())
            .args(["--follow", "--no-defaults", "--format", "json"])
            .args(["--local", &pair.replica.dsn()])
            .args(["--upstream", &pair.source.dsn()])
            .arg("--state-dir")
            .arg(home.path().join("state"))
            .args(arguments)
            .stdout(File::create(home.path().join("stdout"))?)
            .stderr(File::create(&log)?);
        let mut child = spawn_tied(command);
        wait_until("the tool to start", || {
            let said = fs::read_to_string(&log).unwrap_or_default();
            assert!(matches!(child.try_wait(), Ok(None)), "it has ended: {said}");
            said.contains("following")
        });
        Ok(Self { child, home })
    }

    fn proc_file(&self, name: &str) -> Result<String> {
        Ok(fs::read_to_string(format!(
            "/proc/{}/{name}",
            self.child.id()
        ))?)
    }

    /// User and system time of all threads, which the kernel counts in hundredths of a second.
    fn cpu_time(&self) -> Result<Duration> {
        let stat = self.proc_file("stat")?;
        let (_, fields) = stat.rsplit_once(')').context("no process name")?;
        let ticks = fields
            .split_whitespace()
            .skip(11)
            .take(2)
            .map(str::parse::<u64>);
        Ok(Duration::from_millis(10 * ticks.sum::<Result<u64, _>>()?))
    }

    /// `VmRSS` is what is resident now, and `VmHWM` the most that ever was.
    fn memory(&self, field: &str) -> Result<u64> {
        let status = self.proc_file("status")?;
        let line = status.lines().find(|line| line.starts_with(field));
        let kibibytes = line.and_then(|line| line.split_whitespace().nth(1));
        Ok(kibibytes.context("no such field")?.parse::<u64>()? * 1024)
    }

    /// Ends it as a service manager does, and gives its summary.
    fn stop(mut self) -> Result<Value> {
        kill_process(Pid::from_child(&self.child), Signal::TERM)?;
        let status = self.child.wait()?;
        ensure!(status.success(), "the tool failed: {status}");
        let output = fs::read_to_string(self.home.path().join("stdout"))?;
        Ok(serde_json::from_str(
            output.lines().last().context("there is no summary")?,
        )?)
    }
}
