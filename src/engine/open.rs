//! Turns work into a round: surveys the binlog, and notes what each suspect has to wait for.

use super::ledger::{Gate, Ledger};
use super::round::{Origin, Round, Swept};
use super::survey::{self, Reach, Survey, Terms};
use super::{Engine, Work, gaps};
use crate::history::{History, SchemaLog};
use crate::link::Link;
use crate::report::Report;
use crate::server::{Place, Progress, Standing, started_at};
use crate::suspects::error_log::ErrorRecord;
use crate::suspects::fixers::{self, Fixer};
use crate::suspects::locate::{Extent, Incident, Locator};
use crate::suspects::sweep::{Passed, Side, Sweep};
use anyhow::Result;
use protocol::Position;
use std::collections::HashMap;
use std::sync::Arc;

impl Round {
    pub async fn open(engine: &mut Engine, work: Work, report: &mut Report) -> Result<Self> {
        report.progress(|| "reading the source's binlog".to_owned());
        Self::survey(engine, work, SchemaLog::default()).await
    }

    pub(super) async fn survey(engine: &mut Engine, work: Work, schema: SchemaLog) -> Result<Self> {
        let (link, filter) = (&mut engine.link, &engine.policy.filter);
        let (side, from, since, reach, until) = match work.clone() {
            Work::Errors(errors) => {
                let extent = Extent::WholeTransaction;
                let mut survey = survey::errors(link, &errors, extent, filter, schema).await?;
                let deduced = gaps::deduce(&errors, &survey);
                if link.replica_gauge.learn(&survey.history.base, deduced) {
                    let schema = survey.history.effects.schema;
                    survey = survey::errors(link, &errors, extent, filter, schema).await?;
                }
                learn_from_errors(link, &errors, &survey).await?;
                return Ok(Self::of_errors(work, errors, survey));
            }
            Work::Backlog { from, until } => (Side::Pending, from, None, Reach::Replica, until),
            Work::Audit { from, since, until } => {
                let reach = from.clone().map_or(Reach::Oldest, Reach::Back);
                (Side::Applied, from, since, reach, until)
            }
        };
        let sweep = || Sweep::new(side, from.as_ref().map(Place::from), since);
        let terms = Terms {
            filter,
            schema,
            reach,
            until,
        };
        let survey = survey::sweep(link, terms, &sweep).await?;
        Ok(Self::of_sweep(work, side, from, survey))
    }

    fn of_errors(work: Work, errors: Arc<[ErrorRecord]>, mut survey: Survey<Locator>) -> Self {
        let found = (0..).zip(errors.iter()).zip(&survey.selector.found);
        let lost = found
            .filter(|(_, found)| !**found)
            .map(|((index, error), _)| (index, why_lost(error, &survey)))
            .collect();
        let incidents = survey.selector.incidents;
        let status = &survey.progress.status;
        // An applier that has stopped on an error has rolled its transaction back.
        let has_failed = !status.applier_running && status.applier_error.is_some();

        let mut ledger = Ledger::default();
        ledger.announces_healthy = true;
        let mut fixers = HashMap::<Place, Vec<&dyn Fixer>>::new();
        for (
            number,
            Incident {
                haul,
                errors: indexes,
            },
        ) in (0..).zip(&incidents)
        {
            let mut codes: Vec<u16> = indexes
                .iter()
                .map(|&index| errors[index as usize].code)
                .collect();
            codes.sort_unstable();
            codes.dedup();
            fixers.insert(
                haul.stamp.mark.start,
                codes.into_iter().filter_map(fixers::for_code).collect(),
            );

            let is_applied = survey.history.base.standing(&haul.stamp) == Standing::Applied;
            let is_stopping = |&index: &u32| errors[index as usize].is_from_status();
            if has_failed && indexes.iter().any(is_stopping) {
                survey.history.failed.push(haul.stamp.mark.start);
            }
            let gate = match haul.prepared {
                _ if has_failed && !is_applied => None,
                Some(_) => Some(Arc::new(Gate::Resolved(haul.stamp))),
                None => (!is_applied).then(|| Arc::new(Gate::Applied(haul.stamp))),
            };
            for &suspect in &haul.suspects {
                ledger.blame(suspect, Some(number));
                ledger
                    .gates
                    .extend(gate.clone().map(|gate| (suspect, gate)));
            }
        }
        let origin = Origin::Errors {
            errors,
            incidents,
            lost,
            fixers,
        };
        Self::new(
            work,
            origin,
            survey.history,
            ledger,
            survey.progress,
            survey.damage,
        )
    }

