//! Strings in which no character can act on a terminal.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    Text,
    Json,
}

impl Syntax {
    #[inline]
    pub fn quote(self) -> u8 {
        match self {
            Self::Text => b'\'',
            Self::Json => b'"',
        }
    }
}

/// Whether all of it is printable ASCII that needs no escape.
#[inline]
pub fn is_plain(bytes: &[u8], quote: u8) -> bool {
    // With no early exit, the compiler tests many bytes at once.
    let is_special =
        |byte: u8| (byte.wrapping_sub(b' ') >= 0x5f) | (byte == quote) | (byte == b'\\');
    !bytes
        .iter()
        .fold(false, |found, &byte| found | is_special(byte))
}

pub fn push_string(out: &mut Vec<u8>, text: &str, syntax: Syntax) {
    let quote = syntax.quote();
    out.push(quote);
    push_escaped(out, text, |character| {
        character == char::from(quote) || character == '\\'
    });
    out.push(quote);
}

/// For names and statements, which stand without quotes.
pub fn push_bare(out: &mut Vec<u8>, text: &str) {
    push_escaped(out, text, |_| false);
}

pub fn bare(text: &str) -> String {
    let mut out = Vec::new();
    push_bare(&mut out, text);
    String::from_utf8_lossy(&out).into()
}

/// Controls, and the marks that reorder the text around them.
#[inline]
pub fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[inline]
fn push_escaped(out: &mut Vec<u8>, text: &str, is_syntax: impl Fn(char) -> bool) {
    let mut copied = 0;
    for (at, character) in text.char_indices() {
        if !is_syntax(character) && !is_unsafe(character) {
            continue;
        }
        out.extend_from_slice(&text.as_bytes()[copied..at]);
        copied = at + character.len_utf8();
        match character {
            '\n' => out.extend_from_slice(b"\\n"),
            '\r' => out.extend_from_slice(b"\\r"),
            '\t' => out.extend_from_slice(b"\\t"),
            '\'' | '"' | '\\' => out.extend_from_slice(&[b'\\', character as u8]),
            _ => {
                out.extend_from_slice(b"\\u");
                push_hex(out, &(character as u16).to_be_bytes());
            }
        }
    }
    out.extend_from_slice(&text.as_bytes()[copied..]);
}

pub fn push_hex(out: &mut Vec<u8>, bytes: &[u8]) {
    let (words, rest) = bytes.as_chunks();
    out.reserve(2 * bytes.len());
    words.iter().for_each(|&word| out.extend(hex_digits(word)));
    rest.iter()
        .for_each(|&byte| out.extend(&hex_digits([byte, 0, 0, 0])[..2]));
}

/// Spreads the nibbles over the bytes of a word, and makes digits of all at once.
#[inline(always)]
pub fn hex_digits(bytes: [u8; 4]) -> [u8; 8] {
    const EACH: u64 = u64::from_le_bytes([1; 8]);
    let word = u64::from(u32::from_le_bytes(bytes));
    let pairs = (word | word << 16) & 0x0000_ffff_0000_ffff;
    let singles = (pairs | pairs << 8) & 0x00ff_00ff_00ff_00ff;
    let nibbles = (singles >> 4 | singles << 8) & (15 * EACH);
    let letters = ((nibbles + 6 * EACH) >> 4) & EACH;
    (nibbles + u64::from(b'0') * EACH + u64::from(b'A' - b'9' - 1) * letters).to_le_bytes()
}

/// Escapes what is unsafe in JSON text from `start` on. Such characters can only be in its strings.
pub fn make_safe(out: &mut Vec<u8>, start: usize) -> Result<(), std::str::Utf8Error> {
    if out[start..]
        .iter()
        .fold(false, |found, &byte| found | (byte >= 0x7f))
    {
        let text = out.split_off(start);
        push_bare(out, str::from_utf8(&text)?);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_character_survives_as_json_and_none_is_a_control() {
        let text: String = ('\0'..'\u{2100}').chain(['😀']).collect();
        let mut out = Vec::new();
        push_string(&mut out, &text, Syntax::Json);
        assert_eq!(serde_json::from_slice::<String>(&out).unwrap(), text);
        assert!(!String::from_utf8(out).unwrap().contains(is_unsafe));
    }

    #[test]
    fn hex_is_in_upper_case_at_any_length() {
        let bytes: Vec<u8> = (0..=255).collect();
        for start in 0..4 {
            let mut out = Vec::new();
            push_hex(&mut out, &bytes[start..]);
            assert_eq!(out, hex::encode_upper(&bytes[start..]).as_bytes());
        }
    }

    #[test]
    fn plain_bytes_are_those_that_escaping_leaves_alone() {
        for byte in 0..=0x7f {
            let mut out = Vec::new();
            push_string(&mut out, &char::from(byte).to_string(), Syntax::Text);
            assert_eq!(is_plain(&[byte], b'\''), out.len() == 3, "{byte}");
        }
        assert!(!is_plain(&[0x80], b'"') && !is_plain(&[0xff], b'"'));
    }
}
