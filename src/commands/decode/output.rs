//! Standard output, which only ever gets whole lines.

use std::io::{self, Write};
use std::mem;

/// Output is written in pieces of about this size.
const WRITE_SIZE: usize = 64 * 1024;
/// The most that a worker holds for one piece of a file.
const HELD_SIZE: usize = 16 << 20;

#[derive(Default)]
pub struct Output {
    /// The line being written. It comes after all that is ready.
    pub line: Vec<u8>,
    /// Its length only grows, so that [`Self::room`] seldom has to fill it with zeros.
    buffer: Vec<u8>,
    /// How much of `buffer` is to be printed.
    ready: usize,
    is_held: bool,
    has_overflowed: bool,
}

impl Output {
    /// One that waits for [`Self::append_held`], and fails when it is full.
    pub fn held() -> Self {
        Self {
            is_held: true,
            ..Self::default()
        }
    }

    pub fn has_overflowed(&self) -> bool {
        self.has_overflowed
    }

    pub fn end_line(&mut self) -> io::Result<()> {
        let mut line = mem::take(&mut self.line);
        line.push(b'\n');
        self.write(&line)?;
        line.clear();
        self.line = line;
        Ok(())
    }

    #[inline]
    pub fn write(&mut self, lines: &[u8]) -> io::Result<()> {
        if lines.len() >= WRITE_SIZE && !self.is_held {
            return self.flush().and_then(|()| print(lines));
        }
        self.room(lines.len())?.copy_from_slice(lines);
        self.keep(lines.len());
        Ok(())
    }

    /// A place to write lines into, of which [`Self::keep`] then takes the first bytes.
    #[inline]
    pub fn room(&mut self, size: usize) -> io::Result<&mut [u8]> {
        if self.is_held && self.ready + size > HELD_SIZE {
            self.has_overflowed = true;
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        if !self.is_held && self.ready >= WRITE_SIZE {
            self.flush()?;
        }
        let end = self.ready + size;
        if self.buffer.len() < end {
            self.buffer.resize(end, 0);
        }
        Ok(&mut self.buffer[self.ready..end])
    }

    #[inline]
    pub fn keep(&mut self, length: usize) {
        self.ready += length;
    }

    /// Prints a held output after this one, and leaves it empty.
    pub fn append_held(&mut self, held: &mut Self) -> io::Result<()> {
        self.flush()?;
        held.flush()
    }

    pub fn flush(&mut self) -> io::Result<()> {
        print(&self.buffer[..mem::take(&mut self.ready)])
    }
}

fn print(lines: &[u8]) -> io::Result<()> {
    let written = io::stdout().write_all(lines);
    written
        .map_err(|error| io::Error::new(error.kind(), format!("cannot write the output: {error}")))
}
