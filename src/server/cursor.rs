//! The source's binlog as something that can be wound back.
//!
//! One stream stays open. Recent events are kept, so that going back a little costs nothing;
//! going back further, or skipping ahead, asks the source for a new dump, unless a copy is kept.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use protocol::{Body, Event, Gtid, Position};
use tokio::time::Instant;

use super::binlog_copy::{BinlogCopy, Replay};
use super::{Binlog, Dump};
use crate::fake_replica::{Start, StreamError};
use crate::model::{BinlogOffset, series};

/// A transaction up to this size can be wound back without asking the source.
const TRANSACTION_BYTES: usize = 8 << 20;
const RECEIVE_BUFFER_BYTES: usize = 128 << 10;
const LANDMARK_SPACING: u64 = 1 << 20;
const MAX_LANDMARKS: usize = 16_384;
/// Heartbeats that were waiting in the socket are read in far less.
const OVERDUE: Duration = Duration::from_secs(2);

struct CachedEvent {
    event: Event,
    /// Where its transaction starts, or the gap between transactions that it lies in.
    place: BinlogOffset,
    /// The memory that it pins, with that of the events left out before it.
    weight: usize,
}

/// Follows a sequence of events from one transaction boundary to the next.
#[derive(Clone)]
struct Head {
    file: Arc<str>,
    /// The last boundary passed.
    place: BinlogOffset,
    in_transaction: bool,
}

impl Head {
    fn at(position: &Position) -> Self {
        Self {
            file: position.file.clone(),
            place: position.into(),
            in_transaction: false,
        }
    }

    fn nowhere() -> Self {
        Self::at(&Position::new("", 0))
    }

    fn pass(&mut self, event: &Event) {
        if let Some(transaction) = event.begins() {
            self.move_to(event.file(), transaction.start);
        }
        match event.body() {
            Body::Rotate(next) => self.move_to(&next.file, next.offset),
            Body::Heartbeat(reached) if !self.in_transaction => {
                self.move_to(&reached.file, reached.offset);
            }
            Body::Heartbeat(_) => {}
            _ => {
                self.in_transaction = event.transaction().is_some() && event.ends().is_none();
                if !self.in_transaction {
                    self.move_to(event.file(), event.end());
                }
            }
        }
    }

    fn move_to(&mut self, file: &Arc<str>, offset: u64) {
        if Arc::ptr_eq(file, &self.file) || *file == self.file {
            self.place.offset = self.place.offset.max(offset);
        } else {
            *self = Self::at(&Position::new(file.clone(), offset));
        }
    }

    fn position(&self) -> Position {
        Position::new(self.file.clone(), self.place.offset)
    }
}

pub struct BinlogCursor {
    binlog: Box<dyn Binlog>,
    stream: Option<Box<dyn Dump>>,
    /// Where the source last said that the log ends.
    end: Option<Position>,
    /// Since when it has sent only heartbeats from before that place.
    idle_since: Option<Instant>,
    /// The source's count of `RESET` statements when what was read was last known to be good.
    resets: u64,
    /// How far the stream has got.
    streamed: Head,
    /// How far `kept` has got, which is behind `streamed` while the copy is read.
    live: Head,
    /// How far the reader has got, which is behind `live` while it replays.
    reader: Head,
    kept: VecDeque<CachedEvent>,
    kept_bytes: usize,
    left_out_bytes: usize,
    /// `kept` holds every event from this place on.
    kept_since: BinlogOffset,
    /// How many of the last kept events the reader has yet to see.
    unread: usize,
    retention: usize,
    /// Transaction boundaries of the stretch that this stream has covered.
    landmarks: VecDeque<Position>,
    last_commit: Option<CommitEvent>,
    keeps_copy: bool,
    /// Of all that the stream has brought.
    copy: Option<BinlogCopy>,
    /// Stands in for the stream, until it has come to where that is.
    replay: Option<Replay>,
}

/// Enough of a transaction's last event to know it again.
#[derive(PartialEq)]
struct CommitEvent {
    start: Position,
    timestamp: u32,
    /// It covers the XID, which a server does not give out twice while it runs.
    digest: u32,
}

