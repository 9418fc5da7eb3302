//! The units in which the stream is checked and passed on.

use std::sync::Arc;

use bytes::Bytes;
use protocol::{Event, FormatDescription, Gtid, Outcome, Position};

use crate::model::Filters;

pub enum Piece {
    /// An event between transactions.
    Loose(Bytes),
    Transaction(Transaction),
    /// More of the transaction that came last, which was an [`Completeness::Head`].
    More {
        event: Box<Event>,
        is_last: bool,
    },
    /// An event that cannot be read, for this reason. The replica may know better.
    Unread(Bytes, Arc<str>),
    /// The payload with which the source ended the dump.
    End(Bytes),
}

pub struct Transaction {
    pub start: Position,
    pub gtid: Option<Gtid>,
    /// Those of a compressed transaction come twice: as the payload, and as its inner events.
    pub events: Vec<Event>,
    pub extent: Completeness,
    /// The replica has its first events from an earlier dump, and will skip as many.
    pub is_partly_sent: bool,
    pub format: Arc<FormatDescription>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completeness {
    Whole,
    /// It is too large to hold, and these are its first events.
    Head,
    /// Its end is missing, as after a crash of the source, or cannot be read.
    Torn,
}

impl Transaction {
    /// The events as the source sent them.
    pub fn originals(&self) -> impl Iterator<Item = Bytes> {
        let sent = self.events.iter().filter(|event| !event.is_inner());
        sent.map(Event::raw_bytes)
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        self.events.last()?.ends()
    }

    /// The server that first logged it.
    pub fn origin(&self) -> u32 {
        (self.events.first()).map_or(0, |first| first.header().server_id)
    }

    pub fn is_replicated(&self, filters: &Filters) -> bool {
        let first = self.events.first();
        first.is_none_or(|first| filters.against(first.header(), self.domain()).is_none())
    }

    pub fn domain(&self) -> Option<u32> {
        match self.gtid? {
            Gtid::MariaDb(gtid) => Some(gtid.domain),
            Gtid::MySql(_) => None,
        }
    }
}
