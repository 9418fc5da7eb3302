//! Joins lines into records, and gives a truncated record the place of its predecessor.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::tz::TimeZone;

use super::line::{self, ApplierMessage, Header, LogLine};
use super::message::{CUT_LENGTH, HANDLER_ERROR, Message, is_aftermath, listed_codes};
use super::paste::{self, Findings, PastedError};
use super::record::{
    ApplierAction, ErrorRecord, LogEntry, LogLocation, ThreadChange, Unreadable, stable_hash,
};
use super::thread;
use super::verdict::LogSummary;

/// The length at which MariaDB has certainly cut a record, less what it prints before the text.
const MARIADB_LIMIT: usize = 1023 - "Slave SQL: ".len();
/// No server writes a longer record.
const LONGEST_RECORD: usize = 16 << 10;
/// Of the lines between records, this much is searched at once.
const LONGEST_PASSAGE: usize = 256 << 10;
const MOST_THREADS: usize = 4096;

/// A statement was left out, as the replication filters ask.
const FILTERED_OUT: u16 = 1237;
/// However the server words these, they are about a transaction.
const ALWAYS_ERRORS: &[u16] = &[1032, 1062, 1205, 1213];

#[derive(Default)]
pub struct RecordAssembler {
    open: Option<OpenRecord>,
    passage: Option<Passage>,
    /// Each thread's latest failed rows event that said where it was.
    latest: HashMap<u64, ErrorRecord>,
    verdict: LogSummary,
    expects_only_errors: bool,
    is_in_log: bool,
}

/// What may be one record.
struct Draft {
    header: Option<Header>,
    /// Tells this occurrence from others, where no time does.
    context: String,
    /// Only a log's record names it.
    channel: Option<Arc<str>>,
    text: String,
    errno: Option<u16>,
    origin: LogLocation,
}

struct OpenRecord {
    draft: Draft,
    lines: Passage,
    /// Its first line says what failed: a statement, or rows and their table.
    names_event: bool,
    is_about_rows: bool,
}

/// Consecutive lines, with their numbers.
struct Passage {
    path: Arc<str>,
    lines: Vec<(u64, String)>,
    bytes: usize,
}

/// What a draft turns out to be.
type ParsedDraft = Result<LogEntry, NoError>;

enum NoError {
    Aftermath,
    Notice,
}

impl RecordAssembler {
    /// One that reports as unreadable whatever is no replication error.
    pub fn expecting_only_errors() -> Self {
        Self {
            expects_only_errors: true,
            ..Self::default()
        }
    }

    /// Whether a record has begun, so that the next line matters whatever it holds.
    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// Whether the latest line had a server's header.
    pub fn is_in_log(&self) -> bool {
        self.is_in_log
    }

    /// Whether [`Self::close`] or [`Self::judge`] may have something to add.
    pub fn holds_back(&self) -> bool {
        self.has_lines_in_hand() || self.verdict.is_due()
    }

    pub fn has_lines_in_hand(&self) -> bool {
        self.is_open() || self.passage.is_some()
    }

    /// Takes a line without its end.
    pub fn push(&mut self, line: &[u8], origin: LogLocation, entries: &mut Vec<LogEntry>) {
        let text = line::unwrap(line);
        let text = text.trim_end();
        let line = LogLine::read(text);
        self.is_in_log = line.header.is_some();

        let mut open = match self.open.take_if(|open| open.continues_with(&line)) {
            Some(mut open) => {
                open.draft.text.push('\n');
                open.draft.text.push_str(text);
                open.lines.push(origin.line, text.to_owned());
                open
            }
            None => {
                self.close_record(entries);
                match &line.applier {
                    Some(message) => OpenRecord::new(&line, message, text, origin),
                    None => return self.push_other(&line, text, origin, entries),
                }
            }
        };
        let message = Message::read(&open.draft.text);
        if open.lines.lines.len() == 1 {
            (open.names_event, open.is_about_rows) =
                (message.names_event(), message.is_about_rows());
        }
        match message.is_whole || open.is_full() {
            true => self.take_record(&open, &message, entries),
            false => self.open = Some(open),
        }
    }

    /// Reads what is in hand, as no more of it will come.
    pub fn close(&mut self, entries: &mut Vec<LogEntry>) {
        self.close_record(entries);
        self.close_passage(entries);
    }

    /// Complains if the input so far has given no error, yet is no clean log.
    pub fn judge(&mut self, entries: &mut Vec<LogEntry>) {
        self.close(entries);
        entries.extend(self.verdict.take().map(LogEntry::NoRecord));
    }

    /// The next input may continue this one's statements, but not its lines.
    pub fn end_input(&mut self, entries: &mut Vec<LogEntry>) {
        self.judge(entries);
        self.verdict = LogSummary::default();
    }

    fn push_other(
        &mut self,
        line: &LogLine,
        text: &str,
        origin: LogLocation,
        entries: &mut Vec<LogEntry>,
    ) {
        let message = line.header.map(|_| line.message);
        self.verdict.see_line(text, message, &origin);
        let header = line.header.filter(|_| !self.expects_only_errors);
        if let Some(note) = header.and_then(|it| thread::read(it, line.message, &origin)) {
            self.close_passage(entries);
            if matches!(note.change, ThreadChange::Started(_)) {
                self.verdict.see_restart();
            }
            entries.push(LogEntry::Thread(note));
        }
        self.keep(&origin.path, origin.line, text.to_owned(), entries);
    }

