//! How much of a backlog is left, and how long that will take.

use std::time::Duration;

use indicatif::{HumanBytes, HumanDuration};

use crate::model::BinlogOffset;

/// An estimate from less than this would only jump about.
const SHORTEST_SAMPLE: Duration = Duration::from_secs(1);

pub struct Estimate {
    goal: BinlogOffset,
    /// The end of each of the source's binlog files.
    ends: Vec<BinlogOffset>,
    /// The bytes that were left at the first look.
    whole: Option<u64>,
}

impl Estimate {
    pub fn new(goal: BinlogOffset, ends: Vec<BinlogOffset>) -> Self {
        Self {
            goal,
            ends,
            whole: None,
        }
    }

    /// `None` when the size of a file on the way is not known.
    fn bytes_left(&self, at: BinlogOffset) -> Option<u64> {
        let size = |file| Some(self.ends.iter().find(|end| end.file == file)?.offset);
        let earlier: u64 = (at.file..self.goal.file).map(size).sum::<Option<_>>()?;
        Some(match at < self.goal {
            true => (earlier + self.goal.offset).saturating_sub(at.offset),
            false => 0,
        })
    }

    /// `running` is how long the applier has run since the first call.
    pub fn describe(&mut self, at: Option<BinlogOffset>, running: Duration) -> String {
        let Some(left) = at.and_then(|at| self.bytes_left(at)) else {
            return "the SQL thread is catching up".to_owned();
        };
        let whole = left.max(*self.whole.get_or_insert(left));
        let done = whole - left;
        let mut text = format!(
            "the SQL thread is catching up: {}% done, {} to go",
            done * 100 / whole.max(1),
            HumanBytes(left)
        );
        let time_left =
            Duration::try_from_secs_f64(running.as_secs_f64() * left as f64 / done as f64);
        if let (Ok(time_left), true) = (time_left, running >= SHORTEST_SAMPLE) {
            text += &format!(", about {} left", HumanDuration(time_left));
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_left_follows_from_the_bytes_across_files() {
        let place = |file, offset| BinlogOffset { file, offset };
        let mut estimate = Estimate::new(place(3, 100), vec![place(1, 500), place(2, 600)]);
        let mut at = |file, offset, seconds| {
            let text = estimate.describe(Some(place(file, offset)), Duration::from_secs(seconds));
            text.replace("the SQL thread is catching up", "")
        };
        assert_eq!(at(1, 200, 0), ": 0% done, 1000 B to go");
        assert_eq!(at(1, 200, 5), ": 0% done, 1000 B to go");
        assert_eq!(
            at(1, 450, 10),
            ": 25% done, 750 B to go, about 30 seconds left"
        );
        assert!(at(4, 4, 40).starts_with(": 100% done"));
        assert_eq!(at(0, 4, 40), "");
    }
}
