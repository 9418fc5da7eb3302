use std::hint::black_box;

use peers::{Counts, input};
use protocol::{Body, Error, Field, FileReader, RowsKind, Value};

fn main() -> Result<(), Error> {
    let (mut reader, mut counts) = (FileReader::new("binlog", input()), Counts::default());
    while let Some(event) = reader.next_event()? {
        black_box(event.begins());
        let Body::Rows(rows) = event.body() else {
            continue;
        };
        let count = match rows.kind() {
            RowsKind::Insert => &mut counts.inserts,
            RowsKind::Update => &mut counts.updates,
            RowsKind::Delete => &mut counts.deletes,
        };
        // Integers and decimals are still bits in a `Value`, so they are turned into numbers here.
        *count += rows.changes().for_each_cell(
            #[inline(always)]
            |_, field| match field {
                Field::Value(Value::Int(int)) => _ = black_box(int.signed()),
                Field::Value(Value::Decimal(decimal)) => _ = black_box(decimal.unscaled()),
                other => _ = black_box(other),
            },
        )?;
    }
    counts.print();
    Ok(())
}
