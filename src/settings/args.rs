//! The command-line options that name the two servers.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use clap::error::{ContextKind, ContextValue};
use secrecy::SecretString;

use super::client::GROUPS;
use super::option_file::OptionFileReader;
use super::{ClientOptions, Dsn, DsnParser, Endpoint, Role, StatedRewrite};

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Connections")]
pub struct ConnectionArgs {
    /// The replica: h=HOST,P=PORT,u=USER,p=PASSWORD,S=SOCKET,F=OPTION_FILE [default: as the mysql client]
    #[arg(long, value_name = "DSN", value_parser = DsnParser)]
    pub local: Option<Dsn>,

    /// Its source; missing parts come from the replica's own replication settings
    #[arg(long, value_name = "DSN", value_parser = DsnParser)]
    pub upstream: Option<Dsn>,

    /// Ask on the terminal for the passwords that the DSNs leave out
    #[arg(long)]
    pub ask_pass: bool,

    /// The replication channel (MariaDB: connection name), if the replica has several
    #[arg(long, value_name = "NAME")]
    pub channel: Option<String>,

    /// A rewrite rule of a replica that does not show them (MariaDB before 10.11), or none; repeatable
    #[arg(long, value_name = "FROM->TO")]
    pub replicate_rewrite_db: Vec<StatedRewrite>,

    /// The server id to read the binlog under [default: a random unused one]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub server_id: Option<u32>,

    /// Archived binlogs of the source, plain or gzipped, to stand in for purged ones
    #[arg(long, value_name = "DIR")]
    pub binlog_dir: Option<PathBuf>,

    /// Read this option file instead of the usual ones
    #[arg(long, value_name = "PATH", conflicts_with = "no_defaults")]
    pub defaults_file: Option<PathBuf>,

    /// Read no option file, except one that a DSN names
    #[arg(long)]
    pub no_defaults: bool,

    /// Also read this group of the option files and of .mylogin.cnf, for the replica
    #[arg(long, value_name = "NAME", conflicts_with = "no_defaults")]
    pub login_path: Option<String>,
}

impl ConnectionArgs {
    /// The replica, found as the `mysql` client would find it.
    pub fn replica_endpoint(&self) -> Result<Endpoint> {
        self.client_endpoint(Role::Replica, self.local.as_ref())
    }

    /// The source, for commands that have no replica to ask: found as the `mysql` client would.
    pub fn lone_source_endpoint(&self) -> Result<Endpoint> {
        self.client_endpoint(Role::Source, self.upstream.as_ref())
    }

    fn client_endpoint(&self, role: Role, dsn: Option<&Dsn>) -> Result<Endpoint> {
        let dsn = dsn.cloned().unwrap_or_default();
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let options = self.client_options(&dsn, variable)?;
        let ask = options.ask_password || (self.ask_pass && dsn.password.is_none());
        let mut endpoint = options.into_endpoint(role)?;
        if ask {
            endpoint.password = Some(ask_password(&endpoint)?);
        }
        Ok(endpoint)
    }

    pub(super) fn client_options(
        &self,
        dsn: &Dsn,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<ClientOptions> {
        let system_directory =
            PathBuf::from(variable("ST_SYSCONFDIR").unwrap_or_else(|| "/etc".to_owned()));
        let inside = |directory: &str, file: &str| {
            variable(directory).map(|path| Path::new(&path).join(file))
        };
        let mut groups = GROUPS.to_vec();
        groups.extend(self.login_path.as_deref());
        let mut reader = OptionFileReader::new(&groups, &variable);

        if let Some(path) = dsn.option_file.as_ref().or(self.defaults_file.as_ref()) {
            reader.read(path)?;
        } else if !self.no_defaults {
            let usual = [
                Some(system_directory.join("my.cnf")),
                Some(system_directory.join("mysql/my.cnf")),
                inside("MARIADB_HOME", "my.cnf").or_else(|| inside("MYSQL_HOME", "my.cnf")),
                inside("HOME", ".my.cnf"),
            ];
            usual
                .iter()
                .flatten()
                .try_for_each(|path| reader.read_if_present(path))?;
        }
        let login_file = variable("MYSQL_TEST_LOGIN_FILE")
            .map(PathBuf::from)
            .or_else(|| inside("HOME", ".mylogin.cnf"));
        if let Some(path) = login_file.filter(|_| !self.no_defaults && dsn.option_file.is_none()) {
            reader.read_if_present(&path)?;
        }
        // A mistyped name would otherwise lead to whichever server the other groups name.
        if let Some(name) = &self.login_path {
            ensure!(
                reader.has_seen(name),
                "--login-path: no option file has a group [{name}]"
            );
        }

        let mut options = ClientOptions::from_environment(variable)?;
        options.apply_settings(reader.settings)?;
        options.apply_dsn(dsn);
        Ok(options)
    }
}

static IS_ATTENDED: AtomicBool = AtomicBool::new(true);

/// From now on a password that was not asked for is an error, as a prompt would block for ever.
pub fn ask_no_more() {
    IS_ATTENDED.store(false, Ordering::Relaxed);
}

/// Asks on the terminal itself, since standard input may carry an error log.
pub fn ask_password(endpoint: &Endpoint) -> Result<SecretString> {
    // A process that reconnects days later has nobody to ask.
    type Account = (Role, String);
    static ANSWERS: Mutex<Vec<(Account, SecretString)>> = Mutex::new(Vec::new());
    let account = (endpoint.role, endpoint.user.clone());
    let mut answers = ANSWERS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, password)) = answers.iter().find(|(known, _)| *known == account) {
        return Ok(password.clone());
    }
    ensure!(
        IS_ATTENDED.load(Ordering::Relaxed),
        "there is no password for {endpoint}, and one is asked for only at the start"
    );
    let password = rpassword::prompt_password(format!("Password for {endpoint}: ")).map(SecretString::from).with_context(|| {
        format!("cannot ask for a password without a terminal; put it in an option file and add {} F=FILE", endpoint.role.flag())
    })?;
    answers.push((account, password.clone()));
    Ok(password)
}

/// Takes passwords out of a usage error. A space inside a DSN makes its rest a stray argument,
/// which clap would print.
pub fn hide_passwords(mut error: clap::Error) -> clap::Error {
    let mut hidden = false;
    for kind in [
        ContextKind::InvalidArg,
        ContextKind::InvalidValue,
        ContextKind::InvalidSubcommand,
    ] {
        if let Some(ContextValue::String(text)) = error.get(kind)
            && let Some(start) = text.find("p=")
        {
            let shown = format!("{}p=...", &text[..start]);
            error.insert(kind, ContextValue::String(shown));
            hidden = true;
        }
    }
    if error.get(ContextKind::InvalidArg) == Some(&ContextValue::String("--ask-pass".to_owned())) {
        error.insert(
            ContextKind::InvalidValue,
            ContextValue::String("...".to_owned()),
        );
    }
    if hidden {
        // Tips repeat the argument.
        error.remove(ContextKind::Suggested);
    }
    error
}
