//! Parts of a `SHOW CREATE TABLE` in a form that does not depend on the version that printed them.

use crate::lexer::{Lexer, Token};

/// Words and names are in lower case and unquoted. A string keeps its quotes, and loses the
/// character set before it, which is that of the session that defined it. `utf8mb3` is `utf8`.
pub fn terms(lexer: Lexer<'_>) -> Vec<String> {
    let text = String::from_utf8_lossy;
    let (mut tokens, mut terms) = (lexer.peekable(), Vec::new());
    while let Some(token) = tokens.next() {
        terms.push(match token {
            Token::Word([b'_', ..]) if matches!(tokens.peek(), Some(Token::Text(_))) => continue,
            Token::Word(raw) | Token::Name { raw, .. } => {
                text(raw).to_lowercase().replace("utf8mb3", "utf8")
            }
            Token::Text(raw) => format!("'{}'", text(raw)),
            Token::Symbol(symbol) => char::from(symbol).to_string(),
            Token::Unreadable => break,
        });
    }
    terms
}

/// What stands between the commas of the first pair of brackets.
pub fn bracketed(terms: &[String]) -> Vec<&[String]> {
    let (mut items, mut depth, mut start) = (Vec::new(), 0_usize, 0);
    for (at, term) in terms.iter().enumerate() {
        match (term.as_str(), depth) {
            ("(", 0) => (depth, start) = (1, at + 1),
            ("(", _) => depth += 1,
            ("," | ")", 1) => {
                items.push(&terms[start..at]);
                start = at + 1;
                if term == ")" {
                    break;
                }
            }
            (")", _) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    items
}

/// MySQL 8 prints brackets around every operation, and other servers only where they are needed.
pub fn without_brackets(terms: &[String]) -> Vec<String> {
    let kept = terms.iter().filter(|it| !matches!(it.as_str(), "(" | ")"));
    kept.cloned().collect()
}
