//! Whether a writer can make a repair without setting off a trigger or a cascade.

use super::{Capabilities, Repair};
use crate::catalog::{RowChange, TableHazards};
use crate::reason::Reason;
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
    repairs.iter().try_for_each(|repair| {
        let columns;
        let change = match (&repair.old, &repair.new) {
            // Every server gets the delete, and there the row may exist.
            _ if writer.reaches_other_replicas => RowChange::Delete,
            (None, _) => RowChange::Insert,
            (Some(old), Some(new)) if hazards.has_inbound_keys() => {
                columns = table.differing(old, new);
                RowChange::Update(&columns)
            }
            (Some(_), _) => RowChange::Delete,
        };
        let permitted = hazards.permit(change, writer.may_write_parents);
        permitted.map_err(|refusal| match writer.reaches_other_replicas {
            true => Reason::GuardOn { role, refusal },
            false => refusal.into(),
        })
    })
}
