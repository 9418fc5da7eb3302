//! The text of a replication error.
//!
//! ```text
//! [Worker 1 failed executing transaction 'GTID' at source log FILE, end_log_pos N; ]
//! Could not execute Write_rows event on table d.t; MESSAGE, Error_code: 1062; ...
//! handler error NAME; the event's source log FILE, end_log_pos N
//! , Gtid 0-1-9, Internal MariaDB error code: 1062   or   , Error_code: MY-001062
//! ```
//!
//! MESSAGE is translated and quotes the user's values unescaped, so the fields before it are read
//! from the left and those after it from the right.

use std::sync::Arc;

use protocol::Gtid;

use super::record::{ApplierAction, ErrorId, ErrorRecord, EventKind, LogLocation};

pub const COULD_NOT_EXECUTE: &str = "Could not execute ";
pub const HANDLER_ERROR: &str = " handler error ";
const ERROR_CODE: &str = " Error_code: ";

/// Whether this code says only that a worker gave up, or the applier stopped, after another error.
pub fn is_aftermath(code: u16) -> bool {
    const COORDINATOR_STOPPED: u16 = 1756;
    const EARLIER_COMMIT_FAILED: u16 = 1964;
    const EARLIER_WORKER_FAILED: u16 = 3030;
    [
        COORDINATOR_STOPPED,
        EARLIER_COMMIT_FAILED,
        EARLIER_WORKER_FAILED,
    ]
    .contains(&code)
}

/// What a message says. A field that was cut off is absent, never partial.
#[derive(Default)]
pub struct Message<'a> {
    pub code: Option<u16>,
    pub event: Option<EventKind>,
    table: Option<&'a str>,
    worker: Option<EventPosition<'a>>,
    place: Option<EventPosition<'a>>,
    gtid: Option<Gtid>,
    /// It ends as a record in a log does.
    pub is_whole: bool,
    /// It opens in one of the ways that we know.
    pub is_recognised: bool,
    /// It says that an event could not be applied.
    pub names_failure: bool,
}

#[derive(Clone, Copy)]
struct EventPosition<'a> {
    file: Option<&'a str>,
    end: Option<u64>,
}

/// Reads the error of a stopped applier, as its status or `performance_schema` gives it.
pub fn parse(text: &str, code: u16, channel: &str) -> ErrorRecord {
    // MySQL's coordinator passes on the worker's words.
    let coordinator = text.strip_prefix("Coordinator stopped");
    let worker = coordinator.and_then(|rest| rest.find("Worker ").map(|at| &rest[at..]));
    let origin = LogLocation {
        path: LogLocation::STATUS.into(),
        line: 0,
    };
    // The status ends with the position. Unless it was cut, the number is whole.
    let whole = if text.len() < 1000 { "," } else { "" };
    let text = [worker.unwrap_or(text).trim_end(), whole].concat();
    let message = Message::read(&text);
    message.record(code, channel.into(), origin).identified("")
}

impl<'a> Message<'a> {
    pub fn read(text: &'a str) -> Self {
        let mut message = Message::default();
        let body = message.read_worker(text).unwrap_or(text);
        message.read_opening(body);
        let ending = read_ending(body);
        if message.is_about_rows() {
            message.read_place(body);
        }
        // A duplicate value can imitate the ending, but is too short to imitate the place too.
        let placed = message.place.is_some_and(|place| place.end.is_some());
        match ending {
            Some((code, gtid)) if placed || !message.is_about_rows() => {
                message.is_whole = true;
                message.code = Some(code);
                message.gtid = message.gtid.or(gtid);
            }
            _ if message.is_about_rows() => message.code = listed_codes(body).next(),
            _ => {}
        }
        message
    }

    pub fn is_about_rows(&self) -> bool {
        self.event.is_some_and(|kind| kind != EventKind::Query)
    }

    /// Whether it says that a statement failed, or rows of which table.
    pub fn names_event(&self) -> bool {
        self.event == Some(EventKind::Query) || (self.event.is_some() && self.table.is_some())
    }

