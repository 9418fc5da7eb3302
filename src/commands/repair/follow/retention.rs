//! `--keep-saved`: the only thing that ever deletes saved rows.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::Instant;
use tracing::{info, warn};

use crate::commands::repair::RepairArgs;
use crate::record::{ChannelId, RunFile, SavedRows, StateDir};

const INTERVAL: Duration = Duration::from_secs(3600);

pub struct Retention {
    keep: Duration,
    state: StateDir,
    scope: ChannelId,
    due: Instant,
}

impl Retention {
    pub fn new(scope: &ChannelId, args: &RepairArgs) -> Result<Option<Self>> {
        let Some(keep) = args.keep_saved else {
            return Ok(None);
        };
        Ok(Some(Self {
            keep,
            state: args.records.state_dir()?,
            scope: scope.clone(),
            due: Instant::now(),
        }))
    }

    pub fn enforce_now_and_then(&mut self, current: &SavedRows) {
        if Instant::now() < self.due {
            return;
        }
        self.due = Instant::now() + INTERVAL;
        let paths = RunFile::list(&self.state).inspect_err(|error| warn!("{error:#}"));
        for path in paths
            .iter()
            .flatten()
            .filter(|path| current.path() != Some(path))
        {
            if let Err(error) = self.delete_if_old(path) {
                warn!("{error:#}");
            }
        }
    }

    /// Other replicas may share the folder, and their operators have asked for nothing.
    fn delete_if_old(&self, path: &Path) -> Result<()> {
        let last_written = path.metadata().and_then(|metadata| metadata.modified());
        let is_old = last_written.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > self.keep));
        if is_old && RunFile::open(path)?.is_some_and(|run| self.scope.includes(&run.header.scope))
        {
            fs::remove_file(path).with_context(|| format!("cannot delete {}", path.display()))?;
            info!("deleted {}, as --keep-saved asks", path.display());
        }
        Ok(())
    }
}
