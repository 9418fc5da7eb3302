//! Asks one server what a write to its tables could set off.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::hazards::{IfVisible, RUN_TRIGGERS};
use super::triggers::{MaybeHidden, Triggers};
use super::{Reference, TableHazards, foreign_keys};
use crate::connection::{
    Sql, SqlError, TextRow, current_account, grant_statement, grant_statement_on,
};
use crate::dialect::Variables;
use crate::statement::Uses;
use crate::table::{Refusal, Table, TableError, TableName};

/// What one server has answered so far.
#[derive(Default)]
pub struct Catalog {
    hazards: HashMap<TableName, Arc<TableHazards>>,
    references: Option<Arc<[Reference]>>,
    indirect_writers: Option<Arc<IndirectWriters>>,
    /// The MERGE table of each member, whose name is in lower case.
    merge_tables: Option<HashMap<TableName, TableName>>,
}

/// The objects through which a statement can write tables that it does not name.
#[derive(Debug)]
pub struct IndirectWriters {
    /// `None` on a server that hides no trigger.
    triggers: Option<Triggers>,
    /// All names are in lower case.
    tables_with_triggers: HashSet<TableName>,
    views: HashSet<TableName>,
    /// Without their schemas.
    functions: HashSet<String>,
    /// False if there may be more views or functions than the account can see.
    is_complete: bool,
}

impl Catalog {
    /// Forgets everything, for after DDL or a GRANT.
    pub fn invalidate(&mut self) {
        *self = Self::default();
    }

    pub async fn inspect(
        &mut self,
        sql: &mut Sql,
        table: &Table,
    ) -> Result<Arc<TableHazards>, SqlError> {
        match self.hazards.get(&table.name) {
            Some(known) if known.table == *table => Ok(known.clone()),
            _ => self.inspect_afresh(sql, table).await,
        }
    }

    /// Checks that the definition is unchanged, and gives the hazards as they are now. Call it
    /// while a transaction has the rows locked: the answer then holds for them until it ends.
    ///
    /// MySQL 8 reads its catalog from the session's snapshot, so `sql` must not have an older one.
    pub async fn confirm(
        &mut self,
        sql: &mut Sql,
        table: &Table,
    ) -> Result<Arc<TableHazards>, TableError> {
        if Table::load(sql, &table.name).await?.as_ref() != Some(table.as_defined()) {
            self.invalidate();
            return Err(Refusal::DefinitionChanged(table.name.clone()).into());
        }
        Ok(self.inspect_afresh(sql, table).await?)
    }

    async fn inspect_afresh(
        &mut self,
        sql: &mut Sql,
        table: &Table,
    ) -> Result<Arc<TableHazards>, SqlError> {
        let name = &table.name;
        let found = Triggers::read(sql, Some(name)).await?;
        let triggers = match found.doubt(name).filter(|_| found.listed.is_empty()) {
            None => IfVisible::Whole(found.listed.into_iter().map(|it| it.name).collect()),
            Some(MaybeHidden::Withheld(line)) => IfVisible::Withheld(line),
            Some(doubt) => {
                let account = current_account(sql).await?;
                let grant = grant_statement_on(&name.quoted(), &["TRIGGER"], &account);
                match doubt {
                    MaybeHidden::Unlisted => IfVisible::Unlisted(grant),
                    _ => IfVisible::Needs(grant),
                }
            }
        };
        let inbound = match foreign_keys::inbound(sql, name, found.names_ignore_case).await {
            Ok(keys) => IfVisible::Whole(keys),
            Err(error) if error.is_denied() => {
                IfVisible::Needs(grant_statement(&["PROCESS"], &current_account(sql).await?))
            }
            Err(error) => return Err(error),
        };
        let mut runs_triggers = None;
        if sql.dialect().is_mariadb() && triggers != IfVisible::Whole(Vec::new()) {
            let variables = Variables::read(sql, &[RUN_TRIGGERS]).await?;
            runs_triggers = Some(variables.text(RUN_TRIGGERS).to_owned()).filter(|it| it != "NO");
        }
        let hazards = Arc::new(TableHazards {
            runs_triggers,
            table: table.clone(),
            triggers,
            inbound,
        });
        self.hazards.insert(name.clone(), hazards.clone());
        Ok(hazards)
    }

    /// Every foreign key. Without the privilege to see them all, the
    /// error [is a denial](SqlError::is_denied).
    pub async fn references(&mut self, sql: &mut Sql) -> Result<Arc<[Reference]>, SqlError> {
        Ok(match &mut self.references {
            Some(known) => known.clone(),
            unknown => unknown.insert(foreign_keys::all(sql).await?.into()).clone(),
        })
    }

