//! The tables whose definition has been repaired, and whose rows are yet to be proven.
//!
//! They are listed in a state file before the first change. `docs/file-formats.md` specifies it.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use clap::{Args, FromArgMatches};
use protocol::Position;
use serde::{Deserialize, Serialize};

use super::alteration::Depth;
use super::pending::Pending;
use super::plan::Planner;
use crate::catalog::Allowed;
use crate::commands::repair::refusal::{reason_of, refuse};
use crate::record::Checkpoint;
use crate::report::{Report, VerifiedTable};
use crate::session::Session;
use crate::table::{TableFilter, TableName};
use crate::verify::{self, list_tables};

#[derive(Clone, Serialize, Deserialize)]
pub struct Unfilled {
    pub schema: String,
    pub table: String,
    /// The replica's position when the definition was changed.
    pub since: String,
    pub wait: Wait,
    /// Its rows are known to be wrong, and not merely unproven.
    pub lacks_rows: bool,
    /// The replica did not have it.
    pub is_new: bool,
    /// The source's triggers are yet to be created.
    pub lacks_triggers: bool,
    /// All is done that can be before the applier runs.
    pub is_applying: bool,
}

/// What may keep rows from being proven until the applier is past it.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wait {
    Nothing,
    Cascades,
    /// Stopped workers do not show which of the next transactions they have applied.
    Workers,
    Statements,
}

fn file(session: &Session) -> Checkpoint<Vec<Unfilled>> {
    session.checkpoint("unfilled")
}

fn store(session: &Session, entries: Vec<Unfilled>) -> Result<()> {
    match entries.is_empty() {
        true => file(session).remove(),
        false => file(session).store(&entries),
    }
}

impl Unfilled {
    pub fn name(&self) -> TableName {
        TableName::new(&*self.schema, &*self.table)
    }

    pub fn load(session: &Session) -> Result<Vec<Self>> {
        Ok(file(session).load()?.unwrap_or_default())
    }

    pub fn add(session: &Session, new: &[Self]) -> Result<()> {
        let mut entries = Self::load(session)?;
        for entry in new {
            match entries.iter_mut().find(|it| it.name() == entry.name()) {
                Some(known) => {
                    known.lacks_rows |= entry.lacks_rows;
                    known.is_new |= entry.is_new;
                    known.lacks_triggers |= entry.lacks_triggers;
                    (known.wait, known.is_applying) = (entry.wait, false);
                }
                None => entries.push(entry.clone()),
            }
        }
        store(session, entries)
    }
}

/// For a stopped applier: repairs the rows, and then adds the keys and triggers.
pub async fn fill(session: &mut Session, allowed: Allowed, report: &mut Report) -> Result<()> {
    let (mut due, waiting): (Vec<_>, Vec<_>) = Unfilled::load(session)?
        .into_iter()
        .partition(|it| !it.is_applying);
    if due.is_empty() {
        return Ok(());
    }
    // A run may have been killed between two of its statements.
    let mut planner = Planner::new(session, allowed).await?;
    for entry in &mut due {
        planner.conform(&entry.name(), Depth::Columns).await?;
        entry.wait = planner
            .plan
            .unfilled
            .last()
            .map_or(entry.wait, |it| it.wait);
    }
    planner.plan.unfilled = due.clone();
    planner.require_fillable().await?;
    let (plan, backlog) = planner.conclude().await?;
    plan.run(session, &backlog.progress.status, report).await?;

    let provable = due.iter().filter(|it| it.wait != Wait::Statements);
    let verified = repair_rows(session, provable.map(Unfilled::name).collect(), report).await?;
    complete(session, allowed, due, waiting, &verified, report).await
}

/// For a caller that has repaired the rows itself, while the applier stood still.
pub async fn complete_verified(
    session: &mut Session,
    allowed: Allowed,
    verified: &BTreeMap<TableName, VerifiedTable>,
    report: &mut Report,
) -> Result<()> {
    let mut due = Unfilled::load(session)?;
    due.retain(|it| verified.contains_key(&it.name()));
    complete(session, allowed, due, Vec::new(), verified, report).await
}

/// Adds the keys and triggers. What is not proven joins `waiting`, which is stored.
async fn complete(
    session: &mut Session,
    allowed: Allowed,
    due: Vec<Unfilled>,
    mut waiting: Vec<Unfilled>,
    verified: &BTreeMap<TableName, VerifiedTable>,
    report: &mut Report,
) -> Result<()> {
    let is_cancelled = session.engine.stop.is_cancelled();
    let mut planner = Planner::new(session, allowed).await?;
    for mut entry in due {
        let (name, table) = (entry.name(), verified.get(&entry.name()));
        let doubt = table.map_or(Some("it was not compared"), doubt_about);
        let would_spread = planner.pending.spread([name.clone()].into_iter()).len() > 1;
        let must_be_proven = entry.lacks_rows && (entry.wait == Wait::Nothing || would_spread);
        match doubt {
            None => planner.conform(&name, Depth::Keys).await?,
            Some(doubt) if must_be_proven || is_cancelled => {
                refuse!(
                    "the rows of {name} are not all in place yet, so leave the SQL thread stopped: \
                 {doubt}; remove the cause, and run again"
                )
            }
            Some(_) => planner.conform(&name, Depth::Columns).await?,
        }
        if std::mem::take(&mut entry.lacks_triggers) {
            planner.copy_triggers(&name).await?;
        }
        if doubt.is_some() {
            report.notice(format!(
                "the rows of {name} are not proven yet, and are compared once the replica has caught \
                 up; do not rely on them until then"
            ));
            entry.is_applying = true;
            waiting.push(entry);
        }
    }
    let (plan, backlog) = planner.conclude().await?;
    plan.run(session, &backlog.progress.status, report).await?;
    store(session, waiting)
}

