//! One audit: every row that the binlog touches, up to the replica's position.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use protocol::Position;

use super::args::RepairArgs;
use crate::commands::session::Session;
use crate::engine::Work;
use crate::link::Link;
use crate::report::Report;

/// `--from`, and `--since` as a time on the source's clock.
pub async fn first_bounds(
    link: &mut Link,
    args: &RepairArgs,
) -> Result<(Option<Position>, Option<i64>)> {
    if let Some(from) = &args.from {
        let end = link.source_end().await?;
        let stem = |position: &Position| {
            position
                .file
                .trim_end_matches(|c: char| c.is_ascii_digit())
                .to_owned()
        };
        ensure!(
            stem(from) == stem(&end) && *from <= end,
            "--from {from} is no place in the source's binlog, which ends at {end}"
        );
    }
    let now = Timestamp::now().as_second() + link.clocks().await?.source_ahead;
    Ok((
        args.from.clone(),
        args.since.map(|age| now - age.as_secs() as i64),
    ))
}

pub async fn run(session: &mut Session, args: &RepairArgs, report: &mut Report) -> Result<()> {
    let engine = &mut session.engine;
    let goal = engine.link.source_end().await?;
    let (mut from, mut since) = first_bounds(&mut engine.link, args).await?;
    let mut first = None;
    let mut transactions = 0;
    while let Some(swept) = engine
        .run(
            Work::Audit {
                from: from.clone(),
                since,
                until: None,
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
