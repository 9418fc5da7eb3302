//! What the applier makes of a value whose column has another type on the replica.

use std::borrow::Cow;
use std::cmp::Ordering;

use super::agreement::same_cells;
use super::column::Size;
use super::{Charset, Column, DataType};
use crate::dialect::{Dialect, Variables};

/// The replica's `slave_type_conversions`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TypeConversions {
    lossy: bool,
    non_lossy: bool,
    /// The binlog need not give an integer's sign. MariaDB takes that of its own column.
    reads_unsigned: Option<bool>,
    /// MySQL accepts another number of fractional digits, and then misreads the values.
    converts_fractions: bool,
}

/// The applier converts a value only if the logged type is not its column's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conversion {
    None,
    NonLossy,
    Lossy,
}

impl TypeConversions {
    pub const VARIABLES: [&str; 2] = ["slave_type_conversions", "replica_type_conversions"];

    pub fn new(variables: &Variables, replica: Dialect) -> Self {
        let has = |mode| {
            Self::VARIABLES
                .iter()
                .any(|name| variables.text(name).split(',').any(|it| it == mode))
        };
        Self {
            converts_fractions: replica.is_mariadb(),
            lossy: has("ALL_LOSSY"),
            non_lossy: has("ALL_NON_LOSSY"),
            reads_unsigned: replica
                .is_mysql()
                .then(|| has("ALL_UNSIGNED") && !has("ALL_SIGNED")),
        }
    }

    /// `None` unless the replica takes the one column's values into the other, in a way that we know.
    pub(super) fn between(self, from: &Column, to: &Column) -> Option<Conversion> {
        let conversion = conversion(from, to)?;
        let is_allowed = match conversion {
            Conversion::None => true,
            _ if matches!(to.data_type, DataType::Temporal { .. }) && !self.converts_fractions => {
                false
            }
            // Recent servers need no setting for this step of an upgrade.
            Conversion::NonLossy => self.non_lossy || from.declared_type == to.declared_type,
            Conversion::Lossy => self.lossy,
        };
        (is_allowed && from.is_named(&to.name) && from.is_compared() == to.is_compared())
            .then_some(conversion)
    }

    /// `None` where an `ALTER TABLE` or a replicated statement would have stored another value than
    /// a row event does, or the servers' versions differ in it. Either may then be right.
    pub(super) fn convert<'a>(
        self,
        from: &DataType,
        to: &DataType,
        how: Conversion,
        cell: &'a [u8],
    ) -> Option<Cow<'a, [u8]>> {
        let text = || str::from_utf8(cell).ok();
        let owned = |text: String| Cow::Owned(text.into_bytes());
        Some(match (from, to) {
            (_, DataType::String { charset, size }) => {
                let mut value = Cow::Borrowed(to.trim_padding(fitted(cell, charset, *size, how)?));
                if let Some(length) = to.zero_padded_length() {
                    value.to_mut().resize(length, 0);
                }
                value
            }
            _ if how == Conversion::None => cell.into(),
            (&DataType::Integer { bytes, .. }, &DataType::Integer { unsigned, .. }) => {
                let number: i128 = text()?.parse().ok()?;
                let as_read = integer_range(bytes, self.reads_unsigned.unwrap_or(unsigned));
                let (least, most) = range_of(to)?;
                (as_read.0..=as_read.1).contains(&number).then_some(())?;
                owned(number.clamp(least, most).to_string())
            }
            (_, &DataType::Decimal { precision, scale }) => {
                owned(rescaled(text()?, precision.into(), scale.into())?)
            }
            (_, DataType::Double) => f64::from(f32::from_le_bytes(cell.try_into().ok()?))
                .to_le_bytes()
                .to_vec()
                .into(),
            (_, DataType::Float) => {
                let number = f64::from_le_bytes(cell.try_into().ok()?);
                (number.clamp(f32::MIN.into(), f32::MAX.into()) as f32)
                    .to_le_bytes()
                    .to_vec()
                    .into()
            }
            (_, &DataType::Bit { bits }) => owned(
                text()?
                    .parse::<u64>()
                    .ok()?
                    .min(u64::MAX >> (64 - bits.clamp(1, 64)))
                    .to_string(),
            ),
            (_, &DataType::Temporal { digits, .. }) => {
                owned(with_fraction(text()?, digits.into())?)
            }
            _ => return None,
        })
    }
}

