//! The tokens of `SHOW CREATE TABLE`, as text and with each bracketed group as one.

use std::borrow::Cow;

use crate::lexer::{self, Lexer};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DefinitionToken<'a> {
    Word(&'a str),
    /// An identifier that stood in backticks.
    Name(String),
    Text(String),
    /// What stood between a pair of parentheses.
    Group(&'a str),
    Symbol(char),
}

/// `None` if a quote, a comment or a parenthesis is left open.
pub fn tokenize(text: &str) -> Option<Vec<DefinitionToken<'_>>> {
    let mut lexer = lexer(text);
    let mut tokens = Vec::new();
    while let Some(token) = lexer.next() {
        tokens.push(match token {
            lexer::Token::Word(raw) | lexer::Token::Name { raw, quote: None } => {
                DefinitionToken::Word(str::from_utf8(raw).ok()?)
            }
            lexer::Token::Name { .. } => DefinitionToken::Name(quoted_name(token)?),
            lexer::Token::Text(raw) => DefinitionToken::Text(unescape(str::from_utf8(raw).ok()?)?),
            lexer::Token::Symbol(b'(') => DefinitionToken::Group(group(text, &mut lexer)?),
            lexer::Token::Symbol(symbol) => DefinitionToken::Symbol(symbol.into()),
            lexer::Token::Unreadable => return None,
        });
    }
    Some(tokens)
}

/// Every quoted identifier in an expression, at any depth.
pub fn names(text: &str) -> Vec<String> {
    lexer(text).filter_map(quoted_name).collect()
}

fn lexer(text: &str) -> Lexer<'_> {
    Lexer::new(text.as_bytes(), 0).with_lone_backticks()
}

fn quoted_name(token: lexer::Token<'_>) -> Option<String> {
    let lexer::Token::Name { quote: Some(_), .. } = token else {
        return None;
    };
    token.name(|raw| str::from_utf8(raw).ok().map(Cow::from))
}

fn group<'a>(text: &'a str, lexer: &mut Lexer<'a>) -> Option<&'a str> {
    let start = text.len() - lexer.remaining();
    let mut depth = 1_usize;
    while depth > 0 {
        match lexer.next()? {
            lexer::Token::Symbol(b'(') => depth += 1,
            lexer::Token::Symbol(b')') => depth -= 1,
            _ => {}
        }
    }
    text.get(start..text.len() - lexer.remaining() - 1)
}

fn unescape(raw: &str) -> Option<String> {
    let mut value = String::new();
    let mut chars = raw.chars();
    while let Some(char) = chars.next() {
        value.push(match char {
            '\'' => chars.next()?,
            '\\' => match chars.next()? {
                '0' => '\0',
                'n' => '\n',
                'r' => '\r',
                other => other,
            },
            other => other,
        });
    }
    Some(value)
}
