//! Text without the formatting machinery, which would dominate the cost of printing rows.

pub(super) const POWERS_OF_TEN: [u32; 10] = [
    1,
    10,
    100,
    1_000,
    10_000,
    100_000,
    1_000_000,
    10_000_000,
    100_000_000,
    1_000_000_000,
];

const EIGHT_PLACES: u64 = 100_000_000;

/// Writes text into a slice. A method gives `None` if it finds too little room.
///
/// It is much faster than appending to a `Vec`, whose length has to live in memory, and it writes
/// short texts at a fixed width. So it may want up to [`Self::SLACK`] bytes more than it keeps.
pub struct TextWriter<'a> {
    rest: &'a mut [u8],
    capacity: usize,
}

impl<'a> TextWriter<'a> {
    pub const SLACK: usize = 32;

    #[inline(always)]
    pub fn new(buffer: &'a mut [u8]) -> Self {
        Self {
            capacity: buffer.len(),
            rest: buffer,
        }
    }

    /// The number of bytes written.
    #[inline(always)]
    pub fn written(&self) -> usize {
        self.capacity - self.rest.len()
    }

    #[inline(always)]
    fn advance(&mut self, count: usize) -> Option<()> {
        self.rest = std::mem::take(&mut self.rest).get_mut(count..)?;
        Some(())
    }

    #[inline(always)]
    pub fn push(&mut self, bytes: &[u8]) -> Option<()> {
        self.rest.get_mut(..bytes.len())?.copy_from_slice(bytes);
        self.advance(bytes.len())
    }

    /// Appends the first `count` of the bytes. Copying all of them spares a call.
    #[inline(always)]
    pub fn push_first<const N: usize>(&mut self, bytes: &[u8; N], count: usize) -> Option<()> {
        *self.rest.first_chunk_mut()? = *bytes;
        self.advance(count.min(N))
    }

