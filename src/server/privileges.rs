//! What each action needs, and the `GRANT` that gives it.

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
}

impl Dialect {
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
            Action::SkipBinlog if split_super => &["BINLOG ADMIN"],
            Action::SkipBinlog if dynamic => &["SESSION_VARIABLES_ADMIN"],
            Action::WriteUnderReadOnly if split_super => &["READ_ONLY ADMIN"],
            Action::WriteUnderReadOnly if dynamic => &["CONNECTION_ADMIN"],
            Action::StartApplier if split_super => &["REPLICATION SLAVE ADMIN"],
            Action::StartApplier if dynamic => &["REPLICATION_SLAVE_ADMIN"],
            Action::SkipBinlog | Action::WriteUnderReadOnly | Action::StartApplier => &["SUPER"],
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

/// Adds the way out to a statement that was denied: the `GRANT` to run, or another account to use.
/// Any other error passes through. Either way the [`SqlError`] can still be downcast to.
pub async fn explain_denial(sql: &mut Sql, action: Action, error: SqlError) -> anyhow::Error {
    if !error.is_denied() {
        return error.into();
    }
    let Ok(account) = current_account(sql).await else {
        return error.into();
    };
    let advice = denial_advice(
        sql.endpoint().role,
        sql.dialect().privileges(action),
        &account,
    );
    error.with_advice(advice).into()
}

pub fn denial_advice(role: Role, privileges: &[&str], account: &str) -> String {
    format!(
        "on the {role} run `{}`, or name another account with `{} u=USER --ask-pass`",
        grant_statement(privileges, account),
        role.flag()
    )
}
