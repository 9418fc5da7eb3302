//! Draws what the source's clients do, and the damage that is done to the replica.

use fastrand::Rng;
use protocol::RowsKind;

use super::data::{Action, Change, Data, Ddl, ID, KEYS, RowId, Statement, TableId, UNIQUE, Values};
use crate::simulator::setup::{Setup, one_in, one_of};

/// Few enough to be handed from row to row.
const UNIQUE_VALUES: u32 = 8;

/// The statements of one transaction, all of which succeed on `data`. There may be none.
pub fn transaction(rng: &mut Rng, setup: &Setup, data: &Data) -> Vec<Statement> {
    let mut table = one_of(rng, &TableId::ALL);
    if setup.has_ddl && one_in(rng, 12) {
        let action = Action::Ddl(ddl(rng, data, table));
        return vec![Statement { table, action }];
    }
    let (mut data, mut statements) = (data.clone(), Vec::new());
    for _ in 0..one_of(rng, &[1, 1, 2, 3]) {
        if !setup.has_two_domains {
            table = one_of(rng, &TableId::ALL);
        }
        if setup.logs_statements && one_in(rng, 6) {
            let action = Action::Increment(rng.u32(KEYS));
            statements.push(Statement { table, action });
            data.apply(statements.last().unwrap());
        } else {
            statements.extend(rows_event(rng, setup, &mut data, table));
        }
    }
    statements
}

fn ddl(rng: &mut Rng, data: &Data, table: TableId) -> Ddl {
    let (columns, version) = (&data[table].columns, data[table].version);
    match rng.u32(..6) {
        0 => Ddl::Truncate,
        1 => Ddl::AddIndex,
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
        },
    })
}

/// Its unique value may be taken. Small values let a row come back to an earlier image.
pub fn random_row(rng: &mut Rng, data: &Data, id: RowId) -> Values {
    let most = one_of(rng, &[2, 999, 999]);
    let columns = data[id.table].columns.iter();
    let mut row = Values(columns.map(|_| Some(rng.u32(1..=most))).collect());
    row.0[ID] = Some(id.key);
    row.0[UNIQUE] = Some(rng.u32(..=UNIQUE_VALUES)).filter(|value| *value > 0);
    row
}

/// Deletes a row and inserts it again, or the other way round. That puts its key in the binlog.
pub fn rewrite(data: &Data, id: RowId) -> Vec<Statement> {
    let width = data[id.table].columns.len();
    let mut stand_in = Values(vec![None; width]);
    stand_in.0[ID] = Some(id.key);
    let (row, kinds) = match data.get(id) {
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
        },
    };
    kinds.map(statement).into()
}

/// What a careless write makes of a replica's row: none, a new one, or one with one wrong column.
pub fn damaged(rng: &mut Rng, data: &Data, id: RowId) -> Option<Values> {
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
