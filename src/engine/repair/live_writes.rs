//! Keeps a repair from reverting a write that was made on purpose.
//!
//! On a plain replica every local write is drift. Where others may rightly write to it, a key is
//! repaired only if the replica's own binlog shows that none of them did.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use protocol::{Body, Event, Header, Position, RowsEvent, RowsKind};
use tokio::time::Instant;

use crate::catalog::{IndirectWriters, Reference, logs_its_cascades, may_be_versioned_delete};
use crate::dialect::Dialect;
use crate::history::keys_of;
use crate::model::{IoThread, LocalWriteRisk, ReplicaStatus, Topology};
use crate::server::{Replica, Servers, Start, StreamError, is_absent_or_bad};
use crate::statement::{Effect, SchemaChange, classify_event};
use crate::table::{Key, Layout, Table, TableName};

/// How long what was read is kept. Files get purged, and their writes are then forgotten too.
const MEMORY: Duration = Duration::from_secs(3600);

const TOPOLOGY_LIFETIME: Duration = Duration::from_secs(5);

impl LocalWriteRisk {
    pub async fn within(
        topology: Topology,
        replica: &mut dyn Replica,
        status: &ReplicaStatus,
    ) -> Result<Option<Self>> {
        if topology.has_second_source {
            return Ok(Some(Self::SecondSource));
        }
        if topology.may_be_ring {
            return Ok(Some(Self::Ring));
        }
        // An error of the receiver does not count: losing the source is what leads to a promotion.
        let is_disconnected = status.receiver == IoThread::Stopped;
        let risk = match status.applier_error {
            None if is_disconnected || !status.applier_running => Self::MaybePromoted,
            // `STOP SLAVE` is a usual answer to an error, and a new source needs a binlog.
            Some(_) if is_disconnected && replica.facts().writes_binlog => {
                Self::MaybePromotedAfterError
            }
            _ => return Ok(None),
        };
        let variables = replica.variables(&["read_only"]).await?;
        Ok((!variables.is_on("read_only")).then_some(risk))
    }

    /// The setting that keeps others' writes out of the replica's binlog, if one does.
    pub async fn blinding_setting(self, replica: &mut dyn Replica) -> Result<Option<&'static str>> {
        let names = ["log_bin", "log_slave_updates", "log_replica_updates"];
        let variables = replica.variables(&names).await?;
        let logs_updates = names[1..].iter().any(|name| variables.is_on(name));
        Ok(if !variables.is_on("log_bin") {
            Some("log_bin is off")
        } else {
            (self == Self::SecondSource && !logs_updates).then_some("log_slave_updates is off")
        })
    }

    /// Says why no row can be repaired.
    pub fn unproven(self, replica: Dialect, cause: &str) -> String {
        let way_out = match self {
            // A service's `read_only` is out of the account's reach, and binds the repair too.
            Self::MaybePromoted | Self::MaybePromotedAfterError if replica.service.is_some() => {
                "if it was not promoted, start replication"
            }
            Self::MaybePromoted | Self::MaybePromotedAfterError => {
                "if it was not promoted, run `SET GLOBAL read_only = ON` on it, or start \
                 replication"
            }
            Self::SecondSource | Self::Ring => {
                "until it can, compare the rows on both servers, and correct them after `SET \
                 sql_log_bin = 0;`"
            }
        };
        format!(
            "{self}, and its binlog cannot show that nobody else wrote a row: {cause}; {way_out}"
        )
    }
}

/// What others have written to one table, as far as the replica's binlog has been read.
#[derive(Default)]
struct Written {
    next: Option<Position>,
    first_read: Option<Instant>,
    /// When the oldest file was created.
    begins: i64,
    is_purged: bool,
    /// It holds a replicated transaction, so it reaches back to before any promotion.
    shows_replication: bool,
    /// Hashes: a collision can only refuse one row too many.
    keys: HashSet<u64>,
    /// A write whose rows cannot be told.
    unknown_rows: Option<Position>,
}

/// A table, and the ways to write it without naming it.
struct WatchedTable<'a> {
    table: &'a Table,
    dialect: Dialect,
    cascades: HashSet<(TableName, RowsKind)>,
    indirect: Arc<IndirectWriters>,
}

#[derive(Default)]
pub struct LiveWrites {
    tables: HashMap<TableName, Written>,
    hasher: RandomState,
    topology: Option<(Topology, Instant)>,
    /// What `tables` was read for: the risk, and the time after which writes count.
    watched: Option<(LocalWriteRisk, Option<i64>)>,
}

