use std::io::{self, Read};
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};

use super::{Batch, READ_SIZE, make_room, whole_events};
use crate::event::checksum;
use crate::{Decoder, Error, ErrorKind, Event, EventType, Header, MAX_EVENT_SIZE, Position};

const MAGIC: [u8; 4] = *b"\xfebin";
const ENCRYPTED_MAGIC: [u8; 4] = *b"\xfdbin";

/// Cuts a binlog or relay log, read from its first byte, into batches of events.
#[derive(Clone, Debug)]
pub struct FileCodec {
    pub(super) position: Position,
    limit: usize,
    /// Kept for its memory.
    run: EventRun,
}

/// Whole events, back to back.
#[derive(Clone, Debug, Default)]
pub(super) struct EventRun {
    pub length: usize,
    pub starts: Vec<usize>,
    /// The index of the last one that is a format description.
    pub format_description: Option<usize>,
    /// Whether each is long enough to end in a checksum.
    has_room: bool,
}

impl EventRun {
    /// If not, the decoder checks event by event, and so finds the one at fault.
    pub fn all_valid(&self, events: &mut [u8]) -> bool {
        self.has_room && checksum::all_valid(events, &self.starts)
    }
}

impl FileCodec {
    /// `file` is the name that errors give.
    pub fn new(file: impl Into<Arc<str>>) -> Self {
        let (position, limit) = (Position::new(file, 0), MAX_EVENT_SIZE);
        Self {
            position,
            limit,
            run: EventRun::default(),
        }
    }

    /// Lowers or raises the limit on one event from [`MAX_EVENT_SIZE`].
    pub fn set_limit(&mut self, limit: usize) {
        self.limit = limit;
    }

    pub(super) fn error(&self, kind: ErrorKind) -> Error {
        Error::new(kind, self.position.clone())
    }

    /// The length of the magic number, if `bytes` are the file's first and hold it.
    pub(super) fn take_magic(&mut self, bytes: &[u8]) -> Result<usize, Error> {
        match bytes.first_chunk().filter(|_| self.position.offset == 0) {
            None => Ok(0),
            Some(&MAGIC) => {
                self.position.offset = Position::FIRST_EVENT;
                Ok(MAGIC.len())
            }
            Some(&ENCRYPTED_MAGIC) => Err(self.error(ErrorKind::Encrypted)),
            Some(_) => Err(self.error(ErrorKind::NotABinlog)),
        }
    }

    /// Finds the whole events at the front of `bytes`.
    pub(super) fn frame(&self, bytes: &[u8], run: &mut EventRun) -> Result<(), Error> {
        if opens_a_file(bytes) {
            return Err(self.error(ErrorKind::Malformed(
                "file: another binlog begins here; read the files one by one",
            )));
        }
        run.starts.clear();
        (run.has_room, run.format_description) = (true, None);
        let mut next_file = None;
        let length = whole_events(bytes, self.limit, |start, header| {
            let is_odd = (header.timestamp == u32::from_le_bytes(MAGIC))
                | (header.event_type == EventType::FORMAT_DESCRIPTION)
                | ((header.size as usize) < Header::SIZE + checksum::SIZE);
            if is_odd {
                run.has_room &= header.size as usize >= Header::SIZE + checksum::SIZE;
                if header.event_type == EventType::FORMAT_DESCRIPTION {
                    run.format_description = Some(run.starts.len());
                }
                if opens_a_file(&bytes[start..]) {
                    next_file.get_or_insert((start, run.starts.len()));
                }
            }
            run.starts.push(start);
        });
        run.length = length.map_err(|kind| self.error(kind))?;
        if let Some((start, count)) = next_file {
            run.length = start;
            run.starts.truncate(count);
        }
        Ok(())
    }

    /// Judges what is left when the file has ended.
    pub(super) fn end(&self, rest: &[u8]) -> Result<(), Error> {
        match rest {
            _ if self.position.offset == 0 => Err(self.error(ErrorKind::NotABinlog)),
            [] => Ok(()),
            _ => Err(self.error(ErrorKind::Truncated {
                found: rest.len(),
                expected: Header::parse(rest).map_or(Header::SIZE, |header| header.size as usize),
            })),
        }
    }
}

impl tokio_util::codec::Decoder for FileCodec {
    type Item = Batch;
    type Error = Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> Result<Option<Batch>, Error> {
        let magic = self.take_magic(buffer)?;
        buffer.advance(magic);
        let mut run = mem::take(&mut self.run);
        self.frame(buffer, &mut run)?;
        self.run = run;
        if self.run.length == 0 {
            make_room(buffer);
            return Ok(None);
        }
        self.position.offset += self.run.length as u64;
        let mut events = buffer.split_to(self.run.length);
        Ok(Some(Batch {
            is_verified: self.run.all_valid(&mut events),
            ..events.freeze().into()
        }))
    }

