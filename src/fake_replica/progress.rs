//! What a stream has delivered, so that after a reconnect it delivers exactly the rest.
//!
//! A dump can only begin between transactions. So a transaction that was cut is read again from
//! its first event, and as many events are passed over as had been delivered.

use std::sync::Arc;

use protocol::{Body, Event, EventType, Gtid, MySqlGtidSet, Position};

use super::{Start, StreamError};

pub struct DumpProgress {
    /// Where the present input was asked to begin.
    start: Start,
    /// The input has not yet come to the first event that is new.
    catching_up: bool,
    /// How far the present input has come towards `start`.
    reached: u64,
    /// The transaction that has begun and not ended.
    open: Option<PartialTransaction>,
    /// Events of that transaction which the present input has yet to repeat.
    repeats: u64,
    /// A start by GTID still applies once reading goes on by position.
    excluded: Option<MySqlGtidSet>,
    /// The present file and when it was created. After a reset the same name is another file.
    created: Option<(Arc<str>, u32)>,
}

#[derive(Clone, Copy)]
struct PartialTransaction {
    first: FirstEvent,
    events: u64,
    excluded: bool,
}

#[derive(Clone, Copy, PartialEq)]
struct FirstEvent {
    offset: u64,
    timestamp: u32,
    gtid: Option<Gtid>,
}

impl FirstEvent {
    fn of(event: &Event) -> Option<Self> {
        let gtid = event.begins()?.gtid;
        Some(Self {
            offset: event.start(),
            timestamp: event.header().timestamp,
            gtid,
        })
    }
}

impl DumpProgress {
    pub fn new(start: Start) -> Self {
        let excluded = match &start {
            Start::AfterGtids(gtids) => Some(gtids.clone()),
            _ => None,
        };
        Self {
            start,
            catching_up: true,
            reached: 0,
            open: None,
            repeats: 0,
            excluded,
            created: None,
        }
    }

    pub fn start(&self) -> &Start {
        &self.start
    }

    pub fn is_catching_up(&self) -> bool {
        self.catching_up
    }

    pub fn is_inside_transaction(&self) -> bool {
        self.open.is_some()
    }

    pub fn excluded(&self) -> Option<&MySqlGtidSet> {
        self.excluded.as_ref()
    }

    /// Notes that the input has ended at `position`. The next one must begin at [`Self::start`].
    pub fn interrupt(&mut self, position: &Position) {
        if !self.catching_up {
            let offset = self.open.map_or(position.offset, |open| open.first.offset);
            self.start = Start::At(Position::new(position.file.clone(), offset));
        }
        self.expect_start();
    }

    /// Goes on at the beginning of a file.
    pub fn jump_to(&mut self, file: Arc<str>) {
        self.start = Start::At(Position::new(file, Position::FIRST_EVENT));
        self.open = None;
        self.expect_start();
    }

    fn expect_start(&mut self) {
        (self.catching_up, self.reached) = (true, 0);
        self.repeats = self.open.map_or(0, |open| open.events);
    }

    /// Checks that an input which has ended did get as far as the start.
    pub fn confirm_start_reached(&self) -> Result<(), StreamError> {
        match &self.start {
            Start::At(start) if self.catching_up && self.reached < start.offset => {
                Err(StreamError::NotABoundary(start.clone()))
            }
            _ => Ok(()),
        }
    }

    /// Whether the input's next event is to be delivered.
    #[inline]
    pub fn admit(&mut self, event: &Event) -> Result<bool, StreamError> {
        if self.catching_up && !self.catch_up(event)? {
            return Ok(false);
        }
        if let Some(first) = FirstEvent::of(event) {
            let excluded = match (&self.excluded, first.gtid) {
                (Some(gtids), Some(Gtid::MySql(gtid))) => gtids.contains(&gtid),
                _ => false,
            };
            self.open = Some(PartialTransaction {
                first,
                events: 0,
                excluded,
            });
        }
        if matches!(
            event.header().event_type,
            EventType::FORMAT_DESCRIPTION | EventType::ROTATE
        ) {
            // A transaction that is open at the end of a file was cut short by a crash.
            self.open = None;
            self.note_format(event)?;
        }
        let Some(open) = self.open.as_mut().filter(|_| !is_made_up(event)) else {
            return Ok(true);
        };
        open.events += 1;
        let wanted = !open.excluded;
        if event.ends().is_some() {
            self.open = None;
        }
        Ok(wanted)
    }

