//! Heals through replication: deletes a row on the source and inserts it again unchanged.
//!
//! Every replica gets the two events under an ordinary GTID. One that lacks the row must skip the
//! delete's error, and then inserts it.

use std::collections::HashMap;
use std::slice;
use std::time::{Duration, Instant};

use anyhow::Result;
use async_trait::async_trait;

use super::downstream::DownstreamReplicas;
use super::{Capabilities, FinalCheck, Plan, Repair, WriteEffect, Writer, guards, transaction};
use crate::catalog::Allowed;
use crate::events::Sink;
use crate::model::TargetPosition;
use crate::premises::Premises;
use crate::reason::Reason;
use crate::record::SavedRows;
use crate::rule::Comparer;
use crate::server::{Fault, Lock, Removal, Servers, WriteMode, WriteSession};
use crate::settings::Role;
use crate::table::{Key, Row, Table, TableName};

/// How long `permit` relies on what it has read. A write reads all of it again.
const FACTS_LIFETIME: Duration = Duration::from_secs(1);

const CAPABILITIES: Capabilities = Capabilities {
    allowed: Allowed {
        allow_triggers: false,
        allow_inbound_fks: false,
    },
    locks_tables: false,
    reaches_other_replicas: true,
    // The application waits for these locks.
    transaction_rows: 50,
};

pub struct UpstreamWriter {
    /// Opened at the first write, so that a dry run needs no right to write.
    session: Option<Box<dyn WriteSession>>,
    saved: SavedRows,
    allow_unchecked_replicas: bool,
    facts: Option<Facts>,
    /// A later round would find these rows as broken as the one that wrote them did.
    on_their_way: Vec<Rewrite>,
}

struct Rewrite {
    table: TableName,
    keys: Vec<Key>,
    logged: TargetPosition,
}

struct Facts {
    read_at: Instant,
    downstream: DownstreamReplicas,
    tables: HashMap<TableName, Table>,
}

impl UpstreamWriter {
    pub fn new(saved: SavedRows, allow_unchecked_replicas: bool) -> Self {
        Self {
            session: None,
            saved,
            allow_unchecked_replicas,
            facts: None,
            on_their_way: Vec::new(),
        }
    }

    /// Runs every check that needs no lock. Gives the source's definition, and the plan's rows as
    /// the source has them now.
    async fn prepare(
        &mut self,
        servers: &mut Servers<'_>,
        plan: &Plan,
    ) -> Result<(Table, Vec<Row>), Fault> {
        if !self.on_their_way.is_empty() {
            let status = servers.replica.status().await?;
            self.on_their_way
                .retain(|it| !it.logged.is_applied(&status, None));
            let mut earlier = self
                .on_their_way
                .iter()
                .filter(|it| it.table == plan.table.name);
            if earlier.any(|it| {
                plan.repairs
                    .iter()
                    .any(|repair| it.keys.contains(&repair.key))
            }) {
                return Err(Fault::wait_for_applier(Reason::Unverified));
            }
        }
        let facts = match self.facts.take() {
            Some(facts) if facts.read_at.elapsed() < FACTS_LIFETIME => facts,
            _ => {
                servers.source.forget_schema();
                Facts {
                    downstream: DownstreamReplicas::read(servers, self.allow_unchecked_replicas)
                        .await?,
                    read_at: Instant::now(),
                    tables: HashMap::new(),
                }
            }
        };
        let facts = self.facts.insert(facts);
        facts.downstream.permit(&plan.repairs)?;

        let Servers {
            source, replica, ..
        } = servers;
        let name = &plan.name_on_source;
        if !facts.tables.contains_key(name) {
            let table = source.table(name).await?;
            let gone = || Fault::wait_for_applier(Reason::DroppedOnSource(name.clone()));
            facts.tables.insert(name.clone(), table.ok_or_else(gone)?);
        }
        let table = &facts.tables[name];
        plan.table
            .agrees_with(table)
            .map_err(|difference| match plan.table.is_mapped() {
                true => Fault::refused(difference),
                false => Fault::wait_for_applier(difference),
            })?;
        let hazards = source.hazards(table).await?;
        guards::permit(CAPABILITIES, Role::Source, &hazards, table, &plan.repairs)?;

        let keys: Vec<Key> = plan.repairs.iter().map(|it| it.key.clone()).collect();
        let mut found = source.present_rows(table, &keys).await?;
        let present = |repair: &Repair| match (found.remove(&repair.key), &repair.new) {
            (None, None) => Err(Fault::refused(Reason::OnlyOnReplica)),
            (None, Some(_)) => Err(Fault::wait_for_applier(Reason::DeletedOnSource)),
            (row, new) if facts.downstream.may_reorder && !table.same(&row, new) => {
                Err(Fault::wait_for_applier(Reason::PendingInOtherDomain))
            }
            (Some(row), _) => Ok(row),
        };
        let rows: Vec<Row> = plan.repairs.iter().map(present).collect::<Result<_, _>>()?;

        let is_rewritten = |key: &Key| keys.contains(key);
        let holders = replica.colliding(&plan.table, &rows).await?;
        if !holders.iter().all(|holder| is_rewritten(&holder.key)) {
            return Err(Fault::wait_for_applier(Reason::InsertWouldStopReplica));
        }
        Ok((table.clone(), rows))
    }

