//! Conditions that find rows by their values, spelled so that the server uses its indexes.

use super::charset::Charset;
use super::column::{DataType, ValueSource};
use super::definition::{IndexPart, UniqueIndex};
use super::display::labels_of;
use super::json::Json;
use super::statement::{Statement, Strings, decimal_text, double_of, temporal_text};
use super::{Cell, Column, Key, Refusal, Table, create_table};
use crate::dialect::{Dialect, Flavour};
use crate::quote;

/// Well below the counts at which an optimizer gives up on ranges or rewrites the list.
const KEYS_PER_LIST: usize = 500;
/// Each row found is tested against the whole chain, so chains are shorter than lists.
const KEYS_PER_CHAIN: usize = 100;
/// From this many consecutive keys on, a server reads a range sooner than it looks each one up.
const KEYS_PER_RANGE: usize = 16;
/// A unique value longer than this is sought by its checksum.
const MAX_LITERAL_BYTES: usize = 16 * 1024;

/// Leaves room for the rest of a query, and for one that spells its conditions twice.
const CONDITIONS_PER_PACKET: usize = 4;

/// The bytes that the conditions of one query may take.
pub fn budget(max_packet: usize) -> usize {
    max_packet / CONDITIONS_PER_PACKET
}

/// A constant that compares with the column as the stored value would.
pub fn literal(column: &Column, cell: &[u8]) -> Option<String> {
    Some(match &column.data_type {
        DataType::Integer { .. }
        | DataType::Decimal { .. }
        | DataType::Bit { .. }
        | DataType::Year { .. }
        | DataType::Enum { .. }
        | DataType::Set { .. } => decimal_text(cell)?.to_owned(),
        DataType::Float | DataType::Double => format!("{:e}", double_of(cell)?),
        DataType::Temporal { .. } => format!("'{}'", temporal_text(cell)?),
        DataType::String { charset, .. } => charset.literal(cell),
        _ => Charset::binary().literal(cell),
    })
}

/// WHERE conditions that together select the rows with these keys.
///
/// With `exact_locks`, no plan is left open that would read, and so lock, any other row.
pub fn for_keys<'k>(
    table: &Table,
    keys: impl IntoIterator<Item = &'k Key>,
    max_packet: usize,
    exact_locks: bool,
) -> Result<Vec<String>, Refusal> {
    let max_bytes = budget(max_packet);
    let key = table.usable_key()?;
    let columns: Vec<_> = key.columns.iter().map(|&at| &table.columns[at]).collect();
    let listed = match columns[..] {
        [only] if compares_alike_in_lists(only) => Some(only.quoted()),
        _ => None,
    };
    // Where the index holds all that is asked for, the optimizer may prefer to scan it.
    let stored = table.columns.iter().filter(|column| column.is_compared());
    let is_covering = stored.count() == columns.len();
    // MySQL 8.4 makes no range of text that is longer than the index's prefix, but finds one such key.
    let is_text_prefix = |part: &IndexPart| {
        matches!(part, IndexPart::Column { column, prefix: Some(_) }
            if table.columns[*column].data_type.text_charset().is_some())
    };
    let lacks_ranges =
        table.flavour == Flavour::MySql && key.index.parts.iter().any(is_text_prefix);
    let max_keys = match listed {
        _ if lacks_ranges || (exact_locks && is_covering) => 1,
        Some(_) => KEYS_PER_LIST,
        None => KEYS_PER_CHAIN,
    };
    let term = |key: &Key| {
        let mut cells = key.cells();
        let parts = columns.iter().map(|column| {
            let value = cells.next().and_then(|cell| literal(column, cell.value()?));
            let value = value.ok_or_else(|| table.malformed(column))?;
            Ok(match listed {
                Some(_) => value,
                None => format!("{}={value}", column.quoted()),
            })
        });
        Ok(parts.collect::<Result<Vec<_>, Refusal>>()?.join(" AND "))
    };
    let mut keys: Vec<&Key> = keys.into_iter().collect();
    let ranges = match columns[..] {
        [only] if !exact_locks => take_ranges(only, &mut keys),
        _ => Vec::new(),
    };
    let terms: Vec<_> = keys.into_iter().map(term).collect::<Result<_, Refusal>>()?;
    // Only a prefix key can be this long.
    if let Some(term) = terms.iter().find(|term| term.len() > max_bytes) {
        return Err(Refusal::TooLarge {
            table: table.name.clone(),
            needed: term.len() * CONDITIONS_PER_PACKET,
            limit: max_packet,
        });
    }
    let conditions = groups(&terms, max_keys, max_bytes).map(|terms| match &listed {
        Some(column) => format!("{column} IN ({})", terms.join(",")),
        None => terms.join(" OR "),
    });
    let ranges = groups(&ranges, KEYS_PER_CHAIN, max_bytes).map(|terms| terms.join(" OR "));
    Ok(conditions.chain(ranges).collect())
}

