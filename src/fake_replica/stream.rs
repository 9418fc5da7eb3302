//! The source's binlog as one unbroken sequence of events.

use std::mem;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff};
use futures_util::future::BoxFuture;
use protocol::{Decoder, Event, Position};

use super::archive::{self, ArchivedFile, FileEnding};
use super::dump::DumpConnection;
use super::progress::DumpProgress;
use super::server_id::ServerIds;
use super::{Persistence, Start, StreamError, StreamOptions};
use crate::connection::{Failure, SqlError, reconnect_delays};
use crate::settings::Endpoint;

/// Reading this far is quicker than a new connection.
const SHORT_DISTANCE: u64 = 4 << 20;

/// Every method is cancel-safe. After an error, only [`BinlogStream::reposition`] is of use.
pub struct BinlogStream {
    endpoint: Endpoint,
    options: StreamOptions,
    server_ids: Option<ServerIds>,
    input: Input,
    decoder: Decoder,
    progress: DumpProgress,
    /// The archived file just read, until the next file has been seen to follow it.
    ending: Option<FileEnding>,
    /// Set while the source's oldest file is looked up, to see what the archive has before it.
    lookup: Option<Lookup>,
    retries: Retries,
}

enum Input {
    Closed,
    Failed,
    /// The mutex is never locked. It only makes the stream `Sync`.
    Connecting(Mutex<BoxFuture<'static, Result<DumpConnection, StreamError>>>),
    Source(Box<DumpConnection>),
    Archive(Box<ArchivedFile>),
}

enum Lookup {
    Oldest,
    /// The source has purged what a start by GTID needs. This is its error.
    Gtids(StreamError),
}

/// What has gone wrong since the last event was delivered.
#[derive(Default)]
struct Retries {
    delays: Option<ExponentialBackoff>,
    timeouts: u32,
    /// Kept across events: the previous dump was ended by the source, and not cut.
    ended_once: bool,
    /// The operator has been told that a dump would cause a purge.
    spares_binlog: bool,
}

impl BinlogStream {
    /// Returns once the source has begun to answer.
    pub async fn open(
        endpoint: &Endpoint,
        options: StreamOptions,
        start: Start,
    ) -> Result<Self, StreamError> {
        if let Some(directory) = &options.binlog_dir
            && let Err(error) = directory.read_dir()
        {
            return Err(StreamError::Archive {
                path: directory.clone(),
                problem: error.to_string(),
            });
        }
        let mut stream = Self {
            endpoint: endpoint.clone(),
            options,
            server_ids: None,
            input: Input::Closed,
            decoder: Decoder::for_dump(),
            progress: DumpProgress::new(Start::Oldest),
            ending: None,
            lookup: None,
            retries: Retries::default(),
        };
        stream.reposition(start).await?;
        Ok(stream)
    }

    /// Goes on from somewhere else, forwards or back.
    pub async fn reposition(&mut self, start: Start) -> Result<(), StreamError> {
        let reads_on = matches!(&start, Start::At(position) if self.can_read_on_to(position));
        self.lookup = (matches!(start, Start::Oldest) && self.options.binlog_dir.is_some())
            .then_some(Lookup::Oldest);
        self.progress = DumpProgress::new(start);
        self.retries = Retries::default();
        if !reads_on {
            (self.input, self.decoder, self.ending) = (Input::Closed, Decoder::for_dump(), None);
            self.fill().await?;
        }
        Ok(())
    }

    fn can_read_on_to(&self, target: &Position) -> bool {
        let here = self.decoder.position();
        let ahead = target.file == here.file
            && target.offset > here.offset
            && self.progress.excluded().is_none();
        match self.input {
            Input::Archive(_) => ahead,
            // A dump that ends may have done so before the target was written.
            Input::Source(_) => {
                ahead && self.options.follow && target.offset - here.offset <= SHORT_DISTANCE
            }
            Input::Closed | Input::Failed | Input::Connecting(_) => false,
        }
    }

    /// The next event, heartbeats included. Without `follow` it is `None` at the end of the log,
    /// and a further call looks again.
    pub async fn next(&mut self) -> Result<Option<&Event>, StreamError> {
        while !self.advance()? {
            if !self.fill().await? {
                return Ok(None);
            }
        }
        Ok(Some(self.decoder.event()))
    }

