//! The one place that knows how MariaDB and MySQL, and their versions, differ.

mod action;
mod service;
mod variables;

use std::fmt;

pub use action::Action;
pub use service::{Procedure, Service};
pub use variables::{BinlogFormat, Variables};

/// Which of the two server families a server belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Flavour {
    MariaDb,
    MySql,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version {
    pub major: u16,
    pub minor: u16,
    pub patch: u16,
}

impl Version {
    pub const fn new(major: u16, minor: u16, patch: u16) -> Self {
        Self {
            major,
            minor,
            patch,
        }
    }
}

/// A server's flavour and version, and what follows from them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Dialect {
    pub flavour: Flavour,
    pub version: Version,
    /// The managed service that runs the server.
    pub service: Option<Service>,
}

impl Dialect {
    /// Reads `@@version`, or the version in a server's greeting.
    pub fn from_version(text: &str) -> Option<Self> {
        let flavour = if text.contains("MariaDB") {
            Flavour::MariaDb
        } else {
            Flavour::MySql
        };
        // MariaDB 10 greets with this prefix so that old replicas accept it.
        let text = match flavour {
            Flavour::MariaDb => text.strip_prefix("5.5.5-").unwrap_or(text),
            Flavour::MySql => text,
        };
        let mut numbers = text.split(|c: char| !c.is_ascii_digit()).map(str::parse);
        let mut next = || numbers.next()?.ok();
        let version = Version::new(next()?, next()?, next()?);
        Some(Self {
            flavour,
            version,
            service: None,
        })
    }

    pub fn is_mariadb(self) -> bool {
        self.flavour == Flavour::MariaDb
    }

    pub fn is_mysql(self) -> bool {
        self.flavour == Flavour::MySql
    }

    fn mariadb_since(self, major: u16, minor: u16, patch: u16) -> bool {
        self.is_mariadb() && self.version >= Version::new(major, minor, patch)
    }

    fn mysql_since(self, major: u16, minor: u16, patch: u16) -> bool {
        self.is_mysql() && self.version >= Version::new(major, minor, patch)
    }

