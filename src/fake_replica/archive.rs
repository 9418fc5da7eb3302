//! Archived binlogs that stand in for purged ones.
//!
//! A file is trusted only if it carries the source's server id, and the file after it, archived or
//! on the source, begins where it ends.

use std::fmt::Display;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use protocol::{Batch, Body, Event, EventType, FileReader, FileSplitter, MySqlGtidSet};

use super::gtids::GtidHistory;
use super::{StreamCounters, StreamError};
use crate::gzip::{GzipReader, unpacked};

const READ_SIZE: usize = 256 * 1024;
/// How far apart, in seconds, the two events of one rotation may be stamped.
const ROTATION_SLACK: u32 = 60;

/// The archived copy of a binlog, under its own name or with `.gz`.
pub fn find(directory: &Path, file: &str) -> Option<PathBuf> {
    // The name comes from a server or a log, and must not lead out of the directory.
    let file = Path::new(file).file_name()?.to_str()?;
    [file.to_owned(), format!("{file}.gz")]
        .into_iter()
        .map(|name| directory.join(name))
        .find(|path| path.exists())
}

/// The archived file to begin with in place of the source's oldest: the first of those that lead
/// up to it, or the last that has all which `after` does not cover.
pub fn first_needed(
    directory: &Path,
    oldest: &str,
    after: Option<&MySqlGtidSet>,
) -> Result<Option<Arc<str>>, StreamError> {
    let mut first = None;
    while let Some(file) = neighbour(first.as_deref().unwrap_or(oldest), -1)
        && let Some(path) = find(directory, &file)
    {
        if let Some(after) = after
            && opening_history(&path, &file)?.is_some_and(|earlier| earlier.is_within(after))
        {
            return Ok(Some(file));
        }
        first = Some(file);
    }
    Ok(first.filter(|_| after.is_none()))
}

fn opening_history(path: &Path, file: &str) -> Result<Option<GtidHistory>, StreamError> {
    let mut reader = FileReader::new(file, open(path)?);
    while let Some(event) = reader.next_event().map_err(|error| unusable(path, error))?
        && event.begins().is_none()
    {
        if let Some(history) = GtidHistory::stated_in(event.body()) {
            return Ok(Some(history));
        }
    }
    Ok(None)
}

fn neighbour(file: &str, step: i32) -> Option<Arc<str>> {
    let (stem, number) = file.rsplit_once('.')?;
    let number = number.parse::<u32>().ok()?.checked_add_signed(step)?;
    Some(format!("{stem}.{number:06}").into())
}

fn open(path: &Path) -> Result<GzipReader, StreamError> {
    let file = File::open(path).and_then(|file| unpacked(Box::new(file)));
    file.map_err(|error| unusable(path, error))
}

fn unusable(path: &Path, problem: impl Display) -> StreamError {
    StreamError::Archive {
        path: path.to_owned(),
        problem: problem.to_string(),
    }
}

pub struct ArchivedFile {
    pieces: FileSplitter<GzipReader>,
    source_id: u32,
    ending: FileEnding,
}

/// How an archived file ends, to be held against how the next begins.
pub struct FileEnding {
    path: PathBuf,
    pub next: Arc<str>,
    history: Option<GtidHistory>,
    closing: Closing,
}

#[derive(Clone, Copy, PartialEq)]
enum Closing {
    /// The server crashed, or the copy was taken too early.
    Missing,
    Shutdown,
    Rotation {
        timestamp: u32,
    },
}

impl ArchivedFile {
    pub fn open(path: PathBuf, file: &str, source_id: u32) -> Result<Self, StreamError> {
        let next = neighbour(file, 1)
            .ok_or_else(|| unusable(&path, "its name does not end in a number"))?;
        Ok(Self {
            pieces: FileSplitter::new(file, open(&path)?),
            source_id,
            ending: FileEnding {
                path,
                next,
                history: None,
                closing: Closing::Missing,
            },
        })
    }

    /// The next events, or `None` at the end. It blocks for one read of a local file.
    pub fn read(&mut self, counters: &StreamCounters) -> Result<Option<Batch>, StreamError> {
        let piece = self.pieces.next_piece(READ_SIZE);
        let piece = piece.map_err(|error| unusable(&self.ending.path, error))?;
        Ok(piece.map(|piece| {
            counters.bytes.inc_by(piece.size() as u64);
            piece.into_batch()
        }))
    }

    /// Sees every event of the file, delivered or not.
    pub fn inspect(&mut self, event: &Event) -> Result<(), StreamError> {
        let (ending, header) = (&mut self.ending, event.header());
        match event.body() {
            Body::FormatDescription(_) if header.server_id != self.source_id => {
                let problem = format!(
                    "server {} wrote it, and the source is server {}",
                    header.server_id, self.source_id
                );
                return Err(unusable(&ending.path, problem));
            }
            Body::Rotate(next) if next.file != ending.next => {
                return Err(unusable(
                    &ending.path,
                    format!("it leads to {}, so it has been renamed", next.file),
                ));
            }
            Body::Rotate(_) => {
                ending.closing = Closing::Rotation {
                    timestamp: header.timestamp,
                }
            }
            _ if header.event_type == EventType::STOP => ending.closing = Closing::Shutdown,
            body if ending.history.is_none() => ending.history = GtidHistory::stated_in(body),
            _ => {}
        }
        if let (Some(history), Some(_)) = (&mut ending.history, event.ends())
            && let Some(gtid) = event.transaction().and_then(|transaction| transaction.gtid)
        {
            history.add(gtid);
        }
        Ok(())
    }

    pub fn into_ending(self) -> FileEnding {
        self.ending
    }
}

impl FileEnding {
    /// Looks at the first events of the next file, and says when they have settled the matter.
    pub fn check(&self, event: &Event) -> Result<bool, StreamError> {
        let own = self.history.as_ref().filter(|history| !history.is_empty());
        let fits = match (own, event.body()) {
            // Without GTIDs there is only the closing event to go by.
            (None, Body::FormatDescription(_)) => match self.closing {
                Closing::Missing => false,
                Closing::Shutdown => true,
                Closing::Rotation { timestamp } => {
                    timestamp.abs_diff(event.header().timestamp) <= ROTATION_SLACK
                }
            },
            (Some(own), body) if let Some(next) = GtidHistory::stated_in(body) => {
                own.leads_to(&next)
            }
            _ if event.begins().is_some() => false,
            _ => return Ok(false),
        };
        if fits {
            return Ok(true);
        }
        let reason = match self.closing {
            Closing::Missing => "the copy may have been taken before the file was complete",
            _ => "it is another server's, or from before the source's binlog was reset",
        };
        Err(unusable(
            &self.path,
            format!("{} does not begin where it ends; {reason}", self.next),
        ))
    }
}
