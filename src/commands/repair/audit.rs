//! One audit: every row that the binlog touches, up to the replica's position.

use anyhow::Result;
use jiff::Timestamp;

use super::args::RepairArgs;
use crate::commands::session::Session;
use crate::engine::Work;
use crate::report::Report;

pub async fn run(session: &mut Session, args: &RepairArgs, report: &mut Report) -> Result<()> {
    let engine = &mut session.engine;
    let goal = engine.link.source_end().await?;
    let mut from = args.from.clone();
    let mut since = args
        .since
        .map(|age| Timestamp::now().as_second() - age.as_secs() as i64);
    let mut first = None;
    let mut transactions = 0;
    while let Some(swept) = engine
        .run(
            Work::Audit {
                from: from.clone(),
                since,
            },
            report,
        )
        .await?
        .swept
    {
        transactions += swept.transactions;
        let first = first.get_or_insert(swept.from);
        if !swept.has_more || swept.until >= goal || engine.stop.is_cancelled() {
            let remark = format!(
                "audited {transactions} transactions between {first} and {}",
                swept.until
            );
            report.summary.remarks.push(remark);
            break;
        }
        (from, since) = (Some(swept.until), None);
    }
    Ok(())
}
