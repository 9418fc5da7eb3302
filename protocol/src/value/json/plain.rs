//! Checks and prints the commonest kind of document in one pass.

use super::{
    Container, INT16, INT64, Json, JsonValue, SMALL_ARRAY, SMALL_OBJECT, STRING, UINT64,
    is_inlined, sized,
};
use crate::TextWriter;
use crate::cursor::Cursor;

/// Deeper documents are left to the general way, which knows the true limit.
const MAX_DEPTH: usize = 16;

impl Json<'_> {
    /// Writes what [`write_text`](Self::write_text) would, several times as fast, if the document is
    /// small and sound, needs no [escape](TextWriter::push_plain) and holds no binary value.
    /// After `None`, some of it may have been written.
    #[inline]
    pub fn write_plain(self, out: &mut TextWriter<'_>) -> Option<()> {
        let (&type_byte, bytes) = self.0.split_first()?;
        value(type_byte, bytes, MAX_DEPTH, &mut self.0.len(), out)
    }
}

/// Every node pays for its bytes out of `budget`, as it does in the full check.
#[inline(always)]
fn value(
    type_byte: u8,
    bytes: &[u8],
    depth: usize,
    budget: &mut usize,
    out: &mut TextWriter<'_>,
) -> Option<()> {
    match type_byte {
        STRING => string(sized(&mut Cursor(bytes))?, budget, out),
        INT16 => out.push_signed(Cursor(bytes).u16()?.cast_signed().into()),
        SMALL_OBJECT => out.lend(|out| container::<true>(bytes, depth, budget, out)),
        SMALL_ARRAY => out.lend(|out| container::<false>(bytes, depth, budget, out)),
        INT64 => out.push_signed(Cursor(bytes).u64()?.cast_signed()),
        UINT64 => out.push_unsigned(Cursor(bytes).u64()?),
        _ => out.lend(|out| scalar(type_byte, bytes, out)),
    }
}

#[inline(always)]
fn string(text: &[u8], budget: &mut usize, out: &mut TextWriter<'_>) -> Option<()> {
    *budget = budget.checked_sub(text.len())?;
    out.push(b"\"")?;
    out.push_plain(text)?;
    out.push(b"\"")
}

#[inline(never)]
fn scalar(type_byte: u8, bytes: &[u8], out: &mut TextWriter<'_>) -> Option<()> {
    match JsonValue::parse(type_byte, bytes)? {
        JsonValue::Null => out.push(b"null"),
        JsonValue::Bool(true) => out.push(b"true"),
        JsonValue::Bool(false) => out.push(b"false"),
        JsonValue::Int(number) => out.push_signed(number),
        JsonValue::UInt(number) => out.push_unsigned(number),
        JsonValue::Decimal(number) => number.write_to(out),
        JsonValue::Double(number) if super::text::has_usual_form(number) => {
            out.push(zmij::Buffer::new().format(number).as_bytes())
        }
        _ => None,
    }
}

#[inline(never)]
fn container<const HAS_KEYS: bool>(
    bytes: &[u8],
    depth: usize,
    budget: &mut usize,
    out: &mut TextWriter<'_>,
) -> Option<()> {
    let Container { bytes, count, .. } = Container::parse(bytes, 2, HAS_KEYS)?;
    let (count, depth) = (count as usize, depth.checked_sub(1)?);
    *budget = budget.checked_sub(3 * count)?;
    let mut entries = Cursor(bytes.get(4..)?);
    let mut keys = Cursor(entries.take(if HAS_KEYS { 4 * count } else { 0 })?);
    out.lend(
        #[inline(always)]
        |out| {
            out.push(if HAS_KEYS { b"{" } else { b"[" })?;
            for index in 0..count {
                out.push_first(b", ", if index > 0 { 2 } else { 0 })?;
                if HAS_KEYS {
                    let (offset, length) = (keys.u16()?, keys.u16()?);
                    string(
                        bytes.get(offset.into()..)?.get(..length.into())?,
                        budget,
                        out,
                    )?;
                    out.push(b": ")?;
                }
                let (type_byte, entry) = (entries.u8()?, entries.take(2)?);
                let own = match is_inlined(type_byte, 2) {
                    true => entry,
                    false => bytes.get(Cursor(entry).u16()?.into()..)?,
                };
                value(type_byte, own, depth, budget, out)?;
            }
            out.push(if HAS_KEYS { b"}" } else { b"]" })
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plain(document: &[u8]) -> Option<Vec<u8>> {
        let mut buffer = vec![0; 4000];
        let mut out = TextWriter::new(&mut buffer);
        let length = Json(document)
            .write_plain(&mut out)
            .map(|()| out.written())?;
        Some(buffer[..length].to_vec())
    }

    #[test]
    fn what_it_accepts_the_full_check_accepts_and_prints_alike() {
        use JsonValue::{Bool, Double, Int, Null, String, UInt};
        let scalars = [
            Null,
            Bool(true),
            Int(-5),
            Int(1 << 20),
            Int(-1 << 40),
            UInt(u64::MAX),
            Double(0.5),
            String(b"some words of text"),
        ];
        let scalars = scalars.map(JsonValue::to_binary);
        let array = Json::array(&scalars.each_ref().map(|it| Json(it))).unwrap();
        let empty = Json::object(&[]).unwrap();
        let document = Json::object(&[
            (b"a", Json(&array)),
            (b"key", Json(&empty)),
            (b"", Json(&scalars[7])),
        ])
        .unwrap();
        assert!(plain(&document).is_some());
        for (at, byte) in (0..document.len())
            .flat_map(|at| (0..=100).chain([128, 255]).map(move |byte| (at, byte)))
        {
            let (mut changed, mut full) = (document.clone(), Vec::new());
            changed[at] = byte;
            if let Some(text) = plain(&changed) {
                Json(&changed).write_text(&mut full).unwrap();
                assert_eq!(text, full);
            }
        }
    }
}
