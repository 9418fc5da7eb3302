//! Standard output, which only ever gets whole lines.

use std::io::{self, Write};

/// Output is written in pieces of about this size.
const WRITE_SIZE: usize = 64 * 1024;
/// The most that a worker holds for one piece of a file.
const HELD_SIZE: usize = 16 << 20;

pub struct Output {
    pub bytes: Vec<u8>,
    /// How much of `bytes` may be printed.
    ready: usize,
    limit: usize,
}

impl Output {
    pub fn printed() -> Self {
        Self {
            bytes: Vec::new(),
            ready: 0,
            limit: WRITE_SIZE,
        }
    }

    /// One that waits for [`Self::take_over`], and fails when it is full.
    pub fn held() -> Self {
        Self {
            limit: HELD_SIZE,
            ..Self::printed()
        }
    }

    pub fn is_full(&self) -> bool {
        self.ready >= self.limit
    }

    #[inline(always)]
    pub fn end_line(&mut self) -> io::Result<()> {
        self.write(b"\n")
    }

    /// Appends bytes, and counts all so far as ready to print.
    #[inline(always)]
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.bytes.extend_from_slice(bytes);
        self.ready = self.bytes.len();
        if self.is_full() {
            self.make_room()
        } else {
            Ok(())
        }
    }

    #[cold]
    fn make_room(&mut self) -> io::Result<()> {
        match self.limit {
            HELD_SIZE => Err(io::ErrorKind::OutOfMemory.into()),
            _ => self.flush(),
        }
    }

    pub fn add_lines(&mut self, lines: &str) {
        self.bytes.extend_from_slice(lines.as_bytes());
        self.ready = self.bytes.len();
    }

    pub fn drop_unfinished_line(&mut self) {
        self.bytes.truncate(self.ready);
    }

    /// Prints a held output after this one, and leaves it empty.
    pub fn take_over(&mut self, held: &mut Self) -> io::Result<()> {
        self.flush()?;
        held.flush()
    }

    pub fn flush(&mut self) -> io::Result<()> {
        let written = io::stdout().write_all(&self.bytes[..std::mem::take(&mut self.ready)]);
        self.bytes.clear();
        written.map_err(|error| {
            io::Error::new(error.kind(), format!("cannot write the output: {error}"))
        })
    }
}
