//! Groups the events of a dump into transactions. No event is lost, whatever it holds.

use std::sync::Arc;

use bytes::Bytes;
use protocol::{Body, Decoder, Event, EventType, Header};

use super::{Completeness, Piece, Transaction};

/// A transaction that takes more memory than this is passed on as it arrives.
const MOST_HELD: usize = 16 << 20;
const RESUMED: &str = "the replica resumed in the middle of a transaction";

enum State {
    /// Nothing is decoded until a transaction begins. A file/position replica can ask for the
    /// middle of one, whose table maps are then missing.
    Seeking(Arc<str>),
    Between,
    Holding(Transaction, usize),
    Passing,
}

pub struct Assembler {
    decoder: Decoder,
    state: State,
    /// The latest rotation and format description, from which a new decoder can take over.
    rotation: Option<Bytes>,
    format: Option<Bytes>,
    pieces: Vec<Piece>,
    /// The memory that `pieces` takes.
    weight: usize,
}

impl Assembler {
    pub fn new() -> Self {
        Self {
            decoder: Decoder::for_dump(),
            state: State::Seeking(RESUMED.into()),
            rotation: None,
            format: None,
            pieces: Vec::new(),
            weight: 0,
        }
    }

    /// Takes the next event. Call [`Self::step`] until it returns false.
    pub fn feed(&mut self, raw: Bytes) {
        let event_type = Header::parse(&raw).unwrap_or_default().event_type;
        match (&self.state, event_type) {
            (_, EventType::ROTATE) => self.rotation = Some(raw.clone()),
            (_, EventType::FORMAT_DESCRIPTION) => self.format = Some(raw.clone()),
            (State::Seeking(why), _) if !is_readable_alone(event_type) => {
                return self.push(raw.len(), Piece::Unread(raw, why.clone()));
            }
            _ => {}
        }
        self.decoder.feed(raw.clone().into());
        match self.decoder.advance() {
            Ok(true) => self.place(),
            Ok(false) => self.push(0, Piece::Loose(raw)),
            Err(error) => self.give_up(Some(raw), &error),
        }
    }

    /// Unpacks one more event of a compressed transaction, if there is one.
    pub fn step(&mut self) -> bool {
        match self.decoder.advance() {
            Ok(true) => self.place(),
            Ok(false) => return false,
            Err(error) => self.give_up(None, &error),
        }
        true
    }

    pub fn end(&mut self, payload: Bytes) {
        self.push(payload.len(), Piece::End(payload));
    }

    pub fn weight(&self) -> usize {
        self.weight
    }

    /// The pieces that are ready, and the memory that they take.
    pub fn take(&mut self) -> (Vec<Piece>, usize) {
        (
            std::mem::take(&mut self.pieces),
            std::mem::take(&mut self.weight),
        )
    }

    fn place(&mut self) {
        let event = self.decoder.event().clone();
        let weight = size_of::<Event>() + event.raw().len();
        // Only a crash of the source leaves a transaction open at the end of a file.
        let opens_file = matches!(event.body(), Body::Rotate(_) | Body::FormatDescription(_));
        if event.begins().is_some() || opens_file {
            self.release(Completeness::Torn);
        }
        if let (Some(begun), Some(format)) = (event.begins(), self.decoder.format()) {
            let transaction = Transaction {
                start: event.start_position(),
                gtid: begun.gtid,
                events: Vec::with_capacity(8),
                extent: Completeness::Whole,
                is_partly_sent: false,
                format: format.clone(),
            };
            self.state = State::Holding(transaction, 0);
        }
        let is_last = event.ends().is_some();
        match &mut self.state {
            State::Holding(transaction, held) => {
                transaction.events.push(event);
                *held += weight;
                if is_last {
                    self.release(Completeness::Whole);
                } else if *held > MOST_HELD {
                    self.release(Completeness::Head);
                }
            }
            State::Passing => {
                let event = Box::new(event);
                self.push(weight, Piece::More { event, is_last });
                if is_last {
                    self.state = State::Between;
                }
            }
            _ if event.is_inner() => {}
            _ => self.push(weight, Piece::Loose(event.raw_bytes())),
        }
    }

    /// Stops holding the open transaction, if there is one.
    fn release(&mut self, extent: Completeness) {
        let next = match (&self.state, extent) {
            (State::Seeking(_), _) => return,
            (_, Completeness::Head) => State::Passing,
            _ => State::Between,
        };
        if let State::Holding(transaction, held) = std::mem::replace(&mut self.state, next) {
            let transaction = Transaction {
                extent,
                ..transaction
            };
            self.push(held, Piece::Transaction(transaction));
        }
    }

    /// A decoder stays at its error, so a new one starts at the next transaction.
    fn give_up(&mut self, raw: Option<Bytes>, error: &protocol::Error) {
        self.release(Completeness::Torn);
        let why: Arc<str> = error.to_string().into();
        let raw = raw.unwrap_or_default();
        self.push(raw.len(), Piece::Unread(raw, why.clone()));
        self.state = State::Seeking(why);
        self.decoder = Decoder::for_dump();
        // Only a decoder without a format takes a rotation with or without a checksum.
        for known in [&self.rotation, &self.format].into_iter().flatten() {
            self.decoder.feed(known.clone().into());
            if self.decoder.advance().is_err() {
                self.decoder = Decoder::for_dump();
            }
        }
    }

    fn push(&mut self, weight: usize, piece: Piece) {
        self.weight += weight + size_of::<Piece>();
        self.pieces.push(piece);
    }
}

/// Whether an event of this type begins a transaction or stands between two.
fn is_readable_alone(event_type: EventType) -> bool {
    matches!(
        event_type,
        EventType::GTID
            | EventType::ANONYMOUS_GTID
            | EventType::TAGGED_GTID
            | EventType::MARIADB_GTID
            | EventType::HEARTBEAT
            | EventType::HEARTBEAT_V2
            | EventType::PREVIOUS_GTIDS
            | EventType::GTID_LIST
            | EventType::BINLOG_CHECKPOINT
            | EventType::START_ENCRYPTION
            | EventType::STOP
    )
}
