//! Works out what the schema lacks for the transaction that the applier has stopped on.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::Result;
use protocol::Position;
use regex::Regex;

use super::alteration::Depth;
use super::pending::{Ddl, Subject};
use super::plan::Planner;
use super::tables::create_schema_statement;
use crate::commands::repair::refusal::refuse;
use crate::connection::TextRow;
use crate::model::Applier;
use crate::quote;
use crate::secrets::HIDDEN;
use crate::server::{Replica, Server};
use crate::statement::{Effect, ObjectChange, Objects, SchemaChange, TableChange};
use crate::table::{Refusal, TableError, TableName};
use crate::verify::is_same_series;

/// A schema, a table or a column is missing, or a column has another type.
const MISSING: [u16; 5] = [1049, 1054, 1146, 1677, 13146];
/// Only with errno 121 does it mean that a foreign key is there already.
const CANNOT_CREATE: u16 = 1005;
const UNKNOWN_COLUMN: u16 = 1054;
/// What DDL creates is there, or what it drops is not.
#[rustfmt::skip]
const ALREADY_SO: [u16; 23] = [
    1005, 1007, 1008, 1017, 1022, 1050, 1051, 1060, 1061, 1068, 1091, 1176, 1304, 1305, 1359, 1360,
    1396, 1507, 1517, 1537, 1539, 1826, 3822,
];
/// MySQL's unknown `CHECK` and unknown constraint, and MariaDB's unknown view.
const ALREADY_GONE: [u16; 3] = [3821, 3940, 4092];

static NAMED: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"Table '(.+?)' doesn't exist|of table '(.+?)' cannot be converted|Unknown database '(.+?)''";
    Regex::new(pattern).expect("the pattern is fixed")
});

/// The error that the applier has stopped on.
#[derive(Clone, Copy)]
pub struct Stop<'a> {
    pub code: u16,
    pub message: &'a str,
    /// An earlier run has begun to record its statement as applied, which leaves the error as it is.
    pub is_noted: bool,
}

pub fn is_about_schema(code: u16) -> bool {
    MISSING.contains(&code) || ALREADY_SO.contains(&code) || ALREADY_GONE.contains(&code)
}

/// As much of the failed statement as the server's message is sure to quote.
fn quoted_statement(message: &str) -> Option<&str> {
    let (_, quoted) = message.split_once(". Query: '")?;
    let quoted = quoted
        .strip_suffix(HIDDEN)
        .or(quoted.strip_suffix('\''))
        .unwrap_or(quoted);
    // Servers differ in how they print the rest.
    quoted
        .split(|it: char| !it.is_ascii() || it.is_ascii_control())
        .next()
}

