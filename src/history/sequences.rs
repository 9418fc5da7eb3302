//! The latest logged use of each of MariaDB's sequences.

use std::collections::HashMap;

use protocol::{Field, RowsEvent, RowsKind, Value};

use crate::model::TransactionHeader;
use crate::table::TableName;

const SEQUENCE_COLUMNS: usize = 8;

#[derive(Default)]
pub struct SequenceUses {
    /// With the `next_not_cached_value` that it logged, unless a statement has come since. A table
    /// of the same shape is in here too.
    pub latest: HashMap<TableName, (TransactionHeader, Option<i64>)>,
    /// The latest that may be an `ALTER SEQUENCE`.
    pub statement: Option<TransactionHeader>,
}

impl SequenceUses {
    pub(super) fn note_rows(
        &mut self,
        trx: &TransactionHeader,
        table: &TableName,
        rows: &RowsEvent,
    ) {
        if rows.table().columns().len() != SEQUENCE_COLUMNS || rows.kind() != RowsKind::Insert {
            return;
        }
        let image = rows.changes().next().and_then(|change| change.ok()?.after);
        if let Some(Field::Value(Value::Int(next))) = image.and_then(|image| image.get(0)) {
            self.latest
                .insert(table.clone(), (*trx, Some(next.signed())));
        }
    }

    pub(super) fn note_statement(&mut self, trx: &TransactionHeader) {
        self.statement = Some(*trx);
        self.latest.values_mut().for_each(|(_, next)| *next = None);
    }
}
