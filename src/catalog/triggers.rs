//! A server's triggers, and the proof that there are no others.
//!
//! `information_schema` leaves out, without a word, the triggers that the session has no privilege
//! on. Which privilege that is differs between point releases, so no version number is trusted.

use std::collections::HashSet;

use super::grants::{Grants, may_cover};
use crate::connection::{Sql, SqlError, TextRow};
use crate::quote;
use crate::table::TableName;

/// MariaDB counts each table whose triggers it reads, before it asks whether the session may see
/// them.
const TABLES_WITH_TRIGGERS_READ: &str = "SHOW SESSION STATUS LIKE 'Feature_trigger'";
/// A `DENY` of one of these may hide a table or its triggers.
const BEARS_ON_TRIGGERS: &[&str] = &["TRIGGER", "SELECT", "INSERT"];
/// MySQL takes a session's schema privileges from the first row that fits its name and host. That
/// can be the anonymous account's, or that of a namesake for another form of the same host.
const GRANTS_OF_OTHERS_THAT_FIT: &str = "SELECT Db FROM mysql.db \
    WHERE Trigger_priv='N' AND CONCAT(User,'@',Host)<>CURRENT_USER() \
    AND (User='' OR CONCAT(User,'@',SUBSTRING_INDEX(CURRENT_USER(),'@',-1))=CURRENT_USER()) \
    AND (LOWER(SUBSTRING_INDEX(USER(),'@',-1)) LIKE LOWER(CONVERT(Host USING utf8mb4)) COLLATE utf8mb4_bin \
    OR Host='' OR Host LIKE '%/%' OR (NOT @@skip_name_resolve AND CONVERT(Host USING utf8mb4) REGEXP _utf8mb4'^[0-9]|:'))";

#[derive(Debug)]
pub struct Trigger {
    pub table: TableName,
    pub name: String,
}

/// Why a list of triggers may not be all.
#[derive(Debug, PartialEq, Eq)]
pub enum MaybeHidden {
    /// The server has read triggers that it did not list.
    Unlisted,
    NoPrivilege,
    /// This line of `SHOW GRANTS` takes something away.
    Withheld(String),
}

#[derive(Debug)]
pub struct Triggers {
    pub listed: Vec<Trigger>,
    pub grants: Grants,
    pub names_ignore_case: bool,
    /// A global grant, or the end of a partial revoke, shows at once but reaches only the sessions
    /// that begin after it.
    grants_at_login: Grants,
    /// MySQL's own `sys.sys_config` has triggers. This is set if the table shows and they do not.
    misses_sys_triggers: bool,
    /// The schema patterns on which another account's grant, without `TRIGGER`, may replace ours.
    overridden: Vec<String>,
    /// Whether every table whose triggers were read is listed, if the server counts those.
    lists_all_it_read: Option<bool>,
}

impl Triggers {
    /// Those of one table, or else of all.
    pub async fn read(sql: &mut Sql, table: Option<&TableName>) -> Result<Self, SqlError> {
        let sys = sys_config();
        let misses_sys_triggers = format!(
            "EXISTS(SELECT 1 FROM information_schema.TABLES WHERE TABLE_SCHEMA={} AND \
             TABLE_NAME={}) AND NOT EXISTS({})",
            quote::text(&sys.schema),
            quote::text(&sys.name),
            query(Some(&sys)),
        );
        let list = query(table);
        let dialect = sql.dialect();
        let partial_revokes = match dialect.has_partial_revokes() {
            true => "@@partial_revokes",
            false => "0",
        };
        let settings = format!("SHOW GRANTS;SELECT @@lower_case_table_names,{partial_revokes}");
        let statements = match dialect.counts_triggers_read() {
            true => format!(
                "{settings},0;{TABLES_WITH_TRIGGERS_READ};{list};{TABLES_WITH_TRIGGERS_READ}"
            ),
            false => format!("{settings},{misses_sys_triggers};{list}"),
        };
        let results = sql.batch(&statements).await?;
        let (lines, settings, list, tables_read) = match &results[..] {
            [lines, settings, before, list, after] => {
                let count = |rows: &[TextRow]| rows.first()?.parse::<usize>(1);
                let rise = || count(after)?.checked_sub(count(before)?);
                (lines, settings, list, rise())
            }
            [lines, settings, list] => (lines, settings, list, None),
            _ => {
                let what = "it left a query about triggers unanswered";
                return Err(SqlError::unexpected(sql.endpoint(), what));
            }
        };
        let is_set = |column| (settings.first()).is_some_and(|row| row.parse(column) > Some(0_u8));
        let listed: Vec<_> = list.iter().map(Trigger::of).collect();
        let tables_listed: HashSet<_> = listed.iter().map(|trigger| &trigger.table).collect();
        let grants = |lines: &[TextRow]| {
            Grants::parse(lines.iter().filter_map(|row| row.text(0)), is_set(1))
        };
        let present = grants(lines);
        let overridden = match tables_read.is_some() || present.global(&["TRIGGER"], None) {
            true => Vec::new(),
            false => overridden_schemas(sql).await?,
        };
        Ok(Self {
            overridden,
            lists_all_it_read: tables_read.map(|count| count <= tables_listed.len()),
            grants: present,
            grants_at_login: grants(sql.grants_at_login()),
            names_ignore_case: is_set(0),
            misses_sys_triggers: is_set(2),
            listed,
        })
    }

