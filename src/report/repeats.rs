//! Keeps a run that meets a thing several times from reporting it each time.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::time::{Duration, Instant};

use crate::events::Outcome;
use crate::reason::Reason;

/// When a daemon has said this much, it is all forgotten and may be said once more.
const MOST_REMEMBERED: usize = 200_000;
/// How many subjects get a line for one kind of reason in one period.
const LINES_PER_REASON: u32 = 20;
const PERIOD: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Memory {
    /// For a run that looks at each row once.
    #[default]
    None,
    /// Each row counts once, by its last outcome, unless it is written again.
    Run,
    /// What is unsettled counts once until it is settled, and a flood is only counted.
    Daemon,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Novelty {
    /// Neither counted nor printed.
    Repeat,
    Fresh,
    /// It is counted in place of an earlier deferral.
    Replacement,
    /// Counted. The first of these is the moment to say that no more lines follow.
    OneTooMany,
    Surplus,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Said {
    outcome: Outcome,
    /// The kind of reason for a refusal. That for a deferral changes from one try to the next.
    refusal: Option<u64>,
}

#[derive(Default)]
pub struct Repeats {
    pub memory: Memory,
    /// Rows are being checked for a second time, so it is no news that they are healthy.
    pub is_retrying: bool,
    hasher: RandomState,
    /// What each subject was last reported as.
    said: HashMap<u64, Said>,
    lines: HashMap<u64, u32>,
    period_began: Option<Instant>,
}

impl Repeats {
    pub fn remembers(&self, subject: impl Hash) -> bool {
        !self.said.is_empty() && self.said.contains_key(&self.hasher.hash_one(subject))
    }

    /// Notes that `subject` has this outcome now.
    pub fn note(&mut self, subject: impl Hash, outcome: Outcome) -> Novelty {
        let refusal = None;
        self.say(subject, Said { outcome, refusal })
    }

    pub fn forget(&mut self, subject: impl Hash) {
        self.said.remove(&self.hasher.hash_one(subject));
    }

    fn say(&mut self, subject: impl Hash, now: Said) -> Novelty {
        use Outcome::{Deferred, InSync, Repaired};
        if self.memory == Memory::None {
            return Novelty::Fresh;
        }
        let (subject, is_run) = (self.hasher.hash_one(subject), self.memory == Memory::Run);
        let (earlier, outcome) = (self.said.get(&subject), now.outcome);
        let novelty = match (earlier.map(|it| it.outcome), outcome) {
            _ if earlier == Some(&now) && outcome != Repaired => Novelty::Repeat,
            (Some(Deferred), _) if is_run => Novelty::Replacement,
            (Some(_), InSync) if is_run => Novelty::Repeat,
            (None, InSync) if self.is_retrying => Novelty::Repeat,
            _ => Novelty::Fresh,
        };
        if !is_run && self.said.len() >= MOST_REMEMBERED {
            self.said.clear();
        }
        if !is_run && matches!(outcome, InSync | Repaired) {
            self.said.remove(&subject);
        } else if novelty != Novelty::Repeat {
            self.said.insert(subject, now);
        }
        novelty
    }

    /// The same for a refusal or a deferral. A daemon limits the lines of each `group`.
    pub fn weigh(
        &mut self,
        subject: impl Hash,
        group: impl Hash,
        outcome: Outcome,
        reason: &Reason,
    ) -> Novelty {
        let kind = self.hasher.hash_one((group, reason.kind()));
        let is_lasting = outcome == Outcome::Refused && self.memory == Memory::Daemon;
        let refusal = is_lasting.then_some(kind);
        let novelty = self.say(subject, Said { outcome, refusal });
        if novelty != Novelty::Fresh || self.memory != Memory::Daemon {
            return novelty;
        }
        let is_over = (self.period_began).is_none_or(|began| began.elapsed() > PERIOD);
        if is_over || self.lines.len() >= MOST_REMEMBERED {
            (self.lines, self.period_began) = (HashMap::new(), Some(Instant::now()));
        }
        let lines = self.lines.entry(kind).or_default();
        *lines = lines.saturating_add(1);
        match lines.saturating_sub(LINES_PER_REASON) {
            0 => Novelty::Fresh,
            1 => Novelty::OneTooMany,
            _ => Novelty::Surplus,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Novelty::{Fresh, OneTooMany, Repeat, Replacement, Surplus};
    use Outcome::{Deferred, InSync, Refused, Repaired};

    fn remembering(memory: Memory) -> Repeats {
        Repeats {
            memory,
            ..Repeats::default()
        }
    }

    #[test]
    fn in_a_run_only_a_write_or_another_outcome_is_news() {
        let mut repeats = remembering(Memory::Run);
        let outcomes = [
            Deferred, Deferred, Repaired, InSync, Repaired, Refused, Refused,
        ];
        assert_eq!(
            outcomes.map(|outcome| repeats.note(1, outcome)),
            [Fresh, Repeat, Replacement, Repeat, Fresh, Fresh, Repeat]
        );
    }

    #[test]
    fn to_a_daemon_a_subject_is_news_again_once_it_has_settled() {
        let mut repeats = remembering(Memory::Daemon);
        repeats.is_retrying = true;
        let outcomes = [Refused, Refused, InSync, InSync, Refused];
        assert_eq!(
            outcomes.map(|outcome| repeats.note(1, outcome)),
            [Fresh, Repeat, Fresh, Repeat, Fresh]
        );
    }

    #[test]
    fn one_kind_of_reason_gets_few_lines_and_takes_none_from_another() {
        let mut repeats = remembering(Memory::Daemon);
        let ddl = |key| Reason::DdlApplied(format!("the DDL at {key}").into());
        let novelties: Vec<_> = (0..LINES_PER_REASON + 2)
            .map(|key| repeats.weigh(key, "t", Refused, &ddl(key)))
            .collect();
        assert!(novelties.ends_with(&[Fresh, OneTooMany, Surplus]));
        assert_eq!(repeats.weigh(99, "t", Refused, &Reason::Excluded), Fresh);
    }
}
