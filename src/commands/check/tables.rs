//! The replicated tables on which a repair would be refused.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::Result;

use super::checklist::{Checklist, Status, Topic};
use super::definitions::{self, PrintedTable};
use super::grants::CheckedAccount;
use super::{storage, triggers};
use crate::catalog::{Allowed, Catalog};
use crate::connection::{Sql, SqlError};
use crate::dialect::Action;
use crate::history::merged;
use crate::mysql::Pair;
use crate::premises::{
    require_mirror, require_no_merge_table, require_same_end_of_time, require_stored,
};
use crate::server::{Replica, Server, Source};
use crate::settings::Role;
use crate::table::{Refusal, Table, TableError, TableFilter, TableName, TypeConversions};
use crate::verify::SERVERS_OWN_SCHEMAS;
use crate::write::guards::permit_binlog_statement;

pub struct TableCheck<'a> {
    pub pair: &'a mut Pair,
    pub replica_account: &'a mut CheckedAccount,
    pub source_account: &'a mut CheckedAccount,
    pub allowed: Allowed,
    pub catalog: Catalog,
    pub conversions: TypeConversions,
    pub logged_schemas: HashMap<Arc<str>, Option<bool>>,
}

enum TableStatus {
    /// With what the operator should know of its cost.
    Repairable(Option<String>),
    Refused(String),
    /// The source keeps its changes out of the binlog.
    Unlogged,
    /// It is no table of rows.
    Sequence(String),
    /// The missing privilege has been noted.
    Unseen,
}

