//! Splits a statement into tokens as the server does, without copying.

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

impl Token<'_> {
    pub fn is(&self, keyword: &str) -> bool {
        matches!(self, Token::Word(word) if word.eq_ignore_ascii_case(keyword.as_bytes()))
    }

    pub fn is_any(&self, keywords: &[&str]) -> bool {
        keywords.iter().any(|keyword| self.is(keyword))
    }

    /// The token as an identifier. `None` also for one in a character set other than UTF-8.
    pub fn name(&self) -> Option<String> {
        match *self {
            Token::Word(raw) | Token::Name { raw, quote: None } => {
                str::from_utf8(raw).ok().map(str::to_owned)
            }
            Token::Name {
                raw,
                quote: Some(quote),
            } => {
                let quote = char::from(quote).to_string();
                Some(str::from_utf8(raw).ok()?.replace(&quote.repeat(2), &quote))
            }
            _ => None,
        }
    }
}

#[derive(Clone)]
pub struct Lexer<'a> {
    rest: &'a [u8],
    ansi_quotes: bool,
    backslash_escapes: bool,
    /// In GBK, Big5 and Shift JIS a character's second byte can look like `\` or a backtick.
    maybe_double_byte: bool,
    in_versioned_comment: bool,
    name_follows: bool,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a [u8], sql_mode: u64) -> Self {
        Lexer {
            rest: text,
            ansi_quotes: sql_mode & ANSI_QUOTES != 0,
            backslash_escapes: sql_mode & NO_BACKSLASH_ESCAPES == 0,
            maybe_double_byte: str::from_utf8(text).is_err(),
            in_versioned_comment: false,
            name_follows: false,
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
            let found = text
                .get(at..)
                .and_then(|s| memchr::memchr2(quote, b'\\', s));
            let Some(found) = found else {
                return self.give_up();
            };
            at += found;
            if self.maybe_double_byte && text[at - 1] >= 0x80 && text[at] >= 0x40 {
                return self.give_up();
            }
            if text[at] == b'\\' {
                at += if self.backslash_escapes && !is_name {
                    2
                } else {
                    1
                };
            } else if text.get(at + 1) == Some(&quote) {
                at += 2;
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
        let length = self.rest.iter().take_while(|&&b| is_word_byte(b)).count();
        let (raw, rest) = self.rest.split_at(length);
        self.rest = rest;
        Some(if is_name {
            Token::Name { raw, quote: None }
        } else {
            Token::Word(raw)
        })
    }
}
