//! The main command: repairs what the replica's errors, or an audit, point at.

mod args;
mod audit;
pub mod backlog;
mod census;
pub mod errors;
mod follow;
pub mod position;
pub mod refusal;
pub mod resume;
pub mod schema;
pub mod triage;

use anyhow::{Result, bail};
use tokio_util::sync::CancellationToken;

use crate::engine::Limit;
use crate::monitor::Monitor;
use crate::report::{Exit, Report};
use crate::session::options::{PolicyArgs, RecordArgs, RepairOn};
use crate::session::{Session, stop_on_signal};
use crate::settings::ConnectionArgs;
use crate::suspects::error_log::KeptPipes;
pub use args::RepairArgs;

impl RepairArgs {
    /// For another command's use of a repair, with the options that all commands share.
    pub fn of(connection: &ConnectionArgs, policy: &PolicyArgs, records: &RecordArgs) -> Self {
        Self {
            log_error: Vec::new(),
            error_filter: None,
            since: None,
            audit: false,
            from: None,
            resume: false,
            repair_schema: false,
            follow: false,
            connection: connection.clone(),
            policy: policy.clone(),
            records: records.clone(),
            keep_saved: None,
            monitor: Default::default(),
        }
    }
}

async fn open(args: &RepairArgs, stop: CancellationToken, monitor: &Monitor) -> Result<Session> {
    Session::open(&args.connection, &args.policy, &args.records, stop, monitor).await
}

pub async fn run(args: RepairArgs) -> Result<Exit> {
    if args.policy.repair_on == Some(RepairOn::Stream) {
        let message = "--repair-on stream is for the proxy subcommand; use local or upstream\n";
        clap::Error::raw(clap::error::ErrorKind::InvalidValue, message).exit();
    }
    let stop = stop_on_signal()?;
    let monitor = Monitor::default();
    let _services = args.monitor.serve(&monitor).await?;
    if args.follow {
        return follow::run(&args, monitor, stop).await;
    }
    let Some(session) = stop
        .run_until_cancelled(open(&args, stop.clone(), &monitor))
        .await
    else {
        match args.policy.limits().reached() {
            Some(limit) => bail!("{limit}"),
            None => bail!("interrupted before anything was done"),
        }
    };
    let mut session = session?;

    let mut report = Report::new(args.records.format, monitor);
    let outcome = once(&mut session, &args, &mut report).await;
    let warnings = &mut report.summary.warnings;
    match session.engine.policy.limits.reached() {
        Some(limit @ Limit::RunTime) => warnings.push(limit.to_string()),
        None if stop.is_cancelled() => {
            warnings.push("the run was interrupted; run again to finish it".to_owned());
        }
        _ => {}
    }
    session.finish(report, outcome).await
}

async fn once(session: &mut Session, args: &RepairArgs, report: &mut Report) -> Result<()> {
    let mut pipes = KeptPipes::default();
    if let Some(max_rows) = args.policy.max_rows.filter(|_| !args.policy.dry_run) {
        let keeping = KeptPipes::keep(&args.log_error);
        let Some(kept) = session.engine.stop.run_until_cancelled(keeping).await else {
            return Ok(());
        };
        pipes = kept?;
        if !census::is_within(max_rows, session, args, &pipes, report).await? {
            return Ok(());
        }
    }
    one_pass(session, args, &pipes, report).await
}

async fn one_pass(
    session: &mut Session,
    args: &RepairArgs,
    pipes: &KeptPipes,
    report: &mut Report,
) -> Result<()> {
    if args.resume {
        // The failed transaction is part of the backlog, and each stop looks at that again.
        report.tell_rows_once();
    }
    if !args.audit {
        return errors::run(session, args, pipes, report).await;
    }
    audit::run(session, args, report).await?;
    if args.resume && !session.engine.stop.is_cancelled() {
        let triage = triage::Triage::new(session, args).await?;
        resume::run(session, &triage, Vec::new(), report).await?;
    }
    Ok(())
}
