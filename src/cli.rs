//! The command line, and the way from it to an exit status.

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::error::{ContextKind, ContextValue};
use clap::{ArgAction, CommandFactory, Parser};
use tracing::level_filters::LevelFilter;

use crate::commands::{check, decode, packaging, proxy, rejoin, repair, status, undo, verify};
use crate::fake_replica::StreamError;
use crate::model::ClusterMember;
use crate::proxy::setup::UnsafeSetup;
use crate::report::{Exit, printable, shows_colour};
use crate::secrets::without_dsn_passwords;
use crate::settings::with_dsn_tables;
use crate::usage;

const EXAMPLES: &str = "\
Examples:
  # On the replica's host: list what is broken
  st-replication-patcher --dry-run
  # Repair it
  st-replication-patcher
  # Start a stopped SQL thread, and get it through its errors
  st-replication-patcher --resume
  # Also through a missing table, or DDL that is already there
  st-replication-patcher --resume --repair-schema
  # Check every row that changed in the last two days
  st-replication-patcher --audit --since 2d
  # Keep checking and repairing
  st-replication-patcher --follow --audit
  # From another host
  st-replication-patcher --local h=db2,u=dba --upstream u=dba --ask-pass --log-error db2.err

Exit status:
  0  nothing that was looked at is left broken
  1  the run failed
  2  wrong usage
  3  something was refused or deferred, or errors could not be seen
  4  --dry-run found rows to repair";

const CHECK_EXAMPLES: &str = "\
Examples:
  # On the replica's host
  st-replication-patcher check
  # From another host
  st-replication-patcher check --local h=db2,u=dba --upstream u=dba --ask-pass

Exit status:
  0  no problem was found
  1  the servers cannot be reached, or are not a pair
  2  wrong usage
  3  there is a problem";

const STATUS_EXAMPLES: &str = "\
Examples:
  # On the replica's host
  st-replication-patcher status
  # From a monitoring host, with the logins in option files
  st-replication-patcher status --local F=replica.cnf --upstream F=source.cnf --max-lag 1m
  # For a script
  st-replication-patcher status --format json

Exit status:
  0  OK
  1  WARNING: lag, errant transactions, unhandled errors, or a thread stopped without an error
  2  CRITICAL: a thread has failed, or a rejoin is unfinished
  3  UNKNOWN: wrong usage, or the state cannot be read";

const VERIFY_EXAMPLES: &str = "\
Examples:
  # Is this replica right? Changes nothing
  st-replication-patcher verify
  # Repair what differs in one schema
  st-replication-patcher verify --repair --tables 'shop.%'
  # Also the busy tables of a source with binlog_format=MIXED
  st-replication-patcher verify --pause-applier
  # Two replicas, for ever, with metrics
  st-replication-patcher verify --follow --local h=db2 --local h=db3 --metrics-listen 9306
  # Pause while the servers are busy
  st-replication-patcher verify --max-lag 10s --max-load Threads_running=25

Exit status:
  0  every table is equal or repaired
  1  the run failed
  2  wrong usage
  3  something could not be compared (unproven), or was refused
  4  differences were found";

const REJOIN_EXAMPLES: &str = "\
Examples:
  # What is wrong, and what would be done? Changes nothing
  st-replication-patcher rejoin --dry-run
  # The source has purged the binlog that the replica needs
  st-replication-patcher rejoin
  # The same, with copies of the purged files
  st-replication-patcher rejoin --binlog-dir /backup/binlogs
  # The old primary after a failover, once it is pointed at the new one
  st-replication-patcher rejoin --discard-errant

Exit status:
  0  replication runs and the data is proven equal, or there was nothing to do
  1  the run failed
  2  wrong usage
  3  refused, or not finished; run it again
  4  --dry-run found something to do";

const PROXY_EXAMPLES: &str = "\
Examples:
  # Repair over SQL, while the transaction waits in the proxy
  st-replication-patcher proxy --listen 3307 --upstream h=db1,u=dba --ask-pass
  # Put the repairs into the stream
  st-replication-patcher proxy --listen 3307 --upstream F=source.cnf --repair-on stream";

const UNDO_EXAMPLES: &str = "\
Examples:
  # List the runs
  st-replication-patcher undo
  # List what the latest one overwrote
  st-replication-patcher undo last --dry-run
  # Put it back
  st-replication-patcher undo last";

const DECODE_EXAMPLES: &str = "\
Examples:
  # One table's changes
  st-replication-patcher decode binlog.000042 --tables shop.orders
  # Rows per table
  st-replication-patcher decode binlog.000042 --stats
  # The transaction that an error names
  st-replication-patcher decode --upstream h=db1,u=dba --ask-pass --at binlog.000042:1570
  # The largest transactions of the last hour
  st-replication-patcher decode --upstream h=db1,u=dba --ask-pass --since 1h --stats --top 5
  # SQL that undoes one of them
  st-replication-patcher decode --upstream h=db1,u=dba --ask-pass --at 0-1-907 --flashback";

