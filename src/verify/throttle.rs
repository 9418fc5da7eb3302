//! `--duty-cycle`, `--max-lag` and `--max-load`: when the scan gives way to production.

use std::str::FromStr;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use tracing::info;

use super::Options;
use crate::connection::Sql;
use crate::mysql::Pair;
use crate::quote;
use crate::report::Report;
use crate::server::Replica;

const LOOK_EVERY: Duration = Duration::from_millis(250);

/// `Threads_running=25`, or the name alone for a fifth more than at the start.
#[derive(Clone, Debug)]
pub struct MaxLoad {
    variable: String,
    most: Option<u64>,
}

impl FromStr for MaxLoad {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (variable, most) = match text.split_once(['=', ':']) {
            Some((variable, most)) => (variable, most.parse().map(Some)),
            None => (text, Ok(None)),
        };
        let is_name = |it: char| it.is_ascii_alphanumeric() || it == '_';
        match most {
            Ok(most) if !variable.is_empty() && variable.chars().all(is_name) => Ok(Self {
                variable: variable.to_owned(),
                most,
            }),
            _ => Err("expected a status variable and its limit, as in Threads_running=25"),
        }
    }
}

pub struct Throttle {
    max_lag: Option<Duration>,
    /// Each variable with its limit on the source and on the replica.
    max_load: Vec<(String, [u64; 2])>,
    looked_at: Option<Instant>,
    /// In percent.
    duty_cycle: u32,
    /// What the work so far has earned.
    rest: Duration,
}

impl Throttle {
    pub async fn new(pair: &mut Pair, options: &Options) -> Result<Self> {
        let mut max_load = Vec::new();
        for MaxLoad { variable, most } in &options.max_load {
            let source = status(&mut pair.source.sql, variable).await?;
            let replica = status(&mut pair.replica.sql, variable).await?;
            let limit = |now: u64| most.unwrap_or(now.saturating_add(now.div_ceil(5)));
            max_load.push((variable.clone(), [source, replica].map(limit)));
        }
        Ok(Self {
            max_lag: options.max_lag,
            duty_cycle: options.duty_cycle.unwrap_or(100).into(),
            rest: Duration::ZERO,
            max_load,
            looked_at: None,
        })
    }

    pub fn note_work(&mut self, time: Duration) {
        self.rest += time * (100 - self.duty_cycle) / self.duty_cycle;
    }

    pub async fn rest(&mut self, report: &mut Report) {
        while !self.rest.is_zero() {
            let (began, time) = (Instant::now(), self.rest.min(LOOK_EVERY));
            report.flush();
            report.monitor.tick();
            tokio::time::sleep(time).await;
            self.rest = self.rest.saturating_sub(began.elapsed());
        }
    }

    /// Returns once it has rested, and both servers are within the limits.
    pub async fn wait(&mut self, pair: &mut Pair, report: &mut Report) -> Result<()> {
        self.rest(report).await;
        if self.looked_at.is_some_and(|at| at.elapsed() < LOOK_EVERY) {
            return Ok(());
        }
        let mut has_told = false;
        while let Some(excess) = self.excess(pair).await? {
            if !std::mem::replace(&mut has_told, true) {
                info!("pausing, as {excess}");
            }
            report.progress(|| format!("pausing, as {excess}"));
            tokio::time::sleep(LOOK_EVERY).await;
        }
        self.looked_at = Some(Instant::now());
        Ok(())
    }

    async fn excess(&self, pair: &mut Pair) -> Result<Option<String>> {
        if let Some(max_lag) = self.max_lag {
            // A stopped applier has no lag to show, and no pause would help it.
            let status = pair.replica.status().await?;
            let lag = Duration::from_secs(status.seconds_behind.unwrap_or(0));
            if lag.saturating_sub(status.delay) > max_lag {
                return Ok(Some(format!("the replica is {} s behind", lag.as_secs())));
            }
        }
        for (variable, limits) in &self.max_load {
            for (sql, most) in [&mut pair.source.sql, &mut pair.replica.sql]
                .into_iter()
                .zip(limits)
            {
                let now = status(sql, variable).await?;
                if now > *most {
                    let role = sql.endpoint().role;
                    return Ok(Some(format!("{variable} is {now} on the {role}")));
                }
            }
        }
        Ok(None)
    }
}

async fn status(sql: &mut Sql, variable: &str) -> Result<u64> {
    let pattern = quote::string(&variable.replace('_', "\\_"));
    let rows = sql
        .rows(&format!("SHOW GLOBAL STATUS LIKE {pattern}"))
        .await?;
    match rows.first().and_then(|row| row.parse(1)) {
        Some(value) => Ok(value),
        None => bail!(
            "the {} has no status variable {variable} that is a whole number; give --max-load one \
             from SHOW GLOBAL STATUS",
            sql.endpoint().role
        ),
    }
}