    /// `None` if the table is proven to have no triggers but the listed ones.
    pub fn doubt(&self, table: &TableName) -> Option<MaybeHidden> {
        if let Some(line) = self.grants.withholding(BEARS_ON_TRIGGERS, Some(table)) {
            return Some(MaybeHidden::Withheld(line.to_owned()));
        }
        let is_proven = match self.lists_all_it_read {
            Some(false) => return Some(MaybeHidden::Unlisted),
            // Should a later release stop counting what it hides, these list every trigger there.
            Some(true) => self.grants.on_table(&["TRIGGER", "INSERT"], table),
            None => self.has_global_grant(table) || self.has_specific_grant(table),
        };
        (!is_proven).then_some(MaybeHidden::NoPrivilege)
    }

    fn has_specific_grant(&self, table: &TableName) -> bool {
        match (self.overridden.iter()).any(|pattern| may_cover(pattern, &table.schema)) {
            true => self.grants.on_table_itself(&["TRIGGER"], table),
            false => self.grants.specific(&["TRIGGER"], table),
        }
    }

    fn has_global_grant(&self, table: &TableName) -> bool {
        let covers = |grants: &Grants, table| grants.global(&["TRIGGER"], Some(table));
        let sys = sys_config();
        let is_disproved = self.misses_sys_triggers && covers(&self.grants, &sys);
        covers(&self.grants, table) && covers(&self.grants_at_login, table) && !is_disproved
    }
}

impl Trigger {
    fn of(row: &TextRow) -> Self {
        let text = |column| row.text(column).unwrap_or_default().into_owned();
        Self {
            table: TableName::new(text(0), text(1)),
            name: text(2),
        }
    }
}

async fn overridden_schemas(sql: &mut Sql) -> Result<Vec<String>, SqlError> {
    let rows = match sql.rows(GRANTS_OF_OTHERS_THAT_FIT).await {
        Err(error) if error.is_denied() => Vec::new(),
        rows => rows?,
    };
    let patterns = rows.iter().filter_map(|row| row.text(0));
    Ok(patterns.map(String::from).collect())
}

fn sys_config() -> TableName {
    TableName::new("sys", "sys_config")
}

fn query(table: Option<&TableName>) -> String {
    let all = "SELECT EVENT_OBJECT_SCHEMA,EVENT_OBJECT_TABLE,TRIGGER_NAME \
               FROM information_schema.TRIGGERS";
    match table {
        Some(table) => format!(
            "{all} WHERE EVENT_OBJECT_SCHEMA={} AND EVENT_OBJECT_TABLE={}",
            quote::text(&table.schema),
            quote::text(&table.name),
        ),
        None => all.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn doubt(lines: &[&str], lists_all_it_read: Option<bool>) -> Option<MaybeHidden> {
        let triggers = Triggers {
            listed: Vec::new(),
            grants: Grants::parse(lines, false),
            grants_at_login: Grants::parse(lines, false),
            names_ignore_case: false,
            misses_sys_triggers: false,
            overridden: Vec::new(),
            lists_all_it_read,
        };
        triggers.doubt(&TableName::new("d", "t"))
    }

    #[test]
    fn the_right_to_insert_proves_nothing_unless_the_server_counts_its_triggers() {
        let writer = ["GRANT SELECT, INSERT ON *.* TO `u`@`%`"];
        assert_eq!(doubt(&writer, Some(true)), None);
        assert_eq!(doubt(&writer, Some(false)), Some(MaybeHidden::Unlisted));
        assert_eq!(doubt(&writer, None), Some(MaybeHidden::NoPrivilege));
    }

    #[test]
    fn a_deny_outranks_every_proof() {
        let all = "GRANT ALL PRIVILEGES ON *.* TO `u`@`%`";
        for counted in [Some(true), None] {
            let named = MaybeHidden::Withheld("DENY TRIGGER ON `d`.*".to_owned());
            let here = [all, "DENY TRIGGER ON `d`.* TO PUBLIC"];
            assert_eq!(doubt(&here, counted), Some(named));
            let elsewhere = [all, "DENY TRIGGER ON `d`.`other` TO PUBLIC"];
            assert_eq!(doubt(&elsewhere, counted), None);
        }
    }
}