    /// The next event if it has already been received. Hot loops call this until it gives `None`.
    #[inline]
    pub fn next_buffered(&mut self) -> Result<Option<&Event>, StreamError> {
        Ok(self.advance()?.then(|| self.decoder.event()))
    }

    /// Where the log goes on after the events read so far, once the source has said so.
    pub fn position(&self) -> Option<&Position> {
        match self.progress.start() {
            _ if !self.progress.is_catching_up() => Some(self.decoder.position()),
            Start::At(position) => Some(position),
            _ => None,
        }
    }

    #[inline]
    fn advance(&mut self) -> Result<bool, StreamError> {
        self.advance_to_new_event().inspect_err(|_| {
            // Going on would pass over the event at fault.
            self.close();
            self.input = Input::Failed;
        })
    }

    #[inline]
    fn advance_to_new_event(&mut self) -> Result<bool, StreamError> {
        while self.decoder.advance()? {
            if self.lookup.is_some() {
                self.finish_lookup()?;
                continue;
            }
            let event = self.decoder.event();
            if let Input::Archive(file) = &mut self.input {
                file.inspect(event)?;
            }
            if let Some(ending) = &self.ending
                && ending.check(event)?
            {
                self.ending = None;
            }
            if self.progress.admit(event)? {
                (self.retries.delays, self.retries.timeouts) = (None, 0);
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The first event of a dump has named the source's oldest file.
    #[cold]
    fn finish_lookup(&mut self) -> Result<(), StreamError> {
        let oldest = self.decoder.position().file.clone();
        let first = match &self.options.binlog_dir {
            Some(directory) => archive::first_needed(directory, &oldest, self.progress.excluded())?,
            None => None,
        };
        self.close();
        match (first, self.lookup.take()) {
            (None, Some(Lookup::Gtids(purged))) => return Err(purged),
            (first, _) => self.progress.jump_to(first.unwrap_or(oldest)),
        }
        Ok(())
    }

    /// Gives the decoder more events, or returns `false` at the end of the log.
    async fn fill(&mut self) -> Result<bool, StreamError> {
        loop {
            let batch = match &mut self.input {
                Input::Closed => {
                    self.connect(Duration::ZERO);
                    continue;
                }
                Input::Failed => return Err(StreamError::Failed),
                Input::Connecting(attempt) => {
                    match attempt
                        .get_mut()
                        .unwrap_or_else(PoisonError::into_inner)
                        .await
                    {
                        Ok(connection) => self.adopt(connection),
                        Err(error) => self.recover(error)?,
                    }
                    continue;
                }
                Input::Source(connection) => {
                    // A source is also silent while it searches its files, so patience grows.
                    let limit = self.options.silence_limit * (1 + self.retries.timeouts.min(10));
                    match connection.read(limit, &self.options.counters).await {
                        Ok(Some(batch)) => batch,
                        Ok(None) => {
                            let log_end = connection.log_end.take();
                            if self.dump_ended(log_end)? {
                                return Ok(false);
                            }
                            continue;
                        }
                        Err(failure) => {
                            self.dump_failed(failure)?;
                            continue;
                        }
                    }
                }
                Input::Archive(file) => {
                    tokio::task::yield_now().await;
                    match file.read(&self.options.counters)? {
                        Some(batch) => batch,
                        None => {
                            self.leave_archived_file()?;
                            continue;
                        }
                    }
                }
            };
            self.decoder.feed(batch);
            return Ok(true);
        }
    }

    fn connect(&mut self, delay: Duration) {
        let (endpoint, options, server_ids) =
            (self.endpoint.clone(), self.options.clone(), self.server_ids);
        let start = if self.lookup.is_some() {
            Start::Oldest
        } else {
            self.progress.start().clone()
        };
        self.input = Input::Connecting(Mutex::new(Box::pin(async move {
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            DumpConnection::open(&endpoint, &options, server_ids, &start).await
        })));
    }

    fn adopt(&mut self, connection: DumpConnection) {
        if self.retries.delays.is_some() {
            self.options.counters.reconnects.inc();
            tracing::info!(
                "reconnected to {}, reading on from {}",
                self.endpoint,
                self.progress.start()
            );
        }
        self.retries.spares_binlog = false;
        self.server_ids = Some(connection.server_ids);
        self.options.source = Some(connection.source.clone());
        self.input = Input::Source(Box::new(connection));
    }

    /// Drops the input, and notes where the next must begin.
    fn close(&mut self) -> Input {
        self.progress.interrupt(self.decoder.position());
        self.decoder = Decoder::for_dump();
        mem::replace(&mut self.input, Input::Closed)
    }

    /// Whether this is the end of the log. A dump that is killed, or whose server shuts down, ends
    /// with the same packet. Where the true end is not known, a second dump has to agree.
    fn dump_ended(&mut self, log_end: Option<Position>) -> Result<bool, StreamError> {
        let is_short = log_end.as_ref().map(|end| self.decoder.position() < end);
        // The last transactions may be ones that a start by GTID leaves out.
        let is_short = is_short.filter(|is_short| !is_short || self.progress.excluded().is_none());
        if self.options.follow || self.progress.is_inside_transaction() || is_short == Some(true) {
            return self.dump_failed(Failure::Closed).map(|()| false);
        }
        let is_end = is_short == Some(false) || self.retries.ended_once;
        self.retries.ended_once = !is_end;
        if is_end {
            self.progress.confirm_start_reached()?;
        }
        self.close();
        Ok(is_end)
    }

    fn dump_failed(&mut self, failure: Failure) -> Result<(), StreamError> {
        let input = self.close();
        self.retries.ended_once = false;
        self.retries.timeouts += u32::from(matches!(failure, Failure::TimedOut(_)));
        let cause = SqlError::new(&self.endpoint, failure);
        let error = match input {
            Input::Source(connection) => connection.explain(cause, self.progress.start().clone()),
            _ => Some(cause.into()),
        };
        error.map_or(Ok(()), |error| self.recover(error))
    }

    /// Sets up another way to go on, or gives the error back.
    fn recover(&mut self, error: StreamError) -> Result<(), StreamError> {
        self.input = Input::Closed;
        match &error {
            StreamError::Connection(cause) if cause.is_connection_lost() => {
                let Some(delay) = self.next_delay() else {
                    return Err(error);
                };
                tracing::warn!("{cause}; reconnecting in {:.1} s", delay.as_secs_f32());
                self.connect(delay);
            }
            StreamError::WouldPurge(risk) if self.options.persistence == Persistence::Endless => {
                let Some(delay) = self.next_delay() else {
                    return Err(error);
                };
                if !mem::replace(&mut self.retries.spares_binlog, true) {
                    tracing::warn!("{risk}; reading goes on once that is over");
                }
                self.connect(delay);
            }
            StreamError::Purged {
                wanted: Start::At(position),
                ..
            } => {
                let found = self
                    .options
                    .binlog_dir
                    .as_ref()
                    .and_then(|directory| archive::find(directory, &position.file));
                let (Some(path), Some(source)) = (found, &self.options.source) else {
                    return Err(error);
                };
                tracing::info!(
                    "the source has purged {}; reading {}",
                    position.file,
                    path.display()
                );
                self.input = Input::Archive(Box::new(ArchivedFile::open(
                    path,
                    &position.file,
                    source.server_id,
                )?));
                self.decoder = Decoder::for_file(position.file.clone());
            }
            StreamError::Purged {
                wanted: Start::AfterGtids(_),
                ..
            } if self.options.binlog_dir.is_some() && self.lookup.is_none() => {
                self.lookup = Some(Lookup::Gtids(error));
            }
            _ => return Err(error),
        }
        Ok(())
    }

    fn next_delay(&mut self) -> Option<Duration> {
        let delays = match self.options.persistence {
            // An address at which no server has answered yet is more likely wrong than down.
            _ if self.options.source.is_none() => return None,
            Persistence::Bounded if self.retries.timeouts > 2 => return None,
            Persistence::Bounded => reconnect_delays().with_max_times(12),
            Persistence::Endless => reconnect_delays().without_max_times(),
        };
        self.retries
            .delays
            .get_or_insert_with(|| delays.build())
            .next()
    }

    fn leave_archived_file(&mut self) -> Result<(), StreamError> {
        self.progress.confirm_start_reached()?;
        if let Input::Archive(file) = self.close() {
            let ending = file.into_ending();
            self.progress.jump_to(ending.next.clone());
            self.ending = Some(ending);
        }
        Ok(())
    }
}
