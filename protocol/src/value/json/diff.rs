use super::Json;
use crate::cursor::Cursor;

/// What MySQL logs for a JSON column under `binlog_row_value_options=PARTIAL_JSON`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JsonDiffs<'a>(pub(crate) &'a [u8]);

/// One edit to a document.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JsonDiff<'a> {
    /// A JSON path, such as `$.tags[2]`.
    pub path: &'a str,
    pub operation: JsonOperation<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JsonOperation<'a> {
    Replace(Json<'a>),
    /// Adds a member to an object, or puts an element into an array before the one named.
    Insert(Json<'a>),
    Remove,
}

impl<'a> JsonDiffs<'a> {
    /// Checks the framing, so that iterating cannot fail.
    pub(crate) fn new(bytes: &'a [u8]) -> Option<Self> {
        let mut input = Cursor(bytes);
        while !input.is_empty() {
            JsonDiff::read(&mut input)?;
        }
        Some(Self(bytes))
    }

    /// The edits, in the order in which they apply.
    pub fn iter(self) -> impl Iterator<Item = JsonDiff<'a>> {
        let mut input = Cursor(self.0);
        std::iter::from_fn(move || JsonDiff::read(&mut input))
    }
}

impl<'a> JsonDiff<'a> {
    fn read(input: &mut Cursor<'a>) -> Option<Self> {
        let code = input.u8()?;
        let path = str::from_utf8(input.packed_bytes()?).ok()?;
        let operation = match code {
            0 => JsonOperation::Replace(Json::new(input.packed_bytes()?)),
            1 => JsonOperation::Insert(Json::new(input.packed_bytes()?)),
            2 => JsonOperation::Remove,
            _ => return None,
        };
        Some(Self { path, operation })
    }
}
