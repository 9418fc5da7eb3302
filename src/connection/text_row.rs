//! A result row as the server sent it.

use std::borrow::Cow;
use std::str::FromStr;
use std::sync::Arc;

/// One row of a text-protocol result. Every accessor gives `None` for NULL and for a column that
/// does not exist.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TextRow {
    names: Arc<[String]>,
    cells: Vec<Option<Vec<u8>>>,
}

impl TextRow {
    pub fn new(names: Arc<[String]>, cells: Vec<Option<Vec<u8>>>) -> Self {
        Self { names, cells }
    }

    pub fn bytes(&self, column: usize) -> Option<&[u8]> {
        self.cells.get(column)?.as_deref()
    }

    pub fn text(&self, column: usize) -> Option<Cow<'_, str>> {
        self.bytes(column).map(crate::text::lossy)
    }

    pub fn parse<T: FromStr>(&self, column: usize) -> Option<T> {
        self.text(column)?.parse().ok()
    }

    /// The cell under a column name, in any letter case.
    pub fn named(&self, name: &str) -> Option<Cow<'_, str>> {
        self.text(
            self.names
                .iter()
                .position(|candidate| candidate.eq_ignore_ascii_case(name))?,
        )
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    pub fn into_cells(self) -> Vec<Option<Vec<u8>>> {
        self.cells
    }
}
