//! Splits the output of `SHOW CREATE TABLE` into tokens.

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    Word(&'a str),
    /// An identifier that stood in backticks.
    Name(String),
    Text(String),
    /// What stood between a pair of parentheses.
    Group(&'a str),
    Comment(&'a str),
    Symbol(char),
}

/// `None` if a quote, a comment or a parenthesis is left open.
pub fn tokenize(mut text: &str) -> Option<Vec<Token<'_>>> {
    let mut tokens = Vec::new();
    while skip_blank(&mut text) {
        tokens.push(match next(&mut text)? {
            Token::Symbol('(') => Token::Group(group(&mut text)?),
            token => token,
        });
    }
    Some(tokens)
}

/// Every quoted identifier in an expression, at any depth.
pub fn names(mut text: &str) -> Vec<String> {
    let mut names = Vec::new();
    while skip_blank(&mut text) {
        match next(&mut text) {
            Some(Token::Name(name)) => names.push(name),
            Some(_) => {}
            None => break,
        }
    }
    names
}

/// Skips spaces and the marks around a version comment, whose content counts. False at the end.
fn skip_blank(text: &mut &str) -> bool {
    loop {
        *text = text.trim_start();
        if let Some(rest) = text.strip_prefix("/*!").or(text.strip_prefix("/*M!")) {
            *text = rest.trim_start_matches(|c: char| c.is_ascii_digit());
        } else if let Some(rest) = text.strip_prefix("*/") {
            *text = rest;
        } else {
            return !text.is_empty();
        }
    }
}

fn next<'a>(text: &mut &'a str) -> Option<Token<'a>> {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let first = text.chars().next()?;
    let after_first = &text[first.len_utf8()..];
    let (token, rest) = match first {
        '`' => name(after_first)?,
        '\'' => string(after_first)?,
        '/' if after_first.starts_with('*') => {
            let (comment, rest) = after_first[1..].split_once("*/")?;
            (Token::Comment(comment.trim()), rest)
        }
        _ if is_word(first) => {
            let (word, rest) = text.split_at(text.find(|c| !is_word(c)).unwrap_or(text.len()));
            (Token::Word(word), rest)
        }
        _ => (Token::Symbol(first), after_first),
    };
    *text = rest;
    Some(token)
}

fn group<'a>(text: &mut &'a str) -> Option<&'a str> {
    let start = *text;
    let mut depth = 1_usize;
    while depth > 0 {
        skip_blank(text);
        match next(text)? {
            Token::Symbol('(') => depth += 1,
            Token::Symbol(')') => depth -= 1,
            _ => {}
        }
    }
    Some(&start[..start.len() - text.len() - 1])
}

fn name(mut text: &str) -> Option<(Token<'static>, &str)> {
    let mut name = String::new();
    loop {
        let (part, rest) = text.split_once('`')?;
        name.push_str(part);
        text = match rest.strip_prefix('`') {
            Some(rest) => rest,
            // MariaDB does not double the backticks in a foreign key's parent columns.
            None if rest.starts_with(char::is_alphanumeric) => rest,
            None => return Some((Token::Name(name), rest)),
        };
        name.push('`');
    }
}

fn string(text: &str) -> Option<(Token<'static>, &str)> {
    let mut value = String::new();
    let mut chars = text.chars();
    loop {
        value.push(match chars.next()? {
            '\'' if chars.as_str().starts_with('\'') => chars.next()?,
            '\'' => return Some((Token::Text(value), chars.as_str())),
            '\\' => match chars.next()? {
                '0' => '\0',
                'n' => '\n',
                'r' => '\r',
                other => other,
            },
            other => other,
        });
    }
}
