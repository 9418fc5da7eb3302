//! Takes JSON from a row image: a whole document, or edits to the one before.

use protocol::{JsonDiff, JsonOperation, JsonValue};

use super::parse::take_string;
use super::{Json, Temporal};

/// One step of a path.
#[derive(Debug, PartialEq)]
enum Leg {
    Member(Vec<u8>),
    Index(usize),
    /// `[last-n]`.
    FromLast(usize),
}

enum Edit {
    Replace(Json),
    Insert(Json),
    Remove,
}

impl Json {
    /// `None` if the document is damaged.
    pub fn from_image(document: protocol::Json<'_>) -> Option<Self> {
        Self::from_node(document.root().ok()?)
    }

    fn from_node(node: JsonValue<'_>) -> Option<Self> {
        let temporal = |kind| {
            let mut quoted = Vec::new();
            node.write_text(&mut quoted);
            let text = str::from_utf8(&quoted).ok()?.trim_matches('"');
            Some(Self::Temporal(kind, text.to_owned()))
        };
        Some(match node {
            JsonValue::Null => Self::Null,
            JsonValue::Bool(value) => Self::Bool(value),
            JsonValue::Int(number) => Self::Signed(number),
            JsonValue::UInt(number) => Self::Unsigned(number),
            JsonValue::Double(number) => Self::Double(number),
            JsonValue::String(text) => Self::String(text.to_vec()),
            JsonValue::Decimal(number) => {
                let mut digits = Vec::new();
                number.write_text(&mut digits);
                Self::Decimal(String::from_utf8(digits).ok()?)
            }
            JsonValue::Date(_) => temporal(Temporal::Date)?,
            JsonValue::Time(_) => temporal(Temporal::Time)?,
            JsonValue::DateTime(_) => temporal(Temporal::DateTime)?,
            JsonValue::Timestamp(_) => temporal(Temporal::Timestamp)?,
            JsonValue::Opaque { type_code, bytes } => Self::Opaque {
                field_type: type_code,
                bytes: bytes.to_vec(),
            },
            JsonValue::Array(items) => {
                Self::Array(items.iter().map(Self::from_node).collect::<Option<_>>()?)
            }
            JsonValue::Object(members) => {
                let member =
                    |(key, value): (&[u8], _)| Some((key.to_vec(), Self::from_node(value)?));
                Self::Object(members.iter().map(member).collect::<Option<_>>()?)
            }
            _ => return None,
        })
    }

    /// Makes one logged edit; `None` if it does not fit this document.
    pub fn apply(&mut self, diff: JsonDiff<'_>) -> Option<()> {
        let edit = match diff.operation {
            JsonOperation::Replace(value) => Edit::Replace(Self::from_image(value)?),
            JsonOperation::Insert(value) => Edit::Insert(Self::from_image(value)?),
            JsonOperation::Remove => Edit::Remove,
        };
        self.edit(&legs(diff.path)?, edit)
    }

    fn edit(&mut self, path: &[Leg], edit: Edit) -> Option<()> {
        if let Edit::Replace(value) = edit {
            *self.find(path)? = value;
            return Some(());
        }
        let (last, parents) = path.split_last()?;
        match (self.find(parents)?, last, edit) {
            (Self::Object(members), Leg::Member(key), edit) => match (search(members, key), edit) {
                (Err(at), Edit::Insert(value)) => members.insert(at, (key.clone(), value)),
                (Ok(at), Edit::Remove) => drop(members.remove(at)),
                _ => return None,
            },
            (Self::Array(items), leg, Edit::Insert(value)) => {
                let at = leg.index_in(items.len()).unwrap_or(0);
                items.insert(at.min(items.len()), value);
            }
            (Self::Array(items), leg, _) => {
                items.remove(leg.index_in(items.len()).filter(|&at| at < items.len())?);
            }
            _ => return None,
        }
        Some(())
    }

    fn find(&mut self, path: &[Leg]) -> Option<&mut Self> {
        path.iter().try_fold(self, |node, leg| match (node, leg) {
            (Self::Object(members), Leg::Member(key)) => {
                let at = search(members, key).ok()?;
                Some(&mut members[at].1)
            }
            (Self::Array(items), leg) => {
                let at = leg.index_in(items.len())?;
                items.get_mut(at)
            }
            // Whatever is not an array counts as an array of itself.
            (node, leg) => (leg.index_in(1)? == 0).then_some(node),
        })
    }
}

impl Leg {
    fn index_in(&self, length: usize) -> Option<usize> {
        match *self {
            Self::Member(_) => None,
            Self::Index(index) => Some(index),
            Self::FromLast(back) => length.checked_sub(back)?.checked_sub(1),
        }
    }
}

fn search(members: &[(Vec<u8>, Json)], key: &[u8]) -> Result<usize, usize> {
    members.binary_search_by_key(&(key.len(), key), |(own, _)| (own.len(), own))
}

fn legs(path: &str) -> Option<Vec<Leg>> {
    let mut rest = path.strip_prefix('$')?.as_bytes();
    let mut legs = Vec::new();
    while let Some(&opening) = rest.split_off_first() {
        legs.push(match opening {
            b'.' if rest.starts_with(b"\"") => Leg::Member(take_string(&mut rest)?),
            b'.' => {
                let length = memchr::memchr2(b'.', b'[', rest).unwrap_or(rest.len());
                Leg::Member(rest.split_off(..length)?.to_vec())
            }
            b'[' => {
                let inside = rest.split_off(..=memchr::memchr(b']', rest)?)?;
                let inside = str::from_utf8(inside).ok()?.trim_end_matches(']');
                match inside.strip_prefix("last") {
                    Some("") => Leg::FromLast(0),
                    Some(back) => Leg::FromLast(back.strip_prefix('-')?.parse().ok()?),
                    None => Leg::Index(inside.parse().ok()?),
                }
            }
            _ => return None,
        });
    }
    Some(legs)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(path: &str, edit: Edit) -> Option<String> {
        let mut json = Json::from_cell(br#"{"b": [1, 2], "a b": 3}"#)?;
        json.edit(&legs(path)?, edit)?;
        String::from_utf8(json.to_cell()).ok()
    }

    #[test]
    fn edits_keep_the_servers_order() {
        for (path, edit, expected) in [
            (
                "$.zz",
                Edit::Insert(Json::Null),
                r#"{"b": [1, 2], "zz": null, "a b": 3}"#,
            ),
            (
                "$.b[9]",
                Edit::Insert(Json::Null),
                r#"{"b": [1, 2, null], "a b": 3}"#,
            ),
            ("$.b[last-1]", Edit::Remove, r#"{"b": [2], "a b": 3}"#),
            (
                r#"$."a b"[0]"#,
                Edit::Replace(Json::Null),
                r#"{"b": [1, 2], "a b": null}"#,
            ),
        ] {
            assert_eq!(edited(path, edit).as_deref(), Some(expected));
        }
    }

    #[test]
    fn an_edit_of_another_document_is_rejected() {
        assert_eq!(edited("$.c", Edit::Replace(Json::Null)), None);
        assert_eq!(edited("$.b", Edit::Insert(Json::Null)), None);
        assert_eq!(edited("$.b[2]", Edit::Remove), None);
    }
}
