//! One field, as text or as JSON.

use std::io::Write;

use protocol::{ErrorKind, Field, Int, Json, JsonDiffs, JsonOperation, Value};

use super::escape::{Syntax, is_plain, make_safe, push_hex, push_string};
use super::snippet::push_number;
use super::style::{ColumnStyle, Strings};

pub struct FieldWriter<'a> {
    pub out: &'a mut Vec<u8>,
    pub syntax: Syntax,
}

impl FieldWriter<'_> {
    #[inline(always)]
    pub fn field(&mut self, field: Field<'_>, column: &ColumnStyle) -> Result<(), ErrorKind> {
        match field {
            Field::Value(value) => return self.value(value, column),
            Field::JsonDiffs(diffs) => return self.diffs(diffs),
            Field::Null => self.either("NULL", "null"),
            Field::Absent => self.either("?", "null"),
        }
        Ok(())
    }

    #[inline(always)]
    fn value(&mut self, value: Value<'_>, column: &ColumnStyle) -> Result<(), ErrorKind> {
        match value {
            Value::Int(int) => self.int(int, column.unsigned),
            Value::Bytes(bytes) => self.bytes(bytes, &column.strings),
            Value::Float(number) => self.float(number, number.is_finite()),
            Value::Double(number) => self.float(number, number.is_finite()),
            // Most readers of JSON would round a number.
            Value::Decimal(number) if self.syntax == Syntax::Json => {
                self.quoted(|out| number.write_text(out))
            }
            Value::Decimal(number) => number.write_text(self.out),
            Value::Bit(bits) => self.number(bits),
            Value::Year(year) => self.number(year),
            Value::Date(date) => self.quoted(|out| date.write_text(out)),
            Value::Time(time) => self.quoted(|out| time.write_text(out)),
            Value::DateTime(at) => self.quoted(|out| at.write_text(out)),
            Value::Timestamp(at) => self.quoted(|out| at.write_text(out)),
            Value::Enum(index) => self.member(index, column.labels.as_deref()),
            Value::Set(mask) => self.members(mask, column.labels.as_deref()),
            Value::Json(json) => self.json(json)?,
            Value::Geometry(bytes) => self.binary(bytes, 0),
            Value::Vector(bytes) => self.vector(bytes),
            Value::Compressed(stored) => self.bytes(&stored.expand()?, &column.strings),
            _ => return Err(ErrorKind::Malformed("value: decode cannot show its type")),
        }
        Ok(())
    }

    #[inline(always)]
    fn either(&mut self, text: &str, json: &str) {
        match self.syntax {
            Syntax::Text => self.out.extend_from_slice(text.as_bytes()),
            Syntax::Json => self.out.extend_from_slice(json.as_bytes()),
        }
    }

    #[inline(always)]
    fn quoted(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        self.out.push(self.syntax.quote());
        write(self.out);
        self.out.push(self.syntax.quote());
    }

    #[inline(always)]
    fn number(&mut self, number: impl itoa::Integer) {
        self.out
            .extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    }

    /// Where the log does not tell the sign and it matters, both readings are given.
    #[inline(always)]
    fn int(&mut self, int: Int, unsigned: Option<bool>) {
        match unsigned {
            _ if int.signed() >= 0 => push_number(self.out, int.unsigned()),
            Some(true) => self.number(int.unsigned()),
            Some(false) => self.number(int.signed()),
            None => {
                self.either("", "{\"signed\":");
                self.number(int.signed());
                self.either(" (or ", ",\"unsigned\":");
                self.number(int.unsigned());
                self.either(")", "}");
            }
        }
    }

    fn float(&mut self, number: impl zmij::Float, is_finite: bool) {
        let mut buffer = zmij::Buffer::new();
        match buffer.format(number) {
            text if is_finite => self.out.extend_from_slice(text.as_bytes()),
            text => push_string(self.out, text, self.syntax),
        }
    }

    #[inline]
    fn bytes(&mut self, bytes: &[u8], strings: &Strings) {
        let shown = match strings {
            Strings::Utf8 if is_plain(bytes, self.syntax.quote()) => {
                return self.quoted(|out| out.extend_from_slice(bytes));
            }
            Strings::Utf8 => str::from_utf8(bytes).ok().map(Into::into),
            Strings::Encoded(charset) => charset.decode_exactly(bytes),
            Strings::Binary(length) => return self.binary(bytes, *length),
            Strings::Vector => return self.vector(bytes),
            Strings::Uuid | Strings::Inet4 | Strings::Inet6 => {
                strings.fixed_text(bytes).map(Into::into)
            }
        };
        match shown {
            Some(text) => push_string(self.out, &text, self.syntax),
            None => self.binary(bytes, 0),
        }
    }

    fn binary(&mut self, bytes: &[u8], padded_length: usize) {
        self.either("x'", "{\"hex\":\"");
        push_hex(self.out, bytes);
        let padding = padded_length.saturating_sub(bytes.len());
        self.out.resize(self.out.len() + 2 * padding, b'0');
        self.either("'", "\"}");
    }

    fn vector(&mut self, bytes: &[u8]) {
        let (numbers, rest) = bytes.as_chunks();
        let numbers = numbers.iter().copied().map(f32::from_le_bytes);
        if !rest.is_empty() || !numbers.clone().all(f32::is_finite) {
            return self.binary(bytes, 0);
        }
        self.out.push(b'[');
        for (index, number) in numbers.enumerate() {
            if index > 0 {
                self.out.push(b',');
            }
            self.float(number, true);
        }
        self.out.push(b']');
    }

    /// Index 0 stays a number, since the empty string may also be a label.
    fn member(&mut self, index: u16, labels: Option<&[String]>) {
        match labels.and_then(|labels| labels.get(usize::from(index).checked_sub(1)?)) {
            Some(label) => push_string(self.out, label, self.syntax),
            None => push_number(self.out, index.into()),
        }
    }

    fn members(&mut self, mask: u64, labels: Option<&[String]>) {
        let label = |bit: usize| {
            labels?
                .get(bit)
                .map(String::as_str)
                .filter(|label| !label.is_empty())
        };
        let members: Option<Vec<_>> = (0..64)
            .filter(|bit| mask >> bit & 1 == 1)
            .map(label)
            .collect();
        match members.filter(|_| labels.is_some()) {
            Some(members) => push_string(self.out, &members.join(","), self.syntax),
            None => self.number(mask),
        }
    }

    /// The wrapper tells a JSON null from NULL, and a document from the other objects here.
    fn json(&mut self, json: Json<'_>) -> Result<(), ErrorKind> {
        self.either("", "{\"json\":");
        self.document(json)?;
        self.either("", "}");
        Ok(())
    }

    fn document(&mut self, json: Json<'_>) -> Result<(), ErrorKind> {
        let start = self.out.len();
        json.write_text(self.out)?;
        make_safe(self.out, start)
            .map_err(|_| ErrorKind::Malformed("JSON value: a string is not UTF-8"))
    }

    fn diffs(&mut self, diffs: JsonDiffs<'_>) -> Result<(), ErrorKind> {
        self.either("edits(", "{\"json_diffs\":[");
        for (index, diff) in diffs.iter().enumerate() {
            let (operation, value) = match diff.operation {
                JsonOperation::Replace(value) => ("replace", Some(value)),
                JsonOperation::Insert(value) => ("insert", Some(value)),
                JsonOperation::Remove => ("remove", None),
            };
            if index > 0 {
                self.either("; ", ",");
            }
            // Writing to a vector cannot fail.
            _ = match self.syntax {
                Syntax::Text => write!(self.out, "{operation} "),
                Syntax::Json => write!(self.out, "{{\"operation\":\"{operation}\",\"path\":"),
            };
            push_string(self.out, diff.path, self.syntax);
            if let Some(value) = value {
                self.either(" ", ",\"value\":");
                self.document(value)?;
            }
            self.either("", "}");
        }
        self.either(")", "]}");
        Ok(())
    }
}
