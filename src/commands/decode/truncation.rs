//! Finds what is missing from a file whose every event is sound.

use anyhow::{Result, bail};
use protocol::{Decoder, Event, EventType, Header, Position};
use tracing::warn;

use crate::model::series;

/// Flags the format description of a relay log.
const RELAY_LOG: u16 = 0x40;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Kind {
    #[default]
    Unknown,
    /// It may end anywhere, and its events state the source's offsets.
    RelayLog,
    /// The server was still writing it.
    InUse,
    Closed,
}

/// The state of one file.
#[derive(Clone, Copy, Default)]
pub struct TruncationCheck {
    kind: Kind,
    latest: EventType,
    is_displaced: bool,
    is_fork: bool,
}

impl TruncationCheck {
    /// `None` until the file's first event has told its kind.
    pub fn fork(&self) -> Option<Self> {
        (self.kind != Kind::Unknown).then_some(Self {
            is_fork: true,
            ..*self
        })
    }

    /// False if the fork has something new to warn of.
    pub fn can_join(&self, later: &Self) -> bool {
        self.is_displaced || !later.is_displaced
    }

    pub fn join(&mut self, later: Self) {
        self.latest = later.latest;
    }

    #[inline(always)]
    pub fn event(&mut self, event: &Event) {
        let header = event.header();
        self.latest = header.event_type;
        let is_elsewhere = header.log_pos != event.end() as u32 && header.log_pos != 0;
        if is_elsewhere || self.kind == Kind::Unknown {
            self.inspect(event, is_elsewhere);
        }
    }

    fn inspect(&mut self, event: &Event, is_elsewhere: bool) {
        let header = event.header();
        if self.kind == Kind::Unknown {
            self.kind = match header.flags {
                flags if flags & RELAY_LOG != 0 => Kind::RelayLog,
                flags if flags & Header::IN_USE != 0 => Kind::InUse,
                _ => Kind::Closed,
            };
        }
        let is_counted = self.kind != Kind::RelayLog && !event.is_inner();
        if is_elsewhere
            && is_counted
            && !std::mem::replace(&mut self.is_displaced, true)
            && !self.is_fork
        {
            warn!(
                "{}: this event was written to end at {}, not {}, so events are missing or added \
                 before it; the offsets shown are those in this file",
                event.start_position(),
                header.log_pos,
                event.end()
            );
        }
    }

    /// Judges a file that has been read to its end.
    pub fn finish(self, decoder: &Decoder) -> Result<()> {
        let end = decoder.position();
        match (self.kind, self.latest, decoder.open_transaction()) {
            (Kind::Unknown, ..) => bail!("{end}: truncated: the file ends before its first event"),
            (Kind::RelayLog | Kind::InUse, ..) | (_, EventType::ROTATE | EventType::STOP, _) => {}
            // Crash recovery closes a file without one, and files that end with a `BEGIN` occur.
            (.., None) | (_, EventType::QUERY, _) => warn!(
                "{end}: the file has no closing event: it was cut short, or its server crashed"
            ),
            (.., Some(open)) => bail!(
                "{end}: truncated: the file ends inside the transaction that begins at {}",
                open.start
            ),
        }
        Ok(())
    }
}

/// Describes neighbours from one series whose numbers do not follow each other.
pub fn gaps<'a>(names: impl Iterator<Item = &'a str> + Clone) -> impl Iterator<Item = String> {
    names
        .clone()
        .zip(names.skip(1))
        .filter_map(|(before, after)| {
            let [one, next] = [before, after].map(|name| Position::new(name, 0).file_number());
            let is_gap =
                one > 0 && series(before) == series(after) && next.checked_sub(one) != Some(1);
            is_gap.then(|| {
                format!("{after} does not follow {before}: files are missing or out of order")
            })
        })
}
