//! Values as SQL constants.
//!
//! Text stands between quotes only if it has no backslash and no control character, so it means the
//! same to every `sql_mode` and to the client's own parser. All else is in hex.

use std::borrow::Cow;
use std::collections::HashSet;

use protocol::{ColumnType, Field, Value};

use crate::commands::decode::escape::is_unsafe;
use crate::commands::decode::style::{ColumnStyle, Strings};
use crate::dialect::Dialect;
use crate::quote;
use crate::table::{Charset, Column, Json, Unwritable};

/// Why a value has no constant.
pub enum LiteralError {
    Damaged,
    /// The log has edits to a JSON document, and not the document.
    OnlyEdits,
    /// What a geometry column without a default holds after it is added to a table with rows.
    EmptyGeometry,
    Unwritable(Unwritable),
}

pub fn is_quotable(text: &str) -> bool {
    !text.contains(|character| character == '\\' || is_unsafe(character))
}

fn quoted(text: &str) -> Option<String> {
    is_quotable(text).then(|| format!("'{}'", text.replace('\'', "''")))
}

fn hex(bytes: &[u8]) -> String {
    format!("x'{}'", hex::encode(bytes))
}

/// In a session whose character set is utf8mb4, this constant has these very bytes.
fn quoted_utf8(bytes: &[u8]) -> Option<String> {
    str::from_utf8(bytes).ok().and_then(quoted)
}

pub fn utf8(text: &[u8]) -> String {
    quoted_utf8(text).unwrap_or_else(|| format!("_utf8mb4 {}", hex(text)))
}

/// The server converts quoted text to the column's character set, by tables that differ from ours
/// in places. So that is left to it only where the result is certain.
fn text(bytes: &[u8], charset: &Charset) -> String {
    let is_certain = |text: &Cow<'_, str>| {
        text.is_ascii() || ["utf8mb4", "utf8mb3", "latin1"].contains(&&*charset.to_string())
    };
    let readable = charset.decode_exactly(bytes).filter(is_certain);
    (readable.and_then(|text| quoted(&text))).unwrap_or_else(|| charset.literal(bytes))
}

/// How to write the values of one column.
pub struct LiteralWriter {
    /// In backticks.
    pub name: String,
    column_type: ColumnType,
    is_unsigned: bool,
    /// It may be a `FLOAT(M,D)`.
    may_limit_digits: bool,
    strings: Strings,
    charset: Option<Charset>,
    /// The members of an ENUM or SET, if each is sure to be taken for itself.
    labels: Option<Vec<String>>,
    dialect: Dialect,
}

impl LiteralWriter {
    pub fn new(
        name: &str,
        column_type: ColumnType,
        defined: Option<&Column>,
        style: &ColumnStyle,
        dialect: Dialect,
    ) -> Self {
        Self {
            name: quote::identifier(name),
            column_type,
            is_unsigned: style.unsigned == Some(true),
            may_limit_digits: defined.is_none_or(|it| it.declared_type.contains('(')),
            strings: style.strings.clone(),
            charset: style.charset.clone().filter(|charset| !charset.is_binary()),
            labels: style
                .labels
                .clone()
                .filter(|labels| are_unambiguous(labels)),
            dialect,
        }
    }

    /// What to assign so that the column holds the field. `before` is what JSON edits apply to.
    pub fn constant(&self, field: Field<'_>, before: Field<'_>) -> Result<String, LiteralError> {
        match field {
            Field::Null => Ok("NULL".into()),
            Field::Absent => Ok(self.name.clone()),
            Field::Value(value) => self.value(value),
            Field::JsonDiffs(_) => self.json(&document(field, before)?),
        }
    }

    /// The largest `FLOAT(10,2)` is stored as 1e8, which as a constant is too large for the column.
    pub fn may_be_out_of_range(&self, number: f32) -> bool {
        let size = number.abs();
        self.may_limit_digits && size >= 1.0 && format!("{size:e}").starts_with("1e")
    }

    fn json(&self, json: &Json) -> Result<String, LiteralError> {
        json.to_literal(self.dialect, utf8)
            .map_err(LiteralError::Unwritable)
    }

