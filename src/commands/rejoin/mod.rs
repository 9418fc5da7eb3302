//! `rejoin`: brings back a replica that cannot go on from its position.
//!
//! The position is changed first. What the replica has missed is then ordinary drift, which
//! `verify --repair` heals. A [`Note`] says meanwhile that its data is not to be trusted.

mod archive;
mod channel;
mod definitions;
mod diagnosis;
mod errant;
mod heal;
mod note;
mod preflight;
mod sequences;
mod target;
mod xa;

use anyhow::{Result, bail};

use super::repair::refusal::{Refused, reason_of};
use crate::monitor::{Monitor, MonitorArgs};
use crate::record::StateDir;
use crate::report::{Exit, Report};
use crate::session::options::{PolicyArgs, RecordArgs, RepairOn};
use crate::session::{Session, stop_on_signal};
use crate::settings::ConnectionArgs;
use crate::verify;
use note::Note;

#[derive(Clone, Debug, clap::Args)]
#[command(
    mut_arg("dry_run", |it| it.help("Give the diagnosis and the plan; change and create nothing")),
    mut_arg("binlog_dir", |it| it.help("Copies of the source's purged binlogs; if they cover the gap, nothing is skipped")),
    mut_arg("max_rows", |it| it.help("Stop once this many rows have been written")),
    mut_arg("repair_on", |it| it.hide(true)),
    mut_arg("allow_unchecked_replicas", |it| it.hide(true)),
    mut_arg("is_continued", |it| it.hide(true)),
    mut_arg("pause_applier", |it| it.hide(true)),
)]
pub struct RejoinArgs {
    /// Take back the transactions that only the replica has, after copying the binlogs that contain them
    #[arg(long)]
    discard_errant: bool,

    /// Also create, alter or set aside the tables whose definitions differ
    #[arg(long)]
    repair_schema: bool,

    /// Go ahead although indexes, defaults, triggers, views or routines differ, and leave them so
    #[arg(long)]
    keep_definitions: bool,

    #[command(flatten)]
    archive: archive::Args,

    #[command(flatten)]
    scanning: verify::Options,

    #[command(flatten)]
    connection: ConnectionArgs,

    #[command(flatten)]
    policy: PolicyArgs,

    #[command(flatten)]
    records: RecordArgs,

    #[command(flatten)]
    monitor: MonitorArgs,
}

struct Rejoin<'a> {
    args: &'a RejoinArgs,
    session: &'a mut Session,
    report: &'a mut Report,
    state: StateDir,
    /// There is one from the first change until the data is proven equal.
    note: Option<Note>,
}

pub async fn run(mut args: RejoinArgs) -> Result<Exit> {
    if (args.policy.repair_on).is_some_and(|place| place != RepairOn::Local) {
        let message = "rejoin writes only on the replica; leave --repair-on out\n";
        clap::Error::raw(clap::error::ErrorKind::InvalidValue, message).exit();
    }
    let (stop, monitor) = (stop_on_signal()?, Monitor::default());
    let _services = args.monitor.serve(&monitor).await?;
    let mut report = Report::new(args.records.format, monitor.clone());
    report.summary.omits_counts = true;
    if args.policy.dry_run {
        report.never_advise("rejoin --dry-run");
    }
    let opening = async {
        archive::recover(&mut args, &mut report).await?;
        let RejoinArgs {
            connection,
            policy,
            records,
            ..
        } = &args;
        Session::open(connection, policy, records, stop.clone(), &monitor).await
    };
    let mut session = match stop.run_until_cancelled(opening).await {
        Some(Ok(session)) => session,
        Some(Err(error)) if error.is::<Refused>() => {
            report.summary.warnings.push(error.to_string());
            return Ok(report.finish()?);
        }
        Some(Err(error)) => return Err(error),
        None => bail!("interrupted before anything was done"),
    };

    let state = args.records.state_dir()?;
    monitor.watch_replica(&session.pair, Some(state.clone()));
    let mut rejoin = Rejoin {
        state,
        note: Note::file(&session).load()?,
        args: &args,
        session: &mut session,
        report: &mut report,
    };
    let outcome = Box::pin(rejoin.run()).await;
    let outcome = rejoin.account_for(outcome);
    Ok(match session.finish(report, outcome).await? {
        // Those that --keep-definitions has left.
        Exit::RepairsFound if !args.policy.dry_run => Exit::Clean,
        exit => exit,
    })
}

impl Rejoin<'_> {
    async fn run(&mut self) -> Result<()> {
        let Some(plan) = self.diagnose().await? else {
            let nothing = "the replica can go on from its position, and shows no errant \
                           transactions, so there is nothing to do; `st-replication-patcher \
                           verify` compares its data";
            self.report.summary.remarks.push(nothing.to_owned());
            return Ok(());
        };
        let preview = self.preflight(&plan).await?;
        if self.args.policy.dry_run {
            self.report.summary.has_planned_changes = true;
            return Ok(());
        }
        self.heal(plan, preview).await
    }

    /// Turns a refusal into a warning, and says in what state the replica is left.
    fn account_for(&mut self, outcome: Result<()>) -> Result<()> {
        let Err(error) = outcome else {
            return Ok(());
        };
        let left = match self.note {
            None => {
                "nothing was changed; do what the lines above say, and run the same command again"
            }
            Some(_) => {
                "the rejoin is not finished, so do not trust this replica's data; do what the \
                 lines above say, and run the same command again"
            }
        };
        match reason_of(error) {
            Ok(why) => {
                self.report.summary.warnings.extend([why, left.to_owned()]);
                Ok(())
            }
            Err(error) if self.note.is_some() => Err(error.context(left)),
            Err(error) => Err(error),
        }
    }
}
