//! Dates and times. They are fields rather than instants, since `2021-00-09` is a legal value.
//!
//! The current formats are big-endian bit fields, followed by a byte for every two digits of the
//! fraction. The old ones are decimal numbers, or in MariaDB, given a fraction, counts of its unit.

use super::text::{POWERS_OF_TEN, TextWriter, append, display_as_text, two_digits};
use crate::cursor::Cursor;

/// The bytes of a value, by its digits.
pub(crate) const OLD_TIME_SIZES: [u8; 7] = [3, 4, 4, 5, 5, 5, 6];
pub(crate) const OLD_DATETIME_SIZES: [u8; 7] = [8, 6, 6, 7, 7, 7, 8];
/// MariaDB adds 839 hours to an old TIME with a fraction, to make it positive.
pub(crate) const OLD_TIME_BIAS: i64 = 839 * 3600 * 1_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Date {
    pub year: u16,
    pub month: u8,
    pub day: u8,
}

/// A duration of up to 839 hours either way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Time {
    pub negative: bool,
    pub hours: u16,
    pub minutes: u8,
    pub seconds: u8,
    pub micros: u32,
    /// How many digits of the fraction the column keeps and prints.
    pub digits: u8,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DateTime {
    pub date: Date,
    pub hour: u8,
    pub minute: u8,
    pub second: u8,
    pub micros: u32,
    /// How many digits of the fraction the column keeps and prints.
    pub digits: u8,
}

/// Time since 1970 in UTC. Zero stands for `0000-00-00 00:00:00`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timestamp {
    pub seconds: u32,
    pub micros: u32,
    /// How many digits of the fraction the column keeps and prints.
    pub digits: u8,
}

/// The microseconds in one step of a fraction of so many digits.
#[inline(always)]
pub(crate) fn unit(digits: u8) -> u32 {
    POWERS_OF_TEN[usize::from(6u8.saturating_sub(digits))]
}

/// The bits of the fraction in the current formats, and the microseconds in one step of it.
#[inline(always)]
pub(crate) fn fraction_layout(digits: u8) -> (u32, u32) {
    [(0, 0), (8, 10_000), (16, 100), (24, 1)][usize::from(digits.div_ceil(2) & 3)]
}

#[inline(always)]
fn split_fraction(stored: u64, digits: u8) -> (u64, u32) {
    let (bits, unit) = fraction_layout(digits);
    (stored >> bits, (stored as u32 & ((1 << bits) - 1)) * unit)
}

/// Takes the lowest place of a mixed-radix number.
fn take_place(number: &mut u64, radix: u64) -> u64 {
    let place = *number % radix;
    *number /= radix;
    place
}

#[inline(always)]
fn push_clock(out: &mut TextWriter<'_>, clock: [u16; 3], micros: u32, digits: u8) -> Option<()> {
    let digits_only =
        two_digits(clock[0]) | two_digits(clock[1]) << 24 | two_digits(clock[2]) << 48;
    out.push(&(digits_only | u64::from_le_bytes(*b"\0\0:\0\0:\0\0")).to_le_bytes())?;
    if digits > 0 {
        out.push_fraction(micros, digits)?;
    }
    Some(())
}

impl Date {
    #[inline(always)]
    pub(crate) fn from_stored(stored: u64) -> Self {
        Self {
            year: (stored >> 9) as u16,
            month: (stored >> 5 & 15) as u8,
            day: (stored & 31) as u8,
        }
    }

    pub(crate) fn is_in_range(self) -> bool {
        self.year <= 9999 && self.month <= 12 && self.day <= 31
    }

    /// Appends the text that the server prints.
    #[inline]
    pub fn write_text(self, out: &mut Vec<u8>) {
        append(out, |out| self.write_to(out));
    }

    /// Writes the same text.
    #[inline(always)]
    pub fn write_to(self, out: &mut TextWriter<'_>) -> Option<()> {
        let digits_only = two_digits(self.year / 100)
            | two_digits(self.year % 100) << 16
            | two_digits(self.month) << 40;
        out.push(&(digits_only | u64::from_le_bytes(*b"\0\0\0\0-\0\0-")).to_le_bytes())?;
        out.push(&(two_digits(self.day) as u16).to_le_bytes())
    }
}

impl Time {
    /// The whole value, fraction included, is one number with half its range added.
    #[inline(always)]
    pub(crate) fn from_stored(stored: u64, digits: u8) -> Self {
        let signed = stored as i64 - (0x80_0000 << fraction_layout(digits).0);
        let (clock, _) = split_fraction(signed.unsigned_abs(), digits);
        Self {
            // Even the bit that no server sets, so that damage does not pass for another time.
            hours: (clock >> 12) as u16,
            ..Self::from_signed(signed, digits)
        }
    }

    #[inline(always)]
    pub(crate) fn from_signed(signed: i64, digits: u8) -> Self {
        let (clock, micros) = split_fraction(signed.unsigned_abs(), digits);
        Self {
            negative: signed < 0,
            hours: (clock >> 12 & 1023) as u16,
            minutes: (clock >> 6 & 63) as u8,
            seconds: (clock & 63) as u8,
            micros,
            digits,
        }
    }

    pub(crate) fn from_old(bytes: &[u8], digits: u8) -> Option<Self> {
        let (signed, radix, fraction) = if digits == 0 {
            ((Cursor(bytes).little(3)? << 40) as i64 >> 40, 100, 1)
        } else {
            let steps = Cursor(bytes).big(bytes.len())? as i64;
            (
                steps * i64::from(unit(digits)) - OLD_TIME_BIAS,
                60,
                1_000_000,
            )
        };
        let mut rest = signed.unsigned_abs();
        Some(Self {
            negative: signed < 0,
            micros: take_place(&mut rest, fraction) as u32,
            seconds: take_place(&mut rest, radix) as u8,
            minutes: take_place(&mut rest, radix) as u8,
            hours: rest.try_into().unwrap_or(u16::MAX),
            digits,
        })
    }

