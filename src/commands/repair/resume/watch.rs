//! Watches a running applier until it reaches a goal or stops.

use std::time::Duration;

use anyhow::Result;
use protocol::{MariaDbGtidSet, MySqlGtidSet, Position};
use tokio::time::Instant;
use tracing::info;

use super::estimate::Estimate;
use crate::engine::Engine;
use crate::link::Link;
use crate::report::Report;
use crate::server::{GtidProgress, Place, Receiver, ReplicaStatus, Variables};

const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// How often progress is logged where there is no terminal to show it on.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

pub enum Sight {
    Arrived,
    Stopped,
    /// It has applied all that it has, and no more is coming.
    Starved(String),
    Interrupted,
}

pub struct Watch {
    goal: Position,
    /// The source's GTIDs at the goal. Each flavour leaves the other's empty.
    mariadb_gtids: MariaDbGtidSet,
    mysql_gtids: MySqlGtidSet,
    estimate: Estimate,
    running: Duration,
}

impl Watch {
    /// The goal is the present end of the source's binlog.
    pub async fn begin(link: &mut Link) -> Result<Self> {
        let names = ["gtid_binlog_pos"];
        let source = &mut link.pair.source;
        let mariadb_gtids = Variables::read(source, &names).await?.parse(names[0]);
        let mysql_gtids = match source.dialect().has_gtid_executed() {
            true => source.row("SELECT @@GLOBAL.gtid_executed").await?.parse(0),
            false => None,
        };
        let files = match source.rows("SHOW BINARY LOGS").await {
            Err(error) if error.is_denied() => Vec::new(),
            files => files?,
        };
        let ends = files.iter().filter_map(|file| {
            let end = Position::new(&*file.text(0)?, file.parse(1)?);
            Some(Place::from(&end))
        });
        let goal = link.source_end().await?;
        Ok(Self {
            estimate: Estimate::new(Place::from(&goal), ends.collect()),
            goal,
            mariadb_gtids: mariadb_gtids.unwrap_or_default(),
            mysql_gtids: mysql_gtids.unwrap_or_default(),
            running: Duration::ZERO,
        })
    }

    pub fn goal(&self) -> &Position {
        &self.goal
    }

    pub async fn follow(&mut self, engine: &mut Engine, report: &mut Report) -> Result<Sight> {
        let (began, earlier) = (Instant::now(), self.running);
        let (mut logged, mut moved, mut executed) = (began, began, None);
        loop {
            let status = engine.link.status().await?;
            self.running = earlier + began.elapsed();
            if !status.applier_running {
                return Ok(Sight::Stopped);
            } else if self.is_reached(&engine.link, &status) {
                return Ok(Sight::Arrived);
            }
            if executed != status.executed {
                (executed, moved) = (status.executed.clone(), Instant::now());
            }
            if moved.elapsed() > engine.policy.patience
                && let Some(why) = self.why_starved(&status)
            {
                return Ok(Sight::Starved(why));
            }

            let at = executed.as_ref().map(Place::from);
            let progress = self.estimate.describe(at, self.running);
            if logged.elapsed() >= LOG_INTERVAL && !report.shows_progress() {
                logged = Instant::now();
                info!("{progress}");
            }
            report.progress(|| progress);
            let pause = (began.elapsed() / 20).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            let pause = engine.stop.run_until_cancelled(tokio::time::sleep(pause));
            if pause.await.is_none() {
                return Ok(Sight::Interrupted);
            }
        }
    }

    fn is_reached(&self, link: &Link, status: &ReplicaStatus) -> bool {
        let is_past = status.executed.as_ref() >= Some(&self.goal);
        if !status.uses_gtid {
            return is_past;
        }
        // With GTIDs the position alone may be an earlier source's, or that of the fastest domain.
        match &status.gtids {
            GtidProgress::MySql { executed, .. } => self.mysql_gtids.is_subset(executed),
            GtidProgress::MariaDb { applied, .. } => self.mariadb_gtids.iter().all(|wanted| {
                let filters = &link.pair.filters;
                match applied.get(wanted.domain) {
                    _ if !filters.replicates_origin(wanted.server_id, Some(wanted.domain)) => {
                        is_past
                    }
                    // Only within one server's transactions do the numbers tell the order.
                    Some(last) if last.server_id == wanted.server_id => {
                        last.sequence >= wanted.sequence
                    }
                    Some(_) => is_past,
                    None => false,
                }
            }),
        }
    }

    fn why_starved(&self, status: &ReplicaStatus) -> Option<String> {
        let is_idle = status.applier_state.contains("has read all relay log");
        let cause = match (&status.receiver_error, status.receiver) {
            (_, Receiver::Running) | (None, Receiver::Connecting) => return None,
            (Some(error), _) => format!("has failed: {}", error.message),
            (None, Receiver::Stopped) => "is stopped; start its IO_THREAD".to_owned(),
        };
        is_idle.then(|| {
            format!(
                "the applier is running, but cannot reach {} as the replica's receiver {cause}",
                self.goal
            )
        })
    }
}
