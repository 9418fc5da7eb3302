//! `decode`: prints or counts the row changes in a binlog.

mod definitions;
mod escape;
mod fast_json;
mod input;
mod json;
mod output;
mod pass;
mod range;
mod snippet;
mod sql;
mod statement;
mod stats;
mod style;
mod tables;
mod text;
mod threads;
mod top;
mod truncation;
mod values;
mod warnings;

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use protocol::{Event, FormatDescription, RowsEvent};

use crate::connection::Sql;
use crate::fake_replica::{Persistence, StreamOptions};
use crate::mysql::RemoteBinlog;
use crate::report::{Exit, printable};
use crate::session::options::parse_duration;
use crate::settings::ConnectionArgs;
use crate::table::TableFilter;
use definitions::Definitions;
use input::Input;
use output::Output;
use pass::Pass;
use range::{Bound, Range, Target};
use sql::{Direction, Refused, SqlScript};
use style::TableStyle;
use tables::Tables;
use warnings::Warnings;

#[derive(Debug, clap::Args)]
#[command(
    group(clap::ArgGroup::new("input").args(["files", "upstream"]).required(true).multiple(true)),
    mut_arg("upstream", |arg| arg.help("The source to read, or with FILE, to take column names from")),
    mut_arg("local", |arg| arg.hide(true).conflicts_with("input")),
    mut_arg("channel", |arg| arg.hide(true).conflicts_with("input")),
)]
pub struct DecodeArgs {
    /// Binlogs or relay logs, plain or gzipped; - is standard input
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Begin with the first transaction at or after this position or UTC time [default: the oldest]
    #[arg(long, value_name = "FILE[:POS]|TIME")]
    from: Option<Bound>,

    /// Begin this long ago, such as 90s, 15m or 2d
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, conflicts_with = "from")]
    since: Option<Duration>,

    /// Stop before the first transaction at or after this position or UTC time
    #[arg(long, value_name = "FILE[:POS]|TIME")]
    until: Option<Bound>,

    /// Show only the transaction that an error names
    #[arg(long, value_name = "FILE:END_LOG_POS|GTID", conflicts_with = "until")]
    at: Option<Target>,

    #[command(flatten)]
    tables: TableFilter,

    /// How to print the row changes
    #[arg(
        long,
        value_enum,
        default_value = "text",
        default_value_if("flashback", "true", "sql")
    )]
    format: Format,

    /// Print SQL that undoes the changes, last first
    #[arg(long, conflicts_with_all = ["stats", "follow"])]
    flashback: bool,

    /// Decode every value, print none, and report rows per table and speed
    #[arg(long)]
    stats: bool,

    /// With --stats, also list the N transactions that changed the most rows
    #[arg(long, value_name = "N", requires = "stats", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    top: Option<u32>,

    /// Decode files on this many threads; the output is the same [default: the cores, up to 8]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=64))]
    threads: Option<u8>,

    /// Wait for new events at the end of the source's log
    #[arg(long, conflicts_with_all = ["files", "at", "stats"])]
    follow: bool,

    /// Do not ask the source for column names and types, which means reading its log to the end
    #[arg(long, requires = "upstream")]
    no_definitions: bool,

    #[command(flatten)]
    connection: ConnectionArgs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// For people
    Text,
    /// One object a line
    Json,
    /// Statements that redo the changes, for the mysql client
    Sql,
}

impl DecodeArgs {
    /// What clap cannot check, as it depends on the value of `--format`.
    fn conflict(&self) -> Option<&'static str> {
        match self.format {
            Format::Sql if self.stats => Some("--stats prints text or json, not sql"),
            Format::Sql if self.follow => {
                Some("--format sql prints nothing before the range ends, so it cannot --follow")
            }
            Format::Text | Format::Json if self.flashback => {
                Some("--flashback prints SQL; leave --format out")
            }
            _ => None,
        }
    }
}

/// What becomes of the events.
trait Printer: Send + Sized + 'static {
    /// Sees every format description, also before the range.
    fn format(&mut self, _: &FormatDescription) {}

    /// Sees each table's style before its first rows.
    fn add_table(&mut self, _: &mut TableStyle) {}

    /// Sees every event in the range, before [`Self::rows`] does.
    fn event(&mut self, _: &Event, _: &mut Output) -> Result<()> {
        Ok(())
    }

    /// Sees the rows events of the selected tables.
    fn rows(
        &mut self,
        event: &Event,
        rows: &RowsEvent,
        style: &TableStyle,
        out: &mut Output,
    ) -> Result<()>;

    /// Runs last, also after a failure.
    fn finish(&mut self, _: &mut Output) -> Result<()> {
        Ok(())
    }

    /// A printer for another thread, as if between two transactions. `None` keeps to one thread.
    fn fork(&self) -> Option<Self> {
        None
    }

    /// Tells a fork that it begins inside a transaction, of which some rows have been shown.
    fn assume_shown_rows(&mut self) {}

    /// Whether this printer would go on just as a fork that was, or was not, told so.
    fn is_as_assumed(&self, _shown_rows: bool) -> bool {
        true
    }

    /// Goes on from where a fork stopped.
    fn join(&mut self, later: Self) {
        *self = later;
    }
}

