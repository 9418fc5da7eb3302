//! DECIMAL is stored as big-endian groups of nine digits in four bytes, counted outwards from the
//! point, with a shorter group at either end. The first bit is flipped, and a negative number has
//! all bits flipped as well.

use std::fmt;

use super::text::{POWERS_OF_TEN, display_as_text, push_integer, push_padded};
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

    #[inline]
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

    /// The number times ten to the power of its scale; `None` for a precision over 38.
    #[inline]
    pub fn unscaled(self) -> Option<i128> {
        if self.precision > 38 {
            return None;
        }
        let mut sum = 0i128;
        self.for_each_group(
            #[inline(always)]
            |value, digits, _| {
                sum = sum
                    .wrapping_mul(POWERS_OF_TEN[digits].into())
                    .wrapping_add(value.into());
            },
        );
        Some(if self.is_negative() {
            sum.wrapping_neg()
        } else {
            sum
        })
    }

    /// Appends the text that the server prints, with every digit of the scale.
    pub fn write_text(self, out: &mut Vec<u8>) {
        if self.is_negative() {
            out.push(b'-');
        }
        let (mut has_digits, mut has_point) = (false, false);
        self.for_each_group(|value, digits, is_fraction| {
            if is_fraction && !has_point {
                out.extend_from_slice(if has_digits { b"." } else { b"0." });
                (has_digits, has_point) = (true, true);
            }
            if has_digits {
                push_padded(out, value, digits);
            } else if value != 0 {
                push_integer(out, value);
                has_digits = true;
            }
        });
        if !has_digits {
            out.push(b'0');
        }
    }
}

display_as_text!(Decimal<'_>);

impl fmt::Debug for Decimal<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
