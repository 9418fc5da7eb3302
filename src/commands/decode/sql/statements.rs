//! The statements that redo or undo the rows of one table.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use protocol::{Change, ColumnType, Field, Image, RowsEvent, RowsKind, TableMap, Value};

use super::literal::{LiteralError, LiteralWriter, is_quotable};
use super::{Direction, Refused};
use crate::commands::decode::style::TableStyle;
use crate::dialect::Dialect;
use crate::table::{self, Table, TableName, Unwritable, ValueSource};

/// An INSERT takes no further row once it is this long.
const INSERT_SIZE: usize = 256 * 1024;

const SEQUENCE_COLUMNS: [&str; 8] = [
    "next_not_cached_value",
    "minimum_value",
    "maximum_value",
    "start_value",
    "increment",
    "cache_size",
    "cycle_option",
    "cycle_count",
];

pub struct TableWriter {
    pub map: Arc<TableMap>,
    pub definition: Option<Arc<Table>>,
    name: TableName,
    direction: Direction,
    /// The columns that are stored.
    columns: Vec<Column>,
    /// Places in the image. It is empty if no key is known.
    key: Vec<usize>,
}

struct Column {
    place: usize,
    name: String,
    literals: LiteralWriter,
    is_generated: bool,
    /// An UPDATE that does not name it may set it to the present time.
    may_have_on_update: bool,
}

/// The statements for one rows event.
#[derive(Default)]
pub struct Statements {
    pub text: String,
    pub needs_lax_mode: bool,
    /// The names of the columns that an update changes.
    pub changed: BTreeSet<String>,
    pub longest: usize,
    /// Where the unfinished statement begins in `text`.
    start: usize,
}

impl Statements {
    fn unfinished(&self) -> usize {
        self.text.len() - self.start
    }

    fn end(&mut self) {
        if self.unfinished() > 0 {
            self.longest = self.longest.max(self.unfinished());
            self.text.push_str(";\n");
            self.start = self.text.len();
        }
    }
}

/// One row's fields before and after the statement that is to be written, and before the logged one.
struct Row<'a> {
    old: Vec<Field<'a>>,
    new: Vec<Field<'a>>,
    logged_before: Vec<Field<'a>>,
}

impl<'a> Row<'a> {
    fn before(&self, column: &Column) -> Field<'a> {
        let field = self.logged_before.get(column.place);
        field.copied().unwrap_or(Field::Absent)
    }
}

impl TableWriter {
    pub fn new(
        rows: &RowsEvent,
        style: &TableStyle,
        dialect: Dialect,
        direction: Direction,
    ) -> Result<Self, Refused> {
        let (map, definition) = (rows.table().clone(), style.definition.clone());
        let name = TableName::new(map.schema(), map.name());
        let refused = |why: &str| Refused::table(rows, &name, why);
        let mut columns = Vec::new();
        for (place, (logged, style)) in map.columns().iter().zip(&style.columns).enumerate() {
            let defined = definition.as_ref().map(|table| table.columns.get(place));
            let own_name = match (defined, logged.name.as_deref()) {
                (Some(Some(defined)), _) if defined.is_compared() => &*defined.name,
                (Some(_), _) => continue,
                (None, Some(name)) if is_index_column(name, logged, dialect) => continue,
                (None, Some(name)) => name,
                (None, None) => return Err(refused(UNKNOWN_NAMES)),
            };
            let defined = defined.flatten();
            columns.push(Column {
                place,
                name: own_name.to_owned(),
                literals: LiteralWriter::new(own_name, logged.column_type, defined, style, dialect),
                is_generated: defined.is_some_and(table::Column::is_generated),
                may_have_on_update: match defined {
                    Some(defined) => defined.origin == ValueSource::WrittenOrStamped,
                    None => allows_on_update(logged.column_type),
                },
            });
        }
        let names = columns.iter().map(|column| &*column.name);
        if !names.chain([map.schema(), map.name()]).all(is_quotable) {
            return Err(refused(
                "has a name with a backslash or a control character, which the client may misread",
            ));
        }
        let is_versioned = match &definition {
            Some(table) => table.is_system_versioned(),
            None => {
                let has = |name| columns.iter().any(|column| column.name == name);
                dialect.is_mariadb() && has("row_start") && has("row_end")
            }
        };
        if is_versioned {
            return Err(refused(
                "is system-versioned, so SQL cannot write its history; read the old rows with FOR SYSTEM_TIME",
            ));
        }
        let key = match (&definition, map.primary_key()) {
            (Some(table), _) if !style.may_have_newer_key => table.key_columns().to_vec(),
            (_, parts) => parts
                .into_iter()
                .flatten()
                .map(|part| part.column)
                .collect(),
        };
        Ok(Self {
            map,
            definition,
            name,
            direction,
            columns,
            key,
        })
    }

