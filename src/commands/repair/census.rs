//! Measures the whole damage before the first write, for `--max-rows`.

use anyhow::Result;

use super::args::RepairArgs;
use super::one_pass;
use crate::events::Outcome;
use crate::report::Report;
use crate::session::Session;
use crate::suspects::error_log::KeptPipes;

/// Makes the same pass as a silent dry run. If that finds too much, its counts become the report's.
pub async fn is_within(
    max_rows: u64,
    session: &mut Session,
    args: &RepairArgs,
    pipes: &KeptPipes,
    report: &mut Report,
) -> Result<bool> {
    let mut tally = Report::tally();
    session.engine.policy.dry_run = true;
    let outcome = one_pass(session, args, pipes, &mut tally).await;
    session.engine.policy.dry_run = false;
    outcome?;

    let broken = tally.summary.total.of(Outcome::WouldRepair);
    if broken <= max_rows {
        return Ok(!session.engine.stop.is_cancelled());
    }
    report.summary = std::mem::take(&mut tally.summary);
    report.summary.remarks.clear();
    report.summary.warnings.push(format!(
        "{broken} rows are broken, which is more than --max-rows {max_rows}, so nothing was \
         written; see them with --dry-run, then raise the limit"
    ));
    Ok(false)
}
