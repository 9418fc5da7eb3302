//! Whether the replica is replicating, whether it can be written to, and whether its errors can be seen.

use std::path::PathBuf;

use anyhow::Result;

use super::checklist::{Checklist, Status, Topic};
use super::grants::CheckedAccount;
use crate::commands::findings;
use crate::commands::repair::errors::LogLimit;
use crate::dialect::{Action, Variables};
use crate::model::{LocalWriteRisk, Topology};
use crate::monitor::Threads;
use crate::mysql::{HidingSetting, hidden_errors};
use crate::mysql::{Pair, advice_on_super_read_only, binds_administrators, errant_transactions};
use crate::record::{ChannelId, UnfinishedRejoin};
use crate::server::{Replica, Source};
use crate::session::options::RecordArgs;
use crate::suspects::error_log::{ErrorLog, LogSource};

pub async fn check_threads(pair: &mut Pair, list: &mut Checklist) -> Result<()> {
    let channel = pair.channel().to_owned();
    let threads = Threads::read(&mut pair.replica.sql, &channel).await?;
    for fault in threads.faults() {
        // An operator may have stopped it for the very repair that is being prepared.
        let status = match fault.error {
            Some(_) => Status::Problem,
            None => Status::Note,
        };
        list.add(Topic::Replica, status, fault);
        list.is_replication_stopped = true;
    }
    if !list.is_replication_stopped {
        let lag = (threads.lag()).map_or(String::new(), |lag| format!(", {lag} s behind"));
        let message = format!("replication is running{lag}");
        list.add(Topic::Replica, Status::Ok, message);
    }
    Ok(())
}

pub async fn check_errant(pair: &mut Pair, list: &mut Checklist) -> Result<()> {
    let channel = pair.channel().to_owned();
    let errant = errant_transactions(&mut pair.replica.sql, &mut pair.source.sql, &channel).await?;
    let (status, message) = match errant.count() {
        Some(0) => (Status::Ok, "the replica has no errant transactions".to_owned()),
        Some(_) => (Status::Problem, findings::errant(&errant)),
        None => (
            Status::Note,
            "errant transactions cannot be seen: either the servers do not both log GTIDs of one kind, \
             or the accounts cannot see whether they form a ring, which takes REPLICATION SLAVE on \
             the replica and the right to read the source's replication status; \
             `st-replication-patcher verify` finds the rows that such writes have changed"
                .to_owned(),
        ),
    };
    list.add(Topic::Replica, status, message);
    Ok(())
}

pub fn check_rejoin(pair: &Pair, records: &RecordArgs, list: &mut Checklist) {
    let scope = ChannelId::new(pair.replica_identity(), pair.channel());
    let found = (records.state_dir()).and_then(|state| UnfinishedRejoin::find(&state, &scope));
    let message = match found {
        Ok(None) => return,
        Ok(Some(rejoin)) => findings::unfinished_rejoin(&rejoin),
        Err(error) => format!("cannot tell whether a rejoin is unfinished: {error:#}"),
    };
    list.add(Topic::Replica, Status::Problem, message);
}

pub async fn check_writable(pair: &mut Pair, list: &mut Checklist) -> Result<()> {
    if let Some(member) = pair.replica.facts.cluster {
        list.add(Topic::Replica, Status::Problem, member);
    }
    let settings =
        Variables::read(&mut pair.replica.sql, &["read_only", "super_read_only"]).await?;
    let dialect = pair.replica.facts.dialect;
    if settings.is_on("super_read_only") && dialect.service.is_some() {
        list.add(
            Topic::Replica,
            Status::Problem,
            advice_on_super_read_only(dialect),
        );
    } else if settings.is_on("super_read_only") {
        list.add(
            Topic::Replica,
            Status::Problem,
            "super_read_only blocks every repair; add --lift-super-read-only to the repair, or run the first of these before it and the second after it",
        )
        .fix("SET GLOBAL super_read_only = OFF;")
        .fix("SET GLOBAL super_read_only = ON;");
    } else if let Some(skipped_table) = binds_administrators(&mut pair.replica.sql).await? {
        list.add(Topic::Replica, Status::Problem, skipped_table)
            .fix("SET GLOBAL read_only = NO_LOCK;");
    } else if settings.is_on("read_only") {
        list.add(Topic::Replica, Status::Ok, "read_only is on");
    } else {
        list.add(
            Topic::Replica,
            Status::Note,
            "read_only is off, so any account with write access can make the replica drift",
        )
        .fix(dialect.set_global("read_only", "ON"));
    }
    Ok(())
}

