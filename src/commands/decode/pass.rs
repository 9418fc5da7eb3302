//! One reading of the inputs.

use anyhow::Result;
use protocol::{Body, Decoder, Event};

use super::input::{Buffered, Events, Input};
use super::notices::Notices;
use super::range::{Range, Verdict};
use super::tables::Tables;
use super::threads::{Progress, Workers};
use super::wholeness::Wholeness;
use super::{Output, Printer};

pub struct Pass<P> {
    pub range: Range,
    pub tables: Tables,
    pub notices: Notices,
    /// Of the file being read.
    pub wholeness: Wholeness,
    pub printer: P,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Taken {
    Yes,
    /// And nothing after it is wanted.
    Last,
    /// Not until its table has been looked up.
    NotYet,
}

/// Why the events at hand are not being taken any more.
pub enum Halt {
    Done,
    Drained,
    At(Box<Event>),
}

impl<P: Printer> Pass<P> {
    pub async fn read(&mut self, inputs: &[Input], threads: usize, out: &mut Output) -> Result<()> {
        let (mut current, mut workers) = (None, Workers::new(threads));
        for input in inputs {
            let opened = input.open(self.range.start(), current.take()).await?;
            let events = current.insert(opened);
            self.wholeness = Wholeness::default();
            loop {
                let buffered = match events {
                    Events::File(file) => Buffered::File(&mut file.decoder),
                    Events::Live(stream) => Buffered::Live(stream),
                };
                let event = match (self.take_buffered(buffered, out)?, &mut *events) {
                    (Halt::Done, _) => return Ok(()),
                    (Halt::At(event), _) => *event,
                    (Halt::Drained, Events::File(file)) => {
                        // Warnings keep their place among the lines of a terminal.
                        out.flush()?;
                        match workers.advance(self, file, out)? {
                            Progress::Fed => continue,
                            Progress::RangeEnded => return Ok(()),
                            Progress::FileEnded => break self.wholeness.finish(&file.decoder)?,
                        }
                    }
                    (Halt::Drained, live) => {
                        out.flush()?;
                        match live.next().await? {
                            Some(event) => event.clone(),
                            None => break,
                        }
                    }
                };
                if self.take_patiently(&event, out).await? == Taken::Last {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// A pass for a later piece of the file, which logs nothing and has counted nothing yet.
    pub fn fork(&self) -> Option<Self> {
        Some(Self {
            tables: self.tables.fork()?,
            wholeness: self.wholeness.fork()?,
            printer: self.printer.fork()?,
            range: self.range.clone(),
            notices: self.notices.fork(),
        })
    }

    /// For a fork that begins inside a transaction.
    pub fn assume_shown_rows(&mut self) {
        self.notices.assume_shown_rows();
        self.printer.assume_shown_rows();
    }

    /// Whether a fork did just what this pass would have done with its piece.
    pub fn can_join(&self, later: &Self, assumed_shown_rows: bool) -> bool {
        self.printer.is_as_assumed(assumed_shown_rows)
            && self.notices.can_join(&later.notices, assumed_shown_rows)
            && self.wholeness.can_join(&later.wholeness)
    }

    pub fn join(&mut self, later: Self) {
        self.range = later.range;
        self.wholeness.join(later.wholeness);
        self.notices.join(later.notices);
        self.printer.join(later.printer);
    }

    /// Takes all that a fork's decoder has been fed.
    pub fn take_piece(&mut self, decoder: &mut Decoder, out: &mut Output) -> Result<Halt> {
        loop {
            let event = match self.take_buffered(Buffered::File(decoder), out)? {
                Halt::At(event) => event,
                halt => return Ok(halt),
            };
            if let Body::Rows(rows) = event.body()
                && let Some(style) = self.tables.learn_from_log(rows.table())
            {
                self.printer.meet(style);
            }
            if self.take(&event, out)? == Taken::Last {
                return Ok(Halt::Done);
            }
        }
    }

    /// The hot loop, kept out of the future so that its state stays in registers.
    #[inline(never)]
    fn take_buffered(&mut self, mut events: Buffered<'_>, out: &mut Output) -> Result<Halt> {
        let is_file = matches!(events, Buffered::File(_));
        while let Some(event) = events.next()? {
            if is_file {
                self.wholeness.event(event);
            }
            match self.take(event, out)? {
                Taken::Yes => {}
                Taken::Last => return Ok(Halt::Done),
                Taken::NotYet => return Ok(Halt::At(Box::new(event.clone()))),
            }
        }
        Ok(Halt::Drained)
    }

    async fn take_patiently(&mut self, event: &Event, out: &mut Output) -> Result<Taken> {
        loop {
            match (self.take(event, out)?, event.body()) {
                (Taken::NotYet, Body::Rows(rows)) => {
                    if let Some(style) = self.tables.learn(event, rows.table()).await {
                        self.printer.meet(style);
                    }
                }
                (taken, _) => return Ok(taken),
            }
        }
    }

    #[inline(always)]
    fn take(&mut self, event: &Event, out: &mut Output) -> Result<Taken> {
        let verdict = self.range.judge(event);
        match verdict {
            Verdict::Before => {
                if let Body::FormatDescription(format) = event.body() {
                    self.printer.format(format);
                }
                return Ok(Taken::Yes);
            }
            Verdict::After => return Ok(Taken::Last),
            Verdict::Within | Verdict::Last => {}
        }
        match event.body() {
            Body::Rows(rows) => {
                if !self.tables.turn_to(rows.table()) {
                    return Ok(Taken::NotYet);
                }
                self.printer.event(event, out)?;
                let style = self.tables.current();
                self.notices.rows(style.is_some());
                if let Some(style) = style {
                    self.printer.rows(event, rows, style, out)?;
                }
            }
            Body::TableMap(_) | Body::Boundary => self.printer.event(event, out)?,
            _ => self.take_infrequent(event, out)?,
        }
        self.notices.boundary(event);
        Ok(match verdict {
            Verdict::Last => Taken::Last,
            _ => Taken::Yes,
        })
    }

    #[inline(never)]
    fn take_infrequent(&mut self, event: &Event, out: &mut Output) -> Result<()> {
        self.printer.event(event, out)?;
        match event.body() {
            Body::Statement(statement) => {
                self.notices.statement(event, statement);
                self.tables.statement(event, statement);
            }
            Body::FormatDescription(format) => self.printer.format(format),
            Body::Incident(message) => self.notices.incident(event, message),
            _ => {}
        }
        Ok(())
    }
}
