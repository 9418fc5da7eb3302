//! Files, standard input and live sources as one kind of thing.

use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use protocol::{Decoder, Event, FileSplitter, Position};

use super::range::Bound;
use crate::connection::Sql;
use crate::fake_replica::{BinlogStream, Start, StreamError};
use crate::gzip::{GzipReader, unpacked};
use crate::mysql::{RemoteBinlog, file_in_use_at};

/// The file name that positions give for standard input.
pub const STDIN: &str = "stdin";

/// Large enough to make system calls and handing over rare, small enough to stay in the cache.
pub const PIECE_SIZE: usize = 256 * 1024;
/// With nothing to hand over, only the cache counts. It has to hold two buffers of this size.
const OWN_PIECE_SIZE: usize = 64 * 1024;

pub enum Input {
    File { name: Arc<str>, content: Content },
    Live(Box<RemoteBinlog>),
}

pub enum Content {
    Path(PathBuf),
    Stdin,
    /// What a pipe held, kept to be read twice.
    Spooled(File),
}

pub enum Events {
    File(Box<FileEvents>),
    Live(Box<BinlogStream>),
}

pub struct FileEvents {
    pub pieces: FileSplitter<GzipReader>,
    pub decoder: Decoder,
    /// The input again, unless it is a regular file.
    pipe: Option<File>,
}

impl FileEvents {
    /// Whether reading on could wait for a writer, while earlier events are not yet printed.
    pub fn may_wait(&self) -> bool {
        let has_bytes = |pipe| rustix::io::ioctl_fionread(pipe).is_ok_and(|count| count > 0);
        self.pipe.as_ref().is_some_and(|pipe| !has_bytes(pipe))
    }

    /// Gives the decoder the next piece, or returns false at the end of the file.
    pub fn feed(&mut self) -> Result<bool> {
        let piece = self.pieces.next_piece(OWN_PIECE_SIZE)?;
        Ok(piece
            .map(|piece| self.decoder.feed(piece.into_batch()))
            .is_some())
    }
}

impl Input {
    /// The files, or else the source.
    pub fn list(
        paths: &[PathBuf],
        source: Option<&RemoteBinlog>,
        read_twice: bool,
    ) -> Result<Vec<Self>> {
        if let ([], Some(source)) = (paths, source) {
            return Ok(vec![Self::Live(Box::new(source.clone()))]);
        }
        paths
            .iter()
            .map(|path| Self::file(path, read_twice))
            .collect()
    }

    fn file(path: &Path, read_twice: bool) -> Result<Self> {
        let cannot_read = || format!("cannot read {}", path.display());
        let (name, mut content, is_pipe) = if path == Path::new("-") {
            (STDIN.into(), Content::Stdin, true)
        } else {
            let metadata = path.metadata().with_context(cannot_read)?;
            ensure!(
                !metadata.is_dir(),
                "{} is a folder; name the binlogs in it",
                path.display()
            );
            let name = log_name(&path.to_string_lossy()).into();
            (name, Content::Path(path.into()), !metadata.is_file())
        };
        if is_pipe && read_twice {
            let mut copy = tempfile::tempfile().context("cannot create a temporary file")?;
            io::copy(&mut content.open()?, &mut copy).with_context(cannot_read)?;
            content = Content::Spooled(copy);
        }
        Ok(Self::File { name, content })
    }

    /// `None` for a source.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::File { name, .. } => Some(name),
            Self::Live(_) => None,
        }
    }

    /// A source begins at `start`. A file begins at its beginning, and continues the one before.
    pub async fn open(&self, start: Option<&Bound>, before: Option<Events>) -> Result<Events> {
        Ok(match self {
            Self::File { name, content } => {
                let (file, cannot_read) = (content.open()?, || format!("cannot read {name}"));
                let pipe = match file.metadata().with_context(cannot_read)?.is_file() {
                    true => None,
                    false => Some(file.try_clone().with_context(cannot_read)?),
                };
                let bytes = unpacked(Box::new(file)).with_context(cannot_read)?;
                let mut decoder = match before {
                    Some(Events::File(before)) => before.decoder,
                    _ => Decoder::for_file(name.clone()),
                };
                decoder.next_file(name.clone());
                let pieces = FileSplitter::new(name.clone(), bytes);
                Events::File(Box::new(FileEvents {
                    pieces,
                    decoder,
                    pipe,
                }))
            }
            Self::Live(source) => {
                let start = match start {
                    Some(Bound::Position(position)) => Start::At(position.clone()),
                    Some(Bound::Time(time)) => {
                        let mut sql = Sql::connect(&source.endpoint).await?;
                        file_in_use_at(&mut sql, &**source, *time).await?
                    }
                    None => Start::Oldest,
                };
                let stream = BinlogStream::open(&source.endpoint, source.options.clone(), start);
                Events::Live(Box::new(stream.await.map_err(explain_rejection)?))
            }
        })
    }
}

/// The source's own words for an offset inside an event blame `max_allowed_packet`.
fn explain_rejection(error: StreamError) -> anyhow::Error {
    match &error {
        StreamError::Rejected {
            wanted: Start::At(start),
            ..
        } if start.offset > Position::FIRST_EVENT => {
            anyhow::anyhow!(
                "{error}; --from takes the start of a transaction, and --at an error's end_log_pos"
            )
        }
        _ => error.into(),
    }
}

impl Content {
    fn open(&self) -> Result<File> {
        Ok(match self {
            Self::Path(path) => {
                File::open(path).with_context(|| format!("cannot read {}", path.display()))?
            }
            Self::Stdin => io::stdin().as_fd().try_clone_to_owned()?.into(),
            Self::Spooled(copy) => {
                let mut copy = copy.try_clone()?;
                copy.rewind()?;
                copy
            }
        })
    }
}

/// The name by which the server knows the file at a path.
pub fn log_name(path: &str) -> &str {
    let name = path.rsplit_once('/').map_or(path, |(_, name)| name);
    name.strip_suffix(".gz").unwrap_or(name)
}

impl Events {
    pub async fn next(&mut self) -> Result<Option<&Event>> {
        match self {
            Self::File(file) => {
                while !file.decoder.advance()? {
                    if !file.feed()? {
                        return Ok(None);
                    }
                }
                Ok(Some(file.decoder.event()))
            }
            Self::Live(stream) => stream.next().await.map_err(explain_rejection),
        }
    }
}

/// Events that can be had without reading or waiting.
pub enum Buffered<'a> {
    File(&'a mut Decoder),
    Live(&'a mut BinlogStream),
}

impl Buffered<'_> {
    #[inline(always)]
    pub fn next(&mut self) -> Result<Option<&Event>> {
        Ok(match self {
            Self::File(decoder) => decoder.next_event()?,
            Self::Live(stream) => stream.next_buffered()?,
        })
    }
}
