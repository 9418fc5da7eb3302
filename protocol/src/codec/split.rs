//! Cuts a file into pieces that several threads can decode at once.

use std::io::{self, Read};
use std::mem;
use std::sync::{Arc, Mutex};

use bytes::Bytes;

use super::file::{EventRun, FileCodec};
use crate::rows::RowsType;
use crate::{Batch, Decoder, Error, ErrorKind, EventType, Header, Position, RowsEvent};

/// No real statement writes more tables, and a damaged file must not fill the memory with maps.
const MAX_TABLE_MAPS: usize = 64;
/// The buffer of a larger event goes back to the system.
const MAX_POOLED_SIZE: usize = 4 << 20;

/// Reads a binlog or relay log in pieces. It looks at little more than the events' headers, and
/// leaves their checksums to whoever takes a piece.
pub struct FileSplitter<R> {
    input: R,
    codec: FileCodec,
    /// Its first `filled` bytes are read, and not yet in a piece. The others are room for reading.
    buffer: Vec<u8>,
    filled: usize,
    /// The last read gave all that was asked for.
    is_flowing: bool,
    /// Set once the input has ended or failed. The whole events before that point come first.
    end: Option<Result<(), ErrorKind>>,
    context: Context,
    pool: Pool,
}

/// Consecutive whole events of a file.
///
/// Feeding each piece's [batch](Self::into_batch) to one decoder reads the file. To read a piece
/// by itself, feed it to [its own decoder](Self::decoder).
pub struct Piece {
    start: Position,
    events: PooledBuffer,
    run: EventRun,
    context: Context,
}

/// Buffers of pieces that are done with. New ones would cost a page fault for every 4 KiB.
type Pool = Arc<Mutex<Vec<Vec<u8>>>>;

struct PooledBuffer {
    bytes: Vec<u8>,
    /// Of the events. The buffer keeps its own, so that it need not be zeroed for the next read.
    length: usize,
    pool: Pool,
}

impl AsRef<[u8]> for PooledBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}

impl Drop for PooledBuffer {
    fn drop(&mut self) {
        if let (..=MAX_POOLED_SIZE, Ok(mut pool)) = (self.bytes.capacity(), self.pool.lock()) {
            pool.push(mem::take(&mut self.bytes));
        }
    }
}

/// The earlier events that seem to bear on those after a cut, each with its offset.
#[derive(Clone, Default)]
struct Context {
    format: Option<(u64, Bytes)>,
    /// The open transaction's GTID and `BEGIN`.
    opening: Vec<(u64, Bytes)>,
    /// Those of the open statement.
    table_maps: Vec<(u64, Bytes)>,
}

impl<R: Read> FileSplitter<R> {
    /// `file` is the name that positions and errors give.
    pub fn new(file: impl Into<Arc<str>>, input: R) -> Self {
        Self {
            input,
            codec: FileCodec::new(file),
            buffer: Vec::new(),
            filled: 0,
            is_flowing: false,
            end: None,
            context: Context::default(),
            pool: Pool::default(),
        }
    }

    /// A piece of about `size` bytes, or of one larger event. `None` at the end of the file.
    ///
    /// It does not wait for a pipe to give more than one whole event.
    pub fn next_piece(&mut self, size: usize) -> Result<Option<Piece>, Error> {
        let mut run = EventRun::default();
        while run.length == 0 {
            if self.end.is_none() {
                self.read(size.max(1));
            }
            let magic = self.codec.take_magic(&self.buffer[..self.filled])?;
            if magic > 0 {
                self.buffer.copy_within(magic..self.filled, 0);
                self.filled -= magic;
            }
            let unread = &self.buffer[..self.filled];
            self.codec.frame(unread, &mut run)?;
            match &self.end {
                Some(Err(fault)) if run.length == 0 => return Err(self.codec.error(fault.clone())),
                Some(Ok(())) if run.length == 0 => {
                    return self.codec.end(unread).map(|()| None);
                }
                _ => {}
            }
        }
        let unread = &self.buffer[..self.filled];
        // After a short read, the next may wait, and must not hold back events that are here.
        if let Some(count) = best_cut(unread, &run).filter(|_| self.is_flowing) {
            run.length = run.starts[count];
            run.starts.truncate(count);
        }
        let (start, context) = (self.codec.position.clone(), self.context.clone());
        self.context.pass(unread, &run, start.offset);
        self.codec.position.offset += run.length as u64;

        let mut rest = self
            .pool
            .lock()
            .ok()
            .and_then(|mut pool| pool.pop())
            .unwrap_or_default();
        self.filled -= run.length;
        rest.resize(rest.len().max(self.filled), 0);
        rest[..self.filled].copy_from_slice(&unread[run.length..]);
        Ok(Some(Piece {
            start,
            events: PooledBuffer {
                bytes: mem::replace(&mut self.buffer, rest),
                length: run.length,
                pool: self.pool.clone(),
            },
            run,
            context,
        }))
    }

