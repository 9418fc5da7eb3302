//! What can go wrong between us and a server.

use std::time::Duration;
use std::{fmt, io};

use crate::secrets::redact;
use crate::settings::{Endpoint, Role};

/// The one code with which a source ends a dump, whatever the reason.
pub const CANNOT_READ_BINLOG: u16 = 1236;

/// A failure without the name of the server.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The server's own error.
    #[error("{message} (error {code})")]
    Server { code: u16, message: String },
    #[error("{0}")]
    Io(io::Error),
    #[error("no answer within {} s", .0.as_secs())]
    TimedOut(Duration),
    #[error("the connection was closed")]
    Closed,
    /// The two sides could not agree on TLS, or the server's certificate failed its check.
    #[error("{0}")]
    Tls(String),
    /// Trying again would not help: a file, a login method or an answer that we cannot use.
    #[error("{0}")]
    Unusable(String),
}

impl Failure {
    pub(super) fn malformed(what: &str) -> Self {
        Self::Unusable(format!("it sent {what}"))
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::Closed,
            _ => Self::Io(error),
        }
    }
}

impl From<protocol::ServerError> for Failure {
    fn from(protocol::ServerError { code, message }: protocol::ServerError) -> Self {
        let message = redact(&message);
        Self::Server { code, message }
    }
}

impl From<protocol::PacketError> for Failure {
    fn from(error: protocol::PacketError) -> Self {
        match error {
            protocol::PacketError::Io(error) => error.into(),
            other => Self::Unusable(other.to_string()),
        }
    }
}

impl From<mysql_async::Error> for Failure {
    fn from(error: mysql_async::Error) -> Self {
        use mysql_async::{DriverError, Error};
        match error {
            Error::Server(error) => Self::Server {
                code: error.code,
                message: redact(&error.message),
            },
            Error::Io(_) | Error::Driver(DriverError::ConnectionClosed) => Self::Closed,
            Error::Driver(error) => Self::Unusable(error.to_string()),
            other => Self::Unusable(other.to_string()),
        }
    }
}

/// A failed connection attempt or statement. Its text names the server.
#[derive(Debug, thiserror::Error)]
pub struct SqlError(Box<Details>);

#[derive(Debug)]
struct Details {
    server: String,
    role: Role,
    connecting: bool,
    failure: Failure,
    advice: Option<String>,
}

impl SqlError {
    /// A failure on an open connection.
    pub fn new(endpoint: &Endpoint, failure: Failure) -> Self {
        Self(Box::new(Details {
            server: endpoint.to_string(),
            role: endpoint.role,
            connecting: false,
            failure,
            advice: None,
        }))
    }

    pub(super) fn connecting(endpoint: &Endpoint, failure: Failure) -> Self {
        let mut error = Self::new(endpoint, failure);
        error.0.connecting = true;
        error
    }

    /// An answer that lacks what the statement should have given.
    pub fn unexpected(endpoint: &Endpoint, what: impl Into<String>) -> Self {
        Self::new(endpoint, Failure::Unusable(what.into()))
    }

    /// Ends the message with what the operator can do.
    pub fn with_advice(mut self, advice: String) -> Self {
        self.0.advice = Some(advice);
        self
    }

    pub fn role(&self) -> Role {
        self.0.role
    }

    pub fn failure(&self) -> &Failure {
        &self.0.failure
    }

    /// The server's error number, if the server sent one.
    pub fn code(&self) -> Option<u16> {
        match self.0.failure {
            Failure::Server { code, .. } => Some(code),
            _ => None,
        }
    }

    /// Whether the session is gone, or never came about, and a new one may succeed.
    pub fn is_connection_lost(&self) -> bool {
        match self.0.failure {
            Failure::Io(_) | Failure::TimedOut(_) | Failure::Closed => true,
            // Too many connections, shutdown, network errors, a killed or an expired session.
            Failure::Server { code, .. } => {
                matches!(
                    code,
                    1040 | 1053 | 1152 | 1154..=1161 | 1184 | 1203 | 1927 | 3169 | 4031
                )
            }
            Failure::Tls(_) | Failure::Unusable(_) => false,
        }
    }

    /// Whether the account lacks a privilege that the statement needs.
    pub fn is_denied(&self) -> bool {
        !self.0.connecting && matches!(self.code(), Some(1044 | 1045 | 1142 | 1143 | 1227 | 1370))
    }

    /// Whether the server turned down the user or the password.
    pub fn is_login_refused(&self) -> bool {
        self.0.connecting && matches!(self.code(), Some(1045 | 1698))
    }
}

impl fmt::Display for SqlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details {
            server,
            role,
            connecting,
            failure,
            advice,
        } = &*self.0;
        match failure {
            Failure::Tls(_) => write!(
                f,
                "cannot connect to {server}: {failure}; the ssl-* options can be set in an option file, given as {} F=FILE",
                role.flag()
            ),
            _ if *connecting => write!(f, "cannot connect to {server}: {failure}"),
            Failure::Server { .. } => write!(f, "{server} answered: {failure}"),
            Failure::Unusable(_) => write!(f, "{server}: {failure}"),
            _ => write!(f, "lost the connection to {server}: {failure}"),
        }?;
        advice.iter().try_for_each(|advice| write!(f, "; {advice}"))
    }
}