    /// `REPLICA` or `SLAVE`, as in `START REPLICA`.
    pub fn replica_keyword(self) -> &'static str {
        if self.mysql_since(8, 0, 22) {
            "REPLICA"
        } else {
            "SLAVE"
        }
    }

    /// `replica` or `slave`, as in `replica_max_allowed_packet`.
    pub fn variable_prefix(self) -> &'static str {
        match self.mysql_since(8, 0, 26) {
            true => "replica",
            false => "slave",
        }
    }

    /// Gives one row for each replication channel.
    pub fn show_all_replica_status(self) -> &'static str {
        if self.is_mariadb() {
            "SHOW ALL SLAVES STATUS"
        } else if self.mysql_since(8, 0, 22) {
            "SHOW REPLICA STATUS"
        } else {
            "SHOW SLAVE STATUS"
        }
    }

    /// Gives the applied GTIDs where the status does not. MariaDB's `Gtid_Slave_Pos` column is
    /// really `gtid_current_pos`, which a write on the replica moves too.
    pub fn select_applied_gtids(self) -> Option<&'static str> {
        self.is_mariadb()
            .then_some("SELECT @@GLOBAL.gtid_slave_pos")
    }

    /// Lists the replicas that have registered; the server id is the first column.
    pub fn show_replicas(self) -> &'static str {
        if self.mysql_since(8, 0, 22) {
            "SHOW REPLICAS"
        } else {
            "SHOW SLAVE HOSTS"
        }
    }

    /// Gives the binlog's present file and offset as its first two columns.
    pub fn show_binlog_status(self) -> &'static str {
        if self.mysql_since(8, 2, 0) {
            "SHOW BINARY LOG STATUS"
        } else {
            "SHOW MASTER STATUS"
        }
    }

    /// Gives GTIDs that name every server whose transactions this one has taken in.
    pub fn select_gtid_history(self) -> &'static str {
        match self.flavour {
            Flavour::MariaDb => "SELECT CONCAT(@@gtid_binlog_state, ',', @@gtid_slave_pos)",
            Flavour::MySql => "SELECT @@GLOBAL.gtid_executed",
        }
    }

    /// Whether `master.info` is the only place for a channel's password.
    pub fn keeps_logins_in_files(self) -> bool {
        self.is_mariadb()
    }

    /// Whether only a parallel worker's own status says what it failed on.
    pub fn reports_errors_by_worker(self) -> bool {
        self.is_mysql()
    }

    /// Whether each channel has a `slave_parallel_mode`.
    pub fn has_parallel_modes(self) -> bool {
        self.is_mariadb()
    }

    /// Whether each channel has workers of its own, which may stop beyond its recorded position.
    pub fn has_channel_workers(self) -> bool {
        self.is_mysql()
    }

    /// Whether the applier records its progress as GTIDs, and not as positions.
    pub fn records_applied_gtids(self) -> bool {
        self.is_mariadb()
    }

    /// Whether a snapshot knows its position in the binlog.
    pub fn has_snapshot_position(self) -> bool {
        self.is_mariadb()
    }

    pub fn has_gtid_owned(self) -> bool {
        self.is_mysql()
    }

    /// Whether a session may have the status counter `Feature_trigger`.
    pub fn counts_triggers_read(self) -> bool {
        self.is_mariadb()
    }

    /// Whether a `FLOAT` that is given as -0 is stored as 0.
    pub fn drops_sign_of_zero(self) -> bool {
        self.is_mariadb()
    }

    /// The usual name of the server's systemd unit.
    pub fn service_name(self) -> &'static str {
        if self.is_mariadb() {
            "mariadb"
        } else {
            "mysql"
        }
    }

    /// Whether `replicate-*-table` rules ignore letter case even where table names do not.
    pub fn table_filters_ignore_case(self) -> bool {
        self.is_mariadb()
    }

    /// Whether the login can vouch for a self-signed certificate.
    pub fn proves_certificate_by_password(self) -> bool {
        self.mariadb_since(11, 4, 0)
    }

    /// What an operator runs to start a channel's SQL thread.
    pub fn start_applier(self, channel: &str) -> String {
        match self.service {
            Some(service) => format!(
                "{}; {}",
                service.stop_replication(channel),
                service.start_replication(channel)
            ),
            None => self.on_sql_thread("START", channel, ""),
        }
    }

    /// `START` or `STOP` for a channel's SQL thread, with any `UNTIL` clause.
    pub fn on_sql_thread(self, verb: &str, channel: &str, until: &str) -> String {
        self.on_replica(verb, channel, format!("SQL_THREAD {until}").trim_end())
    }

    /// `START`, `STOP` or `RESET` for a channel.
    pub fn on_replica(self, verb: &str, channel: &str, rest: &str) -> String {
        self.on_channel(&format!("{verb} {}", self.replica_keyword()), channel, rest)
    }

    /// Deletes the server's binlogs, and has it forget their GTIDs.
    pub fn reset_binlogs(self) -> &'static str {
        match self.mysql_since(8, 2, 0) {
            true => "RESET BINARY LOGS AND GTIDS",
            false => "RESET MASTER",
        }
    }

    /// MySQL 5.7 takes a `gtid_purged` only while it has no GTIDs at all.
    pub fn adds_purged_gtids(self) -> bool {
        self.mysql_since(8, 0, 0)
    }

    /// A replication statement for one channel, from its first two words and the rest.
    pub fn on_channel(self, verb: &str, channel: &str, rest: &str) -> String {
        let name = crate::quote::string(channel);
        let mut words = match channel {
            "" if self.is_mariadb() => vec![verb, rest],
            _ if self.is_mariadb() => vec![verb, &name, rest],
            _ => vec![verb, rest, "FOR CHANNEL", &name],
        };
        words.retain(|word| !word.is_empty());
        words.join(" ")
    }

    /// The verb that points a replica at a source, and the first word of its options.
    pub fn change_source(self) -> (&'static str, &'static str) {
        match self.mysql_since(8, 0, 23) {
            true => ("CHANGE REPLICATION SOURCE", "SOURCE"),
            false => ("CHANGE MASTER", "MASTER"),
        }
    }

    /// The option of that statement by which a channel finds its place by GTID.
    pub fn gtid_option(self) -> String {
        match self.flavour {
            Flavour::MariaDb => "MASTER_USE_GTID = slave_pos".to_owned(),
            Flavour::MySql => format!("{}_AUTO_POSITION = 1", self.change_source().1),
        }
    }

    /// Those by which it goes on from a place in a binlog file.
    pub fn position_options(self, file: &str, offset: u64) -> String {
        let (prefix, file) = (self.change_source().1, crate::quote::string(file));
        format!("{prefix}_LOG_FILE = {file}, {prefix}_LOG_POS = {offset}")
    }

    /// Whether even its full images of an update or a delete lack the stored generated columns.
    pub fn logs_no_stored_columns(self) -> bool {
        self.mariadb_since(11, 8, 0)
    }

    /// Whether the applier computes a generated column that an inserted image leaves out. MySQL 5.7
    /// and MariaDB 10.11 do not, and store a wrong value. These are the oldest that are known to.
    pub fn computes_absent_generated_columns(self) -> bool {
        self.mariadb_since(11, 8, 0) || self.mysql_since(8, 0, 33)
    }

    /// Whether its replicas may verify a self-signed certificate by the password. They can be newer
    /// than it is, and those that cannot ignore the proof.
    pub fn replicas_may_ask_for_password_proof(self) -> bool {
        self.is_mariadb()
    }

    pub fn has_caching_sha2(self) -> bool {
        self.mysql_since(8, 0, 4)
    }

    /// The lowest lock wait timeout that the server takes, in seconds.
    pub fn shortest_lock_wait(self) -> u8 {
        u8::from(!self.mariadb_since(10, 3, 0))
    }

    /// Whether a parallel applier's errors, which have no GTID to go by, name old binlog files.
    /// 8.0.21 does and 8.0.33 does not; to assume so only costs a few needless suspects.
    pub fn workers_name_stale_files(self) -> bool {
        self.is_mysql() && !self.mysql_since(8, 0, 33)
    }

    /// Whether commit order also holds back a worker whose transaction is filtered out, and so logs
    /// nothing. It does not in 8.0.21, and does in 8.0.33.
    pub fn keeps_empty_commits_in_order(self) -> bool {
        self.mysql_since(8, 0, 33)
    }

    /// What goes before a statement so that the server does not turn a long `IN` list into a join.
    pub fn keeping_long_lists(self) -> &'static str {
        match self.mariadb_since(10, 3, 18) {
            true => "SET STATEMENT in_predicate_conversion_threshold=0 FOR ",
            false => "",
        }
    }

    /// Whether a current row of a system-versioned table ends in 2106, and not in 2038.
    pub fn has_long_timestamps(self) -> bool {
        self.mariadb_since(11, 5, 0)
    }

    /// Whether `SELECT ... FOR UPDATE NOWAIT` exists.
    pub fn has_nowait(self) -> bool {
        self.mariadb_since(10, 3, 0) || self.mysql_since(8, 0, 1)
    }

    /// The variable, and its least value, at which an error that the applier passes over is logged.
    pub fn skipped_error_verbosity(self, idempotent: bool) -> (&'static str, u64) {
        match self.flavour {
            Flavour::MariaDb => ("log_warnings", 1),
            Flavour::MySql => ("log_error_verbosity", if idempotent { 2 } else { 3 }),
        }
    }

    /// The status shows `sql_slave_skip_counter` only once an applier has taken it over.
    pub fn hides_unused_skip_counter(self) -> bool {
        self.is_mysql()
    }

    pub fn has_gtid_executed(self) -> bool {
        self.is_mysql()
    }

    pub fn has_super_read_only(self) -> bool {
        self.is_mysql()
    }

    /// Whether `JSON_TABLE` can give a JSON scalar the type of a column.
    pub fn has_json_table(self) -> bool {
        self.mysql_since(8, 0, 4)
    }

    /// Whether a TIME of 32 hours or more loses 8 hours in each 32 when it is stored in JSON.
    pub fn shortens_json_times(self) -> bool {
        !self.mysql_since(9, 6, 0)
    }

    pub fn has_partial_revokes(self) -> bool {
        self.mysql_since(8, 0, 16)
    }

    /// InnoDB's view of all foreign keys. With `_COLS` appended, that of their columns.
    pub fn innodb_foreign_keys(self) -> &'static str {
        if self.lists_file_names() {
            "information_schema.INNODB_SYS_FOREIGN"
        } else {
            "information_schema.INNODB_FOREIGN"
        }
    }

    /// Whether that view spells tables as their files are named.
    pub fn lists_file_names(self) -> bool {
        !self.mysql_since(8, 0, 3)
    }

    /// Whether that view leaves out a key whose table's name does not fit in it.
    pub fn omits_keys_with_long_names(self) -> bool {
        self.is_mysql() && self.lists_file_names()
    }

    /// Whether SQL can convert from the `filename` character set.
    pub fn decodes_file_names(self) -> bool {
        self.is_mariadb()
    }
}

