//! MariaDB's zlib compression of events and of column values.

use bytes::BytesMut;
use zlib_rs::{Inflate, InflateFlush, Status};

use crate::ErrorKind;
use crate::cursor::Cursor;

const MALFORMED: ErrorKind = ErrorKind::Malformed("compressed data");
const FIRST_STEP: usize = 64 * 1024;

/// Keeps zlib's state between uses, as it is costly to set up.
#[derive(Default)]
pub(crate) struct Inflater(Option<Inflate>);

impl Inflater {
    /// Appends the expansion of `packed` to `out`.
    ///
    /// ```text
    /// 1     1000 RLLL: R = no zlib header, L = bytes of the size
    /// L     expanded size, big-endian
    /// rest  deflate stream
    /// ```
    pub fn expand(
        &mut self,
        packed: &[u8],
        limit: usize,
        out: &mut BytesMut,
    ) -> Result<(), ErrorKind> {
        let mut input = Cursor(packed);
        let header = input.u8().filter(|byte| byte >> 4 == 8).ok_or(MALFORMED)?;
        let size = input.big(usize::from(header & 7)).ok_or(MALFORMED)?;
        if size > limit as u64 {
            return Err(ErrorKind::TooLarge { size, limit });
        }
        let zlib = self.0.get_or_insert_with(|| Inflate::new(true, 15));
        zlib.reset(header & 8 == 0);

        let base = out.len();
        loop {
            let (read, written) = (zlib.total_in() as usize, zlib.total_out() as usize);
            // The size is only a claim, so room doubles with what has really come out.
            // The extra byte exposes a stream that is longer than it claims.
            let room = (size as usize + 1 - written).min(written.max(FIRST_STEP));
            out.resize(base + written + room, 0);
            let target = &mut out[base + written..];
            let status = zlib.decompress(&input.0[read..], target, InflateFlush::NoFlush);
            let stalled = zlib.total_in() == read as u64 && zlib.total_out() == written as u64;
            match status {
                Ok(Status::StreamEnd) if zlib.total_out() == size => {
                    out.truncate(base + size as usize);
                    return Ok(());
                }
                Ok(Status::Ok | Status::BufError) if !stalled && zlib.total_out() <= size => {}
                _ => return Err(MALFORMED),
            }
        }
    }
}
