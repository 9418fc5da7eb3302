//! DECIMAL is stored as big-endian groups of nine digits in four bytes, counted outwards from the
//! point, with a shorter group at either end. The first bit is flipped, and a negative number has
//! all bits flipped as well.

use std::fmt;

use super::text::{POWERS_OF_TEN, TextWriter, append, display_as_text};
use crate::ParseError;

const GROUP: u8 = 9;
/// The bytes that hold a group of so many digits.
const GROUP_SIZES: [u8; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];

pub(crate) fn size(precision: u8, scale: u8) -> u8 {
    let side = |digits: u8| digits / GROUP * 4 + GROUP_SIZES[usize::from(digits % GROUP)];
    side(precision - scale) + side(scale)
}

/// An exact DECIMAL in its stored form.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Decimal<'a> {
    bytes: &'a [u8],
    precision: u8,
    scale: u8,
}

impl<'a> Decimal<'a> {
    #[inline(always)]
    pub(crate) fn stored(bytes: &'a [u8], precision: u8, scale: u8) -> Self {
        Self {
            bytes,
            precision,
            scale,
        }
    }

    /// `None` unless `bytes` has the length of a `DECIMAL(precision, scale)`.
    pub fn new(bytes: &'a [u8], precision: u8, scale: u8) -> Option<Self> {
        // Inside JSON, a computed decimal can have up to 81 digits.
        let is_possible = (1..=81).contains(&precision) && scale <= precision;
        (is_possible && bytes.len() == usize::from(size(precision, scale)))
            .then_some(Self::stored(bytes, precision, scale))
    }

    /// The stored form of a number such as `-12.50`, which must fit the column without rounding.
    pub fn encode(text: &str, precision: u8, scale: u8) -> Result<Vec<u8>, ParseError> {
        let magnitude = text.strip_prefix('-').unwrap_or(text);
        let (whole, fraction) = magnitude.split_once('.').unwrap_or((magnitude, ""));
        let is_number = !whole.is_empty()
            && whole
                .bytes()
                .chain(fraction.bytes())
                .all(|byte| byte.is_ascii_digit());
        let (whole, fraction) = (
            whole.trim_start_matches('0'),
            fraction.trim_end_matches('0'),
        );
        let (precision, scale) = (usize::from(precision), usize::from(scale));
        if !is_number || precision == 0 || whole.len() + scale > precision || fraction.len() > scale
        {
            return Err(ParseError::new(
                text,
                "a decimal number that fits its column",
            ));
        }
        let is_negative = text.starts_with('-') && whole.len() + fraction.len() > 0;

        let whole = format!("{whole:0>width$}", width = precision - scale);
        let fraction = format!("{fraction:0<scale$}");
        let groups = whole.as_bytes().rchunks(GROUP.into()).rev();
        let mut stored = Vec::new();
        for digits in groups.chain(fraction.as_bytes().chunks(GROUP.into())) {
            let value = digits
                .iter()
                .fold(0, |sum, digit| sum * 10 + u32::from(digit - b'0'));
            let bytes = if is_negative { !value } else { value }.to_be_bytes();
            stored.extend_from_slice(&bytes[4 - usize::from(GROUP_SIZES[digits.len()])..]);
        }
        stored[0] ^= 0x80;
        Ok(stored)
    }

