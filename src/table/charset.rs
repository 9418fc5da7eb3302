//! The little that we need to know about character sets. Stored text is never converted.

use std::borrow::Cow;
use std::fmt;

/// A character set, by the server's name for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Charset(Box<str>);

impl Charset {
    pub fn named(name: &str) -> Self {
        // Every server accepts the newer name, and only the older ones print `utf8`.
        Self(if name == "utf8" { "utf8mb3" } else { name }.into())
    }

    pub fn binary() -> Self {
        Self::named("binary")
    }

    pub fn is_binary(&self) -> bool {
        &*self.0 == "binary"
    }

    pub fn max_bytes_per_char(&self) -> u32 {
        match &*self.0 {
            "utf8mb4" | "utf16" | "utf16le" | "utf32" | "gb18030" => 4,
            "utf8mb3" | "ujis" | "eucjpms" => 3,
            "ucs2" | "big5" | "cp932" | "euckr" | "gb2312" | "gbk" | "sjis" => 2,
            _ => 1,
        }
    }

    /// A literal of these bytes. Having no COLLATE clause, it takes that of the column it meets.
    pub fn literal(&self, text: &[u8]) -> String {
        format!("_{self} x'{}'", hex::encode(text))
    }

    /// A literal of ASCII punctuation, which older servers do not convert to every character set.
    pub fn punctuation(&self, ascii: &str) -> String {
        let encoded = ascii.bytes().flat_map(|char| {
            let space = self.space().iter();
            space.map(move |&byte| if byte == b' ' { char } else { byte })
        });
        self.literal(&encoded.collect::<Vec<_>>())
    }

    fn space(&self) -> &'static [u8] {
        match &*self.0 {
            "ucs2" | "utf16" => b"\0 ",
            "utf16le" => b" \0",
            "utf32" => b"\0\0\0 ",
            _ => b" ",
        }
    }

    /// Text as a CHAR column returns it.
    pub fn trim_padding<'a>(&self, mut text: &'a [u8]) -> &'a [u8] {
        while let Some(shorter) = text.strip_suffix(self.space()) {
            text = shorter;
        }
        text
    }

    /// A start of `text` that holds its first `chars` characters and ends between two characters.
    /// That is all of it where the boundaries cannot be found without tables.
    pub fn covering_prefix<'a>(&self, text: &'a [u8], chars: u32) -> &'a [u8] {
        let mut end = chars as usize * self.max_bytes_per_char() as usize;
        match &*self.0 {
            "utf8mb3" | "utf8mb4" => {
                while text.get(end).is_some_and(|byte| byte & 0xc0 == 0x80) {
                    end += 1;
                }
            }
            "ucs2" | "utf32" => {}
            _ if self.max_bytes_per_char() == 1 => {}
            _ => return text,
        }
        text.get(..end).unwrap_or(text)
    }

    /// The text for people to read, if it is valid and we know the encoding.
    pub fn decode<'a>(&self, text: &'a [u8]) -> Option<Cow<'a, str>> {
        self.encoding()?
            .decode_without_bom_handling_and_without_replacement(text)
    }

    /// [`Self::decode`], but only if the text converts back to the same bytes. Some East Asian
    /// sets have several codes for one character.
    pub fn decode_exactly<'a>(&self, text: &'a [u8]) -> Option<Cow<'a, str>> {
        let (encoding, decoded) = (self.encoding()?, self.decode(text)?);
        // UTF-16 has one code for each, and no encoder.
        let is_exact =
            encoding.output_encoding() != encoding || encoding.encode(&decoded).0 == text;
        is_exact.then_some(decoded)
    }

    /// [`Self::decode_exactly`], but only where the server is known to give the same characters.
    pub fn decode_as_server<'a>(&self, text: &'a [u8]) -> Option<Cow<'a, str>> {
        let (encoding, decoded) = (self.encoding()?, self.decode_exactly(text)?);
        let agrees = |char: char| {
            let buffer = &mut [0; 4];
            let (bytes, _, _) = encoding.encode(char.encode_utf8(buffer));
            let code = (bytes.iter()).fold(0, |code, &byte| code << 8 | u32::from(byte));
            let is_private = ('\u{e000}'..='\u{f8ff}').contains(&char);
            let is_unassigned = is_private || (char.is_control() && &*self.0 != "latin1");
            !is_unassigned && self.has_standard_meaning(code)
        };
        let is_known = decoded.chars().filter(|char| !char.is_ascii()).all(agrees);
        is_known.then_some(decoded)
    }

    /// Whether the servers' table and the Encoding Standard give a code the same character.
    fn has_standard_meaning(&self, code: u32) -> bool {
        match &*self.0 {
            "latin1" | "latin2" | "latin7" | "koi8r" | "cp1250" | "cp1251" | "cp1257" | "cp932"
            | "euckr" => true,
            "latin5" | "hebrew" | "greek" => code >= 0xb0,
            "cp1256" => !matches!(code, 0x8a | 0x8f | 0x98 | 0x9a | 0x9f | 0xaa | 0xc0 | 0xff),
            "cp866" => code < 0xfc,
            "koi8u" => !matches!(code, 0x95 | 0xae | 0xbe),
            "gbk" => matches!(code, 0x8140..=0xa1fe | 0xa3a1..=0xa6d8 | 0xaa40..=0xfe4f),
            "gb2312" => matches!(code, 0xa3a1..=0xa5f6 | 0xb0a1..=0xf7fe) && code & 0xff > 0xa0,
            "big5" => matches!(code, 0xa440..=0xc67e | 0xc940..=0xf9d5),
            "sjis" => {
                matches!(code, 0xa1..=0xdf | 0x8140..=0x815e | 0x824f..=0x84be | 0x889f..=0xeaa4)
            }
            "ujis" | "eucjpms" => {
                matches!(code, 0x8ea1..=0xa1bf | 0xa3b0..=0xa8c0 | 0xb0a1..=0xf4a6)
            }
            _ => false,
        }
    }

    pub fn is_utf8(&self) -> bool {
        matches!(&*self.0, "utf8mb3" | "utf8mb4" | "ascii")
    }

    fn encoding(&self) -> Option<&'static encoding_rs::Encoding> {
        let label = match &*self.0 {
            _ if self.is_utf8() => "utf-8",
            "ucs2" | "utf16" => "utf-16be",
            "utf16le" => "utf-16le",
            "cp932" => "sjis",
            "ujis" | "eucjpms" => "euc-jp",
            "euckr" => "euc-kr",
            "koi8r" => "koi8-r",
            "koi8u" => "koi8-u",
            other => other,
        };
        encoding_rs::Encoding::for_label(label.as_bytes())
    }
}

impl fmt::Display for Charset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padding_is_a_whole_space_in_the_character_set() {
        // U+2020 is two 0x20 bytes in UTF-16.
        let text = b"\x20\x20\0 \0 ";
        assert_eq!(Charset::named("utf16").trim_padding(text), b"\x20\x20");
        assert_eq!(Charset::named("latin1").trim_padding(b"a\t  "), b"a\t");
    }

    #[test]
    fn a_prefix_never_cuts_a_character() {
        let prefix = Charset::named("utf8").covering_prefix("aa表bb".as_bytes(), 1);
        assert_eq!(prefix, "aa表".as_bytes());
    }
}
