//! One reading of the inputs.

use anyhow::Result;
use protocol::{Body, Decoder, Event};

use super::input::{Buffered, Events, Input};
use super::range::{Placement, Range};
use super::tables::Tables;
use super::threads::{Progress, Workers};
use super::truncation::TruncationCheck;
use super::warnings::Warnings;
use super::{Output, Printer};

pub struct Pass<P> {
    pub range: Range,
    pub tables: Tables,
    pub warnings: Warnings,
    /// Of the file being read.
    pub truncation: TruncationCheck,
    pub printer: P,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Handled {
    Yes,
    /// And nothing after it is wanted.
    Last,
    /// Not until its table has been looked up.
    NeedsTable,
}

/// Why the events at hand are not being handled any more.
pub enum Stop {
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
            self.truncation = TruncationCheck::default();
            loop {
                let buffered = match events {
                    Events::File(file) => Buffered::File(&mut file.decoder),
                    Events::Live(stream) => Buffered::Live(stream),
                };
                let event = match (self.handle_buffered(buffered, out)?, &mut *events) {
                    (Stop::Done, _) => return Ok(()),
                    (Stop::At(event), _) => *event,
                    (Stop::Drained, Events::File(file)) => {
                        // Warnings keep their place among the lines of a terminal.
                        out.flush()?;
                        match workers.advance(self, file, out)? {
                            Progress::Fed => continue,
                            Progress::RangeEnded => return Ok(()),
                            Progress::FileEnded => break self.truncation.finish(&file.decoder)?,
                        }
                    }
                    (Stop::Drained, live) => {
                        out.flush()?;
                        match live.next().await? {
                            Some(event) => event.clone(),
                            None => break,
                        }
                    }
                };
                if self.handle_with_lookup(&event, out).await? == Handled::Last {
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
            truncation: self.truncation.fork()?,
            printer: self.printer.fork()?,
            range: self.range.clone(),
            warnings: self.warnings.fork(),
        })
    }

    /// For a fork that begins inside a transaction.
    pub fn assume_shown_rows(&mut self) {
        self.warnings.assume_shown_rows();
        self.printer.assume_shown_rows();
    }

    /// Whether a fork did just what this pass would have done with its piece.
    pub fn can_join(&self, later: &Self, assumed_shown_rows: bool) -> bool {
        self.printer.is_as_assumed(assumed_shown_rows)
            && self.warnings.can_join(&later.warnings, assumed_shown_rows)
            && self.truncation.can_join(&later.truncation)
    }

    pub fn join(&mut self, later: Self) {
        self.range = later.range;
        self.truncation.join(later.truncation);
        self.warnings.join(later.warnings);
        self.printer.join(later.printer);
    }

    /// Handles all that a fork's decoder has been fed.
    pub fn handle_piece(&mut self, decoder: &mut Decoder, out: &mut Output) -> Result<Stop> {
        loop {
            let event = match self.handle_buffered(Buffered::File(decoder), out)? {
                Stop::At(event) => event,
                stop => return Ok(stop),
            };
            if let Body::Rows(rows) = event.body()
                && let Some(style) = self.tables.add(rows.table(), None)
            {
                self.printer.add_table(style);
            }
            if self.handle(&event, out)? == Handled::Last {
                return Ok(Stop::Done);
            }
        }
    }

    /// The hot loop, kept out of the future so that its state stays in registers.
    #[inline(never)]
    fn handle_buffered(&mut self, mut events: Buffered<'_>, out: &mut Output) -> Result<Stop> {
        let is_file = matches!(events, Buffered::File(_));
        while let Some(event) = events.next()? {
            if is_file {
                self.truncation.event(event);
            }
            match self.handle(event, out)? {
                Handled::Yes => {}
                Handled::Last => return Ok(Stop::Done),
                Handled::NeedsTable => return Ok(Stop::At(Box::new(event.clone()))),
            }
        }
        Ok(Stop::Drained)
    }

    async fn handle_with_lookup(&mut self, event: &Event, out: &mut Output) -> Result<Handled> {
        loop {
            match (self.handle(event, out)?, event.body()) {
                (Handled::NeedsTable, Body::Rows(rows)) => {
                    if let Some(style) = self.tables.load(event, rows.table()).await {
                        self.printer.add_table(style);
                    }
                }
                (taken, _) => return Ok(taken),
            }
        }
    }

    #[inline(always)]
    fn handle(&mut self, event: &Event, out: &mut Output) -> Result<Handled> {
        let placement = self.range.place(event);
        match placement {
            Placement::Before => {
                if let Body::FormatDescription(format) = event.body() {
                    self.printer.format(format);
                }
                return Ok(Handled::Yes);
            }
            Placement::After => return Ok(Handled::Last),
            Placement::Within | Placement::Last => {}
        }
        match event.body() {
            Body::Rows(rows) => {
                if !self.tables.switch_to(rows.table()) {
                    return Ok(Handled::NeedsTable);
                }
                self.printer.event(event, out)?;
                let style = self.tables.current();
                self.warnings.rows(style.is_some());
                if let Some(style) = style {
                    self.printer.rows(event, rows, style, out)?;
                }
            }
            Body::TableMap(_) | Body::Boundary => self.printer.event(event, out)?,
            _ => self.handle_infrequent(event, out)?,
        }
        self.warnings.boundary(event);
        Ok(match placement {
            Placement::Last => Handled::Last,
            _ => Handled::Yes,
        })
    }

    #[inline(never)]
    fn handle_infrequent(&mut self, event: &Event, out: &mut Output) -> Result<()> {
        self.printer.event(event, out)?;
        match event.body() {
            Body::Statement(statement) => {
                self.warnings.statement(event, statement);
                self.tables.statement(event, statement);
            }
            Body::FormatDescription(format) => self.printer.format(format),
            Body::Incident(message) => self.warnings.incident(event, message),
            _ => {}
        }
        Ok(())
    }
}
