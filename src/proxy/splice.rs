//! Puts a patch into a transaction, and keeps the replica's positions true afterwards.

use bytes::Bytes;
use protocol::{Body, Encoder, ErrorKind, Event, Gtid, Outcome};

use super::relay::{Completeness, Transaction};

/// In the flags of MariaDB's GTID event.
const PREPARES_XA: u8 = 0x40;
const GTID_FLAGS_OFFSET: usize = 12;

/// An encoder for events that join this transaction, or why none may.
pub fn encoder_for(transaction: &Transaction) -> Result<Encoder, &'static str> {
    let is_xa = |event: &Event| match transaction.gtid {
        Some(Gtid::MariaDb(_)) if event.begins().is_some() => {
            (event.data().get(GTID_FLAGS_OFFSET)).is_some_and(|flags| flags & PREPARES_XA != 0)
        }
        _ => memchr::memmem::find(event.data(), b"\0XA START ").is_some(),
    };
    let events = &transaction.events;
    let commits = match transaction.outcome() {
        Some(outcome) => *outcome == Outcome::Commit,
        None => {
            transaction.extent == Completeness::Head && !events[..opening(events)].iter().any(is_xa)
        }
    };
    if !commits || transaction.gtid.is_none() {
        return Err(
            "its transaction has no GTID, is an XA transaction or does not commit, so no repair \
             can be added to it; use --repair-on local",
        );
    }
    if transaction.is_partly_sent {
        return Err(
            "the replica already has a part of its transaction; stop and start both replication threads",
        );
    }
    let mut encoder = Encoder::new(transaction.format.clone(), transaction.origin());
    encoder.timestamp = events.first().map_or(0, |first| first.header().timestamp);
    Ok(encoder)
}

/// How many events come before the transaction's first statement.
fn opening(events: &[Event]) -> usize {
    let opens = |event: &&Event| matches!(event.body(), Body::Boundary | Body::Payload);
    events.iter().take_while(opens).count()
}

/// Rewrites one transaction, whose later events may be yet to come.
pub struct Splice {
    encoder: Encoder,
    source_id: u32,
}

impl Splice {
    /// Returns the events that stand for `transaction`, as far as it has arrived.
    pub fn begin(
        transaction: &Transaction,
        patch: Vec<Bytes>,
        source_id: u32,
    ) -> Result<(Self, Vec<Bytes>), ErrorKind> {
        let encoder = encoder_for(transaction).map_err(ErrorKind::Unencodable)?;
        let mut splice = Self { encoder, source_id };
        let (head, body) = transaction.events.split_at(opening(&transaction.events));
        let mut out = Vec::new();
        head.iter()
            .try_for_each(|event| splice.copy(event, &mut out))?;
        out.extend(patch);
        body.iter()
            .try_for_each(|event| splice.copy(event, &mut out))?;

        let (Some(gtid_event), [first, following @ ..]) = (head.first(), &mut out[..]) else {
            return Err(ErrorKind::Malformed("transaction"));
        };
        match transaction.gtid {
            // Its own commit group keeps later transactions from running beside the patch.
            Some(Gtid::MariaDb(gtid)) => {
                let id = 1 << 63 | gtid.sequence;
                *first = splice.encoder.gtid_with_commit_id(gtid_event, id)?.into();
            }
            _ if transaction.extent == Completeness::Whole => {
                let length = following.iter().map(|event| event.len() as u64).sum();
                *first = splice.encoder.gtid_with_length(gtid_event, length)?.into();
            }
            // The length is not known yet, and a replica does not rely on it.
            _ => {}
        }
        if let Some(last) = body.last() {
            splice.close_after(last, &mut out)?;
        }
        Ok((splice, out))
    }

    /// The events that stand for the transaction's next one.
    pub fn more(&mut self, event: &Event) -> Result<Vec<Bytes>, ErrorKind> {
        let mut out = Vec::new();
        self.copy(event, &mut out)?;
        self.close_after(event, &mut out)?;
        Ok(out)
    }

    fn copy(&mut self, event: &Event, out: &mut Vec<Bytes>) -> Result<(), ErrorKind> {
        match event.body() {
            // A heartbeat would name a position behind the one that the replica has counted up to.
            Body::Payload | Body::Heartbeat(_) => {}
            _ if event.is_inner() => {
                self.encoder.log_pos = event.end() as u32;
                out.push(self.encoder.copy(event)?.into());
            }
            _ => out.push(event.raw_bytes()),
        }
        Ok(())
    }

    /// The replica adds up the lengths of events, so it is told where it really is. On MySQL this
    /// also makes later transactions wait for the patched one.
    fn close_after(&mut self, event: &Event, out: &mut Vec<Bytes>) -> Result<(), ErrorKind> {
        if event.ends().is_some() {
            self.encoder.server_id = self.source_id;
            out.push(self.encoder.rotate(&event.end_position())?.into());
            out.push(self.encoder.format_description()?.into());
        }
        Ok(())
    }
}
