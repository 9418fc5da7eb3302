//! One reading of the inputs.

use anyhow::Result;
use protocol::{Body, Event};

use super::input::{Events, Input};
use super::notices::Notices;
use super::range::{Range, Verdict};
use super::tables::Tables;
use super::wholeness::Wholeness;
use super::{Output, Printer};

pub struct Pass<P> {
    pub range: Range,
    pub tables: Tables,
    pub notices: Notices,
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
enum Halt {
    Done,
    Drained,
    At(Box<Event>),
}

impl<P: Printer> Pass<P> {
    pub async fn read(&mut self, inputs: &[Input], out: &mut Output) -> Result<()> {
        let mut current = None;
        for input in inputs {
            let opened = input.open(self.range.start(), current.take()).await?;
            let (events, mut wholeness) = (current.insert(opened), Wholeness::default());
            loop {
                let event = match self.take_buffered(events, &mut wholeness, out)? {
                    Halt::Done => return Ok(()),
                    Halt::At(event) => *event,
                    Halt::Drained => {
                        out.flush()?;
                        match events.next().await? {
                            Some(event) => event.clone(),
                            None => break,
                        }
                    }
                };
                if self.take_patiently(&event, out).await? == Taken::Last {
                    return Ok(());
                }
            }
            if let Events::File(reader) = events {
                wholeness.finish(reader.decoder())?;
            }
        }
        Ok(())
    }

    /// The hot loop, kept out of the future so that its state stays in registers.
    #[inline(never)]
    fn take_buffered(
        &mut self,
        events: &mut Events,
        wholeness: &mut Wholeness,
        out: &mut Output,
    ) -> Result<Halt> {
        let is_file = matches!(events, Events::File(_));
        while let Some(event) = events.next_buffered()? {
            if is_file {
                wholeness.event(event);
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
            Verdict::Before => return Ok(Taken::Yes),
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
            Body::Incident(message) => self.notices.incident(event, message),
            _ => {}
        }
        Ok(())
    }
}
