//! The byte stream under a connection.

use std::io;
use std::pin::Pin;
use std::task::{Context, Waker};
use std::time::Duration;

use derive_more::Display;
use rustix::net::sockopt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};

use crate::settings::Address;

const KEEPALIVE_IDLE: Duration = Duration::from_secs(15);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);

pub trait ByteStream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> ByteStream for T {}

/// TCP or a Unix socket, with or without TLS.
pub type Transport = Box<dyn ByteStream>;

/// What protects the bytes of a connection.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq)]
pub enum Security {
    #[display("local socket")]
    Socket,
    #[display("not encrypted")]
    Plain,
    #[display("encrypted, not verified")]
    Encrypted,
    #[display("encrypted, certificate authority verified")]
    VerifiedCa,
    #[display("encrypted, certificate authority and host name verified")]
    VerifiedIdentity,
    /// The server tied its self-signed certificate to the account's password.
    #[display("encrypted, self-signed certificate verified by the password")]
    VerifiedByPassword,
}

/// How a connection reached its server.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub security: Security,
    /// The other end is on this host, though it may be a tunnel.
    pub ends_on_this_host: bool,
}

pub async fn connect(address: &Address) -> io::Result<(Transport, Link)> {
    match address {
        Address::Socket(path) => {
            let stream = UnixStream::connect(path).await?;
            Ok((
                Box::new(stream),
                Link {
                    security: Security::Socket,
                    ends_on_this_host: true,
                },
            ))
        }
        Address::Tcp { host, port } => {
            let stream = TcpStream::connect((host.as_str(), *port)).await?;
            stream.set_nodelay(true)?;
            sockopt::set_socket_keepalive(&stream, true)?;
            sockopt::set_tcp_keepidle(&stream, KEEPALIVE_IDLE)?;
            sockopt::set_tcp_keepintvl(&stream, KEEPALIVE_INTERVAL)?;
            let peer = stream.peer_addr()?.ip();
            let ends_on_this_host = peer.is_loopback() || peer == stream.local_addr()?.ip();
            Ok((
                Box::new(stream),
                Link {
                    security: Security::Plain,
                    ends_on_this_host,
                },
            ))
        }
    }
}

/// Sends `COM_QUIT` if that needs no waiting. A session that ends without one leaves an "Aborted
/// connection" warning in the server's error log.
pub fn try_quit(transport: &mut Transport) {
    const QUIT: [u8; 5] = [1, 0, 0, 0, 1];
    let mut context = Context::from_waker(Waker::noop());
    let _ = Pin::new(&mut *transport).poll_write(&mut context, &QUIT);
    let _ = Pin::new(transport).poll_flush(&mut context);
}
