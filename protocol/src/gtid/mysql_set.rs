use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use bytes::{Buf, BufMut};

use super::{GtidTag, MySqlGtid, ServerUuid};
use crate::ParseError;

/// Stands in the first and last byte of the wire form's count when every entry carries a tag.
const TAGGED_FORMAT: u64 = 1;

/// A set of MySQL GTIDs, as in `@@gtid_executed`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MySqlGtidSet(BTreeMap<(ServerUuid, GtidTag), Numbers>);

/// Sorted ranges that neither overlap nor touch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Numbers(Vec<RangeInclusive<u64>>);

impl Numbers {
    fn covers(&self, wanted: &RangeInclusive<u64>) -> bool {
        let at = self.0.partition_point(|held| held.end() < wanted.end());
        self.0
            .get(at)
            .is_some_and(|held| held.start() <= wanted.start())
    }

    fn add(&mut self, range: RangeInclusive<u64>) {
        let (mut first, mut last) = range.into_inner();
        let held = &mut self.0;
        let from = held.partition_point(|range| range.end().saturating_add(1) < first);
        let to = held.partition_point(|range| *range.start() <= last.saturating_add(1));
        if from == to {
            return held.insert(from, first..=last);
        }
        first = first.min(*held[from].start());
        last = last.max(*held[to - 1].end());
        held[from] = first..=last;
        held.drain(from + 1..to);
    }
}

impl MySqlGtidSet {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, gtid: &MySqlGtid) -> bool {
        self.0
            .get(&(gtid.uuid, gtid.tag))
            .is_some_and(|numbers| numbers.covers(&(gtid.number..=gtid.number)))
    }

    pub fn insert(&mut self, gtid: MySqlGtid) {
        self.insert_range(gtid.uuid, gtid.tag, gtid.number..=gtid.number);
    }

    pub fn insert_range(&mut self, uuid: ServerUuid, tag: GtidTag, numbers: RangeInclusive<u64>) {
        if !numbers.is_empty() {
            self.0.entry((uuid, tag)).or_default().add(numbers);
        }
    }

    /// Every run of consecutive numbers, in order.
    pub fn ranges(&self) -> impl Iterator<Item = (ServerUuid, GtidTag, RangeInclusive<u64>)> + '_ {
        self.0.iter().flat_map(|(&(uuid, tag), numbers)| {
            let ranges = numbers.0.iter().cloned();
            ranges.map(move |range| (uuid, tag, range))
        })
    }

    pub fn union_with(&mut self, other: &Self) {
        for (uuid, tag, numbers) in other.ranges() {
            self.insert_range(uuid, tag, numbers);
        }
    }

    /// Whether `other` holds every GTID of this set.
    pub fn is_subset(&self, other: &Self) -> bool {
        self.ranges().all(|(uuid, tag, range)| {
            let held = other.0.get(&(uuid, tag));
            held.is_some_and(|held| held.covers(&range))
        })
    }

    /// Appends the form used by `COM_BINLOG_DUMP_GTID` and the previous-GTIDs event.
    ///
    /// A set without tags takes the form that servers before 8.3 understand.
    pub fn encode(&self, out: &mut impl BufMut) {
        let tagged = self.0.keys().any(|(_, tag)| !tag.is_empty());
        let count = self.0.len() as u64;
        out.put_u64_le(if tagged {
            TAGGED_FORMAT << 56 | count << 8 | TAGGED_FORMAT
        } else {
            count
        });
        for ((uuid, tag), numbers) in &self.0 {
            out.put_slice(&uuid.0);
            if tagged {
                out.put_u8((tag.as_str().len() as u8) << 1);
                out.put_slice(tag.as_str().as_bytes());
            }
            out.put_u64_le(numbers.0.len() as u64);
            for range in &numbers.0 {
                out.put_u64_le(*range.start());
                out.put_u64_le(range.end().saturating_add(1));
            }
        }
    }

    /// Reads what [`encode`](Self::encode) writes; `None` if the bytes are anything else.
    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        let head = bytes.try_get_u64_le().ok()?;
        let tagged = head >> 56 == TAGGED_FORMAT;
        let count = if tagged { head << 8 >> 16 } else { head };
        let mut set = Self::default();
        for _ in 0..count {
            let uuid = ServerUuid(bytes.try_get_u128().ok()?.to_be_bytes());
            let mut tag = GtidTag::default();
            if tagged {
                let length = usize::from(bytes.try_get_u8().ok()? >> 1);
                tag = GtidTag::from_bytes(bytes.split_off(..length)?)?;
            }
            let mut previous = 0;
            for _ in 0..bytes.try_get_u64_le().ok()? {
                let (first, end) = (bytes.try_get_u64_le().ok()?, bytes.try_get_u64_le().ok()?);
                if first < previous || end <= first {
                    return None;
                }
                set.insert_range(uuid, tag, first..=end - 1);
                previous = end;
            }
        }
        bytes.is_empty().then_some(set)
    }
}

