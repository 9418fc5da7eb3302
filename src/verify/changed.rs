//! The keys of one table that the binlog has changed since the replica's position.
//!
//! On a busy table nearly every range differs in some of these rows. They only say where to look
//! first: a key too many or too few costs time, and changes no verdict.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use protocol::{Body, Position, RowsEvent};

use crate::history::keys_of;
use crate::premises::first_pending::unreadable_log;
use crate::server::Servers;
use crate::table::{Key, Layout, Table, TableName};

/// What a key takes in memory besides its bytes, and what all of them may take.
const KEY_BYTES: usize = 64;
const ROOM: usize = 6 << 20;

pub struct ChangedKeys {
    table: Arc<Table>,
    on_source: TableName,
    from: Position,
    next: Position,
    keys: HashSet<Key>,
    bytes: usize,
    /// They are too many, or the binlog no longer has them.
    is_given_up: bool,
}

impl ChangedKeys {
    pub fn new(table: Arc<Table>, on_source: &TableName, from: Position) -> Self {
        Self {
            table,
            on_source: on_source.folded(),
            next: from.clone(),
            from,
            keys: HashSet::new(),
            bytes: 0,
            is_given_up: false,
        }
    }

    pub fn is_of(&self, table: &Arc<Table>, floor: &Position) -> bool {
        Arc::ptr_eq(&self.table, table) && self.from == *floor
    }

    pub fn is_given_up(&self) -> bool {
        self.is_given_up
    }

    pub fn keys(&self) -> &HashSet<Key> {
        &self.keys
    }

    /// Reads on to where the source's binlog ends now.
    pub async fn advance(&mut self, servers: &mut Servers<'_>) -> Result<()> {
        if let Err(error) = self.read(servers).await {
            // The rule tells of it, when it comes to judge those rows.
            unreadable_log(error)?;
            self.is_given_up = true;
        }
        Ok(())
    }

    async fn read(&mut self, servers: &mut Servers<'_>) -> Result<()> {
        if self.is_given_up {
            return Ok(());
        }
        let end = servers.binlog_end().await?;
        if self.next >= end {
            return Ok(());
        }
        let binlog = &mut *servers.binlog;
        binlog.seek(&self.next).await?;
        while !self.is_given_up && (binlog.in_transaction() || binlog.place() < (&end).into()) {
            if let Body::Rows(rows) = binlog.next().await?.body() {
                self.take(rows);
            }
        }
        self.next = binlog.position();
        Ok(())
    }

    fn take(&mut self, rows: &RowsEvent) {
        let map = rows.table();
        if TableName::new(map.schema(), map.name()).folded() != self.on_source {
            return;
        }
        let Ok(layout) = Layout::new(&self.table, map) else {
            return;
        };
        let changes = layout.changes(rows).map_while(Result::ok);
        for key in changes.flat_map(|it| keys_of(&layout, it)).flatten() {
            let bytes = KEY_BYTES + key.as_bytes().len();
            self.bytes += if self.keys.insert(key) { bytes } else { 0 };
        }
        self.is_given_up = self.bytes > ROOM;
    }
}
