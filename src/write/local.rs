//! Writes repairs on the replica itself, off its binlog.

use anyhow::Result;
use async_trait::async_trait;

use super::{Fault, Landing, Lift, Plan, Referee, Repair, Writer, transaction};
use super::{binds_administrators, blocked_by_super_read_only, is_super_read_only};
use crate::connection::Sql;
use crate::link::Link;
use crate::premises::Premises;
use crate::record::SavedRows;
use crate::rule::Comparer;
use crate::server::{Action, current_account, denial_advice, explain_denial};
use crate::table::TableError;
use crate::table::lookup::Lock;

const READ_ONLY: u16 = 1290;

pub struct LocalWriter {
    /// Opened at the first write, so that a dry run needs no right to write.
    session: Option<Sql>,
    saved: SavedRows,
    allow_inbound_fks: bool,
    lift: Option<Lift>,
}

impl LocalWriter {
    pub fn new(saved: SavedRows, allow_inbound_fks: bool) -> Self {
        Self {
            session: None,
            saved,
            allow_inbound_fks,
            lift: None,
        }
    }

    /// Has it lift `super_read_only` before its first write.
    pub fn lifting(self, lift: Option<Lift>) -> Self {
        Self { lift, ..self }
    }

    async fn attempt(
        &mut self,
        sql: &mut Sql,
        link: &mut Link,
        plan: &mut Plan,
        referee: &mut dyn Referee,
    ) -> Result<(), Fault> {
        let table = plan.table.clone();
        transaction::begin(sql, !plan.has_orphans).await?;

        let mut locked =
            match transaction::read(sql, &table, &plan.repairs, Lock::ForUpdateNoWait).await {
                Ok(locked) => locked,
                Err(error) => return Err(explain_write_failure(sql, error).await),
            };
        for repair in &mut plan.repairs {
            let now = locked.remove(&repair.key);
            let moved = now.is_some() != repair.old.is_some();
            if moved || (plan.only_if_unchanged && !table.same(&now, &repair.old)) {
                return Err(Fault::busy("the row changed while it was being checked"));
            }
            repair.old = now;
        }

        // The transaction now holds the metadata lock, so no trigger or key can appear.
        let hazards = link.catalog.confirm(sql, &table).await?;
        let (in_place, allowed) = (hazards.has_inbound_keys(), self.allow_inbound_fks);
        transaction::permit(&hazards, &table, &plan.repairs, allowed)?;

        // Only a row that exists holds the applier back, so the position is read after the insert.
        if let Err(error) = transaction::apply(sql, &table, &plan.repairs, in_place).await {
            return Err(explain_write_failure(sql, error).await);
        }
        let first_try = plan.repairs.clone();
        referee.recheck(link, plan).await?;
        let corrections: Vec<Repair> = first_try
            .into_iter()
            .zip(&plan.repairs)
            .filter(|(written, wanted)| written.new != wanted.new)
            .map(|(written, wanted)| Repair {
                old: written.new,
                ..wanted.clone()
            })
            .collect();
        transaction::permit(&hazards, &table, &corrections, allowed)?;
        transaction::apply(sql, &table, &corrections, in_place).await?;

        transaction::read_back(sql, &table, &plan.repairs).await?;
        transaction::save_and_commit(sql, &mut self.saved, plan).await
    }
}

#[async_trait]
impl Writer for LocalWriter {
    async fn permit(&mut self, link: &mut Link, plan: &Plan) -> Result<(), Fault> {
        let hazards = link
            .catalog
            .inspect(&mut link.pair.replica, &plan.table)
            .await?;
        transaction::permit(&hazards, &plan.table, &plan.repairs, self.allow_inbound_fks)
    }

    async fn write(
        &mut self,
        link: &mut Link,
        plan: &mut Plan,
        _: Premises,
        referee: &mut dyn Referee,
    ) -> Result<Landing, Fault> {
        let mut sql = match self.session.take() {
            Some(sql) => sql,
            None => open_session(link).await?,
        };
        if let Some(lift) = &mut self.lift {
            lift.lift(&mut sql).await?;
        }
        let outcome = self.attempt(&mut sql, link, plan, referee).await;
        self.session = transaction::end(&mut sql).await.ok().map(|()| sql);
        outcome.map(|()| Landing::Committed)
    }

    fn saved_rows(&self) -> &SavedRows {
        &self.saved
    }

    async fn close(&mut self) -> Result<()> {
        match &mut self.lift {
            Some(lift) => lift.restore().await,
            None => Ok(()),
        }
    }
}

async fn open_session(link: &Link) -> Result<Sql> {
    let mut sql = Sql::connect(link.pair.replica.endpoint()).await?;
    prepare_session(&mut sql).await?;
    Ok(sql)
}

/// Makes a session fit for writing on a replica.
pub async fn prepare_session(sql: &mut Sql) -> Result<()> {
    if let Err(error) = sql.run("SET SESSION sql_log_bin = 0").await {
        return Err(explain_denial(sql, Action::SkipBinlog, error).await);
    }
    Ok(transaction::prepare(sql).await?)
}

/// Adds the way out to a write that the server would not let us make.
pub async fn explain_write_failure(sql: &mut Sql, error: TableError) -> Fault {
    if !matches!(&error, TableError::Sql(error) if error.code() == Some(READ_ONLY)) {
        return Fault::explained(sql, Action::WriteRows, error).await;
    }
    let advice = async {
        if is_super_read_only(sql).await? {
            return Ok(blocked_by_super_read_only());
        }
        if let Some(obstacle) = binds_administrators(sql).await? {
            return Ok(obstacle.to_owned());
        }
        let account = current_account(sql).await?;
        let privileges = sql.dialect().privileges(Action::WriteUnderReadOnly);
        let advice = denial_advice(sql.endpoint().role, privileges, &account);
        Ok(format!(
            "the replica is read_only for this account; {advice}"
        ))
    };
    advice.await.map_or_else(Fault::Fatal, Fault::refused)
}
