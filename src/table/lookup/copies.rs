//! Counts rows in a table without a key. One scan serves all that are asked for.

use std::collections::HashSet;

use indexmap::IndexSet;

use super::rows::{LEAVES_PER_QUERY, MAX_JSON_CHANGES};
use crate::connection::{Sql, TextRow};
use crate::table::select::{self, Leaf, LeafTypes, SelectedRow};
use crate::table::whole_rows::WholeRows;
use crate::table::{Cell, DataType, Key, Refusal, Row, Table, TableError};

/// Each of these rows that the table holds byte for byte, with the number of its copies.
pub async fn count(sql: &mut Sql, table: &Table, keys: &[Key]) -> Result<Vec<Row>, TableError> {
    let condition = match keys {
        // It only takes the metadata lock.
        [] => "FALSE".to_owned(),
        _ => WholeRows::new(table, sql.dialect(), sql.max_packet()).at_least(keys),
    };
    let mut counter = Counter {
        table,
        counts: keys.iter().map(|key| (key, None)).collect(),
        apart_from_json: keys
            .iter()
            .filter_map(|key| apart_from_json(table, &table.row_of_key(key)))
            .collect(),
        asked: Vec::new(),
        lacking: IndexSet::new(),
    };
    // The first scan shows which JSON values have types that must be asked for.
    for _ in 0..MAX_JSON_CHANGES {
        let query = format!(
            "{}SELECT {} FROM {} WHERE {condition}",
            sql.dialect().keeping_long_lists(),
            select::row_list_with_types(table, &counter.asked),
            table.all_rows(),
        );
        let mut outcome = Ok(());
        let mut take = |selected| {
            outcome = std::mem::replace(&mut outcome, Ok(())).and_then(|()| counter.take(&selected))
        };
        sql.scan(&query, &mut take).await?;
        outcome?;
        if counter.lacking.is_empty() {
            let found = counter.counts.into_values().flatten();
            return Ok(found
                .filter_map(|(row, copies)| table.with_copies(&row, copies))
                .collect());
        }
        counter.asked.extend(counter.lacking.drain(..));
        counter.counts.values_mut().for_each(|count| *count = None);
    }
    Err(Refusal::JsonUnsettled(table.name.clone()).into())
}

struct Counter<'a> {
    table: &'a Table,
    /// The first copy of each row, and how many there are.
    counts: foldhash::HashMap<&'a Key, Option<(Row, u64)>>,
    /// The wanted rows without their JSON. No other is worth asking about.
    apart_from_json: HashSet<Row>,
    asked: Vec<Leaf>,
    lacking: IndexSet<Leaf>,
}

impl Counter<'_> {
    fn take(&mut self, selected: &TextRow) -> Result<(), Refusal> {
        let table = self.table;
        let names = selected.bytes(table.columns.len()).unwrap_or_default();
        let names = names.split(|&byte| byte == b',').map(<[u8]>::to_vec);
        let types: LeafTypes = self.asked.iter().cloned().zip(names).collect();
        match select::read_row(table, selected, &types)? {
            SelectedRow::Exact(row) => {
                if let Some(count) = table.key_of(&row).and_then(|key| self.counts.get_mut(&key)) {
                    count.get_or_insert((row, 0)).1 += 1;
                }
            }
            SelectedRow::Lacks(leaves) => {
                let row = select::read_partial(table, selected, |_| true)?;
                if apart_from_json(table, &row).is_some_and(|it| self.apart_from_json.contains(&it))
                {
                    self.lacking.extend(leaves);
                }
            }
        }
        match self.asked.len() + self.lacking.len() > LEAVES_PER_QUERY {
            true => Err(Refusal::JsonWithoutKey(table.name.clone())),
            false => Ok(()),
        }
    }
}

/// `None` for a table without JSON.
fn apart_from_json(table: &Table, row: &Row) -> Option<Row> {
    table
        .columns
        .iter()
        .find(|column| column.data_type == DataType::Json)?;
    let cells = table.columns.iter().zip(row.cells());
    Some(Row::from_cells(cells.map(|(column, cell)| {
        match column.is_replicated() && column.data_type != DataType::Json {
            true => cell,
            false => Cell::Unknown,
        }
    })))
}
