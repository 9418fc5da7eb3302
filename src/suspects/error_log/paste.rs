//! Finds replication errors in lines that are no log records as a server writes them: a saved
//! status, rows of `performance_schema`, or records that were quoted and wrapped on their way.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem;
use regex::Regex;

use super::line::{Header, LogLine};
use super::message::Message;
use super::reflow::{JoinedLines, Wrap, run_together, unquoted};

pub fn pattern(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// Compiling the patterns takes longer than a small repair, so a text is first searched for words
/// that a match must have.
pub fn has_any(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| text.contains(word))
}

/// Every finding has one of these, in lower case. None has a space, at which a line may be broken.
const WORDS: &[&str] = &[
    "sql:",
    "':",
    "event",
    "executing",
    "column",
    "caused",
    "ha_",
    "query.",
    "last_",
];

/// Where a record, a worker's words or the error itself begins.
static OPENING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        "(?:Master '[^']*': )?(?:Slave|Replica) SQL(?: for channel '[^']*')?: ",
        "|Worker [0-9]+ failed executing transaction '[^']*'",
        "(?: at (?:master|source) log [^,]*, end_log_pos [0-9]+)?(?:; )?",
        "|Could not execute [A-Za-z_0-9]+ event|Error executing row event: '",
        "|Column [0-9]+ (?:[(][^)]*[)] )?of table '|Error '|Query caused different errors",
    ))
});

/// A code that `;` follows is one of a list, and ends nothing.
static ENDING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        "; the event's (?:master|source) log [^,]*, end_log_pos [0-9]+(?:, Gtid [0-9-]+)?",
        "(?:, (?:Internal MariaDB error code|Error_code): (?:MY-)?[0-9]+)?",
        "|(?:Internal MariaDB error code|Error_code): (?:MY-)?[0-9]+;?",
    ))
});

/// Words that occur only inside a replication error.
static INSIDE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        "handler error HA_|the event.s (?:master|source) log|on query[.] Default",
        "|failed executing transaction|_rows(?:_v1)? event on table",
    ))
});

/// A status column of error numbers, with its value if that comes next.
static ERRNO: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        "(?i-u:last_(?:(io_)|sql_)?errno|last_error_number)",
        r#"(?:[ :=|>"'*]+(0|[0-9]{4,5})(?:[^0-9]|$))?"#,
    ))
});

