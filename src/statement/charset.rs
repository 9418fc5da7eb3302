//! Table names are UTF-8, but a statement is logged as its client sent it.

use std::borrow::Cow;

use super::lexer::{Lexer, Token};

/// The statement with its names in UTF-8; `None` if it has one that we cannot convert.
pub fn with_utf8_names(
    text: &[u8],
    collation: Option<u16>,
    sql_mode: u64,
) -> Option<Cow<'_, [u8]>> {
    if text.is_ascii() || collation.is_none_or(names_are_utf8) {
        return Some(text.into());
    }
    if collation.is_some_and(is_latin1) {
        let (text, _) = encoding_rs::WINDOWS_1252.decode_without_bom_handling(text);
        return Some(text.into_owned().into_bytes().into());
    }
    let is_plain = |token| match token {
        Token::Word(raw) | Token::Name { raw, .. } => raw.is_ascii(),
        _ => true,
    };
    Lexer::new(text, sql_mode)
        .all(is_plain)
        .then_some(text.into())
}

/// `binary`, and the collations of `utf8mb3` and `utf8mb4` on both flavours.
fn names_are_utf8(collation: u16) -> bool {
    matches!(
        collation,
        63 | 33 | 45 | 46 | 76 | 83 | 192..=247 | 255..=323 | 2048..=2559
    )
}

fn is_latin1(collation: u16) -> bool {
    matches!(collation, 5 | 8 | 15 | 31 | 47..=49 | 94)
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
        let (utf8, latin1, cp1251) = (45, 8, 51);
        assert_eq!(
            convert("TRUNCATE é".as_bytes(), utf8).unwrap(),
            "TRUNCATE é"
        );
        assert_eq!(convert(b"TRUNCATE \xe9", latin1).unwrap(), "TRUNCATE é");
        assert_eq!(
            convert("TRUNCATE é".as_bytes(), latin1).unwrap(),
            "TRUNCATE Ã©"
        );
        assert_eq!(convert("TRUNCATE é".as_bytes(), cp1251), None);
        assert!(convert(b"ALTER TABLE t COMMENT '\xe9'", cp1251).is_some());
    }
}
