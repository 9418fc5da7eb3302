use std::io::{self, Read};
use std::sync::Arc;

use bytes::{Buf, BytesMut};
use tokio_util::codec::Decoder as _;

use super::{Batch, READ_SIZE, make_room, whole_events};
use crate::event::checksum;
use crate::{Decoder, Error, ErrorKind, Event, EventType, Header, MAX_EVENT_SIZE, Position};

const MAGIC: [u8; 4] = *b"\xfebin";
const ENCRYPTED_MAGIC: [u8; 4] = *b"\xfdbin";

/// Cuts a binlog or relay log, read from its first byte, into batches of events.
#[derive(Clone, Debug)]
pub struct FileCodec {
    position: Position,
    limit: usize,
    /// Where each event of the latest batch begins.
    starts: Vec<usize>,
}

impl FileCodec {
    /// `file` is the name that errors give.
    pub fn new(file: impl Into<Arc<str>>) -> Self {
        let (position, limit) = (Position::new(file, 0), MAX_EVENT_SIZE);
        Self {
            position,
            limit,
            starts: Vec::new(),
        }
    }

    /// Lowers or raises the limit on one event from [`MAX_EVENT_SIZE`].
    pub fn set_limit(&mut self, limit: usize) {
        self.limit = limit;
    }

    fn error(&self, kind: ErrorKind) -> Error {
        Error::new(kind, self.position.clone())
    }
}

impl tokio_util::codec::Decoder for FileCodec {
    type Item = Batch;
    type Error = Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> Result<Option<Batch>, Error> {
        if self.position.offset == 0 {
            match buffer.first_chunk() {
                None => return Ok(None),
                Some(&MAGIC) => buffer.advance(MAGIC.len()),
                Some(&ENCRYPTED_MAGIC) => return Err(self.error(ErrorKind::Encrypted)),
                Some(_) => return Err(self.error(ErrorKind::NotABinlog)),
            }
            self.position.offset = Position::FIRST_EVENT;
        }
        if opens_a_file(buffer) {
            return Err(self.error(ErrorKind::Malformed(
                "file: another binlog begins here; read the files one by one",
            )));
        }
        self.starts.clear();
        let mut has_room = true;
        let length = whole_events(buffer, self.limit, |start, size| {
            self.starts.push(start);
            has_room &= size >= Header::SIZE + checksum::SIZE;
        });
        let mut length = length.map_err(|kind| self.error(kind))?;
        if length == 0 {
            make_room(buffer);
            return Ok(None);
        }
        // Otherwise the decoder checks event by event, and so finds the one at fault.
        let is_verified = has_room && checksum::all_hold(&mut buffer[..length], &self.starts);
        if !is_verified {
            let mut starts = self.starts.iter().copied();
            length = starts
                .find(|&start| opens_a_file(&buffer[start..]))
                .unwrap_or(length);
        }
        self.position.offset += length as u64;
        let events = buffer.split_to(length);
        Ok(Some(Batch {
            is_verified,
            ..events.freeze().into()
        }))
    }

    fn decode_eof(&mut self, buffer: &mut BytesMut) -> Result<Option<Batch>, Error> {
        match self.decode(buffer)? {
            None if self.position.offset == 0 => Err(self.error(ErrorKind::NotABinlog)),
            None if !buffer.is_empty() => Err(self.error(ErrorKind::Truncated {
                found: buffer.len(),
                expected: Header::parse(buffer).map_or(Header::SIZE, |header| header.size as usize),
            })),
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
    buffer: BytesMut,
    codec: FileCodec,
    decoder: Decoder,
}

impl<R: Read> FileReader<R> {
    /// `file` is the name that positions and errors give.
    pub fn new(file: impl Into<Arc<str>>, input: R) -> Self {
        let file = file.into();
        Self {
            input,
            buffer: BytesMut::new(),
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
        loop {
            if let Some(batch) = self.codec.decode(&mut self.buffer)? {
                return Ok(Some(batch));
            }
            let filled = self.buffer.len();
            self.buffer.resize(filled + READ_SIZE, 0);
            let read = self.input.read(&mut self.buffer[filled..]);
            self.buffer.truncate(filled + read.as_ref().unwrap_or(&0));
            match read {
                Ok(0) => return self.codec.decode_eof(&mut self.buffer),
                Err(error) if error.kind() != io::ErrorKind::Interrupted => {
                    return Err(self.codec.error(ErrorKind::Io(Arc::new(error))));
                }
                _ => {}
            }
        }
    }
}