    pub fn as_bytes(self) -> &'a [u8] {
        self.bytes
    }

    pub fn precision(self) -> u8 {
        self.precision
    }

    pub fn scale(self) -> u8 {
        self.scale
    }

    #[inline(always)]
    fn is_negative(self) -> bool {
        self.bytes.first().is_some_and(|first| first & 0x80 == 0)
    }

    /// Calls `visit` with each group's value, its number of digits and whether it is a fraction's.
    #[inline(always)]
    fn for_each_group(self, mut visit: impl FnMut(u32, usize, bool)) {
        let flip = if self.is_negative() { u32::MAX } else { 0 };
        let (mut rest, mut sign_bit) = (self.bytes, 1 << 31);
        let mut group = |digits: u8, is_fraction| {
            let size = usize::from(GROUP_SIZES[usize::from(digits)]);
            let word = match *rest {
                [a, b, c, d, ..] => [a, b, c, d],
                [a, b, c] => [a, b, c, 0],
                [a, b] => [a, b, 0, 0],
                [a] => [a, 0, 0, 0],
                [] => [0; 4],
            };
            let word = u32::from_be_bytes(word) ^ flip ^ std::mem::take(&mut sign_bit);
            rest = rest.get(size..).unwrap_or_default();
            visit(word >> (32 - 8 * size), digits.into(), is_fraction);
        };
        let whole = self.precision - self.scale;
        if !whole.is_multiple_of(GROUP) {
            group(whole % GROUP, false);
        }
        (0..whole / GROUP).for_each(|_| group(GROUP, false));
        (0..self.scale / GROUP).for_each(|_| group(GROUP, true));
        if !self.scale.is_multiple_of(GROUP) {
            group(self.scale % GROUP, true);
        }
    }

    /// The magnitude of a value of up to 16 bytes, as the groups of nine digits from the lowest up,
    /// and the shorter group after them. The first group needs no care: it is merely smaller.
    #[inline(always)]
    fn short_groups(self) -> Option<([u32; 4], u32)> {
        let bytes = self.bytes;
        let last_bits = 8 * u32::from(GROUP_SIZES[usize::from(self.scale % GROUP)]);
        let flip = if self.is_negative() { u64::MAX } else { 0 };
        let unused = |size: usize| 8 * (size - bytes.len()) as u32;
        let (high, low, last) = if bytes.len() <= 8 {
            // Two loads that overlap take any length.
            let word = match (bytes.first_chunk(), bytes.last_chunk()) {
                (Some(&first), Some(&last)) => {
                    u64::from(u32::from_be_bytes(first)) << 32
                        | u64::from(u32::from_be_bytes(last)) << unused(8)
                }
                _ => bytes
                    .iter()
                    .rfold(0, |word, &byte| word >> 8 | u64::from(byte) << 56),
            };
            let number = (word ^ flip ^ 1 << 63).checked_shr(unused(8))?;
            (0, number >> last_bits, number)
        } else if bytes.len() <= 16 {
            let first = (u64::from_be_bytes(*bytes.first_chunk()?) ^ flip ^ 1 << 63) >> unused(16);
            let last = u64::from_be_bytes(*bytes.last_chunk()?) ^ flip;
            let number = (u128::from(first) << 64 | u128::from(last)) >> (last_bits & 63);
            ((number >> 64) as u64, number as u64, last)
        } else {
            return None;
        };
        let groups = [
            low as u32,
            (low >> 32) as u32,
            high as u32,
            (high >> 32) as u32,
        ];
        Some((groups, (last & ((1 << last_bits) - 1)) as u32))
    }

    /// The number times ten to the power of its scale; `None` for a precision over 38.
    #[inline(always)]
    pub fn unscaled(self) -> Option<i128> {
        const BILLION: u64 = 1_000_000_000;
        if self.precision > 38 {
            return None;
        }
        let magnitude = match self.short_groups() {
            Some(([a, b, c, d], last)) => {
                let pair =
                    |low: u32, high: u32| u128::from(u64::from(high) * BILLION + u64::from(low));
                let nines = pair(c, d) * u128::from(BILLION * BILLION) + pair(a, b);
                let unit = POWERS_OF_TEN[usize::from(self.scale % GROUP)];
                nines
                    .wrapping_mul(unit.into())
                    .wrapping_add(last.into())
                    .cast_signed()
            }
            None => self.long_magnitude(),
        };
        Some(if self.is_negative() {
            magnitude.wrapping_neg()
        } else {
            magnitude
        })
    }

    #[inline(never)]
    fn long_magnitude(self) -> i128 {
        let mut sum = 0i128;
        self.for_each_group(|value, digits, _| {
            sum = sum
                .wrapping_mul(POWERS_OF_TEN[digits].into())
                .wrapping_add(value.into());
        });
        sum
    }

    /// Appends the text that the server prints, with every digit of the scale.
    pub fn write_text(self, out: &mut Vec<u8>) {
        append(out, |out| self.write_to(out));
    }

    /// Writes the same text.
    #[inline(always)]
    pub fn write_to(self, out: &mut TextWriter<'_>) -> Option<()> {
        out.push_first(b"-", self.is_negative().into())?;
        match self.short_groups() {
            Some(([low @ ..1_000_000_000, high, 0, 0], last)) if self.scale < GROUP => {
                out.push_unsigned(u64::from(high) * 1_000_000_000 + u64::from(low))?;
                if self.scale > 0 {
                    out.push(b".")?;
                    out.push_padded(last, self.scale.into())?;
                }
                Some(())
            }
            _ => out.lend(|out| self.write_groups(out)),
        }
    }

    #[inline(never)]
    fn write_groups(self, out: &mut TextWriter<'_>) -> Option<()> {
        let (mut has_digits, mut has_point, mut fits) = (false, false, Some(()));
        self.for_each_group(|value, digits, is_fraction| {
            if is_fraction && !has_point {
                fits = fits.and(out.push(if has_digits { b"." } else { b"0." }));
                (has_digits, has_point) = (true, true);
            }
            if has_digits {
                fits = fits.and(out.push_padded(value, digits));
            } else if value != 0 {
                fits = fits.and(out.push_unsigned(value.into()));
                has_digits = true;
            }
        });
        if has_digits { fits } else { out.push(b"0") }
    }
}

display_as_text!(Decimal<'_>);

impl fmt::Debug for Decimal<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_short_way_agrees_with_the_long_one_even_on_damaged_values() {
        let mut state = 1_u64;
        let mut byte = || {
            state = state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1);
            [0, 0, 0x80, 0xff, 0x7f, (state >> 40) as u8][(state >> 50) as usize % 6]
        };
        for (precision, scale) in
            (1..=38).flat_map(|precision| (0..=precision).map(move |scale| (precision, scale)))
        {
            for _ in 0..60 {
                let bytes: Vec<_> = (0..size(precision, scale)).map(|_| byte()).collect();
                let decimal = Decimal::stored(&bytes, precision, scale);
                let (mut text, mut magnitude) = (Vec::new(), decimal.long_magnitude());
                if decimal.is_negative() {
                    (text, magnitude) = (b"-".to_vec(), magnitude.wrapping_neg());
                }
                append(&mut text, |out| decimal.write_groups(out));
                assert_eq!(
                    (decimal.unscaled(), decimal.to_string().into_bytes()),
                    (Some(magnitude), text)
                );
            }
        }
    }
}
