//! Keeps one stop of the applier from being told twice, from its log and from its status.

use std::collections::VecDeque;

use crate::suspects::error_log::{ApplierAction, ErrorRecord};

/// The two accounts of a stop come close together.
const REMEMBERED: usize = 256;

#[derive(Default)]
pub struct ReportedStops(VecDeque<ReportedStop>);

struct ReportedStop {
    error: ErrorRecord,
    what: String,
    is_in_status: bool,
    is_in_log: bool,
}

impl ReportedStops {
    /// False if `what` has been said of the same stop.
    pub fn is_news(&mut self, error: &ErrorRecord, what: &str) -> bool {
        if error.outcome != ApplierAction::Stopped {
            return true;
        }
        let from_status = error.is_from_status();
        let from_log = !from_status && !error.is_pasted;
        // Two statuses, or two log records, that give no place may be of different events.
        let is_same = |reported: &&mut ReportedStop| {
            let is_other_view =
                !(from_status && reported.is_in_status || from_log && reported.is_in_log);
            let is_placed = error.locates_event() && reported.error.locates_event();
            reported.what == what
                && reported.error.may_be_same_stop(error)
                && (is_other_view || is_placed)
        };
        if let Some(reported) = self.0.iter_mut().rev().find(is_same) {
            reported.is_in_status |= from_status;
            reported.is_in_log |= from_log;
            if from_log {
                reported.error = error.clone();
            }
            return false;
        }
        if self.0.len() == REMEMBERED {
            self.0.pop_front();
        }
        self.0.push_back(ReportedStop {
            error: error.clone(),
            what: what.to_owned(),
            is_in_status: from_status,
            is_in_log: from_log,
        });
        true
    }

    /// Whether this only repeats what has been said of the stop in the replica's status.
    pub fn is_repeated_by(&self, text: &str) -> bool {
        let mut current = self.0.iter().filter(|reported| reported.is_in_status);
        current.any(|reported| text.ends_with(&reported.what))
    }
}
