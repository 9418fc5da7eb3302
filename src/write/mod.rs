//! Carries out repairs that the rule has proven and the guards allow.

mod downstream;
pub mod guards;
mod local;
mod read_only;
mod stream;
pub mod transaction;
mod upstream;

use std::iter::repeat_n;
use std::sync::Arc;

use async_trait::async_trait;
use protocol::TableMap;

use crate::catalog::{Allowed, TableHazards};
use crate::events::Sink;
use crate::premises::Premises;
use crate::record::SavedRows;
use crate::rule::Held;
use crate::server::{Fault, Removal, Servers, WriteMode};
use crate::suspects::error_log::ErrorRecord;
use crate::table::{Key, Row, Table, TableName};

pub use local::LocalWriter;
pub use read_only::ReadOnlyOverride;
pub use stream::{Lookahead, Patch, PatchBuffer, RowAtCarrier, StreamWriter};
pub use upstream::UpstreamWriter;

/// One key's repair.
#[derive(Clone, Debug)]
pub struct Repair {
    pub key: Key,
    /// What the replica holds.
    pub old: Held,
    /// What it should hold.
    pub new: Held,
}

impl Repair {
    /// A row is replaced by a delete and an insert. Without a key, only the surplus goes.
    fn removal(&self, table: &Table) -> Option<Removal> {
        let had = table.copies(&self.old);
        let staying = if table.is_keyless() {
            had.min(table.copies(&self.new))
        } else {
            0
        };
        (had > staying).then(|| Removal {
            key: self.key.clone(),
            copies: had - staying,
            staying,
        })
    }

    fn insertions(&self, table: &Table) -> impl Iterator<Item = Row> + use<> {
        let rows = self.new.as_ref().and_then(|new| match &self.old {
            _ if table.is_keyless() => {
                let lacking = table.copies_in(new).saturating_sub(table.copies(&self.old));
                Some(repeat_n(table.with_copies(new, 1)?, lacking as usize))
            }
            old => Some(repeat_n(
                table.keeping_local_values(Some(new.clone()), old.as_ref())?,
                1,
            )),
        });
        rows.into_iter().flatten()
    }
}

/// Repairs to one table that are written in one transaction.
#[derive(Clone)]
pub struct Plan {
    /// The replica's definition.
    pub table: Arc<Table>,
    pub name_on_source: TableName,
    /// How the source logs the table, if that has been seen.
    pub map: Option<Arc<TableMap>>,
    /// Those that the rows' parents and children were looked at for.
    pub hazards: Arc<TableHazards>,
    pub repairs: Vec<Repair>,
    /// The errors that the rows were suspected for.
    pub errors: Vec<ErrorRecord>,
    /// Some row has no parent on the source either, or gets it only afterwards.
    pub has_orphans: bool,
    /// Others write to the replica, so a row that has changed since it was judged is left alone.
    pub only_if_unchanged: bool,
}

impl Plan {
    pub fn mode(&self) -> WriteMode {
        WriteMode {
            checks_foreign_keys: !self.has_orphans && !self.hazards.has_inbound_keys(),
            as_row_events: self.hazards.needs_row_events(),
        }
    }
}

/// When a write takes effect on the replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteEffect {
    Committed,
    /// It is in the source's binlog, and is checked once the replica has applied it.
    Replicating,
    /// It waits in a patch. The proxy reports it once the replica has applied that.
    Queued,
}

/// What a writer can do. The guards and the engine go by this, and never by which writer it is.
#[derive(Clone, Copy)]
pub struct Capabilities {
    /// The tables that it may write, as it fires no trigger and runs no cascade.
    pub allowed: Allowed,
    /// It can write a table that has no transactions.
    pub locks_tables: bool,
    /// It deletes and inserts each row on every server. A write that does not help is not repeated.
    pub reaches_other_replicas: bool,
    /// The most rows that it wants in one plan.
    pub transaction_rows: usize,
}

impl Capabilities {
    pub fn on_replica(allowed: Allowed) -> Self {
        Self {
            allowed,
            locks_tables: true,
            reaches_other_replicas: false,
            transaction_rows: usize::MAX,
        }
    }
}

#[async_trait]
pub trait Writer: Send {
    fn capabilities(&self) -> Capabilities;

    /// Any objection of its own, beyond those of the guards. It changes nothing.
    async fn permit(&mut self, _: &mut Servers<'_>, _: &Plan) -> Result<(), Fault> {
        Ok(())
    }

    /// Writes all of the plan or none of it, and leaves in `plan` what was really replaced.
    async fn write(
        &mut self,
        servers: &mut Servers<'_>,
        plan: &mut Plan,
        _: Premises,
        final_check: &mut dyn FinalCheck,
        events: &mut dyn Sink,
    ) -> Result<WriteEffect, Fault>;

    fn saved_rows(&self) -> &SavedRows;

    /// Lifts a setting that blocks every write on the replica, if it may.
    async fn make_writable(&mut self, _: &mut Servers<'_>) -> anyhow::Result<()> {
        Ok(())
    }

    /// Puts back any server setting that it has changed.
    async fn close(&mut self) -> anyhow::Result<()> {
        Ok(())
    }
}

/// Has the last word on a plan, once its rows are locked and cannot change.
#[async_trait]
pub trait FinalCheck: Send {
    /// Brings each `new` up to the replica's present position, or calls the write off.
    async fn recheck(&mut self, servers: &mut Servers<'_>, plan: &mut Plan) -> Result<(), Fault>;
}
