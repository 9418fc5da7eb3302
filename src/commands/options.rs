//! Options that several subcommands share.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::{Span, SpanRelativeTo};

use crate::engine::Policy;
use crate::record::StateDir;
use crate::report::Format;
use crate::rule::OnContradiction;
use crate::table::TableFilter;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Repairs")]
pub struct PolicyArgs {
    /// List each broken row and its planned repair; change and create nothing
    #[arg(long)]
    pub dry_run: bool,

    #[command(flatten)]
    pub filter: TableFilter,

    /// Where the source's row disagrees with its own binlog, take the row
    #[arg(long)]
    pub trust_upstream: bool,

    /// In tables that foreign keys point at, make the repairs that cannot cascade
    #[arg(long)]
    pub allow_inbound_fks: bool,

    /// How long to wait for the replica to make a row provable, before deferring it
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = parse_duration)]
    pub wait: Duration,
}

impl PolicyArgs {
    pub fn policy(&self) -> Policy {
        Policy {
            dry_run: self.dry_run,
            on_contradiction: match self.trust_upstream {
                true => OnContradiction::TrustSelect,
                false => OnContradiction::Refuse,
            },
            filter: self.filter.clone(),
            patience: self.wait,
        }
    }
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Output and records")]
pub struct RecordArgs {
    /// How results are printed
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,

    /// The list of handled and excluded errors [default: ~/.st-replication-patcher.log]
    #[arg(long, value_name = "PATH")]
    patch_log: Option<PathBuf>,

    /// The folder for saved rows and checkpoints [default: ~/.st-replication-patcher]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

impl RecordArgs {
    pub fn patch_log(&self) -> Result<PathBuf> {
        in_home(
            &self.patch_log,
            ".st-replication-patcher.log",
            "--patch-log",
        )
    }

    pub fn state_dir(&self) -> Result<StateDir> {
        in_home(&self.state_dir, ".st-replication-patcher", "--state-dir").map(StateDir::new)
    }
}

fn in_home(given: &Option<PathBuf>, name: &str, option: &str) -> Result<PathBuf> {
    given
        .clone()
        .or_else(|| Some(std::env::home_dir()?.join(name)))
        .with_context(|| format!("this user has no home folder; give {option}"))
}

/// A number of seconds, or a form such as `90s`, `1h30m` or `2d`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);
    let with_units = || {
        let span: Span = text.parse().ok()?;
        let duration = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
        Duration::try_from(duration).ok()
    };
    let duration = text
        .parse()
        .ok()
        .map(Duration::from_secs)
        .or_else(with_units);
    duration
        .map(|duration| duration.min(CENTURY))
        .ok_or_else(|| "expected a duration such as 500ms, 90s, 1h30m or 2d".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_take_units_or_are_seconds() {
        let seconds =
            ["90", "90s", "1h30m", "2d"].map(|text| parse_duration(text).unwrap().as_secs());
        assert_eq!(seconds, [90, 90, 5400, 172_800]);
        assert!(
            ["", "-1s", "soon"]
                .iter()
                .all(|text| parse_duration(text).is_err())
        );
    }
}
