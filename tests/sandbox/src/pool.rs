//! Running servers are reused, because starting one costs far more than cleaning one.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fs, thread};

use crate::server::Server;
use crate::session::{Session, SqlError, identifier, literal};
use crate::snapshot::USER_SCHEMA;
use crate::version::Version;

const MOST_IDLE: usize = 20;

/// Least recently used first.
static IDLE: Mutex<Vec<Pooled>> = Mutex::new(Vec::new());

type Globals = BTreeMap<String, String>;

struct Pooled {
    server: Server,
    globals_at_start: Globals,
}

/// The exclusive use of a clean server.
pub struct Lease(Option<Pooled>);

impl Server {
    /// An idle server that was started with just these flags, or else a new one.
    pub fn lease(version: Version, flags: &[&str]) -> Lease {
        let reused = {
            let mut idle = idle();
            let fits = |pooled: &Pooled| {
                pooled.server.version() == version && pooled.server.flags == flags
            };
            idle.iter().rposition(fits).map(|index| idle.remove(index))
        };
        Lease(Some(reused.unwrap_or_else(|| {
            let server = Self::start(version, flags);
            let globals_at_start = globals(&mut server.session()).expect("variables can be read");
            Pooled {
                server,
                globals_at_start,
            }
        })))
    }
}

impl Deref for Lease {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.0.as_ref().expect("held until dropped").server
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Some(pooled) = self.0.take() else { return };
        if thread::panicking() {
            let log = pooled.server.error_log_text();
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(6)..].join("\n");
            eprintln!("--- end of the error log of {}\n{tail}", pooled.server);
            return;
        }
        match pooled.clean() {
            Ok(true) => {
                let mut idle = idle();
                idle.push(pooled);
                let evicted = (idle.len() > MOST_IDLE).then(|| idle.remove(0));
                drop(idle);
                drop(evicted);
            }
            Ok(false) => {}
            Err(error) => eprintln!("{} is not reused: {error}", pooled.server),
        }
    }
}

fn idle() -> MutexGuard<'static, Vec<Pooled>> {
    IDLE.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Pooled {
    /// Makes the server as good as new, or answers that it cannot be.
    fn clean(&self) -> Result<bool, SqlError> {
        let server = &self.server;
        let version = server.version();
        let session = &mut server.try_session()?;
        if server.was_restarted()
            || has_lasting_changes(session)?
            || keeps_tls_settings(version, session)?
            || keeps_applier_state(version, session)?
        {
            return Ok(false);
        }
        session.try_run(
            "SET sql_log_bin = 0, foreign_key_checks = 0, sql_mode = '', lock_wait_timeout = 10, \
             autocommit = 1, sql_select_limit = 1000000; SET GLOBAL read_only = 0",
        )?;
        // First those whose locks could hold up the applier, later any that came since.
        session.disconnect_others("TRUE")?;
        remove_channels(server, session)?;
        session.disconnect_others("TRUE")?;
        self.restore_globals(session)?;

        let schemas = format!(
            "SELECT name FROM (SELECT SCHEMA_NAME name FROM information_schema.SCHEMATA) s WHERE name {USER_SCHEMA}"
        );
        for schema in session.try_rows(schemas)? {
            session.try_run(format!("DROP DATABASE {}", identifier(&schema.text(0))))?;
        }
        drop_accounts(version, session)?;
        server.furnish(session)?;
        session.try_run(version.spell("RESET BINARY LOGS AND GTIDS"))?;
        if version.is_mariadb() {
            session.try_run("SET GLOBAL gtid_slave_pos = ''")?;
        }

        let error_log = server.error_log();
        let log_folder = error_log.parent().expect("the log has a folder");
        let emptied = fs::remove_dir_all(log_folder).and_then(|()| fs::create_dir(log_folder));
        session.try_run("FLUSH LOCAL ERROR LOGS; FLUSH LOCAL STATUS")?;
        Ok(emptied.is_ok())
    }

    fn restore_globals(&self, session: &mut Session) -> Result<(), SqlError> {
        for (name, value) in globals(session)? {
            if let Some(original) = self
                .globals_at_start
                .get(&name)
                .filter(|old| **old != value)
            {
                let is_number = original.parse::<f64>().is_ok();
                let original = if is_number {
                    original.clone()
                } else {
                    literal(original)
                };
                session.try_run(format!("SET GLOBAL {name} = {original}"))?;
            }
        }
        Ok(())
    }
}

