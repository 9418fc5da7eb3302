//! A copy of one dump in a temporary file, so that a run of several rounds has it sent only once.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use bytes::Bytes;
use protocol::{Body, Decoder, Encoder, Event, Position};

/// A chunk ends at the first transaction boundary beyond this size, or else at four times it.
const CHUNK_BYTES: usize = 256 << 10;

/// After an error it is of no more use.
pub struct BinlogCopy {
    /// Has no name, so it vanishes with the process.
    file: File,
    /// Counts `unwritten` too.
    len: u64,
    unwritten: Vec<u8>,
    chunks: Vec<Chunk>,
}

/// Whole events of one binlog file.
struct Chunk {
    start: Position,
    starts_at_boundary: bool,
    /// That file's format description.
    format: Event,
    offset: u64,
    len: usize,
    /// Those inside compressed transactions count too, as far as the dump has given them.
    events: u64,
}

impl BinlogCopy {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            file: tempfile::tempfile()?,
            len: 0,
            unwritten: Vec::new(),
            chunks: Vec::new(),
        })
    }

    /// Takes every event of the dump, in order.
    pub fn push(&mut self, event: &Event) -> io::Result<()> {
        let is_boundary = event.begins().is_some() || event.transaction().is_none();
        let format = match (event.body(), self.chunks.last()) {
            (Body::FormatDescription(_), _) => Some(detached(event)?),
            // The description that follows names the file too.
            (Body::Rotate(_), _) if event.start() == event.end() => return Ok(()),
            (_, None) => return Ok(()),
            (_, Some(last)) => {
                let is_full = last.len >= CHUNK_BYTES * if is_boundary { 1 } else { 4 };
                (is_full && !event.is_inner()).then(|| last.format.clone())
            }
        };
        self.chunks.extend(format.map(|format| Chunk {
            start: event.start_position(),
            starts_at_boundary: is_boundary,
            format,
            offset: self.len,
            len: 0,
            events: 0,
        }));
        let raw = if event.is_inner() { &[] } else { event.raw() };
        if let Some(chunk) = self.chunks.last_mut() {
            (chunk.len, chunk.events) = (chunk.len + raw.len(), chunk.events + 1);
        }
        self.len += raw.len() as u64;
        if self.unwritten.len() + raw.len() > CHUNK_BYTES {
            return self.flush_with(raw);
        }
        self.unwritten.extend_from_slice(raw);
        Ok(())
    }

    fn flush_with(&mut self, more: &[u8]) -> io::Result<()> {
        // A server may need the same disk.
        let disk = rustix::fs::fstatvfs(&self.file)?;
        if self.len > disk.f_bavail.saturating_mul(disk.f_frsize) / 3 {
            return Err(io::Error::other("it needs over a quarter of the room"));
        }
        self.file.write_all(&self.unwritten)?;
        self.unwritten.clear();
        self.file.write_all(more)
    }

    /// Gives the events again, from a boundary at or before `from`.
    /// Nothing may be pushed until they have all been given or the replay is dropped.
    pub fn replay(&mut self, from: &Position) -> io::Result<Option<(Position, Replay)>> {
        self.flush_with(&[])?;
        let is_before = |chunk: &Chunk| chunk.starts_at_boundary && chunk.start <= *from;
        Ok(self.chunks.iter().rposition(is_before).map(|next_chunk| {
            let replay = Replay {
                decoder: Decoder::for_dump(),
                next_chunk,
                events_left: 0,
            };
            (self.chunks[next_chunk].start.clone(), replay)
        }))
    }

    /// The format description that a dump from there opens with.
    pub fn format_before(&self, start: &Position) -> Option<&Event> {
        let chunk = self.chunks.iter().rfind(|it| it.start.file == start.file)?;
        (start.offset > Position::FIRST_EVENT).then_some(&chunk.format)
    }
}

/// A format description that does not keep its receive buffer alive.
fn detached(format: &Event) -> io::Result<Event> {
    let mut decoder = Decoder::for_file(format.file().clone());
    step(&mut decoder, format.raw().to_vec())?;
    Ok(decoder.event().clone())
}

pub struct Replay {
    decoder: Decoder,
    next_chunk: usize,
    /// In the chunk that was fed last.
    events_left: u64,
}

impl Replay {
    /// Returns false at the end of the copy, where the dump goes on. Cancel-safe.
    pub async fn advance(&mut self, copy: &BinlogCopy) -> io::Result<bool> {
        let mut bytes = Vec::new();
        if self.events_left == 0 {
            let Some(chunk) = copy.chunks.get(self.next_chunk) else {
                return Ok(false);
            };
            tokio::task::yield_now().await;
            if chunk.start.file != *self.event().file() {
                self.open(chunk)?;
            }
            bytes = vec![0; chunk.len];
            copy.file.read_exact_at(&mut bytes, chunk.offset)?;
            (self.next_chunk, self.events_left) = (self.next_chunk + 1, chunk.events);
        }
        self.events_left -= 1;
        step(&mut self.decoder, bytes).map(|()| true)
    }

    pub fn event(&self) -> &Event {
        self.decoder.event()
    }