impl CommitEvent {
    fn of(event: &Event) -> Option<Self> {
        event.ends()?;
        Some(Self {
            start: Position::new(event.file().clone(), event.transaction()?.start),
            timestamp: event.header().timestamp,
            digest: crc32fast::hash(event.data()),
        })
    }
}

impl BinlogCursor {
    /// Opens nothing until it is first wound somewhere.
    pub fn new(binlog: Box<dyn Binlog>, resets: u64) -> Self {
        Self {
            binlog,
            end: None,
            idle_since: None,
            resets,
            stream: None,
            streamed: Head::nowhere(),
            live: Head::nowhere(),
            reader: Head::nowhere(),
            kept: VecDeque::new(),
            kept_bytes: 0,
            left_out_bytes: 0,
            kept_since: BinlogOffset::default(),
            unread: 0,
            retention: 0,
            landmarks: VecDeque::new(),
            last_commit: None,
            keeps_copy: false,
            copy: None,
            replay: None,
        }
    }

    /// Keeps this many bytes of finished transactions, for a process that will return to them.
    pub fn retain(&mut self, bytes: usize) {
        self.retention = bytes;
    }

    /// Copies what is read from the next seek on to a temporary file, for a run that will read it
    /// in several rounds. The copy only grows, so a process that [retains](Self::retain) gets none.
    pub fn keep_copy(&mut self) {
        if self.retention == 0 && !std::mem::replace(&mut self.keeps_copy, true) {
            self.stream = None;
        }
    }

    pub fn is_open(&self) -> bool {
        self.stream.is_some()
    }

    /// The last transaction boundary that the stream has brought.
    pub fn reached(&self) -> BinlogOffset {
        self.streamed.place
    }

    /// Takes in events while nobody reads, until the stream fails. It stands still rather than
    /// forget the place that is `needed` next. Cancel-safe.
    pub async fn idle(&mut self, needed: Option<BinlogOffset>) -> anyhow::Error {
        (self.unread, self.reader) = (0, self.live.clone());
        while !needed.is_some_and(|needed| self.is_about_to_forget(needed)) {
            if let Err(error) = self.next().await {
                return error;
            }
        }
        std::future::pending().await
    }

    fn is_about_to_forget(&self, place: BinlogOffset) -> bool {
        let old = self.kept.get(self.kept.len() / 8);
        self.kept_bytes > self.retention - self.retention / 8
            && self.kept_since <= place
            && old.is_some_and(|old| old.place >= place)
    }

    /// The last transaction boundary that the reader has passed.
    pub fn position(&self) -> Position {
        self.reader.position()
    }

    pub fn place(&self) -> BinlogOffset {
        self.reader.place
    }

    pub fn in_transaction(&self) -> bool {
        self.reader.in_transaction
    }

    /// Goes to a transaction boundary.
    pub async fn seek(&mut self, to: &Position) -> Result<(), StreamError> {
        if self.try_seek(to) || self.seek_in_copy(to).await? {
            return Ok(());
        }
        self.restart(Start::At(to.clone())).await
    }

    /// Returns false if it takes a new dump, which also tells what is wrong with `to`, if anything.
    async fn seek_in_copy(&mut self, to: &Position) -> Result<bool, StreamError> {
        // The replica moves on between rounds. Reading on to it keeps the copy unbroken.
        let is_near = series(&self.streamed.file) == series(&to.file)
            && to.file_number() <= self.streamed.place.file.saturating_add(1);
        let copy = self.copy.as_mut().filter(|_| is_near);
        let replay = copy.and_then(|copy| unless_failed(copy.replay(to)));
        let Some((start, replay)) = replay.flatten() else {
            return Ok(false);
        };
        if !self.is_unchanged().await? || !self.is_open() {
            return Ok(false);
        }
        self.replay = Some(replay);
        self.stand_at(Head::at(&start));
        while self.place() < to.into() {
            // A heartbeat of the source's means that it has no more.
            let is_live = self.replay.is_none();
            match self.next().await.map(Event::body) {
                Ok(Body::Heartbeat(_)) if is_live => break,
                Ok(_) => {}
                Err(_) => return Ok(false),
            }
        }
        if self.in_transaction() || self.position() != *to {
            return Ok(false);
        }
        self.stand_at(Head::at(to));
        // It tells when the file was created.
        if let Some(format) = self.copy.as_ref().and_then(|copy| copy.format_before(to)) {
            self.keep(format.clone(), to.into());
        }
        Ok(true)
    }

