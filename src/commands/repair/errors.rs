//! One pass over the replica's errors: those in its log, and the one that it has stopped on.

use std::collections::HashSet;

use anyhow::Result;
use jiff::Timestamp;
use protocol::Position;

use super::args::RepairArgs;
use super::resume;
use super::triage::Triage;
use crate::monitor::{REJOIN_ADVICE, needs_rejoin};
use crate::mysql::{Pair, hidden_errors};
use crate::report::{Exit, Report};
use crate::server::Replica;
use crate::session::Session;
use crate::suspects::Errors;
use crate::suspects::applier::stopping_errors;
use crate::suspects::error_log::{
    ApplierAction, ErrorId, ErrorRecord, KeptPipes, LogEntry, LogSource, Reach, is_aftermath,
};

/// Bounds memory. Each round reads the binlog from its own oldest error.
const ERRORS_PER_ROUND: usize = 100_000;

pub async fn run(
    session: &mut Session,
    args: &RepairArgs,
    pipes: &KeptPipes,
    report: &mut Report,
) -> Result<()> {
    let triage = Triage::new(session, args).await?;
    let status = session.pair.replica.status().await?;
    let pair = &mut session.pair;
    let mut stopping = stopping_errors(&mut pair.replica.sql, &status).await?;
    let visibility = hidden_errors(&mut pair.replica).await?;
    report
        .summary
        .warnings
        .extend(visibility.hiding.iter().map(ToString::to_string));

    let source =
        match LogSource::find(&mut pair.replica.sql, &pair.replica.facts, &args.log_error).await {
            Ok(source) => Some(source),
            Err(error) if stopping.is_empty() && !args.resume => return Err(error),
            Err(error) => {
                if visibility.skips_errors() {
                    let warning = format!("skipped errors went unchecked: {error:#}");
                    report.summary.warnings.push(warning);
                }
                None
            }
        };

    let stop = session.engine.stop.clone();
    let mut errors = Vec::new();
    // MariaDB logs one failure again for each further row of its statement.
    let mut ids = HashSet::new();
    let mut stops = HashSet::new();
    if let Some(source) = &source {
        let mut log = source.read(pipes)?;
        report.progress(|| "reading the error log".to_owned());
        while let Some(Some(entries)) = stop
            .run_until_cancelled(log.next_batch())
            .await
            .map(Result::transpose)
        {
            for entry in entries? {
                if matches!(&entry, LogEntry::Error(error) if ids.contains(&error.id)) {
                    continue;
                }
                if let LogEntry::Error(error) = &entry
                    && args.resume
                    && resume::has_remedy(error)
                {
                    stops.insert(error.id);
                }
                if let Some(error) = triage.admit(entry, &session.patch_log, report) {
                    ids.insert(error.id);
                    errors.push(error);
                }
            }
            if errors.len() >= ERRORS_PER_ROUND {
                ids.clear();
                session.binlog.keep_copy();
                repair(session, std::mem::take(&mut errors), report).await?;
            }
        }
        match limit_of(source, &mut session.pair, args).await? {
            Some(LogLimit::HidesErrors(text)) => report.summary.warnings.push(text),
            Some(LogLimit::Remark(text)) => report.summary.remarks.push(text),
            None => {}
        }
    }
    if stop.is_cancelled() {
        return Ok(());
    }
    triage.conclude(session, report).await?;
    if args.resume {
        let outcome = resume::run(session, &triage, errors, report).await;
        return outcome.and(record_remedied(session, source, &triage, &stops).await);
    }
    let is_stopped = !stopping.is_empty();
    let is_for_rejoin = stopping.iter().any(needs_rejoin);
    // Where the status shows only a worker that gave up, the log may have the one that failed.
    let is_ahead = |error: &ErrorRecord| {
        let end = error.file.clone().zip(error.end_log_pos);
        let end = end.map(|(file, end)| Position::new(file, end));
        error.outcome == ApplierAction::Stopped && end > status.executed
    };
    if errors.iter().any(is_ahead) {
        stopping.retain(|error| !is_aftermath(error.code));
    }
    errors.extend(admit_stopping(session, &triage, stopping, report));
    repair(session, errors, report).await?;

    if is_for_rejoin {
        let remark = format!("the SQL thread is still stopped; run {REJOIN_ADVICE}");
        report.summary.remarks.push(remark);
    } else if is_stopped {
        // With anything left unrepaired, a plain start would only meet the same error.
        let or_start = match report.summary.exit() {
            Exit::Clean => format!(", or start it with: {};", resume::start_statement(session)),
            _ => String::new(),
        };
        report.summary.remarks.push(format!(
            "the SQL thread is still stopped; `st-replication-patcher --resume` checks the rows \
             that it has yet to apply, and starts it{or_start}"
        ));
    }
    Ok(())
}

