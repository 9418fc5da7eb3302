//! Carries out repairs that the rule has proven and the guards allow.

mod audience;
mod fault;
mod lift;
mod local;
mod stream;
pub mod transaction;
mod upstream;

use std::sync::Arc;

use async_trait::async_trait;
use protocol::TableMap;

use crate::link::Link;
use crate::premises::Premises;
use crate::record::SavedRows;
use crate::report::Writes;
use crate::rule::Held;
use crate::suspects::error_log::ErrorRecord;
use crate::table::{Key, Table, TableName};
pub use fault::Fault;
pub use lift::{Lift, binds_administrators, blocked_by_super_read_only, is_super_read_only};
pub use local::{LocalWriter, explain_write_failure, prepare_session};
pub use stream::{Dock, HAS_REPLICAS, Lookahead, Patch, Prospect, StreamWriter};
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
    /// Where the commit is noted for the report.
    pub writes: Writes,
}

/// When a write takes effect on the replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Landing {
    Committed,
    /// It is in the source's binlog, and is checked once the replica has applied it.
    Replicating,
    /// It waits in a patch. The proxy reports it once the replica has applied that.
    Queued,
}

#[async_trait]
pub trait Writer: Send {
    /// Runs the guards of the server that would be changed, and changes nothing.
    async fn permit(&mut self, link: &mut Link, plan: &Plan) -> Result<(), Fault>;

    /// Writes all of the plan or none of it, and leaves in `plan` what was really replaced.
    async fn write(
        &mut self,
        link: &mut Link,
        plan: &mut Plan,
        _: Premises,
        referee: &mut dyn Referee,
    ) -> Result<Landing, Fault>;

    fn saved_rows(&self) -> &SavedRows;

    /// The most rows that it wants in one plan.
    fn transaction_rows(&self) -> usize {
        usize::MAX
    }

    /// Whether its writes go to the whole topology. One that does not help is then not repeated.
    fn reaches_other_replicas(&self) -> bool {
        false
    }

    /// Puts back any server setting that it has changed.
    async fn close(&mut self) -> anyhow::Result<()> {
        Ok(())
    }
}

/// Has the last word on a plan, once its rows are locked and cannot change.
#[async_trait]
pub trait Referee: Send {
    /// Brings each `new` up to the replica's present position, or calls the write off.
    async fn recheck(&mut self, link: &mut Link, plan: &mut Plan) -> Result<(), Fault>;
}
