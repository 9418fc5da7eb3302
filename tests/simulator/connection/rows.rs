//! The model's tables and rows in the engine's terms, and back.

use super::Socket;
use crate::simulator::model::data::{DEFAULT, RowId, SCHEMA, TableData, TableId, Values};
use crate::table::{Cell, Key, Row, RowsByKey, Table, TableError, TableName};

const UNKNOWN_COLUMN: u16 = 1054;

pub fn table_id(name: &TableName) -> TableId {
    let mut all = TableId::ALL.into_iter();
    all.find(|table| table.name() == &*name.name).unwrap()
}

pub fn definition(id: TableId, data: &TableData) -> Table {
    let mut items = "`id` int NOT NULL, ".to_owned();
    items.extend(
        data.columns[1..]
            .iter()
            .map(|name| format!("`{name}` int, ")),
    );
    items += "PRIMARY KEY (`id`)";
    if id == TableId::T {
        items += ", UNIQUE KEY `u` (`u`)";
    }
    let mut table = Table::example(&items);
    table.name = TableName::new(SCHEMA, id.name());
    table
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

pub fn values(row: &Row) -> Values {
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

    pub fn select<'a>(
        &self,
        table: &Table,
        keys: &[Key],
        read: impl Fn(RowId) -> Option<&'a Values>,
    ) -> RowsByKey {
        let selected = |row: &Values| {
            let texts = self
                .positions
                .iter()
                .map(|at| row.0[*at].map(|it| it.to_string()));
            let texts: Vec<_> = texts.collect();
            let cells = texts.iter().map(|it| it.as_ref().map(String::as_bytes));
            Row::from_cells(cells.map(|it| it.map_or(Cell::Null, Cell::Value)))
        };
        let rows = keys.iter().filter_map(|key| read(row_id(table, key)));
        table.by_key(rows.map(selected).collect())
    }
}

/// A SELECT in a snapshot that was opened a round trip earlier.
pub fn select_in_snapshot(
    socket: &Socket,
    table: &Table,
    keys: &[Key],
    snapshot: &TableData,
    present: &TableData,
) -> Result<RowsByKey, TableError> {
    const DEFINITION_CHANGED: u16 = 1412;
    let columns = Columns::of(socket, table, present)?;
    if snapshot.version != present.version {
        return Err(socket
            .error(DEFINITION_CHANGED, "Table definition has changed")
            .into());
    }
    Ok(columns.select(table, keys, |id| snapshot.rows.get(&id.key)))
}
