//! Builds binary documents from the leaves up.

use bytes::BufMut;

use super::{
    DOUBLE, INT16, INT32, INT64, Json, JsonArray, JsonObject, JsonValue, LARGE_ARRAY, LARGE_OBJECT,
    LITERAL, OPAQUE, SMALL_ARRAY, SMALL_OBJECT, STRING, UINT16, UINT32, UINT64, is_inlined,
};
use crate::table::column::code;
use crate::{DateTime, ErrorKind};

impl Json<'_> {
    /// The document of an array of these documents.
    pub fn array(elements: &[Json<'_>]) -> Result<Vec<u8>, ErrorKind> {
        container([SMALL_ARRAY, LARGE_ARRAY], &[], elements)
    }

    /// The document of an object with these members, whose keys must differ.
    pub fn object(members: &[(&[u8], Json<'_>)]) -> Result<Vec<u8>, ErrorKind> {
        let mut members = members.to_vec();
        // The server finds a key by binary search in this order.
        members.sort_by_key(|&(key, _)| (key.len(), key));
        let (keys, values): (Vec<_>, Vec<_>) = members.into_iter().unzip();
        if keys.windows(2).any(|pair| pair[0] == pair[1]) {
            return Err(ErrorKind::Unencodable("a JSON object with a repeated key"));
        }
        container([SMALL_OBJECT, LARGE_OBJECT], &keys, &values)
    }
}

impl JsonValue<'_> {
    /// The document that holds just this value.
    pub fn to_binary(self) -> Vec<u8> {
        let typed = |type_byte: u8, bytes: &[u8]| [&[type_byte], bytes].concat();
        match self {
            Self::Null => vec![LITERAL, 0],
            Self::Bool(true) => vec![LITERAL, 1],
            Self::Bool(false) => vec![LITERAL, 2],
            Self::Int(int) if i16::try_from(int).is_ok() => typed(INT16, &int.to_le_bytes()[..2]),
            Self::Int(int) if i32::try_from(int).is_ok() => typed(INT32, &int.to_le_bytes()[..4]),
            Self::Int(int) => typed(INT64, &int.to_le_bytes()),
            Self::UInt(int) if int >> 16 == 0 => typed(UINT16, &int.to_le_bytes()[..2]),
            Self::UInt(int) if int >> 32 == 0 => typed(UINT32, &int.to_le_bytes()[..4]),
            Self::UInt(int) => typed(UINT64, &int.to_le_bytes()),
            Self::Double(double) => typed(DOUBLE, &double.to_le_bytes()),
            Self::String(text) => with_length(vec![STRING], text),
            Self::Array(JsonArray(array)) => typed(SMALL_ARRAY + array.width / 4, array.bytes),
            Self::Object(JsonObject(object)) => {
                typed(SMALL_OBJECT + object.width / 4, object.bytes)
            }
            Self::Decimal(decimal) => {
                let rows_type = [decimal.precision(), decimal.scale()];
                opaque(code::DECIMAL, &[&rows_type, decimal.as_bytes()].concat())
            }
            Self::Date(date) => opaque(
                code::DATE,
                &packed_datetime(DateTime {
                    date,
                    ..DateTime::default()
                }),
            ),
            Self::DateTime(at) => opaque(code::DATETIME, &packed_datetime(at)),
            Self::Timestamp(at) => opaque(code::TIMESTAMP, &packed_datetime(at)),
            Self::Time(time) => {
                let packed = packed(time.hours.into(), time.minutes, time.seconds, time.micros);
                opaque(
                    code::TIME,
                    &if time.negative { -packed } else { packed }.to_le_bytes(),
                )
            }
            Self::Opaque { type_code, bytes } => opaque(type_code, bytes),
        }
    }
}

fn packed(hours: i64, minutes: u8, seconds: u8, micros: u32) -> i64 {
    (hours << 12 | i64::from(minutes) << 6 | i64::from(seconds)) << 24 | i64::from(micros)
}

fn packed_datetime(at: DateTime) -> [u8; 8] {
    let months = i64::from(at.date.year) * 13 + i64::from(at.date.month);
    let hours = months << 10 | i64::from(at.date.day) << 5 | i64::from(at.hour);
    packed(hours, at.minute, at.second, at.micros).to_le_bytes()
}

fn opaque(type_code: u8, bytes: &[u8]) -> Vec<u8> {
    with_length(vec![OPAQUE, type_code], bytes)
}

fn with_length(mut out: Vec<u8>, bytes: &[u8]) -> Vec<u8> {
    let mut length = bytes.len();
    while length >= 0x80 {
        out.push(length as u8 | 0x80);
        length >>= 7;
    }
    out.push(length as u8);
    out.extend_from_slice(bytes);
    out
}

fn container(
    [small, large]: [u8; 2],
    keys: &[&[u8]],
    values: &[Json<'_>],
) -> Result<Vec<u8>, ErrorKind> {
    lay_out(small, 2, keys, values)
        .or_else(|| lay_out(large, 4, keys, values))
        .ok_or(ErrorKind::Unencodable("a JSON key or document this long"))
}

/// `None` if something outgrows the width.
fn lay_out(type_byte: u8, width: usize, keys: &[&[u8]], values: &[Json<'_>]) -> Option<Vec<u8>> {
    let heap_start = 2 * width + keys.len() * (width + 2) + values.len() * (width + 1);
    let (mut entries, mut heap) = (Vec::new(), Vec::new());
    let mut place = |entries: &mut Vec<u8>, bytes: &[u8]| {
        entries.put_uint_le((heap_start + heap.len()) as u64, width);
        heap.put_slice(bytes);
    };
    for key in keys {
        place(&mut entries, key);
        entries.put_u16_le(key.len().try_into().ok()?);
    }
    for value in values {
        let (&type_byte, bytes) = value.0.split_first().unwrap_or((&LITERAL, &[0]));
        entries.put_u8(type_byte);
        if is_inlined(type_byte, width) {
            entries.extend(bytes.iter().copied().chain([0; 4]).take(width));
        } else {
            place(&mut entries, bytes);
        }
    }
    let size = (heap_start + heap.len()) as u64;
    (size >> (8 * width) == 0).then(|| {
        let count = (values.len() as u64).to_le_bytes();
        [
            &[type_byte],
            &count[..width],
            &size.to_le_bytes()[..width],
            &entries,
            &heap,
        ]
        .concat()
    })
}
