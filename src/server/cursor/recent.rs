//! The latest events of a dump, and some transaction boundaries before them.

use std::collections::VecDeque;

use protocol::{Body, Event, EventType, Gtid, Position};

use super::head::Head;
use crate::model::{BinlogOffset, series};

/// A transaction up to this size can be wound back without asking the source.
const TRANSACTION_BYTES: usize = 8 << 20;
const RECEIVE_BUFFER_BYTES: usize = 128 << 10;
const LANDMARK_SPACING: u64 = 1 << 20;
const MAX_LANDMARKS: usize = 16_384;

struct CachedEvent {
    event: Event,
    /// Where its transaction starts, or the gap between transactions that it lies in.
    place: BinlogOffset,
    /// The memory that it pins, with that of the events left out before it.
    weight: usize,
}

#[derive(Default)]
pub struct RecentEvents {
    /// How many bytes of finished transactions are kept.
    pub retention: usize,
    head: Head,
    kept: VecDeque<CachedEvent>,
    kept_bytes: usize,
    left_out_bytes: usize,
    /// `kept` holds every event from this place on.
    kept_since: BinlogOffset,
    /// How many of the last kept events the reader has yet to see.
    unread: usize,
    /// Transaction boundaries of the stretch that has been covered.
    landmarks: VecDeque<Position>,
}

fn is_heartbeat(event: &Event) -> bool {
    // Only these can be, and the body of a statement is parsed anew each time.
    matches!(
        event.header().event_type,
        EventType::HEARTBEAT | EventType::HEARTBEAT_V2
    ) && matches!(event.body(), Body::Heartbeat(_))
}

impl RecentEvents {
    /// How far the events have got.
    pub fn head(&self) -> &Head {
        &self.head
    }

    pub fn set_head(&mut self, head: Head) {
        self.head = head;
    }

    pub fn clear(&mut self) {
        self.kept.clear();
        (self.kept_bytes, self.unread) = (0, 0);
    }

    /// The next event will come from there.
    pub fn begin_at(&mut self, head: Head) {
        self.clear();
        let start = head.position();
        self.landmarks.retain(|landmark| *landmark < start);
        (self.kept_since, self.head) = (head.place, head);
    }

    /// Has the reader go on from a transaction boundary, if all events from there are kept.
    pub fn go_to(&mut self, to: &Position) -> bool {
        let place = BinlogOffset::from(to);
        let is_kept = series(&to.file) == series(&self.head.file)
            && (self.kept_since..=self.head.place).contains(&place);
        if is_kept {
            self.unread = self.kept.len() - self.kept.partition_point(|kept| kept.place < place);
        }
        is_kept
    }

    pub fn skip_to_head(&mut self) -> Head {
        self.unread = 0;
        self.head.clone()
    }

    pub fn has_unread(&self) -> bool {
        self.unread > 0
    }

    /// There must be one.
    pub fn take_unread(&mut self) -> &Event {
        self.unread -= 1;
        &self.kept[self.kept.len() - self.unread - 1].event
    }

    #[inline]
    pub fn ends_with_heartbeat(&self) -> bool {
        self.kept
            .back()
            .is_some_and(|last| is_heartbeat(&last.event))
    }

    /// Takes every event in order, and keeps those that bear on data or on position.
    pub fn push(&mut self, event: &Event) {
        let is_filler = matches!(
            event.body(),
            Body::TableMap(_) | Body::Annotation(_) | Body::Payload | Body::Other | Body::Boundary
        );
        let before = self.head.place;
        self.head.pass(event);
        if is_filler && self.head.in_transaction && event.begins().is_none() {
            self.left_out_bytes += event.raw().len();
            return;
        }
        // Of an idle source's heartbeats, only the latest says anything.
        if is_heartbeat(event)
            && let Some(earlier) = self.kept.pop_back_if(|last| is_heartbeat(&last.event))
        {
            self.kept_bytes -= earlier.weight;
            // It took room in a receive buffer that other events keep alive.
            self.left_out_bytes +=
                (earlier.weight - size_of::<CachedEvent>()).min(RECEIVE_BUFFER_BYTES);
        }
        let place = event
            .transaction()
            .map_or(before, |transaction| BinlogOffset {
                offset: transaction.start,
                ..self.head.place
            });
        self.keep(event.clone(), place);
        self.note_landmark();
    }

    pub fn keep(&mut self, event: Event, place: BinlogOffset) {
        let weight =
            size_of::<CachedEvent>() + event.raw().len() + std::mem::take(&mut self.left_out_bytes);
        self.kept_bytes += weight;
        self.kept.push_back(CachedEvent {
            event,
            place,
            weight,
        });
        self.unread += 1;
        self.forget_old(place);
    }

    fn forget_old(&mut self, current: BinlogOffset) {
        while self.kept.len() > self.unread {
            let oldest = &self.kept[0];
            let is_current = oldest.place == current;
            let allowance = self
                .retention
                .max(if is_current { TRANSACTION_BYTES } else { 0 });
            if self.kept_bytes <= allowance {
                return;
            }
            self.kept_bytes -= oldest.weight;
            self.kept_since = BinlogOffset {
                offset: oldest.place.offset + 1,
                ..oldest.place
            };
            self.kept.pop_front();
        }
    }

    pub fn is_about_to_forget(&self, place: BinlogOffset) -> bool {
        let old = self.kept.get(self.kept.len() / 8);
        self.kept_bytes > self.retention - self.retention / 8
            && self.kept_since <= place
            && old.is_some_and(|old| old.place >= place)
    }

    fn note_landmark(&mut self) {
        let is_far = |last: &Position| {
            self.head.place.offset >= last.offset + LANDMARK_SPACING || last.file != self.head.file
        };
        if self.landmarks.back().is_none_or(is_far) {
            if self.landmarks.len() == MAX_LANDMARKS {
                self.landmarks.pop_front();
            }
            self.landmarks.push_back(self.head.position());
        }
    }

    pub fn boundary_before(&self, end: &Position) -> Position {
        let place = BinlogOffset::from(end);
        let earlier = self.kept.partition_point(|kept| kept.place < place);
        let recent = earlier
            .checked_sub(1)
            .map(|last| &self.kept[last])
            .filter(|kept| kept.place >= self.kept_since && kept.place.file == place.file)
            .map(|kept| kept.place.offset);
        let landmark = || {
            let mut latest_first = self.landmarks.iter().rev();
            let landmark = latest_first.find(|landmark| *landmark < end)?;
            (landmark.file == end.file).then_some(landmark.offset)
        };
        let offset = recent.or_else(landmark).unwrap_or(Position::FIRST_EVENT);
        Position::new(end.file.clone(), offset)
    }

    pub fn find(&self, gtid: Gtid) -> Option<Position> {
        let mut latest_first = self.kept.iter().rev().map(|kept| &kept.event);
        latest_first.find_map(|event| {
            let transaction = event.begins().filter(|found| found.gtid == Some(gtid))?;
            Some(Position::new(event.file().clone(), transaction.start))
        })
    }
}
