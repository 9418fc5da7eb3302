//! Lists past runs and reads their writes, one at a time.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::frame::{self, Frame, kind};
use super::{EXTENSION, RunHeader, SavedWrite};
use crate::record::StateDir;
use crate::suspects::error_log::LogLocation;
use crate::table::TableName;

/// What became of a saved write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteResult {
    Committed,
    RolledBack,
    /// The run or its connection ended around the commit.
    Unknown,
}

/// What a run wrote, or may have.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct RunSummary {
    pub rows: u64,
    pub tables: BTreeSet<TableName>,
}

/// A run's file, as far as it was written when it was opened.
pub struct RunFile {
    pub header: RunHeader,
    file: File,
    origin: LogLocation,
    /// Where the frames after the header begin, and where the file ends.
    start: u64,
    length: u64,
}

impl RunFile {
    /// The files of all runs, oldest first.
    pub fn list(state: &StateDir) -> Result<Vec<PathBuf>> {
        let directory = state.runs();
        let listed = fs::read_dir(&directory).and_then(|entries| {
            let paths = entries.map(|entry| Ok(entry?.path()));
            paths.collect::<io::Result<Vec<_>>>()
        });
        let mut paths = match listed {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            listed => listed.with_context(|| format!("cannot list {}", directory.display()))?,
        };
        paths.retain(|path| path.extension().is_some_and(|ending| ending == EXTENSION));
        paths.sort();
        Ok(paths)
    }

    /// `None` for the file of a run that ended before it had saved, and so written, anything.
    pub fn open(path: &Path) -> Result<Option<Self>> {
        Self::try_open(path).with_context(|| format!("cannot read {}", path.display()))
    }

    fn try_open(path: &Path) -> Result<Option<Self>> {
        let file = File::open(path)?;
        let length = file.metadata()?.len();
        let expected = [frame::SIGNATURE, frame::VERSION].concat();
        let mut opening = Vec::new();
        (&file)
            .take(expected.len() as u64)
            .read_to_end(&mut opening)?;
        let first = [frame::SIGNATURE, frame::FIRST_VERSION].concat();
        if !expected.starts_with(&opening) && !first.starts_with(&opening) {
            ensure!(
                opening.starts_with(frame::SIGNATURE),
                "it contains no saved rows"
            );
            bail!("its format needs a newer release of this program");
        }
        let start = expected.len() as u64;
        let Some(header) = frame::starting_at(&file, start, length)? else {
            return check_torn(&file, start, length).map(|()| None);
        };
        Ok(Some(RunFile {
            header: serde_json::from_slice(&header.payload)
                .ok()
                .context("its header is malformed")?,
            origin: LogLocation {
                path: path.to_string_lossy().into(),
                line: 0,
            },
            file,
            start: header.end,
            length,
        }))
    }

    pub fn size(&self) -> u64 {
        self.length
    }

    pub fn summary(&self) -> Result<RunSummary> {
        let mut summary = RunSummary::default();
        for write in self.newest_first()? {
            let (write, fate) = write?;
            for table in write
                .tables
                .into_iter()
                .filter(|_| fate != WriteResult::RolledBack)
            {
                summary.rows += table.changes.len() as u64;
                summary.tables.insert(table.name);
            }
        }
        Ok(summary)
    }

    /// Checks the whole file first, so that damage shows before anything is done with a part.
    pub fn newest_first(&self) -> Result<impl Iterator<Item = Result<(SavedWrite, WriteResult)>>> {
        let context = || format!("cannot read {}", self.origin);
        let mut end = self.intact_end().with_context(context)?;
        Ok(std::iter::from_fn(move || {
            let write = self.write_before(&mut end).with_context(context);
            if write.is_err() {
                end = self.start;
            }
            write.transpose()
        }))
    }

    fn intact_end(&self) -> Result<u64> {
        let mut end = self.start;
        while let Some(frame) = frame::starting_at(&self.file, end, self.length)? {
            end = frame.end;
        }
        check_torn(&self.file, end, self.length).map(|()| end)
    }

    fn write_before(&self, end: &mut u64) -> Result<Option<(SavedWrite, WriteResult)>> {
        let mut fate = WriteResult::Unknown;
        while *end > self.start {
            let Frame {
                kind,
                payload,
                start,
                ..
            } = frame::ending_at(&self.file, *end)?.context("it changed while being read")?;
            *end = start;
            match kind {
                kind::COMMITTED => fate = WriteResult::Committed,
                kind::ROLLED_BACK => fate = WriteResult::RolledBack,
                kind::WRITE => {
                    let write =
                        SavedWrite::decode(payload, &self.header.scope.channel, &self.origin);
                    let write =
                        write.ok_or_else(|| anyhow!("the write at byte {start} is malformed"));
                    return Ok(Some((write?, fate)));
                }
                _ => bail!("the entry at byte {start} needs a newer release of this program"),
            }
        }
        Ok(None)
    }
}

/// A crash tears only the end of a file. If a sound frame follows a bad one, the disk is at fault.
fn check_torn(file: &File, intact_end: u64, length: u64) -> Result<()> {
    let last = frame::ending_at(file, length)?;
    ensure!(
        last.is_none_or(|frame| frame.start < intact_end),
        "it is damaged at byte {intact_end}; restore it from a backup"
    );
    Ok(())
}