impl fmt::Display for MySqlGtidSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut previous = None;
        for ((uuid, tag), numbers) in &self.0 {
            match previous.replace(uuid) {
                None => write!(f, "{uuid}")?,
                Some(previous) if previous != uuid => write!(f, ",{uuid}")?,
                Some(_) => {}
            }
            if !tag.is_empty() {
                write!(f, ":{}", tag.as_str())?;
            }
            for range in &numbers.0 {
                write!(f, ":{}", range.start())?;
                if range.end() != range.start() {
                    write!(f, "-{}", range.end())?;
                }
            }
        }
        Ok(())
    }
}

impl FromStr for MySqlGtidSet {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut set = Self::default();
        for entry in text.split(',').filter(|entry| !entry.trim().is_empty()) {
            let mut parts = entry.split(':').map(str::trim);
            let uuid = parts.next().unwrap_or_default().parse()?;
            let mut tag = GtidTag::default();
            for part in parts {
                if part.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') {
                    tag = part.parse()?;
                    continue;
                }
                let (first, last) = part.split_once('-').unwrap_or((part, part));
                match (first.parse(), last.parse()) {
                    (Ok(first), Ok(last)) if first <= last => {
                        set.insert_range(uuid, tag, first..=last);
                    }
                    _ => return Err(ParseError::new(part, "GTID numbers such as 7 or 1-42")),
                }
            }
        }
        Ok(set)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562";
    const B: &str = "f0000000-0000-0000-0000-000000000001";

    fn set(text: &str) -> MySqlGtidSet {
        let text = text.replace('A', A).replace('B', B);
        text.parse().unwrap()
    }

    #[test]
    fn ranges_merge_and_print_as_the_server_does() {
        assert_eq!(
            set("B:9,\nA:7:1-3:4-5:fix_1:2:1, A:20-30:10-25").to_string(),
            format!("{A}:1-5:7:10-30:fix_1:1-2,{B}:9")
        );
    }

    #[test]
    fn gaps_and_tags_are_not_contained() {
        let held = set("A:1-5:7:fix:9");
        let has = |tail: &str| held.contains(&format!("{A}:{tail}").parse().unwrap());
        assert!(has("5") && has("7") && has("FIX:9"));
        assert!(!has("6") && !has("9") && !has("fix:1"));
        assert!(set("A:2-4:7").is_subset(&held));
        assert!(!set("A:5-7").is_subset(&held) && !set("B:1").is_subset(&held));
    }

    #[test]
    fn the_wire_form_round_trips_and_a_cut_one_is_refused() {
        for original in [set(""), set("A:1-5:7,B:3"), set("A:1:fix:4-9,B:x:1")] {
            let mut bytes = Vec::new();
            original.encode(&mut bytes);
            assert_eq!(MySqlGtidSet::decode(&bytes), Some(original));
            assert_eq!(MySqlGtidSet::decode(&bytes[..bytes.len() - 1]), None);
        }
    }
}
