//! Writes JSON in the binary form that a row image holds.

use protocol::{Decimal, JsonValue};

use super::{Json, Temporal};

impl Json {
    /// `None` if some scalar is not what its type says.
    pub fn to_document(&self) -> Option<Vec<u8>> {
        let packed;
        let scalar = match self {
            Self::Null => JsonValue::Null,
            Self::Bool(value) => JsonValue::Bool(*value),
            Self::Signed(number) => JsonValue::Int(*number),
            Self::Unsigned(number) => JsonValue::UInt(*number),
            Self::Double(number) => JsonValue::Double(*number),
            Self::String(text) => JsonValue::String(text),
            Self::Decimal(digits) => {
                let count =
                    |text: &str| u8::try_from(text.bytes().filter(u8::is_ascii_digit).count()).ok();
                let scale = count(digits.split_once('.').unwrap_or_default().1)?;
                let precision = count(digits)?;
                packed = Decimal::encode(digits, precision, scale).ok()?;
                JsonValue::Decimal(Decimal::new(&packed, precision, scale)?)
            }
            Self::Temporal(Temporal::Date, text) => JsonValue::Date(text.parse().ok()?),
            Self::Temporal(Temporal::Time, text) => JsonValue::Time(text.parse().ok()?),
            Self::Temporal(Temporal::DateTime, text) => JsonValue::DateTime(text.parse().ok()?),
            Self::Temporal(Temporal::Timestamp, text) => JsonValue::Timestamp(text.parse().ok()?),
            Self::Opaque { field_type, bytes } => JsonValue::Opaque {
                type_code: *field_type,
                bytes,
            },
            Self::Array(items) => {
                let items: Vec<_> = items.iter().map(Self::to_document).collect::<Option<_>>()?;
                let items: Vec<_> = items.iter().map(|item| protocol::Json::new(item)).collect();
                return protocol::Json::array(&items).ok();
            }
            Self::Object(members) => {
                let values = members.iter().map(|(_, value)| value.to_document());
                let values: Vec<_> = values.collect::<Option<_>>()?;
                let members: Vec<_> = (members.iter().zip(&values))
                    .map(|((key, _), value)| (&key[..], protocol::Json::new(value)))
                    .collect();
                return protocol::Json::object(&members).ok();
            }
        };
        Some(scalar.to_binary())
    }
}
