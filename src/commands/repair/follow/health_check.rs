//! Notices when what a session found at its beginning has stopped being true.

use std::time::Duration;

use anyhow::{Context, Result};
use protocol::Position;
use tokio::time::{Instant, timeout};

use crate::connection::Sql;
use crate::dialect::BinlogFormat;
use crate::model::ReplicaStatus;
use crate::mysql::{Pair, hidden_errors};
use crate::report::Report;
use crate::server::{Replica, Source};
use crate::session::Session;

/// A server that takes longer over the simplest question is taken for gone.
const ANSWER_TIME: Duration = Duration::from_secs(10);
const SETTINGS_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct HealthCheck {
    received: Option<Position>,
    settings_read: Option<Instant>,
    /// Of the settings, when they were last read.
    notices: Vec<String>,
}

impl HealthCheck {
    /// The replica's status. It fails if the session is of no more use.
    pub async fn status(&mut self, session: &mut Session) -> Result<ReplicaStatus> {
        let pair = &mut session.pair;
        let status = pair.replica.status();
        let (status, alive) = tokio::join!(
            timeout(ANSWER_TIME, status),
            timeout(ANSWER_TIME, pair.source.sql.run("DO 0")),
        );
        let seconds = ANSWER_TIME.as_secs();
        let silent = |sql: &Sql| format!("{} has not answered for {seconds} s", sql.endpoint());
        let status = status.ok().with_context(|| silent(&pair.replica.sql))??;
        alive.ok().with_context(|| silent(&pair.source.sql))??;

        pair.replica.require_same_channel(&status)?;

        // A dump can outlive a reset of the binlog, and then shows nothing of it.
        let received_before = std::mem::replace(&mut self.received, status.received.clone());
        if pair.source.shows_binlog_end() || status.received < received_before {
            session.servers().binlog_end().await?;
        }
        Ok(status)
    }

    /// True now and then.
    pub fn are_settings_due(&mut self) -> bool {
        self.settings_read
            .take_if(|time| time.elapsed() >= SETTINGS_INTERVAL);
        let is_due = self.settings_read.is_none();
        self.settings_read.get_or_insert_with(Instant::now);
        is_due
    }

    /// Tells of settings that keep drift from being found. `has_log` is `None` beside an audit,
    /// which needs no errors.
    pub async fn report_settings(
        &mut self,
        pair: &mut Pair,
        has_log: Option<bool>,
        report: &mut Report,
    ) -> Result<()> {
        let mut notices = Vec::new();
        let visibility = hidden_errors(&mut pair.replica).await?;
        let (source, format) = (
            pair.source.sql.dialect(),
            pair.source.binlog_format().await?,
        );
        // An audit cannot make up for this one.
        notices.extend(
            visibility
                .hiding_format(source, format)
                .map(|it| it.to_string()),
        );
        if let Some(has_log) = has_log {
            notices.extend(visibility.hiding.iter().map(ToString::to_string));
            if visibility.skips_errors() && !has_log {
                notices.push(SKIPS_ERRORS.to_owned());
            }
        }
        let remarks = &mut report.summary.remarks;
        if !notices.is_empty() && !remarks.iter().any(|it| it == WAS_HIDDEN) {
            remarks.push(WAS_HIDDEN.to_owned());
        }
        if format == BinlogFormat::Statement {
            let fix = source.set_global(BinlogFormat::VARIABLE, "ROW");
            notices.push(format!("{LOGS_STATEMENTS} {fix}"));
        }
        report.monitor.set_settings_hide_drift(!notices.is_empty());
        for past in self.notices.iter().filter(|it| !notices.contains(it)) {
            report.withdraw_notice(past);
        }
        notices.iter().for_each(|it| report.notice(&**it));
        self.notices = notices;
        Ok(())
    }
}

const LOGS_STATEMENTS: &str = "the source logs statements (binlog_format=STATEMENT), which name no \
    rows, so no new drift can be found; it logs rows with:";
const WAS_HIDDEN: &str = "for some or all of this run, errors that the replica skipped could not \
    be seen, as a notice has said; `st-replication-patcher verify` finds their rows";
const SKIPS_ERRORS: &str = "the replica has begun to skip errors, and its error log is not being \
    read, so they go unrepaired; restart this program with --log-error PATH or --audit";
