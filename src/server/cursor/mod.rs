//! The source's binlog as something that can be wound back.
//!
//! One stream stays open. Recent events are kept, so that going back a little costs nothing;
//! going back further, or skipping ahead, asks the source for a new dump, unless a copy is kept.

mod copy;
mod head;
mod recent;
mod resets;
mod scout;

use anyhow::{Context, Result, ensure};
use protocol::{Body, Event, Gtid, Position};

use super::{Binlog, Dump};
use crate::fake_replica::{Start, StreamError};
use crate::model::{BinlogOffset, series};
use copy::{BinlogCopy, Replay};
use head::Head;
use recent::RecentEvents;
use resets::ResetCheck;

pub use scout::is_absent_or_bad;

pub struct BinlogCursor {
    binlog: Box<dyn Binlog>,
    stream: Option<Box<dyn Dump>>,
    recent: RecentEvents,
    /// How far the reader has got, which is behind the head of `recent` after going back.
    reader: Head,
    reset_check: ResetCheck,
    keeps_copy: bool,
    /// Of all that the stream has brought.
    copy: Option<BinlogCopy>,
    /// Stands in for the stream, until it has come to this head of the stream's.
    replay: Option<(Replay, Head)>,
}

impl BinlogCursor {
    /// Opens nothing until it is first wound somewhere.
    pub fn new(binlog: Box<dyn Binlog>, resets: u64) -> Self {
        Self {
            binlog,
            stream: None,
            recent: RecentEvents::default(),
            reader: Head::default(),
            reset_check: ResetCheck::new(resets),
            keeps_copy: false,
            copy: None,
            replay: None,
        }
    }

    /// Keeps this many bytes of finished transactions, for a process that will return to them.
    pub fn retain(&mut self, bytes: usize) {
        self.recent.retention = bytes;
    }

    pub fn retention(&self) -> usize {
        self.recent.retention
    }

    /// Copies what is read from the next seek on to a temporary file, for a run that will read it
    /// in several rounds. The copy only grows, so a process that [retains](Self::retain) gets none.
    pub fn keep_copy(&mut self) {
        if self.recent.retention == 0 && !std::mem::replace(&mut self.keeps_copy, true) {
            self.stream = None;
        }
    }

    pub fn is_open(&self) -> bool {
        self.stream.is_some()
    }

    /// The last transaction boundary that the stream has brought.
    pub fn reached(&self) -> BinlogOffset {
        self.streamed().place
    }

    fn streamed(&self) -> &Head {
        self.replay
            .as_ref()
            .map_or(self.recent.head(), |(_, streamed)| streamed)
    }

