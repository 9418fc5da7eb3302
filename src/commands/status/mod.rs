//! `status`: one line and an exit status, as a Nagios plugin gives them. It changes nothing.

mod unhandled;
mod verdict;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use futures_util::future::join_all;
use tokio::time::{Instant, timeout_at};

use crate::connection::{Sql, explain_denial};
use crate::dialect::{Action, BinlogFormat, Dialect};
use crate::model::{ReplicaStatus, ServerFacts};
use crate::monitor::Threads;
use crate::mysql::{
    Chain, Errant, Pair, advise_on_connecting, errant_transactions, hidden_errors_of,
};
use crate::quote;
use crate::record::{ChannelId, UnfinishedRejoin};
use crate::report::Format;
use crate::server::Source;
use crate::session::options::{RecordArgs, parse_duration};
use crate::settings::{ConnectionArgs, Endpoint};
use verdict::{ChannelReading, State, Verdict};

#[derive(clap::Args)]
#[command(
    mut_arg("channel", |it| it.help("Only this replication channel (MariaDB: connection name) [default: all]")),
    mut_arg("state_dir", |it| it.help("The folder in which rejoin keeps its state [default: ~/.st-replication-patcher]")),
    mut_arg("server_id", |it| it.hide(true)),
    mut_arg("binlog_dir", |it| it.hide(true)),
    mut_arg("replicate_rewrite_db", |it| it.hide(true)),
)]
pub struct StatusArgs {
    /// Warn when the replica is further behind than this, beyond any delay that it is set to keep
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration)]
    max_lag: Duration,

    /// Give up after this long; the source and the error log get half of it
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = parse_duration)]
    timeout: Duration,

    /// The replica's error log, in which to count unhandled errors; repeatable [default: its log_error]
    #[arg(long, value_name = "PATH")]
    log_error: Vec<PathBuf>,

    /// Count only the errors that are no older than this, as in 2d
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    since: Option<Duration>,

    #[command(flatten)]
    connection: ConnectionArgs,

    #[command(flatten)]
    records: RecordArgs,
}

pub async fn run(args: StatusArgs) -> ExitCode {
    let verdict = examine(&args).await;
    let verdict = verdict.unwrap_or_else(|error| Verdict::unknown(format!("{error:#}")));
    print(&verdict, args.records.format)
}

/// Nagios takes clap's exit status 2 for CRITICAL, and reads only standard output.
pub fn wrong_usage(error: &clap::Error, arguments: &[String]) -> ExitCode {
    let _ = error.print();
    let is_json = arguments.windows(2).any(|it| it == ["--format", "json"])
        || arguments.iter().any(|it| it == "--format=json");
    let text = error.to_string();
    let cause = text.lines().next().unwrap_or_default();
    let message = format!("wrong usage: {}", cause.trim_start_matches("error: "));
    let format = if is_json { Format::Json } else { Format::Text };
    print(&Verdict::unknown(message), format)
}

fn print(verdict: &Verdict, format: Format) -> ExitCode {
    let line = match format {
        Format::Text => verdict.line(),
        Format::Json => verdict.json().to_string(),
    };
    let printed = super::print((line + "\n").as_bytes());
    printed.map_or(State::Unknown, |()| verdict.state()).into()
}

