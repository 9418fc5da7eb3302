//! A row that differs from the source's, on a replica that leaves some transactions out.
//!
//! Such a row is meant to hold what the changes that do reach the replica have made of it. Those
//! that do not may lie before the binlog that was read, so the source's own row proves nothing.

use crate::dialect::BinlogFormat;
use crate::model::{ApplyState, Filter};
use crate::rule::{Change, Comparer, Held, Step, StepKind, image_at};
use crate::server::{Servers, SqlError};

#[derive(Debug, PartialEq, Eq)]
pub enum Filtered {
    /// No filter explains the difference, or the applier cannot go on because of it.
    IsDrift,
    IsRight,
    MayDiffer(String),
}

impl Filtered {
    pub fn may_differ(filter: Filter) -> Self {
        Self::MayDiffer(format!(
            "the replica does not follow all of the source's changes, because of {}, so this row \
             may be meant to differ; compare it on both servers, and if the source's is right, \
             copy it after `SET sql_log_bin = 0;`",
            filter.setting()
        ))
    }
}

/// A filter that may have kept changes of any replicated table from the replica.
pub async fn filter_in_force(servers: &mut Servers<'_>) -> Result<Option<Filter>, SqlError> {
    let of_transactions = servers.replica.filters().of_transactions().next();
    if of_transactions.is_some() || !servers.replica.filters().has_table_rules() {
        return Ok(of_transactions);
    }
    let format = servers.source.binlog_format().await?;
    Ok((format != BinlogFormat::Row).then_some(Filter::OtherTable))
}

/// `history` has each step with the filter that keeps it from the replica. `in_force` is one that
/// may have kept earlier steps from it.
pub fn judge_filtered(
    comparer: &impl Comparer,
    history: &[(&Step, Option<Filter>)],
    local: &Held,
    in_force: Option<Filter>,
) -> Filtered {
    let is_whole = |held: &Held| held.as_ref().is_none_or(|row| comparer.is_whole(row));
    let sets_row = |step: &Step| change_in(step).is_some_and(|change| is_whole(&change.after));
    let last_set = history.iter().rposition(|(step, filter)| {
        filter.is_none() && step.replica == ApplyState::Applied && sets_row(step)
    });
    let mut since = history[last_set.unwrap_or(0)..].iter();
    let passed_over =
        since.find_map(|(step, it)| it.filter(|_| step.replica != ApplyState::Pending));
    let Some(filter) = passed_over.or(in_force.filter(|_| last_set.is_none())) else {
        return Filtered::IsDrift;
    };

    let own = history.iter().filter(|(_, filter)| filter.is_none());
    let own: Vec<Step> = own.map(|(step, _)| (*step).clone()).collect();
    let leading = |has: fn(ApplyState) -> bool| own.iter().take_while(|it| has(it.replica)).count();
    let certain = leading(|apply_state| apply_state == ApplyState::Applied);
    let possible = leading(|apply_state| apply_state != ApplyState::Pending);
    let next = own.get(certain).filter(|_| certain == possible);
    let stops_applier =
        (next.and_then(change_in)).is_some_and(|change| change.before.is_some() != local.is_some());
    // Only the earlier images are the replica's. A later before image is the source's.
    let mut images = (certain..=possible).filter_map(|cut| image_at(&own[..cut], cut));
    if stops_applier {
        Filtered::IsDrift
    } else if images.any(|image| is_whole(&image) && comparer.same(&image, local))
        || next.is_some_and(sets_row)
    {
        Filtered::IsRight
    } else {
        Filtered::may_differ(filter)
    }
}

fn change_in(step: &Step) -> Option<&Change> {
    match &step.event {
        StepKind::Change(change) => Some(change),
        StepKind::Opaque(_) => None,
    }
}
