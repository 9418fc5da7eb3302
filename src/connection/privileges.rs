//! What each action needs, and the `GRANT` that gives it.

use derive_more::Display;

use super::{Sql, SqlError};
use crate::dialect::{Action, Dialect};
use crate::quote;
use crate::settings::Role;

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

/// It stays off the binlog. On a source, a logged grant to an account that a replica lacks stops
/// that replica; on a replica, it leaves a GTID that the source lacks.
pub fn grant_statement(privileges: &[&str], account: &str) -> String {
    grant_statement_on("*.*", privileges, account)
}

pub fn grant_statement_on(object: &str, privileges: &[&str], account: &str) -> String {
    let privileges = privileges.join(", ");
    format!("SET sql_log_bin = 0; GRANT {privileges} ON {object} TO {account};")
}

/// An account's lack of a privilege. Its text is the way out.
#[derive(Debug, Display)]
#[display(
    "the account cannot {}; {}",
    action.purpose(),
    denial_advice(*role, dialect.privileges(*action), account)
)]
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
