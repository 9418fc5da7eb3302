//! Warns of what triggers and foreign keys did unlogged, or will do when the SQL runs.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use protocol::RowsKind;

use crate::catalog::{Catalog, Reference};
use crate::connection::Sql;
use crate::quote;
use crate::table::{ReferentialAction, Table, TableName, ValueSource};

/// What was, or will be, done to the rows of a table.
#[derive(Clone, Default, PartialEq)]
pub struct Writes {
    deletes: bool,
    /// In lower case.
    updated_columns: BTreeSet<String>,
    updates_unknown_columns: bool,
}

/// By the table's name in lower case.
#[derive(Clone, Default, PartialEq)]
pub struct WritesByTable(BTreeMap<TableName, Writes>);

impl WritesByTable {
    /// `columns` are those that an update changes, if they are known.
    pub fn add(&mut self, table: &TableName, kind: RowsKind, columns: Option<&BTreeSet<String>>) {
        let writes = self.0.entry(table.folded()).or_default();
        match (kind, columns) {
            (RowsKind::Insert, _) => {}
            (RowsKind::Delete, _) => writes.deletes = true,
            (RowsKind::Update, None) => writes.updates_unknown_columns = true,
            (RowsKind::Update, Some(names)) => {
                (writes.updated_columns).extend(names.iter().map(|name| name.to_lowercase()));
            }
        }
    }

    /// What the key makes of these writes in its child table.
    fn passed_on(&self, key: &Reference) -> Vec<RowsKind> {
        let Some(writes) = self.0.get(&key.parent.folded()) else {
            return Vec::new();
        };
        let is_updated = |name: &String| writes.updated_columns.contains(&name.to_lowercase());
        let rekeys = writes.updates_unknown_columns || key.parent_columns.iter().any(is_updated);
        let on_delete = match key.on_delete {
            ReferentialAction::Cascade if writes.deletes => Some(RowsKind::Delete),
            ReferentialAction::SetNull if writes.deletes => Some(RowsKind::Update),
            _ => None,
        };
        let on_update = (rekeys && key.on_update.changes_children()).then_some(RowsKind::Update);
        on_delete.into_iter().chain(on_update).collect()
    }

    /// The keys that these writes set off, to any depth.
    fn reach<'a>(&self, keys: &'a [Reference]) -> Vec<&'a Reference> {
        let mut all = self.clone();
        loop {
            let known = all.clone();
            for key in keys {
                for kind in known.passed_on(key) {
                    all.add(&key.child, kind, None);
                }
            }
            if all == known {
                return keys
                    .iter()
                    .filter(|key| !all.passed_on(key).is_empty())
                    .collect();
            }
        }
    }
}

#[derive(Default)]
pub struct Cascades {
    /// Logged writes to any table, whose cascades the log does not show.
    pub unlogged: WritesByTable,
    /// Logged writes to selected tables, whose cascades have rows events of their own.
    pub logged: WritesByTable,
    /// Our statements that run with foreign key checks on.
    pub caused: WritesByTable,
}

impl Cascades {
    pub async fn warnings(
        &self,
        sql: &mut Sql,
        is_selected: impl Fn(&TableName) -> bool,
        causes_them_again: bool,
    ) -> Result<Vec<String>> {
        let keys = match Catalog::default().references(sql).await {
            Err(error) if error.is_denied() => {
                return Ok(vec![
                    "without the PROCESS privilege, foreign keys cannot be seen: the binlog does not \
                     show their cascades, and the SQL may cause some"
                        .into(),
                ]);
            }
            keys => keys?,
        };
        let keys: Vec<_> = keys.iter().filter(|key| key.cascades()).cloned().collect();
        let path = |key: &Reference| {
            format!(
                "from {} to {} through the foreign key {}",
                key.parent, key.child, key.name
            )
        };
        let caused = self.caused.reach(&keys);
        let mut warnings = Vec::new();
        for key in self.unlogged.reach(&keys) {
            let is_repeated = causes_them_again && caused.contains(&key);
            if (is_selected(&key.parent) || is_selected(&key.child)) && !is_repeated {
                warnings.push(format!(
                    "changes may have cascaded {}; the binlog does not show that, so the SQL lacks those rows",
                    path(key)
                ));
            }
        }
        for key in self.logged.reach(&keys) {
            if !is_selected(&key.child) {
                warnings.push(format!(
                    "changes may have cascaded {}; the SQL lacks those rows unless that table is selected too",
                    path(key)
                ));
            }
        }
        warnings.extend(
            caused
                .into_iter()
                .map(|key| format!("the SQL can cascade {}", path(key))),
        );
        Ok(warnings)
    }
}

/// `kinds` are the statements that the SQL runs on the table.
pub async fn trigger_warnings(
    sql: &mut Sql,
    table: &Table,
    kinds: &[RowsKind],
) -> Result<Vec<String>> {
    let (name, hazards) = (&table.name, Catalog::default().inspect(sql, table).await?);
    let triggers = match hazards.triggers() {
        Ok([]) => return Ok(Vec::new()),
        Ok(triggers) => triggers,
        Err(_) => {
            return Ok(vec![format!(
                "the SQL fires any triggers of {name}, which the account may need the TRIGGER privilege to see"
            )]);
        }
    };
    let verbs = kinds.iter().map(|kind| match kind {
        RowsKind::Insert => "'INSERT'",
        RowsKind::Update => "'UPDATE'",
        RowsKind::Delete => "'DELETE'",
    });
    let query = format!(
        "SELECT TRIGGER_NAME FROM information_schema.TRIGGERS WHERE EVENT_OBJECT_SCHEMA = {} \
         AND EVENT_OBJECT_TABLE = {} AND EVENT_MANIPULATION NOT IN ({})",
        quote::text(&name.schema),
        quote::text(&name.name),
        verbs.collect::<Vec<_>>().join(",")
    );
    let idle = sql.rows(&query).await?;
    let is_idle = |trigger: &str| {
        idle.iter()
            .any(|row| row.text(0).is_some_and(|it| it == trigger))
    };
    let fired = triggers.iter().filter(|trigger| !is_idle(trigger));
    Ok(fired
        .map(|trigger| format!("the SQL fires the trigger {trigger} of {name}"))
        .collect())
}

/// The log has what a stored column held, but SQL can only have it computed again.
pub async fn time_zone_warnings(sql: &mut Sql, table: &Table) -> Result<Vec<String>> {
    if !(table.columns.iter()).any(|column| column.origin == ValueSource::Stored) {
        return Ok(Vec::new());
    }
    let query = format!(
        "SELECT COLUMN_NAME, GENERATION_EXPRESSION FROM information_schema.COLUMNS \
         WHERE TABLE_SCHEMA = {} AND TABLE_NAME = {} AND EXTRA LIKE '%STORED%'",
        quote::text(&table.name.schema),
        quote::text(&table.name.name),
    );
    let zoned: Vec<_> = (table.columns.iter())
        .filter(|column| column.declared_type.starts_with("timestamp"))
        .map(|column| quote::identifier(&column.name))
        .chain(["from_unixtime(", "unix_timestamp("].map(String::from))
        .map(|part| part.to_lowercase())
        .collect();
    let mut warnings = Vec::new();
    for row in sql.rows(&query).await? {
        let [name, expression] = [0, 1].map(|at| row.text(at).unwrap_or_default());
        if (zoned.iter()).any(|part| expression.to_lowercase().contains(part)) {
            warnings.push(format!(
                "the stored column {name} of {} is computed again in UTC, and may differ from what a \
                 session in another time zone stored",
                table.name
            ));
        }
    }
    Ok(warnings)
}