/// Whether each value has the same cell in both columns, so that it can be looked up in either.
pub(super) fn keeps_cells(from: &DataType, to: &DataType, how: Conversion) -> bool {
    match (from, to) {
        _ if how == Conversion::Lossy => false,
        (DataType::Integer { .. }, _) => range_of(from)
            .zip(range_of(to))
            .is_some_and(|(from, to)| to.0 <= from.0 && from.1 <= to.1),
        (DataType::String { size, .. }, DataType::String { size: other, .. }) => {
            let is_fixed = |size: &Size| matches!(size, Size::Fixed { .. });
            (is_fixed(size) || !is_fixed(other))
                && from.zero_padded_length() == to.zero_padded_length()
        }
        _ => same_cells(from, to),
    }
}

/// Whether `to` keeps digits or trailing spaces that `from` drops.
pub(super) fn is_finer(from: &DataType, to: &DataType) -> bool {
    use DataType::{Decimal, Double, Float, String, Temporal};
    let is_fixed = |size: &Size| matches!(size, Size::Fixed { .. });
    match (from, to) {
        (Float, Double) => true,
        (Decimal { scale: few, .. }, Decimal { scale: more, .. })
        | (Temporal { digits: few, .. }, Temporal { digits: more, .. }) => few < more,
        (String { size, .. }, String { size: other, .. }) => is_fixed(size) && !is_fixed(other),
        _ => false,
    }
}

fn conversion(from: &Column, to: &Column) -> Option<Conversion> {
    use DataType::{Bit, Decimal, Double, Float, Integer, String, Temporal};
    let by = |order| match order {
        Ordering::Less => Conversion::NonLossy,
        Ordering::Equal => Conversion::None,
        Ordering::Greater => Conversion::Lossy,
    };
    // Such a column rounds what it is given.
    let has_scale = [from, to].iter().any(|it| it.declared_type.contains('('));
    Some(match (&from.data_type, &to.data_type) {
        (Integer { bytes, .. }, Integer { bytes: other, .. }) if bytes != other => {
            by(bytes.cmp(other))
        }
        (
            ours @ Decimal { precision, scale },
            theirs @ Decimal {
                precision: other,
                scale: other_scale,
            },
        ) if ours != theirs => {
            match other_scale >= scale
                && other.saturating_sub(*other_scale) >= precision.saturating_sub(*scale)
            {
                true => Conversion::NonLossy,
                false => Conversion::Lossy,
            }
        }
        (Float, Double) if !has_scale => Conversion::NonLossy,
        (Double, Float) if !has_scale => Conversion::Lossy,
        (Bit { bits }, Bit { bits: other }) => by(bits.cmp(other)),
        (
            Temporal { kind, digits },
            Temporal {
                kind: other,
                digits: other_digits,
            },
        ) if kind == other => by(digits.cmp(other_digits)),
        (
            String { charset, size },
            String {
                charset: other,
                size: other_size,
            },
        ) => {
            let is_upgrade =
                (charset, other) == (&Charset::named("utf8mb3"), &Charset::named("utf8mb4"));
            let padding = from.data_type.zero_padded_length();
            let is_known = (charset == other || is_upgrade)
                && (padding.is_none() || padding == to.data_type.zero_padded_length());
            is_known.then_some(())?;
            match by(size.max_bytes(charset).cmp(&other_size.max_bytes(other))) {
                Conversion::None
                    if std::mem::discriminant(size) != std::mem::discriminant(other_size) =>
                {
                    Conversion::NonLossy
                }
                conversion => conversion,
            }
        }
        (ours, theirs) => same_cells(ours, theirs).then_some(Conversion::None)?,
    })
}

fn integer_range(bytes: u8, unsigned: bool) -> (i128, i128) {
    let count = 1_i128 << (8 * bytes);
    match unsigned {
        true => (0, count - 1),
        false => (-count / 2, count / 2 - 1),
    }
}

fn range_of(integer: &DataType) -> Option<(i128, i128)> {
    match *integer {
        DataType::Integer { bytes, unsigned } => Some(integer_range(bytes, unsigned)),
        _ => None,
    }
}

