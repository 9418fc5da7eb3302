//! A zero-copy codec for MySQL and MariaDB binlogs. It opens no socket and needs no runtime.
//!
//! A codec cuts bytes into [`Batch`]es of whole events: [`FileCodec`] for a file, [`DumpCodec`]
//! for a connection. A [`Decoder`] checks each event and lends it as an [`Event`]; clone the
//! event, or its [`RowsEvent`], to keep it. Rows are parsed only when asked for.
//! [`FileReader`] joins these steps for anything that implements [`std::io::Read`].
//! A [`FileSplitter`] cuts a file into pieces for several threads.
//! An [`Encoder`] writes the events that a repair needs.
//!
//! ```no_run
//! use st_replication_protocol::{Body, Field, FileReader, Value};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let mut reader = FileReader::new("binlog.000042", std::fs::File::open("binlog.000042")?);
//! while let Some(event) = reader.next_event()? {
//!     if let Some(transaction) = event.begins() {
//!         println!("{:?} begins at {}", transaction.gtid, event.start_position());
//!     }
//!     if let Body::Rows(rows) = event.body() {
//!         for change in rows.changes() {
//!             for field in change?.after.into_iter().flatten() {
//!                 if let Field::Value(Value::Int(int)) = field {
//!                     println!("{}: {}", rows.table().name(), int.signed());
//!                 }
//!             }
//!         }
//!     }
//!     if let Some(outcome) = event.ends() {
//!         println!("{outcome:?} at {}", event.end_position());
//!     }
//! }
//! # Ok(()) }
//! ```
//!
//! No input causes a panic, and memory grows only with bytes that have really arrived.

#![forbid(unsafe_code)]

mod codec;
mod cursor;
mod decoder;
mod encode;
mod error;
mod event;
mod gtid;
mod inflate;
mod position;
mod rows;
mod table;
mod value;

pub use codec::{
    Batch, Dump, DumpCodec, FileCodec, FileReader, FileSplitter, PacketCodec, PacketError, Piece,
    ServerError,
};
pub use decoder::{Decoder, DecoderState};
pub use encode::{Encoder, RowsBuilder};
pub use error::{Error, ErrorKind, ParseError};
pub use event::{
    Body, Event, EventType, FormatDescription, Header, Outcome, Statement, Transaction, XaId,
};
pub use gtid::{Gtid, GtidTag, MariaDbGtid, MariaDbGtidSet, MySqlGtid, MySqlGtidSet, ServerUuid};
pub use position::Position;
pub use rows::{Cell, Change, Changes, Field, Fields, Image, RowVisitor, RowsEvent, RowsKind};
pub use table::{Column, ColumnType, KeyPart, TableMap};
pub use value::{
    Compressed, Date, DateTime, Decimal, Int, Json, JsonArray, JsonDiff, JsonDiffs, JsonObject,
    JsonOperation, JsonValue, TextWriter, Time, Timestamp, Value,
};

/// The default limit on one event, before or after decompression: the servers' largest
/// `max_allowed_packet`, plus room for headers.
pub const MAX_EVENT_SIZE: usize = (1 << 30) + (1 << 16);
