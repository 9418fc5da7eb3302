//! Turns MySQL's `super_read_only` off for a run, and back on even if the run is killed.

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tracing::{info, warn};

use crate::connection::{Sql, explain_denial};
use crate::dialect::{Action, Variables};
use crate::record::{ChannelId, Checkpoint, StateDir};
use crate::settings::Endpoint;

/// Unlike its `ON`, this leaves `read_only` as it is.
const LIFT: &str = "SET GLOBAL super_read_only = OFF";
const RESTORE: &str = "SET GLOBAL super_read_only = ON";

/// Held while the setting is lifted. It tells a killed run's note from a live run's, which may be
/// repairing another channel.
const TAKE_LOCK: &str = "SELECT GET_LOCK('st-replication-patcher:super_read_only', 1)";

/// Restoring waits for the statements that the applier has under way. A session that is idle
/// keeps its lock.
const SETTINGS: &str = "SET SESSION lock_wait_timeout = 60, wait_timeout = 31536000";

#[derive(Serialize, Deserialize)]
struct Note {
    lifted: Timestamp,
}

pub struct ReadOnlyOverride {
    replica: Endpoint,
    note: Checkpoint<Note>,
    /// The session that holds the lock, once this run has lifted the setting.
    holder: Option<Sql>,
}

impl ReadOnlyOverride {
    pub fn new(replica: &Endpoint, state: &StateDir, scope: &ChannelId) -> Self {
        let server = scope.whole_server();
        Self {
            replica: replica.clone(),
            note: Checkpoint::new(state, "super-read-only", &server),
            holder: None,
        }
    }

    /// Restores the setting if a run that lifted it has died. A dry run only says so.
    pub async fn recover(&self, dry_run: bool) -> Result<()> {
        let Some(Note { lifted }) = self.note.load()? else {
            return Ok(());
        };
        if dry_run {
            warn!("a run lifted super_read_only at {lifted}, and has not restored it");
        } else if let Some(mut sql) = self.lock().await? {
            warn!("a run lifted super_read_only at {lifted}, and ended without restoring it");
            self.put_back(&mut sql).await?;
        }
        Ok(())
    }

    /// Lifts the setting if it is on, but only once: whoever turns it on again has a reason.
    pub async fn lift(&mut self, is_on: bool) -> Result<()> {
        if self.holder.is_some() || !is_on {
            return Ok(());
        }
        let Some(mut sql) = self.lock().await? else {
            bail!(
                "another run has lifted super_read_only, and will restore it when it ends; wait for that"
            );
        };
        let lifted = Timestamp::now();
        self.note.store(&Note { lifted })?;
        match sql.run(LIFT).await {
            Ok(()) => info!("lifted super_read_only; read_only stays on"),
            Err(error) if error.is_denied() => {
                self.note.remove()?;
                return Err(explain_denial(&mut sql, Action::SetGlobal, error).await);
            }
            // It may have taken effect, so it is restored at the end all the same.
            Err(error) => {
                self.holder = Some(sql);
                return Err(error.into());
            }
        }
        self.holder = Some(sql);
        Ok(())
    }

    /// Undoes [`Self::lift`].
    pub async fn restore(&mut self) -> Result<()> {
        let Some(mut sql) = self.holder.take() else {
            return Ok(());
        };
        if sql.run("DO 0").await.is_err() {
            sql = self.connect().await.with_context(still_lifted)?;
        }
        self.put_back(&mut sql).await
    }

    async fn put_back(&self, sql: &mut Sql) -> Result<()> {
        let settings = Variables::read(sql, &["read_only"]).await;
        // Restoring would turn read_only on as well, and so take a new primary out of service.
        if settings.with_context(still_lifted)?.is_on("read_only") {
            sql.run(RESTORE).await.with_context(still_lifted)?;
            info!("restored super_read_only");
        } else {
            warn!("super_read_only stays off, as somebody has made the server writable since");
        }
        self.note.remove()
    }

    async fn lock(&self) -> Result<Option<Sql>> {
        let mut sql = self.connect().await?;
        let is_taken = sql.row(TAKE_LOCK).await?.parse(0) == Some(1);
        Ok(is_taken.then_some(sql))
    }

    async fn connect(&self) -> Result<Sql> {
        let mut sql = Sql::connect(&self.replica).await?;
        sql.run(SETTINGS).await?;
        Ok(sql)
    }
}

fn still_lifted() -> String {
    format!("super_read_only is still lifted; the next run restores it, or run `{RESTORE}`")
}
