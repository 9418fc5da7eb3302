//! One server's address and login, with nothing left to infer.

use std::fmt;
use std::path::PathBuf;

use secrecy::SecretString;

/// The part that a server plays in the pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Replica,
    Source,
}

impl Role {
    /// The option that names this server.
    pub fn flag(self) -> &'static str {
        match self {
            Self::Replica => "--local",
            Self::Source => "--upstream",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Tcp { host: String, port: u16 },
    Socket(PathBuf),
}

/// How much a connection demands of TLS, weakest first. The names are the `mysql` client's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum TlsMode {
    Disabled,
    /// Encrypted if the server offers it.
    #[default]
    Preferred,
    /// Encrypted, whoever answers.
    Required,
    /// The certificate must come from a trusted authority.
    VerifyCa,
    /// It must also name the host.
    VerifyIdentity,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tls {
    pub mode: TlsMode,
    pub ca: Option<PathBuf>,
    pub ca_directory: Option<PathBuf>,
    pub revocations: Option<PathBuf>,
    pub revocations_directory: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

impl Tls {
    pub fn names_authority(&self) -> bool {
        self.ca.is_some() || self.ca_directory.is_some()
    }
}

/// Neither `Debug` nor `Display` shows the password.
#[derive(Clone, Debug)]
pub struct Endpoint {
    pub role: Role,
    pub address: Address,
    pub user: String,
    pub password: Option<SecretString>,
    pub tls: Tls,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Replica => "replica",
            Self::Source => "source",
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(f, "{host}:{port}"),
            Self::Socket(path) => path.display().fmt(f),
        }
    }
}

/// Reads as the subject of a sentence: `the source (repl@db1:3306)`.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} ({}@{})", self.role, self.user, self.address)
    }
}