/// Repairs the rows that a MySQL or MariaDB replica's errors point at, from its source's binlog
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,

    /// List every row that is in sync, and log more on standard error
    #[arg(short, long, action = ArgAction::Count, global = true)]
    verbose: u8,

    #[command(flatten)]
    repair: repair::RepairArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Can this replica be repaired, and is anything wrong with it or its source? Changes nothing
    #[command(after_help = CHECK_EXAMPLES)]
    Check(check::CheckArgs),
    /// Is replication healthy? One line and an exit status, as a Nagios plugin gives. Changes nothing
    #[command(after_help = STATUS_EXAMPLES)]
    Status(status::StatusArgs),
    /// Compare whole tables with the source at the replica's position, live and without locks
    #[command(after_help = VERIFY_EXAMPLES)]
    Verify(Box<verify::VerifyArgs>),
    /// Bring back a replica that cannot go on from its position, copying only the rows that differ
    #[command(after_help = REJOIN_EXAMPLES)]
    Rejoin(Box<rejoin::RejoinArgs>),
    /// Stand between source and replica, and repair rows before the replica can fail on them
    #[command(after_help = PROXY_EXAMPLES)]
    Proxy(Box<proxy::ProxyArgs>),
    /// List past runs, or put back the rows that one of them overwrote
    #[command(after_help = UNDO_EXAMPLES)]
    Undo(undo::UndoArgs),
    /// Print the row changes in a binlog, from files or from a source
    #[command(after_help = DECODE_EXAMPLES)]
    Decode(decode::DecodeArgs),
    /// Print a shell's completion script
    Completions {
        /// The shell to print it for
        shell: clap_complete::Shell,
    },
    /// Write the man pages into a folder
    #[command(hide = true)]
    ManPages { folder: PathBuf },
}

/// Runs the program with the process's arguments.
pub fn run() -> ExitCode {
    let arguments = with_dsn_tables(&Cli::command(), std::env::args_os().collect());
    let cli = match arguments.and_then(Cli::try_parse_from) {
        Ok(cli) => cli,
        Err(error) => return wrong_usage(error),
    };
    start_logging(cli.verbose);
    // The work is a chain of round trips, and handing each to another thread would double its cost.
    let outcome = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(Into::into)
        .and_then(|runtime| {
            let outcome = runtime.block_on(dispatch(cli));
            // A read of standard input cannot be cancelled, and must not hold up the exit.
            runtime.shutdown_background();
            outcome
        });
    outcome.unwrap_or_else(|error| fail(&error).into())
}

/// Also for `--help` and `--version`.
fn wrong_usage(error: clap::Error) -> ExitCode {
    let arguments = std::env::args_os().map(|it| it.to_string_lossy().into_owned());
    let arguments = Vec::from_iter(arguments);
    let is_status = |word: &String| word == "status";
    // Options that stand before a subcommand are an error of their own.
    let is_for_status = arguments.get(1).is_some_and(is_status)
        || matches!(error.get(ContextKind::InvalidSubcommand), Some(ContextValue::String(word)) if is_status(word));
    let error = usage::explain(error, &Cli::command(), &arguments);
    match is_for_status && error.use_stderr() {
        true => status::wrong_usage(&error, &arguments),
        false => error.exit(),
    }
}

async fn dispatch(cli: Cli) -> Result<ExitCode> {
    let exit = match cli.command {
        Some(Command::Status(args)) => return Ok(status::run(args).await),
        None => repair::run(cli.repair).await,
        Some(Command::Proxy(args)) => proxy::run(*args).await,
        Some(Command::Check(args)) => check::run(args).await,
        Some(Command::Verify(args)) => verify::run(*args).await,
        Some(Command::Rejoin(args)) => rejoin::run(*args).await,
        Some(Command::Undo(args)) => undo::run(args).await,
        Some(Command::Decode(args)) => decode::run(args).await,
        Some(Command::Completions { shell }) => packaging::completions(Cli::command(), shell),
        Some(Command::ManPages { folder }) => packaging::man_pages(Cli::command(), &folder),
    };
    exit.map(ExitCode::from)
}

fn fail(error: &anyhow::Error) -> Exit {
    let lines: Vec<String> = without_dsn_passwords(&format!("{error:#}"))
        .lines()
        .map(printable)
        .collect();
    // Standard error may be closed, and `eprintln!` would panic.
    let _ = io::Write::write_all(
        &mut io::stderr(),
        format!("error: {}\n", lines.join("\n")).as_bytes(),
    );
    let is_refusal = error.downcast_ref().is_some_and(StreamError::is_refusal);
    match is_refusal || error.is::<ClusterMember>() || error.is::<UnsafeSetup>() {
        true => Exit::Unsettled,
        false => Exit::Failed,
    }
}

fn start_logging(verbosity: u8) {
    let level = match verbosity {
        0 => LevelFilter::INFO,
        1 => LevelFilter::DEBUG,
        _ => LevelFilter::TRACE,
    };
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_ansi(shows_colour(&io::stderr()))
        .with_target(false)
        .with_max_level(level)
        .log_internal_errors(false)
        .init();
}
