//! Keeps a repair from reverting a write that was made on purpose.
//!
//! On a plain replica every local write is drift. Where others may rightly write to it, a key is
//! repaired only if the replica's own binlog shows that none of them did.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::hash::{BuildHasher, RandomState};

use anyhow::Result;
use protocol::{Body, Event, Position};

use crate::fake_replica::{BinlogStream, Start, StreamError, StreamOptions};
use crate::history::keys_of;
use crate::link::Link;
use crate::server::{Receiver, ReplicaStatus, Variables};
use crate::statement::{Change, Effect, classify_event};
use crate::table::{Key, Layout, Table, TableName};

/// Why the replica may hold writes that its source does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exposure {
    SecondSource,
    Ring,
    MaybePromoted,
}

impl fmt::Display for Exposure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::SecondSource => "the replica has a second source",
            Self::Ring => "the replica may be part of a ring",
            Self::MaybePromoted => {
                "the replica is writable and its replication was stopped, so it may have been promoted"
            }
        })
    }
}

impl Exposure {
    pub async fn of(link: &mut Link, status: &ReplicaStatus) -> Result<Option<Self>> {
        let topology = link.topology().await?;
        if topology.has_second_source {
            return Ok(Some(Self::SecondSource));
        }
        if topology.may_be_ring {
            return Ok(Some(Self::Ring));
        }
        let applier_stopped = !status.applier_running && status.applier_error.is_none();
        let receiver_stopped = status.receiver == Receiver::Stopped
            && status.receiver_error.is_none()
            && status.applier_error.is_none();
        if !applier_stopped && !receiver_stopped {
            return Ok(None);
        }
        let variables = Variables::read(&mut link.pair.replica, &["read_only"]).await?;
        Ok((!variables.is_on("read_only")).then_some(Self::MaybePromoted))
    }
}

/// What others have written to one table, as far as the replica's binlog has been read.
#[derive(Default)]
struct Written {
    next: Option<Position>,
    /// When the oldest file was created, unless it is the first that the server ever wrote.
    begins: Option<i64>,
    /// Hashes: a collision can only refuse one row too many.
    keys: HashSet<u64>,
    /// A write whose rows cannot be told.
    unknown_rows: Option<Position>,
}

#[derive(Default)]
pub struct LiveWrites {
    tables: HashMap<TableName, Written>,
    hasher: RandomState,
}

impl LiveWrites {
    /// Reads the replica's binlog to its end. The inner error says why it can vouch for no row.
    /// `since` is the time of the earliest error, which the binlog must reach back to.
    pub async fn update(
        &mut self,
        link: &mut Link,
        exposure: Exposure,
        table: &Table,
        since: Option<i64>,
    ) -> Result<Result<(), String>> {
        let unproven = |cause: String| {
            Ok(Err(format!(
                "{exposure}, and its binlog cannot show that nobody else wrote this row: {cause}"
            )))
        };
        let names = ["log_bin", "log_slave_updates", "log_replica_updates"];
        let variables = Variables::read(&mut link.pair.replica, &names).await?;
        if !variables.is_on("log_bin") {
            return unproven("log_bin is off".to_owned());
        }
        if exposure == Exposure::SecondSource
            && !names[1..].iter().any(|name| variables.is_on(name))
        {
            return unproven("log_slave_updates is off".to_owned());
        }

        let written = self.tables.entry(table.name.clone()).or_default();
        let own_id = link.pair.replica_facts.identity.server_id;
        let source_id = link.pair.source_facts.identity.server_id;
        let is_foreign = |server_id| match exposure {
            Exposure::SecondSource => server_id != source_id,
            _ => server_id == own_id,
        };
        let options = StreamOptions {
            replica_server_id: Some(source_id),
            ..StreamOptions::default()
        };
        let start = written.next.clone().map_or(Start::Oldest, Start::At);
        let scan = async {
            let mut stream =
                BinlogStream::open(link.pair.replica.endpoint(), options, start).await?;
            while let Some(event) = stream.next().await? {
                if written.next.is_none() && matches!(event.body(), Body::FormatDescription(_)) {
                    let is_first = event.start_position().file_number() == 1;
                    written.begins = (!is_first).then_some(event.header().timestamp.into());
                    written.next = Some(event.end_position());
                }
                if is_foreign(event.header().server_id) {
                    written.note(event, table, &self.hasher);
                }
                if event.ends().is_some() {
                    written.next = Some(event.end_position());
                }
            }
            Ok(())
        };
        match scan.await {
            Err(StreamError::Connection(error)) => return Err(error.into()),
            Err(error) => return unproven(error.to_string()),
            Ok(()) => {}
        }
        if let Some(place) = &written.unknown_rows {
            return unproven(format!(
                "the event at {place} may have written any row of {}",
                table.name
            ));
        }
        // Times are in seconds, so a file of the error's own second may be later than the error.
        if since.is_some_and(|since| written.begins >= Some(since)) {
            return unproven("it has been purged since the error".to_owned());
        }
        // A ring carries old writes on to the source, and a promotion comes after the error. What a
        // second source wrote long ago may be nowhere but here.
        if exposure == Exposure::SecondSource
            && written.begins.is_some()
            && !written.keys.is_empty()
        {
            return unproven(format!(
                "others write to {}, and its older files are purged",
                table.name
            ));
        }
        Ok(Ok(()))
    }

    pub fn includes(&self, table: &TableName, key: &Key) -> bool {
        let written = self.tables.get(table);
        written.is_some_and(|written| written.keys.contains(&self.hasher.hash_one(key)))
    }
}

impl Written {
    fn note(&mut self, event: &Event, table: &Table, hasher: &RandomState) {
        let is_ours = |name: &TableName| name.folded() == table.name.folded();
        let is_told = match event.body() {
            Body::Rows(rows)
                if is_ours(&TableName::new(rows.table().schema(), rows.table().name())) =>
            {
                Layout::new(table, rows.table()).is_ok_and(|layout| {
                    layout.changes(rows).all(|change| {
                        let keys = change
                            .into_iter()
                            .flat_map(|change| keys_of(&layout, change));
                        let hashes: Vec<u64> =
                            keys.flatten().map(|key| hasher.hash_one(key)).collect();
                        self.keys.extend(&hashes);
                        !hashes.is_empty()
                    })
                })
            }
            Body::Statement(statement) => match classify_event(&statement) {
                Effect::Write { tables, .. } => !tables.iter().any(is_ours),
                Effect::Ddl(changes) => !changes.iter().any(|change| match &change.change {
                    Change::Rows | Change::Drop => is_ours(&change.table),
                    Change::Rename { to } => is_ours(to),
                    Change::Create { .. } | Change::Alter(_) => false,
                }),
                Effect::Unknown => false,
                _ => true,
            },
            _ => true,
        };
        if !is_told {
            self.unknown_rows = Some(event.start_position());
        }
    }
}
