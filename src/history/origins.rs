//! Whether a table that takes another's name can have brought that one's drift along.
//!
//! Row events give both servers the same rows. A statement that reads a table, or fires a trigger
//! on it, runs on the replica's own rows, and so copies whatever is wrong with them.

use std::collections::HashMap;

use super::Order;
use crate::table::TableName;

#[derive(Clone, Copy)]
enum TableOrigin {
    /// Only row events were seen to fill it. An online schema change takes longer than most
    /// stretches that are read, so its `CREATE` may lie before this one.
    RowEvents {
        created: Option<Order>,
    },
    Statement,
}

/// What the stretch of the binlog has shown so far, by each table's name at that point.
#[derive(Default)]
pub struct Origins {
    tables: foldhash::HashMap<TableName, TableOrigin>,
    last_statement_write: HashMap<TableName, Order>,
    last_program: Option<Order>,
}

impl Origins {
    pub fn created(&mut self, table: &TableName, at: Order, if_not_exists: bool) {
        if !(if_not_exists && self.tables.contains_key(table)) {
            let origin = TableOrigin::RowEvents { created: Some(at) };
            self.tables.insert(table.clone(), origin);
        }
    }

    pub fn dropped(&mut self, table: &TableName) {
        self.tables.remove(table);
    }

    pub fn written_by_rows(&mut self, table: &TableName) {
        if !self.tables.contains_key(table) {
            let origin = TableOrigin::RowEvents { created: None };
            self.tables.insert(table.clone(), origin);
        }
    }

    pub fn written_by_statement(&mut self, table: &TableName, at: Order) {
        self.last_statement_write.insert(table.clone(), at);
    }

    /// It got rows that were in another table.
    pub fn copied_into(&mut self, table: &TableName) {
        self.tables.insert(table.clone(), TableOrigin::Statement);
    }

    pub fn program_defined(&mut self, at: Order) {
        self.last_program = Some(at);
    }

    pub fn unknown_statement(&mut self) {
        for origin in self.tables.values_mut() {
            *origin = TableOrigin::Statement;
        }
    }

    /// Returns whether the table may hold drift of the one that had the name `to` before it.
    pub fn renamed(&mut self, from: &TableName, to: &TableName) -> bool {
        let origin = self.tables.remove(from);
        match origin {
            Some(origin) => self.tables.insert(to.clone(), origin),
            None => self.tables.remove(to),
        };
        let Some(TableOrigin::RowEvents { created }) = origin else {
            return true;
        };
        // pt-online-schema-change keeps its copy up with triggers, which a statement fires anew.
        let may_have_triggers = created.is_none() || self.last_program > created;
        may_have_triggers && self.last_statement_write.get(to).copied() > created
    }
}
