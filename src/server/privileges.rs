//! What each action needs, and the `GRANT` that gives it.

use std::fmt;

use super::Dialect;
use crate::connection::{Sql, SqlError, quote};
use crate::settings::Role;

/// Something that the tool does on a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    ReadBinlog,
    ListBinlogs,
    ReadReplicaStatus,
    ReadRows,
    WriteRows,
    /// See every trigger and foreign key.
    SeeCatalog,
    /// `SET sql_log_bin=0`.
    SkipBinlog,
    WriteUnderReadOnly,
    StartApplier,
    SetGlobal,
    ChooseBinlogFormat,
}

impl Action {
    /// Completes "the account cannot ...".
    pub fn purpose(self) -> &'static str {
        match self {
            Self::ReadBinlog => "read the binlog",
            Self::ListBinlogs => "list the binlogs",
            Self::ReadReplicaStatus => "read the replication status",
            Self::ReadRows => "read rows",
            Self::WriteRows => "write rows",
            Self::SeeCatalog => "see all triggers and foreign keys",
            Self::SkipBinlog => "write off the binlog",
            Self::WriteUnderReadOnly => "write under read_only",
            Self::StartApplier => "start the applier",
            Self::SetGlobal => "set global variables",
            Self::ChooseBinlogFormat => "log its writes as full row images",
        }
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
            | Action::StartApplier => !self.mariadb_since(11, 0, 0),
            Action::ReadBinlog | Action::ReadRows | Action::WriteRows | Action::SeeCatalog => false,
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
            | Action::StartApplier => &["SUPER"],
        }
    }
}

/// The session's own account as `GRANT` takes it: `'user'@'host'`.
pub async fn current_account(sql: &mut Sql) -> Result<String, SqlError> {
    let row = sql.row("SELECT CURRENT_USER()").await?;
    Ok(account_name(&row.text(0).unwrap_or_default()))
}

/// Quotes the result of `CURRENT_USER()`.
pub fn account_name(current_user: &str) -> String {
    let (user, host) = current_user.rsplit_once('@').unwrap_or((current_user, "%"));
    format!("{}@{}", quote::string(user), quote::string(host))
}

pub fn grant_statement(privileges: &[&str], account: &str) -> String {
    format!("GRANT {} ON *.* TO {account};", privileges.join(", "))
}

/// An account's lack of a privilege. Its text is the way out.
#[derive(Debug)]
pub struct Denial {
    pub role: Role,
    pub dialect: Dialect,
    pub account: String,
    pub action: Action,
}

impl Denial {
    pub fn grant(&self) -> String {
        grant_statement(self.dialect.privileges(self.action), &self.account)
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let advice = denial_advice(
            self.role,
            self.dialect.privileges(self.action),
            &self.account,
        );
        write!(f, "the account cannot {}; {advice}", self.action.purpose())
    }
}

pub fn denial_advice(role: Role, privileges: &[&str], account: &str) -> String {
    format!(
        "on the {role} run `{}`, or name another account with `{} u=USER --ask-pass`",
        grant_statement(privileges, account),
        role.flag()
    )
}

/// Adds the way out to a statement that was denied, and passes any other error through. The result
/// downcasts to the [`SqlError`], and to a [`Denial`] if it is one.
pub async fn explain_denial(sql: &mut Sql, action: Action, error: SqlError) -> anyhow::Error {
    if !error.is_denied() {
        return error.into();
    }
    let Ok(account) = current_account(sql).await else {
        return error.into();
    };
    anyhow::Error::new(error).context(Denial {
        role: sql.endpoint().role,
        dialect: sql.dialect(),
        account,
        action,
    })
}
