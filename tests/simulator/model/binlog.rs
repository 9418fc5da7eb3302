//! One server's binlog from one reset to the next, as real event bytes.

use std::sync::Arc;

use bytes::{BufMut, Bytes};
use protocol::{
    Column, ColumnType, Decoder, Encoder, EventType, Field, FormatDescription, Gtid, Header, Int,
    MariaDbGtid, MySqlGtidSet, Position, RowsBuilder, RowsEvent, TableMap, Value,
};

use super::data::{Action, ID, SCHEMA, Statement, Transaction, Values};
use crate::simulator::setup::Setup;

pub const MICROSECONDS: u64 = 1_000_000;

pub struct Binlog {
    setup: Setup,
    pub server_id: u32,
    format: Arc<FormatDescription>,
    pub files: Vec<File>,
    /// How many of the files have been purged.
    pub purged: usize,
    pub entries: Vec<Entry>,
    /// MariaDB's last GTID of each domain and server, the newest last.
    pub state: Vec<MariaDbGtid>,
    pub mysql_gtids: MySqlGtidSet,
}

pub struct File {
    pub name: Arc<str>,
    pub events: Vec<StoredEvent>,
    pub size: u64,
    pub previous_gtids: MySqlGtidSet,
}

pub struct StoredEvent {
    pub offset: u64,
    pub bytes: Bytes,
    pub gtid: Option<Gtid>,
}

/// What a replica receives and applies as one.
#[derive(Clone)]
pub enum Entry {
    Transaction(Arc<Logged>),
    /// Where a new file's first transaction will start.
    Rotation(Position),
}

impl Entry {
    pub fn end(&self) -> &Position {
        match self {
            Self::Transaction(logged) => &logged.end,
            Self::Rotation(position) => position,
        }
    }

    pub fn logged(&self) -> Option<&Arc<Logged>> {
        match self {
            Self::Transaction(logged) => Some(logged),
            Self::Rotation(_) => None,
        }
    }
}

pub struct Logged {
    pub transaction: Arc<Transaction>,
    pub start: Position,
    pub gtid_end: u64,
    pub statement_ends: Vec<u64>,
    pub end: Position,
    /// In microseconds since 1970. It serves as the XID too.
    pub committed: u64,
}

impl Binlog {
    pub fn new(setup: Setup, server_id: u32, now: u64) -> Self {
        let mut binlog = Self {
            setup,
            server_id,
            format: format_description(&setup),
            files: Vec::new(),
            purged: 0,
            entries: Vec::new(),
            state: Vec::new(),
            mysql_gtids: MySqlGtidSet::default(),
        };
        binlog.open_file(now);
        binlog
    }

    pub fn end(&self) -> Position {
        let file = self.files.last().unwrap();
        Position::new(file.name.clone(), file.size)
    }

    pub fn transactions(&self) -> impl DoubleEndedIterator<Item = &Arc<Logged>> {
        self.entries.iter().filter_map(Entry::logged)
    }

    /// Those that have not been purged.
    pub fn kept_transactions(&self) -> impl DoubleEndedIterator<Item = &Arc<Logged>> {
        (self.transactions()).filter(|it| it.start.file_number() as usize > self.purged)
    }

    pub fn encoder(&self, now: u64) -> Encoder {
        let mut encoder = Encoder::new(self.format.clone(), self.server_id);
        encoder.timestamp = (now / MICROSECONDS) as u32;
        encoder
    }

    pub fn rotate(&mut self, now: u64) {
        let name = file_name(self.files.len() + 1);
        let data = [&Position::FIRST_EVENT.to_le_bytes(), name.as_bytes()].concat();
        let event = self.encoder(now).event(EventType::ROTATE, 0, &data);
        self.push(event.unwrap(), false, None);
        self.open_file(now);
    }

