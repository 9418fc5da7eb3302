//! Write transactions, in SQL.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;

use crate::catalog::{Catalog, TableHazards};
use crate::connection::{Sql, SqlError, current_account, denial_advice, explain_denial};
use crate::dialect::{Action, Variables};
use crate::reason::Reason;
use crate::server::{Fault, Lock, WriteSession};
use crate::settings::Role;
use crate::table::{Key, Row, RowsByKey, Table, TableError, change, lookup};

const READ_ONLY: u16 = 1290;

#[async_trait]
impl WriteSession for Sql {
    /// Should we hang, or the connection go half-open, the server drops our locks after a minute.
    async fn begin(&mut self, checks_foreign_keys: bool) -> Result<(), SqlError> {
        let checks = u8::from(checks_foreign_keys);
        self.run(&format!(
            "SET SESSION foreign_key_checks = {checks}, wait_timeout = 60; START TRANSACTION"
        ))
        .await
    }

    async fn rows(
        &mut self,
        table: &Table,
        keys: &[Key],
        lock: Lock,
    ) -> Result<RowsByKey, TableError> {
        Ok(table.by_key(lookup::by_keys(self, table, keys, lock).await?))
    }

    async fn confirm_hazards(&mut self, table: &Table) -> Result<Arc<TableHazards>, TableError> {
        Catalog::default().confirm(self, table).await
    }

    async fn delete(&mut self, table: &Table, keys: &[Key]) -> Result<(), TableError> {
        change::delete(self, table, keys).await
    }

    async fn insert(&mut self, table: &Table, rows: &[Row]) -> Result<(), TableError> {
        change::insert(self, table, rows).await
    }

    async fn update(&mut self, table: &Table, old: &Row, new: &Row) -> Result<(), TableError> {
        change::update(self, table, old, new).await
    }

    async fn commit(&mut self) -> Result<(), SqlError> {
        self.run("COMMIT").await
    }

    async fn end(&mut self) -> Result<(), SqlError> {
        self.run("ROLLBACK; SET SESSION wait_timeout = 31536000")
            .await
    }

    async fn explain(&mut self, error: TableError) -> Fault {
        match error {
            TableError::Sql(error) if error.is_denied() => {
                Fault::Fatal(explain_denial(self, Action::WriteRows, error).await)
            }
            TableError::Sql(error)
                if error.code() == Some(READ_ONLY) && error.role() == Role::Replica =>
            {
                explain_read_only(self).await
            }
            error => error.into(),
        }
    }
}

/// Makes a session fit for writing on a replica.
pub async fn prepare_replica_session(sql: &mut Sql) -> Result<()> {
    if let Err(error) = sql.run("SET SESSION sql_log_bin = 0").await {
        return Err(explain_denial(sql, Action::SkipBinlog, error).await);
    }
    Ok(prepare(sql).await?)
}

/// Makes a session fit for writes that every replica is to get as whole rows.
pub async fn prepare_source_session(sql: &mut Sql) -> Result<()> {
    let wanted = [
        ("sql_log_bin", "1"),
        ("binlog_format", "ROW"),
        ("binlog_row_image", "FULL"),
    ];
    for (name, value) in wanted {
        // Setting one takes a privilege, even to the value that it has.
        let present = sql.row(&format!("SELECT @@SESSION.{name}")).await?;
        if present.text(0).as_deref() != Some(value)
            && let Err(error) = sql.run(&format!("SET SESSION {name} = {value}")).await
        {
            return Err(explain_denial(sql, Action::ChooseBinlogFormat, error).await);
        }
    }
    Ok(prepare(sql).await?)
}

/// Makes a session fit for writing beside others. InnoDB would pick the applier as the victim of a
/// deadlock, so it hardly waits, and locks no gaps.
async fn prepare(sql: &mut Sql) -> Result<(), SqlError> {
    let wait = sql.dialect().shortest_lock_wait();
    sql.run(&format!(
        "SET SESSION innodb_lock_wait_timeout = {wait}, lock_wait_timeout = {wait}; \
         SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED"
    ))
    .await
}

async fn explain_read_only(sql: &mut Sql) -> Fault {
    let advice = async {
        if is_super_read_only(sql).await? {
            return Ok(blocked_by_super_read_only());
        }
        if let Some(advice) = binds_administrators(sql).await? {
            return Ok(advice.to_owned());
        }
        let account = current_account(sql).await?;
        let privileges = sql.dialect().privileges(Action::WriteUnderReadOnly);
        let advice = denial_advice(Role::Replica, privileges, &account);
        Ok(format!(
            "the replica is read_only for this account; {advice}"
        ))
    };
    advice
        .await
        .map_or_else(Fault::Fatal, |it| Fault::refused(Reason::ReadOnly(it)))
}

/// What to tell the operator when the setting is in the way.
pub fn blocked_by_super_read_only() -> String {
    "super_read_only blocks every write on the replica; lift it with `SET GLOBAL super_read_only = OFF` \
     and restore it with `SET GLOBAL super_read_only = ON`, or have --lift-super-read-only do both"
        .to_owned()
}

pub async fn is_super_read_only(sql: &mut Sql) -> Result<bool> {
    let name = "super_read_only";
    Ok(sql.dialect().has_super_read_only() && Variables::read(sql, &[name]).await?.is_on(name))
}

/// What to tell the operator if `read_only` is at the level, new in MariaDB 12.0, that no privilege
/// overrides.
pub async fn binds_administrators(sql: &mut Sql) -> Result<Option<&'static str>> {
    let settings = Variables::read(sql, &["read_only"]).await?;
    Ok((settings.text("read_only") == "NO_LOCK_NO_ADMIN").then_some(
        "read_only=NO_LOCK_NO_ADMIN blocks every write on the replica, and --lift-super-read-only \
         does not lift it; run `SET GLOBAL read_only = NO_LOCK` there for the repair, or use the \
         proxy with --repair-on stream",
    ))
}
