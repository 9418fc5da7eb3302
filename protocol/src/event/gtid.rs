//! The events that carry GTIDs.

use crate::cursor::Cursor;
use crate::{GtidTag, MariaDbGtid, MySqlGtid, ServerUuid};

/// Flags a MariaDB transaction that is one statement with no commit event.
const STANDALONE: u8 = 1;

/// ```text
/// 1  flags      16  uuid      8  number      n  logical clock, times and length
/// ```
#[inline]
pub(crate) fn mysql(data: &[u8]) -> Option<MySqlGtid> {
    let mut input = Cursor(data);
    input.u8()?;
    Some(MySqlGtid {
        uuid: ServerUuid(input.array()?),
        tag: GtidTag::default(),
        number: input.u64()?,
    })
}

/// After the logical clock come 7 bytes of this server's commit time. Their top bit announces 7
/// more, of the first server's.
pub(crate) fn commit_micros(data: &[u8]) -> Option<u64> {
    const BEFORE_TIMES: usize = 42;
    let mut input = Cursor(data.get(BEFORE_TIMES..)?);
    match input.little(7)? {
        own if own >> 55 == 0 => Some(own),
        _ => input.little(7),
    }
}

/// Field 6 is this server's commit time, and field 7, if they differ, the first server's.
pub(crate) fn tagged_commit_micros(data: &[u8]) -> Option<u64> {
    let mut input = Cursor(data);
    input.varint()?;
    input.varint()?;
    tagged_fields(&mut input)?;
    let fields = std::iter::from_fn(|| input.varint().zip(input.varint()));
    let (id, micros) = fields.take_while(|&(id, _)| id <= 7).last()?;
    (id >= 6).then_some(micros)
}

/// Varints throughout: a version, a size and the last required field, then numbered fields, of
/// which 0 to 3 are the flags, the uuid byte by byte, the signed number and the tag.
pub(crate) fn tagged(data: &[u8]) -> Option<MySqlGtid> {
    let mut input = Cursor(data);
    input.varint()?;
    input.varint()?;
    tagged_fields(&mut input)
}

/// Reads from after the size to after the tag.
pub(crate) fn tagged_fields(input: &mut Cursor<'_>) -> Option<MySqlGtid> {
    input.varint()?;
    let field = |input: &mut Cursor<'_>, id| (input.varint()? == id).then_some(());
    field(input, 0)?;
    input.varint()?;
    field(input, 1)?;
    let mut uuid = ServerUuid::default();
    for byte in &mut uuid.0 {
        *byte = input.varint()?.try_into().ok()?;
    }
    field(input, 2)?;
    let number = input.varint().filter(|signed| signed & 1 == 0)? >> 1;
    field(input, 3)?;
    let length = input.varint()?.try_into().ok()?;
    let tag = GtidTag::from_bytes(input.take(length)?)?;
    Some(MySqlGtid { uuid, tag, number })
}

/// The GTID, and whether its transaction is a statement that stands alone.
///
/// ```text
/// 8  sequence      4  domain      1  flags      n  commit id, XA id and more, by the flags
/// ```
#[inline]
pub(crate) fn mariadb(server_id: u32, data: &[u8]) -> Option<(MariaDbGtid, bool)> {
    let mut input = Cursor(data);
    let gtid = MariaDbGtid {
        sequence: input.u64()?,
        domain: input.u32()?,
        server_id,
    };
    Some((gtid, input.u8()? & STANDALONE != 0))
}

pub(crate) fn mariadb_list(data: &[u8]) -> Option<Vec<MariaDbGtid>> {
    let mut input = Cursor(data);
    // The top four bits are flags.
    let count = input.u32()? & 0x0fff_ffff;
    let gtid = |_| {
        Some(MariaDbGtid {
            domain: input.u32()?,
            server_id: input.u32()?,
            sequence: input.u64()?,
        })
    };
    (0..count).map(gtid).collect()
}
