//! What the engine asks of a source and of a replica.
//!
//! The methods say what is wanted, and never which SQL gets it. `mysql` implements them for real
//! servers, and the simulator for its model.

mod cursor;
mod fault;
mod servers;

use std::sync::Arc;

use async_trait::async_trait;
use protocol::{Event, MariaDbGtid, MySqlGtidSet, Position};

use crate::catalog::{IndirectWriters, Reference, TableHazards};
pub use crate::connection::SqlError;
use crate::dialect::{Action, BinlogFormat, Dialect, Variables};
pub use crate::fake_replica::{Start, StreamError};
use crate::model::{
    Applied, Channel, Filters, LoggedGtids, Progress, ReplicaStatus, ServerClock, ServerFacts,
    SnapshotPosition,
};
use crate::settings::Endpoint;
pub use crate::table::change::Removal;
pub use crate::table::lookup::{Child, Collision, Lock, MissingParent};
use crate::table::{Key, Row, RowsByKey, Table, TableError, TableName};
pub use cursor::{BinlogCursor, is_absent_or_bad};
pub use fault::Fault;
pub use servers::{Servers, type_conversions};

#[async_trait]
pub trait Server: Send + Sync {
    fn endpoint(&self) -> &Endpoint;

    fn facts(&self) -> &ServerFacts;

    fn dialect(&self) -> Dialect {
        self.facts().dialect
    }

    /// Forgets the answers that have been kept for too long. A round begins with this.
    fn refresh(&mut self);

    /// Forgets the triggers, foreign keys and routines that it has kept, for after DDL.
    fn forget_schema(&mut self);

    async fn variables(&mut self, names: &[&str]) -> Result<Variables, SqlError>;

    async fn clock(&mut self) -> Result<ServerClock, SqlError>;

    /// Every channel that has a source. None means that the server is no replica.
    async fn channels(&mut self) -> Result<Vec<ReplicaStatus>, SqlError>;

    /// The server ids of the replicas that have registered with it, less this tool's.
    async fn registered_replicas(&mut self) -> Result<Vec<u32>, SqlError>;

    /// The present definition; `None` if there is no such table.
    async fn table(&mut self, name: &TableName) -> Result<Option<Table>, TableError>;

    /// The columns of one of MariaDB's sequences, each with its value.
    async fn sequence(&mut self, name: &TableName) -> Result<Vec<(String, String)>, SqlError>;

    /// A MERGE table through which this one can be written.
    async fn merge_table_over(&mut self, name: &TableName) -> Result<Option<TableName>, SqlError>;

    /// What a write to the table could set off. The answer may be a few seconds old.
    async fn hazards(&mut self, table: &Table) -> Result<Arc<TableHazards>, SqlError>;

    /// The same as of now. It fails if the definition has changed.
    async fn confirm_hazards(&mut self, table: &Table) -> Result<Arc<TableHazards>, TableError>;

    /// Adds the `GRANT` to a denial, and passes any other error through.
    async fn explain_denial(&mut self, action: Action, error: SqlError) -> anyhow::Error;

    /// A session of its own. A replica's writes stay off its binlog, and a source's are logged as
    /// full row images.
    async fn open_write_session(&self) -> anyhow::Result<Box<dyn WriteSession>>;
}

#[async_trait]
pub trait Source: Server {
    /// Where the binlog ends now; `None` if the account may not ask.
    async fn binlog_end(&mut self) -> Result<Option<Position>, SqlError>;

    async fn binlog_format(&mut self) -> Result<BinlogFormat, SqlError> {
        let variables = self.variables(&[BinlogFormat::VARIABLE]).await?;
        Ok(BinlogFormat::of(&variables))
    }

    /// Whether its `binlog_row_image` has every column in both images.
    async fn logs_full_images(&mut self) -> Result<bool, SqlError> {
        let name = "binlog_row_image";
        Ok(self.variables(&[name]).await?.text(name) == "FULL")
    }

