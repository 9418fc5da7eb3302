//! Draws what the source's clients do, and the damage that is done to the replica.

use fastrand::Rng;
use protocol::RowsKind;

use super::data::{
    Action, Change, Data, Ddl, ID, KEYS, RowId, Statement, TableId, UNIQUE, Values, copies,
};
use crate::simulator::setup::{Setup, one_in, one_of};

/// Few enough to be handed from row to row.
const UNIQUE_VALUES: u32 = 8;

/// The statements of one transaction, all of which succeed on `data`. There may be none.
pub fn transaction(rng: &mut Rng, setup: &Setup, data: &Data) -> Vec<Statement> {
    let mut table = one_of(rng, &setup.tables());
    if setup.has_ddl && one_in(rng, 12) {
        let action = Action::Ddl(ddl(rng, data, table));
        return vec![Statement { table, action }];
    }
    let (mut data, mut statements) = (data.clone(), Vec::new());
    for _ in 0..one_of(rng, &[1, 1, 2, 3]) {
        if !setup.has_two_domains {
            table = one_of(rng, &setup.tables());
        }
        if !table.is_transactional() && !statements.is_empty() {
            break;
        }
        if table.is_keyless() {
            statements.extend(keyless_event(rng, &mut data, table));
        } else if setup.logs_statements && one_in(rng, 6) {
            let action = Action::Increment(rng.u32(KEYS));
            statements.push(Statement { table, action });
            data.apply(statements.last().unwrap());
        } else {
            statements.extend(rows_event(rng, setup, &mut data, table));
        }
        if !table.is_transactional() {
            break;
        }
    }
    statements
}

fn ddl(rng: &mut Rng, data: &Data, table: TableId) -> Ddl {
    let (columns, version) = (&data[table].columns, data[table].version);
    match rng.u32(..6) {
        0 | 1 if table == TableId::T && data.tables[1].foreign_key().is_some() => Ddl::AddIndex,
        0 => Ddl::Truncate,
        1 => Ddl::AddIndex,
        _ if table.is_keyless() => Ddl::AddIndex,
        2 | 3 if columns.len() > 3 => Ddl::DropColumn(columns[3].clone()),
        _ => Ddl::AddColumn(format!("c{version}")),
    }
}

fn rows_event(rng: &mut Rng, setup: &Setup, data: &mut Data, table: TableId) -> Option<Statement> {
    use RowsKind::{Delete, Insert, Update};
    let kind = one_of(rng, &[Insert, Insert, Update, Update, Update, Delete]);
    let width = data[table].columns.len();
    let mut written: Vec<bool> = (0..width).map(|_| kind == Insert || rng.bool()).collect();
    written[ID] = kind == Insert || one_in(rng, 6);
    written[rng.usize(1..width)] = true;

    let mut changes: Vec<Change> = Vec::new();
    for _ in 0..one_of(rng, &[2, 2, 3, 5]) {
        let id = table.row(rng.u32(KEYS));
        let before = data.get(id).cloned();
        let mut after = random_row(rng, data, id);
        if let Some(before) = &before {
            after.0[ID] = Some(rng.u32(KEYS));
            for column in (0..width).filter(|&column| !written[column]) {
                after.0[column] = before.0[column];
            }
        }
        let target = table.row(after.key());
        let is_free = (target == id || data.get(target).is_none())
            && data.colliding(table, &after).is_none_or(|it| it == id);
        let is_changed = |change: &Change| change.images().any(|row| row.key() == id.key);
        if before.is_some() == (kind == Insert)
            || changes.iter().any(is_changed)
            || (kind != Delete && lacks_parent(data, table, &after))
            || ((kind == Delete || target != id)
                && data.references().any(|[_, parent]| parent == id))
            || (kind != Delete && (!is_free || before.as_ref() == Some(&after)))
        {
            continue;
        }
        data.set(id, None);
        let after = (kind != Delete).then_some(after);
        if after.is_some() {
            data.set(target, after.clone());
        }
        changes.push(Change { before, after });
    }
    let logged = written.iter().map(|it| *it || !setup.has_minimal_images);
    (!changes.is_empty()).then(|| Statement {
        table,
        action: Action::Rows {
            kind,
            logged: logged.collect(),
            changes,
            checks_foreign_keys: true,
        },
    })
}