impl Dialect {
    /// Whether `SUPER` still stands in for the privileges of an action.
    pub fn super_permits(self, action: Action) -> bool {
        match action {
            Action::WriteUnderReadOnly => !self.mariadb_since(10, 11, 0),
            Action::ListBinlogs
            | Action::ReadReplicaStatus
            | Action::SkipBinlog
            | Action::SetGlobal
            | Action::ChooseBinlogFormat
            | Action::RunRowEvents
            | Action::StartApplier => !self.mariadb_since(11, 0, 0),
            Action::ReadBinlog
            | Action::ReadRows
            | Action::WriteRows
            | Action::SeeCatalog
            | Action::ResetReplica
            | Action::ChangeSchema
            | Action::LockTables => false,
        }
    }

    /// The tables of the `mysql` schema in which the applier records its progress.
    pub fn applier_tables(self) -> &'static [&'static str] {
        if self.is_mariadb() {
            &["gtid_slave_pos"]
        } else {
            &["slave_relay_log_info", "slave_worker_info"]
        }
    }

    /// The global privileges that permit an action, as `GRANT` spells them.
    pub fn privileges(self, action: Action) -> &'static [&'static str] {
        let split_super = self.mariadb_since(10, 5, 9);
        let dynamic = self.mysql_since(8, 0, 14);
        match action {
            Action::ReadBinlog => &["REPLICATION SLAVE"],
            Action::ListBinlogs if split_super => &["BINLOG MONITOR"],
            Action::ReadReplicaStatus if split_super => &["SLAVE MONITOR"],
            Action::ListBinlogs | Action::ReadReplicaStatus => &["REPLICATION CLIENT"],
            Action::ReadRows => &["SELECT"],
            Action::WriteRows => &["INSERT", "UPDATE", "DELETE"],
            Action::LockTables => &["LOCK TABLES"],
            Action::ResetReplica => &["RELOAD"],
            Action::ChangeSchema => &[
                "CREATE",
                "ALTER",
                "DROP",
                "REFERENCES",
                "TRIGGER",
                "LOCK TABLES",
            ],
            Action::RunRowEvents if split_super => &["BINLOG REPLAY"],
            Action::RunRowEvents if dynamic => &["BINLOG_ADMIN"],
            Action::SeeCatalog if self.is_mariadb() => &["PROCESS"],
            Action::SeeCatalog => &["PROCESS", "TRIGGER"],
            Action::SkipBinlog | Action::ChooseBinlogFormat if split_super => &["BINLOG ADMIN"],
            Action::SkipBinlog | Action::ChooseBinlogFormat if dynamic => {
                &["SESSION_VARIABLES_ADMIN"]
            }
            Action::SetGlobal if dynamic => &["SYSTEM_VARIABLES_ADMIN"],
            Action::WriteUnderReadOnly if split_super => &["READ_ONLY ADMIN"],
            Action::WriteUnderReadOnly if dynamic => &["CONNECTION_ADMIN"],
            Action::StartApplier if split_super => &["REPLICATION SLAVE ADMIN"],
            Action::StartApplier if dynamic => &["REPLICATION_SLAVE_ADMIN"],
            Action::SkipBinlog
            | Action::ChooseBinlogFormat
            | Action::SetGlobal
            | Action::WriteUnderReadOnly
            | Action::RunRowEvents
            | Action::StartApplier => &["SUPER"],
        }
    }
}

impl fmt::Display for Flavour {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::MariaDb => "MariaDB",
            Self::MySql => "MySQL",
        })
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Version {
            major,
            minor,
            patch,
        } = self.version;
        write!(f, "{} {major}.{minor}.{patch}", self.flavour)?;
        (self.service.iter()).try_for_each(|service| write!(f, " on {service}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_versions_that_servers_announce() {
        for (text, expected) in [
            ("5.5.5-10.11.19-MariaDB-0+deb12u1-log", "MariaDB 10.11.19"),
            ("11.8.9-MariaDB", "MariaDB 11.8.9"),
            ("5.7.20-log", "MySQL 5.7.20"),
            ("8.0.33-25", "MySQL 8.0.33"),
        ] {
            assert_eq!(Dialect::from_version(text).unwrap().to_string(), expected);
        }
        assert_eq!(Dialect::from_version("OpenSSH_9.2"), None);
    }
}