    /// How many `RESET` statements of any kind it has run since it started.
    async fn count_resets(&mut self) -> Result<u64, SqlError>;

    /// Ask before [`Self::binlog_end`], and the binlog holds all of them up to there.
    async fn logged_gtids(&mut self) -> Result<LoggedGtids, SqlError>;

    /// MariaDB's last logged GTID of each domain and server.
    async fn binlog_state(&mut self) -> Result<Vec<MariaDbGtid>, SqlError>;

    /// The GTIDs that it has logged or applied, in the server's own notation.
    async fn gtid_history(&mut self) -> Result<String, SqlError>;

    /// Whether it logs the row changes of a schema; `None` if the account cannot see that.
    async fn logs_schema(&mut self, schema: &str) -> Result<Option<bool>, SqlError>;

    /// The tables that it shows under this name, in any schema and any letter case.
    async fn tables_named(&mut self, table: &str) -> Result<Vec<TableName>, SqlError>;

    /// The rows under these keys, with the transactions that their snapshot is sure to contain.
    /// `replica` was read before the call.
    async fn rows(
        &mut self,
        table: &Table,
        keys: &[Key],
        replica: &Applied,
    ) -> Result<(RowsByKey, SnapshotPosition), TableError>;

    /// The transactions that any SELECT is sure to see from now on. `replica` was read before the call.
    async fn visible(&mut self, replica: &Applied) -> Result<SnapshotPosition, SqlError>;

    /// The rows under these keys, for a caller that needs no position.
    async fn present_rows(&mut self, table: &Table, keys: &[Key]) -> Result<RowsByKey, TableError>;

    /// The same with every change that has been made, whether or not its commit shows yet.
    async fn uncommitted_rows(
        &mut self,
        table: &Table,
        keys: &[Key],
    ) -> Result<RowsByKey, TableError>;

    /// The keys of the rows of `parent` that these rows of `child` refer to by that foreign key.
    async fn parent_keys(
        &mut self,
        child: &Table,
        foreign_key: usize,
        parent: &Table,
        rows: &[Row],
    ) -> Result<Vec<Collision>, TableError>;
}

#[async_trait]
pub trait Replica: Server {
    fn channel(&self) -> &Channel;

    fn filters(&self) -> &Filters {
        &self.channel().filters
    }

    async fn status(&mut self) -> Result<ReplicaStatus, SqlError>;

    /// Fails if the status shows another source, or other filters, than when the round began.
    /// [`Self::progress`] and [`Self::rows`] do the same.
    fn require_same_channel(&self, status: &ReplicaStatus) -> Result<(), SqlError>;

    async fn progress(&mut self) -> Result<Progress, SqlError>;

    /// The rows under these keys, with the position that they were read at. The position is given
    /// even if the rows are not, since it may explain why.
    async fn rows(
        &mut self,
        table: &Table,
        keys: &[Key],
    ) -> Result<(Result<RowsByKey, TableError>, Progress), SqlError>;

    /// Its rows that hold a unique value of one of these, as the server compares them.
    async fn colliding(
        &mut self,
        table: &Table,
        rows: &[Row],
    ) -> Result<Vec<Collision>, TableError>;

    async fn missing_parents(
        &mut self,
        table: &Table,
        rows: &[Row],
    ) -> Result<Vec<MissingParent>, TableError>;

    /// Its rows of `child` that refer to these rows of `parent` by that foreign key.
    async fn children(
        &mut self,
        child: &Table,
        foreign_key: usize,
        parent: &Table,
        rows: &[Row],
    ) -> Result<Vec<Child>, TableError>;

    /// Every foreign key. Empty for an account that cannot see them, for which the guards refuse
    /// every write.
    async fn references(&mut self) -> Result<Arc<[Reference]>, SqlError>;

    async fn indirect_writers(&mut self) -> Result<Arc<IndirectWriters>, SqlError>;

    async fn trigger_bodies(&mut self) -> Result<TriggerBodies, SqlError>;

