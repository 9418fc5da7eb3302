//! Writes repairs on the replica itself, off its binlog.

use anyhow::Result;
use async_trait::async_trait;

use super::{
    Capabilities, FinalCheck, Plan, ReadOnlyOverride, Repair, WriteEffect, Writer, guards,
    transaction,
};
use crate::catalog::Allowed;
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
    allowed: Allowed,
    lift: Option<ReadOnlyOverride>,
}

impl LocalWriter {
    pub fn new(saved: SavedRows, allowed: Allowed) -> Self {
        Self {
            session: None,
            saved,
            allowed,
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
        session.begin(&table, plan.mode()).await?;

        // Without a key that would take a scan, and lock nothing. The read-back shows any change.
        let is_read = !table.is_keyless() || !table.is_transactional();
        let to_lock = if is_read { &plan.repairs[..] } else { &[] };
        let mut locked =
            match transaction::read(session, &table, to_lock, Lock::ForUpdateNoWait).await {
                Ok(locked) => locked,
                Err(error) => return Err(session.explain(error).await),
            };
        for repair in plan.repairs.iter_mut().filter(|_| is_read) {
            let now = locked.remove(&repair.key);
            let moved = table.copies(&now) != table.copies(&repair.old)
                || plan.hazards.have_other_relatives(&now, &repair.old);
            if moved || (plan.only_if_unchanged && !table.same(&now, &repair.old)) {
                return Err(Fault::busy(Reason::RowChanged));
            }
            repair.old = now;
        }

        // The transaction now holds the metadata lock, so no trigger or key can appear.
        let hazards = session.confirm_hazards(&table).await?;
        guards::permit(
            self.capabilities(),
            Role::Replica,
            &hazards,
            &table,
            &plan.repairs,
        )?;
        if hazards != plan.hazards {
            servers.replica.forget_schema();
            return Err(Fault::busy(Reason::AlteredMeanwhile));
        }

        // Only a row that exists holds the applier back, so the position is read after the insert.
        transaction::stage(session, &table, &plan.repairs).await?;
        let first_try = plan.repairs.clone();
        if !mutant!(NoSecondReading) {
            final_check.recheck(servers, plan).await?;
        }
        let corrections: Vec<Repair> = first_try
            .into_iter()
            .zip(&plan.repairs)
            .filter(|(written, wanted)| written.new != wanted.new)
            .map(|(written, wanted)| Repair {
                old: table.keeping_local_values(written.new, written.old.as_ref()),
                ..wanted.clone()
            })
            .collect();
        // Nobody has looked at the parents and children of those rows.
        if (corrections.iter()).any(|it| hazards.have_other_relatives(&it.old, &it.new)) {
            return Err(Fault::busy(Reason::ApplierReachedRow));
        }
        transaction::stage(session, &table, &corrections).await?;

        transaction::check_staged(session, &table, &plan.repairs).await?;
        transaction::save_and_commit(session, &mut self.saved, plan, events).await
    }
}

#[async_trait]
impl Writer for LocalWriter {
    fn capabilities(&self) -> Capabilities {
        Capabilities::on_replica(self.allowed)
    }

    async fn permit(&mut self, servers: &mut Servers<'_>, plan: &Plan) -> Result<(), Fault> {
        if !plan.mode().as_row_events {
            return Ok(());
        }
        let replica = &servers.replica;
        let others = replica.channel().others.iter().map(|other| &other.filters);
        let filters = others.chain([replica.filters()]);
        guards::permit_binlog_statement(&plan.table, replica.dialect(), filters)
            .map_err(Fault::refused)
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
        self.make_writable(servers).await?;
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

    async fn make_writable(&mut self, servers: &mut Servers<'_>) -> Result<()> {
        let Some(lift) = &mut self.lift else {
            return Ok(());
        };
        let name = "super_read_only";
        lift.lift(servers.replica.variables(&[name]).await?.is_on(name))
            .await
    }

    async fn close(&mut self) -> Result<()> {
        match &mut self.lift {
            Some(lift) => lift.restore().await,
            None => Ok(()),
        }
    }
}
