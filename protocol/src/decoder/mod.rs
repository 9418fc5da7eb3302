//! Turns batches of events into checked [`Event`]s, and keeps what one event needs from another.

mod dispatch;
mod offsets;
mod payload;
mod tables;
mod transactions;

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};

use crate::event::format::MapDialect;
use crate::event::{Kind, checksum};
use crate::inflate::Inflater;
use crate::{
    Batch, Error, ErrorKind, Event, EventType, FormatDescription, Header, MAX_EVENT_SIZE, Position,
    Transaction,
};
use payload::Payload;
use tables::Tables;
use transactions::Transactions;

const BAD_LENGTH: ErrorKind = ErrorKind::Malformed("event: its length does not fit its buffer");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Origin {
    File,
    Dump,
}

/// Reads the events of one file or one dump, in order.
///
/// It verifies checksums, counts true offsets, unpacks compression, pairs rows with their table
/// maps and marks where transactions begin and end. A dump may start at any transaction.
/// After an error it stays at that error: nothing is skipped.
pub struct Decoder {
    origin: Origin,
    limit: usize,
    /// The event on loan. Its buffer is the batch being read, and is updated in place.
    event: Event,
    /// Where the next event's framing begins in that buffer, and how long the framing is.
    cursor: usize,
    gap: usize,
    is_verified: bool,
    waiting: VecDeque<Batch>,
    /// Where the next event stands in the log.
    position: Position,
    format: Option<Arc<FormatDescription>>,
    checksums: bool,
    tables: Tables,
    transactions: Transactions,
    payload: Payload,
    inflater: Inflater,
    inflated: BytesMut,
    failure: Option<Error>,
}

/// All that a [`Decoder`] carries from one event to the next. Two decoders whose states are equal
/// make the same of whatever follows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DecoderState {
    origin: Origin,
    limit: usize,
    position: Position,
    format: Option<Arc<FormatDescription>>,
    transactions: Transactions,
    open: Option<Transaction>,
    tables: Vec<(Box<[u8]>, MapDialect)>,
}

impl Decoder {
    /// For a binlog or relay log read from its beginning. Positions are those in this file.
    pub fn for_file(file: impl Into<Arc<str>>) -> Self {
        Self::new(Origin::File, Position::new(file, Position::FIRST_EVENT))
    }

    /// For the answer to one dump command, which itself tells the position and the checksum setting.
    ///
    /// Ask MariaDB for its annotation events (dump flag 2): since 11.4, the offsets inside a
    /// transaction can only be counted.
    pub fn for_dump() -> Self {
        Self::new(Origin::Dump, Position::new("", 0))
    }

    fn new(origin: Origin, position: Position) -> Self {
        Self {
            origin,
            limit: MAX_EVENT_SIZE,
            event: Event::placeholder(position.file.clone()),
            cursor: 0,
            gap: 0,
            is_verified: false,
            waiting: VecDeque::new(),
            position,
            format: None,
            checksums: false,
            tables: Tables::default(),
            transactions: Transactions::default(),
            payload: Payload::default(),
            inflater: Inflater::default(),
            inflated: BytesMut::new(),
            failure: None,
        }
    }

    /// Lowers or raises the limit on one decompressed event from [`MAX_EVENT_SIZE`].
    pub fn set_limit(&mut self, limit: usize) {
        self.limit = limit;
    }

    /// Expects the first event of the next file, and keeps the open transaction and its table maps.
    pub fn next_file(&mut self, file: impl Into<Arc<str>>) {
        self.position = Position::new(file, Position::FIRST_EVENT);
    }

    /// Takes the next event that is fed to stand at this offset.
    pub(crate) fn seek(&mut self, offset: u64) {
        self.position.offset = offset;
    }

    /// `None` while events are left to read, and after an error.
    pub fn state(&self) -> Option<DecoderState> {
        let is_drained = self.event.buffer.is_empty() && self.waiting.is_empty();
        (is_drained && self.failure.is_none()).then(|| DecoderState {
            origin: self.origin,
            limit: self.limit,
            position: self.position.clone(),
            format: self.format.clone(),
            transactions: self.transactions,
            open: self.open_transaction().copied(),
            tables: self.tables.in_force(),
        })
    }

    /// Queues events behind those not yet read.
    pub fn feed(&mut self, batch: Batch) {
        self.waiting.push_back(batch);
    }

