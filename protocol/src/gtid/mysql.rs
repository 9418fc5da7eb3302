use std::fmt;
use std::str::FromStr;

use crate::ParseError;

/// The `server_uuid` of the MySQL server on which a transaction began.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ServerUuid(pub [u8; 16]);

impl fmt::Display for ServerUuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = [b'-'; 36];
        let digits = (0..36).filter(|at| ![8, 13, 18, 23].contains(at));
        let nibbles = self.0.iter().flat_map(|byte| [byte >> 4, byte & 15]);
        for (at, nibble) in digits.zip(nibbles) {
            text[at] = b"0123456789abcdef"[usize::from(nibble)];
        }
        f.write_str(str::from_utf8(&text).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for ServerUuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for ServerUuid {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let digits = text.trim().replace('-', "");
        let well_formed = digits.len() == 32 && digits.bytes().all(|b| b.is_ascii_hexdigit());
        match u128::from_str_radix(&digits, 16) {
            Ok(number) if well_formed => Ok(Self(number.to_be_bytes())),
            _ => Err(ParseError::new(text, "a server UUID")),
        }
    }
}

/// The tag of a MySQL 8.3+ GTID, in lower case. The default is the empty tag of an untagged GTID.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct GtidTag([u8; 32]);

impl GtidTag {
    pub(crate) fn from_bytes(text: &[u8]) -> Option<Self> {
        let allowed = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
        if !text.iter().all(allowed) || text.first().is_some_and(u8::is_ascii_digit) {
            return None;
        }
        let mut tag = Self::default();
        tag.0.get_mut(..text.len())?.copy_from_slice(text);
        tag.0.make_ascii_lowercase();
        Some(tag)
    }

    pub fn as_str(&self) -> &str {
        let text = self.0.split(|&byte| byte == 0).next().unwrap_or_default();
        str::from_utf8(text).unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.0[0] == 0
    }
}

impl fmt::Debug for GtidTag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

impl FromStr for GtidTag {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Self::from_bytes(text.as_bytes())
            .ok_or_else(|| ParseError::new(text, "a GTID tag of up to 32 letters, digits or _"))
    }
}

/// A MySQL GTID, written `uuid:number` or `uuid:tag:number`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct MySqlGtid {
    pub uuid: ServerUuid,
    pub tag: GtidTag,
    pub number: u64,
}

impl fmt::Display for MySqlGtid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.tag.is_empty() {
            write!(f, "{}:{}", self.uuid, self.number)
        } else {
            write!(f, "{}:{}:{}", self.uuid, self.tag.as_str(), self.number)
        }
    }
}

impl FromStr for MySqlGtid {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let parse = || {
            let (origin, number) = text.trim().rsplit_once(':')?;
            let (uuid, tag) = origin.split_once(':').unwrap_or((origin, ""));
            Some(Self {
                uuid: uuid.parse().ok()?,
                tag: tag.parse().ok()?,
                number: number.parse().ok()?,
            })
        };
        parse().ok_or_else(|| ParseError::new(text, "a GTID of the form UUID[:TAG]:NUMBER"))
    }
}