    /// Takes in events while nobody reads, until the stream fails. It stands still rather than
    /// forget the place that is `needed` next. Cancel-safe.
    pub async fn idle(&mut self, needed: Option<BinlogOffset>) -> anyhow::Error {
        self.reader = self.recent.skip_to_head();
        while !needed.is_some_and(|needed| self.recent.is_about_to_forget(needed)) {
            if let Err(error) = self.next().await {
                return error;
            }
        }
        std::future::pending().await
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
        let streamed = self.streamed().clone();
        let is_near = series(&streamed.file) == series(&to.file)
            && to.file_number() <= streamed.place.file.saturating_add(1);
        let copy = self.copy.as_mut().filter(|_| is_near);
        let replay = copy.and_then(|copy| unless_failed(copy.replay(to)));
        let Some((start, replay)) = replay.flatten() else {
            return Ok(false);
        };
        if !self.is_unchanged().await? || !self.is_open() {
            return Ok(false);
        }
        self.replay = Some((replay, streamed));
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
            self.recent.keep(format.clone(), to.into());
        }
        Ok(true)
    }

    fn stand_at(&mut self, head: Head) {
        self.recent.begin_at(head.clone());
        self.reader = head;
    }

    /// Goes to a transaction boundary, if that takes no new dump.
    pub fn try_seek(&mut self, to: &Position) -> bool {
        let is_kept = self.is_open() && self.recent.go_to(to);
        if is_kept {
            self.reader = Head::at(to);
        }
        is_kept
    }

    /// Asks for a new dump. A file that the source lacks fails here.
    pub async fn restart(&mut self, start: Start) -> Result<(), StreamError> {
        self.recent.clear();
        (self.copy, self.replay) = (None, None);
        // A copy must begin with a format description, which a dump that reads on does not repeat.
        let mut stream = match self.stream.take().filter(|_| !self.keeps_copy) {
            Some(mut stream) => stream.reposition(start.clone()).await.map(|()| stream)?,
            None => self.binlog.follow(start.clone()).await?,
        };
        let mut head = Head::default();
        match start {
            Start::At(position) => head = Head::at(&position),
            // A dump opens with a rotation that says where it starts.
            _ => (stream.next().await?.into_iter()).for_each(|event| head.pass(event)),
        }
        self.stand_at(head);
        self.stream = Some(stream);
        if self.keeps_copy {
            self.copy = unless_failed(BinlogCopy::new());
        }
        Ok(())
    }

    /// The next event that bears on data or on position. Cancel-safe.
    pub async fn next(&mut self) -> Result<&Event> {
        while !self.recent.has_unread() {
            let idle_at = self.recent.ends_with_heartbeat().then(|| self.reached());
            if let Some(end) = self
                .reset_check
                .overdue_end(idle_at)
                .filter(|_| !mutant!(EndlessWait))
            {
                Box::pin(resets::require_place(&*self.binlog, &end)).await?;
            }
            self.pull().await?;
        }
        let event = self.recent.take_unread();
        self.reader.pass(event);
        Ok(event)
    }

    async fn pull(&mut self) -> Result<()> {
        let stream = self.stream.as_mut().context("no binlog stream is open")?;
        if let (Some((replay, streamed)), Some(copy)) = (&mut self.replay, &self.copy) {
            match replay.advance(copy).await {
                Ok(true) => {}
                Ok(false) => {
                    // The copy lacks the rotations that the source makes up.
                    self.recent.set_head(streamed.clone());
                    self.replay = None;
                }
                Err(error) => {
                    self.stream = None;
                    return Err(error).context("cannot read the copy of the binlog in TMPDIR");
                }
            }
        }
        let next = match &self.replay {
            Some((replay, _)) => Ok(Some(replay.event())),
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
            self.reset_check.note(event);
            self.copy
                .take_if(|copy| unless_failed(copy.push(event)).is_none());
        }
        self.recent.push(event);
        Ok(())
    }

    /// The latest known boundary before an event that ends at `end`.
    pub fn boundary_before(&self, end: &Position) -> Position {
        self.recent.boundary_before(end)
    }

    /// Where a recent transaction starts.
    pub fn find_recent(&self, gtid: Gtid) -> Option<Position> {
        self.recent.find(gtid)
    }

    /// Changes whenever the log may have been reset, so that what was proven before does not count.
    pub fn resets(&self) -> u64 {
        self.reset_check.resets
    }

    /// A dump can outlive a reset, and old events would then be given for new positions.
    pub async fn require_same_log(&mut self, end: &Position, resets: u64) -> Result<()> {
        ensure!(
            !self.is_open() || self.reached() <= end.into(),
            "the source's binlog has been reset: it ends at {end}, before what was read of it"
        );
        // The new log may have outgrown the old one since the last look.
        ensure!(
            resets == self.resets() || self.is_unchanged().await?,
            "the source's binlog has been reset: it no longer contains what was read of it"
        );
        (self.reset_check.resets, self.reset_check.end) = (resets, Some(end.clone()));
        Ok(())
    }

    async fn is_unchanged(&mut self) -> Result<bool, StreamError> {
        let is_found = self.reset_check.finds_last_commit(&*self.binlog).await?;
        if is_found.is_none() {
            // Nothing is lost, and the dump may be waiting at the end of a file that is gone.
            self.stream = None;
        }
        Ok(is_found.unwrap_or(true))
    }

    /// The first answer that an event gives, in a dump of its own.
    pub async fn find<T>(
        &self,
        from: &Position,
        answer: impl FnMut(&Event) -> Option<T>,
    ) -> Result<Option<T>, StreamError> {
        scout::find(&*self.binlog, Start::At(from.clone()), answer).await
    }

    /// Reads a second, short dump until the log ends or `go_on` returns false.
    pub async fn scout(
        &self,
        start: Start,
        mut go_on: impl FnMut(&Event) -> bool,
    ) -> Result<(), StreamError> {
        let answer = |event: &Event| (!go_on(event)).then_some(());
        scout::find(&*self.binlog, start, answer).await.map(drop)
    }

    /// Finds the end of the binlog by reading up to it, for an account that may not ask.
    pub async fn probe_end(&self, received: Option<Position>) -> Result<Position> {
        let known = self.is_open().then(|| self.streamed().position());
        // The replica's position can lie inside a transaction, so only its file is of use.
        let file_start = received.map(|at| Position::new(at.file, Position::FIRST_EVENT));
        scout::read_to_end(&*self.binlog, known.max(file_start)).await
    }
}

/// The copy only saves work, so a run goes on without it.
fn unless_failed<T>(outcome: std::io::Result<T>) -> Option<T> {
    let tell = |error: &_| {
        tracing::info!("no copy of the binlog is kept in TMPDIR, so it is read again: {error}");
    };
    outcome.inspect_err(tell).ok()
}
