//! The bounds that an operator puts on a run.

use std::fmt;
use std::num::NonZeroU32;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// A paced transaction holds about this fraction of a second's rows.
const TRANSACTIONS_PER_SECOND: u32 = 10;

#[derive(Clone, Debug, Default)]
pub struct Limits {
    pub max_rows: Option<u64>,
    /// Rows a second.
    pub max_rate: Option<NonZeroU32>,
    pub run_time: Option<Duration>,
    pub meter: Meter,
}

/// What a run has used up. Clones share it, so it outlasts an engine that is replaced.
#[derive(Clone, Debug, Default)]
pub struct Meter(Arc<Mutex<Used>>);

#[derive(Debug, Default)]
struct Used {
    rows: u64,
    next_write: Option<Instant>,
    is_timed: bool,
    reached: Option<Limit>,
}

/// The limit that ended a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    Rows { max: u64, written: u64, more: u64 },
    RunTime,
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rows { max, written, more } => write!(
                f,
                "the run stopped at --max-rows {max}: it had written {written} rows, and found at \
                 least {more} more; see them with --dry-run, then raise the limit"
            ),
            Self::RunTime => f.write_str("the run stopped at --run-time; run again to finish it"),
        }
    }
}

impl Limits {
    pub fn reached(&self) -> Option<Limit> {
        self.used().reached
    }

    /// Cancels `stop` when the run time is up, counted from the first call.
    pub fn start_clock(&self, stop: &CancellationToken) {
        let Some(run_time) = self.run_time else {
            return;
        };
        if std::mem::replace(&mut self.used().is_timed, true) {
            return;
        }
        let (limits, stop) = (self.clone(), stop.clone());
        tokio::spawn(async move {
            let wait = stop.run_until_cancelled(tokio::time::sleep(run_time));
            if wait.await.is_some() {
                limits.used().reached.get_or_insert(Limit::RunTime);
                stop.cancel();
            }
        });
    }

    /// Fails if so many more rows would pass `--max-rows`.
    pub(super) fn admit(&self, more: usize) -> Result<(), Limit> {
        let mut used = self.used();
        let (written, more) = (used.rows, more as u64);
        match self.max_rows.filter(|max| written + more > *max) {
            Some(max) => Err(*used.reached.insert(Limit::Rows { max, written, more })),
            None => Ok(()),
        }
    }

    /// The most rows that one transaction should hold for the rate to be even.
    pub(super) fn transaction_rows(&self) -> usize {
        self.max_rate.map_or(usize::MAX, |rate| {
            (rate.get() / TRANSACTIONS_PER_SECOND).max(1) as usize
        })
    }

    /// Waits until the rate allows another write.
    pub(super) async fn pace(&self) {
        let next_write = self.used().next_write;
        if let Some(instant) = next_write {
            tokio::time::sleep_until(instant).await;
        }
    }

    pub(super) fn count_write(&self, began: Instant, rows: usize) {
        let mut used = self.used();
        used.rows += rows as u64;
        used.next_write = self
            .max_rate
            .map(|rate| began + Duration::from_secs(rows as u64) / rate.get());
    }

    fn used(&self) -> MutexGuard<'_, Used> {
        self.meter.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clones_share_the_cap_and_each_write_delays_the_next() {
        let limits = Limits {
            max_rows: Some(10),
            max_rate: NonZeroU32::new(4),
            ..Limits::default()
        };
        let began = Instant::now();
        limits.clone().count_write(began, 6);
        let delay = Duration::from_millis(1500);
        assert_eq!(limits.used().next_write, Some(began + delay));
        assert_eq!(limits.transaction_rows(), 1);

        assert_eq!((limits.admit(4), limits.reached()), (Ok(()), None));
        let limit = Limit::Rows {
            max: 10,
            written: 6,
            more: 5,
        };
        assert_eq!(limits.admit(5), Err(limit));
        assert_eq!(limits.reached(), Some(limit));
    }
}
