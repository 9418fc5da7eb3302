//! One audit: every row that the binlog touches, up to the replica's position.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use protocol::Position;

use super::args::RepairArgs;
use crate::engine::Conclusion;
use crate::model::series;
use crate::report::Report;
use crate::server::Servers;
use crate::session::Session;
use crate::suspects::Sweep;

/// `--from`, and `--since` as a time on the source's clock.
pub async fn first_bounds(
    servers: &mut Servers<'_>,
    args: &RepairArgs,
) -> Result<(Option<Position>, Option<i64>)> {
    if let Some(from) = &args.from {
        let end = servers.binlog_end().await?;
        ensure!(
            series(&from.file) == series(&end.file) && *from <= end,
            "--from {from} is no place in the source's binlog, which ends at {end}"
        );
    }
    let now = Timestamp::now().as_second() + servers.clocks().await?.source_ahead;
    Ok((
        args.from.clone(),
        args.since.map(|age| now - age.as_secs() as i64),
    ))
}

pub async fn run(session: &mut Session, args: &RepairArgs, report: &mut Report) -> Result<()> {
    let goal = session.servers().binlog_end().await?;
    let (from, since) = first_bounds(&mut session.servers(), args).await?;
    let mut audited: Option<(Position, Position)> = None;
    let mut transactions = 0;
    let count = |conclusion: Conclusion| {
        if let Some(swept) = conclusion.swept.filter(|swept| !swept.could_not_begin()) {
            let first = audited.take().map_or(swept.from, |(first, _)| first);
            audited = Some((first, swept.until));
            transactions += swept.resumption.map_or(swept.transactions, |_| 0);
        }
    };
    let audit = Sweep::audit(from, since, None);
    session.sweep(audit, &goal, report, count).await?;
    report.summary.remarks.push(match audited {
        Some((first, last)) => {
            format!("audited {transactions} transactions between {first} and {last}")
        }
        None => "nothing was audited".to_owned(),
    });
    Ok(())
}