    /// Keeps what `write` writes only if it succeeds. A function that is not inlined should get
    /// this second writer, so that the first can stay in registers.
    #[inline(always)]
    pub fn lend(&mut self, mut write: impl FnMut(&mut TextWriter<'_>) -> Option<()>) -> Option<()> {
        let mut second = TextWriter::new(self.rest);
        write(&mut second)?;
        let written = second.written();
        self.advance(written)
    }

    #[inline(always)]
    pub fn push_unsigned(&mut self, number: u64) -> Option<()> {
        if number < EIGHT_PLACES {
            return self.push_up_to_eight(number as u32);
        }
        if number >= EIGHT_PLACES * EIGHT_PLACES {
            return self.push(itoa::Buffer::new().format(number).as_bytes());
        }
        self.push_up_to_eight((number / EIGHT_PLACES) as u32)?;
        self.push(&eight_digits((number % EIGHT_PLACES) as u32).to_le_bytes())
    }

    #[inline(always)]
    pub fn push_signed(&mut self, number: i64) -> Option<()> {
        self.push_first(b"-", usize::from(number < 0))?;
        self.push_unsigned(number.unsigned_abs())
    }

    #[inline(always)]
    fn push_up_to_eight(&mut self, number: u32) -> Option<()> {
        if number < 1000 {
            let count = 1 + usize::from(number > 9) + usize::from(number > 99);
            return self.push_first(
                &(three_digits(number) >> (24 - 8 * count)).to_le_bytes(),
                count,
            );
        }
        self.push_last_digits(number, count_digits(number))
    }

    /// From 1 to 8 of the digits of a number below [`EIGHT_PLACES`].
    #[inline(always)]
    fn push_last_digits(&mut self, number: u32, count: usize) -> Option<()> {
        let text = eight_digits(number).wrapping_shr((8 * count as u32).wrapping_neg());
        self.push_first(&text.to_le_bytes(), count)
    }

    /// Appends the last `width` digits of `number`, from 1 to 9, with leading zeros.
    #[inline(always)]
    pub(super) fn push_padded(&mut self, number: u32, width: usize) -> Option<()> {
        const LIMIT: u32 = EIGHT_PLACES as u32;
        if width > 8 {
            self.push(&[b'0' + (number / LIMIT % 10) as u8])?;
        }
        self.push_last_digits(number % LIMIT, width.min(8))
    }

    /// Appends the point and the first `digits` of six.
    #[inline(always)]
    pub(super) fn push_fraction(&mut self, micros: u32, digits: u8) -> Option<()> {
        let text = u64::from(b'.')
            | three_digits(micros / 1000 % 1000) << 8
            | three_digits(micros % 1000) << 32;
        self.push_first(&text.to_le_bytes(), 1 + usize::from(digits.min(6)))
    }

    /// Appends text only if it is all printable ASCII other than `"` and `\`, and so stands for
    /// itself in a JSON string.
    #[inline(always)]
    pub fn push_plain(&mut self, text: &[u8]) -> Option<()> {
        let room = self.rest.get_mut(..text.len())?;
        let is_plain = match text.len() {
            32.. => copy_long_plain(text, room),
            8.. => copy_plain::<8>(text, room),
            4.. => copy_plain::<4>(text, room),
            _ => copy_plain::<1>(text, room),
        };
        is_plain.then_some(())?;
        self.advance(text.len())
    }
}

#[inline(never)]
fn copy_long_plain(text: &[u8], room: &mut [u8]) -> bool {
    room.copy_from_slice(text);
    // With no early exit, the compiler tests many bytes at once. The two parts may overlap.
    let is_special =
        |byte: u8| (byte.wrapping_sub(b' ') >= 0x5f) | (byte == b'"') | (byte == b'\\');
    let has_special = |part: &[u8]| {
        part.iter()
            .fold(false, |found, &byte| found | is_special(byte))
    };
    !(has_special(&text[..text.len() / 32 * 32]) | has_special(&text[text.len() - 32..]))
}

/// Goes in steps of `N` bytes, of which the last overlaps the one before.
#[inline(always)]
fn copy_plain<const N: usize>(text: &[u8], room: &mut [u8]) -> bool {
    let mut special = 0;
    for (from, to) in text.as_chunks::<N>().0.iter().zip(room.as_chunks_mut().0) {
        (*to, special) = (*from, special | special_bytes(from));
    }
    if let Some((from, to)) = text
        .last_chunk::<N>()
        .zip(room.last_chunk_mut())
        .filter(|_| N > 1)
    {
        (*to, special) = (*from, special | special_bytes(from));
    }
    special == 0
}

/// Not zero if any byte is special. Only such a byte can set a top bit below, or borrow or carry.
#[inline(always)]
fn special_bytes<const N: usize>(bytes: &[u8; N]) -> u64 {
    let each = |byte: u8| u64::from_le_bytes([byte; 8]);
    let mut word = [b' '; 8];
    word[..N].copy_from_slice(bytes);
    let word = u64::from_le_bytes(word);
    let equals = |byte: u8| (word ^ each(byte)).wrapping_sub(each(1));
    let is_outside = word.wrapping_sub(each(b' ')) | word.wrapping_add(each(1));
    (is_outside | equals(b'"') | equals(b'\\')) & each(0x80)
}

/// The text of each number's last three digits. A larger table would not stay in the cache.
static THREE_DIGITS: [u32; 1024] = {
    let (mut texts, mut number) = ([0; 1024], 0);
    while number < 1024 {
        let digits = [number / 100 % 10, number / 10 % 10, number % 10];
        texts[number as usize] = (digits[0] | digits[1] << 8 | digits[2] << 16) + 0x30_3030;
        number += 1;
    }
    texts
};

/// For a number below 1024. In this and the next, the first digit is the lowest byte.
#[inline(always)]
fn three_digits(number: u32) -> u64 {
    THREE_DIGITS[number as usize % 1024].into()
}

/// For a number below [`EIGHT_PLACES`].
#[inline(always)]
fn eight_digits(number: u32) -> u64 {
    let (millions, thousands) = (number / 1_000_000, number / 1000);
    three_digits(millions) >> 8
        | three_digits(thousands - 1000 * millions) << 16
        | three_digits(number - 1000 * thousands) << 40
}

/// It does not wait for the digits, so what is written next need not either.
#[inline(always)]
fn count_digits(number: u32) -> usize {
    // By the highest bit: a sum whose upper half carries once the next power of ten is reached.
    const ADDENDS: [u64; 32] = {
        let (mut addends, mut bit) = ([0; 32], 0);
        while bit < 32 {
            let digits = (1_u32 << bit).ilog10() as u64 + 1;
            addends[bit] = (digits << 32) + (1_u64 << 32).saturating_sub(10_u64.pow(digits as u32));
            bit += 1;
        }
        addends
    };
    ((u64::from(number) + ADDENDS[(number | 1).ilog2() as usize]) >> 32) as usize
}

/// The last two digits of `number`.
#[inline(always)]
pub(super) fn two_digits(number: impl Into<u32>) -> u64 {
    let number = number.into();
    three_digits(if number < 1024 { number } else { number % 100 }) >> 8
}

#[inline]
pub(super) fn push_integer(out: &mut Vec<u8>, number: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// Appends the text of a number, date or time, none of which is longer than this allows.
#[inline(always)]
pub(super) fn append(out: &mut Vec<u8>, write: impl FnOnce(&mut TextWriter<'_>) -> Option<()>) {
    let mut buffer = [0; 96 + TextWriter::SLACK];
    let mut text = TextWriter::new(&mut buffer);
    let fitted = write(&mut text);
    debug_assert!(fitted.is_some());
    let length = text.written();
    out.extend_from_slice(&buffer[..length]);
}

/// Implements `Display` through a type's `write_text`.
macro_rules! display_as_text {
    ($($type:ty),*) => {$(
        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let mut text = Vec::new();
                self.write_text(&mut text);
                f.pad(&String::from_utf8_lossy(&text))
            }
        }
    )*};
}
pub(super) use display_as_text;

#[cfg(test)]
mod tests {
    use super::*;

