//! Table names are UTF-8, but a statement is logged as its client sent it.

use std::borrow::Cow;

use super::lexer::{Lexer, Token};
use crate::table::Charset;

/// The statement with its names in UTF-8; `None` if it has one that we cannot convert.
pub fn with_utf8_names(
    text: &[u8],
    collation: Option<u16>,
    sql_mode: u64,
) -> Option<Cow<'_, [u8]>> {
    let Some(collation) = collation.filter(|_| !text.is_ascii()) else {
        return Some(text.into());
    };
    let charset = Charset::of_collation(collation);
    // The server takes a binary client's names for UTF-8.
    if (charset.as_ref()).is_some_and(|charset| charset.is_utf8() || charset.is_binary()) {
        return Some(text.into());
    }
    let is_plain = |token| match token {
        Token::Word(raw) | Token::Name { raw, .. } => raw.is_ascii(),
        Token::Text(_) | Token::Symbol(_) => true,
        Token::Unreadable => false,
    };
    // In a double-byte set, bytes that pass for UTF-8 would hide a second byte that looks like `\`.
    let may_mislead = str::from_utf8(text).is_ok() && text.contains(&b'\\');
    if !may_mislead && Lexer::new(text, sql_mode).all(is_plain) {
        return Some(text.into());
    }
    let text = charset?.decode_as_server(text)?;
    Some(text.into_owned().into_bytes().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_never_read_in_the_wrong_character_set() {
        let convert = |text: &[u8], collation| {
            let text = with_utf8_names(text, Some(collation), 0)?;
            Some(String::from_utf8_lossy(&text).into_owned())
        };
        let (utf8, latin1, cp1251, cp850) = (45, 8, 51, 4);
        assert_eq!(
            convert("TRUNCATE é".as_bytes(), utf8).unwrap(),
            "TRUNCATE é"
        );
        assert_eq!(convert(b"TRUNCATE \xe9", latin1).unwrap(), "TRUNCATE é");
        assert_eq!(
            convert("TRUNCATE é".as_bytes(), latin1).unwrap(),
            "TRUNCATE Ã©"
        );
        assert_eq!(convert(b"TRUNCATE \xe9", cp1251).unwrap(), "TRUNCATE й");
        assert_eq!(convert(b"TRUNCATE \xe9", cp850), None);
        assert!(convert(b"ALTER TABLE t COMMENT '\xe9'", cp850).is_some());
    }
}
