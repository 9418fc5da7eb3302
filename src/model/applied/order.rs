//! Where MariaDB's GTIDs stand in the binlog.
//!
//! A replica records one GTID per domain: the last that it applied. Without `gtid_strict_mode`
//! sequence numbers may fall or repeat, so they give an order only where the binlog shows them to.

use std::collections::BTreeMap;

use protocol::MariaDbGtid;

use super::{ApplyState, BinlogOffset};

/// The GTIDs of one unbroken stretch of the binlog, from the replica's position on.
#[derive(Clone, Debug, Default)]
pub struct GtidOrder {
    start: BinlogOffset,
    read_until: BinlogOffset,
    domains: BTreeMap<u32, Domain>,
}

/// Where a replica stood in one domain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DomainPosition {
    pub last_applied: Option<MariaDbGtid>,
    /// The domain's transactions before this place are applied, and the others are not.
    pub first_pending: BinlogOffset,
}

#[derive(Clone, Debug, Default)]
struct Domain {
    position: DomainPosition,
    /// Where each run of rising sequence numbers begins. Under strict mode there is one.
    runs: Vec<BinlogOffset>,
    last_sequence: u64,
    origins: Vec<ServerRun>,
}

/// Rising numbers of one server. A server whose own numbers fall gets another of these.
#[derive(Clone, Debug)]
struct ServerRun {
    server_id: u32,
    spans: Vec<Span>,
}

/// Consecutive numbers that one server has in one run.
#[derive(Clone, Copy, Debug)]
struct Span {
    first: Rank,
    last: u64,
}

/// Sorts as the binlog does. The least is the place before the first pending transaction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    run: usize,
    sequence: u64,
}

impl GtidOrder {
    /// Everything before `start` is applied.
    pub fn new(start: BinlogOffset, positions: BTreeMap<u32, DomainPosition>) -> Self {
        let domain = |position| Domain {
            position,
            ..Domain::default()
        };
        let domains = positions.into_iter().map(|(id, at)| (id, domain(at)));
        Self {
            start,
            read_until: start,
            domains: domains.collect(),
        }
    }

    /// Takes the transactions in binlog order. One that it has had before changes nothing.
    pub fn push(&mut self, start: BinlogOffset, gtid: MariaDbGtid) {
        if self.has_passed(start) {
            return;
        }
        self.read_until = BinlogOffset {
            offset: start.offset + 1,
            ..start
        };
        let domain = self.domains.entry(gtid.domain).or_default();
        if start >= domain.position.first_pending {
            domain.push(start, gtid);
        }
    }

    /// Notes that every transaction before this place has been pushed.
    pub fn reach(&mut self, place: BinlogOffset) {
        self.read_until = self.read_until.max(place);
    }

    pub fn has_read(&self, place: BinlogOffset) -> bool {
        place <= self.read_until
    }

    /// Whether the transaction that starts here has been pushed.
    pub fn has_passed(&self, start: BinlogOffset) -> bool {
        start < self.read_until
    }

    /// Whether the transaction was applied when this order was begun.
    pub fn is_before_start(&self, start: BinlogOffset, domain: u32) -> bool {
        let domain = self.domains.get(&domain);
        start < self.start || domain.is_some_and(|domain| start < domain.position.first_pending)
    }

    /// How far a replica whose last GTID in the domain is `last` has got with a transaction.
    /// `None` if `last` has not been seen, and in doubt between two places that have that GTID.
    pub fn apply_state(
        &self,
        start: BinlogOffset,
        gtid: MariaDbGtid,
        last: Option<MariaDbGtid>,
    ) -> Option<ApplyState> {
        let is_below = |last: MariaDbGtid| gtid.sequence <= last.sequence;
        if self.is_before_start(start, gtid.domain)
            || (mutant!(SequenceNumberAlone) && last.is_some_and(is_below))
        {
            return Some(ApplyState::Applied);
        }
        let unseen = Domain::default();
        let domain = self.domains.get(&gtid.domain).unwrap_or(&unseen);
        let (earliest, latest) = domain.find(last)?;
        let rank = Rank {
            run: match self.has_passed(start) {
                true => domain.runs.partition_point(|run| *run <= start),
                false => usize::MAX,
            },
            sequence: gtid.sequence,
        };
        Some(if rank <= earliest {
            ApplyState::Applied
        } else if rank <= latest {
            ApplyState::InDoubt
        } else {
            ApplyState::Pending
        })
    }