    /// The next event, or `None` if it has not been fed yet.
    #[inline]
    pub fn next_event(&mut self) -> Result<Option<&Event>, Error> {
        Ok(self.advance()?.then_some(&self.event))
    }

    /// [`next_event`](Self::next_event) without the loan, for loops that feed and return:
    /// `while !decoder.advance()? { decoder.feed(read()?) }`, then [`event`](Self::event).
    #[inline(always)]
    pub fn advance(&mut self) -> Result<bool, Error> {
        match self.step() {
            Ok(advanced) => Ok(advanced),
            Err(kind) => Err(self.fail(kind)),
        }
    }

    /// The event that [`advance`](Self::advance) just moved to; an empty one if it did not.
    #[inline]
    pub fn event(&self) -> &Event {
        &self.event
    }

    /// Where the log goes on after the events read so far.
    pub fn position(&self) -> &Position {
        &self.position
    }

    /// The transaction that has begun and not ended.
    pub fn open_transaction(&self) -> Option<&Transaction> {
        self.event
            .transaction()
            .filter(|_| self.transactions.is_open())
    }

    /// The format description in force.
    pub fn format(&self) -> Option<&Arc<FormatDescription>> {
        self.format.as_ref()
    }

    #[inline(always)]
    fn step(&mut self) -> Result<bool, ErrorKind> {
        if self.cursor >= self.event.buffer.len() && !self.refill()? {
            return Ok(false);
        }
        let event = &mut self.event;
        if !event.is_inner {
            event.span = self.position.offset..self.position.offset;
            if !Arc::ptr_eq(&event.file, &self.position.file) {
                event.file = self.position.file.clone();
            }
        }

        let from = self.cursor + self.gap;
        let rest = event.buffer.get(from..).ok_or(BAD_LENGTH)?;
        let header = Header::parse(rest).ok_or(BAD_LENGTH)?;
        let raw = rest.get(..header.size as usize);
        let raw = raw.filter(|raw| raw.len() >= Header::SIZE);
        let raw = raw.ok_or(BAD_LENGTH)?;
        event.has_checksum = self.checksums && !event.is_inner;
        if event.has_checksum
            && !self.is_verified
            && header.event_type != EventType::FORMAT_DESCRIPTION
        {
            checksum::verify(raw)?;
        }
        self.cursor = from + raw.len();
        event.raw = from..self.cursor;
        event.header = header;

        if !event.is_inner {
            event.span = offsets::span(self.origin, self.position.offset, &header);
            self.position.offset = event.span.end;
        }
        self.transactions.next_event(event);
        self.event.kind = self.dispatch()?;
        Ok(true)
    }

    /// Moves to the next buffer that has events: more of a payload, or else a waiting batch.
    #[cold]
    fn refill(&mut self) -> Result<bool, ErrorKind> {
        // Letting go first allows the owner of the memory to use it again.
        self.release();
        if let Some(failure) = &self.failure {
            return Err(failure.kind().clone());
        }
        if let Some(events) = self.payload.next_events(self.limit)? {
            (self.event.buffer, self.gap, self.event.is_inner) = (events, 0, true);
            return Ok(true);
        }
        self.event.is_inner = false;
        while let Some(batch) = self.waiting.pop_front() {
            if !batch.bytes.is_empty() {
                (self.event.buffer, self.gap) = (batch.bytes, batch.gap);
                self.is_verified = batch.is_verified;
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn release(&mut self) {
        let event = &mut self.event;
        (event.buffer, event.raw, self.cursor) = (Bytes::new(), 0..0, 0);
        (event.kind, event.has_checksum) = (Kind::Other, false);
        (event.rows, event.rare) = (None, None);
        (event.begins, event.ends) = (false, None);
    }

    /// Puts the rest of the batch back in the queue, so that a payload's events come first.
    fn set_batch_aside(&mut self) {
        let bytes = self.event.buffer.slice(self.cursor..);
        let gap = mem::take(&mut self.gap);
        self.waiting.push_front(Batch {
            bytes,
            gap,
            is_verified: self.is_verified,
        });
        self.cursor = self.event.buffer.len();
    }

    #[cold]
    fn fail(&mut self, kind: ErrorKind) -> Error {
        self.release();
        let position = self.event.start_position();
        let first = || Error::new(kind, position);
        self.failure.get_or_insert_with(first).clone()
    }
}
