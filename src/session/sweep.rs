//! Pages through the binlog with one round for each part that fits in memory.

use anyhow::Result;
use protocol::Position;

use super::Session;
use crate::engine::Conclusion;
use crate::events::{Outcome, Subject};
use crate::reason::Reason;
use crate::report::Report;
use crate::suspects::{Side, Sweep, Swept};

impl Session {
    /// Sweeps up to `goal`, and gives `each` the conclusion of every round.
    pub async fn sweep(
        &mut self,
        mut sweep: Sweep,
        goal: &Position,
        report: &mut Report,
        mut each: impl FnMut(Conclusion),
    ) -> Result<()> {
        loop {
            let conclusion = match sweep.side {
                Side::Applied => self.run(sweep.clone(), report).await?,
                Side::Pending => self.run_ahead(sweep.clone(), report).await?,
            };
            let swept = conclusion.swept.clone();
            each(conclusion);
            let Some(swept) = swept.filter(|swept| !swept.could_not_begin()) else {
                return Ok(());
            };
            sweep.since = swept.since_after(sweep.since);
            sweep.from = match sweep.side {
                Side::Applied => next_page(&swept, report),
                // The rest of a backlog cannot be judged without the part that is unreadable.
                Side::Pending => swept.has_more.then_some(swept.until),
            };
            let is_done = sweep.from.as_ref().is_none_or(|from| from >= goal);
            if is_done || self.engine.stop.is_cancelled() {
                return Ok(());
            }
        }
    }
}

/// Where an audit goes on, if its round ended early. An unreadable part is reported and passed over.
pub fn next_page(swept: &Swept, report: &mut Report) -> Option<Position> {
    let Some(resumption) = swept.resumption.clone() else {
        return swept.has_more.then(|| swept.until.clone());
    };
    let reason = Reason::UnreadableRange {
        from: swept.from.clone(),
        resumption: resumption.clone(),
    };
    report.unsettled(Subject::Other("the binlog"), Outcome::Refused, &reason);
    Some(resumption)
}