async fn examine(args: &StatusArgs) -> Result<Verdict> {
    let endpoint = args.connection.replica_endpoint()?;
    let deadline = Instant::now() + args.timeout;
    let reading = by(deadline, &endpoint, read_replica(&endpoint));
    let (mut sql, facts, all) = reading.await?;
    let chosen = choose(&all, args.connection.channel.as_deref(), &endpoint)?;
    let mut visibilities = Vec::new();
    for threads in &chosen {
        let reading = async { Ok(hidden_errors_of(&mut sql, &threads.status.channel).await?) };
        visibilities.push(by(deadline, &endpoint, reading).await);
    }

    // What the replica has said is worth a line, whatever becomes of the rest.
    let deadline = deadline.min(Instant::now() + args.timeout / 2);
    let sources = chosen.iter().map(|threads| {
        let reading = read_source(&args.connection, &threads.status.channel);
        by(deadline, "the source", reading)
    });
    // Records that cannot be read are reported below, where they are needed.
    let known = by(
        deadline,
        "the replica",
        args.records.find_replica(&mut sql, &facts.identity),
    );
    let name = (known.await.ok().flatten()).map_or((&facts.identity).into(), |it| it.names());
    let counting = unhandled::count(sql, &facts, &name, &all, args, deadline);
    let (sources, unhandled) = tokio::join!(join_all(sources), counting);

    let mut verdict = Verdict::new(args.max_lag, all.len() > 1);
    let unhandled = unhandled
        .inspect_err(|error| verdict.unseen("unhandled errors", error, !args.log_error.is_empty()));
    for ((threads, source), visibility) in chosen.into_iter().zip(sources).zip(visibilities) {
        let channel = &threads.status.channel;
        let is_asked_for = args.connection.upstream.is_some();
        let visibility = visibility
            .inspect_err(|error| verdict.unseen("settings that hide errors", error, false))
            .unwrap_or_default();
        let of_source = match visibility.hides_statements {
            true => "errant transactions or skipped statements",
            false => "errant transactions",
        };
        let source = source
            .inspect_err(|error| verdict.unseen(of_source, error, is_asked_for))
            .ok();
        let format =
            (source.as_ref()).and_then(|it| visibility.hiding_format(it.dialect, it.format));
        let hiding = Vec::from_iter(visibility.hiding.into_iter().chain(format));
        let scope = ChannelId::new(name.clone(), channel);
        let rejoin = (args.records.state_dir())
            .and_then(|state| UnfinishedRejoin::find(&state, &scope))
            .inspect_err(|error| verdict.unseen("the state of rejoin", error, true));
        verdict.add(ChannelReading {
            threads: threads.clone(),
            source_drops_updates: source.as_ref().is_some_and(|it| it.chain == Chain::Drops),
            errant: source.map_or(Errant::Unknown, |it| it.errant),
            unhandled: (unhandled.as_ref().ok())
                .and_then(|counts| counts.of(channel))
                .filter(|count| *count > 0 || hiding.is_empty()),
            hiding,
            rejoin: rejoin.ok(),
        });
    }
    if let Some(why) = unhandled.ok().and_then(|counts| counts.incomplete) {
        verdict.unseen("some errors", &why, false);
    }
    Ok(verdict)
}

async fn by<T>(
    deadline: Instant,
    server: impl std::fmt::Display,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let late = |_| anyhow!("{server} did not answer in time; --timeout allows more");
    timeout_at(deadline, work).await.map_err(late)?
}

async fn read_replica(endpoint: &Endpoint) -> Result<(Sql, ServerFacts, Vec<Threads>)> {
    let mut sql = Sql::connect(endpoint).await.map_err(advise_on_connecting)?;
    let facts = ServerFacts::read(&mut sql).await?;
    let statuses = match ReplicaStatus::read_all(&mut sql).await {
        Ok(statuses) => statuses,
        Err(error) => return Err(explain_denial(&mut sql, Action::ReadReplicaStatus, error).await),
    };
    let mut channels = Vec::new();
    for status in statuses {
        channels.push(Threads::of(&mut sql, status).await?);
    }
    Ok((sql, facts, channels))
}

fn choose<'a>(
    all: &'a [Threads],
    wanted: Option<&str>,
    replica: &Endpoint,
) -> Result<Vec<&'a Threads>> {
    ensure!(
        !all.is_empty(),
        "the server at {} is not a replica: it has no source configured; name the replica with --local",
        replica.address
    );
    let is_wanted = |it: &&Threads| wanted.is_none_or(|name| it.status.is_channel(name));
    let chosen = Vec::from_iter(all.iter().filter(is_wanted));
    ensure!(
        !chosen.is_empty(),
        "the replica has no channel {}; --channel takes one of {}",
        quote::string(wanted.unwrap_or_default()),
        Vec::from_iter(all.iter().map(|it| quote::string(&it.status.channel))).join(", ")
    );
    Ok(chosen)
}

struct SourceReading {
    errant: Errant,
    chain: Chain,
    dialect: Dialect,
    format: BinlogFormat,
}

async fn read_source(connection: &ConnectionArgs, channel: &str) -> Result<SourceReading> {
    let connection = ConnectionArgs {
        channel: Some(channel.to_owned()),
        ..connection.clone()
    };
    let mut pair = Pair::discover(&connection).await?;
    let errant = errant_transactions(&mut pair.replica.sql, &mut pair.source.sql, channel).await?;
    Ok(SourceReading {
        errant,
        chain: Chain::of(&mut pair).await?,
        dialect: pair.source.sql.dialect(),
        format: pair.source.binlog_format().await?,
    })
}