impl Planner<'_> {
    /// The DDL that the applier stands at, if it is what the message quotes.
    pub fn failed_ddl(&self, message: &str) -> Option<Ddl> {
        let is_next = |ddl: &&Ddl| {
            // MySQL 5.7 takes the GTID of a statement that it has carried out in part for executed.
            let is_stood_at = ddl.is_applied
                && self.backlog.progress.status.executed.as_ref() == Some(&ddl.start);
            is_stood_at || (self.backlog.next.iter()).any(|it| it.start == (&ddl.start).into())
        };
        self.quoted_by(message).find(is_next).cloned()
    }

    fn quoted_by(&self, message: &str) -> impl Iterator<Item = &Ddl> {
        let quoted = quoted_statement(message).map(str::as_bytes);
        (self.pending.ddl.iter()).filter(move |ddl| {
            quoted.is_some_and(|it| ddl.head.starts_with(it) || it.starts_with(&ddl.head))
        })
    }

    /// Without GTIDs, MySQL's position stays behind what the workers applied before one failed on
    /// DDL. The next start brings it up to that statement.
    pub fn is_short_of_failed_ddl(&self, message: &str) -> bool {
        let progress = &self.backlog.progress;
        progress.applied.applier == Applier::WithGaps
            && self.quoted_by(message).next().is_some_and(|ddl| {
                ddl.transaction.gtid.is_none()
                    && progress.status.executed.as_ref() != Some(&ddl.start)
            })
    }

    /// Returns the statement, if the plan makes its effect and it is then to count as applied.
    pub async fn remove_stop(&mut self, stop: Stop<'_>) -> Result<Option<Ddl>> {
        let Stop {
            code,
            message,
            is_noted,
        } = stop;
        if code == CANNOT_CREATE && !message.contains("errno: 121") {
            refuse!("the engine cannot create the table; `SHOW ENGINE INNODB STATUS` may say why");
        }
        let failed = self.failed_ddl(message);
        let named = self.named_in(message).await?;
        let Some(ddl) = failed else {
            if is_noted {
                return Ok(None);
            } else if !MISSING.contains(&code) {
                refuse!(
                    "the next transaction in the source's binlog is not DDL that fits that \
                     message; compare the definitions that it names on both servers"
                );
            }
            let tables = match named {
                None if code == UNKNOWN_COLUMN => self.written_next(),
                named => Vec::from_iter(named),
            };
            if tables.is_empty() {
                refuse!("its message names no table that the source has");
            }
            for table in &tables {
                self.restore(table).await?;
            }
            return Ok(None);
        };
        let is_its_own = |table: &TableName| match &ddl.effect {
            Effect::Ddl(changes) => (changes.iter().flat_map(TableChange::names))
                .any(|it| it.folded() == table.folded()),
            _ => false,
        };
        match (named, &ddl.effect, &ddl.object) {
            // It only reads the table, as `CREATE TABLE ... LIKE` does.
            (Some(table), ..) if !is_its_own(&table) => self.restore(&table).await?,
            (_, Effect::Ddl(changes), _) => self.change_tables(&ddl, changes).await?,
            (_, _, Some(change)) => self.change_objects(&ddl, change).await?,
            _ => refuse!("it is a kind of statement whose effect this tool cannot prove"),
        }
        Ok(self.passed.is_some().then_some(ddl))
    }

    /// Plans the effect of a statement once more, after that has been carried out.
    pub async fn prove_effect(&mut self, stop: Stop<'_>, start: &Position) -> Result<()> {
        self.passed = Some(start.clone());
        match self.remove_stop(stop).await? {
            Some(ddl) if ddl.start == *start => Ok(()),
            _ => refuse!("somebody has moved the SQL thread meanwhile; run again"),
        }
    }

    /// The table that the message says is missing or different. A schema has no table's name.
    async fn named_in(&mut self, message: &str) -> Result<Option<TableName>> {
        let error = message.split(" on query. ").next().unwrap_or(message);
        let Some(found) = NAMED.captures(error) else {
            return Ok(None);
        };
        let Some(printed) = found.get(1).or(found.get(2)).map(|it| it.as_str()) else {
            return Ok(found
                .get(3)
                .map(|schema| TableName::new(schema.as_str(), "")));
        };
        let split = |(at, _)| TableName::new(&printed[..at], &printed[at + 1..]);
        let mut readings = Vec::from_iter(printed.match_indices('.').map(split));
        if readings.len() > 1 {
            for name in std::mem::take(&mut readings) {
                let source = &mut self.session.pair.source.sql;
                if create_schema_statement(source, &name.schema)
                    .await?
                    .is_some()
                {
                    readings.push(name);
                }
            }
        }
        Ok(readings.pop().filter(|_| readings.is_empty()))
    }

    fn written_next(&self) -> Vec<TableName> {
        let writes = self.pending.first_writes.iter();
        let next =
            writes.filter(|(start, _)| self.backlog.next.iter().any(|it| it.start == start.into()));
        let filters = self.session.pair.replica.filters();
        let names = next
            .flat_map(|(_, tables)| tables)
            .map(|it| filters.local_name(&it.schema, &it.name));
        Vec::from_iter(std::collections::BTreeSet::from_iter(names))
    }

    async fn restore(&mut self, table: &TableName) -> Result<()> {
        self.restore_schema(&table.schema, std::slice::from_ref(table))
            .await?;
        match table.name.is_empty() {
            true => Ok(()),
            false => self.conform(table, Depth::Columns).await,
        }
    }

    async fn has_table(&mut self, name: &TableName) -> Result<bool> {
        match self.session.pair.replica.table(name).await {
            Ok(table) => Ok(table.is_some()),
            Err(TableError::Refused(why)) => refuse!("on the replica, {why}"),
            Err(TableError::Sql(error)) => Err(error.into()),
        }
    }

    fn pass(&mut self, ddl: &Ddl) -> Result<()> {
        if ddl.end.is_none() || ddl.failed_on_source {
            refuse!(
                "its transaction contains more than that statement, or failed on the source too"
            );
        }
        self.passed = Some(ddl.start.clone());
        Ok(())
    }

    async fn change_tables(&mut self, ddl: &Ddl, changes: &[TableChange]) -> Result<()> {
        // Whether each table would exist, were the statement carried out up to here.
        let mut exists = BTreeMap::new();
        let (mut in_the_way, mut lacks_table) = (Vec::new(), false);
        for TableChange { table, change } in changes {
            let filters = self.session.pair.replica.filters();
            let local = |it: &TableName| {
                TableName::new(
                    filters.stored_name(&it.schema),
                    filters.stored_name(&it.name),
                )
            };
            let (old, new) = match change {
                SchemaChange::Create { .. } => (None, Some(local(table))),
                SchemaChange::Drop => (Some(local(table)), None),
                SchemaChange::Rename { to } => (Some(local(table)), Some(local(to))),
                _ => (Some(local(table)), Some(local(table))),
            };
            for name in old.iter().chain(&new) {
                self.require_mirrored(name).await?;
                if !exists.contains_key(name) {
                    exists.insert(name.clone(), self.has_table(name).await?);
                }
            }
            lacks_table |= old.is_some_and(|old| exists.insert(old, false) == Some(false));
            in_the_way.extend(new.filter(|new| exists.insert(new.clone(), true) == Some(true)));
        }

        // Where it is enough to make room, the applier can run the statement itself.
        let only_places = changes.iter().all(|it| {
            matches!(
                it.change,
                SchemaChange::Create { .. } | SchemaChange::Fill(_) | SchemaChange::Rename { .. }
            )
        });
        let will_run = self.passed.is_none() && !ddl.is_applied;
        if will_run && !lacks_table && (only_places || !in_the_way.is_empty()) {
            return self.set_aside(in_the_way).await;
        }
        self.pass(ddl)?;
        let (kept, gone): (Vec<_>, Vec<_>) = exists.into_iter().partition(|(_, exists)| *exists);
        self.set_aside(gone.into_iter().map(|(name, _)| name).collect())
            .await?;
        let kept = Vec::from_iter(kept.into_iter().map(|(name, _)| name));
        let pair = &self.session.pair;
        if !kept.is_empty() && !is_same_series(pair.source.dialect(), pair.replica.dialect()) {
            refuse!(
                "the servers are of different release series, which print one definition in \
                 different ways, so its effect cannot be proven"
            );
        }
        // As in the cut-over of an online schema change, where the replica may have either table.
        let is_renamed = |it: &&TableChange| matches!(it.change, SchemaChange::Rename { .. });
        let mut renamed = changes.iter().filter(is_renamed);
        let reuses_name =
            renamed.any(|it| kept.iter().any(|name| name.folded() == it.table.folded()));
        if reuses_name {
            self.require_same_dependants(&kept).await?;
        }
        let planned = self.plan.unfilled.len();
        let operations = Vec::from_iter(changes.iter().flat_map(|it| match &it.change {
            SchemaChange::Alter(operations) => operations.clone(),
            _ => Vec::new(),
        }));
        for name in &kept {
            self.restore_schema(&name.schema, &kept).await?;
            self.conform(name, Depth::Statement(&ddl.words, &operations))
                .await?;
        }
        for entry in &mut self.plan.unfilled[planned..] {
            entry.lacks_rows |= reuses_name;
        }
        Ok(())
    }

    async fn change_objects(&mut self, ddl: &Ddl, change: &ObjectChange) -> Result<()> {
        if !(change.creates && matches!(change.objects, Objects::Programs(..))) {
            self.pass(ddl)?;
        } else if ddl.is_applied {
            refuse!("its GTID has been marked as executed by hand; start the SQL thread");
        }
        match &change.objects {
            Objects::Accounts(accounts) => self.conform_accounts(accounts, change.creates).await,
            Objects::Schema(schema) => self.conform_schema(schema, change.creates).await,
            Objects::Programs(kind, names) => {
                for name in names {
                    let table = self.session.pair.replica.table(name).await;
                    let is_view = matches!(table, Err(TableError::Refused(Refusal::View(_))));
                    if *kind == "VIEW" && !is_view && change.creates {
                        self.set_aside(vec![name.clone()]).await?;
                    } else {
                        self.save_and_drop(kind, name).await?;
                    }
                }
                Ok(())
            }
        }
    }

    async fn conform_schema(&mut self, schema: &str, exists: bool) -> Result<()> {
        self.require_mirrored_schema(schema).await?;
        let ours = create_schema_statement(&mut self.session.pair.replica.sql, schema).await?;
        if ours.is_some() != exists {
            refuse!("the schema {schema} has been created or dropped on the replica since");
        } else if !exists {
            return Ok(());
        }
        self.rely_on(Subject::Schema(schema.to_owned()))?;
        let query = format!(
            "SELECT DEFAULT_COLLATION_NAME FROM information_schema.SCHEMATA WHERE SCHEMA_NAME = {}",
            quote::text(schema)
        );
        let pair = &mut self.session.pair;
        let collation =
            |rows: Vec<TextRow>| Some(rows.first()?.text(0)?.replace("utf8mb3_", "utf8_"));
        let ours = collation(pair.replica.sql.rows(&query).await?);
        match collation(pair.source.sql.rows(&query).await?) {
            None => refuse!("the source has no schema {schema}, and its binlog does not say why"),
            Some(theirs) if Some(&theirs) != ours.as_ref() => {
                let [schema, theirs] = [schema, &theirs].map(quote::identifier);
                self.plan
                    .push(format!("ALTER DATABASE {schema} COLLATE {theirs}"));
            }
            Some(_) => {}
        }
        Ok(())
    }
}
