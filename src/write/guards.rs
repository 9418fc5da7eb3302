//! Whether a writer can make a repair without setting off a trigger or a cascade.

use super::{Capabilities, Repair};
use crate::catalog::TableHazards;
use crate::dialect::Dialect;
use crate::model::Filters;
use crate::reason::{ProxyReason, Reason};
use crate::settings::Role;
use crate::table::Table;

/// `hazards` are those of the table on the server with that role.
pub fn permit(
    writer: Capabilities,
    role: Role,
    hazards: &TableHazards,
    table: &Table,
    repairs: &[Repair],
) -> Result<(), Reason> {
    if writer.reaches_other_replicas {
        return hazards
            .permit_rewrite()
            .map_err(|refusal| Reason::GuardOn { role, refusal });
    }
    hazards.permit(writer.allowed)?;
    if !table.is_transactional() && !writer.locks_tables {
        return Err(ProxyReason::NeedsTableLock.into());
    }
    // One saved row stands for all of its copies.
    let is_unsaved =
        |repair: &Repair| table.copies(&repair.old) > 1 && repair.removal(table).is_some();
    match table.has_local_data() && repairs.iter().any(is_unsaved) {
        true => Err(Reason::CopiesDiffer),
        false => Ok(()),
    }
}

/// For a table that is written with `BINLOG` statements. `filters` are those of every channel.
pub fn permit_binlog_statement<'a>(
    table: &Table,
    replica: Dialect,
    mut filters: impl Iterator<Item = &'a Filters>,
) -> Result<(), Reason> {
    require_computed(
        table,
        replica,
        "upgrade the replica, or copy the row yourself after `SET sql_log_bin = 0;`",
    )?;
    let schema = &table.name.schema;
    match filters.any(|filters| filters.rewrite(schema) != &**schema) {
        true => Err(Reason::EventsRewritten(schema.clone())),
        false => Ok(()),
    }
}

/// For any row event of ours. No read-back would show a wrong entry in an index.
pub fn require_computed(
    table: &Table,
    replica: Dialect,
    way_out: &'static str,
) -> Result<(), Reason> {
    match table.stores_unsent_values() && !replica.computes_absent_generated_columns() {
        true => Err(Reason::GeneratedColumns(way_out)),
        false => Ok(()),
    }
}
