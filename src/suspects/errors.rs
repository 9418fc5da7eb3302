//! Suspects every key of the transactions that some errors name.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use protocol::Position;

use super::error_log::ErrorRecord;
use super::locate::{ErrorScope, Incident, Locator};
use super::scan::{Reach, Scan};
use super::{Cause, Origin, Provenance, Scanner, fixers, gaps};
use crate::reason::Reason;

/// Each must have a fixer.
pub struct Errors(pub Arc<[ErrorRecord]>);

#[async_trait]
impl Origin for Errors {
    async fn find(&self, scanner: &mut Scanner<'_, '_>) -> Result<(Scan, Provenance)> {
        let (errors, extent) = (&self.0, ErrorScope::WholeTransaction);
        let (mut scan, mut locator) = self.locate(scanner, extent).await?;
        if !gaps::has_run_since(errors, &scan.progress)
            && let Some(deduced) = gaps::deduce(errors, &scan.history, &locator.incidents)
        {
            scanner.evidence.deduced = Some(deduced);
            scanner.schema = scan.history.effects.schema;
            (scan, locator) = self.locate(scanner, extent).await?;
        }
        learn_from_errors(scanner, errors, &scan, &locator).await?;

        let found = (0..).zip(errors.iter()).zip(&locator.found);
        let lost = found
            .filter(|(_, found)| !**found)
            .map(|((index, error), _)| (index, why_lost(error, &scan)))
            .collect();
        let mut fixers = HashMap::new();
        let is_stopped = scan.progress.status.has_stopped_on_error()
            && !gaps::has_run_since(errors, &scan.progress);
        for incident in &locator.incidents {
            let own = || incident.errors.iter().map(|&index| &errors[index as usize]);
            let start = incident.taken.trx.id.start;
            let mut codes: Vec<u16> = own().map(|error| error.code).collect();
            codes.sort_unstable();
            codes.dedup();
            fixers.insert(
                start,
                codes.into_iter().filter_map(fixers::for_code).collect(),
            );
            if is_stopped && own().any(ErrorRecord::is_from_status) {
                scan.history.failed.push(start);
            }
        }
        let provenance = Provenance {
            errors: errors.clone(),
            incidents: locator.incidents,
            lost,
            fixers,
            ..Provenance::of(Cause::Error)
        };
        Ok((scan, provenance))
    }
}

impl Errors {
    pub async fn locate(
        &self,
        scanner: &mut Scanner<'_, '_>,
        extent: ErrorScope,
    ) -> Result<(Scan, Locator)> {
        let errors = &self.0;
        let (clocks, dialect) = (
            scanner.servers.clocks().await?,
            scanner.servers.replica.dialect(),
        );
        let selector = || Locator::new(errors.clone(), clocks.clone(), dialect, extent);
        let reach =
            Locator::start(errors, scanner.servers.binlog).map_or(Reach::Replica, Reach::Back);
        let (mut scan, locator) = scanner.scan(reach, None, &selector).await?;
        if (locator.incidents.iter()).any(|incident| !incident.taken.skipped_tables.is_empty()) {
            scan.look_for_ddl(scanner.servers).await?;
        }

        // After a failover the file that an error names says nothing, but its GTID still does.
        let lost = errors
            .iter()
            .zip(&locator.found)
            .filter(|(_, found)| !**found);
        let lost: Vec<_> = lost.map(|(error, _)| error).collect();
        let reach = match scan.progress.status.executed.clone() {
            _ if scan.from_oldest || scan.damage.is_some() => return Ok((scan, locator)),
            _ if lost.iter().any(|error| error.gtid.is_some()) => Reach::Oldest,
            // The transaction that the applier has stopped in may count as applied.
            Some(executed)
                if executed < scan.start && lost.iter().any(|it| it.is_from_status()) =>
            {
                Reach::Back(executed)
            }
            _ => return Ok((scan, locator)),
        };
        scanner.schema = scan.history.effects.schema;
        scanner.scan(reach, None, &selector).await
    }
}

/// An error that is found in the binlog shows under what name the replica applies a table.
async fn learn_from_errors(
    scanner: &mut Scanner<'_, '_>,
    errors: &[ErrorRecord],
    scan: &Scan,
    locator: &Locator,
) -> Result<()> {
    let Scanner {
        servers, evidence, ..
    } = scanner;
    if !servers.replica.filters().hides_rewrites() {
        return Ok(());
    }
    let zone = servers.clocks().await?.log_zone;
    // Rewrite rules are set when the server starts, so an earlier error says nothing of them.
    let started = servers.replica.started_at().await?;
    for Incident { taken, errors: own } in &locator.incidents {
        for error in own.iter().map(|&index| &errors[index as usize]) {
            let time = error.time.map(|time| time.instant(&zone).as_second());
            if error.table.is_some() && (error.is_from_status() || time >= Some(started)) {
                let tables = taken
                    .suspects
                    .chunk_by(|one, other| one.table == other.table);
                let names =
                    tables.map(|it| &scan.history.window.table(it[0].table).definition.name);
                let named = names.filter(|name| error.names_table(name));
                named.for_each(|name| evidence.note_not_rewritten(name));
            }
        }
    }
    Ok(())
}

fn why_lost(error: &ErrorRecord, scan: &Scan) -> Arc<Reason> {
    if let Some(damage) = &scan.damage {
        return damage.clone();
    }
    let named = error
        .file
        .clone()
        .map(|file| Position::new(file, Position::FIRST_EVENT));
    match named.filter(|named| scan.from_oldest && *named < scan.start) {
        Some(named) => Reason::PurgedFile {
            file: named.file,
            oldest: scan.start.file.clone(),
        },
        None => Reason::NoMatchingEvent,
    }
    .into()
}
