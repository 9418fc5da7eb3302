use std::hint::black_box;

use mysql_cdc::binlog_reader::BinlogReader;
use mysql_cdc::events::binlog_event::BinlogEvent;
use peers::{Counts, input};

fn main() {
    let mut counts = Counts::default();
    // Its reader takes only a `File`, so it cannot be given a buffer.
    for event in BinlogReader::new(input()).unwrap().read_events() {
        match black_box(event.unwrap().1) {
            BinlogEvent::WriteRowsEvent(event) => counts.inserts += event.rows.len(),
            BinlogEvent::UpdateRowsEvent(event) => counts.updates += event.rows.len(),
            BinlogEvent::DeleteRowsEvent(event) => counts.deletes += event.rows.len(),
            _ => {}
        }
    }
    counts.print();
}
