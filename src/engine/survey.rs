//! The first read of a round: from the oldest suspect to the end of the binlog.

use std::sync::Arc;

use anyhow::{Result, bail};
use protocol::Position;

use super::first_pending::{self, NotInBinlog};
use crate::fake_replica::{Start, StreamError};
use crate::history::{Hindrance, History, SchemaLog, Selector, Until, is_absent_or_bad};
use crate::link::Link;
use crate::premises::{self, OneHistory};
use crate::server::{LoggedGtids, Place, Progress, logged_gtids};
use crate::suspects::error_log::ErrorRecord;
use crate::suspects::locate::{Extent, Locator};
use crate::suspects::sweep::Sweep;
use crate::table::TableFilter;

pub struct Survey<S> {
    pub history: History,
    pub selector: S,
    /// The replica when the survey began.
    pub progress: Progress,
    /// Where reading began, and where the selector stopped taking suspects.
    pub start: Position,
    pub selected_until: Position,
    /// Whether `start` is the beginning of the oldest binlog that can be read.
    pub from_oldest: bool,
    /// Why reading ended early, in which case nothing can be proven.
    pub damage: Option<Arc<str>>,
    /// The first known boundary beyond the damage.
    pub resumption: Option<Position>,
}

/// How far back the suspects reach. The transactions that the replica has yet to apply are read
/// in any case.
#[derive(Clone)]
pub enum Reach {
    Replica,
    Back(Position),
    Oldest,
}

pub struct Terms<'a> {
    pub filter: &'a TableFilter,
    pub schema: SchemaLog,
    pub reach: Reach,
    pub until: Option<Position>,
}

pub async fn errors(
    link: &mut Link,
    errors: &Arc<[ErrorRecord]>,
    extent: Extent,
    filter: &TableFilter,
    schema: SchemaLog,
) -> Result<Survey<Locator>> {
    let (clocks, dialect) = (link.clocks().await?, link.pair.replica.dialect());
    let locator = || Locator::new(errors.clone(), clocks.clone(), dialect, extent);
    let reach = Locator::start(errors, &link.tape).map_or(Reach::Replica, Reach::Back);
    let terms = |reach, schema| Terms {
        filter,
        schema,
        reach,
        until: None,
    };
    let mut survey = run(link, terms(reach, schema), &locator).await?;
    let mut incidents = survey.selector.incidents.iter();
    if incidents.any(|incident| !incident.haul.obstacles.is_empty()) {
        look_for_ddl(link, &mut survey).await?;
    }

    // After a failover the file that an error names says nothing, but its GTID still does.
    let mut lost = errors.iter().zip(&survey.selector.found);
    if survey.from_oldest
        || survey.damage.is_some()
        || !lost.any(|(error, found)| !found && error.gtid.is_some())
    {
        return Ok(survey);
    }
    run(
        link,
        terms(Reach::Oldest, survey.history.effects.schema),
        &locator,
    )
    .await
}

pub async fn sweep(
    link: &mut Link,
    terms: Terms<'_>,
    sweep: &(impl Fn() -> Sweep + Sync),
) -> Result<Survey<Sweep>> {
    let mut survey = run(link, terms, sweep).await?;
    let mut obstacles = survey.selector.obstacles.iter();
    if obstacles.any(|obstacle| obstacle.hindrance != Hindrance::Sequence) {
        look_for_ddl(link, &mut survey).await?;
    }
    Ok(survey)
}

/// DDL further on may explain why an event does not fit its table.
async fn look_for_ddl<S: Selector>(link: &mut Link, survey: &mut Survey<S>) -> Result<()> {
    if survey.damage.is_none() {
        let end = link.source_end().await?;
        survey
            .history
            .advance(link, Until::Place((&end).into()))
            .await?;
    }
    Ok(())
}

