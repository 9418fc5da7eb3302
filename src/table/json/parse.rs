//! Reads JSON text: the server's, or a cell's.

use super::{Json, MAX_PARSED_AS_SIGNED, temporal_named};
use crate::table::statement::{decimal_text, temporal_text};

/// The server stores nothing deeper than 100 levels.
const MAX_DEPTH: usize = 128;

impl Json {
    pub fn from_cell(cell: &[u8]) -> Option<Self> {
        Parser::document(cell, Form::Cell)
    }

    /// Reads what a SELECT gave. The leaves that [`Json::visit_ambiguous`] finds are provisional.
    pub fn from_server_text(text: &[u8]) -> Option<Self> {
        Parser::document(text, Form::Server)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Cell,
    Server,
}

struct Parser<'a> {
    rest: &'a [u8],
    form: Form,
}

impl<'a> Parser<'a> {
    fn document(rest: &'a [u8], form: Form) -> Option<Json> {
        let mut parser = Self { rest, form };
        let value = parser.value(0)?;
        parser.rest.is_empty().then_some(value)
    }

    fn value(&mut self, depth: usize) -> Option<Json> {
        if depth > MAX_DEPTH {
            return None;
        }
        if self.eat(b'[') {
            return self.list(b']', |it| it.value(depth + 1)).map(Json::Array);
        }
        if self.eat(b'{') {
            let member = |it: &mut Self| {
                let key = it.string()?;
                it.expect(b':')?;
                Some((key, it.value(depth + 1)?))
            };
            return self.list(b'}', member).map(Json::Object);
        }
        if self.rest.starts_with(b"\"") {
            return self.string().map(Json::String);
        }
        match self.word()? {
            "null" => Some(Json::Null),
            "true" => Some(Json::Bool(true)),
            "false" => Some(Json::Bool(false)),
            mark if self.eat(b'(') => {
                let value = self.marked(mark)?;
                self.expect(b')').map(|()| value)
            }
            number => self.number(number),
        }
    }

    fn number(&self, text: &str) -> Option<Json> {
        if self.form == Form::Server && !text.contains('e') {
            return Some(Json::Decimal(decimal_text(text.as_bytes())?.to_owned()));
        }
        if text.contains(['.', 'e']) {
            let number = text.parse().ok().filter(|number: &f64| number.is_finite());
            return number.map(Json::Double);
        }
        match text.parse() {
            Ok(number) if number > MAX_PARSED_AS_SIGNED => Some(Json::Unsigned(number)),
            _ => text.parse().ok().map(Json::Signed),
        }
    }

    fn marked(&mut self, mark: &str) -> Option<Json> {
        Some(match mark {
            "signed" => Json::Signed(self.word()?.parse().ok()?),
            "unsigned" => Json::Unsigned(self.word()?.parse().ok()?),
            "decimal" => Json::Decimal(decimal_text(self.word()?.as_bytes())?.to_owned()),
            "opaque" => {
                let field_type = self.word()?.parse().ok()?;
                self.expect(b',')?;
                let bytes = hex::decode(self.string()?).ok()?;
                Json::Opaque { field_type, bytes }
            }
            _ => Json::Temporal(
                temporal_named(mark.as_bytes())?,
                temporal_text(&self.string()?)?.to_owned(),
            ),
        })
    }

    fn list<T>(&mut self, close: u8, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() {
                self.expect(b',')?;
            }
            items.push(item(self)?);
        }
        Some(items)
    }

    fn word(&mut self) -> Option<&'a str> {
        let in_word = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
        let length = self.rest.iter().take_while(in_word).count();
        str::from_utf8(self.rest.split_off(..length)?).ok()
    }

    fn string(&mut self) -> Option<Vec<u8>> {
        self.rest = self.rest.trim_ascii_start();
        take_string(&mut self.rest)
    }

    fn eat(&mut self, byte: u8) -> bool {
        self.rest = self.rest.trim_ascii_start();
        let found = self.rest.first() == Some(&byte);
        self.rest = &self.rest[usize::from(found)..];
        found
    }

    fn expect(&mut self, byte: u8) -> Option<()> {
        self.eat(byte).then_some(())
    }
}

/// Takes a quoted string off the front. MySQL 5.7 leaves some control characters unescaped.
pub(super) fn take_string(rest: &mut &[u8]) -> Option<Vec<u8>> {
    *rest = rest.strip_prefix(b"\"")?;
    let mut text = Vec::new();
    loop {
        let plain = memchr::memchr2(b'"', b'\\', rest)?;
        text.extend_from_slice(rest.split_off(..plain)?);
        if *rest.split_off_first()? == b'"' {
            return Some(text);
        }
        match *rest.split_off_first()? {
            b'b' => text.push(0x08),
            b'f' => text.push(0x0c),
            b'n' => text.push(b'\n'),
            b'r' => text.push(b'\r'),
            b't' => text.push(b'\t'),
            b'u' => {
                let digits = str::from_utf8(rest.split_off(..4)?).ok()?;
                let character = char::from_u32(u32::from_str_radix(digits, 16).ok()?)?;
                text.extend(character.encode_utf8(&mut [0; 4]).bytes());
            }
            other => text.push(other),
        }
    }
}
