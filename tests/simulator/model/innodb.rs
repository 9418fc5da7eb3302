//! The replica's rows, with the locks and the uncommitted writes of its sessions.
//!
//! Only a row that exists, even uncommitted, can be locked. No gap is.

use std::collections::{BTreeMap, BTreeSet};

use super::data::{Data, KEYS, RowId, TableId, Values};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    /// The applier, in the transaction with this number.
    Applier(usize),
    /// A client of the replica.
    Client,
    Tool,
}

/// Whose lock is in the way.
#[derive(Clone, Copy, Debug)]
pub struct Blocked(pub Owner);

#[derive(Default)]
pub struct Open {
    pub writes: BTreeMap<RowId, Option<Values>>,
    locks: BTreeSet<RowId>,
    /// Its metadata locks.
    tables: BTreeSet<TableId>,
    alters: bool,
}

pub struct InnoDb {
    pub committed: Data,
    pub open: BTreeMap<Owner, Open>,
}

impl InnoDb {
    pub fn read(&self, owner: Owner, id: RowId) -> Option<&Values> {
        match self.open.get(&owner).and_then(|open| open.writes.get(&id)) {
            Some(own) => own.as_ref(),
            None => self.committed.get(id),
        }
    }

    pub fn holds(&self, owner: Owner, id: RowId) -> bool {
        self.open
            .get(&owner)
            .is_some_and(|open| open.locks.contains(&id))
    }

    fn unless_other(&self, owner: Owner, holds: impl Fn(&Open) -> bool) -> Result<(), Blocked> {
        let mut others = self.open.iter().filter(|(other, _)| **other != owner);
        let holder = others.find(|(_, open)| holds(open));
        holder.map_or(Ok(()), |(other, _)| Err(Blocked(*other)))
    }

    pub fn lock_table(
        &mut self,
        owner: Owner,
        table: TableId,
        alters: bool,
    ) -> Result<(), Blocked> {
        self.unless_other(owner, |it| {
            it.tables.contains(&table) && (alters || it.alters)
        })?;
        let open = self.open.entry(owner).or_default();
        open.tables.insert(table);
        open.alters |= alters;
        Ok(())
    }

    /// `SELECT ... FOR UPDATE`.
    pub fn lock(&mut self, owner: Owner, id: RowId) -> Result<Option<Values>, Blocked> {
        self.lock_table(owner, id.table, false)?;
        self.unless_other(owner, |open| open.locks.contains(&id))?;
        let row = self.read(owner, id).cloned();
        if row.is_some() {
            self.open.entry(owner).or_default().locks.insert(id);
        }
        Ok(row)
    }

    /// The rows that keep `row` from being written in place of `replaced`. A duplicate stays locked.
    pub fn duplicates(
        &mut self,
        owner: Owner,
        table: TableId,
        row: &Values,
        replaced: Option<RowId>,
    ) -> Result<Vec<RowId>, Blocked> {
        let value = table.unique_value(row);
        let holds = |it: Option<&Values>| {
            value.is_some() && it.and_then(|it| table.unique_value(it)) == value
        };
        self.unless_other(owner, |open| {
            let mut writes = open.writes.iter();
            writes.any(|(id, row)| id.table == table && holds(row.as_ref()))
        })?;
        let mut duplicates = Vec::new();
        for id in KEYS
            .map(|key| table.row(key))
            .filter(|id| Some(*id) != replaced)
        {
            let collides = id.key == row.key() || holds(self.read(owner, id));
            if collides && self.lock(owner, id)?.is_some() {
                duplicates.push(id);
            }
        }
        Ok(duplicates)
    }

    /// The caller has locked the row, or looked for its duplicates.
    pub fn write(&mut self, owner: Owner, id: RowId, row: Option<Values>) {
        let open = self.open.entry(owner).or_default();
        open.locks.insert(id);
        open.writes.insert(id, row);
    }

    pub fn commit(&mut self, owner: Owner) {
        for (id, row) in self.open.remove(&owner).unwrap_or_default().writes {
            self.committed.set(id, row);
        }
    }

    pub fn roll_back(&mut self, owner: Owner) {
        self.open.remove(&owner);
    }
}