/// Where others may write to the replica, a repair has to read the replica's own binlog.
pub async fn check_writers(
    pair: &mut Pair,
    account: &mut CheckedAccount,
    list: &mut Checklist,
) -> Result<()> {
    let status = pair.replica.channel().status.clone();
    let topology = Topology::read(&mut pair.source, &mut pair.replica).await?;
    if topology.has_replicas {
        let message = "the replica has replicas of its own, which do not get its repairs; run \
                       `st-replication-patcher verify --repair` on each of them too";
        list.add(Topic::Replica, Status::Note, message);
    }
    let Some(write_risk) = LocalWriteRisk::within(topology, &mut pair.replica, &status).await?
    else {
        return Ok(());
    };
    account.require(&pair.replica.sql, Action::ReadBinlog);
    let (status, message) = match write_risk.blinding_setting(&mut pair.replica).await? {
        Some(setting) => (
            Status::Problem,
            write_risk.unproven(pair.replica.sql.dialect(), setting),
        ),
        None => (
            Status::Note,
            format!(
                "{write_risk}: a row is repaired only if its own binlog shows that nobody else wrote it"
            ),
        ),
    };
    list.add(Topic::Replica, status, message);
    Ok(())
}

/// `given` are the paths of `--log-error`.
pub async fn check_errors(pair: &mut Pair, given: &[PathBuf], list: &mut Checklist) -> Result<()> {
    let visibility = hidden_errors(&mut pair.replica).await?;
    let format = pair.source.binlog_format().await?;
    if !visibility.skips_errors() {
        list.add(
            Topic::Errors,
            Status::Ok,
            "the replica stops on errors, so its replication status shows them",
        );
    } else if let Some(hiding) = visibility.hiding_format(pair.source.sql.dialect(), format) {
        // The format is a problem of its own.
        list.add(Topic::Errors, Status::Note, hiding.to_string());
    } else if visibility.hiding.is_empty() {
        list.add(
            Topic::Errors,
            Status::Ok,
            "the replica skips errors, and logs them",
        );
    }
    for HidingSetting {
        errors,
        name,
        value,
        finder,
        fix,
    } in &visibility.hiding
    {
        let message = format!(
            "the replica skips {errors}, and {name}={value} keeps them out of its log; \
             `st-replication-patcher {finder}` finds the rows of past errors; to have future ones \
             logged, run this on the replica"
        );
        list.add(Topic::Errors, Status::Problem, message).fix(fix);
    }

    // Only skipped errors depend on the log.
    let unread = if visibility.skips_errors() {
        Status::Problem
    } else {
        Status::Note
    };
    match LogSource::find(&mut pair.replica.sql, &pair.replica.facts, given).await {
        Err(error) => _ = list.add(Topic::Errors, unread, format!("{error:#}")),
        Ok(source @ (LogSource::Journal(_) | LogSource::Table(_))) => {
            let reach = source.reach(&mut pair.replica.sql).await?;
            match reach.and_then(|it| LogLimit::of(&it, visibility.skips_errors())) {
                Some(LogLimit::Remark(limit) | LogLimit::HidesErrors(limit)) => {
                    list.add(Topic::Errors, Status::Note, limit)
                }
                None => list.add(Topic::Errors, Status::Ok, format!("{source} is readable")),
            };
        }
        Ok(LogSource::Files(paths)) => {
            for path in paths.iter().filter(|path| path.as_os_str() != "-") {
                match ErrorLog::probe(path) {
                    Ok(()) => list.add(
                        Topic::Errors,
                        Status::Ok,
                        format!("the error log {} is readable", path.display()),
                    ),
                    Err(error) => list.add(Topic::Errors, unread, format!("{error:#}")),
                };
            }
        }
    }
    Ok(())
}
