//! Places in a binlog.

use protocol::Position;

/// A binlog position without the file's name, so that millions are cheap to keep and compare.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BinlogOffset {
    pub file: u32,
    pub offset: u64,
}

impl From<&Position> for BinlogOffset {
    fn from(position: &Position) -> Self {
        Self {
            file: position.file_number(),
            offset: position.offset,
        }
    }
}

impl BinlogOffset {
    /// This place in the log that `sibling` is a file of.
    pub fn beside(self, sibling: &str) -> Position {
        Position::new(format!("{}{:06}", series(sibling), self.file), self.offset)
    }
}

/// A binlog file's name without its number.
pub fn series(file: &str) -> &str {
    file.trim_end_matches(|c: char| c.is_ascii_digit())
}
