//! An append-only store that keeps row images out of memory once there are many.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::{Mutex, PoisonError};

use bytes::Bytes;

const MEMORY_LIMIT: usize = 4 << 20;
const READ_AHEAD: u64 = 128 << 10;

/// Where one record lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SpoolRange {
    pub offset: u64,
    pub len: u32,
}

#[derive(Default)]
pub struct Spool {
    /// Has no name, so it vanishes with the process.
    file: Option<File>,
    file_len: u64,
    tail: Vec<u8>,
    ahead: Mutex<ReadAhead>,
}

/// Spares a system call for each record, while they are read in the order they were written.
#[derive(Default)]
struct ReadAhead {
    offset: u64,
    bytes: Vec<u8>,
    /// Where the latest read ended.
    next: u64,
}

impl ReadAhead {
    fn read(
        &mut self,
        file: &File,
        file_len: u64,
        offset: u64,
        record: &mut [u8],
    ) -> io::Result<()> {
        let end = offset + record.len() as u64;
        let follows = std::mem::replace(&mut self.next, end) == offset;
        if offset < self.offset || end > self.offset + self.bytes.len() as u64 {
            if !follows || end - offset > READ_AHEAD {
                return file.read_exact_at(record, offset);
            }
            let mut bytes = std::mem::take(&mut self.bytes);
            bytes.resize(READ_AHEAD.min(file_len - offset) as usize, 0);
            file.read_exact_at(&mut bytes, offset)?;
            (self.offset, self.bytes) = (offset, bytes);
        }
        record.copy_from_slice(&self.bytes[(offset - self.offset) as usize..][..record.len()]);
        Ok(())
    }
}

impl Spool {
    /// Stores the parts as one record.
    pub fn append(&mut self, parts: &[&[u8]]) -> io::Result<SpoolRange> {
        let len: usize = parts.iter().map(|part| part.len()).sum();
        let extent = SpoolRange {
            offset: self.size(),
            len: u32::try_from(len).map_err(io::Error::other)?,
        };
        if self.tail.len() + len <= MEMORY_LIMIT {
            parts.iter().for_each(|it| self.tail.extend_from_slice(it));
            return Ok(extent);
        }
        let file = match &mut self.file {
            Some(file) => file,
            unopened => unopened.insert(tempfile::tempfile()?),
        };
        // It goes straight to the file, so that a huge record is never copied.
        for part in std::iter::once(&&self.tail[..]).chain(parts) {
            file.write_all(part)?;
        }
        self.file_len += (self.tail.len() + len) as u64;
        self.tail.clear();
        Ok(extent)
    }

    pub fn size(&self) -> u64 {
        self.file_len + self.tail.len() as u64
    }

    pub fn read(&self, extent: SpoolRange) -> io::Result<Bytes> {
        let mut record = vec![0; extent.len as usize];
        match (extent.offset.checked_sub(self.file_len), &self.file) {
            (None, Some(file)) => {
                let mut ahead = self.ahead.lock().unwrap_or_else(PoisonError::into_inner);
                ahead.read(file, self.file_len, extent.offset, &mut record)?;
            }
            (start, _) => {
                let start = start.unwrap_or_default() as usize;
                record.copy_from_slice(&self.tail[start..][..extent.len as usize]);
            }
        }
        Ok(record.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_records_read_back_in_any_order() {
        let mut spool = Spool::default();
        let record = |number: usize| number.to_le_bytes().repeat(1 + number % 90);
        let extents: Vec<_> = (0..30_000)
            .map(|number| spool.append(&[&record(number)]).unwrap())
            .collect();
        let all = 0..extents.len();
        for number in all.clone().chain(all.clone().rev()).chain(all.step_by(7)) {
            assert!(spool.read(extents[number]).unwrap() == record(number));
        }
    }

    #[test]
    fn records_read_back_from_memory_and_from_disk() {
        let mut spool = Spool::default();
        let record = |number: u8| vec![number; MEMORY_LIMIT / 3 + usize::from(number)];
        let extents: Vec<_> = (0..8)
            .map(|number| spool.append(&[&record(number)]).unwrap())
            .collect();
        assert!(spool.file.is_some() && !spool.tail.is_empty());
        for (number, extent) in (0..).zip(extents) {
            assert!(spool.read(extent).unwrap() == record(number));
        }
    }
}
