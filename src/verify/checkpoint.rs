//! How far a run has got, for `--continue`. `docs/file-formats.md` specifies the stored form.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::findings::OfTable;
use super::table::{Entry, Stage};
use super::{Options, Verifier};
use crate::record::{ChannelId, Checkpoint, StateDir};
use crate::report::VerifiedTable;
use crate::session::Session;
use crate::suspects::error_log::stable_hash;
use crate::table::{Row, TableName};

#[derive(Serialize, Deserialize)]
pub struct Saved {
    /// The identity of the server that the tables were compared with.
    source: String,
    started: Timestamp,
    positions: [String; 2],
    tables: Vec<SavedTable>,
}

#[derive(Serialize, Deserialize)]
struct SavedTable {
    schema: String,
    table: String,
    rows: u64,
    uncounted: i64,
    missing: u64,
    extra: u64,
    different: u64,
    /// `None` if the table is done.
    next: Option<SavedBound>,
}

#[derive(Serialize, Deserialize)]
struct SavedBound {
    after: String,
    definition: String,
}

/// Where a table's scan goes on, if its definitions are still these.
#[derive(Clone)]
pub struct Resumption {
    pub after: Row,
    pub definition: String,
}

/// Runs with other options have checkpoints of their own.
pub fn of_run(directory: &StateDir, session: &Session, options: &Options) -> Checkpoint<Saved> {
    let policy = &session.engine.policy;
    let mode = if policy.dry_run { "compare" } else { "repair" };
    let exact = if options.exact { "exact" } else { "" };
    let options = stable_hash(&[mode, exact, &policy.filter.as_options().unwrap_or_default()]);
    let scope = ChannelId::new(session.pair.replica_identity(), session.pair.channel());
    Checkpoint::new(directory, &format!("verify-{options:016x}"), &scope)
}

impl Verifier<'_> {
    /// Call it only when no suspect is left. A table that is not clear-cut is left for the next run
    /// to read again.
    pub(super) fn save(&mut self) {
        let (Some(checkpoint), Some(positions)) = (&self.checkpoint, &self.positions) else {
            return;
        };
        let (only_compares, nothing) =
            (self.session.engine.policy.only_compares, OfTable::default());
        let saved = |(name, entry): (&TableName, &Entry)| {
            let found = self.findings.tables.get(name).unwrap_or(&nothing);
            let verified = &found.verified;
            let next = match &entry.stage {
                Stage::Done => None,
                Stage::Due | Stage::Waiting(_) => Some(entry.resumption()?),
                Stage::Unproven(_) | Stage::LeftOut(_) => return None,
            };
            let is_clear = verified.unproven.is_none()
                && (entry.differences.is_empty() || next.is_some())
                && (only_compares || !verified.has_broken_rows);
            is_clear.then(|| SavedTable {
                schema: name.schema.to_string(),
                table: name.name.to_string(),
                rows: entry.rows,
                uncounted: found.uncounted,
                missing: verified.missing,
                extra: verified.extra,
                different: verified.different,
                next: next.map(|it| SavedBound {
                    after: hex::encode(it.after.as_bytes()),
                    definition: it.definition,
                }),
            })
        };
        let stored = checkpoint.store(&Saved {
            source: self.session.pair.source.facts.identity.to_string(),
            started: self.started,
            positions: positions.each_ref().map(ToString::to_string),
            tables: self.tables.iter().filter_map(saved).collect(),
        });
        if let Err(error) = stored {
            warn!("{error:#}; this run cannot be continued");
            self.checkpoint = None;
        }
    }

    /// Takes over what the checkpoint says of the tables that have been listed.
    pub(super) fn restore(&mut self) -> Result<()> {
        let source = self.session.pair.source.facts.identity.to_string();
        let saved = self
            .checkpoint
            .as_ref()
            .map(Checkpoint::load)
            .transpose()?
            .flatten();
        let Some(saved) = saved.filter(|it| it.source == source) else {
            self.report.notice("no run with these options and this source was cut short, so this one starts at the beginning");
            return Ok(());
        };
        let damaged = "the checkpoint is damaged; run without --continue";
        let [first, last] = saved.positions.map(|it| it.parse().ok());
        self.positions = Some([first.context(damaged)?, last.context(damaged)?]);
        self.started = saved.started;
        let by_name = |it: SavedTable| (TableName::new(&*it.schema, &*it.table), it);
        for (name, table) in BTreeMap::from_iter(saved.tables.into_iter().map(by_name)) {
            let Some(entry) = self.tables.get_mut(&name).filter(|it| it.stage.is_open()) else {
                continue;
            };
            (entry.rows, entry.since) = (table.rows, Some(saved.started));
            match table.next {
                None => entry.stage = Stage::Done,
                Some(SavedBound { after, definition }) => {
                    let after = hex::decode(after)
                        .ok()
                        .and_then(|it| Row::from_bytes(it.into()));
                    let after = after.context(damaged)?;
                    entry.resumption = Some(Resumption { after, definition });
                }
            }
            let mut verified = VerifiedTable {
                missing: table.missing,
                extra: table.extra,
                different: table.different,
                ..VerifiedTable::default()
            };
            verified.has_broken_rows =
                self.session.engine.policy.dry_run && verified.broken_rows() > 0;
            let found = OfTable {
                verified,
                uncounted: table.uncounted,
                lines: 0,
            };
            self.findings.tables.insert(name.clone(), found);
            self.unconfirmed.insert(name);
        }
        let started = saved.started.strftime("%F %T");
        self.report.notice(format!(
            "going on with the run of {started} UTC, whose rows are counted and not listed again"
        ));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_fixed() {
        let text = include_str!("../../tests/fixtures/formats/verify-1.json").trim_end();
        let saved: Saved = serde_json::from_str(text).unwrap();
        assert_eq!(serde_json::to_string(&saved).unwrap(), text);
    }
}
