//! Writes rows, inside the caller's transaction.
//!
//! The session is not strict, so that it can store whatever the source stored. The server would
//! therefore bend a value that does not fit: the caller must read each row back.

use mysql_async::Value;

use super::column::{DataType, ValueSource};
use super::json::{Json, Unwritable};
use super::statement::{Statement, Strings, decimal_text, double_of};
use super::{Cell, Column, Key, Refusal, Row, Table, TableError, condition, lookup};
use crate::connection::Sql;
use crate::dialect::Dialect;

/// The protocol counts parameters in 16 bits.
const MAX_PARAMETERS: usize = u16::MAX as usize;
/// Larger statements gain nothing.
const MAX_BATCH_BYTES: usize = 1 << 20;
/// Full batches have one text, which the server then prepares once.
const ROWS_PER_INSERT: usize = 250;

/// Inserts the rows in their order. Each must know all columns that are not generated.
pub async fn insert(sql: &mut Sql, table: &Table, rows: &[Row]) -> Result<(), TableError> {
    let writer = StatementBuilder::new(sql, table);
    let written = table.columns.iter().filter(|column| !column.is_generated());
    let names: Vec<_> = written.map(Column::quoted).collect();
    let head = format!(
        "INSERT INTO {} ({}) VALUES ",
        table.name.quoted(),
        names.join(",")
    );
    let max_bytes = MAX_BATCH_BYTES.min(writer.max_packet / 2);

    let mut batch = Statement::default();
    let mut batched = 0;
    for row in rows {
        let mut tuple = Statement::default();
        let is_large = row.as_bytes().len() > max_bytes || {
            writer.push_tuple(&mut tuple, row)?;
            tuple.size() > max_bytes
        };
        let is_full = batched == ROWS_PER_INSERT
            || batch.size() + tuple.size() > max_bytes
            || batch.parameters() + tuple.parameters() > MAX_PARAMETERS;
        if batched > 0 && (is_large || is_full) {
            std::mem::take(&mut batch).execute(sql).await?;
            batched = 0;
        }
        if is_large {
            let alone = writer.within_packet(|out| {
                out.push(&head);
                writer.push_tuple(out, row)
            })?;
            alone.execute(sql).await?;
        } else {
            batch.push(if batched == 0 { &head } else { "," });
            batch.append(tuple);
            batched += 1;
        }
    }
    if batched > 0 {
        batch.execute(sql).await?;
    }
    Ok(())
}

/// Deletes the rows that the server finds under these keys.
pub async fn delete(sql: &mut Sql, table: &Table, keys: &[Key]) -> Result<(), TableError> {
    let name = table.name.quoted();
    let hint = table.usable_key()?.index.hint();
    let conditions = condition::for_keys(table, keys, sql.max_packet(), true)?;
    // Only the form for several tables takes an index hint.
    let statement = |condition| format!("DELETE {name} FROM {name}{hint} WHERE {condition}");
    let statements: Vec<_> = conditions.into_iter().map(statement).collect();
    lookup::run(sql, &statements).await?;
    Ok(())
}

/// Turns the row `old` into `new` in place, naming only the columns that must be named.
pub async fn update(sql: &mut Sql, table: &Table, old: &Row, new: &Row) -> Result<(), TableError> {
    let writer = StatementBuilder::new(sql, table);
    let hint = table.usable_key()?.index.hint();
    let key = table.key_of(old);
    let key = key.ok_or_else(|| writer.unknown(&table.columns[table.key_columns()[0]]))?;
    let condition = condition::for_keys(table, [&key], sql.max_packet(), true)?.concat();

    let cells = table.cells_of(old)?.into_iter().zip(table.cells_of(new)?);
    let mut assigned = Vec::new();
    for (column, (old, new)) in table.columns.iter().zip(cells) {
        if column.origin == ValueSource::WrittenOrStamped || !column.is_generated() && old != new {
            assigned.push((column, new));
        }
    }
    if assigned.is_empty() {
        return Ok(());
    }
    let statement = writer.within_packet(|out| {
        out.push(&format!("UPDATE {}{hint} SET ", table.name.quoted()));
        for (index, (column, cell)) in assigned.iter().enumerate() {
            out.separate(index);
            out.push(&format!("{}=", column.quoted()));
            writer.push_cell(out, column, *cell)?;
        }
        out.push(&format!(" WHERE {condition}"));
        Ok(())
    })?;
    Ok(statement.execute(sql).await?)
}

