//! One event, and what it says.

pub(crate) mod checksum;
pub(crate) mod control;
pub(crate) mod format;
pub(crate) mod gtid;
mod header;
pub(crate) mod statement;
mod transaction;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

pub use format::FormatDescription;
pub use header::{EventType, Header};
pub use statement::Statement;
pub use transaction::{Outcome, Transaction, XaId};

use crate::{MariaDbGtid, MySqlGtidSet, Position, RowsEvent, TableMap};

/// A checked event, with its place in the log and in its transaction.
///
/// A clone copies no bytes, but keeps alive the whole [`Batch`](crate::Batch) that the event came in.
pub struct Event {
    pub(crate) buffer: Bytes,
    pub(crate) raw: Range<usize>,
    pub(crate) header: Header,
    pub(crate) has_checksum: bool,
    pub(crate) is_inner: bool,
    pub(crate) file: Arc<str>,
    pub(crate) span: Range<u64>,
    pub(crate) transaction: Option<Transaction>,
    pub(crate) begins: bool,
    pub(crate) ends: Option<Outcome>,
    pub(crate) kind: Kind,
    /// Outlives its event, so that the next one reuses its references without touching a counter.
    pub(crate) rows: Option<RowsEvent>,
    /// Meaningful only under [`Kind::Rare`].
    pub(crate) rare: Option<Rare>,
}

/// Which [`Body`] an event has. The frequent kinds own nothing, so they cost nothing to replace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Other,
    Boundary,
    TableMap,
    Rows,
    Statement,
    Annotation,
    Payload,
    Rare,
}

#[derive(Clone, Debug)]
pub(crate) enum Rare {
    ExpandedStatement(Bytes),
    Format(Arc<FormatDescription>),
    Rotate(Position),
    Heartbeat(Position),
    Incident(String),
    PreviousGtids(MySqlGtidSet),
    GtidList(Vec<MariaDbGtid>),
}

