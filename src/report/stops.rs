//! Keeps one stop of the applier from being told twice, from its log and from its status.

use std::collections::VecDeque;

use crate::suspects::error_log::{ErrorRecord, Outcome};

/// The two accounts of a stop come close together.
const REMEMBERED: usize = 256;

#[derive(Default)]
pub struct ToldStops(VecDeque<Told>);

struct Told {
    error: ErrorRecord,
    what: String,
    is_in_status: bool,
    is_in_log: bool,
}

impl ToldStops {
    /// False if `what` has been said of the same stop.
    pub fn is_news(&mut self, error: &ErrorRecord, what: &str) -> bool {
        if error.outcome != Outcome::Stopped {
            return true;
        }
        let from_status = error.is_from_status();
        let from_log = !from_status && !error.is_pasted;
        // Two statuses, or two log records, that give no place may be of different events.
        let is_same = |told: &&mut Told| {
            let is_other_view = !(from_status && told.is_in_status || from_log && told.is_in_log);
            let is_placed = error.locates_event() && told.error.locates_event();
            told.what == what && told.error.may_be_same_stop(error) && (is_other_view || is_placed)
        };
        if let Some(told) = self.0.iter_mut().rev().find(is_same) {
            told.is_in_status |= from_status;
            told.is_in_log |= from_log;
            if from_log {
                told.error = error.clone();
            }
            return false;
        }
        if self.0.len() == REMEMBERED {
            self.0.pop_front();
        }
        self.0.push_back(Told {
            error: error.clone(),
            what: what.to_owned(),
            is_in_status: from_status,
            is_in_log: from_log,
        });
        true
    }

    /// Whether this only repeats what has been said of the stop in the replica's status.
    pub fn is_repeated_by(&self, text: &str) -> bool {
        let mut current = self.0.iter().filter(|told| told.is_in_status);
        current.any(|told| text.ends_with(&told.what))
    }
}
