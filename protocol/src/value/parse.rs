//! Values from the text that a SELECT returns.

use std::str::FromStr;

use super::temporal::unit;
use crate::{Date, DateTime, ParseError, Time, Timestamp};

fn number<T: FromStr>(text: &str) -> Option<T> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_digit());
    text.parse().ok().filter(|_| is_plain)
}

fn date(text: &str) -> Option<Date> {
    let mut parts = text.splitn(3, '-');
    let date = Date {
        year: number(parts.next()?)?,
        month: number(parts.next()?)?,
        day: number(parts.next()?)?,
    };
    date.is_in_range().then_some(date)
}

fn time(text: &str) -> Option<Time> {
    let magnitude = text.strip_prefix('-').unwrap_or(text);
    let (clock, micros, digits) = match magnitude.split_once('.') {
        None => (magnitude, 0, 0),
        Some((clock, fraction)) => {
            let digits = u8::try_from(fraction.len())
                .ok()
                .filter(|&digits| digits <= 6)?;
            (clock, number::<u32>(fraction)? * unit(digits), digits)
        }
    };
    let mut parts = clock.splitn(3, ':');
    let time = Time {
        negative: magnitude.len() < text.len(),
        hours: number(parts.next()?)?,
        minutes: number(parts.next()?)?,
        seconds: number(parts.next()?)?,
        micros,
        digits,
    };
    time.is_in_range().then_some(time)
}

fn datetime(text: &str) -> Option<DateTime> {
    let (day, clock) = text.split_once(' ')?;
    let clock = time(clock).filter(|clock| !clock.negative && clock.hours < 24)?;
    Some(DateTime {
        date: date(day)?,
        hour: clock.hours as u8,
        minute: clock.minutes,
        second: clock.seconds,
        micros: clock.micros,
        digits: clock.digits,
    })
}

fn timestamp(text: &str) -> Option<Timestamp> {
    let at = datetime(text)?;
    let month = i64::from(at.date.month);
    let year = i64::from(at.date.year) - i64::from(month < 3);
    let to_march = 365 * year + year / 4 - year / 100 + year / 400;
    let days = to_march + (153 * ((month + 9) % 12) + 2) / 5 + i64::from(at.date.day) - 719_469;
    let seconds =
        ((days * 24 + i64::from(at.hour)) * 60 + i64::from(at.minute)) * 60 + i64::from(at.second);
    let timestamp = Timestamp {
        seconds: seconds.try_into().unwrap_or(0),
        micros: at.micros,
        digits: at.digits,
    };
    // This refuses days that do not exist and instants out of range, and accepts the zero value.
    (timestamp.to_utc() == at).then_some(timestamp)
}

macro_rules! from_str {
    ($type:ty, $parse:ident, $expected:literal) => {
        #[doc = concat!("Reads ", $expected, ".")]
        impl FromStr for $type {
            type Err = ParseError;

            fn from_str(text: &str) -> Result<Self, ParseError> {
                $parse(text).ok_or_else(|| ParseError::new(text, $expected))
            }
        }
    };
}

from_str!(Date, date, "a date such as 2021-02-28");
from_str!(Time, time, "a time such as -25:00:03.5");
from_str!(
    DateTime,
    datetime,
    "a date and time such as 2021-02-28 23:59:59.5"
);
from_str!(
    Timestamp,
    timestamp,
    "a date and time in UTC from 1970 to 2106"
);