struct StatementBuilder<'a> {
    table: &'a Table,
    dialect: Dialect,
    max_packet: usize,
}

impl<'a> StatementBuilder<'a> {
    fn new(sql: &Sql, table: &'a Table) -> Self {
        Self {
            table,
            dialect: sql.dialect(),
            max_packet: sql.max_packet(),
        }
    }

    /// Builds a statement that the server will take. It hangs up on one that is too large.
    fn within_packet(
        &self,
        build: impl Fn(&mut Statement) -> Result<(), Refusal>,
    ) -> Result<Statement, Refusal> {
        let mut needed = 0;
        for strings in [Strings::Bound, Strings::Staged] {
            let mut statement = Statement::new(strings);
            build(&mut statement)?;
            needed = statement.size();
            if needed <= self.max_packet && statement.parameters() <= MAX_PARAMETERS {
                return Ok(statement);
            }
        }
        Err(Refusal::TooLarge {
            table: self.table.name.clone(),
            needed,
            limit: self.max_packet,
        })
    }

    fn push_tuple(&self, out: &mut Statement, row: &Row) -> Result<(), Refusal> {
        let cells = self.table.columns.iter().zip(self.table.cells_of(row)?);
        let written = cells.filter(|(column, _)| !column.is_generated());
        out.push("(");
        for (index, (column, cell)) in written.enumerate() {
            out.separate(index);
            self.push_cell(out, column, cell)?;
        }
        out.push(")");
        Ok(())
    }

    fn push_cell(&self, out: &mut Statement, column: &Column, cell: Cell) -> Result<(), Refusal> {
        let malformed = || self.table.malformed(column);
        let bytes = match cell {
            Cell::Unknown => return Err(self.unknown(column)),
            Cell::Null => {
                out.bind(Value::NULL);
                return Ok(());
            }
            Cell::Value(bytes) => bytes,
        };
        match column.data_type {
            DataType::Integer { .. } => out.bind(integer(bytes).ok_or_else(malformed)?),
            // As a string, the number would be taken for a label or for bytes.
            DataType::Bit { .. }
            | DataType::Year { .. }
            | DataType::Enum { .. }
            | DataType::Set { .. } => {
                out.push("CAST(");
                out.bind(integer(bytes).ok_or_else(malformed)?);
                out.push(" AS UNSIGNED)");
            }
            // MariaDB drops the sign of a zero, but not of a number that becomes one.
            DataType::Float
                if self.dialect.drops_sign_of_zero() && bytes == (-0_f32).to_le_bytes() =>
            {
                out.bind(Value::Double(-f64::MIN_POSITIVE));
            }
            DataType::Float | DataType::Double => {
                out.bind(Value::Double(double_of(bytes).ok_or_else(malformed)?));
            }
            DataType::Json => {
                let json = Json::from_cell(bytes).ok_or_else(malformed)?;
                json.push_to(out, self.dialect)
                    .map_err(|Unwritable(what)| Refusal::JsonValue {
                        table: self.table.name.clone(),
                        column: column.name.clone(),
                        what,
                    })?;
            }
            _ => out.bind_bytes(bytes),
        }
        Ok(())
    }

    fn unknown(&self, column: &Column) -> Refusal {
        Refusal::UnknownValue {
            table: self.table.name.clone(),
            column: column.name.clone(),
        }
    }
}

fn integer(cell: &[u8]) -> Option<Value> {
    let digits = decimal_text(cell)?;
    let signed = digits.parse().map(Value::Int);
    signed.or_else(|_| digits.parse().map(Value::UInt)).ok()
}
