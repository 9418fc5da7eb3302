//! Bytes that wait to be printed: in memory while they are few, then in an unnamed file.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

const MEMORY: usize = 1 << 20;

#[derive(Default)]
pub struct Spool {
    file: Option<File>,
    /// The bytes in the file. Those in `tail` come after them.
    written: u64,
    tail: Vec<u8>,
}

impl Spool {
    pub fn len(&self) -> u64 {
        self.written + self.tail.len() as u64
    }

    pub fn push(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.tail.extend_from_slice(bytes);
        if self.tail.len() >= MEMORY {
            let file = match &self.file {
                Some(file) => file,
                None => self.file.insert(tempfile::tempfile().map_err(explain)?),
            };
            file.write_all_at(&self.tail, self.written)
                .map_err(explain)?;
            self.written += self.tail.len() as u64;
            self.tail.clear();
        }
        Ok(())
    }

    pub fn truncate(&mut self, length: u64) {
        self.written = self.written.min(length);
        self.tail.truncate((length - self.written) as usize);
    }

    fn read(&self, range: Range<u64>) -> io::Result<Vec<u8>> {
        let in_file = self.written.min(range.end).saturating_sub(range.start);
        let mut bytes = vec![0; in_file as usize];
        if let Some(file) = &self.file {
            file.read_exact_at(&mut bytes, range.start)
                .map_err(explain)?;
        }
        let in_tail = |offset: u64| offset.saturating_sub(self.written) as usize;
        bytes.extend_from_slice(&self.tail[in_tail(range.start)..in_tail(range.end)]);
        Ok(bytes)
    }

    pub fn copy(&self, range: Range<u64>, mut to: impl Sink) -> io::Result<()> {
        let mut starts = range.clone().step_by(MEMORY);
        starts.try_for_each(|start| to(&self.read(start..range.end.min(start + MEMORY as u64))?))
    }

    /// Appends bytes that [`Self::copy_records_backwards`] keeps together.
    pub fn push_record(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.push(bytes)?;
        self.push(&(bytes.len() as u64).to_le_bytes())
    }

    /// For a spool that holds nothing but records.
    pub fn copy_records_backwards(&self, mut to: impl Sink) -> io::Result<()> {
        let mut end = self.len();
        while end > 0 {
            let window = self.read(end.saturating_sub(MEMORY as u64)..end)?;
            let mut rest = &window[..];
            while let Some((before, length)) = rest.split_last_chunk() {
                let length = u64::from_le_bytes(*length);
                let start = end - size_of::<u64>() as u64 - length;
                end = start;
                let Some(at) = before.len().checked_sub(length as usize) else {
                    self.copy(start..start + length, &mut to)?;
                    break;
                };
                to(&before[at..])?;
                rest = &before[..at];
            }
        }
        Ok(())
    }
}

pub trait Sink: FnMut(&[u8]) -> io::Result<()> {}

impl<F: FnMut(&[u8]) -> io::Result<()>> Sink for F {}

fn explain(error: io::Error) -> io::Error {
    let folder = std::env::temp_dir();
    io::Error::other(format!(
        "cannot keep the SQL in {}: {error}; set TMPDIR to a folder with room for it",
        folder.display()
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_of_any_size_come_back_last_first_less_those_taken_back() {
        let mut rng = fastrand::Rng::with_seed(3);
        let (mut spool, mut kept) = (Spool::default(), Vec::new());
        for fill in 0..120 {
            let most = *rng.choice(&[1, 9, 1000, MEMORY / 8, 2 * MEMORY]).unwrap();
            let record = vec![fill; rng.usize(..most)];
            kept.push((spool.len(), record.clone()));
            spool.push_record(&record).unwrap();
            if rng.u8(..8) == 0 {
                let first_dropped = kept.len().saturating_sub(rng.usize(1..4));
                spool.truncate(kept[first_dropped].0);
                kept.truncate(first_dropped);
            }
        }
        let mut copied = Vec::new();
        let collect = |bytes: &[u8]| io::Write::write_all(&mut copied, bytes);
        spool.copy_records_backwards(collect).unwrap();
        let expected: Vec<_> = kept.into_iter().rev().map(|(_, record)| record).collect();
        assert!(spool.file.is_some() && copied == expected.concat());
    }
}
