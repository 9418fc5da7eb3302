//! Cuts a table into ranges of its key.
//!
//! Only the server compares keys. Whatever its order, ranges that each begin where the last one
//! ended, and are open at both ends of the table, leave no row out.

use crate::connection::Sql;
use crate::table::column::Size;
use crate::table::condition::literal;
use crate::table::definition::IndexPart;
use crate::table::{Cell, Column, DataType, Refusal, Row, Table, TableError, select};

/// With more labels, a condition that names each would be too long.
const MOST_LABELS: usize = 1000;

/// Each bound is a row of which only the [`ordered_columns`] are known.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Range {
    pub after: Option<Row>,
    pub up_to: Option<Row>,
}

/// The leading columns of the key that both servers' indexes have in the order of `<`.
pub fn ordered_columns(ours: &Table, theirs: &Table) -> Vec<usize> {
    let count = |table: &Table| {
        let parts = (table.key.iter()).flat_map(|key| key.index.parts.iter().zip(&key.columns));
        let is_ordered = |(part, at): &(&IndexPart, &usize)| {
            matches!(part, IndexPart::Column { prefix: None, .. })
                && !is_padded_only_in_index(&table.columns[**at])
        };
        parts.take_while(is_ordered).count()
    };
    ours.key_columns()[..count(ours).min(count(theirs))].to_vec()
}

/// MariaDB's index of such a column has `'a\t'` before `'a'`, and its `<` has it after. A query then
/// finds that row neither up to `'a'` nor beyond it.
fn is_padded_only_in_index(column: &Column) -> bool {
    let is_fixed = matches!(
        column.data_type,
        DataType::String {
            size: Size::Fixed { .. },
            ..
        }
    );
    is_fixed
        && column
            .collation
            .as_ref()
            .is_some_and(|it| it.contains("nopad"))
}

/// The value of a key that is one integer, with the greatest that its column can hold.
fn integer_key(table: &Table, bound: &Row) -> Option<(i128, i128)> {
    let &[at] = table.key_columns() else {
        return None;
    };
    let DataType::Integer { bytes, unsigned } = table.columns[at].data_type else {
        return None;
    };
    let value = str::from_utf8(bound.cell(at).value()?).ok()?.parse().ok()?;
    Some((value, (1 << (8 * bytes - u8::from(!unsigned))) - 1))
}

impl Range {
    /// Whether that many rows use at least half of its values, for a key that is one integer.
    pub fn is_dense(&self, table: &Table, rows: u64) -> bool {
        let value = |bound: &Option<Row>| Some(integer_key(table, bound.as_ref()?)?.0);
        let bounds = value(&self.after).zip(value(&self.up_to));
        bounds.is_some_and(|(after, up_to)| up_to - after <= 2 * i128::from(rows))
    }

    /// For such a key, a bound with no more than `n` of its rows before it on any server. Unlike
    /// [`nth_key`], it costs no read of them.
    pub fn nth_value(&self, tables: [&Table; 2], n: u64) -> Option<Row> {
        let after = self.after.as_ref()?;
        let (value, ours) = integer_key(tables[0], after)?;
        let (_, theirs) = integer_key(tables[1], after)?;
        let bound = Some(value + i128::from(n)).filter(|it| *it <= ours.min(theirs))?;
        let bound = bound.to_string();
        Some(Row::from_cells(after.cells().map(|cell| match cell {
            Cell::Value(_) => Cell::Value(bound.as_bytes()),
            other => other,
        })))
    }

    /// `FROM ... WHERE ...`
    pub(super) fn clauses(&self, table: &Table) -> Result<String, Refusal> {
        let mut terms = Vec::new();
        for (bound, side) in [(&self.after, Side::Above), (&self.up_to, Side::Below)] {
            if let Some(bound) = bound {
                terms.push(condition(table, bound, side)?);
            }
        }
        let hint = table.key.as_ref().map(|key| key.index.hint());
        let condition = match terms.is_empty() {
            true => "TRUE".to_owned(),
            false => terms.join(" AND "),
        };
        let (from, hint) = (table.all_rows(), hint.unwrap_or_default());
        Ok(format!("FROM {from}{hint} WHERE {condition}"))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Above,
    /// The bound itself is included.
    Below,
}

/// Spelled column by column, since servers use no index for `(a,b) > (1,2)`.
fn condition(table: &Table, bound: &Row, side: Side) -> Result<String, Refusal> {
    let (mut alternatives, mut equal) = (Vec::new(), Vec::new());
    for &at in (table.key_columns().iter()).take_while(|&&at| bound.cell(at).is_known()) {
        let column = &table.columns[at];
        let value = (bound.cell(at).value()).and_then(|cell| literal(column, cell));
        let value = value.ok_or_else(|| table.malformed(column))?;
        let beyond = [beyond(column, &value, side)];
        alternatives.push([&equal[..], &beyond].concat().join(" AND "));
        equal.push(format!("{}={value}", column.quoted()));
    }
    if side == Side::Below {
        alternatives.push(equal.join(" AND "));
    }
    Ok(format!("({})", alternatives.join(" OR ")))
}

fn beyond(column: &Column, value: &str, side: Side) -> String {
    let name = column.quoted();
    match (&column.data_type, value.parse::<usize>(), side) {
        // An index on an ENUM serves only equality.
        (DataType::Enum { labels }, Ok(index), _) if labels.len() <= MOST_LABELS => {
            let others = match side {
                Side::Above => index + 1..labels.len() + 1,
                Side::Below => 0..index,
            };
            let terms: String = others.map(|other| format!("{name}={other} OR ")).collect();
            format!("({terms}FALSE)")
        }
        (_, _, Side::Above) => format!("{name}>{value}"),
        (_, _, Side::Below) => format!("{name}<{value}"),
    }
}

/// The key of the range's `n`th row, counted from 1. `None` if it has fewer, or cannot be cut.
pub async fn nth_key(
    sql: &mut Sql,
    table: &Table,
    columns: &[usize],
    range: &Range,
    n: u64,
) -> Result<Option<Row>, TableError> {
    if columns.is_empty() {
        return Ok(None);
    }
    let is_wanted = |at| columns.contains(&at);
    let order = columns.iter().map(|&at| table.columns[at].quoted());
    let query = format!(
        "SELECT {} {} ORDER BY {} LIMIT {},1",
        select::partial_list(table, is_wanted),
        range.clauses(table)?,
        order.collect::<Vec<_>>().join(","),
        n.saturating_sub(1)
    );
    let selected = sql.scan_row(&query).await?;
    let key = selected.map(|selected| select::read_partial(table, &selected, is_wanted));
    Ok(key.transpose()?)
}

/// What decides the order of the keys, besides their types.
pub async fn collations(sql: &mut Sql, table: &Table) -> Result<Vec<Option<Vec<u8>>>, TableError> {
    let terms: String = (table.key_columns().iter().map(|&at| &table.columns[at]))
        .filter(|column| column.data_type.text_charset().is_some())
        .map(|column| format!(",COLLATION(MIN({}))", column.quoted()))
        .collect();
    let query = format!(
        "SELECT COUNT(*){terms} FROM {} WHERE FALSE",
        table.name.quoted()
    );
    Ok(sql.row(&query).await?.into_cells())
}
