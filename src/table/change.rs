//! Writes rows, inside the caller's transaction.
//!
//! The session is not strict, so that it can store whatever the source stored. The server would
//! therefore bend a value that does not fit: the caller must read each row back.

use std::iter::repeat_n;

use mysql_async::Value;

use super::column::DataType;
use super::json::{Json, Unwritable};
use super::statement::{Statement, Strings, decimal_text, double_of};
use super::whole_rows::WholeRows;
use super::{Cell, Column, Key, Refusal, Row, Table, TableError, condition, lookup};
use crate::connection::Sql;
use crate::dialect::Dialect;

/// The protocol counts parameters in 16 bits.
const MAX_PARAMETERS: usize = u16::MAX as usize;
/// Larger statements gain nothing.
const MAX_BATCH_BYTES: usize = 1 << 20;
/// Full batches have one text, which the server then prepares once.
const ROWS_PER_INSERT: usize = 250;

/// So many copies that are to stay are deleted with the rest and inserted again, which saves the
/// scan that a `LIMIT` of their own would cost.
const MOST_REINSERTED: u64 = 100;

/// Rows under one key that are to go. Only a table without a key can have several, or keep some.
#[derive(Clone, Debug)]
pub struct Removal {
    pub key: Key,
    pub copies: u64,
    pub staying: u64,
}

impl Removal {
    /// What a delete event holds for it.
    pub fn images(&self, table: &Table) -> impl Iterator<Item = Row> + use<> {
        repeat_n(table.row_of_key(&self.key), self.copies as usize)
    }
}

/// Inserts the rows in their order. Each must know all replicated columns that are not generated.
/// A local column that it does not know gets its default.
pub async fn insert(sql: &mut Sql, table: &Table, rows: &[Row]) -> Result<(), TableError> {
    if table.columns.iter().all(|column| !column.is_local) {
        return insert_alike(sql, table, rows).await;
    }
    for alike in rows.chunk_by(Row::knows_same_cells) {
        insert_alike(sql, table, alike).await?;
    }
    Ok(())
}

fn is_written(column: &Column, cell: Cell<'_>) -> bool {
    !column.is_generated() && (cell.is_known() || !column.is_local)
}

async fn insert_alike(sql: &mut Sql, table: &Table, rows: &[Row]) -> Result<(), TableError> {
    let writer = StatementBuilder::new(sql, table);
    let first = rows.first().into_iter().flat_map(Row::cells);
    let written = table
        .columns
        .iter()
        .zip(first)
        .filter(|(column, cell)| is_written(column, *cell));
    let names: Vec<_> = written.map(|(column, _)| column.quoted()).collect();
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
pub async fn delete(sql: &mut Sql, table: &Table, removals: &[Removal]) -> Result<(), TableError> {
    if table.is_keyless() {
        return delete_copies(sql, table, removals).await;
    }
    let name = table.name.quoted();
    let hint = table.usable_key()?.index.hint();
    let keys = removals.iter().map(|removal| &removal.key);
    let conditions = condition::for_keys(table, keys, sql.max_packet(), true)?;
    // Only the form for several tables takes an index hint.
    let statement = |condition| format!("DELETE {name} FROM {name}{hint} WHERE {condition}");
    let statements: Vec<_> = conditions.into_iter().map(statement).collect();
    lookup::run(sql, &statements).await?;
    Ok(())
}

async fn delete_copies(
    sql: &mut Sql,
    table: &Table,
    removals: &[Removal],
) -> Result<(), TableError> {
    let has_local = table.columns.iter().any(|column| column.is_local);
    let (shared, limited): (Vec<&Removal>, Vec<&Removal>) = (removals.iter())
        .partition(|it| it.staying == 0 || (it.staying <= MOST_REINSERTED && !has_local));
    let matching = WholeRows::new(table, sql.dialect(), sql.max_packet());
    let mut rest = &shared[..];
    for (condition, keys) in matching.exactly(shared.iter().map(|it| &it.key))? {
        let removals = rest.split_off(..keys).unwrap_or_default();
        let present = removals.iter().map(|it| it.copies + it.staying).sum();
        delete_counted(sql, table, &condition, present, None).await?;
    }
    for Removal {
        key,
        copies,
        staying,
    } in limited
    {
        for (condition, _) in matching.exactly([key])? {
            delete_counted(sql, table, &condition, copies + staying, Some(*copies)).await?;
        }
    }
    let staying = |it: &&Removal| repeat_n(table.row_of_key(&it.key), it.staying as usize);
    insert(
        sql,
        table,
        &shared.iter().flat_map(staying).collect::<Vec<_>>(),
    )
    .await
}

/// Fails unless the condition is true of just the `present` rows that it was made for.
async fn delete_counted(
    sql: &mut Sql,
    table: &Table,
    condition: &str,
    present: u64,
    limit: Option<u64>,
) -> Result<(), TableError> {
    let (prefix, name) = (sql.dialect().keeping_long_lists(), table.name.quoted());
    let mismatch = || Err(Refusal::OtherRowsMatch(table.name.clone()).into());
    // Afterwards it would be too late there.
    if !table.is_transactional() {
        let count = sql
            .scan_row(&format!(
                "{prefix}SELECT COUNT(*) FROM {name} WHERE {condition}"
            ))
            .await?;
        if count.and_then(|row| row.parse(0)) != Some(present) {
            return mismatch();
        }
    }
    let clause = limit.map_or(String::new(), |limit| format!(" LIMIT {limit}"));
    let delete =
        format!("{prefix}DELETE FROM {name} WHERE {condition}{clause}; SELECT ROW_COUNT()");
    match sql.scan_row(&delete).await?.and_then(|row| row.parse(0))
        == Some(limit.unwrap_or(present))
    {
        true => Ok(()),
        false => mismatch(),
    }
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
        let written = cells.filter(|(column, cell)| is_written(column, *cell));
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
