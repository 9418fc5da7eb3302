//! The few X.509 fields that rustls does not hand out.
//!
//! The recipe in the servers' manuals yields version 1 certificates that name their host only in
//! the subject. The `mysql` client accepts those and rustls does not read them.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

const BIT_STRING: u8 = 0x03;
const OBJECT_ID: u8 = 0x06;
const UTC_TIME: u8 = 0x17;
const SEQUENCE: u8 = 0x30;
const VERSION: u8 = 0xa0;
const EXTENSIONS: u8 = 0xa3;
const COMMON_NAME: [u8; 3] = [0x55, 0x04, 0x03];
const ALTERNATIVE_NAMES: [u8; 3] = [0x55, 0x1d, 0x11];

pub struct Certificate<'a> {
    /// What the issuer signed.
    pub signed_part: &'a [u8],
    pub signature_algorithm: &'a [u8],
    pub signature: &'a [u8],
    pub is_version_1: bool,
    pub issuer: &'a [u8],
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    subject: &'a [u8],
    /// The whole `SubjectPublicKeyInfo`.
    pub public_key_info: &'a [u8],
    pub public_key: PublicKey<'a>,
    extensions: &'a [u8],
}

pub struct PublicKey<'a> {
    pub algorithm: &'a [u8],
    pub bits: &'a [u8],
}

impl<'a> PublicKey<'a> {
    /// From the contents of a `SubjectPublicKeyInfo`.
    pub fn parse(contents: &'a [u8]) -> Option<Self> {
        let mut fields = Elements(contents);
        Some(Self {
            algorithm: fields.expect(SEQUENCE)?.contents,
            bits: fields.bits()?,
        })
    }
}

impl<'a> Certificate<'a> {
    pub fn parse(der: &'a [u8]) -> Option<Self> {
        let mut outer = Elements(Elements(der).expect(SEQUENCE)?.contents);
        let signed = outer.expect(SEQUENCE)?;
        let mut fields = Elements(signed.contents);
        // Version 1 leaves the version out and begins with the serial number.
        let is_version_1 = fields.next()?.tag != VERSION;
        if !is_version_1 {
            fields.next()?;
        }
        let signature_algorithm = fields.expect(SEQUENCE)?.contents;
        if outer.expect(SEQUENCE)?.contents != signature_algorithm {
            return None;
        }
        let issuer = fields.expect(SEQUENCE)?.contents;
        let mut validity = Elements(fields.expect(SEQUENCE)?.contents);
        let subject = fields.expect(SEQUENCE)?.contents;
        let key = fields.expect(SEQUENCE)?;
        let extensions = match fields.find(|field| field.tag == EXTENSIONS) {
            Some(wrapper) => Elements(wrapper.contents).expect(SEQUENCE)?.contents,
            None => &[],
        };
        Some(Self {
            signed_part: signed.whole,
            signature_algorithm,
            signature: outer.bits()?,
            is_version_1,
            issuer,
            not_before: validity.time()?,
            not_after: validity.time()?,
            subject,
            public_key_info: key.whole,
            public_key: PublicKey::parse(key.contents)?,
            extensions,
        })
    }

    /// Whether the subject's common name is this host. It counts only without alternative names.
    pub fn common_name_is(&self, host: &str) -> bool {
        if Elements(self.extensions)
            .any(|extension| value_of(&extension, ALTERNATIVE_NAMES).is_some())
        {
            return false;
        }
        Elements(self.subject)
            .flat_map(|set| Elements(set.contents))
            .filter_map(|attribute| value_of(&attribute, COMMON_NAME))
            .any(|name| name.eq_ignore_ascii_case(host.as_bytes()))
    }
}

/// What follows the identifier in an attribute or an extension, if the identifier is `wanted`.
fn value_of<'a>(pair: &Element<'a>, wanted: [u8; 3]) -> Option<&'a [u8]> {
    let mut parts = Elements(pair.contents);
    (parts.expect(OBJECT_ID)?.contents == wanted).then_some(parts.next()?.contents)
}

struct Element<'a> {
    tag: u8,
    contents: &'a [u8],
    whole: &'a [u8],
}

/// DER elements, one after another. It ends at the first that is cut short.
struct Elements<'a>(&'a [u8]);

impl<'a> Iterator for Elements<'a> {
    type Item = Element<'a>;

    fn next(&mut self) -> Option<Element<'a>> {
        let (tag, header, length) = match *self.0 {
            [tag, short @ 0..=0x7f, ..] => (tag, 2, usize::from(short)),
            [tag, 0x81, length, ..] => (tag, 3, usize::from(length)),
            [tag, 0x82, high, low, ..] => (tag, 4, usize::from(u16::from_be_bytes([high, low]))),
            _ => return None,
        };
        let whole = self.0.split_off(..header + length)?;
        Some(Element {
            tag,
            contents: &whole[header..],
            whole,
        })
    }
}

impl<'a> Elements<'a> {
    fn expect(&mut self, tag: u8) -> Option<Element<'a>> {
        self.next().filter(|element| element.tag == tag)
    }

    fn bits(&mut self) -> Option<&'a [u8]> {
        self.expect(BIT_STRING)?.contents.strip_prefix(&[0])
    }

    fn time(&mut self) -> Option<Timestamp> {
        let element = self.next()?;
        let digits = str::from_utf8(element.contents).ok()?;
        let century = match element.tag {
            UTC_TIME if digits < "50" => "20",
            UTC_TIME => "19",
            _ => "",
        };
        let time = DateTime::strptime("%Y%m%d%H%M%SZ", format!("{century}{digits}")).ok()?;
        // "Never expires" is written as the last second of 9999, which is beyond a timestamp.
        Some(TimeZone::UTC.to_timestamp(time).unwrap_or(Timestamp::MAX))
    }
}
