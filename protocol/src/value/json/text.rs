//! JSON text, spelled as MySQL spells it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::JsonValue;
use crate::value::text::{display_as_text, push_integer};

/// MySQL breaks base64 text into lines of 76 characters.
const BASE64_LINE_BYTES: usize = 57;

impl JsonValue<'_> {
    /// Appends the text that the server prints, in which SQL types turn into strings and numbers.
    pub fn write_text(self, out: &mut Vec<u8>) {
        match self {
            Self::Null => out.extend_from_slice(b"null"),
            Self::Bool(true) => out.extend_from_slice(b"true"),
            Self::Bool(false) => out.extend_from_slice(b"false"),
            Self::Int(number) => push_integer(out, number),
            Self::UInt(number) => push_integer(out, number),
            Self::Double(number) => push_double(out, number),
            Self::Decimal(number) => number.write_text(out),
            Self::String(text) => push_string(out, text),
            Self::Date(date) => quoted(out, |out| date.write_text(out)),
            Self::Time(time) => quoted(out, |out| time.write_text(out)),
            Self::DateTime(at) | Self::Timestamp(at) => quoted(out, |out| at.write_text(out)),
            Self::Opaque { type_code, bytes } => {
                let lines = bytes.chunks(BASE64_LINE_BYTES);
                let lines: Vec<_> = lines.map(|line| STANDARD.encode(line)).collect();
                let text = format!("\"base64:type{type_code}:{}\"", lines.join("\\n"));
                out.extend_from_slice(text.as_bytes());
            }
            Self::Array(array) => {
                out.push(b'[');
                for (index, element) in array.iter().enumerate() {
                    separate(out, index);
                    element.write_text(out);
                }
                out.push(b']');
            }
            Self::Object(object) => {
                out.push(b'{');
                for (index, (key, value)) in object.iter().enumerate() {
                    separate(out, index);
                    push_string(out, key);
                    out.extend_from_slice(b": ");
                    value.write_text(out);
                }
                out.push(b'}');
            }
        }
    }
}

display_as_text!(JsonValue<'_>);

fn separate(out: &mut Vec<u8>, index: usize) {
    if index > 0 {
        out.extend_from_slice(b", ");
    }
}

fn quoted(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.push(b'"');
    write(out);
    out.push(b'"');
}

fn push_string(out: &mut Vec<u8>, mut text: &[u8]) {
    let needs_escape = |&byte: &u8| byte < b' ' || byte == b'"' || byte == b'\\';
    out.push(b'"');
    while let Some(at) = text.iter().position(needs_escape) {
        out.extend_from_slice(&text[..at]);
        match text[at] {
            b'\x08' => out.extend_from_slice(b"\\b"),
            b'\x0c' => out.extend_from_slice(b"\\f"),
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            b'\t' => out.extend_from_slice(b"\\t"),
            byte @ (b'"' | b'\\') => out.extend_from_slice(&[b'\\', byte]),
            byte => out.extend_from_slice(format!("\\u{byte:04x}").as_bytes()),
        }
        text = &text[at + 1..];
    }
    out.extend_from_slice(text);
    out.push(b'"');
}

/// Whether MySQL prints the number as other programs do.
pub(super) fn has_usual_form(number: f64) -> bool {
    number == 0.0 || (1e-4..1e15).contains(&number.abs())
}

/// The shortest digits that read back exactly, with an exponent only beyond 15 places.
fn push_double(out: &mut Vec<u8>, number: f64) {
    let mut buffer = zmij::Buffer::new();
    if has_usual_form(number) {
        return out.extend_from_slice(buffer.format(number).as_bytes());
    }
    let scientific = format!("{:e}", number.abs());
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or((&scientific, "0"));
    let (digits, exponent) = (
        mantissa.replace('.', ""),
        exponent.parse().unwrap_or(0isize),
    );
    let text = match exponent {
        -15..0 => format!("0.{}{digits}", "0".repeat(exponent.unsigned_abs() - 1)),
        15 if digits.len() > 16 => format!("{}.{}", &digits[..16], &digits[16..]),
        _ => scientific,
    };
    if number < 0.0 {
        out.push(b'-');
    }
    out.extend_from_slice(text.as_bytes());
}