    fn value(&self, value: Value<'_>) -> Result<String, LiteralError> {
        Ok(match value {
            Value::Int(int) if self.is_unsigned => int.unsigned().to_string(),
            Value::Int(int) => int.signed().to_string(),
            Value::Float(number) if number.is_finite() => self.float(number),
            Value::Double(number) if number.is_finite() => double(number),
            Value::Decimal(number) => number.to_string(),
            Value::Bit(bits) => bits.to_string(),
            Value::Year(year) => year.to_string(),
            Value::Date(date) => format!("'{date}'"),
            Value::Time(time) => format!("'{time}'"),
            Value::DateTime(at) => format!("'{at}'"),
            Value::Timestamp(at) => format!("'{at}'"),
            Value::Enum(index) => self.member(index).unwrap_or_else(|| index.to_string()),
            Value::Set(mask) => self.members(mask).unwrap_or_else(|| mask.to_string()),
            Value::Bytes(bytes) => self.string(bytes)?,
            Value::Compressed(stored) => {
                self.string(&stored.expand().or(Err(LiteralError::Damaged))?)?
            }
            Value::Geometry([]) => return Err(LiteralError::EmptyGeometry),
            Value::Geometry(bytes) | Value::Vector(bytes) => hex(bytes),
            Value::Json(json) => {
                self.json(&Json::from_image(json).ok_or(LiteralError::Damaged)?)?
            }
            _ => return Err(LiteralError::Damaged),
        })
    }

    /// The server reads a double, checks its range and then rounds it.
    fn float(&self, number: f32) -> String {
        // MariaDB drops the sign of a zero, but not of a number that becomes one.
        if self.dialect.drops_sign_of_zero() && number.to_bits() == (-0_f32).to_bits() {
            return double(-f64::MIN_POSITIVE);
        }
        let short = number.to_string().parse::<f64>().ok();
        let is_same = |short: &f64| *short as f32 == number && short.abs() <= f32::MAX.into();
        double(short.filter(is_same).unwrap_or(number.into()))
    }

    fn member(&self, index: u16) -> Option<String> {
        quoted(
            self.labels
                .as_ref()?
                .get(usize::from(index).checked_sub(1)?)?,
        )
    }

    fn members(&self, mask: u64) -> Option<String> {
        let labels = self.labels.as_ref()?;
        let bits = (0..64).filter(|bit| mask >> bit & 1 == 1);
        let members = bits.map(|bit| labels.get(bit).map(String::as_str));
        quoted(&members.collect::<Option<Vec<_>>>()?.join(","))
    }

    fn string(&self, bytes: &[u8]) -> Result<String, LiteralError> {
        Ok(match (&self.strings, &self.charset) {
            (fixed @ (Strings::Uuid | Strings::Inet4 | Strings::Inet6), _) => {
                format!(
                    "'{}'",
                    fixed.fixed_text(bytes).ok_or(LiteralError::Damaged)?
                )
            }
            (&Strings::Binary(length), _) if bytes.len() < length => {
                hex(&[bytes, &vec![0; length - bytes.len()]].concat())
            }
            (_, Some(charset)) => text(self.unpadded(bytes, charset), charset),
            (_, None) => hex(bytes),
        })
    }