    fn stand_at(&mut self, head: Head) {
        self.kept.clear();
        (self.kept_bytes, self.unread, self.kept_since) = (0, 0, head.place);
        let start = head.position();
        self.landmarks.retain(|landmark| *landmark < start);
        (self.live, self.reader) = (head.clone(), head);
    }

    /// Goes to a transaction boundary, if that takes no new dump.
    pub fn try_seek(&mut self, to: &Position) -> bool {
        let place = BinlogOffset::from(to);
        let same_log = series(&to.file) == series(&self.live.file);
        if self.stream.is_none()
            || !same_log
            || !(self.kept_since..=self.live.place).contains(&place)
        {
            return false;
        }
        self.unread = self.kept.len() - self.kept.partition_point(|kept| kept.place < place);
        self.reader = Head::at(to);
        true
    }

    /// Asks for a new dump. A file that the source lacks fails here.
    pub async fn restart(&mut self, start: Start) -> Result<(), StreamError> {
        self.kept.clear();
        (self.kept_bytes, self.unread) = (0, 0);
        (self.copy, self.replay) = (None, None);
        // A copy must begin with a format description, which a dump that reads on does not repeat.
        let mut stream = match self.stream.take().filter(|_| !self.keeps_copy) {
            Some(mut stream) => stream.reposition(start.clone()).await.map(|()| stream)?,
            None => self.binlog.follow(start.clone()).await?,
        };
        self.live = Head::nowhere();
        match start {
            Start::At(position) => self.live = Head::at(&position),
            // A dump opens with a rotation that says where it starts.
            _ => stream
                .next()
                .await?
                .into_iter()
                .for_each(|event| self.live.pass(event)),
        }
        self.streamed = self.live.clone();
        self.stand_at(self.live.clone());
        self.stream = Some(stream);
        if self.keeps_copy {
            self.copy = unless_failed(BinlogCopy::new());
        }
        Ok(())
    }

    /// The next event that bears on data or on position. Cancel-safe.
    pub async fn next(&mut self) -> Result<&Event> {
        while self.unread == 0 {
            if let Some(end) = self.overdue_end().filter(|_| !mutant!(EndlessWait)) {
                Box::pin(self.require_place(&end)).await?;
            }
            self.pull().await?;
        }
        let event = &self.kept[self.kept.len() - self.unread].event;
        self.unread -= 1;
        self.reader.pass(event);
        Ok(event)
    }

    /// Readers wait for the end that the source has named. After a reset it may never come.
    fn overdue_end(&mut self) -> Option<Position> {
        let last = self.kept.back().map(|kept| kept.event.body());
        let is_idle = matches!(last, Some(Body::Heartbeat(_)));
        let is_ahead = |end: &&Position| is_idle && self.reached() < (*end).into();
        let Some(end) = self.end.as_ref().filter(is_ahead) else {
            self.idle_since = None;
            return None;
        };
        self.idle_since.get_or_insert_with(Instant::now);
        let overdue = self.idle_since.take_if(|since| since.elapsed() > OVERDUE);
        overdue.map(|_| end.clone())
    }

    async fn require_place(&self, end: &Position) -> Result<()> {
        match self.find(end, |_| Some(())).await {
            Err(error) if is_absent_or_bad(&error) => {
                anyhow::bail!("the source's binlog has been reset: it no longer reaches {end}")
            }
            found => Ok(found.map(drop)?),
        }
    }