    /// The first events of the relay log that the applier is in; `None` if it cannot be read.
    async fn relay_log(
        &mut self,
        status: &ReplicaStatus,
        most: usize,
    ) -> Result<Option<Vec<RelayedEvent>>, SqlError>;

    /// `None` unless the server shows it.
    async fn last_received(&mut self) -> Result<Option<LastReceived>, SqlError>;

    /// MySQL's `gtid_purged`.
    async fn purged_gtids(&mut self) -> Result<MySqlGtidSet, SqlError>;

    /// Whether any server is reading its binlog.
    async fn has_replicas(&mut self) -> Result<bool, SqlError>;

    /// When it started, in seconds since 1970.
    async fn started_at(&mut self) -> Result<i64, SqlError>;

    fn own_binlog(&self) -> Box<dyn Binlog>;
}

/// A row of `SHOW RELAYLOG EVENTS`.
pub struct RelayedEvent {
    pub offset: u64,
    pub kind: String,
    pub server_id: u32,
    pub end_on_source: u64,
    /// Only for `Rotate` and `Xid`. That of other events holds users' statements.
    pub info: String,
}

/// The last transaction that the IO thread has queued.
pub struct LastReceived {
    /// When the source committed it, in microseconds since 1970.
    pub committed: u64,
    pub gtid: String,
}

#[derive(Default)]
pub struct TriggerBodies {
    /// Each trigger's name, and its body if that is shown.
    pub triggers: Vec<(String, Option<String>)>,
    /// The names through which a body can write a table without naming it.
    pub routines_and_views: Vec<String>,
    /// The account is sure to have seen them all.
    pub is_complete: bool,
}

#[async_trait]
pub trait Binlog: Send + Sync {
    /// A dump that waits for new events at the end of the log.
    async fn follow(&self, start: Start) -> Result<Box<dyn Dump>, StreamError>;

    /// One that ends there, and can run beside the other.
    async fn read(&self, start: Start) -> Result<Box<dyn Dump>, StreamError>;
}

/// Gives each event once and in order. It opens with a rotation that says where it starts.
#[async_trait]
pub trait Dump: Send + Sync {
    /// Cancel-safe. Heartbeats are included.
    async fn next(&mut self) -> Result<Option<&Event>, StreamError>;

    /// The next event if it has already been received, which spares a hot loop the boxed future.
    fn next_buffered(&mut self) -> Result<Option<&Event>, StreamError>;

    async fn reposition(&mut self, start: Start) -> Result<(), StreamError>;
}

#[derive(Clone, Copy, Debug, Default)]
pub struct WriteMode {
    /// Without the checks, nothing cascades either.
    pub checks_foreign_keys: bool,
    /// Rows are written as the applier writes them: no trigger fires, and no foreign key is checked.
    pub as_row_events: bool,
}

/// Transactions that hardly wait for a lock, and lock no gaps.
#[async_trait]
pub trait WriteSession: Send + Sync {
    /// A table without transactions is locked instead, and each write of it counts at once.
    async fn begin(&mut self, table: &Table, mode: WriteMode) -> Result<(), Fault>;

    async fn rows(
        &mut self,
        table: &Table,
        keys: &[Key],
        lock: Lock,
    ) -> Result<RowsByKey, TableError>;

    /// Fails if the definition has changed. Once rows are locked, the answer holds until the end
    /// of the transaction.
    async fn confirm_hazards(&mut self, table: &Table) -> Result<Arc<TableHazards>, TableError>;

    async fn delete(&mut self, table: &Table, removals: &[Removal]) -> Result<(), TableError>;

    async fn insert(&mut self, table: &Table, rows: &[Row]) -> Result<(), TableError>;

    async fn commit(&mut self) -> Result<(), SqlError>;

    /// Rolls back whatever is not committed. If that fails, dropping the session does it.
    async fn end(&mut self) -> Result<(), SqlError>;

    /// Adds the way out to a write that the server would not let us make.
    async fn explain(&mut self, error: TableError) -> Fault;
}
