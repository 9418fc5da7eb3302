//! `decode`: prints or counts the row changes in a binlog.

mod definitions;
mod escape;
mod input;
mod json;
mod notices;
mod pass;
mod range;
mod short;
mod stats;
mod style;
mod tables;
mod text;
mod values;
mod wholeness;

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use protocol::{Event, RowsEvent};

use super::options::parse_duration;
use crate::report::{Exit, Format};
use crate::settings::ConnectionArgs;
use crate::table::TableFilter;
use definitions::Definitions;
use input::{Input, Source};
use notices::Notices;
use pass::Pass;
use range::{Bound, Range, Target};
use style::TableStyle;
use tables::Tables;

/// Output is written in pieces of about this size.
const WRITE_SIZE: usize = 64 * 1024;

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

    /// Text for people, or one JSON object per row change
    #[arg(long, value_enum, default_value = "text")]
    format: Format,

    /// Decode every value, print none, and report rows per table and speed
    #[arg(long)]
    stats: bool,

    /// Wait for new events at the end of the source's log
    #[arg(long, conflicts_with_all = ["files", "at", "stats"])]
    follow: bool,

    /// Do not ask the source for column names and types, which means reading its log to the end
    #[arg(long, requires = "upstream")]
    no_definitions: bool,

    #[command(flatten)]
    connection: ConnectionArgs,
}

/// What becomes of the events.
trait Printer: Send {
    /// Sees each table's style before its first rows.
    fn meet(&mut self, _: &mut TableStyle) {}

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
    fn finish(&mut self, _: &mut Output) {}
}

/// Standard output, which only ever gets whole lines.
#[derive(Default)]
struct Output {
    bytes: Vec<u8>,
    whole_lines: usize,
}

impl Output {
    fn end_line(&mut self) -> io::Result<()> {
        self.bytes.push(b'\n');
        self.whole_lines = self.bytes.len();
        if self.whole_lines >= WRITE_SIZE {
            self.flush()?;
        }
        Ok(())
    }

    fn add_lines(&mut self, lines: &str) {
        self.bytes.extend_from_slice(lines.as_bytes());
        self.whole_lines = self.bytes.len();
    }

    fn flush(&mut self) -> io::Result<()> {
        let lines = &self.bytes[..std::mem::take(&mut self.whole_lines)];
        let written = io::stdout().write_all(lines);
        self.bytes.clear();
        written.map_err(|error| {
            io::Error::new(error.kind(), format!("cannot write the output: {error}"))
        })
    }
}

pub async fn run(args: DecodeArgs) -> Result<Exit> {
    let mut out = Output::default();
    let result = match (args.stats, args.format) {
        (true, format) => decode(&args, stats::Stats::new(format), &mut out).await,
        (false, Format::Json) => decode(&args, json::JsonLines::default(), &mut out).await,
        (false, Format::Text) => {
            decode(&args, text::Text::new(args.tables.clone()), &mut out).await
        }
    };
    let flushed = out.flush();
    match result.and(flushed.map_err(Into::into)) {
        // The reader, such as `head`, has seen enough.
        Err(error) if is_closed_pipe(&error) => Ok(Exit::Clean),
        result => result.map(|()| Exit::Clean),
    }
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let cause = error.downcast_ref::<io::Error>();
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}

async fn decode(args: &DecodeArgs, printer: impl Printer, out: &mut Output) -> Result<()> {
    let source = match args.connection.upstream {
        Some(_) => Some(Source::new(&args.connection, args.follow)?),
        None => None,
    };
    let mut inputs = Input::list(&args.files, source.as_ref(), args.at.is_some())?;
    let from = match args.since {
        Some(age) => {
            let now = match &source {
                Some(source) => source.now().await?,
                None => jiff::Timestamp::now().as_second(),
            };
            Some(Bound::Time(now - age.as_secs() as i64))
        }
        None => args.from.clone(),
    };
    let mut range = Range::new(from.clone(), args.until.clone(), &inputs)?;
    wholeness::warn_of_gaps(inputs.iter().filter_map(Input::name));
    if let Some(target) = &args.at {
        let Some((index, start)) = target.find(&inputs, from.as_ref()).await? else {
            bail!("{}", target.not_found(&inputs));
        };
        inputs.drain(..index);
        range = Range::one_transaction(start);
    }

    let definitions = source.filter(|_| !args.no_definitions);
    let definitions = definitions.map(|source| Definitions::new(source, !args.files.is_empty()));
    let mut pass = Pass {
        range,
        tables: Tables::new(args.tables.clone(), definitions, !args.stats),
        notices: Notices::new(args.stats || args.format == Format::Json),
        printer,
    };
    let result = pass.read(&inputs, out).await;
    out.bytes.truncate(out.whole_lines);
    pass.printer.finish(out);
    out.flush()?;
    pass.notices.finish(result.is_ok());
    result
}