    fn open_file(&mut self, now: u64) {
        self.files.push(File {
            name: file_name(self.files.len() + 1),
            events: Vec::new(),
            size: Position::FIRST_EVENT,
            previous_gtids: self.mysql_gtids.clone(),
        });
        let encoder = self.encoder(now);
        self.push(encoder.format_description().unwrap(), false, None);
        let mut data = Vec::new();
        let kind = if self.setup.is_mariadb() {
            data.put_u32_le(self.state.len() as u32);
            for gtid in &self.state {
                data.put_u32_le(gtid.domain);
                data.put_u32_le(gtid.server_id);
                data.put_u64_le(gtid.sequence);
            }
            EventType::GTID_LIST
        } else {
            self.mysql_gtids.encode(&mut data);
            EventType::PREVIOUS_GTIDS
        };
        self.push(encoder.event(kind, 0, &data).unwrap(), false, None);
        self.entries.push(Entry::Rotation(self.end()));
    }

    pub fn append(&mut self, transaction: Arc<Transaction>, now: u64) -> Arc<Logged> {
        let mut encoder = self.encoder(now);
        encoder.server_id = transaction.server_id;
        let event = |kind, data: &[u8]| encoder.event(kind, 0, data).unwrap();
        let (start, gtid) = (self.end(), transaction.gtid);

        let (kind, data) = self.gtid_event(&transaction, now);
        let gtid_end = self.push(event(kind, &data), false, gtid);
        if !self.setup.is_mariadb() && !transaction.is_ddl() {
            self.push(event(EventType::QUERY, &query("BEGIN")), true, gtid);
        }
        let mut statement_ends = Vec::new();
        for statement in &transaction.statements {
            let events = match statement.sql() {
                Some(sql) => vec![event(EventType::QUERY, &query(&sql))],
                None => self.rows_events(&encoder, statement).into(),
            };
            let ends = events.into_iter().map(|it| self.push(it, true, gtid));
            statement_ends.extend(ends.max());
        }
        if !transaction.is_ddl() {
            match transaction.is_transactional() {
                true => self.push(event(EventType::XID, &now.to_le_bytes()), true, gtid),
                false => self.push(event(EventType::QUERY, &query("COMMIT")), false, gtid),
            };
        }

        match gtid {
            Some(Gtid::MariaDb(gtid)) => {
                (self.state)
                    .retain(|it| (it.domain, it.server_id) != (gtid.domain, gtid.server_id));
                self.state.push(gtid);
            }
            Some(Gtid::MySql(gtid)) => self.mysql_gtids.insert(gtid),
            None => {}
        }
        let logged = Arc::new(Logged {
            transaction,
            start,
            gtid_end,
            statement_ends,
            end: self.end(),
            committed: now,
        });
        self.entries.push(Entry::Transaction(logged.clone()));
        logged
    }

    fn gtid_event(&self, transaction: &Transaction, now: u64) -> (EventType, Vec<u8>) {
        let mut data = Vec::new();
        let (kind, uuid, number) = match transaction.gtid {
            Some(Gtid::MariaDb(gtid)) => {
                data.put_u64_le(gtid.sequence);
                data.put_u32_le(gtid.domain);
                data.put_u8(transaction.is_ddl().into());
                data.put_bytes(0, 6);
                return (EventType::MARIADB_GTID, data);
            }
            Some(Gtid::MySql(gtid)) => (EventType::GTID, gtid.uuid.0, gtid.number),
            None => (EventType::ANONYMOUS_GTID, [0; 16], 0),
        };
        data.put_u8(0);
        data.put_slice(&uuid);
        data.put_u64_le(number);
        // The logical clock, which the engine does not read.
        data.put_u8(2);
        data.put_bytes(0, 16);
        if self.setup.version.starts_with('8') {
            data.put_uint_le(now, 7);
        }
        (kind, data)
    }