/// What an event says.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Body<'a> {
    Rows(&'a RowsEvent),
    TableMap(&'a Arc<TableMap>),
    /// DDL, a write in statement format, `LOAD DATA`, `SAVEPOINT` or `ROLLBACK TO`.
    Statement(Statement<'a>),
    /// A GTID, `BEGIN`, `COMMIT`, `ROLLBACK` or a step of XA: see [`Event::begins`] and [`Event::ends`].
    Boundary,
    /// The statement that caused the rows events after it, as a comment.
    Annotation(&'a [u8]),
    /// A compressed transaction. The events inside it come next: see [`Event::is_inner`].
    Payload,
    /// The source made changes that it could not log. Holds its message.
    Incident(&'a str),
    /// The log goes on at this position.
    Rotate(&'a Position),
    /// The source has sent, or passed over, everything before this position.
    Heartbeat(&'a Position),
    FormatDescription(&'a Arc<FormatDescription>),
    /// MySQL: every GTID in earlier files.
    PreviousGtids(&'a MySqlGtidSet),
    /// MariaDB: the last GTID so far of each domain and server, with a domain's newest last.
    GtidList(&'a [MariaDbGtid]),
    /// An event that changes no data by itself.
    Other,
}

impl Event {
    pub(crate) fn placeholder(file: Arc<str>) -> Self {
        Self {
            buffer: Bytes::new(),
            raw: 0..0,
            header: Header::default(),
            has_checksum: false,
            is_inner: false,
            file,
            span: 0..0,
            transaction: None,
            begins: false,
            ends: None,
            kind: Kind::Other,
            rows: None,
            rare: None,
        }
    }

    #[inline(always)]
    pub fn body(&self) -> Body<'_> {
        match (self.kind, &self.rows) {
            (Kind::Rows, Some(rows)) => Body::Rows(rows),
            (Kind::TableMap, Some(rows)) => Body::TableMap(rows.table()),
            (Kind::Boundary, _) => Body::Boundary,
            _ => self.infrequent_body().unwrap_or(Body::Other),
        }
    }

    fn infrequent_body(&self) -> Option<Body<'_>> {
        let statement = || Statement::parse(self.header.event_type, self.data());
        Some(match self.kind {
            Kind::Statement => Body::Statement(statement()?),
            Kind::Payload => Body::Payload,
            // MySQL puts a length byte first, which a long statement overflows.
            Kind::Annotation if self.header.event_type == EventType::ROWS_QUERY => {
                Body::Annotation(self.data().get(1..)?)
            }
            Kind::Annotation => Body::Annotation(self.data()),
            Kind::Rare => match self.rare.as_ref()? {
                Rare::ExpandedStatement(text) => Body::Statement(Statement {
                    text,
                    ..statement()?
                }),
                Rare::Format(format) => Body::FormatDescription(format),
                Rare::Rotate(position) => Body::Rotate(position),
                Rare::Heartbeat(position) => Body::Heartbeat(position),
                Rare::Incident(message) => Body::Incident(message),
                Rare::PreviousGtids(set) => Body::PreviousGtids(set),
                Rare::GtidList(list) => Body::GtidList(list),
            },
            _ => return None,
        })
    }

    /// The transaction that this event belongs to, from its first event to its last.
    #[inline]
    pub fn transaction(&self) -> Option<&Transaction> {
        self.transaction.as_ref()
    }

    /// The transaction, if this is its first event. One that was still open was cut short by a
    /// crash or a lost connection, and did not commit.
    #[inline]
    pub fn begins(&self) -> Option<&Transaction> {
        self.transaction().filter(|_| self.begins)
    }

    /// How the transaction ends, if this is its last event. One event can both begin and end it.
    #[inline]
    pub fn ends(&self) -> Option<&Outcome> {
        self.ends.as_ref()
    }

    /// Seconds since 1970 at which the transaction first committed, from the event that begins
    /// it. MySQL logs this since 8.0, where the header has the time at which a statement began.
    pub fn commit_time(&self) -> Option<u32> {
        let micros = match self.header.event_type {
            EventType::GTID | EventType::ANONYMOUS_GTID => gtid::commit_micros(self.data()),
            EventType::TAGGED_GTID => gtid::tagged_commit_micros(self.data()),
            _ => None,
        };
        (micros? / 1_000_000).try_into().ok().filter(|&it| it > 0)
    }

    #[inline]
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The event exactly as it came, from header to checksum.
    #[inline]
    pub fn raw(&self) -> &[u8] {
        &self.buffer[self.raw.clone()]
    }

    /// [`raw`](Self::raw) to keep, without a copy.
    pub fn raw_bytes(&self) -> Bytes {
        self.buffer.slice(self.raw.clone())
    }

    /// The bytes between header and checksum.
    #[inline(always)]
    pub fn data(&self) -> &[u8] {
        let raw = self.raw();
        let end = raw.len() - if self.has_checksum { checksum::SIZE } else { 0 };
        raw.get(Header::SIZE..end).unwrap_or_default()
    }

    pub fn has_checksum(&self) -> bool {
        self.has_checksum
    }

    /// Whether this event was unpacked from a [`Body::Payload`], whose offsets it shares.
    /// To forward a stream unchanged, leave such events out.
    #[inline]
    pub fn is_inner(&self) -> bool {
        self.is_inner
    }

    /// The file that the event stands in.
    #[inline]
    pub fn file(&self) -> &Arc<str> {
        &self.file
    }

    /// The true offset of the first byte. It equals [`end`](Self::end) if the event was made up
    /// for a dump and stands in no file.
    #[inline]
    pub fn start(&self) -> u64 {
        self.span.start
    }

    /// The true offset after the last byte, even where the header's is 0 or has wrapped.
    #[inline]
    pub fn end(&self) -> u64 {
        self.span.end
    }

    pub fn start_position(&self) -> Position {
        Position::new(self.file.clone(), self.start())
    }

    pub fn end_position(&self) -> Position {
        Position::new(self.file.clone(), self.end())
    }
}

impl Clone for Event {
    fn clone(&self) -> Self {
        let has_rows = matches!(self.kind, Kind::Rows | Kind::TableMap);
        let is_rare = self.kind == Kind::Rare;
        Self {
            buffer: self.buffer.clone(),
            raw: self.raw.clone(),
            file: self.file.clone(),
            span: self.span.clone(),
            ends: self.ends.clone(),
            rows: self.rows.as_ref().filter(|_| has_rows).cloned(),
            rare: self.rare.as_ref().filter(|_| is_rare).cloned(),
            ..*self
        }
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event")
            .field("file", &self.file)
            .field("span", &self.span)
            .field("header", &self.header)
            .field("begins", &self.begins())
            .field("body", &self.body())
            .field("ends", &self.ends)
            .finish()
    }
}