    /// Talks to the source alone, so its locks never wait for a replica.
    async fn rewrite(
        &mut self,
        session: &mut dyn WriteSession,
        table: &Table,
        checked: &[Row],
        plan: &mut Plan,
        events: &mut dyn Sink,
    ) -> Result<(), Fault> {
        // The rows come back as they were, so their parents need neither a check nor a lock. The
        // setting travels with the events, and keeps a missing parent from stopping a replica.
        session.begin(table, WriteMode::default()).await?;
        let mut locked =
            match transaction::read(session, table, &plan.repairs, Lock::ForUpdateNoWait).await {
                Ok(locked) => locked,
                Err(error) => return Err(session.explain(error).await),
            };
        let may_reorder = (self.facts.as_ref()).is_none_or(|facts| facts.downstream.may_reorder);
        for (repair, checked) in plan.repairs.iter_mut().zip(checked) {
            let is_as_checked = |row: &Row| match may_reorder {
                true => table.agree(row, checked),
                false => !plan.table.unique_values_differ(row, checked),
            };
            let row = locked.remove(&repair.key).filter(is_as_checked);
            let changed = || Fault::busy(Reason::SourceRowChanged);
            repair.new = Some(row.ok_or_else(changed)?);
        }
        // The transaction now holds the metadata lock, so no trigger or key can appear.
        let hazards = session.confirm_hazards(table).await?;
        guards::permit(CAPABILITIES, Role::Source, &hazards, table, &plan.repairs)?;

        // A replica that skips an error drops the rest of its event, so each row gets its own.
        let written = async {
            for repair in &plan.repairs {
                let key = repair.key.clone();
                session
                    .delete(
                        table,
                        &[Removal {
                            key,
                            copies: 1,
                            staying: 0,
                        }],
                    )
                    .await?;
            }
            for row in plan.repairs.iter().filter_map(|repair| repair.new.as_ref()) {
                session.insert(table, slice::from_ref(row)).await?;
            }
            Ok(())
        };
        if let Err(error) = written.await {
            return Err(session.explain(error).await);
        }
        transaction::check_staged(session, table, &plan.repairs).await?;
        transaction::save_and_commit(session, &mut self.saved, plan, events).await
    }
}

#[async_trait]
impl Writer for UpstreamWriter {
    fn capabilities(&self) -> Capabilities {
        CAPABILITIES
    }

    async fn permit(&mut self, servers: &mut Servers<'_>, plan: &Plan) -> Result<(), Fault> {
        self.prepare(servers, plan).await.map(drop)
    }

    /// Needs no final check: the events reach the replica in order with all else.
    async fn write(
        &mut self,
        servers: &mut Servers<'_>,
        plan: &mut Plan,
        _: Premises,
        _: &mut dyn FinalCheck,
        events: &mut dyn Sink,
    ) -> Result<WriteEffect, Fault> {
        let mut session = match self.session.take() {
            Some(session) => session,
            None => servers.source.open_write_session().await?,
        };
        self.facts = None;
        let outcome = match self.prepare(servers, plan).await {
            Ok((table, rows)) => {
                self.rewrite(&mut *session, &table, &rows, plan, events)
                    .await
            }
            Err(fault) => Err(fault),
        };
        self.session = session.end().await.ok().map(|()| session);
        outcome?;
        let gtids = servers
            .source
            .logged_gtids()
            .await
            .map_err(anyhow::Error::from)?;
        let (end, channel) = (servers.binlog_end().await?, servers.replica.channel());
        self.on_their_way.push(Rewrite {
            table: plan.table.name.clone(),
            keys: plan.repairs.iter().map(|it| it.key.clone()).collect(),
            logged: TargetPosition::logged(&gtids, &end, &channel.status, &channel.filters),
        });
        Ok(WriteEffect::Replicating)
    }

    fn saved_rows(&self) -> &SavedRows {
        &self.saved
    }
}