fn lacks_parent(data: &Data, table: TableId, row: &Values) -> bool {
    table
        .parent_of(row)
        .is_some_and(|parent| data.get(parent).is_none())
}

fn keyless_event(rng: &mut Rng, data: &mut Data, table: TableId) -> Option<Statement> {
    use RowsKind::{Delete, Insert, Update};
    let kind = one_of(rng, &[Insert, Update, Update, Delete]);
    let mut changes: Vec<Change> = Vec::new();
    for _ in 0..one_of(rng, &[1, 2, 3]) {
        let [from, to] = [(); 2].map(|()| table.row(rng.u32(KEYS)));
        let before = from.with_copies((kind != Insert).into());
        let after = to.with_copies((kind != Delete).into());
        if before == after
            || (before.is_some() && data.get(from).is_none())
            || after
                .as_ref()
                .is_some_and(|row| lacks_parent(data, table, row))
        {
            continue;
        }
        data.add_copies(from, -i32::from(before.is_some()));
        data.add_copies(to, after.is_some().into());
        changes.push(Change { before, after });
    }
    (!changes.is_empty()).then(|| Statement {
        table,
        action: Action::Rows {
            kind,
            logged: vec![true],
            changes,
            checks_foreign_keys: true,
        },
    })
}

/// Its unique value may be taken. Small values let a row come back to an earlier image.
pub fn random_row(rng: &mut Rng, data: &Data, id: RowId) -> Values {
    if id.table.is_keyless() {
        return id.with_copies(rng.u32(1..=3)).unwrap();
    }
    let most = one_of(rng, &[2, 999, 999]);
    let columns = data[id.table].columns.iter();
    let mut row = Values(columns.map(|_| Some(rng.u32(1..=most))).collect());
    row.0[ID] = Some(id.key);
    row.0[UNIQUE] = Some(rng.u32(..=UNIQUE_VALUES)).filter(|value| *value > 0);
    if id.table == TableId::Child {
        row.0[UNIQUE].take_if(|parent| !KEYS.contains(parent));
    }
    row
}

/// Deletes a row and inserts it again, or the other way round. That puts its key in the binlog.
pub fn rewrite(data: &Data, id: RowId) -> Vec<Statement> {
    let width = data[id.table].columns.len();
    let mut stand_in = Values(vec![None; width]);
    stand_in.0[ID] = Some(id.key);
    let one_copy = id.with_copies(1).unwrap();
    let (row, kinds) = match data.get(id) {
        _ if id.table.is_keyless() => (&one_copy, [RowsKind::Insert, RowsKind::Delete]),
        Some(row) => (row, [RowsKind::Delete, RowsKind::Insert]),
        None => (&stand_in, [RowsKind::Insert, RowsKind::Delete]),
    };
    let statement = |kind| Statement {
        table: id.table,
        action: Action::Rows {
            kind,
            logged: vec![true; width],
            changes: vec![Change {
                before: (kind == RowsKind::Delete).then(|| row.clone()),
                after: (kind == RowsKind::Insert).then(|| row.clone()),
            }],
            checks_foreign_keys: data.tables[1].foreign_key().is_none(),
        },
    };
    kinds.map(statement).into()
}

/// What a careless write makes of a replica's row: none, a new one, or one with one wrong column.
pub fn damaged(rng: &mut Rng, data: &Data, id: RowId) -> Option<Values> {
    if id.table.is_keyless() {
        let count = copies(data.get(id));
        return id.with_copies(one_of(rng, &[0, count.saturating_sub(1), count + 1]));
    }
    let other = random_row(rng, data, id);
    match data.get(id).cloned() {
        None => Some(other),
        Some(_) if rng.bool() => None,
        Some(mut row) => {
            let column = rng.usize(1..row.0.len());
            row.0[column] = other.0[column];
            Some(row)
        }
    }
}
