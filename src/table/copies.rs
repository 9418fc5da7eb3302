//! What a key of a table without one holds: so many copies of a row.
//!
//! One copy is the plain row. For more, their number follows the columns as one more cell, in
//! decimal digits. Saved rows store this form.

use super::{Cell, Row, Table};

impl Table {
    /// 0 or 1 in a table that has a key.
    pub fn copies(&self, held: &Option<Row>) -> u64 {
        held.as_ref().map_or(0, |row| self.copies_in(row))
    }

    pub fn copies_in(&self, row: &Row) -> u64 {
        let count = || {
            str::from_utf8(row.cell(self.columns.len()).value()?)
                .ok()?
                .parse()
                .ok()
        };
        self.is_keyless().then(count).flatten().unwrap_or(1)
    }

    pub fn with_copies(&self, row: &Row, copies: u64) -> Option<Row> {
        let cells = self.columns.iter().zip(row.cells());
        let count = copies.to_string();
        match copies {
            0 => None,
            1 => Some(Row::from_cells(cells.map(|(_, cell)| cell))),
            _ => {
                // Each copy has values of its own there.
                let shared =
                    cells.map(|(column, cell)| if column.is_local { Cell::Unknown } else { cell });
                Some(Row::from_cells(
                    shared.chain([Cell::Value(count.as_bytes())]),
                ))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_number_of_copies_is_no_part_of_the_key() {
        let table = Table::example("`a` int, `b` int");
        let row = Row::from_cells([Cell::Null, Cell::Value(b"7")]);
        let three = table.with_copies(&row, 3).unwrap();
        assert_eq!(three.as_bytes(), b"\x01\x037\x033");
        assert_eq!((table.copies_in(&row), table.copies_in(&three)), (1, 3));
        assert_eq!(table.key_of(&three), table.key_of(&row));
        assert_eq!(table.with_copies(&three, 1), Some(row));
        assert_eq!(table.with_copies(&three, 0), None);
    }
}
