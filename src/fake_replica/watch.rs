//! Ends a dump as soon as it could cause a purge.
//!
//! It has a thread of its own, as a dump stays open while nobody reads it, and while the main thread
//! is stuck on a full pipe.

use std::io;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::purge::{PurgeCheck, Purging};
use super::socket::Socket;
use crate::connection::{Failure, PacketConnection, SqlError};
use crate::model::Identity;
use crate::settings::Endpoint;

/// The shortest expiry that a server takes is a second.
const WHILE_COUNTED: Duration = Duration::from_millis(200);
/// The settings may be changed at any time.
const OTHERWISE: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(5);

/// Dropping it ends the watch.
pub struct ServerWatch {
    stop: CancellationToken,
    thread: Option<JoinHandle<bool>>,
}

struct Watcher {
    endpoint: Endpoint,
    server: Identity,
    check: PurgeCheck,
    /// Most dumps are over before it is needed.
    connection: Option<PacketConnection>,
}

impl ServerWatch {
    /// `purging` is what `check` has just found.
    pub fn start(
        endpoint: &Endpoint,
        server: &Identity,
        check: PurgeCheck,
        purging: Purging,
        dump: Socket,
    ) -> io::Result<Self> {
        let mut watcher = Watcher {
            endpoint: endpoint.clone(),
            server: server.clone(),
            check,
            connection: None,
        };
        let stop = CancellationToken::new();
        let stopped = stop.clone();
        let watch = move || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build();
            let Ok(runtime) = runtime else {
                dump.close();
                return false;
            };
            let ending = runtime.block_on(stopped.run_until_cancelled(watcher.run(purging)));
            dump.close();
            watcher
                .connection
                .into_iter()
                .for_each(PacketConnection::quit);
            // A name may still be being looked up.
            runtime.shutdown_background();
            if let Some(Err(error)) = &ending {
                tracing::warn!("cannot tell whether reading the binlog causes a purge: {error}");
            }
            matches!(ending, Some(Ok(())))
        };
        let thread = Some(thread::Builder::new().spawn(watch)?);
        Ok(Self { stop, thread })
    }

    /// Whether that is why the dump was closed.
    pub fn has_found_risk(mut self) -> bool {
        self.end()
    }

    fn end(&mut self) -> bool {
        self.stop.cancel();
        let thread = self.thread.take();
        thread.is_some_and(|thread| thread.join().unwrap_or(false))
    }
}

impl Drop for ServerWatch {
    fn drop(&mut self) {
        self.end();
    }
}

impl Watcher {
    /// Returns when the dump must end.
    async fn run(&mut self, mut purging: Purging) -> Result<(), SqlError> {
        loop {
            match purging {
                Purging::Regardless => sleep(OTHERWISE).await,
                Purging::Safe => sleep(WHILE_COUNTED).await,
                Purging::AtRisk(_) => return Ok(()),
            }
            let look = timeout(PATIENCE, self.look()).await;
            let late = |_| Err(SqlError::new(&self.endpoint, Failure::TimedOut(PATIENCE)));
            match look.unwrap_or_else(late) {
                Ok(now) => purging = now,
                Err(_) if matches!(purging, Purging::Regardless) => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Loses the connection if it fails or is cancelled.
    async fn look(&mut self) -> Result<Purging, SqlError> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        let purging = self.check.look(&mut connection).await?;
        self.connection = Some(connection);
        Ok(purging)
    }

    async fn connect(&self) -> Result<PacketConnection, SqlError> {
        let mut connection = PacketConnection::connect(&self.endpoint).await?;
        let variables = connection.variables(&Identity::VARIABLES).await?;
        if Identity::from_variables(&variables).is_same_server(&self.server) {
            return Ok(connection);
        }
        connection.quit();
        Err(SqlError::unexpected(
            &self.endpoint,
            "another server answers there",
        ))
    }
}
