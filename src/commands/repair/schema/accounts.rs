//! Plans for `CREATE USER` and `DROP USER`.

use anyhow::Result;

use super::pending::Subject;
use super::plan::Planner;
use crate::commands::repair::refusal::refuse;
use crate::connection::{Sql, current_account};
use crate::quote;
use crate::statement::Account;
use crate::table::TableName;

/// MySQL's and MariaDB's answers for an account that is not there.
const ABSENT: [u16; 2] = [1133, 1396];

/// What follows `CREATE USER` in the account's definition; `None` if there is no such account.
async fn load(sql: &mut Sql, account: &str) -> Result<Option<String>> {
    let row = match sql.row(&format!("SHOW CREATE USER {account}")).await {
        Err(error) if error.code().is_some_and(|code| ABSENT.contains(&code)) => return Ok(None),
        row => row?,
    };
    let text = row.bytes(0).and_then(|it| str::from_utf8(it).ok());
    match text.and_then(|it| it.strip_prefix("CREATE USER ")) {
        Some(text) if !text.contains("<secret>") => Ok(Some(text.to_owned())),
        _ => refuse!(
            "the {} does not show {account} in a form that can be copied",
            sql.endpoint().role
        ),
    }
}

impl Planner<'_> {
    /// Gives the replica the accounts as the source has them, or else takes them away.
    pub async fn conform_accounts(&mut self, accounts: &[Account], exist: bool) -> Result<()> {
        let own = current_account(&mut self.session.pair.replica.sql).await?;
        for (number, Account { user, host }) in (1..).zip(accounts) {
            let (quoted_user, quoted_host) = (quote::string(user), quote::string(host));
            let account = format!("{quoted_user}@{quoted_host}");
            let mut theirs = None;
            if exist {
                self.rely_on(Subject::Account(user.clone()))?;
                theirs = load(&mut self.session.pair.source.sql, &account).await?;
                if theirs.is_none() {
                    refuse!("the source has no account {account}, and its binlog does not say why");
                }
            }
            let replica = &mut self.session.pair.replica.sql;
            let ours = load(replica, &account).await?;
            if ours == theirs {
                continue;
            } else if account == own {
                refuse!("{account} is the account that this tool uses; run it with another");
            }
            if ours.is_some() {
                let table = match replica.dialect().is_mariadb() {
                    true => "global_priv",
                    false => "user",
                };
                let copy = self
                    .plan
                    .aside(&TableName::new("mysql", format!("account_{number}")));
                self.plan.push(format!(
                    "CREATE TABLE {} ENGINE = InnoDB SELECT * FROM mysql.{table} \
                     WHERE User = {quoted_user} AND Host = {quoted_host}",
                    copy.quoted()
                ));
            }
            match (theirs, ours) {
                (Some(theirs), None) => self.plan.push_secret(format!("CREATE USER {theirs}")),
                (Some(theirs), Some(_)) => {
                    self.plan.push_secret(format!("ALTER USER {theirs}"));
                    (self.plan.remarks).push(format!(
                        "{account} keeps the grants that it has on the replica"
                    ));
                }
                (None, _) => {
                    let grants = replica.rows(&format!("SHOW GRANTS FOR {account}")).await?;
                    let grants = Vec::from_iter(grants.iter().filter_map(|it| it.text(0)));
                    let name = TableName::new("mysql", format!("account_{number}"));
                    self.save_text("GRANTS", &name, &grants.join("; "));
                    self.plan.push(format!("DROP USER {account}"));
                }
            }
        }
        Ok(())
    }
}