    pub async fn merge_table_over(
        &mut self,
        sql: &mut Sql,
        member: &TableName,
    ) -> Result<Option<TableName>, SqlError> {
        let merge_tables = match &mut self.merge_tables {
            Some(known) => known,
            unknown => unknown.insert(read_merge_tables(sql).await?),
        };
        Ok(merge_tables.get(&member.folded()).cloned())
    }

    pub async fn indirect_writers(
        &mut self,
        sql: &mut Sql,
    ) -> Result<Arc<IndirectWriters>, SqlError> {
        Ok(match &mut self.indirect_writers {
            Some(known) => known.clone(),
            unknown => unknown
                .insert(IndirectWriters::read(sql).await?.into())
                .clone(),
        })
    }
}

impl IndirectWriters {
    #[cfg(test)]
    pub fn none() -> Self {
        Self {
            triggers: None,
            tables_with_triggers: HashSet::new(),
            views: HashSet::new(),
            functions: HashSet::new(),
            is_complete: true,
        }
    }

    fn may_hide_triggers(&self, table: &TableName) -> bool {
        (self.triggers.as_ref()).is_some_and(|triggers| triggers.doubt(table).is_some())
    }

    pub fn may_have_triggers(&self, table: &TableName) -> bool {
        self.tables_with_triggers.contains(&table.folded()) || self.may_hide_triggers(table)
    }

    /// Whether a statement that writes `tables` may write others through one of them.
    pub fn are_reached(&self, tables: &[TableName], uses: &Uses) -> bool {
        let passes_on = |table: TableName| {
            self.tables_with_triggers.contains(&table) || self.views.contains(&table)
        };
        let is_stored =
            |function: &TableName| self.functions.contains(&function.name.to_lowercase());
        let may_call = !self.functions.is_empty() && !uses.reads.is_empty();
        !self.is_complete
            || tables.iter().map(TableName::folded).any(passes_on)
            || tables.iter().any(|it| self.may_hide_triggers(it))
            || uses.functions.iter().any(is_stored)
            || (may_call
                && self
                    .views
                    .iter()
                    .any(|view| uses.reads.contains(&*view.name)))
    }

    async fn read(sql: &mut Sql) -> Result<Self, SqlError> {
        let queries = [
            "SELECT TABLE_SCHEMA,TABLE_NAME FROM information_schema.TABLES \
             WHERE TABLE_TYPE=_ascii'VIEW' AND TABLE_SCHEMA<>_ascii'sys'",
            "SELECT ROUTINE_NAME FROM information_schema.ROUTINES \
             WHERE ROUTINE_TYPE=_ascii'FUNCTION' AND ROUTINE_SCHEMA<>_ascii'sys'",
        ];
        let triggers = Triggers::read(sql, None).await?;
        let results = sql.batch(&queries.join(";")).await?;
        let rows = |query: usize| results.get(query).into_iter().flatten();
        let table = |row| TableName::new(text(row, 0), text(row, 1)).folded();
        Ok(Self {
            tables_with_triggers: triggers.listed.iter().map(|it| it.table.folded()).collect(),
            views: rows(0).map(table).collect(),
            functions: rows(1).map(|row| text(row, 0).to_lowercase()).collect(),
            is_complete: triggers.grants.shows_all_views_and_routines(),
            triggers: Some(triggers),
        })
    }
}

async fn read_merge_tables(sql: &mut Sql) -> Result<HashMap<TableName, TableName>, SqlError> {
    let query = "SELECT TABLE_SCHEMA,TABLE_NAME FROM information_schema.TABLES \
                 WHERE ENGINE IN (_ascii'MRG_MyISAM', _ascii'MRG_MYISAM')";
    let mut merge_tables = HashMap::new();
    for row in sql.rows(query).await? {
        let name = TableName::new(text(&row, 0), text(&row, 1));
        let members = match Table::load(sql, &name).await {
            Ok(table) => table.map_or(Vec::new(), |table| table.members),
            Err(TableError::Sql(error)) if error.is_connection_lost() => return Err(error),
            // One whose members do not fit it cannot be opened, and so not written either.
            Err(_) => Vec::new(),
        };
        merge_tables.extend(members.iter().map(|member| (member.folded(), name.clone())));
    }
    Ok(merge_tables)
}

fn text(row: &TextRow, column: usize) -> String {
    row.text(column).unwrap_or_default().into_owned()
}
