//! Relates the times in the replica's log to those in the source's binlog.

use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

#[derive(Clone, Copy, Debug)]
pub struct ServerClock {
    /// Our own time when the server was asked for its.
    pub read_at: Timestamp,
    pub ahead: SignedDuration,
    /// Its host's time zone, today.
    pub offset: Offset,
    /// How far daylight saving time has put that zone ahead.
    pub daylight_saving: SignedDuration,
}

#[derive(Clone, Debug)]
pub struct Clocks {
    /// The zone of the times in MariaDB's log: its host's, at today's offset.
    pub log_zone: TimeZone,
    /// Seconds by which the source's clock is ahead of the replica's.
    pub source_ahead: i64,
    replica: ServerClock,
}

impl Clocks {
    pub fn new(source: ServerClock, replica: ServerClock) -> Self {
        Self {
            log_zone: TimeZone::fixed(replica.offset),
            source_ahead: (source.ahead - replica.ahead).as_secs_f64().round() as i64,
            replica,
        }
    }

    /// The latest time, on the source's clock, at which something that the replica logged can have
    /// happened. `is_local` says that the record named no zone.
    pub fn latest(&self, logged: Timestamp, is_local: bool) -> i64 {
        const ROUNDING: i64 = 1;
        // Daylight saving time may have begun since an older record was written.
        let is_old = self.replica.read_at.duration_since(logged) > SignedDuration::from_mins(30);
        let shift = match is_local && is_old {
            true => self.replica.daylight_saving.as_secs(),
            false => 0,
        };
        logged.as_second() + self.source_ahead + shift + ROUNDING
    }
}
