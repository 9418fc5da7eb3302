//! Builds logs, and reads them back.

use std::sync::Arc;

use bytes::Bytes;
use st_replication_protocol::{
    Body, Column, ColumnType, Decoder, Encoder, Error, Event, EventType, Field, FileReader,
    FormatDescription, Int, RowsBuilder, RowsEvent, RowsKind, TableMap, Value,
};

pub const FILE: &str = "log.000001";

#[derive(Clone, Copy, PartialEq)]
pub enum Flavour {
    MySql,
    MariaDb,
}

/// A binlog file that opens with a format description and has checksums.
#[derive(Clone)]
pub struct Log {
    pub encoder: Encoder,
    pub bytes: Vec<u8>,
}

impl Log {
    pub fn new(flavour: Flavour) -> Self {
        let mut encoder = Encoder::new(format(flavour, true), 7);
        encoder.timestamp = 1_700_000_000;
        let bytes = [b"\xfebin", &encoder.format_description().unwrap()[..]].concat();
        Self { encoder, bytes }
    }

    pub fn mysql() -> Self {
        Self::new(Flavour::MySql)
    }

    pub fn raw(&mut self, event: &[u8]) -> &mut Self {
        self.bytes.extend_from_slice(event);
        self
    }

    pub fn event(&mut self, event_type: EventType, data: &[u8]) -> &mut Self {
        self.raw(&self.encoder.event(event_type, 0, data).unwrap())
    }

    pub fn statement(&mut self, text: &str) -> &mut Self {
        self.event(EventType::QUERY, &statement(text.as_bytes()))
    }

    pub fn commit(&mut self) -> &mut Self {
        self.event(EventType::XID, &[0; 8])
    }

    pub fn table_map(&mut self, table: &TableMap) -> &mut Self {
        self.raw(&self.encoder.table_map(table).unwrap())
    }

    pub fn rows(&mut self, rows: &RowsBuilder<'_>) -> &mut Self {
        self.raw(&self.encoder.rows(rows, RowsEvent::STATEMENT_END).unwrap())
    }

    /// A table map and a row for the table `d.NAME`, which has one INT column and the id 1.
    pub fn insert(&mut self, name: &str, number: u64) -> &mut Self {
        let table = table(name, &[ColumnType::Int { bytes: 4 }]);
        self.table_map(&table).rows(&one_row(&table, number))
    }

    /// A compressed transaction that claims to hold `claimed` bytes.
    pub fn payload(&mut self, events: &[u8], claimed: usize) -> &mut Self {
        let packed = zstd::bulk::compress(events, 1).unwrap();
        let field =
            |id: u8, value: usize| [&[id, 9, 254][..], &(value as u64).to_le_bytes()].concat();
        let data = [
            field(2, 0),
            field(3, claimed),
            field(1, packed.len()),
            vec![0],
            packed,
        ];
        self.event(EventType::TRANSACTION_PAYLOAD, &data.concat())
    }

    /// Events as they stand in a payload: with no format description and no checksums.
    pub fn inner() -> Self {
        let encoder = Encoder::new(format(Flavour::MySql, false), 7);
        Self {
            encoder,
            bytes: Vec::new(),
        }
    }

    /// The events after the format description.
    pub fn events(&self) -> Vec<Event> {
        let (mut events, error) = read(&self.bytes);
        assert!(error.is_none(), "{error:?}");
        events.split_off(1)
    }

    pub fn error(&self) -> Error {
        read(&self.bytes).1.expect("the log is refused")
    }
}

pub fn format(flavour: Flavour, checksums: bool) -> Arc<FormatDescription> {
    let types = if flavour == Flavour::MySql { 42 } else { 171 };
    let mut event = vec![0; 19 + 57 + types];
    (event[4], event[9]) = (15, event.len() as u8 + 5);
    (event[19], event[19 + 56], event[19 + 57 + 14]) = (4, 19, 57 + types as u8);
    event.push(checksums.into());
    event.extend(crc32fast::hash(&event).to_le_bytes());
    let mut decoder = Decoder::for_file(FILE);
    decoder.feed(Bytes::from(event).into());
    decoder.advance().unwrap();
    decoder.format().unwrap().clone()
}

pub fn statement(text: &[u8]) -> Vec<u8> {
    [&[0; 8][..], &[1, 0, 0, 0, 0], b"d\0", text].concat()
}

pub fn table(name: &str, types: &[ColumnType]) -> TableMap {
    let columns: Vec<_> = types.iter().map(|&of| Column::new(of, true)).collect();
    TableMap::new(1, "d", name, &columns).unwrap()
}

pub fn one_row(table: &TableMap, number: u64) -> RowsBuilder<'_> {
    let mut rows = RowsBuilder::new(table, RowsKind::Insert);
    rows.push([Field::Value(Value::Int(Int::new(number, 4)))])
        .unwrap();
    rows
}

/// The events up to the first fault, in a row or elsewhere, and that fault.
pub fn read(bytes: &[u8]) -> (Vec<Event>, Option<Error>) {
    let (mut reader, mut events) = (FileReader::new(FILE, bytes), Vec::new());
    loop {
        match reader.next_event() {
            Ok(Some(event)) => {
                if let Body::Rows(rows) = event.body()
                    && let Some(error) = rows.changes().find_map(Result::err)
                {
                    return (events, Some(error));
                }
                events.push(event.clone());
            }
            end => return (events, end.err()),
        }
    }
}

pub fn rows_of(event: &Event) -> Option<&RowsEvent> {
    match event.body() {
        Body::Rows(rows) => Some(rows),
        _ => None,
    }
}

/// Each row that [`Log::insert`] wrote, as `table:number`.
pub fn inserted(events: &[Event]) -> Vec<String> {
    let describe = |rows: &RowsEvent| match rows
        .changes()
        .next()
        .unwrap()
        .unwrap()
        .after
        .unwrap()
        .get(0)
    {
        Some(Field::Value(Value::Int(int))) => format!("{}:{}", rows.table().name(), int.signed()),
        other => panic!("{other:?}"),
    };
    events.iter().filter_map(rows_of).map(describe).collect()
}

/// MariaDB's compressed form of `bytes`, which claims to hold `claimed` of them.
pub fn deflated(bytes: &[u8], claimed: u32) -> Vec<u8> {
    let mut packed = vec![0; zlib_rs::compress_bound(bytes.len())];
    let (packed, _) = zlib_rs::compress_slice(&mut packed, bytes, zlib_rs::DeflateConfig::new(1));
    [&[0x84][..], &claimed.to_be_bytes(), packed].concat()
}