/// MariaDB's workers note the GTIDs that they stop at, and no `RESET` forgets those. By file and
/// position the server would later pass over every transaction up to the same numbers, unasked.
/// One that has run XA keeps a counter, which changes how the program reads its workers.
fn keeps_applier_state(version: Version, session: &mut Session) -> Result<bool, SqlError> {
    let query = "SELECT 1 FROM information_schema.GLOBAL_STATUS WHERE VARIABLE_NAME = 'COM_XA_END' \
                 AND (VARIABLE_VALUE > 0 OR @@GLOBAL.slave_parallel_threads > 0)";
    Ok(version.is_mariadb() && !session.try_rows(query)?.is_empty())
}

/// The global variables, less those that report state.
fn globals(session: &mut Session) -> Result<Globals, SqlError> {
    const STATE: [&str; 7] = [
        "gtid_executed",
        "gtid_purged",
        "gtid_owned",
        "gtid_binlog_pos",
        "gtid_binlog_state",
        "gtid_current_pos",
        "gtid_slave_pos",
    ];
    let rows = session.try_rows("SHOW GLOBAL VARIABLES")?;
    let variables = rows.iter().map(|row| (row.text(0), row.text(1)));
    Ok(variables
        .filter(|(name, _)| !STATE.contains(&name.as_str()))
        .collect())
}

/// Changes that are rare, and simpler to answer with a new server than to take back.
fn has_lasting_changes(session: &mut Session) -> Result<bool, SqlError> {
    let used = session.try_rows(
        "SHOW GLOBAL STATUS WHERE Value > 0 AND Variable_name IN ('Com_change_repl_filter', \
         'Com_install_plugin', 'Com_uninstall_plugin', 'Com_install_component', 'Com_alter_instance')",
    )?;
    Ok(!used.is_empty() || !session.try_rows("XA RECOVER")?.is_empty())
}

fn remove_channels(server: &Server, session: &mut Session) -> Result<(), SqlError> {
    let version = server.version();
    if version.is_mysql() {
        return session.try_run(version.spell("STOP REPLICA ; RESET REPLICA ALL"));
    }
    for status in session.try_rows("SHOW ALL SLAVES STATUS")? {
        let name = status.named("Connection_name");
        let channel = server.channel(&name);
        session.try_run(channel.statement("STOP REPLICA", ""))?;
        session.try_run(channel.statement("RESET REPLICA", "ALL"))?;
    }
    Ok(())
}

fn drop_accounts(version: Version, session: &mut Session) -> Result<(), SqlError> {
    let is_role = if version.is_mariadb() {
        "is_role"
    } else {
        "'N'"
    };
    for account in session.try_rows(format!(
        "SELECT User, Host, {is_role} FROM mysql.user WHERE NOT (User LIKE 'mysql.%' \
         OR User = 'mariadb.sys' OR (User = 'root' AND Host IN ('localhost', '127.0.0.1', '::1')))"
    ))? {
        let (user, host) = (literal(&account.text(0)), literal(&account.text(1)));
        session.try_run(match account.text(2).as_str() {
            "Y" => format!("DROP ROLE {user}"),
            _ => format!("DROP USER {user}@{host}"),
        })?;
    }
    Ok(())
}

/// MariaDB's default channel keeps its TLS settings through `RESET REPLICA ALL`.
fn keeps_tls_settings(version: Version, session: &mut Session) -> Result<bool, SqlError> {
    let default = match version {
        Version::MariaDb10_5 | Version::MariaDb10_11 => "No",
        Version::MariaDb11_8 => "Yes",
        _ => return Ok(false),
    };
    Ok(session.try_rows("SHOW SLAVE STATUS")?.iter().any(|status| {
        status.named("Master_SSL_Allowed") != default
            || status.named("Master_SSL_Verify_Server_Cert") != default
            || !status.named("Master_SSL_CA_File").is_empty()
    }))
}