    /// Whether this event is new.
    #[cold]
    fn catch_up(&mut self, event: &Event) -> Result<bool, StreamError> {
        let Start::At(start) = self.start.clone() else {
            // The source chooses the place, and names it in its first event.
            self.catching_up = false;
            return Ok(true);
        };
        if *event.file() != start.file {
            self.confirm_start_reached()?;
            self.catching_up = false;
            return Ok(true);
        }
        let file_is_known = self
            .created
            .as_ref()
            .is_some_and(|(file, _)| *file == start.file);
        self.note_format(event)?;
        self.reached = self.reached.max(event.end());
        if is_made_up(event) {
            let is_heartbeat = matches!(event.body(), Body::Heartbeat(_));
            return Ok(self.open.is_none()
                && self.reached >= start.offset
                && (is_heartbeat || !file_is_known));
        }
        if event.end() <= start.offset {
            return Ok(false);
        }
        match self.open {
            Some(open) if self.repeats > 0 => {
                if self.repeats == open.events && FirstEvent::of(event) != Some(open.first) {
                    return Err(StreamError::Rewritten(start));
                }
                self.repeats -= 1;
                return Ok(false);
            }
            Some(_) => {}
            None if event.start() < start.offset || is_mid_transaction(event) => {
                return Err(StreamError::NotABoundary(start));
            }
            None => {}
        }
        self.catching_up = false;
        Ok(true)
    }

    fn note_format(&mut self, event: &Event) -> Result<(), StreamError> {
        if event.header().event_type != EventType::FORMAT_DESCRIPTION {
            return Ok(());
        }
        let now = (event.file().clone(), event.header().timestamp);
        match self.created.replace(now.clone()) {
            Some((file, created)) if file == now.0 && created != now.1 => {
                Err(StreamError::Rewritten(event.start_position()))
            }
            _ => Ok(()),
        }
    }
}

/// Made for the dump, and in no file: heartbeats, and the two events that open a dump.
#[inline]
fn is_made_up(event: &Event) -> bool {
    event.start() == event.end()
}

fn is_mid_transaction(event: &Event) -> bool {
    let needs_transaction = event.transaction().is_some()
        || event.ends().is_some()
        || matches!(
            event.body(),
            Body::TableMap(_) | Body::Rows(_) | Body::Annotation(_)
        );
    needs_transaction && event.begins().is_none()
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use protocol::{Decoder, Encoder, FormatDescription};

    use super::*;

    const GIB: u64 = 1 << 30;
    const BEGIN_SIZE: u64 = 19 + 13;
    const COMMIT_SIZE: u64 = 19 + 8;

    fn format_without_checksums() -> Arc<FormatDescription> {
        const TYPES: usize = 171;
        let mut event = vec![0; 19 + 57 + TYPES + 1];
        (event[4], event[9]) = (EventType::FORMAT_DESCRIPTION.0, event.len() as u8 + 4);
        (event[19], event[19 + 56], event[19 + 57 + 14]) = (4, 19, 57 + TYPES as u8);
        event.extend(crc32fast::hash(&event).to_le_bytes());
        let mut decoder = Decoder::for_file("");
        decoder.feed(Bytes::from(event).into());
        decoder.advance().unwrap();
        decoder.format().unwrap().clone()
    }

    /// The offsets of what is delivered from a dump of a whole file with transactions at `starts`.
    fn deliver(progress: &mut DumpProgress, starts: &[u64], events: usize) -> Vec<u64> {
        let mut encoder = Encoder::new(format_without_checksums(), 1);
        let mut dump = vec![
            encoder.rotate(&Position::new("log.000001", 4)),
            encoder.format_description(),
        ];
        for start in starts {
            encoder.log_pos = (start + BEGIN_SIZE) as u32;
            dump.push(encoder.event(
                EventType::MARIADB_GTID,
                0,
                &[&start.to_le_bytes()[..], &[0; 5]].concat(),
            ));
            encoder.log_pos = (start + BEGIN_SIZE + COMMIT_SIZE) as u32;
            dump.push(encoder.event(EventType::XID, 0, &[0; 8]));
        }
        let mut decoder = Decoder::for_dump();
        dump.into_iter()
            .for_each(|event| decoder.feed(Bytes::from(event.unwrap()).into()));
        let mut delivered = Vec::new();
        while delivered.len() < events
            && let Some(event) = decoder.next_event().unwrap()
        {
            if progress.admit(event).unwrap() && !is_made_up(event) {
                delivered.push(event.start());
            }
        }
        progress.interrupt(decoder.position());
        delivered
    }

    #[test]
    fn a_start_beyond_4_gib_is_reached_from_the_top_of_the_file() {
        let starts = [GIB, 3 * GIB, 5 * GIB, 6 * GIB];
        let mut progress = DumpProgress::new(Start::At(Position::new("log.000001", 5 * GIB)));
        assert_eq!(
            deliver(&mut progress, &starts, 3),
            [5 * GIB, 5 * GIB + BEGIN_SIZE, 6 * GIB]
        );
        assert_eq!(
            deliver(&mut progress, &starts, usize::MAX),
            [6 * GIB + BEGIN_SIZE]
        );
    }
}
