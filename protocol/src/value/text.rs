//! Digits without the formatting machinery, which would dominate the cost of printing rows.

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

/// The last two digits of `number`.
#[inline(always)]
pub(super) fn two_digits(number: impl Into<u32>) -> [u8; 2] {
    const PAIRS: [[u8; 2]; 100] = {
        let mut pairs = [[0; 2]; 100];
        let mut number = 0;
        while number < 100 {
            pairs[number as usize] = [b'0' + number / 10, b'0' + number % 10];
            number += 1;
        }
        pairs
    };
    PAIRS[(number.into() % 100) as usize]
}

/// Appends the last `width` digits of `number`, up to 9, with leading zeros.
#[inline]
pub(super) fn push_padded(out: &mut Vec<u8>, number: u32, width: usize) {
    let pairs = [100_000_000, 1_000_000, 10_000, 100, 1].map(|unit| two_digits(number / unit));
    // Copying a fixed length, and then taking some back, spares a call.
    let mut digits = [0; 16];
    digits[..10].copy_from_slice(pairs.as_flattened());
    let end = out.len() + width;
    out.extend_from_slice(&(u128::from_le_bytes(digits) >> (8 * (10 - width))).to_le_bytes());
    out.truncate(end);
}

#[inline]
pub(super) fn push_integer(out: &mut Vec<u8>, number: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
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
