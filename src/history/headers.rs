//! Builds the headers of a stream's transactions, and packs them for the spool.

use std::collections::{BTreeMap, VecDeque};

use bytes::{Buf, BufMut};
use indexmap::IndexSet;
use protocol::Gtid;

use crate::model::{BinlogOffset, Filter, TransactionHeader, TransactionId};

/// Tells each transaction of one unbroken stretch of the binlog which one precedes it.
pub struct HeaderBuilder {
    /// How many transactions of a lane the applier can be ahead of its recorded position.
    reach: usize,
    /// MariaDB applies its domains independently. Everything else is lane 0.
    lanes: BTreeMap<u32, VecDeque<TransactionId>>,
}

impl HeaderBuilder {
    pub fn new(reach: usize) -> Self {
        Self {
            reach: reach.max(1),
            lanes: BTreeMap::new(),
        }
    }

    /// The header that the next transaction gets.
    pub fn peek(&self, id: TransactionId, filtered: Option<Filter>) -> TransactionHeader {
        let recent = self.lanes.get(&id.domain().unwrap_or(0));
        let predecessor = recent.filter(|recent| recent.len() == self.reach);
        TransactionHeader {
            id,
            predecessor: predecessor.map(|recent| recent[0]),
            filtered,
        }
    }

    pub fn push(&mut self, id: TransactionId) {
        let recent = self.lanes.entry(id.domain().unwrap_or(0)).or_default();
        if recent.len() == self.reach {
            recent.pop_front();
        }
        recent.push_back(id);
    }
}

/// Writes a GTID as its number and an index into the few distinct prefixes.
#[derive(Default)]
pub struct HeaderCodec {
    prefixes: IndexSet<Option<Gtid>>,
}

impl HeaderCodec {
    pub fn put(&mut self, trx: &TransactionHeader, out: &mut Vec<u8>) {
        let filter = trx.filtered.map_or(0, |filter| filter as u8 + 1);
        out.put_u8(u8::from(trx.predecessor.is_some()) | filter << 1);
        for id in std::iter::once(&trx.id).chain(&trx.predecessor) {
            let mut prefix = id.gtid;
            let number = prefix
                .as_mut()
                .map_or(0, |gtid| std::mem::take(number(gtid)));
            out.put_u32(self.prefixes.insert_full(prefix).0 as u32);
            out.put_u64(number);
            out.put_u32(id.start.file);
            out.put_u64(id.start.offset);
        }
    }

    pub fn get(&self, input: &mut impl Buf) -> TransactionHeader {
        let flags = input.get_u8();
        let mut id = || {
            let mut gtid = self.prefixes[input.get_u32() as usize];
            let value = input.get_u64();
            if let Some(gtid) = &mut gtid {
                *number(gtid) = value;
            }
            let (file, offset) = (input.get_u32(), input.get_u64());
            let start = BinlogOffset { file, offset };
            TransactionId { start, gtid }
        };
        TransactionHeader {
            id: id(),
            predecessor: (flags & 1 != 0).then(id),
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
    fn predecessors_stay_in_their_domain_and_headers_survive_packing() {
        let mut header_builder = HeaderBuilder::new(2);
        let gtids = ["0-1-1", "5-1-1", "0-1-2", "0-1-3", "0-2-3"];
        let headers: Vec<TransactionHeader> = (4..)
            .zip(gtids)
            .map(|(offset, gtid)| {
                let id = TransactionId {
                    start: BinlogOffset { file: 1, offset },
                    gtid: gtid.parse().ok(),
                };
                let trx = header_builder.peek(id, Filter::ALL.get(offset as usize - 3).copied());
                header_builder.push(id);
                trx
            })
            .collect();
        let predecessors: Vec<_> = headers.iter().map(|trx| trx.predecessor).collect();
        let (first, third) = (Some(headers[0].id), Some(headers[2].id));
        assert_eq!(predecessors, [None, None, None, first, third]);

        let mut codec = HeaderCodec::default();
        for trx in headers {
            let mut packed = Vec::new();
            codec.put(&trx, &mut packed);
            assert_eq!(codec.get(&mut packed.as_slice()), trx);
        }
    }
}
