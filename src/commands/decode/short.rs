//! Appends a few bytes by copying a fixed length and taking some back, which spares a call.

const WIDTH: usize = 32;

/// Bytes that are appended over and over.
pub struct Snippet {
    /// At least [`WIDTH`] long.
    padded: Vec<u8>,
    len: usize,
}

impl From<Vec<u8>> for Snippet {
    fn from(mut padded: Vec<u8>) -> Self {
        let len = padded.len();
        padded.resize(len.max(WIDTH), 0);
        Self { padded, len }
    }
}

impl Snippet {
    #[inline(always)]
    pub fn push_to(&self, out: &mut Vec<u8>) {
        match <&[u8; WIDTH]>::try_from(&*self.padded) {
            Ok(padded) => push_first(out, padded, self.len),
            Err(_) => out.extend_from_slice(&self.padded),
        }
    }
}

#[inline(always)]
fn push_first<const N: usize>(out: &mut Vec<u8>, bytes: &[u8; N], count: usize) {
    let end = out.len() + count;
    out.extend_from_slice(bytes);
    out.truncate(end);
}

#[inline(always)]
pub fn push_number(out: &mut Vec<u8>, number: u64) {
    const LIMIT: u64 = 100_000_000;
    const ZEROS: u64 = u64::from_le_bytes([b'0'; 8]);
    if number >= LIMIT * LIMIT {
        return out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    }
    let first = eight_digits(if number < LIMIT {
        number
    } else {
        number / LIMIT
    });
    let zeros = (first | 1 << 56).trailing_zeros() / 8;
    let text = (first + ZEROS) >> (8 * zeros);
    push_first(out, &text.to_le_bytes(), 8 - zeros as usize);
    if number >= LIMIT {
        out.extend_from_slice(&(eight_digits(number % LIMIT) + ZEROS).to_le_bytes());
    }
}

/// A digit in each byte, the first lowest. Each step divides all lanes at once, by multiplying.
#[inline(always)]
fn eight_digits(number: u64) -> u64 {
    let fours = (number / 10_000) | ((number % 10_000) << 32);
    let hundreds = ((fours * 10_486) >> 20) & 0x7f_0000_007f;
    let twos = hundreds | ((fours - 100 * hundreds) << 16);
    let tens = ((twos * 103) >> 10) & 0x000f_000f_000f_000f;
    tens | ((twos - 10 * tens) << 8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_spelled_as_ever() {
        let every_half = (0..10_000).map(|half| half * 10_001);
        let powers = (0..20).map(|exponent| 10_u64.pow(exponent));
        let edges = powers.flat_map(|power| [power - 1, power, power + 1]);
        for number in (0..10_000).chain(every_half).chain(edges).chain([u64::MAX]) {
            let mut out = b"x".to_vec();
            push_number(&mut out, number);
            assert_eq!(out, format!("x{number}").as_bytes());
        }
    }

    #[test]
    fn a_snippet_of_any_length_is_appended_whole() {
        for length in 0..2 * WIDTH {
            let mut out = vec![1];
            Snippet::from(vec![1; length]).push_to(&mut out);
            assert_eq!(out, vec![1; length + 1]);
        }
    }
}
