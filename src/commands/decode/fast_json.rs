//! The common values of a JSON line, written into a buffer that never grows.
//!
//! [`FieldWriter`] defines the output. This gives the same bytes several times as fast, and leaves
//! to it whatever is rare.

use protocol::{Changes, Field, RowVisitor, TextWriter, Value};

use super::escape::{Syntax, hex_digits};
use super::style::{ColumnStyle, Strings};
use super::values::FieldWriter;

/// What all lines of one rows event have in common.
#[derive(Default)]
pub struct LineTemplate {
    /// Up to the first image.
    pub head: Vec<u8>,
    /// From after the last field.
    pub tail: Vec<u8>,
}

/// Ends an update's first image and leads to its second.
pub const BETWEEN_IMAGES: &[u8] = b"},\"after\":";

/// Writes lines until one does not fit or is not of the usual kind, and gives their length.
/// `spare` is only for its memory.
#[inline(never)]
pub fn lines(
    room: &mut [u8],
    changes: &mut Changes<'_>,
    template: &LineTemplate,
    columns: &[ColumnStyle],
    spare: &mut Vec<u8>,
) -> usize {
    let mut line = Line {
        out: TextWriter::new(room),
        head: None,
        columns,
        spare,
    };
    loop {
        let (length, mut rest) = (line.out.written(), changes.clone());
        line.head = Some(&template.head);
        if rest.try_visit(&mut line).is_none() || line.out.push(&template.tail).is_none() {
            return length;
        }
        *changes = rest;
    }
}

struct Line<'a> {
    out: TextWriter<'a>,
    /// Until it is written.
    head: Option<&'a [u8]>,
    columns: &'a [ColumnStyle],
    spare: &'a mut Vec<u8>,
}

impl<'a> RowVisitor<'a> for Line<'_> {
    #[inline(always)]
    fn begin_image(&mut self) -> Option<()> {
        self.out.push(self.head.take().unwrap_or(BETWEEN_IMAGES))
    }

    #[inline(always)]
    fn field(&mut self, column: usize, field: Field<'a>) -> Option<()> {
        let column = self.columns.get(column)?;
        column.json_key.write_to(&mut self.out)?;
        match self.out.lend(
            #[inline(always)]
            |out| common(out, field, column),
        ) {
            Some(()) => Some(()),
            None => self.out.push(rare(field, column, self.spare)?),
        }
    }
}

#[inline(always)]
fn common(out: &mut TextWriter<'_>, field: Field<'_>, column: &ColumnStyle) -> Option<()> {
    macro_rules! between {
        ($open:literal, $write:expr, $close:literal) => {{
            out.push($open)?;
            $write?;
            out.push($close)
        }};
    }
    let Field::Value(value) = field else {
        return out.push(b"null").filter(|()| matches!(field, Field::Null));
    };
    match value {
        Value::Int(int) if int.signed() >= 0 || column.unsigned? => {
            out.push_unsigned(int.unsigned())
        }
        Value::Int(int) => out.push_signed(int.signed()),
        Value::Bytes(bytes) => match column.strings {
            Strings::Utf8 => between!(b"\"", out.push_plain(bytes), b"\""),
            Strings::Encoded(_) if column.keeps_ascii => {
                between!(b"\"", out.push_plain(bytes), b"\"")
            }
            Strings::Binary(length) if length <= bytes.len() => {
                between!(b"{\"hex\":\"", hex(out, bytes), b"\"}")
            }
            _ => None,
        },
        Value::Float(number) if number.is_finite() => float(out, number),
        Value::Double(number) if number.is_finite() => float(out, number),
        Value::Decimal(number) => between!(b"\"", number.write_to(out), b"\""),
        Value::Bit(bits) => out.push_unsigned(bits),
        Value::Year(year) => out.push_unsigned(year.into()),
        Value::Date(date) => between!(b"\"", date.write_to(out), b"\""),
        Value::Time(time) => between!(b"\"", time.write_to(out), b"\""),
        Value::DateTime(at) => between!(b"\"", at.write_to(out), b"\""),
        Value::Timestamp(at) => between!(b"\"", at.write_to(out), b"\""),
        Value::Enum(index) => match &column.labels {
            None => out.push_unsigned(index.into()),
            Some(labels) => {
                let label = labels.get(usize::from(index).checked_sub(1)?)?;
                between!(b"\"", out.push_plain(label.as_bytes()), b"\"")
            }
        },
        Value::Json(json) => between!(b"{\"json\":", json.write_plain(out), b"}"),
        _ => None,
    }
}

#[inline(always)]
fn float(out: &mut TextWriter<'_>, number: impl zmij::Float) -> Option<()> {
    out.push(zmij::Buffer::new().format_finite(number).as_bytes())
}

#[inline(always)]
fn hex(out: &mut TextWriter<'_>, bytes: &[u8]) -> Option<()> {
    let (words, rest) = bytes.as_chunks::<4>();
    for &word in words {
        out.push(&hex_digits(word))?;
    }
    for &byte in rest {
        out.push_first(&hex_digits([byte, 0, 0, 0]), 2)?;
    }
    Some(())
}

#[cold]
fn rare<'a>(field: Field<'_>, column: &ColumnStyle, spare: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    spare.clear();
    let mut writer = FieldWriter {
        out: spare,
        syntax: Syntax::Json,
    };
    writer.field(field, column).ok().map(|()| &spare[..])
}

#[cfg(test)]
mod tests {
    use protocol::Int;

    use super::*;
    use crate::commands::decode::style::keeps_ascii;
    use crate::table::Charset;

    #[test]
    fn what_is_written_here_is_what_the_general_writer_writes() {
        let ints = [0, 127, 128, 255].map(|bits| Value::Int(Int::new(bits, 1)));
        let texts = [&b""[..], b"ab", b"plain ~ text", b"a\"b", b"\xe9", b"\0a"].map(Value::Bytes);
        let floats = [
            Value::Float(0.1),
            Value::Double(-1e300),
            Value::Double(f64::NAN),
        ];
        let values = [&ints[..], &texts, &floats, &[0, 1, 2, 3].map(Value::Enum)].concat();
        let encoded =
            ["latin1", "sjis", "utf16", "swe7"].map(|name| Strings::Encoded(Charset::named(name)));
        let others = [
            Strings::Utf8,
            Strings::Binary(0),
            Strings::Binary(4),
            Strings::Uuid,
            Strings::Vector,
        ];
        let mut written = 0;
        for (at, strings) in encoded.into_iter().chain(others).enumerate() {
            let column = ColumnStyle {
                text_key: Vec::new(),
                json_key: Vec::new().into(),
                unsigned: [None, Some(true), Some(false)][at % 3],
                keeps_ascii: matches!(&strings, Strings::Encoded(charset) if keeps_ascii(charset)),
                strings,
                charset: None,
                labels: (at % 2 == 0).then(|| vec!["a".into(), "\"".into()]),
            };
            for field in values
                .iter()
                .copied()
                .map(Field::Value)
                .chain([Field::Null])
            {
                let mut buffer = [0; 100];
                let mut out = TextWriter::new(&mut buffer);
                if let Some(length) = common(&mut out, field, &column).map(|()| out.written()) {
                    assert_eq!(
                        Some(&buffer[..length]),
                        rare(field, &column, &mut Vec::new()),
                        "{field:?}"
                    );
                    written += 1;
                }
            }
        }
        assert!(written > 80);
    }
}
