//! Runs `mysql_async` over a connection that we opened, verified and logged in to.
//!
//! The driver takes no stream and no certificate verifier of ours, and lacks some login methods.
//! So it connects to a socket inside this process, is greeted and accepted there, and from then on
//! its bytes are copied to and from the real connection.

use mysql_async::{Conn, OptsBuilder};
use tokio::net::UnixListener;
use tokio::task::AbortHandle;

use super::login::{LoginResult, MAX_PACKET};
use super::transport::{self, Transport};
use super::{Failure, PacketConnection, SharedTransport, Wire, handshake};

const COPY_BUFFER: usize = 64 * 1024;

/// Dropping it closes the real connection at once, whatever the driver is waiting for.
pub struct Bridge {
    task: AbortHandle,
    /// The real connection. The bridge keeps a hold on it because at exit no task runs any more.
    server: SharedTransport,
    /// No statement is under way, so the session can be ended in good order.
    pub idle: bool,
    pub conn: Conn,
}

impl Bridge {
    pub async fn over(connection: PacketConnection) -> Result<Self, Failure> {
        let session = connection.session().clone();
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
        let (conn, mut near) = tokio::try_join!(driver, accept_driver(listener, &session))?;

        let server = SharedTransport::new(connection.into_wire().transport);
        let mut far = server.clone();
        let task = tokio::spawn(async move {
            // A failure reaches the driver as its socket closing.
            let _ = tokio::io::copy_bidirectional_with_sizes(
                &mut near,
                &mut far,
                COPY_BUFFER,
                COPY_BUFFER,
            )
            .await;
        });
        Ok(Self {
            task: task.abort_handle(),
            server,
            idle: true,
            conn,
        })
    }
}

impl Drop for Bridge {
    fn drop(&mut self) {
        self.task.abort();
        if self.idle {
            transport::try_quit(&mut self.server.close());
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
