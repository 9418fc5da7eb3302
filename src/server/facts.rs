//! What any account can learn about a server.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use protocol::ServerUuid;

use super::Dialect;
use crate::connection::{Sql, SqlError, TextRow, quote};

/// Global variables by name. One that this server does not have is absent, which is no error.
#[derive(Clone, Debug, Default)]
pub struct Variables(HashMap<String, String>);

impl Variables {
    pub async fn read(sql: &mut Sql, names: &[&str]) -> Result<Self, SqlError> {
        Ok(Self::from_rows(&sql.rows(&Self::query(names)).await?))
    }

    pub fn query(names: &[&str]) -> String {
        Self::show("GLOBAL", names)
    }

    pub fn session_query(names: &[&str]) -> String {
        Self::show("SESSION", names)
    }

    fn show(scope: &str, names: &[&str]) -> String {
        let names: Vec<_> = names.iter().map(|name| quote::string(name)).collect();
        format!(
            "SHOW {scope} VARIABLES WHERE Variable_name IN ({})",
            names.join(",")
        )
    }

    pub fn from_rows(rows: &[TextRow]) -> Self {
        Self(
            rows.iter()
                .filter_map(|row| Some((row.text(0)?.into_owned(), row.text(1)?.into_owned())))
                .collect(),
        )
    }

    /// Empty for an absent variable.
    pub fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn parse<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.0.get(name)?.parse().ok()
    }

    pub fn is_on(&self, name: &str) -> bool {
        !matches!(self.text(name), "" | "OFF" | "0")
    }
}

/// Tells one server from another, and stays the same across restarts.
///
/// MySQL has a UUID. MariaDB has none, and its server ids repeat from one cluster to the next, so
/// the host name and the data directory count too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub server_id: u32,
    pub uuid: Option<ServerUuid>,
    pub hostname: String,
    pub datadir: PathBuf,
}

impl Identity {
    pub const VARIABLES: [&str; 4] = ["server_id", "server_uuid", "hostname", "datadir"];

    pub fn from_variables(variables: &Variables) -> Self {
        Self {
            server_id: variables.parse("server_id").unwrap_or(0),
            uuid: variables.parse("server_uuid"),
            hostname: variables.text("hostname").to_owned(),
            datadir: variables.text("datadir").into(),
        }
    }

    pub fn is_same_server(&self, other: &Self) -> bool {
        match (self.uuid, other.uuid) {
            (Some(one), Some(other)) => one == other,
            _ => self == other,
        }
    }
}

/// One word, as it is stored in the patch log and with saved rows.
impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(uuid) = self.uuid {
            return uuid.fmt(f);
        }
        let host = self
            .hostname
            .replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
        let datadir = crc32fast::hash(self.datadir.as_os_str().as_encoded_bytes());
        write!(f, "{host}-{}-{datadir:08x}", self.server_id)
    }
}

/// A kind of cluster in which every member takes writes by certification.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ClusterMember {
    #[error(
        "the server is a Galera member, where a local write reaches or splits the cluster; rebuild the node by a state transfer instead"
    )]
    Galera,
    #[error(
        "the server is a Group Replication member, where a local write reaches or splits the group; clone it from another member instead"
    )]
    GroupReplication,
}

#[derive(Clone, Debug)]
pub struct ServerFacts {
    pub dialect: Dialect,
    pub identity: Identity,
    /// Whether the paths that the server names mean the same files to us.
    pub on_this_host: bool,
    pub cluster: Option<ClusterMember>,
    pub writes_binlog: bool,
    pub lowers_table_names: bool,
    pub(super) log_error: String,
    pub(super) log_error_services: String,
}

impl ServerFacts {
    pub async fn read(sql: &mut Sql) -> Result<Self, SqlError> {
        let more = [
            "pid_file",
            "wsrep_on",
            "wsrep_provider",
            "group_replication_group_name",
            "log_bin",
            "lower_case_table_names",
            "log_error",
            "log_error_services",
        ];
        let variables = Variables::read(sql, &[&Identity::VARIABLES[..], &more].concat()).await?;
        let identity = Identity::from_variables(&variables);
        // Where `wsrep_on` belongs to the session alone, the provider decides.
        let has_provider = !matches!(variables.text("wsrep_provider"), "" | "none");
        let cluster = if has_provider && variables.text("wsrep_on") != "OFF" {
            Some(ClusterMember::Galera)
        } else {
            (!variables.text("group_replication_group_name").is_empty())
                .then_some(ClusterMember::GroupReplication)
        };
        Ok(Self {
            dialect: sql.dialect(),
            on_this_host: sql.link().ends_on_this_host
                && shares_our_files(&identity, variables.text("pid_file")),
            identity,
            cluster,
            writes_binlog: variables.is_on("log_bin"),
            lowers_table_names: variables.is_on("lower_case_table_names"),
            log_error: variables.text("log_error").to_owned(),
            log_error_services: variables.text("log_error_services").to_owned(),
        })
    }

    /// A path as the server means it: a relative one starts in the data directory.
    pub fn resolve(&self, path: impl AsRef<Path>) -> PathBuf {
        self.identity.datadir.join(path).components().collect()
    }
}

/// A local port may be a tunnel, and a local socket may lead into a container. The server is ours
/// if it has our host name and its pid file is where it says. A directory that is closed to us is
/// at least there, and reading from it fails later with the better message.
fn shares_our_files(identity: &Identity, pid_file: &str) -> bool {
    let same_name = rustix::system::uname().nodename().to_bytes() == identity.hostname.as_bytes();
    same_name
        && match fs::metadata(identity.datadir.join(pid_file)) {
            Ok(metadata) => metadata.is_file(),
            Err(error) => error.kind() == io::ErrorKind::PermissionDenied,
        }
}
