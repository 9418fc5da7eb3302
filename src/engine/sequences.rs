//! Compares MariaDB's sequences, which are never written.
//!
//! Each logged use moves the replica's on to the source's value. So only one with no use pending can
//! be behind, and only that can be compared.

use super::rows::Rows;
use crate::model::{ApplyState, TransactionHeader};
use crate::reason::Reason;
use crate::server::{Fault, Servers};
use crate::table::TableName;

const NEXT: &str = "next_not_cached_value";

impl Rows {
    /// `None` if the two are equal, or cannot be compared just now.
    pub async fn compare_sequence(
        &mut self,
        servers: &mut Servers<'_>,
        name: &TableName,
    ) -> Result<Option<Reason>, Fault> {
        let [schema] = servers.replica.filters().source_schemas(&name.schema)[..] else {
            return Ok(None);
        };
        let on_source = TableName::new(schema, &*name.name);
        let applied = self.progress(servers.replica).await?.applied;
        let ours = servers.replica.sequence(name).await?;
        let theirs = servers.source.sequence(&on_source).await?;
        self.history.advance_to_end(servers).await?;

        let uses = &self.history.sequences;
        let latest = uses.latest.get(name);
        let is_pending = |trx: &TransactionHeader| {
            trx.filtered.is_some() || self.history.apply_state(&applied, trx) != ApplyState::Applied
        };
        if uses
            .statement
            .iter()
            .chain(latest.map(|(trx, _)| trx))
            .any(is_pending)
        {
            return Ok(None);
        }
        // The source shows a use at once, and logs it only when its statement ends.
        let logged = latest.and_then(|(_, next)| Some(next.as_ref()?.to_string()));
        let is_as_logged = ours
            .iter()
            .any(|(column, value)| column == NEXT && Some(value) == logged.as_ref());
        let differing = ours.iter().zip(&theirs).find(|(ours, theirs)| {
            ours != theirs && !(is_as_logged && [NEXT, "cycle_count"].contains(&&*ours.0))
        });
        Ok(differing.map(
            |((column, replica_has), (_, source_has))| Reason::SequenceDiffers {
                name: name.clone(),
                column: column.clone(),
                replica_has: replica_has.clone(),
                source_has: source_has.clone(),
            },
        ))
    }
}
