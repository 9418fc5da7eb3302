//! The replica's rows, with the locks and the uncommitted writes of its sessions.
//!
//! Only a row that exists, even uncommitted, can be locked. No gap is. A table without transactions
//! is locked whole. Nobody can read it meanwhile, so its writes too wait here until it is let go.

use std::collections::{BTreeMap, BTreeSet};

use super::data::{Data, KEYS, RowId, TableId, Values, copies};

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
    writes: BTreeMap<RowId, Option<Values>>,
    /// Without a key: the copies that it has added, less those that it has deleted.
    added: BTreeMap<RowId, i32>,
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
    pub fn read(&self, owner: Owner, id: RowId) -> Option<Values> {
        let (open, committed) = (self.open.get(&owner), self.committed.get(id));
        if let Some(added) = open.and_then(|open| open.added.get(&id)) {
            return id.with_copies(copies(committed).strict_add_signed(*added));
        }
        let own = open.and_then(|open| open.writes.get(&id));
        own.map_or_else(|| committed.cloned(), Clone::clone)
    }

    /// The rows that it has written and not committed.
    pub fn written(&self, owner: Owner) -> Vec<RowId> {
        let open = self.open.get(&owner).into_iter();
        open.flat_map(|it| it.writes.keys().chain(it.added.keys()))
            .copied()
            .collect()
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
            it.tables.contains(&table) && (alters || it.alters || !table.is_transactional())
        })?;
        let open = self.open.entry(owner).or_default();
        open.tables.insert(table);
        open.alters |= alters;
        Ok(())
    }

    /// `SELECT ... FOR UPDATE`.
    pub fn lock(&mut self, owner: Owner, id: RowId) -> Result<Option<Values>, Blocked> {
        self.lock_table(owner, id.table, false)?;
        self.unless_other(owner, |open| {
            open.locks.contains(&id) || open.added.contains_key(&id)
        })?;
        let row = self.read(owner, id);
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
            let collides = id.key == row.key() || holds(self.read(owner, id).as_ref());
            if collides && self.lock(owner, id)?.is_some() {
                duplicates.push(id);
            }
        }
        Ok(duplicates)
    }

    /// The first child that refers to the row, which stays locked.
    pub fn lock_child(&mut self, owner: Owner, parent: RowId) -> Result<Option<RowId>, Blocked> {
        let table = self.committed.tables[1];
        let refers =
            |row: Option<Values>| row.is_some_and(|it| table.parent_of(&it) == Some(parent));
        for id in KEYS.map(|key| table.row(key)) {
            let may_refer = (self.open.keys().chain([&owner])).any(|it| refers(self.read(*it, id)));
            if may_refer && refers(self.lock(owner, id)?) {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }

    /// It waits for no other copy.
    pub fn insert_copy(&mut self, owner: Owner, id: RowId) -> Result<(), Blocked> {
        self.lock_table(owner, id.table, false)?;
        *self
            .open
            .entry(owner)
            .or_default()
            .added
            .entry(id)
            .or_default() += 1;
        Ok(())
    }

    /// Deletes the first copy that a scan meets, if there is one. Uncommitted ones come last.
    pub fn delete_copy(&mut self, owner: Owner, id: RowId) -> Result<bool, Blocked> {
        self.lock_table(owner, id.table, false)?;
        self.unless_other(owner, |open| open.locks.contains(&id))?;
        if self.read(owner, id).is_none() {
            return self.lock(owner, id).map(|_| false);
        }
        let open = self.open.entry(owner).or_default();
        open.locks.insert(id);
        *open.added.entry(id).or_default() -= 1;
        Ok(true)
    }

    /// The caller has locked the row, or looked for its duplicates.
    pub fn write(&mut self, owner: Owner, id: RowId, row: Option<Values>) {
        let open = self.open.entry(owner).or_default();
        open.locks.insert(id);
        open.writes.insert(id, row);
    }

    pub fn commit(&mut self, owner: Owner) {
        let open = self.open.remove(&owner).unwrap_or_default();
        for (id, row) in open.writes {
            self.committed.set(id, row);
        }
        for (id, added) in open.added {
            self.committed.add_copies(id, added);
        }
    }

    /// What it has done to a table without transactions stays.
    pub fn roll_back(&mut self, owner: Owner) {
        match self
            .written(owner)
            .iter()
            .all(|id| id.table.is_transactional())
        {
            true => _ = self.open.remove(&owner),
            false => self.commit(owner),
        }
    }
}