    /// Forgets the names that a line break may have got into. Any table or file then fits.
    pub fn tidied(mut self) -> Self {
        let is_intact = |name: &&str| !name.contains([' ', ';', '\'']);
        self.table = self.table.filter(is_intact);
        for place in [&mut self.place, &mut self.worker].into_iter().flatten() {
            place.file = place.file.filter(is_intact);
        }
        self
    }

    pub fn fields_known(&self) -> usize {
        let places = [self.place, self.worker].into_iter().flatten();
        let of_places = places.flat_map(|place| [place.file.is_some(), place.end.is_some()]);
        let own = [
            self.event.is_some(),
            self.table.is_some(),
            self.gtid.is_some(),
        ];
        let known = of_places
            .chain(own)
            .chain([self.code.is_some(), self.is_whole]);
        known.filter(|&is_known| is_known).count()
    }

    /// The record of a stopped applier, for the caller to complete.
    pub fn record(&self, code: u16, channel: Arc<str>, origin: LogLocation) -> ErrorRecord {
        let places = [self.place, self.worker];
        let places = || places.iter().flatten();
        ErrorRecord {
            id: ErrorId::default(),
            code,
            event: self.event,
            table: self.table.map(Arc::from),
            file: places().find_map(|place| place.file).map(Arc::from),
            worker_file: self.worker.and_then(|place| place.file).map(Arc::from),
            end_log_pos: places().find_map(|place| place.end),
            gtid: self.gtid,
            channel,
            outcome: ApplierAction::Stopped,
            time: None,
            thread: None,
            truncated: false,
            is_pasted: false,
            origin,
        }
    }