impl TableCheck<'_> {
    pub async fn run(mut self, filter: &TableFilter, list: &mut Checklist) -> Result<()> {
        let tables = self.replicated_tables().await?;
        for (account, role) in [
            (&self.source_account, "source"),
            (&self.replica_account, "replica"),
        ] {
            if !account.has_everywhere("SELECT") {
                let message = format!(
                    "the account on the {role} cannot read every schema, so there may be tables that this check does not see"
                );
                list.add(Topic::Tables, Status::Note, message);
            }
        }

        // One list of patterns may serve many replicas, but a check of no table proves nothing.
        let unmatched = match tables.keys().any(|it| filter.includes(it)) {
            true => Status::Note,
            false => Status::Problem,
        };
        for pattern in filter.unmatched(tables.keys()) {
            let message = format!(
                "no replicated table matches {pattern}; a pattern is db.table by the replica's \
                 names, and letter case counts"
            );
            list.add(Topic::Tables, unmatched, message);
        }

        let chosen = Vec::from_iter(tables.keys().filter(|it| filter.includes(it)));
        let mut unwritable = storage::unwritable(&mut self.pair.replica.sql, &chosen, list).await?;
        let (mut total, mut repairable, mut unseen) = (0, 0, 0);
        let mut on_both = Vec::new();
        for (local, upstream) in tables.iter().filter(|(local, _)| filter.includes(local)) {
            total += 1;
            let mut definitions = None;
            let status = self.judge(local, upstream, &mut definitions).await?;
            let status = match (status, unwritable.remove(local)) {
                (TableStatus::Repairable(_), Some(why)) => TableStatus::Refused(why),
                (status, _) => status,
            };
            if let (Some(both), [upstream]) = (definitions, &upstream[..]) {
                on_both.push((local, upstream));
                let found = definitions::compare(self.pair, both, self.conversions).await?;
                if let Some((status, message)) = found {
                    list.add(Topic::Tables, status, message).table(local);
                }
            }
            match status {
                TableStatus::Repairable(cost) => {
                    if let Some(cost) = cost {
                        list.add(Topic::Tables, Status::Note, cost).table(local);
                    }
                    repairable += 1;
                }
                TableStatus::Unseen => unseen += 1,
                TableStatus::Unlogged => {
                    let message = format!(
                        "binlog-do-db or binlog-ignore-db on the source keeps {local} from the replica, so it is left alone"
                    );
                    list.add(Topic::Tables, Status::Note, message).table(local);
                    total -= 1;
                }
                TableStatus::Sequence(remark) => {
                    list.add(Topic::Tables, Status::Note, remark).table(local);
                    total -= 1;
                }
                TableStatus::Refused(reason) => {
                    _ = list
                        .add(Topic::Tables, Status::Problem, reason)
                        .table(local)
                }
            }
        }
        triggers::compare(self.pair, &on_both, list).await?;
        // Where no table could be tried, only the global grants are there to go by.
        if tables.is_empty() || self.replica_account.is_missing(Action::ReadRows) {
            self.replica_account
                .require(&self.pair.replica.sql, Action::SeeCatalog);
        }
        if tables.is_empty() {
            self.source_account
                .require(&self.pair.source.sql, Action::ReadRows);
            self.replica_account
                .require(&self.pair.replica.sql, Action::WriteRows);
        }
        if unseen > 0 {
            list.add(Topic::Tables, Status::Problem, format!("{unseen} of {total} tables are refused until the missing privileges are granted"));
        }
        if repairable > 0 || total == 0 {
            let is_fine = total > 0 && !list.has_problem_with(Topic::Tables);
            list.add(
                Topic::Tables,
                if is_fine { Status::Ok } else { Status::Note },
                format!("{repairable} of {total} replicated tables can be repaired"),
            );
        }
        Ok(())
    }

    /// Each table by its name on the replica, with the tables of the source that lead to it.
    async fn replicated_tables(&mut self) -> Result<BTreeMap<TableName, Vec<TableName>>> {
        let filters = self.pair.replica.filters().clone();
        let (source, replica) = (&mut self.pair.source.sql, &mut self.pair.replica.sql);
        let mut tables = BTreeMap::new();
        // What only the replica has is not replicated, unless the source merely does not show it.
        if !self.source_account.has_everywhere("SELECT") {
            for local in list_tables(replica).await? {
                let upstream = filters
                    .source_schemas(&local.schema)
                    .first()
                    .map(|schema| TableName::new(*schema, local.name.clone()));
                tables.extend(upstream.map(|upstream| (local, vec![upstream])));
            }
        }
        let mut listed = BTreeMap::<_, Vec<_>>::new();
        for upstream in list_tables(source).await? {
            let local = TableName::new(
                filters.stored_name(filters.rewrite(&upstream.schema)),
                filters.stored_name(&upstream.name),
            );
            listed.entry(local).or_default().push(upstream);
        }
        tables.extend(listed);
        tables.retain(|local, _| filters.replicates(&local.schema, &local.name));
        Ok(tables)
    }

    async fn is_unlogged(&mut self, schema: &Arc<str>) -> Result<bool> {
        let is_logged = match self.logged_schemas.entry(schema.clone()) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => *new.insert(self.pair.source.logs_schema(schema).await?),
        };
        Ok(is_logged == Some(false))
    }

    /// `definitions` gets the replica's and the source's, if the table is replicated and both are seen.
    async fn judge(
        &mut self,
        local: &TableName,
        upstream: &[TableName],
        definitions: &mut Option<[PrintedTable; 2]>,
    ) -> Result<TableStatus> {
        let upstream = match upstream {
            [one, other, ..] => {
                return Ok(TableStatus::Refused(merged(one, other, local).to_string()));
            }
            _ => upstream.first().unwrap_or(local),
        };
        let needed = ["SELECT", "INSERT", "UPDATE", "DELETE"];
        for (account, role, table, needed) in [
            (&*self.source_account, "source", upstream, &needed[..1]),
            (&*self.replica_account, "replica", local, &needed[..]),
        ] {
            if let Some(line) = account.withholding(needed, table) {
                return Ok(TableStatus::Refused(format!(
                    "the account on the {role} may be kept from {table}, as its SHOW GRANTS has \
                     \"{line}\"; remove that restriction, or name another account"
                )));
            }
        }
        let theirs = load(&mut self.pair.source.sql, self.source_account, upstream).await?;
        let ours = load(&mut self.pair.replica.sql, self.replica_account, local).await?;
        let writes = self.pair.replica.dialect().privileges(Action::WriteRows);
        let can_write = writes
            .iter()
            .all(|privilege| self.replica_account.has_on(privilege, local));
        if !can_write {
            self.replica_account.lacks(Action::WriteRows);
        }
        let ours = match ours {
            Ok(ours) => ours,
            Err(verdict) => return Ok(verdict),
        };
        let (table, their_table) = (&ours.table, theirs.as_ref().ok().map(|it| &it.table));
        if let Err(sequence @ Refusal::Sequence(_)) = table.require_rows() {
            return Ok(TableStatus::Sequence(sequence.to_string()));
        }
        let mirror = require_mirror(&mut self.pair.replica, table, their_table).await?;
        let (source, replica) = (self.pair.source.dialect(), self.pair.replica.dialect());
        let mirror = mirror.and(require_same_end_of_time(table, source, replica));
        let on_source = match their_table {
            Some(theirs) => require_stored(theirs, Role::Source)
                .and(require_no_merge_table(&mut self.pair.source, theirs).await?),
            None => Ok(()),
        };
        if let Err(why) = on_source.and(mirror) {
            return Ok(TableStatus::Refused(why));
        }
        if self.is_unlogged(&upstream.schema).await? {
            return Ok(TableStatus::Unlogged);
        }
        *definitions = (theirs.as_ref().ok()).map(|theirs| [ours.clone(), theirs.clone()]);
        let hazards = self
            .catalog
            .inspect(&mut self.pair.replica.sql, table)
            .await?;
        match hazards.permit(self.allowed) {
            Ok(()) => {}
            // Where the usual grants are there and are not enough, the refusal has the right one.
            Err(refusal)
                if refusal.is_unseen()
                    && (!can_write
                        || !(self.replica_account)
                            .is_granted(&self.pair.replica.sql, Action::SeeCatalog)) =>
            {
                self.replica_account.lacks(Action::SeeCatalog);
                return Ok(TableStatus::Unseen);
            }
            Err(refusal) => return Ok(TableStatus::Refused(refusal.to_string())),
        }
        let theirs = match theirs {
            Ok(theirs) => theirs.table,
            Err(verdict) => return Ok(verdict),
        };
        let mapped = match table.mapped_from(&theirs, self.conversions) {
            Ok(mapped) => mapped,
            Err(disagreement) => return Ok(TableStatus::Refused(disagreement.to_string())),
        };
        let filters = [self.pair.replica.filters()].into_iter();
        if hazards.needs_row_events()
            && let Err(reason) = permit_binlog_statement(&mapped, replica, filters)
        {
            return Ok(TableStatus::Refused(format!("{local}: {reason}")));
        }
        let (sql, account) = (&self.pair.replica.sql, &mut *self.replica_account);
        let lacking =
            if hazards.needs_row_events() && !account.is_granted(sql, Action::RunRowEvents) {
                Some(Action::RunRowEvents)
            } else {
                (!table.is_transactional() && !account.has_on("LOCK TABLES", local))
                    .then_some(Action::LockTables)
            };
        lacking.into_iter().for_each(|action| account.lacks(action));
        Ok(match lacking {
            None if can_write => TableStatus::Repairable(cost_of(table, &theirs)),
            _ => TableStatus::Unseen,
        })
    }
}

