//! Stamps the transactions of a stream, and packs the stamps for the spool.

use std::collections::{BTreeMap, VecDeque};

use bytes::{Buf, BufMut};
use indexmap::IndexSet;
use protocol::Gtid;

use crate::model::{Filter, Mark, Place, Stamp};

/// Gives each transaction of one unbroken stretch of the binlog its gate.
pub struct Stamper {
    /// How many transactions of a lane the applier can be ahead of its recorded position.
    reach: usize,
    /// MariaDB applies its domains independently. Everything else is lane 0.
    lanes: BTreeMap<u32, VecDeque<Mark>>,
}

impl Stamper {
    pub fn new(reach: usize) -> Self {
        Self {
            reach: reach.max(1),
            lanes: BTreeMap::new(),
        }
    }

    /// The stamp that the next transaction gets.
    pub fn peek(&self, mark: Mark, filtered: Option<Filter>) -> Stamp {
        let recent = self.lanes.get(&mark.domain().unwrap_or(0));
        let gate = recent.filter(|recent| recent.len() == self.reach);
        Stamp {
            mark,
            gate: gate.map(|recent| recent[0]),
            filtered,
        }
    }

    pub fn push(&mut self, mark: Mark) {
        let recent = self.lanes.entry(mark.domain().unwrap_or(0)).or_default();
        if recent.len() == self.reach {
            recent.pop_front();
        }
        recent.push_back(mark);
    }
}

/// Writes a GTID as its number and an index into the few distinct prefixes.
#[derive(Default)]
pub struct StampCodec {
    prefixes: IndexSet<Option<Gtid>>,
}

impl StampCodec {
    pub fn put(&mut self, stamp: &Stamp, out: &mut Vec<u8>) {
        let filter = stamp.filtered.map_or(0, |filter| filter as u8 + 1);
        out.put_u8(u8::from(stamp.gate.is_some()) | filter << 1);
        for mark in std::iter::once(&stamp.mark).chain(&stamp.gate) {
            let mut prefix = mark.gtid;
            let number = prefix
                .as_mut()
                .map_or(0, |gtid| std::mem::take(number(gtid)));
            out.put_u32(self.prefixes.insert_full(prefix).0 as u32);
            out.put_u64(number);
            out.put_u32(mark.start.file);
            out.put_u64(mark.start.offset);
        }
    }

    pub fn get(&self, input: &mut impl Buf) -> Stamp {
        let flags = input.get_u8();
        let mut mark = || {
            let mut gtid = self.prefixes[input.get_u32() as usize];
            let value = input.get_u64();
            if let Some(gtid) = &mut gtid {
                *number(gtid) = value;
            }
            let (file, offset) = (input.get_u32(), input.get_u64());
            let start = Place { file, offset };
            Mark { start, gtid }
        };
        Stamp {
            mark: mark(),
            gate: (flags & 1 != 0).then(mark),
            filtered: (Filter::ALL.into_iter()).find(|&filter| filter as u8 + 1 == flags >> 1),
        }
    }
}

fn number(gtid: &mut Gtid) -> &mut u64 {
    match gtid {
        Gtid::MariaDb(gtid) => &mut gtid.sequence,
        Gtid::MySql(gtid) => &mut gtid.number,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gates_stay_in_their_domain_and_stamps_survive_packing() {
        let mut stamper = Stamper::new(2);
        let gtids = ["0-1-1", "5-1-1", "0-1-2", "0-1-3", "0-2-3"];
        let stamps: Vec<Stamp> = (4..)
            .zip(gtids)
            .map(|(offset, gtid)| {
                let mark = Mark {
                    start: Place { file: 1, offset },
                    gtid: gtid.parse().ok(),
                };
                let stamp = stamper.peek(mark, Filter::ALL.get(offset as usize - 3).copied());
                stamper.push(mark);
                stamp
            })
            .collect();
        let gates: Vec<_> = stamps.iter().map(|stamp| stamp.gate).collect();
        let (first, third) = (Some(stamps[0].mark), Some(stamps[2].mark));
        assert_eq!(gates, [None, None, None, first, third]);

        let mut codec = StampCodec::default();
        for stamp in stamps {
            let mut packed = Vec::new();
            codec.put(&stamp, &mut packed);
            assert_eq!(codec.get(&mut packed.as_slice()), stamp);
        }
    }
}