    async fn pull(&mut self) -> Result<()> {
        let stream = self.stream.as_mut().context("no binlog stream is open")?;
        if let (Some(replay), Some(copy)) = (&mut self.replay, &self.copy) {
            match replay.advance(copy).await {
                Ok(true) => {}
                Ok(false) => self.replay = None,
                Err(error) => {
                    self.stream = None;
                    return Err(error).context("cannot read the copy of the binlog in TMPDIR");
                }
            }
        }
        let next = match &self.replay {
            Some(replay) => Ok(Some(replay.event())),
            None => match stream.next_buffered() {
                Ok(None) => stream.next().await,
                buffered => buffered,
            },
        };
        let event = match next {
            Ok(Some(event)) => event,
            Ok(None) => anyhow::bail!("the source ended the binlog stream"),
            Err(error) => {
                self.stream = None;
                return Err(error.into());
            }
        };
        if self.replay.is_none() {
            self.streamed.pass(event);
            if let Some(commit) = CommitEvent::of(event) {
                self.last_commit = Some(commit);
            }
            self.copy
                .take_if(|copy| unless_failed(copy.push(event)).is_none());
        }
        let is_filler = matches!(
            event.body(),
            Body::TableMap(_) | Body::Annotation(_) | Body::Payload | Body::Other | Body::Boundary
        );
        let before = self.live.place;
        self.live.pass(event);
        if is_filler && self.live.in_transaction && event.begins().is_none() {
            self.left_out_bytes += event.raw().len();
            return Ok(());
        }
        // Of an idle source's heartbeats, only the latest says anything.
        let is_heartbeat = |event: &Event| matches!(event.body(), Body::Heartbeat(_));
        if let Some(earlier) = self
            .kept
            .pop_back_if(|last| is_heartbeat(event) && is_heartbeat(&last.event))
        {
            self.kept_bytes -= earlier.weight;
            // It took room in a receive buffer that other events keep alive.
            self.left_out_bytes +=
                (earlier.weight - size_of::<CachedEvent>()).min(RECEIVE_BUFFER_BYTES);
        }
        let place = match event.transaction() {
            Some(transaction) => BinlogOffset {
                offset: transaction.start,
                ..self.live.place
            },
            None => before,
        };
        let event = event.clone();
        self.keep(event, place);
        self.note_landmark();
        Ok(())
    }

    fn keep(&mut self, event: Event, place: BinlogOffset) {
        let weight =
            size_of::<CachedEvent>() + event.raw().len() + std::mem::take(&mut self.left_out_bytes);
        self.kept_bytes += weight;
        self.kept.push_back(CachedEvent {
            event,
            place,
            weight,
        });
        self.unread += 1;
        self.forget_old(place);
    }

    fn forget_old(&mut self, current: BinlogOffset) {
        while self.kept.len() > self.unread {
            let oldest = &self.kept[0];
            let is_current = oldest.place == current;
            let allowance = self
                .retention
                .max(if is_current { TRANSACTION_BYTES } else { 0 });
            if self.kept_bytes <= allowance {
                return;
            }
            self.kept_bytes -= oldest.weight;
            self.kept_since = BinlogOffset {
                offset: oldest.place.offset + 1,
                ..oldest.place
            };
            self.kept.pop_front();
        }
    }

    fn note_landmark(&mut self) {
        let is_far = |last: &Position| {
            self.live.place.offset >= last.offset + LANDMARK_SPACING || last.file != self.live.file
        };
        if self.landmarks.back().is_none_or(is_far) {
            if self.landmarks.len() == MAX_LANDMARKS {
                self.landmarks.pop_front();
            }
            self.landmarks.push_back(self.live.position());
        }
    }

    /// The latest known boundary before an event that ends at `end`.
    pub fn boundary_before(&self, end: &Position) -> Position {
        let place = BinlogOffset::from(end);
        let earlier = self.kept.partition_point(|kept| kept.place < place);
        let recent = earlier
            .checked_sub(1)
            .map(|last| &self.kept[last])
            .filter(|kept| kept.place >= self.kept_since && kept.place.file == place.file)
            .map(|kept| kept.place.offset);
        let landmark = || {
            let mut latest_first = self.landmarks.iter().rev();
            let landmark = latest_first.find(|landmark| *landmark < end)?;
            (landmark.file == end.file).then_some(landmark.offset)
        };
        let offset = recent.or_else(landmark).unwrap_or(Position::FIRST_EVENT);
        Position::new(end.file.clone(), offset)
    }