/// For an applier that has caught up. Returns what is still to be said of the tables.
pub async fn settle(session: &mut Session, report: &mut Report) -> Result<Vec<String>> {
    let mut entries = Unfilled::load(session)?;
    let mut warnings = Vec::new();
    if entries.is_empty() || session.engine.policy.dry_run {
        return Ok(Vec::from_iter(
            entries.iter().map(|it| unproven(it, "this is a dry run")),
        ));
    }
    match spread(session, &entries).await {
        Ok(reached) => entries.extend(reached),
        Err(error) => warnings.push(format!(
            "statements may have carried wrong rows into other tables, so run \
             `st-replication-patcher verify --repair`: {}",
            reason_of(error)?
        )),
    }
    let filter = session.engine.policy.filter.clone();
    let names = entries
        .iter()
        .map(Unfilled::name)
        .filter(|it| filter.includes(it));
    let verified = repair_rows(session, names.collect(), report).await?;
    let is_cancelled = session.engine.stop.is_cancelled();
    entries.retain(|entry| {
        let doubt = match verified.get(&entry.name()) {
            Some(table) => doubt_about(table),
            None if is_cancelled || !filter.includes(&entry.name()) => Some("it was not compared"),
            // It has been dropped since.
            None => None,
        };
        let differences = verified
            .get(&entry.name())
            .map_or(&[][..], |it| &it.differences);
        if doubt.is_none() && !differences.is_empty() {
            warnings.push(format!(
                "{} still differs: {}; run `st-replication-patcher verify --repair \
                 --repair-schema`",
                entry.name(),
                differences.join(", ")
            ));
        }
        warnings.extend(doubt.map(|it| unproven(entry, it)));
        doubt.is_some()
    });
    store(session, entries)?;
    Ok(warnings)
}

fn unproven(entry: &Unfilled, doubt: &str) -> String {
    format!(
        "the definition of {} has been repaired, and its rows are not proven yet: {doubt}; \
         --resume tries again",
        entry.name()
    )
}

/// The other tables that statements may have written from rows that were wrong.
async fn spread(session: &mut Session, entries: &[Unfilled]) -> Result<Vec<Unfilled>> {
    let wrong = || entries.iter().filter(|it| it.lacks_rows);
    let since = wrong().map(|it| {
        Ok((
            it.since
                .parse::<Position>()
                .ok()
                .context("a stored position is damaged")?,
            it,
        ))
    });
    let since = since.collect::<Result<Vec<_>>>()?;
    let Some((since, first)) = since.iter().min_by_key(|(since, _)| since) else {
        return Ok(Vec::new());
    };
    let pending = Pending::read(session, since, Default::default()).await?;
    if pending.writes.iter().any(|it| it.is_indirect) {
        refuse!("some of them fire triggers or call functions");
    }
    let reached = pending.spread(wrong().map(Unfilled::name));
    let tables = list_tables(&mut session.pair, &TableFilter::default()).await?;
    let is_new = |name: &TableName| entries.iter().all(|it| it.name() != *name);
    let others = tables
        .into_keys()
        .filter(|it| reached.contains(&it.folded()) && is_new(it));
    Ok(Vec::from_iter(others.map(|name| Unfilled {
        schema: name.schema.to_string(),
        table: name.name.to_string(),
        is_new: false,
        lacks_triggers: false,
        is_applying: true,
        ..(*first).clone()
    })))
}

fn doubt_about(table: &VerifiedTable) -> Option<&str> {
    let broken = table
        .has_broken_rows
        .then_some("some of its rows are refused or deferred above");
    table.unproven.as_deref().or(broken)
}

/// `verify --repair` of some tables, within a run that has a summary of its own.
async fn repair_rows(
    session: &mut Session,
    tables: Vec<TableName>,
    report: &mut Report,
) -> Result<BTreeMap<TableName, VerifiedTable>> {
    if tables.is_empty() {
        return Ok(BTreeMap::new());
    }
    // Its defaults are those of its command line, where one option conflicts with `--dry-run`.
    let command = clap::Command::new("verify").arg(clap::Arg::new("dry_run").long("dry-run"));
    let command = verify::Options::augment_args(command);
    let options = verify::Options::from_arg_matches(&command.try_get_matches_from(["verify"])?)?;
    let filter = std::mem::replace(
        &mut session.engine.policy.filter,
        TableFilter::only(&tables)?,
    );
    let retention = session.binlog.retention();
    let said = (report.summary.warnings.len(), report.summary.remarks.len());
    let outcome = Box::pin(verify::run(session, &options, None, report)).await;
    session.engine.policy.filter = filter;
    session.binlog.retain(retention);
    // The verdict has all of that for each table.
    report.summary.warnings.truncate(said.0);
    report.summary.remarks.truncate(said.1);
    let verdict = report.summary.verdict.take();
    outcome?;
    let tables = verdict.map(|it| it.tables).unwrap_or_default();
    for (name, table) in tables.iter().filter(|(_, it)| doubt_about(it).is_none()) {
        report.summary.withdraw_deferrals(name);
        report.notice(format!(
            "the rows of {name} now equal the source's: {}",
            table.rows
        ));
    }
    Ok(tables)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_fixed() {
        let text = include_str!("../../../../tests/fixtures/formats/unfilled-1.json").trim_end();
        let stored: Vec<Unfilled> = serde_json::from_str(text).unwrap();
        assert_eq!(serde_json::to_string(&stored).unwrap(), text);
    }
}
