use std::collections::HashMap;
use std::fs::File;
use std::hint::black_box;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};

use mysql_binlog_connector_rust::binlog_parser::BinlogParser;
use mysql_binlog_connector_rust::event::event_data::EventData;
use peers::{Counts, input};

/// The parser seeks past every checksum, at which a plain `BufReader` would drop its buffer.
struct Buffered(BufReader<File>);

impl Read for Buffered {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }

    fn read_exact(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        self.0.read_exact(buffer)
    }
}

impl Seek for Buffered {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        match to {
            // The parser ignores the new position, which would cost a system call.
            SeekFrom::Current(distance) => self.0.seek_relative(distance).map(|()| 0),
            _ => self.0.seek(to),
        }
    }
}

fn main() {
    let (mut input, mut counts) = (
        Buffered(BufReader::with_capacity(128 * 1024, input())),
        Counts::default(),
    );
    let mut parser = BinlogParser {
        checksum_length: 4,
        table_map_event_by_table_id: HashMap::new(),
    };
    parser.check_magic(&mut input).unwrap();
    while !input.0.fill_buf().unwrap().is_empty() {
        count(&black_box(parser.next(&mut input).unwrap().1), &mut counts);
    }
    counts.print();
}

fn count(event: &EventData, counts: &mut Counts) {
    match event {
        EventData::WriteRows(event) => counts.inserts += event.rows.len(),
        EventData::UpdateRows(event) => counts.updates += event.rows.len(),
        EventData::DeleteRows(event) => counts.deletes += event.rows.len(),
        EventData::TransactionPayload(payload) => {
            for (_, inner) in &payload.uncompressed_events {
                count(inner, counts);
            }
        }
        _ => {}
    }
}
