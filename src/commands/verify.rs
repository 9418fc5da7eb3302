//! `verify`: compares whole tables, and repairs them if asked to.

use anyhow::{Result, bail};

use crate::engine::Limit;
use crate::events::Outcome;
use crate::monitor::Monitor;
use crate::record::StateDir;
use crate::report::{Exit, Report};
use crate::session::options::{PolicyArgs, RecordArgs, RepairOn};
use crate::session::{Session, stop_on_signal};
use crate::settings::ConnectionArgs;
use crate::verify;

#[derive(Clone, Debug, clap::Args)]
#[command(
    mut_arg("dry_run", |it| it.help("With --repair, list what would be repaired and what refused")),
    mut_arg("repair_on", |it| it.hide(true)),
    mut_arg("allow_unchecked_replicas", |it| it.hide(true)),
)]
pub struct VerifyArgs {
    /// Also repair the rows that differ
    #[arg(long)]
    repair: bool,

    #[command(flatten)]
    options: verify::Options,

    #[command(flatten)]
    connection: ConnectionArgs,

    #[command(flatten)]
    policy: PolicyArgs,

    #[command(flatten)]
    records: RecordArgs,
}

pub async fn run(mut args: VerifyArgs) -> Result<Exit> {
    if args
        .policy
        .repair_on
        .is_some_and(|place| place != RepairOn::Local)
    {
        let message = "verify writes only on the replica; leave --repair-on out\n";
        clap::Error::raw(clap::error::ErrorKind::InvalidValue, message).exit();
    }
    // A dry run creates no file, and so no checkpoint.
    let state = (!args.policy.dry_run)
        .then(|| args.records.state_dir())
        .transpose()?;
    args.policy.dry_run |= !args.repair;
    let (stop, monitor) = (stop_on_signal()?, Monitor::default());
    let opening = Session::open(
        &args.connection,
        &args.policy,
        &args.records,
        stop.clone(),
        &monitor,
    );
    let Some(session) = stop.run_until_cancelled(opening).await else {
        bail!("stopped before anything was done");
    };
    let mut session = session?;
    session.engine.policy.only_compares = !args.repair;
    if state.is_some() && !args.repair {
        session.pause.recover_or_warn(false).await;
    }

    let mut report = Report::new(args.records.format, monitor);
    let outcome = within_limits(&mut session, &args, state.as_ref(), &mut report).await;
    if let Some(limit @ Limit::RunTime) = session.engine.policy.limits.reached() {
        report.summary.warnings.push(limit.to_string());
    }
    session.finish(report, outcome).await
}

/// With `--max-rows`, a silent pass measures the whole damage before the first write.
async fn within_limits(
    session: &mut Session,
    args: &VerifyArgs,
    state: Option<&StateDir>,
    report: &mut Report,
) -> Result<()> {
    if let Some(max_rows) = args.policy.max_rows.filter(|_| !args.policy.dry_run) {
        let mut tally = Report::tally();
        session.engine.policy.dry_run = true;
        let outcome = verify::run(session, &args.options, None, &mut tally).await;
        session.engine.policy.dry_run = false;
        let broken = tally.summary.total.of(Outcome::WouldRepair);
        if broken > max_rows {
            tally.summary.warnings.push(format!(
                "{broken} rows are broken, which is more than --max-rows {max_rows}, so nothing \
                 was written; see them without --repair, then raise the limit"
            ));
        }
        if broken > max_rows || outcome.is_err() || session.engine.stop.is_cancelled() {
            report.summary = std::mem::take(&mut tally.summary);
            return outcome;
        }
    }
    verify::run(session, &args.options, state, report).await
}