impl LiveWrites {
    pub async fn write_risk(
        &mut self,
        servers: &mut Servers<'_>,
        status: &ReplicaStatus,
    ) -> Result<Option<LocalWriteRisk>> {
        let (topology, _) = match self
            .topology
            .filter(|(_, at)| at.elapsed() < TOPOLOGY_LIFETIME)
        {
            Some(known) => known,
            None => {
                let topology = Topology::read(servers.source, servers.replica).await?;
                *self.topology.insert((topology, Instant::now()))
            }
        };
        LocalWriteRisk::within(topology, servers.replica, status).await
    }

    /// Reads the replica's binlog to its end. The inner error says why it can vouch for no row.
    /// `since` is the time of the earliest error, which the binlog must reach back to.
    pub async fn update(
        &mut self,
        servers: &mut Servers<'_>,
        write_risk: LocalWriteRisk,
        table: &Table,
        since: Option<i64>,
    ) -> Result<Result<(), String>> {
        let dialect = servers.replica.dialect();
        let unproven = |cause: &str| Ok(Err(write_risk.unproven(dialect, cause)));
        if let Some(setting) = write_risk.blinding_setting(servers.replica).await? {
            return unproven(setting);
        }
        let after = match write_risk {
            LocalWriteRisk::MaybePromotedAfterError => logging_of_next_transaction(servers).await?,
            _ => None,
        };
        if self.watched.replace((write_risk, after)) != self.watched {
            self.tables.clear();
        }
        (self.tables)
            .retain(|_, written| written.first_read.is_some_and(|at| at.elapsed() < MEMORY));
        let replica = &mut *servers.replica;
        let cascades = replica.references().await?;
        let target = WatchedTable {
            table,
            dialect,
            cascades: cascades_into(&table.name, &cascades),
            indirect: replica.indirect_writers().await?,
        };

        let written = self.tables.entry(table.name.clone()).or_default();
        written.first_read.get_or_insert_with(Instant::now);
        let own_id = servers.replica.facts().identity.server_id;
        let source_id = servers.source.facts().identity.server_id;
        let is_foreign = |header: &Header| match write_risk {
            LocalWriteRisk::SecondSource => header.server_id != source_id,
            _ => header.server_id == own_id && Some(i64::from(header.timestamp)) > after,
        };
        let binlog = servers.replica.own_binlog();
        let scan = async {
            let mut stream = match binlog
                .read(written.next.clone().map_or(Start::Oldest, Start::At))
                .await
            {
                Err(StreamError::Purged { .. }) if written.next.take().is_some() => {
                    binlog.read(Start::Oldest).await?
                }
                stream => stream?,
            };
            while let Some(event) = stream.next().await? {
                if written.next.is_none() && matches!(event.body(), Body::FormatDescription(_)) {
                    written.is_purged = event.start_position().file_number() != 1;
                    written.begins = event.header().timestamp.into();
                    written.next = Some(event.end_position());
                }
                if is_foreign(event.header()) {
                    written.note(event, &target, &self.hasher);
                } else if event.begins().is_some() {
                    written.shows_replication = true;
                }
                if event.ends().is_some() {
                    written.next = Some(event.end_position());
                }
            }
            Ok(())
        };
        match scan.await {
            Err(StreamError::Connection(error)) => return Err(error.into()),
            Err(error) => return unproven(&error.to_string()),
            Ok(()) => {}
        }
        if let Some(place) = &written.unknown_rows {
            return unproven(&format!(
                "the event at {place} may have written any row of {}",
                table.name
            ));
        }
        // Times are in seconds, so a file of the error's own second may be later than the error.
        let is_too_young = |since| match written.is_purged {
            true => written.begins >= since,
            false => written.begins > since,
        };
        let since = match write_risk {
            LocalWriteRisk::MaybePromotedAfterError => after.filter(|_| written.is_purged),
            _ => since,
        };
        if since.is_some_and(is_too_young) {
            return unproven("it has been purged or reset since the error");
        }
        // A ring carries old writes on to the source, and a promotion comes after the error. What a
        // second source wrote long ago may be nowhere but here.
        let needs_older_files = match write_risk {
            LocalWriteRisk::Ring => false,
            LocalWriteRisk::MaybePromotedAfterError => after.is_none(),
            LocalWriteRisk::MaybePromoted => since.is_none() && !written.shows_replication,
            LocalWriteRisk::SecondSource => !written.keys.is_empty(),
        };
        if written.is_purged && needs_older_files {
            let name = &table.name;
            return unproven(&format!(
                "others may write to {name}, and its older files are purged"
            ));
        }
        Ok(Ok(()))
    }