    fn rows_events(&self, encoder: &Encoder, statement: &Statement) -> [Vec<u8>; 2] {
        let Action::Rows {
            kind,
            logged,
            changes,
            checks_foreign_keys,
        } = &statement.action
        else {
            unreachable!("the others have SQL");
        };
        let column = |at| Column::new(ColumnType::Int { bytes: 4 }, at != ID);
        let columns: Vec<_> = (0..logged.len()).map(column).collect();
        let id = 2 * columns.len() as u64 + statement.table.slot() as u64;
        let map = TableMap::new(id, SCHEMA, statement.table.name(), &columns).unwrap();
        let mut rows = RowsBuilder::new(&map, *kind);
        let mut push = |row: &Values, is_logged: &dyn Fn(usize) -> bool| {
            let fields = row.0[..logged.len()]
                .iter()
                .enumerate()
                .map(|(at, value)| match value {
                    _ if !is_logged(at) => Field::Absent,
                    None => Field::Null,
                    Some(value) => Field::Value(Value::Int(Int::new((*value).into(), 4))),
                });
            rows.push(fields).unwrap();
        };
        for change in changes {
            if let Some(before) = &change.before {
                push(before, &|at| at == ID || !self.setup.has_minimal_images);
            }
            if let Some(after) = &change.after {
                push(after, &|at| logged[at]);
            }
        }
        let unchecked = u16::from(!checks_foreign_keys) * RowsEvent::NO_FOREIGN_KEY_CHECKS;
        let rows = encoder.rows(&rows, RowsEvent::STATEMENT_END | unchecked);
        [encoder.table_map(&map).unwrap(), rows.unwrap()]
    }

    /// Gives the event its position, and returns where it ends.
    fn push(&mut self, mut event: Vec<u8>, is_inner: bool, gtid: Option<Gtid>) -> u64 {
        let file = self.files.last_mut().unwrap();
        let offset = file.size;
        file.size += event.len() as u64;
        let kind = Header::parse(&event).unwrap().event_type;
        if !is_inner || self.setup.logs_inner_positions() || kind == EventType::XID {
            set_position(&mut event, file.size as u32);
        }
        file.events.push(StoredEvent {
            offset,
            bytes: event.into(),
            gtid,
        });
        file.size
    }
}

pub fn set_position(event: &mut [u8], end: u32) {
    event[13..17].copy_from_slice(&end.to_le_bytes());
    let (checked, checksum) = event.split_last_chunk_mut().unwrap();
    *checksum = crc32fast::hash(checked).to_le_bytes();
}

pub fn file_name(number: usize) -> Arc<str> {
    format!("binlog.{number:06}").into()
}

/// With the default database, and utf8mb4 as the client's character set.
fn query(sql: &str) -> Vec<u8> {
    let variables = [4, 45, 0, 45, 0, 45, 0];
    let lengths = [SCHEMA.len() as u8, 0, 0, variables.len() as u8, 0];
    [
        &[0; 8][..],
        &lengths,
        &variables,
        SCHEMA.as_bytes(),
        &[0],
        sql.as_bytes(),
    ]
    .concat()
}

/// Only the decoder makes one, so this writes the event and reads it.
fn format_description(setup: &Setup) -> Arc<FormatDescription> {
    const FIXED_PART: usize = 57;
    let types = if setup.is_mariadb() { 171 } else { 42 };
    let mut event = vec![0; Header::SIZE + FIXED_PART + types];
    (event[4], event[9]) = (EventType::FORMAT_DESCRIPTION.0, event.len() as u8 + 5);
    let data = &mut event[Header::SIZE..];
    data[0] = 4;
    data[2..][..setup.version.len()].copy_from_slice(setup.version.as_bytes());
    data[FIXED_PART - 1] = Header::SIZE as u8;
    data[FIXED_PART + 14] = (FIXED_PART + types) as u8;
    event.push(1);
    event.extend(crc32fast::hash(&event).to_le_bytes());
    let mut decoder = Decoder::for_file(file_name(1));
    decoder.feed(Bytes::from(event).into());
    decoder.advance().unwrap();
    decoder.format().unwrap().clone()
}
