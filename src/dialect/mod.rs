//! The one place that knows how MariaDB and MySQL, and their versions, differ.

mod action;
mod service;
mod statements;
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

    /// Whether `master.info` is the only place for a channel's password.
    pub fn keeps_logins_in_files(self) -> bool {
        self.is_mariadb()
    }

    /// Whether only a parallel worker's own status says what it failed on.
    pub fn reports_errors_by_worker(self) -> bool {
        self.is_mysql()
    }

    /// Whether `Last_SQL_Errno` can show an error that the SQL thread goes on after. MySQL reports
    /// one that it will retry as a warning, which the status does not show.
    pub fn shows_retried_errors(self) -> bool {
        self.is_mariadb()
    }

    /// Whether `INNODB_TABLESPACES` has a `STATE`.
    pub fn shows_tablespace_states(self) -> bool {
        self.is_mysql() && self.version.major >= 8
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

    /// MySQL 5.7 takes a `gtid_purged` only while it has no GTIDs at all.
    pub fn adds_purged_gtids(self) -> bool {
        self.mysql_since(8, 0, 0)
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

    /// Whether the error log can show a statement that was skipped for its error.
    pub fn logs_skipped_statements(self) -> bool {
        self.is_mysql()
    }

    /// Older servers accept `DESC` in an index, and forget it.
    pub fn has_descending_indexes(self) -> bool {
        self.mariadb_since(10, 8, 1) || self.mysql_since(8, 0, 1)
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
