//! Whether a table of the replica is meant to hold what the source's holds.

use crate::connection::{Sql, SqlError};
use crate::server::{Filters, Variables};
use crate::settings::Role;
use crate::table::{ForeignKey, Table};

pub const HIDDEN_REWRITES: &str = "this server does not show its replicate-rewrite-db rules, so a \
    table of the same name may be another table; look in its option files and its command line, and \
    give each rule as --replicate-rewrite-db 'FROM->TO', or give --replicate-rewrite-db none";

/// The engines that are known to keep the rows that they are given, and only those.
const STORING_ENGINES: [&str; 8] = [
    "InnoDB", "MyISAM", "Aria", "MEMORY", "RocksDB", "TokuDB", "ARCHIVE", "CSV",
];

pub fn unknown_filter(filters: &Filters) -> Option<String> {
    filters.unknown().map(|name| {
        format!(
            "the replica has the filter {name}, which this version cannot follow; use a newer one"
        )
    })
}

pub fn require_stored(table: &Table, role: Role) -> Result<(), String> {
    let Table { name, engine, .. } = table;
    match (STORING_ENGINES.iter()).any(|known| known.eq_ignore_ascii_case(engine)) {
        true => Ok(()),
        false => Err(format!(
            "{name} uses the {engine} engine on the {role}, which stores no rows or stores them \
             elsewhere, so the two servers need not agree; leave it out with --ignore-tables"
        )),
    }
}

/// The inner error says why the replica's table may rightly differ.
pub async fn require_mirror(
    replica: &mut Sql,
    ours: &Table,
    theirs: Option<&Table>,
) -> Result<Result<(), String>, SqlError> {
    let by_definition = require_stored(ours, Role::Replica)
        .and_then(|()| theirs.map_or(Ok(()), |theirs| require_same_cascades(ours, theirs)));
    match by_definition {
        Ok(()) => require_no_trigger_writes(replica, ours).await,
        refusal => Ok(refusal),
    }
}

/// What a cascade does is in no binlog, so each server gets that of its own foreign keys.
fn require_same_cascades(ours: &Table, theirs: &Table) -> Result<(), String> {
    let cascades =
        |key: &&ForeignKey| key.on_delete.changes_children() || key.on_update.changes_children();
    let is_like = |one: &ForeignKey, other: &ForeignKey| {
        (&one.columns, one.on_delete, one.on_update)
            == (&other.columns, other.on_delete, other.on_update)
    };
    for (role, one, other) in [(Role::Replica, ours, theirs), (Role::Source, theirs, ours)] {
        let mut keys = one.foreign_keys.iter().filter(cascades);
        if let Some(key) = keys.find(|key| !other.foreign_keys.iter().any(|it| is_like(key, it))) {
            return Err(format!(
                "the foreign key {} of {} cascades like that only on the {role}, so the rows need \
                 not agree; make the definitions alike, or leave it out with --ignore-tables",
                key.name, ours.name
            ));
        }
    }
    Ok(())
}

/// MariaDB can fire the replica's triggers for row events, and they may write any table.
async fn require_no_trigger_writes(
    replica: &mut Sql,
    table: &Table,
) -> Result<Result<(), String>, SqlError> {
    const SETTING: &str = "slave_run_triggers_for_rbr";
    if replica.dialect().is_mysql() {
        return Ok(Ok(()));
    }
    let variables = Variables::read(replica, &[SETTING]).await?;
    let value = variables.text(SETTING);
    if value == "NO" {
        return Ok(Ok(()));
    }
    let results = replica
        .batch(
            "SELECT TRIGGER_NAME, ACTION_STATEMENT FROM information_schema.TRIGGERS; \
             SELECT ROUTINE_NAME FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA <> 'sys' \
             UNION SELECT TABLE_NAME FROM information_schema.VIEWS WHERE TABLE_SCHEMA <> 'sys'; \
             SELECT COUNT(*) FROM information_schema.USER_PRIVILEGES \
             WHERE PRIVILEGE_TYPE IN ('TRIGGER', 'SELECT') \
             AND REPLACE(GRANTEE, '''', '') = CURRENT_USER()",
        )
        .await?;
    let rows = |index: usize| results.get(index).into_iter().flatten();
    let refusal = |cause: String| {
        Ok(Err(format!(
            "{SETTING}={value} lets the replica's own triggers write, and {cause}, so its rows \
             need not be the source's"
        )))
    };
    let name = &table.name;
    if !rows(2).any(|row| row.parse(0) == Some(2)) {
        return refusal(format!(
            "without global TRIGGER and SELECT grants the account cannot see whether they write {name}"
        ));
    }
    let indirect = rows(1).filter_map(|row| Some(row.text(0)?.to_lowercase()));
    let ways: Vec<_> = indirect.chain([name.name.to_lowercase()]).collect();
    for trigger in rows(0) {
        let body = trigger.text(1).map(|body| body.to_lowercase());
        if body.is_none_or(|body| ways.iter().any(|name| mentions(&body, name))) {
            let trigger = trigger.text(0).unwrap_or_default();
            return refusal(format!("the trigger {trigger} may write {name}"));
        }
    }
    Ok(Ok(()))
}

fn mentions(body: &str, name: &str) -> bool {
    let is_in_word = |next: Option<char>| next.is_some_and(|it| it.is_alphanumeric() || it == '_');
    // A quote in a name is doubled in the text.
    name.contains(['`', '"'])
        || body.match_indices(name).any(|(at, _)| {
            !is_in_word(body[..at].chars().next_back())
                && !is_in_word(body[at + name.len()..].chars().next())
        })
}

/// Whether the source logs the row changes of a schema. `None` if the account cannot see that.
pub async fn is_logged(source: &mut Sql, schema: &str) -> Result<Option<bool>, SqlError> {
    let status = match source.row(source.dialect().show_binlog_status()).await {
        Err(error) if error.is_denied() => return Ok(None),
        status => status?,
    };
    let list = |column| status.named(column).filter(|list| !list.is_empty());
    let has = |list: &str| format!(",{list},").contains(&format!(",{schema},"));
    Ok(Some(match list("Binlog_Do_DB") {
        Some(logged) => has(&logged),
        None => !list("Binlog_Ignore_DB").is_some_and(|ignored| has(&ignored)),
    }))
}
