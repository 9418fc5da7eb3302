//! Rows and keys: cells packed into one buffer.
//!
//! Saved rows store this form, so it is permanent. Each cell opens with an unsigned LEB128 number
//! in its shortest spelling: 0 is `Unknown`, 1 is `Null`, and n + 2 is a value whose n bytes
//! follow. The bytes of each column type are set out in the parent module.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};

use bytes::Bytes;
use smallvec::SmallVec;

const UNKNOWN: u8 = 0;
const NULL: u8 = 1;
const FIRST_LENGTH: usize = 2;

/// One column of one row. Equal cells are equal stored values, byte for byte.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Cell<'a> {
    /// A column that a partial image left out, or a virtual one.
    Unknown,
    Null,
    Value(&'a [u8]),
}

impl<'a> Cell<'a> {
    pub fn is_known(self) -> bool {
        self != Cell::Unknown
    }

    pub fn value(self) -> Option<&'a [u8]> {
        match self {
            Cell::Value(bytes) => Some(bytes),
            Cell::Unknown | Cell::Null => None,
        }
    }
}

impl fmt::Debug for Cell<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Cell::Unknown => f.write_str("?"),
            Cell::Null => f.write_str("NULL"),
            Cell::Value(bytes) => write!(f, "'{}'", bytes.escape_ascii()),
        }
    }
}

/// Packs cells one after another. Keys and short rows stay on the stack meanwhile.
#[derive(Default)]
pub(super) struct Packer(SmallVec<[u8; 256]>);

impl Packer {
    pub fn push(&mut self, cell: Cell<'_>) {
        match cell {
            Cell::Unknown => self.0.push(UNKNOWN),
            Cell::Null => self.0.push(NULL),
            Cell::Value(bytes) => {
                let mut tag = bytes.len() + FIRST_LENGTH;
                while tag >= 0x80 {
                    self.0.push(tag as u8 | 0x80);
                    tag >>= 7;
                }
                self.0.push(tag as u8);
                self.0.extend_from_slice(bytes);
            }
        }
    }

    pub fn into_row(self) -> Row {
        Row(match self.0.spilled() {
            false => Bytes::copy_from_slice(&self.0),
            true => self.0.into_boxed_slice().into(),
        })
    }

    pub fn into_key(self) -> Key {
        Key::packed(&self.0)
    }

    fn of<'a>(cells: impl IntoIterator<Item = Cell<'a>>) -> Self {
        let mut packer = Self::default();
        cells.into_iter().for_each(|cell| packer.push(cell));
        packer
    }
}

/// The cells of a row or key, in order.
#[derive(Clone)]
pub struct Cells<'a>(&'a [u8]);

impl<'a> Iterator for Cells<'a> {
    type Item = Cell<'a>;

    fn next(&mut self) -> Option<Cell<'a>> {
        let (tag, rest) = split_tag(self.0)?;
        let (cell, rest) = match tag.checked_sub(FIRST_LENGTH) {
            Some(length) => {
                let (value, rest) = rest.split_at_checked(length)?;
                (Cell::Value(value), rest)
            }
            None if tag == usize::from(NULL) => (Cell::Null, rest),
            None => (Cell::Unknown, rest),
        };
        self.0 = rest;
        Some(cell)
    }
}

fn split_tag(bytes: &[u8]) -> Option<(usize, &[u8])> {
    let mut tag = 0_u64;
    // Five bytes cover any value that a server can hold.
    for (index, &byte) in bytes.iter().take(5).enumerate() {
        tag |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            let shortest = index == 0 || byte != 0;
            return shortest.then_some((usize::try_from(tag).ok()?, &bytes[index + 1..]));
        }
    }
    None
}

fn is_well_formed(bytes: &[u8]) -> bool {
    let mut cells = Cells(bytes);
    while cells.next().is_some() {}
    cells.0.is_empty()
}

/// A cell for each column of a table, in the order of its definition. Cheap to clone.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Row(Bytes);

