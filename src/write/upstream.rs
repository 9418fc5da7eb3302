//! Heals through replication: deletes a row on the source and inserts it again unchanged.
//!
//! Every replica gets the two events under an ordinary GTID. One that lacks the row must skip the
//! delete's error, and then inserts it.

use std::collections::HashMap;
use std::slice;
use std::time::{Duration, Instant};

use anyhow::Result;
use async_trait::async_trait;

use super::audience::Audience;
use super::{Fault, Landing, Plan, Referee, Repair, Writer, transaction};
use crate::connection::Sql;
use crate::guards::{Catalog, Change, TableHazards};
use crate::link::Link;
use crate::premises::Premises;
use crate::record::SavedRows;
use crate::rule::Comparer;
use crate::server::{Action, explain_denial};
use crate::table::lookup::{self, Lock};
use crate::table::{Key, Row, Table, TableName, change};

/// How long `permit` relies on what it has read. A write reads all of it again.
const FACTS_LIFETIME: Duration = Duration::from_secs(1);

pub struct UpstreamWriter {
    /// Opened at the first write, so that a dry run needs no right to write.
    session: Option<Sql>,
    saved: SavedRows,
    allow_unchecked_replicas: bool,
    facts: Option<Facts>,
}

struct Facts {
    read_at: Instant,
    audience: Audience,
    /// The source's.
    catalog: Catalog,
    tables: HashMap<TableName, Table>,
}

impl UpstreamWriter {
    pub fn new(saved: SavedRows, allow_unchecked_replicas: bool) -> Self {
        Self {
            session: None,
            saved,
            allow_unchecked_replicas,
            facts: None,
        }
    }

    /// Runs every check that needs no lock. Gives the source's definition, and the plan's rows as
    /// the source has them now.
    async fn prepare(&mut self, link: &mut Link, plan: &Plan) -> Result<(Table, Vec<Row>), Fault> {
        let facts = match self.facts.take() {
            Some(facts) if facts.read_at.elapsed() < FACTS_LIFETIME => facts,
            _ => Facts {
                audience: Audience::read(link, self.allow_unchecked_replicas).await?,
                read_at: Instant::now(),
                catalog: Catalog::default(),
                tables: HashMap::new(),
            },
        };
        let facts = self.facts.insert(facts);
        facts.audience.permit(&plan.repairs)?;

        let (replica, source) = (&mut link.pair.replica, &mut link.pair.source);
        let hazards = link.catalog.inspect(replica, &plan.table).await?;
        permit(&hazards, "replica")?;
        let name = &plan.name_on_source;
        if !facts.tables.contains_key(name) {
            let table = Table::load(source, name).await?;
            let gone = || Fault::early(format!("the source has no table {name} any more"));
            facts.tables.insert(name.clone(), table.ok_or_else(gone)?);
        }
        let table = &facts.tables[name];
        plan.table.agrees_with(table).map_err(Fault::early)?;
        permit(&*facts.catalog.inspect(source, table).await?, "source")?;

        let mut found = transaction::read(source, table, &plan.repairs, Lock::None).await?;
        let present = |repair: &Repair| match (found.remove(&repair.key), &repair.new) {
            (None, None) => Err(Fault::refused(
                "only the replica has this row, or one that is in its way, and the source cannot \
                 log the delete of a row that it lacks; use --repair-on local",
            )),
            (None, Some(_)) => Err(Fault::early("the source has deleted the row since")),
            (row, new) if facts.audience.may_reorder && !table.same(&row, new) => {
                Err(Fault::early(
                    "the row has pending changes, which a write in another GTID domain could overtake",
                ))
            }
            (Some(row), _) => Ok(row),
        };
        let rows: Vec<Row> = plan.repairs.iter().map(present).collect::<Result<_, _>>()?;

        let is_rewritten = |key: &Key| plan.repairs.iter().any(|repair| repair.key == *key);
        let holders = lookup::colliding(replica, &plan.table, &rows).await?;
        if !holders.iter().all(|holder| is_rewritten(&holder.key)) {
            return Err(Fault::early(
                "another row of the replica holds one of its present unique values, so the insert \
                 could stop the applier",
            ));
        }
        Ok((table.clone(), rows))
    }

