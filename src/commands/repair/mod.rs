//! The main command: repairs what the replica's errors, or an audit, point at.

mod args;
mod audit;
mod errors;
mod triage;

use anyhow::{Result, bail};

use super::session::{Session, stop_on_signal};
use crate::monitor::Monitor;
use crate::report::{Exit, Report};
pub use args::RepairArgs;

pub async fn run(args: RepairArgs) -> Result<Exit> {
    let stop = stop_on_signal()?;
    let opening = Session::open(&args.connection, &args.policy, &args.records, stop.clone());
    let Some(session) = stop.run_until_cancelled(opening).await else {
        bail!("interrupted before anything was done");
    };
    let mut session = session?;

    let mut report = Report::new(args.records.format, Monitor::default());
    let outcome = match args.audit {
        true => audit::run(&mut session, &args, &mut report).await,
        false => errors::run(&mut session, &args, &mut report).await,
    };
    if stop.is_cancelled() {
        report
            .summary
            .warnings
            .push("the run was interrupted; run again to finish it".to_owned());
    }
    session.finish(report, outcome).await
}