    fn of_sweep(work: Work, side: Side, from: Option<Position>, survey: Survey<Sweep>) -> Self {
        let purged = from
            .as_ref()
            .filter(|from| **from < survey.start && side == Side::Applied);
        let gap = purged.map(|from| {
            format!(
                "the source no longer has its binlog from {from} to {}, which went unchecked",
                survey.start
            )
            .into()
        });
        let from = from.into_iter().fold(survey.start, Position::max);
        let origin = Origin::Sweep {
            side,
            obstacles: survey.selector.obstacles.into_iter().collect(),
            swept: Swept {
                until: survey.selected_until.max(from.clone()),
                from,
                transactions: survey.selector.transactions,
                has_more: survey.selector.is_cut_short,
                last: survey
                    .selector
                    .last
                    .as_ref()
                    .and_then(Passed::of)
                    .filter(|_| survey.damage.is_none()),
                resumption: survey.resumption,
            },
            gap: survey.damage.clone().or(gap),
        };
        Self::new(
            work,
            origin,
            survey.history,
            Ledger::default(),
            survey.progress,
            survey.damage,
        )
    }

    fn new(
        work: Work,
        origin: Origin,
        history: History,
        mut ledger: Ledger,
        progress: Progress,
        damage: Option<Arc<str>>,
    ) -> Self {
        ledger.fresh = history.window.suspects().collect();
        Self {
            work,
            origin,
            is_outdated: history.effects.has_misread(),
            is_sifting: false,
            row_bytes: HashMap::new(),
            history,
            ledger,
            source_tables: HashMap::new(),
            status: progress.status,
            damage,
        }
    }
}

/// An error that is found in the binlog shows where the replica was reading, and under what name.
async fn learn_from_errors(
    link: &mut Link,
    errors: &[ErrorRecord],
    survey: &Survey<Locator>,
) -> Result<()> {
    let zone = link.clocks().await?.log_zone;
    // Rewrite rules are set when the server starts, so an earlier error says nothing of them.
    let started = match link.pair.filters.hides_rewrites() {
        true => Some(started_at(&mut link.pair.replica).await?),
        false => None,
    };
    for Incident { haul, errors: own } in &survey.selector.incidents {
        for error in own.iter().map(|&index| &errors[index as usize]) {
            let time = error.time.map(|time| time.instant(&zone).as_second());
            if time.is_some() {
                link.evidence.note_found_error();
            }
            if started.is_some()
                && error.table.is_some()
                && (error.is_from_status() || time >= started)
            {
                let tables = haul
                    .suspects
                    .chunk_by(|one, other| one.table == other.table);
                let names =
                    tables.map(|it| &survey.history.window.table(it[0].table).definition.name);
                let named = names.filter(|name| error.names_table(name));
                named.for_each(|name| link.evidence.note_not_rewritten(name));
            }
        }
    }
    Ok(())
}

fn why_lost(error: &ErrorRecord, survey: &Survey<Locator>) -> Arc<str> {
    if let Some(damage) = &survey.damage {
        return damage.clone();
    }
    let named = error
        .file
        .clone()
        .map(|file| Position::new(file, Position::FIRST_EVENT));
    match named.filter(|named| survey.from_oldest && *named < survey.start) {
        Some(named) => format!(
            "the source has purged {}, and its binlog now begins at {}; if the files are archived, \
             add them with --binlog-dir DIR",
            named.file, survey.start.file
        ),
        None => {
            "the source's binlog has no event that matches its position, GTID, table and kind; \
                 after a binlog reset or a failover, check the table by other means and paste the \
                 error's line into the patch log"
                .to_owned()
        }
    }
    .into()
}
