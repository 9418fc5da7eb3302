//! What can go wrong.

use std::sync::Arc;
use std::{fmt, io};

use crate::Position;

/// A binlog that cannot be read further, and where.
#[derive(Clone, Debug)]
pub struct Error(Box<Located>);

#[derive(Clone, Debug)]
struct Located {
    kind: ErrorKind,
    position: Option<Position>,
}

impl Error {
    /// Places a fault, such as one found inside a value, at the start of its event.
    #[cold]
    pub fn new(kind: ErrorKind, position: Position) -> Self {
        let position = Some(position);
        Self(Box::new(Located { kind, position }))
    }

    pub fn kind(&self) -> &ErrorKind {
        &self.0.kind
    }

    /// The start of the event at fault. Only an I/O error can lack it.
    pub fn position(&self) -> Option<&Position> {
        self.0.position.as_ref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.position() {
            Some(position) => write!(f, "{position}: {}", self.kind()),
            None => self.kind().fmt(f),
        }
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        let (kind, position) = (ErrorKind::Io(Arc::new(error)), None);
        Self(Box::new(Located { kind, position }))
    }
}

/// The cause of an [`Error`].
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ErrorKind {
    #[error("cannot read: {0}")]
    Io(Arc<io::Error>),
    #[error("not a binlog: the file does not begin with a binlog's four magic bytes")]
    NotABinlog,
    #[error("the binlog is encrypted; read it through its server, which decrypts it")]
    Encrypted,
    #[error("truncated: the file ends after {found} of this event's {expected} bytes")]
    Truncated { found: usize, expected: usize },
    #[error("an event or value claims {size} bytes, over the limit of {limit}")]
    TooLarge { size: u64, limit: usize },
    #[error("corrupt event: its checksum is {stored:#010x}, but its bytes give {computed:#010x}")]
    Checksum { stored: u32, computed: u32 },
    #[error("{}", unknown_event(*.0))]
    UnknownEvent(u8),
    #[error("unknown column type {0}")]
    UnknownColumnType(u8),
    #[error(
        "rows of table id {0} come without their table map; start at a transaction's beginning"
    )]
    MissingTableMap(u64),
    #[error(
        "the rows do not fit their table map, which omits the width of TIME, DATETIME and \
         TIMESTAMP columns in MariaDB's old format; the table's definition is needed"
    )]
    UnknownTemporalWidth,
    #[error("a JSON document is nested deeper than the limit of {0} levels")]
    JsonTooDeep(usize),
    /// Names the part that is not as a server writes it.
    #[error("malformed {0}")]
    Malformed(&'static str),
    /// Names what an encoder was given and cannot write.
    #[error("cannot encode {0}")]
    Unencodable(&'static str),
}

fn unknown_event(code: u8) -> String {
    const ROWS_FRAGMENT: u8 = 172;
    match code {
        ROWS_FRAGMENT => format!(
            "event type {code} is a fragment of a large rows event, which MariaDB 12.3 and later \
             write and this version cannot read; raise binlog_row_event_fragment_threshold on the \
             source, and check those rows by other means"
        ),
        _ => format!(
            "unknown event type {code}, not flagged as ignorable; it may hold changes, and the \
             server may be newer than this version knows"
        ),
    }
}

/// Text that does not spell the position, GTID or value that was expected.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot read {text:?}: expected {expected}")]
pub struct ParseError {
    text: String,
    expected: &'static str,
}

impl ParseError {
    pub(crate) fn new(text: &str, expected: &'static str) -> Self {
        let text = text.to_owned();
        Self { text, expected }
    }
}
