//! The model's tables and rows in the engine's terms, and back.

use std::sync::Arc;

use super::Socket;
use crate::catalog::{Reference, TableHazards};
use crate::simulator::model::data::{DEFAULT, RowId, SCHEMA, TableData, TableId, Values, copies};
use crate::simulator::setup::Setup;
use crate::table::{Cell, Key, ReferentialAction, Row, RowsByKey, Table, TableError, TableName};

const UNKNOWN_COLUMN: u16 = 1054;

pub fn table_id(name: &TableName) -> TableId {
    let mut all = TableId::NAMES.into_iter();
    all.find(|(_, own)| *own == &*name.name).unwrap().0
}

pub fn definition(id: TableId, data: &TableData) -> Table {
    let mut items = vec!["`id` int NOT NULL".to_owned()];
    items.extend(data.columns[1..].iter().map(|name| format!("`{name}` int")));
    items.extend((!id.is_keyless()).then(|| "PRIMARY KEY (`id`)".to_owned()));
    items.extend(
        id.has_unique_key()
            .then(|| "UNIQUE KEY `u` (`u`)".to_owned()),
    );
    items.extend(id.foreign_key().map(|at| {
        format!(
            "CONSTRAINT `fk` FOREIGN KEY (`{}`) REFERENCES `t` (`id`)",
            data.columns[at]
        )
    }));
    let mut table = Table::example(&items.join(", "));
    table.name = TableName::new(SCHEMA, id.name());
    if !id.is_transactional() {
        table.engine = "MyISAM".to_owned();
    }
    table
}

pub fn references(setup: &Setup) -> Vec<Reference> {
    Vec::from_iter(setup.has_foreign_key().then(|| Reference {
        name: "fk".to_owned(),
        child: TableName::new(SCHEMA, setup.table.name()),
        parent: TableName::new(SCHEMA, TableId::T.name()),
        parent_columns: vec!["id".to_owned()],
        on_delete: ReferentialAction::Restrict,
        on_update: ReferentialAction::Restrict,
    }))
}

pub fn hazards(setup: &Setup, table: &Table) -> Arc<TableHazards> {
    let id = table_id(&table.name);
    let triggers = Vec::from_iter(setup.has_triggers_on(id).then(|| "audit".to_owned()));
    let mut inbound = references(setup);
    inbound.retain(|key| key.parent == table.name);
    Arc::new(TableHazards::with(table, triggers, inbound))
}

fn number(cell: Cell<'_>) -> Option<u32> {
    Some(str::from_utf8(cell.value()?).unwrap().parse().unwrap())
}

pub fn row_id(table: &Table, key: &Key) -> RowId {
    table_id(&table.name).row(key.cells().find_map(number).unwrap())
}

pub fn key(id: RowId) -> Key {
    Key::from_cells([Cell::Value(id.key.to_string().as_bytes())])
}

/// A row or a number of copies, as the model keeps it.
pub fn held(table: TableId, row: &Row) -> Values {
    let mut row = values(row);
    if table.is_keyless() {
        row.0.resize(2, Some(1));
    }
    row
}

fn values(row: &Row) -> Values {
    assert!(
        row.cells().all(Cell::is_known),
        "the tool wrote an unknown value"
    );
    known_values(row)
}

/// With NULL for what the row does not know.
pub fn known_values(row: &Row) -> Values {
    Values(row.cells().map(number).collect())
}

/// Where a statement's columns are in the table, whose definition may have changed since the tool
/// read it.
pub struct Columns {
    positions: Vec<usize>,
    width: usize,
}

impl Columns {
    pub fn of(socket: &Socket, table: &Table, data: &TableData) -> Result<Self, TableError> {
        let position = |name: &str| data.columns.iter().position(|own| own == name);
        let positions = table.columns.iter().map(|column| position(&column.name));
        match positions.collect() {
            Some(positions) => Ok(Self {
                positions,
                width: data.columns.len(),
            }),
            None => Err(socket.error(UNKNOWN_COLUMN, "Unknown column").into()),
        }
    }

    pub fn stored(&self, row: &Row) -> Values {
        let mut stored = vec![Some(DEFAULT); self.width];
        for (at, value) in self.positions.iter().zip(values(row).0) {
            stored[*at] = value;
        }
        Values(stored)
    }

    pub fn row(&self, row: &Values) -> Row {
        let texts = self
            .positions
            .iter()
            .map(|at| row.0[*at].map(|it| it.to_string()));
        let texts: Vec<_> = texts.collect();
        let cells = texts.iter().map(|it| it.as_ref().map(String::as_bytes));
        Row::from_cells(cells.map(|it| it.map_or(Cell::Null, Cell::Value)))
    }

    pub fn select(
        &self,
        table: &Table,
        keys: &[Key],
        read: impl Fn(RowId) -> Option<Values>,
    ) -> RowsByKey {
        let selected = |row: Values| match table.is_keyless() {
            true => table.with_copies(&self.row(&row), copies(Some(&row)).into()),
            false => Some(self.row(&row)),
        };
        let rows = keys.iter().filter_map(|key| read(row_id(table, key)));
        table.by_key(rows.filter_map(selected).collect())
    }
}

/// A SELECT in a snapshot that was opened a round trip earlier. It does not hold for a table
/// without transactions.
pub fn select_in_snapshot(
    socket: &Socket,
    table: &Table,
    keys: &[Key],
    snapshot: &TableData,
    present: &TableData,
) -> Result<RowsByKey, TableError> {
    const DEFINITION_CHANGED: u16 = 1412;
    let columns = Columns::of(socket, table, present)?;
    let snapshot = if table.is_transactional() {
        snapshot
    } else {
        present
    };
    if snapshot.version != present.version {
        return Err(socket
            .error(DEFINITION_CHANGED, "Table definition has changed")
            .into());
    }
    Ok(columns.select(table, keys, |id| snapshot.rows.get(&id.key).cloned()))
}