    /// Talks to the source alone, so its locks never wait for a replica.
    async fn rewrite(
        &mut self,
        sql: &mut Sql,
        table: &Table,
        checked: &[Row],
        plan: &mut Plan,
    ) -> Result<(), Fault> {
        // The rows come back as they were, so their parents need neither a check nor a lock. The
        // setting travels with the events, and keeps a missing parent from stopping a replica.
        transaction::begin(sql, false).await?;
        let mut locked =
            match transaction::read(sql, table, &plan.repairs, Lock::ForUpdateNoWait).await {
                Ok(locked) => locked,
                Err(error) => return Err(Fault::explained(sql, Action::WriteRows, error).await),
            };
        let may_reorder = (self.facts.as_ref()).is_none_or(|facts| facts.audience.may_reorder);
        for (repair, checked) in plan.repairs.iter_mut().zip(checked) {
            let is_as_checked = |row: &Row| match may_reorder {
                true => table.agree(row, checked),
                false => !plan.table.unique_values_differ(row, checked),
            };
            let row = locked.remove(&repair.key).filter(is_as_checked);
            let changed = || Fault::busy("the source's row changed while it was being checked");
            repair.new = Some(row.ok_or_else(changed)?);
        }
        // The transaction now holds the metadata lock, so no trigger or key can appear.
        permit(&*Catalog::default().confirm(sql, table).await?, "source")?;

        // A replica that skips an error drops the rest of its event, so each row gets its own.
        let written = async {
            for repair in &plan.repairs {
                change::delete(sql, table, slice::from_ref(&repair.key)).await?;
            }
            for row in plan.repairs.iter().filter_map(|repair| repair.new.as_ref()) {
                change::insert(sql, table, slice::from_ref(row)).await?;
            }
            Ok(())
        };
        if let Err(error) = written.await {
            return Err(Fault::explained(sql, Action::WriteRows, error).await);
        }
        transaction::read_back(sql, table, &plan.repairs).await?;
        transaction::save_and_commit(sql, &mut self.saved, plan).await
    }
}

#[async_trait]
impl Writer for UpstreamWriter {
    async fn permit(&mut self, link: &mut Link, plan: &Plan) -> Result<(), Fault> {
        self.prepare(link, plan).await.map(drop)
    }

    /// Needs no referee: the events reach the replica in order with all else.
    async fn write(
        &mut self,
        link: &mut Link,
        plan: &mut Plan,
        _: Premises,
        _: &mut dyn Referee,
    ) -> Result<Landing, Fault> {
        let mut sql = match self.session.take() {
            Some(sql) => sql,
            None => open_session(link).await?,
        };
        self.facts = None;
        let outcome = match self.prepare(link, plan).await {
            Ok((table, rows)) => self.rewrite(&mut sql, &table, &rows, plan).await,
            Err(fault) => Err(fault),
        };
        self.session = transaction::end(&mut sql).await.ok().map(|()| sql);
        outcome.map(|()| Landing::Replicating)
    }

    fn saved_rows(&self) -> &SavedRows {
        &self.saved
    }

    fn transaction_rows(&self) -> usize {
        // The application waits for these locks.
        50
    }

    fn reaches_other_replicas(&self) -> bool {
        true
    }
}

/// The delete could cascade on any server, so `--allow-inbound-fks` has nothing to permit.
fn permit(hazards: &TableHazards, server: &str) -> Result<(), Fault> {
    hazards
        .permit(Change::Delete, true)
        .map_err(|refusal| Fault::refused(format!("on the {server}, {refusal}")))
}

async fn open_session(link: &Link) -> Result<Sql> {
    let mut sql = Sql::connect(link.pair.source.endpoint()).await?;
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
            return Err(explain_denial(&mut sql, Action::ChooseBinlogFormat, error).await);
        }
    }
    transaction::prepare(&mut sql).await?;
    Ok(sql)
}
