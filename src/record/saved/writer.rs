//! Appends to the file of the present run.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};

use super::frame::{self, kind};
use super::{EXTENSION, RunHeader, RunId, SavedWrite, WriteTarget};
use crate::record::state::{create_directory, sync_parent};
use crate::record::{ChannelId, StateDir};

/// A process that lives longer goes on as a new run, so that old rows can be archived by the file.
const LONGEST_RUN: SignedDuration = SignedDuration::from_hours(24);

/// The saved rows of one run. A run that saves nothing leaves no file.
pub struct SavedRows {
    header: RunHeader,
    directory: PathBuf,
    path: PathBuf,
    file: Option<File>,
    /// The end of the last whole frame.
    length: u64,
}

impl SavedRows {
    pub fn new(state: &StateDir, scope: &ChannelId, target: WriteTarget) -> Self {
        let started = Timestamp::now();
        let run = RunId::started_at(started);
        SavedRows {
            directory: state.runs(),
            path: state.runs().join(format!("{run}.{EXTENSION}")),
            header: RunHeader {
                run,
                started,
                scope: scope.clone(),
                target,
            },
            file: None,
            length: 0,
        }
    }

    pub fn run(&self) -> &RunId {
        &self.header.run
    }

    /// The run's file, once it holds anything.
    pub fn path(&self) -> Option<&Path> {
        (self.length > 0).then_some(&self.path)
    }

    /// Returns once the rows are durable; only then may their transaction commit. After a failure
    /// the file is as it was, and the call can be repeated.
    pub fn save(&mut self, write: &SavedWrite) -> Result<()> {
        let now = Timestamp::now();
        if now.duration_since(self.header.started) > LONGEST_RUN {
            (self.header.run, self.header.started) = (RunId::started_at(now), now);
            self.path = self
                .directory
                .join(format!("{}.{EXTENSION}", self.header.run));
            (self.file, self.length) = (None, 0);
        }
        let outcome = self.try_save(write);
        if outcome.is_err() && self.length == 0 && self.file.take().is_some() {
            // It is empty, and a full disk would collect one for each attempt.
            let _ = std::fs::remove_file(&self.path);
        }
        outcome.with_context(|| {
            format!(
                "cannot save rows to {}, so they stay as they are; \
                 make room there or name another --state-dir",
                self.path.display()
            )
        })
    }

    /// Notes that the last saved write has committed.
    pub fn committed(&mut self) {
        self.mark(kind::COMMITTED);
    }

    /// Notes that the last saved write has certainly not committed.
    pub fn rolled_back(&mut self) {
        self.mark(kind::ROLLED_BACK);
    }

    /// A mark is not synced and may fail: without one, `undo` judges by the rows that it finds.
    fn mark(&mut self, kind: u8) {
        let mut bytes = Vec::new();
        let framed = frame::push(&mut bytes, kind, |_| Ok(()));
        if let Err(error) = framed.and_then(|()| self.append(&bytes, |_| Ok(()))) {
            tracing::warn!("cannot mark a write in {}: {error}", self.path.display());
        }
    }

    fn try_save(&mut self, write: &SavedWrite) -> io::Result<()> {
        if self.file.is_none() || !self.path.try_exists()? {
            // Rows appended to a file that the operator has moved away or deleted would be lost.
            create_directory(&self.directory)?;
            let mut options = File::options();
            let file = options
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(&self.path)?;
            (self.file, self.length) = (Some(file), 0);
        }
        let mut bytes = Vec::new();
        if self.length == 0 {
            sync_parent(&self.path)?;
            bytes.extend([frame::SIGNATURE, frame::VERSION].concat());
            frame::push(&mut bytes, kind::HEADER, |out| {
                Ok(serde_json::to_writer(out, &self.header)?)
            })?;
        }
        frame::push(&mut bytes, kind::WRITE, |out| write.encode(out))?;
        self.append(&bytes, File::sync_data)
    }

    pub(super) fn append(
        &mut self,
        bytes: &[u8],
        sync: impl FnOnce(&File) -> io::Result<()>,
    ) -> io::Result<()> {
        let file = self.file.as_ref().ok_or(io::ErrorKind::NotFound)?;
        let written = file
            .write_all_at(bytes, self.length)
            .and_then(|()| sync(file));
        match written {
            Ok(()) => self.length += bytes.len() as u64,
            // Should this fail too, the remains read as a torn tail until they are overwritten.
            Err(_) => drop(file.set_len(self.length)),
        }
        written
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::RunFile;

    #[test]
    fn a_run_of_over_a_day_goes_on_in_a_new_file() {
        let directory = tempfile::tempdir().unwrap();
        let state = StateDir::new(directory.path());
        let mut saved = SavedRows::new(&state, &ChannelId::new("replica", ""), WriteTarget::Local);
        let write = SavedWrite {
            time: Timestamp::now(),
            errors: Vec::new(),
            tables: Vec::new(),
        };
        for hours_since_last in [0, 23, 2, 1] {
            saved.header.started -= SignedDuration::from_hours(hours_since_last);
            saved.save(&write).unwrap();
            saved.committed();
        }
        let paths = RunFile::list(&state).unwrap();
        assert_eq!(paths.last().map(PathBuf::as_path), saved.path());
        let writes = paths.iter().map(|path| {
            let run = RunFile::open(path).unwrap().unwrap();
            assert!(path.ends_with(format!("{}.{EXTENSION}", run.header.run)));
            run.newest_first().unwrap().map(Result::unwrap).count()
        });
        assert_eq!(writes.collect::<Vec<_>>(), [2, 2]);
    }
}
