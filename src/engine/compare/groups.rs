//! Sorts broken rows into the groups that must be written together.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;

use super::Comparison;
use crate::engine::evidence::KnownImage;
use crate::events::Outcome;
use crate::history::Suspect;
use crate::model::{Applied, SourceSnapshot};
use crate::reason::Reason;
use crate::rule::{Expected, Held};
use crate::server::Fault;
use crate::table::Row;

/// A row that is proven broken.
#[derive(Clone)]
pub struct BrokenRow {
    pub suspect: Suspect,
    pub local: Held,
    /// The replica's position when that was read.
    pub read_at: Arc<Applied>,
    pub expected: Expected,
    /// What the source's SELECT returned, and which transactions it saw.
    pub select: Held,
    pub snapshot: Arc<SourceSnapshot>,
    pub known_images: Vec<KnownImage>,
}

/// Rows that stand in one another's way, and so are written together or not at all.
#[derive(Clone, Default)]
pub struct Group {
    pub cases: Vec<BrokenRow>,
    pub has_orphans: bool,
}

impl Group {
    pub fn suspects(&self) -> Vec<Suspect> {
        self.cases.iter().map(|case| case.suspect).collect()
    }

    pub fn bytes(&self) -> usize {
        let rows = self
            .cases
            .iter()
            .flat_map(|case| [&case.local, &case.expected.held]);
        rows.flatten().map(|row| row.as_bytes().len()).sum()
    }
}

impl Comparison<'_, '_> {
    /// Examines the suspects, then the rows that hold unique values which the broken ones need,
    /// and so on to the end of each chain.
    pub async fn broken_rows(&mut self, mut todo: Vec<Suspect>) -> Result<Vec<Group>, Fault> {
        let id = todo[0].table;
        let table = self.rows.table(id).clone();
        let mut seen: foldhash::HashSet<Suspect> = todo.iter().copied().collect();
        let mut broken: IndexMap<Suspect, BrokenRow> = IndexMap::new();
        let mut blockers: Vec<[Suspect; 2]> = Vec::new();
        while !todo.is_empty() {
            let cases = self.examine(std::mem::take(&mut todo)).await?;
            let (needy, rows): (Vec<Suspect>, Vec<Row>) = cases
                .iter()
                .filter_map(|case| Some((case.suspect, case.expected.held.clone()?)))
                .unzip();
            broken.extend(cases.into_iter().map(|case| (case.suspect, case)));
            if rows.is_empty() || table.collides_only_by_exact_key() {
                break;
            }
            for collision in self.servers.replica.colliding(&table, &rows).await? {
                let suspect = needy[collision.with];
                let holder = self.rows.admit(suspect, id, collision.key);
                if holder != suspect {
                    blockers.push([suspect, holder]);
                    let is_refused = self.rows.states.outcome(holder) == Some(Outcome::Refused);
                    todo.extend((seen.insert(holder) && !is_refused).then_some(holder));
                }
            }
        }

        let mut neighbours: HashMap<Suspect, Vec<Suspect>> = HashMap::new();
        let mut stuck: HashMap<Suspect, Suspect> = HashMap::new();
        for [suspect, holder] in blockers {
            if broken.contains_key(&holder) {
                neighbours.entry(suspect).or_default().push(holder);
                neighbours.entry(holder).or_default().push(suspect);
            } else {
                stuck.insert(suspect, holder);
            }
        }
        let mut groups = Vec::new();
        for first in broken.keys().copied().collect::<Vec<_>>() {
            let mut group = Group::default();
            let mut reached = vec![first];
            while let Some(suspect) = reached.pop() {
                group.cases.extend(broken.swap_remove(&suspect));
                reached.extend(neighbours.remove(&suspect).into_iter().flatten());
            }
            match group.cases.iter().find_map(|case| stuck.get(&case.suspect)) {
                Some(&holder) => {
                    let fault = self.blocked_by(holder);
                    self.rows.fail(self.events, group.suspects(), fault)?
                }
                None => groups.extend((!group.cases.is_empty()).then_some(group)),
            }
        }
        Ok(groups)
    }

    fn blocked_by(&self, holder: Suspect) -> Fault {
        let window = &self.rows.history.window;
        let key = window
            .table(holder.table)
            .definition
            .key_text(window.key(holder));
        match (
            self.rows.states.outcome(holder),
            self.rows.states.waits.get(&holder),
        ) {
            (Some(Outcome::Refused), _) => Fault::refused(Reason::HolderRefused(key)),
            (None, Some(wait)) if wait.on_applier => {
                Fault::wait_for_applier(Reason::HolderDeferred(key))
            }
            _ => Fault::busy(Reason::HolderIsRight(key)),
        }
    }
}
