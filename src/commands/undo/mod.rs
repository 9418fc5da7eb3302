//! `undo`: lists past runs, and puts back the rows that one of them replaced.

mod orphans;
mod restore;
mod runs;
mod sort;

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use crate::catalog::Allowed;
use crate::connection::Sql;
use crate::events::{Outcome, Subject};
use crate::model::{Identity, ServerFacts};
use crate::monitor::Monitor;
use crate::mysql::{advise_on_connecting, is_super_read_only, prepare_replica_session};
use crate::reason::UndoReason;
use crate::record::{ChannelId, PatchLog, RunFile, RunHeader, SavedRows, WriteResult, WriteTarget};
use crate::report::{Exit, Report};
use crate::session::options::{RecordArgs, parse_duration};
use crate::session::{lock, mention_stopped_threads, stop_on_signal};
use crate::settings::ConnectionArgs;
use crate::table::TableFilter;
use crate::write::ReadOnlyOverride;
use restore::Restorer;

#[derive(Clone, Debug, clap::Args)]
// Undo never talks to the source. It takes those options so that a repair's can be reused.
#[command(
    mut_arg("upstream", |arg| arg.hide(true)),
    mut_arg("server_id", |arg| arg.hide(true)),
    mut_arg("binlog_dir", |arg| arg.hide(true)),
    mut_arg("allow_triggers", |arg| arg.requires("run")),
    mut_arg("allow_inbound_fks", |arg| arg.requires("run"))
)]
pub struct UndoArgs {
    /// The run to undo, or `last` for this replica's latest [default: list the runs]
    run: Option<String>,

    /// List the rows that would be put back; change and create nothing
    #[arg(long, requires = "run")]
    dry_run: bool,

    /// Only writes no older than this, as in 2h
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, requires = "run")]
    since: Option<Duration>,

    #[command(flatten)]
    allowed: Allowed,

    /// Turn super_read_only off for the undo, and restore it; read_only stays on
    #[arg(long, requires = "run")]
    lift_super_read_only: bool,

    #[command(flatten)]
    filter: TableFilter,

    #[command(flatten)]
    connection: ConnectionArgs,

    #[command(flatten)]
    records: RecordArgs,
}

pub async fn run(args: UndoArgs) -> Result<Exit> {
    let state = args.records.state_dir()?;
    let Some(wanted) = &args.run else {
        return runs::list(&state, args.records.format);
    };
    let replica = Sql::connect(&args.connection.replica_endpoint()?).await;
    let mut replica = replica.map_err(advise_on_connecting)?;
    let facts = ServerFacts::read(&mut replica).await?;
    if let Some(member) = facts.cluster {
        return Err(member.into());
    }
    let known = args
        .records
        .find_replica(&mut replica, &facts.identity)
        .await?;
    let identity =
        (known.as_ref()).map_or_else(|| facts.identity.to_string(), |it| it.name.clone());
    let is_own = |owner: &str| owner == identity || known.iter().any(|it| it.has_name(owner));
    let channel = args.connection.channel.as_deref();
    let mut run = runs::find(&state, wanted, is_own, &facts.identity, channel)?;
    if let Some(known) = known.as_ref().filter(|_| is_own(&run.header.scope.replica)) {
        // New records get the present name.
        run.header.scope = ChannelId::new(known.names(), &run.header.scope.channel);
    }

    let mut report = Report::new(args.records.format, Monitor::default());
    report.summary.dry_run = args.dry_run;
    report.summary.undone = Some(run.header.run.clone());
    if let Some(reason) = objection(&run.header, &identity, &facts.identity) {
        let subject = format!("run {}", run.header.run);
        report.unsettled(
            Subject::Other(&subject),
            Outcome::Refused,
            &UndoReason::RunCannotBeUndone(reason).into(),
        );
        return Ok(report.finish()?);
    }

    let scope = &run.header.scope;
    mention_stopped_threads(&mut replica, &scope.channel, &mut report.summary).await;
    let stop = stop_on_signal()?;
    let mut lift = ReadOnlyOverride::new(replica.endpoint(), &state, scope);
    let mut restorer = if args.dry_run {
        lift.recover(true).await?;
        Restorer::pretending(replica, args.allowed)
    } else {
        lock(&mut replica, &scope.channel).await?;
        lift.recover(false).await?;
        let patch_log = PatchLog::open(args.records.patch_log()?, scope)?;
        patch_log.check_writable()?;
        known.iter().try_for_each(|it| it.store(&state))?;
        let saved = SavedRows::new(&state, scope, WriteTarget::Undo);
        prepare_replica_session(&mut replica).await?;
        if args.lift_super_read_only
            && let Err(error) = lift.lift(is_super_read_only(&mut replica).await?).await
        {
            return lift.restore().await.and(Err(error));
        }
        Restorer::writing(replica, args.allowed, saved, patch_log)
    };
    let outcome = undo(&run, &args, &mut restorer, &mut report, stop).await;
    let outcome = lift.restore().await.and(outcome);

    report.account_for_writes();
    report.summary.saved = restorer.saved();
    if outcome.is_err() {
        if report.summary.tables.is_empty() {
            return outcome.map(|()| Exit::Failed);
        }
        let warning = "the undo failed before it was done; run it again to finish it";
        report.summary.warnings.push(warning.to_owned());
    }
    let exit = report.finish();
    outcome?;
    Ok(exit?)
}

/// `name` is the replica's in the records.
fn objection(run: &RunHeader, name: &str, identity: &Identity) -> Option<String> {
    let owner = &run.scope.replica;
    if owner != name {
        let if_renamed = runs::if_renamed(owner, identity).unwrap_or_default();
        return Some(format!(
            "it was made for another server, {owner}, and this is {name}; name that one with \
             --local{if_renamed}"
        ));
    }
    let reason = match run.target {
        WriteTarget::Local => return None,
        WriteTarget::Upstream => {
            "it was not a local repair: it wrote on the source, and replication carried that on"
        }
        WriteTarget::Stream => {
            "it was not a local repair: the proxy wrote it into the replication stream"
        }
        WriteTarget::Undo => {
            "it was itself an undo; to repair again, delete the lines of those errors from the patch log"
        }
    };
    Some(reason.to_owned())
}

/// Newest first, so that a row which the run wrote twice ends as the run found it.
async fn undo(
    run: &RunFile,
    args: &UndoArgs,
    restorer: &mut Restorer,
    report: &mut Report,
    stop: CancellationToken,
) -> Result<()> {
    let since = args.since.map(|age| Timestamp::now().checked_sub(age));
    let since = since.transpose()?;
    for write in run.newest_first()? {
        let (write, fate) = write?;
        if stop.is_cancelled() {
            let warning = "the undo was interrupted; run it again to finish it";
            report.summary.warnings.push(warning.to_owned());
            break;
        }
        if fate == WriteResult::RolledBack || since.is_some_and(|since| write.time < since) {
            continue;
        }
        for table in write.tables.iter().rev() {
            if args.filter.includes(&table.name) {
                report.progress(|| format!("putting back rows of {}", table.name));
                restorer.restore(table, &write.errors, report).await?;
            }
        }
    }
    report
        .summary
        .warnings
        .extend(restorer.orphan_warnings().await?);
    Ok(())
}
