//! Joins lines into records, and gives a truncated record the place of its predecessor.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::tz::TimeZone;

use super::line::{self, ApplierMessage, Header, Line};
use super::message::{CUT_LENGTH, HANDLER_ERROR, Message, listed_codes};
use super::record::{Entry, ErrorRecord, Origin, Outcome, Unreadable};

/// The length at which MariaDB has certainly cut a record, less what it prints before the text.
const MARIADB_LIMIT: usize = 1023 - "Slave SQL: ".len();
/// No server writes a longer record.
const LONGEST_RECORD: usize = 16 << 10;
const MOST_THREADS: usize = 4096;

/// Codes that only say that the applier is stopping, or that another worker has failed.
const NOTICES: &[u16] = &[0, 1756, 1964, 3030];

#[derive(Default)]
pub struct Assembler {
    open: Option<OpenRecord>,
    /// Each thread's latest failed rows event that said where it was.
    latest: HashMap<u64, ErrorRecord>,
}

struct OpenRecord {
    header: Option<Header>,
    prefix: String,
    channel: Arc<str>,
    text: String,
    origin: Origin,
}

impl Assembler {
    /// Whether a record has begun, so that the next line matters whatever it holds.
    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// Takes a line without its end, and says whether it is part of a replication error.
    pub fn push(&mut self, line: &[u8], origin: Origin, entries: &mut Vec<Entry>) -> bool {
        let text = line::unwrap(line);
        let text = text.trim_end();
        let line = Line::read(text);

        if let Some(open) = &mut self.open
            && open.continues_with(&line)
        {
            open.text.push('\n');
            open.text.push_str(text);
        } else {
            self.close(entries);
            match line.applier {
                Some(message) if line.header.is_some() || is_recognised(&message) => {
                    self.open = Some(OpenRecord::new(line.header, &message, origin));
                }
                _ if text.contains(HANDLER_ERROR) && text.contains("; the event's ") => {
                    entries.push(Entry::Unreadable(Unreadable {
                        origin,
                        reason: "this is the end of a replication error whose beginning is \
                                 missing; give the log unfiltered",
                        code: Message::read(text).code,
                        channel: None,
                        time: line.header.and_then(|header| header.time),
                    }));
                    return true;
                }
                _ => return false,
            }
        }

        if let Some(open) = self.open.take() {
            let message = Message::read(&open.text);
            if message.is_whole || open.is_full(&message) {
                entries.extend(self.entry(&open, &message));
            } else {
                self.open = Some(open);
            }
        }
        true
    }

    /// Ends the record in progress, as no more of it will come.
    pub fn close(&mut self, entries: &mut Vec<Entry>) {
        if let Some(open) = self.open.take() {
            entries.extend(self.entry(&open, &Message::read(&open.text)));
        }
    }

    fn entry(&mut self, open: &OpenRecord, message: &Message<'_>) -> Option<Entry> {
        let time = open.header.and_then(|header| header.time);
        let unreadable = |reason| {
            Some(Entry::Unreadable(Unreadable {
                origin: open.origin.clone(),
                reason,
                code: message.code,
                channel: Some(open.channel.clone()),
                time,
            }))
        };
        let Some(code) = message.code else {
            return unreadable("this replication error is cut off before its code");
        };
        if NOTICES.contains(&code) && message.event.is_none() {
            return None;
        }

        let mut record = message.record(code, open.channel.clone(), open.origin.clone());
        record.time = time;
        record.thread = open.header.and_then(|header| header.thread);
        record.outcome = open.header.map_or(Outcome::Skipped, |h| h.outcome);
        record.truncated = !message.is_whole && open.header.is_some();

        if record.truncated
            && record.gtid.is_none()
            && let Some(earlier) = self.predecessor(open, &record)
        {
            record = ErrorRecord {
                code,
                outcome: record.outcome,
                truncated: true,
                origin: record.origin,
                ..earlier.clone()
            };
        } else if !message.is_whole && !record.locates_event() {
            return unreadable(
                "this replication error is cut off before its binlog position, and the record \
                 that it continues is missing; give the preceding log too, or use --audit",
            );
        }

        let record = record.identified(&open.prefix);
        if let Some(thread) = record.thread.filter(|_| message.is_about_rows()) {
            if self.latest.len() >= MOST_THREADS {
                self.latest.clear();
            }
            self.latest.insert(thread, record.clone());
        }
        Some(Entry::Error(record))
    }

    /// MariaDB repeats a statement's earlier errors in each new record until the record overflows,
    /// so an overflowing record is from the same statement as its thread's previous one.
    fn predecessor(&self, open: &OpenRecord, record: &ErrorRecord) -> Option<&ErrorRecord> {
        let overflowed = open.text.len() >= CUT_LENGTH && listed_codes(&open.text).count() > 1;
        let earlier = self.latest.get(&record.thread?)?;
        let instant = |record: &ErrorRecord| Some(record.time?.instant(&TimeZone::UTC));
        let precedes = earlier.channel == record.channel && instant(earlier) <= instant(record);
        (overflowed && precedes).then_some(earlier)
    }
}

fn is_recognised(message: &ApplierMessage<'_>) -> bool {
    Message::read(message.text).is_recognised
}

impl OpenRecord {
    fn new(header: Option<Header>, message: &ApplierMessage<'_>, origin: Origin) -> Self {
        OpenRecord {
            header,
            prefix: message.prefix.to_owned(),
            channel: message.channel.into(),
            text: message.text.to_owned(),
            origin,
        }
    }

    fn continues_with(&self, line: &Line<'_>) -> bool {
        if line.applier.as_ref().is_some_and(is_recognised) {
            return false;
        }
        // A duplicate value can imitate a header, and a short record has not been cut.
        line.header.is_none()
            || (self.text.len() < CUT_LENGTH && Message::read(&self.text).is_about_rows())
    }

    fn is_full(&self, message: &Message<'_>) -> bool {
        let connection = match self.channel.len() {
            0 => 0,
            name => "Master '': ".len() + name,
        };
        self.text.len() >= LONGEST_RECORD
            || (message.is_about_rows() && self.text.len() + connection >= MARIADB_LIMIT)
    }
}