    fn read(&mut self, size: usize) {
        let room = self.filled..self.filled + size;
        self.buffer.resize(self.buffer.len().max(room.end), 0);
        self.is_flowing = false;
        match self.input.read(&mut self.buffer[room]) {
            Ok(0) => self.end = Some(Ok(())),
            Ok(count) => (self.filled, self.is_flowing) = (self.filled + count, count == size),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => self.end = Some(Err(ErrorKind::Io(Arc::new(error)))),
        }
    }
}

fn type_of(event: &[u8]) -> EventType {
    Header::parse(event)
        .map(|header| header.event_type)
        .unwrap_or_default()
}

fn begins_transaction(event: &[u8]) -> bool {
    matches!(
        type_of(event),
        EventType::GTID
            | EventType::ANONYMOUS_GTID
            | EventType::TAGGED_GTID
            | EventType::MARIADB_GTID
    )
}

fn ends_transaction(event: &[u8]) -> bool {
    matches!(
        type_of(event),
        EventType::XID | EventType::TRANSACTION_PAYLOAD
    )
}

/// The flags of a rows event.
fn rows_flags(event: &[u8]) -> Option<u16> {
    let rows_type = RowsType::of(type_of(event))?;
    Some(rows_type.parse(event.get(Header::SIZE..)?)?.flags)
}

/// How many events to take, if not all: those before a transaction, or else up to a rows event.
/// The others are copied, so only the last quarter is searched.
fn best_cut(bytes: &[u8], run: &EventRun) -> Option<usize> {
    let event = |index: usize| &bytes[run.starts[index]..];
    let mut late = (1..run.starts.len())
        .rev()
        .take_while(|&index| run.starts[index] >= run.length / 4 * 3);
    let between =
        |&index: &usize| begins_transaction(event(index)) || ends_transaction(event(index - 1));
    (late.clone().find(between))
        .or_else(|| late.find(|&index| rows_flags(event(index - 1)).is_some()))
}

impl Context {
    /// Moves on to the end of a run that begins at `offset`.
    fn pass(&mut self, bytes: &[u8], run: &EventRun, offset: u64) {
        let event = |index: usize| {
            let end = run.starts.get(index + 1).map_or(run.length, |&next| next);
            &bytes[run.starts[index]..end]
        };
        let keep = |index: usize| {
            (
                offset + run.starts[index] as u64,
                Bytes::copy_from_slice(event(index)),
            )
        };
        let count = run.starts.len();
        if let Some(index) = run.format_description {
            // It may have been cut off.
            self.format = (index < count).then(|| keep(index)).or(self.format.take());
        }
        if begins_transaction(&bytes[run.length..]) {
            (self.opening, self.table_maps) = Default::default();
            return;
        }
        let last = |wanted: fn(&[u8]) -> bool| (0..count).rfind(|&index| wanted(event(index)));
        let boundary = last(|event| begins_transaction(event) || ends_transaction(event));
        if let Some(index) = boundary {
            let gtid = Some(index).filter(|&index| begins_transaction(event(index)));
            let begin = Some(index + 1)
                .filter(|&next| next < count && type_of(event(next)) == EventType::QUERY);
            self.opening = gtid.into_iter().chain(begin).map(keep).collect();
        }
        let statement_end = last(|event| {
            rows_flags(event).is_some_and(|flags| flags & RowsEvent::STATEMENT_END != 0)
        });
        let void_up_to = boundary.max(statement_end);
        if void_up_to.is_some() {
            self.table_maps.clear();
        }
        let maps = (void_up_to.unwrap_or(0)..count)
            .filter(|&index| type_of(event(index)) == EventType::TABLE_MAP);
        let room = MAX_TABLE_MAPS - self.table_maps.len();
        self.table_maps.extend(maps.take(room).map(keep));
    }
}

impl Piece {
    /// The bytes of its events.
    pub fn size(&self) -> usize {
        self.events.length
    }

    /// A decoder that has most likely seen all it needs of the events before this piece.
    ///
    /// That is a guess from their headers. What it then decodes counts only if, before it was fed,
    /// its [state](Decoder::state) was that in which the previous piece left its own decoder.
    pub fn decoder(&self) -> Decoder {
        let Context {
            format,
            opening,
            table_maps,
        } = &self.context;
        let mut decoder = Decoder::for_file(self.start.file.clone());
        for (offset, event) in format.iter().chain(opening).chain(table_maps) {
            decoder.seek(*offset);
            decoder.feed(event.clone().into());
            // A failure stays with the decoder, and shows in its state.
            while let Ok(true) = decoder.advance() {}
        }
        decoder.seek(self.start.offset);
        decoder
    }

    /// This is where the work of verifying checksums is done.
    pub fn into_batch(mut self) -> Batch {
        let events = &mut self.events.bytes[..self.events.length];
        let is_verified = self.run.all_valid(events);
        Batch {
            is_verified,
            ..Bytes::from_owner(self.events).into()
        }
    }
}
