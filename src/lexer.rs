//! Splits SQL into tokens as the server does, without copying.

use std::borrow::Cow;

const ANSI_QUOTES: u64 = 1 << 2;
const NO_BACKSLASH_ESCAPES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    /// A keyword, a number or an unquoted name.
    Word(&'a [u8]),
    /// A name that cannot be a keyword: it is quoted, or follows `.` or `@`.
    Name {
        raw: &'a [u8],
        quote: Option<u8>,
    },
    /// A string, with its escapes unresolved.
    Text(&'a [u8]),
    Symbol(u8),
    /// Text whose end cannot be told. Nothing follows it.
    Unreadable,
}

impl<'a> Token<'a> {
    pub fn is(&self, keyword: &str) -> bool {
        matches!(self, Token::Word(word) if word.eq_ignore_ascii_case(keyword.as_bytes()))
    }

    pub fn is_any(&self, keywords: &[&str]) -> bool {
        keywords.iter().any(|keyword| self.is(keyword))
    }

    /// The bytes of a token that can be an identifier.
    pub fn raw_name(&self) -> Option<&'a [u8]> {
        match *self {
            Token::Word(raw) | Token::Name { raw, .. } => Some(raw),
            _ => None,
        }
    }

    /// The token as an identifier. `decode` turns its character set into UTF-8.
    pub fn name(&self, decode: impl FnOnce(&'a [u8]) -> Option<Cow<'a, str>>) -> Option<String> {
        let name = decode(self.raw_name()?)?;
        Some(match self {
            Token::Name {
                quote: Some(b'`'), ..
            } => name.replace("``", "`"),
            Token::Name { quote: Some(_), .. } => name.replace("\"\"", "\""),
            _ => name.into_owned(),
        })
    }
}

/// Whether two bytes are one character.
type IsPair = fn(u8, u8) -> bool;

#[derive(Clone)]
pub struct Lexer<'a> {
    rest: &'a [u8],
    ansi_quotes: bool,
    backslash_escapes: bool,
    /// Set for the character sets in which a second byte can look like `\` or a backtick.
    is_pair: Option<IsPair>,
    has_lone_backticks: bool,
    in_versioned_comment: bool,
    name_follows: bool,
}

impl<'a> Lexer<'a> {
    /// For text in UTF-8, or in any other set whose ASCII bytes stand only for themselves.
    pub fn new(text: &'a [u8], sql_mode: u64) -> Self {
        Lexer {
            rest: text,
            ansi_quotes: sql_mode & ANSI_QUOTES != 0,
            backslash_escapes: sql_mode & NO_BACKSLASH_ESCAPES == 0,
            is_pair: None,
            has_lone_backticks: false,
            in_versioned_comment: false,
            name_follows: false,
        }
    }

    /// For text in the character set of this name.
    pub fn in_charset(mut self, charset: &str) -> Self {
        self.is_pair = match charset {
            "gbk" | "gb18030" => {
                Some(|a, b| matches!((a, b), (0x81..=0xfe, 0x40..=0x7e | 0x80..=0xfe)))
            }
            "big5" => Some(|a, b| matches!((a, b), (0xa1..=0xf9, 0x40..=0x7e | 0xa1..=0xfe))),
            "sjis" | "cp932" => Some(|a, b| {
                matches!(
                    (a, b),
                    (0x81..=0x9f | 0xe0..=0xfc, 0x40..=0x7e | 0x80..=0xfc)
                )
            }),
            _ => None,
        };
        self
    }

    /// For `SHOW CREATE TABLE`, in which MariaDB does not double the backticks in the names of a
    /// foreign key's parent columns.
    pub fn with_lone_backticks(mut self) -> Self {
        self.has_lone_backticks = true;
        self
    }

    /// How many bytes follow the last token.
    pub fn remaining(&self) -> usize {
        self.rest.len()
    }

    /// The offset of the first character of one byte that is `wanted`.
    fn find_byte(&self, text: &[u8], wanted: impl Fn(u8) -> bool) -> Option<usize> {
        let mut at = 0;
        loop {
            at += match (&text[at..], self.is_pair) {
                (&[first, second, ..], Some(is_pair)) if is_pair(first, second) => 2,
                (&[byte, ..], _) if wanted(byte) => return Some(at),
                ([], _) => return None,
                _ => 1,
            };
        }
    }

    fn give_up(&mut self) -> Token<'a> {
        self.rest = &[];
        Token::Unreadable
    }

    /// Steps over white space and comments. `None` if a comment never ends.
    ///
    /// A versioned comment is code: the source blanks the `!` of any that it did not execute.
    fn skip_blanks(&mut self) -> Option<()> {
        loop {
            self.rest = match self.rest {
                [b' ' | b'\t'..=b'\r' | 0, rest @ ..] => rest,
                [b'#', rest @ ..] | [b'-', b'-', rest @ ..]
                    if self.rest[0] == b'#' || rest.first().is_none_or(|&next| next <= b' ') =>
                {
                    memchr::memchr(b'\n', rest).map_or(&[], |end| &rest[end..])
                }
                [b'/', b'*', b'!', rest @ ..] | [b'/', b'*', b'M', b'!', rest @ ..] => {
                    self.in_versioned_comment = true;
                    let digits = rest.iter().take(6).take_while(|b| b.is_ascii_digit());
                    let digits = digits.count();
                    &rest[if digits >= 5 { digits } else { 0 }..]
                }
                [b'/', b'*', rest @ ..] => &rest[memchr::memmem::find(rest, b"*/")? + 2..],
                [b'*', b'/', rest @ ..] if self.in_versioned_comment => {
                    self.in_versioned_comment = false;
                    rest
                }
                _ => return Some(()),
            };
        }
    }

    fn quoted(&mut self, quote: u8) -> Token<'a> {
        let is_name = quote == b'`' || (quote == b'"' && self.ansi_quotes);
        let text = self.rest;
        let mut at = 1;
        loop {
            let found = text.get(at..).and_then(|rest| match self.is_pair {
                Some(_) => self.find_byte(rest, |byte| byte == quote || byte == b'\\'),
                None => memchr::memchr2(quote, b'\\', rest),
            });
            let Some(found) = found else {
                return self.give_up();
            };
            at += found;
            let next = text.get(at + 1).copied();
            if text[at] == b'\\' {
                at += if self.backslash_escapes && !is_name {
                    2
                } else {
                    1
                };
            } else if next == Some(quote) {
                at += 2;
            } else if self.has_lone_backticks && is_name && next.is_some_and(is_word_byte) {
                at += 1;
            } else {
                break;
            }
        }
        let raw = &text[1..at];
        self.rest = &text[at + 1..];
        if is_name {
            let quote = Some(quote);
            Token::Name { raw, quote }
        } else {
            Token::Text(raw)
        }
    }
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

impl<'a> Iterator for Lexer<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        let is_name = std::mem::take(&mut self.name_follows);
        if self.skip_blanks().is_none() {
            return Some(self.give_up());
        }
        let (&first, rest) = self.rest.split_first()?;
        if matches!(first, b'\'' | b'"' | b'`') {
            return Some(self.quoted(first));
        }
        if !is_word_byte(first) {
            self.rest = rest;
            self.name_follows =
                matches!(first, b'.' | b'@') && rest.first().is_some_and(|&b| is_word_byte(b));
            return Some(Token::Symbol(first));
        }
        let end = self.find_byte(self.rest, |byte| !is_word_byte(byte));
        let (raw, rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
        self.rest = rest;
        Some(if is_name {
            Token::Name { raw, quote: None }
        } else {
            Token::Word(raw)
        })
    }
}