    fn decode_eof(&mut self, buffer: &mut BytesMut) -> Result<Option<Batch>, Error> {
        match self.decode(buffer)? {
            None => self.end(buffer).map(|()| None),
            batch => Ok(batch),
        }
    }
}

/// The magic number alone would not tell: as an event's time, it is a second in 2028.
fn opens_a_file(bytes: &[u8]) -> bool {
    let first = bytes.strip_prefix(&MAGIC).and_then(Header::parse);
    first.is_some_and(|header| {
        header.event_type == EventType::FORMAT_DESCRIPTION
            && u64::from(header.log_pos) == Position::FIRST_EVENT + u64::from(header.size)
    })
}

/// Reads the events of one binlog or relay log. The input needs no buffering.
pub struct FileReader<R> {
    input: R,
    buffer: Bytes,
    /// The part of the buffer that has been read from the input, and is in no batch yet.
    unread: Range<usize>,
    codec: FileCodec,
    decoder: Decoder,
}

impl<R: Read> FileReader<R> {
    /// `file` is the name that positions and errors give.
    pub fn new(file: impl Into<Arc<str>>, input: R) -> Self {
        let file = file.into();
        Self {
            input,
            buffer: Bytes::new(),
            unread: 0..0,
            codec: FileCodec::new(file.clone()),
            decoder: Decoder::for_file(file),
        }
    }

    /// Lowers or raises the limit on one event from [`MAX_EVENT_SIZE`].
    pub fn set_limit(&mut self, limit: usize) {
        self.codec.set_limit(limit);
        self.decoder.set_limit(limit);
    }

    /// The next event, or `None` at the end of the file.
    #[inline(always)]
    pub fn next_event(&mut self) -> Result<Option<&Event>, Error> {
        while !self.decoder.advance()? {
            match self.next_batch()? {
                Some(batch) => self.decoder.feed(batch),
                None => return Ok(None),
            }
        }
        Ok(Some(self.decoder.event()))
    }

    /// Goes on with the next file of a series, once this one has been read to its end.
    /// A relay log can end in the middle of a transaction, whose start is then in the earlier file.
    pub fn next_file(&mut self, file: impl Into<Arc<str>>, input: R) {
        let file = file.into();
        self.input = input;
        self.codec.position = Position::new(file.clone(), 0);
        self.decoder.next_file(file);
    }

    pub fn decoder(&self) -> &Decoder {
        &self.decoder
    }

    #[inline(never)]
    fn next_batch(&mut self) -> Result<Option<Batch>, Error> {
        // Using the whole buffer again spares filling it with zeros before each read.
        let (mut buffer, mut unread) = match mem::take(&mut self.buffer).try_into_mut() {
            Ok(own) => (own, self.unread.clone()),
            Err(shared) => (
                BytesMut::from(&shared[self.unread.clone()]),
                0..self.unread.len(),
            ),
        };
        let mut run = mem::take(&mut self.codec.run);
        let found = self.fill(&mut buffer, &mut unread, &mut run);
        let events = unread.start..unread.start + if found.is_ok() { run.length } else { 0 };
        let is_verified = !events.is_empty() && run.all_valid(&mut buffer[events.clone()]);
        self.codec.position.offset += events.len() as u64;
        (self.buffer, self.unread, self.codec.run) = (buffer.freeze(), events.end..unread.end, run);
        let batch = || Batch {
            is_verified,
            ..self.buffer.slice(events.clone()).into()
        };
        found.map(|()| (!events.is_empty()).then(batch))
    }

    /// Reads until the unread bytes begin with a run of events, which is empty at the file's end.
    fn fill(
        &mut self,
        buffer: &mut BytesMut,
        unread: &mut Range<usize>,
        run: &mut EventRun,
    ) -> Result<(), Error> {
        loop {
            unread.start += self.codec.take_magic(&buffer[unread.clone()])?;
            self.codec.frame(&buffer[unread.clone()], run)?;
            if run.length > 0 {
                return Ok(());
            }
            if unread.start > 0 {
                buffer.copy_within(unread.clone(), 0);
                *unread = 0..unread.len();
            }
            let room = unread.end..unread.end + READ_SIZE;
            buffer.resize(buffer.len().max(room.end), 0);
            match self.input.read(&mut buffer[room]) {
                Ok(0) => return self.codec.end(&buffer[unread.clone()]),
                Ok(count) => unread.end += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(self.codec.error(ErrorKind::Io(Arc::new(error)))),
            }
        }
    }
}
