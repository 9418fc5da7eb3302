//! One audit: every row that the binlog touches, up to the replica's position.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use protocol::Position;

use super::args::RepairArgs;
use crate::commands::session::Session;
use crate::events::{Outcome, Subject};
use crate::model::series;
use crate::report::Report;
use crate::server::Servers;
use crate::suspects::{Sweep, Swept};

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

/// Whether a round found no place to read from, as when the replica is in a purged file.
pub fn could_not_begin(swept: &Swept) -> bool {
    swept.resumption.as_ref() == Some(&swept.from)
}

/// Where to go on after a round that met an unreadable part of the binlog, which is reported.
pub fn pass_over_damage(swept: &Swept, report: &mut Report) -> Option<Position> {
    let (from, resumption) = (&swept.from, swept.resumption.clone()?);
    let reason = format!("it cannot be read, so all from {from} to {resumption} went unchecked");
    report.unsettled(Subject::Other("the binlog"), Outcome::Refused, &reason);
    Some(resumption)
}

/// `since` still holds after a round that ended at damage before anything recent enough.
pub fn since_after(swept: &Swept, since: Option<i64>) -> Option<i64> {
    since.filter(|_| swept.resumption.is_some() && swept.transactions == 0)
}

pub async fn run(session: &mut Session, args: &RepairArgs, report: &mut Report) -> Result<()> {
    let goal = session.servers().binlog_end().await?;
    let (mut from, mut since) = first_bounds(&mut session.servers(), args).await?;
    let mut audited: Option<(Position, Position)> = None;
    let mut transactions = 0;
    loop {
        let conclusion = session.run(Sweep::audit(from, since, None), report).await?;
        let Some(swept) = conclusion.swept.filter(|swept| !could_not_begin(swept)) else {
            break;
        };
        let first = audited.map_or(swept.from.clone(), |(first, _)| first);
        audited = Some((first, swept.until.clone()));
        since = since_after(&swept, since);
        from = pass_over_damage(&swept, report);
        if from.is_none() {
            transactions += swept.transactions;
            from = swept.has_more.then_some(swept.until);
        }
        if from.as_ref().is_none_or(|from| *from >= goal) || session.engine.stop.is_cancelled() {
            break;
        }
    }
    report.summary.remarks.push(match audited {
        Some((first, last)) => {
            format!("audited {transactions} transactions between {first} and {last}")
        }
        None => "nothing was audited".to_owned(),
    });
    Ok(())
}