    fn unpadded<'a>(&self, text: &'a [u8], charset: &Charset) -> &'a [u8] {
        match self.column_type {
            ColumnType::Char { .. } => charset.trim_padding(text),
            _ => text,
        }
    }

    /// True where the column equals the field, as an index sees it.
    pub fn equals(&self, field: Field<'_>, before: Field<'_>) -> Result<String, LiteralError> {
        let name = &self.name;
        Ok(match field {
            Field::Null => format!("{name} IS NULL"),
            // MySQL takes `=` for false without looking. The first term lets it use an index.
            Field::Value(Value::Float(number)) if self.may_be_out_of_range(number) => {
                let (side, number) = (if number < 0.0 { '<' } else { '>' }, f64::from(number));
                let (half, whole) = (double(number / 2.0), double(number));
                format!("{name} {side} {half} AND {name} * 1e0 = {whole}")
            }
            Field::Value(Value::Float(number)) if number.is_finite() => {
                format!("{name} = {}", double(number.into()))
            }
            // As a number, a SET is signed.
            Field::Value(Value::Set(mask)) if self.members(mask).is_none() => {
                format!("CAST({name} AS UNSIGNED) = {mask}")
            }
            _ => format!("{name} = {}", self.constant(field, before)?),
        })
    }

    /// True where the column holds just this field, and not one that merely compares equal.
    pub fn is_exactly(&self, field: Field<'_>, before: Field<'_>) -> Result<String, LiteralError> {
        let name = &self.name;
        let has_bytes = |bytes: &[u8]| {
            let constant = quoted_utf8(bytes).unwrap_or_else(|| hex(bytes));
            format!("CAST({name} AS BINARY) = {constant}")
        };
        let in_hex = |bytes| format!("HEX({name}) = '{}'", hex::encode_upper(bytes));
        // The two zeros compare equal, and lie on either side of the cut of ATAN2.
        let has_sign = |zero: f64| {
            let side = if zero.is_sign_negative() { '<' } else { '>' };
            format!("{name} = 0 AND ATAN2({name}, -1) {side} 0")
        };
        Ok(match (field, &self.charset) {
            (Field::Value(Value::Float(zero @ 0.0)), _) => has_sign(zero.into()),
            (Field::Value(Value::Double(zero @ 0.0)), _) => has_sign(zero),
            (Field::Value(Value::Geometry(bytes) | Value::Vector(bytes)), _) => in_hex(bytes),
            (Field::Value(Value::Bytes(bytes)), _) if matches!(self.strings, Strings::Vector) => {
                in_hex(bytes)
            }
            // Such a server changes a TIME as it stores it, so the constant is not the stored value.
            (Field::Value(Value::Json(_)) | Field::JsonDiffs(_), _)
                if self.dialect.shortens_json_times() && document(field, before)?.has_time() =>
            {
                let stored = document(field, before)?.to_document();
                let mut text = Vec::new();
                let written =
                    stored.and_then(|it| protocol::Json::new(&it).write_text(&mut text).ok());
                written
                    .map(|()| has_bytes(&text))
                    .ok_or(LiteralError::Damaged)?
            }
            (Field::Value(Value::Json(_)) | Field::JsonDiffs(_), _) => {
                let json = self.constant(field, before)?;
                format!("CAST({name} AS BINARY) = CAST({json} AS BINARY)")
            }
            (Field::Value(Value::Compressed(stored)), Some(_)) => {
                has_bytes(&stored.expand().or(Err(LiteralError::Damaged))?)
            }
            (Field::Value(Value::Bytes(bytes)), Some(charset)) => {
                let is_same = has_bytes(self.unpadded(bytes, charset));
                match self.column_type {
                    ColumnType::Blob { .. } => is_same,
                    // The first term lets the server use an index.
                    _ => format!("{} AND {is_same}", self.equals(field, before)?),
                }
            }
            _ => self.equals(field, before)?,
        })
    }
}

/// The JSON that a field stands for.
fn document(field: Field<'_>, before: Field<'_>) -> Result<Json, LiteralError> {
    match (field, before) {
        (Field::Value(Value::Json(json)), _) => Json::from_image(json).ok_or(LiteralError::Damaged),
        (Field::JsonDiffs(diffs), Field::Value(Value::Json(before))) => {
            let mut json = Json::from_image(before).ok_or(LiteralError::Damaged)?;
            let applied = diffs.iter().try_for_each(|diff| json.apply(diff));
            applied.map(|()| json).ok_or(LiteralError::Damaged)
        }
        _ => Err(LiteralError::OnlyEdits),
    }
}

/// Without an exponent the server would read a DECIMAL.
fn double(number: f64) -> String {
    match format!("{number:?}") {
        text if text.contains('e') => text,
        text => text + "e0",
    }
}

/// The server matches a label by the column's collation, and prints some characters as `?`.
fn are_unambiguous(labels: &[String]) -> bool {
    let is_word = |label: &str| {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_- ".contains(&byte);
        !label.is_empty() && label.trim() == label && label.bytes().all(is_plain)
    };
    // Some languages' collations equate these letters, and some pass over punctuation.
    let folded = |label: &str| -> Vec<u8> {
        let letters = label.bytes().filter(u8::is_ascii_alphanumeric);
        let fold = |byte: u8| match byte.to_ascii_lowercase() {
            b'j' | b'y' => b'i',
            b'v' | b'w' => b'u',
            other => other,
        };
        letters.map(fold).collect()
    };
    let mut seen = HashSet::new();
    (labels.iter()).all(|label| is_word(label) && seen.insert(folded(label)))
}