/// The number in the cell before an error's text.
static CELL: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"[ |,"]([0-9]{4,5})[ |,"]+(?:Coordinator stopped [^:]*: )?$"#));

const ON_QUERY: &str = "on query. Default";
/// Room for a log line's time, thread, level and tags, or for the coordinator's words.
const LOOK_BACK: usize = 160;

/// The text of one error.
pub struct PastedError {
    pub line: u64,
    pub header: Option<Header>,
    /// Only a log's record names it.
    pub channel: Option<String>,
    pub text: String,
    /// The error number that a status gives beside the text.
    pub errno: Option<u16>,
}

/// One value of a status column of error numbers.
#[derive(Clone, Copy)]
pub struct Errno {
    pub line: u64,
    pub code: u16,
    pub is_receivers: bool,
}

#[derive(Default)]
pub struct Findings {
    pub pieces: Vec<PastedError>,
    pub errnos: Vec<Errno>,
    /// The lines with part of an error that has no beginning.
    pub fragments: Vec<u64>,
}

/// Takes lines with their numbers, and joins them in the way that makes most sense of them.
pub fn read(lines: &[(u64, String)]) -> Findings {
    if !has_any(&run_together(lines).to_ascii_lowercase(), WORDS) {
        return Findings::default();
    }
    let columns = errnos_in_columns(lines);
    let readings = Wrap::candidates(lines).into_iter();
    let readings = readings.map(|wrap| read_flow(&JoinedLines::new(lines, wrap), &columns));
    readings.max_by_key(Findings::sense).unwrap_or_default()
}

/// Whether a line holds one record after another, as when its line ends were lost.
pub fn holds_several(line: &str) -> bool {
    const OPENING_WORDS: &[&str] = &[" SQL", "Worker ", "Could ", "Error ", "Column ", "Query "];
    let ending_words = ["code: ", "; the event's "].into_iter();
    let earliest = ending_words.filter_map(|words| memmem::find(line.as_bytes(), words.as_bytes()));
    if !(earliest.min()).is_some_and(|at| has_any(&line[at..], OPENING_WORDS)) {
        return false;
    }
    let endings = ENDING.find_iter(line);
    let mut endings = endings.filter(|ending| !ending.as_str().ends_with(';'));
    let first = endings.next().filter(|_| endings.next().is_some());
    first.is_some_and(|first| OPENING.is_match(&line[first.end()..]))
}

impl Findings {
    fn sense(&self) -> isize {
        let known = self.pieces.iter().map(|piece| {
            let fields = Message::read(&piece.text).tidied().fields_known();
            fields + usize::from(piece.header.is_some()) + usize::from(piece.errno.is_some())
        });
        (known.sum::<usize>() + self.errnos.len()) as isize - self.fragments.len() as isize
    }
}

fn read_flow(flow: &JoinedLines, columns: &[Errno]) -> Findings {
    let text = &flow.text[..];
    let labelled: Vec<(usize, Errno)> = (ERRNO.captures_iter(text))
        .filter_map(|groups| {
            let at = groups.get(0)?.start();
            let errno = Errno {
                line: flow.line_at(at),
                code: groups.get(2)?.as_str().parse().ok()?,
                is_receivers: groups.get(1).is_some(),
            };
            Some((at, errno))
        })
        .collect();
    let errnos = labelled.iter().map(|(_, errno)| errno).chain(columns);
    let mut findings = Findings {
        errnos: errnos.copied().collect(),
        ..Findings::default()
    };
    let is_appliers = |errno: &Errno| errno.code != 0 && !errno.is_receivers;
    let mut codes = findings.errnos.iter().filter(|errno| is_appliers(errno));
    let only_code = codes.next().map(|errno| errno.code);
    let only_code = only_code.filter(|&code| codes.all(|other| other.code == code));

    let mut read = 0;
    for span in spans(text) {
        let fragment = INSIDE.find_at(&text[..span.start], read);
        (findings.fragments).extend(fragment.map(|found| flow.line_at(found.start())));

        let near = text.ceil_char_boundary(span.start.saturating_sub(LOOK_BACK).max(read));
        let before = &text[near..span.start];
        let labels = &labelled[..labelled.partition_point(|(at, _)| *at < span.start)];
        let label = labels.last().filter(|(at, _)| *at >= read);
        let label = label.map(|(_, errno)| *errno).filter(is_appliers);
        let cell = || CELL.captures(before)?[1].parse().ok();
        let errno = label.map(|errno| errno.code).or_else(cell).or(only_code);

        let applier = LogLine::read(&text[span.clone()]).applier;
        let applier = applier.filter(|message| message.prefix.is_empty());
        let own = applier.as_ref().map_or(&text[span.clone()], |it| it.text);
        // The comma shows that a number at the end was not cut.
        let is_open_ended = !Message::read(own).is_whole && span.end + 1 < text.len();
        findings.pieces.push(PastedError {
            line: flow.line_at(span.start),
            header: Header::at_end_of(before),
            errno: errno.filter(|_| applier.is_none()),
            channel: applier.map(|message| message.channel.to_owned()),
            text: [own.trim_end(), if is_open_ended { "," } else { "" }].concat(),
        });
        read = span.end;
    }
    let fragment = INSIDE.find_at(text, read);
    (findings.fragments).extend(fragment.map(|found| flow.line_at(found.start())));
    findings
}

/// Where each error lies in the text.
fn spans(text: &str) -> Vec<Range<usize>> {
    let found: Vec<_> = OPENING.find_iter(text).collect();
    let mut openings: Vec<Range<usize>> = Vec::new();
    for (index, opening) in found.iter().enumerate() {
        let next = found.get(index + 1).map_or(text.len(), |next| next.start());
        let is_quoted = text[..opening.start()].ends_with('\'') && opening.as_str().ends_with(": ");
        let is_prose =
            opening.as_str() == "Error '" && !text[opening.end()..next].contains(ON_QUERY);
        match openings.last_mut() {
            Some(last) if last.end == opening.start() => last.end = opening.end(),
            _ if is_quoted || is_prose => {}
            _ => openings.push(opening.range()),
        }
    }

    let span = |(index, opening): (usize, &Range<usize>)| {
        let next = openings.get(index + 1).map_or(text.len(), |it| it.start);
        let (head, rest) = (&text[opening.clone()], &text[opening.end..next]);
        // MySQL's coordinator names a worker's transaction, and no more.
        if head.starts_with("Worker ") && rest.starts_with('.') {
            return opening.start..opening.end + 1;
        }
        let mut endings = ENDING.find_iter(rest);
        let ending = endings.find(|ending| !ending.as_str().ends_with(';'));
        let of_query = || Some(rest.find(ON_QUERY)? + ON_QUERY.len());
        let length = ending.map(|ending| ending.end()).or_else(of_query);
        opening.start..opening.end + length.unwrap_or(rest.len())
    };
    openings.iter().enumerate().map(span).collect()
}

/// The error numbers in a table whose first row names the columns.
fn errnos_in_columns(lines: &[(u64, String)]) -> Vec<Errno> {
    fn cells(line: &str, separator: char) -> impl Iterator<Item = &str> {
        let cells = unquoted(line).split(separator);
        cells.map(|cell| cell.trim_matches([' ', '"']))
    }
    let mut errnos = Vec::new();
    let (mut separator, mut columns) = ('\t', Vec::new());
    for (number, line) in lines {
        if ERRNO.is_match(line) {
            let separators = ['\t', '|', ',', ';'];
            separator = (separators.into_iter().find(|&it| line.contains(it))).unwrap_or('\t');
            let column = |(index, cell): (usize, &str)| {
                let name = ERRNO.captures(cell).filter(|name| name[0] == *cell)?;
                name.get(2)
                    .is_none()
                    .then(|| (index, name.get(1).is_some()))
            };
            let cells = cells(line, separator).enumerate();
            columns = cells.filter_map(column).collect();
            continue;
        }
        let errno = |&(index, is_receivers): &(usize, bool)| {
            let code = cells(line, separator).nth(index)?.parse().ok();
            Some(Errno {
                line: *number,
                code: code.filter(|code| matches!(code, 0 | 1000..))?,
                is_receivers,
            })
        };
        let row: Vec<_> = columns.iter().map_while(errno).collect();
        // The table has ended, or its lines are wrapped and its columns out of step.
        if row.is_empty() && !unquoted(line).starts_with("+-") {
            columns.clear();
        }
        errnos.extend(row);
    }
    errnos
}
