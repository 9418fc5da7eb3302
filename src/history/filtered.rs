//! Whether a statement does on the replica what it did on the source.
//!
//! A server filters and rewrites a row event by its table, but a statement as a whole.

use anyhow::Result;
use protocol::Statement;

use crate::model::{Filter, Filters};
use crate::server::Replica;
use crate::statement::{Effect, SchemaChange};
use crate::table::TableName;

/// The setting because of which it may not.
pub async fn filter_on(
    replica: &mut dyn Replica,
    statement: &Statement<'_>,
    effect: &Effect,
) -> Result<Option<Filter>> {
    let targets: Vec<&TableName> = match effect {
        Effect::Write { tables, .. } => tables.iter().collect(),
        Effect::Ddl(changes) => {
            let renamed = changes.iter().filter_map(|it| match &it.change {
                SchemaChange::Rename { to } => Some(to),
                _ => None,
            });
            changes.iter().map(|it| &it.table).chain(renamed).collect()
        }
        Effect::Unknown => Vec::new(),
        Effect::DropSchema(name) => {
            let is_rewritten = replica.filters().rewrite(name) != &**name;
            return Ok(is_rewritten.then_some(Filter::Rewrite));
        }
        Effect::Harmless | Effect::Xa(..) | Effect::RollbackToSavepoint => return Ok(None),
    };
    let local = |name: &&TableName| replica.filters().local_name(&name.schema, &name.name);
    let locals: Vec<TableName> = targets.iter().map(local).collect();
    let filters = replica.filters();
    let is_left_out = |name: &TableName| !filters.replicates(&name.schema, &name.name);
    if !filters.replicates_schema(&replica.filters().local_name(statement.schema, "").schema) {
        return Ok(Some(Filter::DefaultSchema));
    } else if locals.iter().any(is_left_out) {
        return Ok(Some(Filter::OtherTable));
    } else if (targets.iter()).any(|name| escapes_rewrite(filters, statement, name)) {
        return Ok(Some(Filter::Rewrite));
    } else if !matches!(effect, Effect::Write { .. }) {
        return Ok(None);
    }
    let indirect = replica.indirect_writers().await?;
    let fires = locals.iter().any(|name| indirect.may_have_triggers(name));
    Ok(fires.then_some(Filter::Trigger))
}

/// Only the default database is rewritten, and no name in the text.
fn escapes_rewrite(filters: &Filters, statement: &Statement<'_>, table: &TableName) -> bool {
    let bare = |text: &str| {
        let is_decoration = |it: char| it.is_whitespace() || it == '`' || it == '"';
        text.replace(is_decoration, "").to_lowercase()
    };
    let schema = &*table.schema;
    filters.rewrite(schema) != schema
        && (statement.schema != schema
            || bare(&String::from_utf8_lossy(statement.text)).contains(&(bare(schema) + ".")))
}