/// As much of the string as the column keeps.
fn fitted<'a>(text: &'a [u8], charset: &Charset, size: Size, how: Conversion) -> Option<&'a [u8]> {
    let (Size::Fixed { chars } | Size::Variable { chars }) = size else {
        return (text.len() as u64 <= size.max_bytes(charset)).then_some(text);
    };
    let chars = chars as usize;
    let end = match charset.max_bytes_per_char() {
        _ if text.len() <= chars => None,
        1 => Some(chars),
        _ if charset.is_utf8() => str::from_utf8(text)
            .ok()?
            .char_indices()
            .nth(chars)
            .map(|(at, _)| at),
        _ if how == Conversion::Lossy && charset.decode(text)?.chars().count() > chars => {
            return None;
        }
        _ => None,
    };
    match end {
        // Where it sees no loss, MariaDB keeps more characters than the column is declared with.
        Some(end) => (how == Conversion::Lossy).then(|| &text[..end]),
        None => Some(text),
    }
}

/// Rounds half away from zero, and gives the column's extreme for what is beyond it.
fn rescaled(number: &str, precision: usize, scale: usize) -> Option<String> {
    let magnitude = number.trim_start_matches('-');
    let (whole, fraction) = magnitude.split_once('.').unwrap_or((magnitude, ""));
    let mut digits = format!("0{whole}{fraction:0<scale$.scale$}").into_bytes();
    if fraction
        .as_bytes()
        .get(scale)
        .is_some_and(|digit| *digit >= b'5')
    {
        let carried = digits.iter().rposition(|digit| *digit != b'9')?;
        digits[carried] += 1;
        digits[carried + 1..].fill(b'0');
    }
    let digits = str::from_utf8(&digits).ok()?.trim_start_matches('0');
    let sign = if number.starts_with('-') && !digits.is_empty() {
        "-"
    } else {
        ""
    };
    let digits = match digits.len() > precision {
        true => "9".repeat(precision),
        false => digits.to_owned(),
    };
    let digits = format!("{digits:0>width$}", width = scale + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    Some(match scale {
        0 => format!("{sign}{whole}"),
        _ => format!("{sign}{whole}.{fraction}"),
    })
}

/// Whether dropped digits are cut or rounded depends on the `sql_mode` of whoever writes.
fn with_fraction(time: &str, digits: usize) -> Option<String> {
    let (whole, fraction) = time.split_once('.').unwrap_or((time, ""));
    match digits {
        _ if fraction.trim_end_matches('0').len() > digits => None,
        0 => Some(whole.to_owned()),
        _ => Some(format!("{whole}.{fraction:0<digits$.digits$}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::Table;

    #[test]
    fn values_are_bent_only_where_every_way_of_writing_bends_them_alike() {
        let settings = TypeConversions {
            lossy: true,
            non_lossy: true,
            reads_unsigned: Some(false),
            converts_fractions: true,
        };
        for (from, to, value, expected) in [
            ("int", "tinyint", "-300", Some("-128")),
            (
                "int unsigned",
                "bigint unsigned",
                "2147483647",
                Some("2147483647"),
            ),
            ("int unsigned", "bigint unsigned", "2147483648", None),
            ("decimal(6,3)", "decimal(4,1)", "-99.950", Some("-100.0")),
            ("decimal(6,3)", "decimal(3,1)", "99.950", Some("99.9")),
            ("decimal(6,3)", "decimal(3,0)", "-0.400", Some("0")),
            ("decimal(3,0)", "decimal(5,2)", "0", Some("0.00")),
            ("varchar(9)", "char(3)", "é  x", Some("é")),
            ("varbinary(2)", "binary(3)", "a", Some("a\0\0")),
            ("time(3)", "time", "01:02:03.000", Some("01:02:03")),
            ("time(3)", "time(1)", "01:02:03.450", None),
        ] {
            let [from, to] =
                [from, to].map(|it| Table::example(&format!("`c` {it}")).columns.remove(0));
            let how = settings.between(&from, &to).unwrap();
            let converted = settings.convert(&from.data_type, &to.data_type, how, value.as_bytes());
            assert_eq!(
                converted.as_deref(),
                expected.map(str::as_bytes),
                "{value} as {to:?}"
            );
            assert_eq!(TypeConversions::default().between(&from, &to), None);
        }
    }
}