    /// MariaDB logs a sequence as a table that gets a row whenever its cache runs out.
    pub fn is_sequence(&self) -> bool {
        match &self.definition {
            Some(table) => table.is_sequence(),
            None => (self.columns.iter().map(|column| &column.name)).eq(SEQUENCE_COLUMNS),
        }
    }

    pub fn has_only_ascii_names(&self) -> bool {
        let names = self.columns.iter().map(|column| &*column.name);
        names
            .chain([self.map.schema(), self.map.name()])
            .all(str::is_ascii)
    }

    pub fn write(&self, rows: &RowsEvent, style: &TableStyle) -> Result<Statements> {
        let mut changes: Vec<_> = style.changes(rows).collect::<Result<_, _>>()?;
        if self.direction == Direction::Undo {
            changes.reverse();
        }
        let mut out = Statements {
            needs_lax_mode: self.may_compute_laxly(rows.kind()),
            ..Statements::default()
        };
        for change in changes {
            let row = self
                .row(change)
                .ok_or_else(|| Refused::table(rows, &self.name, PARTIAL_IMAGE))?;
            let written = match self.direction.statement_for(rows.kind()) {
                RowsKind::Insert => self.insert(&row, &mut out),
                RowsKind::Update => self.update(&row, &mut out),
                RowsKind::Delete => self.delete(&row, &mut out),
            };
            written.map_err(|fault| self.explain(fault, rows))?;
        }
        out.end();
        Ok(out)
    }

    /// A generated value that a lax session cut to fit would stop its row from coming back. The
    /// other values are sure to fit only in the table that they came from.
    fn may_compute_laxly(&self, logged: RowsKind) -> bool {
        let mut columns = self.definition.iter().flat_map(|table| &table.columns);
        self.direction == Direction::Undo
            && logged != RowsKind::Insert
            && columns.any(table::Column::is_generated)
    }