    fn keep(&mut self, path: &Arc<str>, number: u64, line: String, entries: &mut Vec<LogEntry>) {
        // A long run of statuses is best divided between two of them.
        let room = match line.contains(" 1. row *") {
            true => LONGEST_PASSAGE / 2,
            false => LONGEST_PASSAGE,
        };
        if self.passage.as_ref().is_some_and(|it| it.bytes >= room) {
            self.close_passage(entries);
        }
        let passage = self.passage.get_or_insert_with(|| Passage::new(path));
        passage.push(number, line);
    }

    fn close_record(&mut self, entries: &mut Vec<LogEntry>) {
        if let Some(open) = self.open.take() {
            self.take_record(&open, &Message::read(&open.draft.text), entries);
        }
    }

    fn take_record(&mut self, open: &OpenRecord, message: &Message, entries: &mut Vec<LogEntry>) {
        let is_as_logged = open.is_as_logged(message);
        match is_as_logged.then(|| self.read(&open.draft, message)) {
            None | Some(Ok(LogEntry::Unreadable(_))) => {
                for (number, line) in &open.lines.lines {
                    self.keep(&open.lines.path, *number, line.clone(), entries);
                }
            }
            Some(reading) => {
                self.close_passage(entries);
                self.take(reading, &open.draft.origin, entries);
            }
        }
    }

    fn close_passage(&mut self, entries: &mut Vec<LogEntry>) {
        let Some(passage) = self.passage.take() else {
            return;
        };
        let origin = |line| LogLocation {
            path: passage.path.clone(),
            line,
        };
        let mut found = Vec::new();
        self.take_pasted(&passage, paste::read(&passage.lines), &origin, &mut found);
        if found.is_empty() && self.expects_only_errors {
            let reason = "this is no replication error";
            found.push(unreadable(origin(passage.lines[0].0), reason));
        }
        entries.append(&mut found);
    }

    fn take_pasted(
        &mut self,
        passage: &Passage,
        findings: Findings,
        origin: &impl Fn(u64) -> LogLocation,
        entries: &mut Vec<LogEntry>,
    ) {
        let mut pieces = findings.pieces;
        let mut codes: Vec<u16> = (pieces.iter())
            .flat_map(|piece| [Message::read(&piece.text).code, piece.errno])
            .flatten()
            .collect();
        for errno in findings.errnos {
            if errno.code == 0 {
                self.verdict.see_no_error();
            } else if errno.is_receivers {
                let entry = unreadable(origin(errno.line), Unreadable::OF_RECEIVER);
                self.take(Ok(entry), &origin(errno.line), entries);
            } else if !codes.contains(&errno.code) {
                codes.push(errno.code);
                pieces.push(PastedError {
                    line: errno.line,
                    header: None,
                    channel: None,
                    text: String::new(),
                    errno: Some(errno.code),
                });
            }
        }

        let lines: Vec<&str> = passage.lines.iter().map(|(_, line)| &line[..]).collect();
        let context = (!pieces.is_empty()).then(|| stable_hash(&lines).to_string());
        for piece in pieces {
            let draft = Draft {
                header: piece.header,
                context: context.clone().unwrap_or_default(),
                channel: piece.channel.map(Arc::from),
                text: piece.text,
                errno: piece.errno,
                origin: origin(piece.line),
            };
            let reading = self.read(&draft, &Message::read(&draft.text).tidied());
            // A status gives its error twice.
            let is_repeat = matches!(
                (&reading, entries.last()),
                (Ok(LogEntry::Error(one)), Some(LogEntry::Error(other)))
                    if one.is_pasted && one.id == other.id
            );
            if !is_repeat {
                self.take(reading, &draft.origin, entries);
            }
        }
        for line in findings.fragments {
            let reason = "this is part of a replication error whose beginning is missing or \
                          altered; give the log or the status as the server wrote it";
            let entry = unreadable(origin(line), reason);
            self.take(Ok(entry), &origin(line), entries);
        }
    }

    fn take(&mut self, reading: ParsedDraft, origin: &LogLocation, entries: &mut Vec<LogEntry>) {
        let entry = match reading {
            Ok(entry) => entry,
            Err(NoError::Aftermath) => return self.verdict.see_worker_give_up(origin),
            Err(NoError::Notice) => return self.verdict.see_no_error(),
        };
        self.verdict.see_record();
        entries.push(entry);
    }