async fn run<S: Selector>(
    link: &mut Link,
    mut terms: Terms<'_>,
    selector: &(impl Fn() -> S + Sync),
) -> Result<Survey<S>> {
    link.refresh().await?;
    let mut progress = link.progress().await?;
    let logged = match progress.applied.by_gtid {
        true => Some(logged_gtids(&mut link.pair.source).await?),
        false => None,
    };
    let end = link.source_end().await?;
    let (mut start, mut from_oldest, mut damage) =
        match choose_start(link, &mut progress, logged.as_ref(), &terms.reach, &end).await {
            Ok((start, from_oldest)) => (start, from_oldest, None),
            Err(error) => (end.clone(), false, Some(unreadable_log(error)?)),
        };
    let until = Place::from(terms.until.as_ref().unwrap_or(&end).min(&end));
    let mut is_compared = false;
    loop {
        let base = progress.applied.clone();
        let mut history = History::new(
            link,
            start.clone(),
            base,
            terms.schema,
            terms.filter.clone(),
        )
        .await?;
        let mut selector = selector();
        if let Err(error) = history.scan(link, until, &mut selector).await {
            damage = Some(unreadable_log(error)?);
        }
        // This comes after the read, which a reset in between would otherwise get past.
        if !std::mem::replace(&mut is_compared, true)
            && let OneHistory::Disproven(why) =
                premises::history_of(link, &progress.status, &end).await?
        {
            (start, from_oldest, damage) = (end.clone(), false, Some(why.into()));
        } else if damage.is_some() || !history.effects.has_misread() {
            let selected_until = history.cursor().clone();
            return Ok(Survey {
                history,
                selector,
                progress,
                selected_until,
                from_oldest,
                resumption: damage
                    .as_ref()
                    .map(|_| next_file(&link.tape.position().max(start.clone())).min(end)),
                start,
                damage,
            });
        }
        terms.schema = history.effects.schema;
    }
}

fn next_file(position: &Position) -> Position {
    let file = position.file_number().saturating_add(1);
    Place {
        file,
        offset: Position::FIRST_EVENT,
    }
    .beside(&position.file)
}

/// The message of an error that is the binlog's fault, and so a refusal. Others are passed on.
pub fn unreadable_log(error: anyhow::Error) -> Result<Arc<str>> {
    let is_refusal = error.is::<NotInBinlog>()
        || error.is::<protocol::Error>()
        || error.downcast_ref().is_some_and(is_absent_or_bad);
    match is_refusal {
        true => Ok(format!("{error:#}").into()),
        false => Err(error),
    }
}

/// A boundary that lies before both the suspects and everything that the replica lacks.
async fn choose_start(
    link: &mut Link,
    progress: &mut Progress,
    logged: Option<&LoggedGtids>,
    reach: &Reach,
    end: &Position,
) -> Result<(Position, bool)> {
    if let Some(why) = premises::beyond_the_end(&progress.status, end) {
        link.evidence.forget_history();
        bail!(NotInBinlog(why));
    }
    let floor = first_pending::find(link, progress, logged, end).await?;
    let wanted = match (reach, &floor) {
        (Reach::Replica, Some(floor)) => Some(floor),
        (Reach::Back(back), Some(floor)) => Some(back.min(floor)),
        _ => None,
    };
    if let Some(wanted) = wanted {
        if wanted == end {
            return Ok((end.clone(), false));
        }
        match link.tape.seek(wanted).await {
            Ok(()) => return Ok((wanted.clone(), false)),
            Err(StreamError::Purged { .. } | StreamError::Rejected { .. })
                if Some(wanted) != floor.as_ref() => {}
            Err(error) => return Err(error.into()),
        }
    }
    link.tape.restart(Start::Oldest).await?;
    let oldest = link.tape.position();
    match floor.filter(|floor| *floor < oldest) {
        // This fails, with the source's own words, unless the file has come back.
        Some(floor) => Ok(link.tape.seek(&floor).await.map(|()| (floor, true))?),
        None => Ok((oldest, true)),
    }
}
