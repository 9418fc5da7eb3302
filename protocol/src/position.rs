//! A place in a server's series of binlog files.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::ParseError;

/// A binlog file and a byte offset in it.
///
/// Positions order by the file's numeric suffix, so `log.999999` precedes `log.1000000`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Position {
    pub file: Arc<str>,
    pub offset: u64,
}

impl Position {
    /// The offset of a file's first event.
    pub const FIRST_EVENT: u64 = 4;

    pub fn new(file: impl Into<Arc<str>>, offset: u64) -> Self {
        let file = file.into();
        Self { file, offset }
    }

    /// The number after the file name's last dot, or 0 if there is none.
    pub fn file_number(&self) -> u32 {
        self.file
            .rsplit_once('.')
            .and_then(|(_, suffix)| suffix.parse().ok())
            .unwrap_or(0)
    }
}

impl Ord for Position {
    fn cmp(&self, other: &Self) -> Ordering {
        if self.file == other.file {
            return self.offset.cmp(&other.offset);
        }
        // The name only breaks ties, which keeps the order consistent with equality.
        let key = |position: &Self| (position.file_number(), position.offset);
        key(self)
            .cmp(&key(other))
            .then_with(|| self.file.cmp(&other.file))
    }
}

impl PartialOrd for Position {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.offset)
    }
}

/// Reads `FILE[:POS]`; without an offset, the file's first event.
impl FromStr for Position {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let invalid = || ParseError::new(text, "FILE[:POS], such as binlog.000042:1570");
        let (file, offset) = match text.rsplit_once(':') {
            Some((file, offset)) => (file, offset.parse().map_err(|_| invalid())?),
            None => (text, Self::FIRST_EVENT),
        };
        if file.is_empty() {
            return Err(invalid());
        }
        Ok(Self::new(file, offset))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> Position {
        text.parse().unwrap()
    }

    #[test]
    fn orders_by_file_number_then_offset() {
        assert!(at("log.999999:900") < at("log.1000000"));
        assert!(at("log.000002:99") < at("log.000002:5000000000"));
    }

    #[test]
    fn offset_defaults_to_the_first_event() {
        assert_eq!(at("log.000007").to_string(), "log.000007:4");
    }

    #[test]
    fn malformed_text_is_refused() {
        for text in ["", ":4", "log.1:", "log.1:-4", "log.1:x"] {
            assert!(text.parse::<Position>().is_err(), "{text}");
        }
    }
}
