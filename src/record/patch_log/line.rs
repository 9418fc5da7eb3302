//! The lines that we write: `v1 TIME OUTCOME fields... replica=R channel=C id=ID`.

use std::fmt::Write;

use jiff::Timestamp;

use super::{Handled, SkippedRange};
use crate::record::{ChannelId, fields};
use crate::suspects::error_log::{ErrorId, ErrorRecord, LogLocation, stable_hash};

const EXCLUDED: &str = "excluded";

pub enum PatchLogLine {
    Handled(ErrorId),
    Excluded(Box<ErrorRecord>),
    OtherScope,
    NewerFormat,
    /// Pasted, or torn by a crash.
    Foreign,
}

pub struct LineFormat {
    channel: String,
    /// What stands before the id in each line that we write.
    ending: String,
    /// The same for each name that the replica has had.
    own_endings: Vec<String>,
}

impl LineFormat {
    pub fn new(scope: &ChannelId) -> Self {
        let ending_of = |scope: &ChannelId| {
            let mut ending = String::new();
            fields::push(&mut ending, "replica", &scope.replica);
            if !scope.channel.is_empty() {
                fields::push(&mut ending, "channel", &scope.channel);
            }
            ending
        };
        LineFormat {
            channel: scope.channel.clone(),
            ending: ending_of(scope),
            own_endings: scope.as_stored().map(|it| ending_of(&it)).collect(),
        }
    }

    /// An error that was not handled is excluded.
    pub fn push(
        &self,
        lines: &mut String,
        now: Timestamp,
        outcome: Option<Handled>,
        error: &ErrorRecord,
    ) {
        let outcome = match outcome {
            Some(Handled::InSync) => "in-sync",
            Some(Handled::Repaired) => "repaired",
            None => EXCLUDED,
        };
        let _ = write!(lines, "v1 {now:.0} {outcome}");
        fields::push_error(lines, error);
        let _ = writeln!(lines, "{} id={}", self.ending, error.id);
    }

    /// To a reader, it is a handled error that no log has.
    pub fn skipped(&self, now: Timestamp, range: &SkippedRange) -> String {
        let mut line = format!("v1 {now:.0} skipped");
        for (name, value) in [
            ("from", &range.from),
            ("to", &range.to),
            ("gtids", &range.gtids),
        ] {
            if !value.is_empty() {
                fields::push(&mut line, name, value);
            }
        }
        let id = stable_hash(&[&line, &self.ending]);
        format!("{line}{} id={id:016x}\n", self.ending)
    }

    pub fn read(&self, line: &str, origin: &LogLocation) -> PatchLogLine {
        self.read_own(line, origin).unwrap_or(PatchLogLine::Foreign)
    }

    fn read_own(&self, line: &str, origin: &LogLocation) -> Option<PatchLogLine> {
        let (version, rest) = line.strip_prefix('v')?.split_once(' ')?;
        if version.parse::<u32>().ok()? > 1 {
            return Some(PatchLogLine::NewerFormat);
        }
        // The id comes last and has a fixed length, so no part of a line passes for a whole one.
        let (before, id) = rest.split_at_checked(rest.len().checked_sub(ErrorId::DIGITS)?)?;
        let (before, id) = (before.strip_suffix(" id=")?, id.parse().ok()?);
        if !self.own_endings.iter().any(|it| before.ends_with(it)) {
            return Some(PatchLogLine::OtherScope);
        }
        let (_time, rest) = rest.split_once(' ')?;
        match rest.split_once(' ')? {
            (EXCLUDED, fields) => fields::parse_error(fields, &self.channel, origin.clone())
                .map(|error| PatchLogLine::Excluded(Box::new(error))),
            _ => Some(PatchLogLine::Handled(id)),
        }
    }
}