    /// Where a recent transaction starts.
    pub fn find_recent(&self, gtid: Gtid) -> Option<Position> {
        let mut latest_first = self.kept.iter().rev().map(|kept| &kept.event);
        latest_first.find_map(|event| {
            let transaction = event.begins().filter(|found| found.gtid == Some(gtid))?;
            Some(Position::new(event.file().clone(), transaction.start))
        })
    }

    /// Changes whenever the log may have been reset, so that what was proven before does not count.
    pub fn resets(&self) -> u64 {
        self.resets
    }

    /// A dump can outlive a reset, and old events would then be given for new positions.
    pub async fn require_same_log(&mut self, end: &Position, resets: u64) -> Result<()> {
        ensure!(
            !self.is_open() || self.reached() <= end.into(),
            "the source's binlog has been reset: it ends at {end}, before what was read of it"
        );
        // The new log may have outgrown the old one since the last look.
        ensure!(
            resets == self.resets || self.is_unchanged().await?,
            "the source's binlog has been reset: it no longer holds what was read of it"
        );
        (self.resets, self.end) = (resets, Some(end.clone()));
        Ok(())
    }

    /// Whether a new dump still finds the last transaction that was read.
    async fn is_unchanged(&mut self) -> Result<bool, StreamError> {
        let Some(known) = &self.last_commit else {
            // Nothing is lost, and the dump may be waiting at the end of a file that is gone.
            self.stream = None;
            return Ok(true);
        };
        let found = self.find(&known.start, CommitEvent::of).await;
        match found {
            Err(error) if is_absent_or_bad(&error) => Ok(false),
            found => Ok(found?.as_ref() == Some(known)),
        }
    }

    /// The first answer that an event gives, in a dump of its own.
    pub async fn find<T>(
        &self,
        from: &Position,
        mut answer: impl FnMut(&Event) -> Option<T>,
    ) -> Result<Option<T>, StreamError> {
        let mut found = None;
        let search = self.scout(Start::At(from.clone()), |event| {
            found = answer(event);
            found.is_none()
        });
        search.await?;
        Ok(found)
    }

    /// Finds the end of the binlog by reading up to it, for an account that may not ask.
    pub async fn probe_end(&self, received: Option<Position>) -> Result<Position> {
        let known = self.stream.as_ref().map(|_| self.streamed.position());
        // The replica's position can lie inside a transaction, so only its file is of use.
        let file_start = received.map(|at| Position::new(at.file, Position::FIRST_EVENT));
        for start in known
            .max(file_start)
            .map(Start::At)
            .into_iter()
            .chain([Start::Oldest])
        {
            let mut head = Head::nowhere();
            let outcome = self.scout(start, |event| {
                head.pass(event);
                true
            });
            match outcome.await {
                Err(StreamError::Purged { .. }) => {}
                outcome => return Ok(outcome.map(|()| head.position())?),
            }
        }
        anyhow::bail!("the source has no binlog to read")
    }

    /// Reads a second, short dump until the log ends or `go_on` returns false.
    pub async fn scout(
        &self,
        start: Start,
        mut go_on: impl FnMut(&Event) -> bool,
    ) -> Result<(), StreamError> {
        let mut stream = self.binlog.read(start).await?;
        while stream.next().await?.is_some_and(&mut go_on) {}
        Ok(())
    }
}

/// The copy only saves work, so a run goes on without it.
fn unless_failed<T>(outcome: std::io::Result<T>) -> Option<T> {
    let tell = |error: &_| {
        tracing::info!("no copy of the binlog is kept in TMPDIR, so it is read again: {error}");
    };
    outcome.inspect_err(tell).ok()
}

/// Whether an error is the binlog's fault, and not the connection's.
pub fn is_absent_or_bad(error: &StreamError) -> bool {
    matches!(
        error,
        StreamError::Purged { .. }
            | StreamError::Rejected { .. }
            | StreamError::NotABoundary(_)
            | StreamError::Corrupt(_)
            | StreamError::Archive { .. }
    )
}
