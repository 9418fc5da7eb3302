//! A source's binlog as a stream of bytes, read by the real decoder.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use protocol::{Decoder, Event, Gtid, MySqlGtidSet, Position};
use tokio::time::Instant;

use super::{Network, Socket};
use crate::fake_replica::DumpProgress;
use crate::server::{Binlog, Dump, Start, StreamError};
use crate::simulator::model::binlog::{self, set_position};
use crate::simulator::model::source::{Source, uuid};
use crate::simulator::setup::one_of;

const HEARTBEAT: Duration = Duration::from_secs(1);
const CANNOT_READ_BINLOG: u16 = 1236;

pub struct SourceBinlog(Socket);

impl SourceBinlog {
    pub fn new(network: &Arc<Network>, source: usize) -> Self {
        Self(Socket::new(network, Some(source)))
    }
}

#[async_trait]
impl Binlog for SourceBinlog {
    async fn follow(&self, start: Start) -> Result<Box<dyn Dump>, StreamError> {
        Ok(Box::new(Stream::open(self.0.another(), start, true).await?))
    }

    async fn read(&self, start: Start) -> Result<Box<dyn Dump>, StreamError> {
        Ok(Box::new(
            Stream::open(self.0.another(), start, false).await?,
        ))
    }
}

/// Like the real stream, it connects again when its dump is cut, and lets `progress` sort out what
/// is new.
struct Stream {
    socket: Socket,
    follows: bool,
    decoder: Decoder,
    progress: DumpProgress,
    /// `None` between connections.
    sender: Option<Sender>,
    last_sent: Instant,
}

/// The source's end of a dump.
struct Sender {
    /// It goes on in the files that it has open, even after a reset.
    resets: usize,
    file: usize,
    event: usize,
    excluded: MySqlGtidSet,
    /// It was asked to begin in the middle of an event.
    is_astray: bool,
}

impl Stream {
    async fn open(socket: Socket, start: Start, follows: bool) -> Result<Self, StreamError> {
        let mut stream = Self {
            socket,
            follows,
            decoder: Decoder::for_dump(),
            progress: DumpProgress::new(start),
            sender: None,
            last_sent: Instant::now(),
        };
        stream.connect().await?;
        Ok(stream)
    }

    async fn connect(&mut self) -> Result<(), StreamError> {
        let (mut socket, start) = (self.socket.another(), self.progress.start());
        let world = socket.request(&format!("dump from {start}")).await?;
        let source = &world.sources[self.socket.source.unwrap()];
        let (sender, at) = Sender::open(source, start, &self.socket)?;
        let mut opening = source.binlog().encoder(0).rotate(&at).unwrap();
        if sender.event > 0 {
            let mut format = source.binlog().files[sender.file].events[0].bytes.to_vec();
            set_position(&mut format, 0);
            opening.extend(format);
        }
        self.decoder.feed(Bytes::from(opening).into());
        self.sender = Some(sender);
        Ok(())
    }

