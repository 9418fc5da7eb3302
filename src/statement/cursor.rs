//! Reads keywords, names and bracketed groups from a run of tokens.

use crate::lexer::Token;
use crate::table::{Charset, TableName};

/// What a statement's names depend on.
pub struct SessionContext<'a> {
    pub default_schema: &'a str,
    /// A statement is logged as its client sent it. `None` stands for UTF-8.
    pub charset: Option<Charset>,
}

impl SessionContext<'_> {
    /// The token as an identifier, in UTF-8 like the server's own names.
    pub fn name(&self, token: Token<'_>) -> Option<String> {
        token.name(|raw| match &self.charset {
            Some(charset) if !raw.is_ascii() => charset.decode_as_server(raw),
            _ => str::from_utf8(raw).ok().map(Into::into),
        })
    }
}

#[derive(Clone, Copy)]
pub struct TokenReader<'a> {
    tokens: &'a [Token<'a>],
    pub session: &'a SessionContext<'a>,
}

impl<'a> TokenReader<'a> {
    pub fn new(tokens: &'a [Token<'a>], session: &'a SessionContext<'a>) -> Self {
        TokenReader { tokens, session }
    }

    pub fn remaining(&self) -> &'a [Token<'a>] {
        self.tokens
    }

    pub fn is_empty(&self) -> bool {
        self.tokens.is_empty()
    }

    pub fn next(&mut self) -> Option<Token<'a>> {
        self.tokens.split_off_first().copied()
    }

    pub fn sees_any(&self, keywords: &[&str]) -> bool {
        self.tokens.first().is_some_and(|t| t.is_any(keywords))
    }

    pub fn eat(&mut self, keyword: &str) -> bool {
        self.eat_any(&[keyword])
    }

    pub fn eat_any(&mut self, keywords: &[&str]) -> bool {
        self.sees_any(keywords) && self.next().is_some()
    }

    /// Takes the whole phrase or nothing.
    pub fn eat_all(&mut self, phrase: &[&str]) -> bool {
        let mut ahead = *self;
        let found = phrase.iter().all(|keyword| ahead.eat(keyword));
        if found {
            *self = ahead;
        }
        found
    }

    pub fn eat_symbol(&mut self, symbol: u8) -> bool {
        self.tokens.first() == Some(&Token::Symbol(symbol)) && self.next().is_some()
    }

    /// Takes `IF EXISTS` or `IF NOT EXISTS`.
    pub fn eat_condition(&mut self) -> bool {
        self.eat_all(&["IF", "EXISTS"]) || self.eat_all(&["IF", "NOT", "EXISTS"])
    }

    /// Takes MariaDB's `WAIT n` or `NOWAIT`.
    pub fn eat_lock_wait(&mut self) {
        if self.eat("WAIT") {
            self.next();
        }
        self.eat("NOWAIT");
    }

    /// Takes a group in round brackets, and returns its inside.
    pub fn group(&mut self) -> Option<TokenReader<'a>> {
        if self.tokens.first() != Some(&Token::Symbol(b'(')) {
            return None;
        }
        let mut depth = 0usize;
        let end = self.tokens.iter().position(|token| {
            match token {
                Token::Symbol(b'(') => depth += 1,
                Token::Symbol(b')') => depth -= 1,
                _ => {}
            }
            depth == 0
        })?;
        let inside = TokenReader::new(&self.tokens[1..end], self.session);
        self.tokens = &self.tokens[end + 1..];
        Some(inside)
    }

    /// Takes one token, or one whole group.
    pub fn skip(&mut self) {
        if self.group().is_none() {
            self.next();
        }
    }

    /// Takes and returns everything before the first place outside brackets where `stop` holds.
    pub fn until(&mut self, stop: impl Fn(TokenReader<'a>) -> bool) -> TokenReader<'a> {
        let all = self.tokens;
        while !self.is_empty() && !stop(*self) {
            self.skip();
        }
        TokenReader::new(&all[..all.len() - self.tokens.len()], self.session)
    }

    /// Takes the next item of a comma-separated list, and its comma.
    pub fn item(&mut self) -> Option<TokenReader<'a>> {
        if self.is_empty() {
            return None;
        }
        let item = self.until(|mut at| at.eat_symbol(b','));
        self.next();
        Some(item)
    }

    /// Moves to just after the first `keyword` outside brackets.
    pub fn skip_past(&mut self, keyword: &str) -> Option<()> {
        self.until(|at| at.sees_any(&[keyword]));
        self.next().map(drop)
    }

    pub fn name(&mut self) -> Option<String> {
        self.session.name(self.next()?)
    }

    /// A column's own name, without the table that may qualify it.
    pub fn column(&mut self) -> Option<String> {
        self.eat_symbol(b'.');
        let mut name = self.name()?;
        while self.eat_symbol(b'.') {
            name = self.name()?;
        }
        Some(name)
    }

    pub fn table(&mut self) -> Option<TableName> {
        self.eat_symbol(b'.');
        let first = self.name()?;
        let (schema, name) = if self.eat_symbol(b'.') {
            (first.into(), self.name()?.into())
        } else if self.session.default_schema.is_empty() {
            return None;
        } else {
            (self.session.default_schema.into(), first.into())
        };
        Some(TableName { schema, name })
    }
}