/// Replaces each long run of consecutive integers in `keys` with a condition.
fn take_ranges(column: &Column, keys: &mut Vec<&Key>) -> Vec<String> {
    if !matches!(column.data_type, DataType::Integer { .. }) || keys.len() < KEYS_PER_RANGE {
        return Vec::new();
    }
    // Within these bounds, signed and unsigned numbers compare alike.
    let number = |key: &Key| {
        let digits = decimal_text(key.cells().next()?.value()?)?;
        digits.parse::<i64>().ok().filter(|number| *number >= 0)
    };
    let mut numbered: Vec<_> = keys.drain(..).map(|key| (number(key), key)).collect();
    numbered.sort_unstable_by_key(|(number, _)| *number);
    let mut ranges = Vec::new();
    for run in numbered.chunk_by(|a, b| a.0.zip(b.0).is_some_and(|(a, b)| b - a <= 1)) {
        match run {
            [(Some(first), _), .., (Some(last), _)] if run.len() >= KEYS_PER_RANGE => {
                ranges.push(format!("{} BETWEEN {first} AND {last}", column.quoted()));
            }
            _ => keys.extend(run.iter().map(|(_, key)| key)),
        }
    }
    ranges
}

/// `IN` converts its list by other rules than `=` does, which matters for the remaining types.
fn compares_alike_in_lists(column: &Column) -> bool {
    matches!(
        column.data_type,
        DataType::Integer { .. } | DataType::String { .. }
    )
}

/// Splits `items` into runs within both limits. An item over the limit is a run of its own.
pub fn groups(
    mut items: &[String],
    max_items: usize,
    max_bytes: usize,
) -> impl Iterator<Item = &[String]> {
    const SEPARATOR_BYTES: usize = 4;
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let fitting = items.iter().take(max_items).take_while(|item| {
            bytes += item.len() + SEPARATOR_BYTES;
            bytes <= max_bytes
        });
        let count = fitting.count().max(1);
        items.split_off(..count)
    })
}

/// Selects the parents of a row; `None` if the row refers to none.
pub fn for_parent(table: &Table, foreign_key: usize, cells: &[Cell]) -> Option<String> {
    let key = table.foreign_keys.get(foreign_key)?;
    let pairs = key.columns.iter().zip(&key.parent_columns);
    let terms = pairs.map(|(&at, parent_column)| {
        let value = literal(&table.columns[at], cells[at].value()?)?;
        Some(format!("{}={value}", quote::identifier(parent_column)))
    });
    Some(terms.collect::<Option<Vec<_>>>()?.join(" AND "))
}

/// Selects the children of a row of `parent`; `None` if it can have none by this foreign key.
pub fn for_children(
    child: &Table,
    foreign_key: usize,
    parent: &Table,
    cells: &[Cell],
) -> Result<Option<String>, Refusal> {
    let key = &child.foreign_keys[foreign_key];
    let mut terms = Vec::new();
    for (&own, referenced) in key.columns.iter().zip(&key.parent_columns) {
        let at = parent.position_of(referenced);
        let at = at.ok_or_else(|| Refusal::DefinitionChanged(parent.name.clone()))?;
        let column = &parent.columns[at];
        let value = match cells[at] {
            Cell::Null => return Ok(None),
            Cell::Value(value) => literal(column, value).ok_or_else(|| parent.malformed(column))?,
            Cell::Unknown => {
                return Err(Refusal::UnknownValue {
                    table: parent.name.clone(),
                    column: column.name.clone(),
                });
            }
        };
        terms.push(format!("{}={value}", child.columns[own].quoted()));
    }
    Ok(Some(terms.join(" AND ")))
}

/// A row whose values are to be sought in unique indexes.
pub struct UniqueValues<'a> {
    pub table: &'a Table,
    pub cells: Vec<Cell<'a>>,
    pub dialect: Dialect,
}