impl Row {
    pub fn from_cells<'a>(cells: impl IntoIterator<Item = Cell<'a>>) -> Self {
        Packer::of(cells).into_row()
    }

    /// The inverse of [`Row::as_bytes`]; `None` for bytes that it cannot have given.
    pub fn from_bytes(bytes: Bytes) -> Option<Self> {
        is_well_formed(&bytes).then_some(Self(bytes))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn cells(&self) -> Cells<'_> {
        Cells(&self.0)
    }

    /// The cell of one column; `Unknown` past the end.
    pub fn cell(&self, column: usize) -> Cell<'_> {
        self.cells().nth(column).unwrap_or(Cell::Unknown)
    }

    /// The number of cells.
    pub fn len(&self) -> usize {
        self.cells().count()
    }

    pub fn knows_same_cells(&self, other: &Row) -> bool {
        (self.cells().map(Cell::is_known)).eq(other.cells().map(Cell::is_known))
    }

    /// This row, with each `Unknown` cell taken from `other`.
    pub fn completed_from(&self, other: &Row) -> Row {
        if self.cells().all(Cell::is_known) {
            return self.clone();
        }
        let mut others = other.cells();
        Row::from_cells(self.cells().map(|cell| match (cell, others.next()) {
            (Cell::Unknown, Some(other)) => other,
            _ => cell,
        }))
    }
}

impl fmt::Debug for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.cells()).finish()
    }
}

/// Rows under the exact spelling of their keys.
pub type RowsByKey = foldhash::HashMap<Key, Row>;

/// The cells of a row's key columns, in the key's order.
///
/// Keys are equal when their bytes are; the server may hold more spellings equal. The order is
/// arbitrary but fixed, and agrees with the server's for integers that are not negative.
#[derive(Clone)]
pub struct Key(KeyBytes);

/// Most keys are short, and a run may hold millions: those need no allocation.
#[derive(Clone)]
enum KeyBytes {
    Inline { length: u8, bytes: [u8; INLINE] },
    Boxed(Box<[u8]>),
}

const INLINE: usize = 22;

impl Key {
    pub fn from_cells<'a>(cells: impl IntoIterator<Item = Cell<'a>>) -> Self {
        Packer::of(cells).into_key()
    }

    fn packed(packed: &[u8]) -> Self {
        let mut bytes = [0; INLINE];
        Self(match bytes.get_mut(..packed.len()) {
            Some(used) => {
                used.copy_from_slice(packed);
                let length = packed.len() as u8;
                KeyBytes::Inline { length, bytes }
            }
            None => KeyBytes::Boxed(packed.into()),
        })
    }

    pub fn as_bytes(&self) -> &[u8] {
        match &self.0 {
            KeyBytes::Inline { length, bytes } => &bytes[..usize::from(*length)],
            KeyBytes::Boxed(bytes) => bytes,
        }
    }

    pub fn cells(&self) -> Cells<'_> {
        Cells(self.as_bytes())
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.as_bytes() == other.as_bytes()
    }
}

impl Eq for Key {}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_bytes().hash(state);
    }
}

impl Ord for Key {
    fn cmp(&self, other: &Self) -> Ordering {
        self.as_bytes().cmp(other.as_bytes())
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.cells()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_fixed() {
        let long = [b'x'; 126];
        let cells = [
            Cell::Unknown,
            Cell::Null,
            Cell::Value(b""),
            Cell::Value(b"42"),
            Cell::Value(&long),
        ];
        let row = Row::from_cells(cells);
        assert_eq!(row.as_bytes()[..8], *b"\x00\x01\x02\x0442\x80\x01");
        assert_eq!(row.cells().collect::<Vec<_>>(), cells);
        assert_eq!(Key::from_cells(cells).as_bytes(), row.as_bytes());
    }

    #[test]
    fn damaged_bytes_are_not_a_row() {
        for bytes in [
            &b"\x04a"[..],
            b"\x80",
            b"\x81\x00",
            b"\xff\xff\xff\xff\xff\x01",
        ] {
            assert_eq!(Row::from_bytes(Bytes::from_static(bytes)), None);
        }
    }

    #[test]
    fn keys_of_any_length_keep_their_cells() {
        for length in 0..40 {
            let value = vec![7; length];
            let key = Key::from_cells([Cell::Value(&value)]);
            assert_eq!(key.cells().collect::<Vec<_>>(), [Cell::Value(&value)]);
        }
    }

    #[test]
    fn completion_fills_only_unknown_cells() {
        let partial = Row::from_cells([Cell::Null, Cell::Unknown]);
        let other = Row::from_cells([Cell::Value(b"a"), Cell::Value(b"b")]);
        assert_eq!(
            partial.completed_from(&other),
            Row::from_cells([Cell::Null, Cell::Value(b"b")])
        );
    }
}
