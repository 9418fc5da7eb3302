//! What must be so before the rule means anything. Whatever cannot be seen counts as not so.
//!
//! | Premise | Proven in |
//! |---|---|
//! | The replica's position is a point in the binlog that is being read. | `one_history` |
//! | Which transactions the replica has applied. | `model::Applied`, `first_pending` |
//! | The replica is meant to hold what the source holds. | `mirror`; for one row, `filtered` |

mod filtered;
pub mod first_pending;
mod last_received;
mod mirror;
mod one_history;
mod relay_log;
mod source_behind;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use protocol::Position;
use tokio::time::Instant;

use crate::model::{Applied, DomainPosition, ReplicaStatus};
use crate::reason::Reason;
use crate::server::{BinlogCursor, Fault, Servers};
use crate::table::{Table, TableName};

pub use filtered::{Filtered, filter_in_force, judge_filtered};
pub use mirror::{
    require_mirror, require_no_merge_table, require_same_end_of_time, require_stored,
    unknown_filter,
};
pub use one_history::{OneHistory, beyond_the_end, one_history};

/// A reset or a new source is noticed at once. This is for what nothing gives away.
const PROOF_LIFETIME: Duration = Duration::from_secs(60);

/// Leave to write a table. Only this module makes one, and no writer works without.
#[derive(Clone, Copy)]
pub struct Premises(());

/// What has been shown since the connections were opened.
#[derive(Default)]
pub struct Evidence {
    history: HistoryEvidence,
    /// The replica's schemas that an error shows to get the changes of their namesakes.
    not_rewritten: HashSet<Arc<str>>,
    /// A reading of stopped workers, with what their errors show of the transactions in doubt.
    pub deduced: Option<Applied>,
}

/// The part that a reset of the binlog puts an end to.
#[derive(Default)]
struct HistoryEvidence {
    resets: u64,
    proven_at: Option<Instant>,
    /// Where the replica was last found in each of MariaDB's domains.
    last_found: BTreeMap<u32, DomainPosition>,
}

impl Evidence {
    fn of_history(&mut self, binlog: &BinlogCursor) -> &mut HistoryEvidence {
        let resets = binlog.resets();
        if self.history.resets != resets {
            self.history = HistoryEvidence {
                resets,
                ..HistoryEvidence::default()
            };
        }
        &mut self.history
    }

    pub fn forget_history(&mut self) {
        self.history.proven_at = None;
    }

    pub fn note_not_rewritten(&mut self, table: &TableName) {
        self.not_rewritten.insert(table.schema.clone());
    }
}

/// `end` is where the source's binlog ended after `status` was read.
pub async fn history_of(
    servers: &mut Servers<'_>,
    evidence: &mut Evidence,
    status: &ReplicaStatus,
    end: &Position,
) -> Result<OneHistory> {
    if let Some(why) = beyond_the_end(status, end) {
        evidence.forget_history();
        return Ok(OneHistory::Disproven(why));
    }
    let evidence = evidence.of_history(servers.binlog);
    let is_dropped = mutant!(PositionBeyondEnd) && status.executed.as_ref() > Some(end);
    let is_assumed = mutant!(OneHistoryAssumed) || is_dropped;
    if is_assumed || (evidence.proven_at).is_some_and(|at| at.elapsed() < PROOF_LIFETIME) {
        return Ok(OneHistory::Proven);
    }
    let found = one_history(servers, status, end).await?;
    evidence.proven_at = matches!(found, OneHistory::Proven).then(Instant::now);
    Ok(found)
}

impl Premises {
    /// `is_altered` says that the source has gone on to another definition of the table.
    pub async fn prove(
        servers: &mut Servers<'_>,
        evidence: &mut Evidence,
        table: &Table,
        on_source: &TableName,
        is_altered: bool,
    ) -> Result<Self, Fault> {
        let filters = servers.replica.filters();
        if let Some(why) = unknown_filter(filters) {
            return Err(Fault::refused(Reason::NoMirror(why)));
        }
        // An error shows where one schema's changes go, and not that no other's go there too.
        if filters.hides_rewrites()
            && (!evidence.not_rewritten.contains(&table.name.schema)
                || servers.source.tables_named(&on_source.name).await?.len() > 1)
        {
            return Err(Fault::refused(Reason::HiddenRewrites));
        }
        let theirs = servers.source.table(on_source).await?;
        theirs.iter().try_for_each(require_stored_on_source)?;
        if let Some(theirs) = &theirs {
            let alone = require_no_merge_table(servers.source, theirs).await?;
            alone.map_err(Reason::NoMirror).map_err(Fault::refused)?;
        }
        let theirs = theirs.as_ref().filter(|_| !is_altered);
        let mirror = require_mirror(servers.replica, table, theirs).await?;
        let (source, replica) = (servers.source.dialect(), servers.replica.dialect());
        let mirror = mirror.and(require_same_end_of_time(table, source, replica));
        mirror.map_err(Reason::NoMirror).map_err(Fault::refused)?;
        Self(()).renew(servers, evidence).await
    }

    /// For a write that comes a while after the proof.
    pub async fn renew(
        self,
        servers: &mut Servers<'_>,
        evidence: &mut Evidence,
    ) -> Result<Self, Fault> {
        let status = servers.replica.status().await?;
        servers.replica.require_same_channel(&status)?;
        let end = servers.binlog_end().await?;
        match history_of(servers, evidence, &status, &end).await? {
            OneHistory::Proven => Ok(self),
            OneHistory::Unproven(why) => Err(Fault::wait_for_applier(Reason::OtherHistory(why))),
            OneHistory::Disproven(why) => Err(Fault::refused(Reason::OtherHistory(why))),
        }
    }
}

pub fn require_stored_on_source(table: &Table) -> Result<(), Fault> {
    require_stored(table, crate::settings::Role::Source)
        .map_err(|why| Fault::refused(Reason::NoMirror(why)))
}