impl UniqueValues<'_> {
    /// Selects the rows that the index holds equal to this one. `None` if a value is NULL, which
    /// equals nothing, or cannot be had.
    pub fn condition(&self, index: &UniqueIndex) -> Option<String> {
        let terms = index.parts.iter().map(|part| match part {
            IndexPart::Column { column, prefix } => self.column_term(*column, *prefix),
            // The elements of a multi-valued index.
            IndexPart::Expression(array) if array.ends_with(" array)") => {
                let (document, _) = array.strip_prefix("cast(")?.rsplit_once(" as ")?;
                Some(format!(
                    "JSON_OVERLAPS({document},{})",
                    self.evaluated(document)?
                ))
            }
            IndexPart::Expression(expression) => {
                Some(format!("({expression})={}", self.evaluated(expression)?))
            }
        });
        Some(terms.collect::<Option<Vec<_>>>()?.join(" AND "))
    }

    fn column_term(&self, position: usize, prefix: Option<u32>) -> Option<String> {
        let column = &self.table.columns[position];
        let name = column.quoted();
        let value = if column.is_compared() {
            let mut cell = self.cells[position].value()?;
            if let (Some(chars), DataType::String { charset, .. }) = (prefix, &column.data_type) {
                cell = charset.covering_prefix(cell, chars);
            }
            if prefix.is_none() && cell.len() > MAX_LITERAL_BYTES {
                let (length, checksum) = (cell.len(), crc32fast::hash(cell));
                return Some(format!(
                    "LENGTH({name})={length} AND CRC32({name})={checksum}"
                ));
            }
            literal(column, cell)?
        } else {
            self.operand(position)?
        };
        Some(match (prefix, &column.data_type) {
            (Some(chars), DataType::String { charset, .. }) => {
                same_prefix(&name, &value, chars, charset)
            }
            _ => format!("{name}={value}"),
        })
    }

    /// A subquery for the value that an expression over the table's columns has for this row.
    fn evaluated(&self, expression: &str) -> Option<String> {
        let names = create_table::names(expression);
        let mut inputs = vec!["1".to_owned()];
        for (position, column) in self.table.columns.iter().enumerate() {
            if names.iter().any(|name| column.is_named(name)) {
                inputs.push(format!(
                    "{} AS {}",
                    self.operand(position)?,
                    column.quoted()
                ));
            }
        }
        let inputs = inputs.join(",");
        Some(format!("(SELECT {expression} FROM (SELECT {inputs}) AS r)"))
    }

    /// A value that behaves in an expression as the column would.
    fn operand(&self, position: usize) -> Option<String> {
        let column = &self.table.columns[position];
        let value = match (&column.origin, self.cells[position]) {
            (ValueSource::Virtual(expression), _) => self.evaluated(expression)?,
            (_, Cell::Unknown) => return None,
            (_, Cell::Null) => "NULL".to_owned(),
            (_, Cell::Value(cell)) => match &column.data_type {
                DataType::Json => {
                    let mut text = Statement::new(Strings::Inline);
                    Json::from_cell(cell)?
                        .push_to(&mut text, self.dialect)
                        .ok()?;
                    text.into_text()
                }
                labelled @ (DataType::Enum { .. } | DataType::Set { .. }) => {
                    quote::text(&labels_of(labelled, cell)?)
                }
                _ => literal(column, cell)?,
            },
        };
        Some(match (column.data_type.text_charset(), &column.collation) {
            (Some(charset), Some(collation)) => {
                format!("CONVERT({value} USING {charset}) COLLATE {collation}")
            }
            (Some(charset), None) => format!("CONVERT({value} USING {charset})"),
            (None, _) => value,
        })
    }
}

/// Only the last term is the test. The first two give the optimizer a range that includes it.
fn same_prefix(column: &str, value: &str, chars: u32, charset: &Charset) -> String {
    let padded = format!("RPAD({value},{chars},{})", charset.punctuation(" "));
    let escaped = ["!", "%", "_"].into_iter().fold(padded, |text, special| {
        let plain = charset.punctuation(&format!("!{special}"));
        format!("REPLACE({text},{},{plain})", charset.punctuation(special))
    });
    let pattern = format!("CONCAT({escaped},{})", charset.punctuation("%"));
    format!(
        "({column}=LEFT({value},{chars}) OR {column} LIKE {pattern} ESCAPE _ascii'!') \
         AND LEFT({column},{chars})=LEFT({value},{chars})"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_that_is_not_of_its_type_never_reaches_a_statement() {
        for data_type in ["int", "decimal(5,2)", "enum('a')", "date", "double"] {
            let table = Table::example(&format!("`k` {data_type} NOT NULL, PRIMARY KEY (`k`)"));
            let key = Key::from_cells([Cell::Value(b"1' OR '1'='1")]);
            let refusal = for_keys(&table, [&key], 1000, false).unwrap_err();
            assert_eq!(refusal, table.malformed(&table.columns[0]));
        }
    }

    #[test]
    fn only_unbroken_runs_of_keys_become_ranges_and_never_under_locks() {
        let table = Table::example("`k` int NOT NULL, `v` int, PRIMARY KEY (`k`)");
        let key = |number: i32| Key::from_cells([Cell::Value(number.to_string().as_bytes())]);
        let keys: Vec<_> = (-2..20).rev().chain([21, 22]).map(key).collect();
        let mut conditions = for_keys(&table, &keys, 1000, false).unwrap();
        assert_eq!(conditions.pop().unwrap(), "`k` BETWEEN 0 AND 19");
        let list = conditions.concat();
        assert!(["`k` IN (-1,-2,21,22)", "`k` IN (-2,-1,21,22)"].contains(&&*list));
        let locking = for_keys(&table, &keys, 1000, true).unwrap();
        assert!(!locking.concat().contains("BETWEEN"));
    }

    #[test]
    fn groups_keep_within_both_limits_and_lose_nothing() {
        let items = ["a", "b", "c", "a long one", "d"].map(str::to_owned);
        let lengths: Vec<_> = groups(&items, 2, 12).map(<[_]>::len).collect();
        assert_eq!(lengths, [2, 1, 1, 1]);
    }
}