    pub fn is_ambiguous(&self, gtid: MariaDbGtid) -> bool {
        let domain = self.domains.get(&gtid.domain);
        let places = domain.and_then(|domain| domain.find(Some(gtid)));
        places.is_some_and(|(earliest, latest)| earliest != latest)
    }

    pub fn holds(&self, gtid: MariaDbGtid) -> bool {
        let domain = self.domains.get(&gtid.domain);
        domain.is_some_and(|domain| domain.find(Some(gtid)).is_some())
    }

    /// Whether the replica's last GTID in each domain of this binlog has been seen.
    pub fn has_seen(&self, last: impl Fn(u32) -> Option<MariaDbGtid>) -> bool {
        let mut domains = self.domains.iter();
        domains.all(|(&id, domain)| domain.find(last(id)).is_some())
    }
}

impl Domain {
    fn push(&mut self, start: BinlogOffset, gtid: MariaDbGtid) {
        let sequence = gtid.sequence;
        if self.runs.is_empty() || sequence <= self.last_sequence {
            self.runs.push(start);
        }
        self.last_sequence = sequence;
        let run = self.runs.len();
        let span = Span {
            first: Rank { run, sequence },
            last: sequence,
        };
        let spans = (self.origins.iter_mut())
            .rfind(|origin| origin.server_id == gtid.server_id)
            .map(|origin| &mut origin.spans)
            .filter(|spans| spans.last().is_some_and(|last| last.last < sequence));
        // A number that it left out may be that of a GTID somewhere else.
        let is_continued = |last: &&mut Span| {
            last.first.run == run && (last.last + 1 == sequence || mutant!(UnloggedGtids))
        };
        match spans {
            Some(spans) => match spans.last_mut().filter(is_continued) {
                Some(last) => last.last = sequence,
                None => spans.push(span),
            },
            None => self.origins.push(ServerRun {
                server_id: gtid.server_id,
                spans: vec![span],
            }),
        }
    }

    /// The first and the last place that a GTID may stand for.
    fn find(&self, gtid: Option<MariaDbGtid>) -> Option<(Rank, Rank)> {
        let in_origin = |origin: &ServerRun| {
            let sequence = gtid.filter(|it| it.server_id == origin.server_id)?.sequence;
            let index = origin.spans.partition_point(|span| span.last < sequence);
            let first = origin.spans.get(index)?.first;
            (first.sequence <= sequence).then_some(Rank { sequence, ..first })
        };
        let unmoved = (gtid == self.position.last_applied).then(Rank::default);
        let mut ranks = unmoved
            .into_iter()
            .chain(self.origins.iter().filter_map(in_origin));
        let earliest = ranks.next()?;
        Some((earliest, ranks.last().unwrap_or(earliest)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(index: usize) -> BinlogOffset {
        let offset = 100 * index as u64;
        BinlogOffset { file: 1, offset }
    }

    /// Whatever the numbers do, a certain answer is the true one, and only a number that a server
    /// has used twice, or has gone back to, leaves a doubt.
    #[test]
    fn a_certain_answer_is_the_order_of_the_binlog() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let may_fall = random.bool();
            let mut highest = [0, 50, 20];
            let mut log = Vec::new();
            for _ in 0..40 {
                let server = random.usize(..3);
                highest[server] += random.u64(1..3);
                log.push(MariaDbGtid {
                    domain: 0,
                    server_id: server as u32,
                    sequence: match may_fall && random.u8(..8) == 0 {
                        true => random.u64(1..=highest[server]),
                        false => highest[server],
                    },
                });
            }
            let position = DomainPosition {
                last_applied: Some(log[9]),
                first_pending: place(10),
            };
            let mut order = GtidOrder::new(place(5), [(0, position)].into());
            (0..40).for_each(|index| order.push(place(index), log[index]));

            for last in 9..40 {
                for index in 0..40 {
                    let truth = match index <= last {
                        true => ApplyState::Applied,
                        false => ApplyState::Pending,
                    };
                    let answer = order.apply_state(place(index), log[index], Some(log[last]));
                    assert!(
                        answer == Some(truth) || (may_fall && answer == Some(ApplyState::InDoubt)),
                        "seed {seed}: {index} at {last} is {answer:?}"
                    );
                }
            }
            assert!(order.has_seen(|_| Some(log[20])));
            assert!(!order.has_seen(|_| "0-9-1".parse().ok()));
        }
    }
}
