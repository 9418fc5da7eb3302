//! MySQL's compressed transactions, unpacked a piece at a time.

use bytes::{Buf, Bytes, BytesMut};
use zstd::stream::raw::{Decoder as Zstd, Operation};

use crate::ErrorKind;
use crate::codec::{READ_SIZE, whole_events};
use crate::cursor::Cursor;
use crate::event::control::END_OF_FIELDS;

const MALFORMED: ErrorKind = ErrorKind::Malformed("compressed transaction");
const PAYLOAD_SIZE: u64 = 1;
const COMPRESSION: u64 = 2;
const EXPANDED_SIZE: u64 = 3;
const ZSTD: u64 = 0;
const UNCOMPRESSED: u64 = 255;

#[derive(Default)]
pub(super) struct Payload {
    input: Bytes,
    /// What the input still has to yield, by its own claim; `None` once it is finished.
    due: Option<u64>,
    is_compressed: bool,
    output: BytesMut,
    /// Kept between transactions, as it is costly to set up.
    zstd: Option<Zstd<'static>>,
}

impl Payload {
    /// `data` holds fields of type, length and value up to an end mark, then the payload.
    pub fn open(&mut self, mut data: Bytes) -> Result<(), ErrorKind> {
        let mut input = Cursor(&data);
        let (mut size, mut compression, mut expanded) = (None, None, None);
        loop {
            let field = input.packed().ok_or(MALFORMED)?;
            if field == END_OF_FIELDS {
                break;
            }
            let value = Cursor(input.packed_bytes().ok_or(MALFORMED)?).packed();
            match field {
                PAYLOAD_SIZE => size = value,
                COMPRESSION => compression = value,
                EXPANDED_SIZE => expanded = value,
                _ => {}
            }
        }
        if size != Some(input.len() as u64) {
            return Err(MALFORMED);
        }
        (self.is_compressed, self.due) = match (compression, expanded) {
            (Some(ZSTD), Some(_)) => (true, expanded),
            (Some(UNCOMPRESSED), _) => (false, size),
            _ => return Err(MALFORMED),
        };
        data.advance(data.len() - input.len());
        self.input = data;
        if let Some(zstd) = &mut self.zstd {
            zstd.reinit().map_err(|_| MALFORMED)?;
        }
        Ok(())
    }

    /// The next whole events inside, or `None` if no payload is open any more.
    pub fn next_events(&mut self, limit: usize) -> Result<Option<Bytes>, ErrorKind> {
        while let Some(due) = self.due {
            let length = whole_events(&self.output, limit, |_, _| {})?;
            if length > 0 {
                return Ok(Some(self.output.split_to(length).freeze()));
            }
            // One byte more than is due exposes a payload that is longer than it claims.
            let room = due.saturating_add(1).min(READ_SIZE as u64) as usize;
            let unread = self.input.len();
            let written = self.expand(room)?;
            self.due = Some(due.checked_sub(written as u64).ok_or(MALFORMED)?);
            if written == 0 && unread == self.input.len() {
                if due > 0 || unread > 0 || !self.output.is_empty() {
                    return Err(MALFORMED);
                }
                (self.due, self.input) = (None, Bytes::new());
            }
        }
        Ok(None)
    }

    /// Appends up to `room` bytes to the output, and tells how many.
    fn expand(&mut self, room: usize) -> Result<usize, ErrorKind> {
        if !self.is_compressed {
            let piece = self.input.split_to(room.min(self.input.len()));
            self.output.extend_from_slice(&piece);
            return Ok(piece.len());
        }
        let zstd = match &mut self.zstd {
            Some(zstd) => zstd,
            none => none.insert(Zstd::new().map_err(|error| ErrorKind::Io(error.into()))?),
        };
        let filled = self.output.len();
        self.output.resize(filled + room, 0);
        let status = zstd.run_on_buffers(&self.input, &mut self.output[filled..]);
        let status = status.map_err(|_| MALFORMED)?;
        self.input.advance(status.bytes_read);
        self.output.truncate(filled + status.bytes_written);
        Ok(status.bytes_written)
    }
}
