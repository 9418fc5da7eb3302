//! Values in their stored form. `None` means that the column cannot hold the value exactly.

use bytes::BufMut;

use crate::table::plan::Step;
use crate::value::temporal::{OLD_TIME_BIAS, fraction_layout, unit};
use crate::{ColumnType as Type, DateTime, Time, Value};

pub(super) fn write(value: Value<'_>, column_type: Type, out: &mut Vec<u8>) -> Option<()> {
    if column_type.lacks_digits() || !value.is_plausible(column_type) {
        return None;
    }
    let Step {
        size,
        scale: digits,
        ..
    } = Step::new(column_type);
    let mut cell = FixedWidth {
        out,
        size: size.into(),
    };
    match (value, column_type) {
        (Value::Int(int), Type::Int { bytes }) if int.bytes() == bytes => {
            cell.little(int.unsigned())
        }
        (Value::Float(float), Type::Float) => cell.little(float.to_bits().into()),
        (Value::Double(double), Type::Double) => cell.little(double.to_bits()),
        (Value::Decimal(decimal), Type::Decimal { precision, scale }) => {
            let fits = (decimal.precision(), decimal.scale()) == (precision, scale);
            fits.then(|| out.put_slice(decimal.as_bytes()))
        }
        (Value::Bit(bit), Type::Bit { bits }) if u128::from(bit) >> bits == 0 => cell.big(bit),
        (Value::Year(0), Type::Year) => cell.little(0),
        (Value::Year(year @ 1901..), Type::Year) => cell.little((year - 1900).into()),
        (Value::Enum(index), Type::Enum { .. }) => cell.little(index.into()),
        (Value::Set(members), Type::Set { .. }) => cell.little(members),

        (Value::Date(date), Type::Date) => {
            cell.little(places(date.year, [(16, date.month), (32, date.day)]))
        }
        (Value::Time(time), Type::Time { .. }) => {
            let magnitude = with_fraction(clock(time, 64), time.micros, digits)?;
            cell.big((signed(time, magnitude) + (0x80_0000 << fraction_layout(digits).0)) as u64)
        }
        (Value::DateTime(at), Type::DateTime { .. }) => cell.big(with_fraction(
            1 << 39 | calendar(at, [13, 32, 32, 64, 64]),
            at.micros,
            digits,
        )?),
        (Value::Timestamp(at), Type::Timestamp { .. }) => {
            cell.big(with_fraction(at.seconds.into(), at.micros, digits)?)
        }

        (Value::Time(time), Type::OldTime { digits: Some(0) }) if time.micros == 0 => {
            cell.little(signed(time, clock(time, 100)) as u64 & 0xff_ffff)
        }
        (Value::Time(time), Type::OldTime { .. }) => {
            let magnitude = in_steps(clock(time, 60), time.micros, digits)?;
            cell.big((signed(time, magnitude) + OLD_TIME_BIAS / i64::from(unit(digits))) as u64)
        }
        (Value::DateTime(at), Type::OldDateTime { digits: Some(0) }) if at.micros == 0 => {
            cell.little(calendar(at, [100; 5]))
        }
        (Value::DateTime(at), Type::OldDateTime { .. }) => cell.big(in_steps(
            calendar(at, [13, 32, 24, 60, 60]),
            at.micros,
            digits,
        )?),
        (Value::Timestamp(at), Type::OldTimestamp { digits: Some(0) }) if at.micros == 0 => {
            cell.little(at.seconds.into())
        }
        (Value::Timestamp(at), Type::OldTimestamp { .. }) => {
            let fraction = in_steps(0, at.micros, digits)?;
            cell.big(u64::from(at.seconds) << fraction_layout(digits).0 | fraction)
        }

        (Value::Bytes(bytes), Type::Char { .. } | Type::VarChar { .. } | Type::Blob { .. })
        | (Value::Geometry(bytes), Type::Geometry { .. })
        | (Value::Vector(bytes), Type::Vector { .. }) => cell.prefixed(&[], bytes),
        (Value::Json(json), Type::Json { .. }) => cell.prefixed(&[], json.as_bytes()),
        (_, Type::CompressedVarChar { .. } | Type::CompressedBlob { .. }) => match value {
            Value::Compressed(stored) => cell.prefixed(&[], stored.as_bytes()),
            Value::Bytes([]) => cell.prefixed(&[], &[]),
            // A header of 0 says that the value was not worth compressing.
            Value::Bytes(bytes) => cell.prefixed(&[0], bytes),
            _ => None,
        },
        _ => None,
    }
}

/// Room for a number of so many bytes.
struct FixedWidth<'a> {
    out: &'a mut Vec<u8>,
    size: usize,
}

impl FixedWidth<'_> {
    fn holds(&self, number: u64) -> bool {
        u128::from(number) >> (8 * self.size) == 0
    }

    fn little(&mut self, number: u64) -> Option<()> {
        self.holds(number)
            .then(|| self.out.put_uint_le(number, self.size))
    }

    fn big(&mut self, number: u64) -> Option<()> {
        self.holds(number)
            .then(|| self.out.put_uint(number, self.size))
    }

    fn prefixed(&mut self, header: &[u8], bytes: &[u8]) -> Option<()> {
        self.little((header.len() + bytes.len()) as u64)?;
        self.out.put_slice(header);
        self.out.put_slice(bytes);
        Some(())
    }
}

/// A mixed-radix number, from its highest place and each lower one's radix and value.
fn places(highest: u16, lower: impl IntoIterator<Item = (u64, u8)>) -> u64 {
    let append = |number, (radix, value)| number * radix + u64::from(value);
    lower.into_iter().fold(highest.into(), append)
}

fn clock(time: Time, radix: u64) -> u64 {
    places(time.hours, [(radix, time.minutes), (radix, time.seconds)])
}

fn calendar(at: DateTime, radixes: [u64; 5]) -> u64 {
    let lower = [at.date.month, at.date.day, at.hour, at.minute, at.second];
    places(at.date.year, radixes.into_iter().zip(lower))
}

fn signed(time: Time, magnitude: u64) -> i64 {
    if time.negative {
        -(magnitude as i64)
    } else {
        magnitude as i64
    }
}

fn is_exact(micros: u32, digits: u8) -> bool {
    micros < 1_000_000 && micros.is_multiple_of(unit(digits))
}

/// The current formats: the fraction takes whole bytes after the rest.
fn with_fraction(whole: u64, micros: u32, digits: u8) -> Option<u64> {
    let (bits, step) = fraction_layout(digits);
    is_exact(micros, digits).then(|| whole << bits | u64::from(micros / step.max(1)))
}

/// MariaDB's old formats: a count of the fraction's last digit.
fn in_steps(seconds: u64, micros: u32, digits: u8) -> Option<u64> {
    is_exact(micros, digits)
        .then(|| (seconds * 1_000_000 + u64::from(micros)) / u64::from(unit(digits)))
}
