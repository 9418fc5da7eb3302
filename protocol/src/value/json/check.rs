//! Checks a whole document without building its values.

use super::{
    Container, INT16, Json, JsonValue, LARGE_ARRAY, LITERAL, MALFORMED, SMALL_ARRAY, STRING,
    UINT16, is_inlined, sized,
};
use crate::ErrorKind;
use crate::cursor::Cursor;

pub(super) fn document(type_byte: u8, bytes: &[u8]) -> Result<(), ErrorKind> {
    let mut check = Check {
        budget: bytes.len() + 1,
        depth: 0,
    };
    match check.value(type_byte, bytes) {
        Some(()) => Ok(()),
        None if check.depth > Json::MAX_DEPTH => Err(ErrorKind::JsonTooDeep(Json::MAX_DEPTH)),
        None => Err(MALFORMED),
    }
}

struct Check {
    /// Offsets could point many entries at the same bytes, and so make a small document
    /// enormous. Every node therefore pays for its bytes out of the document's length.
    budget: usize,
    depth: usize,
}

impl Check {
    #[inline(always)]
    fn pay(&mut self, bytes: usize) -> Option<()> {
        self.budget = self.budget.checked_sub(bytes)?;
        Some(())
    }

    #[inline(always)]
    fn value(&mut self, type_byte: u8, bytes: &[u8]) -> Option<()> {
        if type_byte == STRING {
            self.pay(sized(&mut Cursor(bytes))?.len())
        } else if type_byte <= LARGE_ARRAY {
            let has_keys = type_byte < SMALL_ARRAY;
            match type_byte & 1 {
                0 => self.container::<2>(bytes, has_keys),
                _ => self.container::<4>(bytes, has_keys),
            }
        } else {
            self.scalar(type_byte, bytes)
        }
    }

    #[inline(never)]
    fn scalar(&mut self, type_byte: u8, bytes: &[u8]) -> Option<()> {
        match JsonValue::parse(type_byte, bytes)? {
            JsonValue::Opaque { bytes, .. } => self.pay(bytes.len()),
            _ => Some(()),
        }
    }

    fn container<const WIDTH: usize>(&mut self, bytes: &[u8], has_keys: bool) -> Option<()> {
        let number = |bytes: &[u8]| {
            let mut word = [0; 4];
            word[..WIDTH].copy_from_slice(&bytes[..WIDTH]);
            u32::from_le_bytes(word) as usize
        };
        let Container { bytes, count, .. } = Container::parse(bytes, WIDTH as u8, has_keys)?;
        let count = count as usize;
        self.depth += 1;
        if self.depth > Json::MAX_DEPTH {
            return None;
        }
        self.pay(count * 3)?;
        let mut entries = Cursor(bytes.get(2 * WIDTH..).unwrap_or_default());
        for _ in 0..if has_keys { count } else { 0 } {
            let (offset, length) = (number(entries.take(WIDTH)?), entries.u16()?);
            self.pay(bytes.get(offset..)?.get(..length.into())?.len())?;
        }
        for _ in 0..count {
            let (type_byte, entry) = (entries.u8()?, entries.take(WIDTH)?);
            match type_byte {
                INT16 | UINT16 => {}
                LITERAL if entry[0] <= 2 => {}
                _ if is_inlined(type_byte, WIDTH) => self.scalar(type_byte, entry)?,
                _ => self.value(type_byte, bytes.get(number(entry)..)?)?,
            }
        }
        self.depth -= 1;
        Some(())
    }
}
