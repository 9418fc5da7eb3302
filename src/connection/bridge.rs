//! Has `mysql_async` run prepared statements over a connection that we opened and logged in to.
//!
//! The driver takes no stream and no certificate verifier of ours, and lacks some login methods.
//! So it connects to a socket inside this process and is greeted and accepted there. While a
//! statement runs, its bytes are copied to and from the real connection.

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, OptsBuilder, Statement, Value};
use tokio::io::copy_bidirectional_with_sizes;
use tokio::net::UnixListener;

use super::login::{LoginResult, MAX_PACKET};
use super::{Failure, Transport, Wire, handshake};

const COPY_BUFFER: usize = 64 * 1024;

pub struct Bridge {
    driver: Conn,
    /// Our end of the driver's socket.
    near: Transport,
    /// The latest one, with its text: batches of rows repeat it. No more are kept, since all
    /// sessions of a server share `max_prepared_stmt_count`.
    prepared: Option<(String, Statement)>,
}

impl Bridge {
    pub async fn new(session: &LoginResult) -> Result<Self, Failure> {
        let (path, _directory) = private_socket_path()?;
        let listener = UnixListener::bind(&path)?;
        let options = OptsBuilder::default()
            .socket(Some(path))
            .prefer_socket(false)
            .stmt_cache_size(0)
            // Given both, the driver sends no query of its own while connecting.
            .max_allowed_packet(Some(MAX_PACKET))
            .wait_timeout(Some(0));
        let driver = async { Ok(Conn::new(options).await?) };
        let (driver, near) = tokio::try_join!(driver, accept_driver(listener, session))?;
        Ok(Self {
            driver,
            near,
            prepared: None,
        })
    }

    pub async fn execute(
        &mut self,
        server: &mut Transport,
        statement: &str,
        values: Vec<Value>,
    ) -> Result<u64, Failure> {
        let execution = async {
            if let Some((_, other)) = self.prepared.take_if(|(text, _)| text != statement) {
                self.driver.close(other).await?;
            }
            let (_, prepared) = match &mut self.prepared {
                Some(kept) => kept,
                none => none.insert((statement.to_owned(), self.driver.prep(statement).await?)),
            };
            self.driver.exec_drop(&*prepared, values).await?;
            Ok(self.driver.affected_rows())
        };
        let copying = async {
            _ = copy_bidirectional_with_sizes(&mut self.near, server, COPY_BUFFER, COPY_BUFFER)
                .await;
            // A failure reaches the driver as its socket closing, after any last words of the server.
            self.near = Box::new(tokio::io::empty());
            std::future::pending().await
        };
        tokio::select! {
            outcome = execution => outcome,
            never = copying => never,
        }
    }
}

/// On Linux an abstract name, which needs no writable directory and leaves nothing behind.
fn private_socket_path() -> Result<(String, Option<tempfile::TempDir>), Failure> {
    if cfg!(target_os = "linux") {
        let random = getrandom::u64().map_err(|error| Failure::Unusable(error.to_string()))?;
        return Ok((format!("\0st-replication-patcher-{random:016x}"), None));
    }
    let directory = tempfile::tempdir()?;
    Ok((
        directory.path().join("sql").to_string_lossy().into_owned(),
        Some(directory),
    ))
}

async fn accept_driver(
    listener: UnixListener,
    session: &LoginResult,
) -> Result<Transport, Failure> {
    const OK: [u8; 7] = [0, 0, 0, 2, 0, 0, 0];
    // Any local process can connect to an abstract name, and must not get our session.
    let stream = loop {
        let (stream, _) = listener.accept().await?;
        if stream.peer_cred()?.pid() == Some(std::process::id() as i32) {
            break stream;
        }
    };
    let (version, plugin) = (&session.server_version, b"mysql_native_password");
    let greeting = handshake::greeting(version, &[b'-'; 20], session.capabilities, plugin);
    let mut wire = Wire::new(Box::new(stream), MAX_PACKET);
    wire.write(&greeting).await?;
    wire.read().await?;
    wire.write(&OK).await?;
    Ok(wire.transport)
}