    /// Tells a new decoder what a dump opens with: the format, and where it stands.
    fn open(&mut self, chunk: &Chunk) -> io::Result<()> {
        self.decoder = Decoder::for_dump();
        step(&mut self.decoder, chunk.format.raw().to_vec())?;
        let format = self.decoder.format().ok_or(io::ErrorKind::InvalidData)?;
        let rotate = Encoder::new(format.clone(), 0).rotate(&chunk.start);
        step(&mut self.decoder, rotate.map_err(io::Error::other)?)
    }
}

/// Feeds any more events, and moves to the next one.
fn step(decoder: &mut Decoder, more: Vec<u8>) -> io::Result<()> {
    if !more.is_empty() {
        decoder.feed(Bytes::from(more).into());
    }
    match decoder.advance().map_err(io::Error::other)? {
        true => Ok(()),
        false => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicU8, AtomicU32, Ordering::Relaxed};

    use async_trait::async_trait;
    use protocol::EventType;

    use super::*;
    use crate::server::{Binlog, BinlogCursor, Dump, Start, StreamError};

    const FIRST: u64 = 1000;
    const TRANSACTIONS: u64 = 40;
    const XID_BYTES: usize = 50_000;
    const TRANSACTION_BYTES: u64 = 19 + 13 + 19 + XID_BYTES as u64;

    /// One file. A reset changes the XIDs and nothing else.
    #[derive(Default)]
    struct Log {
        resets: AtomicU8,
        followers: AtomicU32,
    }

    fn start_of(transaction: u64) -> Position {
        Position::new("log.000001", FIRST + transaction * TRANSACTION_BYTES)
    }

    #[async_trait]
    impl Binlog for Arc<Log> {
        async fn follow(&self, start: Start) -> Result<Box<dyn Dump>, StreamError> {
            self.followers.fetch_add(1, Relaxed);
            self.read(start).await
        }

        async fn read(&self, start: Start) -> Result<Box<dyn Dump>, StreamError> {
            let Start::At(start) = start else {
                unreachable!()
            };
            const TYPES: usize = 171;
            let mut format = vec![0; 19 + 57 + TYPES + 1];
            (format[4], format[9]) = (EventType::FORMAT_DESCRIPTION.0, format.len() as u8 + 4);
            (format[19], format[19 + 56], format[19 + 57 + 14]) = (4, 19, 57 + TYPES as u8);
            format.extend(crc32fast::hash(&format).to_le_bytes());
            let mut decoder = Decoder::for_dump();
            step(&mut decoder, format.clone()).unwrap();
            let encoder = Encoder::new(decoder.format().unwrap().clone(), 1);
            let mut bytes = [encoder.rotate(&start).unwrap(), format].concat();
            for _ in (0..TRANSACTIONS).filter(|it| start_of(*it) >= start) {
                let xid = vec![self.resets.load(Relaxed); XID_BYTES];
                bytes.extend(encoder.event(EventType::MARIADB_GTID, 0, &[0; 13]).unwrap());
                bytes.extend(encoder.event(EventType::XID, 0, &xid).unwrap());
            }
            decoder.feed(Bytes::from(bytes).into());
            Ok(Box::new(decoder))
        }
    }

    #[async_trait]
    impl Dump for Decoder {
        async fn next(&mut self) -> Result<Option<&Event>, StreamError> {
            self.next_buffered()
        }

        fn next_buffered(&mut self) -> Result<Option<&Event>, StreamError> {
            Ok(self.next_event()?)
        }

        async fn reposition(&mut self, _: Start) -> Result<(), StreamError> {
            unreachable!()
        }
    }

    /// Checks the commits of these transactions, and the format description before them.
    async fn read(cursor: &mut BinlogCursor, from: u64, to: u64, resets: u8) {
        cursor.seek(&start_of(from)).await.unwrap();
        let (mut commits, mut has_format) = (Vec::new(), false);
        while cursor.position() < start_of(to) {
            let event = cursor.next().await.unwrap();
            has_format |= matches!(event.body(), Body::FormatDescription(_));
            let commit = event
                .ends()
                .map(|_| (event.end_position(), event.data()[0]));
            commits.extend(commit);
        }
        let expected: Vec<_> = (from..to).map(|it| (start_of(it + 1), resets)).collect();
        assert_eq!((commits, has_format), (expected, true));
    }

    fn copying(log: &Arc<Log>) -> BinlogCursor {
        let mut cursor = BinlogCursor::new(Box::new(log.clone()), 0);
        cursor.keep_copy();
        cursor
    }

    #[tokio::test]
    async fn one_dump_serves_reads_behind_across_and_beyond_its_end() {
        let log = Arc::default();
        let mut cursor = copying(&log);
        for (from, to) in [(2, 20), (2, 3), (9, 25), (30, 33), (7, 9), (26, 40)] {
            read(&mut cursor, from, to, 0).await;
        }
        assert_eq!(log.followers.load(Relaxed), 1);
        read(&mut cursor, 1, 40, 0).await;
        assert_eq!(log.followers.load(Relaxed), 2);
    }

    #[tokio::test]
    async fn a_reset_ends_the_copy() {
        let log = Arc::default();
        let mut cursor = copying(&log);
        read(&mut cursor, 0, 20, 0).await;
        read(&mut cursor, 0, 5, 0).await;
        let shorter = cursor.require_same_log(&start_of(10), 0).await;
        assert!(shorter.is_err());
        log.resets.store(1, Relaxed);
        read(&mut cursor, 0, 20, 1).await;
    }
}
