//! Finds the leaves whose type the server's text leaves open, and settles them from `JSON_TYPE`.

use base64::Engine;

use super::{Json, temporal_named, write_string};
use crate::table::statement::temporal_text;

const OPAQUE_PREFIX: &[u8] = b"base64:type";

/// The way to one leaf: JSON paths, each to be extracted from the result of the one before.
///
/// There is more than one only below an empty key, which MySQL 5.7 cannot spell. That key sorts
/// first, so it is reached as the first of all members.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Path(Vec<u8>);

/// Stands between two paths. It is escaped within them.
const THEN: u8 = 0;

impl Path {
    /// An expression for the type of this leaf of a column.
    pub fn type_in(&self, column: &str) -> String {
        let paths = self.0.split(|&byte| byte == THEN);
        let leaf = paths.fold(column.to_owned(), |document, path| {
            format!("JSON_EXTRACT({document},_utf8mb4 x'{}')", hex::encode(path))
        });
        format!("JSON_TYPE({leaf})")
    }
}

impl Json {
    /// Calls `visit` for each leaf of the server's text that may have another type than it seems.
    pub fn visit_ambiguous(&mut self, visit: &mut impl FnMut(&Path, &mut Json)) {
        self.walk(&mut Path(b"$".to_vec()), visit);
    }

    fn walk(&mut self, path: &mut Path, visit: &mut impl FnMut(&Path, &mut Json)) {
        let length = path.0.len();
        match self {
            Self::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    path.0.extend(format!("[{index}]").bytes());
                    item.walk(path, visit);
                    path.0.truncate(length);
                }
            }
            Self::Object(members) => {
                for (key, value) in members {
                    if key.is_empty() {
                        path.0.extend(b".*\0$[0]");
                    } else {
                        path.0.push(b'.');
                        write_string(key, &mut path.0);
                    }
                    value.walk(path, visit);
                    path.0.truncate(length);
                }
            }
            Self::Decimal(_) => visit(path, self),
            Self::String(text) if may_be_typed(text) => visit(path, self),
            _ => {}
        }
    }

    /// What an ambiguous leaf is, given its `JSON_TYPE`; `None` if its text does not fit that.
    pub fn with_type(&self, type_name: &[u8]) -> Option<Json> {
        Some(match (self, type_name) {
            (Self::Decimal(_), b"DECIMAL") | (Self::String(_), b"STRING") => self.clone(),
            (Self::Decimal(digits), b"INTEGER") => Self::Signed(digits.parse().ok()?),
            (Self::Decimal(digits), b"UNSIGNED INTEGER") => Self::Unsigned(digits.parse().ok()?),
            (Self::Decimal(digits), b"DOUBLE") => Self::Double(digits.parse().ok()?),
            (Self::String(text), b"BLOB" | b"BIT" | b"OPAQUE") => opaque(text)?,
            (Self::String(text), _) => {
                Self::Temporal(temporal_named(type_name)?, temporal_text(text)?.to_owned())
            }
            _ => return None,
        })
    }
}

fn may_be_typed(text: &[u8]) -> bool {
    let is_date = matches!(text, [_, _, _, _, b'-', _, _, b'-', _, _]);
    let has_microseconds = matches!(text, [.., b':', _, _, b'.', _, _, _, _, _, _]);
    text.starts_with(OPAQUE_PREFIX)
        || (is_date || has_microseconds) && temporal_text(text).is_some()
}

fn opaque(text: &[u8]) -> Option<Json> {
    let text = str::from_utf8(text.strip_prefix(OPAQUE_PREFIX)?).ok()?;
    let (field_type, lines) = text.split_once(':')?;
    let base64 = base64::engine::general_purpose::STANDARD;
    Some(Json::Opaque {
        field_type: field_type.parse().ok()?,
        bytes: base64.decode(lines.replace('\n', "")).ok()?,
    })
}
