//! What must be so before the rule means anything. Whatever cannot be seen counts as not so.
//!
//! | Premise | Proven in |
//! |---|---|
//! | The replica's position is a point in the binlog that is being read. | `one_history` |
//! | Which transactions the replica has applied. | `server::Applied`, `engine::first_pending` |
//! | The replica is meant to hold what the source holds. | `mirror`; for one row, `filtered` |

mod filtered;
mod last_received;
mod mirror;
mod one_history;
mod relay_log;
mod source_behind;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use protocol::Position;

use crate::link::Link;
use crate::server::ReplicaStatus;
use crate::table::{Table, TableName};
use crate::write::Fault;
pub use filtered::{Filtered, filter_in_force, judge_filtered};
pub use mirror::{HIDDEN_REWRITES, is_logged, require_mirror, require_stored, unknown_filter};
pub use one_history::{OneHistory, beyond_the_end, one_history};

/// A reset or a new source is noticed at once. This is for what nothing gives away.
const PROOF_LIFETIME: Duration = Duration::from_secs(60);

/// Leave to write a table. Only this module makes one, and no writer works without.
#[derive(Clone, Copy)]
pub struct Premises(());

/// What has been shown since the connections were opened.
#[derive(Default)]
pub struct Evidence {
    proven_at: Option<Instant>,
    /// A logged error has been found in a binlog file that is older than the error.
    has_found_error: bool,
    /// The replica's schemas that an error shows to get the changes of their namesakes.
    not_rewritten: HashSet<Arc<str>>,
}

impl Evidence {
    pub fn forget_history(&mut self) {
        (self.proven_at, self.has_found_error) = (None, false);
    }

    pub fn note_found_error(&mut self) {
        self.has_found_error = true;
    }

    pub fn note_not_rewritten(&mut self, table: &TableName) {
        self.not_rewritten.insert(table.schema.clone());
    }
}

/// `end` is where the source's binlog ended after `status` was read.
pub async fn history_of(
    link: &mut Link,
    status: &ReplicaStatus,
    end: &Position,
) -> Result<OneHistory> {
    let evidence = &mut link.evidence;
    if let Some(why) = beyond_the_end(status, end) {
        evidence.forget_history();
        return Ok(OneHistory::Disproven(why));
    }
    if (evidence.proven_at).is_some_and(|at| at.elapsed() < PROOF_LIFETIME) {
        return Ok(OneHistory::Proven);
    }
    let (pair, tape) = (&mut link.pair, &link.tape);
    let found = one_history(pair, tape, status, end, evidence.has_found_error).await?;
    evidence.proven_at = matches!(found, OneHistory::Proven).then(Instant::now);
    Ok(found)
}

impl Premises {
    /// `is_altered` says that the source has gone on to another definition of the table.
    pub async fn prove(
        link: &mut Link,
        table: &Table,
        on_source: &TableName,
        is_altered: bool,
    ) -> Result<Self, Fault> {
        let filters = &link.pair.filters;
        if let Some(why) = unknown_filter(filters) {
            return Err(Fault::refused(why));
        }
        if filters.hides_rewrites() && !link.evidence.not_rewritten.contains(&table.name.schema) {
            return Err(Fault::refused(HIDDEN_REWRITES));
        }
        let theirs = Table::load(&mut link.pair.source, on_source).await?;
        theirs.iter().try_for_each(require_stored_on_source)?;
        let theirs = theirs.as_ref().filter(|_| !is_altered);
        let mirror = require_mirror(&mut link.pair.replica, table, theirs).await?;
        mirror.map_err(Fault::refused)?;
        Self(()).renew(link).await
    }

    /// For a write that comes a while after the proof.
    pub async fn renew(self, link: &mut Link) -> Result<Self, Fault> {
        let status = link.status().await?;
        (link.replica_gauge).require_same_channel(&link.pair.replica, &status)?;
        let end = link.source_end().await?;
        match history_of(link, &status, &end).await? {
            OneHistory::Proven => Ok(self),
            OneHistory::Unproven(why) => Err(Fault::early(why)),
            OneHistory::Disproven(why) => Err(Fault::refused(why)),
        }
    }
}

pub fn require_stored_on_source(table: &Table) -> Result<(), Fault> {
    require_stored(table, crate::settings::Role::Source).map_err(Fault::refused)
}