    /// `None` if the images leave out something that is needed.
    fn row<'a>(&self, change: Change<'a>) -> Option<Row<'a>> {
        let fields = |image: Option<Image<'a>>| image.into_iter().flatten().collect::<Vec<_>>();
        let (before, after) = (fields(change.before), fields(change.after));
        let is_whole = |image: &[Field<'_>]| {
            self.written()
                .all(|column| image.get(column.place) != Some(&Field::Absent))
        };
        let logged_before = before.clone();
        let (old, new) = match self.direction {
            Direction::Redo => (before, after),
            Direction::Undo if is_whole(&before) && is_whole(&after) => (after, before),
            Direction::Undo => return None,
        };
        let is_known = |column: &Column| old[column.place] != Field::Absent;
        let can_be_found = old.is_empty() || self.columns.iter().any(is_known);
        can_be_found.then_some(Row {
            old,
            new,
            logged_before,
        })
    }

    fn written(&self) -> impl Iterator<Item = &Column> + Clone {
        self.columns.iter().filter(|column| !column.is_generated)
    }

    fn constant(
        column: &Column,
        row: &Row<'_>,
        out: &mut Statements,
    ) -> Result<String, LiteralError> {
        let field = row.new[column.place];
        out.needs_lax_mode |= match field {
            Field::Value(Value::Enum(index)) => index == 0,
            Field::Value(Value::Float(number)) => column.literals.may_be_out_of_range(number),
            _ => false,
        };
        column.literals.constant(field, row.before(column))
    }

    /// All rows of an event have the same columns.
    fn insert(&self, row: &Row<'_>, out: &mut Statements) -> Result<(), LiteralError> {
        let present = self
            .written()
            .filter(|column| row.new[column.place] != Field::Absent);
        let values = present
            .clone()
            .map(|column| Self::constant(column, row, out));
        let values = values.collect::<Result<Vec<_>, _>>()?.join(", ");
        if out.unfinished() + values.len() > INSERT_SIZE {
            out.end();
        }
        if out.unfinished() == 0 {
            let names: Vec<_> = present.map(|column| &*column.literals.name).collect();
            out.text += &format!(
                "INSERT INTO {} ({}) VALUES",
                self.name.quoted(),
                names.join(", ")
            );
        } else {
            out.text.push(',');
        }
        out.text.extend(["\n  (", &values, ")"]);
        Ok(())
    }

    fn update(&self, row: &Row<'_>, out: &mut Statements) -> Result<(), LiteralError> {
        let changes = |column: &Column| is_change(row.old[column.place], row.new[column.place]);
        if !self.written().any(changes) {
            return Ok(());
        }
        let mut assignments = Vec::new();
        for column in &self.columns {
            if changes(column) && !out.changed.contains(&column.name) {
                out.changed.insert(column.name.clone());
            }
            if !column.is_generated && (changes(column) || column.may_have_on_update) {
                let value = Self::constant(column, row, out)?;
                assignments.push(format!("{} = {value}", column.literals.name));
            }
        }
        let (table, condition) = (self.name.quoted(), self.condition(row)?);
        out.text += &format!(
            "UPDATE {table} SET {} WHERE {condition}",
            assignments.join(", ")
        );
        out.end();
        Ok(())
    }

    fn delete(&self, row: &Row<'_>, out: &mut Statements) -> Result<(), LiteralError> {
        let (table, condition) = (self.name.quoted(), self.condition(row)?);
        out.text += &format!("DELETE FROM {table} WHERE {condition}");
        out.end();
        Ok(())
    }

    /// Finds the row by its key, or else one of the rows that are just like it.
    fn condition(&self, row: &Row<'_>) -> Result<String, LiteralError> {
        let known = self
            .columns
            .iter()
            .filter(|column| row.old[column.place] != Field::Absent);
        let key: Vec<_> = known
            .clone()
            .filter(|column| self.key.contains(&column.place))
            .collect();
        let is_by_key = !key.is_empty() && key.len() == self.key.len();
        let term = |column: &Column| {
            let (field, before) = (row.old[column.place], row.before(column));
            match is_by_key {
                true => column.literals.equals(field, before),
                false => column.literals.is_exactly(field, before),
            }
        };
        // A generated value can depend on the settings of the session that computed it.
        let has_written = known.clone().any(|column| !column.is_generated);
        let compared = known.filter(|column| !(column.is_generated && has_written));
        let (terms, limit): (Result<Vec<_>, _>, _) = match is_by_key {
            true => (key.into_iter().map(term).collect(), ""),
            false => (compared.map(term).collect(), " LIMIT 1"),
        };
        Ok(terms?.join(" AND ") + limit)
    }

    fn explain(&self, fault: LiteralError, rows: &RowsEvent) -> anyhow::Error {
        let refused = |why: &str| Refused::table(rows, &self.name, why).into();
        match fault {
            LiteralError::Damaged => anyhow!(rows.error(protocol::ErrorKind::Malformed("value"))),
            LiteralError::OnlyEdits => refused(
                "has edits to a JSON document that is not in the log; log with binlog_row_image=FULL",
            ),
            LiteralError::EmptyGeometry => {
                refused("has a geometry of no bytes, which no SQL can write")
            }
            LiteralError::Unwritable(Unwritable(what)) => refused(&format!(
                "has {what} inside a JSON document, which no SQL can write"
            )),
        }
    }
}

const UNKNOWN_NAMES: &str = "has no known column names; they come from the source with --upstream, \
     unless the table has been altered since, or from a log with binlog_row_metadata=FULL";

const PARTIAL_IMAGE: &str = "has a partial row image, which lacks the old or the new values; \
     only changes logged with binlog_row_image=FULL can be undone";

/// The hidden columns behind MariaDB's long unique keys and MySQL's indexes on expressions.
fn is_index_column(name: &str, logged: &protocol::Column, dialect: Dialect) -> bool {
    if !dialect.is_mariadb() {
        return name.starts_with("!hidden!");
    }
    name.starts_with("DB_ROW_HASH_")
        && logged.column_type == ColumnType::Int { bytes: 8 }
        && logged.unsigned == Some(true)
}

fn allows_on_update(column_type: ColumnType) -> bool {
    use ColumnType::{DateTime, OldDateTime, OldTimestamp, Timestamp};
    matches!(
        column_type,
        Timestamp { .. } | DateTime { .. } | OldTimestamp { .. } | OldDateTime { .. }
    )
}

fn is_change(old: Field<'_>, new: Field<'_>) -> bool {
    match (old, new) {
        (_, Field::Absent) => false,
        // Zero has two signs, which compare equal.
        (Field::Value(Value::Float(old)), Field::Value(Value::Float(new))) => {
            old.to_bits() != new.to_bits()
        }
        (Field::Value(Value::Double(old)), Field::Value(Value::Double(new))) => {
            old.to_bits() != new.to_bits()
        }
        _ => old != new,
    }
}