    fn advance(&mut self) -> Result<bool, StreamError> {
        while self.decoder.advance()? {
            if self.progress.admit(self.decoder.event())? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns false at the end of a dump that does not wait.
    async fn receive(&mut self) -> Result<bool, StreamError> {
        let Some(sender) = &mut self.sender else {
            return self.connect().await.map(|()| true);
        };
        if sender.is_astray {
            let cause = self
                .socket
                .error(CANNOT_READ_BINLOG, "bogus data in log event");
            let wanted = self.progress.start().clone();
            return Err(StreamError::Rejected { wanted, cause });
        }
        let (mut socket, mut pause) = (self.socket.another(), Duration::from_millis(1));
        loop {
            {
                let Ok(mut world) = socket.request("read events").await else {
                    break;
                };
                let count = one_of(&mut world.rng, &[3, 20, 200, 200]);
                let source = &world.sources[self.socket.source.unwrap()];
                let binlog = &source.binlogs[sender.resets];
                let mut bytes = sender.send(binlog, count);
                if bytes.is_empty() && !self.follows {
                    return self.progress.confirm_start_reached().map(|()| false);
                }
                // The source ends a dump that it has lost the file of, once it logs again.
                let is_orphan = sender.resets < source.resets();
                if bytes.is_empty() && is_orphan && source.logged > source.before_reset {
                    break;
                }
                if bytes.is_empty() && self.last_sent.elapsed() >= HEARTBEAT {
                    bytes = binlog.encoder(0).heartbeat(&binlog.end()).unwrap();
                }
                if !bytes.is_empty() {
                    self.decoder.feed(Bytes::from(bytes).into());
                    self.last_sent = Instant::now();
                    return Ok(true);
                }
            }
            tokio::time::sleep(pause).await;
            pause = HEARTBEAT.min(pause * 2);
        }
        self.progress.interrupt(self.decoder.position());
        (self.decoder, self.sender) = (Decoder::for_dump(), None);
        Ok(true)
    }
}

impl Sender {
    fn open(
        source: &Source,
        start: &Start,
        errors: &Socket,
    ) -> Result<(Self, Position), StreamError> {
        let binlog = source.binlog();
        let (wanted, mut excluded) = (start.clone(), MySqlGtidSet::default());
        let error = |message| errors.error(CANNOT_READ_BINLOG, message);
        let mut files = binlog.files.iter();
        let (file, offset) = match start {
            Start::At(at) => (files.position(|file| file.name == at.file), at.offset),
            Start::Oldest => (Some(binlog.purged), Position::FIRST_EVENT),
            Start::AfterGtids(gtids) => {
                let mut own = MySqlGtidSet::default();
                for (uuid, tag, numbers) in
                    gtids.ranges().filter(|it| it.0 == uuid(source.server_id))
                {
                    own.insert_range(uuid, tag, numbers);
                }
                if !own.is_subset(&binlog.mysql_gtids) {
                    let cause = error("Replica has more GTIDs than the source has");
                    return Err(StreamError::Rejected { wanted, cause });
                }
                excluded = gtids.clone();
                let file = files.rposition(|file| file.previous_gtids.is_subset(gtids));
                (file, Position::FIRST_EVENT)
            }
        };
        let Some(file) = file.filter(|file| *file >= binlog.purged) else {
            let cause = error("Could not find first log file name in binary log index file");
            return Err(StreamError::Purged { wanted, cause });
        };
        let found = &binlog.files[file];
        if offset > found.size {
            let cause = error("impossible position");
            return Err(StreamError::Rejected { wanted, cause });
        }
        let event = found.events.partition_point(|event| event.offset < offset);
        let boundary = found.events.get(event).map_or(found.size, |it| it.offset);
        let sender = Self {
            is_astray: boundary != offset,
            resets: source.resets(),
            file,
            event,
            excluded,
        };
        Ok((sender, Position::new(found.name.clone(), offset)))
    }

    /// Up to `count` more events. None means that the log ends here.
    fn send(&mut self, binlog: &binlog::Binlog, count: usize) -> Vec<u8> {
        let (mut bytes, mut sent) = (Vec::new(), 0);
        while sent < count {
            if let Some(event) = binlog.files[self.file].events.get(self.event) {
                self.event += 1;
                if !matches!(event.gtid, Some(Gtid::MySql(it)) if self.excluded.contains(&it)) {
                    bytes.extend_from_slice(&event.bytes);
                    sent += 1;
                }
            } else if let Some(next) = binlog.files.get(self.file + 1) {
                (self.file, self.event) = (self.file + 1, 0);
                let start = Position::new(next.name.clone(), Position::FIRST_EVENT);
                bytes.extend(binlog.encoder(0).rotate(&start).unwrap());
            } else {
                break;
            }
        }
        bytes
    }
}

#[async_trait]
impl Dump for Stream {
    async fn next(&mut self) -> Result<Option<&Event>, StreamError> {
        while !self.advance()? {
            if !self.receive().await? {
                return Ok(None);
            }
        }
        Ok(Some(self.decoder.event()))
    }

    fn next_buffered(&mut self) -> Result<Option<&Event>, StreamError> {
        Ok(self.advance()?.then(|| self.decoder.event()))
    }

    async fn reposition(&mut self, start: Start) -> Result<(), StreamError> {
        *self = Self::open(self.socket.another(), start, self.follows).await?;
        Ok(())
    }
}