/// What to say of a log that holds only its newest records.
pub enum LogLimit {
    Remark(String),
    HidesErrors(String),
}

pub async fn limit_of(
    source: &LogSource,
    pair: &mut Pair,
    args: &RepairArgs,
) -> Result<Option<LogLimit>> {
    let Some(reach) = source.reach(&mut pair.replica.sql).await? else {
        return Ok(None);
    };
    let since = args
        .since
        .and_then(|age| Timestamp::now().checked_sub(age).ok());
    if since >= Some(reach.oldest) {
        return Ok(None);
    }
    let skips_errors = hidden_errors(&mut pair.replica).await?.skips_errors();
    Ok(LogLimit::of(&reach, skips_errors))
}

impl LogLimit {
    pub fn of(reach: &Reach, skips_errors: bool) -> Option<Self> {
        match (reach.has_dropped_records, skips_errors) {
            (true, true) => Some(LogLimit::HidesErrors(format!(
                "{reach}, so errors that the replica skipped before then are not repaired; run \
             `st-replication-patcher verify --repair` once, and from then on give a --since that \
             the table covers"
            ))),
            (false, false) => None,
            // A restart can empty the table, and nothing tells that from a first start.
            (false, true) => Some(LogLimit::Remark(format!(
                "{reach}, so any errors that the replica skipped before then, as before a restart, \
             are unknown; `st-replication-patcher verify` finds their rows"
            ))),
            (true, false) => Some(LogLimit::Remark(reach.to_string())),
        }
    }
}

/// Finds the stops that the run has got through in the log, which has grown. `known` were there before.
async fn record_remedied(
    session: &mut Session,
    source: Option<LogSource>,
    triage: &Triage,
    known: &HashSet<ErrorId>,
) -> Result<()> {
    triage.record_remedied(session)?;
    // A log that is out of reach has no records for a later run either.
    let source = source.filter(|_| triage.has_remedied());
    if let Some(mut log) = source.and_then(|it| it.read_again().ok()) {
        while let Some(entries) = log.next_batch().await? {
            for entry in entries {
                if let LogEntry::Error(error) = entry
                    && !known.contains(&error.id)
                {
                    triage.admit_if_remedied(error);
                }
            }
        }
    }
    triage.record_remedied(session)
}

/// Those of a stopped applier's errors whose rows are to be checked.
pub fn admit_stopping(
    session: &Session,
    triage: &Triage,
    stopping: Vec<ErrorRecord>,
    report: &mut Report,
) -> Vec<ErrorRecord> {
    let admit = |error| triage.admit(LogEntry::Error(error), &session.patch_log, report);
    stopping.into_iter().filter_map(admit).collect()
}

pub async fn repair(
    session: &mut Session,
    errors: Vec<ErrorRecord>,
    report: &mut Report,
) -> Result<()> {
    if errors.is_empty() {
        return Ok(());
    }
    let conclusion = session.run(Errors(errors.into()), report).await?;
    session.record(&conclusion)
}