/// What checking its rows takes beyond lookups by key.
fn cost_of(ours: &Table, theirs: &Table) -> Option<String> {
    let name = &ours.name;
    let costs = [
        ours.is_keyless().then(|| {
            format!("{name} has no key, so each check of its rows scans it on both servers")
        }),
        (!theirs.is_transactional()).then(|| {
            format!(
                "{name} uses {} on the source, so writers there wait while its rows are read",
                theirs.engine
            )
        }),
    ];
    Some(Vec::from_iter(costs.into_iter().flatten()).join("; ")).filter(|it| !it.is_empty())
}

async fn list_tables(sql: &mut Sql) -> Result<Vec<TableName>, SqlError> {
    let query = format!(
        "SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES \
         WHERE TABLE_TYPE NOT LIKE _ascii'%VIEW' \
         AND CAST(TABLE_SCHEMA AS BINARY) NOT IN {SERVERS_OWN_SCHEMAS}"
    );
    let rows = sql.rows(&query).await?;
    let names = rows
        .iter()
        .filter_map(|row| Some(TableName::new(row.text(0)?, row.text(1)?)));
    Ok(names.collect())
}

/// The definition, or the verdict that not having it leads to.
async fn load(
    sql: &mut Sql,
    account: &mut CheckedAccount,
    name: &TableName,
) -> Result<Result<PrintedTable, TableStatus>, SqlError> {
    if !account.has_on("SELECT", name) {
        account.lacks(Action::ReadRows);
        return Ok(Err(TableStatus::Unseen));
    }
    match Table::load_with_text(sql, name).await {
        Ok(Some((table, text))) => Ok(Ok(PrintedTable { table, text })),
        Ok(None) => Ok(Err(TableStatus::Refused(format!(
            "the {} has no table {name}; {}",
            sql.endpoint().role,
            match sql.endpoint().role {
                Role::Replica =>
                    "unless it has yet to apply the DDL, `st-replication-patcher verify --repair --repair-schema` creates and fills it",
                Role::Source => "leave it out with --ignore-tables",
            }
        )))),
        Err(TableError::Refused(refusal)) => Ok(Err(TableStatus::Refused(refusal.to_string()))),
        Err(TableError::Sql(error)) if error.is_connection_lost() => Err(error),
        Err(TableError::Sql(error)) => Ok(Err(TableStatus::Refused(format!(
            "cannot read the definition of {name}: {error}"
        )))),
    }
}