    pub fn includes(&self, table: &TableName, key: &Key) -> bool {
        let written = self.tables.get(table);
        written.is_some_and(|written| written.keys.contains(&self.hasher.hash_one(key)))
    }
}

/// When, by the replica's clock, the source logged the transaction that the applier stands at. The
/// applier cannot have stopped before that, and most servers do not say when it did.
async fn logging_of_next_transaction(servers: &mut Servers<'_>) -> Result<Option<i64>> {
    let Some(executed) = servers.replica.status().await?.executed else {
        return Ok(None);
    };
    let mut logged = None;
    let search = servers.binlog.scout(Start::At(executed), |event| {
        logged = event.begins().map(|_| i64::from(event.header().timestamp));
        logged.is_none()
    });
    match search.await {
        Err(error) if !is_absent_or_bad(&error) => return Err(error.into()),
        _ => {}
    }
    let source_ahead = servers.clocks().await?.source_ahead;
    Ok(logged.map(|logged| logged - source_ahead))
}

/// The changes of other tables that foreign keys carry on to this one, unlogged.
fn cascades_into(table: &TableName, keys: &[Reference]) -> HashSet<(TableName, RowsKind)> {
    let mut changes = HashSet::new();
    let mut children = vec![table.folded()];
    while let Some(child) = children.pop() {
        for key in keys.iter().filter(|key| key.child.folded() == child) {
            let actions = [
                (key.on_delete, RowsKind::Delete),
                (key.on_update, RowsKind::Update),
            ];
            for (action, kind) in actions {
                if action.changes_children() && changes.insert((key.parent.folded(), kind)) {
                    children.push(key.parent.folded());
                }
            }
        }
    }
    changes
}

impl WatchedTable<'_> {
    fn is(&self, name: &TableName) -> bool {
        name.folded() == self.table.name.folded()
    }

    fn may_be_written_by(&self, effect: &Effect) -> bool {
        let is_ancestor =
            |name: &TableName| self.cascades.iter().any(|(it, _)| *it == name.folded());
        match effect {
            Effect::Write { tables, uses } => {
                tables.iter().any(|name| self.is(name) || is_ancestor(name))
                    || self.indirect.are_reached(tables, uses)
            }
            Effect::Ddl(changes) => changes.iter().any(|change| match &change.change {
                SchemaChange::Rows | SchemaChange::RowsLeft | SchemaChange::Drop => {
                    self.is(&change.table)
                }
                SchemaChange::Fill(uses) => {
                    self.is(&change.table) || self.indirect.are_reached(&[], uses)
                }
                SchemaChange::Rename { to } => self.is(to),
                SchemaChange::Create { .. } | SchemaChange::Alter(_) => false,
            }),
            Effect::DropSchema(schema) => {
                self.is(&TableName::new(&**schema, &*self.table.name.name))
            }
            Effect::Unknown => true,
            Effect::Harmless | Effect::Xa(..) | Effect::RollbackToSavepoint => false,
        }
    }
}

impl Written {
    fn note(&mut self, event: &Event, target: &WatchedTable<'_>, hasher: &RandomState) {
        let is_reported = match event.body() {
            Body::Rows(rows) => {
                let name = TableName::new(rows.table().schema(), rows.table().name()).folded();
                let cascades = |kind| target.cascades.contains(&(name.clone(), kind));
                let may_cascade = cascades(rows.kind())
                    || (may_be_versioned_delete(rows, target.dialect)
                        && cascades(RowsKind::Delete));
                (!target.is(&name) || self.note_keys(rows, target.table, hasher))
                    && (logs_its_cascades(rows, target.dialect) || !may_cascade)
            }
            Body::Statement(statement) => !target.may_be_written_by(&classify_event(&statement)),
            _ => true,
        };
        if !is_reported {
            self.unknown_rows = Some(event.start_position());
        }
    }

    /// Returns whether every row's key could be read.
    fn note_keys(&mut self, rows: &RowsEvent, table: &Table, hasher: &RandomState) -> bool {
        Layout::of_own_binlog(table, rows.table()).is_ok_and(|layout| {
            layout.changes(rows).all(|change| {
                let keys = change
                    .into_iter()
                    .flat_map(|change| keys_of(&layout, change));
                let hashes: Vec<u64> = keys.flatten().map(|key| hasher.hash_one(key)).collect();
                self.keys.extend(&hashes);
                !hashes.is_empty()
            })
        })
    }
}
