//! Carries out repairs that the rule has proven and the guards allow.

mod downstream;
pub mod guards;
mod local;
mod read_only;
mod stream;
pub mod transaction;
mod upstream;

use std::sync::Arc;

use async_trait::async_trait;
use protocol::TableMap;

use crate::events::Sink;
use crate::premises::Premises;
use crate::record::SavedRows;
use crate::rule::Held;
use crate::server::{Fault, Servers};
use crate::suspects::error_log::ErrorRecord;
use crate::table::{Key, Table, TableName};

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

/// Repairs to one table that are written in one transaction.
#[derive(Clone)]
pub struct Plan {
    /// The replica's definition.
    pub table: Arc<Table>,
    pub name_on_source: TableName,
    /// How the source logs the table, if that has been seen.
    pub map: Option<Arc<TableMap>>,
    pub repairs: Vec<Repair>,
    /// The errors that the rows were suspected for.
    pub errors: Vec<ErrorRecord>,
    /// Some row has no parent on the source either, so foreign keys must not be checked.
    pub has_orphans: bool,
    /// Others write to the replica, so a row that has changed since it was judged is left alone.
    pub only_if_unchanged: bool,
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
    /// Tables that foreign keys point at are open to it, for changes that cannot cascade.
    pub may_write_parents: bool,
    /// It deletes and inserts each row on every server. A write that does not help is not repeated.
    pub reaches_other_replicas: bool,
    /// The most rows that it wants in one plan.
    pub transaction_rows: usize,
}

impl Capabilities {
    pub fn on_replica(allow_inbound_fks: bool) -> Self {
        Self {
            may_write_parents: allow_inbound_fks,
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
