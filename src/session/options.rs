//! The options of a run that may write.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::{Span, SpanRelativeTo};
use tracing::debug;

use crate::catalog::Allowed;
use crate::connection::Sql;
use crate::engine::{Limits, Meter, Policy};
use crate::model::Identity;
use crate::mysql::{Pair, Sighting};
use crate::record::{KnownReplica, StateDir};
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

    /// If the source's row disagrees with the source's binlog, copy the row
    #[arg(long)]
    pub trust_upstream: bool,

    #[command(flatten)]
    pub allowed: Allowed,

    /// How long to wait for the replica when a row's right value is not known yet, before deferring it
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = parse_duration)]
    pub wait: Duration,

    /// Where the repair is written [default: local]
    #[arg(long, value_enum, value_name = "PLACE")]
    pub repair_on: Option<RepairOn>,

    /// With --repair-on upstream, go ahead although other replicas cannot be inspected
    #[arg(long, requires = "repair_on")]
    pub allow_unchecked_replicas: bool,

    /// Turn super_read_only off for the repair, and restore it; read_only stays on
    #[arg(long)]
    pub lift_super_read_only: bool,

    /// Write nothing if more rows than this are broken; with --follow or the proxy, stop at this many
    #[arg(long, value_name = "ROWS", help_heading = LIMITS)]
    pub max_rows: Option<u64>,

    /// Write at most this many rows a second
    #[arg(long, value_name = "ROWS", value_parser = parse_rate, help_heading = LIMITS)]
    max_rate: Option<NonZeroU32>,

    /// End the run after this long, as Ctrl-C would
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, help_heading = LIMITS)]
    run_time: Option<Duration>,

    #[arg(skip)]
    meter: Meter,
}

const LIMITS: &str = "Limits";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum RepairOn {
    /// On the replica, with sql_log_bin=0
    Local,
    /// On the source, by deleting and inserting the row unchanged
    Upstream,
    /// In the proxy's stream
    Stream,
}

impl PolicyArgs {
    pub fn policy(&self) -> Policy {
        Policy {
            dry_run: self.dry_run,
            only_compares: false,
            on_contradiction: match self.trust_upstream {
                true => OnContradiction::TrustSelect,
                false => OnContradiction::Refuse,
            },
            filter: self.filter.clone(),
            patience: self.wait,
            limits: self.limits(),
            most_suspects: None,
            needs_replication: false,
        }
    }

    pub fn limits(&self) -> Limits {
        Limits {
            max_rows: self.max_rows,
            max_rate: self.max_rate,
            run_time: self.run_time,
            meter: self.meter.clone(),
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

    /// This MariaDB replica's name in the records, if it is not recognised under a new host name
    #[arg(long, value_name = "NAME")]
    former_identity: Option<String>,
}

impl RecordArgs {
    /// Gives the pair's replica the name that it has in these records. Reads only.
    pub async fn recognise(&self, pair: &mut Pair) -> Result<Option<KnownReplica>> {
        let replica = &mut pair.replica;
        let known = self
            .find_replica(&mut replica.sql, &replica.facts.identity)
            .await?;
        if let Some(known) = &known {
            pair.name_replica(known.names(), known.latest.clone());
        }
        Ok(known)
    }

    /// `None` for MySQL, whose name is its `server_uuid`.
    pub async fn find_replica(
        &self,
        replica: &mut Sql,
        identity: &Identity,
    ) -> Result<Option<KnownReplica>> {
        let Some(now) = Sighting::read(replica, identity).await? else {
            ensure!(
                self.former_identity.is_none(),
                "--former-identity is for MariaDB; MySQL is known by its server_uuid on any host"
            );
            return Ok(None);
        };
        let state = self.state_dir()?;
        let known = match &self.former_identity {
            Some(name) => KnownReplica::named(&state, now, identity, name)?,
            None => KnownReplica::recognise(&state, now)?,
        };
        if known.name != known.latest.identity {
            debug!("the replica, {identity}, is {} in the records", known.name);
        }
        Ok(Some(known))
    }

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

fn parse_rate(text: &str) -> Result<NonZeroU32, &'static str> {
    text.parse()
        .map_err(|_| "expected a whole number from 1 up; leave the option out for no limit")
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