    fn written(write: impl FnOnce(&mut TextWriter<'_>) -> Option<()>) -> Option<Vec<u8>> {
        let mut buffer = [0; 80];
        let mut text = TextWriter::new(&mut buffer);
        let length = write(&mut text).map(|()| text.written())?;
        Some(buffer[..length].to_vec())
    }

    #[test]
    fn numbers_are_spelled_as_ever() {
        let every_half = (0..10_000).map(|half| half * 10_001);
        let powers = (0..20).map(|exponent| 10_u64.pow(exponent));
        let edges = powers.flat_map(|power| [power - 1, power, power + 1]);
        for number in (0..10_000)
            .chain(every_half)
            .chain(edges)
            .chain([1 << 63, u64::MAX])
        {
            let signed = number.wrapping_neg() as i64;
            assert_eq!(
                written(|out| out.push_unsigned(number)),
                Some(number.to_string().into())
            );
            assert_eq!(
                written(|out| out.push_signed(signed)),
                Some(signed.to_string().into())
            );
        }
    }

    #[test]
    fn a_byte_that_json_would_escape_is_found_in_any_place() {
        for (length, byte) in (1..40).flat_map(|length| (0..=255).map(move |byte| (length, byte))) {
            let is_plain = (b' '..=b'~').contains(&byte) && !b"\"\\".contains(&byte);
            for at in 0..length {
                let mut text = vec![b'a'; length];
                text[at] = byte;
                assert_eq!(
                    written(|out| out.push_plain(&text)),
                    is_plain.then_some(text)
                );
            }
        }
        assert_eq!(written(|out| out.push_plain(&[b'a'; 81])), None);
    }
}