    pub(crate) fn is_in_range(self) -> bool {
        self.hours <= 838 && self.minutes < 60 && self.seconds < 60 && self.micros < 1_000_000
    }

    /// Appends the text that the server prints.
    #[inline]
    pub fn write_text(self, out: &mut Vec<u8>) {
        append(out, |out| self.write_to(out));
    }

    /// Writes the same text.
    #[inline(always)]
    pub fn write_to(self, out: &mut TextWriter<'_>) -> Option<()> {
        out.push_first(b"-", self.negative.into())?;
        if self.hours >= 100 {
            out.push_unsigned((self.hours / 100).into())?;
        }
        let clock = [self.hours, self.minutes.into(), self.seconds.into()];
        push_clock(out, clock, self.micros, self.digits)
    }
}

impl DateTime {
    /// A sign bit, then 17 bits of `year * 13 + month`, and 5, 5, 6 and 6 for the rest.
    #[inline(always)]
    pub(crate) fn from_stored(stored: u64, digits: u8) -> Self {
        let (whole, micros) = split_fraction(stored, digits);
        let months = (whole >> 22) as u32 & 0x1_ffff;
        Self {
            date: Date {
                year: (months / 13) as u16,
                month: (months % 13) as u8,
                day: (whole >> 17 & 31) as u8,
            },
            hour: (whole >> 12 & 31) as u8,
            minute: (whole >> 6 & 63) as u8,
            second: (whole & 63) as u8,
            micros,
            digits,
        }
    }

    pub(crate) fn from_old(bytes: &[u8], digits: u8) -> Option<Self> {
        let (mut rest, radixes) = if digits == 0 {
            (Cursor(bytes).u64()?, [1, 100, 100, 100, 100, 100])
        } else {
            let steps = Cursor(bytes).big(bytes.len())?;
            (
                steps.saturating_mul(unit(digits).into()),
                [1_000_000, 60, 60, 24, 32, 13],
            )
        };
        let [micros, second, minute, hour, day, month] =
            radixes.map(|radix| take_place(&mut rest, radix));
        Some(Self {
            date: Date {
                year: rest.try_into().unwrap_or(u16::MAX),
                month: month as u8,
                day: day as u8,
            },
            hour: hour as u8,
            minute: minute as u8,
            second: second as u8,
            micros: micros as u32,
            digits,
        })
    }

    pub(crate) fn is_in_range(self) -> bool {
        let clock = self.hour < 24 && self.minute < 60 && self.second < 60;
        self.date.is_in_range() && clock && self.micros < 1_000_000
    }

    /// Appends the text that the server prints.
    #[inline]
    pub fn write_text(self, out: &mut Vec<u8>) {
        append(out, |out| self.write_to(out));
    }

    /// Writes the same text.
    #[inline(always)]
    pub fn write_to(self, out: &mut TextWriter<'_>) -> Option<()> {
        self.date.write_to(out)?;
        out.push(b" ")?;
        let clock = [self.hour, self.minute, self.second].map(u16::from);
        push_clock(out, clock, self.micros, self.digits)
    }
}

impl Timestamp {
    #[inline(always)]
    pub(crate) fn from_stored(stored: u64, digits: u8) -> Self {
        let (seconds, micros) = split_fraction(stored, digits);
        Self {
            seconds: seconds as u32,
            micros,
            digits,
        }
    }

    pub(crate) fn from_old(bytes: &[u8], digits: u8) -> Option<Self> {
        let mut input = Cursor(bytes);
        let seconds = if digits == 0 {
            input.u32()?
        } else {
            input.big(4)? as u32
        };
        let micros = (input.big(input.len())? as u32).saturating_mul(unit(digits));
        Some(Self {
            seconds,
            micros,
            digits,
        })
    }

    /// The date and time in UTC.
    #[inline(always)]
    pub fn to_utc(self) -> DateTime {
        let Self {
            seconds,
            micros,
            digits,
        } = self;
        if seconds == 0 && micros == 0 {
            return DateTime {
                digits,
                ..DateTime::default()
            };
        }
        // Years counted from March put the leap day last; 719,468 days lead from year 0 to 1970.
        let quarter_days = 4 * (seconds / 86_400 + 719_468) + 3;
        let (century, in_century) = (quarter_days / 146_097, (quarter_days % 146_097) | 3);
        let (year, day_of_year) = (100 * century + in_century / 1461, in_century % 1461 / 4);
        let month = (5 * day_of_year + 2) / 153;
        DateTime {
            date: Date {
                year: (year + u32::from(month >= 10)) as u16,
                month: ((month + 2) % 12 + 1) as u8,
                day: (day_of_year - (153 * month + 2) / 5 + 1) as u8,
            },
            hour: (seconds / 3600 % 24) as u8,
            minute: (seconds / 60 % 60) as u8,
            second: (seconds % 60) as u8,
            micros,
            digits,
        }
    }

    /// Appends the text that the server prints when its time zone is UTC.
    #[inline]
    pub fn write_text(self, out: &mut Vec<u8>) {
        append(out, |out| self.write_to(out));
    }

    /// Writes the same text.
    #[inline(always)]
    pub fn write_to(self, out: &mut TextWriter<'_>) -> Option<()> {
        self.to_utc().write_to(out)
    }
}

display_as_text!(Date, Time, DateTime, Timestamp);
