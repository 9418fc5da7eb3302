//! Cuts a table into ranges of its key.
//!
//! Only the server compares keys. Whatever its order, ranges that each begin where the last one
//! ended, and are open at both ends of the table, leave no row out.

use crate::connection::Sql;
use crate::table::column::Size;
use crate::table::condition::literal;
use crate::table::definition::IndexPart;
use crate::table::{Column, DataType, Refusal, Row, Table, TableError, select};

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

impl Range {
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