    fn read_worker(&mut self, text: &'a str) -> Option<&'a str> {
        let (_, rest) = number(text.strip_prefix("Worker ")?)?;
        let rest = rest.strip_prefix(" failed executing transaction '")?;
        let (gtid, rest) = rest.split_once('\'')?;
        self.is_recognised = true;
        self.gtid = gtid.parse().ok();
        if let Some(body) = rest.strip_prefix("; ") {
            return Some(body);
        }
        let (file, rest) = log_name(rest.strip_prefix(" at ")?)?;
        let (end, rest) = number(rest.strip_prefix("end_log_pos ")?)?;
        let body = rest.strip_prefix([';', '.', ','])?;
        let end = Some(end);
        self.worker = Some(EventPosition { file, end });
        Some(body.trim_start())
    }

    fn read_opening(&mut self, body: &'a str) {
        if let Some(rest) = body.strip_prefix(COULD_NOT_EXECUTE) {
            let kind = rest.split(['_', ' ']).next().unwrap_or(rest);
            self.event = EventKind::from_name(kind);
            if self.is_about_rows() {
                let named = rest.split_once(" event on table ");
                self.table = named.and_then(|(_, rest)| table_name(rest));
            }
        } else if let Some(rest) = body.strip_prefix("Error executing row event: '") {
            let named = rest.strip_prefix("Table '");
            self.table = named.and_then(|rest| Some(rest.rsplit_once("' doesn't exist")?.0));
        } else if body.starts_with("Column ") {
            let named = body.split_once(" of table '");
            self.table = named.and_then(|(_, rest)| Some(rest.split_once("' cannot be ")?.0));
        } else if body.starts_with("Error '") || body.starts_with("Query caused different") {
            self.event = Some(EventKind::Query);
        } else {
            return;
        }
        (self.is_recognised, self.names_failure) = (true, true);
    }

    fn read_place(&mut self, body: &'a str) -> Option<()> {
        let (before, rest) = body.rsplit_once("; the event's ")?;
        let handler_error = before.rsplit_once(HANDLER_ERROR);
        // An error that does not come from the engine has no handler error after its code.
        let last_code = before.rsplit_once(ERROR_CODE).map(|(_, code)| code);
        let follows_code = last_code.is_some_and(|code| matches!(number(code), Some((1000.., ""))));
        if !follows_code && handler_error.is_none_or(|(_, name)| name.contains(ERROR_CODE)) {
            return None;
        }
        let (file, rest) = log_name(rest)?;
        self.place = Some(EventPosition { file, end: None });
        let (end, rest) = number(rest.strip_prefix("end_log_pos ")?)?;
        // The server cuts a long record anywhere, even within a number.
        if rest.starts_with(',') || body.len() < CUT_LENGTH {
            let end = Some(end);
            self.place = Some(EventPosition { file, end });
        }
        let (gtid, _) = rest.strip_prefix(", Gtid ")?.split_once(',')?;
        self.gtid = gtid.parse().ok();
        Some(())
    }
}

/// MariaDB cuts a record at 1,023 bytes, of which a connection's name can take 200.
pub const CUT_LENGTH: usize = 800;

/// The final error code, and the GTID that MariaDB puts before it.
fn read_ending(body: &str) -> Option<(u16, Option<Gtid>)> {
    let rest = body.trim_end_matches(|c: char| c.is_ascii_digit());
    let code = body[rest.len()..].parse().ok()?;
    let Some(rest) = rest.strip_suffix(" Internal MariaDB error code: ") else {
        // MySQL 8 pads its codes, so a shorter one has been cut.
        let is_padded = body.len() - rest.len() == "001032".len();
        let rest = (rest.strip_suffix("MY-").filter(|_| is_padded)).unwrap_or(rest);
        return rest.ends_with(ERROR_CODE).then_some((code, None));
    };
    if code < 1000 && listed_codes(body).any(|listed| listed >= 1000) && body.len() > CUT_LENGTH {
        // The cut fell within the code.
        return None;
    }
    let gtid = rest.strip_suffix(',').and_then(|s| s.rsplit_once(" Gtid "));
    Some((code, gtid.and_then(|(_, gtid)| gtid.parse().ok())))
}

/// The codes of the messages that a statement has gathered, latest first.
pub fn listed_codes(body: &str) -> impl Iterator<Item = u16> {
    body.rmatch_indices(ERROR_CODE).filter_map(|(at, _)| {
        let (code, rest) = number(&body[at + ERROR_CODE.len()..])?;
        rest.starts_with(';').then_some(code.try_into().ok()?)
    })
}

/// Reads `master log FILE, `. A worker that does not know its file prints `FIRST` or nothing.
fn log_name(text: &str) -> Option<(Option<&str>, &str)> {
    let text = text
        .strip_prefix("master log ")
        .or(text.strip_prefix("source log "))?;
    let (file, rest) = text.split_once(',')?;
    let file = (!matches!(file, "" | "FIRST")).then_some(file);
    Some((file, rest.trim_start()))
}

fn number(text: &str) -> Option<(u64, &str)> {
    let rest = text.trim_start_matches(|c: char| c.is_ascii_digit());
    Some((text[..text.len() - rest.len()].parse().ok()?, rest))
}

/// The name ends at one of the "; " that follow: the first that the message after it bears out.
fn table_name(text: &str) -> Option<&str> {
    const OPENINGS: &[&str] = &["Can't find record", "Duplicate entry", "Cannot "];
    const LONGEST: usize = 2 * 64 * 3 + 1;
    let splits = text
        .match_indices("; ")
        .take_while(|&(at, _)| at <= LONGEST)
        .map(|(at, _)| (&text[..at], &text[at + 2..]))
        .filter(|(name, _)| name.contains('.'));
    let borne_out = |(name, message): &(&str, &str)| {
        let quoted = |(dot, _)| message.contains(&format!("'{}'", &name[dot + 1..]));
        !name.contains(ERROR_CODE)
            && (OPENINGS.iter().any(|opening| message.starts_with(opening))
                || name.match_indices('.').any(quoted))
    };
    let best = splits.clone().find(borne_out).or(splits.clone().next());
    best.map(|(name, _)| name)
}
