//! Reads what any account can learn about a server.

use std::{fs, io};

use crate::connection::{Sql, SqlError};
use crate::dialect::Variables;
use crate::model::{ClusterMember, Identity, ServerFacts};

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
