//! Runs `mysql_async` over a connection that we opened, verified and logged in to.
//!
//! The driver takes no stream and no certificate verifier of ours, and lacks some login methods.
//! So it connects to a socket inside this process, is greeted and accepted there, and from then on
//! its bytes are copied to and from the real connection.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use mysql_async::{Conn, OptsBuilder};
use mysql_common::constants::StatusFlags;
use mysql_common::packets::HandshakePacket;
use mysql_common::proto::MySerialize;
use tokio::net::UnixListener;
use tokio::task::AbortHandle;

use super::login::{MAX_PACKET, Session};
use super::transport::{self, Transport};
use super::{Failure, PacketConnection, Wire};

const COPY_BUFFER: usize = 64 * 1024;

/// Dropping it closes the real connection at once, whatever the driver is waiting for.
pub struct Bridge {
    task: AbortHandle,
    idle: Arc<AtomicBool>,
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
            // Given both, the driver sends no query of its own while connecting.
            .max_allowed_packet(Some(MAX_PACKET))
            .wait_timeout(Some(0));
        let driver = async { Ok(Conn::new(options).await?) };
        let (conn, mut near) = tokio::try_join!(driver, accept_driver(listener, &session))?;

        let idle = Arc::new(AtomicBool::new(true));
        let mut far = ServerSide {
            transport: connection.into_wire().transport,
            idle: idle.clone(),
        };
        let task = tokio::spawn(async move {
            // Either side learns of a failure by being closed.
            let _ = tokio::io::copy_bidirectional_with_sizes(
                &mut near,
                far.transport(),
                COPY_BUFFER,
                COPY_BUFFER,
            )
            .await;
        });
        Ok(Self {
            task: task.abort_handle(),
            idle,
            conn,
        })
    }

    /// Tells whether a statement is under way, in which case nothing else may be sent.
    pub fn set_idle(&self, idle: bool) {
        self.idle.store(idle, Ordering::Relaxed);
    }
}

impl Drop for Bridge {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct ServerSide {
    transport: Transport,
    idle: Arc<AtomicBool>,
}

impl ServerSide {
    fn transport(&mut self) -> &mut Transport {
        &mut self.transport
    }
}

impl Drop for ServerSide {
    fn drop(&mut self) {
        if self.idle.load(Ordering::Relaxed) {
            transport::try_quit(&mut self.transport);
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

async fn accept_driver(listener: UnixListener, session: &Session) -> Result<Transport, Failure> {
    const OK: [u8; 7] = [0, 0, 0, 2, 0, 0, 0];
    // Any local process can connect to an abstract name, and must not get our session.
    let stream = loop {
        let (stream, _) = listener.accept().await?;
        if stream.peer_cred()?.pid() == Some(std::process::id() as i32) {
            break stream;
        }
    };
    let mut greeting = Vec::new();
    HandshakePacket::new(
        10,
        session.server_version.as_bytes(),
        0,
        [b'-'; 8],
        Some(&b"------------\0"[..]),
        session.capabilities,
        0,
        StatusFlags::SERVER_STATUS_AUTOCOMMIT,
        Some(&b"mysql_native_password"[..]),
    )
    .serialize(&mut greeting);
    let mut wire = Wire::new(Box::new(stream), MAX_PACKET);
    wire.write(&greeting).await?;
    wire.read().await?;
    wire.write(&OK).await?;
    Ok(wire.transport)
}
