//! Writes repairs on the replica itself, off its binlog.

use anyhow::Result;
use async_trait::async_trait;

use super::{
    Capabilities, FinalCheck, Plan, ReadOnlyOverride, Repair, WriteEffect, Writer, guards,
    transaction,
};
use crate::events::Sink;
use crate::premises::Premises;
use crate::reason::Reason;
use crate::record::SavedRows;
use crate::rule::Comparer;
use crate::server::{Fault, Lock, Servers, WriteSession};
use crate::settings::Role;

pub struct LocalWriter {
    /// Opened at the first write, so that a dry run needs no right to write.
    session: Option<Box<dyn WriteSession>>,
    saved: SavedRows,
    allow_inbound_fks: bool,
    lift: Option<ReadOnlyOverride>,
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
    pub fn lifting(self, lift: Option<ReadOnlyOverride>) -> Self {
        Self { lift, ..self }
    }

    async fn attempt(
        &mut self,
        session: &mut dyn WriteSession,
        servers: &mut Servers<'_>,
        plan: &mut Plan,
        final_check: &mut dyn FinalCheck,
        events: &mut dyn Sink,
    ) -> Result<(), Fault> {
        let table = plan.table.clone();
        session.begin(!plan.has_orphans).await?;

        let mut locked =
            match transaction::read(session, &table, &plan.repairs, Lock::ForUpdateNoWait).await {
                Ok(locked) => locked,
                Err(error) => return Err(session.explain(error).await),
            };
        for repair in &mut plan.repairs {
            let now = locked.remove(&repair.key);
            let moved = now.is_some() != repair.old.is_some();
            if moved || (plan.only_if_unchanged && !table.same(&now, &repair.old)) {
                return Err(Fault::busy(Reason::RowChanged));
            }
            repair.old = now;
        }

        // The transaction now holds the metadata lock, so no trigger or key can appear.
        let hazards = session.confirm_hazards(&table).await?;
        let (in_place, can) = (hazards.has_inbound_keys(), self.capabilities());
        guards::permit(can, Role::Replica, &hazards, &table, &plan.repairs)?;

        // Only a row that exists holds the applier back, so the position is read after the insert.
        if let Err(error) = transaction::apply(session, &table, &plan.repairs, in_place).await {
            return Err(session.explain(error).await);
        }
        let first_try = plan.repairs.clone();
        if !mutant!(NoSecondReading) {
            final_check.recheck(servers, plan).await?;
        }
        let corrections: Vec<Repair> = first_try
            .into_iter()
            .zip(&plan.repairs)
            .filter(|(written, wanted)| written.new != wanted.new)
            .map(|(written, wanted)| Repair {
                old: written.new,
                ..wanted.clone()
            })
            .collect();
        guards::permit(can, Role::Replica, &hazards, &table, &corrections)?;
        transaction::apply(session, &table, &corrections, in_place).await?;

        transaction::read_back(session, &table, &plan.repairs).await?;
        transaction::save_and_commit(session, &mut self.saved, plan, events).await
    }
}

#[async_trait]
impl Writer for LocalWriter {
    fn capabilities(&self) -> Capabilities {
        Capabilities::on_replica(self.allow_inbound_fks)
    }

    async fn write(
        &mut self,
        servers: &mut Servers<'_>,
        plan: &mut Plan,
        _: Premises,
        final_check: &mut dyn FinalCheck,
        events: &mut dyn Sink,
    ) -> Result<WriteEffect, Fault> {
        let mut session = match self.session.take() {
            Some(session) => session,
            None => servers.replica.open_write_session().await?,
        };
        if let Some(lift) = &mut self.lift {
            let name = "super_read_only";
            lift.lift(servers.replica.variables(&[name]).await?.is_on(name))
                .await?;
        }
        let outcome = self
            .attempt(&mut *session, servers, plan, final_check, events)
            .await;
        if matches!(outcome, Err(Fault::Refused(_))) {
            // It may have found that a definition or a trigger has changed.
            servers.replica.forget_schema();
        }
        self.session = session.end().await.ok().map(|()| session);
        outcome.map(|()| WriteEffect::Committed)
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