    fn read(&mut self, draft: &Draft, message: &Message<'_>) -> ParsedDraft {
        let time = draft.header.and_then(|header| header.time);
        let unreadable = |reason| {
            Ok(LogEntry::Unreadable(Unreadable {
                origin: draft.origin.clone(),
                reason,
                code: message.code,
                channel: draft.channel.clone(),
                time,
            }))
        };
        let Some(code) = message.code.or(draft.errno) else {
            return unreadable(match draft.channel {
                Some(_) => "this replication error is cut off before its code",
                None => "this replication error lacks its number; give its Last_SQL_Errno too",
            });
        };
        let is_note = draft.header.is_some_and(|header| !header.is_error())
            && !message.names_failure
            && !ALWAYS_ERRORS.contains(&code);
        if is_note || code == FILTERED_OUT || (code == 0 && message.event.is_none()) {
            return Err(NoError::Notice);
        } else if is_aftermath(code) {
            return Err(NoError::Aftermath);
        }

        let channel = draft.channel.clone().unwrap_or_default();
        let mut record = message.record(code, channel, draft.origin.clone());
        record.time = time;
        record.thread = draft.header.and_then(|header| header.thread);
        record.is_pasted = draft.channel.is_none();
        record.truncated = !message.is_whole && draft.header.is_some() && !record.is_pasted;
        record.outcome = match (draft.header, draft.errno) {
            (_, Some(_)) => ApplierAction::Stopped,
            (header, None) => header.map_or(ApplierAction::Skipped, |header| header.outcome),
        };

        if record.truncated
            && record.gtid.is_none()
            && let Some(earlier) = self.predecessor(draft, &record)
        {
            record = ErrorRecord {
                code,
                outcome: record.outcome,
                truncated: true,
                origin: record.origin,
                ..earlier.clone()
            };
        } else if !message.is_whole && !record.locates_event() && !record.is_pasted {
            return unreadable(
                "this replication error is cut off before its binlog position, and the record \
                 that it continues is missing; give the preceding log too, or use --audit",
            );
        }

        let record = record.identified(&draft.context);
        if let Some(thread) = record.thread.filter(|_| message.is_about_rows()) {
            if self.latest.len() >= MOST_THREADS {
                self.latest.clear();
            }
            self.latest.insert(thread, record.clone());
        }
        Ok(LogEntry::Error(record))
    }

    /// MariaDB repeats a statement's earlier errors in each new record until the record overflows,
    /// so an overflowing record is from the same statement as its thread's previous one.
    fn predecessor(&self, draft: &Draft, record: &ErrorRecord) -> Option<&ErrorRecord> {
        let earlier = self.latest.get(&record.thread?)?;
        let instant = |record: &ErrorRecord| Some(record.time?.instant(&TimeZone::UTC));
        let precedes = earlier.channel == record.channel && instant(earlier) <= instant(record);
        (draft.has_overflowed() && precedes).then_some(earlier)
    }
}

fn unreadable(origin: LogLocation, reason: &'static str) -> LogEntry {
    LogEntry::Unreadable(Unreadable::at(origin, reason))
}

impl Draft {
    fn has_overflowed(&self) -> bool {
        self.text.len() >= CUT_LENGTH && listed_codes(&self.text).count() > 1
    }
}

impl Passage {
    fn new(path: &Arc<str>) -> Self {
        Self {
            path: path.clone(),
            lines: Vec::new(),
            bytes: 0,
        }
    }

    fn push(&mut self, number: u64, line: String) {
        self.bytes += line.len() + 1;
        self.lines.push((number, line));
    }
}

impl OpenRecord {
    fn new(
        line: &LogLine<'_>,
        message: &ApplierMessage<'_>,
        text: &str,
        origin: LogLocation,
    ) -> Self {
        let mut lines = Passage::new(&origin.path);
        lines.push(origin.line, text.to_owned());
        OpenRecord {
            names_event: false,
            is_about_rows: false,
            lines,
            draft: Draft {
                header: line.header,
                context: message.prefix.to_owned(),
                channel: Some(message.channel.into()),
                text: message.text.to_owned(),
                errno: None,
                origin,
            },
        }
    }

    fn continues_with(&self, line: &LogLine<'_>) -> bool {
        let is_recognised = |message: &ApplierMessage| Message::read(message.text).is_recognised;
        if line.applier.as_ref().is_some_and(is_recognised) {
            return false;
        }
        // A duplicate value can imitate a header, and a short record has not been cut.
        match line.header {
            Some(_) => self.draft.text.len() < CUT_LENGTH && self.is_about_rows,
            None => true,
        }
    }

    fn is_full(&self) -> bool {
        let text = &self.draft.text;
        let connection = match self.draft.channel.as_deref().map_or(0, str::len) {
            0 => 0,
            name => "Master '': ".len() + name,
        };
        text.len() >= LONGEST_RECORD
            || (self.is_about_rows && text.len() + connection >= MARIADB_LIMIT)
    }

    /// False if its line ends may not be the server's, which breaks lines only inside values.
    fn is_as_logged(&self, message: &Message<'_>) -> bool {
        let text = &self.draft.text;
        let has_place_whole = |last: &str| last.contains(HANDLER_ERROR);
        !paste::holds_several(text)
            && match &self.lines.lines[..] {
                [] | [_] => true,
                _ if !self.names_event => false,
                [.., (_, last)] if message.is_whole => !self.is_about_rows || has_place_whole(last),
                _ => self.draft.has_overflowed() && text.matches("_rows").count() == 1,
            }
    }
}