pub async fn run(args: DecodeArgs) -> Result<Exit> {
    if let Some(conflict) = args.conflict() {
        clap::Error::raw(
            clap::error::ErrorKind::ArgumentConflict,
            format!("{conflict}\n"),
        )
        .exit();
    }
    let mut out = Output::default();
    let result = match args.format {
        format if args.stats => {
            let stats = stats::Stats::new(format, args.top.map(|count| count as usize));
            decode(&args, stats, &mut out).await.map(drop)
        }
        Format::Json => decode(&args, json::JsonLines::default(), &mut out)
            .await
            .map(drop),
        Format::Text => decode(&args, text::Text::new(args.tables.clone().into()), &mut out)
            .await
            .map(drop),
        Format::Sql => print_sql(&args, &mut out).await,
    };
    let flushed = out.flush();
    match result.and(flushed.map_err(Into::into)) {
        // The reader, such as `head`, has seen enough.
        Err(error) if is_closed_pipe(&error) => Ok(Exit::Clean),
        Err(error) if error.is::<Refused>() => {
            _ = writeln!(io::stderr(), "error: {}", printable(&error.to_string()));
            Ok(Exit::Unsettled)
        }
        result => result.map(|()| Exit::Clean),
    }
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let cause = error.downcast_ref::<io::Error>();
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}

async fn print_sql(args: &DecodeArgs, out: &mut Output) -> Result<()> {
    let direction = if args.flashback {
        Direction::Undo
    } else {
        Direction::Redo
    };
    let pass = decode(args, SqlScript::new(direction, args.tables.clone()), out).await?;
    pass.printer
        .print(pass.tables.definitions.as_ref(), out)
        .await
}

async fn decode<P: Printer>(args: &DecodeArgs, printer: P, out: &mut Output) -> Result<Pass<P>> {
    let mut options = StreamOptions::from_args(&args.connection);
    if args.follow {
        (options.follow, options.persistence) = (true, Persistence::Endless);
    }
    let source = match args.connection.upstream {
        Some(_) => Some(RemoteBinlog {
            endpoint: args.connection.lone_source_endpoint()?,
            options,
        }),
        None => None,
    };
    let mut inputs = Input::list(&args.files, source.as_ref(), args.at.is_some())?;
    let from = match args.since {
        Some(age) => {
            let now = match &source {
                // Its clock stamps the events.
                Some(source) => {
                    let mut sql = Sql::connect(&source.endpoint).await?;
                    let row = sql.row("SELECT UNIX_TIMESTAMP()").await?;
                    row.parse(0).context("the source did not tell its time")?
                }
                None => jiff::Timestamp::now().as_second(),
            };
            Some(Bound::Time(now - age.as_secs() as i64))
        }
        None => args.from.clone(),
    };
    let mut range = Range::new(from.clone(), args.until.clone(), &inputs)?;
    for gap in truncation::gaps(inputs.iter().filter_map(Input::name)) {
        ensure!(args.format != Format::Sql, Refused(gap));
        tracing::warn!("{gap}");
    }
    if let Some(target) = &args.at {
        let Some((index, start)) = target.find(&inputs, from.as_ref()).await? else {
            bail!("{}", target.not_found(&inputs));
        };
        inputs.drain(..index);
        range = Range::one_transaction(start);
    }

    let definitions = source.filter(|_| !args.no_definitions);
    let (has_files, is_sql) = (!args.files.is_empty(), args.format == Format::Sql);
    let definitions = definitions.map(|source| Definitions::new(source, has_files, is_sql));
    let mut pass = Pass {
        range,
        tables: Tables::new(args.tables.clone().into(), definitions, !args.stats),
        warnings: Warnings::new(args.stats || args.format == Format::Json),
        truncation: Default::default(),
        printer,
    };
    let threads = args
        .threads
        .map_or_else(threads::default_count, usize::from);
    let result = pass.read(&inputs, threads, out).await;
    out.line.clear();
    pass.printer.finish(out)?;
    out.flush()?;
    pass.warnings.finish(result.is_ok());
    result.map(|()| pass)
}
