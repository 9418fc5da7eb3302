//! Sorts the rows of one saved write into those that can be put back and those that cannot.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use crate::catalog::{Allowed, TableHazards};
use crate::connection::Sql;
use crate::events::Outcome;
use crate::reason::{Reason, UndoReason};
use crate::rule::{Comparer, Held};
use crate::server::Fault;
use crate::settings::Role;
use crate::table::{Key, Row, RowsByKey, Table, lookup};
use crate::write::{Capabilities, Repair, guards};

/// A row that is left as it is.
pub struct SkippedRow {
    pub key: Key,
    pub outcome: Outcome,
    pub reason: Option<Arc<Reason>>,
}

/// What a dry run would have put in one table by now, as hashes.
#[derive(Default)]
pub struct DryRunRows(HashMap<Key, u64>);

impl DryRunRows {
    pub fn note(&mut self, reversals: &[Repair]) {
        let rows = reversals
            .iter()
            .map(|row| (row.key.clone(), hash(&row.new)));
        self.0.extend(rows);
    }
}

fn hash(held: &Held) -> u64 {
    let mut hasher = DefaultHasher::new();
    held.hash(&mut hasher);
    hasher.finish()
}

#[derive(Default)]
pub struct Sorted {
    pub reversals: Vec<Repair>,
    pub left: Vec<SkippedRow>,
}

impl Sorted {
    /// Keeps the reversals whose row is still as the run left it.
    pub fn by_content(
        table: &Table,
        reversals: &[Repair],
        mut found: RowsByKey,
        pretended: &DryRunRows,
    ) -> Self {
        let mut sorted = Sorted::default();
        for reversal in reversals {
            let key = reversal.key.clone();
            let now = found.remove(&key);
            let pretended = pretended.0.get(&key);
            let is = |held: &Held| pretended.map_or(table.same(&now, held), |&h| h == hash(held));
            if is(&reversal.new) {
                let (outcome, reason) = (Outcome::InSync, None);
                sorted.left.push(SkippedRow {
                    key,
                    outcome,
                    reason,
                });
            } else if is(&reversal.old) {
                let old = if pretended.is_some() {
                    reversal.old.clone()
                } else {
                    now
                };
                let new = table.keeping_local_values(reversal.new.clone(), old.as_ref());
                sorted.reversals.push(Repair { key, old, new });
            } else {
                let reason = Reason::from(UndoReason::ChangedSinceRun);
                sorted.leave(key, reason.into());
            }
        }
        sorted
    }

    pub fn refuse_unguarded(&mut self, hazards: &TableHazards, table: &Table, allowed: Allowed) {
        self.refuse(|reversal| {
            let alone = std::slice::from_ref(reversal);
            let writer = Capabilities::on_replica(allowed);
            guards::permit(writer, Role::Replica, hazards, table, alone)
                .err()
                .map(Arc::new)
        });
    }

    /// Refuses old rows whose parent has gone, or whose unique values a row that stays now holds.
    pub async fn refuse_misfits(
        &mut self,
        sql: &mut Sql,
        table: &Table,
        pretended: &DryRunRows,
        allowed: Allowed,
    ) -> Result<(), Fault> {
        let returning = self.reversals.iter();
        let (keys, rows): (Vec<Key>, Vec<Row>) = returning
            .filter_map(|reversal| Some((reversal.key.clone(), reversal.new.clone()?)))
            .unzip();
        if rows.is_empty() {
            return Ok(());
        }

        let mut reasons: HashMap<&Key, Arc<Reason>> = HashMap::new();
        // Rows in a circle can only come back one before its parent.
        let checked = if allowed.allow_inbound_fks {
            &[]
        } else {
            &rows[..]
        };
        for missing in lookup::missing_parents(sql, table, checked).await? {
            let key = &table.foreign_keys[missing.foreign_key];
            let reason = Reason::from(UndoReason::OldRowLacksParent {
                parent: key.parent.clone(),
                key: key.name.to_string(),
            });
            reasons.insert(&keys[missing.of], reason.into());
        }

        let collisions = lookup::colliding(sql, table, &rows).await?;
        loop {
            self.refuse(|reversal| reasons.get(&reversal.key).cloned());
            // A row that has just been refused stays, and may be in the way of another.
            let leaving: HashSet<&Key> = self.reversals.iter().map(|row| &row.key).collect();
            let blocked = collisions.iter().filter(|collision| {
                leaving.contains(&keys[collision.with])
                    && !leaving.contains(&collision.key)
                    && !pretended.0.contains_key(&collision.key)
            });
            let explained = blocked.map(|collision| {
                let reason =
                    Reason::from(UndoReason::OldValueTaken(table.key_text(&collision.key)));
                (&keys[collision.with], reason.into())
            });
            reasons = explained.collect();
            if reasons.is_empty() {
                return Ok(());
            }
        }
    }

    fn refuse(&mut self, reason: impl Fn(&Repair) -> Option<Arc<Reason>>) {
        for reversal in std::mem::take(&mut self.reversals) {
            match reason(&reversal) {
                Some(reason) => self.leave(reversal.key, reason),
                None => self.reversals.push(reversal),
            }
        }
    }

    fn leave(&mut self, key: Key, reason: Arc<Reason>) {
        let (outcome, reason) = (Outcome::Refused, Some(reason));
        self.left.push(SkippedRow {
            key,
            outcome,
            reason,
        });
    }
}
