//! Keeps a process that runs for months from saying the same thing again and again.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::time::{Duration, Instant};

use super::Outcome;

/// When this much has been said, it is all forgotten and may be said once more.
const MOST_REMEMBERED: usize = 200_000;
/// How many subjects get a line for one cause in one period.
const LINES_PER_CAUSE: u32 = 20;
const PERIOD: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Novelty {
    /// Neither counted nor printed.
    Repeat,
    Fresh,
    /// Counted. The first of these is the moment to say that no more lines follow.
    OneTooMany,
    Surplus,
}

pub struct Repeats {
    hasher: RandomState,
    /// What each subject was last reported as.
    said: HashMap<u64, Outcome>,
    lines: HashMap<u64, u32>,
    period_began: Instant,
    /// Rows are being checked for a second time, so it is no news that they are healthy.
    pub is_retrying: bool,
}

impl Repeats {
    pub fn new() -> Self {
        Self {
            hasher: RandomState::new(),
            said: HashMap::new(),
            lines: HashMap::new(),
            period_began: Instant::now(),
            is_retrying: false,
        }
    }

    /// Returns whether the subject had been reported as unsettled.
    pub fn settle(&mut self, subject: impl Hash) -> bool {
        !self.said.is_empty() && self.said.remove(&self.hasher.hash_one(subject)).is_some()
    }

    pub fn is_new(&mut self, subject: impl Hash, outcome: Outcome) -> bool {
        if self.said.len() >= MOST_REMEMBERED {
            self.said.clear();
        }
        self.said.insert(self.hasher.hash_one(subject), outcome) != Some(outcome)
    }

    /// For a refusal or a deferral of `subject`, which belongs to `group`.
    pub fn weigh(
        &mut self,
        subject: impl Hash,
        group: impl Hash,
        outcome: Outcome,
        reason: &str,
    ) -> Novelty {
        if !self.is_new(subject, outcome) {
            return Novelty::Repeat;
        }
        if self.period_began.elapsed() > PERIOD || self.lines.len() >= MOST_REMEMBERED {
            (self.lines, self.period_began) = (HashMap::new(), Instant::now());
        }
        let cause = self.hasher.hash_one((group, gist(reason)));
        let lines = self.lines.entry(cause).or_default();
        *lines = lines.saturating_add(1);
        match lines.saturating_sub(LINES_PER_CAUSE) {
            0 => Novelty::Fresh,
            1 => Novelty::OneTooMany,
            _ => Novelty::Surplus,
        }
    }
}

/// A reason without the positions and keys that differ from one time to the next.
pub fn gist(reason: &str) -> String {
    reason.replace(|c: char| c.is_ascii_digit(), "")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subject_is_news_again_once_it_has_settled() {
        let mut repeats = Repeats::new();
        let refuse = |repeats: &mut Repeats| repeats.weigh(1, "t", Outcome::Refused, "a trigger");
        assert_eq!(refuse(&mut repeats), Novelty::Fresh);
        assert_eq!(refuse(&mut repeats), Novelty::Repeat);
        assert!(repeats.settle(1) && !repeats.settle(1));
        assert_eq!(refuse(&mut repeats), Novelty::Fresh);
    }

    #[test]
    fn one_cause_gets_few_lines_and_takes_none_from_another() {
        let mut repeats = Repeats::new();
        let novelties: Vec<_> = (0..LINES_PER_CAUSE + 2)
            .map(|key| repeats.weigh(key, "t", Outcome::Refused, &format!("the DDL at {key}")))
            .collect();
        assert!(novelties.ends_with(&[Novelty::Fresh, Novelty::OneTooMany, Novelty::Surplus]));
        assert_eq!(
            repeats.weigh(99, "t", Outcome::Refused, "a trigger"),
            Novelty::Fresh
        );
    }
}
